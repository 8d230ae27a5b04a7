/* A model as data. An architecture file fills this in, and the planner turns it into ops; nothing after
 * that knows the architecture's name. A NULL vector, or a matrix without data, is a part that is left out. */
#ifndef MODEL_DESCRIPTION_H
#define MODEL_DESCRIPTION_H

#include "base/memory.h"
#include "gguf/matrix.h"
#include "gguf/reader.h"
#include "model/kinds.h"

typedef struct projection {
    matrix weight;
    const float *bias;
} projection;

/* Pair i at position p turns by p * frequency[i] and grows by `magnitude`. */
typedef struct rope_table {
    int pairs;
    const double *frequency;
    const double *long_frequency; /* replaces it if the context is longer than original_context */
    int original_context;
    double magnitude;
    /* If set, queries also grow by 1 + query_growth * ln(1 + floor(p / original_context)). */
    double query_growth;
} rope_table;

enum { NO_ROPE = -1, MAX_ROPES = 2 };

typedef struct attention_part {
    projection q, k, v, out; /* without v, the values are the keys before their norm and RoPE */
    const float *q_norm, *k_norm;
    int heads, kv_heads, head_size;
    int window;      /* 0 for none */
    int rope;        /* index into the ropes, or NO_ROPE */
    int cache_layer; /* this layer, or an earlier one whose keys and values it reads instead */
    float scale;
    bool v_norm, gated;
} attention_part;

typedef struct short_conv_part {
    projection in, out;
    const float *taps;
    int n_taps;
} short_conv_part;

typedef struct delta_net_part {
    projection qkv, z, alpha, beta, out;
    const float *taps, *decay, *alpha_bias, *norm;
    int n_taps, key_heads, value_heads, head_size;
} delta_net_part;

typedef struct experts_part {
    int count, used; /* count is 0 in a dense layer */
    projection router;
    const matrix *gate, *up, *down; /* [count] */
    const float *scales;
    const float *router_norm, *norm; /* of the router's input and of the experts' */
    /* Beside a dense feed-forward, the two results are normed by these and added. */
    const float *dense_post_norm, *post_norm;
} experts_part;

typedef enum mixer_kind { MIXER_ATTENTION, MIXER_SHORT_CONV, MIXER_DELTA_NET } mixer_kind;

/* x += rms(mixer(rms(x; mixer_norm)); mixer_post_norm)
 * x += rms(down(activation(gate h) * up h); ffn_post_norm), where h = rms(x; ffn_norm)
 * x += rms(embed_out(activation(embed_gate x) * the layer's embedding); embed_post_norm)
 * x *= output_scale */
typedef struct layer {
    const float *mixer_norm, *mixer_post_norm;
    mixer_kind mixer;
    union {
        attention_part attention;
        short_conv_part short_conv;
        delta_net_part delta_net;
    };

    const float *ffn_norm, *ffn_post_norm;
    projection gate, up, down;
    experts_part experts;

    projection embed_gate, embed_out;
    const float *embed_post_norm;
    float output_scale; /* other than 1 only with an ffn_post_norm */
} layer;

/* Layer l's embedding is (sqrt(width) * table row + rms(from_input * x / sqrt(model width); norm)) / sqrt(2),
 * over the l-th run of `width` values. The table is only ever read a row at a time, from the file. */
typedef struct layer_embeddings {
    int width; /* 0 for none */
    matrix table;
    projection from_input;
    const float *norm;
} layer_embeddings;

typedef struct description {
    arena memory;
    const char *architecture;
    int width, context, n_layers;
    layer *layers;
    float eps;
    activation activation;
    rope_pairing pairing;
    rope_table ropes[MAX_ROPES];

    matrix embedding; /* one row for each token */
    float embedding_scale;
    layer_embeddings per_layer;

    const float *output_norm;
    projection output;
    float softcap; /* of the logits; 0 for none */
} description;

/* Checks every key and tensor that the model needs. The description points into `file`. Free it even after
 * a failure. */
wyrm_status description_read(const gguf *file, description *d, wyrm_error *err);
void description_free(description *d);

static inline bool layer_owns_cache(const description *d, int index) {
    return d->layers[index].mixer == MIXER_ATTENTION && d->layers[index].attention.cache_layer == index;
}

/* The widest sliding window, or 0. */
int description_window(const description *d);
bool description_is_recurrent(const description *d);

#endif
