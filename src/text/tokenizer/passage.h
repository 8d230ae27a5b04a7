/* The tokens that a model reads to embed a passage, or to rank it for a query. */
#ifndef TEXT_TOKENIZER_PASSAGE_H
#define TEXT_TOKENIZER_PASSAGE_H

#include "base/str.h"
#include "wyrm/embed.h"

/* Appends the passage, between the BOS and EOS that the model expects. */
wyrm_status passage_tokens(const wyrm_vocab *vocab, wyrm_passage text, wyrm_tokens *tokens, wyrm_error *err);

/* Appends the pair: in `template`, where {query} and {document} stand for them, or if that is empty between
 * special tokens. `*second` is the place in `tokens` from which they are of the second type. */
wyrm_status passage_pair_tokens(const wyrm_vocab *vocab, str template, str query, str document,
                                wyrm_tokens *tokens, size_t *second, wyrm_error *err);

#endif
