/* smmla, which multiplies eight columns of two tokens and two rows. One token is still left to sdot.
 *
 * A tile's sum [t][v] holds the pair of tokens t / 2 and the pair of rows 2v + t % 2, as [token][row]. */
#define WIDE_DOT 1
#define OWN_TILES
#include "backend/cpu/tiers/arm.h"

enum { TILE_RUN = 8 };

INLINE void tile_store_codes(vu (*codes)[2], int v, vu even, vu odd) {
    codes[0][v] = vzip1q_u32(even, odd);
    codes[1][v] = vzip2q_u32(even, odd);
}

INLINE dot tile_step(dot sum, bool first, const vu (*codes)[2], const int8_t *q, int step, int t, int v) {
    if (step % 2)
        return sum;
    const int8x16_t a = vld1q_s8(q + t / 2 * 2 * CHUNK_LEN + step * TILE_RUN);
    return vmmlaq_s32(first ? (dot){0} : sum, a, (int8x16_t)codes[t % 2][v]);
}

INLINE vf tile_rows(const void *values, int t, int v) {
    uint64_t pair;
    memcpy(&pair, (const uint8_t *)values + (2 * v + t % 2) * sizeof pair, sizeof pair);
    return (vf)vdupq_n_u64(pair);
}

INLINE vf tile_tokens(const float *values, int t) {
    const vf all = vf_load(values);
    return t < 2 ? vzip1q_f32(all, all) : vzip2q_f32(all, all);
}

INLINE void tile_reorder(vf *even, vf *odd) {
    const vu a = (vu)*even, b = (vu)*odd;
    *even = (vf)zip_pairs(a, b, false);
    *odd = (vf)zip_pairs(a, b, true);
}

#include "backend/cpu/simd/int8.h"

void kernels_fill_i8mm(cpu_kernels *k) {
    fill_tile_products(k);
}
