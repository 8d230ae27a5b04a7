/* Which devices `auto` may choose from, and opening one that has been proved. */
#ifndef ENGINE_DEVICES_H
#define ENGINE_DEVICES_H

#include "backend/backend.h"

enum { MAX_DEVICES = 3 };

/* Fills in the NPU if it is verified, the GPU if there is one, and the CPU; then NULL. Loads no driver.
 * With `explain`, the log says why a device is left out. Returns how many there are. */
int devices_for_auto(const backend *candidates[MAX_DEVICES + 1], bool explain);

/* Opens the device, which has matched `ref` if this succeeds. The options outlive it. */
wyrm_status device_open_trusted(const backend *b, const wyrm_engine_options *options, device **dev,
                                wyrm_error *err);

static inline bool backend_offloads(const backend *b) {
    return b != &backend_cpu && b != &backend_ref;
}

/* The most of `rows` that keep a step short enough for Ctrl-C to be heard, in whole pages. */
int device_step_rows(const device *dev, double row_work, int rows);

/* "CPU", "GPU" or "NPU", for messages. */
const char *backend_title(const backend *b);

#endif
