/* A flat list of ops, with the buffers, caches and states that they name. */
#ifndef PLAN_PLAN_H
#define PLAN_PLAN_H

#include "plan/ops.h"

/* The stream is the buffer that comes in: each row is a token's residual, followed by whatever else the host
 * works out for that token (RoPE angles, per-layer embeddings). */
enum { BUFFER_STREAM = 0, MAX_BUFFERS = 8 };

enum { PAGE_TOKENS = 64 };

/* A page number means the same PAGE_TOKENS positions in every cache of its pool. Sliding layers have a pool
 * of their own, so that pages behind the window can be given back. */
typedef enum page_pool { POOL_FULL, POOL_WINDOW, N_POOLS } page_pool;

/* One layer's keys and values. In the portable form of a page, this cache begins at `offset` bytes with
 * K[PAGE_TOKENS][kv_heads][head_size] in blocks of key_type, followed by V likewise. Back ends store it as
 * they like. head_size is a multiple of both block lengths. */
typedef struct kv_cache {
    page_pool pool;
    int kv_heads, head_size;
    const tensor_type *key_type, *value_type; /* F16, Q8_0 or Q4_0 */
    size_t offset;
} kv_cache;

/* One layer's recurrent state, of which each sequence has a copy: `floats` floats in the order that its op
 * describes, beginning at `offset` floats in the portable form. It counts as zero before position 0. */
typedef struct recurrent_state {
    size_t floats, offset;
} recurrent_state;

typedef struct plan {
    const op *ops;
    int n_ops;
    int strides[MAX_BUFFERS]; /* floats in a row of each buffer; 0 if it is unused */
    const kv_cache *caches;
    int n_caches;
    const recurrent_state *states;
    int n_states;
    /* OP_KEEP_OUTPUTS ran in an earlier plan: the stream comes in with only the step's output rows. */
    bool starts_at_outputs;
    /* What goes out: logits, or the whole stream for the next device. A result outside the stream has its
     * buffer to itself. */
    operand result;
    operand encoded; /* for an encoder, whose result is the stream: the columns that hold its output */
} plan;

static inline size_t cache_key_bytes(const kv_cache *cache) {
    return type_bytes(cache->key_type, (size_t)cache->kv_heads * (size_t)cache->head_size);
}

static inline size_t cache_value_bytes(const kv_cache *cache) {
    return type_bytes(cache->value_type, (size_t)cache->kv_heads * (size_t)cache->head_size);
}

static inline size_t cache_page_bytes(const kv_cache *cache) {
    return PAGE_TOKENS * (cache_key_bytes(cache) + cache_value_bytes(cache));
}

/* Whether any of these columns is among an op's inputs, or its outputs. */
bool op_reads(const op *o, operand x);
bool op_writes(const op *o, operand x);

/* Whether a buffer is touched only after OP_KEEP_OUTPUTS, and so needs room for the output rows alone. */
bool plan_buffer_holds_outputs(const plan *p, int buffer);

/* Copies the plan's own parts of a sequence's recurrent state, between two copies in the portable form. */
void plan_copy_state(const plan *p, float *to, const float *from);

/* The multiply-adds by matrices that a row costs if its logits are not wanted. */
double plan_row_work(const plan *p);

/* A bit for the op's kind, and one for each choice in it that a back end must implement by name. */
uint64_t op_needs(const op *o);
#define NEEDS_OP(kind) (UINT64_C(1) << (kind))
#define NEEDS_ACTIVATION(f) (UINT64_C(1) << (32 + (f)))
#define NEEDS_CENTRED_NORM (UINT64_C(1) << 48)
#define NEEDS_SIGMOID_ROUTING (UINT64_C(1) << 49)
#define NEEDS_DECAY_BY_CHANNEL (UINT64_C(1) << 50)
#define NEEDS_ATTENTION_AHEAD (UINT64_C(1) << 51)
#define NEEDS_NORM_BIAS (UINT64_C(1) << 52)
#define NEEDS_UNGATED (UINT64_C(1) << 53)  /* a glu with neither `up` nor `factor` */
#define NEEDS_LOW_BITS (UINT64_C(1) << 63) /* weights for which type_is_low_bit holds */
/* What a model without experts may need. A new kind or choice does not join these: each back end adds it to
 * its own features once it has it. */
#define DENSE_FEATURES                                                                     \
    (NEEDS_OP(OP_MATMUL) | NEEDS_OP(OP_GLU) | NEEDS_OP(OP_NORM) | NEEDS_OP(OP_ATTENTION) | \
     NEEDS_OP(OP_SHORT_CONV) | NEEDS_OP(OP_DELTA_NET) | NEEDS_OP(OP_KEEP_OUTPUTS) |        \
     NEEDS_ACTIVATION(ACTIVATION_SILU) | NEEDS_ACTIVATION(ACTIVATION_GELU))
/* Every rule for experts, and the mixers that only models with experts have. */
#define EXPERT_FEATURES (NEEDS_OP(OP_EXPERTS) | NEEDS_SIGMOID_ROUTING | NEEDS_DECAY_BY_CHANNEL)

/* What encoders add. */
#define ENCODER_FEATURES                                                                                     \
    (NEEDS_ATTENTION_AHEAD | NEEDS_NORM_BIAS | NEEDS_UNGATED | NEEDS_OP(OP_CLAMP) | NEEDS_OP(OP_GRID_CONV) | \
     NEEDS_ACTIVATION(ACTIVATION_GELU_ERF) | NEEDS_ACTIVATION(ACTIVATION_GELU_QUICK))

/* In the order of the op's fields. */
int op_matrix_count(const op *o);
const matrix *op_matrix(const op *o, int index);

/* The bytes of an op's matrices, in the file. */
size_t op_weight_bytes(const op *o);

#endif
