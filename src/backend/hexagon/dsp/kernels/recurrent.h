/* The short convolution and the gated delta net. A task owns part of the state and takes the rows in turn. */
#ifndef HEXAGON_RECURRENT_H
#define HEXAGON_RECURRENT_H

#include "gates.h"

static vec *state_of(const context *c, int row) {
    return place(c, c->op->recurrent.state + c->rows[row].sequence * c->op->recurrent.state_bytes);
}

INLINE bool begins_sequence(const context *c, int row) {
    return row == 0 || c->rows[row].sequence != c->rows[row - 1].sequence;
}

/* Keeps or restores part of the state before a sequence's first row. A lone row is never taken back. */
static void exchange_state(const context *c, int row, vec *part, int vectors) {
    const bool restores = c->program->mode == STEP_TAKING_BACK;
    if (!restores && (row + 1 == c->n_rows || begins_sequence(c, row + 1)))
        return;
    vec *earlier = part + (c->op->recurrent.earlier - c->op->recurrent.state) / VECTOR_BYTES;
    const vec *from = restores ? earlier : part;
    vec *to = restores ? part : earlier;
    for (int i = 0; i < vectors; i += 4)
        scatter4(to + i, 1, gather4(from + i, 1));
}

static void exchange_histories(const context *c, int first) {
    const dsp_recurrent *o = &c->op->recurrent;
    for (int row = 0; c->program->mode != STEP_PLAIN && row < c->n_rows; row++)
        for (int t = 0; begins_sequence(c, row) && t < o->n_taps - 1; t++)
            exchange_state(c, row, state_of(c, row) + (t * fours_up(o->channels) + first) / LANES, 4);
}

static void exchange_inputs_task(void *job, int row, int worker) {
    (void)worker;
    const context *c = job;
    const dsp_recurrent *o = &c->op->recurrent;
    const dsp_operand *const inputs[] = {&o->in, &o->alpha, &o->beta};
    vec *kept = (vec *)row_of(c, o->kept, c->program->first_kept + row);
    for (int k = 0; k < 3; k++) {
        float *x = row_of(c, *inputs[k], row);
        for (int left = inputs[k]->width; left > 0; left -= FOUR_LANES, x += FOUR_LANES, kept += 4) {
            if (c->program->mode == STEP_TAKING_BACK)
                store4(x, gather4(kept, 1), left);
            else
                scatter4(kept, 1, load4(x, left));
        }
    }
}

/* Gives one token's result for four vectors of channels, and moves its input into the history. */
INLINE four convolve(const context *c, int row, int first, four u) {
    const dsp_recurrent *o = &c->op->recurrent;
    const int stride = fours_up(o->channels) / LANES, kept = o->n_taps - 1;
    const vec *taps = (const vec *)place(c, o->taps) + first / LANES + kept * stride;
    vec *history = state_of(c, row) + first / LANES + kept * stride;
    for (int t = 1; c->rows[row].position == 0 && t <= kept; t++)
        scatter4(history - t * stride, 1, four_of(Q6_V_vzero()));
    four y = f4_multiply(gather4(taps, 1), u);
    for (int left = kept; left > 0; left--) {
        const four older = gather4(history -= stride, 1);
        scatter4(history, 1, u);
        y = f4_add_product(y, gather4(taps -= stride, 1), older);
        u = older;
    }
    return y;
}

static void short_conv_task(void *job, int index, int worker) {
    (void)worker;
    const context *c = job;
    const dsp_recurrent *o = &c->op->recurrent;
    const int n = o->channels, first = index * FOUR_LANES, count = n - first;
    exchange_histories(c, first);
    for (int row = 0; row < c->n_rows; row++) {
        const float *in = row_of(c, o->in, row) + first;
        const four y = convolve(c, row, first, f4_multiply(load4(in, count), load4(in + 2 * n, count)));
        store4(row_of(c, o->out, row) + first, f4_multiply(y, load4(in + n, count)), count);
    }
}

static void delta_conv_task(void *job, int index, int worker) {
    (void)worker;
    const context *c = job;
    const dsp_recurrent *o = &c->op->recurrent;
    const int first = index * FOUR_LANES, count = o->channels - first;
    exchange_histories(c, first);
    const gate silu = gate_of(c, &o->silu);
    prefetch_rows(row_of(c, o->in, 0) + first, MIN(count, FOUR_LANES) * sizeof(float),
                  o->in.stride * sizeof(float), c->n_rows);
    for (int row = 0; row < c->n_rows; row++) {
        float *x = row_of(c, o->in, row) + first;
        store4(x, f4_activate(&silu, convolve(c, row, first, load4(x, count))), count);
    }
}

/* max(x, 0) + log(1 + u) with u = exp(-|x|), and log(1 + u) = 2 atanh(u / (2 + u)). */
static float softplus(float x) {
    const float u = exponential(-__builtin_fabsf(x)), z = u / (2 + u);
    float series = 0;
    UNROLLED
    for (int k = 13; k > 0; k -= 2)
        series = series * z * z + 1 / (float)k;
    return MAX(x, 0) + 2 * z * series;
}

/* Works out the fade of each key, and q and k times those, as rows of `stride` vectors. */
static void fade_channels(const context *c, int row, int head, const float *q, const float *k, vec *out,
                          int stride) {
    const dsp_recurrent *o = &c->op->recurrent;
    const int size = o->head_size;
    const float *alpha = row_of(c, o->alpha, row) + head * size,
                *bias = (float *)place(c, o->alpha_bias) + head * size;
    const float rate = ((const float *)place(c, o->decay))[head];
    for (int i = 0; i < size; i += FOUR_LANES, out += 4) {
        four x = f4_scale(f4_add(load4(alpha + i, size - i), load4(bias + i, size - i)), rate);
        EACH(j) x.v[j] = f_sigmoid(x.v[j]);
        x = f4_scale(x, o->least_log_decay);
        EACH(j) x.v[j] = f_exp(x.v[j]);
        scatter4(out, 1, x);
        scatter4(out + stride, 1, f4_multiply(x, load4(q + i, size - i)));
        scatter4(out + 2 * stride, 1, f4_multiply(x, load4(k + i, size - i)));
    }
}

static float fade_of_head(const context *c, int row, int head) {
    const dsp_recurrent *o = &c->op->recurrent;
    const float alpha = row_of(c, o->alpha, row)[head] + ((const float *)place(c, o->alpha_bias))[head];
    return exponential(((const float *)place(c, o->decay))[head] * softplus(alpha));
}

/* Both products are taken with the state as it was, in one pass, and a second pass changes it. */
static void delta_step(const context *c, int row, int head, int key_head, vec *result) {
    const dsp_recurrent *o = &c->op->recurrent;
    const int size = o->head_size, vectors = size * fours_up(size) / LANES;
    vec *a = state_of(c, row) + (o->n_taps - 1) * fours_up(o->channels) / LANES + head * vectors;
    if (begins_sequence(c, row)) {
        const bool restores = c->program->mode == STEP_TAKING_BACK;
        prefetch((uint8_t *)a + (restores ? o->earlier - o->state : 0), vectors * VECTOR_BYTES);
        if (c->program->mode != STEP_PLAIN)
            exchange_state(c, row, a, vectors);
    }
    const float *in = row_of(c, o->in, row), *q = in + key_head * size;
    const float *k = q + o->key_heads * size, *v = in + (2 * o->key_heads + head) * size;
    if (row + 1 < c->n_rows) /* its q, k and, if there are as many value heads, v */
        prefetch_rows(q + o->in.stride, size * sizeof(float), o->key_heads * size * sizeof(float), 3);
    const float q_scale = inverse_root((dot_product(q, q, size) + 1e-6f) * (float)size);
    const float k_scale = inverse_root(dot_product(k, k, size) + 1e-6f), overlap = dot_product(k, q, size);
    const int padded = fours_up(size);
    const bool by_channel = o->by_channel;
    const float decay = by_channel ? 1 : fade_of_head(c, row, head);
    float *fades = (float *)result + padded;
    if (by_channel)
        fade_channels(c, row, head, q, k, (vec *)fades, padded / LANES);
    else
        *fades = decay;
    const float beta = k_scale / (1 + exponential(MIN(80, -row_of(c, o->beta, row)[head])));
    for (int i = 0; c->rows[row].position == 0 && i < vectors; i++)
        a[i] = Q6_V_vzero();
    for (int first = 0; first < size; first += FOUR_LANES, a += 4 * size) {
        four sums[2];
        f4_weigh_rows(a, size, by_channel ? fades + 2 * padded : k, by_channel ? fades + padded : q, sums);
        const four change = f4_scale(
            f4_add_product(load4(v + first, size - first), sums[0], four_of(splat(-k_scale * decay))), beta);
        scatter4(
            result + first / LANES, 1,
            f4_add_product(f4_scale(sums[1], decay * q_scale), change, four_of(splat(overlap * q_scale))));
        (by_channel ? f4_update_each_row : f4_update_rows)(a, size, fades, &change, k);
    }
}

static void delta_head_task(void *job, int head, int worker) {
    const context *c = job;
    const dsp_recurrent *o = &c->op->recurrent;
    const int size = o->head_size, key_head = head % o->key_heads;
    vec *result = private_of(c, worker);
    for (int row = 0; row < c->n_rows; row++) {
        const float *z = row_of(c, o->z, row) + head * size;
        prefetch(z, size * sizeof(float));
        delta_step(c, row, head, key_head, result);
        copy_normed(result, (const float *)result, size, true, place(c, o->norm), o->eps);
        const gate silu = gate_of(c, &o->silu);
        for (int d = 0; d < size; d += FOUR_LANES) {
            const four x = load4(z + d, size - d), sigmoid = f4_gate(&silu, x);
            store4(row_of(c, o->out, row) + head * size + d,
                   f4_multiply(gather4(result + d / LANES, 1),
                               o->by_channel ? sigmoid : f4_multiply(x, sigmoid)),
                   size - d);
        }
    }
}

static void recur(context *c) {
    const dsp_recurrent *o = &c->op->recurrent;
    const bool delta_net = c->op->kind == DSP_DELTA_NET;
    if (c->program->mode != STEP_PLAIN)
        workers_run(exchange_inputs_task, c, c->n_rows);
    workers_run(delta_net ? delta_conv_task : short_conv_task, c, DIV_UP(o->channels, FOUR_LANES));
    if (delta_net)
        workers_run(delta_head_task, c, o->value_heads);
}

#endif
