/* Attention on HMX. The query heads of one KV head are stacked as the rows of tiles, and the cache passes by
 * in chunks of pages, through five stages that all work at once on buffers of their own:
 *
 *     workers: keys in | HMX: scores | workers: softmax, values in | HMX: products | workers: merge
 *
 * Scores come out as halves, which are coarse where models make them large. A softmax does not change when a
 * constant is taken from its scores, so each query's score for its own key is taken off in the accumulator.
 */
#ifndef HEXAGON_HMX_ATTENTION_H
#define HEXAGON_HMX_ATTENTION_H

#include "attention.h"
#include "tiles.h"

enum { CHUNK_PAGES = 4, CHUNK_TILES = 2 * CHUNK_PAGES, CHUNKS_IN_FLIGHT = 3 };

typedef struct softmax_sum {
    float top, weight;
} softmax_sum;

typedef struct tiled_attention {
    const context *c;
    int depth, group, most_queries;
    int first_row, kv_head, sequence;
    int first_query, n_queries, query_tiles; /* a query is row * group + head, from first_row */
    int first_page, end_page, phase;
    vec *queries;               /* [query tile][depth, and one for the own score] */
    vec *keys[2], *values[2];   /* [page], as in the cache */
    vec *scores[2], *shares[2]; /* [query tile][CHUNK_TILES] */
    vec *products[2];           /* [query tile][depth] */
    vec *sums;                  /* [query][depth], as floats */
} tiled_attention;

/* Scalars are slow to read from VTCM, and too many for a stack. */
static softmax_sum chunk_sums[CHUNKS_IN_FLIGHT][HMX_QUERIES], running_sums[HMX_QUERIES];

static int query_row(const tiled_attention *a, int query) {
    return a->first_row + (a->first_query + query) / a->group;
}

static int query_head(const tiled_attention *a, int query) {
    return a->kv_head * a->group + (a->first_query + query) % a->group;
}

static int pages_in_chunk(const tiled_attention *a, int chunk) {
    return chunk < 0 ? 0 : MAX(0, MIN(CHUNK_PAGES, a->end_page - a->first_page - chunk * CHUNK_PAGES));
}

/* The first vector of a pair of queries, in an array of [query tile][tiles]. */
INLINE vec *pair_in(vec *array, int tiles, int pair) {
    return array + pair / TILE_VECTORS * tiles * TILE_VECTORS + pair % TILE_VECTORS;
}

static void query_task(const void *job, int pair, int worker) {
    const tiled_attention *a = job;
    const dsp_attention *o = &a->c->op->attention;
    vec *const both[2] = {private_of(a->c, worker), private_of(a->c, worker) + a->depth + 1};
    for (int i = 0, query = 2 * pair; i < 2; i++, query++) {
        vec *q = both[i];
        for (int t = 0; t <= a->depth; t++)
            q[t] = Q6_V_vzero();
        if (query >= a->n_queries)
            continue;
        prepare_query(a->c, query_row(a, query), query_head(a, query), q);
        const float *key = row_of(a->c, o->k, query_row(a, query)) + a->kv_head * o->head_size;
        for (int t = 0; o->k.width && t < a->depth; t++)
            q[a->depth] = f_add_product(q[a->depth], q[t], load(key + t * LANES, o->head_size - t * LANES));
        running_sums[query] = (softmax_sum){LOWEST, 0};
        for (int t = 0; t < a->depth; t++)
            a->sums[query * a->depth + t] = Q6_V_vzero();
    }
    for (int t = 0; t <= a->depth; t++)
        pair_in(a->queries, a->depth + 1, pair)[t * TILE_VECTORS] = f_narrow(both[0][t], both[1][t]);
}

static void bring_page(const tiled_attention *a, int chunk, int slot, bool value, int worker) {
    const uint8_t *head =
        cached_head(a->c, a->sequence, a->first_page + chunk * CHUNK_PAGES + slot, a->kv_head);
    const vec *tiles = cache_tiles(&a->c->op->attention, head, value, private_of(a->c, worker));
    vec *to = (value ? a->values : a->keys)[chunk % 2] + slot * 2 * a->depth * TILE_VECTORS;
    vtcm_copy(&a->c->held, to, tiles, 2 * a->depth * TILE_BYTES);
}

/* Turns one query's scores into shares that add up to 1, so that their product cannot overflow. */
static softmax_sum chunk_softmax(const tiled_attention *a, int chunk, int query, vec *x) {
    const int tiles = 2 * pages_in_chunk(a, chunk), start = (a->first_page + chunk * CHUNK_PAGES) * PAGE;
    const int position = query < a->n_queries ? a->c->rows[query_row(a, query)].position : -1;
    vec tops = splat(LOWEST), weights = Q6_V_vzero();
    for (int t = 0; t < tiles; t++) {
        x[t] = mask_scores(&a->c->op->attention, x[t], start + t * LANES, position);
        tops = f_max(tops, x[t]);
    }
    const float top = highest(tops);
    for (int t = 0; t < tiles; t++) {
        x[t] = top == LOWEST ? Q6_V_vzero() : f_exp(f_subtract(x[t], splat(top)));
        weights = f_add(weights, x[t]);
    }
    const float weight = top == LOWEST ? 0 : total(weights);
    for (int t = 0; weight != 0 && t < tiles; t++)
        x[t] = f_scale(x[t], 1 / weight);
    return (softmax_sum){top, weight};
}

static void softmax_pair(const tiled_attention *a, int chunk, int pair, int worker) {
    vec *even = private_of(a->c, worker), *odd = even + CHUNK_TILES;
    const int tiles = 2 * pages_in_chunk(a, chunk);
    for (int t = 0; t < tiles; t++)
        f_widen(pair_in(a->scores[chunk % 2], CHUNK_TILES, pair)[t * TILE_VECTORS], &even[t], &odd[t]);
    for (int i = 0; i < 2; i++)
        chunk_sums[chunk % CHUNKS_IN_FLIGHT][2 * pair + i] =
            chunk_softmax(a, chunk, 2 * pair + i, i ? odd : even);
    for (int t = 0; t < tiles; t++)
        pair_in(a->shares[chunk % 2], CHUNK_TILES, pair)[t * TILE_VECTORS] = f_narrow(even[t], odd[t]);
}

static void merge_query(const tiled_attention *a, int chunk, int query) {
    const softmax_sum added = chunk_sums[chunk % CHUNKS_IN_FLIGHT][query], held = running_sums[query];
    const float top = MAX(held.top, added.top);
    const float fade = exponential(held.top - top), weight = added.weight * exponential(added.top - top);
    running_sums[query] = (softmax_sum){top, held.weight * fade + weight};
    vec *sum = a->sums + query * a->depth;
    for (int t = 0; t < a->depth; t++) {
        vec y[2];
        f_widen(pair_in(a->products[chunk % 2], a->depth, query / 2)[t * TILE_VECTORS], &y[0], &y[1]);
        sum[t] = f_add_product(f_scale(sum[t], fade), y[query % 2], splat(weight));
    }
    if (pages_in_chunk(a, chunk + 1) == 0)
        finish_query(a->c, query_row(a, query), query_head(a, query), sum, running_sums[query].weight);
}

/* Tasks: the pages of keys, those of values, and then each pair of queries. */
static void attention_task(const void *job, int task, int worker) {
    const tiled_attention *a = job;
    if (task < 2 * CHUNK_PAGES) {
        const bool value = task >= CHUNK_PAGES;
        const int chunk = value ? a->phase - 2 : a->phase;
        if (task % CHUNK_PAGES < pages_in_chunk(a, chunk))
            bring_page(a, chunk, task % CHUNK_PAGES, value, worker);
        return;
    }
    const int pair = task - 2 * CHUNK_PAGES;
    if (pages_in_chunk(a, a->phase - 2))
        softmax_pair(a, a->phase - 2, pair, worker);
    for (int query = 2 * pair; pages_in_chunk(a, a->phase - 4) && query < MIN(2 * pair + 2, a->n_queries);
         query++)
        merge_query(a, a->phase - 4, query);
}

static void multiply_keys(const tiled_attention *a, int chunk, int tile) {
    const vec *queries = a->queries + tile * (a->depth + 1) * TILE_VECTORS;
    for (int t = 0; t < 2 * pages_in_chunk(a, chunk); t++) {
        hmx_clear();
        hmx_accumulate(queries, a->keys[chunk % 2] + t * a->depth * TILE_VECTORS, a->depth);
        hmx_multiply(queries + a->depth * TILE_VECTORS, vtcm_tile(&a->c->held, TILE_MINUS_ONES), 1);
        hmx_store(a->scores[chunk % 2] + (tile * CHUNK_TILES + t) * TILE_VECTORS);
    }
}

static void multiply_values(const tiled_attention *a, int chunk, int tile) {
    const int pages = pages_in_chunk(a, chunk);
    for (int t = 0; pages > 0 && t < a->depth; t++) {
        hmx_clear();
        for (int page = 0; page < pages; page++)
            hmx_accumulate(a->shares[chunk % 2] + (tile * CHUNK_TILES + 2 * page) * TILE_VECTORS,
                           a->values[chunk % 2] + 2 * (page * a->depth + t) * TILE_VECTORS, 2);
        hmx_store(a->products[chunk % 2] + (tile * a->depth + t) * TILE_VECTORS);
    }
}

static void attend_queries(tiled_attention *a) {
    const dsp_row *rows = a->c->rows;
    a->query_tiles = DIV_UP(a->n_queries, LANES);
    a->first_page = first_visible(&a->c->op->attention, rows[query_row(a, 0)].position) / PAGE;
    a->end_page = rows[query_row(a, a->n_queries - 1)].position / PAGE + 1;
    workers_run(query_task, a, a->query_tiles * TILE_VECTORS);
    for (a->phase = 0; a->phase < DIV_UP(a->end_page - a->first_page, CHUNK_PAGES) + 4; a->phase++) {
        workers_begin(attention_task, a, 2 * CHUNK_PAGES + a->query_tiles * TILE_VECTORS);
        for (int tile = 0; tile < a->query_tiles; tile++) {
            multiply_keys(a, a->phase - 1, tile);
            multiply_values(a, a->phase - 3, tile);
        }
        workers_finish();
    }
}

/* Leaves most_queries at 0 if the heads are too large for this VTCM. */
static void lay_out_attention(tiled_attention *a) {
    const int chunk = CHUNK_TILES * a->depth, each = 3 * a->depth + 1 + 4 * CHUNK_TILES;
    const int room = (int)(a->c->held.vtcm_bytes / TILE_BYTES) - TILE_FREE - 4 * chunk;
    const int tiles = MIN(HMX_QUERIES / LANES, MAX(0, room) / each);
    a->most_queries = tiles * LANES;
    a->queries = vtcm_tile(&a->c->held, TILE_FREE);
    vec *next = a->queries + tiles * (a->depth + 1) * TILE_VECTORS;
    for (int i = 0; i < 2; i++) {
        a->keys[i] = next;
        a->values[i] = a->keys[i] + chunk * TILE_VECTORS;
        a->scores[i] = a->values[i] + chunk * TILE_VECTORS;
        a->shares[i] = a->scores[i] + tiles * CHUNK_TILES * TILE_VECTORS;
        a->products[i] = a->shares[i] + tiles * CHUNK_TILES * TILE_VECTORS;
        next = a->products[i] + tiles * a->depth * TILE_VECTORS;
    }
}

static void hmx_attention(const context *c) {
    const dsp_attention *o = &c->op->attention;
    tiled_attention a = {c, DIV_UP(o->head_size, LANES), o->heads / o->kv_heads,
                         .sums = place(c, c->program->shared)};
    lay_out_attention(&a);
    write_cache(c);
    for (int count; a.first_row < c->n_rows; a.first_row += count) {
        const dsp_row *run = c->rows + a.first_row;
        a.sequence = run->sequence;
        for (count = 1; a.first_row + count < c->n_rows && run[count].sequence == a.sequence &&
                        run[count].position == run->position + count;)
            count++;
        if (count < HMX_LEAST_ROWS || a.most_queries == 0) {
            attend_rows(c, a.first_row, count);
            continue;
        }
        for (a.kv_head = 0; a.kv_head < o->kv_heads; a.kv_head++) {
            for (a.first_query = 0; a.first_query < count * a.group; a.first_query += a.most_queries) {
                a.n_queries = MIN(a.most_queries, count * a.group - a.first_query);
                attend_queries(&a);
            }
        }
    }
}

#endif
