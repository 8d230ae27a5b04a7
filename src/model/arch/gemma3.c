/* Gemma 3: five sliding layers to each global one, and a norm after each branch as well as before. */
#include "model/transformer.h"

#include <math.h>

enum { GLOBAL_ROPE, SLIDING_ROPE, LAYERS_OF_27B = 62 };

void describe_gemma3(loader *l) {
    description *d = l->d;
    read_outline(l, "output_norm.weight");
    const int head_size = read_usual_head_size(l);
    const int window = key_count(l, "attention.sliding_window", 0);
    d->embedding_scale = sqrtf((float)d->width);
    d->activation = ACTIVATION_GELU;
    d->pairing = ROPE_HALVES;
    d->ropes[GLOBAL_ROPE] = read_rope(l, head_size);
    d->ropes[SLIDING_ROPE] =
        plain_rope(l, head_size, 2 * d->ropes[GLOBAL_ROPE].pairs, key_float(l, "rope.freq_base_swa", 10000));

    /* The pattern is a period, or a flag for each layer. */
    const gguf_value *pattern = find_key(l, "attention.sliding_window_pattern");
    for (layer *y; (y = next_layer(l));) {
        attention_part *a = &y->attention;
        read_attention(l, y, (attention_form){.head_size = head_size, .qk_norm = true});
        const int entry = key_count(l, "attention.sliding_window_pattern", 6);
        const bool slides =
            pattern && pattern->is_array ? entry : entry == 0 || l->index % entry != entry - 1;
        if (window && slides) {
            a->window = window;
            a->rope = SLIDING_ROPE;
        }
        if (d->n_layers == LAYERS_OF_27B)
            a->scale = sqrtf((float)a->heads / (float)d->width);
        y->mixer_post_norm = read_vector(l, "post_attention_norm.weight", d->width);
        read_dense_ffn(l, y, "ffn_norm.weight");
        y->ffn_post_norm = read_vector(l, "post_ffw_norm.weight", d->width);
    }
}
