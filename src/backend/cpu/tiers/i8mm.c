/* smmla, which multiplies eight columns of two tokens and two rows. One token is still left to sdot.
 *
 * A tile's sum [t][v] holds the pair of tokens t / 2 and the pair of rows 2v + t % 2, as [token][row]. */
#define WIDE_DOT 1
#define OWN_TILE_LANES
#define ROW_VECTORS 4
#include "backend/cpu/tiers/arm.h"

enum { TILE_RUN = 8 };

INLINE void tile_store_codes(vu (*codes)[2], int v, vu even, vu odd) {
    codes[0][v] = vzip1q_u32(even, odd);
    codes[1][v] = vzip2q_u32(even, odd);
}

INLINE dot tile_step(block_format f, dot sum, const vu (*codes)[2], const int8_t *q, int step, int t, int v) {
    (void)f;
    if (step % 2)
        return sum;
    const int8x16_t a = vld1q_s8(q + t / 2 * 2 * CHUNK_LEN + step * TILE_RUN);
    return vmmlaq_s32(sum, a, (int8x16_t)codes[t % 2][v]);
}

INLINE void tile_store_rows(vf *values, int v, vf x) {
    values[v] = (vf)zip_pairs((vu)x, (vu)x, false);
    values[v + 2] = (vf)zip_pairs((vu)x, (vu)x, true);
}

INLINE vf tile_rows(const vf *values, int t, int v) {
    return values[v + t % 2 * 2];
}

INLINE vf tile_d(const tile_chunk *a, int t) {
    return vf_load(a->d_twice[t / 2 * 2]);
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

#include "backend/cpu/tiers/paired.h"

void kernels_fill_i8mm(cpu_kernels *k) {
    fill_tile_products(k);
    fill_paired_products(k);
}
