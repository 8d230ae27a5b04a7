/* Spark-X2.5 and X2.6: sliding and global layers with a RoPE each, a gate for each head, and GELU. */
#include "model/transformer.h"

enum { GLOBAL_ROPE, SLIDING_ROPE };

void describe_spark2_5(loader *l) {
    tower *t = l->tower;
    read_outline(l, "output_norm.weight");
    const int head_size = read_usual_head_size(l);
    const int window = key_size(l, "attention.sliding_window", REQUIRED);
    l->activation = ACTIVATION_GELU;
    t->pairing = ROPE_HALVES;
    refuse_if(l, key_float(l, "rope.scaling.factor", 1) > 1, "RoPE scaling in Spark's sliding layers");
    t->ropes[GLOBAL_ROPE] = read_rope(l, head_size);
    t->ropes[SLIDING_ROPE] =
        plain_rope(l, head_size, key_size(l, "rope.dimension_count_swa", 2 * t->ropes[GLOBAL_ROPE].pairs),
                   key_float(l, "rope.freq_base_swa", key_float(l, "rope.freq_base", 10000)));
    while (next_layer(l)) {
        attention_part *a =
            &add_attention(l, (attention_form){.head_size = head_size, .head_gate = true})->attention;
        if (layer_slides(l, REQUIRED)) {
            a->window = window;
            a->rope = SLIDING_ROPE;
        }
        add_glu(l, "ffn_norm.weight");
    }
}
