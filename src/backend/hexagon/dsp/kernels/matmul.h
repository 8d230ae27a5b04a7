/* Matmul and the gated product on HVX. A lane is a row of the matrix, so no sum runs across a vector. */
#ifndef HEXAGON_MATMUL_H
#define HEXAGON_MATMUL_H

#include "floats.h"

/* Work is dealt out in units: one panel, or for a gated product the same panel of each of its matrices. */
typedef struct unit {
    int part, panel;
} unit;

static int unit_panels(const context *c) {
    return c->op->kind == DSP_GLU ? c->op->matmul.n_parts : 1;
}

static int count_units(const context *c) {
    const dsp_matmul *o = &c->op->matmul;
    int count = 0;
    for (int i = 0; i < o->n_parts; i += unit_panels(c))
        count += DIV_UP(o->parts[i].rows, LANES);
    return count;
}

static unit find_unit(const context *c, int index) {
    unit u = {0, index};
    for (int panels; u.panel >= (panels = DIV_UP(c->op->matmul.parts[u.part].rows, LANES)); u.part++)
        u.panel -= panels;
    return u;
}

static const vec *panel_of(const context *c, int part, int panel) {
    const dsp_matrix *m = &c->op->matmul.parts[part];
    return (const vec *)(c->buffer + m->at + panel * m->panel_bytes);
}

static void prepare_input(const context *c, int row, vec *out) {
    const dsp_matmul *o = &c->op->matmul;
    check_size(c, row, sum_of_squares(row_of(c, o->in, row), o->in.width));
    out[slices_up(o->in.width) / LANES - 1] = Q6_V_vzero();
    copy_normed(out, row_of(c, o->in, row), o->in.width, o->norm, place(c, o->norm), o->eps);
}

/* Everything after the products `y`, of which there is one for each of the unit's panels. */
static void finish_unit(const context *c, unit u, int row, vec *y) {
    const dsp_matmul *o = &c->op->matmul;
    const int first = u.panel * LANES, count = o->parts[u.part].rows - first;
    for (int i = 0; i < unit_panels(c); i++)
        if (o->parts[u.part + i].bias)
            y[i] = f_add(y[i], ((const vec *)place(c, o->parts[u.part + i].bias))[u.panel]);
    vec result = y[0];
    if (c->op->kind == DSP_GLU) {
        const vec up = o->n_parts == 2 ? y[1] : load(row_of(c, o->factor, row) + first, count);
        result = f_multiply(f_activate(result, o->activation == DSP_GELU), up);
    }
    if (o->softcap > 0) {
        const vec not_finite = f_abs(result) >= splat(SOUND_LIMIT); /* must not be capped out of sight */
        const vec share = f_sigmoid(f_scale(result, 2 / o->softcap));
        result = f_add_product(splat(-o->softcap), share, splat(2 * o->softcap)) | not_finite;
    }
    float *out = row_of(c, o->outs[u.part], row) + first;
    store(out, o->accumulate ? f_add(load(out, count), result) : result, count);
}

/* Columns 2 * pair and the next, from slices of floats. */
INLINE void float_columns(int form, const vec *slices, int pair, vec *even, vec *odd) {
    if (form == FORM_F16) {
        f_widen(slices[pair], even, odd);
    } else if (form == FORM_BF16) {
        *even = Q6_Vw_vasl_VwR(slices[pair], 16);
        *odd = slices[pair] & ~0xFFFF;
    } else {
        *even = slices[2 * pair];
        *odd = slices[2 * pair + 1];
    }
}

/* `x` is in whole vectors, and has an even number of floats or a zero after them. */
static vec dot_floats(int form, const vec *slices, const float *x, int columns) {
#ifdef DOT_HALVES
    if (form == FORM_F16)
        return DOT_HALVES(slices, (const vec *)x, columns);
#endif
    vec sums[2] = {Q6_V_vzero(), Q6_V_vzero()};
    for (int pair = 0; 2 * pair < columns; pair++) {
        vec even, odd;
        float_columns(form, slices, pair, &even, &odd);
        sums[0] = f_add_product(sums[0], even, splat(x[2 * pair]));
        sums[1] = f_add_product(sums[1], odd, splat(x[2 * pair + 1]));
    }
    return f_add(sums[0], sums[1]);
}

static void quantise_block(vec x, input_block *block) {
    const float top = first_float(highest_word(f_abs(x)));
    block->scale = top * (1.0f / 127);
    vec codes = f_to_int(f_scale(x, top > 1e-30f ? 127 / top : 0));
    codes = Q6_Vh_vpack_VwVw_sat(codes, codes);
    const union {
        vec v;
        int32_t quads[LANES];
    } packed = {Q6_Vb_vpack_VhVh_sat(codes, codes)}, sums = {Q6_Vw_vrmpy_VubVb(Q6_Vb_vsplat_R(1), packed.v)};
    block->sums[0] = block->sums[1] = 0;
    for (int i = 0; i < 8; i++) {
        block->quads[i] = packed.quads[i];
        block->sums[i / 4] += sums.quads[i];
    }
    block->sums[2] = block->sums[0] + block->sums[1];
}

/* Returns what dot_panel's result is to be multiplied by, besides the unit. A NaN in the row shows there. */
static float quantise_row(const vec *x, int n_blocks, input_block *blocks) {
    float sum = 1e-25f;
    for (int b = 0; b < n_blocks; b++) {
        quantise_block(x[b], &blocks[b]);
        sum += blocks[b].scale;
    }
    sum *= 1.001f; /* so that no rounding takes the shares past 1 */
    const float to_share = 0x1p30f / sum;
    for (input_block *block = blocks; block < blocks + n_blocks; block++) {
        block->share = (int32_t)(2 * (block->scale * to_share) + 0.5f);
        for (int i = 0; i < 3; i++)
            block->offsets[i] = (int32_t)(((int64_t)block->sums[i] * block->share + 2048) >> 12);
    }
    return sum * 0x1p-19f;
}

typedef struct product {
    const context *c;
    int first_row, n_rows, n_blocks, n_units, units_in_task;
    bool quantised;
    vec *floats;         /* [INPUT_ROWS][n_blocks] */
    input_block *blocks; /* likewise */
    float *factors;
} product;

static void prepare_task(const void *job, int row, int worker) {
    (void)worker;
    const product *p = job;
    vec *x = p->floats + row * p->n_blocks;
    prepare_input(p->c, p->first_row + row, x);
    if (p->quantised)
        p->factors[row] = quantise_row(x, p->n_blocks, p->blocks + row * p->n_blocks);
}

static vec multiply_panel(const product *p, int part, int index, int row) {
    const dsp_matrix *m = &p->c->op->matmul.parts[part];
    const vec *panel = panel_of(p->c, part, index);
    if (m->form >= FORM_F16)
        return dot_floats(m->form, panel + 1, (const float *)(p->floats + row * p->n_blocks),
                          p->c->op->matmul.in.width);
    const vec sum =
        dot_panel(m, panel, p->n_blocks / 2, place(p->c, m->table), p->blocks + row * p->n_blocks);
    return f_multiply(f_scale(f_from_int(sum), p->factors[row]), panel[0]);
}

static void prefetch_unit(const context *c, unit u) {
    for (int part = u.part; part < u.part + unit_panels(c); part++)
        prefetch(panel_of(c, part, u.panel), c->op->matmul.parts[part].panel_bytes);
}

static void multiply_task(const void *job, int task, int worker) {
    (void)worker;
    const product *p = job;
    const int first = task * p->units_in_task, end = MIN(first + p->units_in_task, p->n_units);
    prefetch_unit(p->c, find_unit(p->c, first));
    for (int index = first; index < end; index++) {
        const unit u = find_unit(p->c, index);
        if (index + 1 < end)
            prefetch_unit(p->c, find_unit(p->c, index + 1));
        for (int row = 0; row < p->n_rows; row++) {
            vec y[2];
            for (int i = 0; i < unit_panels(p->c); i++)
                y[i] = multiply_panel(p, u.part + i, u.panel, row);
            finish_unit(p->c, u, p->first_row + row, y);
        }
    }
}

static void matmul(const context *c) {
    const dsp_matmul *o = &c->op->matmul;
    float factors[INPUT_ROWS];
    product p = {c, .n_blocks = slices_up(o->in.width) / LANES, .n_units = count_units(c),
                 .factors = factors};
    p.units_in_task = DIV_UP(p.n_units, 3 * MAX_WORKERS);
    p.floats = place(c, c->program->shared);
    p.blocks = (input_block *)(p.floats + INPUT_ROWS * p.n_blocks);
    for (int i = 0; i < o->n_parts; i++)
        p.quantised |= o->parts[i].form < FORM_F16;
    for (; p.first_row < c->n_rows; p.first_row += INPUT_ROWS) {
        p.n_rows = MIN(INPUT_ROWS, c->n_rows - p.first_row);
        workers_run(prepare_task, &p, p.n_rows);
        workers_run(multiply_task, &p, DIV_UP(p.n_units, p.units_in_task));
    }
}

#endif
