/* Qwen3.5: three gated delta-net layers to each layer of gated attention. */
#include "model/predictor.h"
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

static void add_gated_attention(loader *l, int head_size) {
    add_attention(l, (attention_form){.head_size = head_size, .qk_norm = true, .gated = true});
}

static void add_feed_forward(loader *l, bool experts) {
    const char *norm_name = "post_attention_norm.weight"; /* comes before the feed-forward here */
    if (!experts) {
        add_glu(l, norm_name);
        return;
    }
    block *b = add_experts(l, norm_name, 0);
    read_shared_expert(l, b, key_count(l, "feed_forward_length", 0));
    expect(l, b->experts.shared_gate.weight.data, "its shared expert or that expert's gate is missing");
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
            add_gated_attention(l, head_size);
        add_feed_forward(l, experts);
    }
}

void describe_qwen35(loader *l) {
    describe(l, false);
}

void describe_qwen35moe(loader *l) {
    describe(l, true);
}

/* One more layer of attention, numbered after the model's. Its vocabulary is in order of frequency, and
 * scoring all of it would be most of the head's work. */
void describe_qwen35_predictor(loader *l, const tower *model, predictor *p) {
    tower *t = l->tower;
    read_predictor_outline(l, model, 1);
    const int head_size = read_usual_head_size(l), n_tokens = model->embedding.rows;
    const int layer = key_size(l, "block_count", REQUIRED) - key_count(l, "nextn_predict_layers", 0);
    expect_match(l, t->width == model->width && layer == model->n_layers);
    if (l->status != WYRM_OK)
        return;
    t->pairing = model->pairing;
    t->ropes[0] = read_rope(l, head_size);
    p->usual_vocabulary = 65536;

    l->layer = layer;
    p->embedding_norm = read_norm(l, "nextn.enorm.weight");
    p->hidden_norm = read_norm(l, "nextn.hnorm.weight");
    t->input = read_projection(l, "nextn.eh_proj", 2 * t->width, t->width);
    add_gated_attention(l, head_size);
    add_feed_forward(l, has_experts(model));
    t->blocks[0].layer = t->blocks[0].attention.cache_layer = t->blocks[1].layer = 0;

    if (has_tensor(l, "nextn.embed_tokens.weight"))
        t->embedding = read_projection(l, "nextn.embed_tokens", t->width, n_tokens).weight;
    t->output_norm = has_tensor(l, "nextn.shared_head_norm.weight")
                         ? read_norm(l, "nextn.shared_head_norm.weight")
                         : model->output_norm;
    t->output = has_tensor(l, "nextn.shared_head_head.weight")
                    ? read_projection(l, "nextn.shared_head_head", t->width, n_tokens)
                    : model->output;
}
