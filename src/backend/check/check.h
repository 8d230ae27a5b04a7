/* Proves a device op by op: runs small plans of random weights on it and on `ref`, and compares. */
#ifndef BACKEND_CHECK_H
#define BACKEND_CHECK_H

#include "backend/backend.h"

typedef struct check_outcome {
    const char *name;    /* of the case: "matmul Q4_K" */
    const char *variant; /* the one forced, or NULL for the device's own choice */
    const char *failure; /* NULL if it passed */
    const char *skipped; /* why the device declined the case, or NULL */
    bool wrong;          /* the failure is the device's, and not for want of memory */
    double error;        /* the worst seen, as a share of what is allowed */
    uint64_t launches;
    double seconds; /* in the device's steps */
} check_outcome;

typedef struct check_options {
    uint64_t seed;
    const char *filter;  /* only cases whose name contains this; NULL for all */
    const char *variant; /* only this variant; NULL for the device's own choice */
    bool every_variant;  /* instead, each one that serves the case */
    bool real_shapes;    /* add the cases named "real ...": published models' shapes, batches up to 512 */
    void (*report)(void *user, const check_outcome *outcome); /* optional; after each run of a case */
    void *user;
} check_options;

/* Runs everything asked for, and returns WYRM_ERR_DEVICE with the first failure if there was one. Asking for
 * nothing that the device will run is an error too. */
wyrm_status check_device(device *dev, const check_options *options, wyrm_error *err);

#endif
