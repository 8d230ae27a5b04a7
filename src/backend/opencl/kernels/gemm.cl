/* Products with many tokens. Lanes are tokens, so that all the lanes of a wave want the same weight: the
 * group unpacks weights into local memory once, and each read of it is a broadcast.
 *
 * A lane sums TOKENS tokens, WIDTH apart, by ROWS rows. A group is WIDTH lanes, times ROW_WAVES that take
 * different rows, times K_WAVES that take different blocks and add their sums at the end. */

#define LANES (WIDTH * ROW_WAVES * K_WAVES)
#define GROUP_ROWS (ROWS * ROW_WAVES)
#define DEPTH (LANES / GROUP_ROWS) /* blocks in local memory at a time: a lane unpacks one cell */
#define CELL_UNITS (INT8 ? 3 : 8)
#define SHARED(unit, cell) shared[(unit) * LANES + (cell)]

/* Vendor attributes go only with the vendor's dot, so that the other variants build if they do not. Left to
 * itself, an Adreno may run 64 tokens on half of a wave of 128. */
#if DOT == DOT_QCOM && defined(cl_qcom_reqd_sub_group_size) && WIDTH == 64
#pragma OPENCL EXTENSION cl_qcom_reqd_sub_group_size : enable
#define WAVE __attribute__((qcom_reqd_sub_group_size("half")))
#else
#define WAVE
#endif
/* Asks the 800 series for the local memory that broadcasts fastest. */
#ifdef LOCAL_CONTROL
#pragma OPENCL EXTENSION cl_qcom_local_memory_control : enable
#define BROADCAST __attribute__((qcom_local_memory_control(0)))
#else
#define BROADCAST
#endif

#if INT8
INLINE void multiply(int form, local const uint4 *shared, int cell, STAGED_INPUT, int block, int token,
                     float sums[TOKENS][ROWS]) {
    uint4 x0[TOKENS], x1[TOKENS];
    float scale[TOKENS];
    float2 total[TOKENS];
    int2 start[TOKENS]; /* takes the codes' zero out of the integer sums for nothing */
    UNROLL
    for (int t = 0; t < TOKENS; t++) {
        x0[t] = STAGED(block, 0, token + t * WIDTH);
        x1[t] = STAGED(block, 1, token + t * WIDTH);
        const float4 meta = as_float4(STAGED(block, 2, token + t * WIDTH));
        const float2 sum = form & FORM_HALVES ? meta.yw : (float2)(meta.y + meta.w, 0);
        scale[t] = meta.x;
        total[t] = sum * meta.x;
        start[t] = (int2)((int)sum.x, (int)sum.y) * -zero_of(form);
    }
    UNROLL
    for (int r = 0; r < ROWS; r++) {
        const uint4 codes0 = SHARED(0, cell + r), codes1 = SHARED(1, cell + r);
        const float4 w = as_float4(SHARED(2, cell + r)); /* scale and min of each half */
        UNROLL
        for (int t = 0; t < TOKENS; t++) {
            const int dot0 = byte_dot16(codes0, x0[t], start[t].x);
            if (form & FORM_HALVES)
                sums[t][r] +=
                    scale[t] * (w.x * (float)dot0 + w.z * (float)byte_dot16(codes1, x1[t], start[t].y));
            else
                sums[t][r] += scale[t] * w.x * (float)byte_dot16(codes1, x1[t], dot0);
            if (form & FORM_MIN)
                sums[t][r] -= w.y * total[t].x;
            if (form & FORM_MIN && form & FORM_HALVES)
                sums[t][r] -= w.w * total[t].y;
        }
    }
}
#else
INLINE void multiply(int form, local const uint4 *shared, int cell, STAGED_INPUT, int block, int token,
                     float sums[TOKENS][ROWS]) {
    for (int i = 0; i < 8; i++) {
        float4 x[TOKENS];
        UNROLL
        for (int t = 0; t < TOKENS; t++)
            x[t] = as_float4(STAGED(block, i, token + t * WIDTH));
        UNROLL
        for (int r = 0; r < ROWS; r++) {
            const float4 w = as_float4(SHARED(i, cell + r));
            UNROLL
            for (int t = 0; t < TOKENS; t++)
                sums[t][r] = add_dot4(sums[t][r], w, x[t]);
        }
    }
}
#endif

/* Takes the panels from `first_panel` on, which have one form. */
WAVE UNPAIRED KERNEL(LANES) gemm(WEIGHTS, FINISH, int first_panel, STEP, STAGED_INPUT) {
    local uint4 shared[CELL_UNITS * LANES] BROADCAST;
    const int token = GROUP(0) * (WIDTH * TOKENS) + LANE % WIDTH;
    const int wave_row = LANE / WIDTH % ROW_WAVES * ROWS, k_wave = LANE / (WIDTH * ROW_WAVES);
    const int first_row = first_panel * PANEL_ROWS + GROUP(1) * GROUP_ROWS, index = first_row / PANEL_ROWS;
    const int blocks = (cols + BLOCK_COLS - 1) / BLOCK_COLS, cells = blocks * PANEL_ROWS;
#ifdef FORM
    const int form = FORM;
#else
    const int form = OF_PART(part_form, index);
#endif
    global const uint4 *restrict panel = PANEL_AT(index, 0, form, cells);
#define OWN_CELL(first) \
    cell_of(first_row % PANEL_ROWS + LANE % GROUP_ROWS, min((first) + LANE / GROUP_ROWS, blocks - 1), blocks)

    float sums[TOKENS][ROWS];
    UNROLL
    for (int i = 0; i < TOKENS * ROWS; i++)
        sums[i / ROWS][i % ROWS] = 0;
#if INT8
    packed_block ahead = fetch_block(form, panel, cells, OWN_CELL(0));
#endif
    for (int first = 0; first < blocks; first += DEPTH) {
#if INT8
        const byte_block b = unpack_block(form, ahead);
        ahead = fetch_block(form, panel, cells, OWN_CELL(first + DEPTH));
        SHARED(0, LANE) = b.codes0;
        SHARED(1, LANE) = b.codes1;
        SHARED(2, LANE) = as_uint4((float4)(b.scale.x, b.min.x, b.scale.y, b.min.y));
#else
        float4 w[8];
        decode_block(form, panel, cells, OWN_CELL(first), w);
        UNROLL
        for (int i = 0; i < 8; i++)
            SHARED(i, LANE) = as_uint4(w[i]);
#endif
        SYNC();
        for (int i = k_wave; i < min(DEPTH, blocks - first); i += K_WAVES)
            multiply(form, shared, i * GROUP_ROWS + wave_row, staged, pitch, first + i, token, sums);
        SYNC();
    }

    float8 tiles[TOKENS * ROWS / TILE_ROWS];
    UNROLL
    for (int i = 0; i < TOKENS * ROWS / TILE_ROWS; i++) {
        const float *s = &sums[i / (ROWS / TILE_ROWS)][i % (ROWS / TILE_ROWS) * TILE_ROWS];
        tiles[i] = (float8)(s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7]);
    }
    ROLLED
    for (int i = 0; i < TOKENS * ROWS / TILE_ROWS; i++) {
        float8 y = pick_tile(tiles, TOKENS * ROWS / TILE_ROWS, i);
#if K_WAVES > 1
        SHARED(0, LANE) = as_uint4(y.lo);
        SHARED(1, LANE) = as_uint4(y.hi);
        SYNC();
        if (k_wave == 0)
            for (int other = LANE + WIDTH * ROW_WAVES; other < LANES; other += WIDTH * ROW_WAVES)
                y += (float8)(as_float4(SHARED(0, other)), as_float4(SHARED(1, other)));
        SYNC();
#endif
        const int own_token = token + i / (ROWS / TILE_ROWS) * WIDTH;
        if (k_wave == 0 && own_token < STEP_ROWS)
            finish_tile(y, own_token, first_row + wave_row + i % (ROWS / TILE_ROWS) * TILE_ROWS, part_panel,
                        part_rows, part_column, FINISH_ARGS);
    }
}
