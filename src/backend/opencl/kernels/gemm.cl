/* Products with many tokens. Lanes are tokens, so that all the lanes of a wave want the same weight: the
 * group unpacks weights into local memory once, and each read of it is a broadcast.
 *
 * A lane sums TOKENS tokens, WIDTH apart, by ROWS rows. A group is WIDTH lanes, times ROW_WAVES that take
 * different rows, times K_WAVES that take different blocks and add their sums at the end. */

#define LANES (WIDTH * ROW_WAVES * K_WAVES)
#define GROUP_ROWS (ROWS * ROW_WAVES)
#define DEPTH (LANES / GROUP_ROWS)        /* blocks in local memory at a time: a lane unpacks one cell */
#define TILES (TOKENS * ROWS / TILE_ROWS) /* of a lane */
#define PITCH (WIDTH * TOKENS)
#if K_WAVES > 1 && 2 * TILES > STAGED_ROWS
#define SHARED_ROWS (2 * TILES)
#else
#define SHARED_ROWS STAGED_ROWS
#endif
#define SHARED(unit, cell) shared[(unit) * LANES + (cell)]
/* After the codes come four planes of floats: the first half's scale and negated min, and the second's. */
#define FACTOR(plane, cell) ((local float *)shared)[(8 + (plane)) * LANES + (cell)]

#if INT8
/* One block of a lane's tokens. */
typedef struct {
    uint4 rows[TOKENS][3];
} inputs;

INLINE inputs fetch_inputs(STAGED_INPUT, int blocks, int block) {
    const int at = STAGED_AT(GROUP(0), min(block, blocks - 1), PITCH) + LANE % WIDTH;
    inputs in;
    UNROLL
    for (int i = 0; i < 3 * TOKENS; i++)
        in.rows[i / 3][i % 3] = STAGED(at + i % 3 * PITCH + i / 3 * WIDTH);
    return in;
}

INLINE void multiply(int form, local const uint4 *shared, int cell, inputs in,
                     float4 sums[TOKENS][ROWS / 4]) {
    local const float4 *factors = (local const float4 *)&FACTOR(0, cell);
    shared += cell;
    float scale[TOKENS];
    float2 total[TOKENS];
    int2 start[TOKENS]; /* takes the codes' zero out of the integer sums for nothing */
    UNROLL
    for (int t = 0; t < TOKENS; t++) {
        const float4 meta = as_float4(in.rows[t][2]);
        const float2 sum = form & FORM_HALVES ? meta.yw : (float2)(meta.y + meta.w, 0);
        scale[t] = meta.x;
        total[t] = sum * meta.x;
        start[t] = (int2)((int)sum.x, (int)sum.y) * -zero_of(form) + SUM_START(form);
    }
    UNROLL
    for (int r = 0; r < ROWS / 4; r++) {
        int4 dots[TOKENS];
        UNROLL
        for (int h = 0; h < 2; h++) {
            const int first = 4 * r;
            const uint4 codes[4] = {SHARED(h, first), SHARED(h, first + 1), SHARED(h, first + 2),
                                    SHARED(h, first + 3)};
            const bool halves = form & FORM_HALVES;
            UNROLL
            for (int t = 0; t < TOKENS; t++) {
                const uint4 x[4] = {in.rows[t][h], in.rows[t][h], in.rows[t][h], in.rows[t][h]};
                dots[t] = four_byte_dots(codes, x,
                                         h == 0   ? (int4)start[t].x
                                         : halves ? (int4)start[t].y
                                                  : dots[t]);
            }
            if (h == 0 && !halves)
                continue;
            const int plane = halves ? 2 * h : 0;
            const float4 by = factors[plane * LANES / 4 + r],
                         min = form & FORM_MIN ? factors[(plane + 1) * LANES / 4 + r] : 0;
            UNROLL
            for (int t = 0; t < TOKENS; t++) {
                sums[t][r] += by * scale_sums(form, dots[t], (float4)scale[t]);
                if (form & FORM_MIN)
                    sums[t][r] += min * (plane ? total[t].y : total[t].x);
            }
        }
    }
}
#else
typedef global const uint4 *inputs;

INLINE inputs fetch_inputs(STAGED_INPUT, int blocks, int block) {
    return staged + (STAGED_AT(GROUP(0), block, PITCH) + LANE % WIDTH);
}

INLINE void multiply(int form, local const uint4 *shared, int cell, inputs in,
                     float4 sums[TOKENS][ROWS / 4]) {
    for (int i = 0; i < 8; i++) {
        float4 x[TOKENS];
        UNROLL
        for (int t = 0; t < TOKENS; t++)
            x[t] = as_float4(in[i * PITCH + t * WIDTH]);
        UNROLL
        for (int r = 0; r < ROWS / 4; r++) {
#define ADD_ROW(sum, j) add_dot4(sum, as_float4(SHARED(i, cell + 4 * r + (j))), x[t])
            UNROLL
            for (int t = 0; t < TOKENS; t++)
                sums[t][r] = (float4)(ADD_ROW(sums[t][r].x, 0), ADD_ROW(sums[t][r].y, 1),
                                      ADD_ROW(sums[t][r].z, 2), ADD_ROW(sums[t][r].w, 3));
        }
    }
}
#endif

/* Takes the panels from `first_panel` on, which have one form. */
WAVE UNPAIRED KERNEL(LANES) gemm(WEIGHTS, FINISH, int first_panel, STEP, STAGED_INPUT) {
    local uint4 shared[SHARED_ROWS * LANES] BROADCAST;
    const int token = GROUP(0) * PITCH + LANE % WIDTH;
    const int wave_row = LANE / WIDTH % ROW_WAVES * ROWS,
              k_wave = K_WAVES > 1 ? LANE / (WIDTH * ROW_WAVES) : 0;
    const int first_row = first_panel * PANEL_ROWS + GROUP(1) * GROUP_ROWS, index = first_row / PANEL_ROWS;
    const int blocks = (cols + BLOCK_COLS - 1) / BLOCK_COLS;
#ifdef FORM
    const int form = FORM;
#else
    const int form = OF_PART(part_form, index);
#endif
    const int unit = PANEL_UNIT(index, 0, form, blocks), row = first_row % PANEL_ROWS + LANE % GROUP_ROWS;
#define OWN_BLOCK(first) min((first) + LANE / GROUP_ROWS, blocks - 1)

    float4 sums[TOKENS][ROWS / 4];
    UNROLL
    for (int i = 0; i < TOKENS * ROWS / 4; i++)
        sums[i % TOKENS][i / TOKENS] = 0;
#if INT8
    packed_block ahead = fetch_block(form, PANEL_ARGS, row, OWN_BLOCK(0));
#if K_WAVES > 1
    inputs next = fetch_inputs(staged, blocks, k_wave);
#endif
#endif
    for (int first = 0; first < blocks; first += DEPTH) {
#if INT8
        const byte_block b = unpack_block(form, ahead, row);
        ahead = fetch_block(form, PANEL_ARGS, row, OWN_BLOCK(first + DEPTH));
        SHARED(0, LANE) = b.codes0;
        SHARED(1, LANE) = b.codes1;
        FACTOR(0, LANE) = b.scale.x;
        if (form & FORM_MIN)
            FACTOR(1, LANE) = -b.min.x;
        if (form & FORM_HALVES)
            FACTOR(2, LANE) = b.scale.y;
        if ((form & (FORM_MIN | FORM_HALVES)) == (FORM_MIN | FORM_HALVES))
            FACTOR(3, LANE) = -b.min.y;
#else
        float4 w[8];
        decode_block(form, PANEL_ARGS, row, OWN_BLOCK(first), w);
        UNROLL
        for (int i = 0; i < 8; i++)
            SHARED(i, LANE) = as_uint4(w[i]);
#endif
        SYNC();
#if INT8 && K_WAVES > 1
        /* A desktop GPU has the registers to fetch a block's inputs during the block before. */
        UNROLL
        for (int j = 0; j < DEPTH; j += K_WAVES) {
            const int i = j + k_wave;
            if (first + i >= blocks)
                break;
            const inputs in = next;
            next = fetch_inputs(staged, blocks, first + i + K_WAVES);
            multiply(form, shared, i * GROUP_ROWS + wave_row, in, sums);
        }
#else
        for (int i = k_wave; i < min(DEPTH, blocks - first); i += K_WAVES)
            multiply(form, shared, i * GROUP_ROWS + wave_row, fetch_inputs(staged, blocks, first + i), sums);
#endif
        SYNC();
    }

#define TILE_HALF(i, h) sums[(i) / (ROWS / TILE_ROWS)][(i) % (ROWS / TILE_ROWS) * 2 + (h)]
#if K_WAVES > 1
    /* Each wave adds up and finishes its share of the tiles. */
    UNROLL
    for (int i = 0; i < 2 * TILES; i++)
        SHARED(i, LANE) = as_uint4(TILE_HALF(i / 2, i % 2));
    SYNC();
#else
    float8 tiles[TILES];
    UNROLL
    for (int i = 0; i < TILES; i++)
        tiles[i] = (float8)(TILE_HALF(i, 0), TILE_HALF(i, 1));
#endif
    ROLLED
    for (int i = k_wave; i < TILES; i += K_WAVES) {
#if K_WAVES > 1
        float8 y = 0;
        UNROLL
        for (int wave = 0; wave < K_WAVES; wave++) {
            const int lane = wave * (LANES / K_WAVES) + LANE % (LANES / K_WAVES);
            y += (float8)(as_float4(SHARED(2 * i, lane)), as_float4(SHARED(2 * i + 1, lane)));
        }
#else
        const float8 y = pick_tile(tiles, TILES, i);
#endif
        const int own_token = token + i / (ROWS / TILE_ROWS) * WIDTH;
        if (own_token < STEP_ROWS)
            finish_tile(y, own_token, first_row + wave_row + i % (ROWS / TILE_ROWS) * TILE_ROWS, part_panel,
                        part_rows, part_column, FINISH_ARGS);
    }
}
