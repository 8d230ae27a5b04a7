/* Times the CPU's matrix products, type by type, against what this machine can read.
 *
 *     cpu_ops [-t THREADS] [-n TOKENS,...] [--no-repack] [--kernels LIST] [TYPE...]
 *
 * A step multiplies by enough different matrices, of a 1.5B model's shape, that no cache holds them. */
#include "backend/backend.h"
#include "base/memory.h"
#include "base/util.h"

#include <stdio.h>
#include <stdlib.h>

enum { COLS = 1536, ROWS = 8960, MOST_MATRICES = 24, MOST_TOKENS = 512, RUNS = 5 };

/* One thread is timed by the processor time that it gets, so that other programs matter little. */
static double now(const device *dev) {
    return dev->threads == 1 ? (double)clock() / CLOCKS_PER_SEC : clock_seconds();
}

static wyrm_status time_steps(program *prog, int tokens, double *best, wyrm_error *err) {
    static step_row rows[MOST_TOKENS];
    static float stream[MOST_TOKENS * COLS];
    for (int i = 0; i < tokens * COLS; i++)
        stream[i] = (float)(i % 23 - 11);
    const step s = {.rows = rows, .n_rows = tokens, .stream = stream};
    *best = 1e9;
    for (int run = 0; run < RUNS; run++) {
        step_result result;
        const double start = now(prog->device);
        TRY(backend_cpu.submit(prog, &s, err));
        TRY(backend_cpu.wait(prog, &result, err));
        const double seconds = now(prog->device) - start;
        *best = MIN(*best, seconds);
    }
    return WYRM_OK;
}

static wyrm_status time_type(device *dev, const char *kernels, const tensor_type *type, int tokens,
                             wyrm_error *err) {
    const int count = tokens <= 32 ? MOST_MATRICES / (type->block_len == 1 ? 4 : 1) : 1;
    const size_t bytes = type_bytes(type, (size_t)COLS * ROWS);
    uint8_t *data = region_alloc(bytes * (size_t)count);
    if (!data)
        return FAIL_MEMORY(err);
    memset(data, 0x3C, bytes * (size_t)count); /* an ordinary number, whichever field it falls in */
    const operand out = {1, 0, ROWS};
    op ops[MOST_MATRICES];
    for (int i = 0; i < count; i++)
        ops[i] =
            (op){.kind = OP_MATMUL,
                 .matmul = {.in.x = {BUFFER_STREAM, 0, COLS},
                            .n_parts = 1,
                            .parts = {{{type, data + bytes * (size_t)i, COLS, ROWS, false}, NULL, out}}}};
    const plan p = {.ops = ops, .n_ops = count, .strides = {COLS, ROWS}, .result = out};
    program *prog = NULL;
    double seconds = 0;
    wyrm_status status =
        backend_cpu.load(dev, &p, &(program_limits){tokens, tokens, 1, 1}, kernels, &prog, err);
    if (status == WYRM_OK) {
        status = time_steps(prog, tokens, &seconds, err);
        backend_cpu.unload(prog);
    }
    if (status == WYRM_OK)
        printf(" | %3d: %5.1f GB/s %5.1f G/s", tokens, 1e-9 * (double)bytes * count / seconds,
               1e-9 * COLS * ROWS * count * tokens / seconds);
    region_free(data, bytes * (size_t)count);
    return status;
}

static wyrm_status time_all(const wyrm_engine_options *options, char *tokens, char **names, wyrm_error *err) {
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
        if (!wanted || !type_is_supported(type))
            continue;
        printf("%-6s", type->name);
        for (char *at = tokens; *at >= '1' && *at <= '9' && status == WYRM_OK; at += *at == ',') {
            const long count = strtol(at, &at, 10);
            status = time_type(dev, options->kernels, type, (int)MIN(count, MOST_TOKENS), err);
        }
        putchar('\n');
    }
    backend_cpu.close(dev);
    return status;
}

int main(int argc, char **argv) {
    wyrm_engine_options options = {.poll = 50};
    char usual_tokens[] = "1,2,4,8,128", *tokens = usual_tokens;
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
        } else {
            fputs("usage: cpu_ops [-t THREADS] [-n TOKENS,...] [--no-repack] [--kernels LIST] [TYPE...]\n",
                  stderr);
            return 2;
        }
    }
    wyrm_error err;
    if (time_all(&options, tokens, argv + i, &err) == WYRM_OK)
        return 0;
    fprintf(stderr, "%s\n", err.message);
    return 1;
}
