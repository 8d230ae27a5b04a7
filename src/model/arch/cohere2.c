/* Tiny Aya and Command R7B: one layer norm feeds both the attention and the feed-forward, and only the
 * sliding layers have RoPE. */
#include "model/transformer.h"

void describe_cohere2(loader *l) {
    l->norm_kind = NORM_LAYER;
    read_outline(l, "output_norm.weight");
    const int head_size = read_usual_head_size(l);
    const int window = key_size(l, "attention.sliding_window", REQUIRED);
    const float logit_scale = key_float(l, "logit_scale", REQUIRED);
    if (logit_scale > 0)
        scale_logits(l, logit_scale);
    l->tower->pairing = ROPE_ADJACENT;
    l->tower->ropes[0] = read_rope(l, head_size);
    while (next_layer(l)) {
        attention_part *a = &add_attention(l, (attention_form){.head_size = head_size})->attention;
        if (layer_slides(l, 4))
            a->window = window;
        else
            a->rope = NO_ROPE;
        block *b = add_block(l, BLOCK_GLU, (norm){.kind = NORM_REUSED});
        b->glu = read_glu(l);
    }
}
