/* Llama 2 and 3, Mistral 7B, Mixtral, SmolLM2. The converter has already put Q and K in adjacent pairs. */
#include "model/transformer.h"

void describe_llama(loader *l) {
    read_plain_transformer(l, ROPE_ADJACENT, false);
}
