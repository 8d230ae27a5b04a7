/* A network as data: an embedding, a list of blocks and a head. An architecture file fills this in, and the
 * planner turns it into ops. A NULL vector, or a matrix without data, is a part that is left out. */
#ifndef MODEL_TOWER_H
#define MODEL_TOWER_H

#include "base/memory.h"
#include "gguf/matrix.h"
#include "gguf/reader.h"
#include "model/kinds.h"
#include "model/rotation.h"
#include "wyrm/model.h"

typedef struct clamps {
    bounds in, out;
} clamps;

typedef struct projection {
    matrix weight;
    const float *bias;
    const clamps *clamps; /* only in an attention or a GLU, with a norm after it */
} projection;

typedef enum norm_kind {
    NORM_NONE,
    NORM_RMS,
    NORM_LAYER,  /* an RMS norm of x less its mean */
    NORM_REUSED, /* the result of the layer norm before, in the same layer: the two blocks are parallel */
} norm_kind;

typedef struct norm {
    norm_kind kind;
    const float *weight;
    float eps;
    const float *bias; /* of a layer norm */
} norm;

/* Pair i at position p turns by p * frequency[i] and grows by `magnitude`. */
typedef struct rope_table {
    int pairs;
    const double *frequency;
    const double *long_frequency; /* replaces it if the context is longer than original_context */
    int original_context;
    double magnitude;
    /* If set, queries also grow by 1 + query_growth * ln(1 + floor(p / original_context)). */
    double query_growth;
    /* M-RoPE: which of an image row's three positions turns each pair. NULL if there is only one. */
    const uint8_t *axes;
} rope_table;

enum { AXIS_TIME, AXIS_HEIGHT, AXIS_WIDTH, N_AXES };

enum { NO_ROPE = -1, MAX_ROPES = 2 };

/* Latent attention. k reads [rms(content h; norm), position h], and v the first of those. q reads
 * rms(q h; q_norm), if there is such a matrix. */
typedef struct latent_part {
    projection q, content, position;
    const float *q_norm, *norm;
} latent_part;

typedef struct attention_part {
    latent_part latent;
    projection
        head_gate; /* head i's result is multiplied by sigmoid((head_gate h)[i]), and cut to fit `out` */
    projection q, k, v, out;      /* without v, the values are the keys before their norm and RoPE */
    const float *q_norm, *k_norm; /* weights of an RMS norm of each head */
    int heads, kv_heads, head_size;
    int window;      /* 0 for none */
    int rope;        /* index into the ropes, or NO_ROPE */
    int cache_layer; /* this layer, or an earlier one whose keys and values it reads instead */
    float scale, eps;
    bool v_norm, gated;
    bool sees_ahead; /* to the end of an encoder's input, or of an image; the window then works both ways */
} attention_part;

typedef struct short_conv_part {
    projection in, out;
    const float *taps;
    int n_taps;
} short_conv_part;

typedef struct delta_net_part {
    projection qkv[3]; /* one matrix for all three, or one each */
    projection z, alpha, beta, out;
    const float *taps, *decay, *alpha_bias, *norm;
    int n_taps, key_heads, value_heads, head_size;
    float eps, least_log_decay;
    bool by_channel;
} delta_net_part;

static inline int delta_net_channels(const delta_net_part *n) {
    return (2 * n->key_heads + n->value_heads) * n->head_size;
}

/* down(activation(gate h) * up h), or without `up`, down(activation(gate h)) */
typedef struct glu_part {
    projection gate, up, down;
    activation activation;
} glu_part;

typedef struct experts_part {
    int count, used;
    norm router_norm; /* of x, for the router */
    projection router;
    routing routing;
    const matrix *gate, *up, *down; /* [count] */
    const float *scales;
    activation activation;
    /* With a shared expert, the result is shared_after(shared(shared_before(x))) + routed_after(the rest).
     * The block has all three norms after, or none. */
    glu_part shared;
    projection shared_gate; /* one row: the shared expert is multiplied by its sigmoid */
    norm shared_before, shared_after, routed_after;
} experts_part;

/* The keys of stored speeds hash these numbers, so a new kind goes last. */
typedef enum block_kind {
    BLOCK_ATTENTION,
    BLOCK_SHORT_CONV,
    BLOCK_DELTA_NET,
    BLOCK_GLU,
    BLOCK_EXPERTS,
    BLOCK_EMBEDDING_GATE, /* a `glu` that has the layer's embedding in place of up h */
    BLOCK_GRID_CONV,      /* a `short_conv` over an image, with its taps as plan/ops.h has them */
} block_kind;

/* x = after_add(scale * (x + after(f(h)))), where h = before(x) and the kind says what f is. */
typedef struct block {
    block_kind kind;
    int layer; /* as the file numbers its tensors; a device takes whole layers */
    norm before, after;
    norm after_add; /* only in an encoder */
    float scale;    /* other than 1 only with a norm after */
    union {
        attention_part attention;
        short_conv_part short_conv;
        delta_net_part delta_net;
        glu_part glu;
        experts_part experts;
    };
} block;

/* Layer l's embedding is (sqrt(width) * table row + norm(from_input * x / sqrt(tower width))) / sqrt(2),
 * over the l-th run of `width` values. The table is only ever read a row at a time, from the file. */
typedef struct layer_embeddings {
    int width; /* 0 for none */
    matrix table;
    projection from_input;
    norm norm;
} layer_embeddings;

typedef enum score_kind {
    SCORE_NONE,      /* the result is an embedding */
    SCORE_LOGIT,     /* tanh comes between the two projections */
    SCORE_YES_OR_NO, /* the softmax of two logits, and of that the first */
} score_kind;

/* What becomes of the rows of an encoder of text: they are pooled, and go through each projection. */
typedef struct readout {
    wyrm_pooling pooling; /* the mean, the first or the last */
    projection dense[2];
    int n_dense;
    score_kind score;
} readout;

typedef struct tower {
    arena memory;
    const char *architecture;
    int width, context, n_layers, n_blocks;
    block *blocks; /* in the order in which they run */
    rope_pairing pairing;
    rope_table ropes[MAX_ROPES];
    int joint_rows; /* if an image's rows see one another, and so share a step, the most of them; else 0 */

    /* An encoder remembers nothing: each input is whole in one step, its layers take turns with one cache,
     * and the result is a row for each of its rows. Any part of its head may be absent. */
    bool is_encoder;
    projection input; /* adds to x what it makes of some more values that come with each row */
    norm input_norm;  /* of x, before the first block */

    matrix embedding; /* one row for each token */
    float embedding_scale;
    matrix positions, token_types; /* of an encoder of text: a row of each is added to that */
    layer_embeddings per_layer;

    norm output_norm;
    projection hidden; /* the output matrix then reads hidden_activation(hidden h) */
    activation hidden_activation;
    projection output;
    projection next_hidden; /* of a prediction head: reads what the output matrix does */
    float softcap;          /* of the logits; 0 for none */

    readout readout;

    rotations rotations;
} tower;

/* Checks every key and tensor. The tower points into `file`. Free it even after a failure. */
wyrm_status tower_read(const gguf *file, tower *t, wyrm_error *err);
void tower_free(tower *t);

static inline bool block_owns_cache(const block *b) {
    return b->kind == BLOCK_ATTENTION && b->attention.cache_layer == b->layer;
}

/* Of one sequence's recurrent state; 0 for a block that has none. */
size_t block_state_floats(const block *b);

/* The widest sliding window, or 0. */
int tower_window(const tower *t);
size_t tower_state_floats(const tower *t);
bool has_experts(const tower *t);
/* Of one routed expert, in the file. */
size_t expert_bytes(const experts_part *e);

#endif
