/* What the CPU back end promises beyond matching `ref`, for each tier or the one named. Like check_kernels it
 * needs no outside library, so that it runs under an emulator too.
 *
 *     check_cpu [TIER [CASE]] */
#include "backend/check/fixture.h"
#include "backend/cpu/kernels.h"
#include "base/half.h"
#include "base/random.h"
#include "base/util.h"

#include <math.h>
#include <stdio.h>

enum { MOST_ROWS = 280, PAGES = DIV_UP(MOST_ROWS, PAGE_TOKENS) };

typedef struct setting {
    wyrm_engine_options options;
    int steps[8]; /* rows in each, over and over; ending with 0 */
    streaming streaming;
} setting;

static const setting at_once = {{.threads = 1}, {MOST_ROWS}, {0}};
static const setting piecemeal = {{.threads = 64, .no_repack = true, .poll = 1}, {1, 6, 2, 17, 3, 1, 4}, {0}};
static const setting in_threads = {{.threads = 64, .no_repack = true, .poll = 1}, {MOST_ROWS}, {0}};
static const setting in_streams = {{.threads = 1}, {1, 2, 31}, {512, 3}};

static wyrm_status run_steps(program *prog, const plan *p, const int *sizes, int n_rows, const float *stream,
                             float *out, wyrm_error *err) {
    static const int32_t pages[PAGES] = {3, 0, 4, 1, 2};
    step_row rows[MOST_ROWS];
    int32_t outputs[MOST_ROWS];
    for (int i = 0; i < n_rows; i++) {
        rows[i] = (step_row){0, .position = i};
        outputs[i] = i;
    }
    for (page_pool pool = 0; pool < N_POOLS; pool++)
        TRY(backend_cpu.reserve(prog, pool, PAGES, err));
    for (int done = 0, i = 0; done < n_rows; i = sizes[i + 1] ? i + 1 : 0) {
        const int n = MIN(sizes[i], n_rows - done);
        const step s = {
            rows + done, n, outputs, n, stream + done * p->strides[BUFFER_STREAM], .pages = {pages, pages}};
        step_result result;
        TRY(backend_cpu.submit(prog, &s, err));
        TRY(backend_cpu.wait(prog, &result, err));
        for (int r = 0; r < n; r++, done++)
            memcpy(out + done * result.width, result.values + r * result.stride,
                   (size_t)result.width * sizeof *out);
    }
    return WYRM_OK;
}

/* Reads one sequence from its start. */
static wyrm_status run(const plan *p, const char *tier, const setting *how, int n_rows, const float *stream,
                       float *out, wyrm_error *err) {
    device *dev;
    program *prog;
    TRY(backend_cpu.open(&how->options, &dev, err));
    dev->streaming = how->streaming;
    wyrm_status status =
        backend_cpu.load(dev, p, &(program_limits){n_rows, n_rows, 1, PAGES}, tier, &prog, err);
    if (status == WYRM_OK) {
        status = run_steps(prog, p, how->steps, n_rows, stream, out, err);
        backend_cpu.unload(prog);
    }
    backend_cpu.close(dev);
    return status;
}

/* `results` holds two runs, of which the first took all its rows at once. */
static wyrm_status compare_bits(const fixture *f, const float *results, int n_rows, const char *second,
                                wyrm_error *err) {
    const int width = f->plan.result.width;
    for (int i = 0; i < n_rows * width; i++)
        if (float_bits(results[i]) != float_bits(results[n_rows * width + i]))
            return FAIL(err, WYRM_ERR_DEVICE, "%s: row %d, column %d is %.9g at once and %.9g %s", f->name,
                        i / width, i % width, results[i], results[n_rows * width + i], second);
    return WYRM_OK;
}

/* Neither the threads, the sizes of the steps, repacking, streams nor x86's vector width changes a bit of any
 * result.
 */
static wyrm_status check_same_bits(fixture *f, const char *tier, wyrm_error *err) {
    /* Enough rows for a second segment of attention, and a second block of tokens for one expert. */
    const bool long_run = strcmp(f->name, "attention 64") == 0 ||
                          strcmp(f->name, "attention 20 window") == 0 ||
                          strcmp(f->name, "experts Q4_K") == 0 || strcmp(f->name, "matmul Q4_0") == 0;
    const int n_rows = long_run ? MOST_ROWS : f->plan.n_caches ? 34 : 9;
    const int stride = f->plan.strides[BUFFER_STREAM], width = f->plan.result.width;
    float *stream = ARENA_NEW(&f->memory, float, n_rows *stride);
    float *results = ARENA_NEW(&f->memory, float, 2 * n_rows * width);
    if (f->out_of_memory || !stream || !results)
        return FAIL_MEMORY(err);
    for (int r = 0; r < n_rows; r++)
        fixture_fill_row(f, &f->random, stream + r * stride);
    TRY(run(&f->plan, tier, &at_once, n_rows, stream, results, err));
    TRY(run(&f->plan, tier, f->whole_inputs ? &in_threads : &piecemeal, n_rows, stream,
            results + n_rows * width, err));
    TRY(compare_bits(f, results, n_rows, "piecemeal", err));
    if (!f->plan.n_caches && !f->plan.n_states && !f->whole_inputs) {
        TRY(run(&f->plan, tier, &in_streams, n_rows, stream, results + n_rows * width, err));
        TRY(compare_bits(f, results, n_rows, "in streams", err));
    }
    if (strcmp(tier, "avx512") != 0)
        return WYRM_OK;
    TRY(run(&f->plan, "avx2", &at_once, n_rows, stream, results + n_rows * width, err));
    return compare_bits(f, results, n_rows, "on avx2", err);
}

/* Every byte is `filler`, except that the block's own scales are 1. */
static void fill_block(const tensor_type *type, uint8_t filler, uint8_t *block) {
    memset(block, filler, (size_t)type->block_bytes);
    if (type->id == TYPE_MXFP4) {
        block[0] = 128;
        return;
    }
    for (int at = 0; at < type->block_bytes; at += 2) {
        block_parts before, after;
        type->split(block, &before);
        half_store(block + at, 1);
        type->split(block, &after);
        if (float_bits(before.d) == float_bits(after.d) && float_bits(before.dmin) == float_bits(after.dmin))
            block[at] = block[at + 1] = filler;
    }
}

/* The largest codes times the largest activations overflow no narrow sum, and what is not a number shows. */
static wyrm_status check_extremes(const tensor_type *type, const char *tier, wyrm_error *err) {
    static const uint8_t fillers[] = {0x00, 0xFF, 0x7F, 0x80, 0x77, 0x88};
    static const float inputs[] = {1, -1, 0, NAN, INFINITY, -1, 1};
    enum { COLS = BLOCK_MAX_LEN, ROWS = COUNT_OF(fillers), TOKENS = COUNT_OF(inputs) };
    static uint8_t data[ROWS * COLS * 2];
    static float stream[TOKENS][COLS], got[TOKENS][ROWS], weights[COLS];
    const matrix m = {type, data, COLS, ROWS, false};
    for (size_t at = 0; at < matrix_bytes(&m); at += (size_t)type->block_bytes)
        fill_block(type, fillers[at / matrix_row_bytes(&m)], data + at);
    for (int i = 0; i < TOKENS * COLS; i++)
        stream[i / COLS][i % COLS] = isfinite(inputs[i / COLS]) || i % COLS == 37 ? inputs[i / COLS] : 1;
    const operand out = {1, 0, ROWS};
    const op o = {.kind = OP_MATMUL,
                  .matmul = {.in.x = {0, 0, COLS}, .n_parts = 1, .parts = {{m, NULL, out}}}};
    const plan p = {.ops = &o, .n_ops = 1, .strides = {COLS, OPERAND_ALIGN}, .result = out};
    const setting *const settings[] = {&at_once, &(setting){at_once.options, {1, 2}, {0}}};
    for (size_t s = 0; s < COUNT_OF(settings); s++) {
        TRY(run(&p, tier, settings[s], TOKENS, stream[0], got[0], err));
        for (int r = 0; r < ROWS; r++) {
            type_decode(type, matrix_row(&m, r), weights, COLS);
            double sum = 0;
            for (int c = 0; c < COLS; c++)
                sum += weights[c];
            for (int t = 0; t < TOKENS; t++)
                if (isfinite(inputs[t]) ? !(fabs(got[t][r] - inputs[t] * sum) <= 1e-5 * fabs(sum))
                                        : isfinite(got[t][r]))
                    return FAIL(err, WYRM_ERR_DEVICE, "%s of bytes %#x, times %g, gives %g instead of %g",
                                type->name, fillers[r], inputs[t], got[t][r], inputs[t] * sum);
        }
    }
    return WYRM_OK;
}

/* Runs of 256 inputs may be zero or of any size, in any order, and a row need not end where a strip does. */
static wyrm_status check_ranges(const tensor_type *type, const char *tier, wyrm_error *err) {
    static const float sizes[] = {1, 0, 1e-25f, 1e15f, -1e-3f};
    enum { RUNS = COUNT_OF(sizes), TOKENS = RUNS * RUNS, MOST_COLS = 3 * BLOCK_MAX_LEN };
    static float stream[TOKENS][MOST_COLS], weights[MOST_COLS], got[TOKENS];
    const int cols = MOST_COLS - (type->block_len == BLOCK_MAX_LEN ? 0 : 3 * type->block_len);
    for (int t = 0; t < TOKENS; t++)
        for (int c = 0; c < cols; c++)
            stream[t][c] = sizes[c / BLOCK_MAX_LEN == 1 ? t / RUNS : t % RUNS];
    fixture f = {.random = 1};
    const matrix m = fixture_matrix(&f, type->id, cols, 1);
    const operand out = {1, 0, 1};
    const op o = {.kind = OP_MATMUL,
                  .matmul = {.in.x = {0, 0, cols}, .n_parts = 1, .parts = {{m, NULL, out}}}};
    const plan p = {.ops = &o, .n_ops = 1, .strides = {MOST_COLS, OPERAND_ALIGN}, .result = out};
    const wyrm_status status =
        f.out_of_memory ? FAIL_MEMORY(err) : run(&p, tier, &piecemeal, TOKENS, stream[0], got, err);
    if (status == WYRM_OK)
        type_decode(type, m.data, weights, (size_t)cols);
    arena_free(&f.memory);
    TRY(status);
    for (int t = 0; t < TOKENS; t++) {
        double sum = 0, size = 0;
        for (int c = 0; c < cols; c++) {
            sum += (double)weights[c] * stream[t][c];
            size += fabs((double)weights[c] * stream[t][c]);
        }
        if (!(fabs(got[t] - sum) <= 2e-5 * size))
            return FAIL(err, WYRM_ERR_DEVICE, "%s, times runs of %g and %g, gives %g instead of %g",
                        type->name, sizes[t % RUNS], sizes[t / RUNS], got[t], sum);
    }
    return WYRM_OK;
}

enum { SPIKED_COLS = 5 * BLOCK_MAX_LEN, SPIKED_TOKENS = 22, SPIKE_UNIT = 50 };

/* Whole numbers with a 127 in every chunk, except for chunks with a spike. Token t has those in t % 4 of the
 * chunks of one or two blocks. The last has five, of which two must share a scale with nothing but zeros. */
static void fill_spiked(int t, uint64_t *random, float *x) {
    const bool crowded = t == SPIKED_TOKENS - 1;
    for (int c = 0; c < SPIKED_COLS; c++)
        x[c] = crowded && c < BLOCK_MAX_LEN ? 0 : c % 32 ? (float)random_below(random, 41) - 20 : 127;
    for (int i = 0; i < (crowded ? 5 : t % 4 * 2); i++) {
        const int block = crowded ? 0 : (t + i % 2 * t) % 5, place = (t + (crowded ? i : i / 2) * 3) % 8;
        float *spiked = memset(x + block * BLOCK_MAX_LEN + place * CHUNK_LEN, 0, CHUNK_LEN * sizeof *x);
        const float unit = crowded && i % 2 == 0 ? 64.0f + (float)i : SPIKE_UNIT;
        spiked[t] = 127 * unit;
        spiked[31 - t % 8] = -3 * unit;
    }
}

/* Paired products keep their integer sums in floats, where each block may lose one unit: see paired.h. */
static double paired_error(const char *tier, const matrix *m, int row, double input_scale) {
    cpu_kernels k;
    kernels_choose(tier, &k);
    double units = 0;
    for (size_t at = 0; k.types[m->type->id].paired && at < matrix_row_bytes(m);
         at += (size_t)m->type->block_bytes) {
        block_parts parts;
        m->type->split(matrix_row(m, row) + at, &parts);
        units += fabsf(parts.d);
    }
    return units * input_scale;
}

/* An outlier costs other chunks no precision, and changes no bit between the paths. */
static wyrm_status check_outliers(const tensor_type *type, const char *tier, wyrm_error *err) {
    enum { ROWS = 19 };
    static float stream[SPIKED_TOKENS][SPIKED_COLS], weights[SPIKED_COLS], got[3][SPIKED_TOKENS][ROWS];
    fixture f = {.random = 1};
    for (int t = 0; t < SPIKED_TOKENS; t++)
        fill_spiked(t, &f.random, stream[t]);
    const matrix m = fixture_matrix(&f, type->id, SPIKED_COLS, ROWS);
    const operand out = {1, 0, ROWS};
    const op o = {.kind = OP_MATMUL,
                  .matmul = {.in.x = {0, 0, SPIKED_COLS}, .n_parts = 1, .parts = {{m, NULL, out}}}};
    const plan p = {
        .ops = &o, .n_ops = 1, .strides = {SPIKED_COLS, ROUND_UP(ROWS, OPERAND_ALIGN)}, .result = out};
    const setting *const settings[] = {&at_once, &piecemeal, &(setting){at_once.options, {1, 2}, {0}}};
    wyrm_status status = f.out_of_memory ? FAIL_MEMORY(err) : WYRM_OK;
    for (size_t s = 0; s < COUNT_OF(settings) && status == WYRM_OK; s++)
        status = run(&p, tier, settings[s], SPIKED_TOKENS, stream[0], got[s][0], err);
    for (int i = 0; i < ROWS * SPIKED_TOKENS && status == WYRM_OK; i++) {
        const int r = i / SPIKED_TOKENS, t = i % SPIKED_TOKENS;
        if (t == 0)
            type_decode(type, matrix_row(&m, r), weights, SPIKED_COLS);
        double sum = 0, size = 0;
        for (int c = 0; c < SPIKED_COLS; c++) {
            sum += (double)weights[c] * stream[t][c];
            size += fabs((double)weights[c] * stream[t][c]);
        }
        const double bound = 2e-6 * size + paired_error(tier, &m, r, t == SPIKED_TOKENS - 1 ? SPIKE_UNIT : 1);
        if (!(fabs(got[0][t][r] - sum) <= bound) || got[1][t][r] != got[0][t][r] ||
            got[2][t][r] != got[0][t][r])
            status = FAIL(err, WYRM_ERR_DEVICE,
                          "%s, token %d with outliers, gives %.9g, %.9g and %.9g instead of %.9g", type->name,
                          t, got[0][t][r], got[1][t][r], got[2][t][r], sum);
    }
    arena_free(&f.memory);
    return status;
}

static wyrm_status check_tier(const char *tier, const char *filter, int *count, wyrm_error *err) {
    for (uint32_t id = 0; id < TYPE_ID_END; id++)
        if (type_by_id(id) && type_by_id(id)->split) {
            TRY(check_extremes(type_by_id(id), tier, err));
            TRY(check_ranges(type_by_id(id), tier, err));
            TRY(check_outliers(type_by_id(id), tier, err));
            ++*count;
        }
    fixture f;
    for (int i = 0; fixture_build(&f, i, &(check_options){.seed = 1, .filter = filter}); i++) {
        const wyrm_status status = f.plan.n_ops ? check_same_bits(&f, tier, err) : WYRM_OK;
        *count += f.plan.n_ops > 0;
        arena_free(&f.memory);
        TRY(status);
    }
    return WYRM_OK;
}

int main(int argc, char **argv) {
    int count = 0;
    const char *tier;
    for (int i = 0; (tier = backend_cpu.variant(NULL, i)); i++) {
        wyrm_error err;
        if (argc > 1 && strcmp(argv[1], tier) != 0)
            continue;
        if (check_tier(tier, argc > 2 ? argv[2] : NULL, &count, &err) != WYRM_OK) {
            printf("FAIL %s: %s\n", tier, err.message);
            return 1;
        }
    }
    printf("%d passed\n", count);
    return count == 0;
}
