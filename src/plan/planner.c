#include "plan/planner.h"

#include "base/util.h"

#include <math.h>

enum { PROJECTED = BUFFER_STREAM + 1, MIXED, BRANCH, BRANCH_SUM, LOGITS };
enum { MAX_OPS_IN_LAYER = 16 };

typedef struct planner {
    const layout *layout;
    const description *model;
    plan *plan;
    op *ops;
    kv_cache *caches;
    recurrent_state *states;
    int *cache_of_layer;
    operand x; /* the residual */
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

static normed_input normed(const planner *p, operand x, const float *norm) {
    return (normed_input){x, norm, p->model->eps};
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

/* out = scale * (out + rms(in; weight)) */
static op_norm *add_normed(planner *p, operand out, operand in, const float *weight, float scale) {
    op_norm *o = &add_op(p, OP_NORM, "post_norm")->norm;
    *o = (op_norm){in, out, weight, in.width, p->model->eps, scale, .accumulate = true};
    return o;
}

/* x += w * in, or with a norm, x = scale * (x + rms(w * in; post_norm)). */
static void add_branch(planner *p, const char *name, const projection *w, operand in, const float *post_norm,
                       float scale) {
    if (post_norm) {
        add_normed(p, p->x, project_one(p, name, normed(p, in, NULL), BRANCH, w), post_norm, scale);
        return;
    }
    add_op(p, OP_MATMUL, name)->matmul =
        (op_matmul){.in.x = in, .n_parts = 1, .parts = {{w->weight, w->bias, p->x}}, .accumulate = true};
}

static void plan_attention(planner *p, const layer *l) {
    const attention_part *a = &l->attention;
    const projection parts[] = {a->q, a->k, a->v};
    const op_matmul *qkv = project(p, "qkv", normed(p, p->x, l->mixer_norm), PROJECTED, parts, 3);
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
        .eps = p->model->eps,
        .scale = a->scale,
    };
    if (a->rope != NO_ROPE) {
        o->rope = p->layout->rope[a->rope];
        o->q_rope = p->layout->q_rope[a->rope];
    }
    add_branch(p, "attention_out", &a->out, o->out, l->mixer_post_norm, 1);
}

static void plan_short_conv(planner *p, const layer *l) {
    const short_conv_part *c = &l->short_conv;
    const operand in = project_one(p, "conv_in", normed(p, p->x, l->mixer_norm), PROJECTED, &c->in);
    const operand out = place(p, MIXED, 0, p->x.width);
    add_op(p, OP_SHORT_CONV, "conv")->short_conv =
        (op_short_conv){in, out, {c->taps, out.width, c->n_taps}, .state = p->plan->n_states - 1};
    add_branch(p, "conv_out", &c->out, out, l->mixer_post_norm, 1);
}

static void plan_delta_net(planner *p, const layer *l) {
    const delta_net_part *n = &l->delta_net;
    const projection parts[] = {n->qkv, n->z, n->alpha, n->beta};
    const op_matmul *in = project(p, "delta_in", normed(p, p->x, l->mixer_norm), PROJECTED, parts, 4);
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
        .eps = p->model->eps,
        .state = p->plan->n_states - 1,
    };
    add_branch(p, "delta_out", &n->out, out, l->mixer_post_norm, 1);
}

static op_glu *add_glu(planner *p, const char *name, const float *norm, const projection *gate,
                       const projection *up) {
    op_glu *o = &add_op(p, OP_GLU, name)->glu;
    *o = (op_glu){
        .in = normed(p, p->x, norm),
        .gate = gate->weight,
        .gate_bias = gate->bias,
        .up = up->weight,
        .up_bias = up->bias,
        .activation = p->model->activation,
        .out = place(p, MIXED, 0, gate->weight.rows),
    };
    return o;
}

static void add_experts(planner *p, const experts_part *e, operand out, bool keep_mapped) {
    const operand router = project_one(p, "router", normed(p, p->x, e->router_norm), PROJECTED, &e->router);
    add_op(p, OP_EXPERTS, "experts")->experts = (op_experts){
        .in = normed(p, p->x, e->norm),
        .router = router,
        .n_experts = e->count,
        .n_used = e->used,
        .gate = e->gate,
        .up = e->up,
        .down = e->down,
        .scales = e->scales,
        .activation = p->model->activation,
        .out = out,
        .accumulate = out.buffer == BUFFER_STREAM,
        .keep_mapped = keep_mapped,
    };
}

static void plan_feed_forward(planner *p, const layer *l, float scale, bool keep_mapped) {
    const experts_part *e = &l->experts;
    if (!l->down.weight.data) {
        add_experts(p, e, p->x, keep_mapped);
        return;
    }
    const operand hidden = add_glu(p, "ffn_gate_up", l->ffn_norm, &l->gate, &l->up)->out;
    if (e->count == 0) {
        add_branch(p, "ffn_down", &l->down, hidden, l->ffn_post_norm, scale);
        return;
    }
    const operand branch = project_one(p, "ffn_down", normed(p, hidden, NULL), BRANCH, &l->down);
    const operand sum = place(p, BRANCH_SUM, 0, p->x.width);
    add_normed(p, sum, branch, e->dense_post_norm, 1)->accumulate = false;
    add_experts(p, e, branch, keep_mapped);
    add_normed(p, sum, branch, e->post_norm, 1);
    add_normed(p, p->x, sum, l->ffn_post_norm, scale);
}

/* The stream arrives holding the table's part of each layer's embedding. */
static void plan_layer_embeddings(planner *p) {
    const layer_embeddings *e = &p->model->per_layer;
    const operand projected = project_one(p, "embed_in", normed(p, p->x, NULL), PROJECTED, &e->from_input);
    op_norm *o = add_normed(p, p->layout->per_layer, projected, e->norm, sqrtf(0.5f));
    o->group = e->width;
    o->eps *= (float)p->x.width; /* the same as dividing the input by sqrt(width) */
}

static void plan_embedding_gate(planner *p, const layer *l, int index) {
    const int width = p->model->per_layer.width;
    op_glu *o = add_glu(p, "embed_gate", NULL, &l->embed_gate, &(projection){0});
    o->factor = (operand){BUFFER_STREAM, p->layout->per_layer.offset + index * width, width};
    add_branch(p, "embed_out", &l->embed_out, o->out, l->embed_post_norm, l->output_scale);
}

static bool writes_state(const description *model, int index) {
    return model->layers[index].mixer != MIXER_ATTENTION || layer_owns_cache(model, index);
}

/* Past this layer's mixer nothing is remembered, so only rows whose logits are wanted go on. */
static int last_stateful_layer(const description *model) {
    int index = model->n_layers - 1;
    while (!writes_state(model, index))
        index--;
    return index;
}

static void plan_layer(planner *p, int index, plan_range range) {
    const layer *l = &p->model->layers[index];
    switch (l->mixer) {
    case MIXER_ATTENTION:
        plan_attention(p, l);
        break;
    case MIXER_SHORT_CONV:
        plan_short_conv(p, l);
        break;
    case MIXER_DELTA_NET:
        plan_delta_net(p, l);
        break;
    }
    if (index == last_stateful_layer(p->model))
        add_op(p, OP_KEEP_OUTPUTS, "keep_outputs");
    const bool has_embedding = p->model->per_layer.width > 0;
    plan_feed_forward(p, l, has_embedding ? 1 : l->output_scale, index < range.mapped_expert_layers);
    if (has_embedding)
        plan_embedding_gate(p, l, index);
}

static void plan_head(planner *p) {
    op_matmul *o = project(p, "head", normed(p, p->x, p->model->output_norm), LOGITS, &p->model->output, 1);
    o->softcap = p->model->softcap;
    p->plan->result = o->parts[0].out;
}

/* Where the next layer's state goes in the portable form. */
typedef struct portable_end {
    size_t page[N_POOLS], state;
} portable_end;

static void claim_state(planner *p, int index, bool in_range, portable_end *end) {
    if (layer_owns_cache(p->model, index)) {
        kv_cache cache = layout_cache(p->layout, index);
        cache.offset = end->page[cache.pool];
        end->page[cache.pool] += cache_page_bytes(&cache);
        p->cache_of_layer[index] = p->plan->n_caches;
        if (in_range)
            p->caches[p->plan->n_caches++] = cache;
    } else if (writes_state(p->model, index)) {
        recurrent_state state = layout_state(p->layout, index);
        state.offset = end->state;
        end->state += state.floats;
        if (in_range)
            p->states[p->plan->n_states++] = state;
    }
}

int plan_next_cut(const description *model, int first) {
    for (int i = first; i < model->n_layers; i++)
        if (model->layers[i].mixer == MIXER_ATTENTION && model->layers[i].attention.cache_layer < first)
            first = i + 1;
    return first;
}

wyrm_status plan_build(const layout *y, plan_range range, arena *memory, plan *result, wyrm_error *err) {
    const description *model = y->model;
    planner p = {
        .layout = y,
        .model = model,
        .plan = result,
        .ops = ARENA_NEW(memory, op, (range.end - range.first) * MAX_OPS_IN_LAYER),
        .caches = ARENA_NEW(memory, kv_cache, model->n_layers),
        .states = ARENA_NEW(memory, recurrent_state, model->n_layers),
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
        .starts_at_outputs = range.first > last_stateful_layer(model),
        .result = {BUFFER_STREAM, 0, y->stream_stride},
    };

    if (range.first == 0 && model->per_layer.width)
        plan_layer_embeddings(&p);
    portable_end end = {0};
    for (int i = 0; i < MIN(range.end, model->n_layers); i++) {
        claim_state(&p, i, i >= range.first, &end);
        if (i >= range.first)
            plan_layer(&p, i, range);
    }
    if (range.end > model->n_layers)
        plan_head(&p);
    return WYRM_OK;
}
