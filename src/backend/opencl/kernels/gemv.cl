/* Products with one token or a few, which are bound by reading the weights.
 *
 * A group takes `tiles` tiles of 8 rows, and its remaining lanes divide the columns, so that a narrow matrix
 * still fills the device. With TOKENS at 1 it reads its input as it stands: the norm's gain is applied to the
 * sums, and under INT8 each group rounds the input to bytes in local memory while its first weights arrive.
 * With more TOKENS, the input is staged. A lane keeps AHEAD blocks of weights in flight. */

#if TOKENS > 1
#define SOURCE STAGED_INPUT, int token
#define SOURCE_ARGS staged, pitch, token
#define BYTES(block, row, t) STAGED(block, row, token + (t))
#elif INT8
#define SOURCE local const uint4 *rounded
#define SOURCE_ARGS rounded
#define BYTES(block, row, t) rounded[3 * (block) + (row)]
#else
#define SOURCE global const float *input, global const float *restrict norm, float eps, int cols
#define SOURCE_ARGS input, norm, eps, cols
#endif

/* The blocks that a lane takes: first, first + stride, ... of one row of a panel. */
typedef struct {
    int row, first, stride, blocks;
} lane_work;

#if INT8
INLINE void fetch_ahead(int form, global const uint4 *restrict panel, lane_work w, int block,
                        packed_block *p) {
    UNROLL for (int i = 0; i < AHEAD; i++) if (block + i * w.stride < w.blocks) p[i] =
        fetch_block(form, panel, w.blocks * PANEL_ROWS, cell_of(w.row, block + i * w.stride, w.blocks));
}

INLINE void multiply(int form, global const uint4 *restrict panel, lane_work w, packed_block *ahead, SOURCE,
                     float *sums) {
    for (int first = w.first; first < w.blocks; first += AHEAD * w.stride) {
        UNROLL for (int i = 0; i < AHEAD; i++) {
            const int block = first + i * w.stride, next = block + AHEAD * w.stride;
            if (block < w.blocks) {
                const byte_block b = unpack_block(form, ahead[i]);
                if (next < w.blocks)
                    ahead[i] =
                        fetch_block(form, panel, w.blocks * PANEL_ROWS, cell_of(w.row, next, w.blocks));
                const float2 offset = form & FORM_MIN ? b.min : b.scale * (float)zero_of(form);
                UNROLL for (int t = 0; t < TOKENS; t++) {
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
        UNROLL for (int i = 0; i < 8; i++) {
#if TOKENS > 1
            UNROLL for (int t = 0; t < TOKENS; t++) sums[t] =
                add_dot4(sums[t], weight[i], as_float4(BYTES(block, i, t)));
#else
            const int k = block * BLOCK_COLS + 4 * i;
            const float4 v = input4(input, k, cols);
            sums[0] = add_dot4(sums[0], weight[i], eps >= 0 ? v * LOAD4(norm + k) : v);
#endif
        }
    }
}
#endif

/* Returns this lane's share of the input's sum of squares. */
INLINE float read_input(global const float *input, global const float *restrict norm, float eps, int cols,
                        local uint4 *rounded) {
    float squares = 0;
    for (int k = 16 * LANE; k < (INT8 || eps >= 0 ? cols : 0); k += 16 * LANES) {
        float4 v[4];
        UNROLL for (int i = 0; i < 4; i++) v[i] =
            INT8 ? LOAD4(input + k + 4 * i) : input4(input, k + 4 * i, cols);
        if (eps >= 0) {
            UNROLL for (int i = 0; i < 4; i++) {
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
#define WITH_FORM(function, ...) function(form, __VA_ARGS__)
#else
#define WITH_FORM(function, ...) \
    (FORM == OTHER_FORM || form == FORM ? function(FORM, __VA_ARGS__) : function(OTHER_FORM, __VA_ARGS__))
#endif

/* For experts, `routes` has each token's expert, whose matrix is `expert_panels` long, and `sharing` tokens
 * in a row read the same input. */
KERNEL(LANES)
gemv(WEIGHTS, FINISH, int tile_shift,
#if TOKENS > 1
     STEP, STAGED_INPUT
#else
     NORMED_INPUT, global const int *routes, int expert_panels, int sharing, local uint4 *rounded
#endif
) {
    LOCAL_FLOATS(partial, TOKENS * LANES);
    LOCAL_FLOATS(total, TOKENS * PANEL_ROWS);
    const int token = GROUP(0) * TOKENS, rows = TILE_ROWS << tile_shift, first_row = GROUP(1) * rows;
    const int slices = LANES / TILE_ROWS >> tile_shift,
              tile = (LANE / TILE_ROWS << tile_shift) / (LANES / TILE_ROWS);
    const lane_work w = {first_row % PANEL_ROWS + tile * TILE_ROWS + LANE % TILE_ROWS,
                         LANE / TILE_ROWS & (slices - 1), slices, (cols + BLOCK_COLS - 1) / BLOCK_COLS};
    const int index = first_row / PANEL_ROWS, form = OF_PART(part_form, index);
#if TOKENS > 1
    const int skip = 0, tokens = min(TOKENS, STEP_ROWS - token);
#else
    const int skip = expert_panels ? routes[token] * expert_panels : 0, tokens = 1;
#endif
#define FIND_PANEL(form, cells) PANEL_AT(index, skip, form, cells)
    global const uint4 *restrict panel = WITH_FORM(FIND_PANEL, w.blocks * PANEL_ROWS);

    packed_block ahead[AHEAD];
#if INT8
    WITH_FORM(fetch_ahead, panel, w, w.first, ahead);
#endif
#if TOKENS == 1
    LOCAL_FLOATS(squares, LANES + 16);
    global const float *input = ROW(x, sharing > 1 ? token / sharing : token);
    squares[16 + LANE] = read_input(input, norm, eps, cols, rounded);
    SYNC();
#endif
    float sums[TOKENS];
    UNROLL for (int t = 0; t < TOKENS; t++) sums[t] = 0;
    WITH_FORM(multiply, panel, w, ahead, SOURCE_ARGS, sums);
    UNROLL for (int t = 0; t < TOKENS; t++) partial[t * LANES + LANE] = sums[t];
    SYNC();

    for (int i = LANE; i < TOKENS * rows; i += LANES) {
        local const float *from = partial + (i / TILE_ROWS * slices * TILE_ROWS + i % TILE_ROWS);
        float2 sum = 0;
        for (int s = 0; s < slices; s += 2)
            sum += (float2)(from[s * TILE_ROWS], from[(s + 1) * TILE_ROWS]);
        total[i] = sum.x + sum.y;
    }
#if TOKENS == 1
    if (eps >= 0 && LANE >= LANES - 16) {
        float sum = 0;
        UNROLL for (int i = 0; i < LANES; i += 16) sum += squares[16 + i + LANE % 16];
        squares[LANE % 16] = sum;
    }
#endif
    SYNC();

    if (LANE < tokens << tile_shift) {
        float8 y =
            (float8)(((local const float4 *)total)[2 * LANE], ((local const float4 *)total)[2 * LANE + 1]);
#if TOKENS == 1
        if (eps >= 0)
            y *= rsqrt(sum16(squares) / cols + eps);
#endif
        finish_tile(y, token + (LANE >> tile_shift), first_row + (LANE * TILE_ROWS & (rows - 1)), part_panel,
                    part_rows, part_column, FINISH_ARGS);
    }
}
