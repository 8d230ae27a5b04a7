/* x86 with AVX2, FMA and F16C. */
#define LANES 8
#define UNSIGNED_CODES 1
#define WIDENS 1
#define WIDE_DOT 0
#define STREAM_AHEAD 1024 /* Zen 3 loses up to a sixth at 8192 */
#define ORDERED_PREFETCH  /* worth a few percent there */
#include "backend/cpu/simd/vector.h"

#include <immintrin.h>

/* Makes a value exist in a register here. Left alone, compilers regroup integer sums until they spill. */
#define HOLD(x) __asm__ volatile("" : "+x"(x))

INLINE vf vf_fma(vf a, vf b, vf c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vf vf_max(vf a, vf b) {
    return _mm256_max_ps(a, b);
}

INLINE vi vi_max(vi a, vi b) {
    return (vi)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

INLINE vi vi_round(vf x) {
    return (vi)_mm256_cvtps_epi32(x);
}

INLINE vf vf_load_halves(const void *halves) {
    return _mm256_cvtph_ps(_mm_loadu_si128(halves));
}

INLINE void vf_store_halves(void *halves, vf x) {
    _mm_storeu_si128(halves, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

INLINE vu vu_load_shorts(const void *shorts) {
    return (vu)_mm256_cvtepu16_epi32(_mm_loadu_si128(shorts));
}

INLINE vi vi_load_bytes(const void *signed_bytes) {
    return (vi)_mm256_cvtepi8_epi32(_mm_loadl_epi64(signed_bytes));
}

INLINE void vi_store_bytes(int8_t *bytes, const vi x[4]) {
    const __m256i mixed = _mm256_packs_epi16(_mm256_packs_epi32((__m256i)x[0], (__m256i)x[1]),
                                             _mm256_packs_epi32((__m256i)x[2], (__m256i)x[3]));
    vu_store(bytes, (vu)_mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

INLINE vu vu_narrow(vu a, vu b) {
    return (vu)_mm256_permute4x64_epi64(_mm256_packus_epi32((__m256i)a, (__m256i)b), 0xD8);
}

INLINE vu vu_swap(vu x, int distance) {
    if (distance == 4)
        return (vu)_mm256_permute4x64_epi64((__m256i)x, 0x4E);
    return (vu)(distance == 2 ? _mm256_shuffle_epi32((__m256i)x, 0x4E)
                              : _mm256_shuffle_epi32((__m256i)x, 0xB1));
}

/* Shuffles the bytes of each lane: `pattern` picks four of 0 to 3, or 0x80 for zero. */
INLINE vu shuffle_lanes(vu x, uint32_t pattern) {
    const vu lanes = (vu){0, 4, 8, 12, 0, 4, 8, 12} * 0x01010101;
    return (vu)_mm256_shuffle_epi8((__m256i)x, (__m256i)(lanes + pattern));
}

INLINE vu vu_byte(vu x, int index) {
    return shuffle_lanes(x, 0x80808000 + (uint32_t)index);
}

INLINE vu vu_look_up(const int8_t table[16], vu x) {
    return (vu)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table)),
                                   (__m256i)x);
}

INLINE void vu_load_transposed(vu words[4], const uint8_t *const rows[LANES], size_t offset) {
    __m256i r[4];
    UNROLLED for (int i = 0; i < 4; i++) {
        r[i] = _mm256_loadu2_m128i((const void *)(rows[i + 4] + offset), (const void *)(rows[i] + offset));
    }
    const __m256i a = _mm256_unpacklo_epi32(r[0], r[1]), b = _mm256_unpacklo_epi32(r[2], r[3]);
    const __m256i c = _mm256_unpackhi_epi32(r[0], r[1]), d = _mm256_unpackhi_epi32(r[2], r[3]);
    words[0] = (vu)_mm256_unpacklo_epi64(a, b);
    words[1] = (vu)_mm256_unpackhi_epi64(a, b);
    words[2] = (vu)_mm256_unpacklo_epi64(c, d);
    words[3] = (vu)_mm256_unpackhi_epi64(c, d);
}

/* Two 16-bit sums in each lane, each of which gains two products a step. They may wrap on the way. */
typedef __m256i dot;
enum { DOT_LIMIT = INT16_MAX / (2 * 127) };

#include "backend/cpu/simd/dot.h"

INLINE __m256i broadcast(const void *four_bytes) {
    int32_t x;
    memcpy(&x, four_bytes, sizeof x);
    return _mm256_set1_epi32(x);
}

/* Arithmetic that stays in the order written. An addition that directly follows its multiplication waits in
 * the core's scheduler and keeps the next multiplication out of it, so products come in groups. */
#define IN_ORDER(name, instruction)                                        \
    INLINE __m256i name(__m256i a, __m256i b) {                            \
        ORDERED_ASM(instruction " %2, %1, %0" : "=x"(a) : "x"(a), "x"(b)); \
        return a;                                                          \
    }
IN_ORDER(add_shorts, "vpaddw")
IN_ORDER(add_ints, "vpaddd")
IN_ORDER(byte_products, "vpmaddubsw") /* a is unsigned */
IN_ORDER(short_products, "vpmaddwd")

/* Each start is that of both sums. */
INLINE void find_starts(chunk *c, uint32_t low, uint32_t high) {
    (void)low, (void)high;
    __m256i x = _mm256_maddubs_epi16(_mm256_set1_epi8(USUAL_BIAS), (__m256i)vu_load(c->q));
    x = _mm256_add_epi16(x, (__m256i)vu_swap((vu)x, 1));
    x = _mm256_sub_epi16(_mm256_setzero_si256(), _mm256_add_epi16(x, (__m256i)vu_swap((vu)x, 2)));
    const vi halves = (vi)_mm256_slli_epi16(x, __builtin_ctz(HALVES_BIAS / USUAL_BIAS));
    c->start[PART_LOW] = halves[0];
    c->start[PART_HIGH] = halves[4];
    c->start[PART_ALL] = ((vi)_mm256_add_epi16(x, (__m256i)vu_swap((vu)x, 4)))[0];
}

INLINE dot dot_begin(block_format f, const int32_t *start) {
    if (f.bias == 0)
        return _mm256_setzero_si256();
    const dot x = broadcast(start);
    const int stored = f.group_len == CHUNK_LEN ? USUAL_BIAS : HALVES_BIAS;
    if (f.bias == stored || is_widened(f))
        return x;
    return f.bias < stored ? _mm256_srai_epi16(x, __builtin_ctz(stored / f.bias))
                           : _mm256_slli_epi16(x, __builtin_ctz(f.bias / stored));
}

/* 8-bit weights e and o, the even one with its sign bit flipped, are the 16-bit number w = 256 o + e + 128.
 * So 256 (e a0 + o a1) = w a1 + (w & 255) (256 a0 - a1) - 32768 a0 which takes one operation to unpack. The
 * first chunk holds each a1, and the second each 256 a0 - a1. */
static void widen_chunks(const chunk *chunks, int count, chunk *out) {
    for (const chunk *c = chunks; c < chunks + count; c++, out += 2) {
        const __m256i q = (__m256i)vu_load(c->q), even = _mm256_slli_epi16(q, 8),
                      odd = _mm256_srai_epi16(q, 8);
        vu_store(out[0].q, (vu)odd);
        vu_store(out[1].q, (vu)_mm256_sub_epi16(even, odd));
        out->d = c->d;
        out->start[PART_ALL] = (int32_t)vu_total((vu)_mm256_madd_epi16(even, _mm256_set1_epi16(-128)))[0];
    }
}

INLINE void widened_step(int tokens, dot sums[][2], const vu codes[2], const int8_t *const q[2], int step) {
    __m256i both[2] = {(__m256i)(codes[0] ^ EVEN_SIGNS), (__m256i)(codes[1] ^ EVEN_SIGNS)};
    UNROLLED for (int part = 0; part < 2; part++) {
        __m256i products[2][2];
        UNROLLED for (int i = 0; i < 2 * tokens; i++) {
            const __m256i w = part ? (__m256i)((vu)both[i % 2] & 0x00FF00FF) : both[i % 2];
            products[i / 2][i % 2] = short_products(w, broadcast(q[i / 2] + part * sizeof(chunk) + 4 * step));
        }
        FOR_TILE(tokens) {
            sums[t][v] = add_ints(sums[t][v], products[t][v]);
        }
    }
}

INLINE void panel_step(block_format f, int tokens, dot sums[][2], const vu codes[2], const int8_t *const q[2],
                       int step) {
    if (is_widened(f)) {
        widened_step(tokens, sums, codes, q, step);
        return;
    }
    __m256i pairs[2][2];
    UNROLLED for (int v = 0; v < 2; v++) {
        UNROLLED for (int t = 0; t < tokens; t++) {
            pairs[t][v] = byte_products((__m256i)codes[v], broadcast(q[t] + 4 * step));
        }
    }
    UNROLLED for (int v = 0; v < 2; v++) {
        UNROLLED for (int t = 0; t < tokens; t++) {
            sums[t][v] =
                f.bias == 0 && step % depth_of(f) == 0 ? pairs[t][v] : add_shorts(sums[t][v], pairs[t][v]);
        }
    }
}

INLINE vi dot_total(block_format f, dot sum) {
    return is_widened(f) ? (vi)sum >> 8 : (vi)_mm256_madd_epi16(sum, _mm256_set1_epi16(1));
}

/* Unless it is widened, in both halves of a lane. */
INLINE vi dot_scale(block_format f, block_view b, int g) {
    const vu scales = group_scales(f, b, g);
    const uint32_t twice = (uint32_t)(g % 4) * 0x00010001;
    if (is_widened(f))
        return signed_byte(scales, g % 4);
    if (f.has_min)
        return (vi)shuffle_lanes(scales, twice | 0x80008000);
    return (vi)_mm256_srai_epi16((__m256i)shuffle_lanes(scales, twice << 8), 8);
}

INLINE vi dot_scaled(block_format f, dot sum, vi scale) {
    return is_widened(f) ? dot_total(f, sum) * scale : (vi)_mm256_madd_epi16(sum, (__m256i)scale);
}

/* Tiles of 8-bit weights work in 16 bits, with half the multiplications by Winograd's identity. With the even
 * weight's sign bit flipped, which makes it u = e + 128,
 *     e a0 + o a1 = (u + a1) (o + a0) - u o - a0 (a1 + 128)
 * The last two terms belong to the row alone and to the token alone, and are the sum's start. */
INLINE vi widened_store_codes(vu (*lines)[2], int v, vu codes) {
    const vu both = codes ^ EVEN_SIGNS;
    const __m256i even = (__m256i)(both & 0x00FF00FF), odd = _mm256_srai_epi16((__m256i)both, 8);
    lines[0][v] = (vu)even;
    lines[1][v] = (vu)odd;
    return (vi)_mm256_madd_epi16(even, odd);
}

static void interleave_widened(const chunk *chunks, int count, int token, tile_chunk *tile) {
    for (const chunk *c = chunks; c < chunks + count; c++, tile += 2) {
        const __m256i q = (__m256i)vu_load(c->q), even = _mm256_srai_epi16(_mm256_slli_epi16(q, 8), 8),
                      odd = _mm256_srai_epi16(q, 8);
        vu_store(tile[0].q + token * CHUNK_LEN, (vu)even);
        vu_store(tile[1].q + token * CHUNK_LEN, (vu)odd);
        tile->d[token] = c->d;
        tile->start[PART_ALL][token] =
            -(int32_t)vu_total((vu)_mm256_madd_epi16(even, (__m256i)((vus)odd + 128)))[0];
    }
}

INLINE dot widened_begin(vi row_start, const int32_t *token_start) {
    return _mm256_add_epi32((__m256i)row_start, broadcast(token_start));
}

/* A whole chunk, in the compiler's order, which suits a type whose sums are then scaled. */
INLINE void widened_tile_steps(int tokens, dot sums[][2], const vu (*codes)[2], const tile_chunk *a) {
    UNROLLED for (int step = 0; step < CHUNK_STEPS; step++, codes += 2) {
        FOR_TILE(tokens) {
            const int at = t * CHUNK_LEN + 4 * step;
            sums[t][v] =
                add_ints(sums[t][v],
                         _mm256_madd_epi16(_mm256_add_epi16((__m256i)codes[0][v], broadcast(a[1].q + at)),
                                           _mm256_add_epi16((__m256i)codes[1][v], broadcast(a[0].q + at))));
        }
    }
}

/* The same, but a token's products are added once the next token's operands are on their way. */
INLINE void staggered_tile_steps(int tokens, dot sums[][2], const vu (*codes)[2], const tile_chunk *a) {
    __m256i products[2] = {{0}};
    UNROLLED for (int i = 0; i < CHUNK_STEPS * tokens; i++) {
        const int step = i / tokens, at = i % tokens * CHUNK_LEN + 4 * step;
        __m256i even = broadcast(a[0].q + at), odd = broadcast(a[1].q + at), factors[2][2];
        HOLD(even);
        HOLD(odd);
        UNROLLED for (int v = 0; v < 2; v++) {
            if (i > 0)
                sums[(i - 1) % tokens][v] = add_ints(sums[(i - 1) % tokens][v], products[v]);
        }
        UNROLLED for (int v = 0; v < 2; v++) {
            factors[v][0] = add_shorts((__m256i)codes[2 * step][v], odd);
            factors[v][1] = add_shorts((__m256i)codes[2 * step + 1][v], even);
        }
        UNROLLED for (int v = 0; v < 2; v++) {
            products[v] = short_products(factors[v][0], factors[v][1]);
        }
    }
    UNROLLED for (int v = 0; v < 2; v++) {
        sums[tokens - 1][v] = add_ints(sums[tokens - 1][v], products[v]);
    }
}

INLINE void tile_steps(block_format f, int tokens, dot sums[][2], const vu (*codes)[2], const tile_chunk *a,
                       int first, int count) {
    if (is_widened(f)) {
        if (f.len == CHUNK_LEN)
            staggered_tile_steps(tokens, sums, codes, a);
        else
            widened_tile_steps(tokens, sums, codes, a);
        return;
    }
    UNROLLED for (int s = 0; s < count; s++) {
        UNROLLED for (int t = 0; t < tokens; t += 2) {
            const int8_t *const q[2] = {a->q + t * CHUNK_LEN, a->q + (t + 1) * CHUNK_LEN};
            panel_step(f, 2, sums + t, codes[s], q, first + s);
        }
    }
}

#include "backend/cpu/simd/floats.h"
#include "backend/cpu/simd/pack.h"
#include "backend/cpu/simd/tile.h"
#include "backend/cpu/simd/token.h"

void kernels_fill_avx2(cpu_kernels *k) {
    fill_packers(k);
    fill_floats(k);
    fill_token_products(k);
    fill_tile_products(k);
    k->widen = widen_chunks;
    k->interleave_widened = interleave_widened;
}
