/* Times steps of a model's sample on some devices, and scales their times to the whole model. */
#ifndef HOST_SPEEDS_TIMING_H
#define HOST_SPEEDS_TIMING_H

#include "backend/race.h"
#include "host/speeds/sample.h"
#include "host/speeds/speeds.h"

/* Start from the first three fields. It must not move while it is open, as its device points at `options`. */
typedef struct timed_device {
    sample *sample;
    device_speed speed;          /* says which device it is, and gathers its settings and times */
    wyrm_engine_options options; /* the user's */
    device *device;
    program *program, *idle;
    int few_rows, many_rows; /* the two sizes of a prompt's step that it is timed at */
    double row_seconds;      /* roughly, for a row of a prompt on the sample */
    double remap_seconds;    /* what the whole model loses in each step to the mapping limit */
    unsigned steps;
    wyrm_error failure; /* after which it is passed over */
} timed_device;

static inline bool has_failed(const timed_device *d) {
    return d->failure.status != WYRM_OK;
}

/* Opens and checks the device, loads the sample with `speed.variant`, times the load and the page transfer,
 * and runs first steps. `many_rows` is chosen to take about `step_seconds`. With `most_threads`, a step may
 * ask for up to that many. Close it even if it has failed. */
void timed_device_open(timed_device *d, int most_threads, double step_seconds);
void timed_device_close(timed_device *d);

/* Loads the sample again with another kernel variant, for the caller to unload. */
wyrm_status timed_device_load(timed_device *d, const char *variant, program **loaded, wyrm_error *err);

typedef struct cpu_setting {
    int threads, threads_batch;
    uint64_t mask, mask_batch;
    streaming streaming;
} cpu_setting;

static inline cpu_setting setting_of(const device_speed *s) {
    return (cpu_setting){s->threads, s->threads_batch, s->cpu_mask, s->cpu_mask_batch, s->streaming};
}

/* One kind of step on one device with one setting. */
typedef struct timed_step {
    timed_device *on;
    program *program;
    int rows, depth;
    bool reply;          /* its rows' logits are wanted */
    cpu_setting setting; /* 0 for the user's, or else the usual */
    double seconds;      /* for one step */
} timed_step;

/* Returns the seconds that one step took, unless the device has now failed. */
double time_step(const timed_step *ts);

enum { MAX_TIMED_STEPS = 48 };

typedef struct time_limit {
    double seconds; /* for the whole race; one round is run even if it takes longer */
    /* Optional, before each turn. Returning false ends the race, with times that are not to be used. */
    bool (*proceed)(void *user);
    void *user;
} time_limit;

/* Fills in each step's seconds, unless its device fails. */
void time_steps(timed_step *steps, int count, const time_limit *limit);

/* Races open devices, each with the settings in its `speed`, and scales their times to the whole model. */
void time_devices(timed_device *devices, int count, const time_limit *limit);

#endif
