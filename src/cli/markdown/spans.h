/* Markdown within a line: emphasis, code, links and escapes. */
#ifndef CLI_MARKDOWN_SPANS_H
#define CLI_MARKDOWN_SPANS_H

#include "cli/wrap.h"

/* Writes as much of `text` as no further text could change, and returns its length; that is all of it if it
 * is `whole`. `before` is the byte that came before, or a space. Without colour the marks are kept. */
size_t spans_write(wrap *w, unsigned style, char before, str text, bool whole);

/* How many times the byte at `at` stands there in a row. */
size_t run_length(str text, size_t at);

#endif
