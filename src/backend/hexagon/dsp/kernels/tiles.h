/* Tiles of 32 by 32 halves in VTCM. Vector i of a tile holds rows 2i and 2i + 1, a column in each word. */
#ifndef HEXAGON_TILES_H
#define HEXAGON_TILES_H

#include "floats.h"

enum { TILE_VECTORS = TILE_BYTES / VECTOR_BYTES, HMX_DEPTH = 32, HMX_LEAST_ROWS = 5, HALF_ONE = 0x3C00 };
enum { TILE_BIAS, TILE_MINUS_ONES, TILE_FREE }; /* the first two last for a call */

INLINE vec *vtcm_tile(const resources *held, int index) {
    return (vec *)held->vtcm + index * TILE_VECTORS;
}

/* A multiply faults if either operand crosses a page of VTCM, and a page may be as small as this. */
enum { VTCM_PAGE_BYTES = 1 << 20 };

INLINE int tiles_left_in_page(const vec *tile) {
    return (int)((VTCM_PAGE_BYTES - (uintptr_t)tile % VTCM_PAGE_BYTES) / TILE_BYTES);
}

INLINE void hmx_accumulate(const vec *activations, const vec *weights, int depth) {
    while (depth > 0) {
        const int tiles =
            MIN(MIN(HMX_DEPTH, depth), MIN(tiles_left_in_page(activations), tiles_left_in_page(weights)));
        hmx_multiply(activations, weights, tiles);
        activations += tiles * TILE_VECTORS;
        weights += tiles * TILE_VECTORS;
        depth -= tiles;
    }
}

static void hmx_product(vec *out, const vec *activations, const vec *weights, int depth) {
    hmx_clear();
    hmx_accumulate(activations, weights, depth);
    hmx_store(out);
}

/* The one-dimensional DMA descriptor, which is the same on every chip. */
typedef struct transfer {
    _Alignas(64) void *next;
    uint32_t control;
    const void *from;
    void *to;
} transfer;

/* Into VTCM, in whole vectors. Without DMA it is done at once. */
static void transfer_start(const resources *held, transfer *t, void *to, const void *from, uint32_t bytes) {
    enum { DESTINATION_BYPASSES_CACHE = 1 << 28 };
    if (held->features & FEATURE_DMA) {
        *t = (transfer){NULL, bytes | DESTINATION_BYPASSES_CACHE, from, to};
        dma_start(t);
        return;
    }
    prefetch(from, bytes);
    for (uint32_t i = 0; i < bytes / VECTOR_BYTES; i++)
        ((vec *)to)[i] = ((const vec *)from)[i];
}

static void transfer_wait(const resources *held) {
    if (held->features & FEATURE_DMA)
        dma_wait();
}

#endif
