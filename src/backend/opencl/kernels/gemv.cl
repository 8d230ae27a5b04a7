/* Products with one token or a few, which are bound by reading the weights.
 *
 * A group takes `tiles` tiles of 8 rows, and its remaining lanes divide the columns, so that a narrow matrix
 * still fills the device. With TOKENS at 1 it reads its input as it stands: the norm's gain is applied to the
 * sums, and under INT8 each group rounds the input to bytes in local memory while its first weights arrive.
 * With more TOKENS, the input is staged. A lane keeps AHEAD blocks of weights in flight.
 * A FITTED program serves one shape. */

#if TOKENS > 1
#define SOURCE STAGED_INPUT, int token
#define SOURCE_ARGS staged, pitch, token
#define BYTES(block, row, t) STAGED(block, row, token + (t))
#elif INT8
#define SOURCE local const uint4 *rounded
#define SOURCE_ARGS rounded
#define BYTES(block, row, t) rounded[3 * (block) + (row)]
#else
#define SOURCE global const float *input, global const float *restrict norm, bool normed, int cols
#define SOURCE_ARGS input, norm, normed, cols
#endif

/* The blocks that a lane takes: first, first + stride, ... of one row of a panel. */
typedef struct {
    int row, first, stride, blocks;
} lane_work;

/* Whether this lane has a block among the `stride` from `start`; all but the last test fold in a fitted
 * kernel. */
#define HAS_BLOCK(start) \
    ((start) + w.stride <= w.blocks || ((start) < w.blocks && (start) + w.first < w.blocks))

#if INT8
INLINE void fetch_ahead(int form, global const uint4 *restrict panel, lane_work w, packed_block *p) {
    UNROLL
    for (int i = 0; i < AHEAD; i++)
        if (HAS_BLOCK(i * w.stride))
            p[i] = fetch_block(form, panel, w.blocks * PANEL_ROWS,
                               cell_of(w.row, w.first + i * w.stride, w.blocks));
}

INLINE void multiply(int form, global const uint4 *restrict panel, lane_work w, packed_block *ahead, SOURCE,
                     float *sums) {
    UNROLL_FITTED
    for (int first = 0; first < w.blocks; first += AHEAD * w.stride) {
        UNROLL
        for (int i = 0; i < AHEAD; i++) {
            const int start = first + i * w.stride, block = start + w.first;
            if (HAS_BLOCK(start)) {
                const byte_block b = unpack_block(form, ahead[i]);
                if (HAS_BLOCK(start + AHEAD * w.stride))
                    ahead[i] = fetch_block(form, panel, w.blocks * PANEL_ROWS,
                                           cell_of(w.row, block + AHEAD * w.stride, w.blocks));
                const float2 offset = form & FORM_MIN ? b.min : b.scale * (float)zero_of(form);
                UNROLL
                for (int t = 0; t < TOKENS; t++) {
                    const float4 meta = as_float4(BYTES(block, 2, t));
                    const float dot0 = (float)byte_dot16(b.codes0, BYTES(block, 0, t), 0);
                    const float dot1 = (float)byte_dot16(b.codes1, BYTES(block, 1, t), 0);
                    sums[t] += meta.x * (b.scale.x * dot0 - offset.x * meta.y);
                    sums[t] += meta.z * (b.scale.y * dot1 - offset.y * meta.w);
                }
            }
        }
    }
}
#else
INLINE void multiply(int form, global const uint4 *restrict panel, lane_work w, packed_block *ahead, SOURCE,
                     float *sums) {
    for (int block = w.first; block < w.blocks; block += w.stride) {
        float4 weight[8];
        decode_block(form, panel, w.blocks * PANEL_ROWS, cell_of(w.row, block, w.blocks), weight);
        UNROLL
        for (int i = 0; i < 8; i++) {
#if TOKENS > 1
            UNROLL
            for (int t = 0; t < TOKENS; t++)
                sums[t] = add_dot4(sums[t], weight[i], as_float4(BYTES(block, i, t)));
#else
            const int k = block * BLOCK_COLS + 4 * i;
            const float4 v = input4(input, k, cols);
            sums[0] = add_dot4(sums[0], weight[i], normed ? v * LOAD4(norm + k) : v);
#endif
        }
    }
}
#endif

/* Returns this lane's share of the input's sum of squares. */
INLINE float read_input(global const float *input, global const float *restrict norm, bool normed, int cols,
                        local uint4 *rounded) {
    float squares = 0;
    UNROLL_FITTED
    for (int first = 0; first < (INT8 || normed ? cols : 0); first += 16 * LANES) {
        const int k = first + 16 * LANE;
        if (first + 16 * LANES > cols && k >= cols)
            break;
        float4 v[4];
        UNROLL
        for (int i = 0; i < 4; i++)
            v[i] = INT8 ? LOAD4(input + k + 4 * i) : input4(input, k + 4 * i, cols);
        if (normed) {
            UNROLL
            for (int i = 0; i < 4; i++) {
                squares = add_dot4(squares, v[i], v[i]);
                v[i] *= LOAD4(norm + k + 4 * i);
            }
        }
#if INT8
        float2 meta;
        const int block = k / BLOCK_COLS, side = k / 16 & 1;
        rounded[3 * block + side] =
            quantize16(v, peak4(peak4(peak4(peak4(0, v[0]), v[1]), v[2]), v[3]), &meta);
        ((local float2 *)(rounded + 3 * block + 2))[side] = meta;
#endif
    }
    return squares;
}

/* The matrices of a launch have at most two forms. */
#ifndef FORM
#define WITH_FORM(call) call(form)
#else
#define WITH_FORM(call) (FORM == OTHER_FORM || form == FORM ? call(FORM) : call(OTHER_FORM))
#endif

/* Lane `lane` of those that share a row leaves its sum at PARTIAL(row) + lane; rows are padded by a bank. */
#define PARTIAL(row) (partial + (row) * (slices + (slices > 4 ? 4 : 0)))

INLINE float add_slices(local const float *sums, int slices) {
    if (slices == 2)
        return sums[0] + sums[1];
    float4 sum = 0;
    for (int i = 0; i < slices / 4; i++)
        sum += ((local const float4 *)sums)[i];
    return sum4(sum);
}

/* The numbers of WEIGHTS, NORMED_INPUT and FINISH come in two vectors, since every argument costs the host
 * time at every launch. For experts, `routes` has each token's expert, whose matrix is `expert_panels` long,
 * and `sharing` tokens in a row read the same input. */
KERNEL(LANES)
gemv(global const uint4 *restrict weights, global float *out, global const float *factor,
     global const float *restrict bias, int16 parts, int16 more, int tile_shift,
#if TOKENS > 1
     STEP, STAGED_INPUT
#else
     global const float *x, global const float *restrict norm, global const int *routes, local uint4 *rounded
#endif
) {
    LOCAL_FLOATS(partial, TOKENS * LANES * 3 / 2);
    int4 part_panel = parts.s0123;
    const int4 part_unit = parts.s4567, part_form = parts.s89ab, part_rows = parts.scdef,
               part_column = more.s0123;
    const int2 x_at = more.s45, out_at = more.s67, factor_at = more.s89;
    const float eps = as_float(more.sa), softcap = as_float(more.sb);
    int cols = more.sc, finish = more.sd, expert_panels = more.se, sharing = more.sf;
#ifdef FITTED
    /* A launch lasts microseconds, so each instruction that the shape makes needless is felt. */
    cols = COLS;
    tile_shift = TILE_SHIFT;
    finish = FINISH_FLAGS;
    part_panel = (int4)(0, PARTS > 1 ? part_panel.y : INT_MAX, PARTS > 2 ? part_panel.z : INT_MAX,
                        PARTS > 3 ? part_panel.w : INT_MAX);
    expert_panels = ROUTED ? expert_panels : 0;
    sharing = ROUTED ? sharing : 1;
    const bool normed = NORMED;
#elif TOKENS == 1
    const bool normed = eps >= 0;
#endif
    const int token = GROUP(0) * TOKENS, rows = TILE_ROWS << tile_shift, first_row = GROUP(1) * rows;
    const int slices = LANES / TILE_ROWS >> tile_shift;
    const int row = (uint)LANE / TILE_ROWS / slices * TILE_ROWS + LANE % TILE_ROWS;
    const lane_work w = {first_row % PANEL_ROWS + row, LANE / TILE_ROWS & (slices - 1), slices,
                         (cols + BLOCK_COLS - 1) / BLOCK_COLS};
    const int index = first_row / PANEL_ROWS, form = OF_PART(part_form, index);
#if TOKENS > 1
    const int skip = 0, tokens = min(TOKENS, STEP_ROWS - token);
#else
    const int skip = expert_panels ? routes[token] * expert_panels : 0, tokens = 1;
#endif
#define FIND_PANEL(form) PANEL_AT(index, skip, form, w.blocks *PANEL_ROWS)
#define FETCH_AHEAD(form) fetch_ahead(form, panel, w, ahead)
#define MULTIPLY(form) multiply(form, panel, w, ahead, SOURCE_ARGS, sums)
    global const uint4 *restrict panel = WITH_FORM(FIND_PANEL);
    packed_block ahead[AHEAD];
#if INT8
    WITH_FORM(FETCH_AHEAD);
#endif

    /* Lane i finishes sum i of the group's TOKENS * rows, and fetches what it needs for that now. */
    const int own_token = token + (LANE >> 3 >> tile_shift), own_row = first_row + (LANE & (rows - 1));
    const int in_part = own_row - OF_PART(part_panel, index) * PANEL_ROWS;
    const int output = finish & FINISH_GATED ? in_part / TILE_ROWS * 4 + in_part % 4 : in_part;
    const bool finishes =
        LANE < tokens * rows && output < OF_PART(part_rows, index) && !(finish & FINISH_GATED && LANE & 4);
    const int column = OF_PART(part_column, index) + output;
    float own_bias = 0, up_bias = 0, other = 0;
    if (finishes && finish & FINISH_BIAS) {
        own_bias = bias[own_row];
        up_bias = finish & FINISH_GATED ? bias[own_row + 4] : 0;
    }
    if (finishes && finish & (FINISH_ACCUMULATE | FINISH_FACTOR))
        other = (finish & FINISH_FACTOR ? ROW(factor, own_token) : ROW(out, own_token))[column];

#if TOKENS == 1
    LOCAL_FLOATS(squares, LANES + 16);
    global const float *input = ROW(x, sharing > 1 ? token / sharing : token);
    squares[16 + LANE] = read_input(input, norm, normed, cols, rounded);
    SYNC();
    if (normed && LANE >= LANES - 16)
        squares[LANE % 16] = add_slices(squares + 16 + LANE % 16 * (LANES / 16), LANES / 16);
#endif
    float sums[TOKENS];
    UNROLL
    for (int t = 0; t < TOKENS; t++)
        sums[t] = 0;
    WITH_FORM(MULTIPLY);
    UNROLL
    for (int t = 0; t < TOKENS; t++)
        PARTIAL(t * rows + row)[w.first] = sums[t];
    SYNC();

    if (!finishes)
        return;
#if TOKENS == 1
    const float gain = normed ? rsqrt(sum16(squares) / cols + eps) : 1;
#else
    const float gain = 1;
#endif
    float y = gain * add_slices(PARTIAL(LANE), slices) + own_bias;
    if (finish & FINISH_GATED)
        other = gain * add_slices(PARTIAL(LANE + 4), slices) + up_bias;
    if (finish & (FINISH_GATED | FINISH_FACTOR))
        y = ACTIVATE(y, finish) * other;
    if (finish & FINISH_CAPPED)
        y = softcap * tanh(y / softcap);
    ROW(out, own_token)[column] = finish & FINISH_ACCUMULATE ? other + y : y;
}
