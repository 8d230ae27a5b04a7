/* The float primitives in integer vector instructions, which give the same bits on every chip.
 *
 * Results are rounded to the nearest, and subnormal floats count as zero. What is not finite stays so, though
 * an infinity may stand for a NaN. */
#ifndef HEXAGON_SOFT_FLOATS_H
#define HEXAGON_SOFT_FLOATS_H

#include "halves.h"

enum { LEAST_NORMAL = 1 << 23, INFINITE = 0x7F800000 };

/* `a` where x > y, and elsewhere `b`. */
INLINE vec where_above(vec x, vec y, vec a, vec b) {
    return Q6_V_vmux_QVV(Q6_Q_vcmp_gt_VwVw(x, y), a, b);
}

/* Of a float without its sign: 24 bits, moved up by `shift`. */
INLINE vec significand_of(vec size, int shift) {
    const vec bits = Q6_Vw_vasl_VwR((size & (LEAST_NORMAL - 1)) | LEAST_NORMAL, shift);
    return where_above(Q6_V_vsplat_R(LEAST_NORMAL), size, Q6_V_vzero(), bits);
}

/* size * 2^exponent, for a size that is not negative. */
INLINE vec join_floats(vec size, vec exponent) {
    const vec zero = Q6_V_vzero(), zeros = Q6_Vuw_vcl0_Vuw(size);
    const vec rounded = ((Q6_Vw_vasl_VwVw(size, zeros - 1) >> 6) + 1) >> 1;
    const vec field = exponent + 157 - zeros; /* the leading bit adds 1 to it */
    const vec raised = Q6_Vw_vasl_VwR(Q6_Vw_vmin_VwVw(field, Q6_V_vsplat_R(254)), 23);
    const vec bits = Q6_Vw_vmin_VwVw(Q6_Vw_vadd_VwVw_sat(raised, rounded), Q6_V_vsplat_R(INFINITE));
    return where_above(Q6_Vw_vmin_VwVw(size, field + 1), zero, bits, zero);
}

static __attribute__((noinline)) vec f_add(vec a, vec b) {
    const vec x = a & INT32_MAX, y = b & INT32_MAX;
    const vec larger = Q6_Vw_vmax_VwVw(x, y), smaller = Q6_Vw_vmin_VwVw(x, y);
    const vec apart = Q6_Vw_vmin_VwVw((larger >> 23) - (smaller >> 23), Q6_V_vsplat_R(31));
    const vec most = significand_of(larger, 6), rest = Q6_Vw_vasr_VwVw(significand_of(smaller, 6), apart);
    const vec sum = where_above(Q6_V_vzero(), a ^ b, most - rest, most + rest);
    const vec size = join_floats(sum, (larger >> 23) - 156);
    return where_above(Q6_V_vsplat_R(INFINITE), larger, size, larger) | (where_above(x, y, a, b) & INT32_MIN);
}

INLINE vec f_subtract(vec a, vec b) {
    return f_add(a, b ^ INT32_MIN);
}

static __attribute__((noinline)) vec f_multiply(vec a, vec b) {
    const vec x = a & INT32_MAX, y = b & INT32_MAX, larger = Q6_Vw_vmax_VwVw(x, y);
    const vec size =
        join_floats(times_q31(significand_of(x, 7), significand_of(y, 7)), (x >> 23) + (y >> 23) - 283);
    return where_above(Q6_V_vsplat_R(INFINITE), larger, size, larger) | ((a ^ b) & INT32_MIN);
}

INLINE void f_widen(vec halves, vec *low, vec *high) {
    *low = widen_halves(halves, 0);
    *high = widen_halves(halves, 1);
}

INLINE vec f_from_int(vec n) {
    const vec size = Q6_Vw_vabs_Vw_sat(n), zeros = Q6_Vuw_vcl0_Vuw(size);
    const vec mantissa = Q6_Vuw_vlsr_VuwR(Q6_Vw_vasl_VwVw(size, zeros), 8);
    return ((((157 - zeros) << 23) + mantissa) | (n & INT32_MIN)) & (n != 0);
}

/* With `bits` after the point, rounded down. `size` is not negative, and the result fits. */
INLINE vec f_to_fixed(vec size, int bits) {
    return Q6_Vw_vasr_VwVw(significand_of(size, 7),
                           Q6_Vw_vmin_VwVw(157 - bits - (size >> 23), Q6_V_vsplat_R(31)));
}

/* The rest is as in chains.h. */
INLINE four f4_add(four a, four b) {
    EACH(i) a.v[i] = f_add(a.v[i], b.v[i]);
    return a;
}

INLINE four f4_multiply(four a, four b) {
    EACH(i) a.v[i] = f_multiply(a.v[i], b.v[i]);
    return a;
}

INLINE four f4_add_product(four c, four a, four b) {
    return f4_add(c, f4_multiply(a, b));
}

INLINE void f4_weigh_rows(const vec *rows, int count, const float *xs, const float *ys, four sums[2]) {
    EACH(i) sums[0].v[i] = sums[1].v[i] = Q6_V_vzero();
    for (int i = 0; i < 4 * count; i++) {
        vec *x = &sums[0].v[i % 4], *y = &sums[1].v[i % 4];
        *x = f_add(*x, f_multiply(rows[i], Q6_V_vsplat_R(((const int32_t *)xs)[i / 4])));
        *y = f_add(*y, f_multiply(rows[i], Q6_V_vsplat_R(((const int32_t *)ys)[i / 4])));
    }
}

INLINE void f4_update_each_row(vec *to, int count, const float *fades, const four *changes, const float *xs) {
    for (int i = 0; i < 4 * count; i++)
        to[i] = f_add(f_multiply(to[i], Q6_V_vsplat_R(((const int32_t *)fades)[i / 4])),
                      f_multiply(changes->v[i % 4], Q6_V_vsplat_R(((const int32_t *)xs)[i / 4])));
}

INLINE void f4_update_rows(vec *to, int count, const float *fade, const four *changes, const float *xs) {
    for (int i = 0; i < count; i++)
        f4_update_each_row(to + 4 * i, 1, fade, changes, xs + i);
}

#define MULTIPLIERS_ARE_FLOATS

INLINE void f_to_multipliers(vec *x, int count) {
    (void)x, (void)count;
}

/* Up to 64 floats, as signed significands of 25 bits, and as pairs of exponent fields. */
typedef struct split_floats {
    int32_t significands[2 * LANES], exponents[LANES];
} __attribute__((aligned(VECTOR_BYTES))) split_floats;

INLINE void split_run(const vec *x, int columns, split_floats *out) {
    vec fields[2];
    for (int i = 0; i < 2; i++) {
        const vec floats = i * LANES < columns ? x[i] : Q6_V_vzero(), size = floats & INT32_MAX;
        const vec sign = floats >> 31;
        ((vec *)out->significands)[i] = (significand_of(size, 1) ^ sign) - sign;
        /* What is not finite gets an exponent that no product reaches. */
        fields[i] = where_above(Q6_V_vsplat_R(INFINITE), size, size >> 23, Q6_V_vsplat_R(1024));
    }
    *(vec *)out->exponents = Q6_Vh_vpack_VwVw_sat(fields[1], fields[0]);
}

/* The products are added as integers, in units of 2^-25 of a bound on each lane's largest. */
INLINE vec dot_run(const vec *pairs, const split_floats *x, int columns) {
    vec top = Q6_V_vzero(), largest = Q6_V_vzero(), sum = Q6_V_vzero();
    for (int i = 0; 2 * i < columns; i++) {
        const vec exponents = split_halves(pairs[i]).exponent;
        largest = Q6_Vh_vmax_VhVh(largest, exponents);
        top = Q6_Vh_vmax_VhVh(top, Q6_Vh_vadd_VhVh(exponents, Q6_V_vsplat_R(x->exponents[i])));
    }
    top = Q6_Vh_vmax_VhVh(both_halves(top, 0), both_halves(top, 1));
    for (int i = 0; 2 * i < columns; i++) {
        const split w = split_halves(pairs[i]);
        const vec counts = shift_counts(w.exponent, Q6_Vh_vsub_VhVh(Q6_V_vsplat_R(x->exponents[i]), top));
        for (int half = 0; half < 2; half++)
            sum += shifted(times_q15(Q6_V_vsplat_R(x->significands[2 * i + half]), w.fraction, half), counts,
                           half);
    }
    const vec size = join_floats(Q6_Vw_vabs_Vw_sat(sum), (top >> 16) - (151 + EXPONENT_BIAS));
    const vec not_finite = (top >> 16 >= 1024) | (largest >> 16 == 30) | ((largest & 0xFFFF) == 30);
    return size | (sum & INT32_MIN) | not_finite;
}

/* Vector i of `pairs` holds the halves that floats 2i and 2i + 1 of `x` multiply. */
static vec f_dot_halves(const vec *pairs, const vec *x, int columns) {
    vec total = Q6_V_vzero();
    for (int first = 0; first < columns; first += 2 * LANES) {
        const int count = MIN(2 * LANES, columns - first);
        split_floats run;
        split_run(x + first / LANES, count, &run);
        const vec sum = dot_run(pairs + first / 2, &run, count);
        total = first ? f_add(total, sum) : sum;
    }
    return total;
}

#endif
