/* Runs steps of a model's layers, or of its output head, on one thread, for cpu_arm_steps.py to trace.
 *
 *     cpu_steps MODEL TIER layers|head DEPTH ROWS... */
#include "backend/backend.h"
#include "base/util.h"
#include "plan/planner.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_ROWS = 128, MOST_PAGES = 512 };

typedef struct run {
    tower model;
    layout layout;
    plan plan;
    arena memory;
} run;

static wyrm_status take_step(const run *r, program *prog, int depth, int n_rows, float *stream,
                             wyrm_error *err) {
    static int32_t pages[MOST_PAGES], outputs[MOST_ROWS];
    static step_row rows[MOST_ROWS];
    for (int i = 0; i < MOST_PAGES; i++)
        pages[i] = i;
    for (int i = 0; i < n_rows; i++) {
        rows[i] = (step_row){0, .position = depth + i};
        outputs[i] = i;
        layout_fill_row(&r->layout, i, depth + i, stream + (size_t)i * (size_t)r->layout.stream_stride);
    }
    step_result result;
    TRY(backend_cpu.submit(prog, &(step){rows, n_rows, outputs, n_rows, stream, .pages = {pages, pages}},
                           err));
    TRY(backend_cpu.wait(prog, &result, err));
    return backend_cpu.reserve(prog, POOL_FULL, 0, err); /* shows in the trace that the step has ended */
}

/* The process ends next, so nothing is freed. */
static wyrm_status take_steps(run *r, char **words, wyrm_error *err) {
    static const wyrm_engine_options options = {.threads = 1};
    const tensor_type *halves = type_by_id(TYPE_F16);
    const int depth = atoi(words[3]), n_pages = DIV_UP(depth + MOST_ROWS, PAGE_TOKENS);
    if (depth < 0 || n_pages > MOST_PAGES)
        return FAIL(err, WYRM_ERR_ARGUMENT, "the depth is out of range");
    gguf *file;
    TRY(gguf_open(words[0], &file, err));
    TRY(tower_read(file, &r->model, err));
    TRY(layout_init(&r->layout, &r->model, halves, halves, depth + MOST_ROWS, err));
    const int head = r->model.n_layers;
    const plan_range range =
        strcmp(words[2], "head") == 0 ? (plan_range){head, .end = head + 1} : (plan_range){.end = head};
    TRY(plan_build(&r->layout, range, &r->memory, &r->plan, err));
    device *dev;
    program *prog;
    TRY(backend_cpu.open(&options, &dev, err));
    TRY(backend_cpu.load(dev, &r->plan, &(program_limits){MOST_ROWS, MOST_ROWS, 1, n_pages}, words[1], &prog,
                         err));
    for (page_pool pool = 0; pool < N_POOLS; pool++)
        TRY(backend_cpu.reserve(prog, pool, n_pages, err));
    float *stream = ARENA_NEW(&r->memory, float, MOST_ROWS * r->layout.stream_stride);
    if (!stream)
        return FAIL_MEMORY(err);
    for (char **rows = words + 4; *rows; rows++)
        TRY(take_step(r, prog, depth, MIN(MAX(atoi(*rows), 1), MOST_ROWS), stream, err));
    return WYRM_OK;
}

int main(int argc, char **argv) {
    static run r;
    wyrm_error err = {.message = "usage: cpu_steps MODEL TIER layers|head DEPTH ROWS..."};
    if (argc > 5 && take_steps(&r, argv + 1, &err) == WYRM_OK)
        return 0;
    fprintf(stderr, "%s\n", err.message);
    return 1;
}
