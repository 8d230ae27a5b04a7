/* What a tokenizer.json's normalizer does to text before it is split: NFC, SentencePiece's marked spaces, or
 * WordPiece's cleaning. */
#ifndef TEXT_TOKENIZER_NORMALIZE_H
#define TEXT_TOKENIZER_NORMALIZE_H

#include "base/str.h"
#include "wyrm/vocab.h"

/* Empties `out`, but for the space that the normalizer puts in front of a text. */
void normalize_begin(const wyrm_vocab *vocab, strbuf *out);

/* Bytes that are not UTF-8 pass unchanged, except in WordPiece. A lack of memory sets `out->failed`. */
void normalize_append(const wyrm_vocab *vocab, str text, strbuf *out);

#endif
