/* Quantised weights times int8 inputs, in integers from end to end, for every tier.
 *
 * No weight exceeds its row's unit and the inputs' shares add up to 1, so the sum cannot overflow however
 * long the row is. A scale's mantissa is multiplied in whole, and its exponent becomes a shift. */
#include "quads.h"

_Static_assert(sizeof(input_block) == INPUT_BLOCK_BYTES, "the host sizes the scratch");

/* What a dot product keeps from one slice to the next. */
typedef struct running {
    vec table;
    vec scale_base, offset_base; /* with a scale's or an offset's exponent, the shift that applies it */
    int minus_zero, headroom;
} running;

INLINE int part_of(form_shape f, int group) {
    return f.groups == 2 ? 2 : group % 2;
}

INLINE vec group_sum(form_shape f, const running *r, const vec *slice, int group, const input_block *block) {
    const int quads = 16 / f.groups;
    vec sum = f.offsets ? Q6_V_vzero() : Q6_V_vsplat_R(r->minus_zero * block->sums[part_of(f, group)]);
    UNROLLED
    for (int q = group * quads; q < (group + 1) * quads; q++)
        sum = Q6_Vw_vrmpyacc_VwVubRb(sum, slice_quad(f, slice, q, r->table, 0), block->quads[q % 8]);
    return sum;
}

INLINE vec dot_slice(form_shape f, const running *r, const vec *slice, const input_block *x) {
    const split scales = slice_scales(f, slice, false), offsets = slice_scales(f, slice, f.offsets);
    const vec scale_counts = shift_counts(scales.exponent, r->scale_base);
    const vec offset_counts = shift_counts(offsets.exponent, r->offset_base);
    vec total = Q6_V_vzero();
    UNROLLED
    for (int g = 0; g < 2; g++) {
        total += times_q31(shifted(group_sum(f, r, slice, g, &x[g]), scale_counts, g),
                           times_q15(Q6_V_vsplat_R(x[g].share), scales.fraction, g));
        if (f.offsets)
            total +=
                shifted(times_q15(Q6_V_vsplat_R(x[g].offsets[2]), offsets.fraction, g), offset_counts, g);
    }
    return total;
}

INLINE vec dot_block(form_shape f, const running *r, const vec *block, const input_block *x) {
    vec scaled = Q6_V_vzero(), offset = Q6_V_vzero();
    UNROLLED
    for (int i = 0; i < 4 * f.groups; i++) {
        const vec *slice = block + slice_start(f, i / f.groups);
        const input_block *in = &x[2 * i / f.groups];
        const int g = i % f.groups;
        scaled += times_q31(Q6_Vw_vasl_VwR(group_sum(f, r, slice, g, in), r->headroom),
                            times_q15(Q6_V_vsplat_R(in->share), sub_scale(f, slice, g, false), 1));
        if (f.offsets)
            offset += times_q15(Q6_V_vsplat_R(in->offsets[part_of(f, g)]), sub_scale(f, slice, g, true), 1);
    }
    const split head = block_scales(block);
    const vec counts = shift_counts(head.exponent, Q6_Vh_vshuffe_VhVh(r->offset_base, r->scale_base));
    scaled = shifted(times_q15(scaled, head.fraction, 0), counts, 0);
    return f.offsets ? scaled + shifted(times_q15(offset, head.fraction, 1), counts, 1) : scaled;
}

INLINE vec dot(form_shape f, const dsp_matrix *m, const vec *panel, int n_slices, vec table,
               const input_block *x) {
    running r = {table, .minus_zero = -m->zero, .headroom = 19 - m->level_bits};
    r.offset_base = Q6_Vh_vsub_VhVh(shorts(f.sub_bits), unit_exponents(panel[0]));
    r.scale_base = Q6_Vh_vadd_VhVh(r.offset_base, shorts(m->level_bits + (f.sub_bits ? 0 : r.headroom)));
    vec total = Q6_V_vzero();
    const vec *block = panel + 1;
    for (int left = n_slices / block_slices(f); left > 0; left--) {
        total += f.sub_bits ? dot_block(f, &r, block, x) : dot_slice(f, &r, block, x);
        block += slice_start(f, block_slices(f));
        x += 2 * block_slices(f);
    }
    return total;
}

/* A function for each form, so that each loop can be found in the library and its packets counted. */
#define DEFINE(name, ...)                                                                                \
    static __attribute__((noinline)) vec dot_##name(const dsp_matrix *m, const vec *panel, int n_slices, \
                                                    vec table, const input_block *x) {                   \
        return dot((form_shape){__VA_ARGS__}, m, panel, n_slices, table, x);                             \
    }
QUANTISED_FORMS(DEFINE)

vec dot_panel(const dsp_matrix *m, const vec *panel, int n_slices, const vec *table, const input_block *x) {
#define CASE(name, ...) \
    case name:          \
        return dot_##name(m, panel, n_slices, table ? *table : Q6_V_vzero(), x);
    switch (m->form) { QUANTISED_FORMS(CASE) }
    return Q6_V_vzero();
}
