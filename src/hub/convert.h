/* A Hugging Face checkpoint of the llama, qwen2 or qwen3 family becomes a Q8_0 GGUF file. The small files are
 * read first, so that a model that cannot be converted is refused before its weights are downloaded. */
#ifndef HUB_CONVERT_H
#define HUB_CONVERT_H

#include "gguf/writer.h"
#include "hub/json.h"
#include "hub/safetensors.h"
#include "hub/watcher.h"

/* Raise this when the same checkpoint would give another file, so that `pull` converts it again. */
enum { CONVERTER_VERSION = 2 };

typedef struct checkpoint {
    const char *name;
    json_t *config, *tokenizer;
    json_t *tokenizer_config, *generation_config; /* may be NULL */
    str chat_template;                            /* of chat_template.jinja; may be empty */
} checkpoint;

/* The lengths that tensors' sides have. */
typedef enum extent {
    EXTENT_ONE,
    EXTENT_EMBEDDING,
    EXTENT_FEED_FORWARD,
    EXTENT_VOCAB,
    EXTENT_HEAD,
    EXTENT_QUERIES,
    EXTENT_KEYS,
    EXTENT_END,
} extent;

enum { MAX_HEAD_LEN = 1024 };

typedef struct family {
    const char *name;
    bool pairs_adjacent; /* GGUF's RoPE pairs neighbours, where the checkpoint pairs a head's halves */
    bool has_qkv_bias, has_qk_norm;
} family;

/* Start from {0}, and free `writer` in the end. */
typedef struct conversion {
    gguf_writer writer;
    const family *family;
    int64_t n_layers, extents[EXTENT_END];
    bool is_tied, must_have_output;
    float rope_divisors[MAX_HEAD_LEN / 2];
    int n_rope_divisors; /* 0 unless the scaling is Llama 3's */
} conversion;

/* The three steps, in order. */
wyrm_status convert_config(conversion *c, const checkpoint *source, wyrm_error *err);
wyrm_status convert_vocab(conversion *c, const checkpoint *source, wyrm_error *err);
wyrm_status convert_weights(conversion *c, safetensors *weights, const char *path, const watcher *watch,
                            wyrm_error *err);

/* The part of the second step that does not need the tokens, and what it leaves to the rest. */
typedef struct text_pipeline {
    bool is_sentencepiece, splits_at_spaces;
    int64_t first_token; /* that the post-processor adds, or -1 */
} text_pipeline;

wyrm_status convert_pipeline(gguf_writer *w, const checkpoint *source, text_pipeline *found, wyrm_error *err);

/* About how large the file will be; known after the second step. */
uint64_t convert_estimate_bytes(const conversion *c);

#endif
