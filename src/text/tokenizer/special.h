/* Special tokens are cut out of the raw text before anything else: the longest first, wherever it is. */
#ifndef TEXT_TOKENIZER_SPECIAL_H
#define TEXT_TOKENIZER_SPECIAL_H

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
} special_set;

wyrm_status special_set_build(special_set *set, const wyrm_vocab *vocab, wyrm_error *err);

enum { SPECIAL_NONE = -1, SPECIAL_INSIDE = -2 /* or whitespace that the token swallows */ };

/* Sets marks[i] to the special token that begins at byte i of `text`, or to one of the values above. No
 * control token overlaps one of `plain`. */
wyrm_status special_mark(const wyrm_vocab *vocab, str text, const wyrm_range *plain, size_t n_plain,
                         wyrm_token *marks, wyrm_error *err);

#endif
