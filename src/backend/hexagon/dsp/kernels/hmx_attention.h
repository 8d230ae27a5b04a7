/* Attention on HMX. The query heads of one KV head are stacked as the rows of tiles, and the cache passes by
 * in chunks of pages, through five stages that all work at once on buffers of their own:
 *
 *     workers: keys in | HMX: scores | workers: softmax, values in | HMX: products | workers: merge
 *
 * Scores come out as halves, which are coarse where models make them large. A softmax does not change when a
 * constant is taken from its scores, so each query's score for its own key is taken off in the accumulator.
 * The scores that matter are then above zero more often than below, so a margin is taken off too.
 */
#ifndef HEXAGON_HMX_ATTENTION_H
#define HEXAGON_HMX_ATTENTION_H

#include "attention.h"
#include "softmax.h"

enum { MOST_CHUNK_PAGES = 16, CHUNKS_IN_FLIGHT = 3, OWN_SCORE_MARGIN = 5 };

/* Its stages pay from this many rows, or from this many queries * positions * tiles of a head. */
enum { LEAST_QUERY_ROWS = 5, HMX_LEAST_WORK = 4096 };

typedef struct tiled_attention {
    const context *c;
    int depth, group, most_queries, chunk_pages;
    int kv_head, sequence, n_queries, query_tiles;
    int first_page, end_page, phase;
    vec *queries;                  /* [query tile][depth, and one for the own score] */
    vec *keys[2], *values[2];      /* [page], as in the cache */
    vec *scores[CHUNKS_IN_FLIGHT]; /* [query tile][page][2]; they become shares in place */
    vec *products[2];              /* [query tile][depth] */
    vec *sums;                     /* [query][fours_up(head_size)], as floats */
} tiled_attention;

/* Scalars are slow to read from VTCM, and too many for a stack. */
static struct query {
    int row, head;
    reach seen;
    float top, weight; /* so far */
} queries[HMX_QUERIES];
static softmax_sum chunk_sums[CHUNKS_IN_FLIGHT][HMX_QUERIES];

INLINE int pages_in_chunk(const tiled_attention *a, int chunk) {
    return chunk < 0 ? 0 : MAX(0, MIN(a->chunk_pages, a->end_page - a->first_page - chunk * a->chunk_pages));
}

/* The first vector of a pair of queries, in an array of [query tile][tiles]. */
INLINE vec *pair_in(vec *array, int tiles, unsigned pair) {
    return array + pair / TILE_VECTORS * tiles * TILE_VECTORS + pair % TILE_VECTORS;
}

INLINE int padded_depth(const tiled_attention *a) {
    return (a->depth + 3) & ~3;
}

/* The last query stands in for the second of its pair, if there is none. */
static void query_task(void *job, int pair, int worker) {
    const tiled_attention *a = job;
    const dsp_attention *o = &a->c->op->attention;
    const int depth = a->depth, size = o->head_size;
    vec *const both[2] = {private_of(a->c, worker), private_of(a->c, worker) + padded_depth(a)};
    vec *out = pair_in(a->queries, depth + 1, pair), own[2] = {Q6_V_vzero(), Q6_V_vzero()};
    const float scale = o->scale * LOG2_E;
    const vec margin = splat((float)OWN_SCORE_MARGIN / LANES); /* HMX adds the lanes up */
    UNROLLED
    for (int i = 0; i < 2; i++) {
        const struct query *q = &queries[2 * pair + i];
        prepare_query(a->c, q->row, q->head, both[i]);
        const float *key = row_of(a->c, o->k, q->row) + a->kv_head * size;
        for (int d = 0; o->k.width && d < size; d += FOUR_LANES) {
            const four x = f4_multiply(gather4(both[i] + d / LANES, 1), load4(key + d, size - d));
            own[i] = f_add(f_add(own[i], f_add(x.v[0], x.v[1])), f_add(x.v[2], x.v[3]));
        }
    }
    for (int t = 0; t < depth; t += 4) {
        const four halves =
            f4_narrow(gather4(both[0] + t, 1), splat(scale), gather4(both[1] + t, 1), splat(scale));
        EACH(i) if (t + i < depth) out[(t + i) * TILE_VECTORS] = halves.v[i];
    }
    out[depth * TILE_VECTORS] =
        f_narrow(f_add_product(margin, own[0], splat(scale)), f_add_product(margin, own[1], splat(scale)));
}

static void bring_page(const tiled_attention *a, int chunk, int slot, bool value) {
    const uint8_t *head =
        cached_head(a->c, a->sequence, a->first_page + chunk * a->chunk_pages + slot, a->kv_head);
    vec *to = (value ? a->values : a->keys)[chunk % 2] + slot * 2 * a->depth * TILE_VECTORS;
    const dsp_cache *cache = &a->c->op->attention.cache;
    if ((value ? cache->value_type : cache->key_type) != CACHE_F16)
        prefetch(head + value * cache->key_bytes, value ? cache->value_bytes : cache->key_bytes);
    const vec *tiles = cache_tiles(&a->c->op->attention, head, value, to);
    if (tiles != to)
        vtcm_copy(&a->c->held, to, tiles, 2 * a->depth * TILE_BYTES);
}

/* All ones in the lanes of the tile from position `start` that are out of reach. */
INLINE vec hidden_lanes(reach r, int start) {
    return mask_lanes(r, start, Q6_V_vzero(), Q6_V_vsplat_R(-1));
}

/* Only the tiles at the two ends hold positions that either query cannot see. */
static void weigh_pair(const tiled_attention *a, int chunk, int pair) {
    const int start = (a->first_page + chunk * a->chunk_pages) * PAGE, stored = 2 * pages_in_chunk(a, chunk);
    const reach early = queries[2 * pair].seen, late = queries[2 * pair + 1].seen;
    const int count = MIN(stored + 3, MAX(0, late.end - 1 - start + 4 * LANES) >> 5) & ~3;
    const int first_clear = MAX(0, late.first - start + LANES - 1) >> 5;
    const int end_clear = MAX(0, early.end - start) >> 5;
    vec *scores = pair_in(a->scores[chunk % CHUNKS_IN_FLIGHT], 2 * a->chunk_pages, pair);
    for (int t = 0; t < count; t++) {
        if (t == first_clear && (t = MAX(t, end_clear)) >= count)
            break;
        scores[t * TILE_VECTORS] |=
            Q6_Vh_vshuffe_VhVh(hidden_lanes(late, start + t * LANES), hidden_lanes(early, start + t * LANES));
    }
    softmax_pair(scores, count, &chunk_sums[chunk % CHUNKS_IN_FLIGHT][2 * pair]);
    for (int t = count; t < stored; t++)
        scores[t * TILE_VECTORS] = Q6_V_vzero();
}

static void merge_pair(const tiled_attention *a, int chunk, int pair) {
    const int depth = padded_depth(a);
    const bool last = pages_in_chunk(a, chunk + 1) == 0;
    vec *const sums[2] = {a->sums + 2 * pair * depth, a->sums + (2 * pair + 1) * depth};
    vec fades[2], gains[2];
    UNROLLED
    for (int i = 0; i < 2; i++) {
        struct query *q = &queries[2 * pair + i];
        const softmax_sum *added = &chunk_sums[chunk % CHUNKS_IN_FLIGHT][2 * pair + i];
        const bool rises = chunk == 0 || added->top > q->top;
        const float lower = chunk == 0 ? 0 : power_of_two(-__builtin_fabsf(added->top - q->top));
        const float fade = rises ? lower : 1, gain = rises ? 1 : lower;
        q->top = rises ? added->top : q->top;
        q->weight = (chunk == 0 ? 0 : q->weight * fade) + added->weight * gain;
        const float whole = last ? 1 / q->weight : 1;
        fades[i] = splat(fade * whole);
        gains[i] = splat(gain * added->factor * whole);
    }
    const vec *products = pair_in(a->products[chunk % 2], depth, pair);
    for (int t = 0; t < a->depth; t += 2) {
        four y = f4_multiply(f4_widen(products[t * TILE_VECTORS], products[(t + 1) * TILE_VECTORS]),
                             (four){{gains[0], gains[1], gains[0], gains[1]}});
        if (chunk > 0)
            y = f4_add_product(y, (four){{sums[0][t], sums[1][t], sums[0][t + 1], sums[1][t + 1]}},
                               (four){{fades[0], fades[1], fades[0], fades[1]}});
        EACH(i) sums[i % 2][t + i / 2] = y.v[i];
    }
    for (int i = 0; last && i < MIN(2, a->n_queries - 2 * pair); i++)
        finish_query(a->c, queries[2 * pair + i].row, queries[2 * pair + i].head, sums[i]);
}

INLINE int count_pairs(const tiled_attention *a) {
    return (a->n_queries + 1) / 2;
}

/* Tasks: the pages of keys, those of values, and then each pair of queries. */
static void attention_task(void *job, int task, int worker) {
    (void)worker;
    const tiled_attention *a = job;
    const int keys = pages_in_chunk(a, a->phase), values = pages_in_chunk(a, a->phase - 2);
    if (task < keys) {
        bring_page(a, a->phase, task, false);
    } else if (task < keys + values) {
        bring_page(a, a->phase - 2, task - keys, true);
    } else {
        if (values)
            weigh_pair(a, a->phase - 2, task - keys - values);
        if (pages_in_chunk(a, a->phase - 4))
            merge_pair(a, a->phase - 4, task - keys - values);
    }
}

static void multiply_keys(const tiled_attention *a, int chunk, int tile) {
    const int depth = a->depth;
    const vec *own = a->queries + tile * (depth + 1) * TILE_VECTORS, *keys = a->keys[chunk % 2];
    const vec *minus_ones = vtcm_tile(&a->c->held, TILE_MINUS_ONES);
    vec *scores = a->scores[chunk % CHUNKS_IN_FLIGHT] + tile * 2 * a->chunk_pages * TILE_VECTORS;
    for (int left = 2 * pages_in_chunk(a, chunk); left > 0; left--) {
        hmx_clear();
        hmx_accumulate(own, keys, depth);
        hmx_multiply(own + depth * TILE_VECTORS, minus_ones, 1);
        hmx_store(scores);
        keys += depth * TILE_VECTORS;
        scores += TILE_VECTORS;
    }
}

/* Shares and values begin on even tiles, so a page's two never lie in different pages of VTCM. */
static void multiply_values(const tiled_attention *a, int chunk, int tile) {
    const int pages = pages_in_chunk(a, chunk), depth = a->depth;
    const vec *shares = a->scores[chunk % CHUNKS_IN_FLIGHT] + tile * 2 * a->chunk_pages * TILE_VECTORS;
    const vec *values = a->values[chunk % 2];
    for (int t = 0; t < depth; t++) {
        hmx_clear();
        for (int page = 0; page < pages; page++)
            hmx_multiply(shares + 2 * page * TILE_VECTORS, values + 2 * (page * depth + t) * TILE_VECTORS, 2);
        hmx_store(a->products[chunk % 2] + (tile * padded_depth(a) + t) * TILE_VECTORS);
    }
}

/* The rows of a tile past the last pair hold what was there before, and no other row depends on them. */
static void attend_queries(tiled_attention *a) {
    a->query_tiles = DIV_UP(a->n_queries, LANES);
    a->first_page = queries[0].seen.first / PAGE;
    a->end_page = (queries[a->n_queries - 1].seen.end - 1) / PAGE + 1;
    if (a->n_queries % 2)
        queries[a->n_queries] = queries[a->n_queries - 1];
    workers_run(query_task, a, count_pairs(a));
    for (int phase = 0, end = DIV_UP(a->end_page - a->first_page, a->chunk_pages) + 4; phase < end; phase++) {
        a->phase = phase;
        const bool pairs_work = pages_in_chunk(a, phase - 2) || pages_in_chunk(a, phase - 4);
        workers_begin(attention_task, a,
                      pages_in_chunk(a, phase) + pages_in_chunk(a, phase - 2) + pairs_work * count_pairs(a));
        for (int tile = 0; tile < a->query_tiles; tile++) {
            if (pages_in_chunk(a, phase - 1))
                multiply_keys(a, phase - 1, tile);
            if (pages_in_chunk(a, phase - 3))
                multiply_values(a, phase - 3, tile);
        }
        workers_finish();
    }
}

/* Keys and values get up to half of VTCM. Leaves most_queries at 0 if the heads are too large for it. */
static void lay_out_attention(tiled_attention *a) {
    const resources *held = &a->c->held;
    const int first = TILE_FREE + (uintptr_t)held->vtcm / TILE_BYTES % 2;
    const int room = (int)(held->vtcm_bytes / TILE_BYTES) - first;
    for (a->chunk_pages = MOST_CHUNK_PAGES; a->chunk_pages > 2 && 16 * a->chunk_pages * a->depth > room;)
        a->chunk_pages /= 2;
    const int chunk = 2 * a->chunk_pages * a->depth, scores = 2 * a->chunk_pages;
    const int each = a->depth + 1 + 2 * padded_depth(a) + CHUNKS_IN_FLIGHT * scores;
    const int tiles = MIN(HMX_QUERIES / LANES, MAX(0, room - 4 * chunk) / each);
    a->most_queries = tiles * LANES;
    int at = first;
    for (int i = 0; i < CHUNKS_IN_FLIGHT; i++, at += tiles * scores)
        a->scores[i] = vtcm_tile(held, at);
    for (int i = 0; i < 2; i++, at += 2 * chunk + tiles * padded_depth(a)) {
        a->keys[i] = vtcm_tile(held, at);
        a->values[i] = vtcm_tile(held, at + chunk);
        a->products[i] = vtcm_tile(held, at + 2 * chunk);
    }
    a->queries = vtcm_tile(held, at);
}

static void attend_sequence(tiled_attention *a, int first, int end) {
    const context *c = a->c;
    a->sequence = c->rows[first].sequence;
    for (a->kv_head = 0; a->kv_head < c->op->attention.kv_heads; a->kv_head++) {
        a->n_queries = 0;
        for (int row = first; row < end; row++) {
            for (int head = 0; head < a->group; head++) {
                if (a->n_queries == a->most_queries) {
                    attend_queries(a);
                    a->n_queries = 0;
                }
                queries[a->n_queries++] = (struct query){row, a->kv_head * a->group + head, reach_of(c, row)};
            }
        }
        attend_queries(a);
    }
}

static void hmx_attention(context *c) {
    const dsp_attention *o = &c->op->attention;
    tiled_attention a = {c, DIV_UP(o->head_size, LANES), o->heads / o->kv_heads,
                         .sums = place(c, c->program->shared)};
    lay_out_attention(&a);
    write_cache(c);
    int left_to_hvx = 0; /* the rows from here to `first` */
    for (int first = 0, count; first < c->n_rows; first += count) {
        const dsp_row *run = c->rows + first;
        for (count = 1; first + count < c->n_rows && run[count].sequence == run->sequence &&
                        run[count].position == run->position + count;)
            count++;
        const reach r = reach_of(c, first);
        const int seen = MIN(HMX_LEAST_WORK, r.end - r.first);
        if (a.most_queries > 0 &&
            (count >= LEAST_QUERY_ROWS || count * a.group * seen * a.depth >= HMX_LEAST_WORK)) {
            attend_rows(c, left_to_hvx, first - left_to_hvx);
            attend_sequence(&a, first, first + count);
            left_to_hvx = first + count;
        }
    }
    attend_rows(c, left_to_hvx, c->n_rows - left_to_hvx);
}

#endif
