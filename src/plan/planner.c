#include "plan/planner.h"

#include "base/util.h"
#include "plan/rotate.h"

#include <math.h>

enum { PROJECTED = BUFFER_STREAM + 1, MIXED, BRANCH, BRANCH_SUM, GATED, LOGITS, CLAMPED = BRANCH_SUM };
_Static_assert((int)LOGITS < BUFFER_ROTATED, "rotated inputs have a buffer to themselves");
enum { MAX_OPS_IN_BLOCK = 16, MAX_OTHER_OPS = 8 };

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
    operand normed;                      /* as many columns again, with which it may change places */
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
    return n.kind == NORM_RMS ? (normed_input){x, n.weight, n.eps} : (normed_input){.x = x};
}

static void add_norm(planner *p, const char *name, operand in, operand out, norm n) {
    add_op(p, OP_NORM, name)->norm = (op_norm){
        in, out, n.weight, in.width, n.eps, .scale = 1, .centred = n.kind == NORM_LAYER, .bias = n.bias};
}

/* x = n(x) */
static void norm_residual(planner *p, const char *name, norm n) {
    if (n.kind == NORM_NONE)
        return;
    const operand before = p->x;
    add_norm(p, name, before, p->normed, n);
    p->x = p->normed;
    p->normed = before;
}

/* The product that reads an RMS norm works it out. A layer norm takes an op, which comes before its block. */
static void plan_layer_norm(planner *p, norm n) {
    if (n.kind == NORM_LAYER)
        add_norm(p, "layer_norm", p->x, p->normed, n);
}

static normed_input normed_residual(const planner *p, norm n) {
    return normed(n.kind == NORM_LAYER || n.kind == NORM_REUSED ? p->normed : p->x, n);
}

static int column_after(operand x) {
    return x.offset + ROUND_UP(x.width, OPERAND_ALIGN);
}

static operand add_part(planner *p, op_matmul *o, const projection *w, int buffer, int offset) {
    const operand out = place(p, buffer, offset, w->weight.rows);
    o->parts[o->n_parts++] = (struct matmul_part){w->weight, w->bias, out};
    return out;
}

/* Projects one input by several matrices, side by side in `buffer`. Those that are absent are left out. */
static op_matmul *project(planner *p, const char *name, normed_input in, int buffer, const projection *parts,
                          int n_parts) {
    op_matmul *o = &add_op(p, OP_MATMUL, name)->matmul;
    o->in = in;
    for (int i = 0, offset = 0; i < n_parts; i++)
        if (parts[i].weight.data)
            offset = column_after(add_part(p, o, &parts[i], buffer, offset));
    return o;
}

static op_clamp *add_clamp(planner *p, operand in, operand out, bounds b) {
    op_clamp *o = &add_op(p, OP_CLAMP, "clamp")->clamp;
    *o = (op_clamp){.in = in, .out = out, .bounds = b};
    return o;
}

/* As `project`, for matrices that all have clamps; `outs` gets their results. Those that clamp their input
 * alike share a product. Returns the last clamp, which is that of the last result. */
static op_clamp *project_clamped(planner *p, const char *name, normed_input in, int buffer,
                                 const projection *parts, int n_parts, operand *outs) {
    if (in.norm) {
        add_norm(p, "norm", in.x, p->normed, (norm){NORM_RMS, in.norm, .eps = in.eps});
        in.x = p->normed;
    }
    op_matmul *o = NULL;
    for (int i = 0; i < n_parts; i++) {
        const bounds b = parts[i].clamps->in;
        if (i == 0 || b.low != parts[i - 1].clamps->in.low || b.high != parts[i - 1].clamps->in.high) {
            const operand clamped = add_clamp(p, in.x, place(p, CLAMPED, 0, in.x.width), b)->out;
            o = project(p, name, (normed_input){.x = clamped}, buffer, NULL, 0);
        }
        outs[i] = add_part(p, o, &parts[i], buffer, i ? column_after(outs[i - 1]) : 0);
    }
    op_clamp *last = NULL;
    for (int i = 0; i < n_parts; i++)
        last = add_clamp(p, outs[i], outs[i], parts[i].clamps->out);
    return last;
}

static operand project_after(planner *p, const char *name, normed_input in, operand earlier,
                             const projection *w) {
    return add_part(p, project(p, name, in, earlier.buffer, NULL, 0), w, earlier.buffer,
                    column_after(earlier));
}

static operand project_one(planner *p, const char *name, normed_input in, int buffer, const projection *w) {
    if (w->clamps)
        return project_clamped(p, name, in, buffer, w, 1, &(operand){0})->out;
    return project(p, name, in, buffer, w, 1)->parts[0].out;
}

/* out = scale * (out + in) */
static op_norm *add_normed(planner *p, operand out, normed_input in, float scale) {
    op_norm *o = &add_op(p, OP_NORM, "post_norm")->norm;
    *o = (op_norm){in.x, out, in.norm, in.x.width, in.eps, scale, .accumulate = true};
    return o;
}

static void add_to_residual(planner *p, const char *name, const projection *w, operand in) {
    add_op(p, OP_MATMUL, name)->matmul =
        (op_matmul){.in.x = in, .n_parts = 1, .parts = {{w->weight, w->bias, p->x}}, .accumulate = true};
}

/* A block's last matmul, whose result joins the residual. */
static void finish_block(planner *p, const block *b, const char *name, const projection *w, operand in) {
    if (b->after.kind == NORM_NONE) {
        add_to_residual(p, name, w, in);
        return;
    }
    add_normed(p, p->x, normed(project_one(p, name, (normed_input){.x = in}, BRANCH, w), b->after), b->scale);
}

static operand gate_runs(planner *p, const char *name, operand in, operand gates, int buffer, int width) {
    const operand out = place(p, buffer, 0, width);
    add_op(p, OP_GATE, name)->gate = (op_gate){in, gates, out};
    return out;
}

typedef struct attention_inputs {
    operand q, k, v, head_gates;
} attention_inputs;

static attention_inputs plan_qkv(planner *p, const block *b) {
    const attention_part *a = &b->attention;
    const projection parts[] = {a->q, a->k, a->v, a->head_gate};
    if (a->q.clamps) {
        operand outs[3];
        project_clamped(p, "qkv", normed_residual(p, b->before), PROJECTED, parts, 3, outs);
        return (attention_inputs){outs[0], outs[1], .v = outs[2]};
    }
    const op_matmul *o = project(p, "qkv", normed_residual(p, b->before), PROJECTED, parts, 4);
    return (attention_inputs){o->parts[0].out, o->parts[1].out, o->parts[a->v.weight.data ? 2 : 1].out,
                              o->parts[o->n_parts - 1].out};
}

static attention_inputs plan_latent_qkv(planner *p, const block *b) {
    const attention_part *a = &b->attention;
    const latent_part *t = &a->latent;
    const projection parts[] = {t->q.weight.data ? t->q : a->q, a->head_gate, t->content};
    op_matmul *o = project(p, "latent_in", normed_residual(p, b->before), PROJECTED, parts, 3);
    const operand raw = o->parts[2].out, content = place(p, PROJECTED, column_after(raw), raw.width);
    const operand position = add_part(p, o, &t->position, PROJECTED, column_after(content));
    add_op(p, OP_NORM, "latent_norm")->norm = (op_norm){raw, content, t->norm, raw.width, a->eps, .scale = 1};

    const operand both = {PROJECTED, content.offset, content.width + position.width};
    attention_inputs in = {.q = o->parts[0].out, .head_gates = o->parts[1].out};
    in.k = project_one(p, "latent_k", (normed_input){.x = both}, BRANCH, &a->k);
    in.v = project_after(p, "latent_v", (normed_input){.x = content}, in.k, &a->v);
    if (t->q.weight.data)
        in.q = project_after(p, "latent_q", (normed_input){in.q, t->q_norm, a->eps}, in.v, &a->q);
    return in;
}

static void plan_attention(planner *p, const block *b) {
    const attention_part *a = &b->attention;
    const attention_inputs in = a->latent.content.weight.data ? plan_latent_qkv(p, b) : plan_qkv(p, b);
    op_attention *o = &add_op(p, OP_ATTENTION, "attention")->attention;
    *o = (op_attention){
        .q = in.q,
        .k = in.k,
        .v = in.v,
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
        .sees_ahead = a->sees_ahead,
        .eps = a->eps,
        .scale = a->scale,
    };
    if (a->rope != NO_ROPE) {
        o->rope = p->layout->rope[a->rope];
        o->q_rope = p->layout->q_rope[a->rope];
    }
    operand out = o->out;
    if (a->head_gate.weight.data)
        out = gate_runs(p, "head_gate", out, in.head_gates, GATED, a->out.weight.cols);
    finish_block(p, b, "attention_out", &a->out, out);
}

static void plan_short_conv(planner *p, const block *b) {
    const short_conv_part *c = &b->short_conv;
    const operand in = project_one(p, "conv_in", normed_residual(p, b->before), PROJECTED, &c->in);
    const operand out = place(p, MIXED, 0, p->x.width);
    if (b->kind == BLOCK_GRID_CONV)
        add_op(p, OP_GRID_CONV, "conv")->grid_conv = (op_grid_conv){in, out, p->layout->neighbours, c->taps};
    else
        add_op(p, OP_SHORT_CONV, "conv")->short_conv =
            (op_short_conv){in, out, {c->taps, out.width, c->n_taps}, .state = p->plan->n_states - 1};
    finish_block(p, b, "conv_out", &c->out, out);
}

static void plan_delta_net(planner *p, const block *b) {
    const delta_net_part *n = &b->delta_net;
    const normed_input h = normed_residual(p, b->before);
    const projection parts[] = {n->qkv[0], n->z, n->alpha, n->beta};
    const struct matmul_part *gates;
    if (n->qkv[1].weight.data) { /* too many for one op */
        project(p, "delta_in", h, PROJECTED, n->qkv, 3);
        gates = project(p, "delta_gates", h, BRANCH, parts + 1, 3)->parts;
    } else {
        gates = project(p, "delta_in", h, PROJECTED, parts, 4)->parts + 1;
    }
    const operand out = place(p, MIXED, 0, n->z.weight.rows);
    add_op(p, OP_DELTA_NET, "delta_net")->delta_net = (op_delta_net){
        .qkv = {PROJECTED, 0, delta_net_channels(n)},
        .z = gates[0].out,
        .alpha = gates[1].out,
        .beta = gates[2].out,
        .out = out,
        .conv = {n->taps, delta_net_channels(n), n->n_taps},
        .key_heads = n->key_heads,
        .value_heads = n->value_heads,
        .head_size = n->head_size,
        .decay = n->decay,
        .alpha_bias = n->alpha_bias,
        .norm = n->norm,
        .eps = n->eps,
        .least_log_decay = n->least_log_decay,
        .by_channel = n->by_channel,
        .state = p->plan->n_states - 1,
    };
    finish_block(p, b, "delta_out", &n->out, out);
}

static op_glu *plan_gate(planner *p, const char *name, norm before, const glu_part *g) {
    op_glu *o = &add_op(p, OP_GLU, name)->glu;
    *o = (op_glu){
        .in = normed_residual(p, before),
        .gate = g->gate.weight,
        .gate_bias = g->gate.bias,
        .up = g->up.weight,
        .up_bias = g->up.bias,
        .activation = g->activation,
        .out = place(p, MIXED, 0, g->gate.weight.rows),
    };
    return o;
}

/* The gate's clamp comes before its activation, so the two products cannot be an OP_GLU. */
static operand plan_clamped_gate(planner *p, norm before, const glu_part *g) {
    operand outs[2];
    op_clamp *gate = project_clamped(p, "ffn_gate_up", normed_residual(p, before), PROJECTED,
                                     (projection[]){g->up, g->gate}, 2, outs);
    gate->factor = outs[0];
    gate->activation = g->activation;
    return gate->out;
}

static void plan_glu(planner *p, const block *b) {
    const glu_part *g = &b->glu;
    finish_block(p, b, "ffn_down", &g->down,
                 g->gate.clamps ? plan_clamped_gate(p, b->before, g)
                                : plan_gate(p, "ffn_gate_up", b->before, g)->out);
}

/* Returns the shared expert's gate, which is projected with the router. */
static operand plan_routed_experts(planner *p, const block *b, operand out) {
    const experts_part *e = &b->experts;
    const projection parts[] = {e->router, e->shared_gate};
    const op_matmul *router = project(p, "router", normed_residual(p, e->router_norm), PROJECTED, parts, 2);
    add_op(p, OP_EXPERTS, "experts")->experts = (op_experts){
        .in = normed_residual(p, b->before),
        .router = router->parts[0].out,
        .n_experts = e->count,
        .n_used = e->used,
        .routing = e->routing,
        .gate = e->gate,
        .up = e->up,
        .down = e->down,
        .scales = e->scales,
        .activation = e->activation,
        .out = out,
        .accumulate = out.buffer == BUFFER_STREAM,
        .keep_mapped = b->layer < p->range.mapped_expert_layers,
        .resident_bytes =
            (size_t)ceil(p->range.resident_share * (double)(expert_bytes(e) * (size_t)e->count)),
    };
    return router->parts[1].out;
}

static void plan_experts(planner *p, const block *b) {
    const experts_part *e = &b->experts;
    if (!e->shared.down.weight.data) {
        plan_routed_experts(p, b, p->x);
        return;
    }
    const normed_input hidden = {.x = plan_gate(p, "ffn_gate_up", e->shared_before, &e->shared)->out};
    if (b->after.kind == NORM_NONE) {
        const operand gate = plan_routed_experts(p, b, p->x);
        finish_block(p, b, "ffn_down", &e->shared.down,
                     gate.width ? gate_runs(p, "shared_gate", hidden.x, gate, GATED, hidden.x.width)
                                : hidden.x);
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
    plan_layer_norm(p, b->before);
    switch (b->kind) {
    case BLOCK_ATTENTION:
        plan_attention(p, b);
        break;
    case BLOCK_SHORT_CONV:
    case BLOCK_GRID_CONV:
        plan_short_conv(p, b);
        break;
    case BLOCK_DELTA_NET:
        plan_delta_net(p, b);
        break;
    case BLOCK_GLU:
        plan_glu(p, b);
        break;
    case BLOCK_EXPERTS:
        plan_experts(p, b);
        break;
    case BLOCK_EMBEDDING_GATE:
        plan_embedding_gate(p, b);
        break;
    }
    norm_residual(p, "norm_after_add", b->after_add);
}

/* Past this block nothing is remembered, so only rows whose logits are wanted go on. */
static const block *last_stateful_block(const tower *model) {
    const block *b = &model->blocks[model->n_blocks - 1];
    while (!block_owns_cache(b) && !block_state_floats(b))
        b--;
    return b;
}

static void plan_head(planner *p) {
    plan_layer_norm(p, p->model->output_norm);
    op_matmul *o =
        project(p, "head", normed_residual(p, p->model->output_norm), LOGITS, &p->model->output, 1);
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

static void plan_decoder(planner *p) {
    const tower *model = p->model;
    const block *last_stateful = last_stateful_block(model);
    p->plan->starts_at_outputs =
        p->range.first > (p->range.keeps_all_rows ? model->n_layers - 1 : last_stateful->layer);
    if (p->range.first == 0 && model->input.weight.data)
        add_to_residual(p, "input", &model->input, p->layout->input);
    if (p->range.first == 0 && model->per_layer.width)
        plan_layer_embeddings(p);
    for (const block *b = model->blocks; b < model->blocks + model->n_blocks && b->layer < p->range.end;
         b++) {
        claim_state(p, b);
        if (b->layer < p->range.first)
            continue;
        plan_block(p, b);
        if (b == last_stateful && !p->range.keeps_all_rows)
            add_op(p, OP_KEEP_OUTPUTS, "keep_outputs");
    }
    if (p->range.first < model->n_layers && p->range.end >= model->n_layers && model->next_hidden.weight.data)
        add_part(p, project(p, "next_hidden", normed_residual(p, model->output_norm), BUFFER_STREAM, NULL, 0),
                 &model->next_hidden, BUFFER_STREAM, p->layout->output.offset);
    if (p->range.end > model->n_layers)
        plan_head(p);
}

/* A layer overwrites the keys and values of the one before, if they have the same shape. */
static void claim_scratch_cache(planner *p, const block *b) {
    const int last = p->plan->n_caches - 1;
    if (last >= 0 && p->caches[last].kv_heads == b->attention.kv_heads &&
        p->caches[last].head_size == b->attention.head_size)
        p->cache_of_layer[b->layer] = last;
    else
        claim_state(p, b);
}

static operand plan_encoder_head(planner *p) {
    const tower *model = p->model;
    norm_residual(p, "output_norm", model->output_norm);
    if (!model->output.weight.data)
        return p->x;
    const glu_part hidden = {.gate = model->hidden, .activation = model->hidden_activation};
    const operand in = hidden.gate.weight.data ? plan_gate(p, "hidden", (norm){0}, &hidden)->out : p->x;
    op_matmul *o = project(p, "output", (normed_input){.x = in}, BUFFER_STREAM, NULL, 0);
    return add_part(p, o, &model->output, BUFFER_STREAM, p->layout->output.offset);
}

static void plan_encoder(planner *p) {
    const tower *model = p->model;
    if (model->input.weight.data)
        add_to_residual(p, "input", &model->input, p->layout->input);
    norm_residual(p, "input_norm", model->input_norm);
    for (int i = 0; i < model->n_blocks; i++) {
        const block *b = &model->blocks[i];
        op *first = &p->ops[p->plan->n_ops];
        if (block_owns_cache(b))
            claim_scratch_cache(p, b);
        plan_block(p, b);
        first->resumable = true;
    }
    p->plan->encoded = plan_encoder_head(p);
}

wyrm_status plan_build(const layout *y, plan_range range, arena *memory, plan *result, wyrm_error *err) {
    const tower *model = y->model;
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
        .normed = y->normed,
    };
    if (!p.ops || !p.caches || !p.states || !p.cache_of_layer)
        return FAIL_MEMORY(err);
    *result = (plan){
        .ops = p.ops,
        .strides[BUFFER_STREAM] = y->stream_stride,
        .caches = p.caches,
        .states = p.states,
        .result = {BUFFER_STREAM, 0, y->stream_stride},
    };

    if (model->is_encoder)
        plan_encoder(&p);
    else
        plan_decoder(&p);
    return plan_add_rotations(result, &model->rotations, memory, err);
}
