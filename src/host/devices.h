/* Which devices `auto` may choose from, and opening one that has been proved. */
#ifndef HOST_DEVICES_H
#define HOST_DEVICES_H

#include "backend/backends.h"
#include "plan/planner.h"

/* The devices that were passed over, and why: kept until it is known which one is used in their place. */
typedef struct exclusions {
    struct exclusion {
        const backend *backend;
        wyrm_log_level level;
        wyrm_error why;
    } items[MAX_DEVICES];
    int count;
} exclusions;

/* A device's first reason is the one that is kept. One that only lacks an op is no cause for a warning. */
void exclusions_add(exclusions *list, const backend *b, const wyrm_error *why);
/* A line for each, which empties the list. `used` is the device that computes instead, or NULL. */
void exclusions_log(exclusions *list, const backend *used);

/* Those in good standing, or only the fallback if the options offload nothing. Loads no driver. `left_out`
 * may be NULL. */
backend_list devices_for_auto(const tower *model, const wyrm_engine_options *options, exclusions *left_out);

/* Opens the device, which has matched `ref` if this succeeds. The options outlive it. */
wyrm_status device_open(const backend *b, const wyrm_engine_options *options, device **dev, wyrm_error *err);

static inline bool backend_offloads(const backend *b) {
    return b->driver->offloads;
}

/* All but `ref`. */
static inline bool backend_is_timed(const backend *b) {
    return b->driver->offloads || b->driver->threaded;
}

/* Layers are offloaded from the output head downwards, as llama.cpp counts them. Past the head if none is. */
int first_offloaded_layer(const tower *model, const wyrm_engine_options *options);

wyrm_status layout_for_options(layout *y, const tower *model, const wyrm_engine_options *options,
                               wyrm_error *err);

/* A misspelt variant would otherwise be a diagnosis that silently tests nothing. `devices` ends with NULL. */
wyrm_status devices_check_kernel_names(const device *const *devices, const char *kernels, wyrm_error *err);

/* The most of `rows` that keep a step short enough for Ctrl-C to be heard, in whole pages. */
int device_step_rows(const device *dev, double row_work, int rows);

#endif
