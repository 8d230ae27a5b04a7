#include "backend/check/fixture.h"

#include "base/half.h"
#include "base/random.h"
#include "base/util.h"

#include <math.h>

float random_bell(uint64_t *random) {
    const uint64_t bits = random_next(random);
    const uint64_t sum = (bits & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits >> 32 & 0xFFFF) + (bits >> 48);
    return ((float)sum - 131070) / 37837;
}

op *fixture_op(fixture *f, op_kind kind) {
    op *o = &f->ops[f->plan.n_ops++];
    f->plan.ops = f->ops;
    o->kind = kind;
    o->name = "check";
    return o;
}

operand fixture_field(fixture *f, field_kind kind, int width) {
    int *stride = &f->plan.strides[BUFFER_STREAM];
    const operand at = {BUFFER_STREAM, MAX(*stride, OPERAND_ALIGN), width};
    *stride = at.offset + ROUND_UP(width, OPERAND_ALIGN) + OPERAND_ALIGN;
    f->fields[f->n_fields++] = (field){kind, at};
    f->plan.result = (operand){BUFFER_STREAM, 0, *stride};
    return at;
}

operand fixture_buffer(fixture *f, int width) {
    int buffer = BUFFER_STREAM + 1;
    while (f->plan.strides[buffer])
        buffer++;
    f->plan.strides[buffer] = ROUND_UP(width, OPERAND_ALIGN);
    return (operand){buffer, 0, width};
}

const float *fixture_vector(fixture *f, int count, float mean, float spread) {
    float *values = ARENA_NEW(&f->memory, float, count);
    f->out_of_memory |= !values;
    for (int i = 0; values && i < count; i++)
        values[i] = mean + spread * random_bell(&f->random);
    return values;
}

/* Where each type keeps d and dmin, and the spread of random codes' weights when d is 1. */
static const struct scale_layout {
    int d, dmin;
    float spread, min_ratio;
} scale_layouts[TYPE_ID_END] = {
    [TYPE_Q4_0] = {0, 0, 4.6f, 0},      [TYPE_Q4_1] = {0, 2, 4.6f, -7.5f}, [TYPE_Q5_0] = {0, 0, 9.2f, 0},
    [TYPE_Q5_1] = {0, 2, 9.2f, -15.5f}, [TYPE_Q8_0] = {0, 0, 74, 0},       [TYPE_Q2_K] = {80, 82, 14, 1.5f},
    [TYPE_Q3_K] = {108, 0, 43, 0},      [TYPE_Q4_K] = {0, 2, 258, 7.5f},   [TYPE_Q5_K] = {0, 2, 527, 15.5f},
    [TYPE_Q6_K] = {208, 0, 1366, 0},    [TYPE_IQ4_NL] = {0, 0, 68, 0},     [TYPE_IQ4_XS] = {0, 0, 1250, 0},
    [TYPE_MXFP4] = {0, 0, 5.9f, 0},     [TYPE_Q1_0] = {0, 0, 1, 0},        [TYPE_Q2_0] = {0, 0, 1.2f, 0},
    [TYPE_PQ2_0] = {0, 0, 1.2f, 0},
};

static void random_block(const tensor_type *type, float size, uint64_t *random, uint8_t *block) {
    for (int i = 0; i < type->block_bytes; i += 8) {
        const uint64_t bits = random_next(random);
        memcpy(block + i, &bits, (size_t)MIN(8, type->block_bytes - i));
    }
    const struct scale_layout *layout = &scale_layouts[type->id];
    const float d =
        size / layout->spread * (float)(0.5 + random_unit(random)) * (random_below(random, 2) ? 1.0f : -1.0f);
    if (type->id == TYPE_MXFP4) {
        block[0] = (uint8_t)(128 + lroundf(log2f(fabsf(d))));
        return;
    }
    half_store(block + layout->d, d);
    if (type->has_min)
        half_store(block + layout->dmin, d * layout->min_ratio * (float)(0.9 + 0.2 * random_unit(random)));
    for (int i = 2; type->id == TYPE_Q8_0 && i < type->block_bytes; i++)
        block[i] += block[i] == 0x80; /* no quantiser writes -128 */
}

matrix fixture_matrix(fixture *f, type_id id, int cols, int rows) {
    const tensor_type *type = type_by_id(id);
    const size_t bytes = type_bytes(type, (size_t)cols * (size_t)rows);
    uint8_t *data = arena_alloc(&f->memory, bytes, 1);
    f->out_of_memory |= !data;
    const float size = 1 / sqrtf((float)cols);
    for (size_t at = 0; data && at < bytes; at += (size_t)type->block_bytes) {
        if (type->split) {
            random_block(type, size, &f->random, data + at);
            continue;
        }
        const float weight = size * random_bell(&f->random);
        if (id == TYPE_BF16)
            memcpy(data + at, (const uint8_t *)&weight + 2, 2);
        else
            type_encode(type, &weight, data + at, 1);
    }
    return (matrix){type, data, cols, rows, false};
}

/* Multiples of 1/64 with +-127/64 in every 16, so that any block's int8 scale is exactly 1/64. */
static void fill_grid(float *values, int count, uint64_t *random) {
    for (int i = 0; i < count; i++)
        values[i] = (float)(random_below(random, 201) - 100) / 64;
    for (int first = 0; first < count; first += 16)
        values[first + random_below(random, MIN(16, count - first))] =
            random_below(random, 2) ? 127.0f / 64 : -127.0f / 64;
}

/* A scale that these share with other blocks rounds most of those away. */
static void add_spikes(float *values, int count, uint64_t *random) {
    enum { BLOCK = 32, SPIKES = 3 };
    for (int i = 0; i < SPIKES; i++) {
        const int at = random_below(random, count);
        memset(values + at / BLOCK * BLOCK, 0, BLOCK * sizeof *values);
        values[at] = random_below(random, 2) ? 127 : -127;
    }
}

static void fill_angles(float *values, int pairs, uint64_t *random) {
    for (int i = 0; i < pairs; i++) {
        const double angle = 6.283185307 * random_unit(random);
        values[i] = (float)cos(angle);
        values[pairs + i] = (float)sin(angle);
    }
}

void fixture_fill_row(const fixture *f, uint64_t *random, float *row) {
    for (int i = 0; i < f->plan.strides[BUFFER_STREAM]; i++)
        row[i] = NAN;
    for (const field *fd = f->fields; fd < f->fields + f->n_fields; fd++) {
        float *values = row + fd->at.offset;
        if (fd->kind == FIELD_GRID || fd->kind == FIELD_SPIKED)
            fill_grid(values, fd->at.width, random);
        else if (fd->kind == FIELD_ANGLES)
            fill_angles(values, fd->at.width / 2, random);
        else if (fd->kind == FIELD_DISTANCES)
            for (int i = 0; i < fd->at.width; i++)
                values[i] = i == fd->at.width / 2 ? 0 : (float)(random_below(random, 21) - 10);
        else if (fd->kind != FIELD_OUTPUT)
            for (int i = 0; i < fd->at.width; i++)
                values[i] = random_bell(random);
        if (fd->kind == FIELD_SPIKED)
            add_spikes(values, fd->at.width, random);
    }
}
