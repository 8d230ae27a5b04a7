/* Reads a quantised slice, as protocol.h lays it out. With a constant shape, each is a few instructions. */
#ifndef HEXAGON_QUADS_H
#define HEXAGON_QUADS_H

#include "dsp.h"

INLINE vec slice_quad(form_shape f, const vec *slice, int quad, vec table) {
    if (f.bits == 8)
        return slice[quad];
    vec codes = quad % 2 ? Q6_Vub_vlsr_VubR(slice[quad / 2], 4) : slice[quad / 2] & Q6_V_vsplat_R(0x0F0F0F0F);
    if (f.bits > 4) {
        const int extra = f.bits - 4, shift = quad * extra % 8 - 4;
        const vec plane = slice[8 + quad * extra / 8];
        const vec moved = shift < 0 ? Q6_Vw_vasl_VwR(plane, -shift) : plane >> shift;
        codes |= moved & Q6_V_vsplat_R(extra == 1 ? 0x10101010 : 0x30303030);
    }
    return f.table ? Q6_Vb_vlut32_VbVbR(codes, table, 0) : codes;
}

/* The vectors that hold a group's scale and its offset, in the half that the group's parity names. */
INLINE vec slice_scales(form_shape f, const vec *slice, int group) {
    return slice[2 * f.bits + group / 2];
}

INLINE vec slice_offsets(form_shape f, const vec *slice, int group) {
    return slice[2 * f.bits + f.groups / 2 + group / 2];
}

#endif
