/* Expands packed weights into HMX's tiles of halves, scaled so that a row's unit becomes 2^WEIGHT_BITS.
 *
 * A weight is worked out as a short, converted, and then has its exponent lowered. The short has 15 bits of
 * its block's reach, unless lowering that would make subnormals: then its last bit is the least normal half.
 */
#ifndef HEXAGON_EXPAND_H
#define HEXAGON_EXPAND_H

#include "matmul.h"
#include "quads.h"
#include "tiles.h"

enum { WEIGHT_BITS = 8, MOST_LOWERING = 14 };

/* A group's weights as Q15 shares of a power of two, and what that takes from the exponents of their halves.
 */
typedef struct group_scales {
    vec scale, offset, lowering;
} group_scales;

INLINE vec shrunk(vec fraction, vec exponent, vec to_exponent) {
    return Q6_Vh_vasl_VhVh(fraction, Q6_Vh_vmax_VhVh(Q6_Vh_vsub_VhVh(exponent, to_exponent), shorts(-15)));
}

/* `level` is the reach that needs no lowering. */
INLINE group_scales common_scales(form_shape f, int level_bits, vec level, split scale, split offset) {
    const vec span = Q6_Vh_vadd_VhVh(scale.exponent, shorts(level_bits));
    const vec own = f.offsets ? Q6_Vh_vadd_VhVh(Q6_Vh_vmax_VhVh(span, offset.exponent), shorts(1)) : span;
    const vec reach = Q6_Vh_vmax_VhVh(own, Q6_Vh_vsub_VhVh(level, shorts(MOST_LOWERING)));
    return (group_scales){shrunk(scale.fraction, span, reach),
                          shrunk(offset.fraction, offset.exponent, reach),
                          Q6_Vh_vasl_VhR(Q6_Vh_vsub_VhVh(level, reach), 10)};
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

/* A quad's codes less their zero, as signed bytes that fill their range. `table` holds such bytes. */
INLINE vec quad_levels(form_shape f, const vec *slice, int quad, vec table) {
    if (f.codes != CODES_PLAIN)
        return slice_quad(f, slice, quad, table, 0);
    const vec codes = slice_quad(f, slice, quad, table, 8 - f.bits - f.offsets);
    return f.offsets ? codes : codes ^ Q6_Vb_vsplat_R(0x80);
}

INLINE void expand_slice(form_shape f, group_scales all, const vec *slice, vec table, vec *restrict out) {
    UNROLLED
    for (int q = 0; q < 16; q++) {
        const group_scales g = scales_of(f, all, slice, q * f.groups / 16);
        const vec bytes = quad_levels(f, slice, q, table);
        UNROLLED
        for (int i = 0; i < 2; i++) {
            const vec levels = i ? bytes & shorts(0xFF00) : Q6_Vb_vshuffe_VbVb(bytes, Q6_V_vzero());
            const vec scaled = Q6_Vh_vmpy_VhVh_s1_rnd_sat(levels, g.scale);
            const vec halves = halves_from_shorts(f.offsets ? Q6_Vh_vadd_VhVh_sat(scaled, g.offset) : scaled);
            out[2 * q + i] = Q6_Vuh_vsub_VuhVuh_sat(halves, g.lowering); /* zero stays zero */
        }
    }
}

INLINE void expand_blocks(form_shape f, const dsp_matrix *m, vec units, const vec *block, int count,
                          vec table, vec *restrict out) {
    const vec level = Q6_Vh_vadd_VhVh(unit_exponents(units), shorts(15 - WEIGHT_BITS - f.sub_bits));
    const int level_bits = m->level_bits;
    if (f.codes != CODES_PLAIN)
        table = Q6_Vh_vasl_VhR(Q6_Vh_vsub_VhVh(table, shorts(m->zero)), 7 - level_bits);
#pragma clang loop unroll(disable)
    for (; count > 0; count--, block += slice_start(f, block_slices(f))) {
        const split scale =
            f.sub_bits ? one_of(block_scales(block), 0) : normalised(slice_scales(f, block, false));
        const split offset =
            f.sub_bits ? one_of(block_scales(block), 1) : normalised(slice_scales(f, block, f.offsets));
        const group_scales all = common_scales(f, level_bits, level, scale, offset);
#pragma clang loop unroll(disable)
        for (int s = 0; s < block_slices(f); s++, out += 2 * TILE_VECTORS)
            expand_slice(f, all, block + slice_start(f, s), table, out);
    }
}

#define DEFINE_EXPAND(name, ...)                                                                          \
    static __attribute__((noinline)) void expand_##name(const dsp_matrix *m, vec units, const vec *block, \
                                                        int count, vec table, vec *restrict out) {        \
        expand_blocks((form_shape){__VA_ARGS__}, m, units, block, count, table, out);                     \
    }
QUANTISED_FORMS(DEFINE_EXPAND)

/* Of `count` consecutive blocks. */
static void expand(const context *c, const dsp_matrix *m, vec units, const vec *blocks, int count, vec *out) {
    const vec table = m->table ? *(const vec *)place(c, m->table) : Q6_V_vzero();
#define EXPAND(name, ...)                                   \
    case name:                                              \
        expand_##name(m, units, blocks, count, table, out); \
        return;
    switch (m->form) { QUANTISED_FORMS(EXPAND) }
    const vec factor = Q6_V_vsplat_R((254U + WEIGHT_BITS) << 23) - units; /* 2^WEIGHT_BITS / unit */
    const int form = m->form;
    if (form == FORM_F16) { /* a slice is two tiles already, and the factor is within a half's range */
        const vec half_factor = both_halves((factor - (112 << 23)) >> 13, 0);
        for (int pair = 0; pair < count * SLICE_COLUMNS / 2; pair += 4)
            scatter4(out + pair, 1, f4_scale_halves(gather4(blocks + pair, 1), half_factor));
        return;
    }
    for (int pair = 0; pair < count * SLICE_COLUMNS / 2; pair += 4) {
        four even, odd;
        EACH(i) float_columns(form, blocks, pair + i, &even.v[i], &odd.v[i]);
        scatter4(out + pair, 1, f4_narrow(even, factor, odd, factor));
    }
}

#endif
