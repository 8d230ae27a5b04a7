/* Gemma 3: five sliding layers to each global one, and a norm after each block as well as before. */
#include "model/transformer.h"

#include <math.h>

enum { GLOBAL_ROPE, SLIDING_ROPE, LAYERS_OF_27B = 62 };

void describe_gemma3(loader *l) {
    tower *t = l->tower;
    read_outline(l, "output_norm.weight");
    const int head_size = read_usual_head_size(l);
    const int window = key_count(l, "attention.sliding_window", 0);
    t->embedding_scale = sqrtf((float)t->width);
    l->activation = ACTIVATION_GELU;
    t->pairing = ROPE_HALVES;
    t->ropes[GLOBAL_ROPE] = read_rope(l, head_size);
    t->ropes[SLIDING_ROPE] =
        plain_rope(l, head_size, 2 * t->ropes[GLOBAL_ROPE].pairs, key_float(l, "rope.freq_base_swa", 10000));

    while (next_layer(l)) {
        block *b = add_attention(l, (attention_form){.head_size = head_size, .qk_norm = true});
        attention_part *a = &b->attention;
        if (layer_slides(l, 6) && window) {
            a->window = window;
            a->rope = SLIDING_ROPE;
        }
        if (t->n_layers == LAYERS_OF_27B)
            a->scale = sqrtf((float)a->heads / (float)t->width);
        b->after = read_norm(l, "post_attention_norm.weight");
        b = add_glu(l, "ffn_norm.weight");
        b->after = read_norm(l, "post_ffw_norm.weight");
    }
}
