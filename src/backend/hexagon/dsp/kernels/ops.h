/* Every op on HVX. */
#ifndef HEXAGON_OPS_H
#define HEXAGON_OPS_H

#include "attention.h"
#include "matmul.h"
#include "recurrent.h"

static void norm_task(void *job, int row, int worker) {
    (void)worker;
    const context *c = job;
    const dsp_norm *o = &c->op->norm;
    const int n = o->group;
    const vec *weights = place(c, o->weight), scale = splat(o->scale);
    const bool accumulates = o->accumulate, scales = o->scale != 1;
    prefetch(row_of(c, o->in, row), o->in.width * sizeof(float));
    if (accumulates)
        prefetch(row_of(c, o->out, row), o->in.width * sizeof(float));
    for (int first = 0; first < o->in.width; first += n) {
        const float *in = row_of(c, o->in, row) + first;
        float *out = row_of(c, o->out, row) + first;
        const float squares = dot_product(in, in, n), factor = rms_factor(squares, n, o->eps);
        check_size(c, row, squares);
        for (int i = 0; i < n; i += FOUR_LANES) {
            const four x = f4_scale(load4(in + i, n - i), factor), w = gather4(weights + i / LANES, 1);
            const four y = accumulates ? f4_add_product(load4(out + i, FOUR_LANES), x, w) : f4_multiply(x, w);
            store4(out + i, scales ? f4_multiply(y, four_of(scale)) : y, n - i);
        }
    }
}

static void run_op(context *c) {
    switch (c->op->kind) {
    case DSP_MATMUL:
    case DSP_GLU:
        matmul(c);
        break;
    case DSP_NORM:
        workers_run(norm_task, c, c->n_rows);
        break;
    case DSP_ATTENTION:
        write_cache(c);
        attend_rows(c, 0, c->n_rows);
        break;
    case DSP_SHORT_CONV:
        workers_run(short_conv_task, c, DIV_UP(c->op->recurrent.channels, FOUR_LANES));
        break;
    case DSP_DELTA_NET:
        workers_run(delta_conv_task, c, DIV_UP(c->op->recurrent.channels, FOUR_LANES));
        workers_run(delta_head_task, c, c->op->recurrent.value_heads);
        break;
    }
}

#endif
