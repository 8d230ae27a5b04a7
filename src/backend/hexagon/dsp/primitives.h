/* Every instruction that no emulator runs: qfloat, HMX and DMA. tests/npu/models.h has a software model of
 * each of these, and nothing else differs between the two builds. */
#ifndef HEXAGON_PRIMITIVES_H
#define HEXAGON_PRIMITIVES_H

#include "dsp.h"

/* What chains.h is written in. An instruction reads what its operands held before its packet. */
#define LIST(...) __VA_ARGS__
#define CHAIN(packets, outputs, inputs, ...) __asm__(packets : LIST outputs : LIST inputs : __VA_ARGS__)
#define STORING_CHAIN(packets, outputs, inputs, ...) \
    __asm__ volatile(packets : LIST outputs : LIST inputs : __VA_ARGS__)
#define PACKET(instructions) "\n{" instructions "}"
#define LOOP(count, packets) "\nloop0(1f, %[" #count "])\n1:" packets ":endloop0"

#define V(name) "%[" #name "]"
#define AT(name, i) "%[" #name #i "]"
#define T(number) "v" #number /* for pairs, whose halves an operand cannot name */
#define IN(name) [name] "v"(name)
#define OUT(name) [name] "=&v"(name)
#define IN_AT(name, i) [name##i] "v"(name.v[i])
#define OUT_AT(name, i) [name##i] "=&v"(name.v[i])
#define FOUR(KIND, name) KIND(name, 0), KIND(name, 1), KIND(name, 2), KIND(name, 3)
#define IN_WORD(name) [name] "r"(name)
#define OUT_WORD(name) [name] "=&r"(name)
#define CURSOR(name) [name] "+&r"(name)

/* These give qfloats. ADD_FLOATS takes one and floats, ADD_QFLOATS two, and the others none. */
#define ADD(d, a, b) d ".qf32 = vadd(" a ".sf, " b ".sf)\n"
#define SUBTRACT(d, a, b) d ".qf32 = vsub(" a ".sf, " b ".sf)\n"
#define MULTIPLY(d, a, b) d ".qf32 = vmpy(" a ".sf, " b ".sf)\n"
#define MULTIPLY_HALVES(high, low, a, b) "v" #high ":" #low ".qf32 = vmpy(" a ".hf, " b ".hf)\n"
#define ADD_FLOATS(d, a, b) d ".qf32 = vadd(" a ".qf32, " b ".sf)\n"
#define ADD_QFLOATS(d, a, b) d ".qf32 = vadd(" a ".qf32, " b ".qf32)\n"

#define TO_FLOATS(d, a) d ".sf = " a ".qf32\n"
#define TO_HALVES(d, high, low) d ".hf = v" #high ":" #low ".qf32\n"
#define SPLAT(d, word) d " = vsplat(%[" #word "])\n"
#define LOAD(d, cursor) d " = vmem(%[" #cursor "]++#1)\n"
#define LOAD_WORD(word, cursor) "%[" #word "] = memw(%[" #cursor "]++#4)\n"
#define STORE_NEW(cursor, a) "vmem(%[" #cursor "]++#1) = " a ".new\n" /* what this packet writes to it */

/* No qfloat comes of these three, so the compiler is free to put them in packets with others. */
INLINE vec halves_from_shorts(vec shorts) {
    return __builtin_HEXAGON_V6_vconv_hf_h_128B(shorts);
}

INLINE vec f_from_int(vec words) {
    return __builtin_HEXAGON_V6_vconv_sf_w_128B(words);
}

/* Towards zero. */
INLINE vec words_from_floats(vec floats) {
    return __builtin_HEXAGON_V6_vconv_w_sf_128B(floats);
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

INLINE void dma_start(void *descriptor) {
    __asm__ volatile("release(%0):at\ndmstart(%0)" : : "r"(descriptor) : "memory");
}

INLINE void dma_wait(void) {
    uint32_t status;
    __asm__ volatile("%0 = dmwait" : "=r"(status) : : "memory");
}

#endif
