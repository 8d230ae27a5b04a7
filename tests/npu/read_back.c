/* Reads every weight and every cached value back through the NPU's kernels, from blocks whose scales are far
 * apart, and holds each to the size of its own block. Usage: npu_read_back TIER */
#include "backend/check/fixture.h"
#include "base/half.h"
#include "base/random.h"
#include "base/util.h"

#include <math.h>
#include <stdio.h>

enum { MOST_COLUMNS = 512, ROWS = 32, HEAD = 64, BINADES = 10 };

static device *npu;
static const char *tier;
static float stream[MOST_COLUMNS * 2 * MOST_COLUMNS];
static step_row rows[MOST_COLUMNS];

/* Random but for the scales, which are as far as 2^BINADES below 2^exponent, or zero. */
static void random_block(const tensor_type *type, int exponent, uint64_t *random, uint8_t *block) {
    for (int i = 0; i < type->block_bytes; i++)
        block[i] = (uint8_t)random_next(random);
    exponent -= random_below(random, 2) * BINADES;
    const bool last = type->id == TYPE_Q2_K || type->id == TYPE_Q3_K || type->id == TYPE_Q6_K;
    uint8_t *scales = last ? block + type->block_bytes - (type->has_min ? 4 : 2) : block;
    if (type->id == TYPE_MXFP4)
        block[0] = (uint8_t)(128 + exponent);
    for (int i = 0; type->id != TYPE_MXFP4 && i <= type->has_min; i++) {
        const double sign = random_below(random, 2) ? 1 : -1, size = 0.5 + 0.49 * random_unit(random);
        half_store(scales + 2 * i, random_below(random, 16) ? (float)ldexp(sign * size, exponent) : 0);
    }
}

/* `share` of the block's largest, and `floor`, may be lost. */
static wyrm_status compare_block(const tensor_type *type, const uint8_t *block, const float *got, int stride,
                                 float share, float floor, wyrm_error *err) {
    float want[BLOCK_MAX_LEN], top = 0;
    type_decode(type, block, want, (size_t)type->block_len);
    for (int e = 0; e < type->block_len; e++)
        top = MAX(top, fabsf(want[e]));
    for (int e = 0; e < type->block_len; e++)
        if (!(fabsf(got[e * stride] - want[e]) <= share * top + floor))
            return FAIL(err, WYRM_ERR_DEVICE, "%s: %g came back as %g, in a block that reaches %g",
                        type->name, want[e], got[e * stride], top);
    return WYRM_OK;
}

static wyrm_status run(program *prog, int n_rows, step_result *result, wyrm_error *err) {
    const int32_t page = 0;
    TRY(backend_npu.submit(prog, &(step){rows, n_rows, .stream = stream, .pages = {&page, &page}}, err));
    return backend_npu.wait(prog, result, err);
}

/* Row i of the input is 1 in column i. The matrix's rows go from subnormal scales to the largest. */
static wyrm_status read_weights(const tensor_type *type, fixture *f, wyrm_error *err) {
    static uint8_t data[ROWS * MOST_COLUMNS];
    const matrix m = {type, data, MAX(2 * type->block_len, 96), ROWS, false};
    const int blocks = m.cols / type->block_len;
    for (int b = 0; b < ROWS * blocks; b++)
        random_block(type, b / blocks - 15, &f->random, data + b * type->block_bytes);
    op_matmul *o = &fixture_op(f, OP_MATMUL)->matmul;
    *o = (op_matmul){.in.x = fixture_field(f, FIELD_INPUT, m.cols), .n_parts = 1};
    o->parts[0] = (struct matmul_part){m, NULL, fixture_field(f, FIELD_OUTPUT, ROWS)};
    const int stride = f->plan.strides[BUFFER_STREAM];
    memset(stream, 0, sizeof stream);
    for (int i = 0; i < m.cols; i++)
        stream[i * stride + o->in.x.offset + i] = 1;
    program *prog;
    TRY(backend_npu.load(npu, &f->plan, &(program_limits){m.cols, 1, 1, 1}, tier, &prog, err));
    step_result result;
    wyrm_status status = run(prog, m.cols, &result, err);
    for (int row = 0; row < ROWS && status == WYRM_OK; row++) {
        float weights[MOST_COLUMNS], top = 0;
        type_decode(type, matrix_row(&m, row), weights, (size_t)m.cols);
        for (int i = 0; i < m.cols; i++)
            top = MAX(top, fabsf(weights[i]));
        /* Halves have 11 bits. Scales rounded to 16 bits of the row's largest would lose 2^-16 of that. */
        const bool halves = strcmp(tier, "hmx") == 0;
        const float floor =
            top * (halves ? 0x1p-18f : 0x1p-20f) + 0x1p-30f; /* a scale's least step is 2^-24 */
        for (int b = 0; b < blocks && status == WYRM_OK; b++)
            status =
                compare_block(type, matrix_row(&m, row) + b * type->block_bytes,
                              result.values + b * type->block_len * stride + o->parts[0].out.offset + row,
                              stride, halves ? 0x1p-10f : 0x1p-18f, floor, err);
    }
    backend_npu.unload(prog);
    return status;
}

/* Through a window of one position, attention gives that position's value. */
static op_attention *add_attention(fixture *f, const tensor_type *type) {
    f->cache = (kv_cache){POOL_WINDOW, 1, HEAD, type, type, 0};
    f->plan.caches = &f->cache;
    f->plan.n_caches = 1;
    op_attention *o = &fixture_op(f, OP_ATTENTION)->attention;
    *o = (op_attention){.heads = 1, .kv_heads = 1, .head_size = HEAD, .window = 1, .scale = 1};
    o->q = fixture_field(f, FIELD_INPUT, HEAD);
    o->out = fixture_field(f, FIELD_OUTPUT, HEAD);
    memset(stream, 0, sizeof stream);
    return o;
}

static wyrm_status read_values(const tensor_type *type, fixture *f, wyrm_error *err) {
    static uint8_t page[2 * PAGE_TOKENS * HEAD * 2], again[sizeof page];
    const int blocks = PAGE_TOKENS * HEAD / type->block_len;
    for (int b = 0; b < 2 * blocks; b++)
        random_block(type, 8 - b % 29, &f->random, page + b * type->block_bytes);
    const op_attention *o = add_attention(f, type);
    program *prog;
    TRY(backend_npu.load(npu, &f->plan, &(program_limits){PAGE_TOKENS, 1, 1, 1}, tier, &prog, err));
    step_result result;
    wyrm_status status = backend_npu.reserve(prog, POOL_WINDOW, 1, err);
    if (status == WYRM_OK && (status = backend_npu.write_page(prog, POOL_WINDOW, 0, page, err)) == WYRM_OK)
        status = run(prog, PAGE_TOKENS, &result, err);
    for (int b = 0; b < blocks && status == WYRM_OK; b++)
        status =
            compare_block(type, page + (blocks + b) * type->block_bytes,
                          result.values + b / 2 * result.stride + o->out.offset + b % 2 * type->block_len, 1,
                          0x1.2p-11f, 0x1.2p-25f, err);
    if (status == WYRM_OK && (status = backend_npu.read_page(prog, POOL_WINDOW, 0, again, err)) == WYRM_OK &&
        memcmp(page, again, cache_page_bytes(&f->cache)) != 0)
        status = FAIL(err, WYRM_ERR_DEVICE, "a page of %s came back changed", type->name);
    backend_npu.unload(prog);
    return status;
}

/* Halves get values of every size, ties among them. Blocks get zeros, and largest values of both signs. */
static float value_to_cache(const tensor_type *type, int i, uint64_t *random) {
    if (type->split)
        return i < 32 ? 0 : i % 19 < 2 ? (random_below(random, 2) ? 3.5f : -3.5f) : random_bell(random);
    const uint32_t bits = (uint32_t)random_next(random) & (i % 3 ? 0x807FFFFF : 0x807FF000U << i % 11);
    const uint32_t exponent = i % 50 == 0 ? 0 : i % 50 == 1 ? 255 : 97 + (uint32_t)i % 50;
    return float_from_bits((bits & 0x807FFFFF) | exponent << 23);
}

/* Keys and values must be cached as the very bytes that the host would make of them. */
static wyrm_status write_values(const tensor_type *type, fixture *f, wyrm_error *err) {
    enum { COUNT = PAGE_TOKENS * HEAD };
    static uint8_t page[2 * COUNT * 2], want[COUNT * 2];
    program *prog;
    op_attention *o = add_attention(f, type);
    o->k = o->v = fixture_field(f, FIELD_INPUT, HEAD);
    float values[COUNT];
    for (int i = 0; i < COUNT; i++)
        stream[i / HEAD * f->plan.strides[BUFFER_STREAM] + o->v.offset + i % HEAD] = values[i] =
            value_to_cache(type, i, &f->random);
    type_encode(type, values, want, COUNT);
    TRY(backend_npu.load(npu, &f->plan, &(program_limits){PAGE_TOKENS, 1, 1, 1}, tier, &prog, err));
    wyrm_status status = backend_npu.reserve(prog, POOL_WINDOW, 1, err);
    if (status == WYRM_OK && (status = run(prog, PAGE_TOKENS, &(step_result){0}, err)) == WYRM_OK)
        status = backend_npu.read_page(prog, POOL_WINDOW, 0, page, err);
    backend_npu.unload(prog);
    const size_t bytes = type_bytes(type, COUNT);
    for (size_t i = 0; i < 2 * bytes && status == WYRM_OK; i++)
        if (page[i] != want[i % bytes])
            status = FAIL(err, WYRM_ERR_DEVICE, "byte %zu of a page of %s is 0x%02x instead of 0x%02x", i,
                          type->name, page[i], want[i % bytes]);
    return status;
}

/* As a later planner might write them. */
static bool refuses_what_it_does_not_know(void) {
    static const float weights[ROWS * ROWS];
    fixture f = {0};
    op *o = fixture_op(&f, OP_GLU);
    o->glu = (op_glu){.in.x = fixture_field(&f, FIELD_INPUT, ROWS), .activation = (activation)99};
    o->glu.gate = o->glu.up = (matrix){type_by_id(TYPE_F32), (const uint8_t *)weights, ROWS, ROWS, false};
    o->glu.out = fixture_field(&f, FIELD_OUTPUT, ROWS);
    const program_limits limits = {1, 1, 1, 1};
    program *prog;
    const wyrm_status of_activation = backend_npu.load(npu, &f.plan, &limits, tier, &prog, NULL);
    o->kind = (op_kind)99;
    return of_activation == WYRM_ERR_UNSUPPORTED &&
           backend_npu.load(npu, &f.plan, &limits, tier, &prog, NULL) == WYRM_ERR_UNSUPPORTED;
}

int main(int argc, char **argv) {
    wyrm_error err = {.message = "usage: npu_read_back TIER"};
    if (argc != 2 || backend_npu.open(&(wyrm_engine_options){0}, &npu, &err) != WYRM_OK) {
        puts(err.message);
        return 2;
    }
    tier = argv[1];
    for (int i = 0; i < MOST_COLUMNS; i++)
        rows[i].position = i;
    int failures = 0;
    for (uint32_t id = 0; id < TYPE_ID_END; id++) {
        const tensor_type *type = type_by_id(id);
        if (!type || !type->split || type_is_low_bit(type))
            continue;
        const bool cached = id == TYPE_Q8_0 || id == TYPE_Q4_0;
        const bool kept = read_weights(type, &(fixture){.random = id}, &err) == WYRM_OK &&
                          (!cached || (read_values(type, &(fixture){.random = id}, &err) == WYRM_OK &&
                                       write_values(type, &(fixture){.random = id}, &err) == WYRM_OK));
        puts(kept ? type->name : err.message);
        failures += !kept;
    }
    const bool ok = write_values(type_by_id(TYPE_F16), &(fixture){0}, &err) == WYRM_OK;
    puts(ok ? "F16" : err.message);
    if (!refuses_what_it_does_not_know()) {
        puts("an unknown op or activation was not refused");
        failures++;
    }
    backend_npu.close(npu);
    return failures > 0 || !ok;
}
