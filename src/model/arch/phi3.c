/* Phi-3, 3.5 and 4: fused projections and LongRoPE, both found by their tensors. The sliding window in these
 * files is ignored, as it is by llama.cpp. */
#include "model/transformer.h"

void describe_phi3(loader *l) {
    read_plain_transformer(l, ROPE_HALVES, false);
}
