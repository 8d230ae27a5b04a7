/* EmbeddingGemma: Gemma 3 with attention both ways, and two matrices after the pooling. */
#include "model/transformer.h"

void describe_gemma_embedding(loader *l) {
    tower *t = l->tower;
    t->is_encoder = true;
    describe_gemma3(l);
    refuse_if(l, read_pooling(l, WYRM_POOLING_MEAN), "a Gemma that reranks");
    for (int i = 0; i < t->n_blocks; i++)
        if (t->blocks[i].kind == BLOCK_ATTENTION) {
            attention_part *a = &t->blocks[i].attention;
            a->sees_ahead = true;
            a->window = a->window ? a->window / 2 + 1 : 0; /* the file's spans both sides */
        }
    if (has_tensor(l, "dense_2.weight"))
        add_dense(l, "dense_2", tensor_size(l, "dense_2.weight", 1));
    if (has_tensor(l, "dense_3.weight"))
        add_dense(l, "dense_3", tensor_size(l, "dense_3.weight", 1));
}
