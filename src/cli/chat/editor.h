/* Reads what the user types: with line editing and history on a terminal, else plainly. */
#ifndef CLI_CHAT_EDITOR_H
#define CLI_CHAT_EDITOR_H

#include "base/str.h"

typedef struct editor editor;

/* `words` are what Tab completes at the start of a line; they end with NULL and outlive the editor. Without
 * `keep_history`, the file of earlier messages is neither read nor written. */
wyrm_status editor_open(bool colour, bool keep_history, const char *const *words, editor **result,
                        wyrm_error *err);
void editor_close(editor *ed);

/* Removes the file of earlier messages. */
wyrm_status editor_clear_history(wyrm_error *err);

bool editor_is_interactive(const editor *ed);

typedef enum editor_event { EDITOR_MESSAGE, EDITOR_INTERRUPT, EDITOR_END, EDITOR_FAILED } editor_event;

/* Replaces `message` by the next one, without its last newline. A paste stays one message, and a line that
 * ends in a backslash goes on. `err` is set with EDITOR_FAILED. */
editor_event editor_read(editor *ed, strbuf *message, wyrm_error *err);

#endif
