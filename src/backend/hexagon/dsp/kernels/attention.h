/* Attention on HVX, a page at a time with a running softmax. A lane is a position in the scores and a
 * dimension in the result. */
#ifndef HEXAGON_ATTENTION_H
#define HEXAGON_ATTENTION_H

#include "cache.h"
#include "matmul.h"

static void rotate(const dsp_attention *o, float *x, const float *angles) {
    const int n = o->rope.width / 2;
    for (int i = 0; i < n; i += LANES) {
        const int count = n - i;
        float *first = x + (o->adjacent ? 2 * i : i), *second = first + (o->adjacent ? LANES : n);
        const int n_first = o->adjacent ? 2 * count : count, n_second = o->adjacent ? n_first - LANES : count;
        HVX_VectorPair pair = Q6_W_vcombine_VV(load(second, n_second), load(first, n_first));
        if (o->adjacent)
            pair = Q6_W_vdeal_VVR(Q6_V_hi_W(pair), Q6_V_lo_W(pair), -4);
        const vec a = Q6_V_lo_W(pair), b = Q6_V_hi_W(pair);
        const vec cos = load(angles + i, count), sin = load(angles + n + i, count);
        pair = Q6_W_vcombine_VV(f_add_product(f_multiply(a, sin), b, cos),
                                f_subtract(f_multiply(a, cos), f_multiply(b, sin)));
        if (o->adjacent)
            pair = Q6_W_vshuff_VVR(Q6_V_hi_W(pair), Q6_V_lo_W(pair), -4);
        store(first, Q6_V_lo_W(pair), n_first);
        store(second, Q6_V_hi_W(pair), n_second);
    }
}

/* Also leaves the finished key in the op's `k`, for HMX. */
static void write_task(const void *job, int task, int worker) {
    const context *c = job;
    const dsp_attention *o = &c->op->attention;
    const int row = task / o->kv_heads, h = task % o->kv_heads, size = o->head_size;
    const dsp_row self = c->rows[row];
    uint8_t *head = cached_head(c, self.sequence, self.position / PAGE, h);
    vec *x = private_of(c, worker);
    copy_normed(x, row_of(c, o->v, row) + h * size, size, o->v_norm, NULL, o->eps);
    cache_write(o, head, true, self.position % PAGE, x);
    float *key = row_of(c, o->k, row) + h * size;
    copy_normed(x, key, size, o->k_norm, place(c, o->k_norm), o->eps);
    rotate(o, (float *)x, row_of(c, o->rope, row));
    cache_write(o, head, false, self.position % PAGE, x);
    for (int d = 0; d < size; d += LANES)
        store(key + d, x[d / LANES], size - d);
}

static void write_cache(const context *c) {
    if (c->op->attention.k.width)
        workers_run(write_task, c, c->n_rows * c->op->attention.kv_heads);
}

static const float *raw_query(const context *c, int row, int head) {
    const dsp_attention *o = &c->op->attention;
    return row_of(c, o->q, row) + head * o->head_size * (o->gated ? 2 : 1);
}

static void prepare_query(const context *c, int row, int head, vec *q) {
    const dsp_attention *o = &c->op->attention;
    copy_normed(q, raw_query(c, row, head), o->head_size, o->q_norm, place(c, o->q_norm), o->eps);
    rotate(o, (float *)q, row_of(c, o->q_rope, row));
    for (int i = 0; i * LANES < o->head_size; i++)
        q[i] = f_scale(q[i], o->scale);
}

static void finish_query(const context *c, int row, int head, const vec *sum, float weight) {
    const dsp_attention *o = &c->op->attention;
    const int size = o->head_size;
    for (int d = 0; d < size; d += LANES) {
        vec y = f_scale(sum[d / LANES], 1 / weight);
        if (o->gated)
            y = f_multiply(y, f_sigmoid(load(raw_query(c, row, head) + size + d, size - d)));
        store(row_of(c, o->out, row) + head * size + d, y, size - d);
    }
}

static int first_visible(const dsp_attention *o, int position) {
    return o->window ? MAX(0, position - o->window + 1) : 0;
}

/* Of scores for the positions from `start`, keeps those that `position` can see. */
INLINE vec mask_scores(const dsp_attention *o, vec scores, int start, int position) {
    const vec seen = first_lanes(position + 1 - start, scores, splat(LOWEST));
    return first_lanes(first_visible(o, position) - start, splat(LOWEST), seen);
}

static void attend(const context *c, int row, int head, int worker) {
    const dsp_attention *o = &c->op->attention;
    const dsp_row self = c->rows[row];
    const int tiles = DIV_UP(o->head_size, LANES), first = first_visible(o, self.position);
    const int kv_head = head / (o->heads / o->kv_heads), last_page = self.position / PAGE;
    vec *q = private_of(c, worker), *sum = q + tiles, *shares = sum + tiles, *spare = shares + 2;
    prepare_query(c, row, head, q);
    for (int t = 0; t < tiles; t++)
        sum[t] = Q6_V_vzero();
    float top = LOWEST;
    vec weights = Q6_V_vzero();
    for (int page = first / PAGE; page <= last_page; page++) {
        const uint8_t *cached = cached_head(c, self.sequence, page, kv_head);
        if (page < last_page)
            prefetch(cached_head(c, self.sequence, page + 1, kv_head),
                     o->cache.key_bytes + o->cache.value_bytes);
        const int count = MIN(PAGE, self.position + 1 - page * PAGE);
        const vec *keys = cache_tiles(o, cached, false, spare);
        for (int half = 0; half < 2; half++) {
            const int columns = half * LANES < count ? o->head_size : 0;
            const vec scores = dot_floats(FORM_F16, keys + half * tiles * LANES / 2, (float *)q, columns);
            shares[half] = mask_scores(o, scores, page * PAGE + half * LANES, self.position);
        }
        const float page_top = highest(f_max(shares[0], shares[1])), new_top = MAX(top, page_top);
        const vec fade = f_exp(splat(top - new_top));
        top = new_top;
        for (int half = 0; half < 2; half++)
            shares[half] = f_exp(f_subtract(shares[half], splat(top)));
        weights = f_add_product(f_add(shares[0], shares[1]), weights, fade);
        const vec *values = cache_tiles(o, cached, true, spare);
        for (int t = 0; t < tiles; t++)
            sum[t] = f_add_product(dot_floats(FORM_F16, values + t * PAGE / 2, (float *)shares, count),
                                   sum[t], fade);
    }
    finish_query(c, row, head, sum, total(weights));
}

typedef struct row_span {
    const context *c;
    int first;
} row_span;

static void attend_task(const void *job, int task, int worker) {
    const row_span *span = job;
    const int heads = span->c->op->attention.heads;
    attend(span->c, span->first + task / heads, task % heads, worker);
}

static void attend_rows(const context *c, int first, int count) {
    workers_run(attend_task, &(row_span){c, first}, count * c->op->attention.heads);
}

#endif
