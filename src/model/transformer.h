/* The keys and tensors that most architectures share. */
#ifndef MODEL_TRANSFORMER_H
#define MODEL_TRANSFORMER_H

#include "model/loader.h"

/* Sizes, the embedding and the output head; makes room for the blocks. Comes first, once `is_encoder` is set.
 * An encoder has no output matrix, and its norm may be NULL. */
void read_outline(loader *l, const char *output_norm);

/* For an encoder of text. The first sets the pooling, and returns whether the file says to rank instead. The
 * second adds a projection to the readout. */
bool read_pooling(loader *l, wyrm_pooling fallback);
void add_dense(loader *l, const char *name, int rows);

/* By way of the output norm's weights. */
void scale_logits(loader *l, float factor);

int read_head_size(loader *l, const char *key_length, const char *value_length);
/* From the usual keys. */
int read_usual_head_size(loader *l);
/* Returns it, if back ends can run heads of this size. */
int check_head_size(loader *l, int size);

/* rope.c. The table of the usual keys and tensors, with whatever scaling they ask for. */
rope_table read_rope(loader *l, int head_size);
/* A table with no scaling. */
rope_table plain_rope(loader *l, int head_size, int dimensions, float base);

typedef struct attention_form {
    int head_size;
    bool qk_norm, gated, head_gate;
    bool queries_only;    /* it reads another layer's cache */
    bool optional_values; /* attn_v may be absent */
    bool unnormed;        /* there is no attn_norm */
} attention_form;

/* By the file's pattern, which is a period or a flag for each layer. The last of a period does not slide. */
bool layer_slides(loader *l, int default_period);

/* Adds an attention that uses rope 0, has no window and scales by 1 / sqrt(head_size). */
block *add_attention(loader *l, attention_form form);

/* A dense feed-forward; ffn_up holds the gate's rows first if there is no ffn_gate. */
glu_part read_glu(loader *l);
/* These add a feed-forward, with the norm of that name before it. */
block *add_glu(loader *l, const char *norm_name);
block *add_experts(loader *l, const char *norm_name, int default_width);
/* Gives a block of experts one that every token uses, unless its width is 0. */
void read_shared_expert(loader *l, block *b, int default_width);

/* The whole of a model whose every layer is attention and then a feed-forward, dense or of experts. */
void read_plain_transformer(loader *l, rope_pairing pairing, bool qk_norm);

/* Each is described in arch/. */
// clang-format off
#define ARCHITECTURES(X) \
    X(bailingmoe3) X(cohere2) X(gemma3) X(gemma4) X(granite) X(granitemoe) X(lfm2) X(lfm2moe) X(lfm3) X(llama) \
    X(mistral3) X(phi3) X(qwen2) X(qwen3) X(qwen35) X(qwen35moe) X(qwen3moe) X(smollm3) X(spark2_5)
// clang-format on

/* With their names in a file, which are not C's. */
#define ENCODERS(X) X(bert, "bert") X(gemma_embedding, "gemma-embedding") X(nomic_bert, "nomic-bert")

#define DECLARE_ARCHITECTURE(name) void describe_##name(loader *l);
#define DECLARE_ENCODER(name, spelling) DECLARE_ARCHITECTURE(name)
ARCHITECTURES(DECLARE_ARCHITECTURE)
ENCODERS(DECLARE_ENCODER)

#endif
