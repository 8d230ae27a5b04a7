/* Armv8.2 with sdot, which adds four products to each lane. */
#define WIDE_DOT 1
#include "backend/cpu/tiers/arm.h"

#include "backend/cpu/simd/int8.h"
#include "backend/cpu/simd/pack.h"

void kernels_fill_dotprod(cpu_kernels *k) {
    k->types[TYPE_Q4_0].pack = pack_Q4_0;
    fill_token_products(k);
    fill_tile_products(k);
}
