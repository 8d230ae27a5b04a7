/* Expands packed weights into HMX's tiles of halves, scaled so that a row's unit becomes 2^WEIGHT_BITS. */
#ifndef HEXAGON_EXPAND_H
#define HEXAGON_EXPAND_H

#include "matmul.h"
#include "quads.h"
#include "tiles.h"

enum { WEIGHT_BITS = 5 };

/* A group's weights as Q15 shares of a power of two, and what that takes from the exponents of their halves.
 */
typedef struct group_scales {
    vec scale, offset, lowering;
} group_scales;

INLINE vec shrunk(vec fraction, vec exponent, vec to_exponent) {
    return Q6_Vh_vasl_VhVh(fraction, Q6_Vh_vmax_VhVh(Q6_Vh_vsub_VhVh(exponent, to_exponent), shorts(-15)));
}

INLINE group_scales common_scales(form_shape f, const dsp_matrix *m, vec units, split scale, split offset) {
    const vec span = Q6_Vh_vadd_VhVh(scale.exponent, shorts(m->level_bits));
    const vec reach = f.offsets ? Q6_Vh_vadd_VhVh(Q6_Vh_vmax_VhVh(span, offset.exponent), shorts(1)) : span;
    const vec below = Q6_Vh_vsub_VhVh(unit_exponents(units), Q6_Vh_vadd_VhVh(reach, shorts(f.sub_bits)));
    const vec binades = Q6_Vh_vmin_VhVh(Q6_Vh_vadd_VhVh(below, shorts(15 - WEIGHT_BITS)), shorts(31));
    return (group_scales){f.offsets ? shrunk(scale.fraction, span, reach) : scale.fraction,
                          shrunk(offset.fraction, offset.exponent, reach), Q6_Vh_vasl_VhR(binades, 10)};
}

INLINE split one_of(split pairs, int half) {
    return (split){both_halves(pairs.fraction, half), both_halves(pairs.exponent, half)};
}

/* `all` is of the block if it has sub-scales, or else of the slice's groups in the halves of each word. */
INLINE group_scales scales_of(form_shape f, group_scales all, const vec *slice, int group) {
    if (!f.sub_bits)
        return (group_scales){both_halves(all.scale, group), both_halves(all.offset, group),
                              both_halves(all.lowering, group)};
    all.scale = Q6_Vh_vmpy_VhVh_s1_rnd_sat(all.scale, both_halves(sub_scale(f, slice, group, false), 1));
    if (f.offsets)
        all.offset = Q6_Vh_vmpy_VhVh_s1_rnd_sat(all.offset, both_halves(sub_scale(f, slice, group, true), 1));
    return all;
}

INLINE void expand_slice(form_shape f, const dsp_matrix *m, group_scales all, const vec *slice, vec table,
                         vec *out) {
    const vec zero = shorts(m->zero);
    const int shift = 15 - m->level_bits;
    UNROLLED
    for (int q = 0; q < 16; q++) {
        const group_scales g = scales_of(f, all, slice, q * f.groups / 16);
        const HVX_VectorPair wide = Q6_Wuh_vzxt_Vub(slice_quad(f, slice, q, table));
        const HVX_VectorPair codes = Q6_Wh_vshuffoe_VhVh(Q6_V_hi_W(wide), Q6_V_lo_W(wide));
        UNROLLED
        for (int i = 0; i < 2; i++) {
            const vec code = i ? Q6_V_hi_W(codes) : Q6_V_lo_W(codes);
            const vec level = Q6_Vh_vasl_VhR(f.offsets ? code : Q6_Vh_vsub_VhVh(code, zero), shift);
            const vec product = Q6_Vh_vmpy_VhVh_s1_rnd_sat(level, g.scale);
            const vec halves =
                halves_from_shorts(f.offsets ? Q6_Vh_vadd_VhVh_sat(product, g.offset) : product);
            /* What would sink below the least half becomes a zero of its sign. */
            out[2 * q + i] =
                Q6_Vuh_vmax_VuhVuh(Q6_Vuh_vsub_VuhVuh_sat(halves, g.lowering), halves & shorts(0x8000));
        }
    }
}

/* A weight is worked out to 15 bits of its own block's reach, and then rounded to a half. */
INLINE void expand_block(form_shape f, const dsp_matrix *m, vec units, const vec *block, vec table,
                         vec *out) {
    const split scale =
        f.sub_bits ? one_of(block_scales(block), 0) : normalised(slice_scales(f, block, false));
    const split offset =
        f.sub_bits ? one_of(block_scales(block), 1) : normalised(slice_scales(f, block, f.offsets));
    const group_scales all = common_scales(f, m, units, scale, offset);
#pragma clang loop unroll(disable)
    for (int s = 0; s < block_slices(f); s++)
        expand_slice(f, m, all, block + slice_start(f, s), table, out + 2 * s * TILE_VECTORS);
}

#define DEFINE_EXPAND(name, ...)                                                                          \
    static __attribute__((noinline)) void expand_##name(const dsp_matrix *m, vec units, const vec *block, \
                                                        vec table, vec *restrict out) {                   \
        expand_block((form_shape){__VA_ARGS__}, m, units, block, table, out);                             \
    }
QUANTISED_FORMS(DEFINE_EXPAND)

static void expand(const context *c, const dsp_matrix *m, vec units, const vec *block, vec *out) {
    const vec table = m->table ? *(const vec *)place(c, m->table) : Q6_V_vzero();
#define EXPAND(name, ...)                           \
    case name:                                      \
        expand_##name(m, units, block, table, out); \
        return;
    switch (m->form) { QUANTISED_FORMS(EXPAND) }
    const vec factor = Q6_V_vsplat_R((254U + WEIGHT_BITS) << 23) - units; /* 2^WEIGHT_BITS / unit */
    for (int pair = 0; pair < SLICE_COLUMNS / 2; pair++) {
        vec even, odd;
        float_columns(m->form, block, pair, &even, &odd);
        out[pair] = f_narrow(f_multiply(even, factor), f_multiply(odd, factor));
    }
}

#endif
