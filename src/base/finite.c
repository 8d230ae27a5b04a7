#include "base/finite.h"

#include <stdint.h>
#include <string.h>

/* Only an exponent of all ones carries into the top bit. */
static uint32_t carry_of(const void *values, size_t index) {
    uint32_t bits;
    memcpy(&bits, (const uint8_t *)values + index * sizeof bits, sizeof bits);
    return (bits & 0x7F800000) + 0x00800000;
}

/* The fixed inner count lets it vectorise. */
bool floats_are_finite(const void *values, size_t count) {
    enum { RUN = 64 };
    uint32_t carries = 0;
    size_t i = 0;
    for (; i + RUN <= count; i += RUN)
        for (size_t j = 0; j < RUN; j++)
            carries |= carry_of(values, i + j);
    for (; i < count; i++)
        carries |= carry_of(values, i);
    return carries >> 31 == 0;
}
