/* What the front ends ask of a vocabulary, and tokens as JSON. */
#ifndef SERVER_TOKENS_H
#define SERVER_TOKENS_H

#include "base/json_values.h"
#include "wyrm.h"

str token_piece(const wyrm_vocab *vocab, wyrm_token token);

/* No text of this size has fewer tokens. Tokenizing takes tens of bytes for each byte of text, so a prompt
 * that cannot fit the context is best refused unread. */
size_t fewest_tokens(const wyrm_vocab *vocab, size_t text_bytes);

/* Arrays of numbers. These and the next give NULL if memory has run out. */
json_t *json_bytes(str bytes);
json_t *json_tokens(const wyrm_token *tokens, size_t count);

/* The tokens' pieces as one string. */
json_t *json_spelling(const wyrm_vocab *vocab, const wyrm_tokens *tokens);

#endif
