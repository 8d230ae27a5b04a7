/* Armv8.0, which multiplies bytes into 16 bits. Its float kernels serve the later tiers too. */
#define WIDE_DOT 0
#include "backend/cpu/tiers/arm.h"

/* Four 16-bit sums for each row, each of which gains one product a step. */
typedef struct dot {
    int16x8_t low, high;
} dot;
enum { DOT_LIMIT = INT16_MAX / 127 };

#include "backend/cpu/simd/floats.h"
#include "backend/cpu/simd/pack.h"
#include "backend/cpu/simd/tile.h"
#include "backend/cpu/simd/token.h"

INLINE dot dot_step(block_format f, dot sum, vu codes, const int8_t *q, int step) {
    (void)f;
    int32_t four;
    memcpy(&four, q + 4 * step, sizeof four);
    const int8x16_t w = (int8x16_t)codes, a = (int8x16_t)vdupq_n_s32(four);
    sum = (dot){vmlal_s8(sum.low, vget_low_s8(w), vget_low_s8(a)), vmlal_high_s8(sum.high, w, a)};
    HOLD(sum.low);
    HOLD(sum.high);
    return sum;
}

INLINE vi dot_total(block_format f, dot sum) {
    (void)f;
    return vpaddq_s32(vpaddlq_s16(sum.low), vpaddlq_s16(sum.high));
}

void kernels_fill_neon(cpu_kernels *k) {
    fill_packers(k);
    fill_floats(k);
    fill_token_products(k);
    fill_tile_products(k);
}
