/* IEEE half precision in portable C. Subnormals survive: block scales are often that small. */
#ifndef BASE_HALF_H
#define BASE_HALF_H

#include <stdint.h>
#include <string.h>

static inline float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float half_to_float(uint16_t half) {
    const uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    const uint32_t magnitude = half & 0x7FFF;
    if (magnitude >= 0x7C00)
        return float_from_bits(sign | 0x7F800000 | magnitude << 13);
    if (magnitude < 0x400)
        return float_from_bits(sign | float_bits((float)magnitude * 0x1p-24f));
    return float_from_bits(sign | ((magnitude << 13) + (112U << 23)));
}

/* Rounds to nearest, ties to even. */
static inline uint16_t float_to_half(float value) {
    const uint32_t sign = float_bits(value) >> 16 & 0x8000;
    const uint32_t magnitude = float_bits(value) & 0x7FFFFFFF;
    if (magnitude > 0x7F800000)
        return (uint16_t)(sign | 0x7E00);
    if (magnitude >= 0x477FF000)
        return (uint16_t)(sign | 0x7C00);
    if (magnitude < 0x38800000) /* adding 0.5 leaves the subnormal's bits, rounded, at the bottom */
        return (uint16_t)(sign | (float_bits(float_from_bits(magnitude) + 0.5f) - float_bits(0.5f)));
    return (uint16_t)(sign | (magnitude - (112U << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13);
}

/* From two little-endian bytes at any address. */
static inline float half_load(const void *bytes) {
    uint16_t half;
    memcpy(&half, bytes, sizeof half);
    return half_to_float(half);
}

static inline void half_store(void *bytes, float value) {
    const uint16_t half = float_to_half(value);
    memcpy(bytes, &half, sizeof half);
}

#endif
