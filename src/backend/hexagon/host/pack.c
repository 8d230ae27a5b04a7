#include "backend/hexagon/host/pack.h"

#include "base/half.h"
#include "base/util.h"

#include <math.h>
#include <stdatomic.h>

#define SHAPE(name, ...) [name] = {__VA_ARGS__},
static const form_shape shapes[] = {QUANTISED_FORMS(SHAPE)};

enum { TABLE_ZERO = 128 };

static int form_of(const tensor_type *type) {
    if (!type->split)
        return type->id == TYPE_F16 ? FORM_F16 : type->id == TYPE_BF16 ? FORM_BF16 : FORM_F32;
    const int codes = type->id == TYPE_MXFP4 ? CODES_TABLE_POWERS : type->levels ? CODES_TABLE : CODES_PLAIN;
    const form_shape *f = shapes;
    while (f->bits != type->code_bits || f->offsets != type->has_min || f->codes != codes ||
           (f->sub_bits > 0) != (type->block_len > type->group_len))
        f++;
    return (int)(f - shapes);
}

dsp_matrix pack_describe(const matrix *m) {
    const tensor_type *type = m->type;
    dsp_matrix d = {.rows = m->rows, .form = form_of(type), .zero = type->levels ? TABLE_ZERO : type->zero};
    d.block_slices = type->split ? block_slices(shapes[d.form]) : 1;
    d.block_bytes = type->split ? slice_start(shapes[d.form], d.block_slices) * VECTOR_BYTES
                                : SLICE_COLUMNS * LANES * type->block_bytes;
    d.panel_stride = VECTOR_BYTES + DIV_UP(m->cols, d.block_slices * SLICE_COLUMNS) * d.block_bytes;
    d.level_bits = type->levels ? 0 : type->code_bits - (type->zero > 0);
    for (int code = 0; type->levels && code < 16; code++)
        while (MAX(type->levels[code], -type->levels[code]) >= 1 << d.level_bits)
            d.level_bits++;
    return d;
}

size_t pack_bytes(const matrix *m) {
    return m->data ? (size_t)DIV_UP(m->rows, LANES) * (size_t)pack_describe(m).panel_stride : 0;
}

void pack_table(const tensor_type *type, uint16_t *table) {
    for (int code = 0; code < 16; code++)
        table[code] = (uint16_t)(type->levels[code] + TABLE_ZERO);
}

/* In what follows, `lane` is a row's word of its panel's first vector. */
static void pack_float_row(const matrix *m, int row, uint32_t *lane) {
    const int size = m->type->block_bytes;
    const uint8_t *data = matrix_row(m, row);
    float top = m->type->id == TYPE_F16 ? LEAST_F16_UNIT : 0x1p-100f, values[SLICE_COLUMNS];
    for (int first = 0; first < m->cols; first += SLICE_COLUMNS) {
        const int count = MIN(SLICE_COLUMNS, m->cols - first);
        type_decode(m->type, data + first * size, values, (size_t)count);
        for (int i = 0; i < count; i++)
            top = isnan(values[i]) ? INFINITY : MAX(top, fabsf(values[i]));
    }
    lane[0] = (float_bits(top) + 0x7FFFFF) & 0x7F800000; /* up to a power of two */
    for (int at = 0; at < m->cols * size; at += 4)
        memcpy(&lane[LANES * (1 + at / 4)], data + at, (size_t)MIN(4, m->cols * size - at));
}

/* The least e for which the DSP takes a scale to be below 2^e. See dsp/quads.h. */
static int exponent_of(form_shape f, float scale) {
    enum { OF_SUBNORMALS = -13, OF_ZERO = -28 };
    const int exponent = scale == 0 ? OF_ZERO : ilogbf(scale) + 1;
    return f.sub_bits || f.codes == CODES_TABLE_POWERS ? exponent : MAX(exponent, OF_SUBNORMALS);
}

/* A power of two that bounds the block's weights whatever its codes are, or infinity. */
static float block_reach(form_shape f, int level_bits, const block_parts *p) {
    if (!isfinite(p->d + p->dmin))
        return INFINITY;
    const int span = exponent_of(f, p->d) + level_bits;
    return ldexpf(1, f.sub_bits + (f.offsets ? MAX(span, exponent_of(f, p->dmin)) + 1 : span));
}

static void put_quad(uint32_t *slice, form_shape f, int quad, const uint8_t *codes) {
    const uint32_t word =
        codes[0] | (uint32_t)codes[2] << 8 | (uint32_t)codes[1] << 16 | (uint32_t)codes[3] << 24;
    const int low = low_bits(f), extra = f.bits - low;
    slice[quad * low / 8 * LANES] |= (word & 0x01010101U * ((1U << low) - 1)) << quad * low % 8;
    if (extra)
        slice[(2 * low + quad * extra / 8) * LANES] |= (word >> low & 0x01010101U * ((1U << extra) - 1))
                                                       << quad * extra % 8;
}

/* Those of group `g` of the file's block, which is `group` of the slice. */
static void put_scales(uint32_t *scales, form_shape f, int group, const block_parts *p, int g) {
    if (f.sub_bits) {
        const uint32_t mask = (1U << (f.sub_bits + !f.offsets)) - 1;
        scales[0] |= ((uint32_t)p->scale[g] & mask) << field_start(f, group, false);
        if (f.offsets)
            scales[0] |= (uint32_t)p->min[g] << field_start(f, group, true);
        return;
    }
    const uint32_t scale =
        f.codes == CODES_TABLE_POWERS ? (uint32_t)(ilogbf(p->d) + 128) : float_to_half(p->d);
    scales[0] |= scale << 16 * group;
    if (f.offsets)
        scales[LANES] |= (uint32_t)float_to_half(p->dmin) << 16 * group;
}

static void pack_quantised_row(const matrix *m, const dsp_matrix *d, int row, uint32_t *lane) {
    const tensor_type *type = m->type;
    const form_shape f = shapes[d->form];
    const int block_columns = d->block_slices * SLICE_COLUMNS;
    float unit = 0;
    block_parts p;
    for (int first = 0; first < m->cols; first += type->block_len) {
        type->split(matrix_row(m, row) + type_bytes(type, (size_t)first), &p);
        const float reach = block_reach(f, d->level_bits, &p);
        unit = MAX(unit, reach);
        uint32_t *block = lane + LANES + first / block_columns * (d->block_bytes / 4);
        if (f.sub_bits)
            block[0] = float_to_half(p.d) | (uint32_t)float_to_half(-p.dmin) << 16;
        for (int g = 0, at = 0; at < type->block_len; g++, at += type->group_len) {
            const int column = (first + at) % SLICE_COLUMNS;
            uint32_t *slice = block + slice_start(f, at / SLICE_COLUMNS) * LANES;
            for (int i = 0; i < type->group_len; i += 4)
                put_quad(slice, f, (column + i) / 4, p.code + at + i);
            put_scales(slice + 2 * f.bits * LANES, f, column / type->group_len, &p, g);
        }
    }
    lane[0] = float_bits(unit);
}

typedef struct packing {
    const matrix *m;
    dsp_matrix d;
    uint8_t *packed;
    atomic_bool damaged;
} packing;

static void pack_panel(void *context, int panel, int thread) {
    (void)thread;
    packing *job = context;
    uint32_t *lane = (uint32_t *)(job->packed + (size_t)panel * (size_t)job->d.panel_stride);
    for (int row = panel * LANES; row < MIN(job->m->rows, (panel + 1) * LANES); row++, lane++) {
        if (job->m->type->split)
            pack_quantised_row(job->m, &job->d, row, lane);
        else
            pack_float_row(job->m, row, lane);
        if (isinf(float_from_bits(lane[0])))
            job->damaged = true;
    }
}

bool pack_matrix(thread_pool *pool, const matrix *m, const dsp_matrix *d, uint8_t *buffer) {
    packing job = {.m = m, .d = *d};
    job.packed = buffer + d->at;
    pool_run(pool, pack_panel, &job, DIV_UP(m->rows, LANES));
    matrix_release(m);
    return !job.damaged;
}
