/* The scheduler's insides. One thread uses the engine; other threads meet it only under the lock. */
#ifndef GENERATE_SCHEDULER_H
#define GENERATE_SCHEDULER_H

#include "cache/shift.h"
#include "generate/draft/draft.h"
#include "generate/job.h"

#define STOPPING_MESSAGE "wyrm is shutting down; try again once it is back"

/* A sequence of the engine, with the same index. The engine's thread changes the first three only under the
 * lock, and has the rest to itself. */
typedef struct slot {
    wyrm_job *job;
    wyrm_slot_info shown;
    digest tenant; /* of what it holds */

    int prefill_end;    /* its job's prompt; after a fault in mid-reply, all but its last token */
    int settled;        /* a prompt that shares this much continues what the slot holds */
    int opening;        /* the shortest of the jobs here that began as its tokens do */
    uint64_t last_used; /* a count of admissions */
    int wanted_mark;    /* where another prompt parts from the one being read */
    shift_plan shifts;
    draft draft;
    store_cursor unstored;
    bool prompt_stored; /* while its job is still generating */
} slot;

typedef enum slot_action { SLOT_SAVE, SLOT_RESTORE, SLOT_ERASE, SLOT_STORE } slot_action;

/* On the stack of the thread that waits for it. */
typedef struct slot_order {
    slot_action action;
    digest tenant;
    int slot;
    const char *path;
    mapping file;
    wyrm_slot_result result;
    wyrm_error error;
    bool done;
    struct slot_order *next;
} slot_order;

typedef struct tenant_count {
    digest tenant;
    uint64_t jobs;
} tenant_count;

struct wyrm_scheduler {
    wyrm_engine *engine;
    wyrm_cache *cache;
    vision *vision; /* NULL unless the model has a projector */
    int n_slots, context, batch, queue_limit;
    slot *slots;
    pthread_t thread;

    /* The engine thread's. */
    wyrm_input *inputs;     /* [n_slots] */
    draft **drafts;         /* [n_slots] */
    double store_allowance; /* seconds that storing may take from running jobs */
    uint64_t admissions;

    pthread_mutex_t lock;
    pthread_cond_t work, order_done;
    wyrm_job *queue;
    slot_order *orders;
    bool stopping;
    wyrm_scheduler_info info;
    tenant_count *tenants;
    size_t n_tenants, tenants_capacity;
};

static inline int slot_length(const wyrm_scheduler *s, int index) {
    return sequence_length(engine_sequence(s->engine, index));
}

static inline bool slot_is_in_prefill(const wyrm_scheduler *s, int index) {
    const wyrm_job *job = s->slots[index].job;
    return job && !job->finished && slot_length(s, index) < s->slots[index].prefill_end;
}

static inline bool any_slot_is_in_prefill(const wyrm_scheduler *s) {
    for (int i = 0; i < s->n_slots; i++)
        if (slot_is_in_prefill(s, i))
            return true;
    return false;
}

static inline bool slot_has_lost_tokens(const wyrm_scheduler *s, int index) {
    return engine_sequence(s->engine, index)->lost > 0;
}

/* The scheduler interrupts any call that would read lost tokens again, and reads them in its own steps. So
 * an interruption is no failure. */
static inline bool may_go_on(wyrm_status status) {
    return status == WYRM_OK || status == WYRM_ERR_CANCELLED;
}

/* admit.c */

typedef struct placing {
    int slot;
    int source;     /* the slot that has most of the prompt, or -1 */
    int parting;    /* the most tokens that it shares with any slot, usable or not */
    bool continues; /* nothing that the slot holds needs saving */
} placing;

/* False if the job must wait. */
bool admit_choose(wyrm_scheduler *s, const wyrm_job *job, placing *place);
/* Gives the job's slot as much of its prompt as can be had without computing. */
wyrm_status admit_prepare(wyrm_scheduler *s, wyrm_job *job, placing place, wyrm_error *err);

/* step.c */

/* Ends the jobs whose before_step says so. */
void step_ask_jobs(wyrm_scheduler *s);
/* Advances every running job by one step of the engine, and adds that to `counts`. */
void step_run(wyrm_scheduler *s, wyrm_scheduler_info *counts);
/* Reads a step's worth of what an idle slot has lost. */
wyrm_status step_catch_up(wyrm_scheduler *s, int index, wyrm_error *err);

/* loop.c */

/* Copies what the engine says of its devices to `info`. */
void scheduler_note_devices(wyrm_scheduler *s);
void *scheduler_run(void *scheduler);

/* slots.c */

wyrm_status slot_check(const wyrm_scheduler *s, int index, wyrm_error *err);
/* Stores more of what a slot holds, until `deadline`. */
void slot_store(wyrm_scheduler *s, int index, double deadline);
/* Empties the idle slots whose tokens are not to be kept. */
void slots_drop_unwanted(wyrm_scheduler *s);
/* Shows nothing more of the last tenant, if this is another. Needs the lock. */
void slot_hand_to(slot *own, digest tenant);
void slot_carry_out(wyrm_scheduler *s, slot_order *order);

#endif
