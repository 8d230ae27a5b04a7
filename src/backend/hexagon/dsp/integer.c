/* The integer tier: floats too are worked out by integer instructions. */
#include "soft_floats.h"

#define DOT_HALVES dot_halves

#include "kernels/ops.h"

void integer_run_op(const context *c) {
    run_op(c);
}
