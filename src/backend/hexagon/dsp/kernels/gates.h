/* Activations' gates, by the tables of dsp_gate. Four vectors of floats are two of shorts, and one of bytes.
 */
#ifndef HEXAGON_GATES_H
#define HEXAGON_GATES_H

#include "floats.h"

typedef struct gate {
    vec tables[2], limit;
    int fixed_bits;
} gate;

INLINE gate gate_of(const context *c, const dsp_gate *g) {
    const vec *tables = place(c, g->table);
    return (gate){
        {tables[0], tables[1]}, splat(GATE_SEGMENTS - 0.5f) - (g->segment_bits << 23), 16 + g->segment_bits};
}

/* For the first two vectors, or for the last two. */
INLINE vec look_up(const gate *g, vec segments, int list, int pair) {
    const HVX_VectorPair both = Q6_Wh_vlut16_VbVhR_nomatch(segments, g->tables[list / 4], list % 4);
    return pair ? Q6_V_hi_W(both) : Q6_V_lo_W(both);
}

/* Within 1.5e-5. */
INLINE four f4_gate(const gate *g, four x) {
    four sizes, tails;
    EACH(i) sizes.v[i] = f_to_fixed(Q6_Vw_vmin_VwVw(f_abs(x.v[i]), g->limit), g->fixed_bits);
    const vec segments = Q6_Vb_vshuffe_VbVb(Q6_Vh_vshuffo_VhVh(sizes.v[3], sizes.v[2]),
                                            Q6_Vh_vshuffo_VhVh(sizes.v[1], sizes.v[0]));
    UNROLLED
    for (int pair = 0; pair < 2; pair++) {
        const vec t = Q6_Vh_vshuffe_VhVh(sizes.v[2 * pair + 1], sizes.v[2 * pair]) ^ shorts(0x8000);
        vec y = look_up(g, segments, GATE_DEGREE, pair);
        UNROLLED
        for (int power = GATE_DEGREE - 1; power > 0; power--)
            y = Q6_Vh_vadd_VhVh(look_up(g, segments, power, pair), rough_product(y, t));
        const HVX_VectorPair rest = Q6_Ww_vmpy_VhVh(y, t);
        const vec low = look_up(g, segments, 0, pair), high = look_up(g, segments, GATE_CONSTANT_HIGH, pair);
        tails.v[2 * pair] = Q6_Vh_vshuffe_VhVh(high, low) + (Q6_V_lo_W(rest) >> 3);
        tails.v[2 * pair + 1] = Q6_Vh_vshuffo_VhVh(high, low) + (Q6_V_hi_W(rest) >> 3);
    }
    EACH(i) {
        const vec fixed =
            Q6_V_vmux_QVV(Q6_Q_vcmp_gt_VwVw(Q6_V_vzero(), x.v[i]), tails.v[i], (1 << 30) - tails.v[i]);
        x.v[i] = Q6_Vuh_vsub_VuhVuh_sat(f_from_int(fixed), Q6_V_vsplat_R(30 << 23)); /* zero stays zero */
    }
    return x;
}

INLINE four f4_activate(const gate *g, four x) {
    return f4_multiply(x, f4_gate(g, x));
}

#endif
