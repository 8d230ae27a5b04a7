/* A few layers and a slice of the head, which stand for the whole model while a device is timed. */
#ifndef HOST_SPEEDS_SAMPLE_H
#define HOST_SPEEDS_SAMPLE_H

#include "backend/backend.h"
#include "plan/planner.h"

enum { SAMPLE_ROWS = 512, SAMPLE_SPARE_ROWS = 32 };

/* The amounts to which a plan's times are proportional. */
typedef struct plan_work {
    double bytes;                             /* of weights */
    double reply_bytes;                       /* those that a generated token reads */
    double row_work;                          /* multiply-adds in a row of a prompt */
    double reply_attention, prompt_attention; /* what going from the near depth to the far one adds */
} plan_work;

plan_work count_work(const plan *p, int near, int far);

/* It must not move. */
typedef struct sample {
    arena memory;
    tower model;
    layout layout;
    plan plan;
    plan idle; /* next to no work, to show what a step costs whatever the model */
    plan_work own, whole;
    int near, far; /* the two depths */
    program_limits limits;
    float *stream;            /* [limits.rows + SAMPLE_SPARE_ROWS][stride], of different tokens */
    double row_input_seconds; /* that the host takes to work out one of those */
    step_row *rows;           /* [limits.rows], for a step to fill in */
    int32_t *page_table;
    uint8_t *page; /* small finite values in the portable form of either pool, then room to read one back */
    size_t page_bytes;
} sample;

/* How much a token must read to defeat this machine's caches. */
double sample_usual_bytes(void);

/* It has about `bytes` of such weights, and at least a layer of each kind. Free it even after a failure. */
wyrm_status sample_build(sample *s, const tower *model, const wyrm_engine_options *options, double bytes,
                         wyrm_error *err);
void sample_free(sample *s);

/* Whether memory allows `count` copies of it at once. */
bool sample_fits(const sample *s, int count);

/* The share of each kind of work that falls to the layers before `end`. */
plan_work work_share(const tower *model, int end);

#endif
