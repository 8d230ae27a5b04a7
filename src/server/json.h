/* Tokens as JSON. Each of these gives NULL if memory has run out. */
#ifndef SERVER_JSON_H
#define SERVER_JSON_H

#include "base/json_values.h"
#include "server/tokens.h"

/* Arrays of numbers. */
json_t *json_bytes(str bytes);
json_t *json_tokens(const wyrm_token *tokens, size_t count);

/* The tokens' pieces as one string. */
json_t *json_spelling(const wyrm_vocab *vocab, const wyrm_tokens *tokens);

#endif
