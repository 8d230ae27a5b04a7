/* The integer tier: floats too are worked out by integer instructions. */
#include "soft_floats.h"

#include "kernels/ops.h"

void integer_run_op(context *c) {
    run_op(c, matmul);
}
