/* Armv8.2 with sdot, which adds four products to each lane. */
#define WIDE_DOT 1
#include "backend/cpu/tiers/arm.h"

#include "backend/cpu/simd/pack.h"
#include "backend/cpu/simd/tile.h"
#include "backend/cpu/simd/token.h"

void kernels_fill_dotprod(cpu_kernels *k) {
    k->types[TYPE_Q4_0].pack = pack_Q4_0;
    k->types[TYPE_Q6_K].pack = pack_Q6_K;
    fill_token_products(k);
    fill_tile_products(k);
}
