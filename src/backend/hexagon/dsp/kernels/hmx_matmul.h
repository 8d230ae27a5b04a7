/* Matmul and the gated product on HMX. The inputs stay in VTCM while the weights pass through in batches, in
 * four stages that all work at once:
 *
 *     DMA: packed weights in | workers: expand | HMX: multiply | workers: finish the results
 *
 * A pass holds the inputs of several experts, so that the stages stay full from one expert to the next.
 *
 * Results are halves, so weights are scaled to at most 2^WEIGHT_BITS and each input row to a sum of sizes of
 * at most 2^(15 - WEIGHT_BITS). No product can then overflow, however large a model's activations are. */
#ifndef HEXAGON_HMX_MATMUL_H
#define HEXAGON_HMX_MATMUL_H

#include "expand.h"

enum { MOST_BATCH_PANELS = 16, EXPANDED_IN_TASK = 64 /* tiles */ };

/* Up to LANES rows of one group. */
typedef struct row_tile {
    int first, count;
} row_tile;

/* Units of one group's weights, and the tiles of its rows. It is empty before the first and after the last.
 */
typedef struct batch {
    unit_run run;
    int first_tile, n_tiles;
} batch;

enum { STAGES = 4, FINISHING = -2, MULTIPLYING, EXPANDING, FETCHING };

typedef struct tiled_product {
    const context *c;
    int depth, n_units, batch_units, panel_tasks;
    int group_tiles, pass_tiles; /* the most that there is room for */
    pass pass;
    row_tile tiles[HMX_ROWS / LANES];
    int phase; /* the number of the batch being expanded */
    batch batches[STAGES];
    vec *packed[2];  /* or NULL, if they come through the cache */
    vec *inputs;     /* [tile of the pass][depth] */
    vec *weights[2]; /* [panel][depth] */
    vec *results[2]; /* [panel][tile of the group] */
    float *factors;  /* [tile of the pass][LANES]: the power of two that undoes a row's scaling */
} tiled_product;

/* The rows' units of each panel, from its expansion until its results are finished. */
static vec panel_units[STAGES][MOST_BATCH_PANELS];

INLINE int batch_index(const tiled_product *p, int stage) {
    return (p->phase + stage) & (STAGES - 1);
}

INLINE int count_batch_panels(const tiled_product *p, const batch *b) {
    return (b->run.end - b->run.first) * unit_panels(p->c);
}

/* Copies a weighted row, and returns what it is still to be multiplied by. */
INLINE float measure_input(const context *c, int row, int owner, const vec *weights, vec *out,
                           float *factor) {
    const dsp_matmul *o = &c->op->matmul;
    const float *x = row_of(c, o->in, row);
    const int width = o->in.width;
    four squares = four_of(Q6_V_vzero()), sizes = squares;
    for (int first = 0; first < width; first += FOUR_LANES, out += 4) {
        four v = weighted_input(x, weights, first, width, &squares);
        scatter4(out, 1, v);
        EACH(i) v.v[i] = f_abs(v.v[i]);
        sizes = f4_add(sizes, v);
    }
    const float sum = total4(sizes), sum_of_squares = weights ? total4(squares) : 0;
    check_size(c, owner, sum + sum_of_squares);
    const float norm = weights ? rms_factor(sum_of_squares, width, o->eps) : 1;
    const float power = float_from_bits(float_bits(sum * norm + 1e-25f) & 0x7F800000); /* above half of it */
    *factor = power * 0x1p-14f;
    return norm * (0x1p14f / (1 << WEIGHT_BITS)) / power;
}

static void input_task(void *job, int pair, int worker) {
    const tiled_product *p = job;
    const dsp_matmul *o = &p->c->op->matmul;
    const row_tile *tile = &p->tiles[pair / TILE_VECTORS];
    const int row = tile->first + pair % TILE_VECTORS * 2;
    const int depth = p->depth, count = MIN(2, tile->first + tile->count - row);
    const vec *weights = place(p->c, o->norm);
    vec *out = p->inputs + pair / TILE_VECTORS * depth * TILE_VECTORS + pair % TILE_VECTORS;
    vec *even = private_of(p->c, worker), *odd = count == 2 ? even + fours_up(o->in.width) / LANES : even;
    float scales[2] = {0, 0}, *factors = p->factors + 2 * pair;
    for (int i = 0; i < count; i++)
        prefetch(row_of(p->c, o->in, row + i), o->in.width * sizeof(float));
    for (int i = 0; i < count; i++) /* the loop is compiled for each case */
        scales[i] =
            weights
                ? measure_input(p->c, row + i, owner_of(p->c, row + i), weights, i ? odd : even, factors + i)
                : measure_input(p->c, row + i, owner_of(p->c, row + i), NULL, i ? odd : even, factors + i);
    for (int t = 0; count <= 0 && t < depth; t++)
        out[t * TILE_VECTORS] = Q6_V_vzero();
    const vec even_scale = splat(scales[0]), odd_scale = splat(scales[1]);
    for (int left = count > 0 ? depth : 0; left > 0;
         left -= 4, even += 4, odd += 4, out += 4 * TILE_VECTORS) {
        const four halves = f4_narrow(gather4(even, 1), even_scale, gather4(odd, 1), odd_scale);
        EACH(i) if (i < 2 || left > 2) out[i * TILE_VECTORS] = halves.v[i];
    }
}

/* A row that several experts read becomes halves once. A word holds a column of each of two tiles. */
static void halve_task(void *job, int row, int worker) {
    const tiled_product *p = job;
    const dsp_matmul *o = &p->c->op->matmul;
    vec *floats = private_of(p->c, worker), *out = (vec *)row_of(p->c, o->gathered, row);
    prefetch(row_of(p->c, o->in, row), o->in.width * sizeof(float));
    const vec scale = splat(measure_input(p->c, row, row, place(p->c, o->norm), floats, (float *)out));
    for (int t = 0; t < p->depth; t += 8)
        scatter4(out + 1 + t / 2, 1,
                 f4_narrow(gather4(floats + t, 2), scale, gather4(floats + t + 1, 2), scale));
}

/* The rows of a tile past its last pair hold what was there before, and no other row depends on them. */
static void gather_task(void *job, int tile, int worker) {
    (void)worker;
    const tiled_product *p = job;
    const context *c = p->c;
    const dsp_matmul *o = &c->op->matmul;
    const int32_t *owners = c->owners + p->tiles[tile].first;
    const int count = p->tiles[tile].count, depth = p->depth;
    for (int row = 0; row < count; row += 2) {
        const vec *even = (const vec *)row_of(c, o->gathered, owners[row]);
        const vec *odd = (const vec *)row_of(c, o->gathered, owners[MIN(row + 1, count - 1)]);
        prefetch(even, (1 + depth / 2) * VECTOR_BYTES);
        prefetch(odd, (1 + depth / 2) * VECTOR_BYTES);
        p->factors[tile * LANES + row] = *(const float *)even++;
        p->factors[tile * LANES + row + 1] = *(const float *)odd++;
        vec *restrict out = p->inputs + tile * depth * TILE_VECTORS + row / 2;
        for (int left = depth / 2; left > 0; left--, out += 2 * TILE_VECTORS) {
            const vec low = *even++, high = *odd++;
            out[0] = Q6_Vh_vshuffe_VhVh(high, low);
            out[TILE_VECTORS] = Q6_Vh_vshuffo_VhVh(high, low);
        }
    }
}

static void expand_piece(const tiled_product *p, int slot, int piece) {
    const int second = slot & (unit_panels(p->c) - 1), first = piece * EXPANDED_IN_TASK;
    const unit_run *run = &p->batches[batch_index(p, EXPANDING)].run;
    const unit u = find_unit(p->c, run->first + (slot >> (unit_panels(p->c) - 1)));
    const dsp_matrix *m = &p->c->op->matmul.parts[u.part + second];
    const vec *panel = panel_in(p->c, run, u.part + second, u.panel);
    const int tile_bits = m->block_slices == 1 ? 1 : 3; /* a block has 2 tiles, or 8 */
    const int count = MIN(EXPANDED_IN_TASK, p->depth - first) >> tile_bits;
    const uint8_t *blocks = (const uint8_t *)(panel + 1) + (first >> tile_bits) * m->block_bytes;
    if (!p->packed[0])
        prefetch(blocks, count * m->block_bytes);
    if (piece == 0)
        panel_units[batch_index(p, EXPANDING)][slot] = panel[0];
    expand(p->c, m, panel[0], (const vec *)blocks, count,
           p->weights[p->phase % 2] + (slot * p->depth + first) * TILE_VECTORS);
}

/* One panel's results for a tile of rows. */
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

/* What finish_unit does, for a whole panel without a cap, and for a tile's first rows, four at a time. */
INLINE void finish_rows(const tiled_product *p, unit u, const panel_results *panels, int tile, int count,
                        bool gated) {
    const dsp_matmul *o = &p->c->op->matmul;
    const panel_results own = panels[0], up = panels[gated];
    const float *factors = p->factors + tile * LANES,
                *factor = row_of(p->c, o->factor, p->tiles[tile].first) + u.panel * LANES;
    float *out = row_of(p->c, o->outs[u.part], p->tiles[tile].first) + u.panel * LANES;
    const int stride = o->outs[u.part].stride, factor_stride = o->factor.stride;
    const gate g = gated ? gate_of(p->c, &o->gate) : (gate){0};
    const bool accumulates = o->accumulate, has_up = o->n_parts == 2, has_factor = o->factor.width;
    for (unsigned row = 0; row < (unsigned)count; row += 4, out += 4 * stride, factor += 4 * factor_stride) {
        four y = scaled_results(&own, row, factors);
        if (gated) {
            y = f4_activate(&g, y);
            if (has_up)
                y = f4_multiply(y, scaled_results(&up, row, factors));
            else if (has_factor)
                y = f4_multiply(y, load_rows(factor, factor_stride));
        } else if (accumulates) {
            y = f4_add(y, load_rows(out, stride));
        }
        EACH(i) * (loose_vec *)(out + i * stride) = y.v[i];
    }
}

static __attribute__((noinline)) void finish_plain_rows(const tiled_product *p, unit u,
                                                        const panel_results *panels, int tile, int count) {
    finish_rows(p, u, panels, tile, count, false);
}

static __attribute__((noinline)) void finish_gated_rows(const tiled_product *p, unit u,
                                                        const panel_results *panels, int tile, int count) {
    finish_rows(p, u, panels, tile, count, true);
}

static void finish_tile(const tiled_product *p, const batch *b, int slot, int tile) {
    const context *c = p->c;
    const dsp_matmul *o = &c->op->matmul;
    const unit u = find_unit(c, b->run.first + slot);
    const int n = unit_panels(c), index = batch_index(p, FINISHING), count = p->tiles[tile].count;
    panel_results panels[2];
    for (int i = 0; i < 2; i++) {
        const int panel = slot * n + MIN(i, n - 1);
        const vec *bias = place(c, o->parts[u.part + MIN(i, n - 1)].bias);
        panels[i].halves = p->results[index % 2] + (panel * b->n_tiles + tile - b->first_tile) * TILE_VECTORS;
        panels[i].bias = bias ? bias + u.panel : NULL;
        panels[i].exponents = panel_units[index][panel] - (127 << 23);
    }
    const bool whole = (u.panel + 1) * LANES <= o->parts[u.part].rows && !(o->softcap > 0);
    const int rest = whole ? count & ~3 : 0;
    (c->op->kind == DSP_GLU ? finish_gated_rows : finish_plain_rows)(p, u, panels, tile, rest);
    for (int row = rest; row < count; row++) {
        vec y[2], pair[2];
        for (int i = 0; i < n; i++) {
            f_widen(panels[i].halves[row / 2], &pair[0], &pair[1]);
            y[i] = f_multiply(pair[row % 2], result_scale(&panels[i], p->factors[tile * LANES + row]));
        }
        finish_unit(c, u, p->tiles[tile].first + row, y);
    }
}

static void finish_batch(const tiled_product *p, const batch *b, int tile) {
    const dsp_matmul *o = &p->c->op->matmul;
    const unit u = find_unit(p->c, b->run.first);
    const int n_units = b->run.end - b->run.first;
    const dsp_operand read = o->accumulate ? o->outs[u.part] : o->factor;
    if (read.width)
        prefetch_rows(row_of(p->c, read, p->tiles[tile].first) + u.panel * LANES,
                      MIN(n_units * LANES, read.width - u.panel * LANES) * sizeof(float),
                      read.stride * sizeof(float), p->tiles[tile].count);
    for (int slot = 0; slot < n_units; slot++)
        finish_tile(p, b, slot, tile);
}

/* Tasks: each tile of rows of an earlier batch, and then each piece of each panel. */
static void phase_task(void *job, int task, int worker) {
    (void)worker;
    const tiled_product *p = job;
    const batch *done = &p->batches[batch_index(p, FINISHING)];
    const unsigned piece = task - done->n_tiles;
    if (task < done->n_tiles)
        finish_batch(p, done, done->first_tile + task);
    else if (p->panel_tasks == 1) /* a division is a loop */
        expand_piece(p, piece, 0);
    else
        expand_piece(p, piece / p->panel_tasks, piece % p->panel_tasks);
}

static void multiply_batch(const tiled_product *p) {
    const int index = batch_index(p, MULTIPLYING), depth = p->depth, run = depth * TILE_VECTORS;
    const batch *b = &p->batches[index];
    const int n_tiles = b->n_tiles;
    const vec *weights = p->weights[index % 2], *inputs = p->inputs + b->first_tile * run;
    vec *results = p->results[index % 2];
    for (int left = count_batch_panels(p, b); left > 0; left--, weights += run)
        for (int tile = 0; tile < n_tiles; tile++, results += TILE_VECTORS)
            hmx_product(results, inputs + tile * run, weights, depth);
}

/* Starts the batch that follows the one being expanded, or with `phase` at -1 the first. */
static void fetch_batch(tiled_product *p, transfer *t) {
    const batch *last = &p->batches[batch_index(p, EXPANDING)];
    const int index = batch_index(p, FETCHING);
    const bool goes_on = last->run.end < p->n_units;
    const row_group *group = p->phase < 0 ? p->pass.groups : goes_on ? last->run.group : last->run.group + 1;
    const int first = goes_on ? last->run.end : 0;
    if (!group || group == p->pass.groups + p->pass.n_groups)
        p->batches[index] = (batch){0};
    else
        p->batches[index] = (batch){
            fetch_units(p->c, group, first, MIN(first + p->batch_units, p->n_units), t, p->packed[index % 2]),
            last->first_tile + (goes_on ? 0 : last->n_tiles), lanes_up(group->count) / LANES};
}

static void multiply_pass(tiled_product *p) {
    int n_tiles = 0;
    for (const row_group *g = p->pass.groups; g < p->pass.groups + p->pass.n_groups; g++)
        for (int row = 0; row < g->count; row += LANES)
            p->tiles[n_tiles++] = (row_tile){g->first + row, MIN(LANES, g->count - row)};
    for (int i = 0; i < STAGES; i++)
        p->batches[i] = (batch){0};
    transfer t;
    p->phase = -1;
    fetch_batch(p, &t);
    if (p->c->op->matmul.gathered.at)
        workers_run(gather_task, p, n_tiles);
    else
        workers_run(input_task, p, n_tiles * TILE_VECTORS);
    for (const int end = p->pass.n_groups * DIV_UP(p->n_units, p->batch_units) - FINISHING;
         ++p->phase < end;) {
        const int panels = count_batch_panels(p, &p->batches[batch_index(p, EXPANDING)]);
        if (p->packed[0] && panels)
            transfer_wait();
        fetch_batch(p, &t);
        workers_begin(phase_task, p, p->batches[batch_index(p, FINISHING)].n_tiles + panels * p->panel_tasks);
        multiply_batch(p);
        workers_finish();
    }
}

/* Every part of a group expands all its weights again, so the longest, of `rows`, is cut into the fewest that
 * leave room for batches. What room is left holds more groups. False if not even one tile fits. */
static bool lay_out_product(tiled_product *p, int rows, bool by_dma) {
    const resources *held = &p->c->held;
    const int room = (int)(held->vtcm_bytes / TILE_BYTES) - TILE_FREE, n = unit_panels(p->c);
    const int all_tiles = DIV_UP(MIN(rows, HMX_ROWS), LANES);
    const int packed_tiles = by_dma ? DIV_UP((int)largest_unit_bytes(p->c), TILE_BYTES) : 0;
    p->batch_units = 0;
    for (int parts = 1; parts <= all_tiles && p->batch_units <= 0; parts++) {
        const int tiles = DIV_UP(all_tiles, parts), each = 2 * (packed_tiles + n * (p->depth + tiles));
        /* Long batches cost less to hand over, and short ones leave HMX idle for less at the two ends. */
        const int most = (tiles < 8 ? MOST_BATCH_PANELS : MOST_BATCH_PANELS / 2) / n;
        p->batch_units = MIN(most, (room - tiles * p->depth) / each);
        p->group_tiles = tiles;
        p->pass_tiles = MIN(HMX_ROWS / LANES, (room - p->batch_units * each) / p->depth);
    }
    if (p->batch_units <= 0)
        return false;
    p->inputs = vtcm_tile(held, TILE_FREE);
    for (int i = 0, at = TILE_FREE + p->pass_tiles * p->depth; i < 2; i++) {
        p->packed[i] = by_dma ? vtcm_tile(held, at) : NULL;
        p->weights[i] = vtcm_tile(held, at += p->batch_units * packed_tiles);
        p->results[i] = vtcm_tile(held, at += p->batch_units * n * p->depth);
        at += p->batch_units * n * p->group_tiles;
    }
    return true;
}

/* Takes the leading groups that are long enough, unless their rows are too wide for this VTCM, and leaves the
 * others to HVX. */
static void hmx_matmul(const context *c, const row_group *groups, const row_group *end) {
    const row_group *rest = groups;
    int longest = 0;
    for (; rest < end && rest->count >= HMX_LEAST_ROWS; rest++)
        longest = MAX(longest, rest->count);
    tiled_product p; /* too large to clear for every token */
    p.c = c;
    p.depth = slices_up(c->op->matmul.in.width) / LANES;
    if (longest > 0 && ((c->held.features & FEATURE_DMA && lay_out_product(&p, longest, true)) ||
                        lay_out_product(&p, longest, false))) {
        p.n_units = count_units(c);
        p.factors = place(c, c->program->shared);
        p.panel_tasks = DIV_UP(p.depth, EXPANDED_IN_TASK);
        if (c->op->matmul.gathered.at)
            workers_run(halve_task, &p, c->n_rows);
        begin_passes(&p.pass, groups, rest);
        while (next_pass(&p.pass, p.pass_tiles * LANES, p.group_tiles * LANES, LANES))
            multiply_pass(&p);
        groups = rest;
    }
    if (groups < end)
        matmul(c, groups, end);
}

#endif
