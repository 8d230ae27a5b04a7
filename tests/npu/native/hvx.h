/* The integer HVX instructions that the DSP code uses, lane by lane. A test holds them to qemu's, bit for
 * bit.
 */
#ifndef TESTS_NPU_HVX_H
#define TESTS_NPU_HVX_H

#include "../bridge.h"

#include <stdbool.h>
#include <stdint.h>

typedef int32_t HVX_Vector __attribute__((vector_size(128), aligned(128)));
typedef HVX_Vector HVX_VectorPred; /* all ones in each byte that is chosen */

typedef struct HVX_VectorPair {
    HVX_Vector low, high;
} HVX_VectorPair;

typedef union hvx {
    HVX_Vector all;
    int8_t b[128];
    uint8_t ub[128];
    int16_t h[64];
    uint16_t uh[64];
    int32_t w[32];
    uint32_t uw[32];
} hvx;

/* Not inlined, which would take minutes to compile. They stand for hardware, so no sanitizer watches them. */
#define HVX_FUNCTION static __attribute__((noinline, unused, no_sanitize("address", "undefined")))
#define HVX_INLINE static inline __attribute__((always_inline, no_sanitize("address", "undefined")))
#define HVX_LANES(lane, result)                           \
    hvx d;                                                \
    for (int i = 0; i < (int)(128 / sizeof *d.lane); i++) \
        d.lane[i] = result;                               \
    return d.all

/* Each gives lane i of its result from the vectors x, u and v, and the scalar r. */
#define OF_R(name, lane, result)                   \
    HVX_FUNCTION HVX_Vector Q6_##name(int32_t r) { \
        HVX_LANES(lane, result);                   \
    }
#define OF_V(name, lane, result)                      \
    HVX_FUNCTION HVX_Vector Q6_##name(HVX_Vector a) { \
        const hvx u = {a};                            \
        HVX_LANES(lane, result);                      \
    }
#define OF_VR(name, lane, result)                                \
    HVX_FUNCTION HVX_Vector Q6_##name(HVX_Vector a, int32_t r) { \
        const hvx u = {a};                                       \
        HVX_LANES(lane, result);                                 \
    }
#define OF_VV(name, lane, result)                                   \
    HVX_FUNCTION HVX_Vector Q6_##name(HVX_Vector a, HVX_Vector b) { \
        const hvx u = {a}, v = {b};                                 \
        HVX_LANES(lane, result);                                    \
    }
#define OF_VVR(name, lane, result)                                             \
    HVX_FUNCTION HVX_Vector Q6_##name(HVX_Vector a, HVX_Vector b, int32_t r) { \
        const hvx u = {a}, v = {b};                                            \
        HVX_LANES(lane, result);                                               \
    }
#define OF_VVV(name, lane, result)                                                \
    HVX_FUNCTION HVX_Vector Q6_##name(HVX_Vector c, HVX_Vector a, HVX_Vector b) { \
        const hvx x = {c}, u = {a}, v = {b};                                      \
        HVX_LANES(lane, result);                                                  \
    }

#define SATURATE(bits, x)                                                                             \
    __builtin_elementwise_min(__builtin_elementwise_max((int64_t)(x), -(INT64_C(1) << ((bits) - 1))), \
                              (INT64_C(1) << ((bits) - 1)) - 1)
#define ZEROS(bits, x) ((x) ? __builtin_clz(x) - (32 - (bits)) : (bits))

/* A count is the signed value of a lane's low bits, and a negative one shifts the other way. */
HVX_INLINE int32_t shift_left(int32_t x, int32_t count, int count_bits, int direction) {
    const int n = direction * ((int32_t)((uint32_t)count << (32 - count_bits)) >> (32 - count_bits));
    return n > 31 ? 0 : n >= 0 ? (int32_t)((uint32_t)x << n) : x >> (n < -31 ? 31 : -n);
}

HVX_INLINE int32_t four_products(uint32_t a, int32_t b) {
    return (int32_t)(a & 255) * (int8_t)b + (int32_t)(a >> 8 & 255) * (int8_t)(b >> 8) +
           (int32_t)(a >> 16 & 255) * (int8_t)(b >> 16) + (int32_t)(a >> 24) * (b >> 24);
}

OF_R(V_vsplat_R, w, r)
OF_R(Vh_vsplat_R, h, r)
OF_R(Vb_vsplat_R, b, r)
OF_R(Q_vsetq_R, b, -(i < (r & 127)))
OF_V(Vh_vabs_Vh, h, __builtin_abs(u.h[i]))
OF_V(Vw_vabs_Vw_sat, w, u.w[i] == INT32_MIN ? INT32_MAX : __builtin_abs(u.w[i]))
OF_V(Vuw_vcl0_Vuw, uw, ZEROS(32, u.uw[i]))
OF_V(Vh_vnormamt_Vh, h, ZEROS(16, u.h[i] ^ u.h[i] >> 15) - 1)
OF_VR(V_vror_VR, ub, u.ub[(i + r) & 127])
OF_VR(Vh_vasl_VhR, uh, u.uh[i] << (r & 15))
OF_VR(Vh_vasr_VhR, h, u.h[i] >> (r & 15))
OF_VR(Vw_vasl_VwR, uw, u.uw[i] << (r & 31))
OF_VR(Vub_vlsr_VubR, ub, u.ub[i] >> (r & 7))
OF_VR(Vuh_vlsr_VuhR, uh, u.uh[i] >> (r & 15))
OF_VR(Vuw_vlsr_VuwR, uw, u.uw[i] >> (r & 31))
OF_VV(Vh_vasl_VhVh, h, shift_left(u.h[i], v.h[i], 5, 1))
OF_VV(Vw_vasl_VwVw, w, shift_left(u.w[i], v.w[i], 6, 1))
OF_VV(Vw_vasr_VwVw, w, shift_left(u.w[i], v.w[i], 6, -1))
OF_VV(Q_vcmp_eq_VhVh, h, -(u.h[i] == v.h[i]))
OF_VV(Q_vcmp_gt_VhVh, h, -(u.h[i] > v.h[i]))
OF_VV(Q_vcmp_gt_VwVw, w, -(u.w[i] > v.w[i]))
OF_VV(Vw_vadd_VwVw_sat, w, __builtin_elementwise_add_sat(u.w[i], v.w[i]))
OF_VV(Vh_vadd_VhVh, h, u.h[i] + v.h[i])
OF_VV(Vh_vadd_VhVh_sat, h, __builtin_elementwise_add_sat(u.h[i] << 16, v.h[i] << 16) >> 16)
OF_VV(Vh_vsub_VhVh, h, u.h[i] - v.h[i])
OF_VV(Vuh_vsub_VuhVuh_sat, uh, u.uh[i] > v.uh[i] ? u.uh[i] - v.uh[i] : 0)
OF_VV(Vuh_vavg_VuhVuh_rnd, uh, (u.uh[i] + v.uh[i] + 1) >> 1)
OF_VV(Vh_vmax_VhVh, h, __builtin_elementwise_max(u.h[i], v.h[i]))
OF_VV(Vh_vmin_VhVh, h, __builtin_elementwise_min(u.h[i], v.h[i]))
OF_VV(Vuh_vmin_VuhVuh, uh, __builtin_elementwise_min(u.uh[i], v.uh[i]))
OF_VV(Vw_vmax_VwVw, w, __builtin_elementwise_max(u.w[i], v.w[i]))
OF_VV(Vw_vmin_VwVw, w, __builtin_elementwise_min(u.w[i], v.w[i]))
OF_VV(Vh_vshuffe_VhVh, uw, u.uw[i] << 16 | (v.uw[i] & 0xFFFF))
OF_VV(Vh_vshuffo_VhVh, uw, (u.uw[i] & 0xFFFF0000) | v.uw[i] >> 16)
OF_VV(Vb_vshuffe_VbVb, uh, u.uh[i] << 8 | (v.uh[i] & 0xFF))
OF_VV(Vb_vshuffo_VbVb, uh, (u.uh[i] & 0xFF00) | v.uh[i] >> 8)
OF_VV(Vh_vpack_VwVw_sat, h, SATURATE(16, i < 32 ? v.w[i] : u.w[i - 32]))
OF_VV(Vh_vmpy_VhVh_s1_rnd_sat, h, __builtin_elementwise_min((u.h[i] * v.h[i] + 0x4000) >> 15, 0x7FFF))
OF_VV(Vw_vmpye_VwVuh, w, (int64_t)u.w[i] * (v.w[i] & 0xFFFF) >> 16)
OF_VV(Vw_vmpyo_VwVh_s1_rnd_sat, w, SATURATE(32, ((int64_t)u.w[i] * (v.w[i] >> 16) + 0x4000) >> 15))
OF_VV(Vw_vrmpy_VubVb, w, four_products(u.uw[i], v.w[i]))
OF_VVR(Vw_vrmpyacc_VwVubRb, w, u.w[i] + four_products(v.uw[i], r))
OF_VVR(Vb_vlut32_VbVbR, ub, u.ub[i] >> 5 == (r & 7) ? v.ub[2 * (u.ub[i] % 64) + (r >> 1 & 1)] : 0)
OF_VVV(V_vmux_QVV, w, (x.w[i] & u.w[i]) | (~x.w[i] & v.w[i]))
OF_VVV(Vw_vmpyoacc_VwVwVh_s1_rnd_sat_shift, w,
       SATURATE(32, (x.w[i] + (int64_t)u.w[i] * (v.w[i] >> 16) + 0x4000) >> 15))

#define Q6_V_vzero() ((HVX_Vector){0})
#define Q6_V_lo_W(pair) (pair).low
#define Q6_V_hi_W(pair) (pair).high
#define Q6_W_vcombine_VV(high, low) ((HVX_VectorPair){low, high})
#define Q6_R_vextract_VR(v, byte) (v)[(byte) / 4]
#define Q6_W_vshuff_VVR(high, low, steps) exchange_bytes(high, low, steps, 1)
#define Q6_W_vdeal_VVR(high, low, steps) exchange_bytes(high, low, steps, 64)

extern const bool model_only_tallies;
extern uint32_t model_tally[TALLIES];

/* The shape is a stride, a width and a height, of 16 bits each. */
HVX_FUNCTION void Q6_l2fetch_AP(const void *from, uint64_t shape) {
    (void)from;
    if (model_only_tallies)
        model_tally[TALLY_CACHE_BYTES] += (shape >> 16 & 0xFFFF) * (shape & 0xFFFF);
}

HVX_FUNCTION HVX_VectorPair Q6_Ww_vmpy_VhVh(HVX_Vector u, HVX_Vector v) {
    return (HVX_VectorPair){(u << 16 >> 16) * (v << 16 >> 16), (u >> 16) * (v >> 16)};
}

/* Even bytes choose the low vector's halves, and odd ones the high vector's. */
HVX_FUNCTION HVX_VectorPair Q6_Wh_vlut16_VbVhR_nomatch(HVX_Vector a, HVX_Vector b, int32_t r) {
    const hvx u = {a}, v = {b};
    hvx d[2];
    for (int i = 0; i < 128; i++)
        d[i % 2].h[i / 2] = v.h[2 * ((u.ub[i] & 15) | (r & 1) << 4) + (r >> 1 & 1)];
    return (HVX_VectorPair){d[0].all, d[1].all};
}

/* Each bit of `steps`, from `first` on, swaps runs of that many bytes between the two. */
HVX_FUNCTION HVX_VectorPair exchange_bytes(HVX_Vector a, HVX_Vector b, int steps, int first) {
    hvx high = {a}, low = {b};
    for (int run = first; run > 0 && run < 128; run = first == 1 ? 2 * run : run / 2) {
        for (int i = 0; steps & run && i < 128; i++) {
            if (i & run)
                continue;
            const uint8_t moved = high.ub[i];
            high.ub[i] = low.ub[i + run];
            low.ub[i + run] = moved;
        }
    }
    return (HVX_VectorPair){low.all, high.all};
}

#endif
