/* How long a step takes by its rows, in units of a step of one row. */
#ifndef GENERATE_DRAFT_COSTS_H
#define GENERATE_DRAFT_COSTS_H

#include "engine/engine.h"
#include "wyrm/draft.h"

typedef struct measured_cost {
    float cost;
    int samples; /* 0 if it is unknown */
    uint64_t last_step;
} measured_cost;

typedef struct step_costs {
    float row;   /* what each further row is assumed to add */
    float entry; /* and what any at all add, by leaving the kernels for one row */
    float state; /* saving or restoring a sequence's recurrent state */
    /* Only where a step's size changes no bit of the result may the clock decide it. */
    bool timed;

    measured_cost measured[WYRM_DRAFT_ROWS + 1]; /* by rows, rounded up to whole tiles */
    uint64_t steps;
    int last_rows; /* 0 if the last step is no guide to the next */
    double last_seconds;
    int run; /* steps of that size in a row */
} step_costs;

/* Sets what is assumed, for the devices that generate this sequence's reply. Start from {0}. */
void costs_assume(step_costs *c, const wyrm_engine *engine, int index);

/* For 1 to WYRM_DRAFT_ROWS rows. */
float costs_of(const step_costs *c, int rows);

/* Seconds, without the pauses that keep a device cool. */
static inline double costs_clock(const wyrm_engine *engine) {
    return clock_seconds() - engine->governor.rested;
}

/* Learns from a step that only generated. */
void costs_note(step_costs *c, int rows, double seconds);

/* Whether the next step should have no drafts, so that there is something to compare theirs with. */
bool costs_need_plain_step(const step_costs *c);

/* Says that the next step cannot be compared with the last: its depth or the machine's load may differ. */
static inline void costs_interrupt(step_costs *c) {
    c->last_rows = 0;
}

#endif
