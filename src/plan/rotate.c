#include "plan/rotate.h"

#include "base/util.h"

typedef struct rewriter {
    plan *plan;
    op *ops;
} rewriter;

/* Returns what the product is to read instead. */
static normed_input add_rotation(rewriter *w, normed_input in, const rotation *r) {
    const operand out = {BUFFER_ROTATED, 0, in.x.width};
    int *stride = &w->plan->strides[BUFFER_ROTATED];
    *stride = MAX(*stride, ROUND_UP(out.width, OPERAND_ALIGN));
    w->ops[w->plan->n_ops++] = (op){.kind = OP_ROTATE, .name = "rotate", .rotate = {in, out, *r}};
    return (normed_input){.x = out};
}

/* Parts that share an input have one width, and so one rotation. Those without it get an op of their own. */
static void rewrite_matmul(rewriter *w, const rotations *all, const op *o) {
    op plain = *o, rotated = *o;
    plain.matmul.n_parts = rotated.matmul.n_parts = 0;
    const rotation *shared = NULL;
    for (const struct matmul_part *part = o->matmul.parts; part < o->matmul.parts + o->matmul.n_parts;
         part++) {
        const rotation *r = rotation_of(all, &part->weight);
        op_matmul *to = r ? &rotated.matmul : &plain.matmul;
        to->parts[to->n_parts++] = *part;
        shared = r ? r : shared;
    }
    if (plain.matmul.n_parts > 0)
        w->ops[w->plan->n_ops++] = plain;
    if (shared) {
        rotated.matmul.in = add_rotation(w, o->matmul.in, shared);
        w->ops[w->plan->n_ops++] = rotated;
    }
}

wyrm_status plan_add_rotations(plan *p, const rotations *all, arena *memory, wyrm_error *err) {
    if (all->count == 0)
        return WYRM_OK;
    const op *first = p->ops, *end = first + p->n_ops;
    rewriter w = {p, ARENA_NEW(memory, op, 3 * p->n_ops)};
    if (!w.ops)
        return FAIL_MEMORY(err);
    p->ops = w.ops;
    p->n_ops = 0;
    for (const op *o = first; o < end; o++) {
        if (o->kind == OP_MATMUL) {
            rewrite_matmul(&w, all, o);
            continue;
        }
        op copy = *o;
        const rotation *r = o->kind == OP_GLU ? rotation_of(all, &o->glu.gate) : NULL;
        for (int i = 0; i < op_matrix_count(o); i++)
            if (!rotation_of(all, op_matrix(o, i)) != !r)
                return FAIL(err, WYRM_ERR_UNSUPPORTED,
                            "'prism.hadamard.weight_names' rotates only some matrices of a '%s', which wyrm "
                            "cannot run; download another file",
                            o->name);
        if (r)
            copy.glu.in = add_rotation(&w, o->glu.in, r);
        w.ops[p->n_ops++] = copy;
    }
    return WYRM_OK;
}
