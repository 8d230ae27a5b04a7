/* A back end's traits, and what can be asked of its hardware before a device is open. Code above backend/
 * goes by these, and never by which back end it is. Every function is optional. */
#ifndef BACKEND_DRIVER_H
#define BACKEND_DRIVER_H

#include "base/str.h"
#include "wyrm/engine.h"

typedef enum standing {
    STANDING_ABSENT,
    STANDING_UNREACHABLE, /* where one was to be expected */
    STANDING_REVOKED,
    STANDING_FAULTED, /* since it was verified */
    STANDING_UNVERIFIED,
    STANDING_GOOD,
} standing;

typedef void line_fn(void *user, const char *line);

typedef struct backend_driver {
    const char *title;       /* "GPU", for messages */
    const char *revocations; /* the name of that record, if a model's wrong logits revoke it */
    bool offloads;           /* it is not the host's own cores */
    bool threaded;           /* it follows the options' threads and cores, and can read the mapped file */
    bool batch_invariant;    /* a row's bits do not depend on the size of its step */
    bool few_row_kernels;    /* steps of 2 to 16 rows have kernels of their own */
    bool tunes_each_shape;   /* while it loads a plan with a tuner; others have one variant for the model */

    standing (*look)(wyrm_error *why); /* loads no driver, and leaves revocation to standing_of */
    /* Appends a line that changes whenever measured speeds lose their worth. */
    void (*fingerprint)(strbuf *line);
    /* Appends a line that names its driver's files, by standing_describe_file. It loads no driver. */
    void (*describe_files)(strbuf *line);
    /* Restarts the program if this device needs that. Returns false if it will not be used after all. */
    bool (*prepare)(bool automatic);
    /* The checks that could crash, made in child processes before `open` and remembered. Call it before
     * threads start, if any will. */
    wyrm_status (*probe)(const wyrm_engine_options *options, wyrm_error *err);
    void (*forget)(void); /* what it remembers of failing to be reached */

    /* These keep what `wyrm verify` found: of a variant, for a back end that does not check each at load; and
     * of the whole, for a device that "auto" takes only once it is verified. */
    void (*judge_variant)(const char *variant, bool correct);
    void (*judge)(bool verified);
    /* For the latter: tells how each step of its self-test went, and returns whether the device opens at all.
     */
    bool (*self_test)(bool afresh, line_fn *tell, void *user, wyrm_error *why);
} backend_driver;

extern const backend_driver cpu_driver, opencl_driver, npu_driver;

#endif
