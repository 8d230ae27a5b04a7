/* Loads a model on the OpenCL back end itself, with no engine to check the device first, and takes steps of
 * zeros at any depth. It is for listing.c, under which nothing is computed. */
#include "backend/backend.h"
#include "base/util.h"
#include "plan/planner.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_ROWS = 512, MOST_OUTPUTS = 16, PAGES = 256 };

/* As in generation with a draft, a few rows all want their logits. */
static wyrm_status take_step(program *prog, const float *stream, int n_rows, int depth, wyrm_error *err) {
    if (n_rows < 1 || n_rows > MOST_ROWS || depth < 0 || depth > PAGES * PAGE_TOKENS - n_rows)
        return FAIL(err, WYRM_ERR_ARGUMENT, "give up to %d rows within %d positions", MOST_ROWS,
                    PAGES * PAGE_TOKENS);
    static const int32_t pages[PAGES];
    step_row rows[MOST_ROWS];
    int32_t outputs[MOST_OUTPUTS];
    const int n_outputs = n_rows <= MOST_OUTPUTS ? n_rows : 1;
    for (int i = 0; i < n_rows; i++)
        rows[i] = (step_row){0, .position = depth + i};
    for (int i = 0; i < n_outputs; i++)
        outputs[i] = n_rows - n_outputs + i;
    step_result result;
    TRY(backend_gpu.submit(
        prog, &(step){rows, n_rows, outputs, n_outputs, stream, {pages, pages}, .shortlist = 1}, err));
    return backend_gpu.wait(prog, &result, err);
}

static wyrm_status take_steps(const plan *p, program *prog, const layout *y, char **words, arena *memory,
                              wyrm_error *err) {
    const float *stream = ARENA_NEW(memory, float, MOST_ROWS * p->strides[BUFFER_STREAM]);
    if (!stream)
        return FAIL_MEMORY(err);
    for (page_pool pool = 0; pool < N_POOLS; pool++)
        if (y->page_bytes[pool] > 0)
            TRY(backend_gpu.reserve(prog, pool, 1, err));
    for (; *words; words += 2)
        TRY(take_step(prog, stream, atoi(words[0]), atoi(words[1]), err));
    return WYRM_OK;
}

static wyrm_status run(const tower *model, device *dev, char **words, arena *memory, wyrm_error *err) {
    layout y;
    plan p;
    program *prog;
    TRY(layout_init(&y, model, type_by_id(TYPE_F16), type_by_id(TYPE_F16), PAGES * PAGE_TOKENS, err));
    TRY(plan_build(&y, (plan_range){.end = model->n_layers + 1}, memory, &p, err));
    TRY(backend_gpu.load(dev, &p, &(program_limits){MOST_ROWS, MOST_OUTPUTS, 1, PAGES}, words[0], &prog,
                         err));
    const wyrm_status status = take_steps(&p, prog, &y, words + 1, memory, err);
    backend_gpu.unload(prog);
    return status;
}

int main(int argc, char **argv) {
    if (argc < 5 || argc % 2 != 1) {
        fputs("usage: take_steps MODEL KERNELS ROWS DEPTH [ROWS DEPTH]...\n", stderr);
        return 2;
    }
    const wyrm_engine_options options = {.kernels = argv[2], .flash_attention = WYRM_AUTO};
    gguf *file = NULL;
    tower model = {0};
    device *dev = NULL;
    arena memory = {0};
    wyrm_error err;
    const bool passed = gguf_open(argv[1], &file, &err) == WYRM_OK &&
                        tower_read(file, &model, &err) == WYRM_OK &&
                        backend_gpu.open(&options, &dev, &err) == WYRM_OK &&
                        run(&model, dev, argv + 2, &memory, &err) == WYRM_OK;
    if (!passed)
        fprintf(stderr, "%s\n", err.message);
    if (dev)
        backend_gpu.close(dev);
    arena_free(&memory);
    tower_free(&model);
    gguf_close(file);
    return !passed;
}
