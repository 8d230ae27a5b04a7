/* Decides from readings of heat how much of the time the engine may work. It has no clock and never sleeps.
 */
#ifndef HOST_PACER_H
#define HOST_PACER_H

#include "platform/heat.h"

/* Some sensors are constants in disguise, so one that never moves is soon disbelieved. */
typedef struct gauge {
    double first, last;
    double seconds_still, age; /* `age` is that of `last` */
    bool seen, moved;
} gauge;

typedef struct pacer {
    double duty;       /* the share of the time to work */
    const char *cause; /* the reading that sets it, for the user */
    double taken;      /* of the last reading */
    gauge headroom, parts[N_HEAT_PARTS];
    double status_duty;
    unsigned levels_seen;    /* a bit for each */
    double owed, step_ended; /* seconds of rest that were due when the last step ended */
} pacer;

pacer pacer_new(void);

/* A reading that it has had before changes nothing. */
void pacer_observe(pacer *p, const heat_reading *reading);

void pacer_count_step(pacer *p, double started, double ended);

/* Seconds to rest before the next step. Any time between steps counts as rest. */
double pacer_rest(const pacer *p, double now);

#endif
