/* A device with a model's sample loaded, ready to have steps timed. */
#ifndef HOST_SPEEDS_CONTENDER_H
#define HOST_SPEEDS_CONTENDER_H

#include "host/speeds/sample.h"
#include "host/speeds/speeds.h"

/* Start from the first three fields. It must not move while it is open, as its device points at `options`. */
typedef struct contender {
    sample *sample;
    device_speed speed;          /* says which device it is, and gathers its settings and times */
    wyrm_engine_options options; /* the user's */
    device *device;
    program *program, *idle;
    int few_rows, many_rows; /* the two sizes of a prompt's step that it is timed at */
    double row_seconds;      /* roughly, for a row of a prompt on the sample */
    double remap_seconds;    /* what the whole model loses in each step to the device's window */
    unsigned steps;
    wyrm_error failure; /* after which it is passed over */
} contender;

static inline bool contender_failed(const contender *c) {
    return c->failure.status != WYRM_OK;
}

/* Opens and checks the device, loads the sample with `speed.variant`, times the load and the page transfer,
 * and runs first steps. `many_rows` is chosen to take about `step_seconds`. With `most_threads`, a lap may
 * ask for up to that many. Close it even if it has failed. */
void contender_open(contender *c, int most_threads, double step_seconds);
void contender_close(contender *c);

/* Loads the sample again with another kernel variant, for the caller to unload. */
wyrm_status contender_load(contender *c, const char *variant, program **loaded, wyrm_error *err);

typedef struct cpu_setting {
    int threads, threads_batch;
    uint64_t mask, mask_batch;
    streaming streaming;
} cpu_setting;

static inline cpu_setting setting_of(const device_speed *s) {
    return (cpu_setting){s->threads, s->threads_batch, s->cpu_mask, s->cpu_mask_batch, s->streaming};
}

/* One kind of step on one device with one setting. */
typedef struct lap {
    contender *contender;
    program *program;
    int rows, depth;
    bool reply;          /* its row's logits are wanted */
    cpu_setting setting; /* 0 for the user's, or else the usual */
    double seconds;      /* for one step */
} lap;

/* Returns the seconds that one step took, unless the contender has now failed. */
double lap_step(const lap *l);

#endif
