/* Qwen2 and Qwen2.5. The biases of Q, K and V are found like any others. */
#include "model/transformer.h"

void describe_qwen2(loader *l) {
    read_plain_transformer(l, ROPE_HALVES, false);
}
