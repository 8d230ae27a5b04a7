/* Measures this machine and stores the best settings. Include <wyrm.h>, not this file. */
#ifndef WYRM_TUNE_H
#define WYRM_TUNE_H

#include "engine.h"

/* Start from {0}, since later releases add fields. */
typedef struct wyrm_tune_options {
    const wyrm_engine_options *engine; /* as the model will be run; NULL for the defaults */
    /* Optional: `done` of `total` parts are finished, and `doing` says what comes next. */
    void (*on_progress)(void *user, int done, int total, const char *doing);
    void *user;
    double seconds; /* about the most that it may take; 0 for two minutes */
    /* Optional, and asked often once the NPU has been verified: true ends it with WYRM_ERR_CANCELLED. */
    bool (*should_stop)(void *user);
} wyrm_tune_options;

/* Checks and times each device's kernel variants, threads, cores and micro-batches on this model, and stores
 * the best, which later engines use. The device "auto" means every one, and then one that fails is only left
 * out. Some checks run in child processes, so call it before opening an engine. On success `*json` is the
 * report that docs/tuning.md describes, for the caller to free(). After a failure, only the GPU's variants
 * that were already chosen are stored. */
WYRM_API wyrm_status wyrm_tune(const wyrm_model *model, const wyrm_tune_options *options, char **json,
                               wyrm_error *err);

#endif
