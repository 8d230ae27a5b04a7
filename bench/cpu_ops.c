/* Times the CPU's matrix products, type by type, against what this machine can read.
 *
 *     cpu_ops [-t THREADS] [-n TOKENS,...] [--no-repack] [--kernels LIST] [--experts | --delta-net] [TYPE...]
 *
 * A step multiplies by enough different matrices, of a 1.5B model's shape, that no cache holds them. */
#include "backend/backend.h"
#include "base/median.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/util.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { COLS = 1536, ROWS = 8960, MOST_OPS = 24, MOST_TOKENS = 512, RUNS = 5 };
enum { WIDTH = 2048, WIDEST = 4 * WIDTH, EXPERTS = 64 }; /* for the other ops */

/* One thread is timed by the processor time that it gets, so that other programs matter little. */
static double now(const device *dev) {
    return dev->threads == 1 ? (double)clock() / CLOCKS_PER_SEC : clock_seconds();
}

/* A step's ops, with what they read and the multiply-adds of one token. */
typedef struct workload {
    plan plan;
    op ops[MOST_OPS];
    matrix experts[3][EXPERTS];
    recurrent_state states[MOST_OPS];
    uint8_t *data;
    size_t bytes;
    double bytes_read, products;
} workload;

/* Ordinary numbers, whichever field they fall in. */
static bool allocate(workload *w, size_t bytes) {
    w->bytes = bytes;
    w->data = region_alloc(bytes);
    return w->data && memset(w->data, 0x3C, bytes);
}

static bool build_matmuls(workload *w, const tensor_type *type, int tokens) {
    const int count = tokens <= 32 ? MOST_OPS / (type->block_len == 1 ? 4 : 1) : 1;
    const size_t bytes = type_bytes(type, (size_t)COLS * ROWS);
    if (!allocate(w, bytes * (size_t)count))
        return false;
    const operand out = {1, 0, ROWS};
    for (int i = 0; i < count; i++) {
        const matrix m = {type, w->data + bytes * (size_t)i, COLS, ROWS, false};
        w->ops[i] =
            (op){.kind = OP_MATMUL,
                 .matmul = {.in.x = {BUFFER_STREAM, 0, COLS}, .n_parts = 1, .parts = {{m, NULL, out}}}};
    }
    w->plan = (plan){.ops = w->ops, .n_ops = count, .strides = {COLS, ROWS}, .result = out};
    w->bytes_read = (double)w->bytes;
    w->products = (double)COLS * ROWS * count;
    return true;
}

/* The experts of Qwen3-30B-A3B, but half as many. */
static bool build_experts(workload *w, const tensor_type *type, int tokens) {
    enum { HIDDEN = 768, USED = 8 };
    const size_t bytes = type_bytes(type, (size_t)WIDTH * HIDDEN);
    if (!allocate(w, 3 * EXPERTS * bytes))
        return false;
    for (int i = 0; i < 3 * EXPERTS; i++) {
        const bool down = i / EXPERTS == 2;
        w->experts[i / EXPERTS][i % EXPERTS] =
            (matrix){type, w->data + bytes * (size_t)i, down ? HIDDEN : WIDTH, down ? WIDTH : HIDDEN, false};
    }
    const operand out = {1, 0, WIDTH};
    w->ops[0] = (op){.kind = OP_EXPERTS,
                     .experts = {.in.x = {BUFFER_STREAM, 0, WIDTH},
                                 .router = {BUFFER_STREAM, 0, EXPERTS},
                                 .n_experts = EXPERTS,
                                 .n_used = USED,
                                 .gate = w->experts[0],
                                 .up = w->experts[1],
                                 .down = w->experts[2],
                                 .out = out}};
    w->plan = (plan){.ops = w->ops, .n_ops = 1, .strides = {WIDTH, WIDTH}, .result = out};
    w->bytes_read = (double)w->bytes * (1 - pow(1 - (double)USED / EXPERTS, tokens));
    w->products = 3.0 * WIDTH * HIDDEN * USED;
    return true;
}

/* The layers of Qwen3.5-2B, whose states are read and written once a step. */
static bool build_delta_nets(workload *w, const tensor_type *type, int tokens) {
    enum { HEADS = 16, SIZE = 128, TAPS = 4, CHANNELS = 3 * WIDTH };
    (void)type;
    const int count = tokens <= 32 ? 18 : 1;
    if (!allocate(w, CHANNELS * TAPS * sizeof(float)))
        return false;
    static const float no_decay[HEADS];
    const float *small = (const float *)w->data;
    const size_t floats = (TAPS - 1) * CHANNELS + WIDTH * SIZE;
    const operand z = {BUFFER_STREAM, CHANNELS, WIDTH}, gates = {BUFFER_STREAM, CHANNELS, HEADS};
    const operand out = {1, 0, WIDTH};
    for (int i = 0; i < count; i++) {
        w->states[i] = (recurrent_state){.offset = floats * (size_t)i, .floats = floats};
        w->ops[i] = (op){.kind = OP_DELTA_NET,
                         .delta_net = {.qkv = {BUFFER_STREAM, 0, CHANNELS},
                                       .z = z,
                                       .alpha = gates,
                                       .beta = gates,
                                       .out = out,
                                       .conv = {.channels = CHANNELS, .n_taps = TAPS, .taps = small},
                                       .key_heads = HEADS,
                                       .value_heads = HEADS,
                                       .head_size = SIZE,
                                       .decay = no_decay,
                                       .alpha_bias = small,
                                       .norm = small,
                                       .eps = 1e-6f,
                                       .state = i}};
    }
    w->plan = (plan){.ops = w->ops,
                     .n_ops = count,
                     .states = w->states,
                     .n_states = count,
                     .strides = {WIDEST, WIDTH},
                     .result = out};
    w->bytes_read = (double)(floats * sizeof(float)) * count;
    w->products = 4.0 * WIDTH * SIZE * count;
    return true;
}

typedef bool builder(workload *w, const tensor_type *type, int tokens);

/* The median of several steps, with other inputs each time. */
static wyrm_status time_steps(program *prog, const plan *p, int tokens, double *seconds, wyrm_error *err) {
    static step_row rows[MOST_TOKENS];
    static float stream[MOST_TOKENS * WIDEST];
    const step s = {.rows = rows, .n_rows = tokens, .stream = stream};
    uint64_t random = 1;
    double times[RUNS];
    for (int run = 0; run < RUNS; run++) {
        for (int i = 0; i < tokens; i++)
            rows[i] = (step_row){0, .position = run * tokens + i};
        for (int i = 0; i < tokens * p->strides[BUFFER_STREAM]; i++)
            stream[i] = (float)random_unit(&random) - 0.5f;
        step_result result;
        const double start = now(prog->device);
        TRY(backend_cpu.submit(prog, &s, err));
        TRY(backend_cpu.wait(prog, &result, err));
        times[run] = now(prog->device) - start;
    }
    *seconds = median(times, RUNS);
    return WYRM_OK;
}

static wyrm_status time_type(device *dev, const char *kernels, builder *build, const tensor_type *type,
                             int tokens, wyrm_error *err) {
    static workload w;
    if (!build(&w, type, tokens))
        return FAIL_MEMORY(err);
    program *prog = NULL;
    double seconds = 0;
    wyrm_status status =
        backend_cpu.load(dev, &w.plan, &(program_limits){tokens, tokens, 1, 1}, kernels, &prog, err);
    if (status == WYRM_OK) {
        status = time_steps(prog, &w.plan, tokens, &seconds, err);
        backend_cpu.unload(prog);
    }
    if (status == WYRM_OK)
        printf(" | %3d: %5.1f GB/s %5.1f G/s", tokens, 1e-9 * w.bytes_read / seconds,
               1e-9 * w.products * tokens / seconds);
    region_free(w.data, w.bytes);
    return status;
}

static wyrm_status time_all(const wyrm_engine_options *options, builder *build, char *tokens, char **names,
                            wyrm_error *err) {
    device *dev;
    TRY(backend_cpu.open(options, &dev, err));
    printf("%s, %d threads, reads %.1f GB/s; for each count of tokens, weights read and multiply-adds\n",
           dev->name, dev->threads, 1e-9 * backend_cpu.bandwidth(dev));
    wyrm_status status = WYRM_OK;
    for (uint32_t id = 0; id < TYPE_ID_END && status == WYRM_OK; id++) {
        const tensor_type *type = type_by_id(id);
        bool wanted = !names[0];
        for (char **name = names; type && *name; name++)
            wanted |= strcmp(*name, type->name) == 0;
        if (build == build_delta_nets ? id != TYPE_F32 : !wanted || !type_is_supported(type))
            continue;
        printf("%-6s", type->name);
        for (char *at = tokens; *at >= '1' && *at <= '9' && status == WYRM_OK; at += *at == ',') {
            const long count = strtol(at, &at, 10);
            status = time_type(dev, options->kernels, build, type, (int)MIN(count, MOST_TOKENS), err);
        }
        putchar('\n');
    }
    backend_cpu.close(dev);
    return status;
}

int main(int argc, char **argv) {
    wyrm_engine_options options = {.poll = 50};
    char usual_tokens[] = "1,2,4,8,128", *tokens = usual_tokens;
    builder *build = build_matmuls;
    int i = 1;
    for (; i < argc && argv[i][0] == '-'; i++) {
        const str flag = str_of(argv[i]);
        if (str_is(flag, "-t") && argv[i + 1]) {
            options.threads = atoi(argv[++i]);
        } else if (str_is(flag, "-n") && argv[i + 1]) {
            tokens = argv[++i];
        } else if (str_is(flag, "--kernels") && argv[i + 1]) {
            options.kernels = argv[++i];
        } else if (str_is(flag, "--no-repack")) {
            options.no_repack = true;
        } else if (str_is(flag, "--experts")) {
            build = build_experts;
        } else if (str_is(flag, "--delta-net")) {
            build = build_delta_nets;
        } else {
            fputs("usage: cpu_ops [-t THREADS] [-n TOKENS,...] [--no-repack] [--kernels LIST] "
                  "[--experts | --delta-net] [TYPE...]\n",
                  stderr);
            return 2;
        }
    }
    wyrm_error err;
    if (time_all(&options, build, tokens, argv + i, &err) == WYRM_OK)
        return 0;
    fprintf(stderr, "%s\n", err.message);
    return 1;
}
