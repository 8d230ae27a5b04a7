/* Reuses runs of tokens that have moved within a prompt, by turning their keys to the new positions. What
 * came before a run has changed, so its cache is only close to what reading it again would give. */
#ifndef CACHE_SHIFT_H
#define CACHE_SHIFT_H

#include "cache/cache.h"

typedef struct moved_run {
    int to, from, count; /* positions in the prompt and in the earlier one */
} moved_run;

enum { MAX_MOVED_RUNS = 32 };

/* Start from {0}. */
typedef struct shift_plan {
    moved_run runs[MAX_MOVED_RUNS];
    int n_runs, next;
    int32_t *pages; /* of the earlier prompt, held until the plan is freed */
    int n_pages;
} shift_plan;

/* Looks for runs among the first `count` tokens of `prompt`, in the prompt that sequence `source` holds (-1
 * for none) and in the nearest that is stored. Sequence `index` may be overwritten. */
wyrm_status shift_prepare(wyrm_cache *c, int index, int source, const wyrm_token *prompt, int count,
                          shift_plan *shifts, wyrm_error *err);
void shift_free(wyrm_engine *e, shift_plan *shifts);

/* Where a sequence of this length must stop reading for the next run; INT_MAX if none is left. */
int shift_next(shift_plan *shifts, int length);
/* Appends up to `most` tokens of the run that the sequence has reached. */
wyrm_status shift_apply(wyrm_engine *e, int index, const wyrm_token *prompt, const shift_plan *shifts,
                        int most, wyrm_error *err);

#endif
