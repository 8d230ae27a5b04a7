/* Opens an engine with a tuner on its device, and reports what that found. */
#include "diagnose/tune/tuning.h"

#include "base/util.h"
#include "engine/sequence.h"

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
    json_t *variants = json_array();
    for (const tune_result *r = job->results; r < job->results + job->n_results; r++)
        json_push(&variants, json_pack("{s:o, s:o, s:I}", "name", json_masked(r->variant),
                                       r->failure ? "error" : "seconds",
                                       r->failure ? json_masked(r->failure) : json_finite(r->seconds),
                                       "private_bytes", (json_int_t)r->private_bytes));
    json_t *chosen = json_masked(job->winner < 0 ? NULL : job->results[job->winner].variant);
    json_push(&((kernel_tuning *)user)->tuning->kernels,
              json_pack("{s:s, s:i, s:o, s:o}", "op", job->plan->ops[job->op].name, "rows", job->rows,
                        "chosen", chosen, "variants", variants));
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
