/* What differs when the tests compile the DSP code for the host. */
#ifndef HEXAGON_TARGET_H
#define HEXAGON_TARGET_H

#include <hexagon_types.h>
#include <hvx_hexagon_protos.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("clang loop unroll(full)")

INLINE void spin_pause(void) {
    __asm__ volatile("pause(#8)");
}

/* Vector stores complete later than scalar ones. */
INLINE void complete_stores(void) {
    __asm__ volatile("syncht" ::: "memory");
}

#endif
