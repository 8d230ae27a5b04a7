#include "plan/planner.h"

#include "base/util.h"
#include "plan/rotate.h"

#include <math.h>

enum { PROJECTED = BUFFER_STREAM + 1, MIXED, BRANCH, BRANCH_SUM, LOGITS };
_Static_assert((int)LOGITS < BUFFER_ROTATED, "rotated inputs have a buffer to themselves");
enum { MAX_OPS_IN_BLOCK = 7, MAX_OTHER_OPS = 4 };

typedef struct planner {
    const layout *layout;
    const tower *model;
    plan_range range;
    plan *plan;
    op *ops;
    kv_cache *caches;
    recurrent_state *states;
    int *cache_of_layer;
    size_t page_end[N_POOLS], state_end; /* where the next block's state goes in the portable form */
    operand x;                           /* the residual */
} planner;

static op *add_op(planner *p, op_kind kind, const char *name) {
    op *o = &p->ops[p->plan->n_ops++];
    o->kind = kind;
    o->name = name;
    return o;
}

static operand place(planner *p, int buffer, int offset, int width) {
    p->plan->strides[buffer] = MAX(p->plan->strides[buffer], offset + ROUND_UP(width, OPERAND_ALIGN));
    return (operand){buffer, offset, width};
}

static normed_input normed(operand x, norm n) {
    switch (n.kind) {
    case NORM_RMS:
        return (normed_input){x, n.weight, n.eps};
    case NORM_NONE:
        break;
    }
    return (normed_input){.x = x};
}

/* Projects one input by several matrices, side by side in `buffer`. Those that are absent are left out. */
static op_matmul *project(planner *p, const char *name, normed_input in, int buffer, const projection *parts,
                          int n_parts) {
    op_matmul *o = &add_op(p, OP_MATMUL, name)->matmul;
    o->in = in;
    for (int i = 0, offset = 0; i < n_parts && parts[i].weight.data; i++) {
        const operand out = place(p, buffer, offset, parts[i].weight.rows);
        o->parts[o->n_parts++] = (struct matmul_part){parts[i].weight, parts[i].bias, out};
        offset += ROUND_UP(out.width, OPERAND_ALIGN);
    }
    return o;
}

static operand project_one(planner *p, const char *name, normed_input in, int buffer, const projection *w) {
    return project(p, name, in, buffer, w, 1)->parts[0].out;
}

/* out = scale * (out + in) */
static op_norm *add_normed(planner *p, operand out, normed_input in, float scale) {
    op_norm *o = &add_op(p, OP_NORM, "post_norm")->norm;
    *o = (op_norm){in.x, out, in.norm, in.x.width, in.eps, scale, .accumulate = true};
    return o;
}

/* A block's last matmul, whose result joins the residual. */
static void finish_block(planner *p, const block *b, const char *name, const projection *w, operand in) {
    if (b->after.kind == NORM_NONE) {
        add_op(p, OP_MATMUL, name)->matmul =
            (op_matmul){.in.x = in, .n_parts = 1, .parts = {{w->weight, w->bias, p->x}}, .accumulate = true};
        return;
    }
    add_normed(p, p->x, normed(project_one(p, name, (normed_input){.x = in}, BRANCH, w), b->after), b->scale);
}

static void plan_attention(planner *p, const block *b) {
    const attention_part *a = &b->attention;
    const projection parts[] = {a->q, a->k, a->v};
    const op_matmul *qkv = project(p, "qkv", normed(p->x, b->before), PROJECTED, parts, 3);
    op_attention *o = &add_op(p, OP_ATTENTION, "attention")->attention;
    *o = (op_attention){
        .q = qkv->parts[0].out,
        .k = qkv->parts[1].out,
        .v = qkv->parts[a->v.weight.data ? 2 : 1].out,
        .out = place(p, MIXED, 0, a->heads * a->head_size),
        .pairing = p->model->pairing,
        .heads = a->heads,
        .kv_heads = a->kv_heads,
        .head_size = a->head_size,
        .cache = p->cache_of_layer[a->cache_layer],
        .window = a->window,
        .q_norm = a->q_norm,
        .k_norm = a->k_norm,
        .v_norm = a->v_norm,
        .gated = a->gated,
        .eps = a->eps,
        .scale = a->scale,
    };
    if (a->rope != NO_ROPE) {
        o->rope = p->layout->rope[a->rope];
        o->q_rope = p->layout->q_rope[a->rope];
    }
    finish_block(p, b, "attention_out", &a->out, o->out);
}

static void plan_short_conv(planner *p, const block *b) {
    const short_conv_part *c = &b->short_conv;
    const operand in = project_one(p, "conv_in", normed(p->x, b->before), PROJECTED, &c->in);
    const operand out = place(p, MIXED, 0, p->x.width);
    add_op(p, OP_SHORT_CONV, "conv")->short_conv =
        (op_short_conv){in, out, {c->taps, out.width, c->n_taps}, .state = p->plan->n_states - 1};
    finish_block(p, b, "conv_out", &c->out, out);
}

static void plan_delta_net(planner *p, const block *b) {
    const delta_net_part *n = &b->delta_net;
    const projection parts[] = {n->qkv, n->z, n->alpha, n->beta};
    const op_matmul *in = project(p, "delta_in", normed(p->x, b->before), PROJECTED, parts, 4);
    const operand out = place(p, MIXED, 0, n->z.weight.rows);
    add_op(p, OP_DELTA_NET, "delta_net")->delta_net = (op_delta_net){
        .qkv = in->parts[0].out,
        .z = in->parts[1].out,
        .alpha = in->parts[2].out,
        .beta = in->parts[3].out,
        .out = out,
        .conv = {n->taps, n->qkv.weight.rows, n->n_taps},
        .key_heads = n->key_heads,
        .value_heads = n->value_heads,
        .head_size = n->head_size,
        .decay = n->decay,
        .alpha_bias = n->alpha_bias,
        .norm = n->norm,
        .eps = n->eps,
        .state = p->plan->n_states - 1,
    };
    finish_block(p, b, "delta_out", &n->out, out);
}

static op_glu *plan_gate(planner *p, const char *name, norm before, const glu_part *g) {
    op_glu *o = &add_op(p, OP_GLU, name)->glu;
    *o = (op_glu){
        .in = normed(p->x, before),
        .gate = g->gate.weight,
        .gate_bias = g->gate.bias,
        .up = g->up.weight,
        .up_bias = g->up.bias,
        .activation = g->activation,
        .out = place(p, MIXED, 0, g->gate.weight.rows),
    };
    return o;
}

static void plan_routed_experts(planner *p, const block *b, operand out) {
    const experts_part *e = &b->experts;
    const operand router = project_one(p, "router", normed(p->x, e->router_norm), PROJECTED, &e->router);
    add_op(p, OP_EXPERTS, "experts")->experts = (op_experts){
        .in = normed(p->x, b->before),
        .router = router,
        .n_experts = e->count,
        .n_used = e->used,
        .gate = e->gate,
        .up = e->up,
        .down = e->down,
        .scales = e->scales,
        .activation = e->activation,
        .out = out,
        .accumulate = out.buffer == BUFFER_STREAM,
        .keep_mapped = b->layer < p->range.mapped_expert_layers,
    };
}

static void plan_experts(planner *p, const block *b) {
    const experts_part *e = &b->experts;
    if (!e->shared.down.weight.data) {
        plan_routed_experts(p, b, p->x);
        return;
    }
    const normed_input hidden = {.x = plan_gate(p, "ffn_gate_up", e->shared_before, &e->shared)->out};
    if (b->after.kind == NORM_NONE) {
        plan_routed_experts(p, b, p->x);
        finish_block(p, b, "ffn_down", &e->shared.down, hidden.x);
        return;
    }
    const operand branch = project_one(p, "ffn_down", hidden, BRANCH, &e->shared.down);
    const operand sum = place(p, BRANCH_SUM, 0, p->x.width);
    add_normed(p, sum, normed(branch, e->shared_after), 1)->accumulate = false;
    plan_routed_experts(p, b, branch);
    add_normed(p, sum, normed(branch, e->routed_after), 1);
    add_normed(p, p->x, normed(sum, b->after), b->scale);
}

/* The stream arrives holding the table's part of each layer's embedding. */
static void plan_layer_embeddings(planner *p) {
    const layer_embeddings *e = &p->model->per_layer;
    const operand projected =
        project_one(p, "embed_in", (normed_input){.x = p->x}, PROJECTED, &e->from_input);
    op_norm *o = add_normed(p, p->layout->per_layer, normed(projected, e->norm), sqrtf(0.5f));
    o->group = e->width;
    o->eps *= (float)p->x.width; /* the same as dividing the input by sqrt(width) */
}

static void plan_embedding_gate(planner *p, const block *b) {
    const int width = p->model->per_layer.width;
    op_glu *o = plan_gate(p, "embed_gate", b->before, &b->glu);
    o->factor = (operand){BUFFER_STREAM, p->layout->per_layer.offset + b->layer * width, width};
    finish_block(p, b, "embed_out", &b->glu.down, o->out);
}

static void plan_block(planner *p, const block *b) {
    switch (b->kind) {
    case BLOCK_ATTENTION:
        plan_attention(p, b);
        break;
    case BLOCK_SHORT_CONV:
        plan_short_conv(p, b);
        break;
    case BLOCK_DELTA_NET:
        plan_delta_net(p, b);
        break;
    case BLOCK_GLU:
        finish_block(p, b, "ffn_down", &b->glu.down, plan_gate(p, "ffn_gate_up", b->before, &b->glu)->out);
        break;
    case BLOCK_EXPERTS:
        plan_experts(p, b);
        break;
    case BLOCK_EMBEDDING_GATE:
        plan_embedding_gate(p, b);
        break;
    }
}

/* Past this block nothing is remembered, so only rows whose logits are wanted go on. */
static const block *last_stateful_block(const tower *model) {
    const block *b = &model->blocks[model->n_blocks - 1];
    while (!block_owns_cache(b) && !block_state_floats(b))
        b--;
    return b;
}

static void plan_head(planner *p) {
    op_matmul *o = project(p, "head", normed(p->x, p->model->output_norm), LOGITS, &p->model->output, 1);
    o->softcap = p->model->softcap;
    p->plan->result = o->parts[0].out;
}

static void claim_state(planner *p, const block *b) {
    const bool in_range = b->layer >= p->range.first;
    if (block_owns_cache(b)) {
        kv_cache cache = layout_cache(p->layout, b);
        cache.offset = p->page_end[cache.pool];
        p->page_end[cache.pool] += cache_page_bytes(&cache);
        p->cache_of_layer[b->layer] = p->plan->n_caches;
        if (in_range)
            p->caches[p->plan->n_caches++] = cache;
    }
    const recurrent_state state = {block_state_floats(b), p->state_end};
    p->state_end += state.floats;
    if (in_range && state.floats)
        p->states[p->plan->n_states++] = state;
}

int plan_next_cut(const tower *model, int first) {
    for (const block *b = model->blocks; b < model->blocks + model->n_blocks; b++)
        if (b->kind == BLOCK_ATTENTION && b->layer >= first && b->attention.cache_layer < first)
            first = b->layer + 1;
    return first;
}

wyrm_status plan_build(const layout *y, plan_range range, arena *memory, plan *result, wyrm_error *err) {
    const tower *model = y->model;
    const block *last_stateful = last_stateful_block(model);
    planner p = {
        .layout = y,
        .model = model,
        .range = range,
        .plan = result,
        .ops = ARENA_NEW(memory, op, model->n_blocks * MAX_OPS_IN_BLOCK + MAX_OTHER_OPS),
        .caches = ARENA_NEW(memory, kv_cache, model->n_blocks),
        .states = ARENA_NEW(memory, recurrent_state, model->n_blocks),
        .cache_of_layer = ARENA_NEW(memory, int, model->n_layers),
        .x = y->residual,
    };
    if (!p.ops || !p.caches || !p.states || !p.cache_of_layer)
        return FAIL_MEMORY(err);
    *result = (plan){
        .ops = p.ops,
        .strides[BUFFER_STREAM] = y->stream_stride,
        .caches = p.caches,
        .states = p.states,
        .starts_at_outputs = range.first > last_stateful->layer,
        .result = {BUFFER_STREAM, 0, y->stream_stride},
    };

    if (range.first == 0 && model->per_layer.width)
        plan_layer_embeddings(&p);
    for (const block *b = model->blocks; b < model->blocks + model->n_blocks && b->layer < range.end; b++) {
        claim_state(&p, b);
        if (b->layer < range.first)
            continue;
        plan_block(&p, b);
        if (b == last_stateful)
            add_op(&p, OP_KEEP_OUTPUTS, "keep_outputs");
    }
    if (range.end > model->n_layers)
        plan_head(&p);
    return plan_add_rotations(result, &model->rotations, memory, err);
}
