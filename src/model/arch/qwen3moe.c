/* Qwen3 with experts in every layer, which by default share out the dense width. */
#include "model/transformer.h"

void describe_qwen3moe(loader *l) {
    read_outline(l, "output_norm.weight");
    const int head_size = read_usual_head_size(l);
    l->tower->pairing = ROPE_HALVES;
    l->tower->ropes[0] = read_rope(l, head_size);
    while (next_layer(l)) {
        add_attention(l, (attention_form){.head_size = head_size, .qk_norm = true});
        const int dense_width = key_count(l, "feed_forward_length", 0);
        add_experts(l, "ffn_norm.weight", dense_width / key_size(l, "expert_used_count", REQUIRED));
    }
}
