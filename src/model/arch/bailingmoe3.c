/* Ling 3.0: delta nets that decay by channel, latent attention in the layers that have a KV head, and experts
 * that are chosen by group.
 *
 * Latent attention runs as the ordinary kind: each head's keys and values are worked out from the latent
 * vector, and cached. That takes more cache than the latent vector would, and no kernels of its own. */
#include "model/transformer.h"

#include "base/finite.h"
#include "base/half.h"
#include "base/util.h"

#include <math.h>
#include <string.h>

typedef struct latent_sizes {
    int heads, rank;
    int key, turned, value; /* of a head; RoPE turns the last values of its key */
} latent_sizes;

/* A tensor of `count` small matrices, as floats. */
static void decode_stack(const matrix *stack, int count, float *values) {
    const size_t each = (size_t)stack->cols * (size_t)stack->rows;
    for (int i = 0; i < count; i++)
        type_decode(stack[i].type, stack[i].data, values + (size_t)i * each, each);
}

static const float *read_qkv_taps(loader *l, int n_taps, int channels) {
    static const char *const names[] = {"ssm_conv1d_q", "ssm_conv1d_k", "ssm_conv1d_v"};
    check_taps(l, n_taps);
    const size_t each = (size_t)n_taps * (size_t)channels;
    const matrix *stacks[COUNT_OF(names)];
    for (size_t i = 0; i < COUNT_OF(names); i++)
        stacks[i] = read_stack(l, names[i], n_taps, 1, channels, 0, 1);
    float *taps = loader_alloc(l, COUNT_OF(names) * each, sizeof *taps);
    for (size_t i = 0; taps && i < COUNT_OF(names); i++)
        decode_stack(stacks[i], channels, taps + i * each);
    expect(l, !taps || floats_are_finite(taps, COUNT_OF(names) * each),
           "a convolution holds a value that is not finite");
    return taps;
}

static void add_delta_net(loader *l, int heads) {
    const int width = l->tower->width;
    delta_net_part *n = &add_block(l, BLOCK_DELTA_NET, read_norm(l, "attn_norm.weight"))->delta_net;
    *n = (delta_net_part){.key_heads = heads, .value_heads = heads, .eps = l->eps, .by_channel = true};
    n->head_size = key_size(l, "kda.head_dim", REQUIRED);
    n->n_taps = key_size(l, "ssm.conv_kernel", REQUIRED);
    n->least_log_decay = (float)key_number(l, "kda.gate_lower_bound");
    expect(l, n->least_log_decay < 0 && isfinite(n->least_log_decay),
           "it has no negative kda.gate_lower_bound");
    refuse_if(l, !key_count(l, "kda.safe_gate", 1), "a decay without a lower bound (kda.safe_gate)");
    refuse_if(l, n->head_size % 16 != 0 || n->head_size > 256,
              "a decay by channel for heads that are not a multiple of 16, up to 256");

    const int values = size_product(l, heads, n->head_size);
    n->qkv[0] = read_projection(l, "attn_q", width, values);
    n->qkv[1] = read_projection(l, "attn_k", width, values);
    n->qkv[2] = read_projection(l, "attn_v", width, values);
    n->z = read_projection(l, "ssm_g_a", width, values);
    n->alpha = read_projection(l, "ssm_f_a", width, values);
    n->beta = read_projection(l, "ssm_beta", width, heads);
    n->taps = read_qkv_taps(l, n->n_taps, values);
    n->decay = read_floats(l, "ssm_a", 1, heads);
    n->alpha_bias = read_vector(l, "ssm_dt.bias", values);
    n->norm = read_vector(l, "ssm_norm.weight", n->head_size);
    n->out = read_projection(l, "attn_output", values, width);
}

/* The file has each head's matrix transposed, so it cannot keep its type. Below it goes a unit matrix, which
 * gives every head the same turned values. */
static matrix expand_keys(loader *l, latent_sizes s) {
    const int still = s.key - s.turned, cols = s.rank + s.turned, rows = size_product(l, s.heads, s.key);
    const matrix *stack = read_stack(l, "attn_k_b", still, s.rank, s.heads, 0, s.rank);
    float *column = loader_alloc(l, (size_t)still, sizeof *column);
    uint16_t *halves = loader_alloc(l, (size_t)rows * (size_t)cols, sizeof *halves);
    for (int h = 0; halves && h < s.heads; h++) {
        uint16_t *head = halves + (size_t)(h * s.key) * (size_t)cols;
        for (int c = 0; c < s.rank; c++) {
            type_decode(stack[h].type, matrix_row(&stack[h], c), column, (size_t)still);
            for (int r = 0; r < still; r++)
                head[(size_t)r * (size_t)cols + (size_t)c] = float_to_half(column[r]);
        }
        for (int i = 0; i < s.turned; i++)
            head[(size_t)(still + i) * (size_t)cols + (size_t)(s.rank + i)] = float_to_half(1);
    }
    return (matrix){type_by_id(TYPE_F16), (const uint8_t *)halves, cols, rows, .mapped = false};
}

/* Values are padded to the size of keys. The head's gate drops what attention makes of the padding. */
static matrix expand_values(loader *l, latent_sizes s) {
    const matrix *stack = read_stack(l, "attn_v_b", s.rank, s.value, s.heads, 0, s.value);
    const size_t head_bytes = stack ? (size_t)s.key * type_bytes(stack->type, (size_t)s.rank) : 1;
    uint8_t *data = loader_alloc(l, (size_t)s.heads, head_bytes);
    if (!data || !stack)
        return (matrix){0};
    for (int h = 0; h < s.heads; h++)
        memcpy(data + (size_t)h * head_bytes, stack[h].data, matrix_bytes(&stack[h]));
    return (matrix){stack->type, data, s.rank, s.heads * s.key, .mapped = false};
}

static void add_latent_attention(loader *l, latent_sizes s) {
    const int width = l->tower->width, q_width = size_product(l, s.heads, s.key);
    attention_part *a = &add_block(l, BLOCK_ATTENTION, read_norm(l, "attn_norm.weight"))->attention;
    *a = (attention_part){.heads = s.heads,
                          .kv_heads = s.heads,
                          .head_size = s.key,
                          .cache_layer = l->layer,
                          .scale = 1 / sqrtf((float)s.key),
                          .eps = l->eps};
    const int q_rank = key_count(l, "attention.q_lora_rank", 0);
    if (q_rank) {
        a->latent.q = read_projection(l, "attn_q_a", width, q_rank);
        a->latent.q_norm = read_vector(l, "attn_q_a_norm.weight", q_rank);
    }
    a->q = read_projection(l, q_rank ? "attn_q_b" : "attn_q", q_rank ? q_rank : width, q_width);
    const projection both = read_projection(l, "attn_kv_a_mqa", width, s.rank + s.turned);
    a->latent.content = projection_slice(both, 0, s.rank);
    a->latent.position = projection_slice(both, s.rank, s.turned);
    a->latent.norm = read_vector(l, "attn_kv_a_norm.weight", s.rank);
    a->k.weight = expand_keys(l, s);
    a->v.weight = expand_values(l, s);
    a->head_gate = read_projection(l, "attn_gate", width, s.heads);
    a->out = read_projection(l, "attn_output", size_product(l, s.heads, s.value), width);
}

/* Ops turn the first pairs of a head, so the table covers them all, and those in front stand still. */
static rope_table read_trailing_rope(loader *l, latent_sizes s) {
    const rope_table turning = read_rope(l, s.key);
    refuse_if(l, turning.magnitude != 1 || turning.long_frequency || find_key(l, "rope.dimension_sections"),
              "latent attention with YaRN, LongRoPE or a RoPE in sections");
    const int pairs = s.key / 2;
    double *frequency = loader_alloc(l, (size_t)pairs, sizeof *frequency);
    if (frequency)
        memcpy(frequency + pairs - turning.pairs, turning.frequency,
               (size_t)turning.pairs * sizeof *frequency);
    return (rope_table){.pairs = pairs, .frequency = frequency, .magnitude = 1};
}

static void add_shared_and_routed_experts(loader *l) {
    refuse_if(l, key_number(l, "swiglu_clamp_exp") > 0 || key_number(l, "swiglu_clamp_shexp") > 0,
              "experts whose activations are clamped (swiglu_clamp_exp)");
    key_count(l, "expert_weights_norm", REQUIRED); /* implementations differ on its default */
    block *b = add_experts(l, "ffn_norm.weight", 0);
    read_shared_expert(l, b,
                       size_product(l, key_count(l, "expert_feed_forward_length", 0),
                                    key_size(l, "expert_shared_count", 1)));
}

void describe_bailingmoe3(loader *l) {
    read_outline(l, "output_norm.weight");
    latent_sizes s = {.heads = key_size(l, "attention.head_count", REQUIRED)};
    s.rank = key_size(l, "attention.kv_lora_rank", REQUIRED);
    s.key = check_head_size(l, key_size(l, "attention.key_length_mla", REQUIRED));
    s.turned = key_size(l, "rope.dimension_count", REQUIRED);
    s.value = key_size(l, "attention.value_length_mla", REQUIRED);
    expect(l, s.turned < s.key, "its RoPE dimensions do not fit its heads");
    refuse_if(
        l, s.value > s.key || s.rank % 16 != 0,
        "latent attention whose values are longer than its keys, or whose rank is not a multiple of 16");
    l->tower->pairing = ROPE_ADJACENT;
    l->tower->ropes[0] = read_trailing_rope(l, s);
    const int dense_layers = key_count(l, "leading_dense_block_count", REQUIRED);
    while (next_layer(l)) {
        if (key_count(l, "attention.head_count_kv", REQUIRED) == 0)
            add_delta_net(l, s.heads);
        else
            add_latent_attention(l, s);
        if (l->layer < dense_layers)
            add_glu(l, "ffn_norm.weight");
        else
            add_shared_and_routed_experts(l);
    }
}
