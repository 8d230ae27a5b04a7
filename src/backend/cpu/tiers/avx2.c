/* x86 with AVX2, FMA and F16C. */
#define LANES 8
#define UNSIGNED_CODES 1
#define WIDE_DOT 0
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

INLINE vu vu_high_nibbles(vu x) {
    return x >> 4 & 0x0F0F0F0F;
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

/* Two 16-bit sums in each lane, each of which gains two products a step. */
typedef __m256i dot;
enum { DOT_LIMIT = INT16_MAX / (2 * 127) };

#include "backend/cpu/simd/floats.h"
#include "backend/cpu/simd/int8.h"
#include "backend/cpu/simd/pack.h"

INLINE dot dot_step(dot sum, bool first, vu codes, const int8_t *q, int step) {
    int32_t four;
    memcpy(&four, q + 4 * step, sizeof four);
    const dot products = _mm256_maddubs_epi16((__m256i)codes, _mm256_set1_epi32(four));
    sum = first ? products : _mm256_add_epi16(sum, products);
    HOLD(sum);
    return sum;
}

INLINE vi dot_scale(vi scale) {
    return (vi)shuffle_lanes((vu)scale, 0x01000100);
}

INLINE vi dot_scaled(dot sum, vi scale) {
    return (vi)_mm256_madd_epi16(sum, (__m256i)scale);
}

INLINE vi dot_total(dot sum) {
    return (vi)_mm256_madd_epi16(sum, _mm256_set1_epi16(1));
}

void kernels_fill_avx2(cpu_kernels *k) {
    fill_packers(k);
    fill_floats(k);
    fill_token_products(k);
    fill_tile_products(k);
}
