/* The qfloat tier, and the HMX tier that builds on it. */
#include "chains.h"

#include "kernels/hmx_attention.h"
#include "kernels/hmx_matmul.h"
#include "kernels/ops.h"

void qfloat_run_op(context *c) {
    const bool hmx = c->held.features & FEATURE_HMX;
    if (hmx && c->op->kind == DSP_ATTENTION)
        hmx_attention(c);
    else
        run_op(c, hmx ? hmx_matmul : matmul);
}

void transfer_start(transfer *t, void *to, const void *from, uint32_t bytes, uint32_t route) {
    enum { DESTINATION_BYPASSES_CACHE = 1 << 28 };
    *t = (transfer){NULL, bytes | route | DESTINATION_BYPASSES_CACHE, from, to};
    dma_start(t);
}

void transfer_wait(void) {
    dma_wait();
}

void vtcm_copy(const resources *held, void *to, const void *from, uint32_t bytes) {
    if (held->features & FEATURE_DMA) {
        transfer t;
        transfer_start(&t, to, from, bytes, THROUGH_THE_CACHE);
        transfer_wait();
        return;
    }
    prefetch(from, bytes);
    for (uint32_t i = 0; i < bytes / VECTOR_BYTES; i++)
        ((vec *)to)[i] = ((const vec *)from)[i];
}

void hmx_start(const resources *held) {
    vec *bias = vtcm_tile(held, TILE_BIAS);
    bias[0] = Q6_V_vsplat_R(HALF_ONE); /* every channel's scale is 1, and its offset 0 */
    bias[1] = Q6_V_vzero();
    for (int i = 0; i < TILE_VECTORS; i++)
        vtcm_tile(held, TILE_MINUS_ONES)[i] = Q6_Vh_vsplat_R(HALF_ONE | 0x8000);
    hmx_load_bias(bias);
}

bool hmx_is_sound(const resources *held) {
    vec *in = vtcm_tile(held, TILE_FREE), *out = in + TILE_VECTORS;
    for (int i = 0; i < TILE_VECTORS; i++)
        in[i] = out[i] = Q6_V_vzero();
    in[0] = Q6_V_vsplat_R(0xC0003C00); /* a row of 1 and a row of -2, which must give -32 and 64 */
    hmx_product(out, in, vtcm_tile(held, TILE_MINUS_ONES), 1);
    return first_word(highest_word((out[0] != Q6_V_vsplat_R(0x5400D000)) & 1)) == 0;
}
