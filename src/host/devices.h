/* Which devices `auto` may choose from, and opening one that has been proved. */
#ifndef HOST_DEVICES_H
#define HOST_DEVICES_H

#include "backend/backend.h"
#include "plan/planner.h"

enum { MAX_DEVICES = 3 };

/* The devices that were passed over, and why: kept until it is known which one is used in their place. */
typedef struct setbacks {
    struct setback {
        const backend *backend;
        wyrm_log_level level;
        wyrm_error why;
    } items[MAX_DEVICES];
    int count;
} setbacks;

/* A device's first setback is the one that is kept. One that only lacks an op is no cause for a warning. */
void setbacks_add(setbacks *list, const backend *b, const wyrm_error *why);
/* A line for each, which empties the list. `used` is the device that computes instead, or NULL. */
void setbacks_log(setbacks *list, const backend *used);

/* Fills in the NPU if it is verified, the GPU if there is one, and the CPU; then NULL. Loads no driver.
 * `left_out` may be NULL. Returns how many there are. */
int devices_for_auto(const backend *candidates[MAX_DEVICES + 1], setbacks *left_out);

/* Makes now the first contacts that opening the device would make in child processes. */
void device_try_ahead(const backend *b, const wyrm_engine_options *options);

/* Opens the device, which has matched `ref` if this succeeds. The options outlive it. */
wyrm_status device_open_trusted(const backend *b, const wyrm_engine_options *options, device **dev,
                                wyrm_error *err);

static inline bool backend_offloads(const backend *b) {
    return b != &backend_cpu && b != &backend_ref;
}

/* Layers are offloaded from the output head downwards, as llama.cpp counts them. Past the head if none is. */
int first_offloaded_layer(const description *model, const wyrm_engine_options *options);

/* The most of `rows` that keep a step short enough for Ctrl-C to be heard, in whole pages. */
int device_step_rows(const device *dev, double row_work, int rows);

/* "CPU", "GPU" or "NPU", for messages. */
const char *backend_title(const backend *b);

#endif
