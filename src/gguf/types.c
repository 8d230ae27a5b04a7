#include "gguf/types.h"

#include "base/half.h"
#include "base/util.h"

#include <math.h>

/* 32 codes from 16 bytes: the low nibbles come first. */
static void split_nibbles(const uint8_t *restrict qs, uint8_t *restrict code) {
    for (int e = 0; e < 16; e++) {
        code[e] = qs[e] & 15;
        code[e + 16] = qs[e] >> 4;
    }
}

static void add_fifth_bits(const uint8_t *qh, uint8_t *code) {
    for (int e = 0; e < 32; e++)
        code[e] |= (uint8_t)((qh[e / 8] >> e % 8 & 1) << 4);
}

/* ORs 256 fields of `bits` bits into the codes at `shift`. Each run of `run` bytes holds its first `run`
 * fields in the lowest bits, the next `run` above them, and so on. */
static inline void add_planes(const uint8_t *restrict bytes, int bits, int run, int shift,
                              uint8_t *restrict code) {
    const int planes = 8 / bits;
    for (int first = 0; first < 256; first += run) {
        const uint8_t *source = bytes + first / run / planes * run;
        const int low = first / run % planes * bits;
        for (int i = 0; i < run; i++)
            code[first + i] |= (uint8_t)((source[i] >> low & ((1 << bits) - 1)) << shift);
    }
}

static void one_group(block_parts *p, float d, float offset) {
    p->d = d;
    p->dmin = offset;
    p->scale[0] = 1;
    p->min[0] = -1;
}

/* d, qs[16]; IQ4_NL too */
static void split_q4_0(const uint8_t *b, block_parts *p) {
    one_group(p, half_load(b), 0);
    split_nibbles(b + 2, p->code);
}

/* d, m, qs[16] */
static void split_q4_1(const uint8_t *b, block_parts *p) {
    one_group(p, half_load(b), half_load(b + 2));
    split_nibbles(b + 4, p->code);
}

/* d, qh[4], qs[16] */
static void split_q5_0(const uint8_t *b, block_parts *p) {
    one_group(p, half_load(b), 0);
    split_nibbles(b + 6, p->code);
    add_fifth_bits(b + 2, p->code);
}

/* d, m, qh[4], qs[16] */
static void split_q5_1(const uint8_t *b, block_parts *p) {
    one_group(p, half_load(b), half_load(b + 2));
    split_nibbles(b + 8, p->code);
    add_fifth_bits(b + 4, p->code);
}

/* d, signed qs[32] */
static void split_q8_0(const uint8_t *b, block_parts *p) {
    one_group(p, half_load(b), 0);
    for (int e = 0; e < 32; e++)
        p->code[e] = b[2 + e] ^ 0x80;
}

/* exponent, qs[16] */
static void split_mxfp4(const uint8_t *b, block_parts *p) {
    one_group(p, ldexpf(1, b[0] - 128), 0);
    split_nibbles(b + 1, p->code);
}

/* d, then `len` fields of `bits` bits, from the lowest bits of each byte up */
static inline void split_fields(const uint8_t *b, int len, int bits, block_parts *p) {
    one_group(p, half_load(b), 0);
    for (int e = 0; e < len; e++)
        p->code[e] = (uint8_t)((b[2 + e * bits / 8] >> e * bits % 8 & ((1 << bits) - 1)) << (2 - bits));
}

static void split_q1_0(const uint8_t *b, block_parts *p) {
    split_fields(b, 128, 1, p);
}

static void split_q2_0(const uint8_t *b, block_parts *p) {
    split_fields(b, 64, 2, p);
}

static void split_pq2_0(const uint8_t *b, block_parts *p) {
    split_fields(b, 128, 2, p);
}

/* scales[16], qs[64], d, dmin */
static void split_q2_k(const uint8_t *b, block_parts *p) {
    *p = (block_parts){.d = half_load(b + 80), .dmin = half_load(b + 82)};
    for (int g = 0; g < 16; g++) {
        p->scale[g] = (int8_t)(b[g] & 15);
        p->min[g] = (int8_t)(b[g] >> 4);
    }
    add_planes(b + 16, 2, 32, 0, p->code);
}

/* high bits[32], qs[64], scales[12], d */
static void split_q3_k(const uint8_t *b, block_parts *p) {
    *p = (block_parts){.d = half_load(b + 108)};
    const uint8_t *s = b + 96;
    for (int g = 0; g < 16; g++)
        p->scale[g] = (int8_t)((s[g % 8] >> 4 * (g / 8) & 15) + 16 * (s[8 + g % 4] >> 2 * (g / 4) & 3) - 32);
    add_planes(b + 32, 2, 32, 0, p->code);
    add_planes(b, 1, 32, 2, p->code);
}

/* d, dmin, then eight 6-bit scales and mins in 12 bytes: the head of Q4_K and Q5_K */
static void split_k_head(const uint8_t *b, block_parts *p) {
    *p = (block_parts){.d = half_load(b), .dmin = half_load(b + 2)};
    const uint8_t *s = b + 4;
    for (int g = 0; g < 4; g++) {
        p->scale[g] = (int8_t)(s[g] & 63);
        p->min[g] = (int8_t)(s[g + 4] & 63);
        p->scale[g + 4] = (int8_t)((s[g + 8] & 15) + 16 * (s[g] >> 6));
        p->min[g + 4] = (int8_t)((s[g + 8] >> 4) + 16 * (s[g + 4] >> 6));
    }
}

/* head[16], qs[128] */
static void split_q4_k(const uint8_t *b, block_parts *p) {
    split_k_head(b, p);
    add_planes(b + 16, 4, 32, 0, p->code);
}

/* head[16], qh[32], qs[128] */
static void split_q5_k(const uint8_t *b, block_parts *p) {
    split_k_head(b, p);
    add_planes(b + 48, 4, 32, 0, p->code);
    add_planes(b + 16, 1, 32, 4, p->code);
}

/* ql[128], qh[64], signed scales[16], d */
static void split_q6_k(const uint8_t *b, block_parts *p) {
    *p = (block_parts){.d = half_load(b + 208)};
    memcpy(p->scale, b + 192, 16);
    add_planes(b, 4, 64, 0, p->code);
    add_planes(b + 128, 2, 32, 4, p->code);
}

/* d, high scale bits[2], low scale bits[4], qs[128] */
static void split_iq4_xs(const uint8_t *b, block_parts *p) {
    *p = (block_parts){.d = half_load(b)};
    for (int g = 0; g < 8; g++)
        p->scale[g] =
            (int8_t)((b[4 + g / 2] >> 4 * (g % 2) & 15) + 16 * (b[2 + g / 4] >> 2 * (g % 4) & 3) - 32);
    add_planes(b + 8, 4, 16, 0, p->code);
}

static const int8_t nonlinear[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                     1,    13,   25,  38,  53,  69,  89,  113};
static const int8_t doubled_e2m1[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

#define FLOATS(type, bytes) \
    [TYPE_##type] = {.id = TYPE_##type, .name = #type, .block_len = 1, .block_bytes = (bytes)}
#define BLOCKS(type, ...) [TYPE_##type] = {TYPE_##type, #type, __VA_ARGS__}
#define NAMED(number, type) [number] = {.id = (type_id)(number), .name = #type}

// clang-format off
static const tensor_type types[TYPE_ID_END] = {
    FLOATS(F32, 4), FLOATS(F16, 2), FLOATS(BF16, 2),
    /*             len  bytes split         group bits zero levels        min */
    BLOCKS(Q4_0,   32,  18,   split_q4_0,   32,   4,   8,   NULL,         false),
    BLOCKS(Q4_1,   32,  20,   split_q4_1,   32,   4,   0,   NULL,         true),
    BLOCKS(Q5_0,   32,  22,   split_q5_0,   32,   5,   16,  NULL,         false),
    BLOCKS(Q5_1,   32,  24,   split_q5_1,   32,   5,   0,   NULL,         true),
    BLOCKS(Q8_0,   32,  34,   split_q8_0,   32,   8,   128, NULL,         false),
    BLOCKS(IQ4_NL, 32,  18,   split_q4_0,   32,   4,   0,   nonlinear,    false),
    BLOCKS(MXFP4,  32,  17,   split_mxfp4,  32,   4,   0,   doubled_e2m1, false),
    BLOCKS(Q1_0,   128, 18,   split_q1_0,   128,  2,   1,   NULL,         false),
    BLOCKS(Q2_0,   64,  18,   split_q2_0,   64,   2,   1,   NULL,         false),
    BLOCKS(PQ2_0,  128, 34,   split_pq2_0,  128,  2,   1,   NULL,         false),
    BLOCKS(Q2_K,   256, 84,   split_q2_k,   16,   2,   0,   NULL,         true),
    BLOCKS(Q3_K,   256, 110,  split_q3_k,   16,   3,   4,   NULL,         false),
    BLOCKS(Q4_K,   256, 144,  split_q4_k,   32,   4,   0,   NULL,         true),
    BLOCKS(Q5_K,   256, 176,  split_q5_k,   32,   5,   0,   NULL,         true),
    BLOCKS(Q6_K,   256, 210,  split_q6_k,   16,   6,   32,  NULL,         false),
    BLOCKS(IQ4_XS, 256, 136,  split_iq4_xs, 32,   4,   0,   nonlinear,    false),
    NAMED(9, Q8_1),     NAMED(15, Q8_K),  NAMED(16, IQ2_XXS), NAMED(17, IQ2_XS), NAMED(18, IQ3_XXS),
    NAMED(19, IQ1_S),   NAMED(21, IQ3_S), NAMED(22, IQ2_S),   NAMED(24, I8),     NAMED(25, I16),
    NAMED(26, I32),     NAMED(27, I64),   NAMED(28, F64),     NAMED(29, IQ1_M),  NAMED(34, TQ1_0),
    NAMED(35, TQ2_0),   NAMED(40, NVFP4), NAMED(143, PTQ1_0),
};
// clang-format on

const tensor_type *type_by_id(uint32_t id) {
    return id < TYPE_ID_END && types[id].name ? &types[id] : NULL;
}

/* A prompt decodes a row of the embedding table for each token. Groups are taken 16 values at a time, since
 * gcc at -O2 vectorises only loops of a known length. */
static void decode_block(const tensor_type *type, const uint8_t *block, float *restrict values) {
    block_parts p;
    type->split(block, &p);
    const int zero = type->zero;
    for (int g = 0, first = 0; first < type->block_len; g++) {
        const float scale = p.d * (float)p.scale[g];
        const float min = p.dmin * (float)p.min[g];
        for (const int end = first + type->group_len; first < end; first += 16) {
            const uint8_t *code = p.code + first;
            float *to = values + first;
            if (type->levels)
                for (int i = 0; i < 16; i++)
                    to[i] = scale * (float)type->levels[code[i]];
            else
                for (int i = 0; i < 16; i++)
                    to[i] = scale * (float)(code[i] - zero) - min;
        }
    }
}

void type_decode(const tensor_type *type, const void *blocks, float *values, size_t count) {
    const uint8_t *bytes = blocks;
    switch (type->id) {
    case TYPE_F32:
        memcpy(values, bytes, count * sizeof *values);
        break;
    case TYPE_F16:
        for (size_t i = 0; i < count; i++)
            values[i] = half_load(bytes + 2 * i);
        break;
    case TYPE_BF16:
        for (size_t i = 0; i < count; i++)
            values[i] = float_from_bits((uint32_t)bytes[2 * i] << 16 | (uint32_t)bytes[2 * i + 1] << 24);
        break;
    default:
        for (size_t i = 0; i < count; i += (size_t)type->block_len, bytes += type->block_bytes)
            decode_block(type, bytes, values + i);
    }
}
