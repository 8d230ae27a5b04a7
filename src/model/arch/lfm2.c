/* LFM2 and LFM2.5: a layer with no KV heads mixes by a gated short convolution instead of attention. */
#include "model/transformer.h"

static void add_short_conv(loader *l) {
    const int width = l->tower->width;
    short_conv_part *c = &add_block(l, BLOCK_SHORT_CONV, read_norm(l, "attn_norm.weight"))->short_conv;
    c->n_taps = key_size(l, "shortconv.l_cache", REQUIRED);
    c->in = read_projection(l, "shortconv.in_proj", width, 3 * width);
    c->taps = read_taps(l, "shortconv.conv.weight", c->n_taps, width);
    c->out = read_projection(l, "shortconv.out_proj", width, width);
}

void describe_lfm2(loader *l) {
    read_outline(l, "token_embd_norm.weight"); /* the final norm, despite its name */
    const int head_size = read_usual_head_size(l);
    l->tower->pairing = ROPE_HALVES;
    l->tower->ropes[0] = read_rope(l, head_size);
    while (next_layer(l)) {
        if (key_count(l, "attention.head_count_kv", REQUIRED) == 0) {
            add_short_conv(l);
        } else {
            block *b = add_attention(l, (attention_form){.head_size = head_size, .qk_norm = true});
            b->attention.window = key_count(l, "attention.sliding_window", 0);
        }
        add_glu(l, "ffn_norm.weight");
    }
}
