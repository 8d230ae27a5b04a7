/* What the compiler calls by itself, and no package ships for Hexagon. */
#include <stddef.h>
#include <stdint.h>

void *memcpy(void *to, const void *from, size_t size) {
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)to)[i] = ((const uint8_t *)from)[i];
    return to;
}

void *memset(void *to, int byte, size_t size) {
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)to)[i] = (uint8_t)byte;
    return to;
}

void *__hexagon_memcpy_likely_aligned_min32bytes_mult8bytes(void *to, const void *from, size_t size) {
    return memcpy(to, from, size);
}

uint32_t __hexagon_udivsi3(uint32_t a, uint32_t b) {
    uint32_t quotient = 0;
    for (int bit = a && b ? __builtin_clz(b) - __builtin_clz(a) : -1; bit >= 0; bit--) {
        if (a >= b << bit) {
            a -= b << bit;
            quotient |= 1U << bit;
        }
    }
    return quotient;
}

uint32_t __hexagon_umodsi3(uint32_t a, uint32_t b) {
    return a - __hexagon_udivsi3(a, b) * b;
}

int32_t __hexagon_divsi3(int32_t a, int32_t b) {
    const int32_t quotient = (int32_t)__hexagon_udivsi3(__builtin_abs(a), __builtin_abs(b));
    return (a < 0) == (b < 0) ? quotient : -quotient;
}

int32_t __hexagon_modsi3(int32_t a, int32_t b) {
    return a - __hexagon_divsi3(a, b) * b;
}
