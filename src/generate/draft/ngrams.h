/* Guesses how a text goes on from where its end has occurred before, and learns how often that is right. */
#ifndef GENERATE_DRAFT_NGRAMS_H
#define GENERATE_DRAFT_NGRAMS_H

#include "generate/draft/hits.h"
#include "wyrm/draft.h"

enum { MATCH_CLASSES = 8 };

typedef struct ngrams {
    wyrm_token *tokens; /* the text, and after it room for a guess */
    int length;
    int32_t *ends; /* by hash, where an n-gram last ended; 0 if nowhere */
    int hash_bits;
    int source;  /* the position that the next token is expected to repeat */
    int matched; /* how many tokens before it equal the text's last; 0 if there is no source */
    hit_record records[MATCH_CLASSES]; /* by the length of the match */
} ngrams;

/* For texts of up to `capacity` tokens. Nothing else here allocates. Free it even if this fails. */
bool ngrams_init(ngrams *n, int capacity);
void ngrams_free(ngrams *n);

/* Starts again from a prompt, forgetting what was learned so that a reply depends on nothing before it. */
void ngrams_begin(ngrams *n, const wyrm_token *prompt, int count);

/* Appends a token of the reply in constant time. It scores the guess, whether or not anyone asked for it. */
void ngrams_add(ngrams *n, wyrm_token token);

/* Writes up to `most` tokens, fewer than WYRM_DRAFT_ROWS, after the text and returns how many. `chances[i]`
 * is the probability that the first i + 1 are all right. */
int ngrams_guess(ngrams *n, int most, float *chances);

#endif
