/* Attention in halves on values that real models have and random ones lack. Run it on the emulated Adreno,
 * whose halves round, overflow and flush. */
#include "unit/unit.h"

#include "backend/check/fixture.h"
#include "base/util.h"

#include <math.h>

enum { HEADS = 2, SIZE = 64, ROWS = 150, MOST_STRIDE = 512 };

typedef struct values {
    float query_bias, key_bias; /* in the first four columns */
    float query_gain, key_gain, value_gain;
    float sink; /* added to the score of position 0, whose value is zero */
} values;

static const wyrm_engine_options options;

static void fill_rows(fixture *f, values v, float *stream) {
    const op_attention *o = &f->ops[0].attention;
    for (int r = 0; r < ROWS; r++) {
        float *row = stream + r * f->plan.strides[BUFFER_STREAM];
        fixture_fill_row(f, &f->random, row);
        float *q = row + o->q.offset, *k = row + o->k.offset, *value = row + o->v.offset;
        for (int i = 0; i < HEADS * SIZE; i++)
            q[i] = i % SIZE == SIZE - 1 ? 1 : q[i] * v.query_gain + (i % SIZE < 4 ? v.query_bias : 0);
        for (int i = 0; i < SIZE; i++) {
            k[i] = k[i] * v.key_gain + (i < 4 ? v.key_bias : 0);
            value[i] *= r == 0 && v.sink > 0 ? 0 : v.value_gain;
        }
        k[SIZE - 1] = r == 0 ? v.sink / o->scale : 0;
    }
}

static program *run(const backend *b, const fixture *f, const char *kernels, const float *stream,
                    step_result *result) {
    static const int32_t pages[] = {2, 0, 1};
    step_row rows[ROWS];
    for (int r = 0; r < ROWS; r++)
        rows[r] = (step_row){0, .position = r};
    wyrm_error err;
    device *dev;
    program *prog;
    ASSERT_OK(b->open(&options, &dev, &err));
    ASSERT_OK(b->load(dev, &f->plan, &(program_limits){ROWS, 1, 1, COUNT_OF(pages)}, kernels, &prog, &err));
    assert_false(prog->forced_variant_missing);
    ASSERT_OK(b->reserve(prog, POOL_FULL, COUNT_OF(pages), &err));
    ASSERT_OK(b->submit(prog, &(step){rows, ROWS, .stream = stream, .pages = {pages}}, &err));
    ASSERT_OK(b->wait(prog, result, &err));
    return prog;
}

static void finish(program *prog) {
    device *dev = prog->device;
    dev->backend->unload(prog);
    dev->backend->close(dev);
}

static void matches_ref(values v) {
    static float stream[ROWS * MOST_STRIDE];
    fixture f = {.random = 1};
    op_attention *o = &fixture_op(&f, OP_ATTENTION)->attention;
    *o = (op_attention){.heads = HEADS, .kv_heads = 1, .head_size = SIZE, .scale = 1 / sqrtf(SIZE)};
    o->q = fixture_field(&f, FIELD_CONSUMED, HEADS * SIZE);
    o->k = fixture_field(&f, FIELD_CONSUMED, SIZE);
    o->v = fixture_field(&f, FIELD_CONSUMED, SIZE);
    o->out = fixture_field(&f, FIELD_OUTPUT, HEADS * SIZE);
    f.cache = (kv_cache){POOL_FULL, 1, SIZE, type_by_id(TYPE_F16), type_by_id(TYPE_F16), 0};
    f.plan.caches = &f.cache;
    f.plan.n_caches = 1;
    assert_true(f.plan.strides[BUFFER_STREAM] <= MOST_STRIDE);
    fill_rows(&f, v, stream);

    step_result got, want;
    program *ref = run(&backend_ref, &f, NULL, stream, &want);
    program *tested = run(&backend_gpu, &f, "two_gemm_wave,flash", stream, &got);
    double error = 0, size = 0;
    for (int r = 0; r < ROWS; r++)
        for (int i = o->out.offset; i < o->out.offset + o->out.width; i++) {
            error += pow(got.values[r * got.stride + i] - want.values[r * want.stride + i], 2);
            size += pow(want.values[r * want.stride + i], 2);
        }
    /* The checker's tolerance, and one rounding of the sink's score, which scales every output. */
    if (!(sqrt(error / size) < 3e-3 + v.sink * 0x1p-11))
        fail_msg("off by %g of its size", sqrt(error / size));
    finish(tested);
    finish(ref);
    arena_free(&f.memory);
}

TEST(keys_that_are_mostly_a_bias) {
    matches_ref((values){.query_bias = 4, .key_bias = 400, .query_gain = 1, .key_gain = 1, .value_gain = 1});
}

TEST(values_near_the_largest_half) {
    matches_ref((values){.query_gain = 1e-4f, .key_gain = 1e4f, .value_gain = 1e4f});
}

TEST(small_values_behind_a_sink) {
    matches_ref((values){.query_gain = 1, .key_gain = 1, .value_gain = 0.02f, .sink = 12});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keys_that_are_mostly_a_bias),
        cmocka_unit_test(values_near_the_largest_half),
        cmocka_unit_test(small_values_behind_a_sink),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
