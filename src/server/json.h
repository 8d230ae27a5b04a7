/* Building JSON with Jansson. NULL stands for an allocation that failed, and every builder here, like
 * json_pack's "o", takes over its arguments and passes a NULL on, so one check at the end is enough. */
#ifndef SERVER_JSON_H
#define SERVER_JSON_H

#include "hub/json.h"
#include "server/tokens.h"

/* A string from any bytes: those that are not UTF-8 become U+FFFD. */
json_t *json_text(str bytes);

/* Arrays of numbers. */
json_t *json_bytes(str bytes);
json_t *json_tokens(const wyrm_token *tokens, size_t count);

/* The tokens' pieces as one string. */
json_t *json_spelling(const wyrm_vocab *vocab, const wyrm_tokens *tokens);

/* On failure these free the container and leave NULL in its place. */
void json_push(json_t **array, json_t *item);
void json_put(json_t **object, const char *key, json_t *value);

/* `object` with the fields of `more` added. */
json_t *json_merge(json_t *object, json_t *more);

/* Appends `value` compactly, and frees it. */
void json_append(strbuf *out, json_t *value);

#endif
