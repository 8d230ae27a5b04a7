/* The engine's insides. A sequence's tokens are the truth; its pages and recurrent state follow from them. */
#ifndef ENGINE_ENGINE_H
#define ENGINE_ENGINE_H

#include "engine/model.h"
#include "engine/pages.h"

/* What it takes to go on from `length` tokens, beyond the full-attention pages, which are never overwritten.
 * It never changes, so sequences share it. */
typedef struct checkpoint {
    int references;
    int length;
    float *state;   /* in the portable form; NULL if the model has no recurrent layer */
    int first_page; /* the index in a page table of window_pages[0] */
    int n_pages;
    int32_t window_pages[];
} checkpoint;

enum { MAX_CHECKPOINTS = 6 };

typedef struct sequence {
    wyrm_token *tokens; /* [context] */
    int length;
    int32_t *pages[N_POOLS];                  /* its row of each page table */
    checkpoint *checkpoints[MAX_CHECKPOINTS]; /* shortest first, and none longer than the sequence */
    int n_checkpoints;
    int shifted_from; /* if above 0, the cache is only approximate from this position on */
} sequence;

struct wyrm_engine {
    const wyrm_model *model;
    pipeline pipeline;
    program_limits limits;
    arena memory;
    wyrm_error failure; /* once a device has failed, nothing more is asked of it */
    uint64_t steps, rows_looked_up;

    page_store stores[N_POOLS];
    int32_t *page_tables[N_POOLS];
    sequence *sequences;
    float *portable_state; /* room for one sequence's */

    /* The step being built. */
    step_row *rows;
    int32_t *outputs;
    float *stream;

    /* Of the last evaluation. */
    wyrm_scores *scores;
    int n_scores;
    float *logits;      /* [outputs][vocabulary] */
    wyrm_token *listed; /* [outputs][MAX_SHORTLIST] */
};

enum { MAX_SHORTLIST = 1024 };

static inline bool engine_uses_pool(const wyrm_engine *e, page_pool pool) {
    return e->pipeline.layout.page_bytes[pool] > 0;
}

/* wyrm_engine_open, which with a `watcher` also tunes the kernels of a named device. */
wyrm_status engine_open(const wyrm_model *model, const wyrm_engine_options *options, const tuner *watcher,
                        wyrm_engine **engine, wyrm_error *err);

/* Fails if a device has failed before, or if there is no such sequence. */
wyrm_status engine_check(const wyrm_engine *e, int index, wyrm_error *err);

/* Wraps the result of anything that calls a device, remembering a failure. */
wyrm_status engine_guard(wyrm_engine *e, wyrm_status status, const wyrm_error *cause, wyrm_error *err);

/* sequence.c. Gives the next `count` positions pages that this sequence alone may write. */
wyrm_status sequence_prepare(wyrm_engine *e, sequence *s, int count, wyrm_error *err);
/* Records tokens whose step has finished, and gives back the pages that have slid out of the window. */
void sequence_advance(wyrm_engine *e, sequence *s, const wyrm_token *tokens, int count);
void sequence_clear(wyrm_engine *e, sequence *s);
/* Drops the pages and checkpoints past `length`, leaving the window and the recurrent state to the caller. */
void sequence_cut(wyrm_engine *e, sequence *s, int length);
/* The length that wyrm_sequence_rewind would leave. */
int sequence_rewound_length(const wyrm_engine *e, const sequence *s, int length);

static inline int common_prefix(const wyrm_token *a, const wyrm_token *b, int most) {
    int count = 0;
    while (count < most && a[count] == b[count])
        count++;
    return count;
}

/* The first entry of a sliding layer's page table that the token after `length` others can see. */
static inline int first_window_page(const wyrm_engine *e, int length) {
    const int first = length - e->pipeline.layout.window + 1;
    return first > 0 ? first / PAGE_TOKENS : 0;
}

#endif
