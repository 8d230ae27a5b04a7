/* dsp/target/target.h, for the host. Nothing is unrolled or forced inline, so that it compiles quickly. */
#ifndef TESTS_NPU_TARGET_H
#define TESTS_NPU_TARGET_H

#include "hvx.h"

#define INLINE static inline
#define UNROLLED _Pragma("clang loop unroll(disable)")

INLINE void spin_pause(void) {
}
INLINE void complete_stores(void) {
}

#endif
