/* Quantised weights times int8 inputs, in integers from end to end, for every tier.
 *
 * No weight exceeds its row's unit and the inputs' shares add up to 1, so the sum cannot overflow however
 * long the row is, and an outlier costs the other blocks none of their precision. */
#include "quads.h"

_Static_assert(sizeof(input_block) == INPUT_BLOCK_BYTES, "the host sizes the scratch");

INLINE vec times_q31(vec a, vec b) {
    return Q6_Vw_vmpyoacc_VwVwVh_s1_rnd_sat_shift(Q6_Vw_vmpye_VwVuh(a, b), a, b);
}

INLINE vec times_q15(vec a, vec pairs, int half) {
    return Q6_Vw_vmpyo_VwVh_s1_rnd_sat(a, half ? pairs : Q6_Vw_vasl_VwR(pairs, 16));
}

INLINE vec dot(form_shape f, const dsp_matrix *m, const vec *slice, int n_slices, vec table,
               const input_block *x) {
    const int quads = 16 / f.groups, minus_zero = -m->zero, headroom = 19 - m->level_bits;
    vec total = Q6_V_vzero();
    for (int s = 0; s < n_slices; s++, slice += slice_vectors(f), x += 2) {
#pragma clang loop unroll(full)
        for (int g = 0; g < f.groups; g++) {
            const input_block *block = &x[g * quads / 8];
            const int part = f.groups == 2 ? 2 : g % 2;
            vec sum = f.offsets ? Q6_V_vzero() : Q6_V_vsplat_R(minus_zero * block->sums[part]);
#pragma clang loop unroll(full)
            for (int q = g * quads; q < (g + 1) * quads; q++)
                sum = Q6_Vw_vrmpyacc_VwVubRb(sum, slice_quad(f, slice, q, table), block->quads[q % 8]);
            const vec scale = times_q15(Q6_V_vsplat_R(block->share), slice_scales(f, slice, g), g % 2);
            total += times_q31(Q6_Vw_vasl_VwR(sum, headroom), scale);
            if (f.offsets)
                total += times_q15(Q6_V_vsplat_R(block->offsets[part]), slice_offsets(f, slice, g), g % 2);
        }
    }
    return total;
}

/* A function for each form, so that each loop can be found in the library and its packets counted. */
#define DEFINE(name, ...)                                                                                 \
    static __attribute__((noinline)) vec dot_##name(const dsp_matrix *m, const vec *slices, int n_slices, \
                                                    vec table, const input_block *x) {                    \
        return dot((form_shape){__VA_ARGS__}, m, slices, n_slices, table, x);                             \
    }
QUANTISED_FORMS(DEFINE)

vec dot_panel(const dsp_matrix *m, const vec *slices, int n_slices, const vec *table, const input_block *x) {
#define CASE(name, ...) \
    case name:          \
        return dot_##name(m, slices, n_slices, table ? *table : Q6_V_vzero(), x);
    switch (m->form) { QUANTISED_FORMS(CASE) }
    return Q6_V_vzero();
}
