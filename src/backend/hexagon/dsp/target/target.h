/* What differs when the tests compile the DSP code for the host. */
#ifndef HEXAGON_TARGET_H
#define HEXAGON_TARGET_H

#include <hexagon_types.h>
#include <hvx_hexagon_protos.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("clang loop unroll(full)")

/* Long enough that a worker spins through a batch on HMX, where it would otherwise sleep. */
INLINE void spin_pause(void) {
    __asm__ volatile("pause(#128)");
}

/* Vector stores complete later than scalar ones. */
INLINE void complete_stores(void) {
    __asm__ volatile("syncht" ::: "memory");
}

#endif
