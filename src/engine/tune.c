/* Opens an engine with a tuner on its device, and reports what that found. */
#include "wyrm/tune.h"

#include "engine/engine.h"
#include "engine/report.h"

#include <stdio.h>
#include <strings.h>

typedef struct tuning {
    const wyrm_tune_options *options;
    report report;
    json_t *kernels;
} tuning;

/* Layers repeat their ops' names and mostly their shapes, so the work goes with the distinct names. */
static int count_names(const plan *p, int n_ops) {
    int count = 0;
    for (int i = 0; i < n_ops; i++) {
        int first = 0;
        while (strcmp(p->ops[first].name, p->ops[i].name) != 0)
            first++;
        count += first == i;
    }
    return count;
}

static void show_progress(void *user, const tune_job *job, const char *variant) {
    const wyrm_tune_options *options = ((const tuning *)user)->options;
    char doing[128];
    snprintf(doing, sizeof doing, "%s: %s", job->plan->ops[job->op].name, variant);
    if (options->on_progress)
        options->on_progress(options->user, count_names(job->plan, job->op),
                             count_names(job->plan, job->plan->n_ops), doing);
}

static void add_job(void *user, const tune_job *job) {
    tuning *t = user;
    report *r = &t->report;
    json_t *entry = report_add(r, t->kernels, NULL, json_object());
    report_text(r, entry, "op", job->plan->ops[job->op].name);
    report_int(r, entry, "rows", job->rows);
    report_text(r, entry, "chosen", job->winner < 0 ? "" : job->results[job->winner].variant);
    json_t *variants = report_add(r, entry, "variants", json_array());
    for (const tune_result *result = job->results; result < job->results + job->n_results; result++) {
        json_t *item = report_add(r, variants, NULL, json_object());
        report_text(r, item, "name", result->variant);
        if (result->failure)
            report_text(r, item, "error", result->failure);
        else
            report_real(r, item, "seconds", result->seconds);
    }
}

static wyrm_status tune_kernels(const wyrm_model *model, tuning *t, wyrm_error *err) {
    wyrm_engine_options options = t->options->engine ? *t->options->engine : wyrm_engine_defaults();
    if (!options.device || strcasecmp(options.device, "auto") == 0)
        options.device = "gpu";
    options.profile = false;
    wyrm_engine *engine;
    TRY(engine_open(model, &options, &(tuner){show_progress, add_job, t}, &engine, err));
    const wyrm_engine_info info = wyrm_engine_describe(engine);
    report_text(&t->report, t->report.root, "device", info.options.device);
    report_text(&t->report, t->report.root, "name", info.device_name);
    wyrm_engine_close(engine);
    if (json_array_size(t->kernels) == 0 && !t->report.failed)
        return FAIL(
            err, WYRM_ERR_ARGUMENT,
            "only the GPU's kernels are tuned, and these settings leave none to choose; try --device gpu");
    return WYRM_OK;
}

wyrm_status wyrm_tune(const wyrm_model *model, const wyrm_tune_options *options, char **json,
                      wyrm_error *err) {
    static const wyrm_tune_options defaults;
    *json = NULL;
    tuning t = {.options = options ? options : &defaults, .report.root = json_object()};
    t.kernels = report_add(&t.report, t.report.root, "kernels", json_array());
    const wyrm_status status = tune_kernels(model, &t, err);
    if (status == WYRM_OK)
        return report_finish(&t.report, json, err);
    json_decref(t.report.root);
    return status;
}
