/* SmolLM3: Llama with no RoPE in every fourth layer, which no key announces. */
#include "model/transformer.h"

void describe_smollm3(loader *l) {
    read_plain_transformer(l, ROPE_ADJACENT, false);
    for (layer *y; (y = next_layer(l));)
        if (l->index % 4 == 3)
            y->attention.rope = NO_ROPE;
}
