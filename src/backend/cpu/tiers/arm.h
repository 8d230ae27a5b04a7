/* The vectors of every 64-bit Arm tier. */
#ifndef BACKEND_CPU_TIERS_ARM_H
#define BACKEND_CPU_TIERS_ARM_H

#define LANES 4
#define UNSIGNED_CODES 0
#define STREAM_AHEAD 2048 /* about what a core reads while memory answers; `wyrm tune` times others */
#include "backend/cpu/simd/vector.h"

#include <arm_neon.h>

/* Makes a value exist in a register here, which keeps compilers from reordering work until it spills. */
#define HOLD(x) __asm__ volatile("" : "+w"(x))

INLINE vf vf_fma(vf a, vf b, vf c) {
    return vfmaq_f32(c, a, b);
}

INLINE vf vf_max(vf a, vf b) {
    return vmaxq_f32(a, b);
}

INLINE vi vi_max(vi a, vi b) {
    return vmaxq_s32(a, b);
}

INLINE vi vi_round(vf x) {
    return vcvtnq_s32_f32(x);
}

INLINE uint8x8_t load_eight(const void *bytes) {
    return vld1_u8(bytes);
}

INLINE vf vf_load_halves(const void *halves) {
    return vcvt_f32_f16(vreinterpret_f16_u8(load_eight(halves)));
}

INLINE void vf_store_halves(void *halves, vf x) {
    vst1_u8(halves, vreinterpret_u8_f16(vcvt_f16_f32(x)));
}

INLINE vu vu_load_shorts(const void *shorts) {
    return vmovl_u16(vreinterpret_u16_u8(load_eight(shorts)));
}

INLINE vi vi_load_bytes(const void *signed_bytes) {
    uint32_t four;
    memcpy(&four, signed_bytes, sizeof four);
    return vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_u32(vdup_n_u32(four)))));
}

INLINE vu vu_narrow(vu a, vu b) {
    return (vu)vuzp1q_u16((uint16x8_t)a, (uint16x8_t)b);
}

INLINE void vi_store_bytes(int8_t *bytes, const vi x[4]) {
    vst1q_s8(bytes,
             vuzp1q_s8((int8x16_t)vu_narrow((vu)x[0], (vu)x[1]), (int8x16_t)vu_narrow((vu)x[2], (vu)x[3])));
}

INLINE vu vu_swap(vu x, int distance) {
    return distance == 2 ? vextq_u32(x, x, 2) : vrev64q_u32(x);
}

INLINE vu vu_byte(vu x, int index) {
    return x >> 8 * index & 0xFF;
}

INLINE vu vu_look_up(const int8_t table[16], vu x) {
    return (vu)vqtbl1q_s8(vld1q_s8(table), (uint8x16_t)x);
}

INLINE vu zip_pairs(vu a, vu b, bool high) {
    return (vu)(high ? vzip2q_u64((uint64x2_t)a, (uint64x2_t)b) : vzip1q_u64((uint64x2_t)a, (uint64x2_t)b));
}

INLINE void vu_load_transposed(vu words[4], const uint8_t *const rows[LANES], size_t offset) {
    const uint32x4x2_t a = vzipq_u32(vu_load(rows[0] + offset), vu_load(rows[1] + offset));
    const uint32x4x2_t b = vzipq_u32(vu_load(rows[2] + offset), vu_load(rows[3] + offset));
    UNROLLED for (int i = 0; i < 4; i++) {
        words[i] = zip_pairs(a.val[i / 2], b.val[i / 2], i % 2);
    }
}

#if WIDE_DOT
typedef vi dot;
enum { DOT_LIMIT = INT32_MAX / (4 * 127) };

#include "backend/cpu/simd/dot.h"

INLINE dot dot_step(block_format f, dot sum, vu codes, const int8_t *q, int step) {
    (void)f;
    const int8x16_t w = (int8x16_t)codes, a = vld1q_s8(q + step / 4 * 16);
    switch (step % 4) {
    case 0:
        return vdotq_laneq_s32(sum, w, a, 0);
    case 1:
        return vdotq_laneq_s32(sum, w, a, 1);
    case 2:
        return vdotq_laneq_s32(sum, w, a, 2);
    default:
        return vdotq_laneq_s32(sum, w, a, 3);
    }
}

INLINE vi dot_total(block_format f, dot sum) {
    (void)f;
    return sum;
}
#endif

#endif
