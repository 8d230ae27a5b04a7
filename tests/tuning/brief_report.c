/* Makes wyrm_brief, whose verification takes one case and whose tuning two of the GPU's variants, so that a
 * whole report takes seconds on stand-ins. */
#include "backend/check/check.h"
#include "engine/engine.h"
#include "wyrm/tune.h"

__typeof__(check_device) __real_check_device, __wrap_check_device;
__typeof__(engine_open) __real_engine_open, __wrap_engine_open;
__typeof__(wyrm_tune) __real_wyrm_tune, __wrap_wyrm_tune;

wyrm_status __wrap_check_device(device *dev, const check_options *options, wyrm_error *err) {
    const check_options one = {.filter = "head capped", .report = options->report, .user = options->user};
    return __real_check_device(dev, options->filter ? options : &one, err);
}

wyrm_status __wrap_wyrm_tune(const wyrm_model *model, const wyrm_tune_options *options, char **json,
                             wyrm_error *err) {
    wyrm_tune_options hurried = *options;
    hurried.seconds = 1e-3;
    return __real_wyrm_tune(model, &hurried, json, err);
}

static tune_answer try_two(void *user, const tune_job *job, const char *variant) {
    static int tried;
    (void)user, (void)job, (void)variant;
    return tried++ < 2 ? TUNE_TRY : TUNE_ENOUGH;
}

wyrm_status __wrap_engine_open(const wyrm_model *model, const wyrm_engine_options *options,
                               const tuner *watcher, wyrm_engine **engine, wyrm_error *err) {
    const tuner *brief = watcher ? &(tuner){try_two, watcher->tuned, watcher->user} : NULL;
    return __real_engine_open(model, options, brief, engine, err);
}
