/* Proves that a device computes correctly. Include <wyrm.h>, not this file. */
#ifndef WYRM_VERIFY_H
#define WYRM_VERIFY_H

#include "core.h"

/* Start from {0}, since later releases add fields. */
typedef struct wyrm_verify_options {
    const char *device; /* "auto" or NULL for each device that "auto" could choose */
    const char *model;  /* a path, to compare its logits with the CPU's; NULL to check kernels instead */
    const char *cases;  /* only the kernel checks whose name contains this; NULL for all */
    /* Optional: receives a line for each check as it ends, and whatever a driver prints. */
    void (*on_line)(void *user, const char *line);
    void *user;
    int gpu_layers; /* with a model: if above 0, the most layers to offload */
    bool skip_cpu;  /* "auto" leaves the CPU out */
} wyrm_verify_options;

/* Succeeds only if every check passes. The work is done in child processes, so call it before opening an
 * engine. `*json` is the report that docs/phone.md describes, for the caller to free(), or NULL if the
 * checks could not begin. */
WYRM_API wyrm_status wyrm_verify(const wyrm_verify_options *options, char **json, wyrm_error *err);

#endif
