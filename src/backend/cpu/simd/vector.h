/* The vocabulary that kernels are written in. A tier defines LANES, includes this file, defines the
 * functions declared here, and then includes the kernels that it wants built from them. */
#ifndef BACKEND_CPU_SIMD_VECTOR_H
#define BACKEND_CPU_SIMD_VECTOR_H

#include "backend/cpu/kernels.h"
#include "base/half.h"
#include "base/util.h"

/* Kernels are specialised by inlining them with constant arguments, and keep arrays in registers by having
 * their loops unrolled. WYRM_SMALL_KERNELS trades that for a short build, where speed matters little. */
#ifdef WYRM_SMALL_KERNELS
#define INLINE static inline __attribute__((unused))
#define UNROLLED
#define ROLLED
#else
#define ROLLED _Pragma("GCC unroll 1")
#define INLINE static inline __attribute__((always_inline, unused))
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 64")
#endif
#endif

/* Assembly that gcc keeps in the order written. clang would load every operand again after each. */
#ifdef __clang__
#define ORDERED_ASM __asm__
#else
#define ORDERED_ASM __asm__ volatile
#endif

/* A panel is two vectors wide. */
enum { VECTOR_BYTES = 4 * LANES, PANEL_ROWS = 2 * LANES, CACHE_LINE = 64 };
enum { BYTE_VECTORS = MIN(4, CHUNK_LEN / LANES) };

typedef float vf __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t vi __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t vu __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t vus __attribute__((vector_size(VECTOR_BYTES)));
typedef uint8_t vb __attribute__((vector_size(VECTOR_BYTES)));

/* a * b + c, rounded once if the hardware can */
INLINE vf vf_fma(vf a, vf b, vf c);
INLINE vf vf_max(vf a, vf b);
INLINE vi vi_max(vi a, vi b);
/* To the nearest integer. What does not fit gives any value. */
INLINE vi vi_round(vf x);
INLINE vf vf_load_halves(const void *halves);
INLINE void vf_store_halves(void *halves, vf x);
INLINE vu vu_load_shorts(const void *shorts);
INLINE vi vi_load_bytes(const void *signed_bytes);
/* The lanes of the vectors, in order, each already within the range of a byte. */
INLINE void vi_store_bytes(int8_t *bytes, const vi x[BYTE_VECTORS]);
/* The low halves of the lanes of two vectors, in order. */
INLINE vu vu_narrow(vu a, vu b);
/* Lane i becomes lane i ^ distance. */
INLINE vu vu_swap(vu x, int distance);
/* Byte `index` of each lane. */
INLINE vu vu_byte(vu x, int index);
/* Each byte, which is below 16, picks one of the table's. */
INLINE vu vu_look_up(const int8_t table[16], vu x);
/* Lane r of words[i] becomes word i of the 16 bytes at rows[r] + offset. */
INLINE void vu_load_transposed(vu words[4], const uint8_t *const rows[LANES], size_t offset);

INLINE vu vu_load(const void *address) {
    vu x;
    memcpy(&x, address, sizeof x);
    return x;
}

INLINE void vu_store(void *address, vu x) {
    memcpy(address, &x, sizeof x);
}

INLINE vf vf_load(const void *address) {
    return (vf)vu_load(address);
}

INLINE void vf_store(void *address, vf x) {
    vu_store(address, (vu)x);
}

/* These touch only the first `count` floats, if that is less than a vector. Other lanes load as 0. */
INLINE vf vf_load_part(const float *address, int count) {
    if (__builtin_expect(count >= LANES, 1))
        return vf_load(address);
    float padded[LANES] = {0};
    memcpy(padded, address, (size_t)count * sizeof(float));
    return vf_load(padded);
}

INLINE void vf_store_part(float *address, vf x, int count) {
    float whole[LANES];
    vf_store(count >= LANES ? address : whole, x);
    if (__builtin_expect(count < LANES, 0))
        memcpy(address, whole, (size_t)count * sizeof(float));
}

INLINE vf vf_splat(float x) {
    return x - (vf){0};
}

INLINE vf vf_from_ints(vi x) {
    return __builtin_convertvector(x, vf);
}

/* Every lane of the result holds the sum, or the maximum, of all lanes. */
#define DEFINE_FOLD(name, type, combined)                                         \
    INLINE type name##_step(type a, int distance) {                               \
        if (distance >= LANES)                                                    \
            return a;                                                             \
        const type b = (type)vu_swap((vu)a, distance);                            \
        return combined;                                                          \
    }                                                                             \
    INLINE type name(type x) {                                                    \
        return name##_step(name##_step(name##_step(name##_step(x, 8), 4), 2), 1); \
    }
DEFINE_FOLD(vf_total, vf, a + b)
DEFINE_FOLD(vu_total, vu, a + b)
DEFINE_FOLD(vf_highest, vf, vf_max(a, b))
DEFINE_FOLD(vi_highest, vi, vi_max(a, b))

/* Into the second-level cache, which can await more lines at once than the first. In a tier that defines
 * ORDERED_PREFETCH each address is computed from the one before, so that the core cannot reorder them. */
INLINE void prefetch(const uint8_t *address, size_t offset, int bytes) {
    address += offset;
    UNROLLED for (int i = 0; i < bytes; i += CACHE_LINE, address += CACHE_LINE) {
#ifdef ORDERED_PREFETCH
        if (bytes > CACHE_LINE)
            __asm__ volatile("" : "+r"(address));
#endif
        __builtin_prefetch(address, 0, 2);
    }
}

#endif
