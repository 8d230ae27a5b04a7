/* What the host and the kernels agree on. It is both C and OpenCL C, and begins every program. */
#ifndef OPENCL_KERNELS_SHARED_H
#define OPENCL_KERNELS_SHARED_H

/* Packed weights. A matrix is a row of panels of 64 rows, zero-padded to whole blocks of 32 columns. In a
 * panel, block b of row r is cell (r / 8 * blocks + b) * 8 + r % 8, so that neighbouring lanes read
 * neighbouring addresses whether they step along rows or columns. A panel is these planes, each an array
 * over its cells:
 *     low bits    1, 2 or 4: 4, 8 or 16 bytes; 8, 16 or 32: as many planes of 16 bytes as that takes
 *     high bits   0, 4 or 8 bytes
 *     scales      half d; with MIN, half d, half m; with TABLE, float d; with SUPER, the signed bytes
 *                 (scale, min), or with HALVES (scale, scale) and with MIN too (scale, scale, min, min); with
 *                 SHARING, one half d for 2 or 4 blocks of a row
 *     SUPER       half d, half dmin for each 8 blocks of a row
 *     TABLE       16 levels plus 128, once
 * In planes of 4 or 8 low bits a tile's even rows come before its odd ones, so that lanes which take two rows
 * each also read neighbouring addresses. Codes are unsigned, and are centred on half their range unless the
 * form has MIN. With SHARING they are centred on 1, and a lone bit counts twice. */
#define PANEL_ROWS 64
#define TILE_ROWS 8
#define BLOCK_COLS 32
#define CODE_PLACE(row) (((row) >> 1 & 3) + ((row) & 1) * 4) /* in its tile */

#define FORM_LOW_BITS(form) ((form) & 63)
#define FORM_HIGH_BITS(form) ((form) >> 6 & 3)
#define FORM_MIN 0x100
#define FORM_SUPER 0x200
#define FORM_HALVES 0x400 /* each 16 columns have a scale of their own */
#define FORM_TABLE 0x800
#define FORM_BRAIN 0x1000                     /* 16-bit floats are BF16 */
#define FORM_SHARING(form) ((form) >> 13 & 3) /* log2 of the blocks that share a scale */
#define FORM_IS_FLOAT(form) (FORM_LOW_BITS(form) > 8)
#define FORM_WIDE_SCALE(form) \
    (((form) & FORM_TABLE) || (((form) & FORM_MIN) && (!((form) & FORM_SUPER) || ((form) & FORM_HALVES))))

/* The place of a cell's scale in its plane. */
#define SCALE_CELL(form, cell) \
    (FORM_SHARING(form) ? ((cell) >> (3 + FORM_SHARING(form)) << 3) + ((cell) & 7) : (cell))

/* Where each plane begins in a panel of `cells` cells, in units of 16 bytes. */
#define PLANE_HIGH(form, cells) ((cells) / 4 * FORM_LOW_BITS(form))
#define PLANE_SCALES(form, cells) (PLANE_HIGH(form, cells) + (cells) / 4 * FORM_HIGH_BITS(form))
#define PLANE_EXTRA(form, cells) \
    (PLANE_SCALES(form, cells) + \
     (FORM_IS_FLOAT(form) ? 0 : (cells) / 8 * (FORM_WIDE_SCALE(form) ? 2 : 1) >> FORM_SHARING(form)))
#define PANEL_UNITS(form, cells) \
    ((PLANE_EXTRA(form, cells) + ((form) & FORM_SUPER ? (cells) / 32 : (form) & FORM_TABLE ? 1 : 0) + 7) & ~7)

/* A block of 16 rows as wave_gemm.cl expands it, in units of 16 bytes. */
#define BYTE_SLOT_UNITS(form) (32 + ((form) & FORM_MIN ? 12 : 8) * ((form) & FORM_HALVES ? 2 : 1))

/* What a matrix product does with y = weight * in + bias. */
#define FINISH_BIAS 1
#define FINISH_ACCUMULATE 2
#define FINISH_GATED 4    /* a tile holds 4 gate rows, then their 4 up rows */
#define FINISH_FACTOR 8   /* activation(y) * factor */
#define FINISH_UNGATED 16 /* activation(y) */
#define FINISH_CAPPED 32
/* The activation, if it is not SiLU. */
#define FINISH_GELU 64
#define FINISH_GELU_ERF 128
#define FINISH_GELU_QUICK 256

/* grouped.cl's tiles of `size` routes to one expert. So many hold any `routes` routes to `experts` experts,
 * and each is its expert, its count of routes, and those. */
#define ROUTE_TILES(routes, experts, size) \
    ((routes) / (size) + (experts) < (routes) ? (routes) / (size) + (experts) : (routes))
#define ROUTE_TILE_WORDS(size) (2 + (size))

/* A cache is [page][KV head][K, V], in chunks of 8 values: K as [chunk][position] and V as
 * [position][chunk], the order in which lanes read each. A type is named by the 32-bit words in a chunk. The
 * quantised ones follow their chunks with a half scale for every 4, in the same order. */
#define KV_PAGE 64
#define KV_Q4 1
#define KV_Q8 2
#define KV_F16 4
#define KV_WORDS(type, chunks) ((chunks) * (KV_PAGE * (type) + ((type) == KV_F16 ? 0 : KV_PAGE / 8)))

/* Among how many work-groups attention divides the pages that a row can see. A few are not worth a merge. */
#define KV_SPLITS(budget, rows, pages) \
    ((budget) / (rows) < 1 || (pages) < 4 ? 1 : (budget) / (rows) < (pages) ? (budget) / (rows) : (pages))

/* The records of two_gemm.cl's buffers, in units of 16 bytes. */
#define TURNED_UNITS(bands, queries) ((4 * (bands) + 1) * (queries))
#define EXPANDED_UNITS(bands) (256 * (bands) + 8)
#define ODDS_UNITS(queries) (9 * (queries) / 2)
#define CARRIED_UNITS(queries) (9 * (queries))

#define WHOLE_RUN (1 << 20) /* a tile that holds any run */
#define CONVOLVE_ROWS 8     /* no convolution has more taps */

#define ATTEND_Q_NORM 1
#define ATTEND_K_NORM 2
#define ATTEND_V_NORM 4
#define ATTEND_GATED 8
#define ATTEND_HALVES 16 /* RoPE pairs (i, i + n) */
#define ATTEND_STORES 32 /* the one row's k and v have yet to enter the cache */
#define ATTEND_AHEAD 64

#define SELECT_SPAN 4096 /* values that one work-group selects from */
#define SELECT_MOST 100

/* The ways to spell a dot product of four bytes. */
#define DOT_PLAIN 0
#define DOT_QCOM 1
#define DOT_KHR 2
#define DOT_PTX 3

#endif
