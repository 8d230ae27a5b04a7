/* Ministral 3 and its kin: Llama whose queries grow with each multiple of the original context. */
#include "model/transformer.h"

void describe_mistral3(loader *l) {
    read_plain_transformer(l, ROPE_ADJACENT, false);
    rope_table *rope = &l->tower->ropes[0];
    rope->query_growth = key_float(l, "attention.temperature_scale", 0);
    refuse_if(l, rope->query_growth > 0 && 2 * rope->pairs != read_usual_head_size(l),
              "query scaling together with a partial RoPE");
}
