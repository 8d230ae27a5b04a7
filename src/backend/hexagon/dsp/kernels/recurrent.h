/* The short convolution and the gated delta net. A task owns part of the state and takes the rows in turn. */
#ifndef HEXAGON_RECURRENT_H
#define HEXAGON_RECURRENT_H

#include "floats.h"

static vec *state_of(const context *c, int row) {
    return place(c, c->op->recurrent.state + c->rows[row].sequence * c->op->recurrent.state_bytes);
}

/* Gives one token's result for one vector of channels, and moves its input into the history. */
static vec convolve(const context *c, int row, int index, vec u) {
    const dsp_recurrent *o = &c->op->recurrent;
    const int stride = DIV_UP(o->channels, LANES), kept = o->n_taps - 1;
    const vec *taps = (const vec *)place(c, o->taps) + index;
    vec *history = state_of(c, row) + index;
    vec y = f_multiply(taps[kept * stride], u);
    for (int t = kept - 1; t >= 0; t--) {
        const vec older = c->rows[row].position ? history[t * stride] : Q6_V_vzero();
        y = f_add_product(y, taps[t * stride], older);
        history[t * stride] = u;
        u = older;
    }
    return y;
}

static void short_conv_task(const void *job, int index, int worker) {
    (void)worker;
    const context *c = job;
    const dsp_recurrent *o = &c->op->recurrent;
    const int n = o->channels, first = index * LANES, count = n - first;
    for (int row = 0; row < c->n_rows; row++) {
        const float *in = row_of(c, o->in, row) + first;
        const vec y = convolve(c, row, index, f_multiply(load(in, count), load(in + 2 * n, count)));
        store(row_of(c, o->out, row) + first, f_multiply(y, load(in + n, count)), count);
    }
}

static void delta_conv_task(const void *job, int index, int worker) {
    (void)worker;
    const context *c = job;
    const int count = c->op->recurrent.channels - index * LANES;
    for (int row = 0; row < c->n_rows; row++) {
        float *x = row_of(c, c->op->recurrent.in, row) + index * LANES;
        store(x, f_activate(convolve(c, row, index, load(x, count)), false), count);
    }
}

/* max(x, 0) + log(1 + u) with u = exp(-|x|), and log(1 + u) = 2 atanh(u / (2 + u)). */
static float softplus(float x) {
    const float u = exponential(-__builtin_fabsf(x)), z = u / (2 + u);
    float series = 0;
    for (int k = 13; k > 0; k -= 2)
        series = series * z * z + 1 / (float)k;
    return MAX(x, 0) + 2 * z * series;
}

static void delta_step(const context *c, int row, int head, vec *result) {
    const dsp_recurrent *o = &c->op->recurrent;
    const int size = o->head_size, tiles = DIV_UP(size, LANES);
    const float *in = row_of(c, o->in, row), *q = in + head % o->key_heads * size;
    const float *k = q + o->key_heads * size, *v = in + (2 * o->key_heads + head) * size;
    const float q_scale = inverse_root((sum_of_squares(q, size) + 1e-6f) * (float)size);
    const float k_scale = inverse_root(sum_of_squares(k, size) + 1e-6f);
    const float alpha = row_of(c, o->alpha, row)[head] + ((const float *)place(c, o->alpha_bias))[head];
    const vec decay = f_exp(splat(((const float *)place(c, o->decay))[head] * softplus(alpha)));
    const vec beta = f_scale(f_sigmoid(splat(row_of(c, o->beta, row)[head])), k_scale);
    vec *a = state_of(c, row) + (o->n_taps - 1) * DIV_UP(o->channels, LANES) + head * size * tiles;
    for (int i = 0; c->rows[row].position == 0 && i < size * tiles; i++)
        a[i] = Q6_V_vzero();
    for (int t = 0; t < tiles; t++) {
        vec recalled = Q6_V_vzero(), out = Q6_V_vzero();
        for (int key = 0; key < size; key++)
            recalled = f_add_product(recalled, a[key * tiles + t], splat(k[key]));
        recalled = f_multiply(f_scale(recalled, k_scale), decay);
        const vec change = f_multiply(beta, f_subtract(load(v + t * LANES, size - t * LANES), recalled));
        for (int key = 0; key < size; key++) {
            vec *cell = &a[key * tiles + t];
            *cell = f_add_product(f_multiply(*cell, decay), change, splat(k[key]));
            out = f_add_product(out, *cell, splat(q[key]));
        }
        result[t] = f_scale(out, q_scale);
    }
}

static void delta_head_task(const void *job, int head, int worker) {
    const context *c = job;
    const dsp_recurrent *o = &c->op->recurrent;
    const int size = o->head_size;
    vec *result = private_of(c, worker);
    for (int row = 0; row < c->n_rows; row++) {
        delta_step(c, row, head, result);
        copy_normed(result, (const float *)result, size, true, place(c, o->norm), o->eps);
        for (int d = 0; d < size; d += LANES) {
            const vec gate = f_activate(load(row_of(c, o->z, row) + head * size + d, size - d), false);
            store(row_of(c, o->out, row) + head * size + d, f_multiply(result[d / LANES], gate), size - d);
        }
    }
}

#endif
