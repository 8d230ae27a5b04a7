/* Floats to the few types that wyrm writes. */
#include "base/half.h"
#include "gguf/types.h"

#include <math.h>

/* The first value of the greatest magnitude, with its sign. */
static float extreme_of(const float *values, int count) {
    float extreme = 0;
    for (int e = 0; e < count; e++)
        if (fabsf(values[e]) > fabsf(extreme))
            extreme = values[e];
    return extreme;
}

/* Converting a NaN to an integer is undefined, so it becomes `low`. */
static int clamp_to_int(float value, float low, float high) {
    return (int)(value > high ? high : value > low ? value : low);
}

static void encode_q8_0(const float *values, uint8_t *block) {
    const float d = fabsf(extreme_of(values, 32)) / 127;
    const float inverse = d != 0 ? 1 / d : 0;
    half_store(block, d);
    for (int e = 0; e < 32; e++)
        block[2 + e] = (uint8_t)clamp_to_int(roundf(values[e] * inverse), -127, 127);
}

static void encode_q4_0(const float *values, uint8_t *block) {
    const float d = extreme_of(values, 32) / -8;
    const float inverse = d != 0 ? 1 / d : 0;
    half_store(block, d);
    for (int e = 0; e < 16; e++) {
        const int low = clamp_to_int(values[e] * inverse + 8.5f, 0, 15);
        const int high = clamp_to_int(values[e + 16] * inverse + 8.5f, 0, 15);
        block[2 + e] = (uint8_t)(low | high << 4);
    }
}

/* Each run of 16 has an 8-bit scale of its own. The codes are chosen for the scales as they are stored. */
static void encode_q6_k(const float *values, uint8_t *block) {
    uint8_t *low = block, *high = block + 128, *scales = block + 192;
    float wanted[16];
    for (int g = 0; g < 16; g++)
        wanted[g] = extreme_of(values + 16 * g, 16) / -32;
    half_store(block + 208, extreme_of(wanted, 16) / -128);
    const float d = half_load(block + 208);
    memset(block, 0, 192);
    for (int g = 0; g < 16; g++) {
        const int scale = d != 0 ? clamp_to_int(roundf(wanted[g] / d), -128, 127) : 0;
        const float inverse = scale ? 1 / (d * (float)scale) : 0;
        scales[g] = (uint8_t)scale;
        for (int e = 16 * g; e < 16 * g + 16; e++) {
            const int code = clamp_to_int(values[e] * inverse + 32.5f, 0, 63);
            low[e / 128 * 64 + e % 64] |= (uint8_t)((code & 15) << (e % 128 / 64 * 4));
            high[e / 128 * 32 + e % 32] |= (uint8_t)((code >> 4) << (e % 128 / 32 * 2));
        }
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
        else if (type->id == TYPE_Q6_K)
            encode_q6_k(values + i, block);
        else
            encode_q4_0(values + i, block);
    }
}
