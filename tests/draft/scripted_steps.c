/* On the CPU, the time of steps decides the length of drafts. Here it follows WYRM_SIM_STEPS instead of the
 * machine: "ROW SEED", where each further row adds ROW of a step, and a seed other than 0 adds stalls. */
#include "placement/simulated.h"

#include "base/random.h"
#include "wyrm.h"

#include <stdlib.h>

wyrm_status __real_wyrm_eval(wyrm_engine *engine, const wyrm_input *inputs, int n_inputs, int shortlist,
                             wyrm_error *err);
wyrm_status __wrap_wyrm_eval(wyrm_engine *engine, const wyrm_input *inputs, int n_inputs, int shortlist,
                             wyrm_error *err);

static double row_cost = 0.1;
static uint64_t stalls;

__attribute__((constructor)) static void read_script(void) {
    char *script = getenv("WYRM_SIM_STEPS");
    if (script) {
        row_cost = strtod(script, &script);
        stalls = strtoull(script, NULL, 10);
    }
}

wyrm_status __wrap_wyrm_eval(wyrm_engine *engine, const wyrm_input *inputs, int n_inputs, int shortlist,
                             wyrm_error *err) {
    int rows = 0;
    for (int i = 0; i < n_inputs; i++)
        rows += inputs[i].count;
    const bool stalled = stalls && random_unit(&stalls) < 0.3;
    sim_clock_advance(0.01 * (1 + row_cost * (rows - 1)) * (stalled ? 10 : 1));
    return __real_wyrm_eval(engine, inputs, n_inputs, shortlist, err);
}
