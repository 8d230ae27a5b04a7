#include "plan/plan.h"

#include <string.h>

static bool is_in(operand x, int buffer) {
    return x.width > 0 && x.buffer == buffer;
}

static bool op_writes(const op *o, int buffer) {
    switch (o->kind) {
    case OP_MATMUL:
        for (int i = 0; i < o->matmul.n_parts; i++)
            if (is_in(o->matmul.parts[i].out, buffer))
                return true;
        return false;
    case OP_GLU:
        return is_in(o->glu.out, buffer);
    case OP_NORM:
        return is_in(o->norm.out, buffer);
    case OP_ATTENTION:
        return is_in(o->attention.out, buffer);
    case OP_SHORT_CONV:
        return is_in(o->short_conv.out, buffer);
    case OP_DELTA_NET:
        return is_in(o->delta_net.out, buffer);
    case OP_EXPERTS:
        return is_in(o->experts.out, buffer);
    case OP_KEEP_OUTPUTS:
        break;
    }
    return false;
}

bool plan_buffer_holds_outputs(const plan *p, int buffer) {
    if (p->starts_at_outputs)
        return true;
    if (buffer == BUFFER_STREAM)
        return false;
    /* Every other buffer is written before it is read. */
    for (int i = 0; i < p->n_ops && p->ops[i].kind != OP_KEEP_OUTPUTS; i++)
        if (op_writes(&p->ops[i], buffer))
            return false;
    return true;
}

static double weights_in(const matrix *m) {
    return m->data ? (double)m->rows * m->cols : 0;
}

double plan_row_work(const plan *p) {
    double work = 0;
    for (const op *o = p->ops; !p->starts_at_outputs && o < p->ops + p->n_ops && o->kind != OP_KEEP_OUTPUTS;
         o++) {
        for (int i = 0; o->kind == OP_MATMUL && i < o->matmul.n_parts; i++)
            work += weights_in(&o->matmul.parts[i].weight);
        if (o->kind == OP_GLU)
            work += weights_in(&o->glu.gate) + weights_in(&o->glu.up);
        if (o->kind == OP_EXPERTS)
            work += 3 * weights_in(o->experts.gate) * o->experts.n_used;
    }
    return work;
}

size_t op_weight_bytes(const op *o) {
    size_t bytes = 0;
    if (o->kind == OP_MATMUL)
        for (int i = 0; i < o->matmul.n_parts; i++)
            bytes += matrix_bytes(&o->matmul.parts[i].weight);
    if (o->kind == OP_GLU)
        bytes = matrix_bytes(&o->glu.gate) + matrix_bytes(&o->glu.up);
    if (o->kind == OP_EXPERTS)
        bytes =
            (matrix_bytes(o->experts.gate) + matrix_bytes(o->experts.up) + matrix_bytes(o->experts.down)) *
            (size_t)o->experts.n_experts;
    return bytes;
}

void plan_copy_state(const plan *p, float *to, const float *from) {
    for (int i = 0; i < p->n_states; i++)
        memcpy(to + p->states[i].offset, from + p->states[i].offset, p->states[i].floats * sizeof(float));
}
