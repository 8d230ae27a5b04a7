/* LFM2, 2.5 and 3: a layer with no KV heads mixes by a gated short convolution instead of attention. */
#include "model/transformer.h"

enum { GLOBAL_ROPE, SLIDING_ROPE };

static block *add_short_conv(loader *l) {
    const int width = l->tower->width;
    block *b = add_block(l, BLOCK_SHORT_CONV, read_norm(l, "attn_norm.weight"));
    short_conv_part *c = &b->short_conv;
    c->n_taps = key_size(l, "shortconv.l_cache", REQUIRED);
    c->in = read_projection(l, "shortconv.in_proj", width, 3 * width);
    c->taps = read_taps(l, "shortconv.conv.weight", c->n_taps, width);
    c->out = read_projection(l, "shortconv.out_proj", width, width);
    return b;
}

static void describe_second(loader *l, int dense_layers) {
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
        if (l->layer < dense_layers)
            add_glu(l, "ffn_norm.weight");
        else
            add_experts(l, "ffn_norm.weight", 0);
    }
}

void describe_lfm2(loader *l) {
    describe_second(l, MAX_LAYERS);
}

void describe_lfm2moe(loader *l) {
    describe_second(l, key_count(l, "leading_dense_block_count", 0));
}

/* Adds sliding layers, a gate for each head, and in most files a norm after each block. */
void describe_lfm3(loader *l) {
    tower *t = l->tower;
    read_outline(l, "output_norm.weight");
    const int head_size = read_usual_head_size(l);
    const int window = key_size(l, "attention.sliding_window", REQUIRED);
    t->pairing = ROPE_HALVES;
    t->ropes[GLOBAL_ROPE] = read_rope(l, head_size);
    t->ropes[SLIDING_ROPE] = plain_rope(l, head_size, 2 * t->ropes[GLOBAL_ROPE].pairs,
                                        key_float(l, "rope.freq_base_swa", REQUIRED));
    while (next_layer(l)) {
        block *mixer =
            key_count(l, "attention.head_count_kv", REQUIRED) == 0
                ? add_short_conv(l)
                : add_attention(l,
                                (attention_form){.head_size = head_size, .qk_norm = true, .head_gate = true});
        if (mixer->kind == BLOCK_ATTENTION && layer_slides(l, REQUIRED)) {
            mixer->attention.window = window;
            mixer->attention.rope = SLIDING_ROPE;
        }
        block *feed_forward = add_glu(l, "ffn_norm.weight");
        if (has_tensor(l, "post_attention_norm.weight")) {
            mixer->after = read_norm(l, "post_attention_norm.weight");
            feed_forward->after = read_norm(l, "post_ffw_norm.weight");
        }
    }
}
