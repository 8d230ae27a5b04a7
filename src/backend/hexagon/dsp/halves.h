/* Halves taken apart, multiplied and put together by integer instructions, so that every tier can. */
#ifndef HEXAGON_HALVES_H
#define HEXAGON_HALVES_H

#include "dsp.h"

INLINE vec shorts(int x) {
    return Q6_Vh_vsplat_R(x);
}

/* The low or the high half of each word, in both. */
INLINE vec both_halves(vec pairs, int half) {
    return half ? Q6_Vh_vshuffo_VhVh(pairs, pairs) : Q6_Vh_vshuffe_VhVh(pairs, pairs);
}

INLINE vec times_q31(vec a, vec b) {
    return Q6_Vw_vmpyoacc_VwVwVh_s1_rnd_sat_shift(Q6_Vw_vmpye_VwVuh(a, b), a, b);
}

INLINE vec times_q15(vec a, vec pairs, int half) {
    return Q6_Vw_vmpyo_VwVh_s1_rnd_sat(a, half ? pairs : Q6_Vw_vasl_VwR(pairs, 16));
}

/* Of shifts to the left by a count in each half of each word, which may be negative. */
INLINE vec shift_counts(vec exponents, vec base) {
    return Q6_Vh_vmax_VhVh(Q6_Vh_vadd_VhVh(exponents, base), shorts(-31));
}

INLINE vec shifted(vec a, vec counts, int half) {
    return Q6_Vw_vasl_VwVw(a, half ? counts >> 16 : counts); /* it reads only a count's low bits */
}

/* Numbers that are fraction / 2^15 * 2^(exponent - EXPONENT_BIAS), in shorts. */
typedef struct split {
    vec fraction, exponent;
} split;

enum { EXPONENT_BIAS = 13 };

/* Exact. Subnormals keep the exponent of the least normal half. */
INLINE split split_halves(vec halves) {
    const vec size = halves & shorts(0x7FFF);
    const vec raised = Q6_Vuh_vsub_VuhVuh_sat(size, shorts(0x400)) & shorts(0x7C00);
    const vec mantissa = Q6_V_vmux_QVV(Q6_Q_vcmp_gt_VhVh(Q6_V_vzero(), halves), Q6_Vh_vsub_VhVh(raised, size),
                                       Q6_Vh_vsub_VhVh(size, raised));
    return (split){Q6_Vh_vasl_VhR(mantissa, 4), Q6_Vuh_vlsr_VuhR(raised, 10)};
}

/* Makes each fraction a half or more in size. Zero's exponent falls by 15. */
INLINE split normalised(split x) {
    const vec spare = Q6_Vh_vnormamt_Vh(Q6_Vh_vabs_Vh(x.fraction));
    return (split){Q6_Vh_vasl_VhVh(x.fraction, spare), Q6_Vh_vsub_VhVh(x.exponent, spare)};
}

/* To the nearest, ties away from zero. No fraction may be -2^15. */
INLINE vec join_halves(split x) {
    const vec zero = Q6_V_vzero();
    const split size = normalised((split){Q6_Vh_vabs_Vh(x.fraction), x.exponent});
    const vec lost = Q6_Vh_vmax_VhVh(Q6_Vh_vmin_VhVh(size.exponent, zero), shorts(-12));
    const vec mantissa =
        Q6_Vuh_vavg_VuhVuh_rnd(Q6_Vh_vasl_VhVh(size.fraction, Q6_Vh_vsub_VhVh(lost, shorts(3))), zero);
    const vec raised = Q6_Vh_vasl_VhR(Q6_Vh_vmin_VhVh(Q6_Vh_vmax_VhVh(size.exponent, zero), shorts(30)), 10);
    const vec finite = Q6_Vh_vmin_VhVh(Q6_Vh_vadd_VhVh_sat(raised, mantissa), shorts(0x7C00));
    return Q6_V_vmux_QVV(Q6_Q_vcmp_eq_VhVh(x.fraction, zero), zero, finite | (x.fraction & shorts(0x8000)));
}

/* The low or the high half of each word, as floats. */
static __attribute__((noinline, unused)) vec widen_halves(vec halves, int which) {
    const vec high = which ? halves : Q6_Vw_vasl_VwR(halves, 16), size = (high & 0x7FFF0000) >> 3;
    const vec spare = Q6_Vw_vmax_VwVw(Q6_Vuw_vcl0_Vuw(size) - 8, Q6_V_vzero()); /* above 0 for a subnormal */
    const vec finite = (Q6_Vw_vasl_VwVw(size, spare) + ((112 - spare) << 23)) & (size != 0);
    return finite | ((size >= 31 << 23) & 0x7F800000) | (high & INT32_MIN);
}

/* Floats as halves, in the low half of each word, rounded as float_to_half does. */
INLINE vec rounded_to_halves(vec x) {
    const vec size = x & INT32_MAX, one = Q6_V_vsplat_R(1);
    const vec exponent = Q6_Vw_vmin_VwVw(size >> 23, Q6_V_vsplat_R(113)); /* below that, a subnormal */
    const vec bits = Q6_Vw_vmin_VwVw(size, Q6_V_vsplat_R(143 << 23)) - Q6_Vw_vasl_VwR(exponent - 1, 23);
    const vec shift = Q6_Vw_vmin_VwVw(126 - exponent, Q6_V_vsplat_R(25));
    const vec bias = Q6_Vw_vasl_VwVw(one, shift - 1) - 1 + (Q6_Vw_vasr_VwVw(bits, shift) & one);
    return Q6_Vw_vasr_VwVw(bits + bias, shift) | ((size > 0x7F800000) & 0x200) | (x >> 16 & 0x8000);
}

#endif
