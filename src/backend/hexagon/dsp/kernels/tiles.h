/* Tiles of 32 by 32 halves in VTCM. Vector i of a tile holds rows 2i and 2i + 1, a column in each word. */
#ifndef HEXAGON_TILES_H
#define HEXAGON_TILES_H

#include "floats.h"

enum { TILE_VECTORS = TILE_BYTES / VECTOR_BYTES, HMX_DEPTH = 32 };
enum { TILE_BIAS, TILE_MINUS_ONES, TILE_FREE = VTCM_KEPT / TILE_BYTES };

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

INLINE void hmx_product(vec *out, const vec *activations, const vec *weights, int depth) {
    hmx_clear();
    hmx_accumulate(activations, weights, depth);
    hmx_store(out);
}

#endif
