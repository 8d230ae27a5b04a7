/* Runs a tower that is an encoder: whole inputs in, and a row out for each of their rows. It is placed on the
 * fastest device, claims its memory from the host's budget, and goes on with another device if that one
 * fails. */
#ifndef ENGINE_ENCODER_H
#define ENGINE_ENCODER_H

#include "backend/backend.h"
#include "engine/sequence.h"
#include "plan/layout.h"

typedef struct encoder encoder;

/* The most in one run. */
typedef struct encoder_limits {
    int rows, inputs;
} encoder_limits;

/* The tower and its file outlive it. Of the options, those of devices, kernels, threads and power count; of
 * two devices the first does. */
wyrm_status encoder_open(const tower *t, const gguf *file, const wyrm_engine_options *options,
                         encoder_limits limits, encoder **opened, wyrm_error *err);
void encoder_close(encoder *e);

/* What its lane is planned with. */
wyrm_engine_options encoder_lane_options(wyrm_engine_options o, encoder_limits limits);

/* NULL if the last device that could take over has failed. */
const program *encoder_program(const encoder *e);

/* Before a run, fill in each row's residual, and its input and angles if the layout has those. A run leaves
 * them as they are. */
const layout *encoder_layout(const encoder *e);
float *encoder_row(encoder *e, int row);

/* The inputs' rows lie end to end. The result is finite, and lasts until the next run. `stop` is asked
 * between the parts of a long run, which then fails with WYRM_ERR_CANCELLED. */
wyrm_status encoder_run(encoder *e, const int *lengths, int n_inputs, interrupter stop, step_result *result,
                        wyrm_error *err);

#endif
