/* The integer tier: HVX for integers alone, and the scalar unit for floats. */
#include "lanes.h"

#define f_add lanes_add
#define f_subtract lanes_subtract
#define f_multiply lanes_multiply

INLINE void f_widen(vec halves, vec *low, vec *high) {
    *low = lanes_widen(halves, 0);
    *high = lanes_widen(halves, 1);
}

#include "kernels/ops.h"

void integer_run_op(const context *c) {
    run_op(c);
}
