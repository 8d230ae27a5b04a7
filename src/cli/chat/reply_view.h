/* Shows a reply as it streams. A terminal gets its Markdown rendered and its reasoning dimmed; otherwise the
 * reply goes to standard output unchanged and its reasoning to standard error. */
#ifndef CLI_CHAT_REPLY_VIEW_H
#define CLI_CHAT_REPLY_VIEW_H

#include "cli/markdown/markdown.h"

/* Start from the first two fields. */
typedef struct reply_view {
    bool colour;
    bool verbatim;  /* the answer is not Markdown */
    bool reasoning; /* what is being shown */
    bool line_open; /* the last text was verbatim, and did not end in a newline */
    markdown page;
} reply_view;

wyrm_status reply_view_write(reply_view *view, bool reasoning, str text, wyrm_error *err);

/* Shows what is held back and ends the line. Call it after a failure too. */
wyrm_status reply_view_finish(reply_view *view, wyrm_error *err);

#endif
