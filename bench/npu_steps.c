/* Runs each distinct op of a model once on the stand-in NPU, for bench/npu_packets.py.
 *
 * Usage: npu_steps MODEL TIER CACHE DMA ROWS DEPTH [ROWS DEPTH]... For each step it prints a line for each
 * op: the step's number, the op's name, its rows, how often the model runs it, and the bytes that it writes.
 * CACHE is the number of a tensor type, and DMA is 1 or 0. An encoder's rows are one input. */
#include "backend/hexagon/host/program.h"
#include "base/random.h"
#include "base/util.h"
#include "plan/planner.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_ROWS = 1024, MOST_PAGES = 1024, MOST_OPS = 1024, HEAD_SHARE = 16, KEY_BYTES = 96 };

static int written_floats(const op *o) {
    int floats = 0;
    for (int i = 0; o->kind == OP_MATMUL && i < o->matmul.n_parts; i++)
        floats += o->matmul.parts[i].weight.rows;
    return o->kind == OP_GLU         ? o->glu.out.width
           : o->kind == OP_NORM      ? o->norm.out.width
           : o->kind == OP_CLAMP     ? o->clamp.out.width
           : o->kind == OP_GRID_CONV ? o->grid_conv.out.width
           : o->kind == OP_GATE      ? o->gate.out.width
           : o->kind == OP_ATTENTION ? o->attention.out.width
           : o->kind == OP_EXPERTS
               ? o->experts.out.width + o->experts.n_used * (o->experts.gate->rows + o->experts.out.width)
           : o->kind == OP_SHORT_CONV ? o->short_conv.out.width
           : o->kind == OP_DELTA_NET  ? o->delta_net.out.width + o->delta_net.qkv.width
                                      : floats;
}

/* Ops with the same key cost the same. */
static void key_of(const op *o, int rows, char key[KEY_BYTES]) {
    const bool attends = o->kind == OP_ATTENTION;
    snprintf(key, KEY_BYTES, "%s %d %zu %d %d %d", o->name, rows, op_weight_bytes(o), written_floats(o),
             attends ? o->attention.window : 0, attends ? o->attention.k.width : 0);
}

/* Every expert is as likely as any other, and the choices are the same in every run. */
static void fill_router(const npu_program *p, operand router, int n_rows) {
    float *logits = (float *)(p->main.data + p->buffers[router.buffer]) + router.offset;
    uint64_t random = 1;
    for (int row = 0; row < n_rows; row++, logits += p->plan->strides[router.buffer])
        for (int e = 0; e < router.width; e++)
            logits[e] = (float)random_unit(&random);
}

/* The step ends at position `end`. */
static wyrm_status run_alone(device *npu, const char *tier, plan p, op o, int n_rows, int end,
                             wyrm_error *err) {
    static step_row rows[MOST_ROWS];
    static int32_t pages[MOST_PAGES];
    for (int i = 0; i < n_rows; i++)
        rows[i] = (step_row){0, end - n_rows + i, n_rows - 1 - i};
    for (int i = 0; i < MOST_PAGES; i++)
        pages[i] = i;
    p.ops = &o;
    p.n_ops = 1;
    p.n_caches = o.kind == OP_ATTENTION;
    if (p.n_caches) {
        p.caches += o.attention.cache;
        o.attention.cache = 0;
    }
    if (strcmp(o.name, "head") != 0 && p.result.buffer != BUFFER_STREAM)
        p.strides[p.result.buffer] = 0;
    const int n_pages = DIV_UP(end, PAGE_TOKENS);
    program *prog;
    TRY(backend_npu.load(npu, &p, &(program_limits){n_rows, n_rows, 1, n_pages}, tier, &prog, err));
    if (o.kind == OP_EXPERTS)
        fill_router((npu_program *)prog, o.experts.router, n_rows);
    float *stream = calloc((size_t)n_rows * (size_t)p.strides[BUFFER_STREAM], sizeof *stream);
    wyrm_status status = stream ? WYRM_OK : FAIL_MEMORY(err);
    if (status == WYRM_OK && p.n_caches)
        status = backend_npu.reserve(prog, p.caches->pool, n_pages, err);
    if (status == WYRM_OK)
        status =
            backend_npu.submit(prog, &(step){rows, n_rows, .stream = stream, .pages = {pages, pages}}, err);
    if (status == WYRM_OK)
        status = backend_npu.wait(prog, &(step_result){0}, err);
    free(stream);
    backend_npu.unload(prog);
    return status;
}

/* Only the last row's logits are wanted. A share of the head stands for all of it. */
static wyrm_status run_step(device *npu, const char *tier, const plan *p, int number, int n_rows, int depth,
                            wyrm_error *err) {
    static char keys[MOST_OPS][KEY_BYTES];
    if (n_rows < 1 || n_rows > MOST_ROWS || depth < 0 || depth > MOST_PAGES * PAGE_TOKENS - n_rows ||
        p->n_ops > MOST_OPS)
        return FAIL(err, WYRM_ERR_ARGUMENT, "the step or the model is too large");
    int kept = 0;
    while (kept < p->n_ops && p->ops[kept].kind != OP_KEEP_OUTPUTS)
        kept++;
    for (int i = 0; i < p->n_ops; i++)
        key_of(&p->ops[i], i < kept ? n_rows : 1, keys[i]);
    for (int i = 0; i < p->n_ops; i++) {
        int earlier = 0, times = 0;
        for (int k = 0; k < p->n_ops; k++)
            *(k < i ? &earlier : &times) += strcmp(keys[k], keys[i]) == 0;
        if (earlier || i == kept)
            continue;
        op o = p->ops[i];
        if (strcmp(o.name, "head") == 0) {
            o.matmul.parts[0].weight.rows /= HEAD_SHARE;
            times = HEAD_SHARE;
        }
        const int rows = i < kept ? n_rows : 1;
        TRY(run_alone(npu, tier, *p, o, rows, depth + n_rows, err));
        printf("%d %s %d %d %zu\n", number, o.name, rows, times,
               sizeof(float) * (size_t)rows * (size_t)written_floats(&o));
    }
    return WYRM_OK;
}

/* The process ends afterwards, so nothing is freed. No self-test is taken: no number here is right. */
static wyrm_status run(char **argv, wyrm_error *err) {
    static gguf *file;
    static tower model;
    static arena memory;
    npu_device npu = {.base.backend = &backend_npu, .features = 2 * FEATURE_HMX - 1, .strict = true};
    const tensor_type *cache = type_by_id((uint32_t)strtol(argv[3], NULL, 10));
    if (*argv[4] == '0')
        npu.features &= ~(uint32_t)FEATURE_DMA;
    layout y;
    plan p;
    TRY(gguf_open(argv[1], &file, err));
    TRY(tower_read(file, &model, err));
    TRY(layout_init(&y, &model, cache, cache, MOST_PAGES * PAGE_TOKENS, err));
    TRY(plan_build(&y, (plan_range){.end = model.n_layers + 1}, &memory, &p, err));
    TRY(npu_session_open(&(uint32_t){0}, err));
    for (int i = 0; argv[5 + 2 * i]; i++)
        TRY(run_step(&npu.base, argv[2], &p, i, (int)strtol(argv[5 + 2 * i], NULL, 10),
                     (int)strtol(argv[6 + 2 * i], NULL, 10), err));
    return WYRM_OK;
}

int main(int argc, char **argv) {
    wyrm_error err = {.message = "usage: npu_steps MODEL TIER CACHE DMA ROWS DEPTH [ROWS DEPTH]..."};
    if (argc >= 7 && argc % 2 == 1 && run(argv, &err) == WYRM_OK)
        return 0;
    fprintf(stderr, "%s\n", err.message);
    return 1;
}
