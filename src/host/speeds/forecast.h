/* How long a request will take on a device: its measured speeds, corrected by what it has done of late. */
#ifndef HOST_SPEEDS_FORECAST_H
#define HOST_SPEEDS_FORECAST_H

#include "host/speeds/speeds.h"
#include "plan/layout.h"

/* In tokens: already read, to be read, and to be generated. */
typedef struct workload {
    int depth, prompt, reply;
} workload;

/* Heat and other programs slow a device down for minutes at a time. */
typedef struct slowdown {
    double excess; /* the logarithm of the time taken over the time expected */
    double seen;   /* by clock_seconds() */
} slowdown;

typedef struct forecast {
    device_speed speed; /* without a back end if it was never measured */
    int batch;
    slowdown prompt, reply;
} forecast;

static inline forecast forecast_of(const device_speed *speed, const wyrm_engine_options *options) {
    return (forecast){.speed = *speed, .batch = speed_batch(speed, options)};
}

double forecast_prompt(const forecast *f, workload w, double now);
double forecast_reply(const forecast *f, workload w, double now);
double forecast_hand_over(const forecast *from, const forecast *to, double bytes);

/* Of the state that `count` new tokens add to a sequence. */
double forecast_new_bytes(const layout *y, int count);

/* A step of `rows` tokens of one sequence, from `depth`, ended at `now` and took `seconds`. */
void forecast_observe(forecast *f, int depth, int rows, double seconds, double now);

#endif
