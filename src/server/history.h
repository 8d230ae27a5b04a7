/* A client's messages, in either API, as OpenAI's messages with plain text for content. */
#ifndef SERVER_HISTORY_H
#define SERVER_HISTORY_H

#include "base/json_values.h"

/* Appends to `*messages`. A client sends its history again with every turn, so what the model cannot take
 * becomes a placeholder. With `strict`, that is refused instead. */
wyrm_status history_read(const json_t *given, bool strict, json_t **messages, wyrm_error *err);

/* The text of a member that is a string or an array of blocks. */
wyrm_status history_flatten(const json_t *object, const char *key, strbuf *text, wyrm_error *err);

#endif
