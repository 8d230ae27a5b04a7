/* Chooses how much of each sequence's guess a step checks. */
#ifndef GENERATE_DRAFT_LENGTHS_H
#define GENERATE_DRAFT_LENGTHS_H

#include "engine/sequence.h"
#include "wyrm/draft.h"

typedef struct measured_cost {
    float cost;
    int samples; /* 0 if it is unknown */
    uint64_t last_step;
} measured_cost;

/* How long a step takes by its rows, in units of a step of one row. Start from {0}. */
typedef struct step_costs {
    step_cost assumed;                           /* set it before each step */
    measured_cost measured[WYRM_DRAFT_ROWS + 1]; /* by rows, rounded up to whole tiles */
    uint64_t steps;
    int last_rows; /* 0 if the last step is no guide to the next */
    double last_seconds;
    int run; /* steps of that size in a row */
} step_costs;

/* For 1 to WYRM_DRAFT_ROWS rows. */
float costs_of(const step_costs *c, int rows);

/* Learns from a step that only generated. */
void costs_note(step_costs *c, int rows, double seconds);

/* Says that the next step cannot be compared with the last: its depth or the machine's load may differ. */
static inline void costs_interrupt(step_costs *c) {
    c->last_rows = 0;
}

typedef struct draft_offer {
    int unread;                     /* the sequence's own tokens, which the step reads anyway */
    int least, most;                /* of the draft, if there is one */
    float chances[WYRM_DRAFT_ROWS]; /* that the first i + 1 tokens are right */
    int chosen;
} draft_offer;

/* Sets `chosen` in each offer, for the highest geometric mean of the sequences' expected speeds: so drafts
 * never lower the total, and none slows the others by more than it gains. At most `room` are drafted in all.
 */
void lengths_choose(const step_costs *costs, draft_offer *const *offers, int count, int room);

#endif
