/* x86 with AVX-512 (F, BW and VL) and VNNI, whose vpdpbusd adds four products to each lane.
 *
 * Results have the same bits as on AVX2, so whatever sums floats across lanes is left to that tier. */
#define LANES 16
#define UNSIGNED_CODES 1
#define WIDE_DOT 0
#define STREAM_AHEAD 8192 /* the best on Zen 5 */
#include "backend/cpu/simd/vector.h"

#include <immintrin.h>

/* Makes a value exist in a register here. Left alone, compilers regroup integer sums until they spill. */
#define HOLD(x) __asm__ volatile("" : "+v"(x))

INLINE vf vf_fma(vf a, vf b, vf c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vf vf_max(vf a, vf b) {
    return _mm512_max_ps(a, b);
}

INLINE vi vi_max(vi a, vi b) {
    return (vi)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

INLINE vi vi_round(vf x) {
    return (vi)_mm512_cvtps_epi32(x);
}

INLINE vf vf_load_halves(const void *halves) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(halves));
}

INLINE void vf_store_halves(void *halves, vf x) {
    _mm256_storeu_si256(halves, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

INLINE vu vu_load_shorts(const void *shorts) {
    return (vu)_mm512_cvtepu16_epi32(_mm256_loadu_si256(shorts));
}

INLINE vi vi_load_bytes(const void *signed_bytes) {
    return (vi)_mm512_cvtepi8_epi32(_mm_loadu_si128(signed_bytes));
}

INLINE void vi_store_bytes(int8_t *bytes, const vi x[BYTE_VECTORS]) {
    UNROLLED for (int i = 0; i < BYTE_VECTORS; i++) {
        _mm_storeu_si128((void *)(bytes + i * LANES), _mm512_cvtsepi32_epi8((__m512i)x[i]));
    }
}

INLINE vu vu_narrow(vu a, vu b) {
    return (vu)_mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7),
                                        _mm512_packus_epi32((__m512i)a, (__m512i)b));
}

INLINE vu vu_swap(vu x, int distance) {
    const __m512i y = (__m512i)x;
    if (distance >= 4)
        return (vu)(distance == 8 ? _mm512_shuffle_i32x4(y, y, 0x4E) : _mm512_shuffle_i32x4(y, y, 0xB1));
    return (vu)(distance == 2 ? _mm512_shuffle_epi32(y, _MM_PERM_BADC)
                              : _mm512_shuffle_epi32(y, _MM_PERM_CDAB));
}

INLINE vu vu_byte(vu x, int index) {
    return x >> 8 * index & 0xFF;
}

INLINE vu vu_look_up(const int8_t table[16], vu x) {
    return (vu)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table)), (__m512i)x);
}

INLINE void vu_load_transposed(vu words[4], const uint8_t *const rows[LANES], size_t offset) {
    __m512i r[4];
    UNROLLED for (int i = 0; i < 4; i++) {
        r[i] = _mm512_castsi128_si512(_mm_loadu_si128((const void *)(rows[i] + offset)));
        r[i] = _mm512_inserti32x4(r[i], _mm_loadu_si128((const void *)(rows[i + 4] + offset)), 1);
        r[i] = _mm512_inserti32x4(r[i], _mm_loadu_si128((const void *)(rows[i + 8] + offset)), 2);
        r[i] = _mm512_inserti32x4(r[i], _mm_loadu_si128((const void *)(rows[i + 12] + offset)), 3);
    }
    UNROLLED for (int i = 0; i < 4; i += 2) {
        const __m512i a = i ? _mm512_unpackhi_epi32(r[0], r[1]) : _mm512_unpacklo_epi32(r[0], r[1]);
        const __m512i b = i ? _mm512_unpackhi_epi32(r[2], r[3]) : _mm512_unpacklo_epi32(r[2], r[3]);
        words[i] = (vu)_mm512_unpacklo_epi64(a, b);
        words[i + 1] = (vu)_mm512_unpackhi_epi64(a, b);
    }
}

typedef vi dot;
enum { DOT_LIMIT = INT32_MAX / (4 * 127) };

#include "backend/cpu/simd/floats.h"
#include "backend/cpu/simd/pack.h"
#include "backend/cpu/simd/tile.h"
#include "backend/cpu/simd/token.h"

INLINE void find_starts(chunk *c, uint32_t low, uint32_t high) {
    c->start[PART_LOW] = (int32_t)(-low * HALVES_BIAS);
    c->start[PART_HIGH] = (int32_t)(-high * HALVES_BIAS);
    c->start[PART_ALL] = (int32_t)(-(low + high) * USUAL_BIAS);
}

INLINE dot dot_begin(block_format f, const int32_t *start) {
    if (f.bias == 0)
        return (dot){0};
    const int stored = f.group_len == CHUNK_LEN ? USUAL_BIAS : HALVES_BIAS;
    dot x = (dot){0} + *start;
    __asm__("" : "+v"(x)); /* or gcc shifts it in a mask register */
    return f.bias < stored ? x >> __builtin_ctz(stored / f.bias)
                           : (dot)((vu)x << __builtin_ctz(f.bias / stored));
}

/* gcc's own order spills. */
INLINE dot dot_step(block_format f, dot sum, vu codes, const int8_t *q, int step) {
    (void)f;
    int32_t four;
    memcpy(&four, q + 4 * step, sizeof four);
    ORDERED_ASM("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"((vi){0} + four));
    return sum;
}

INLINE vi dot_total(block_format f, dot sum) {
    (void)f;
    return sum;
}

void kernels_fill_avx512(cpu_kernels *k) {
    const cpu_kernels avx2 = *k;
    fill_packers(k);
    fill_floats(k);
    fill_token_products(k);
    fill_tile_products(k);
    k->dot = avx2.dot;
    k->find_peaks = avx2.find_peaks;
    k->exponentiate = avx2.exponentiate;
    k->delta_rule = avx2.delta_rule;
}
