/* Shows a reply as it streams. On a terminal, lines break between words and reasoning is dimmed; otherwise
 * the reply goes to standard output unchanged and its reasoning to standard error. */
#ifndef CLI_CHAT_REPLY_VIEW_H
#define CLI_CHAT_REPLY_VIEW_H

#include "base/str.h"

/* Start from {.colour = ...}. */
typedef struct reply_view {
    bool colour;
    bool reasoning;     /* what is being shown */
    bool in_code;       /* between fences, where a break would spoil a copy */
    bool line_open;     /* the last text did not end in a newline */
    int column, spaces; /* `spaces` are due before the next word */
    char word[128];     /* held back until its width is known */
    size_t word_len;
    int word_width;
} reply_view;

void reply_view_write(reply_view *view, bool reasoning, str text);

/* Shows what is held back and ends the line. */
void reply_view_finish(reply_view *view);

#endif
