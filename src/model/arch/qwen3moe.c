/* Qwen3 with experts in every layer, which by default share out the dense width. */
#include "model/transformer.h"

void describe_qwen3moe(loader *l) {
    read_outline(l, "output_norm.weight");
    const int head_size = read_usual_head_size(l);
    l->d->pairing = ROPE_HALVES;
    l->d->ropes[0] = read_rope(l, head_size);
    for (layer *y; (y = next_layer(l));) {
        read_attention(l, y, (attention_form){.head_size = head_size, .qk_norm = true});
        const int dense_width = key_count(l, "feed_forward_length", 0);
        read_experts(l, y, "ffn_norm.weight", dense_width / key_size(l, "expert_used_count", REQUIRED));
    }
}
