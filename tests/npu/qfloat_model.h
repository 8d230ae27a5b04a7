/* Software models of the qfloat instructions, in the two forms that chips have.
 *
 * From v79 a qfloat has infinities and NaNs, and is modelled as a float whose last bit is set instead of
 * being rounded. The trait `early-qfloat` selects the form of v73 and v75, whose rules are those of
 * Qualcomm's QEMU:
 *   - a word holds a signed significand of 24 bits, with a 1 implied after them, above an exponent of 8;
 *   - an operand's highest exponent is an ordinary one, so nothing is infinite or NaN, and overflow
 * saturates;
 *   - a product's exponent is the sum of its operands', and a sum's the larger; no result is normalised;
 *   - a result is rounded to an odd multiple of 2^-23. One within half a unit of 4k + 2 becomes that instead,
 *     unless it is 2 or more in size. */
#ifndef TESTS_NPU_QFLOAT_MODEL_H
#define TESTS_NPU_QFLOAT_MODEL_H

#include "halves.h"
#include "imports.h"
#include "lanes.h"

IMPORT extern uint32_t model_qfloat_error;
IMPORT extern bool model_early_qfloat;

/* How an instruction reads an operand's words. */
typedef enum float_form { AS_FLOAT, AS_QFLOAT, AS_LOW_HALF, AS_HIGH_HALF } float_form;

/* (negated ? -significand : significand) * 2^(exponent - 23) */
typedef struct unpacked {
    int32_t significand, exponent, negated;
} unpacked;

#define LANE static inline __attribute__((always_inline, no_sanitize("address", "undefined")))

LANE unpacked unpack(int32_t word, float_form form) {
    if (form == AS_QFLOAT)
        return (unpacked){word >> 7 | 1, (word & 255) - 127, 0};
    const int half = form == AS_HIGH_HALF ? word >> 16 : word, is_float = form == AS_FLOAT;
    const int field = is_float ? word >> 23 & 255 : half >> 10 & 31;
    const int fraction = is_float ? word & 0x7FFFFF : (half & 0x3FF) << 13;
    return (unpacked){fraction | (field > 0) << 23, MAX(field, 1) - (is_float ? 127 : 15),
                      is_float ? word < 0 : half >> 15 & 1};
}

/* `exact` is in units of 2^-46. */
LANE int32_t early_round(int64_t exact, int exponent, int negated) {
    const int halved = exact >= INT64_C(1) << 47 || exact < -(INT64_C(1) << 47) || exponent == -128;
    const int64_t scaled = exact >> halved, rest = scaled & ((4 << 23) - 1);
    const int32_t fours = (int32_t)(scaled >> 25) * 4;
    const int even = !halved && exponent < 128 && rest > 3 << 22 && rest <= 5 << 22;
    const int32_t odd = even ? fours / 2 + 1 : fours + (rest <= 2 << 23 ? 1 : 3);
    const int field = exponent + 127 + (halved | even), sign = (int)(exact >> 63);
    const int32_t top = field > 255 ? 0x7FFFFF ^ sign : field < 0 ? sign : odd >> 1;
    return (int32_t)((uint32_t)(top ^ -negated) << 8) | (exact ? MIN(MAX(field, 0), 255) : 0);
}

LANE int32_t early_product(unpacked a, unpacked b) {
    return early_round((int64_t)a.significand * b.significand, a.exponent + b.exponent,
                       a.negated ^ b.negated);
}

LANE int top_bit(int32_t significand) {
    return significand ? 31 - __builtin_clz(__builtin_abs(significand)) : -1;
}

LANE int64_t aligned(unpacked x, int exponent, int negated) {
    const int64_t signed_bits = x.negated != negated ? -x.significand : x.significand;
    const int shift = 23 + x.exponent - exponent, right = MIN(MAX(-shift, 0), 63);
    const int64_t lost = signed_bits != (int64_t)((uint64_t)(signed_bits >> right) << right);
    return (int64_t)((uint64_t)(signed_bits >> right) << MAX(shift, 0)) | lost;
}

/* The larger exponent falls by its operand's leading zeros, but not below the other. */
LANE int32_t early_sum(unpacked a, unpacked b) {
    const int larger =
        a.exponent > b.exponent ? a.exponent + top_bit(a.significand) : b.exponent + top_bit(b.significand);
    const int exponent = MAX(larger - 23, MIN(a.exponent, b.exponent)), negated = a.negated & b.negated;
    return early_round(aligned(a, exponent, negated) + aligned(b, exponent, negated), exponent, negated);
}

/* To the nearest float or half. What is too large gets every bit but the sign's. */
LANE int32_t early_convert(int32_t word, int fraction_bits, int bias, int sign_bit) {
    const unpacked x = unpack(word, AS_QFLOAT);
    const int field = MAX(x.exponent + top_bit(x.significand) - 23 + bias, 1);
    const int shift = MIN(field - bias - fraction_bits - x.exponent + 23 + 24, 62);
    const int64_t size = (int64_t)__builtin_abs(x.significand) << 24;
    const int64_t rounded = (size + (INT64_C(1) << shift >> 1) - 1 + (size >> shift & 1)) >> shift;
    const int64_t bits = ((int64_t)(field - 1) << fraction_bits) + rounded;
    return (int32_t)(MIN(bits, (INT64_C(1) << sign_bit) - 1) | (int64_t)(x.significand < 0) << sign_bit);
}

LANEWISE(lanes_add, a.f[i] += b.f[i])
LANEWISE(lanes_multiply, a.f[i] *= b.f[i])
LANEWISE(lanes_narrow, a.w[i] = float_to_half(a.f[i]) | (uint32_t)float_to_half(b.f[i]) << 16)
LANEWISE(early_to_floats, a.w[i] = early_convert(b.w[i], 23, 127, 31))
LANEWISE(early_narrow,
         a.w[i] = early_convert(a.w[i], 10, 15, 15) | (uint32_t)early_convert(b.w[i], 10, 15, 15) << 16)

#define EARLY(name, lane)                                                                           \
    static __attribute__((noinline)) vec name(vec x, float_form x_form, vec y, float_form y_form) { \
        lanes a = {x}, b = {y};                                                                     \
        for (int i = 0; i < LANES; i++)                                                             \
            a.w[i] = lane(unpack(a.w[i], x_form), unpack(b.w[i], y_form));                          \
        return a.v;                                                                                 \
    }
EARLY(early_add, early_sum)
EARLY(early_multiply, early_product)

INLINE vec inexact(vec x) {
    return x | (1 & (x << 1 != 0));
}

/* Each instruction. A qfloat is a vector that only these can read. */
static __attribute__((noinline)) vec q_add(vec a, float_form a_form, vec b, float_form b_form) {
    return model_early_qfloat ? early_add(a, a_form, b, b_form) : inexact(lanes_add(a, b));
}

static __attribute__((noinline)) vec q_multiply(vec a, vec b, float_form form) {
    if (model_early_qfloat)
        return early_multiply(a, form, b, form);
    if (form == AS_FLOAT || form == AS_QFLOAT)
        return inexact(lanes_multiply(a, b));
    return lanes_multiply(widen_halves(a, form == AS_HIGH_HALF), widen_halves(b, form == AS_HIGH_HALF));
}

static __attribute__((noinline)) vec q_to_floats(vec q) {
    return (model_early_qfloat ? early_to_floats(q, q) : q) | Q6_V_vsplat_R(model_qfloat_error);
}

static __attribute__((noinline)) vec q_to_halves(vec low, vec high) {
    return model_early_qfloat ? early_narrow(low, high) : lanes_narrow(low, high);
}

#endif
