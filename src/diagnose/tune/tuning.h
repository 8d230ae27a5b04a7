/* The parts of wyrm_tune. */
#ifndef DIAGNOSE_TUNE_TUNING_H
#define DIAGNOSE_TUNE_TUNING_H

#include "host/speeds/records.h"
#include "host/speeds/timing.h"
#include "wyrm/tune.h"

/* The cases that a device or a variant must pass, besides its own checks of the model's shapes. */
#define TUNING_CHECKS "layer Q4_K"

#define FINAL_SHARE 0.2 /* of the time, for racing the devices */

typedef struct tuning {
    const wyrm_model *model;
    const wyrm_tune_options *options;
    wyrm_engine_options engine;
    double start, seconds; /* when it began, and how long it may take */
    int stage, n_stages;   /* for the progress of a run that will finish early */
    char doing[96];
    bool stopped;
    json_t *kernels; /* the report's list of them */
} tuning;

/* tune.c. Reports progress, and returns false once the caller wants to stop. `user` is the tuning. */
bool tuning_proceed(void *user);
bool tuning_begin(tuning *t, const char *doing_format, ...) PRINTF_LIKE(2);
double tuning_seconds_left(const tuning *t);

/* kernels.c: has a back end choose a variant for each shape, trying fewer if `seconds` is short. */
wyrm_status tune_kernels(tuning *t, const backend *b, double seconds, wyrm_error *err);

/* search.c: leaves the best settings in the device's speed, and returns a list of those tried. */
json_t *search_settings(tuning *t, timed_device *d);

#endif
