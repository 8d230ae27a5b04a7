/* Renders Markdown for a terminal as it streams. Nothing is drawn twice, and the result is the same however
 * the text is cut up. Each line of the text begins a line on the screen. */
#ifndef CLI_MARKDOWN_MARKDOWN_H
#define CLI_MARKDOWN_MARKDOWN_H

#include "cli/markdown/table.h"

/* Start from {.out = ...} and perhaps a style. */
typedef struct markdown {
    wrap out;
    unsigned style; /* of all the text */

    strbuf held; /* the part of this line that has not been shown */
    enum { LINE_UNKNOWN, LINE_PROSE, LINE_CODE } line;
    unsigned line_style;
    char before; /* the byte before `held` */
    bool in_list;
    struct {
        char mark; /* 0 outside fenced code */
        size_t length, indent;
        int quotes;
    } fence;
    strbuf heading; /* the line before this one, if it may begin a table */
    markdown_table table;
} markdown;

void markdown_write(markdown *m, str text);

/* Shows what is held back, ends the line and frees all. Fails if text was lost for want of memory. */
wyrm_status markdown_finish(markdown *m, wyrm_error *err);

#endif
