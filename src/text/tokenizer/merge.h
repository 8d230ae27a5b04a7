/* Turns one piece of text into tokens by joining neighbours, the best pair first. All three tokenizers do
 * this; they differ in how they spell the text and rank a pair. */
#ifndef TEXT_TOKENIZER_MERGE_H
#define TEXT_TOKENIZER_MERGE_H

#include "text/tokenizer/heap.h"
#include "text/tokenizer/vocab.h"

/* Set the first three fields and zero the rest, which is kept from piece to piece. */
typedef struct merger {
    const wyrm_vocab *vocab;
    wyrm_tokens *tokens;
    wyrm_error *err;
    size_t dropped; /* bytes for which the vocabulary has no token */

    char *spelled;
    struct symbol *symbols;
    size_t spelled_capacity, symbol_capacity;
    rank_heap pairs;
} merger;

enum {
    MERGE_SPACE_FIRST = 1, /* put a space in front of the piece */
    MERGE_WHOLE_FIRST = 2, /* a piece that is itself a token stays whole */
};

/* Appends the tokens of a piece that is not empty. */
wyrm_status merger_run(merger *m, str piece, unsigned flags);
void merger_free(merger *m);

#endif
