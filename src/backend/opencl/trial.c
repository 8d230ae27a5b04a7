#include "backend/opencl/trial.h"

#include "base/random.h"

#include <inttypes.h>
#include <stdio.h>

/* A processor that poses as a GPU would take seconds over a full batch, and an output head's full batch can
 * be hundreds of megabytes. Both get fewer rows, still across the edge of a tile. */
enum { EMULATED_ROWS = 67, RAGGED_ROWS = 37, USUAL_FEW_ROWS = 5, MOST_OUTPUT_FLOATS = 1 << 23 };

static void choose_rows(gpu_trial *t) {
    const gpu_product *p = t->job.product;
    int most = t->blank.most_rows;
    if (!t->prog.dev->specialise)
        most = MIN(most, EMULATED_ROWS);
    if (p)
        most = MIN(most, MAX(MOST_OUTPUT_FLOATS / p->out.stride / MAX(p->routed, 1), RAGGED_ROWS));
    const bool many = t->blank.batch == BATCH_MANY;
    t->rows[0] = many ? MIN(most, RAGGED_ROWS) : most;
    t->rows[1] = many ? most : MIN(most, USUAL_FEW_ROWS);
}

wyrm_status gpu_trial_open(gpu_trial *t, const gpu_program *prog, const gpu_list *list, const gpu_job *job,
                           wyrm_error *err) {
    *t = (gpu_trial){
        .prog = {.base.device = prog->base.device,
                 .dev = prog->dev,
                 .plan = prog->plan,
                 .limits = prog->limits,
                 .kernels = prog->kernels,
                 .first_run.fd = -1},
        .job = *job,
        .blank = {.side = SIDE_ROWS, .batch = list->batch, .most_rows = list->most_rows, .has_run = true},
        .random = 1,
    };
    choose_rows(t);
    return job->product ? product_trial_prepare(t, err) : attention_trial_prepare(t, err);
}

void gpu_trial_close(gpu_trial *t) {
    if (!t->job.product)
        attention_trial_release(t);
    gpu_memory_free(&t->prog);
}

wyrm_status gpu_trial_step(gpu_trial *t, gpu_list *list, int rows, wyrm_error *err) {
    return t->job.product ? product_trial_step(t, list, rows, err) : attention_trial_step(t, list, rows, err);
}

static wyrm_status run_steps(gpu_trial *t, bool recorded, gpu_list *list, wyrm_error *err) {
    if (recorded)
        TRY(gpu_list_make_recordings(&t->prog, list, err));
    for (size_t i = 0; i < COUNT_OF(t->rows); i++)
        TRY(gpu_trial_step(t, list, t->rows[i], err));
    return WYRM_OK;
}

wyrm_status gpu_trial_check(gpu_trial *t, const gpu_variant *v, bool recorded, gpu_list *list,
                            wyrm_error *err) {
    gpu_device *dev = t->prog.dev;
    *list = t->blank;
    TRY(gpu_answers(dev, err));
    TRY(v->emit(&t->prog, list, v, &t->job, err));
    char what[96];
    snprintf(what, sizeof what, "checking %s (%016" PRIx64 ")", recorded ? "recorded queues" : v->name,
             list->key);
    marker m;
    TRY(marker_begin(&m, dev->base.identity, what, err));
    const wyrm_status status = run_steps(t, recorded, list, err);
    gpu_finish(dev);
    marker_end(&m, status == WYRM_OK);
    return status;
}

wyrm_status gpu_trial_time(gpu_trial *t, gpu_list *list, int repeats, double *seconds, wyrm_error *err) {
    gpu_device *dev = t->prog.dev;
    TRY(gpu_answers(dev, err));
    const double start = clock_seconds();
    for (int i = 0; i < repeats; i++)
        TRY(gpu_list_run(&t->prog, list, t->view, err));
    TRY(gpu_status(dev, gpu_finish(dev), "time a kernel", err));
    *seconds = (clock_seconds() - start) / repeats;
    return WYRM_OK;
}

static int add_sample(int32_t *samples, int n, int value) {
    int at = 0;
    while (at < n && samples[at] < value)
        at++;
    if (at < n && samples[at] == value)
        return n;
    memmove(samples + at + 1, samples + at, (size_t)(n - at) * sizeof *samples);
    samples[at] = value;
    return n + 1;
}

int gpu_trial_samples(gpu_trial *t, int count, int32_t *samples) {
    const int last = count - 1, last_tile = last / 64 * 64;
    const int edges[] = {0, 3, 4, 7, 8, 15, 16, 31, 32, 63, 64, 127, 128, last_tile - 1, last_tile, last};
    int n = 0;
    for (size_t i = 0; i < MOST_SAMPLES; i++) {
        const bool at_edge = i < COUNT_OF(edges) && edges[i] >= 0 && edges[i] < count;
        n = add_sample(samples, n, at_edge ? edges[i] : random_below(&t->random, count));
    }
    return n;
}
