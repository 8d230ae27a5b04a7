/* A Hugging Face checkpoint becomes a GGUF file. A family is a row of convert_config.c's table, which names
 * its parts; the keys and tensors of each part are rows too. The small files are read first, so that a model
 * that cannot be converted is refused before its weights are downloaded. */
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
    /* Those of sentence-transformers, which may be NULL: modules.json, its pooling module's config.json, and
     * sentence_bert_config.json. */
    json_t *modules, *pooling_config, *sentence_config;
    json_t *preprocessor_config; /* of a model that takes images */
} checkpoint;

/* Whether an entry of modules.json is of this class, such as "Pooling". */
bool module_is(const json_t *module, const char *class_name);

/* The lengths that tensors' sides have. */
typedef enum extent {
    EXTENT_ONE,
    EXTENT_EMBEDDING,
    EXTENT_FEED_FORWARD,
    EXTENT_VOCAB,
    EXTENT_HEAD,
    EXTENT_QUERIES,
    EXTENT_KEYS,
    EXTENT_EXPERTS,
    EXTENT_POSITIONS,
    EXTENT_TOKEN_TYPES,
    EXTENT_PATCH_SIDE,
    EXTENT_PATCH,
    EXTENT_MERGED,
    EXTENT_TEXT,
    EXTENT_END,
} extent;

enum { MAX_HEAD_LEN = 1024 };

/* What only some families have. */
typedef enum family_part {
    PART_ANY = 0,
    PART_GLU = 1,
    PART_EXPERTS = 2,
    PART_QKV_BIAS = 4,
    PART_QK_NORM = 8,
    PART_MULTIPLIERS = 16,
    PART_ADJACENT_PAIRS = 32, /* GGUF's RoPE pairs neighbours, where the checkpoint pairs a head's halves */
    PART_ROPE_FREQS = 64,     /* its GGUF files may have a tensor for Llama 3's scaling */
    PART_ROPE_GAPS = 128,     /* no RoPE in every fourth layer, which no GGUF key can change */
    PART_ENCODER = 256,       /* BERT's keys and tensors, in place of a decoder's */
    PART_CLASSIFIER = 512,    /* a pooler and a head that scores */
    PART_PATCHES = 1024,      /* an image encoder's, likewise */
} family_part;

typedef struct family {
    const char *name; /* both model_type and general.architecture */
    unsigned parts;
    double rope_base; /* unless config.json has one */
} family;

static inline bool family_has(const family *f, unsigned parts) {
    return (f->parts & parts) == parts;
}

/* The types that llama.cpp's quantiser gives a file of this name. */
typedef struct recipe {
    const char *name;
    uint32_t file_type;
    type_id matrices, output;
} recipe;

/* In any case; NULL gives the default. NULL if there is none. */
const recipe *recipe_find(const char *name);

/* Start from the recipe alone, and free `writer` in the end. */
typedef struct conversion {
    const recipe *recipe;
    gguf_writer writer;
    const family *family;
    int64_t n_layers, extents[EXTENT_END];
    bool is_tied, must_have_output;
    bool is_beside_projector; /* in the same checkpoint */
    float rope_divisors[MAX_HEAD_LEN / 2];
    int n_rope_divisors; /* 0 unless the scaling is Llama 3's */
} conversion;

/* Whether the checkpoint holds an image encoder, beside a text model that its "text_config" describes. */
bool checkpoint_takes_images(const checkpoint *source);
/* For such a checkpoint, before the first step: prepares the projector, which then needs only the last step,
 * and leaves `source` describing the text model. */
wyrm_status convert_projector(conversion *text, conversion *projector, checkpoint *source, wyrm_error *err);

/* The three steps, in order. */
wyrm_status convert_config(conversion *c, const checkpoint *source, wyrm_error *err);
wyrm_status convert_vocab(conversion *c, const checkpoint *source, wyrm_error *err);
wyrm_status convert_weights(conversion *c, safetensors *weights, const char *path, const watcher *watch,
                            wyrm_error *err);

#define SPACE_MARK "\xE2\x96\x81"

/* The part of the second step that does not need the tokens, and what it leaves to the rest. */
typedef struct text_pipeline {
    bool is_sentencepiece, splits_at_spaces, is_wordpiece;
    int64_t first_token, last_token; /* that the post-processor adds, or -1 */
} text_pipeline;

wyrm_status convert_pipeline(gguf_writer *w, const checkpoint *source, text_pipeline *found, wyrm_error *err);

/* About how large the file will be; known after the second step. */
uint64_t convert_estimate_bytes(const conversion *c);

#endif
