/* Every op on HVX. */
#ifndef HEXAGON_OPS_H
#define HEXAGON_OPS_H

#include "attention.h"
#include "experts.h"
#include "recurrent.h"

static const float *centre(vec *out, const float *x, int n) {
    four sums = load4(x, n);
    for (int i = FOUR_LANES; i < n; i += FOUR_LANES)
        sums = f4_add(sums, load4(x + i, n - i));
    const four shift = four_of(splat(-total4(sums) / (float)n));
    for (int i = 0; i < n; i += FOUR_LANES)
        scatter4(out + i / LANES, 1, f4_add(load4(x + i, n - i), shift));
    return (const float *)out;
}

static void norm_task(void *job, int row, int worker) {
    const context *c = job;
    const dsp_norm *o = &c->op->norm;
    const int n = o->group;
    const vec *weights = place(c, o->weight), *bias = place(c, o->bias), scale = splat(o->scale);
    const bool accumulates = o->accumulate, scales = o->scale != 1;
    prefetch(row_of(c, o->in, row), o->in.width * sizeof(float));
    if (accumulates)
        prefetch(row_of(c, o->out, row), o->in.width * sizeof(float));
    for (int first = 0; first < o->in.width; first += n) {
        const float *in = row_of(c, o->in, row) + first;
        if (o->centred)
            in = centre(private_of(c, worker), in, n);
        float *out = row_of(c, o->out, row) + first;
        const float squares = dot_product(in, in, n), factor = rms_factor(squares, n, o->eps);
        check_size(c, row, squares);
        for (int i = 0; i < n; i += FOUR_LANES) {
            const four x = f4_scale(load4(in + i, n - i), factor), w = gather4(weights + i / LANES, 1);
            four y = accumulates ? f4_add_product(load4(out + i, FOUR_LANES), x, w)
                     : bias      ? f4_add_product(gather4(bias + i / LANES, 1), x, w)
                                 : f4_multiply(x, w);
            if (accumulates && bias)
                y = f4_add(y, gather4(bias + i / LANES, 1));
            store4(out + i, scales ? f4_multiply(y, four_of(scale)) : y, n - i);
        }
    }
}

/* What is not finite must not be clamped out of sight. */
static void clamp_task(void *job, int row, int worker) {
    (void)worker;
    const context *c = job;
    const dsp_clamp *o = &c->op->clamp;
    const float *in = row_of(c, o->in, row), *factor = o->factor.width ? row_of(c, o->factor, row) : NULL;
    float *out = row_of(c, o->out, row);
    const int n = o->out.width;
    const vec low = ordered(splat(o->low)), high = ordered(splat(o->high));
    const gate g = factor ? gate_of(c, &o->gate) : (gate){0};
    prefetch(in, n * sizeof(float));
    prefetch(factor, o->factor.width * sizeof(float));
    for (int i = 0; i < n; i += FOUR_LANES) {
        four x = load4(in + i, n - i);
        EACH(j) {
            const vec clamped = ordered(Q6_Vw_vmin_VwVw(Q6_Vw_vmax_VwVw(ordered(x.v[j]), low), high));
            x.v[j] = Q6_V_vmux_QVV(Q6_Q_vcmp_gt_VwVw(splat(SOUND_LIMIT), f_abs(x.v[j])), clamped, x.v[j]);
        }
        store4(out + i, factor ? f4_multiply(f4_activate(&g, x), load4(factor + i, n - i)) : x, n - i);
    }
}

static void grid_conv_task(void *job, int row, int worker) {
    (void)worker;
    const context *c = job;
    const dsp_grid_conv *o = &c->op->grid_conv;
    const int n = o->out.width;
    const float *distances = row_of(c, o->neighbours, row), *taps = place(c, o->taps);
    for (int i = 0; i < n; i += FOUR_LANES) {
        four sum = four_of(Q6_V_vzero());
        for (int t = 0; t < o->neighbours.width; t++) {
            const float other = (float)row + distances[t];
            if (!(other >= 0 && other < (float)c->n_rows))
                continue;
            const float *in = row_of(c, o->in, (int)other);
            if (i == 0)
                prefetch(in, o->in.width * sizeof(float));
            const four gated = f4_multiply(load4(in + i, n - i), load4(in + 2 * n + i, n - i));
            sum = f4_add_product(sum, gated, load4(taps + t * n + i, n - i));
        }
        store4(row_of(c, o->out, row) + i, f4_multiply(sum, load4(row_of(c, o->in, row) + n + i, n - i)),
               n - i);
    }
}

static void gate_runs_task(void *job, int row, int worker) {
    (void)worker;
    const context *c = job;
    const dsp_gate_runs *o = &c->op->gate_runs;
    prefetch(row_of(c, o->in, row), o->in.width * sizeof(float));
    for (int index = 0; index < o->gates.width; index++) {
        const float *in = row_of(c, o->in, row) + index * o->in_run;
        float *out = row_of(c, o->out, row) + index * o->run;
        const float factor = 1 / (1 + exponential(MIN(80, -row_of(c, o->gates, row)[index])));
        for (int i = 0; i < o->run; i += FOUR_LANES)
            store4(out + i, f4_scale(load4(in + i, o->run - i), factor), o->run - i);
    }
}

static void run_op(context *c, grouped_product *multiply) {
    const row_group all = {.count = c->n_rows};
    switch (c->op->kind) {
    case DSP_MATMUL:
    case DSP_GLU:
        multiply(c, &all, &all + 1);
        break;
    case DSP_EXPERTS:
        experts(c, multiply);
        break;
    case DSP_NORM:
        workers_run(norm_task, c, c->n_rows);
        break;
    case DSP_CLAMP:
        workers_run(clamp_task, c, c->n_rows);
        break;
    case DSP_GRID_CONV:
        workers_run(grid_conv_task, c, c->n_rows);
        break;
    case DSP_GATE_RUNS:
        workers_run(gate_runs_task, c, c->n_rows);
        break;
    case DSP_ATTENTION:
        write_cache(c);
        attend_rows(c, 0, c->n_rows);
        break;
    case DSP_SHORT_CONV:
    case DSP_DELTA_NET:
        recur(c);
        break;
    }
}

#endif
