/* BERT, as in MiniLM, BGE and E5: positions from a table, and a layer norm after each block has joined the
 * residual. Nomic's has RoPE in place of the table, and a gated feed-forward. */
#include "model/transformer.h"

static matrix read_table(loader *l, const char *name) {
    return read_flattened(l, name, l->tower->width, tensor_size(l, name, 1));
}

/* Files of rerankers often name no pooling. llama.cpp's converter leaves out the pooler of some. */
static void read_head(loader *l) {
    tower *t = l->tower;
    const bool has_pooler = has_tensor(l, "cls.weight"), has_classifier = has_tensor(l, "cls.output.weight");
    if (!read_pooling(l, has_pooler || has_classifier ? WYRM_POOLING_RANK : WYRM_POOLING_MEAN) &&
        !has_classifier)
        return;
    if (has_classifier && !has_pooler && l->status == WYRM_OK)
        l->status = FAIL(l->err, WYRM_ERR_UNSUPPORTED,
                         "'%s' is a reranker that was converted without its pooler, so its scores would be "
                         "wrong; pull the original repository, which wyrm converts",
                         l->file->path);
    t->readout = (readout){.pooling = WYRM_POOLING_FIRST, .score = SCORE_LOGIT};
    add_dense(l, "cls", t->width);
    refuse_if(l, tensor_size(l, "cls.output.weight", 1) != 1, "a classifier of several labels");
    add_dense(l, "cls.output", 1);
}

static void read_bert(loader *l, bool is_nomic) {
    tower *t = l->tower;
    l->norm_kind = NORM_LAYER;
    l->activation = is_nomic ? ACTIVATION_SILU : ACTIVATION_GELU_ERF;
    t->is_encoder = true;
    read_outline(l, NULL);
    const int head_size = read_usual_head_size(l);
    t->input_norm = read_biased_norm(l, "token_embd_norm", t->width);
    if (has_tensor(l, "token_types.weight"))
        t->token_types = read_table(l, "token_types.weight");
    if (is_nomic) {
        t->pairing = ROPE_HALVES;
        t->ropes[0] = read_rope(l, head_size);
    } else {
        t->positions = read_table(l, "position_embd.weight");
        expect(l, t->positions.rows >= t->context, "it has fewer positions than its context");
    }
    read_head(l);

    while (next_layer(l)) {
        block *b = add_attention(l, (attention_form){.head_size = head_size, .unnormed = true});
        b->attention.rope = is_nomic ? 0 : NO_ROPE;
        b->attention.sees_ahead = key_count(l, "attention.causal", 0) == 0;
        b->after_add = read_biased_norm(l, "attn_output_norm", t->width);
        b = add_block(l, BLOCK_GLU, (norm){0});
        const int hidden = key_size(l, "feed_forward_length", REQUIRED);
        b->glu = is_nomic ? read_glu(l)
                          : (glu_part){.gate = read_projection(l, "ffn_up", t->width, hidden),
                                       .down = read_projection(l, "ffn_down", hidden, t->width),
                                       .activation = l->activation};
        b->after_add = read_biased_norm(l, "layer_output_norm", t->width);
    }
}

void describe_bert(loader *l) {
    read_bert(l, false);
}

void describe_nomic_bert(loader *l) {
    read_bert(l, true);
}
