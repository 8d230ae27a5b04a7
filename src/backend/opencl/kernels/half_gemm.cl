/* Products with many tokens in half precision, which an Adreno multiplies at twice the rate of floats.
 *
 * `stage_halves` and `expand` turn the inputs and the weights into halves for each batch. Both are scaled by
 * powers of two, so that products stay clear of the subnormals that an Adreno flushes, and no sum within a
 * block can overflow unless a weight reaches 64. Every eight products are added to a float.
 *
 * Inputs are an image, [columns / 4][pitch] of four halves, followed in its buffer by each token's factor.
 * Weights are [rows / 32][columns / 8][4 tiles][8 columns] of 8 rows each: a step is 512 bytes. */

#define WEIGHT_GAIN 16.0f
#define INPUT_EXPONENT 5 /* of the largest sum of magnitudes in a block of a token */
#define BAND_ROWS 32
#define STEP_UNITS 32
#define FACTORS(staged, cols, pitch) ((global float *)((staged) + ((cols) + 31) / 32 * 8 * (pitch)))

#if defined(EXPANDS)

INLINE uint pack_halves(float low, float high) {
    return half_bits(low) | half_bits(high) << 16;
}

INLINE float4 normed4(global const float *row, global const float *restrict norm, float eps, int k,
                      int cols) {
    const float4 v = input4(row, k, cols);
    return eps >= 0 ? v * LOAD4(norm + k) : v;
}

/* A group takes one token. */
KERNEL(64) stage_halves(NORMED_INPUT, int cols, global uint2 *staged, int pitch) {
    LOCAL_FLOATS(squares, 64);
    LOCAL_FLOATS(peaks, 64);
    const int token = GROUP(0), padded = (cols + 31) / 32 * 32;
    global const float *row = ROW(x, token);
    float sum = 0, peak = 0;
    for (int first = BLOCK_COLS * LANE; first < cols; first += BLOCK_COLS * 64) {
        float4 magnitudes = 0;
        for (int k = first; k < first + BLOCK_COLS; k += 4) {
            const float4 v = input4(row, k, cols);
            sum = add_dot4(sum, v, v);
            magnitudes += fabs(normed4(row, norm, eps, k, cols));
        }
        peak = peak4(peak, (float4)sum4(magnitudes));
    }
    squares[LANE] = sum;
    peaks[LANE] = peak;
    SYNC();
    sum = 0;
    for (int i = 0; i < 16; i++) {
        sum += sum4(((local const float4 *)squares)[i]);
        peak = peak4(peak, ((local const float4 *)peaks)[i]);
    }
    const uint exponent = clamp(as_uint(peak) >> 23, 32u, 222u);
    const float up = as_float((254 + INPUT_EXPONENT - exponent) << 23);
    for (int k = 4 * LANE; k < padded; k += 4 * 64) {
        const float4 v = up * normed4(row, norm, eps, k, cols);
        staged[k / 4 * pitch + token] = (uint2)(pack_halves(v.x, v.y), pack_halves(v.z, v.w));
    }
    if (LANE == 0)
        FACTORS(staged, cols, pitch)
    [token] = as_float((exponent - INPUT_EXPONENT) << 23) * (1 / WEIGHT_GAIN) *
              (eps >= 0 ? rsqrt(sum / cols + eps) : 1);
}

/* A group takes one block of one panel: a lane decodes a row, then writes four units of eight rows. */
KERNEL(PANEL_ROWS) expand(WEIGHTS, int first_panel, global uint4 *expanded) {
    local float4 shared[PANEL_ROWS * 9]; /* an odd stride keeps rows in different banks */
    const int block = GROUP(0), index = first_panel + GROUP(1);
    const int blocks = (cols + BLOCK_COLS - 1) / BLOCK_COLS;
#ifdef FORM
    const int form = FORM;
#else
    const int form = OF_PART(part_form, index);
#endif
    float4 w[8];
    const int unit = PANEL_UNIT(index, 0, form, blocks);
    decode_block(form, PANEL_ARGS, LANE, block, w);
    UNROLL
    for (int i = 0; i < 8; i++)
        shared[LANE * 9 + i] = w[i] * WEIGHT_GAIN;
    SYNC();
    const int tile = LANE / 8;
    global uint4 *to =
        expanded + (((GROUP(1) * 2 + tile / 4) * blocks + block) * 4 * STEP_UNITS + LANE % STEP_UNITS);
    for (int i = 0; i < 4; i++) {
        local const float *from = (local const float *)shared + (tile * TILE_ROWS * 36 + 8 * i + LANE % 8);
#define TWO_ROWS(r) pack_halves(from[36 * (r)], from[36 * (r) + 36])
        to[i * STEP_UNITS] = (uint4)(TWO_ROWS(0), TWO_ROWS(2), TWO_ROWS(4), TWO_ROWS(6));
    }
}

#else

/* Without half arithmetic, only the storage is halves. */
#if defined(ADRENO) && defined(cl_khr_fp16)
typedef half4 real4;
typedef half8 real8;
#define READ_TEXEL read_imageh
#define REAL8(unit) as_half8(unit)
#else
typedef float4 real4;
typedef float8 real8;
#define READ_TEXEL read_imagef
#define REAL8(unit) (float8)(halves((unit).x), halves((unit).y), halves((unit).z), halves((unit).w))
#endif

#define HALF_INPUT read_only image1d_buffer_t inputs, global uint2 *staged, int pitch
/* Eight rows' products with the eight columns of one step. Longer sums in half would be cheaper, but those of
 * 32 round half as much again, which is more than the checks allow a gated product. */
#define FOUR_PRODUCTS(by, a) ((by)[0] * a.x + (by)[1] * a.y + (by)[2] * a.z + (by)[3] * a.w)
#define PRODUCTS(by, a, b) convert_float8(FOUR_PRODUCTS(by, a) + FOUR_PRODUCTS((by) + 4, b))
#define FINISH_TOKEN(sums, token, row)                                                                 \
    if ((token) < STEP_ROWS)                                                                           \
    finish_tile((sums) * FACTORS(staged, cols, pitch)[token], token, first_panel * PANEL_ROWS + (row), \
                part_panel, part_rows, part_column, FINISH_ARGS)

#if !defined(SLOTS)

/* A lane keeps TOKENS tokens by 8 rows in registers, and there is no local memory or barrier. A group takes a
 * panel, with WIDTH lanes side by side on each of its tiles. */
#define WIDTH (LANES / 8)

KERNEL(LANES)
gemm_half(global const uint4 *restrict expanded, WEIGHTS, FINISH, int first_panel, STEP, HALF_INPUT) {
    const int token = GROUP(0) * (WIDTH * TOKENS) + LANE % WIDTH, steps = (cols + 31) / 32 * 4;
    const int row = GROUP(1) * PANEL_ROWS + LANE / WIDTH * TILE_ROWS;
    global const uint4 *restrict from = expanded + (row / BAND_ROWS * steps * STEP_UNITS + row % BAND_ROWS);
    float8 sums[TOKENS];
    UNROLL
    for (int t = 0; t < TOKENS; t++)
        sums[t] = 0;
    for (int texel = token; texel < 2 * steps * pitch; texel += 2 * pitch, from += STEP_UNITS) {
        real8 w[8];
        UNROLL
        for (int k = 0; k < 8; k++) {
            const uint4 unit = from[k];
            w[k] = REAL8(unit);
        }
        UNROLL
        for (int t = 0; t < TOKENS; t++) {
            const real4 a = READ_TEXEL(inputs, texel + t * WIDTH),
                        b = READ_TEXEL(inputs, texel + pitch + t * WIDTH);
            sums[t] += PRODUCTS(w, a, b);
        }
    }
    ROLLED
    for (int t = 0; t < TOKENS; t++)
        FINISH_TOKEN(pick_tile(sums, TOKENS, t), token + t * WIDTH, row);
}

#else

/* A lane is a token, so a whole wave wants the same weights, and they take no registers. */
WAVE_KERNEL(LANES)
gemm_wave(constant half8 *expanded UNIFORM, WEIGHTS, FINISH, int first_panel, STEP, HALF_INPUT,
          ON_CHIP(half8)) {
    const int token = GROUP(0) * LANES + LANE, steps = (cols + 31) / 32 * 4;
    const int slot = WAVE_SLOT;
    float8 sums[4] = {(float8)0, (float8)0, (float8)0, (float8)0};
    for (int i = 0; i < steps; i++) {
        const half4 a = read_imageh(inputs, 2 * i * pitch + token),
                    b = read_imageh(inputs, (2 * i + 1) * pitch + token);
        qcom_sub_group_constant_load8(on_chip, expanded, slot, (GROUP(1) * steps + i) * STEP_UNITS,
                                      STEP_UNITS);
        qcom_sub_group_sync(QCOM_CLK_CONST_LOAD_SYNC);
        UNROLL
        for (int tile = 0; tile < 4; tile++)
            sums[tile] += PRODUCTS(on_chip + slot + 8 * tile, a, b);
    }
    ROLLED
    for (int tile = 0; tile < 4; tile++)
        FINISH_TOKEN(pick_tile(sums, 4, tile), token, GROUP(1) * BAND_ROWS + tile * TILE_ROWS);
}

#endif
#endif
