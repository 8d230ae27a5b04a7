#include "model/transformer.h"

#include "base/util.h"

#include <math.h>

enum { MAX_HEAD_SIZE = 512 };

void read_outline(loader *l, const char *output_norm) {
    tower *t = l->tower;
    /* Trailing layers that predict further tokens are not run. */
    t->n_layers = key_size(l, "block_count", REQUIRED);
    t->n_layers -= key_count(l, "nextn_predict_layers", 0);
    expect(l, t->n_layers >= 1 && t->n_layers <= MAX_LAYERS, "its number of layers is impossible");
    t->blocks = loader_alloc(l, (size_t)t->n_layers * MAX_BLOCKS_IN_LAYER, sizeof *t->blocks);
    t->width = key_size(l, "embedding_length", REQUIRED);
    t->context = key_size(l, "context_length", REQUIRED);
    l->eps = key_float(
        l, l->norm_kind == NORM_LAYER ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon",
        REQUIRED);
    t->softcap = key_float(l, "final_logit_softcapping", 0);
    t->embedding_scale = 1;
    refuse_if(l, !t->is_encoder && !key_count(l, "attention.causal", 1), "this architecture as an encoder");

    const gguf_value *tokens = gguf_find(l->file, "tokenizer.ggml.tokens");
    expect(l, tokens && tokens->count > 0 && tokens->count <= MAX_SIZE, "it has no vocabulary");
    const int n_tokens = l->status == WYRM_OK ? (int)tokens->count : 1;
    t->embedding = read_projection(l, "token_embd", t->width, n_tokens).weight;
    if (output_norm)
        t->output_norm = read_norm(l, output_norm);
    if (t->is_encoder)
        return;
    t->output = has_tensor(l, "output.weight") ? read_projection(l, "output", t->width, n_tokens)
                                               : (projection){.weight = t->embedding};
}

bool read_pooling(loader *l, wyrm_pooling fallback) {
    const int named = key_count(l, "pooling_type", 0), pooling = named ? named : (int)fallback;
    refuse_if(l, pooling > WYRM_POOLING_RANK, "this kind of pooling");
    l->tower->readout.pooling = (wyrm_pooling)pooling;
    return pooling == WYRM_POOLING_RANK;
}

void add_dense(loader *l, const char *name, int rows) {
    readout *r = &l->tower->readout;
    const int cols = r->n_dense ? r->dense[r->n_dense - 1].weight.rows : l->tower->width;
    r->dense[r->n_dense++] = read_projection(l, name, cols, rows);
}

void scale_logits(loader *l, float factor) {
    tower *t = l->tower;
    expect(l, isnormal(factor), "its logit scale is impossible");
    refuse_if(l, t->output.bias, "a bias on scaled logits");
    float *weight = loader_alloc(l, (size_t)t->width, sizeof *weight);
    for (int i = 0; weight && i < t->width; i++)
        weight[i] = t->output_norm.weight[i] * factor;
    t->output_norm.weight = weight;
}

int read_head_size(loader *l, const char *key_length, const char *value_length) {
    int size = key_count(l, key_length, 0);
    if (size == 0) {
        const int layer = l->layer;
        l->layer = MAX(layer, 0); /* the head count may be an array */
        size = l->tower->width / key_size(l, "attention.head_count", REQUIRED);
        l->layer = layer;
    }
    refuse_if(l, key_count(l, value_length, size) != size, "attention whose keys and values differ in size");
    return check_head_size(l, size);
}

int check_head_size(loader *l, int size) {
    refuse_if(l, size == 0 || size % 4 != 0 || size > MAX_HEAD_SIZE,
              "a head size that is not a multiple of 4, up to 512");
    return l->status == WYRM_OK ? size : 4;
}

int read_usual_head_size(loader *l) {
    return read_head_size(l, "attention.key_length", "attention.value_length");
}

bool layer_slides(loader *l, int default_period) {
    const gguf_value *pattern = find_key(l, "attention.sliding_window_pattern");
    const int entry = key_count(l, "attention.sliding_window_pattern", default_period);
    return pattern && pattern->is_array ? entry : entry == 0 || l->layer % entry != entry - 1;
}

block *add_attention(loader *l, attention_form form) {
    const int width = l->tower->width;
    block *b = add_block(l, BLOCK_ATTENTION, form.unnormed ? (norm){0} : read_norm(l, "attn_norm.weight"));
    attention_part *a = &b->attention;
    *a = (attention_part){
        .head_size = form.head_size, .gated = form.gated, .cache_layer = l->layer, .eps = l->eps};
    a->scale = 1 / sqrtf((float)a->head_size);
    a->heads = key_size(l, "attention.head_count", REQUIRED);
    a->kv_heads = key_size(l, "attention.head_count_kv", a->heads);
    expect(l, a->heads % a->kv_heads == 0, "its query heads do not divide among its KV heads");

    const int out_width = size_product(l, a->heads, a->head_size);
    const int q_width = form.gated ? 2 * out_width : out_width;
    const int kv_width = size_product(l, a->kv_heads, a->head_size);
    if (form.queries_only) {
        a->q = read_projection(l, "attn_q", width, q_width);
    } else if (has_tensor(l, "attn_qkv.weight")) {
        const projection fused = read_projection(l, "attn_qkv", width, q_width + 2 * kv_width);
        a->q = projection_slice(fused, 0, q_width);
        a->k = projection_slice(fused, q_width, kv_width);
        a->v = projection_slice(fused, q_width + kv_width, kv_width);
    } else {
        a->q = read_projection(l, "attn_q", width, q_width);
        a->k = read_projection(l, "attn_k", width, kv_width);
        if (!form.optional_values || has_tensor(l, "attn_v.weight"))
            a->v = read_projection(l, "attn_v", width, kv_width);
    }
    a->out = read_projection(l, "attn_output", out_width, width);
    if (form.head_gate)
        a->head_gate = read_projection(l, "attn_gate", width, a->heads);
    if (form.qk_norm)
        a->q_norm = read_vector(l, "attn_q_norm.weight", a->head_size);
    if (form.qk_norm && !form.queries_only)
        a->k_norm = read_vector(l, "attn_k_norm.weight", a->head_size);
    return b;
}

glu_part read_glu(loader *l) {
    const int width = l->tower->width;
    const int hidden = key_size(l, "feed_forward_length", REQUIRED);
    glu_part g = {.activation = l->activation};
    if (has_tensor(l, "ffn_gate.weight")) {
        g.gate = read_projection(l, "ffn_gate", width, hidden);
        g.up = read_projection(l, "ffn_up", width, hidden);
    } else {
        const projection fused = read_projection(l, "ffn_up", width, 2 * hidden);
        g.gate = projection_slice(fused, 0, hidden);
        g.up = projection_slice(fused, hidden, hidden);
    }
    g.down = read_projection(l, "ffn_down", hidden, width);
    return g;
}

block *add_glu(loader *l, const char *norm_name) {
    block *b = add_block(l, BLOCK_GLU, read_norm(l, norm_name));
    b->glu = read_glu(l);
    return b;
}

static routing read_routing(loader *l, int count, int used) {
    enum { SOFTMAX = 1, SIGMOID = 2 };
    const int function = key_count(l, "expert_gating_func", SOFTMAX);
    const int groups = key_count(l, "expert_group_count", 0);
    routing r = {.sigmoid = function == SIGMOID, .unnormalised = !key_count(l, "expert_weights_norm", 1)};
    refuse_if(l, function > SIGMOID, "experts that are chosen otherwise than by softmax or sigmoid");
    if (!r.sigmoid) {
        refuse_if(l, groups > 1, "a softmax over groups of experts (expert_group_count)");
        refuse_if(l, r.unnormalised, "a softmax over all the experts (expert_weights_norm)");
        return r;
    }
    r.bias = read_optional_vector(l, "exp_probs_b.bias", count);
    if (groups > 1) {
        r.groups = groups;
        r.groups_used = key_size(l, "expert_group_used_count", REQUIRED);
        refuse_if(l, groups > MAX_EXPERT_GROUPS, "more than 64 groups of experts");
        expect(l,
               count % groups == 0 && count / groups >= 2 && r.groups_used <= groups &&
                   used <= r.groups_used * (count / groups),
               "its experts do not fit their groups");
    }
    return r;
}

/* For each expert: its own scale, times the one for all. NULL if there is neither. */
static const float *read_expert_scales(loader *l, int count) {
    const float *own = read_optional_vector(l, "ffn_down_exps.scale", count);
    const float common = key_float(l, "expert_weights_scale", 0);
    if (common == 0)
        return own;
    float *scales = loader_alloc(l, (size_t)count, sizeof *scales);
    for (int e = 0; scales && e < count; e++)
        scales[e] = own ? own[e] * common : common;
    return scales;
}

block *add_experts(loader *l, const char *norm_name, int default_width) {
    const int width = l->tower->width;
    block *b = add_block(l, BLOCK_EXPERTS, read_norm(l, norm_name));
    experts_part *e = &b->experts;
    *e = (experts_part){.router_norm = b->before, .activation = l->activation};
    e->count = key_size(l, "expert_count", REQUIRED);
    e->used = key_size(l, "expert_used_count", REQUIRED);
    expect(l, e->used <= e->count, "it uses more experts than it has");
    refuse_if(l, e->count > MAX_EXPERTS, "more than 1024 experts in a layer");
    e->routing = read_routing(l, e->count, e->used);
    const int stated = key_count(l, "expert_feed_forward_length", 0);
    const int hidden = stated ? stated : default_width;
    expect(l, hidden > 0, "its experts have no width");

    e->router = read_projection(l, "ffn_gate_inp", width, e->count);
    if (has_tensor(l, "ffn_gate_up_exps.weight")) {
        e->gate = read_stack(l, "ffn_gate_up_exps", width, 2 * hidden, e->count, 0, hidden);
        e->up = read_stack(l, "ffn_gate_up_exps", width, 2 * hidden, e->count, hidden, hidden);
    } else {
        e->gate = read_stack(l, "ffn_gate_exps", width, hidden, e->count, 0, hidden);
        e->up = read_stack(l, "ffn_up_exps", width, hidden, e->count, 0, hidden);
    }
    e->down = read_stack(l, "ffn_down_exps", hidden, width, e->count, 0, width);
    e->scales = read_expert_scales(l, e->count);
    return b;
}

void read_shared_expert(loader *l, block *b, int default_width) {
    const int width = l->tower->width;
    const int stated = key_count(l, "expert_shared_feed_forward_length", 0);
    const int hidden = stated ? stated : default_width;
    if (hidden == 0)
        return;
    experts_part *e = &b->experts;
    e->shared_before = b->before;
    e->shared.activation = l->activation;
    e->shared.gate = read_projection(l, "ffn_gate_shexp", width, hidden);
    e->shared.up = read_projection(l, "ffn_up_shexp", width, hidden);
    e->shared.down = read_projection(l, "ffn_down_shexp", hidden, width);
    if (has_tensor(l, "ffn_gate_inp_shexp.weight"))
        e->shared_gate = read_projection(l, "ffn_gate_inp_shexp", width, 1);
}

void read_plain_transformer(loader *l, rope_pairing pairing, bool qk_norm) {
    read_outline(l, "output_norm.weight");
    const int head_size = read_usual_head_size(l);
    l->tower->pairing = pairing;
    l->tower->ropes[0] = read_rope(l, head_size);
    while (next_layer(l)) {
        add_attention(l, (attention_form){.head_size = head_size, .qk_norm = qk_norm});
        if (key_count(l, "expert_count", 0) > 0)
            add_experts(l, "ffn_norm.weight", key_count(l, "feed_forward_length", 0));
        else
            add_glu(l, "ffn_norm.weight");
    }
}
