/* The engine's insides. A sequence's tokens are the truth; its pages and recurrent state follow from them. */
#ifndef ENGINE_ENGINE_H
#define ENGINE_ENGINE_H

#include "base/util.h"
#include "engine/pages.h"
#include "host/power.h"
#include "host/speeds/ranking.h"
#include "model/model.h"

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
typedef struct route {
    int prompt_lane, reply_lane;
    int prompt_end; /* the position at which the reply begins */
} route;

typedef struct sequence {
    wyrm_token *tokens; /* [context] */
    int length;         /* of the tokens whose state exists */
    int lost;           /* tokens after those, whose state went with a device that failed */
    /* A bit for each lane that has its recurrent state. With none, its newest checkpoint has. */
    unsigned state_lanes;
    route route;
    int32_t *pages[N_POOLS];                  /* its row of each page table */
    checkpoint *checkpoints[MAX_CHECKPOINTS]; /* shortest first, and none longer than the sequence */
    int n_checkpoints;
    int shifted_from; /* if above 0, the cache is only approximate from this position on */
    /* The first tokens whose state came from a file, which anyone may have written. See recovery.c. */
    int from_file;
    int refuted; /* what `from_file` was when that state proved unusable; the prompt cache clears it */
    unsigned refutations; /* so far; state that was copied out before one must not come back */
} sequence;

typedef struct placement {
    wyrm_engine_options asked;
    bool automatic, split; /* as it opened */
    speed_table speeds;
    const backend *spares[MAX_DEVICES + 1]; /* that have not failed, the best first; then NULL */
    char reason[160];                       /* why `auto` took a single device, if it had a choice */
} placement;

static inline bool placement_recovers(const placement *p) {
    return p->asked.recovery == WYRM_ON || (p->asked.recovery == WYRM_AUTO && (p->automatic || p->split));
}

/* An input on its way through the steps. */
typedef struct task {
    wyrm_input input;
    int first_score, lane;
    int done, rows; /* of its tokens: so far, and in the step being built */
} task;

/* Asked before each step that would read lost tokens again. */
typedef struct interrupter {
    wyrm_interrupt_fn *ask;
    void *user;
} interrupter;

struct wyrm_engine {
    const wyrm_model *model;
    wyrm_engine_options options; /* what the lanes agree on, with the largest of their batches */
    layout layout;
    program_limits limits;
    arena memory;
    wyrm_error failure; /* once the last device has failed, nothing more is asked of it */
    uint64_t steps, rows_looked_up;
    governor governor;
    interrupter interrupter;

    lane lanes[MAX_LANES]; /* of two that were named, the first reads prompts */
    placement placement;
    const char *device_name; /* in `memory`, as options.device is, so as to outlive a device that fails */
    uint64_t retired_launches, retired_waits;

    page_store stores[N_POOLS];
    int32_t *page_tables[N_POOLS];
    sequence *sequences;
    float *portable_state; /* room for one sequence's */

    task *tasks; /* [sequences] */

    /* The step being built. */
    step_row *rows;
    int32_t *outputs, *score_of_output;
    float *stream;

    /* Of the last evaluation. */
    wyrm_scores *scores;
    int n_scores;
    float *logits;      /* [outputs][vocabulary] */
    wyrm_token *listed; /* [outputs][MAX_SHORTLIST] */
};

enum { MAX_SHORTLIST = 1024 };

static inline bool engine_uses_pool(const wyrm_engine *e, page_pool pool) {
    return e->layout.page_bytes[pool] > 0;
}

static inline size_t engine_state_bytes(const wyrm_engine *e) {
    return e->layout.state_floats * sizeof(float);
}

static inline bool engine_is_split(const wyrm_engine *e) {
    return lane_is_open(&e->lanes[0]) && lane_is_open(&e->lanes[1]);
}

/* The lane that usually generates, which is where imported state goes. */
static inline int engine_reply_lane(const wyrm_engine *e) {
    return lane_is_open(&e->lanes[1]);
}

static inline int sequence_reply_lane(const wyrm_engine *e, int index) {
    return engine_is_split(e) ? e->sequences[index].route.reply_lane : engine_reply_lane(e);
}

/* As callers know it. */
static inline int sequence_length(const sequence *s) {
    return s->length + s->lost;
}

wyrm_status engine_check_options(const wyrm_engine_options *o, wyrm_error *err);

/* wyrm_engine_open, which with a `watcher` also tunes the kernels of a named device. */
wyrm_status engine_open(const wyrm_model *model, const wyrm_engine_options *options, const tuner *watcher,
                        wyrm_engine **engine, wyrm_error *err);

/* Fails if the last device has failed, or if there is no such sequence. */
wyrm_status engine_check(const wyrm_engine *e, int index, wyrm_error *err);

/* Closes a lane, keeping its counts. */
void engine_retire_lane(wyrm_engine *e, int index);
/* Brings options.device and device_name up to date with the lanes. */
wyrm_status engine_name_lanes(wyrm_engine *e, wyrm_error *err);

/* placement.c */
wyrm_status placement_open(wyrm_engine *e, const wyrm_engine_options *options, const tuner *watcher,
                           wyrm_error *err);
void placement_rule_out(wyrm_engine *e, const backend *b);
/* Opens the best spare, unless a lane is left. */
wyrm_status placement_replace(wyrm_engine *e, wyrm_error *err);

/* route.c: the lane for a sequence's next `count` tokens. */
int route_input(wyrm_engine *e, int index, int count);

/* recovery.c. Call it when anything that uses a lane has failed. Success means that another device has taken
 * over or that a file's state was dropped, and that the work may be tried again once its sequences have
 * caught up. */
wyrm_status engine_recover(wyrm_engine *e, const wyrm_error *cause, wyrm_error *err);
/* For work that is not tried again here: recovers from a failed `status`, but still fails, with
 * WYRM_ERR_DEVICE. engine_check then tells whether the engine can go on. */
wyrm_status engine_survive(wyrm_engine *e, wyrm_status status, const wyrm_error *cause, wyrm_error *err);

/* eval.c: reads the sequence's lost tokens again, unless it is interrupted. */
wyrm_status sequence_catch_up(wyrm_engine *e, int index, wyrm_error *err);
/* Reads at most `most` of them, and asks nobody. After another fault, more may be lost than before. */
wyrm_status sequence_catch_up_by(wyrm_engine *e, int index, int most, wyrm_error *err);

/* Of the last wyrm_eval, even an interrupted one. Such an input has its scores. */
static inline bool engine_finished_input(const wyrm_engine *e, int input) {
    return e->tasks[input].done == e->tasks[input].input.count;
}

/* sequence.c. Hands a lane what it lacks of the sequence, and gives the next `count` positions pages that
 * this sequence alone may write. */
wyrm_status sequence_prepare(wyrm_engine *e, int index, int count, int on_lane, wyrm_error *err);
/* Records tokens whose step has finished, and gives back the pages that have slid out of the window. */
void sequence_advance(wyrm_engine *e, sequence *s, const wyrm_token *tokens, int count, int on_lane);
/* The recurrent state at the sequence's end. This gets over a fault, as wyrm_eval does. */
wyrm_status sequence_read_state(wyrm_engine *e, int index, float *state, wyrm_error *err);
/* The same read, of the state at s->length, leaving a fault to the caller. */
wyrm_status sequence_peek_state(wyrm_engine *e, int index, float *state, wyrm_error *err);
/* Cuts back to sequence_rewound_length, which needs no device. */
void sequence_rewind(wyrm_engine *e, sequence *s, int length);
void sequence_drop_checkpoint(wyrm_engine *e, sequence *s, int number);
void sequence_clear(wyrm_engine *e, sequence *s);
/* Drops the pages and checkpoints past `length`, leaving the window and the recurrent state to the caller. */
void sequence_cut(wyrm_engine *e, sequence *s, int length);
/* Cuts off rows of the last step, fewer than a page of them, without a checkpoint. `state` is what was saved
 * at `length`, or NULL if there is none. */
wyrm_status sequence_take_back(wyrm_engine *e, int index, int length, const float *state, wyrm_error *err);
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
    const int first = length - e->layout.window + 1;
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
