/* The NPU's packed forms, read back as protocol.h describes them. */
#include "unit.h"

#include "backend/hexagon/host/pack.h"
#include "base/half.h"
#include "base/random.h"
#include "base/util.h"

#include <math.h>
#include <stdlib.h>

#define SHAPE(name, ...) [name] = {__VA_ARGS__},
static const form_shape shapes[] = {QUANTISED_FORMS(SHAPE)};

enum { ROWS = 37, WORDS = VECTOR_BYTES / 4 };

/* Of the byte of `column` in vectors that hold `bits` for each quad. */
static int bits_of(const uint32_t *vectors, int bits, int column) {
    const int bit = column / 4 * bits;
    return (int)(vectors[bit / 8 * WORDS] >> ((column % 2 * 2 + column / 2 % 2) * 8 + bit % 8) &
                 ((1U << bits) - 1));
}

static int8_t field_of(uint32_t word, form_shape f, int group, bool offset) {
    const int width = f.sub_bits + !f.offsets;
    const int value = (int)(word >> field_start(f, group, offset) & ((1U << width) - 1));
    return (int8_t)(value >> f.sub_bits ? value - (1 << width) : value);
}

/* The file's block that begins at column `first`. */
static block_parts unpack(const tensor_type *type, const dsp_matrix *d, const uint32_t *lane, int first) {
    const form_shape f = shapes[d->form];
    const uint32_t *block = lane + WORDS + first / (block_slices(f) * SLICE_COLUMNS) * d->block_bytes / 4;
    block_parts p = {.scale = {1}, .min = {-1}};
    for (int e = 0; e < type->block_len; e++) {
        const uint32_t *slice = block + slice_start(f, e / SLICE_COLUMNS) * WORDS;
        const uint32_t *scales = slice + 2 * f.bits * WORDS;
        const int column = (first + e) % SLICE_COLUMNS, group = column / type->group_len, low = low_bits(f);
        const int high = f.bits > low ? bits_of(slice + 2 * low * WORDS, f.bits - low, column) : 0;
        p.code[e] = (uint8_t)(bits_of(slice, low, column) | high << low);
        if (f.sub_bits) {
            p.d = half_to_float((uint16_t)block[0]);
            p.dmin = -half_to_float((uint16_t)(block[0] >> 16));
            p.scale[e / type->group_len] = field_of(*scales, f, group, false);
            p.min[e / type->group_len] = (int8_t)(f.offsets ? field_of(*scales, f, group, true) : 0);
        } else {
            const uint16_t stored = (uint16_t)(*scales >> 16 * group);
            p.d = f.codes == CODES_TABLE_POWERS ? ldexpf(1, stored - 128) : half_to_float(stored);
            p.dmin = f.offsets ? half_to_float((uint16_t)(scales[WORDS] >> 16 * group)) : 0;
        }
    }
    return p;
}

static void assert_same_scale(float got, float want) {
    assert_true(float_bits(got) == float_bits(want) || (isnan(got) && isnan(want)));
}

static void assert_row_is_kept(const matrix *m, int row, const uint32_t *lane) {
    const tensor_type *type = m->type;
    const dsp_matrix d = pack_describe(m);
    for (int first = 0; first < m->cols; first += type->block_len) {
        const uint8_t *block = matrix_row(m, row) + type_bytes(type, (size_t)first);
        if (!type->split) {
            const int at = first * type->block_bytes;
            assert_memory_equal((const uint8_t *)&lane[WORDS * (1 + at / 4)] + at % 4, block,
                                type->block_bytes);
            continue;
        }
        block_parts want;
        type->split(block, &want);
        const block_parts got = unpack(type, &d, lane, first);
        assert_same_scale(got.d, want.d);
        assert_same_scale(got.dmin, want.dmin);
        assert_memory_equal(got.scale, want.scale, type->block_len / type->group_len);
        assert_memory_equal(got.min, want.min, type->block_len / type->group_len);
        assert_memory_equal(got.code, want.code, type->block_len);

        float weights[BLOCK_MAX_LEN];
        type_decode(type, block, weights, (size_t)type->block_len);
        const float unit = float_from_bits(lane[0]);
        for (int e = 0; e < type->block_len; e++)
            assert_true(isfinite(weights[e]) ? fabsf(weights[e]) <= unit : isinf(unit));
    }
}

/* Every byte is random, so a row's scales span the whole range of their type. */
TEST(every_type_comes_back_bit_for_bit) {
    wyrm_error err;
    thread_pool *pool;
    ASSERT_OK(pool_open(1, &pool, &err));
    pool_enter(pool, (pool_use){.threads = 1});
    uint64_t random = 1;
    int n_types = 0;
    for (uint32_t id = 0; id < TYPE_ID_END; id++) {
        const tensor_type *type = type_by_id(id);
        if (!type_is_supported(type) || type_is_low_bit(type))
            continue;
        matrix m = {type, .cols = type->split ? 5 * type->block_len : 101, .rows = ROWS};
        const size_t bytes = matrix_row_bytes(&m) * ROWS;
        uint8_t *data = test_malloc(bytes);
        for (size_t i = 0; i < bytes; i++)
            data[i] = (uint8_t)random_next(&random);
        m.data = data;
        uint8_t *packed = test_calloc(1, pack_bytes(&m));
        const dsp_matrix d = pack_describe(&m);
        pack_matrix(pool, &m, &d, packed);
        for (int row = 0; row < ROWS; row++)
            assert_row_is_kept(&m, row, (uint32_t *)(packed + row / LANES * d.panel_stride) + row % LANES);
        test_free(packed);
        test_free(data);
        n_types++;
    }
    assert_true(n_types >= 16);
    pool_leave(pool);
    pool_close(pool);
}

/* The narrower a row, the more its unit counts; no published model's are below 512. */
TEST(no_type_grows_past_its_limit) {
    for (uint32_t id = 0; id < TYPE_ID_END; id++) {
        if (!type_is_supported(type_by_id(id)) || type_is_low_bit(type_by_id(id)))
            continue;
        const matrix m = {type_by_id(id), (const uint8_t *)"", 512, 64, false};
        const bool common = id == TYPE_Q4_0 || id == TYPE_Q4_K || id == TYPE_Q6_K || id == TYPE_Q8_0;
        assert_in_range(100 * pack_bytes(&m), 100 * matrix_bytes(&m),
                        (common ? 105 : 125) * matrix_bytes(&m));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_type_comes_back_bit_for_bit),
        cmocka_unit_test(no_type_grows_past_its_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
