/* Opens an engine with a tuner on its device, and reports what that found. */
#include "diagnose/tune/tuning.h"

#include "base/util.h"
#include "engine/open.h"

typedef struct kernel_tuning {
    tuning *tuning;
    double start, seconds;
} kernel_tuning;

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

/* Each op gets an equal share of the time, and what earlier ones left. */
static tune_answer consider(void *user, const tune_job *job, const char *variant) {
    const kernel_tuning *k = user;
    if (!tuning_begin(k->tuning, "GPU %s: %s", job->plan->ops[job->op].name, variant))
        return TUNE_STOP;
    const double share =
        (double)count_names(job->plan, job->op + 1) / count_names(job->plan, job->plan->n_ops);
    return clock_seconds() - k->start < k->seconds * share ? TUNE_TRY : TUNE_ENOUGH;
}

static void add_job(void *user, const tune_job *job) {
    report *r = &((kernel_tuning *)user)->tuning->report;
    json_t *entry = report_add(r, json_object_get(r->root, "kernels"), NULL, json_object());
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
        report_int(r, item, "private_bytes", (int64_t)result->private_bytes);
    }
}

wyrm_status tune_kernels(tuning *t, const backend *b, double seconds, wyrm_error *err) {
    wyrm_engine_options options = t->engine;
    options.device = b->name;
    options.recovery = WYRM_OFF;
    kernel_tuning k = {t, clock_seconds(), seconds};
    wyrm_engine *engine;
    TRY(engine_open(t->model, &options, &(tuner){consider, add_job, &k}, &engine, err));
    wyrm_engine_close(engine);
    return WYRM_OK;
}
