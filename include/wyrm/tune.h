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
} wyrm_tune_options;

/* For each shape in the model, checks every GPU kernel variant against the reference, times those that pass
 * and stores the fastest, which later engines use. The device "auto" means the GPU. On success `*json` is the
 * report that docs/gpu.md describes, for the caller to free(). What was stored before a failure stays. */
WYRM_API wyrm_status wyrm_tune(const wyrm_model *model, const wyrm_tune_options *options, char **json,
                               wyrm_error *err);

#endif
