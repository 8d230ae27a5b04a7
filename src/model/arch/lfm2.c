/* LFM2 and LFM2.5: a layer with no KV heads mixes by a gated short convolution instead of attention. */
#include "model/transformer.h"

static void read_short_conv(loader *l, layer *y) {
    const int width = l->d->width;
    short_conv_part *c = &y->short_conv;
    y->mixer = MIXER_SHORT_CONV;
    y->mixer_norm = read_vector(l, "attn_norm.weight", width);
    c->n_taps = key_size(l, "shortconv.l_cache", REQUIRED);
    c->in = read_projection(l, "shortconv.in_proj", width, 3 * width);
    c->taps = read_taps(l, "shortconv.conv.weight", c->n_taps, width);
    c->out = read_projection(l, "shortconv.out_proj", width, width);
}

void describe_lfm2(loader *l) {
    read_outline(l, "token_embd_norm.weight"); /* the final norm, despite its name */
    const int head_size = read_usual_head_size(l);
    l->d->pairing = ROPE_HALVES;
    l->d->ropes[0] = read_rope(l, head_size);
    for (layer *y; (y = next_layer(l));) {
        if (key_count(l, "attention.head_count_kv", REQUIRED) == 0) {
            read_short_conv(l, y);
        } else {
            read_attention(l, y, (attention_form){.head_size = head_size, .qk_norm = true});
            y->attention.window = key_count(l, "attention.sliding_window", 0);
        }
        read_dense_ffn(l, y, "ffn_norm.weight");
    }
}
