/* Float arithmetic over the tier's f_add, f_subtract, f_multiply and f_widen. Whatever can be done exactly
 * on the bits is done with integer instructions, since qfloat does not round as IEEE does. */
#ifndef HEXAGON_FLOATS_H
#define HEXAGON_FLOATS_H

#include "base/half.h"
#include "dsp.h"

#define LOWEST (-1e30f) /* in place of minus infinity, which qfloat does not have on every chip */

typedef vec loose_vec __attribute__((aligned(4)));

INLINE vec splat(float x) {
    return Q6_V_vsplat_R(float_bits(x));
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

/* Up to `count` floats, then zeros. The program's buffer is padded, so reading a whole vector is safe. */
INLINE vec load(const float *x, int count) {
    return first_lanes(count, *(const loose_vec *)x, Q6_V_vzero());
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

INLINE vec f_scale(vec x, float factor) {
    return f_multiply(x, splat(factor));
}

INLINE vec f_add_product(vec sum, vec a, vec b) {
    return f_add(sum, f_multiply(a, b));
}

INLINE vec f_abs(vec x) {
    return x & INT32_MAX;
}

INLINE vec f_negate(vec x) {
    return x ^ INT32_MIN;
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
    for (int bytes = VECTOR_BYTES / 2; bytes >= 4; bytes /= 2)
        v = f_add(v, Q6_V_vror_VR(v, bytes));
    return first_float(v);
}

INLINE vec f_from_int(vec n) {
    const vec size = Q6_Vw_vabs_Vw_sat(n), zeros = Q6_Vuw_vcl0_Vuw(size);
    const vec mantissa = Q6_Vuw_vlsr_VuwR(Q6_Vw_vasl_VwVw(size, zeros), 8);
    return ((((157 - zeros) << 23) + mantissa) | (n & INT32_MIN)) & (n != 0);
}

/* To the nearest integer, for sizes below 2^22. */
INLINE vec f_to_int(vec x) {
    const vec shift = Q6_Vw_vmin_VwVw(149 - (f_abs(x) >> 23), Q6_V_vsplat_R(31)), sign = x >> 31;
    const vec size = (Q6_Vw_vasr_VwVw((x & 0x7FFFFF) | 0x800000, shift) + 1) >> 1;
    return (size ^ sign) - sign;
}

/* Saturates at e^80, and gives 0 below e^-80. */
static vec f_exp(vec x) {
    const vec tiny = (f_abs(x) > splat(80)) & (x >> 31);
    x = Q6_Vw_vmin_VwVw(f_abs(x), splat(80)) | (x & INT32_MIN);
    const vec n = f_to_int(f_scale(x, 1.44269504f));
    const vec r = f_add_product(x, f_from_int(n), splat(-0.693147181f));
    vec y = f_add_product(splat(0.0419175f), r, splat(0.00836915f));
    y = f_add_product(splat(0.166665f), r, y);
    y = f_add_product(splat(0.499989f), r, y);
    y = f_add_product(splat(1), r, y);
    y = f_add_product(splat(1), r, y);
    return (y + (n << 23)) & ~tiny;
}

static vec f_sigmoid(vec x) {
    const vec d = f_add(splat(1), f_exp(f_negate(x)));
    vec y = 0x7EF311C7 - d; /* within 12% of 1 / d; each round squares the error */
    for (int round = 0; round < 3; round++)
        y = f_multiply(y, f_subtract(splat(2), f_multiply(d, y)));
    return y;
}

/* (1 + tanh(u)) / 2 is sigmoid(2u). */
static vec f_activate(vec x, bool gelu) {
    const vec u =
        gelu ? f_multiply(x, f_add_product(splat(1.59576912f), f_multiply(x, x), splat(0.0713548163f))) : x;
    return f_multiply(x, f_sigmoid(u));
}

static float exponential(float x) {
    return first_float(f_exp(splat(x)));
}

static float inverse_root(float x) {
    float y = float_from_bits(0x5F3759DF - (float_bits(x) >> 1));
    for (int round = 0; round < 3; round++)
        y *= 1.5f - 0.5f * x * y * y;
    return y;
}

static float sum_of_squares(const float *x, int n) {
    vec sum = Q6_V_vzero();
    for (int i = 0; i < n; i += LANES) {
        const vec v = load(x + i, n - i);
        sum = f_add_product(sum, v, v);
    }
    return total(sum);
}

static float rms_factor(const float *x, int n, float eps) {
    return inverse_root(sum_of_squares(x, n) / (float)n + eps);
}

/* Copies x, or rms(x; weight) if `normed`, padding the last vector with zeros. `weight` may be NULL. */
static void copy_normed(vec *out, const float *x, int n, bool normed, const vec *weight, float eps) {
    const float factor = normed ? rms_factor(x, n, eps) : 1;
    for (int i = 0; i * LANES < n; i++) {
        vec v = load(x + i * LANES, n - i * LANES);
        if (normed)
            v = f_scale(v, factor);
        out[i] = first_lanes(n - i * LANES, weight ? f_multiply(v, weight[i]) : v, Q6_V_vzero());
    }
}

/* Asks the L2 cache to read ahead. */
INLINE void prefetch(const void *from, uint32_t bytes) {
    const uint64_t lines = MIN(bytes, 256 * 1024) / VECTOR_BYTES;
    Q6_l2fetch_AP((void *)from, (uint64_t)VECTOR_BYTES << 32 | VECTOR_BYTES << 16 | lines);
}

#endif
