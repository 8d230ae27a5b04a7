#include "backend/hexagon/host/pack.h"

#include "base/half.h"
#include "base/util.h"

#include <math.h>

#define SHAPE(name, ...) [name] = {__VA_ARGS__},
static const form_shape shapes[] = {QUANTISED_FORMS(SHAPE)};

enum { TABLE_ZERO = 128 };

static int form_of(const tensor_type *type) {
    if (!type->split)
        return type->id == TYPE_F16 ? FORM_F16 : type->id == TYPE_BF16 ? FORM_BF16 : FORM_F32;
    int form = 0;
    while (shapes[form].bits < type->code_bits || shapes[form].groups * type->group_len != SLICE_COLUMNS ||
           shapes[form].offsets != type->has_min || shapes[form].table != (type->levels != NULL))
        form++;
    return form;
}

dsp_matrix pack_describe(const matrix *m) {
    const tensor_type *type = m->type;
    dsp_matrix d = {.rows = m->rows, .form = form_of(type), .zero = type->levels ? TABLE_ZERO : type->zero};
    d.slice_bytes = type->split ? slice_vectors(shapes[d.form]) * VECTOR_BYTES
                                : SLICE_COLUMNS * LANES * type->block_bytes;
    d.panel_bytes = VECTOR_BYTES + DIV_UP(m->cols, SLICE_COLUMNS) * d.slice_bytes;
    d.level_bits = type->levels ? 0 : type->code_bits - (type->zero > 0);
    for (int code = 0; type->levels && code < 16; code++)
        while (MAX(type->levels[code], -type->levels[code]) >= 1 << d.level_bits)
            d.level_bits++;
    return d;
}

size_t pack_bytes(const matrix *m) {
    return m->data ? (size_t)DIV_UP(m->rows, LANES) * (size_t)pack_describe(m).panel_bytes : 0;
}

void pack_table(const tensor_type *type, uint16_t *table) {
    for (int code = 0; code < 16; code++)
        table[code] = (uint16_t)(type->levels[code] + TABLE_ZERO);
}

/* In what follows, `lane` is a row's word of its panel's first vector. */
static void pack_float_row(const matrix *m, int row, uint32_t *lane) {
    const int size = m->type->block_bytes;
    const uint8_t *data = matrix_row(m, row);
    float top = 0x1p-100f, values[SLICE_COLUMNS];
    for (int first = 0; first < m->cols; first += SLICE_COLUMNS) {
        const int count = MIN(SLICE_COLUMNS, m->cols - first);
        type_decode(m->type, data + first * size, values, (size_t)count);
        for (int i = 0; i < count; i++)
            top = MAX(top, fabsf(values[i]));
    }
    lane[0] = (float_bits(top) + 0x7FFFFF) & 0x7F800000; /* up to a power of two */
    for (int at = 0; at < m->cols * size; at += 4)
        memcpy(&lane[LANES * (1 + at / 4)], data + at, (size_t)MIN(4, m->cols * size - at));
}

/* A NaN or an infinity among the scales becomes the unit, and so shows in the results. */
static float row_unit(const matrix *m, int row, float levels) {
    const tensor_type *type = m->type;
    float unit = 0;
    block_parts p;
    for (int b = 0; b < m->cols / type->block_len; b++) {
        type->split(matrix_row(m, row) + b * type->block_bytes, &p);
        if (!isfinite(p.d + p.dmin))
            return NAN;
        for (int g = 0; g < type->block_len / type->group_len; g++) {
            const float span = p.d * (float)p.scale[g] * levels, offset = -p.dmin * (float)p.min[g];
            const float reach = MAX(fabsf(span), fabsf(span + offset));
            unit = MAX(unit, MAX(reach, fabsf(offset)));
        }
    }
    return unit * (32768.0f / 32767);
}

static void put_q15(uint32_t *first_vector, int group, float share) {
    const float scaled = share * 32768;
    const int value = fabsf(scaled) < 32767.5f ? (int)(scaled + (scaled < 0 ? -0.5f : 0.5f)) : 0;
    first_vector[group / 2 * LANES] |= (uint32_t)(uint16_t)value << group % 2 * 16;
}

static void put_quad(uint32_t *slice, int bits, int quad, const uint8_t *codes) {
    uint32_t word;
    memcpy(&word, codes, sizeof word);
    if (bits == 8) {
        slice[quad * LANES] = word;
        return;
    }
    slice[quad / 2 * LANES] |= (word & 0x0F0F0F0F) << quad % 2 * 4;
    const int bit = quad * (bits - 4);
    if (bits > 4)
        slice[(8 + bit / 8) * LANES] |= (word >> 4 & 0x03030303) << bit % 8;
}

static void pack_quantised_row(const matrix *m, const dsp_matrix *d, int row, uint32_t *lane) {
    const tensor_type *type = m->type;
    const form_shape f = shapes[d->form];
    const float levels = (float)(1 << d->level_bits), unit = row_unit(m, row, levels);
    lane[0] = float_bits(unit);
    block_parts p;
    for (int first = 0; first < m->cols && unit > 0; first += type->block_len) {
        type->split(matrix_row(m, row) + type_bytes(type, (size_t)first), &p);
        for (int g = 0, at = 0; at < type->block_len; g++, at += type->group_len) {
            const int column = (first + at) % SLICE_COLUMNS, group = column * f.groups / SLICE_COLUMNS;
            uint32_t *slice = lane + LANES + (first + at) / SLICE_COLUMNS * (d->slice_bytes / 4);
            for (int i = 0; i < type->group_len; i += 4)
                put_quad(slice, f.bits, (column + i) / 4, p.code + at + i);
            put_q15(slice + 2 * f.bits * LANES, group, p.d * (float)p.scale[g] * levels / unit);
            if (f.offsets)
                put_q15(slice + (2 * f.bits + f.groups / 2) * LANES, group, -p.dmin * (float)p.min[g] / unit);
        }
    }
}

typedef struct packing {
    const matrix *m;
    dsp_matrix d;
    uint8_t *packed;
} packing;

static void pack_panel(void *context, int panel, int thread) {
    (void)thread;
    const packing *job = context;
    uint32_t *lane = (uint32_t *)(job->packed + (size_t)panel * (size_t)job->d.panel_bytes);
    for (int row = panel * LANES; row < MIN(job->m->rows, (panel + 1) * LANES); row++, lane++) {
        if (job->m->type->split)
            pack_quantised_row(job->m, &job->d, row, lane);
        else
            pack_float_row(job->m, row, lane);
    }
}

void pack_matrix(thread_pool *pool, const matrix *m, uint8_t *packed) {
    pool_run(pool, pack_panel, &(packing){m, pack_describe(m), packed}, DIV_UP(m->rows, LANES));
    matrix_release(m);
}
