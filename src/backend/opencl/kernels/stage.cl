/* Norms a product's input and lays it out with tokens side by side (STAGED_INPUT). A lane takes one
 * block, and a group one token, or `together` of them if they are short and have no norm. The step has
 * `per_row` for each row. With `whole`, both halves of a block of bytes share one scale. Each word of bytes
 * is XORed with `flip`. */

#define LANES 64

/* Putting the peak of v[8] at a code a little under 127 often rounds the other values better. Returns the
 * value that 127 should stand for. */
INLINE float best_range(const float4 *v, float peak) {
    float best = peak, least = MAXFLOAT;
    ROLLED
    for (float code = 127; code > 119 && peak > 1e-30f; code--) {
        const float inverse = code / peak;
        float error = 0;
        UNROLL
        for (int i = 0; i < 8; i++) {
            const float4 nearest = v[i] * inverse + ROUNDER - ROUNDER, off = v[i] * inverse - nearest;
            error = add_dot4(error, off, off);
        }
        error /= code * code;
        best = error < least ? peak * (127 / code) : best;
        least = fmin(error, least);
    }
    return best;
}

KERNEL(LANES)
stage(NORMED_INPUT, int cols, global uint4 *staged, int pitch, int whole, uint flip, STEP, int per_row,
      int together) {
    LOCAL_FLOATS(shared, LANES + 16);
    const int blocks = (cols + BLOCK_COLS - 1) / BLOCK_COLS, member = together > 1 ? LANE / blocks : 0;
    const int token = GROUP(0) * together + member, block = GROUP(1) * LANES + LANE - member * blocks;
    global const float *row = ROW(x, token);

    float squares = 0;
    for (int k = 4 * LANE; k < (eps >= 0 ? cols : 0); k += 4 * LANES) {
        const float4 v = input4(row, k, cols);
        squares = add_dot4(squares, v, v);
    }
    squares = group_sum(squares, shared, LANES);
    const float gain = eps >= 0 ? rsqrt(squares / cols + eps) : 1;

    if (block >= blocks || member >= together || token >= STEP_ROWS * per_row)
        return;
    staged += STAGED_AT(token / pitch, block, pitch) + token % pitch;
    float4 v[8];
    UNROLL
    for (int i = 0; i < 8; i++) {
        const int k = block * BLOCK_COLS + 4 * i;
        v[i] = input4(row, k, cols);
        if (eps >= 0)
            v[i] *= gain * LOAD4(norm + k);
    }
#if INT8
    float2 peak = 0, meta0, meta1;
    UNROLL
    for (int i = 0; i < 4; i++)
        peak = (float2)(peak4(peak.x, v[i]), peak4(peak.y, v[4 + i]));
    if (whole)
        peak = (float2)best_range(v, as_float(max(as_uint(peak.x), as_uint(peak.y))));
    staged[0] = quantize16(v, peak.x, &meta0) ^ flip;
    staged[pitch] = quantize16(v + 4, peak.y, &meta1) ^ flip;
    /* Without their last two bits, scales are exact when multiplied by ROUNDER. */
    staged[2 * pitch] = as_uint4((float4)(meta0, meta1)) & (uint4)(~3u, ~0u, ~3u, ~0u);
#else
    UNROLL
    for (int i = 0; i < 8; i++)
        staged[i * pitch] = as_uint4(v[i]);
#endif
}
