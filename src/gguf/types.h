/* Tensor types: the one place that knows how each lays out its blocks. */
#ifndef GGUF_TYPES_H
#define GGUF_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The ids that files use. */
typedef enum type_id {
    TYPE_F32 = 0,
    TYPE_F16 = 1,
    TYPE_Q4_0 = 2,
    TYPE_Q4_1 = 3,
    TYPE_Q5_0 = 6,
    TYPE_Q5_1 = 7,
    TYPE_Q8_0 = 8,
    TYPE_Q2_K = 10,
    TYPE_Q3_K = 11,
    TYPE_Q4_K = 12,
    TYPE_Q5_K = 13,
    TYPE_Q6_K = 14,
    TYPE_IQ4_NL = 20,
    TYPE_IQ4_XS = 23,
    TYPE_BF16 = 30,
    TYPE_MXFP4 = 39,
    TYPE_Q1_0 = 41,
    TYPE_Q2_0 = 42,
    TYPE_PQ2_0 = 142, /* Prism ML's: Q2_0 in blocks of 128 */
    TYPE_ID_END = 144,
} type_id;

enum { BLOCK_MAX_LEN = 256, BLOCK_MAX_GROUPS = 16 };

/* Any quantised block, taken apart without loss. With g = e / group_len, weight e is
 *     d * scale[g] * level(code[e]) - dmin * min[g]
 * where level(c) is levels[c] if the type has a table, and c - zero if not. */
typedef struct block_parts {
    float d, dmin; /* exact halves, except MXFP4's d, which is any power of two */
    int8_t scale[BLOCK_MAX_GROUPS], min[BLOCK_MAX_GROUPS];
    uint8_t code[BLOCK_MAX_LEN];
} block_parts;

typedef struct tensor_type {
    type_id id;
    const char *name;
    int block_len, block_bytes; /* 0 for a type that wyrm knows by name only */

    /* Quantised types only. */
    void (*split)(const uint8_t *block, block_parts *parts);
    int group_len, code_bits, zero;
    const int8_t *levels; /* 16 entries, or NULL */
    bool has_min;         /* if not, dmin is 0 */
} tensor_type;

/* NULL for an id that has never been assigned, or has been retired. */
const tensor_type *type_by_id(uint32_t id);

static inline bool type_is_supported(const tensor_type *type) {
    return type && type->block_len > 0;
}

/* Q1_0, Q2_0 and PQ2_0: a weight is d * (code - 1), with one d for 64 or 128. Q1_0's codes are 0 and 2. */
static inline bool type_is_low_bit(const tensor_type *type) {
    return type->zero == 1;
}

/* `count` is a multiple of the block length, here and below. Blocks may lie at any address. */
static inline size_t type_bytes(const tensor_type *type, size_t count) {
    return count / (size_t)type->block_len * (size_t)type->block_bytes;
}

void type_decode(const tensor_type *type, const void *blocks, float *values, size_t count);

/* Only F32, F16, Q8_0, Q6_K and Q4_0 can be written. */
void type_encode(const tensor_type *type, const float *values, void *blocks, size_t count);

#endif
