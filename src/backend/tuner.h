/* How a back end reports on tuning, which it does while it loads a plan on a device that has a tuner. */
#ifndef BACKEND_TUNER_H
#define BACKEND_TUNER_H

#include "plan/plan.h"

typedef struct tune_result {
    const char *variant;
    const char *failure; /* NULL if it matched the reference */
    double seconds;
    uint64_t private_bytes; /* of a lane in its hungriest kernel; above 0, registers have spilled */
} tune_result;

/* One shape of one op at one size of batch. Ops of the same shape are tuned once. */
typedef struct tune_job {
    const plan *plan;
    int op, rows;
    const tune_result *results; /* the untuned choice comes first */
    int n_results;
    int winner; /* -1 if all failed */
} tune_job;

typedef enum tune_answer {
    TUNE_TRY,
    TUNE_ENOUGH, /* time is short: choose among the variants tried so far */
    TUNE_STOP,   /* fail the load */
} tune_answer;

typedef struct tuner {
    /* Before each variant. The job has no results yet. */
    tune_answer (*trying)(void *user, const tune_job *job, const char *variant);
    void (*tuned)(void *user, const tune_job *job);
    void *user;
} tuner;

#endif
