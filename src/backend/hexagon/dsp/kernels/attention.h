/* Attention on HVX, a page at a time with a running softmax. A lane is a position in the scores and a
 * dimension in the result. The qfloat tier rounds queries and shares to halves, to multiply 64 at a time. */
#ifndef HEXAGON_ATTENTION_H
#define HEXAGON_ATTENTION_H

#include "cache.h"
#include "gates.h"

static void rotate(const dsp_attention *o, float *x, const float *angles) {
    const int n = o->rope.width / 2;
    const bool adjacent = o->adjacent;
    for (int i = 0; i < n; i += LANES) {
        const int count = n - i;
        float *first = x + (adjacent ? 2 * i : i), *second = first + (adjacent ? LANES : n);
        const int n_first = adjacent ? 2 * count : count, n_second = adjacent ? n_first - LANES : count;
        HVX_VectorPair pair = Q6_W_vcombine_VV(*(loose_vec *)second, *(loose_vec *)first);
        if (adjacent)
            pair = Q6_W_vdeal_VVR(Q6_V_hi_W(pair), Q6_V_lo_W(pair), -4);
        const vec a = Q6_V_lo_W(pair), b = Q6_V_hi_W(pair);
        const vec cos = *(const loose_vec *)(angles + i), sin = *(const loose_vec *)(angles + n + i);
        const four y = f4_multiply((four){{a, b, a, b}}, (four){{cos, sin, sin, cos}});
        pair = Q6_W_vcombine_VV(f_add(y.v[2], y.v[3]), f_subtract(y.v[0], y.v[1]));
        if (adjacent)
            pair = Q6_W_vshuff_VVR(Q6_V_hi_W(pair), Q6_V_lo_W(pair), -4);
        store(first, Q6_V_lo_W(pair), n_first);
        store(second, Q6_V_hi_W(pair), n_second);
    }
}

/* Rows of one sequence in one half of a page. Also leaves the finished keys in the op's `k`, for HMX. */
static void write_rows(const context *c, int first, int count, int h, vec *x) {
    const dsp_attention *o = &c->op->attention;
    const int size = o->head_size, start = c->rows[first].position % PAGE;
    const int key_type = o->cache.key_type, value_type = o->cache.value_type;
    uint8_t *keys = cached_head(c, c->rows[first].sequence, c->rows[first].position / PAGE, h);
    uint8_t *values = keys + o->cache.key_bytes;
    vec *squares = x + fours_up(size) / LANES;
    const float *v = row_of(c, o->v, first) + h * size;
    float *k = row_of(c, o->k, first) + h * size;
    const int k_stride = o->k.stride, v_stride = o->v.stride;
    const bool v_norm = o->v_norm, changes_keys = o->k_norm || o->rope.width;
    prefetch_rows(v, size * sizeof(float), v_stride * sizeof(float), count);
    prefetch_rows(k, size * sizeof(float), k_stride * sizeof(float), count);
    for (int i = 0; i < count; i++, v += v_stride, k += k_stride) {
        if (v_norm)
            copy_normed(x, v, size, true, NULL, o->eps);
        if (value_type == CACHE_F16)
            write_value(start + i, v_norm ? (const float *)x : v, size, (vec *)values);
        else
            encode_head(value_type, true, start + i, v_norm ? (const float *)x : v, size, values);
        if (changes_keys) {
            copy_normed(x, k, size, o->k_norm, place(c, o->k_norm), o->eps);
            rotate(o, (float *)x, row_of(c, o->rope, first + i));
            for (int d = 0; d < size; d += FOUR_LANES)
                store4(k + d, gather4(x + d / LANES, 1), size - d);
        }
        if (key_type == CACHE_F16)
            collect_key(start + i, k, size, squares);
        else
            encode_head(key_type, false, start + i, k, size, keys);
    }
    if (key_type == CACHE_F16)
        write_keys(start, count, squares, size, (vec *)keys);
}

INLINE bool begins_half_page(const context *c, int row) {
    return row == 0 || c->rows[row].position % LANES == 0 ||
           c->rows[row].sequence != c->rows[row - 1].sequence;
}

/* Halves are written in whole vectors, so half a page belongs to one task: that of the LANES rows in which it
 * begins. */
static void write_task(void *job, int task, int worker) {
    const context *c = job;
    const int kv_heads = c->op->attention.kv_heads, first = task / kv_heads * LANES;
    for (int row = first, count; row < MIN(c->n_rows, first + LANES); row += count) {
        for (count = 1; row + count < c->n_rows && !begins_half_page(c, row + count);)
            count++;
        if (begins_half_page(c, row))
            write_rows(c, row, count, task % kv_heads, private_of(c, worker));
    }
}

static void write_cache(context *c) {
    if (c->op->attention.k.width)
        workers_run(write_task, c, DIV_UP(c->n_rows, LANES) * c->op->attention.kv_heads);
}

static const float *raw_query(const context *c, int row, int head) {
    const dsp_attention *o = &c->op->attention;
    return row_of(c, o->q, row) + head * o->head_size * (o->gated ? 2 : 1);
}

/* All but its scale. */
static void prepare_query(const context *c, int row, int head, vec *q) {
    const dsp_attention *o = &c->op->attention;
    copy_normed(q, raw_query(c, row, head), o->head_size, o->q_norm, place(c, o->q_norm), o->eps);
    rotate(o, (float *)q, row_of(c, o->q_rope, row));
}

static void finish_query(const context *c, int row, int head, const vec *result) {
    const dsp_attention *o = &c->op->attention;
    const int size = o->head_size;
    for (int d = 0; d < size; d += FOUR_LANES) {
        four y = gather4(result + d / LANES, 1);
        if (o->gated) {
            const gate sigmoid = gate_of(c, &o->sigmoid);
            y = f4_multiply(y, f4_gate(&sigmoid, load4(raw_query(c, row, head) + size + d, size - d)));
        }
        store4(row_of(c, o->out, row) + head * size + d, y, size - d);
    }
}

/* The positions that a row sees. Neither bound falls from one row of a sequence to the next. */
typedef struct reach {
    int first, end;
} reach;

INLINE reach reach_of(const context *c, int row) {
    const dsp_attention *o = &c->op->attention;
    const int position = c->rows[row].position, ahead = o->sees_ahead ? c->rows[row].ahead : 0;
    if (!o->window)
        return (reach){0, position + ahead + 1};
    return (reach){MAX(0, position - o->window + 1), position + MIN(ahead + 1, o->window)};
}

/* Of the lanes for the positions from `start`, those in reach come from `seen`. */
INLINE vec mask_lanes(reach r, int start, vec seen, vec hidden) {
    return first_lanes(r.first - start, hidden, first_lanes(r.end - start, seen, hidden));
}

INLINE int count_pages(reach r) {
    return (r.end - 1) / PAGE + 1 - r.first / PAGE;
}

/* One query's softmax over some pages. `sum` has a padded head's vectors. */
typedef struct running_softmax {
    vec shares[2], weights; /* the last page's, and the sum of all */
    float top, fade;
    vec sum[];
} running_softmax;

_Static_assert(sizeof(running_softmax) == SOFTMAX_BYTES, "the host sizes the scratch");

/* A task takes the query heads of one KV head through a span of one row's pages, so that each page is read,
 * and decoded, once. Rows have several spans only if there would be too few tasks. */
typedef struct row_spans {
    const context *c;
    int first_row, group, n_spans;
    int vectors; /* of a padded head */
} row_spans;

INLINE running_softmax *softmax_at(const row_spans *s, void *array, int index) {
    return (running_softmax *)((vec *)array + index * (SOFTMAX_BYTES / VECTOR_BYTES + s->vectors));
}

/* `count` positions from `start` are in use. */
static void weigh_page(const dsp_attention *o, running_softmax *r, const vec *keys, const vec *q, int start,
                       int count, reach seen) {
    vec scores[2] = {splat(LOWEST), splat(LOWEST)};
    for (int half = 0; half * LANES < count; half++) {
        const vec all = f_dot_halves(keys + half * lanes_up(o->head_size) / 2, q, o->head_size);
        scores[half] = mask_lanes(seen, start + half * LANES, all, splat(LOWEST));
    }
    const float page_top = highest(f_max(scores[0], scores[1])), top = MAX(r->top, page_top);
    r->fade = top > r->top ? exponential(r->top - top) : 1;
    r->top = top;
    UNROLLED
    for (int half = 0; half < 2; half++)
        r->shares[half] = f_exp(f_subtract(scores[half], splat(top)));
    r->weights = f_add_product(f_add(r->shares[0], r->shares[1]), r->weights, splat(r->fade));
    f_to_multipliers(r->shares, 2);
}

static void add_page(const dsp_attention *o, running_softmax *r, const vec *values, int count) {
    for (int t = 0; t * LANES < o->head_size; t++) {
        const vec added = f_dot_halves(values + t * PAGE / 2, r->shares, (count + 3) & ~3);
        r->sum[t] = f_add_product(added, r->sum[t], splat(r->fade));
    }
}

/* Joins a query's spans, which are `stride` apart. */
static void finish_spans(const row_spans *s, int row, int head, running_softmax *first, int stride) {
    float top = LOWEST, weight = 0, gains[MAX_WORKERS];
    for (int i = 0; i < s->n_spans; i++)
        top = MAX(top, softmax_at(s, first, i * stride)->top);
    for (int i = 0; i < s->n_spans; i++) {
        const running_softmax *r = softmax_at(s, first, i * stride);
        gains[i] = r->top < top ? exponential(r->top - top) : 1;
        weight += gains[i] * total(r->weights);
    }
    const float whole = 1 / weight;
    for (int t = 0; t < s->vectors; t += 4) {
        four y = f4_scale(gather4(first->sum + t, 1), gains[0] * whole);
        for (int i = 1; i < s->n_spans; i++)
            y = f4_add_product(y, gather4(softmax_at(s, first, i * stride)->sum + t, 1),
                               four_of(splat(gains[i] * whole)));
        scatter4(first->sum + t, 1, y);
    }
    finish_query(s->c, row, head, first->sum);
}

static void attend_task(void *job, int task, int worker) {
    const row_spans *s = job;
    const context *c = s->c;
    const dsp_attention *o = &c->op->attention;
    const int span = task % s->n_spans, kv_head = task / s->n_spans % o->kv_heads;
    const int row = s->first_row + task / s->n_spans / o->kv_heads;
    const reach seen = reach_of(c, row);
    const int first = seen.first / PAGE, n_pages = count_pages(seen);
    const int end = first + n_pages * (span + 1) / s->n_spans, sequence = c->rows[row].sequence;
    vec *queries = private_of(c, worker), *spare = queries + s->group * s->vectors;
    void *own = s->n_spans > 1 ? (void *)softmax_at(s, place(c, c->program->shared), task * s->group)
                               : spare + s->vectors * PAGE / 2;
    int page = first + n_pages * span / s->n_spans;
    const uint32_t page_bytes = o->cache.key_bytes + o->cache.value_bytes;
    if (page < end)
        prefetch(cached_head(c, sequence, page, kv_head), page_bytes);
    for (int i = 0; i < s->group; i++) {
        vec *q = queries + i * s->vectors;
        running_softmax *r = softmax_at(s, own, i);
        r->top = LOWEST;
        r->weights = Q6_V_vzero();
        prepare_query(c, row, kv_head * s->group + i, q);
        for (int t = 0; t < s->vectors; t += 4) {
            scatter4(q + t, 1, f4_scale(gather4(q + t, 1), o->scale));
            scatter4(r->sum + t, 1, four_of(Q6_V_vzero()));
        }
        f_to_multipliers(q, s->vectors);
    }
    for (; page < end; page++) {
        const uint8_t *cached = cached_head(c, sequence, page, kv_head);
        if (page + 1 < end)
            prefetch(cached_head(c, sequence, page + 1, kv_head), page_bytes);
        const int count = MIN(PAGE, seen.end - page * PAGE);
        const vec *keys = cache_tiles(o, cached, false, spare);
        for (int i = 0; i < s->group; i++)
            weigh_page(o, softmax_at(s, own, i), keys, queries + i * s->vectors, page * PAGE, count, seen);
        const vec *values = cache_tiles(o, cached, true, spare);
        for (int i = 0; i < s->group; i++)
            add_page(o, softmax_at(s, own, i), values, count);
    }
    for (int i = 0; s->n_spans == 1 && i < s->group; i++)
        finish_spans(s, row, kv_head * s->group + i, softmax_at(s, own, i), 0);
}

static void join_task(void *job, int task, int worker) {
    (void)worker;
    const row_spans *s = job;
    const int heads = s->c->op->attention.heads;
    const int first = task / s->group * s->n_spans * s->group + task % s->group;
    finish_spans(s, s->first_row + task / heads, task % heads,
                 softmax_at(s, place(s->c, s->c->program->shared), first), s->group);
}

/* The number of spans does not depend on that of the workers, and so neither does any bit. */
static void attend_rows(const context *c, int first, int count) {
    if (count == 0)
        return;
    const dsp_attention *o = &c->op->attention;
    const int tasks = count * o->kv_heads, pages = count_pages(reach_of(c, first));
    row_spans s = {c, first, o->heads / o->kv_heads, MAX(1, MIN(pages, MAX_WORKERS / tasks)),
                   fours_up(o->head_size) / LANES};
    workers_run(attend_task, &s, tasks * s.n_spans);
    if (s.n_spans > 1)
        workers_run(join_task, &s, count * o->heads);
}

#endif
