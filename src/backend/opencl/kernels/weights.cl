/* Reads packed weights (shared.h) and finishes their products.
 *
 * A program built with FORM serves that form alone, and every test of `form` folds away. Without it the form
 * is read at run time, for devices where compiling costs more than running. */

#if DOT == DOT_QCOM
#pragma OPENCL EXTENSION cl_qcom_dot_product8 : enable
#elif DOT == DOT_KHR
#pragma OPENCL EXTENSION cl_khr_integer_dot_product : enable
#endif

/* Vendor attributes go only with the vendor's dot, so that the other variants build if they do not. Left to
 * itself, an Adreno may run a WIDTH of 64 lanes on half of a wave of 128. */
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

/* Four unsigned codes times four signed activations: the signs that every Adreno multiplies natively. */
INLINE int byte_dot(uint codes, uint x, int sum) {
#if DOT == DOT_QCOM
    return qcom_dot8_acc(x, codes, sum);
#elif DOT == DOT_KHR
    return dot_acc_sat_4x8packed_su_int(x, codes, sum);
#elif DOT == DOT_PTX
    int result;
    asm("dp4a.u32.s32 %0, %1, %2, %3;" : "=r"(result) : "r"(codes), "r"(x), "r"(sum));
    return result;
#else
    sum += (int)(codes & 255) * ((int)(x << 24) >> 24) + (int)(codes >> 8 & 255) * ((int)(x << 16) >> 24);
    return sum + (int)(codes >> 16 & 255) * ((int)(x << 8) >> 24) + (int)(codes >> 24) * ((int)x >> 24);
#endif
}

INLINE int byte_dot16(uint4 codes, uint4 x, int sum) {
#if DOT == DOT_PLAIN && !defined(ADRENO) /* some of whose compilers get vectors of bytes wrong */
    const int16 all = convert_int16(as_uchar16(codes)) * convert_int16(as_char16(x));
    const int8 eight = all.even + all.odd;
    const int4 four = eight.lo + eight.hi;
    return sum + (four.x + four.z) + (four.y + four.w);
#else
    return byte_dot(codes.w, x.w,
                    byte_dot(codes.z, x.z, byte_dot(codes.y, x.y, byte_dot(codes.x, x.x, sum))));
#endif
}

/* Four of those side by side, so that no dot waits for the one before it. */
INLINE int4 four_byte_dots(const uint4 *codes, const uint4 *x, int4 sums) {
#define FOUR_DOTS(dot, part)                                                             \
    (int4)(dot(codes[0].part, x[0].part, sums.x), dot(codes[1].part, x[1].part, sums.y), \
           dot(codes[2].part, x[2].part, sums.z), dot(codes[3].part, x[3].part, sums.w))
#if DOT == DOT_PLAIN
    return FOUR_DOTS(byte_dot16, xyzw);
#else
    sums = FOUR_DOTS(byte_dot, x);
    sums = FOUR_DOTS(byte_dot, y);
    sums = FOUR_DOTS(byte_dot, z);
    return FOUR_DOTS(byte_dot, w);
#endif
}

/* Up to four matrices that share an input, as one run of panels. Each vector has a value for each matrix. */
#define WEIGHTS                                                                                      \
    global const uint4 *restrict weights, int cols, int4 part_panel, int4 part_unit, int4 part_form, \
        int4 part_rows, int4 part_column
#define OF_PART(vector, panel)                                                 \
    ((panel) >= part_panel.z ? ((panel) >= part_panel.w ? vector.w : vector.z) \
                             : ((panel) >= part_panel.y ? vector.y : vector.x))
/* The unit of 16 bytes where a panel begins. `skip` is for experts: the panels of those before. */
#define PANEL_UNIT(panel, skip, form, blocks) \
    (OF_PART(part_unit, panel) +              \
     ((panel) - OF_PART(part_panel, panel) + (skip)) * PANEL_UNITS(form, (blocks) * PANEL_ROWS))

/* An Adreno builds each 64-bit address from 32-bit steps, and takes fewest for an unsigned count of bytes.
 * Others fold more of a signed index into the load. */
#ifdef ADRENO
#define LOAD(type, buffer, unit, index)                     \
    (*(global const type *)((global const char *)(buffer) + \
                            ((uint)(unit) * 16 + (uint)(index) * (uint)sizeof(type))))
#else
#define LOAD(type, buffer, unit, index) (((global const type *)((buffer) + (unit)))[index])
#endif

/* A panel of `blocks` blocks a row. With WEIGHT_IMAGE its codes are read through an image of the buffer. */
#ifdef WEIGHT_IMAGE
#define PANEL read_only image1d_buffer_t image, global const uint4 *restrict weights, int unit, int blocks
#define PANEL_ARGS image, weights, unit, blocks
#define CODES(index) read_imageui(image, unit + (index))
#else
#define PANEL global const uint4 *restrict weights, int unit, int blocks
#define PANEL_ARGS weights, unit, blocks
#define CODES(index) LOAD(uint4, weights, unit, index)
#endif
#define CELLS (blocks * PANEL_ROWS)
#define IN_PLANE(type, plane, index) LOAD(type, weights, unit + plane(form, CELLS), index)

/* The first of the 8 cells that hold this block of a row's tile. */
INLINE int tile_cell(int row, int block, int blocks) {
    return ((row >> 3) * blocks + block) * TILE_ROWS;
}

/* A quantised block as it lies in memory. Fetching is apart from unpacking so that loads can run ahead. */
typedef struct {
    uint4 low, more;
    uint2 high;
    uint scale, super;
} packed_block;

/* Weight e of half h is scale[h] * (byte e of codes[h] - zero_of(form)) - min[h]. */
typedef struct {
    uint4 codes0, codes1;
    float2 scale, min;
} byte_block;

INLINE int zero_of(int form) {
    return FORM_SHARING(form)  ? 1
           : form & FORM_MIN   ? 0
           : form & FORM_TABLE ? 128
                               : 1 << (FORM_LOW_BITS(form) + FORM_HIGH_BITS(form) - 1);
}

INLINE packed_block fetch_block(int form, PANEL, int row, int block) {
    const int tile = tile_cell(row, block, blocks), cell = tile + (row & 7);
    packed_block p = {(uint4)0, (uint4)0, (uint2)0, 0, 0};
    if (FORM_LOW_BITS(form) == 1)
        p.low.x = LOAD(uint, weights, unit, cell);
    else if (FORM_LOW_BITS(form) == 2)
        p.low.xy = LOAD(uint2, weights, unit, cell);
    else
        p.low = CODES(tile + CODE_PLACE(row));
    if (FORM_LOW_BITS(form) == 8)
        p.more = CODES(CELLS + tile + CODE_PLACE(row));
    if (FORM_HIGH_BITS(form) == 1)
        p.high.x = IN_PLANE(uint, PLANE_HIGH, cell);
    if (FORM_HIGH_BITS(form) == 2)
        p.high = IN_PLANE(uint2, PLANE_HIGH, cell);
    const int scale = SCALE_CELL(form, cell);
#ifdef ADRENO
    /* To widen a short, it would wait on the spot for every load in flight. */
    p.scale = IN_PLANE(uint, PLANE_SCALES, FORM_WIDE_SCALE(form) ? scale : scale >> 1);
#else
    p.scale =
        FORM_WIDE_SCALE(form) ? IN_PLANE(uint, PLANE_SCALES, scale) : IN_PLANE(ushort, PLANE_SCALES, scale);
#endif
    if (form & FORM_SUPER)
        p.super = IN_PLANE(uint, PLANE_EXTRA, (tile >> 6 << 3) + (row & 7));
    if (form & FORM_TABLE)
        p.more = IN_PLANE(uint4, PLANE_EXTRA, 0);
    return p;
}

/* The same for an even row and the next, in fewer loads. */
INLINE void fetch_pair(int form, PANEL, int row, int block, packed_block *p) {
    const int tile = tile_cell(row, block, blocks), pair = tile / 2 + (row >> 1 & 3),
              even = tile + CODE_PLACE(row);
    uint4 low0, low1, more0 = 0, more1 = 0, high = 0;
    uint2 scales, supers = 0;
    if (FORM_LOW_BITS(form) == 1) {
        const uint2 both = LOAD(uint2, weights, unit, pair);
        low0 = (uint4)both.x;
        low1 = (uint4)both.y;
    } else if (FORM_LOW_BITS(form) == 2) {
        low0 = CODES(pair);
        low1 = low0.zwxy;
    } else {
        low0 = CODES(even);
        low1 = CODES(even + 4);
    }
    if (FORM_LOW_BITS(form) == 8) {
        more0 = CODES(CELLS + even);
        more1 = CODES(CELLS + even + 4);
    }
    if (FORM_HIGH_BITS(form) == 1)
        high.xz = IN_PLANE(uint2, PLANE_HIGH, pair);
    if (FORM_HIGH_BITS(form) == 2)
        high = IN_PLANE(uint4, PLANE_HIGH, pair);
    if (FORM_WIDE_SCALE(form))
        scales = IN_PLANE(uint2, PLANE_SCALES, pair);
    else
        scales = (uint2)IN_PLANE(uint, PLANE_SCALES,
                                 FORM_SHARING(form) ? (tile >> (3 + FORM_SHARING(form)) << 2) + (row >> 1 & 3)
                                                    : pair);
#ifndef ADRENO
    scales.y >>= FORM_WIDE_SCALE(form) ? 0 : 16;
#endif
    if (form & FORM_SUPER)
        supers = IN_PLANE(uint2, PLANE_EXTRA, (tile >> 6 << 2) + (row >> 1 & 3));
    if (form & FORM_TABLE)
        more0 = more1 = IN_PLANE(uint4, PLANE_EXTRA, 0);
    p[0] = (packed_block){low0, more0, high.xy, scales.x, supers.x};
    p[1] = (packed_block){low1, more1, high.zw, scales.y, supers.y};
}

#define EACH_WORD(v, f) (uint4)(f((v).x), f((v).y), f((v).z), f((v).w))
#define LOW_NIBBLES(w) ((w) & 0x0F0F0F0F)
#define HIGH_NIBBLES(w) ((w) >> 4 & 0x0F0F0F0F)

/* ORs in four words of fields of `bits` bits, which `word` holds from its lowest bits up in each byte. */
INLINE uint4 add_fields(uint4 codes, uint word, int bits, int shift) {
    const uint mask = bits == 1 ? 0x01010101 : 0x03030303;
    return (uint4)(codes.x | (word & mask) << shift, codes.y | (word >> bits & mask) << shift,
                   codes.z | (word >> 2 * bits & mask) << shift,
                   codes.w | (word >> 3 * bits & mask) << shift);
}

INLINE uint look_up(uint4 table, uint codes) {
    uint levels = 0;
    UNROLL
    for (int shift = 0; shift < 32; shift += 8) {
        const uint c = codes >> shift;
        const uint four = c & 8 ? (c & 4 ? table.w : table.z) : (c & 4 ? table.y : table.x);
        levels |= (four >> (c & 3) * 8 & 255) << shift;
    }
    return levels;
}

INLINE float signed_byte(uint word, int index) {
    return (float)((int)(word << (24 - 8 * index)) >> 24);
}

INLINE byte_block unpack_block(int form, packed_block p, int row) {
    byte_block b = {p.low, p.more, (float2)0, (float2)0};
#ifdef ADRENO
    p.scale >>= FORM_WIDE_SCALE(form) ? 0 : (row & 1) * 16;
#endif
    const int low_bits = FORM_LOW_BITS(form), high_bits = FORM_HIGH_BITS(form);
    if (low_bits == 1) {
        b.codes0 = add_fields((uint4)0, p.low.x, 1, 1);
        b.codes1 = add_fields((uint4)0, p.low.x >> 4, 1, 1);
    } else if (low_bits == 2) {
        b.codes0 = add_fields((uint4)0, p.low.x, 2, 0);
        b.codes1 = add_fields((uint4)0, p.low.y, 2, 0);
    } else if (low_bits == 4) {
        b.codes0 = EACH_WORD(p.low, LOW_NIBBLES);
        b.codes1 = EACH_WORD(p.low, HIGH_NIBBLES);
    }
    if (high_bits) {
        b.codes0 = add_fields(b.codes0, p.high.x, high_bits, low_bits);
        b.codes1 = add_fields(b.codes1, high_bits == 1 ? p.high.x >> 4 : p.high.y, high_bits, low_bits);
    }
    if (form & FORM_TABLE) {
#define LEVELS(w) look_up(p.more, w)
        b.codes0 = EACH_WORD(b.codes0, LEVELS);
        b.codes1 = EACH_WORD(b.codes1, LEVELS);
        b.scale = (float2)as_float(p.scale);
    } else if (form & FORM_SUPER) {
        const int two = form & FORM_HALVES ? 1 : 0;
        b.scale = exact_half(p.super) * (float2)(signed_byte(p.scale, 0), signed_byte(p.scale, two));
        if (form & FORM_MIN)
            b.min = exact_half(p.super >> 16) *
                    (float2)(signed_byte(p.scale, 1 + two), signed_byte(p.scale, 1 + 2 * two));
    } else {
        b.scale = (float2)exact_half(p.scale);
        if (form & FORM_MIN)
            b.min = (float2)(-exact_half(p.scale >> 16));
    }
    return b;
}

#ifdef ROWS
/* For lanes that take ROWS rows: one, a pair, or the same pair of two tiles. */
#define OWN_ROW(first, r) ((first) + (r) / 2 * TILE_ROWS + (r) % 2)

INLINE void fetch_rows(int form, PANEL, int row, int block, packed_block *p) {
    if (ROWS == 1)
        p[0] = fetch_block(form, PANEL_ARGS, row, block);
    UNROLL
    for (int r = 0; r + 1 < ROWS; r += 2)
        fetch_pair(form, PANEL_ARGS, OWN_ROW(row, r), block, p + r);
}

INLINE void unpack_rows(int form, const packed_block *p, int row, byte_block *b) {
    UNROLL
    for (int r = 0; r < ROWS; r++)
        b[r] = unpack_block(form, p[r], ROWS > 1 ? r : row);
}
#endif

INLINE float4 widen_codes(uint codes, float zero, float scale, float min) {
    return ((float4)(codes & 255, codes >> 8 & 255, codes >> 16 & 255, codes >> 24) - zero) * scale - min;
}

INLINE float4 widen_halves(int form, uint a, uint b) {
    if (form & FORM_BRAIN)
        return (float4)(as_float(a << 16), as_float(a & 0xFFFF0000), as_float(b << 16),
                        as_float(b & 0xFFFF0000));
    return (float4)(halves(a), halves(b));
}

/* The 32 weights of a cell of any form, into w[8]. */
INLINE void decode_block(int form, PANEL, int row, int block, float4 *w) {
    const int cell = tile_cell(row, block, blocks) + (row & 7);
    if (FORM_LOW_BITS(form) == 32) {
        UNROLL
        for (int i = 0; i < 8; i++)
            w[i] = as_float4(CODES(i * CELLS + cell));
    } else if (FORM_LOW_BITS(form) == 16) {
        UNROLL
        for (int i = 0; i < 4; i++) {
            const uint4 bits = CODES(i * CELLS + cell);
            w[2 * i] = widen_halves(form, bits.x, bits.y);
            w[2 * i + 1] = widen_halves(form, bits.z, bits.w);
        }
    } else {
        const byte_block b = unpack_block(form, fetch_block(form, PANEL_ARGS, row, block), row);
        const uint codes[8] = {b.codes0.x, b.codes0.y, b.codes0.z, b.codes0.w,
                               b.codes1.x, b.codes1.y, b.codes1.z, b.codes1.w};
        UNROLL
        for (int i = 0; i < 8; i++)
            w[i] = widen_codes(codes[i], zero_of(form), i < 4 ? b.scale.x : b.scale.y,
                               i < 4 ? b.min.x : b.min.y);
    }
}

/* The input of a product, with the weights of its norm if eps is not negative. */
#define NORMED_INPUT INPUT(x), global const float *restrict norm, float eps

/* Four inputs from column k; zero past the last column, whatever the padding holds. */
INLINE float4 input4(global const float *row, int k, int cols) {
    const float4 v = k < cols ? LOAD4(row + k) : (float4)0;
#if INT8
    return v;
#else
    return (float4)(v.x, k + 1 < cols ? v.y : 0, k + 2 < cols ? v.z : 0, k + 3 < cols ? v.w : 0);
#endif
}

/* The greatest magnitude. Compared as integers, so that a NaN wins and reaches the logits. */
INLINE float peak4(float peak, float4 v) {
    const uint a = max(as_uint(v.x) & 0x7FFFFFFF, as_uint(v.y) & 0x7FFFFFFF);
    const uint b = max(as_uint(v.z) & 0x7FFFFFFF, as_uint(v.w) & 0x7FFFFFFF);
    return as_float(max(as_uint(peak), max(a, b)));
}

/* Adding this leaves a small number's nearest integer in the low bits. */
#define ROUNDER 0x1.8p23f

INLINE uint quantize4(float4 v, float inverse) {
    const float4 r = v * inverse + ROUNDER;
    return (as_uint(r.x) & 255) | (as_uint(r.y) & 255) << 8 | (as_uint(r.z) & 255) << 16 | as_uint(r.w) << 24;
}

/* v[4] as signed bytes, with `peak` at 127. `meta` gets (the scale, the sum of the bytes). */
INLINE uint4 quantize16(const float4 *v, float peak, float2 *meta) {
    const float inverse = peak > 1e-30f ? 127.0f / peak : 0;
    const uint4 bytes = (uint4)(quantize4(v[0], inverse), quantize4(v[1], inverse), quantize4(v[2], inverse),
                                quantize4(v[3], inverse));
    *meta = (float2)(peak * (1.0f / 127), (float)byte_dot16((uint4)0x01010101, bytes, 0));
    return bytes;
}

/* Inputs that the `stage` kernel has normed and laid out, in tiles of `pitch` tokens. As bytes, each block of
 * a tile is three rows of 16 bytes a token: two of values, then quantize16's `meta` for each. As floats, it
 * is eight rows. With INPUT_IMAGE they are read through an image. */
#define STAGED_ROWS (INT8 ? 3 : 8)
#define STAGED_AT(tile, block, pitch) (((tile) * blocks + (block)) * (STAGED_ROWS * (pitch)))
#ifdef INPUT_IMAGE
#define STAGED_INPUT read_only image1d_buffer_t staged
#define STAGED(index) read_imageui(staged, index)
#else
#define STAGED_INPUT global const uint4 *restrict staged
#define STAGED(index) LOAD(uint4, staged, 0, index)
#endif

/* A sum of bytes' products that starts from SUM_START is, read as a float, ROUNDER more than its value. One
 * multiply-add then converts and scales it. That is exact if it is fused, and otherwise off by about a third
 * of a unit, where rounding the inputs costs five units with codes of 4 bits. Fewer bits are converted as
 * usual.
 */
#define SUM_START(form) (FORM_LOW_BITS(form) > 2 ? as_int(ROUNDER) : 0)
INLINE float4 scale_sums(int form, int4 sums, float4 scale) {
    const float4 offset = -ROUNDER * scale;
    return SUM_START(form) ? as_float4(sums) * scale + offset : convert_float4(sums) * scale;
}

#define FINISH OUTPUT(out), INPUT(factor), global const float *restrict bias, int finish, float softcap
#define FINISH_ARGS out, out_at, factor, factor_at, bias, finish, softcap

/* Tile `index` of `count`. A loop over tiles can so stay rolled, and yet index no array at run time. */
INLINE float8 pick_tile(const float8 *tiles, int count, int index) {
    float8 tile = tiles[0];
    UNROLL
    for (int i = 1; i < count; i++)
        tile = select(tile, tiles[i], (int8)(-(i == index)));
    return tile;
}

/* Stores the products of one token with the tile that begins at packed row `row`. */
INLINE void finish_tile(float8 y, int token, int row, int4 part_panel, int4 part_rows, int4 part_column,
                        FINISH) {
    const int panel = row / PANEL_ROWS;
    const int first = (row - OF_PART(part_panel, panel) * PANEL_ROWS) >> (finish & FINISH_GATED ? 1 : 0);
    if (first >= OF_PART(part_rows, panel))
        return;
    global float *to = ROW(out, token) + (OF_PART(part_column, panel) + first);
    if (finish & FINISH_BIAS)
        y += (float8)(LOAD4(bias + row), LOAD4(bias + row + 4));
    if (finish & (FINISH_GATED | FINISH_FACTOR | FINISH_UNGATED))
        y.lo = ACTIVATE(y.lo, finish);
    if (finish & FINISH_GATED) {
        STORE4(to, y.lo * y.hi);
        return;
    }
    if (finish & (FINISH_FACTOR | FINISH_UNGATED))
        y.hi = ACTIVATE(y.hi, finish);
    if (finish & FINISH_FACTOR) {
        global const float *by = ROW(factor, token) + (OF_PART(part_column, panel) + first);
        y *= (float8)(LOAD4(by), LOAD4(by + 4));
    }
    if (finish & FINISH_CAPPED)
        y = softcap * tanh(y / softcap);
    if (finish & FINISH_ACCUMULATE)
        y += (float8)(LOAD4(to), LOAD4(to + 4));
    STORE4(to, y.lo);
    STORE4(to + 4, y.hi);
}
