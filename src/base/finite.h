#ifndef BASE_FINITE_H
#define BASE_FINITE_H

#include <stdbool.h>
#include <stddef.h>

/* They may have any alignment. */
bool floats_are_finite(const void *values, size_t count);

#endif
