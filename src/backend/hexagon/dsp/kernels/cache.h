/* Writes and reads one head of a KV page. The roundings are those of gguf/encode.c. */
#ifndef HEXAGON_CACHE_H
#define HEXAGON_CACHE_H

#include "floats.h"
#include "halves.h"

enum { PAGE = DSP_PAGE_TOKENS };

/* Its keys; the values follow them. */
static uint8_t *cached_head(const context *c, int sequence, int page_index, int head) {
    const dsp_cache *cache = &c->op->attention.cache;
    const int32_t *table = place(c, c->program->pages[cache->pool]);
    const int page = table[sequence * c->program->pages_per_sequence + page_index];
    return c->buffer + cache->at + page * cache->page_stride + head * (cache->key_bytes + cache->value_bytes);
}

/* The first of the greatest size, with its sign. */
INLINE float extreme_of(vec x) {
    for (int bytes = 4; bytes < VECTOR_BYTES; bytes *= 2) {
        const vec later = Q6_V_vror_VR(x, bytes);
        x = Q6_V_vmux_QVV(Q6_Q_vcmp_gt_VwVw(f_abs(later), f_abs(x)), later, x);
    }
    return first_float(x);
}

/* In the low byte of each word; of Q4_0, two in each of the first 16. */
INLINE vec block_codes(int type, vec levels) {
    if (type == CACHE_Q8_0)
        return f_to_int(levels);
    const vec codes = Q6_Vw_vmin_VwVw(f_to_int(f_add(levels, splat(8))), Q6_V_vsplat_R(15));
    return codes | Q6_Vw_vasl_VwR(Q6_V_vror_VR(codes, VECTOR_BYTES / 2), 4);
}

INLINE void encode_block(int type, bool value, int position, vec x, uint8_t *strip) {
    const float extreme = extreme_of(x);
    const float d = type == CACHE_Q8_0 ? __builtin_fabsf(extreme) / 127 : extreme / -8;
    half_store(strip + scale_place(value, position), d);
    const union {
        vec v;
        int32_t words[LANES];
    } codes = {block_codes(type, f_scale(x, __builtin_fabsf(d) > 1e-30f ? 1 / d : 0))};
    uint8_t *first = strip + code_place(type, value, position, 0);
    UNROLLED
    for (int e = 0; e < code_bytes(type); e++)
        first[code_place(type, value, 0, e) - code_place(type, value, 0, 0)] = (uint8_t)codes.words[e];
}

/* `x` has `size` floats, and then anything. */
static void encode_head(int type, bool value, int position, const float *x, int size, uint8_t *strip) {
    for (int d = 0; d < size; d += LANES, strip += strip_bytes(type)) {
        if (type == CACHE_Q8_0)
            encode_block(CACHE_Q8_0, value, position, *(const loose_vec *)(x + d), strip);
        else
            encode_block(CACHE_Q4_0, value, position, *(const loose_vec *)(x + d), strip);
    }
}

/* A value is the low or the high halves of a vector in each tile. */
INLINE void write_value(int position, const float *x, int size, vec *values) {
    vec *to = values + position / 2;
    for (int d = 0; d < size; d += LANES, to += PAGE / 2) {
        const vec halves = rounded_to_halves(load(x + d, size - d));
        *to = position % 2 ? Q6_Vh_vshuffe_VhVh(halves, *to) : (*to & ~0xFFFF) | halves;
    }
}

/* A key is a column of its tiles. So those of up to LANES positions are first collected as rows, with a
 * square of LANES vectors for each 64 dimensions. */
INLINE void collect_key(int position, const float *x, int size, vec *squares) {
    vec *to = squares + position % LANES;
    for (int d = 0; d < size; d += 2 * LANES, to += LANES) {
        const vec low = rounded_to_halves(load(x + d, size - d));
        const vec high =
            d + LANES < size ? rounded_to_halves(load(x + d + LANES, size - d - LANES)) : Q6_V_vzero();
        const HVX_VectorPair dealt = Q6_W_vdeal_VVR(high, low, -4);
        *to = Q6_Vh_vshuffe_VhVh(Q6_V_hi_W(dealt), Q6_V_lo_W(dealt));
    }
}

INLINE void exchange_words(vec *low, vec *high, int apart) {
    const HVX_VectorPair pair = Q6_W_vshuff_VVR(*high, *low, 4 * apart);
    *low = Q6_V_lo_W(pair);
    *high = Q6_V_hi_W(pair);
}

/* Two of the five rounds that transpose a square of words: between vectors 1 and 2 times `apart`. */
INLINE void transpose_fours(vec *first, int apart) {
    four x = gather4(first, apart);
    exchange_words(&x.v[0], &x.v[1], apart);
    exchange_words(&x.v[2], &x.v[3], apart);
    exchange_words(&x.v[0], &x.v[2], 2 * apart);
    exchange_words(&x.v[1], &x.v[3], 2 * apart);
    scatter4(first, apart, x);
}

/* Of `count` positions, which lie in one half of the page. */
static void write_keys(int position, int count, vec *squares, int size, vec *keys) {
    const vec all = Q6_V_vsplat_R(-1), none = Q6_V_vzero();
    const int lane = position % LANES, vectors = lanes_up(size) / 2;
    const vec ours = first_lanes(lane, none, first_lanes(lane + count, all, none));
    vec *to = keys + position / LANES * vectors;
    for (int left = vectors; left > 0; left -= LANES, squares += LANES, to += LANES) {
        for (int i = 0; i < LANES; i += 4)
            transpose_fours(squares + i, 1);
        for (int i = 0; i < 8; i++)
            transpose_fours(squares + i / 4 * 16 + i % 4, 4);
        for (int i = 0; i < LANES / 2; i++) {
            vec low = squares[i], high = squares[i + LANES / 2];
            exchange_words(&low, &high, LANES / 2);
            to[i] = (low & ours) | (to[i] & ~ours);
            if (left >= LANES)
                to[i + LANES / 2] = (high & ours) | (to[i + LANES / 2] & ~ours);
        }
    }
}

/* Vector `i` of a strip's first or second tile, as Q15 shares of 128 or of 8. */
INLINE vec strip_levels(int type, bool value, const vec *codes, int tile, int i) {
    if (type == CACHE_Q8_0)
        return tile ? codes[i] & shorts(0xFF00) : Q6_Vh_vasl_VhR(codes[i], 8);
    const vec bytes = codes[i % 8] ^ shorts(0x8888), high = tile ? bytes : Q6_Vh_vasl_VhR(bytes, 8);
    HVX_VectorPair nibbles = Q6_W_vcombine_VV(high, Q6_Vh_vasl_VhR(high, 4));
    if (value)
        nibbles = Q6_W_vshuff_VVR(Q6_V_hi_W(nibbles), Q6_V_lo_W(nibbles), VECTOR_BYTES / 2);
    return (i / 8 ? Q6_V_hi_W(nibbles) : Q6_V_lo_W(nibbles)) & shorts(0xF000);
}

/* A key's scale belongs to a lane of a whole tile, and a value's to one half of a whole vector. */
INLINE void decode_strip(int type, bool value, const vec *strip, vec *first_tile, vec *second_tile) {
    const split read = normalised(split_halves(strip[0]));
    const union {
        vec v;
        int32_t pairs[LANES];
    } fractions = {read.fraction},
      exponents = {Q6_Vh_vadd_VhVh(read.exponent, shorts(type == CACHE_Q8_0 ? 7 : 3))};
#pragma clang loop unroll(disable)
    for (int i = 0; i < LANES / 2; i++) {
        UNROLLED
        for (int tile = 0; tile < 2; tile++) {
            const int pair = tile * LANES / 2 + i;
            split x =
                value ? (split){Q6_V_vsplat_R(fractions.pairs[pair]), Q6_V_vsplat_R(exponents.pairs[pair])}
                      : (split){both_halves(fractions.v, tile), both_halves(exponents.v, tile)};
            x.fraction =
                Q6_Vh_vmpy_VhVh_s1_rnd_sat(x.fraction, strip_levels(type, value, strip + 1, tile, i));
            (tile ? second_tile : first_tile)[i] = join_halves(x);
        }
    }
}

INLINE void decode_head(int type, bool value, const vec *strip, int strips, vec *out) {
    for (int s = 0; s < strips; s++, strip += strip_bytes(type) / VECTOR_BYTES) {
        vec *first = out + (value ? 2 * s : s) * LANES / 2;
        decode_strip(type, value, strip, first, first + (value ? 1 : strips) * LANES / 2);
    }
}

/* The head's keys or values as tiles of halves: where they lie, or decoded into `spare`. */
static const vec *cache_tiles(const dsp_attention *o, const uint8_t *head, bool value, vec *spare) {
    const int type = value ? o->cache.value_type : o->cache.key_type, strips = o->head_size / LANES;
    const vec *stored = (const vec *)(head + (value ? o->cache.key_bytes : 0));
    if (type == CACHE_F16)
        return stored;
    /* Each is compiled for its constants. */
    if (type == CACHE_Q8_0 && value)
        decode_head(CACHE_Q8_0, true, stored, strips, spare);
    else if (type == CACHE_Q8_0)
        decode_head(CACHE_Q8_0, false, stored, strips, spare);
    else if (value)
        decode_head(CACHE_Q4_0, true, stored, strips, spare);
    else
        decode_head(CACHE_Q4_0, false, stored, strips, spare);
    return spare;
}

#endif
