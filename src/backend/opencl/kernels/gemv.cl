/* Products with one token or a few, which are bound by reading the weights.
 *
 * A group takes `tiles` tiles of 8 rows, and its remaining lanes divide the columns, so that a narrow matrix
 * still fills the device. A lane takes ROWS rows, which share its reads of the input: one, a pair, or the
 * same pair of two tiles. It keeps AHEAD blocks of each in flight.
 *
 * With TOKENS at 1 a group reads its input as it stands: the norm's gain is applied to the sums, and under
 * INT8 the group rounds CHUNK blocks at a time to bytes in local memory, the first of them while its first
 * weights arrive. With more TOKENS, the input is staged. Without CHUNKED, one is enough. A FITTED program
 * serves one shape. */

#define TILE_LANES (ROWS > 1 ? TILE_ROWS / 2 : TILE_ROWS)
#define LANE_TILES (ROWS > 2 ? ROWS / 2 : 1)

#if TOKENS > 1
#define SOURCE STAGED_INPUT
#define SOURCE_ARGS staged
#define BYTES(block, row, t) STAGED(STAGED_AT(GROUP(0), block, TOKENS) + ((row) * TOKENS + (t)))
#elif INT8
#define SOURCE local const uint4 *rounded
#define SOURCE_ARGS rounded
#define BYTES(block, row, t) rounded[3 * ((block) - w.begin) + (row)]
#else
#define SOURCE global const float *input, global const float *restrict norm, bool normed, int cols
#define SOURCE_ARGS input, norm, normed, cols
#endif

/* A lane's first row in its panel, and its blocks: begin + slice, then every `slices` until `end`. */
typedef struct {
    int row, slice, slices, begin, end;
    int tokens;
} lane_work;

#if INT8
INLINE void multiply_block(int form, const byte_block *b, int blocks, lane_work w, int block, SOURCE,
                           float sums[TOKENS][ROWS]) {
    UNROLL
    for (int t = 0; t < TOKENS; t++) {
        const uint4 x0 = BYTES(block, 0, t), x1 = BYTES(block, 1, t);
        const float4 meta = as_float4(BYTES(block, 2, t));
        const float2 totals = meta.xz * meta.yw, zeros = totals * (float)-zero_of(form);
        const float total = totals.x + meta.z * meta.w, zero = total * (float)-zero_of(form);
        UNROLL
        for (int r = 0; r < ROWS; r++) {
            const float dot0 = (float)byte_dot16(b[r].codes0, x0, 0),
                        dot1 = (float)byte_dot16(b[r].codes1, x1, 0);
            float sum = sums[t][r];
            if (form & FORM_HALVES && form & FORM_MIN)
                sum = sum + b[r].scale.x * (dot0 * meta.x) + b[r].scale.y * (dot1 * meta.z) -
                      b[r].min.x * totals.x - b[r].min.y * totals.y;
            else if (form & FORM_HALVES)
                sum =
                    sum + b[r].scale.x * (dot0 * meta.x + zeros.x) + b[r].scale.y * (dot1 * meta.z + zeros.y);
            else if (form & FORM_MIN)
                sum = sum + b[r].scale.x * (dot0 * meta.x + dot1 * meta.z) - b[r].min.x * total;
            else
                sum += b[r].scale.x * (zero + dot0 * meta.x + dot1 * meta.z);
            sums[t][r] = sum;
        }
    }
}

#if AHEAD == 1 && !defined(FITTED)
/* The loop has no branch: past its end, a lane fetches the last block again. */
INLINE void fetch_ahead(int form, PANEL, lane_work w, packed_block ahead[AHEAD][ROWS]) {
    fetch_rows(form, PANEL_ARGS, w.row, min(w.slice, blocks - 1), ahead[0]);
}

INLINE void multiply(int form, PANEL, lane_work w, packed_block ahead[AHEAD][ROWS], SOURCE,
                     float sums[TOKENS][ROWS]) {
    ROLLED
    for (int block = w.begin + w.slice; block < w.end; block += w.slices) {
        byte_block b[ROWS];
        unpack_rows(form, ahead[0], w.row, b);
        fetch_rows(form, PANEL_ARGS, w.row, min(block + w.slices, blocks - 1), ahead[0]);
        multiply_block(form, b, blocks, w, block, SOURCE_ARGS, sums);
    }
}
#else
/* Whether this lane has a block among the `slices` from `start`; all but the last test fold in a fitted
 * kernel. */
#define HAS_BLOCK(start) ((start) + w.slices <= blocks || ((start) < blocks && (start) + w.slice < blocks))

INLINE void fetch_ahead(int form, PANEL, lane_work w, packed_block ahead[AHEAD][ROWS]) {
    UNROLL
    for (int i = 0; i < AHEAD; i++)
        if (HAS_BLOCK(i * w.slices))
            fetch_rows(form, PANEL_ARGS, w.row, w.slice + i * w.slices, ahead[i]);
}

INLINE void multiply(int form, PANEL, lane_work w, packed_block ahead[AHEAD][ROWS], SOURCE,
                     float sums[TOKENS][ROWS]) {
    UNROLL_FITTED
    for (int first = w.begin; first < w.end; first += AHEAD * w.slices) {
        UNROLL
        for (int i = 0; i < AHEAD; i++) {
            const int start = first + i * w.slices, block = start + w.slice;
            if (HAS_BLOCK(start)) {
                byte_block b[ROWS];
                unpack_rows(form, ahead[i], w.row, b);
                if (HAS_BLOCK(start + AHEAD * w.slices))
                    fetch_rows(form, PANEL_ARGS, w.row, block + AHEAD * w.slices, ahead[i]);
                multiply_block(form, b, blocks, w, block, SOURCE_ARGS, sums);
            }
        }
    }
}
#endif
#else
INLINE void multiply(int form, PANEL, lane_work w, packed_block ahead[AHEAD][ROWS], SOURCE,
                     float sums[TOKENS][ROWS]) {
    for (int block = w.begin + w.slice; block < w.end; block += w.slices) {
        float4 weight[8];
        decode_block(form, PANEL_ARGS, w.row, block, weight);
#if TOKENS > 1
        /* The branch also keeps a compiler from fetching all the tokens at once, which spills. */
        UNROLL
        for (int t = 0; t < TOKENS; t++) {
            if (t < w.tokens) {
                UNROLL
                for (int i = 0; i < 8; i++)
                    sums[t][0] = add_dot4(sums[t][0], weight[i], as_float4(BYTES(block, i, t)));
            }
        }
#else
        UNROLL
        for (int i = 0; i < 8; i++) {
            const int k = block * BLOCK_COLS + 4 * i;
            const float4 v = input4(input, k, cols);
            sums[0][0] = add_dot4(sums[0][0], weight[i], normed ? v * LOAD4(norm + k) : v);
        }
#endif
    }
}
#endif

/* Under POST_NORM the input is yet to be written. Every group works it out from the norm before the product,
 * and the first stores it. */
#ifdef POST_NORM
#define RAW_INPUT                                                              \
    global float *input, global const float *branch, global const float *base, \
        global const float *restrict post_weight, float2 gains
#define RAW_INPUT_ARGS input, branch + post.x, base + post.y, post_weight, gains

/* Of the base and of the branch. `post` is their offsets, then the bits of eps and of the scale. */
INLINE float2 post_gains(global const float *branch, int4 post, int cols, local float *shared) {
    float squares = 0;
    UNROLL_FITTED
    for (int first = 0; first < cols; first += 4 * LANES) {
        const float4 v = first + 4 * LANE < cols ? LOAD4(branch + (post.x + first + 4 * LANE)) : (float4)0;
        squares = add_dot4(squares, v, v);
    }
    return as_float(post.w) * (float2)(1, rsqrt(group_sum(squares, shared, LANES) / cols + as_float(post.z)));
}
#else
#define RAW_INPUT global float *input
#define RAW_INPUT_ARGS input
#endif

/* Reads the columns from `begin` to `end`, and returns this lane's share of their sum of squares. */
INLINE float read_input(RAW_INPUT, global const float *restrict norm, bool normed, int begin, int end,
                        local uint4 *rounded) {
    float squares = 0;
    UNROLL_FITTED
    for (int first = begin; first < (INT8 || normed ? end : 0); first += 16 * LANES) {
        const int k = first + 16 * LANE;
        if (first + 16 * LANES > end && k >= end)
            break;
        float4 v[4];
#ifdef POST_NORM
        UNROLL
        for (int i = 0; i < 4; i++)
            v[i] = gains.x * LOAD4(base + k + 4 * i) +
                   gains.y * LOAD4(post_weight + k + 4 * i) * LOAD4(branch + k + 4 * i);
        if (GROUP(1) == 0) {
            UNROLL
            for (int i = 0; i < 4; i++)
                STORE4(input + k + 4 * i, v[i]);
        }
#else
        UNROLL
        for (int i = 0; i < 4; i++)
            v[i] = INT8 ? LOAD4(input + k + 4 * i) : input4(input, k + 4 * i, end);
#endif
        if (normed) {
            UNROLL
            for (int i = 0; i < 4; i++) {
                squares = add_dot4(squares, v[i], v[i]);
                v[i] *= LOAD4(norm + k + 4 * i);
            }
        }
#if INT8
        float2 meta;
        const int block = (uint)(k - begin) / BLOCK_COLS, side = k >> 4 & 1;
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

/* A row's slices leave their sums side by side from PARTIAL(row). Where local memory is not short, rows are
 * padded by a bank. */
#define PADDED (ROWS == 1)
#define PARTIAL(row) (partial + (row) * (slices + (PADDED && slices > 4 ? 4 : 0)))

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
     global float *x, global const float *restrict norm, global const int *routes
#endif
#ifdef POST_NORM
     ,
     global const float *branch, global const float *base, global const float *restrict post_weight, int4 post
#endif
#ifdef WEIGHT_IMAGE
     ,
     read_only image1d_buffer_t image
#endif
) {
    LOCAL_FLOATS(partial, TOKENS * ROWS * LANES * (PADDED ? 3 : 2) / 2);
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
    const int slices = LANES * ROWS / TILE_ROWS >> tile_shift, blocks = (cols + BLOCK_COLS - 1) / BLOCK_COLS;
    const int tile = (LANE / TILE_LANES << tile_shift) / (LANES * ROWS / TILE_ROWS) * LANE_TILES;
    const int row = tile * TILE_ROWS + LANE % TILE_LANES * (TILE_ROWS / TILE_LANES);
    const int index = first_row / PANEL_ROWS, form = OF_PART(part_form, index);
#if TOKENS > 1
    const int skip = 0, tokens = min(TOKENS, STEP_ROWS - token);
#else
    const int skip = expert_panels ? routes[token] * expert_panels : 0, tokens = 1;
#endif
    lane_work w = {first_row % PANEL_ROWS + row, LANE / TILE_LANES & (slices - 1), slices, 0, blocks, tokens};
#define FIND_PANEL(form) PANEL_UNIT(index, skip, form, blocks)
#define FETCH_AHEAD(form) fetch_ahead(form, PANEL_ARGS, w, ahead)
#define MULTIPLY(form) multiply(form, PANEL_ARGS, w, ahead, SOURCE_ARGS, sums)
    const int unit = WITH_FORM(FIND_PANEL);
    packed_block ahead[AHEAD][ROWS];
#if INT8
    WITH_FORM(FETCH_AHEAD);
#endif

    /* Lane i finishes sums i, i + LANES, ... of the group's TOKENS * rows, and fetches for the first now. */
    int own_token = LANE >> 3 >> tile_shift;
    const int own_row = first_row + (LANE & (rows - 1));
    const int in_part = own_row - OF_PART(part_panel, index) * PANEL_ROWS;
    const int output = finish & FINISH_GATED ? in_part / TILE_ROWS * 4 + in_part % 4 : in_part;
    const bool finishes =
        own_token < tokens && output < OF_PART(part_rows, index) && !(finish & FINISH_GATED && LANE & 4);
    const int column = OF_PART(part_column, index) + output;
#define OTHER (finish & FINISH_FACTOR ? ROW(factor, token + own_token) : ROW(out, token + own_token))[column]
    float own_bias = 0, up_bias = 0, other = 1;
    if (finishes && finish & FINISH_BIAS) {
        own_bias = bias[own_row];
        up_bias = finish & FINISH_GATED ? bias[own_row + 4] : 0;
    }
    if (finishes && finish & (FINISH_ACCUMULATE | FINISH_FACTOR))
        other = OTHER;

    float sums[TOKENS][ROWS];
    UNROLL
    for (int i = 0; i < TOKENS * ROWS; i++)
        sums[i / ROWS][i % ROWS] = 0;
#if TOKENS == 1
    local uint4 rounded[INT8 ? 3 * CHUNK : 1];
    LOCAL_FLOATS(squares, LANES + 16);
    global float *input = ROW(x, sharing > 1 ? token / sharing : token);
#ifdef POST_NORM
    const float2 gains = post_gains(branch, post, cols, squares);
#endif
    float square = 0;
    do {
        if (w.begin > 0)
            SYNC();
        w.end = CHUNKED ? min(w.begin + CHUNK, blocks) : blocks;
        square += read_input(RAW_INPUT_ARGS, norm, normed, w.begin * BLOCK_COLS,
                             CHUNKED ? w.end * BLOCK_COLS : cols, rounded);
        squares[16 + LANE] = square;
        SYNC();
        if (normed && LANE >= LANES - 16)
            squares[LANE % 16] = add_slices(squares + 16 + LANE % 16 * (LANES / 16), LANES / 16);
        WITH_FORM(MULTIPLY);
        w.begin = w.end;
    } while (CHUNKED && w.begin < blocks);
#else
    WITH_FORM(MULTIPLY);
#endif
    UNROLL
    for (int i = 0; i < TOKENS * ROWS; i++)
        PARTIAL(i / ROWS * rows + OWN_ROW(row, i % ROWS))[w.slice] = sums[i / ROWS][i % ROWS];
    SYNC();

    if (!finishes)
        return;
#if TOKENS == 1
    const float gain = normed ? rsqrt(sum16(squares) / cols + eps) : 1;
#else
    const float gain = 1;
#endif
    for (int sum = LANE;; sum += LANES) {
        float y = gain * add_slices(PARTIAL(sum), slices) + own_bias;
        if (finish & FINISH_GATED)
            other = gain * add_slices(PARTIAL(sum + 4), slices) + up_bias;
        if (finish & (FINISH_GATED | FINISH_FACTOR | FINISH_UNGATED))
            y = ACTIVATE(y, finish) * other;
        if (finish & FINISH_CAPPED)
            y = softcap * tanh(y / softcap);
        ROW(out, token + own_token)[column] = finish & FINISH_ACCUMULATE ? other + y : y;
        own_token += LANES >> 3 >> tile_shift;
        if (TOKENS * PANEL_ROWS <= LANES || own_token >= tokens)
            return;
        if (finish & (FINISH_ACCUMULATE | FINISH_FACTOR))
            other = OTHER;
    }
}
