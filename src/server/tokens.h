/* What the front ends ask of a vocabulary. */
#ifndef SERVER_TOKENS_H
#define SERVER_TOKENS_H

#include "base/str.h"
#include "wyrm.h"

str token_piece(const wyrm_vocab *vocab, wyrm_token token);

/* No text of this size has fewer tokens. Tokenizing takes tens of bytes for each byte of text, so a prompt
 * that cannot fit the context is best refused unread. */
size_t fewest_tokens(const wyrm_vocab *vocab, size_t text_bytes);

#endif
