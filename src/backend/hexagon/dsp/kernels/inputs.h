/* A matmul's input rows as int8, four blocks at a time and with no scalar work: each block has eight lanes.
 *
 * Workers share a row in pieces. Its norm and the sum of its scales are known only once every piece is
 * quantised, so the norm is applied to the results, and the blocks' shares are worked out in a second pass.
 */
#ifndef HEXAGON_INPUTS_H
#define HEXAGON_INPUTS_H

#include "floats.h"

enum { ROW_PIECES = 4 };

#define IN_EACH_BLOCK(...) ((vec){__VA_ARGS__, __VA_ARGS__, __VA_ARGS__, __VA_ARGS__})

typedef struct input_rows {
    const context *c;
    int n_rows, n_fours;
    int rows[INPUT_ROWS]; /* of the op's input */
    vec *floats;          /* [row][n_fours][4], or NULL if no matrix takes floats */
    vec *blocks;          /* [row][n_fours][2]: codes and largest sizes, and then input_blocks */
    float squares[INPUT_ROWS][ROW_PIECES], tops[INPUT_ROWS][ROW_PIECES];
    float norms[INPUT_ROWS];   /* what a product with `floats` is to be multiplied by */
    float factors[INPUT_ROWS]; /* and dot_panel's result, besides the unit */
} input_rows;

INLINE int owner_of(const context *c, int row) {
    return c->owners ? c->owners[row] : row;
}

/* Columns of a row times the norm's weights, if it has any. */
INLINE four weighted_input(const float *x, const vec *weights, int first, int width, four *squares) {
    const four raw = load4(x + first, width - first);
    if (!weights)
        return raw;
    *squares = f4_add_product(*squares, raw, raw);
    return f4_multiply(raw, gather4(weights + first / LANES, 1));
}

/* Each lane's own value and that of the lane `bytes` away, as the lower lane's and the higher one's. */
INLINE HVX_VectorPair partners(vec x, int bytes) {
    return Q6_W_vshuff_VVR(x, x, bytes);
}

/* Vector i gets column i of every quad. */
INLINE four by_column(four x) {
    const HVX_VectorPair a = Q6_W_vdeal_VVR(x.v[1], x.v[0], -4), b = Q6_W_vdeal_VVR(x.v[3], x.v[2], -4);
    const HVX_VectorPair even = Q6_W_vdeal_VVR(Q6_V_lo_W(b), Q6_V_lo_W(a), -4);
    const HVX_VectorPair odd = Q6_W_vdeal_VVR(Q6_V_hi_W(b), Q6_V_hi_W(a), -4);
    return (four){{Q6_V_lo_W(even), Q6_V_lo_W(odd), Q6_V_hi_W(even), Q6_V_hi_W(odd)}};
}

/* Leaves the codes in out[0], and each block's largest size in its lanes of out[1]. */
INLINE void quantise_blocks(four x, vec *out) {
    x = by_column(x);
    vec top = splat(1e-30f);
    EACH(i) top = Q6_Vw_vmax_VwVw(top, f_abs(x.v[i]));
    UNROLLED
    for (int bytes = 4; bytes <= 16; bytes *= 2)
        top = Q6_Vw_vmax_VwVw(Q6_V_lo_W(partners(top, bytes)), Q6_V_hi_W(partners(top, bytes)));
    const vec share = times_q15(reciprocal(fraction_of(top)), rough(127.0 / 128), 1);
    const vec to_levels = f_from_int(share) + ((127 + 7 - 31) << 23) - (top & 0x7F800000);
    /* The second byte of each sum is the nearest integer. */
    x = f4_add_product(four_of(splat(0x1.8p15f + 0.5f)), x, four_of(to_levels));
    out[0] = Q6_Vh_vshuffe_VhVh(Q6_Vb_vshuffo_VbVb(x.v[3], x.v[1]), Q6_Vb_vshuffo_VbVb(x.v[2], x.v[0]));
    out[1] = top;
}

/* Turns those two vectors into four input_blocks. */
INLINE void describe_blocks(vec *blocks, float to_share) {
    const vec codes = blocks[0], share = f_to_fixed(f_scale(blocks[1], to_share), 31);
    vec sums = Q6_Vw_vrmpy_VubVb(Q6_Vb_vsplat_R(1), codes);
    UNROLLED
    for (int bytes = 4; bytes <= 8; bytes *= 2)
        sums = Q6_V_lo_W(partners(sums, bytes)) + Q6_V_hi_W(partners(sums, bytes));
    sums = (Q6_V_lo_W(partners(sums, 16)) & IN_EACH_BLOCK(0, -1, 0, -1, -1, 0, -1, 0)) +
           (Q6_V_hi_W(partners(sums, 16)) & IN_EACH_BLOCK(0, 0, -1, -1, 0, -1, -1, 0));
    const vec facts = (share & IN_EACH_BLOCK(-1, 0, 0, 0, 0, 0, 0, 0)) |
                      (sums & IN_EACH_BLOCK(0, -1, -1, -1, 0, 0, 0, 0)) |
                      (times_q31(Q6_Vw_vasl_VwR(sums, 19), share) & IN_EACH_BLOCK(0, 0, 0, 0, -1, -1, -1, 0));
    const HVX_VectorPair both = Q6_W_vshuff_VVR(facts, codes, -32);
    blocks[0] = Q6_V_lo_W(both);
    blocks[1] = Q6_V_hi_W(both);
}

INLINE int piece_start(const input_rows *in, int piece) {
    return in->n_fours * piece / ROW_PIECES;
}

static void quantise_piece(void *job, int task, int worker) {
    (void)worker;
    input_rows *in = job;
    const dsp_matmul *o = &in->c->op->matmul;
    const int row = task / ROW_PIECES, piece = task % ROW_PIECES, width = o->in.width;
    const int end = piece_start(in, piece + 1);
    const float *x = row_of(in->c, o->in, in->rows[row]);
    const vec *weights = place(in->c, o->norm);
    four squares = four_of(Q6_V_vzero());
    vec tops = Q6_V_vzero();
    for (int i = piece_start(in, piece); i < end; i++) {
        const four v = weighted_input(x, weights, i * FOUR_LANES, width, &squares);
        if (in->floats)
            scatter4(in->floats + 4 * (row * in->n_fours + i), 1, v);
        vec *blocks = in->blocks + 2 * (row * in->n_fours + i);
        quantise_blocks(v, blocks);
        tops = f_add(tops, blocks[1]);
    }
    in->squares[row][piece] = weights ? total4(squares) : 0;
    in->tops[row][piece] = total(tops) / 8;
}

static void describe_piece(void *job, int task, int worker) {
    (void)worker;
    input_rows *in = job;
    const dsp_matmul *o = &in->c->op->matmul;
    const int row = task / ROW_PIECES, piece = task % ROW_PIECES, end = piece_start(in, piece + 1);
    float squares = 0, tops = 0;
    for (int i = 0; i < ROW_PIECES; i++) {
        squares += in->squares[row][i];
        tops += in->tops[row][i];
    }
    tops *= 1.001f; /* so that no rounding takes the shares past 1 */
    const float to_share = 1 / tops;
    for (int i = piece_start(in, piece); i < end; i++)
        describe_blocks(in->blocks + 2 * (row * in->n_fours + i), to_share);
    if (piece == 0) {
        check_size(in->c, o->gathered.at ? in->rows[row] : owner_of(in->c, in->rows[row]), squares + tops);
        in->norms[row] = o->norm ? rms_factor(squares, o->in.width, o->eps) : 1;
        in->factors[row] = in->norms[row] * tops * (0x1p-19f / 127);
    }
}

#endif
