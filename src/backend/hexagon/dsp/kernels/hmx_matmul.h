/* Matmul and the gated product on HMX. The inputs stay in VTCM while the weights pass through in batches:
 * as the caller multiplies one batch, the workers expand the next and finish the results of the last.
 *
 * Results are halves, so weights are scaled to at most 2^5 and each input row to a sum of sizes of at most
 * 2^10. No product can then overflow, however large a model's activations are. */
#ifndef HEXAGON_HMX_MATMUL_H
#define HEXAGON_HMX_MATMUL_H

#include "expand.h"

/* A worker expands one stage of packed blocks while DMA fills its other. */
enum { STAGE_TILES = 4, STAGE_BYTES = STAGE_TILES * TILE_BYTES, MOST_BATCH_UNITS = 16 };

typedef struct tiled_product {
    const context *c;
    int depth, n_units, batch_units;
    int first_row, n_rows, row_tiles;
    int phase; /* the batch being expanded */
    vec *stages;
    vec *inputs;     /* [row tile][depth] */
    vec *weights[2]; /* [panel][depth] */
    vec *results[2]; /* [panel][row tile] */
    float *factors;  /* [row]: what undoes its scaling */
} tiled_product;

/* Returns what undoes the scaling, and the weights' too but for their unit. */
static float scale_input(const tiled_product *p, int row, vec *x) {
    prepare_input(p->c, p->first_row + row, x);
    vec sizes = Q6_V_vzero();
    for (int i = 0; i < p->depth; i++)
        sizes = f_add(sizes, f_abs(x[i]));
    const float sum = total(sizes);
    const float power = float_from_bits(float_bits(sum + 1e-25f) & 0x7F800000); /* above sum / 2 */
    for (int i = 0; i < p->depth; i++)
        x[i] = f_scale(x[i], (0x1p14f / (1 << WEIGHT_BITS)) / power);
    return power * 0x1p-14f;
}

static void input_task(const void *job, int pair, int worker) {
    const tiled_product *p = job;
    vec *out = p->inputs + pair / TILE_VECTORS * p->depth * TILE_VECTORS + pair % TILE_VECTORS;
    vec *x = private_of(p->c, worker);
    for (int i = 0; i < p->depth; i++)
        out[i * TILE_VECTORS] = Q6_V_vzero();
    /* The first row waits in the tile as floats, until the second is there. */
    for (int row = 2 * pair; row < MIN(2 * pair + 2, p->n_rows); row++) {
        p->factors[row] = scale_input(p, row, x);
        for (int i = 0; i < p->depth; i++) {
            vec *cell = &out[i * TILE_VECTORS];
            *cell = row % 2 ? f_narrow(*cell, x[i]) : row + 1 < p->n_rows ? x[i] : f_narrow(x[i], *cell);
        }
    }
}

static void expand_panel(const tiled_product *p, int part, int index, vec *out, int worker) {
    const resources *held = &p->c->held;
    const dsp_matrix *m = &p->c->op->matmul.parts[part];
    const vec *panel = panel_of(p->c, part, index);
    const int block_tiles = 2 * m->block_slices, n_blocks = p->depth / block_tiles;
    const int staged = STAGE_BYTES / m->block_bytes;
    uint8_t *stage = (uint8_t *)p->stages + 2 * worker * STAGE_BYTES, *other = stage + STAGE_BYTES;
    transfer t;
    transfer_start(held, &t, stage, panel + 1, MIN(staged, n_blocks) * m->block_bytes);
    for (int first = 0; first < n_blocks; first += staged) {
        const int next = first + staged;
        transfer_wait(held);
        if (next < n_blocks)
            transfer_start(held, &t, other, (const uint8_t *)(panel + 1) + next * m->block_bytes,
                           MIN(staged, n_blocks - next) * m->block_bytes);
        for (int b = first; b < MIN(next, n_blocks); b++)
            expand(p->c, m, panel[0], (const vec *)(stage + (b - first) * m->block_bytes),
                   out + b * block_tiles * TILE_VECTORS);
        uint8_t *const emptied = stage;
        stage = other;
        other = emptied;
    }
}

static int units_in_batch(const tiled_product *p, int batch) {
    return batch < 0 ? 0 : MAX(0, MIN(p->batch_units, p->n_units - batch * p->batch_units));
}

static void finish_tile(const tiled_product *p, int batch, int slot, int tile) {
    const unit u = find_unit(p->c, batch * p->batch_units + slot);
    const int panels = unit_panels(p->c), end = MIN(p->n_rows, (tile + 1) * LANES);
    for (int row = tile * LANES; row < end; row += 2) {
        vec y[2][2];
        for (int i = 0; i < panels; i++) {
            const vec *results = p->results[batch % 2] + (slot * panels + i) * p->row_tiles * TILE_VECTORS;
            f_widen(results[row / 2], &y[0][i], &y[1][i]);
        }
        for (int r = 0; r < 2 && row + r < end; r++) {
            for (int i = 0; i < panels; i++)
                y[r][i] =
                    f_multiply(f_scale(y[r][i], p->factors[row + r]), *panel_of(p->c, u.part + i, u.panel));
            finish_unit(p->c, u, p->first_row + row + r, y[r]);
        }
    }
}

static void phase_task(const void *job, int task, int worker) {
    const tiled_product *p = job;
    const int panels = unit_panels(p->c), finishing = task - units_in_batch(p, p->phase) * panels;
    if (finishing >= 0) {
        finish_tile(p, p->phase - 2, finishing / p->row_tiles, finishing % p->row_tiles);
        return;
    }
    const unit u = find_unit(p->c, p->phase * p->batch_units + task / panels);
    expand_panel(p, u.part + task % panels, u.panel,
                 p->weights[p->phase % 2] + task * p->depth * TILE_VECTORS, worker);
}

static void multiply_batch(const tiled_product *p, int batch) {
    const int run = p->depth * TILE_VECTORS;
    for (int panel = 0; panel < units_in_batch(p, batch) * unit_panels(p->c); panel++)
        for (int tile = 0; tile < p->row_tiles; tile++)
            hmx_product(p->results[batch % 2] + (panel * p->row_tiles + tile) * TILE_VECTORS,
                        p->inputs + tile * run, p->weights[batch % 2] + panel * run, p->depth);
}

/* Gives the inputs up to half of VTCM, and batches the rest. Returns the most row tiles, or 0. */
static int lay_out_product(tiled_product *p) {
    const resources *held = &p->c->held;
    const int first = TILE_FREE + 2 * MAX_WORKERS * STAGE_TILES, room = held->vtcm_bytes / TILE_BYTES - first;
    int row_tiles = MIN(DIV_UP(MIN(p->c->n_rows, HMX_ROWS), LANES), MAX(1, room / 2 / p->depth));
    for (; row_tiles > 0; row_tiles--) {
        const int each = 2 * unit_panels(p->c) * (p->depth + row_tiles);
        if ((p->batch_units = MIN(MOST_BATCH_UNITS, (room - row_tiles * p->depth) / each)) > 0)
            break;
    }
    const int panels = p->batch_units * unit_panels(p->c);
    p->stages = vtcm_tile(held, TILE_FREE);
    p->inputs = vtcm_tile(held, first);
    for (int i = 0, at = first + row_tiles * p->depth; i < 2; i++, at += panels * (p->depth + row_tiles)) {
        p->weights[i] = vtcm_tile(held, at);
        p->results[i] = vtcm_tile(held, at + panels * p->depth);
    }
    return row_tiles;
}

/* False if the rows are too long for this VTCM. */
static bool hmx_matmul(const context *c) {
    tiled_product p = {c, slices_up(c->op->matmul.in.width) / LANES, count_units(c),
                       .factors = place(c, c->program->shared)};
    const int most_rows = lay_out_product(&p) * LANES;
    for (; most_rows > 0 && p.first_row < c->n_rows; p.first_row += most_rows) {
        p.n_rows = MIN(most_rows, c->n_rows - p.first_row);
        p.row_tiles = DIV_UP(p.n_rows, LANES);
        workers_run(input_task, &p, p.row_tiles * TILE_VECTORS);
        for (p.phase = 0; p.phase < DIV_UP(p.n_units, p.batch_units) + 2; p.phase++) {
            workers_begin(phase_task, &p,
                          units_in_batch(&p, p.phase) * unit_panels(c) +
                              units_in_batch(&p, p.phase - 2) * p.row_tiles);
            multiply_batch(&p, p.phase - 1);
            workers_finish();
        }
    }
    return most_rows > 0;
}

#endif
