/* BERT's tokenizer, as Hugging Face's `tokenizers` has it. */
#ifndef TEXT_TOKENIZER_WORDPIECE_H
#define TEXT_TOKENIZER_WORDPIECE_H

#include "base/str.h"
#include "wyrm/vocab.h"

/* Drops control characters and bytes that are not UTF-8, makes every kind of whitespace a space, and puts
 * spaces around ideographs. Accents and capitals go if the vocabulary says so. */
void wordpiece_normalize(const wyrm_vocab *vocab, str text, strbuf *out);

/* Appends the tokens of normalised text: its words, between spaces and punctuation marks, each as the longest
 * pieces that fit from the left. */
wyrm_status wordpiece_encode(const wyrm_vocab *vocab, str text, wyrm_tokens *tokens, wyrm_error *err);

#endif
