/* The engine's insides, for this folder only. Its files call one another in one direction:
 * drafters, engine, portable, state, eval, head, recovery, lane_choice and placement, sequence, pages, lane.
 */
#ifndef ENGINE_ENGINE_H
#define ENGINE_ENGINE_H

#include "base/util.h"
#include "engine/head.h"
#include "engine/pages.h"
#include "engine/sequence.h"
#include "host/power.h"
#include "host/speeds/forecast.h"
#include "model/model.h"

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

    lane lanes[MAX_LANES]; /* of two that were named, the first does prefill */
    placement placement;
    const char *device_name; /* in `memory`, as options.device is, so as to outlive a device that fails */
    uint64_t retired_launches, retired_waits;

    page_store stores[N_POOLS];
    int32_t *page_tables[N_POOLS];
    sequence *sequences;
    float *portable_state; /* room for one sequence's */

    wyrm_model
        small_model; /* a shallow copy of the draft model, with the part of the vocabulary that is scored */
    wyrm_engine *small;            /* its engine, or NULL */
    head head;                     /* its lane is closed if there is none */
    float small_share, head_share; /* the weights that a token reads in each, over the model's */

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

static inline bool engine_is_split(const wyrm_engine *e) {
    return lane_is_open(&e->lanes[0]) && lane_is_open(&e->lanes[1]);
}

/* The wyrm_draft_source bits of those that an engine with these options has a use for. */
static inline unsigned drafters_wanted(const wyrm_model *model, const wyrm_engine_options *options) {
    const bool drafts = options->outputs > options->sequences && options->batch > 1;
    return drafts ? wyrm_model_drafters(model) & ~options->draft.skips : 0;
}

/* The lane that usually generates, which is where imported state goes. */
static inline int engine_reply_lane(const wyrm_engine *e) {
    return lane_is_open(&e->lanes[1]);
}

static inline int sequence_reply_lane(const wyrm_engine *e, int index) {
    return engine_is_split(e) ? e->sequences[index].lanes.reply_lane : engine_reply_lane(e);
}

/* placement.c */
wyrm_status placement_open(wyrm_engine *e, const wyrm_engine_options *options, const tuner *watcher,
                           wyrm_error *err);
void placement_rule_out(wyrm_engine *e, const backend *b);
/* Opens the best spare, unless a lane is left. */
wyrm_status placement_replace(wyrm_engine *e, wyrm_error *err);
/* Brings options.device and device_name up to date with the lanes. */
wyrm_status engine_name_lanes(wyrm_engine *e, wyrm_error *err);

/* engine.c: leaves the drafters to its caller. */
void engine_close(wyrm_engine *engine);

/* lane_choice.c: the lane for a sequence's next `count` tokens. */
int choose_lane(wyrm_engine *e, int index, int count);

/* recovery.c. Call it when anything that uses a lane has failed. Success means that another device has taken
 * over or that imported state was dropped, and that the work may be tried again once its sequences have
 * caught up. */
wyrm_status engine_recover(wyrm_engine *e, const wyrm_error *cause, wyrm_error *err);
/* For work that is not tried again here: recovers from a failed `status`, but still fails, with
 * WYRM_ERR_DEVICE. engine_check then tells whether the engine can go on. */
wyrm_status engine_survive(wyrm_engine *e, wyrm_status status, const wyrm_error *cause, wyrm_error *err);

/* sequence.c. These leave a fault to their caller.
 *
 * Hands a lane what it lacks of the sequence, and gives the next `count` positions pages that this sequence
 * alone may write. */
wyrm_status sequence_prepare(wyrm_engine *e, int index, int count, int on_lane, wyrm_error *err);
/* Records tokens whose step has finished, and gives back the pages that have slid out of the window. */
void sequence_advance(wyrm_engine *e, sequence *s, const wyrm_token *tokens, int count, int on_lane);
/* The recurrent state at s->length. */
wyrm_status sequence_peek_state(wyrm_engine *e, int index, float *state, wyrm_error *err);
const checkpoint *sequence_end_checkpoint(const sequence *s);
bool sequence_has_window_at(const wyrm_engine *e, const sequence *s, int length);
/* Cuts back to sequence_rewound_length, which needs no device. */
void sequence_rewind(wyrm_engine *e, sequence *s, int length);
void sequence_drop_checkpoint(wyrm_engine *e, sequence *s, int number);
/* Drops the pages and checkpoints past `length`, leaving the window and the recurrent state to the caller. */
void sequence_cut(wyrm_engine *e, sequence *s, int length);

#endif
