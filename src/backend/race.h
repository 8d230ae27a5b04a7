/* Times candidates against each other. They take turns, there and back, so that heat slows them alike. */
#ifndef BACKEND_RACE_H
#define BACKEND_RACE_H

#include <stdbool.h>

enum { RACE_MOST_CANDIDATES = 64, RACE_MOST_ROUNDS = 7, RACE_PLANNED_ROUNDS = 5 };

/* The usual choice stands unless another takes less than this share of its time. */
#define CLEAR_WIN 0.97

typedef struct race {
    int count, most_rounds; /* each candidate has two turns in a round */
    double seconds;         /* for the whole race; one round is run even if it takes longer */
    /* Gives the seconds that the candidate's work takes: INFINITY if it has failed, or NaN to end the race.
     */
    double (*take_turn)(void *user, int index);
    void *user;
} race;

/* Fills in each candidate's seconds, which are INFINITY if it failed. Returns false if the race was ended. */
bool race_run(const race *r, double *seconds);

#endif
