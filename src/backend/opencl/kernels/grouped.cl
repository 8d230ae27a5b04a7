/* Products of experts with many tokens. `group_routes` sorts the step's routes into tiles of up to TOKENS
 * that go to one expert, and a group of `grouped` multiplies one tile by LANES * ROWS of that expert's rows.
 *
 * An expert has too few tokens to fill a wave, so here lanes are rows. A lane unpacks its own into registers:
 * a pair, or the same pair of two tiles of rows. All lanes want the same input, which is a broadcast from
 * local memory, and a tile that is not full costs only the tokens that it has. */

#define LANES WIDTH
#define GROUP_ROWS (LANES * ROWS)
#define DEPTH (LANES / TOKENS) /* blocks in local memory at a time: a lane copies one block of one token */
#define ROUND (8 / ROWS)       /* tokens that are skipped, or finished, together */

#define RECORD(tile) (tiles + (tile) * ROUTE_TILE_WORDS(TOKENS))
#define EXPERT 0
#define COUNT 1
#define MEMBERS 2

/* A group takes an expert. The routes to lower experts tell it where its tiles begin, so groups need not
 * wait for each other; the tiles that this leaves over are empty. */
KERNEL(LANES) group_routes(STEP, int used, global const int *restrict routes, global int *tiles) {
    local int2 counts[LANES];
    const int expert = GROUP(0), all = STEP_ROWS * used;
    int lower = 0, own = 0;
    for (int i = LANE; i < all; i += LANES) {
        lower += routes[i] < expert;
        own += routes[i] == expert;
    }
    counts[LANE] = (int2)(lower, own);
    SYNC();
    int2 total = 0;
    int place = 0;
    for (int i = 0; i < LANES; i++) {
        total += counts[i];
        place += i < LANE ? counts[i].y : 0;
    }
    const int first = ROUTE_TILES(total.x, expert, TOKENS);
    for (int i = LANE; first + i < ROUTE_TILES(total.x + total.y, expert + 1, TOKENS); i += LANES) {
        RECORD(first + i)[EXPERT] = expert;
        RECORD(first + i)[COUNT] = clamp(total.y - i * TOKENS, 0, TOKENS);
    }
    for (int i = LANE; i < (own ? all : 0); i += LANES)
        if (routes[i] == expert) {
            RECORD(first + place / TOKENS)[MEMBERS + place % TOKENS] = i;
            place++;
        }
}

#define INPUT_UNIT(unit, token) cell[(unit) * LANES + (token) * DEPTH]

#if INT8
/* What every lane would make of a block's `meta`: its scale, and for each half the first value of an integer
 * sum, which takes the codes' zero out, or with MIN the inputs' total. */
INLINE uint4 prepare_meta(int form, float4 meta) {
    const float2 sum = form & FORM_HALVES ? meta.yw : (float2)(meta.y + meta.w, 0);
    const int2 start = (int2)((int)sum.x, (int)sum.y) * -zero_of(form) + SUM_START(form);
    return (uint4)(as_uint(meta.x), form & FORM_MIN ? as_uint2(sum * meta.x) : as_uint2(start), 0);
}

/* Four sums at a time, which are 4 / ROWS tokens from `first` on. */
INLINE float4 multiply_four(int form, const byte_block *b, local const uint4 *cell, int first, float4 sums) {
#define FOUR(of) of(0, 0), of(1 / ROWS, 1 % ROWS), of(2 / ROWS, 2 % ROWS), of(3 / ROWS, 3 % ROWS)
#define META(t) INPUT_UNIT(2, first + (t))
#define SCALE(t, r) as_float(META(t).x)
#define START(t, r) (h ? META(t).z : META(t).y)
#define CODES_OF(t, r) (h ? b[r].codes1 : b[r].codes0)
#define BYTES(t, r) INPUT_UNIT(h, first + (t))
#define BY(t, r) (h ? b[r].scale.y : b[r].scale.x)
#define MIN_OF(t, r) (h ? b[r].min.y : b[r].min.x)
    const bool halves = form & FORM_HALVES;
    int4 dots = 0;
    uint4 start = 0;
    UNROLL
    for (int h = 0; h < 2; h++) {
        if (h == 0 || halves) {
            start = (uint4)(FOUR(START));
            dots = form & FORM_MIN ? (int4)SUM_START(form) : as_int4(start);
        }
        const uint4 codes[] = {FOUR(CODES_OF)}, x[] = {FOUR(BYTES)};
        dots = four_byte_dots(codes, x, dots);
        if (h == 0 && !halves)
            continue;
        sums += (float4)(FOUR(BY))*scale_sums(form, dots, (float4)(FOUR(SCALE)));
        if (form & FORM_MIN)
            sums -= (float4)(FOUR(MIN_OF))*as_float4(start);
    }
    return sums;
}
#else
INLINE float4 multiply_four(int form, float4 w[ROWS][8], local const uint4 *cell, int first, float4 sums) {
#define ADD(sum, j) add_dot4(sum, w[(j) % ROWS][i], as_float4(INPUT_UNIT(i, first + (j) / ROWS)))
    UNROLL
    for (int i = 0; i < 8; i++)
        sums = (float4)(ADD(sums.x, 0), ADD(sums.y, 1), ADD(sums.z, 2), ADD(sums.w, 3));
    return sums;
}
#endif

/* Each expert's matrix is `panels` long. `sharing` routes in a row read one token of `staged`, whose pitch is
 * 1, and each route has a row of `out`. */
WAVE UNPAIRED KERNEL(LANES)
    grouped(WEIGHTS, FINISH, int panels, int sharing, global const int *restrict tiles, STAGED_INPUT) {
    local uint4 shared[STAGED_ROWS * LANES] BROADCAST;
#ifdef FORM
    const int form = FORM;
#else
    const int form = part_form.x;
#endif
    global const int *restrict record = RECORD(GROUP(0));
    const int count = record[COUNT], blocks = (cols + BLOCK_COLS - 1) / BLOCK_COLS;
    const int token = count ? record[MEMBERS + min(LANE / DEPTH, count - 1)] / sharing : 0;
    const int in_group = LANE / 4 * (4 * ROWS) + LANE % 4 * 2, row = in_group % PANEL_ROWS;
    const int panel = min((GROUP(1) * GROUP_ROWS + in_group) / PANEL_ROWS, panels - 1);
    const int unit = (record[EXPERT] * panels + panel) * PANEL_UNITS(form, CELLS);

    float4 sums[TOKENS * ROWS / 4]; /* [token][row] */
    UNROLL
    for (int i = 0; i < TOKENS * ROWS / 4; i++)
        sums[i] = 0;
    packed_block ahead[ROWS];
    if (INT8 && count)
        fetch_rows(form, PANEL_ARGS, row, 0, ahead);
    for (int first = 0; first < (count ? blocks : 0); first += DEPTH) {
        const int at = STAGED_AT(token, min(first + LANE % DEPTH, blocks - 1), 1);
        UNROLL
        for (int i = 0; i < (INT8 ? 2 : 8); i++)
            shared[i * LANES + LANE] = STAGED(at + i);
#if INT8
        shared[2 * LANES + LANE] = prepare_meta(form, as_float4(STAGED(at + 2)));
#endif
        SYNC();
        ROLLED
        for (int block = first; block < min(first + DEPTH, blocks); block++) {
#if INT8
            byte_block own[ROWS];
            unpack_rows(form, ahead, row, own);
            fetch_rows(form, PANEL_ARGS, row, min(block + 1, blocks - 1), ahead);
#else
            float4 own[ROWS][8];
            UNROLL
            for (int r = 0; r < ROWS; r++)
                decode_block(form, PANEL_ARGS, OWN_ROW(row, r), block, own[r]);
#endif
            UNROLL
            for (int i = 0; i < TOKENS * ROWS / 4; i++)
                if (i / 2 * ROUND < count)
                    sums[i] = multiply_four(form, own, shared + (block - first), i * 4 / ROWS, sums[i]);
        }
        SYNC();
    }

    /* In a round, each lane finishes one tile of rows for one token. */
    const int own_token = LANE / (GROUP_ROWS / TILE_ROWS), own_tile = LANE % (GROUP_ROWS / TILE_ROWS);
    ROLLED
    for (int first = 0; first < count; first += ROUND) {
        float4 two[2] = {sums[0], sums[1]}; /* picked by constant indices, so that sums stay in registers */
        UNROLL
        for (int i = 2; i < TOKENS * ROWS / 4; i++)
            two[i % 2] = select(two[i % 2], sums[i], (int4)(-(first == i / 2 * ROUND)));
        UNROLL
        for (int i = 0; i < 8; i += 2)
            ((local float2 *)shared)[(i / ROWS * GROUP_ROWS + OWN_ROW(in_group, i % ROWS)) / 2] =
                i % 4 ? two[i / 4].hi : two[i / 4].lo;
        SYNC();
        if (first + own_token < count)
            finish_tile((float8)(as_float4(shared[2 * LANE]), as_float4(shared[2 * LANE + 1])),
                        record[MEMBERS + first + own_token], GROUP(1) * GROUP_ROWS + own_tile * TILE_ROWS,
                        part_panel, part_rows, part_column, FINISH_ARGS);
        SYNC();
    }
}
