/* Races steps of a model's sample, and scales their times to the whole model. */
#ifndef HOST_SPEEDS_RACE_H
#define HOST_SPEEDS_RACE_H

#include "backend/race.h"
#include "host/speeds/contender.h"

enum { MAX_LAPS = 48 };

typedef struct pace {
    double seconds; /* for the whole race; one round is run even if it takes longer */
    /* Optional, before each turn. Returning false ends the race, with times that are not to be used. */
    bool (*proceed)(void *user);
    void *user;
} pace;

/* Fills in each lap's seconds, unless its contender fails. */
void race_laps(lap *laps, int count, const pace *p);

/* Races open contenders, each with the settings in its `speed`, and scales their times to the whole model. */
void race_contenders(contender *contenders, int count, const pace *p);

/* Whether memory allows `count` copies of the sample at once. */
bool race_has_room(const sample *s, int count);

#endif
