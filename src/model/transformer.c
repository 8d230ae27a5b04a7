#include "model/transformer.h"

#include "base/util.h"

#include <math.h>

enum { MAX_HEAD_SIZE = 512, MAX_EXPERTS = 1024 };

void read_outline(loader *l, const char *output_norm) {
    description *d = l->d;
    /* Trailing blocks that predict further tokens are not run. */
    const int blocks = key_size(l, "block_count", REQUIRED);
    d->n_layers = blocks - key_count(l, "nextn_predict_layers", 0);
    expect(l, d->n_layers >= 1 && d->n_layers <= MAX_LAYERS, "its number of layers is impossible");
    d->layers = loader_alloc(l, (size_t)d->n_layers, sizeof *d->layers);
    for (layer *y; (y = next_layer(l));)
        y->output_scale = 1;
    d->width = key_size(l, "embedding_length", REQUIRED);
    d->context = key_size(l, "context_length", REQUIRED);
    d->eps = key_float(l, "attention.layer_norm_rms_epsilon", REQUIRED);
    d->softcap = key_float(l, "final_logit_softcapping", 0);
    d->embedding_scale = 1;
    refuse_if(l, !key_count(l, "attention.causal", 1), "an encoder, which generates no text");

    const gguf_value *tokens = gguf_find(l->file, "tokenizer.ggml.tokens");
    expect(l, tokens && tokens->count > 0 && tokens->count <= MAX_SIZE, "it has no vocabulary");
    const int n_tokens = l->status == WYRM_OK ? (int)tokens->count : 1;
    d->embedding = read_projection(l, "token_embd", d->width, n_tokens).weight;
    d->output_norm = read_vector(l, output_norm, d->width);
    d->output = has_tensor(l, "output.weight") ? read_projection(l, "output", d->width, n_tokens)
                                               : (projection){.weight = d->embedding};
}

int read_head_size(loader *l, const char *key_length, const char *value_length) {
    int size = key_count(l, key_length, 0);
    if (size == 0) {
        const int index = l->index;
        l->index = MAX(index, 0); /* the head count may be an array */
        size = l->d->width / key_size(l, "attention.head_count", REQUIRED);
        l->index = index;
    }
    refuse_if(l, key_count(l, value_length, size) != size, "attention whose keys and values differ in size");
    refuse_if(l, size == 0 || size % 4 != 0 || size > MAX_HEAD_SIZE,
              "a head size that is not a multiple of 4, up to 512");
    return l->status == WYRM_OK ? size : 4;
}

int read_usual_head_size(loader *l) {
    return read_head_size(l, "attention.key_length", "attention.value_length");
}

void read_attention(loader *l, layer *y, attention_form form) {
    const int width = l->d->width;
    attention_part *a = &y->attention;
    y->mixer = MIXER_ATTENTION;
    y->mixer_norm = read_vector(l, "attn_norm.weight", width);
    *a = (attention_part){.head_size = form.head_size, .gated = form.gated, .cache_layer = l->index};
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
    if (form.qk_norm)
        a->q_norm = read_vector(l, "attn_q_norm.weight", a->head_size);
    if (form.qk_norm && !form.queries_only)
        a->k_norm = read_vector(l, "attn_k_norm.weight", a->head_size);
}

void read_dense_ffn(loader *l, layer *y, const char *norm) {
    const int width = l->d->width;
    const int hidden = key_size(l, "feed_forward_length", REQUIRED);
    y->ffn_norm = read_vector(l, norm, width);
    if (has_tensor(l, "ffn_gate.weight")) {
        y->gate = read_projection(l, "ffn_gate", width, hidden);
        y->up = read_projection(l, "ffn_up", width, hidden);
    } else {
        const projection fused = read_projection(l, "ffn_up", width, 2 * hidden);
        y->gate = projection_slice(fused, 0, hidden);
        y->up = projection_slice(fused, hidden, hidden);
    }
    y->down = read_projection(l, "ffn_down", hidden, width);
}

void read_experts(loader *l, layer *y, const char *norm, int default_width) {
    const int width = l->d->width;
    experts_part *e = &y->experts;
    e->count = key_size(l, "expert_count", REQUIRED);
    e->used = key_size(l, "expert_used_count", REQUIRED);
    expect(l, e->used <= e->count, "it uses more experts than it has");
    refuse_if(l, e->count > MAX_EXPERTS, "more than 1024 experts in a layer");
    refuse_if(l, has_tensor(l, "ffn_up_shexp.weight"), "shared experts");
    const int stated = key_count(l, "expert_feed_forward_length", 0);
    const int hidden = stated ? stated : default_width;
    expect(l, hidden > 0, "its experts have no width");

    e->norm = e->router_norm = read_vector(l, norm, width);
    e->router = read_projection(l, "ffn_gate_inp", width, e->count);
    if (has_tensor(l, "ffn_gate_up_exps.weight")) {
        e->gate = read_stack(l, "ffn_gate_up_exps", width, 2 * hidden, e->count, 0, hidden);
        e->up = read_stack(l, "ffn_gate_up_exps", width, 2 * hidden, e->count, hidden, hidden);
    } else {
        e->gate = read_stack(l, "ffn_gate_exps", width, hidden, e->count, 0, hidden);
        e->up = read_stack(l, "ffn_up_exps", width, hidden, e->count, 0, hidden);
    }
    e->down = read_stack(l, "ffn_down_exps", hidden, width, e->count, 0, width);
    e->scales = read_optional_vector(l, "ffn_down_exps.scale", e->count);
}

void read_plain_transformer(loader *l, rope_pairing pairing, bool qk_norm) {
    read_outline(l, "output_norm.weight");
    const int head_size = read_usual_head_size(l);
    l->d->pairing = pairing;
    l->d->ropes[0] = read_rope(l, head_size);
    for (layer *y; (y = next_layer(l));) {
        read_attention(l, y, (attention_form){.head_size = head_size, .qk_norm = qk_norm});
        if (key_count(l, "expert_count", 0) > 0)
            read_experts(l, y, "ffn_norm.weight", key_count(l, "feed_forward_length", 0));
        else
            read_dense_ffn(l, y, "ffn_norm.weight");
    }
}
