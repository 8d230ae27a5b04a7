/* What a step costs on a device, by its stored speeds and the steps that it has taken since. Placement, the
 * size of prefill steps and the length of drafts all go by this. */
#ifndef HOST_SPEEDS_FORECAST_H
#define HOST_SPEEDS_FORECAST_H

#include "host/speeds/speeds.h"
#include "plan/layout.h"
#include "wyrm/draft.h"

/* In tokens: in the cache, to prefill, and to generate. */
typedef struct workload {
    int depth, prompt, reply;
} workload;

/* Heat and other programs slow a device down for minutes at a time. */
typedef struct slowdown {
    double excess; /* the logarithm of the time taken over the time expected */
    double seen;   /* by clock_seconds() */
} slowdown;

/* Of a step of a few rows, in units of a step of one row. The first two serve a device that was never timed.
 */
typedef struct assumed_cost {
    float row;   /* for each further row */
    float entry; /* for any at all, by leaving the kernels for one row */
    bool pairs;  /* its kernels take rows in twos; otherwise in fours */
    bool fixed;  /* a step's size can change its result, so the clock must not decide it */
} assumed_cost;

typedef struct measured_cost {
    float cost;
    int samples; /* 0 if it is unknown */
    uint64_t last_step;
} measured_cost;

typedef struct forecast {
    device_speed speed; /* without a back end if it was never measured */
    int batch;
    slowdown prompt, reply;
    double prompt_rate; /* rows a second in the last telling prefill step, or 0 */

    assumed_cost assumed;
    measured_cost measured[WYRM_DRAFT_ROWS + 1]; /* by rows, rounded up to whole tiles */
    uint64_t steps;
    int last_rows; /* 0 if the last step is no guide to the next */
    int last_depth;
    double last_seconds;
    int run;                /* steps of that size in a row */
    double one_row_seconds; /* by its recent steps that generated, or 0 */
} forecast;

static inline forecast forecast_of(const device_speed *speed, const wyrm_engine_options *options) {
    return (forecast){.speed = *speed, .batch = speed_batch(speed, options)};
}

/* For each device of a lane. */
void forecast_add_device(forecast *f, const device *dev, bool has_experts);

/* In seconds. */
double forecast_prompt(const forecast *f, workload w, double now);
double forecast_reply(const forecast *f, workload w, double now);
double forecast_hand_over(const forecast *from, const forecast *to, double bytes);

/* Of the state that `count` new tokens add to a sequence. */
double forecast_new_bytes(const layout *y, int count);

/* Rows of prefill a second, or 0 if nothing is known yet. */
double forecast_prompt_rate(const forecast *f, int depth);
/* A step that generates 1 to WYRM_DRAFT_ROWS rows, in units of a step of one. */
float forecast_rows(const forecast *f, int rows);
/* Whether the next step should have no drafts, so that there is something to compare theirs with. */
bool forecast_wants_one_row(const forecast *f);

/* What a drafter's step of one row costs, and each further row of it, where the model's costs 1. */
typedef struct guess_cost {
    float step, row;
} guess_cost;

/* `share` is the drafter's weights over the model's, for when either was never timed. */
guess_cost forecast_guess(const forecast *model, int depth, const forecast *drafter, int its_depth,
                          float share);

/* The step ended at `now`. */
void forecast_observe(forecast *f, const step *s, double seconds, double now);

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
