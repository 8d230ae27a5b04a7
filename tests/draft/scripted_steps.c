/* On the CPU, the time of steps decides the length of drafts. Here it follows WYRM_SIM_STEPS instead of the
 * machine: "ROW SEED", where each further row adds ROW of a step, and a seed other than 0 adds stalls. A
 * step of a draft model or a head takes a tenth as long. */
#include "placement/simulated.h"

#include "base/random.h"
#include "engine/lane.h"

#include <stdlib.h>

__typeof__(lane_run) __real_lane_run, __wrap_lane_run;

static double row_cost = 0.1;
static uint64_t stalls;

__attribute__((constructor)) static void read_script(void) {
    char *script = getenv("WYRM_SIM_STEPS");
    if (script) {
        row_cost = strtod(script, &script);
        stalls = strtoull(script, NULL, 10);
    }
}

wyrm_status __wrap_lane_run(lane *l, const step *whole, int n_tokens, step_result *result, wyrm_error *err) {
    const bool stalled = stalls && random_unit(&stalls) < 0.3;
    const unsigned both = WYRM_DRAFT_MODEL | WYRM_DRAFT_HEAD;
    const bool drafts = (l->options.draft.skips & both) != both && l->options.outputs <= l->options.sequences;
    sim_clock_advance((drafts ? 0.001 : 0.01) * (1 + row_cost * (whole->n_rows - 1)) * (stalled ? 10 : 1));
    return __real_lane_run(l, whole, n_tokens, result, err);
}
