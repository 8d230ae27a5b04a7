/* The softmax of HMX's scores, on halves: a vector holds 32 positions of two queries, and a score is a power
 * of two. Only integer instructions touch a score, so no bit of it is lost, however large the highest is. */
#ifndef HEXAGON_SOFTMAX_H
#define HEXAGON_SOFTMAX_H

#include "tiles.h"

enum {
    HIDDEN_SCORE = 0xFFFF, /* below every other, and below LEAST_TOP by more than FAINTEST */
    LEAST_TOP = 0xFB00,
    TOP_BINADES = 10, /* the highest score's share is 2^10 until the shares are added up */
    FAINTEST = 25,    /* a score that is this far below the highest has no share */
};

/* Of one query's scores s, with shares x as they are left: the sum of 2^(s - top), and 2^(s - top) / x. */
typedef struct softmax_sum {
    float top, weight, factor;
} softmax_sum;

/* Turns halves into shorts of the same order, and back. */
INLINE vec ordered_halves(vec x) {
    return x ^ (Q6_Vh_vasr_VhR(x, 15) & shorts(0x7FFF));
}

/* Each query's highest score, in every word. Of negative halves, the highest is the least without a sign. */
INLINE vec highest_scores(const vec *scores, int count) {
    vec most = shorts(LEAST_TOP), least = most;
    for (; count > 0; count -= 4, scores += 4 * TILE_VECTORS) {
        EACH(i) {
            most = Q6_Vh_vmax_VhVh(most, scores[i * TILE_VECTORS]);
            least = Q6_Vuh_vmin_VuhVuh(least, scores[i * TILE_VECTORS]);
        }
    }
    vec top = ordered_halves(Q6_V_vmux_QVV(Q6_Q_vcmp_gt_VhVh(Q6_V_vzero(), most), least, most));
    UNROLLED
    for (int bytes = VECTOR_BYTES / 2; bytes >= 4; bytes /= 2)
        top = Q6_Vh_vmax_VhVh(top, Q6_V_vror_VR(top, bytes));
    return ordered_halves(top);
}

/* With 11 bits after the point, modulo 2^16: that is enough for a difference below 32. */
INLINE vec fixed_scores(vec x, HVX_VectorPred negative) {
    const vec significand = (Q6_Vh_vadd_VhVh(x, x) & shorts(0x7FE)) | shorts(0x800);
    const vec size = Q6_Vh_vasl_VhVh(significand, Q6_Vh_vsub_VhVh(Q6_Vuh_vlsr_VuhR(x, 10), shorts(15)));
    return Q6_V_vmux_QVV(negative, Q6_Vh_vsub_VhVh(Q6_V_vzero(), size), size);
}

/* A half's bits are nearly its logarithm: a cubic in the fraction takes off the rest, to within 1e-4. */
INLINE vec shares_of(vec x, vec origin, vec ordered_floor) {
    const HVX_VectorPred negative = Q6_Q_vcmp_gt_VhVh(Q6_V_vzero(), x);
    const vec logarithm = Q6_Vh_vadd_VhVh(fixed_scores(x, negative), origin);
    const vec f = Q6_Vh_vasl_VhR(logarithm, 4) & shorts(0x7FFF);
    const vec bow = Q6_Vh_vsub_VhVh(f, rough_product(f, f));
    const vec excess = rough_product(bow, Q6_Vh_vadd_VhVh(shorts(627), rough_product(f, shorts(160))));
    const vec share = Q6_Vuh_vavg_VuhVuh_rnd(Q6_Vh_vsub_VhVh(logarithm, excess), Q6_V_vzero());
    const vec in_order = Q6_V_vmux_QVV(negative, x ^ shorts(0x7FFF), x);
    return Q6_V_vmux_QVV(Q6_Q_vcmp_gt_VhVh(in_order, ordered_floor), share, Q6_V_vzero());
}

/* Turns `count` vectors of scores, a multiple of 4 and a tile apart, into shares. A query's add up to between
 * a half and 1, so that their product with the values cannot overflow. */
static void softmax_pair(vec *scores, int count, softmax_sum sums[2]) {
    const vec top = highest_scores(scores, count);
    vec tops[2], totals[2] = {Q6_V_vzero(), Q6_V_vzero()};
    f_widen(top, &tops[0], &tops[1]);
    const vec floor =
        ordered_halves(f_narrow(f_add(tops[0], splat(-FAINTEST)), f_add(tops[1], splat(-FAINTEST))));
    const vec origin = Q6_Vh_vsub_VhVh(shorts((15 + TOP_BINADES) << 11),
                                       fixed_scores(top, Q6_Q_vcmp_gt_VhVh(Q6_V_vzero(), top)));
    vec *const end = scores + count * TILE_VECTORS;
    for (vec *at = scores; at < end; at += 4 * TILE_VECTORS) {
        four x = gather4(at, TILE_VECTORS);
        EACH(i) x.v[i] = shares_of(x.v[i], origin, floor);
        scatter4(at, TILE_VECTORS, x);
        f4_add_halves(x, &totals[0], &totals[1]);
    }
    const uint32_t top_bits = first_word(top); /* early qfloat widens inexactly */
    uint32_t divisors = 0;
    UNROLLED
    for (int i = 0; i < 2; i++) {
        const float sum = total(totals[i]);
        const int binades = MAX(TOP_BINADES, MIN(24, (int)(float_bits(sum * 1.999f) >> 23) - 127));
        divisors |= (uint32_t)(binades < 15 ? (15 - binades) << 10 : 1 << (24 - binades)) << 16 * i;
        sums[i] =
            (softmax_sum){half_to_float((uint16_t)(top_bits >> 16 * i)), sum * (1.0f / (1 << TOP_BINADES)),
                          float_from_bits((uint32_t)(127 + binades - TOP_BINADES) << 23)};
    }
    for (vec *at = scores; at < end; at += 4 * TILE_VECTORS)
        scatter4(at, TILE_VECTORS, f4_scale_halves(gather4(at, TILE_VECTORS), Q6_V_vsplat_R(divisors)));
}

#endif
