/* Float arithmetic over the tier's own: chains.h or soft_floats.h. Whatever can be done exactly on the bits
 * is done with integer instructions, since qfloat does not round as IEEE does. */
#ifndef HEXAGON_FLOATS_H
#define HEXAGON_FLOATS_H

#include "base/half.h"
#include "halves.h"

#define LOWEST (-1e30f) /* in place of minus infinity, which qfloat does not have on every chip */
#define LOG2_E 1.44269504f
#define Q30(x) ((int32_t)((x) * 0x1p30 + 0.5))

typedef vec loose_vec __attribute__((aligned(4)));

INLINE vec splat(float x) {
    return Q6_V_vsplat_R(float_bits(x));
}

INLINE four four_of(vec x) {
    return (four){{x, x, x, x}};
}

INLINE int32_t first_word(vec v) {
    return Q6_R_vextract_VR(v, 0);
}

INLINE float first_float(vec v) {
    return float_from_bits(first_word(v));
}

/* The first `count` lanes of `a`, for any count, and the others of `b`. */
INLINE vec first_lanes(int count, vec a, vec b) {
    return count >= LANES ? a : Q6_V_vmux_QVV(Q6_Q_vsetq_R(4 * MAX(count, 0)), a, b);
}

/* Up to `count` floats, then zeros. The program's buffer is padded, so reading whole vectors is safe. */
INLINE vec load(const float *x, int count) {
    return first_lanes(count, *(const loose_vec *)x, Q6_V_vzero());
}

INLINE four load4(const float *x, int count) {
    four r;
    EACH(i) r.v[i] = ((const loose_vec *)x)[i];
    if (__builtin_expect(count < FOUR_LANES, false))
        EACH(i) r.v[i] = first_lanes(count - i * LANES, r.v[i], Q6_V_vzero());
    return r;
}

static __attribute__((noinline)) void store_some(float *x, vec v, int count) {
    const union {
        vec v;
        float f[LANES];
    } all = {v};
    for (int i = 0; i < count; i++)
        x[i] = all.f[i];
}

INLINE void store(float *x, vec v, int count) {
    if (count >= LANES)
        *(loose_vec *)x = v;
    else
        store_some(x, v, count);
}

static __attribute__((noinline)) void store4_some(float *x, vec a, vec b, vec c, vec d, int count) {
    const four r = {{a, b, c, d}};
    for (int i = 0; i * LANES < count; i++)
        store(x + i * LANES, r.v[i], count - i * LANES);
}

INLINE void store4(float *x, four r, int count) {
    if (__builtin_expect(count < FOUR_LANES, false))
        store4_some(x, r.v[0], r.v[1], r.v[2], r.v[3], count);
    else
        EACH(i)((loose_vec *)x)[i] = r.v[i];
}

/* Of aligned vectors that are `stride` apart. */
INLINE four gather4(const vec *from, int stride) {
    return (four){{from[0], from[stride], from[2 * stride], from[3 * stride]}};
}

INLINE void scatter4(vec *to, int stride, four r) {
    EACH(i) to[i * stride] = r.v[i];
}

INLINE vec f_scale(vec x, float factor) {
    return f_multiply(x, splat(factor));
}

INLINE four f4_scale(four x, float factor) {
    return f4_multiply(x, four_of(splat(factor)));
}

INLINE vec f_add_product(vec sum, vec a, vec b) {
    return f_add(sum, f_multiply(a, b));
}

INLINE vec f_abs(vec x) {
    return x & INT32_MAX;
}

/* Turns floats into integers of the same order, and back. */
INLINE vec ordered(vec x) {
    return x ^ (x >> 31 & INT32_MAX);
}

INLINE vec f_max(vec a, vec b) {
    return ordered(Q6_Vw_vmax_VwVw(ordered(a), ordered(b)));
}

/* In every lane. */
INLINE vec highest_word(vec v) {
    for (int bytes = VECTOR_BYTES / 2; bytes >= 4; bytes /= 2)
        v = Q6_Vw_vmax_VwVw(v, Q6_V_vror_VR(v, bytes));
    return v;
}

INLINE float highest(vec v) {
    return first_float(ordered(highest_word(ordered(v))));
}

static float total(vec v) {
    UNROLLED
    for (int bytes = VECTOR_BYTES / 2; bytes >= 4; bytes /= 2)
        v = f_add(v, Q6_V_vror_VR(v, bytes));
    return first_float(v);
}

INLINE float total4(four x) {
    return total(f_add(f_add(x.v[0], x.v[1]), f_add(x.v[2], x.v[3])));
}

/* To the nearest integer, for sizes below 2^22. */
INLINE vec f_to_int(vec x) {
    const vec shift = Q6_Vw_vmin_VwVw(149 - (f_abs(x) >> 23), Q6_V_vsplat_R(31)), sign = x >> 31;
    const vec size = (Q6_Vw_vasr_VwVw((x & 0x7FFFFF) | 0x800000, shift) + 1) >> 1;
    return (size ^ sign) - sign;
}

/* Of a float's significand: what follows its leading bit, as Q30. */
INLINE vec fraction_of(vec x) {
    return Q6_Vw_vasl_VwR(x, 7) & 0x3FFFFFFF;
}

/* To 15 bits, in the high half of each word. Two of these fit in a packet, where one times_q15 does. */
INLINE vec rough_product(vec a, vec b) {
    return Q6_Vh_vmpy_VhVh_s1_rnd_sat(a, b);
}

INLINE vec rough(double x) {
    return Q6_V_vsplat_R((int32_t)(x * 0x1p15 + 0.5) << 16);
}

/* 1 / (1 + u) as Q31, for u below 1 as Q30. A parabola is within 1%, and its error is raised to the fourth.
 */
INLINE vec reciprocal(vec u) {
    const vec slope = rough_product(u, rough(0.808081) - rough_product(u, rough(0.646465)));
    const vec guess = rough(0.989899) - slope - slope;
    const vec half_error = (1 << 30) - times_q15(u | 1 << 30, guess, 1), error = half_error + half_error;
    const vec series = error + times_q31(error + times_q15(error, error, 1), error);
    return Q6_Vw_vadd_VwVw_sat(guess, times_q15(series, guess, 1));
}

/* fraction / 2^30 * 2^-(binades / 2^23), where the first is from a half to just below 1. */
typedef struct falling {
    vec fraction, binades;
} falling;

/* e^-|x|, down to e^-80. The polynomial is within 1e-7 of 2^-f, from 0 to 1. */
INLINE falling exp_falling(vec x) {
    const vec size = f_to_fixed(Q6_Vw_vmin_VwVw(f_abs(x), splat(80)), 24);
    const vec power = times_q31(size, Q6_V_vsplat_R(Q30(1.4426950408889634)));
    const vec f = Q6_Vw_vasl_VwR(power, 8) & INT32_MAX;
    vec y = Q30(0.0092058) - times_q15(Q6_V_vsplat_R(Q30(0.0009449)), f, 1);
    y = Q30(0.05529736) - times_q31(y, f);
    y = Q30(0.24018014) - times_q31(y, f);
    y = Q30(0.69314372) - times_q31(y, f);
    return (falling){0x3FFFFFFF - times_q31(y, f), power & 0x7F800000};
}

/* For x that is not above 0. */
INLINE vec f_exp(vec x) {
    const falling e = exp_falling(x);
    return f_from_int(e.fraction) - (30 << 23) - e.binades;
}

/* As Q30. */
INLINE vec fixed_of(falling e) {
    return Q6_Vw_vasr_VwVw(e.fraction, Q6_Vw_vmin_VwVw(e.binades >> 23, Q6_V_vsplat_R(31)));
}

/* tanh(x / 2), which is (1 - u) / (1 + u) with u = e^-x. A cap multiplies its error, so no gate would do. */
static vec f_half_tanh(vec x) {
    const vec u = fixed_of(exp_falling(x));
    return (f_from_int(times_q31((1 << 30) - u, reciprocal(u)) | 1) - (30 << 23)) | (x & INT32_MIN);
}

/* To a float's precision, even where it is small: a gate's table is too coarse to rank by. */
static vec f_sigmoid(vec x) {
    const falling e = exp_falling(x);
    const vec of_size = reciprocal(fixed_of(e)), negative = x >> 31;
    const vec below_zero = f_from_int(times_q31(e.fraction, of_size)) - (30 << 23) - e.binades;
    return (below_zero & negative) | ((f_from_int(of_size) - (31 << 23)) & ~negative);
}

/* To a float's precision, on the scalar unit, whose floats are IEEE's. It gives 0 below 2^-120. */
static float power_of_two(float x) {
    if (x < -120)
        return 0;
    const int n = (int)((x < 120 ? x : 120) + 128.5f) - 128;
    const float r = (x - (float)n) * 0.693147181f, square = r * r;
    const float tail =
        (0.5f + r * (1.0f / 6)) + square * ((1.0f / 24 + r * (1.0f / 120)) + square * (1.0f / 720));
    return (1 + (r + square * tail)) * float_from_bits((uint32_t)(n + 127) << 23);
}

INLINE float exponential(float x) {
    return power_of_two(x * LOG2_E);
}

static float inverse_root(float x) {
    float y = float_from_bits(0x5F3759DF - (float_bits(x) >> 1));
    for (int round = 0; round < 3; round++)
        y *= 1.5f - 0.5f * x * y * y;
    return y;
}

static float dot_product(const float *x, const float *y, int n) {
    four sums = f4_multiply(load4(x, n), load4(y, n));
    for (int i = FOUR_LANES; i < n; i += FOUR_LANES)
        sums = f4_add_product(sums, load4(x + i, n - i), load4(y + i, n - i));
    return total4(sums);
}

INLINE float rms_factor(float squares, int n, float eps) {
    return inverse_root(squares / (float)n + eps);
}

/* Copies x, or rms(x; weight) if `normed`, padded with zeros to whole fours. `weight` may be NULL. */
static void copy_normed(vec *out, const float *x, int n, bool normed, const vec *weight, float eps) {
    const float factor = normed ? rms_factor(dot_product(x, x, n), n, eps) : 1;
    for (int i = 0; i < n; i += FOUR_LANES) {
        four v = load4(x + i, n - i);
        if (normed)
            v = f4_scale(v, factor);
        if (weight)
            v = f4_multiply(v, gather4(weight + i / LANES, 1));
        scatter4(out + i / LANES, 1, v);
    }
}

#endif
