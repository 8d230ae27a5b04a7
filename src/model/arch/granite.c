/* Granite 3 and 4, dense or with experts: Llama with four multipliers, each of which is unused if it is 0.
 *
 * x + r * f(rms(x)) is computed on x / r, which a norm cannot tell from x once its eps is divided by r^2.
 * No op then has to scale a branch. */
#include "model/transformer.h"

#include <math.h>

static float multiplier(loader *l, const char *key) {
    const float value = key_float(l, key, 0);
    return value > 0 ? value : 1;
}

void describe_granite(loader *l) {
    tower *t = l->tower;
    read_outline(l, "output_norm.weight");
    const int head_size = read_usual_head_size(l);
    const float residual = multiplier(l, "residual_scale");
    const float attention_scale = key_float(l, "attention.scale", 0);
    const bool has_rope = key_count(l, "rope.scaling.finetuned", 1);
    t->embedding_scale = multiplier(l, "embedding_scale") / residual;
    t->output_norm.eps = l->eps = l->eps / (residual * residual);
    expect(l, isnormal(t->embedding_scale) && isfinite(l->eps), "its multipliers are impossible");
    scale_logits(l, 1 / multiplier(l, "logit_scale"));
    t->pairing = ROPE_ADJACENT;
    if (has_rope)
        t->ropes[0] = read_rope(l, head_size);

    while (next_layer(l)) {
        attention_part *a = &add_attention(l, (attention_form){.head_size = head_size})->attention;
        a->rope = has_rope ? 0 : NO_ROPE;
        if (attention_scale > 0)
            a->scale = attention_scale;
        if (key_count(l, "expert_count", 0) == 0) {
            add_glu(l, "ffn_norm.weight");
        } else {
            block *b = add_experts(l, "ffn_norm.weight", key_count(l, "feed_forward_length", 0));
            read_shared_expert(l, b, 0);
        }
    }
}

void describe_granitemoe(loader *l) {
    describe_granite(l);
}
