/* Every op on HVX. */
#ifndef HEXAGON_OPS_H
#define HEXAGON_OPS_H

#include "attention.h"
#include "recurrent.h"

static void norm_task(const void *job, int row, int worker) {
    const context *c = job;
    const dsp_norm *o = &c->op->norm;
    vec *normed = private_of(c, worker);
    for (int first = 0; first < o->in.width; first += o->group) {
        copy_normed(normed, row_of(c, o->in, row) + first, o->group, true, place(c, o->weight), o->eps);
        float *out = row_of(c, o->out, row) + first;
        for (int i = 0; i < o->group; i += LANES) {
            const vec y = normed[i / LANES];
            store(out + i, f_scale(o->accumulate ? f_add(y, load(out + i, LANES)) : y, o->scale),
                  o->group - i);
        }
    }
}

static void run_op(const context *c) {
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
        workers_run(short_conv_task, c, DIV_UP(c->op->recurrent.channels, LANES));
        break;
    case DSP_DELTA_NET:
        workers_run(delta_conv_task, c, DIV_UP(c->op->recurrent.channels, LANES));
        workers_run(delta_head_task, c, c->op->recurrent.value_heads);
        break;
    }
}

#endif
