/* Reading packed blocks, a vector of rows at a time. Each lane sees its own row's block as 32-bit words, so
 * the formulas are those of gguf/types.c, applied to four weights at once.
 *
 * A tier defines UNSIGNED_CODES if its multiplier wants one side unsigned, WIDENS if that multiplier has only
 * 16 bits for its sums, and WIDE_DOT if it sums signed bytes straight into 32 bits. */
#ifndef BACKEND_CPU_SIMD_BLOCKS_H
#define BACKEND_CPU_SIMD_BLOCKS_H

#include "backend/cpu/simd/vector.h"

#ifndef WIDENS
#define WIDENS 0
#endif

/* A weight is d * scale * (code - bias) - dmin * min, for a code from 0 to `top`. */
typedef struct block_format {
    type_id id;
    int len, bytes;
    int words_at; /* the byte where the words begin; the 16-bit scale, if any, is at the other end */
    int group_len, top, bias;
    bool has_min;
} block_format;

/* Once expanded to signed codes, a type can be multiplied by the kernel of the one that it is `like`. */
// clang-format off
#define BLOCK_FORMATS(X)                                    \
    /*        like    len  bytes at group top  bias min */  \
    X(Q4_0,   Q4_0,   32,  18,   2, 32,   15,  8,   false)  \
    X(Q4_1,   Q5_1,   32,  20,   0, 32,   15,  0,   true)   \
    X(Q5_0,   Q4_0,   32,  22,   2, 32,   31,  16,  false)  \
    X(Q5_1,   Q5_1,   32,  24,   0, 32,   31,  0,   true)   \
    X(Q8_0,   Q8_0,   32,  34,   2, 32,   255, 128, false)  \
    X(IQ4_NL, Q8_0,   32,  18,   2, 32,   255, 128, false)  \
    X(MXFP4,  Q4_0,   32,  17,   1, 32,   28,  16,  false)  \
    X(Q1_0,   PQ2_0,  128, 18,   2, 32,   2,   1,   false)  \
    X(Q2_0,   Q2_0,   64,  18,   2, 32,   3,   1,   false)  \
    X(PQ2_0,  PQ2_0,  128, 34,   2, 32,   3,   1,   false)  \
    X(Q2_K,   Q2_K,   256, 84,   0, 16,   3,   0,   true)   \
    X(Q3_K,   Q6_K,   256, 110,  0, 16,   7,   4,   false)  \
    X(Q4_K,   Q5_K,   256, 144,  0, 32,   15,  0,   true)   \
    X(Q5_K,   Q5_K,   256, 176,  0, 32,   31,  0,   true)   \
    X(Q6_K,   Q6_K,   256, 210,  0, 16,   63,  32,  false)  \
    X(IQ4_XS, IQ4_XS, 256, 136,  0, 32,   255, 128, false)
// clang-format on
#define FORMAT(type, ...) ((block_format){TYPE_##type, __VA_ARGS__})

enum { WORD_BYTES = 4 * PANEL_ROWS, EACH_BYTE = 0x01010101, EVEN_SIGNS = 0x00800080 };

/* Sums of 16 bits would overflow on these, so they stay signed and take another path. */
INLINE bool is_widened(block_format f) {
    return WIDENS && f.top == 255;
}

/* Blocks of several chunks without group scales, so that one integer sum runs through them all. */
INLINE bool is_low_bit(block_format f) {
    return f.bias == 1;
}

/* The bits that packing flips in each word of codes. */
INLINE uint32_t flipped_bits(block_format f) {
    if (f.id == TYPE_Q8_0 && UNSIGNED_CODES)
        return WIDENS ? EVEN_SIGNS : 0x80808080;
    return f.id == TYPE_Q4_0 && WIDE_DOT ? 0x88888888 : 0;
}

INLINE int block_bytes(block_format f) {
    return ROUND_UP(f.bytes, 2) * PANEL_ROWS;
}

/* One of the two vectors of a packed block. */
typedef struct block_view {
    const uint8_t *block;
    int vector;
} block_view;

INLINE vu word(block_view b, int index) {
    return vu_load(b.block + index * WORD_BYTES + b.vector * VECTOR_BYTES);
}

/* Moves `bits` bits of every byte from position `from` to position `to`, and clears the rest. */
INLINE vu field(vu x, int from, int bits, int to) {
    const uint32_t mask = ((1U << bits) - 1) * EACH_BYTE;
    if (UNSIGNED_CODES && from > to) /* x86 can load as part of the masking, but not of a shift */
        return (vu)((vus)(x & mask << from) >> (from - to));
    if (from == 4 && bits == 4 && to == 0)
        return (vu)((vb)x >> 4);
    return (from >= to ? x >> (from - to) : x << (to - from)) & mask << to;
}

/* From words that hold 32 codes in 16 bytes, the low nibbles first. */
INLINE vu nibbles(block_view b, int first_word, int step) {
    return field(word(b, first_word + step % 4), step / 4 * 4, 4, 0);
}

INLINE vu two_bits(block_view b, int first_word, int c, int step, int to) {
    return field(word(b, first_word + c / 4 * 8 + step), c % 4 * 2, 2, to);
}

/* Of a low-bit type. Q1_0 stores only the upper bit of its codes. */
INLINE int stored_bits(block_format f) {
    return f.id == TYPE_Q1_0 ? 1 : 2;
}

/* The word that holds a step of a low-bit type. Packing has put each field in the byte of its column. */
INLINE vu low_bit_word(block_format f, block_view b, int c, int step) {
    return word(b, c * stored_bits(f) + step * stored_bits(f) / 8);
}

INLINE vu levels(block_format f, vu indices) {
    static const int8_t nonlinear[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                         1,    13,   25,  38,  53,  69,  89,  113};
    static const int8_t e2m1[2][16] = {{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12},
                                       {16, 17, 18, 19, 20, 22, 24, 28, 16, 15, 14, 13, 12, 10, 8, 4}};
    if (f.id == TYPE_MXFP4)
        return vu_look_up(e2m1[UNSIGNED_CODES], indices);
    return vu_look_up(nonlinear, indices) ^ (UNSIGNED_CODES && !WIDENS ? 0x80808080 : 0);
}

/* With its top bit flipped in packing, a biased code is signed. At the top of a byte it is then this many
 * times its value, and needs no more arithmetic. */
INLINE int code_multiple(block_format f) {
    return !WIDE_DOT ? 1 : f.id == TYPE_Q4_0 ? 16 : f.id == TYPE_Q6_K ? 4 : 1;
}

/* Packing regroups Q6_K's bits. Three words hold a step of four chunks: the low six bits of their bytes are
 * whole codes of the first three, and the top two bits are the fourth's, lowest first. */
INLINE int six_bit_word(int c, int which, int step) {
    return (which < 2 ? c / 4 * 16 + which * 8 : 32 + c / 4 * 8) + step;
}

INLINE vu six_bit_codes(block_view b, int c, int step) {
    if (c % 4 < 3) {
        const vu x = word(b, six_bit_word(c, c % 4, step));
        return WIDE_DOT ? (vu)((vb)x << 2) : field(x, 0, 6, 0);
    }
    const vu low = word(b, six_bit_word(c, 0, step)), middle = word(b, six_bit_word(c, 1, step));
    const vu high = word(b, six_bit_word(c, 2, step));
#if WIDE_DOT
    return (vu)vsriq_n_u8(vsriq_n_u8((uint8x16_t)high, (uint8x16_t)middle, 2), (uint8x16_t)low, 4) &
           0xFCFCFCFC;
#else
    return field(low, 6, 2, 0) | field(middle, 6, 2, 2) | field(high, 6, 2, 4);
#endif
}

/* The codes of columns 4 * step to 4 * step + 3 of chunk c, less the bias if they are signed. */
INLINE vu block_codes(block_format f, block_view b, int c, int step) {
    vu x;
    switch (f.id) {
    case TYPE_Q8_0:
        return word(b, step) ^ (WIDENS ? EVEN_SIGNS : 0);
    case TYPE_IQ4_NL:
    case TYPE_MXFP4:
        return levels(f, nibbles(b, 0, step));
    case TYPE_IQ4_XS:
        return levels(f, nibbles(b, 2 + 4 * c, step));
    case TYPE_Q4_0:
        if (WIDE_DOT)
            return step < 4 ? (vu)((vb)word(b, step) << 4) : word(b, step - 4) & 0xF0F0F0F0;
        x = nibbles(b, 0, step);
        break;
    case TYPE_Q4_1:
        x = nibbles(b, 1, step);
        break;
    case TYPE_Q5_0:
    case TYPE_Q5_1: /* packing has put each fifth bit in the byte of its column */
        x = nibbles(b, f.has_min + 1, step) | field(word(b, f.has_min), step, 1, 4);
        break;
    case TYPE_Q1_0:
    case TYPE_Q2_0:
    case TYPE_PQ2_0:
        x = field(low_bit_word(f, b, c, step), step * stored_bits(f) % 8, stored_bits(f), 2 - stored_bits(f));
        break;
    case TYPE_Q2_K:
        x = two_bits(b, 4, c, step, 0);
        break;
    case TYPE_Q3_K:
        x = two_bits(b, 8, c, step, 0) | field(word(b, step), c, 1, 2);
        break;
    case TYPE_Q4_K:
        x = field(word(b, 4 + c / 2 * 8 + step), c % 2 * 4, 4, 0);
        break;
    case TYPE_Q5_K:
        x = field(word(b, 12 + c / 2 * 8 + step), c % 2 * 4, 4, 0) | field(word(b, 4 + step), c, 1, 4);
        break;
    default:
        x = six_bit_codes(b, c, step);
    }
    return UNSIGNED_CODES || code_multiple(f) > 1 ? x : (vu)((vb)x - (uint8_t)f.bias);
}

/* Q4_K's and Q5_K's 6-bit scales, or mins, of the four groups round g. */
INLINE vu six_bits(block_view b, bool mins, int g) {
    const vu first = word(b, 1 + mins);
    return g < 4 ? field(first, 0, 6, 0) : field(word(b, 3), 4 * mins, 4, 0) | field(first, 6, 2, 4);
}

/* For blocks of 256 only. Byte g % 4 of each lane is the scale, which is signed unless the type has a min. */
INLINE vu group_scales(block_format f, block_view b, int g) {
    switch (f.id) {
    case TYPE_Q2_K:
        return field(word(b, g / 4), 0, 4, 0);
    case TYPE_Q3_K: {
        const vu low = field(word(b, 24 + g / 4 % 2), g / 8 * 4, 4, 0);
        return (vu)((vb)(low | field(word(b, 26), g / 4 * 2, 2, 4)) - 32);
    }
    case TYPE_Q6_K:
        return word(b, 48 + g / 4);
    case TYPE_IQ4_XS:
        return (((word(b, 1) >> 4 * g & 15) | (word(b, 0) >> (12 + 2 * g) & 48)) - 32) << g % 4 * 8;
    default:
        return six_bits(b, false, g);
    }
}

INLINE vi signed_byte(vu x, int index) {
    return (vi)(x << (24 - index * 8)) >> 24;
}

/* Where a type with a minimum has the word of its two scales. Packing puts a vector's d before its dmin. */
INLINE size_t scales_at(block_format f, int vector) {
    return (size_t)(f.id == TYPE_Q2_K ? 20 * WORD_BYTES : 0) + (size_t)vector * VECTOR_BYTES;
}

/* The low half of each lane, as a half-precision number. */
INLINE vf low_halves(vu x) {
    uint8_t bytes[VECTOR_BYTES];
    vu_store(bytes, vu_narrow(x & 0xFFFF, x & 0xFFFF));
    return vf_load_halves(bytes);
}

INLINE vf block_d(block_format f, block_view b) {
    const uint8_t *shorts = b.block + f.bytes / 4 * WORD_BYTES + b.vector * 2 * LANES;
    if (f.id == TYPE_MXFP4)
        return (vf)(vu_load_shorts(shorts) << 16);
    if (f.has_min)
        return vf_load_halves(b.block + scales_at(f, b.vector));
    if (f.id == TYPE_IQ4_XS)
        return low_halves(word(b, 0));
    return code_multiple(f) > 1 ? vf_load_halves(shorts) / (float)code_multiple(f) : vf_load_halves(shorts);
}

/* With the sign that makes it add. */
INLINE vf block_dmin(block_format f, block_view b) {
    const vf m = vf_load_halves(b.block + scales_at(f, b.vector) + VECTOR_BYTES / 2);
    return f.len == CHUNK_LEN ? m : -m;
}

INLINE vf group_min(block_format f, block_view b, int g) {
    if (f.id == TYPE_Q2_K)
        return vf_from_ints((vi)vu_byte(field(word(b, g / 4), 4, 4, 0), g % 4));
    return vf_from_ints((vi)vu_byte(six_bits(b, true, g), g % 4));
}

#endif
