/* Every instruction that no emulator runs: qfloat, HMX and DMA. tests/npu/models.h has a software model of
 * each of these functions, and nothing else differs between the two builds. */
#ifndef HEXAGON_PRIMITIVES_H
#define HEXAGON_PRIMITIVES_H

#include "dsp.h"

/* From v79 a qfloat register has hidden bits that a copy or a spill loses, so none outlives its statement. */
#define QFLOAT(name, instruction)                                                                            \
    INLINE vec name(vec a, vec b) {                                                                          \
        vec result;                                                                                          \
        __asm__("%0.qf32 = " instruction "(%1.sf, %2.sf)\n%0.sf = %0.qf32" : "=v"(result) : "v"(a), "v"(b)); \
        return result;                                                                                       \
    }

QFLOAT(f_add, "vadd")
QFLOAT(f_subtract, "vsub")
QFLOAT(f_multiply, "vmpy")

/* The low and the high half of each word, as floats. */
INLINE void f_widen(vec halves, vec *low, vec *high) {
    __asm__("v31:30.qf32 = vmpy(%2.hf, %3.hf)\n%0.sf = v30.qf32\n%1.sf = v31.qf32"
            : "=v"(*low), "=v"(*high)
            : "v"(halves), "v"(Q6_Vh_vsplat_R(0x3C00))
            : "v30", "v31");
}

INLINE vec f_narrow(vec low, vec high) {
    vec halves;
    __asm__("v30.qf32 = vadd(%1.sf, %3.sf)\nv31.qf32 = vadd(%2.sf, %3.sf)\n%0.hf = v31:30.qf32"
            : "=v"(halves)
            : "v"(low), "v"(high), "v"(Q6_V_vzero())
            : "v30", "v31");
    return halves;
}

/* No qfloat comes of this one, so the compiler is free to put it in a packet with others. */
INLINE vec halves_from_shorts(vec shorts) {
    return __builtin_HEXAGON_V6_vconv_hf_h_128B(shorts);
}

/* No released clang assembles HMX, so its instructions are words, with their registers fixed. */
INLINE void hmx_load_bias(const void *block) {
    register const void *r0 __asm__("r0") = block;
    __asm__ volatile(".word 0x9200C3FE" : : "r"(r0) : "memory"); /* bias = mxmem2(r0) */
}

INLINE void hmx_clear(void) {
    __asm__ volatile(".word 0xA6E0C013" : : : "memory"); /* mxclracc.hf */
}

/* Adds the products of up to 32 consecutive pairs of tiles to the accumulator. */
INLINE void hmx_multiply(const void *activations, const void *weights, int tiles) {
    register const void *r0 __asm__("r0") = activations;
    register int r1 __asm__("r1") = tiles * TILE_BYTES - 1;
    register const void *r2 __asm__("r2") = weights;
    register int r3 __asm__("r3") = tiles * TILE_BYTES - 1;
    /* { activation.hf = mxmem(r0, r1):deep; weight.hf = mxmem(r2, r3) } */
    __asm__ volatile(".word 0x920041E2\n.word 0x9202E3EF" : : "r"(r0), "r"(r1), "r"(r2), "r"(r3) : "memory");
}

INLINE void hmx_store(void *tile) {
    register void *r0 __asm__("r0") = tile;
    register int r1 __asm__("r1") = 0;
    __asm__ volatile(".word 0xA6E0E104" : : "r"(r0), "r"(r1) : "memory"); /* mxmem(r0, r1):after.hf = acc */
}

/* A thread has one transfer under way at most. */
INLINE void dma_start(void *descriptor) {
    __asm__ volatile("release(%0):at\ndmstart(%0)" : : "r"(descriptor) : "memory");
}

INLINE void dma_wait(void) {
    uint32_t status;
    __asm__ volatile("%0 = dmwait" : "=r"(status) : : "memory");
}

#endif
