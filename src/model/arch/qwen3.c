/* Qwen3: each head of Q and K is normed before RoPE. */
#include "model/transformer.h"

void describe_qwen3(loader *l) {
    read_plain_transformer(l, ROPE_HALVES, true);
}
