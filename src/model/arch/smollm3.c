/* SmolLM3: Llama with no RoPE in every fourth layer, which no key announces. */
#include "model/transformer.h"

void describe_smollm3(loader *l) {
    read_plain_transformer(l, ROPE_ADJACENT, false);
    for (int i = 0; i < l->tower->n_blocks; i++) {
        block *b = &l->tower->blocks[i];
        if (b->kind == BLOCK_ATTENTION && b->layer % 4 == 3)
            b->attention.rope = NO_ROPE;
    }
}
