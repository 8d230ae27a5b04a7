/* Qwen3: each head of Q and K is normed before RoPE. A file that names a pooling embeds or reranks. */
#include "model/transformer.h"

/* The head holds the output matrix's rows for "yes" and "no". */
static void read_reranker(loader *l) {
    readout *r = &l->tower->readout;
    *r = (readout){.pooling = WYRM_POOLING_LAST, .score = SCORE_YES_OR_NO};
    add_dense(l, "cls.output", 2);
}

void describe_qwen3(loader *l) {
    tower *t = l->tower;
    t->is_encoder = key_number(l, "pooling_type") > 0;
    read_plain_transformer(l, ROPE_HALVES, true);
    if (!t->is_encoder)
        return;
    if (read_pooling(l, WYRM_POOLING_LAST))
        read_reranker(l);
    for (int i = 0; i < t->n_blocks; i++)
        if (t->blocks[i].kind == BLOCK_ATTENTION)
            t->blocks[i].attention.sees_ahead = key_count(l, "attention.causal", 1) == 0;
}
