/* Special tokens are cut out of the text before it is split: the longest first, wherever it is, as llama.cpp
 * does, or from left to right under Hugging Face's rules. */
#ifndef TEXT_TOKENIZER_SPECIAL_H
#define TEXT_TOKENIZER_SPECIAL_H

#include "base/memory.h"
#include "base/str.h"
#include "wyrm/vocab.h"

typedef struct special_token {
    str spelling;
    wyrm_token token;
    int shorter; /* the longest other entry that this one begins with, or -1 */
} special_token;

typedef struct special_set {
    special_token *entries; /* sorted by spelling */
    int count;
    bool first_bytes[256];
    arena spellings; /* of a normalised set */
} special_set;

/* Gathers all special tokens as they are spelled, or those that are TOKEN_NORMALIZED as the normalizer spells
 * them. Free the set even if this fails. */
wyrm_status special_set_build(special_set *set, const wyrm_vocab *vocab, bool normalized, wyrm_error *err);
void special_set_free(special_set *set);

enum { SPECIAL_NONE = -1, SPECIAL_INSIDE = -2 /* or whitespace that the token swallows */ };

/* Sets marks[i] to the special token that begins at byte i of `text`, or to one of the values above. No
 * control token overlaps one of `plain`. */
wyrm_status special_mark(const wyrm_vocab *vocab, str text, const wyrm_range *plain, size_t n_plain,
                         wyrm_token *marks, wyrm_error *err);

typedef struct passage {
    str text;
    const wyrm_range *plain;
    size_t n_plain;
    bool is_normalized;
} passage;

/* Likewise under Hugging Face's rules, for the tokens that belong in such a passage. */
void special_mark_leftmost(const wyrm_vocab *vocab, passage p, wyrm_token *marks);

#endif
