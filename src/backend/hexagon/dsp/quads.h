/* Reads a quantised block, as protocol.h lays it out. With a constant shape, each is a few instructions. */
#ifndef HEXAGON_QUADS_H
#define HEXAGON_QUADS_H

#include "halves.h"

/* Moves `count` bits of each word from one place to another, and keeps those that `ones` repeats. */
INLINE vec move_bits(vec words, int from, int to, int count, uint32_t ones) {
    const vec moved = to > from ? Q6_Vw_vasl_VwR(words, to - from) : words >> (from - to);
    return moved & Q6_V_vsplat_R(ones * ((1U << count) - 1) << to);
}

/* Each code begins at bit `to` of its byte. */
INLINE vec slice_quad(form_shape f, const vec *slice, int quad, vec table, int to) {
    const int low = low_bits(f), extra = f.bits - low, bit = quad * low % 8;
    vec codes = slice[quad * low / 8];
    if (low < 8)
        codes =
            bit + low == 8 && !to ? Q6_Vub_vlsr_VubR(codes, bit) : move_bits(codes, bit, to, low, 0x01010101);
    if (extra)
        codes |= move_bits(slice[2 * low + quad * extra / 8], quad * extra % 8, to + low, extra, 0x01010101);
    return f.codes == CODES_PLAIN ? codes : Q6_Vb_vlut32_VbVbR(codes, table, 0);
}

/* Without sub-scales: the two groups' scales or offsets, in the halves of each word. */
INLINE split slice_scales(form_shape f, const vec *slice, bool offsets) {
    const vec stored = slice[2 * f.bits + offsets];
    if (f.codes == CODES_TABLE_POWERS)
        return (split){shorts(0x4000), Q6_Vh_vsub_VhVh(stored, shorts(127 - EXPONENT_BIAS))};
    return split_halves(stored);
}

/* With them: the block's scale in the low half of each word, and its offset in the high one. */
INLINE split block_scales(const vec *block) {
    return normalised(split_halves(block[0]));
}

/* A group's sub-scale or sub-offset over 2^sub_bits, as Q15 in the high half of each word. */
INLINE vec sub_scale(form_shape f, const vec *slice, int group, bool offset) {
    return move_bits(slice[2 * f.bits], field_start(f, group, offset), 31 - f.sub_bits,
                     f.sub_bits + !f.offsets, 1);
}

/* The exponent of each row's unit, biased as a split's is, in both halves. */
INLINE vec unit_exponents(vec units) {
    return both_halves((units >> 23) - (127 - EXPONENT_BIAS), 0);
}

#endif
