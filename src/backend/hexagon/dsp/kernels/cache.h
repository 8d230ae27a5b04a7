/* Writes and reads one head of a KV page. The roundings are those of gguf/types.c. */
#ifndef HEXAGON_CACHE_H
#define HEXAGON_CACHE_H

#include "floats.h"

enum { PAGE = DSP_PAGE_TOKENS };

/* Its keys; the values follow them. */
static uint8_t *cached_head(const context *c, int sequence, int page_index, int head) {
    const dsp_cache *cache = &c->op->attention.cache;
    const int32_t *table = place(c, c->program->pages[cache->pool]);
    const int page = table[sequence * c->program->pages_per_sequence + page_index];
    return c->buffer + cache->at + page * cache->page_stride + head * (cache->key_bytes + cache->value_bytes);
}

static int block_bytes(int type) {
    return type == CACHE_Q8_0 ? 34 : 18;
}

static void encode_block(int type, const float *x, uint8_t *block) {
    float extreme = 0;
    for (int e = 0; e < 32; e++)
        if (__builtin_fabsf(x[e]) > __builtin_fabsf(extreme))
            extreme = x[e];
    const float d = type == CACHE_Q8_0 ? __builtin_fabsf(extreme) / 127 : extreme / -8;
    const float inverse = d != 0 ? 1 / d : 0;
    half_store(block, d);
    for (int e = 0; type == CACHE_Q8_0 && e < 32; e++)
        block[2 + e] = (uint8_t)(int)(x[e] * inverse + (x[e] < 0 ? -0.5f : 0.5f));
    for (int e = 0; type == CACHE_Q4_0 && e < 16; e++) {
        const int low = (int)(x[e] * inverse + 8.5f), high = (int)(x[e + 16] * inverse + 8.5f);
        block[2 + e] = (uint8_t)(MIN(low, 15) | MIN(high, 15) << 4);
    }
}

INLINE int half_index(bool value, int position, int dimension, int size) {
    return value ? value_index(position, dimension) : key_index(position, dimension, size);
}

INLINE void cache_write(const dsp_attention *o, uint8_t *head, bool value, int position, const float *x) {
    const int type = value ? o->cache.value_type : o->cache.key_type, size = o->head_size;
    uint8_t *to = head + (value ? o->cache.key_bytes : 0);
    for (int d = 0; type == CACHE_F16 && d < size; d++)
        ((uint16_t *)to)[half_index(value, position, d, size)] = float_to_half(x[d]);
    for (int d = 0; type != CACHE_F16 && d < size; d += 32)
        encode_block(type, x + d, to + (position * size + d) / 32 * block_bytes(type));
}

/* The head's keys or values as tiles of halves: where they lie, or decoded into `spare`. */
static const vec *cache_tiles(const dsp_attention *o, const uint8_t *head, bool value, vec *spare) {
    const int type = value ? o->cache.value_type : o->cache.key_type, size = o->head_size;
    const uint8_t *block = head + (value ? o->cache.key_bytes : 0);
    if (type == CACHE_F16)
        return (const vec *)block;
    for (int position = 0; position < PAGE; position++) {
        for (int first = 0; first < size; first += 32, block += block_bytes(type)) {
            const float d = half_load(block);
            for (int e = 0; e < 32; e++) {
                const int level =
                    type == CACHE_Q8_0 ? (int8_t)block[2 + e] : (block[2 + e % 16] >> e / 16 * 4 & 15) - 8;
                ((uint16_t *)spare)[half_index(value, position, first + e, size)] =
                    float_to_half(d * (float)level);
            }
        }
    }
    return spare;
}

#endif
