/* What the folders above know of an engine, beyond wyrm.h: its sequences and its steps. A sequence's tokens
 * are the truth; its pages and recurrent state follow from them. */
#ifndef ENGINE_SEQUENCE_H
#define ENGINE_SEQUENCE_H

#include "base/util.h"
#include "engine/span.h"
#include "host/speeds/forecast.h"
#include "model/model.h"
#include "plan/layout.h"
#include "wyrm/engine.h"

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

/* Where a request runs, if the engine has two lanes. */
typedef struct lane_choice {
    int prompt_lane, reply_lane;
    int prompt_end; /* the position at which the reply begins */
} lane_choice;

typedef struct sequence {
    wyrm_token *tokens; /* [context] */
    int length;         /* of the tokens whose state exists */
    int lost;           /* tokens after those, whose state went with a device that failed */
    /* A bit for each lane that has its recurrent state. With none, its newest checkpoint has. */
    unsigned state_lanes;
    lane_choice lanes;
    int32_t *pages[N_POOLS];                  /* its row of each page table */
    checkpoint *checkpoints[MAX_CHECKPOINTS]; /* shortest first, and none longer than the sequence */
    int n_checkpoints;
    int shifted_from; /* if above 0, the cache is only approximate from this position on */
    /* The first tokens whose state was imported, perhaps from a file that anyone may have written. */
    int imported;
    int rejected;      /* what `imported` was when that state proved unusable; see recovery.c */
    int followed;      /* the first tokens that are the same as when a prediction head last followed it */
    const span *spans; /* borrowed; its image rows can be computed only from these */
    int n_spans;
} sequence;

wyrm_status engine_check_options(const wyrm_engine_options *o, wyrm_error *err);
/* wyrm_engine_open without drafters. With a `watcher` it also tunes the kernels of a named device. */
wyrm_status engine_open(const wyrm_model *model, const wyrm_engine_options *options, const tuner *watcher,
                        wyrm_engine **engine, wyrm_error *err);

const wyrm_model *engine_model(const wyrm_engine *e);
const wyrm_engine_options *engine_options(const wyrm_engine *e);
/* With its choices still open. */
const wyrm_engine_options *engine_asked_options(const wyrm_engine *e);
const layout *engine_layout(const wyrm_engine *e);
const sequence *engine_sequence(const wyrm_engine *e, int index);

/* Fails if the last device has failed, or if there is no such sequence. */
wyrm_status engine_check(const wyrm_engine *e, int index, wyrm_error *err);

static inline bool engine_has_failed(const wyrm_engine *e) {
    return engine_check(e, 0, NULL) != WYRM_OK;
}

/* With its lost tokens, as callers know it. */
static inline int sequence_length(const sequence *s) {
    return s->length + s->lost;
}

/* They are in order, and may lie beyond the sequence's end. */
void sequence_set_spans(wyrm_engine *e, int index, const span *spans, int n_spans);
/* The one that has the row at `position`, or NULL. */
const span *sequence_span_at(const sequence *s, int position);
/* The span that a step would split by ending at `length`, if its rows see one another; else NULL. */
const span *sequence_joint_span(const wyrm_engine *e, int index, int length);

void sequence_clear(wyrm_engine *e, int index);
/* The length that wyrm_sequence_rewind would leave. */
int sequence_rewound_length(const wyrm_engine *e, const sequence *s, int length);

/* state.c. These get over a fault, as wyrm_eval does. The first gives the recurrent state at the end. */
wyrm_status sequence_read_state(wyrm_engine *e, int index, float *state, wyrm_error *err);
/* Cuts off some of the sequence's rows in the last step, but not the first, without a checkpoint. */
wyrm_status sequence_take_back(wyrm_engine *e, int index, int length, wyrm_error *err);
/* The same over several steps, of fewer than a page of rows in all, given the state that was read at
 * `length`. */
wyrm_status sequence_return_to(wyrm_engine *e, int index, int length, const float *state, wyrm_error *err);

/* eval.c: computes at most `most` of the sequence's lost tokens again. After another fault, more may be lost
 * than before. */
wyrm_status sequence_catch_up_by(wyrm_engine *e, int index, int most, wyrm_error *err);
/* Repeats that until none is lost, unless it is interrupted. */
wyrm_status sequence_catch_up(wyrm_engine *e, int index, wyrm_error *err);

/* Asked before each step that would compute lost tokens again. */
typedef struct interrupter {
    wyrm_interrupt_fn *ask;
    void *user;
} interrupter;

/* Returns the one that it replaces. */
interrupter engine_swap_interrupter(wyrm_engine *e, interrupter next);

/* How many tokens of an input the last wyrm_eval took, even if it was interrupted. One that it finished has
 * its scores. */
int engine_input_progress(const wyrm_engine *e, int input);

/* lane_choice.c: of the lane that takes this sequence's next tokens. */
const forecast *engine_forecast(const wyrm_engine *e, int index);
/* The most rows that are one step in every lane. */
int engine_least_batch(const wyrm_engine *e);
bool engine_offloads(const wyrm_engine *e);

static inline bool engine_uses_pool(const wyrm_engine *e, page_pool pool) {
    return engine_layout(e)->page_bytes[pool] > 0;
}

static inline size_t engine_state_bytes(const wyrm_engine *e) {
    return engine_layout(e)->state_floats * sizeof(float);
}

static inline int common_prefix(const wyrm_token *a, const wyrm_token *b, int most) {
    int count = 0;
    while (count < most && a[count] == b[count])
        count++;
    return count;
}

/* The first entry of a sliding layer's page table that the token after `length` others can see. */
static inline int first_window_page(const wyrm_engine *e, int length) {
    const int first = length - engine_layout(e)->window + 1;
    return first > 0 ? first / PAGE_TOKENS : 0;
}

static inline int first_visible_page(const wyrm_engine *e, page_pool pool, int length) {
    return pool == POOL_WINDOW ? first_window_page(e, length) : 0;
}

/* How many of `length` positions fall in entry `page` of a page table. */
static inline int rows_in_page(int length, int page) {
    return MIN(length - page * PAGE_TOKENS, PAGE_TOKENS);
}

#endif
