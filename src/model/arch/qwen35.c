/* Qwen3.5: three gated delta-net layers to each layer of gated attention. */
#include "model/transformer.h"

/* The keys borrow Mamba's names, with other meanings. */
static void add_delta_net(loader *l) {
    const int width = l->tower->width;
    delta_net_part *n = &add_block(l, BLOCK_DELTA_NET, read_norm(l, "attn_norm.weight"))->delta_net;
    n->eps = l->eps;
    n->key_heads = key_size(l, "ssm.group_count", REQUIRED);
    n->value_heads = key_size(l, "ssm.time_step_rank", REQUIRED);
    n->head_size = key_size(l, "ssm.state_size", REQUIRED);
    n->n_taps = key_size(l, "ssm.conv_kernel", REQUIRED);
    refuse_if(l, n->head_size % 4 != 0 || n->head_size > 256,
              "a delta net whose state size is not a multiple of 4, up to 256");
    expect(l, n->value_heads % n->key_heads == 0, "its value heads do not divide among its key heads");

    const int values = size_product(l, n->value_heads, n->head_size);
    const int channels = 2 * size_product(l, n->key_heads, n->head_size) + values;
    n->qkv[0] = read_projection(l, "attn_qkv", width, channels);
    n->z = read_projection(l, "attn_gate", width, values);
    n->alpha = read_projection(l, "ssm_alpha", width, n->value_heads);
    n->beta = read_projection(l, "ssm_beta", width, n->value_heads);
    n->taps = read_taps(l, "ssm_conv1d.weight", n->n_taps, channels);
    n->decay = read_vector(l, "ssm_a", n->value_heads); /* already -exp(A_log) */
    n->alpha_bias = read_vector(l, "ssm_dt.bias", n->value_heads);
    n->norm = read_vector(l, "ssm_norm.weight", n->head_size);
    n->out = read_projection(l, "ssm_out", values, width);
}

/* The axes take turns, each for as many pairs as its section has. Text has one position on all three. */
static const uint8_t *read_axes(loader *l, int pairs) {
    const gguf_value *sections = find_key(l, "rope.dimension_sections");
    uint8_t *axes = sections ? loader_alloc(l, (size_t)pairs, 1) : NULL;
    for (int i = 0; axes && i < pairs; i++) {
        int64_t count = 0;
        expect(l, gguf_int_at(sections, (size_t)(i % N_AXES), &count),
               "its RoPE has fewer than three sections");
        axes[i] = (uint8_t)(i / N_AXES < count ? i % N_AXES : AXIS_TIME);
    }
    return axes;
}

static void describe(loader *l, bool experts) {
    read_outline(l, "output_norm.weight");
    const int head_size = read_usual_head_size(l);
    const int interval = key_size(l, "full_attention_interval", 4);
    l->tower->pairing = ROPE_HALVES;
    l->tower->ropes[0] = read_rope(l, head_size);
    l->tower->ropes[0].axes = read_axes(l, l->tower->ropes[0].pairs);
    while (next_layer(l)) {
        if (key_count(l, "attention.recurrent_layers", (l->layer + 1) % interval != 0))
            add_delta_net(l);
        else
            add_attention(l, (attention_form){.head_size = head_size, .qk_norm = true, .gated = true});
        const char *norm_name = "post_attention_norm.weight"; /* comes before the feed-forward here */
        if (experts) {
            block *b = add_experts(l, norm_name, 0);
            read_shared_expert(l, b, key_count(l, "feed_forward_length", 0));
            expect(l, b->experts.shared_gate.weight.data,
                   "its shared expert or that expert's gate is missing");
        } else {
            add_glu(l, norm_name);
        }
    }
}

void describe_qwen35(loader *l) {
    describe(l, false);
}

void describe_qwen35moe(loader *l) {
    describe(l, true);
}
