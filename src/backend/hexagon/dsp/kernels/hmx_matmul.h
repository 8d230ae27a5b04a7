/* Matmul and the gated product on HMX. The inputs stay in VTCM while the weights pass through in batches, in
 * four stages that all work at once:
 *
 *     DMA: packed weights in | workers: expand | HMX: multiply | workers: finish the results
 *
 * Results are halves, so weights are scaled to at most 2^WEIGHT_BITS and each input row to a sum of sizes of
 * at most 2^(15 - WEIGHT_BITS). No product can then overflow, however large a model's activations are. */
#ifndef HEXAGON_HMX_MATMUL_H
#define HEXAGON_HMX_MATMUL_H

#include "expand.h"

enum { MOST_BATCH_PANELS = 16, EXPANDED_IN_TASK = 64 /* tiles */ };

typedef struct tiled_product {
    const context *c;
    int depth, n_units, batch_units, panel_tasks;
    int first_row, n_rows, row_tiles;
    int phase;       /* the batch being expanded */
    unit_run run;    /* its packed weights */
    vec *packed[2];  /* or NULL, if they come through the cache */
    vec *inputs;     /* [row tile][depth] */
    vec *weights[2]; /* [panel][depth] */
    vec *results[2]; /* [panel][row tile] */
    float *factors;  /* [row]: the power of two that undoes its scaling */
} tiled_product;

/* The rows' units of each panel, from its expansion until its results are finished. */
static vec panel_units[3][MOST_BATCH_PANELS];

/* Copies a weighted row, and returns what it is still to be multiplied by. */
INLINE float measure_input(const tiled_product *p, int row, const vec *weights, vec *out) {
    const dsp_matmul *o = &p->c->op->matmul;
    const float *x = row_of(p->c, o->in, p->first_row + row);
    const int width = o->in.width;
    four squares = four_of(Q6_V_vzero()), sizes = squares;
    for (int first = 0; first < width; first += FOUR_LANES, out += 4) {
        four v = weighted_input(x, weights, first, width, &squares);
        scatter4(out, 1, v);
        EACH(i) v.v[i] = f_abs(v.v[i]);
        sizes = f4_add(sizes, v);
    }
    const float sum = total4(sizes), sum_of_squares = weights ? total4(squares) : 0;
    check_size(p->c, p->first_row + row, sum + sum_of_squares);
    const float norm = weights ? rms_factor(sum_of_squares, width, o->eps) : 1;
    const float power = float_from_bits(float_bits(sum * norm + 1e-25f) & 0x7F800000); /* above half of it */
    p->factors[row] = power * 0x1p-14f;
    return norm * (0x1p14f / (1 << WEIGHT_BITS)) / power;
}

static void input_task(void *job, int pair, int worker) {
    const tiled_product *p = job;
    const dsp_matmul *o = &p->c->op->matmul;
    const int depth = p->depth, count = MIN(2, p->n_rows - 2 * pair);
    const vec *weights = place(p->c, o->norm);
    vec *out = p->inputs + pair / TILE_VECTORS * depth * TILE_VECTORS + pair % TILE_VECTORS;
    vec *even = private_of(p->c, worker), *odd = count == 2 ? even + fours_up(o->in.width) / LANES : even;
    float scales[2] = {0, 0};
    for (int i = 0; i < count; i++)
        prefetch(row_of(p->c, o->in, p->first_row + 2 * pair + i), o->in.width * sizeof(float));
    for (int i = 0; i < count; i++) /* the loop is compiled for each case */
        scales[i] = weights ? measure_input(p, 2 * pair + i, weights, i ? odd : even)
                            : measure_input(p, 2 * pair + i, NULL, i ? odd : even);
    for (int t = 0; count <= 0 && t < depth; t++)
        out[t * TILE_VECTORS] = Q6_V_vzero();
    const vec even_scale = splat(scales[0]), odd_scale = splat(scales[1]);
    for (int left = count > 0 ? depth : 0; left > 0;
         left -= 4, even += 4, odd += 4, out += 4 * TILE_VECTORS) {
        const four halves = f4_narrow(gather4(even, 1), even_scale, gather4(odd, 1), odd_scale);
        EACH(i) if (i < 2 || left > 2) out[i * TILE_VECTORS] = halves.v[i];
    }
}

INLINE int units_in_batch(const tiled_product *p, int batch) {
    return batch < 0 ? 0 : MAX(0, MIN(p->batch_units, p->n_units - batch * p->batch_units));
}

static void expand_piece(const tiled_product *p, int slot, int piece) {
    const int second = slot & (unit_panels(p->c) - 1), first = piece * EXPANDED_IN_TASK;
    const unit u = find_unit(p->c, p->run.first + (slot >> (unit_panels(p->c) - 1)));
    const dsp_matrix *m = &p->c->op->matmul.parts[u.part + second];
    const vec *panel = panel_in(p->c, &p->run, u.part + second, u.panel);
    const int tile_bits = m->block_slices == 1 ? 1 : 3; /* a block has 2 tiles, or 8 */
    const int count = MIN(EXPANDED_IN_TASK, p->depth - first) >> tile_bits;
    const uint8_t *blocks = (const uint8_t *)(panel + 1) + (first >> tile_bits) * m->block_bytes;
    if (!p->packed[0])
        prefetch(blocks, count * m->block_bytes);
    if (piece == 0)
        panel_units[p->phase % 3][slot] = panel[0];
    expand(p->c, m, panel[0], (const vec *)blocks, count,
           p->weights[p->phase % 2] + (slot * p->depth + first) * TILE_VECTORS);
}

/* One panel's results, from some row on. */
typedef struct panel_results {
    const vec *halves, *bias;
    vec exponents; /* of its units, without their bias */
} panel_results;

/* A row's factor times each unit: both are powers of two. */
INLINE vec result_scale(const panel_results *r, float factor) {
    return Q6_Vw_vmax_VwVw(Q6_Vw_vadd_VwVw_sat(r->exponents, splat(factor)), Q6_V_vzero());
}

INLINE four scaled_results(const panel_results *r, int row, const float *factors) {
    four scales;
    EACH(i) scales.v[i] = result_scale(r, factors[row + i]);
    const four y = f4_widen(r->halves[row / 2], r->halves[row / 2 + 1]);
    return r->bias ? f4_add_product(four_of(*r->bias), y, scales) : f4_multiply(y, scales);
}

INLINE four load_rows(const float *x, int stride) {
    four r;
    EACH(i) r.v[i] = *(const loose_vec *)(x + i * stride);
    return r;
}

/* What finish_unit does, for a whole panel without a cap, and four rows at a time. */
INLINE void finish_rows(const tiled_product *p, unit u, const panel_results *panels, int first, int end,
                        bool gated) {
    const dsp_matmul *o = &p->c->op->matmul;
    const panel_results own = panels[0], up = panels[gated];
    const float *factors = p->factors,
                *factor = row_of(p->c, o->factor, p->first_row + first) + u.panel * LANES;
    float *out = row_of(p->c, o->outs[u.part], p->first_row + first) + u.panel * LANES;
    const int stride = o->outs[u.part].stride, factor_stride = o->factor.stride;
    const gate g = gated ? gate_of(p->c, &o->gate) : (gate){0};
    const bool accumulates = o->accumulate, has_up = o->n_parts == 2;
    for (unsigned row = first; row < (unsigned)end;
         row += 4, out += 4 * stride, factor += 4 * factor_stride) {
        four y = scaled_results(&own, row, factors);
        if (gated) {
            y = f4_activate(&g, y);
            y = f4_multiply(y, has_up ? scaled_results(&up, row, factors) : load_rows(factor, factor_stride));
        } else if (accumulates) {
            y = f4_add(y, load_rows(out, stride));
        }
        EACH(i) * (loose_vec *)(out + i * stride) = y.v[i];
    }
}

static __attribute__((noinline)) void finish_plain_rows(const tiled_product *p, unit u,
                                                        const panel_results *panels, int first, int end) {
    finish_rows(p, u, panels, first, end, false);
}

static __attribute__((noinline)) void finish_gated_rows(const tiled_product *p, unit u,
                                                        const panel_results *panels, int first, int end) {
    finish_rows(p, u, panels, first, end, true);
}

static void finish_tile(const tiled_product *p, int batch, int slot, int tile) {
    const context *c = p->c;
    const dsp_matmul *o = &c->op->matmul;
    const unit u = find_unit(c, batch * p->batch_units + slot);
    const int n = unit_panels(c), first = tile * LANES, end = MIN(p->n_rows, first + LANES);
    panel_results panels[2];
    for (int i = 0; i < 2; i++) {
        const int panel = slot * n + MIN(i, n - 1);
        const vec *bias = place(c, o->parts[u.part + MIN(i, n - 1)].bias);
        panels[i].halves = p->results[batch % 2] + panel * p->row_tiles * TILE_VECTORS;
        panels[i].bias = bias ? bias + u.panel : NULL;
        panels[i].exponents = panel_units[batch % 3][panel] - (127 << 23);
    }
    const bool whole = (u.panel + 1) * LANES <= o->parts[u.part].rows && !(o->softcap > 0);
    const int rest = whole ? end & ~3 : first;
    (c->op->kind == DSP_GLU ? finish_gated_rows : finish_plain_rows)(p, u, panels, first, rest);
    for (int row = rest; row < end; row++) {
        vec y[2], pair[2];
        for (int i = 0; i < n; i++) {
            f_widen(panels[i].halves[row / 2], &pair[0], &pair[1]);
            y[i] = f_multiply(pair[row % 2], result_scale(&panels[i], p->factors[row]));
        }
        finish_unit(c, u, p->first_row + row, y);
    }
}

static void finish_batch(const tiled_product *p, int batch, int tile) {
    const dsp_matmul *o = &p->c->op->matmul;
    const unit u = find_unit(p->c, batch * p->batch_units);
    const dsp_operand read = o->accumulate ? o->outs[u.part] : o->factor;
    if (read.width)
        prefetch_rows(row_of(p->c, read, p->first_row + tile * LANES) + u.panel * LANES,
                      MIN(units_in_batch(p, batch) * LANES, read.width - u.panel * LANES) * sizeof(float),
                      read.stride * sizeof(float), MIN(LANES, p->n_rows - tile * LANES));
    for (int slot = 0; slot < units_in_batch(p, batch); slot++)
        finish_tile(p, batch, slot, tile);
}

/* Tasks: each tile of rows of an earlier batch, and then each piece of each panel. */
static void phase_task(void *job, int task, int worker) {
    (void)worker;
    const tiled_product *p = job;
    const unsigned piece = task - p->row_tiles;
    if (task < p->row_tiles && units_in_batch(p, p->phase - 2))
        finish_batch(p, p->phase - 2, task);
    else if (task >= p->row_tiles)
        expand_piece(p, piece / p->panel_tasks, piece % p->panel_tasks);
}

static void multiply_batch(const tiled_product *p, int batch) {
    const int depth = p->depth, row_tiles = p->row_tiles, run = depth * TILE_VECTORS;
    const vec *weights = p->weights[batch & 1], *inputs = p->inputs;
    vec *results = p->results[batch & 1];
    for (int left = units_in_batch(p, batch) * unit_panels(p->c); left > 0; left--, weights += run)
        for (int tile = 0; tile < row_tiles; tile++, results += TILE_VECTORS)
            hmx_product(results, inputs + tile * run, weights, depth);
}

static unit_run fetch_batch(const tiled_product *p, int batch, transfer *t) {
    const int first = batch * p->batch_units;
    return fetch_units(p->c, first, first + units_in_batch(p, batch), t, p->packed[batch % 2]);
}

static void multiply_rows(tiled_product *p) {
    transfer t;
    unit_run next = fetch_batch(p, 0, &t);
    workers_run(input_task, p, p->row_tiles * TILE_VECTORS);
    for (int phase = 0, end = DIV_UP(p->n_units, p->batch_units) + 2; phase < end; phase++) {
        if (p->packed[0] && next.bytes)
            transfer_wait();
        p->phase = phase;
        p->run = next;
        next = fetch_batch(p, phase + 1, &t);
        workers_begin(phase_task, p,
                      p->row_tiles + units_in_batch(p, phase) * unit_panels(p->c) * p->panel_tasks);
        multiply_batch(p, phase - 1);
        workers_finish();
    }
}

/* Every pass over the rows expands all the weights again, so it takes the fewest that leave room for batches.
 * Returns the most row tiles in a pass, or 0. */
static int lay_out_product(tiled_product *p, bool by_dma) {
    const resources *held = &p->c->held;
    const int room = (int)(held->vtcm_bytes / TILE_BYTES) - TILE_FREE, n = unit_panels(p->c);
    const int all_tiles = DIV_UP(MIN(p->c->n_rows, HMX_ROWS), LANES);
    const int packed_tiles = by_dma ? DIV_UP((int)largest_unit_bytes(p->c), TILE_BYTES) : 0;
    int row_tiles = 0;
    for (int passes = 1; passes <= all_tiles && !row_tiles; passes++) {
        const int tiles = DIV_UP(all_tiles, passes), each = 2 * (packed_tiles + n * (p->depth + tiles));
        /* Long batches cost less to hand over, and short ones leave HMX idle for less at the two ends. */
        const int most = (tiles < 8 ? MOST_BATCH_PANELS : MOST_BATCH_PANELS / 2) / n;
        p->batch_units = MIN(most, (room - tiles * p->depth) / each);
        row_tiles = p->batch_units > 0 ? tiles : 0;
    }
    p->inputs = vtcm_tile(held, TILE_FREE);
    for (int i = 0, at = TILE_FREE + row_tiles * p->depth; row_tiles && i < 2; i++) {
        p->packed[i] = by_dma ? vtcm_tile(held, at) : NULL;
        p->weights[i] = vtcm_tile(held, at += p->batch_units * packed_tiles);
        p->results[i] = vtcm_tile(held, at += p->batch_units * n * p->depth);
        at += p->batch_units * n * row_tiles;
    }
    return row_tiles;
}

/* False if the rows are too long for this VTCM. */
static bool hmx_matmul(const context *c) {
    tiled_product p = {c, slices_up(c->op->matmul.in.width) / LANES, count_units(c),
                       .factors = place(c, c->program->shared)};
    p.panel_tasks = DIV_UP(p.depth, EXPANDED_IN_TASK);
    int most_rows = c->held.features & FEATURE_DMA ? lay_out_product(&p, true) * LANES : 0;
    if (!most_rows)
        most_rows = lay_out_product(&p, false) * LANES;
    for (; most_rows > 0 && p.first_row < c->n_rows; p.first_row += most_rows) {
        p.n_rows = MIN(most_rows, c->n_rows - p.first_row);
        p.row_tiles = DIV_UP(p.n_rows, LANES);
        multiply_rows(&p);
    }
    return most_rows > 0;
}

#endif
