/* Finding the best of many scores without sorting them. Better means a higher logit, then a lower id. */
#ifndef TEXT_SAMPLE_SELECT_H
#define TEXT_SAMPLE_SELECT_H

#include "wyrm/core.h"

typedef struct candidate {
    float logit;
    wyrm_token token;
    float weight;
} candidate;

static inline bool candidate_is_better(candidate a, candidate b) {
    return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
}

/* Returns a token's logit after penalties, or -INFINITY to leave it out. */
typedef float select_adjust_fn(const void *user, wyrm_token token, float logit);

typedef struct select_source {
    wyrm_scores scores;
    const uint32_t *mask;     /* a bit for each token that may be chosen; NULL for all */
    select_adjust_fn *adjust; /* NULL if no logit changes */
    const void *user;
    bool may_raise; /* whether `adjust` ever raises a logit */
} select_source;

/* Writes the best `k` to `out`, best first, and returns how many there are. Here and in select_all, a logit
 * of NaN or -INFINITY is left out. */
int select_best(const select_source *source, int k, candidate *out);

/* Writes every candidate, unsorted, and returns how many. */
int select_all(const select_source *source, candidate *out);

/* Moves to the front the fewest best candidates whose weights reach `goal`, and returns how many: at least
 * one. Takes linear time. */
int select_by_weight(candidate *items, int count, double goal);
/* The same for the best `k`, or all if there are no more. It changes the weights. */
int select_count(candidate *items, int count, int k);

/* Best first. */
void select_sort(candidate *items, int count);

#endif
