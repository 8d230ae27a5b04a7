/* Floats to the few types that wyrm writes. */
#include "base/half.h"
#include "gguf/types.h"

#include <math.h>

/* The first value of the greatest magnitude, with its sign. */
static float extreme_of_32(const float *values) {
    float extreme = 0;
    for (int e = 0; e < 32; e++)
        if (fabsf(values[e]) > fabsf(extreme))
            extreme = values[e];
    return extreme;
}

/* Converting a NaN to an integer is undefined; fminf and fmaxf discard it. */
static int clamp_to_int(float value, float low, float high) {
    return (int)fminf(fmaxf(value, low), high);
}

static void encode_q8_0(const float *values, uint8_t *block) {
    const float d = fabsf(extreme_of_32(values)) / 127;
    const float inverse = d != 0 ? 1 / d : 0;
    half_store(block, d);
    for (int e = 0; e < 32; e++)
        block[2 + e] = (uint8_t)clamp_to_int(roundf(values[e] * inverse), -127, 127);
}

static void encode_q4_0(const float *values, uint8_t *block) {
    const float d = extreme_of_32(values) / -8;
    const float inverse = d != 0 ? 1 / d : 0;
    half_store(block, d);
    for (int e = 0; e < 16; e++) {
        const int low = clamp_to_int(values[e] * inverse + 8.5f, 0, 15);
        const int high = clamp_to_int(values[e + 16] * inverse + 8.5f, 0, 15);
        block[2 + e] = (uint8_t)(low | high << 4);
    }
}

void type_encode(const tensor_type *type, const float *values, void *blocks, size_t count) {
    uint8_t *block = blocks;
    for (size_t i = 0; i < count; i += (size_t)type->block_len, block += type->block_bytes) {
        if (type->id == TYPE_F32)
            memcpy(block, &values[i], sizeof *values);
        else if (type->id == TYPE_F16)
            half_store(block, values[i]);
        else if (type->id == TYPE_Q8_0)
            encode_q8_0(values + i, block);
        else
            encode_q4_0(values + i, block);
    }
}
