#include "plan/plan.h"

#include "base/util.h"

#include <string.h>

/* What an op reads and writes, whatever its kind. */
typedef struct op_parts {
    const matrix
        *arrays[MATMUL_MAX_PARTS]; /* each of `stored` matrices, of which a row multiplies by `used` */
    int n_arrays, stored, used;
    operand outputs[MATMUL_MAX_PARTS];
    const activation *activation;
    operand inputs[5]; /* apart from outputs that it adds to */
} op_parts;

static op_parts parts_of(const op *o) {
    op_parts parts = {.stored = 1, .used = 1};
    switch (o->kind) {
    case OP_MATMUL:
        parts.inputs[0] = o->matmul.in.x;
        for (; parts.n_arrays < o->matmul.n_parts; parts.n_arrays++) {
            parts.arrays[parts.n_arrays] = &o->matmul.parts[parts.n_arrays].weight;
            parts.outputs[parts.n_arrays] = o->matmul.parts[parts.n_arrays].out;
        }
        break;
    case OP_GLU:
        return (op_parts){{&o->glu.gate, &o->glu.up}, o->glu.up.data ? 2 : 1,      1, 1, {o->glu.out},
                          &o->glu.activation,         {o->glu.in.x, o->glu.factor}};
    case OP_NORM:
        return (op_parts){.outputs = {o->norm.out}, .inputs = {o->norm.in}};
    case OP_ATTENTION: {
        const op_attention *a = &o->attention;
        return (op_parts){.outputs = {a->out}, .inputs = {a->q, a->k, a->v, a->rope, a->q_rope}};
    }
    case OP_SHORT_CONV:
        return (op_parts){.outputs = {o->short_conv.out}, .inputs = {o->short_conv.in}};
    case OP_DELTA_NET: {
        const op_delta_net *n = &o->delta_net;
        return (op_parts){.outputs = {n->out}, .inputs = {n->qkv, n->z, n->alpha, n->beta}};
    }
    case OP_EXPERTS: {
        const op_experts *e = &o->experts;
        return (op_parts){{e->gate, e->up, e->down}, 3, e->n_experts, e->n_used, {e->out}, &e->activation,
                          {e->in.x, e->router}};
    }
    case OP_GATE:
        return (op_parts){.outputs = {o->gate.out}, .inputs = {o->gate.in, o->gate.gates}};
    case OP_GRID_CONV:
        return (op_parts){.outputs = {o->grid_conv.out},
                          .inputs = {o->grid_conv.in, o->grid_conv.neighbours}};
    case OP_CLAMP:
        return (op_parts){.outputs = {o->clamp.out},
                          .activation = o->clamp.factor.width ? &o->clamp.activation : NULL,
                          .inputs = {o->clamp.in, o->clamp.factor}};
    case OP_ROTATE:
        return (op_parts){.outputs = {o->rotate.out}, .inputs = {o->rotate.in.x}};
    case OP_KEEP_OUTPUTS:
        break;
    }
    return parts;
}

uint64_t op_needs(const op *o) {
    const op_parts parts = parts_of(o);
    uint64_t needs = NEEDS_OP(o->kind) | (parts.activation ? NEEDS_ACTIVATION(*parts.activation) : 0);
    for (int i = 0; i < parts.n_arrays; i++)
        needs |= type_is_low_bit(parts.arrays[i]->type) ? NEEDS_LOW_BITS : 0;
    needs |= o->kind == OP_NORM && o->norm.centred ? NEEDS_CENTRED_NORM : 0;
    needs |= o->kind == OP_NORM && o->norm.bias ? NEEDS_NORM_BIAS : 0;
    needs |= o->kind == OP_GLU && !o->glu.up.data && !o->glu.factor.width ? NEEDS_UNGATED : 0;
    needs |= o->kind == OP_ATTENTION && o->attention.sees_ahead ? NEEDS_ATTENTION_AHEAD : 0;
    needs |= o->kind == OP_EXPERTS && o->experts.routing.sigmoid ? NEEDS_SIGMOID_ROUTING : 0;
    needs |= o->kind == OP_DELTA_NET && o->delta_net.by_channel ? NEEDS_DECAY_BY_CHANNEL : 0;
    return needs;
}

int op_matrix_count(const op *o) {
    const op_parts parts = parts_of(o);
    return parts.n_arrays * parts.stored;
}

const matrix *op_matrix(const op *o, int index) {
    const op_parts parts = parts_of(o);
    return parts.arrays[index / MAX(parts.stored, 1)] + index % MAX(parts.stored, 1);
}

static bool any_overlaps(const operand *some, size_t count, operand x) {
    for (const operand *y = some; y < some + count; y++)
        if (y->width > 0 && y->buffer == x.buffer && y->offset < x.offset + x.width &&
            x.offset < y->offset + y->width)
            return true;
    return false;
}

bool op_reads(const op *o, operand x) {
    const op_parts parts = parts_of(o);
    return any_overlaps(parts.inputs, COUNT_OF(parts.inputs), x);
}

bool op_writes(const op *o, operand x) {
    const op_parts parts = parts_of(o);
    return any_overlaps(parts.outputs, COUNT_OF(parts.outputs), x);
}

bool plan_buffer_holds_outputs(const plan *p, int buffer) {
    if (p->starts_at_outputs)
        return true;
    if (buffer == BUFFER_STREAM)
        return false;
    /* Every other buffer is written before it is read. */
    for (int i = 0; i < p->n_ops && p->ops[i].kind != OP_KEEP_OUTPUTS; i++)
        if (op_writes(&p->ops[i], (operand){buffer, 0, p->strides[buffer]}))
            return false;
    return true;
}

double plan_row_work(const plan *p) {
    double work = 0;
    for (const op *o = p->ops; !p->starts_at_outputs && o < p->ops + p->n_ops && o->kind != OP_KEEP_OUTPUTS;
         o++) {
        const op_parts parts = parts_of(o);
        for (int i = 0; i < parts.n_arrays; i++)
            work += (double)parts.arrays[i]->rows * parts.arrays[i]->cols * parts.used;
    }
    return work;
}

size_t op_weight_bytes(const op *o) {
    size_t bytes = 0;
    const op_parts parts = parts_of(o);
    for (int i = 0; i < parts.n_arrays; i++)
        bytes += matrix_bytes(parts.arrays[i]) * (size_t)parts.stored;
    return bytes;
}

void plan_copy_state(const plan *p, float *to, const float *from) {
    for (int i = 0; i < p->n_states; i++)
        memcpy(to + p->states[i].offset, from + p->states[i].offset, p->states[i].floats * sizeof(float));
}
