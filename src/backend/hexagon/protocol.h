/* What the host and the DSP library agree on. They are built together, so nothing here is a stored format.
 * The DSP has 32-bit pointers and short enums: every field is 32 bits, and places are offsets in buffers. */
#ifndef BACKEND_HEXAGON_PROTOCOL_H
#define BACKEND_HEXAGON_PROTOCOL_H

#include <stdbool.h>
#include <stdint.h>

enum { VECTOR_BYTES = 128, LANES = 32, TILE_BYTES = 2048, DSP_PAGE_TOKENS = 64, MAX_WORKERS = 8 };

static inline int lanes_up(int floats) {
    return (floats + LANES - 1) & -LANES;
}

/* Of four vectors, which kernels take at a time. */
enum { FOUR_LANES = 4 * LANES };

static inline int fours_up(int floats) {
    return (floats + FOUR_LANES - 1) & -FOUR_LANES;
}

/* Calls: each takes a dsp_request and gives a dsp_reply. Methods 0 and 1 are FastRPC's open and close. */
enum {
    METHOD_ECHO = 2, /* answers ~value, if every import that cannot be done without is there */
    METHOD_MIRROR,   /* the buffer's second half becomes its first, each word plus `value` */
    METHOD_RUN,      /* runs the dsp_program at the start of the buffer */
    METHOD_UNMAP,    /* before the buffer is freed */
    METHOD_REST,     /* gives back the power votes and VTCM */
};

enum { ONE_IN_ONE_OUT = 0x010100 }; /* how FastRPC counts those two arguments */

enum {
    FEATURE_THREADS = 1,
    FEATURE_QFLOAT = 2,
    FEATURE_VTCM = 4,
    FEATURE_DMA = 8,
    FEATURE_POWER = 16,
    FEATURE_HMX = 32,
    HMX_NEEDS = FEATURE_QFLOAT | FEATURE_VTCM | FEATURE_POWER,
};

typedef struct dsp_buffer {
    int32_t fd;
    uint32_t size;
} dsp_buffer;

typedef struct dsp_request {
    uint32_t features; /* those that it may use */
    uint32_t architecture;
    uint32_t window; /* the most bytes to have mapped at once */
    dsp_buffer buffer;
    uint32_t value;
} dsp_request;

typedef struct dsp_reply {
    uint32_t failed;
    uint32_t refused; /* features that the firmware withheld; the call was done without them */
    uint32_t value;
    int32_t code;    /* the result of the import that `reason` names, or 0 */
    char reason[64]; /* for the failure, or else for the first refusal */
} dsp_reply;

/* The one refusal that may not last, since other programs take VTCM too. */
#define VTCM_IS_BUSY "compute_resource_acquire failed: VTCM may be in use"

/* Weights. A matrix is a run of panels, each of LANES rows with one row in each word of a vector. A panel is
 * a vector of floats, the rows' units, and then its blocks. A unit is a power of two that no weight of its
 * row exceeds.
 *
 * A block is one slice of 64 columns, or for a form with sub-scales a head and four slices. A quantised slice
 * has 16 quads, a quad being the codes of columns 0, 2, 1 and 3 of four in the bytes of each word, so that
 * its even bytes, and its odd ones, are a vector of HMX's tile:
 *   codes    their low 8, 4 or 2 bits; 1, 2 or 4 quads share a vector, from the lowest bits of each byte
 *   planes   the 1 or 2 bits that are left, likewise
 *   scales   the two groups' halves, or their exponent bytes, as in the file; then likewise their offsets
 * With sub-scales, the head has the block's scale and offset as halves, and a slice ends in one vector whose
 * words are cut into equal fields: each group's sub-scale, and then each one's sub-offset.
 *
 * A weight is scale * sub-scale * (code - zero) + offset * sub-offset, where a plain code's zero is half its
 * range, or 0 if there are offsets. A slice of floats has a vector for
 * each column, or for each two if they are of 16 bits. */
enum { SLICE_COLUMNS = 64 };
#define LEAST_F16_UNIT 0x1p-7f /* so that what scales such a row for HMX is itself a half */
enum { CODES_PLAIN, CODES_TABLE, CODES_TABLE_POWERS }; /* the last has powers of two as its scales */

/* name, then the fields of form_shape */
#define QUANTISED_FORMS(X)                           \
    X(FORM_4, 4, 2, 0, CODES_PLAIN, 0)               \
    X(FORM_4_OFFSET, 4, 2, 1, CODES_PLAIN, 0)        \
    X(FORM_4_TABLE, 4, 2, 0, CODES_TABLE, 0)         \
    X(FORM_4_POWERS, 4, 2, 0, CODES_TABLE_POWERS, 0) \
    X(FORM_5, 5, 2, 0, CODES_PLAIN, 0)               \
    X(FORM_5_OFFSET, 5, 2, 1, CODES_PLAIN, 0)        \
    X(FORM_8, 8, 2, 0, CODES_PLAIN, 0)               \
    X(FORM_2_K, 2, 4, 1, CODES_PLAIN, 4)             \
    X(FORM_3_K, 3, 4, 0, CODES_PLAIN, 5)             \
    X(FORM_4_K, 4, 2, 1, CODES_PLAIN, 6)             \
    X(FORM_4_K_TABLE, 4, 2, 0, CODES_TABLE, 5)       \
    X(FORM_5_K, 5, 2, 1, CODES_PLAIN, 6)             \
    X(FORM_6_K, 6, 4, 0, CODES_PLAIN, 7)

#define FORM_NAME(name, ...) name,
enum { QUANTISED_FORMS(FORM_NAME) FORM_F16, FORM_BF16, FORM_F32 };

typedef struct form_shape {
    int bits, groups; /* of a code, and in a slice */
    bool offsets;
    int codes;
    int sub_bits; /* 0 without sub-scales. Those of a form without offsets have a sign bit besides */
} form_shape;

static inline int low_bits(form_shape f) {
    return f.bits == 8 ? 8 : f.bits >= 4 ? 4 : 2;
}

static inline int slice_vectors(form_shape f) {
    return 2 * f.bits + 1 + (f.offsets && !f.sub_bits);
}

static inline int block_slices(form_shape f) {
    return f.sub_bits ? 4 : 1;
}

/* The vector of its block at which a slice begins. */
static inline int slice_start(form_shape f, int slice) {
    return (f.sub_bits > 0) + slice * slice_vectors(f);
}

/* The bit at which a group's sub-scale, or its sub-offset, begins. */
static inline int field_start(form_shape f, int group, bool offset) {
    return (group + offset * f.groups) * 32 / (f.groups << f.offsets);
}

typedef struct dsp_matrix {
    uint32_t at; /* in the op's buffer */
    int32_t rows, form, block_slices, block_bytes;
    int32_t panel_stride;     /* in bytes; the panels of a gated product's two matrices alternate */
    int32_t zero, level_bits; /* no code is further than 2^level_bits from zero */
    uint32_t table;           /* a vector whose halfword c is the code that replaces c */
    uint32_t bias;
} dsp_matrix;

/* From here on a place is in the program's own buffer, and 0 means none. Vectors of floats are aligned, and
 * padded with zeros to whole fours. */
typedef struct dsp_operand {
    uint32_t at;
    int32_t stride, width; /* in floats */
} dsp_operand;

/* plan/ops.h defines the ops. A gated product is a matmul whose parts are gate and up. */
enum {
    DSP_MATMUL,
    DSP_GLU,
    DSP_NORM,
    DSP_ATTENTION,
    DSP_SHORT_CONV,
    DSP_DELTA_NET,
    DSP_KEEP_OUTPUTS,
    DSP_GATE_RUNS,
    DSP_EXPERTS,
    DSP_CLAMP,
    DSP_GRID_CONV
};

/* An activation is x * gate(x), where gate(x) = 1 - gate(-x); SiLU's gate is the sigmoid. From 0 down, the
 * gate is a polynomial over each of 16 segments of 2^-segment_bits, in a t that goes from -1 to 1. The table
 * has a list of each power's factors, as Q18. The constants are Q30, and have a second list for their high
 * halves. */
typedef struct dsp_gate {
    uint32_t table; /* two vectors */
    int32_t segment_bits;
} dsp_gate;

enum { GATE_SEGMENTS = 16, GATE_DEGREE = 5, GATE_CONSTANT_HIGH };

/* Of shorts, in the order in which HVX looks them up. */
static inline int gate_index(int list, int segment) {
    return list / 4 * 2 * LANES + 2 * (list % 2 * GATE_SEGMENTS + segment) + list / 2 % 2;
}

typedef struct dsp_matmul {
    dsp_operand in, factor, outs[4];
    dsp_matrix parts[4];
    /* Only where several rows read one of the step's: scratch for HMX, with a vector for each of those, whose
     * first float undoes its scaling, and then its halves. */
    dsp_operand gathered;
    uint32_t norm;
    dsp_gate gate;
    int32_t n_parts, accumulate;
    float eps, softcap;
} dsp_matmul;

/* A choice is one of a row's n_used experts. The two products are a gated one and a matmul by the first
 * expert's matrices, with a row for each choice; that of the second is of whole fours. */
enum { DSP_EXPERTS_MOST = 1024, DSP_EXPERT_GROUPS = 64 };

typedef struct dsp_experts {
    dsp_operand router, out;
    uint32_t products;     /* two dsp_ops */
    uint32_t expert_bytes; /* from one expert's matrices to the next one's */
    uint32_t bias, scales;
    uint32_t chosen, shares; /* scratch, [row][n_used]: integers and floats */
    uint32_t owners;         /* scratch: the step's row that each row of the products is for */
    int32_t n_experts, n_used, sigmoid, unnormalised, groups, groups_used, accumulate;
    float least_sum; /* of the shares, where they are divided by it */
} dsp_experts;

typedef struct dsp_norm {
    dsp_operand in, out;
    uint32_t weight, bias;
    int32_t group, accumulate, centred;
    float eps, scale;
} dsp_norm;

typedef struct dsp_clamp {
    dsp_operand in, out, factor;
    dsp_gate gate;
    float low, high;
} dsp_clamp;

typedef struct dsp_grid_conv {
    dsp_operand in, neighbours, out;
    uint32_t taps; /* [neighbours][channels], with room to load whole fours */
} dsp_grid_conv;

typedef struct dsp_gate_runs {
    dsp_operand in, gates, out;
    int32_t in_run, run;
} dsp_gate_runs;

/* A page of a cache holds, for each head, its keys and then its values. Halves are HMX weight tiles, with
 * heads padded to whole tiles by zeros. Quantised ones have a strip for each 32 dimensions: a vector of the
 * positions' scales, and then their bytes of codes, placed so that whole vectors expand into those tiles. */
enum { CACHE_F16, CACHE_Q8_0, CACHE_Q4_0 };

typedef struct dsp_cache {
    uint32_t at, page_stride; /* in the op's buffer */
    int32_t pool, key_type, value_type, key_bytes, value_bytes;
} dsp_cache;

/* Indices of halves. Keys are [2][tiles of the head], and values [tiles of the head][2]. */
static inline int tile_index(int row, int column) {
    return row / 2 * 2 * LANES + 2 * column + row % 2;
}

static inline int key_index(int position, int dimension, int head_size) {
    return position / LANES * LANES * lanes_up(head_size) + tile_index(dimension, position % LANES);
}

static inline int value_index(int position, int dimension) {
    return dimension / LANES * LANES * DSP_PAGE_TOKENS + tile_index(position, dimension % LANES);
}

/* Of a position's 32 dimensions. */
static inline int code_bytes(int cache_type) {
    return cache_type == CACHE_Q8_0 ? 32 : 16;
}

static inline int strip_bytes(int cache_type) {
    return DSP_PAGE_TOKENS * (2 + code_bytes(cache_type));
}

/* Bytes from the start of a strip. */
static inline int scale_place(bool value, int position) {
    return 2 * (value ? position : 2 * (position % LANES) + position / LANES);
}

static inline int code_place(int cache_type, bool value, int position, int byte) {
    const int n = code_bytes(cache_type), row = position % LANES;
    const int half = value ? tile_index(row % n, row / n * n + byte) : tile_index(byte, row);
    return VECTOR_BYTES + 2 * half + position / LANES;
}

typedef struct dsp_attention {
    dsp_operand q, k, v, out, rope, q_rope;
    dsp_cache cache;
    dsp_gate sigmoid;
    uint32_t q_norm, k_norm;
    int32_t heads, kv_heads, head_size, window, adjacent, v_norm, gated, sees_ahead;
    float eps, scale;
} dsp_attention;

/* Both recurrent ops. A sequence's state is [n_taps - 1][fours_up(channels)], and for a delta net then
 * [value head][run of FOUR_LANES values][key][FOUR_LANES]: transposed, so that no sum runs across a vector.
 */
typedef struct dsp_recurrent {
    dsp_operand in, z, alpha, beta, out;
    dsp_gate silu;
    uint32_t state, state_bytes;
    /* From a revocable step: the states before it, and its rows of in, alpha and beta, each of whole fours.
     */
    uint32_t earlier;
    dsp_operand kept;
    uint32_t taps; /* [n_taps][fours_up(channels)] */
    uint32_t decay, alpha_bias, norm;
    int32_t channels, n_taps, key_heads, value_heads, head_size, by_channel;
    float eps, least_log_decay;
} dsp_recurrent;

typedef struct dsp_op {
    int32_t kind;
    int32_t buffer; /* which of the program's holds its weights or its cache; -1 for none */
    uint32_t microseconds;
    union {
        dsp_matmul matmul;
        dsp_experts experts;
        dsp_norm norm;
        dsp_clamp clamp;
        dsp_grid_conv grid_conv;
        dsp_gate_runs gate_runs;
        dsp_attention attention;
        dsp_recurrent recurrent;
    };
} dsp_op;

typedef struct dsp_row {
    int32_t sequence, position, ahead;
} dsp_row;

/* Before v79 qfloat has no infinity or NaN: an overflow is only a large number, which a norm would hide. So a
 * matmul or norm whose input reaches this limit marks the row's sequence, whose next result then holds a NaN.
 */
#define SOUND_LIMIT 1e30f

/* A revocable step keeps what the recurrent ops need to run again. Taking back runs only them, from the
 * earlier state, on the rows that stay. */
enum { STEP_PLAIN, STEP_REVOCABLE, STEP_TAKING_BACK };

typedef struct dsp_program {
    uint32_t heartbeat; /* counts finished ops, on a cache line of its own */
    uint32_t apart[31];
    uint32_t ops, buffers, rows, outputs, pages[2];
    int32_t n_ops, n_rows, n_outputs, pages_per_sequence;
    int32_t first_op, end_op; /* of this call; a step may take several */
    int32_t mode, first_kept; /* the second is the row of the revocable step from which to run again */
    dsp_operand stream, result;
    uint32_t spoilt;                 /* a flag for each sequence: see SOUND_LIMIT */
    uint32_t shared;                 /* scratch for all workers */
    uint32_t private, private_bytes; /* and for each of MAX_WORKERS */
} dsp_program;

/* What scratch has to hold. */
enum { INPUT_ROWS = 32, INPUT_BLOCK_BYTES = 64, HMX_QUERIES = 256, HMX_ROWS = 512 };
enum { SOFTMAX_BYTES = 4 * VECTOR_BYTES, READ_AHEAD = 4 * VECTOR_BYTES /* past the end of any buffer */ };

static inline int slices_up(int columns) {
    return (columns + SLICE_COLUMNS - 1) & -SLICE_COLUMNS;
}

static inline uint32_t matmul_shared_bytes(int columns) {
    return (uint32_t)(INPUT_ROWS * fours_up(columns) / LANES * (VECTOR_BYTES + INPUT_BLOCK_BYTES));
}

/* The sums of HMX's queries, or a softmax for each query head of a group in each span. */
static inline uint32_t attention_shared_bytes(int head_size, int group) {
    const int sums = HMX_QUERIES * 4 * fours_up(head_size);
    const int spans = MAX_WORKERS * group * (SOFTMAX_BYTES + 4 * fours_up(head_size));
    return (uint32_t)(sums > spans ? sums : spans);
}

/* Two rows. */
static inline uint32_t row_private_bytes(int columns) {
    return (uint32_t)(2 * 4 * fours_up(columns));
}

/* A group's queries and softmaxes, and a page of halves. */
static inline uint32_t attention_private_bytes(int head_size, int group) {
    return (uint32_t)(group * SOFTMAX_BYTES + (2 * 4 * group + 2 * DSP_PAGE_TOKENS) * fours_up(head_size));
}

#endif
