/* An Adreno's product of bytes with many tokens, from on-chip constant memory. A lane is a token and sums 32
 * rows, so a whole wave wants the same weights, and they take no registers and no barrier.
 *
 * An operand from there can only be the signed one of a dot. So `expand_bytes` centres the codes for each
 * batch, and the inputs are staged as unsigned bytes, 128 too high. Scales stay those of the file: a slot is
 * one block of 16 rows, as their codes and then planes of 16 words. Each half of a block that has a scale of
 * its own has a plane of first values for its sums, which take the 128 out again; one of scales; and with MIN
 * one of negated mins. */

#define BAND_ROWS 32
#define SLOT_ROWS 16
#define PLANE(h, which) (2 * SLOT_ROWS + ((h) * (FORM & FORM_MIN ? 3 : 2) + (which)) * (SLOT_ROWS / 4))
#define UNITS BYTE_SLOT_UNITS(FORM)

#ifndef SLOTS

/* A group takes one block of one panel, and a lane one row. */
KERNEL(PANEL_ROWS) expand_bytes(WEIGHTS, int first_panel, global uint4 *expanded) {
    const int block = GROUP(0), index = first_panel + GROUP(1), blocks = cols / BLOCK_COLS;
    const int unit = PANEL_UNIT(index, 0, FORM, blocks), row = LANE % SLOT_ROWS;
    const byte_block b = unpack_block(FORM, fetch_block(FORM, PANEL_ARGS, LANE, block), LANE);
    const int band = GROUP(1) * (PANEL_ROWS / BAND_ROWS) + LANE / BAND_ROWS;
    global uint4 *slot = expanded + ((band * blocks + block) * 2 + LANE / SLOT_ROWS % 2) * UNITS;
#define CENTRE(word) (((word) + (128 - zero_of(FORM)) * 0x01010101u) ^ 0x80808080)
#define PUT(h, which, word) ((global uint *)(slot + PLANE(h, which)))[row] = as_uint(word)
    const uint4 codes0 = EACH_WORD(b.codes0, CENTRE), codes1 = EACH_WORD(b.codes1, CENTRE);
    const int excess0 = byte_dot16((uint4)0x80808080, codes0, 0),
              excess1 = byte_dot16((uint4)0x80808080, codes1, 0);
    slot[row] = codes0;
    slot[SLOT_ROWS + row] = codes1;
    PUT(0, 0, SUM_START(FORM) - excess0 - (FORM & FORM_HALVES ? 0 : excess1));
    PUT(0, 1, b.scale.x);
    if (FORM & FORM_MIN)
        PUT(0, 2, -b.min.x);
    if (FORM & FORM_HALVES) {
        PUT(1, 0, SUM_START(FORM) - excess1);
        PUT(1, 1, b.scale.y);
        if (FORM & FORM_MIN)
            PUT(1, 2, -b.min.y);
    }
}

#else

/* Adds the products of four rows with one half of a block. */
#define DOT_WORD(sums, unit, word)                                             \
    (int4)(qcom_dot8_acc(as_uint(on_chip[unit].word), x.word, (sums).x),       \
           qcom_dot8_acc(as_uint(on_chip[(unit) + 1].word), x.word, (sums).y), \
           qcom_dot8_acc(as_uint(on_chip[(unit) + 2].word), x.word, (sums).z), \
           qcom_dot8_acc(as_uint(on_chip[(unit) + 3].word), x.word, (sums).w))

WAVE_KERNEL(LANES)
gemm_wave_int8(constant float4 *expanded UNIFORM, WEIGHTS, FINISH, int first_panel, STEP, STAGED_INPUT,
               ON_CHIP(float4)) {
    const int blocks = cols / BLOCK_COLS, slot = WAVE_SLOT;
    float4 sums[BAND_ROWS / 4];
    UNROLL
    for (int r = 0; r < BAND_ROWS / 4; r++)
        sums[r] = 0;
    for (int block = 0; block < blocks; block++) {
        const int at = STAGED_AT(GROUP(0), block, LANES) + LANE;
        const uint4 x0 = STAGED(at), x1 = STAGED(at + LANES);
        const float4 meta = as_float4(STAGED(at + 2 * LANES));
        const float2 total = meta.x * (FORM & FORM_HALVES ? meta.yw : (float2)(meta.y + meta.w));
        UNROLL
        for (int side = 0; side < 2; side++) {
            qcom_sub_group_constant_load4(on_chip, expanded, slot,
                                          ((GROUP(1) * blocks + block) * 2 + side) * UNITS, UNITS);
            qcom_sub_group_sync(QCOM_CLK_CONST_LOAD_SYNC);
            UNROLL
            for (int r = 0; r < SLOT_ROWS / 4; r++) {
                int4 dots;
                UNROLL
                for (int h = 0; h < 2; h++) {
                    const int own = FORM & FORM_HALVES ? h : 0, codes = slot + h * SLOT_ROWS + 4 * r;
                    const uint4 x = h ? x1 : x0;
                    if (h == own)
                        dots = as_int4(on_chip[slot + PLANE(own, 0) + r]);
                    dots = DOT_WORD(dots, codes, s0);
                    dots = DOT_WORD(dots, codes, s1);
                    dots = DOT_WORD(dots, codes, s2);
                    dots = DOT_WORD(dots, codes, s3);
                    if (h == 0 && !(FORM & FORM_HALVES))
                        continue;
                    float4 *sum = &sums[side * (SLOT_ROWS / 4) + r];
                    *sum += on_chip[slot + PLANE(own, 1) + r] * scale_sums(FORM, dots, (float4)meta.x);
                    if (FORM & FORM_MIN)
                        *sum += on_chip[slot + PLANE(own, 2) + r] * (h ? total.y : total.x);
                }
            }
        }
    }
    const int token = GROUP(0) * LANES + LANE, first_row = first_panel * PANEL_ROWS + GROUP(1) * BAND_ROWS;
    const float8 tiles[] = {(float8)(sums[0], sums[1]), (float8)(sums[2], sums[3]),
                            (float8)(sums[4], sums[5]), (float8)(sums[6], sums[7])};
    ROLLED
    for (int i = 0; i < (token < STEP_ROWS ? BAND_ROWS / TILE_ROWS : 0); i++)
        finish_tile(pick_tile(tiles, BAND_ROWS / TILE_ROWS, i), token, first_row + i * TILE_ROWS, part_panel,
                    part_rows, part_column, FINISH_ARGS);
}

#endif
