/* Chooses how much of each sequence's guess a step checks. */
#ifndef GENERATE_DRAFT_LENGTHS_H
#define GENERATE_DRAFT_LENGTHS_H

#include "host/speeds/forecast.h"

typedef struct draft_offer {
    int unread;                     /* the sequence's own tokens, which the step reads anyway */
    int least, most;                /* of the draft, if there is one */
    float chances[WYRM_DRAFT_ROWS]; /* that the first i + 1 tokens are right */
    /* Guessing has cost `spent`, and each token past the first `made` would cost `guess` more. */
    float spent, guess;
    int made;
    int chosen;
} draft_offer;

/* Sets `chosen` in each offer, for the highest geometric mean of the sequences' expected speeds: so drafts
 * never lower the total, and none slows the others by more than it gains. At most `room` are drafted in all.
 * Returns that mean, in tokens for the time of a step of one row. */
float lengths_choose(const forecast *costs, draft_offer *const *offers, int count, int room);

#endif
