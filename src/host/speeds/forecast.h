/* How long a request will take on a device, by its measured speeds and what it has done of late, and from
 * that which one or two devices are worth loading a model on. */
#ifndef HOST_SPEEDS_FORECAST_H
#define HOST_SPEEDS_FORECAST_H

#include "host/speeds/speeds.h"
#include "plan/layout.h"

/* In tokens: in the cache, to prefill, and to generate. */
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

/* A request's reply is taken to be no longer than this: a limit says little about what will come. */
enum { USUAL_REPLY = 256 };

typedef struct device_choice {
    const device_speed *first, *second; /* the second may be NULL; it is never the better at prompts */
    double worst_ratio; /* its time over the best that any choice takes, on the request where that is worst */
} device_choice;

enum { MAX_DEVICE_CHOICES = MAX_SPEEDS * (MAX_SPEEDS + 1) / 2 };

/* The mapped CPU appears only as a second, since alone the memory plan decides on it. Returns how many, best
 * first. */
int rank_device_choices(const speed_table *table, const layout *y, const wyrm_engine_options *options,
                        device_choice ranked[MAX_DEVICE_CHOICES]);

#endif
