/* The cases: every op and type at awkward sizes, then the shapes of published models. */
#include "backend/check/fixture.h"

#include "base/util.h"

#include <math.h>

/* Each tolerance is about three times the rounding that a kernel may introduce. */
#define FLOAT_ONLY 2e-5f
#define HALF_ROUNDING 1.5e-3f /* weights or scales as halves: 3e-4 each; the inputs are exact */
#define HALF_ATTENTION 3e-3f  /* q, k, v and the probabilities as halves */
#define INT8_ROUNDING 2.5e-2f /* activations as int8: 0.4 to 0.7%, and twice that through a gated product */
#define INT8_CHAIN 5e-2f      /* several such steps in a row */

static const int small_batches[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 31, 32, 33, 1, 0};
static const int tile_batches[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 31, 32, 33, 70, 1, 0};
static const int few_batches[] = {1, 3, 8, 33, 1, 0};
static const int many_batches[] = {261, 0};
static const int first_batches[] = {1, 6, 0};
static const int tier_batches[] = {1, 2, 3, 19, 0};
static const int input_batches[] = {1, 3, 70, 33, 330, 9, 0};
static const int long_batches[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 31, 32, 33, 512, 1, 0};

enum {
    NORMED = 1,
    BIASED = 2,
    ACCUMULATES = 4,
    GELU = 8,
    NO_UP = 16,
    GATED = 32,
    ADJACENT = 64,
    V_FROM_K = 128,
    SHARED = 256, /* a second attention reads the cache, for output rows only */
    CAPPED = 512,
    SPIKED = 1024,
    CENTRED = 1 << 12,
    SIGMOID = 1 << 13,
    UNNORMALISED = 1 << 14,
    BY_CHANNEL = 1 << 15,
    UNGATED = 1 << 16,
    GELU_ERF = 1 << 17,
    GELU_QUICK = 1 << 18,
    AHEAD = 1 << 19,   /* over spans among causal rows */
    ENCODER = 1 << 20, /* ahead, over whole inputs */
    OWN_UP_TYPE = 1 << 21,
};

typedef struct spec {
    const char *name;
    void (*build)(fixture *f, const struct spec *s);
    type_id types[3];
    int size[6]; /* as each builder says */
    unsigned flags;
    const int *batches;
} spec;

static normed_input new_input(fixture *f, int width, unsigned flags) {
    f->tolerance = flags & NORMED ? INT8_ROUNDING : HALF_ROUNDING;
    if (!(flags & NORMED))
        return (normed_input){fixture_field(f, flags & SPIKED ? FIELD_SPIKED : FIELD_GRID, width), NULL, 0};
    const operand x = fixture_field(f, FIELD_INPUT, width);
    return (normed_input){x, fixture_vector(f, width, 1, 0.2f), 0.25f}; /* an eps that cannot be ignored */
}

static const float *new_bias(fixture *f, int count, unsigned flags) {
    return flags & BIASED ? fixture_vector(f, count, 0, 0.5f) : NULL;
}

static activation activation_of(unsigned flags) {
    return flags & GELU         ? ACTIVATION_GELU
           : flags & GELU_ERF   ? ACTIVATION_GELU_ERF
           : flags & GELU_QUICK ? ACTIVATION_GELU_QUICK
                                : ACTIVATION_SILU;
}

/* size: columns, then each part's rows */
static void build_matmul(fixture *f, const spec *s) {
    op_matmul *o = &fixture_op(f, OP_MATMUL)->matmul;
    o->in = new_input(f, s->size[0], s->flags);
    o->accumulate = s->flags & ACCUMULATES;
    for (; o->n_parts < MATMUL_MAX_PARTS && s->size[o->n_parts + 1]; o->n_parts++) {
        struct matmul_part *part = &o->parts[o->n_parts];
        const int rows = s->size[o->n_parts + 1];
        part->weight = fixture_matrix(f, s->types[MIN(o->n_parts, 2)], s->size[0], rows);
        part->bias = new_bias(f, rows, s->flags);
        part->out = fixture_field(f, o->accumulate ? FIELD_UPDATED : FIELD_OUTPUT, rows);
    }
}

/* size: columns, rows */
static void build_head(fixture *f, const spec *s) {
    fixture_op(f, OP_KEEP_OUTPUTS);
    op_matmul *o = &fixture_op(f, OP_MATMUL)->matmul;
    o->in = new_input(f, s->size[0], s->flags);
    o->n_parts = 1;
    o->parts[0].weight = fixture_matrix(f, s->types[0], s->size[0], s->size[1]);
    o->parts[0].out = f->plan.result = fixture_buffer(f, s->size[1]);
    o->softcap = s->flags & CAPPED ? 2 : 0;
}

/* size: columns, rows */
static void build_glu(fixture *f, const spec *s) {
    op_glu *o = &fixture_op(f, OP_GLU)->glu;
    const int rows = s->size[1];
    o->in = new_input(f, s->size[0], s->flags);
    o->gate = fixture_matrix(f, s->types[0], s->size[0], rows);
    o->gate_bias = new_bias(f, rows, s->flags);
    if (s->flags & NO_UP) {
        o->factor = fixture_field(f, FIELD_INPUT, rows);
    } else if (!(s->flags & UNGATED)) {
        o->up = fixture_matrix(f, s->types[1], s->size[0], rows);
        o->up_bias = new_bias(f, rows, s->flags);
    }
    o->activation = activation_of(s->flags);
    o->out = fixture_field(f, FIELD_OUTPUT, rows);
}

/* size: width, group */
static void build_norm(fixture *f, const spec *s) {
    op_norm *o = &fixture_op(f, OP_NORM)->norm;
    *o = (op_norm){.group = s->size[1], .eps = 0.25f, .scale = 0.7f, .accumulate = s->flags & ACCUMULATES};
    o->in = fixture_field(f, FIELD_INPUT, s->size[0]);
    o->out = fixture_field(f, o->accumulate ? FIELD_UPDATED : FIELD_OUTPUT, s->size[0]);
    o->weight = fixture_vector(f, o->group, 1, 0.2f);
    o->centred = s->flags & CENTRED;
    o->bias = new_bias(f, o->group, s->flags);
    f->tolerance = FLOAT_ONLY;
}

/* size: width. If it is GATED, it also works in place. */
static void build_clamp(fixture *f, const spec *s) {
    op_clamp *o = &fixture_op(f, OP_CLAMP)->clamp;
    const bool gated = s->flags & GATED;
    *o = (op_clamp){.bounds = {-1.75f, 1.25f}, .activation = activation_of(s->flags)};
    o->in = fixture_field(f, gated ? FIELD_UPDATED : FIELD_INPUT, s->size[0]);
    o->out = gated ? o->in : fixture_field(f, FIELD_OUTPUT, s->size[0]);
    if (gated)
        o->factor = fixture_field(f, FIELD_INPUT, s->size[0]);
    f->tolerance = FLOAT_ONLY;
}

/* size: gates, a run of the input, a run of the output */
static void build_gate(fixture *f, const spec *s) {
    op_gate *o = &fixture_op(f, OP_GATE)->gate;
    o->in = fixture_field(f, FIELD_INPUT, s->size[0] * s->size[1]);
    o->gates = fixture_field(f, FIELD_INPUT, s->size[0]);
    o->out = fixture_field(f, FIELD_OUTPUT, s->size[0] * s->size[2]);
    f->tolerance = FLOAT_ONLY;
}

/* size: width, run, head size, groups */
static void build_rotate(fixture *f, const spec *s) {
    const int width = s->size[0];
    op_rotate *o = &fixture_op(f, OP_ROTATE)->rotate;
    o->in = (normed_input){.x = fixture_field(f, FIELD_INPUT, width), .eps = 0.25f};
    o->in.norm = s->flags & NORMED ? fixture_vector(f, width, 1, 0.2f) : NULL;
    o->out = fixture_field(f, FIELD_OUTPUT, width);
    o->rotation = (rotation){s->size[1], fixture_vector(f, width, 0, 1), s->size[2], s->size[3]};
    f->tolerance = FLOAT_ONLY;
}

/* size: heads, KV heads, head size, rotated dimensions, window, history. Sets all but q, k, v and out. */
static op_attention *new_attention(fixture *f, const spec *s, type_id key_type, type_id value_type) {
    op_attention *o = &fixture_op(f, OP_ATTENTION)->attention;
    *o = (op_attention){
        .heads = s->size[0],
        .kv_heads = s->size[1],
        .head_size = s->size[2],
        .window = s->size[4],
        .pairing = s->flags & ADJACENT ? ROPE_ADJACENT : ROPE_HALVES,
        .gated = s->flags & GATED,
        .v_norm = s->flags & V_FROM_K,
        .sees_ahead = s->flags & (AHEAD | ENCODER),
        .eps = 0.25f,
        .scale = 1.3f / sqrtf((float)s->size[2]),
    };
    if (s->size[3])
        o->rope = fixture_field(f, FIELD_ANGLES, s->size[3]);
    o->q_rope = s->flags & ADJACENT ? fixture_field(f, FIELD_ANGLES, s->size[3]) : o->rope;
    if (s->flags & NORMED) {
        o->q_norm = fixture_vector(f, o->head_size, 1, 0.2f);
        o->k_norm = fixture_vector(f, o->head_size, 1, 0.2f);
    }
    f->whole_inputs = s->flags & ENCODER;
    f->cache = (kv_cache){o->window && !f->whole_inputs ? POOL_WINDOW : POOL_FULL,
                          o->kv_heads,
                          o->head_size,
                          type_by_id(key_type),
                          type_by_id(value_type),
                          .offset = 96};
    f->plan.caches = &f->cache;
    f->plan.n_caches = 1;
    /* A value on the edge between two codes may round either way, which would be the whole result at
     * position 0, so quantised caches start further on. */
    const bool halves = key_type == TYPE_F16 && value_type == TYPE_F16;
    f->history[0] = halves ? 0 : 100;
    f->history[1] = s->size[5];
    f->history[2] = 2 * PAGE_TOKENS - 1;
    f->tolerance = halves ? HALF_ATTENTION : INT8_ROUNDING;
    return o;
}

static void build_attention(fixture *f, const spec *s) {
    op_attention *o = new_attention(f, s, s->types[0], s->types[1]);
    const int width = o->heads * o->head_size;
    o->q = fixture_field(f, FIELD_CONSUMED, o->gated ? 2 * width : width);
    o->k = fixture_field(f, FIELD_CONSUMED, o->kv_heads * o->head_size);
    o->v = s->flags & V_FROM_K ? o->k : fixture_field(f, FIELD_CONSUMED, o->k.width);
    o->out = fixture_field(f, FIELD_OUTPUT, width);
    if (s->flags & SHARED) {
        fixture_op(f, OP_KEEP_OUTPUTS);
        op_attention *reader = &fixture_op(f, OP_ATTENTION)->attention;
        *reader = *o;
        reader->k = reader->v = (operand){0};
        reader->q = fixture_field(f, FIELD_CONSUMED, o->q.width);
        reader->out = fixture_field(f, FIELD_OUTPUT, width);
    }
}

static void add_residual(fixture *f, type_id type, operand in, operand x) {
    op_matmul *o = &fixture_op(f, OP_MATMUL)->matmul;
    *o = (op_matmul){.in.x = in, .n_parts = 1, .accumulate = true};
    o->parts[0] = (struct matmul_part){fixture_matrix(f, type, in.width, x.width), NULL, x};
}

/* A dense layer as the planner lays it out, for back ends that fuse across ops. size: as for attention. */
static void build_layer(fixture *f, const spec *s) {
    enum { WIDTH = 256, HIDDEN = 512 };
    const operand x = fixture_field(f, FIELD_UPDATED, WIDTH);
    op_matmul *qkv = &fixture_op(f, OP_MATMUL)->matmul;
    op_attention *attention = new_attention(f, s, TYPE_F16, TYPE_F16);
    const int q_width = attention->heads * attention->head_size;
    const int kv_width = attention->kv_heads * attention->head_size;
    const operand all = fixture_buffer(f, q_width + 2 * kv_width);
    attention->q = (operand){all.buffer, 0, q_width};
    attention->k = (operand){all.buffer, q_width, kv_width};
    attention->v = (operand){all.buffer, q_width + kv_width, kv_width};
    attention->out = fixture_buffer(f, q_width);
    *qkv = (op_matmul){.in = {x, fixture_vector(f, WIDTH, 1, 0.2f), 1e-5f}, .n_parts = 3};
    const operand outs[] = {attention->q, attention->k, attention->v};
    for (int i = 0; i < 3; i++) {
        qkv->parts[i].weight = fixture_matrix(f, s->types[i == 2], WIDTH, outs[i].width);
        qkv->parts[i].bias = new_bias(f, outs[i].width, s->flags);
        qkv->parts[i].out = outs[i];
    }
    add_residual(f, s->types[0], attention->out, x);
    fixture_op(f, OP_KEEP_OUTPUTS);
    op_glu *glu = &fixture_op(f, OP_GLU)->glu;
    glu->in = (normed_input){x, fixture_vector(f, WIDTH, 1, 0.2f), 1e-5f};
    glu->gate = fixture_matrix(f, s->types[0], WIDTH, HIDDEN);
    glu->up = fixture_matrix(f, s->types[0], WIDTH, HIDDEN);
    glu->out = fixture_buffer(f, HIDDEN);
    add_residual(f, s->types[1], glu->out, x);
    f->tolerance = INT8_CHAIN;
}

static operand add_layer_norm(fixture *f, operand in, operand out) {
    op *o = fixture_op(f, OP_NORM);
    o->norm = (op_norm){
        in, out, fixture_vector(f, in.width, 1, 0.2f), in.width, 1e-6f, .scale = 1, .centred = true};
    o->norm.bias = new_bias(f, in.width, BIASED);
    o->resumable = true;
    return out;
}

/* Two layers of an image encoder, which take turns with one cache. size: as for attention. */
static void build_encoder(fixture *f, const spec *s) {
    const int width = s->size[0] * s->size[2], padded = ROUND_UP(width, OPERAND_ALIGN);
    const operand x = fixture_field(f, FIELD_UPDATED, width), normed = fixture_field(f, FIELD_OUTPUT, width);
    const int projected = fixture_buffer(f, 3 * padded).buffer, mixed = fixture_buffer(f, 2 * width).buffer;
    for (int layer = 0; layer < 2; layer++) {
        const normed_input h = {.x = add_layer_norm(f, x, normed)};
        op_matmul *qkv = &fixture_op(f, OP_MATMUL)->matmul;
        *qkv = (op_matmul){.in = h, .n_parts = 3};
        for (int i = 0; i < 3; i++) {
            qkv->parts[i].weight = fixture_matrix(f, s->types[0], width, width);
            qkv->parts[i].bias = new_bias(f, width, BIASED);
            qkv->parts[i].out = (operand){projected, i * padded, width};
        }
        op_attention *attention = new_attention(f, s, TYPE_F16, TYPE_F16);
        attention->q = qkv->parts[0].out;
        attention->k = qkv->parts[1].out;
        attention->v = qkv->parts[2].out;
        attention->out = (operand){mixed, 0, width};
        add_residual(f, s->types[0], attention->out, x);
        add_layer_norm(f, x, normed);
        op_glu *mlp = &fixture_op(f, OP_GLU)->glu;
        *mlp = (op_glu){.in = h, .activation = ACTIVATION_GELU, .out = {mixed, 0, 2 * width}};
        mlp->gate = fixture_matrix(f, s->types[0], width, 2 * width);
        mlp->gate_bias = new_bias(f, 2 * width, BIASED);
        add_residual(f, s->types[1], mlp->out, x);
    }
    f->tolerance = INT8_CHAIN;
}

static void add_post_norm(fixture *f, operand x, operand branch) {
    fixture_op(f, OP_NORM)->norm =
        (op_norm){branch, x, fixture_vector(f, x.width, 1, 0.2f), x.width, 0.25f, 0.7f, .accumulate = true};
}

/* Products between norms that add to their input, for back ends that fuse the two. size: width */
static void build_post_norms(fixture *f, const spec *s) {
    const int width = s->size[0];
    const operand x = fixture_field(f, FIELD_UPDATED, width);
    operand branch = fixture_field(f, FIELD_INPUT, width);
    for (int i = 0; i < 3; i++) {
        add_post_norm(f, x, branch);
        branch = fixture_field(f, FIELD_OUTPUT, width);
        const normed_input in = {x, i == 1 ? NULL : fixture_vector(f, width, 1, 0.2f), 0.25f};
        const matrix weight = fixture_matrix(f, s->types[i == 2 ? 2 : 0], width, width);
        if (i == 1)
            fixture_op(f, OP_GLU)->glu =
                (op_glu){in, weight, fixture_matrix(f, s->types[1], width, width), .out = branch};
        else
            fixture_op(f, OP_MATMUL)->matmul = (op_matmul){in, 1, .parts = {{weight, NULL, branch}}};
    }
    add_post_norm(f, x, branch);
    f->tolerance = INT8_CHAIN;
}

static convolution new_convolution(fixture *f, int channels, int n_taps, size_t other_floats) {
    f->state = (recurrent_state){(size_t)(channels * (n_taps - 1)) + other_floats, .offset = 20};
    f->plan.states = &f->state;
    f->plan.n_states = 1;
    f->history[1] = f->history[2] = 5;
    return (convolution){fixture_vector(f, channels * n_taps, 0, 0.6f), channels, n_taps};
}

/* size: channels, taps */
static void build_short_conv(fixture *f, const spec *s) {
    op_short_conv *o = &fixture_op(f, OP_SHORT_CONV)->short_conv;
    o->conv = new_convolution(f, s->size[0], s->size[1], 0);
    o->in = fixture_field(f, FIELD_INPUT, 3 * s->size[0]);
    o->out = fixture_field(f, FIELD_OUTPUT, s->size[0]);
    f->tolerance = FLOAT_ONLY;
}

/* size: channels */
static void build_grid_conv(fixture *f, const spec *s) {
    op_grid_conv *o = &fixture_op(f, OP_GRID_CONV)->grid_conv;
    o->in = fixture_field(f, FIELD_INPUT, 3 * s->size[0]);
    o->neighbours = fixture_field(f, FIELD_DISTANCES, GRID_TAPS);
    o->out = fixture_field(f, FIELD_OUTPUT, s->size[0]);
    o->taps = fixture_vector(f, GRID_TAPS * s->size[0], 0, 0.6f);
    f->whole_inputs = true;
    f->tolerance = FLOAT_ONLY;
}

/* size: key heads, value heads, head size, taps */
static void build_delta_net(fixture *f, const spec *s) {
    op_delta_net *o = &fixture_op(f, OP_DELTA_NET)->delta_net;
    *o = (op_delta_net){
        .key_heads = s->size[0], .value_heads = s->size[1], .head_size = s->size[2], .eps = 1e-3f};
    const int width = o->value_heads * o->head_size;
    const int channels = 2 * o->key_heads * o->head_size + width;
    o->conv = new_convolution(f, channels, s->size[3], (size_t)width * (size_t)o->head_size);
    o->qkv = fixture_field(f, FIELD_CONSUMED, channels);
    o->z = fixture_field(f, FIELD_CONSUMED, width);
    o->by_channel = s->flags & BY_CHANNEL;
    o->least_log_decay = -0.7f;
    o->alpha = fixture_field(f, FIELD_CONSUMED, o->by_channel ? width : o->value_heads);
    o->beta = fixture_field(f, FIELD_CONSUMED, o->value_heads);
    o->out = fixture_field(f, FIELD_OUTPUT, width);
    o->decay = fixture_vector(f, o->value_heads, o->by_channel ? 2 : -0.2f, 0.05f);
    o->alpha_bias = fixture_vector(f, o->alpha.width, 0, 0.5f);
    o->norm = fixture_vector(f, o->head_size, 1, 0.2f);
    f->tolerance = 10 * FLOAT_ONLY; /* rounding is carried from token to token */
}

static const matrix *new_experts(fixture *f, type_id type, int cols, int rows, int count) {
    const matrix all = fixture_matrix(f, type, cols, rows * count);
    matrix *each = ARENA_NEW(&f->memory, matrix, count);
    f->out_of_memory |= !each;
    for (int e = 0; !f->out_of_memory && e < count; e++)
        each[e] = matrix_slice(&all, e * rows, rows);
    return each;
}

/* size: width, an expert's width, experts, experts used, groups, groups used */
static void build_experts(fixture *f, const spec *s) {
    op_experts *o = &fixture_op(f, OP_EXPERTS)->experts;
    const int width = s->size[0];
    *o = (op_experts){.n_experts = s->size[2], .n_used = s->size[3], .accumulate = s->flags & ACCUMULATES};
    o->activation = activation_of(s->flags);
    o->in = new_input(f, width, NORMED);
    if (o->accumulate)
        f->fields[0].kind = FIELD_UPDATED;
    o->out = o->accumulate ? o->in.x : fixture_field(f, FIELD_OUTPUT, width);
    o->router = fixture_field(f, FIELD_INPUT, o->n_experts);
    o->gate = new_experts(f, s->types[0], width, s->size[1], o->n_experts);
    o->up = new_experts(f, s->types[s->flags & OWN_UP_TYPE ? 2 : 0], width, s->size[1], o->n_experts);
    o->down = new_experts(f, s->types[1], s->size[1], width, o->n_experts);
    o->scales = o->accumulate ? NULL : fixture_vector(f, o->n_experts, 1, 0.2f);
    o->routing = (routing){s->flags & SIGMOID, s->flags & UNNORMALISED, new_bias(f, o->n_experts, s->flags),
                           s->size[4], s->size[5]};
    f->tolerance = INT8_CHAIN;
}

// clang-format off
#define T3(a, b, c) {TYPE_##a, TYPE_##b, TYPE_##c}
#define T2(a, b) T3(a, b, b)
#define T1(a) T3(a, a, a)
#define EACH_SIZE(type, narrow, wide) \
    {"matmul " #type, build_matmul, T1(type), {narrow, 67, 1, 16}, BIASED, tile_batches}, \
    {"matmul " #type " residual", build_matmul, T1(type), {wide, 133}, ACCUMULATES, few_batches}

static const spec specs[] = {
    EACH_SIZE(F32, 37, 1100),    EACH_SIZE(F16, 75, 1152),    EACH_SIZE(BF16, 100, 1057),
    EACH_SIZE(Q4_0, 96, 2336),   EACH_SIZE(Q4_1, 32, 576),    EACH_SIZE(Q5_0, 160, 1152),
    EACH_SIZE(Q5_1, 96, 896),    EACH_SIZE(Q8_0, 224, 2336),  EACH_SIZE(IQ4_NL, 96, 896),
    EACH_SIZE(MXFP4, 160, 1152), EACH_SIZE(Q2_K, 256, 1280),  EACH_SIZE(Q3_K, 256, 1280),
    EACH_SIZE(Q4_K, 256, 2304),  EACH_SIZE(Q5_K, 256, 1280),  EACH_SIZE(Q6_K, 256, 2304),
    EACH_SIZE(IQ4_XS, 256, 1280), EACH_SIZE(Q1_0, 128, 1152), EACH_SIZE(Q2_0, 192, 2368),
    {"matmul low bits",     build_matmul, T3(PQ2_0, Q1_0, Q2_0), {640, 67, 17, 5},   SPIKED,          few_batches},
    {"matmul mixed",        build_matmul, T3(Q4_K, Q6_K, Q8_0), {512, 96, 33, 5, 2}, NORMED | BIASED, few_batches},
    {"matmul mixed floats", build_matmul, T3(Q4_0, F16, F32),   {256, 40, 3, 17},    NORMED,          few_batches},
    {"matmul outliers",     build_matmul, T3(Q4_K, Q6_K, Q4_0), {1280, 33, 17, 5},   SPIKED,          few_batches},
    {"matmul long rows",    build_matmul, T1(Q4_0),             {8480, 17},          NORMED,          first_batches},
    {"matmul many tokens",  build_matmul, T1(Q4_0),             {96, 67},            0,               many_batches},
    {"head Q6_K",           build_head,   T1(Q6_K),             {256, 2051},         NORMED,          few_batches},
    {"head capped",         build_head,   T1(Q8_0),             {64, 333},           NORMED | CAPPED, few_batches},

    {"glu Q4_0",       build_glu, T1(Q4_0),       {288, 131}, 0,             tile_batches},
    {"glu Q8_0",       build_glu, T1(Q8_0),       {160, 160}, BIASED | GELU, few_batches},
    {"glu Q4_K",       build_glu, T1(Q4_K),       {512, 256}, NORMED,        few_batches},
    {"glu mixed",      build_glu, T2(Q4_K, Q6_K), {256, 517}, 0,             few_batches},
    {"glu F16 factor", build_glu, T1(F16),        {72, 130},  NO_UP | GELU,  few_batches},
    {"norm",           build_norm, T1(F32),       {1153, 1153}, ACCUMULATES, few_batches},
    {"norm groups",    build_norm, T1(F32),       {120, 24},  0,             few_batches},
    {"rotate",         build_rotate, T1(F32),     {3072, 1024, 3072, 1}, NORMED, few_batches},
    {"rotate heads",   build_rotate, T1(F32),     {240, 16, 20, 3},      NORMED, few_batches},
    {"rotate longest", build_rotate, T1(F32),     {4096, 4096, 128, 16}, 0,      first_batches},

    {"attention 64",         build_attention, T1(F16),        {9, 3, 64, 64, 0, 290},    ADJACENT,          tile_batches},
    {"attention 128",        build_attention, T1(F16),        {6, 1, 128, 128, 0, 1100}, NORMED,            few_batches},
    {"attention 20 window",  build_attention, T1(F16),        {2, 2, 20, 12, 7, 70},     0,                 small_batches},
    {"attention 96 no rope", build_attention, T1(F16),        {2, 2, 96, 0, 100, 200},   0,                 few_batches},
    {"attention 256 gated",  build_attention, T1(F16),        {4, 1, 256, 64, 0, 70},    NORMED | GATED,    few_batches},
    {"attention 512 shared", build_attention, T1(F16),        {2, 1, 512, 512, 90, 150}, NORMED | V_FROM_K | SHARED, few_batches},
    {"attention Q8_0",       build_attention, T1(Q8_0),       {4, 2, 64, 64, 0, 290},    0,                 few_batches},
    {"attention Q4_0",       build_attention, T1(Q4_0),       {4, 2, 64, 64, 0, 290},    NORMED,            few_batches},
    {"attention Q8_0 F16",   build_attention, T2(Q8_0, F16),  {4, 2, 64, 64, 120, 290},  ADJACENT,          few_batches},
    {"layer Q4_0",           build_layer,     T1(Q4_0),       {4, 2, 64, 64, 0, 70},     BIASED | ADJACENT, small_batches},
    {"layer Q4_K",           build_layer,     T2(Q4_K, Q6_K), {4, 2, 64, 64, 0, 70},     NORMED,            few_batches},
    {"post norms",           build_post_norms, T3(Q4_0, Q8_0, F16), {96},                0,                 first_batches},

    {"short conv",    build_short_conv, T1(F32),        {75, 3},          0,           small_batches},
    {"delta net 20",  build_delta_net,  T1(F32),        {2, 6, 20, 4},    0,           small_batches},
    {"delta net 128", build_delta_net,  T1(F32),        {1, 2, 128, 4},   0,           few_batches},
    {"experts Q4_K",  build_experts,    T2(Q4_K, Q6_K), {256, 256, 5, 2}, ACCUMULATES, few_batches},
    {"experts Q4_0",  build_experts,    T2(Q4_0, Q8_0), {160, 96, 19, 8}, GELU,        tile_batches},

    /* Small enough for a simulator that checks every access. They run only when asked for by name. */
    {"mini matmul",     build_matmul,     T3(Q5_1, Q8_0, Q8_0), {96, 9, 3},        NORMED | BIASED, few_batches},
    {"mini floats",     build_glu,        T1(F16),        {37, 5},               0,           few_batches},
    {"mini head",       build_head,       T1(Q6_K),       {256, 90},             NORMED,      few_batches},
    {"mini attention",  build_attention,  T1(F16),        {2, 1, 12, 8, 0, 200}, NORMED,      few_batches},
    {"mini codes",      build_attention,  T2(Q8_0, Q4_0), {1, 1, 32, 32, 9, 70}, GATED,       few_batches},
    {"mini short conv", build_short_conv, T1(F32),        {5, 3},                0,           few_batches},
    {"mini delta net",  build_delta_net,  T1(F32),        {1, 1, 4, 2},          0,           few_batches},
    {"mini experts",    build_experts,    T1(Q4_0),       {32, 32, 3, 2},        ACCUMULATES, few_batches},
    {"mini post norms", build_post_norms, T1(Q4_0),       {32},                  0,           few_batches},

    /* Qwen2.5-1.5B, SmolLM2-135M and Qwen3.5-2B. */
    {"real qkv Q4_0",  build_matmul,    T1(Q4_0),             {1536, 1536, 256, 256},    BIASED,      long_batches},
    {"real qkv Q8_0",  build_matmul,    T1(Q8_0),             {1536, 1536, 256, 256},    BIASED,      long_batches},
    {"real qkv Q4_K",  build_matmul,    T3(Q4_K, Q4_K, Q6_K), {1536, 1536, 256, 256},    BIASED,      long_batches},
    {"real glu Q4_K",  build_glu,       T1(Q4_K),             {1536, 8960},              NORMED,      few_batches},
    {"real glu Q8_0",  build_glu,       T1(Q8_0),             {576, 1536},               0,           long_batches},
    {"real down Q4_0", build_matmul,    T1(Q4_0),             {8960, 1536},              ACCUMULATES, small_batches},
    {"real down Q6_K", build_matmul,    T1(Q6_K),             {8960, 1536},              ACCUMULATES, few_batches},
    {"real head Q8_0", build_head,      T1(Q8_0),             {576, 49152},              NORMED,      (const int[]){1, 3, 0}},
    {"real attention", build_attention, T1(F16),              {12, 2, 128, 128, 0, 2100}, 0,          (const int[]){1, 1, 1, 2, 9, 0}},
    {"real attention prompt", build_attention, T1(F16),       {3, 1, 64, 64, 0, 70},     0,           long_batches},
    {"real delta net", build_delta_net, T1(F32),              {16, 16, 128, 4},          0,           few_batches},
    {"real post norms", build_post_norms, T1(Q4_0),           {1536},                    0,           first_batches},

    /* The least that tries each kind of arithmetic, for a device's first contact. */
    {"first matmul",    build_matmul,    T3(Q4_0, F16, Q8_0), {64, 33, 3, 5},       BIASED,   first_batches},
    {"first long rows", build_matmul,    T1(Q4_1),            {1120, 32},           0,        first_batches},
    {"first glu",       build_glu,       T1(Q6_K),            {256, 32},            0,        first_batches},
    {"first norm",      build_norm,      T1(F32),             {75, 75},             0,        first_batches},
    {"first attention", build_attention, T1(F16),             {2, 1, 32, 32, 0, 61}, ADJACENT, first_batches},

    /* Every kernel of a CPU tier once, for the check before its first use. They run only when asked for by name. */
    {"tier floats",    build_matmul,    T3(F32, F16, BF16),     {37, 17, 17, 17},       NORMED,   tier_batches},
    {"tier 4 bits",    build_matmul,    T3(Q4_0, Q4_1, IQ4_NL), {160, 17, 17, 17},      BIASED,   tier_batches},
    {"tier 5 bits",    build_matmul,    T3(Q5_0, Q5_1, MXFP4),  {160, 17, 17, 17},      0,        tier_batches},
    {"tier low bits",  build_matmul,    T3(Q1_0, Q2_0, PQ2_0),  {256, 17, 17, 17},      SPIKED,   tier_batches},
    {"tier low K",     build_matmul,    T3(Q2_K, Q3_K, IQ4_XS), {256, 17, 17, 17},      0,        tier_batches},
    {"tier high K",    build_matmul,    T3(Q4_K, Q5_K, Q6_K),   {512, 17, 17, 17},      SPIKED,   tier_batches},
    {"tier glu",       build_glu,       T1(Q8_0),               {160, 17},              0,        tier_batches},
    {"tier head",      build_head,      T1(Q8_0),               {64, 45},               NORMED | CAPPED, first_batches},
    {"tier attention", build_attention, T1(F16),                {2, 1, 32, 32, 0, 61},  NORMED,   first_batches},
    {"tier codes",     build_attention, T2(Q8_0, Q4_0),         {2, 1, 32, 32, 0, 101}, ADJACENT | GATED, first_batches},
    {"tier rotate",    build_rotate,    T1(F32),                {64, 64, 64, 1},        0,        first_batches},
    {"tier delta net", build_delta_net, T1(F32),                {1, 1, 20, 4},          0,        first_batches},

    {"norm centred",         build_norm,      T1(F32),  {1153, 1153},            CENTRED,                first_batches},
    {"norm centred groups",  build_norm,      T1(F32),  {120, 24},               CENTRED | ACCUMULATES,  first_batches},
    {"gate heads",           build_gate,      T1(F32),  {5, 172, 130},           0,                      few_batches},
    {"delta net channels",   build_delta_net, T1(F32),  {2, 2, 20, 4},           BY_CHANNEL,             few_batches},
    {"experts sigmoid",      build_experts,   T1(Q4_0), {64, 32, 7, 3},          SIGMOID | ACCUMULATES,  few_batches},
    {"experts groups",       build_experts,   T1(Q4_0), {32, 32, 72, 5, 8, 3},   SIGMOID | BIASED | UNNORMALISED, few_batches},
    {"mini centred norm",    build_norm,      T1(F32),  {10, 5},                 CENTRED,                first_batches},
    {"mini gate",            build_gate,      T1(F32),  {3, 7, 5},               0,                      first_batches},
    {"mini channels",        build_delta_net, T1(F32),  {1, 1, 4, 2},            BY_CHANNEL,             few_batches},
    {"mini expert groups",   build_experts,   T1(Q4_0), {32, 32, 6, 2, 3, 2},    SIGMOID | BIASED,       first_batches},
    {"real delta net channels", build_delta_net, T1(F32), {16, 16, 128, 4},      BY_CHANNEL,             few_batches},

    {"norm biased",           build_norm,      T1(F32),  {771, 771},               CENTRED | BIASED,             first_batches},
    {"norm biased groups",    build_norm,      T1(F32),  {120, 24},                BIASED | ACCUMULATES,         first_batches},
    {"glu ungated",           build_glu,       T1(Q8_0), {160, 131},               UNGATED | BIASED | GELU,      few_batches},
    {"glu ungated erf",       build_glu,       T1(F16),  {72, 130},                UNGATED | BIASED | GELU_ERF,  few_batches},
    {"glu quick",             build_glu,       T1(Q8_0), {64, 35},                 GELU_QUICK,                   few_batches},
    {"clamp",                 build_clamp,     T1(F32),  {333},                    0,                            first_batches},
    {"clamp gated",           build_clamp,     T1(F32),  {333},                    GATED | GELU,                 first_batches},
    {"clamp gated erf",       build_clamp,     T1(F32),  {75},                     GATED | GELU_ERF,             first_batches},
    {"attention ahead",       build_attention, T1(F16),  {4, 2, 64, 64, 0, 240},   AHEAD | NORMED,               input_batches},
    {"attention ahead window", build_attention, T1(F16), {2, 1, 32, 32, 50, 70},   AHEAD,                        input_batches},
    {"attention encoder 72",  build_attention, T1(F16),  {2, 2, 72, 0, 0, 0},      ENCODER,                      input_batches},
    {"attention encoder window", build_attention, T1(F16), {3, 1, 32, 32, 21, 0},  ENCODER | NORMED,             input_batches},
    {"encoder layers",        build_encoder,   T2(Q8_0, F16), {2, 2, 32, 0, 0, 0}, ENCODER,                      few_batches},
    {"mini biased norm",      build_norm,      T1(F32),  {10, 5},                  CENTRED | BIASED,             first_batches},
    {"mini ungated",          build_glu,       T1(F16),  {37, 5},                  UNGATED | BIASED | GELU_ERF,  first_batches},
    {"mini clamp",            build_clamp,     T1(F32),  {7},                      GATED | GELU,                 first_batches},
    {"mini ahead",            build_attention, T1(F16),  {2, 1, 12, 8, 9, 0},      ENCODER,                      few_batches},
    {"tier clamp",            build_clamp,     T1(F32),  {37},                     GATED | GELU_ERF,             first_batches},
    {"tier layer norm",       build_norm,      T1(F32),  {37, 37},                 CENTRED | BIASED,             first_batches},
    {"real attention encoder", build_attention, T1(F16), {3, 3, 64, 0, 0, 0},      ENCODER,                      (const int[]){1024, 0}},

    /* Rows are drawn from a few, so some experts are given many of a large batch, and others none. */
    {"experts crowded",  build_experts, T2(Q8_0, Q5_1),           {32, 160, 13, 2}, 0,           many_batches},
    {"experts low bits", build_experts, T3(Q2_K, IQ4_NL, Q2_0),   {256, 32, 4, 2},  OWN_UP_TYPE, few_batches},
    {"experts floats",   build_experts, T2(F16, BF16),            {75, 37, 4, 2},   ACCUMULATES, few_batches},
    {"grid conv",             build_grid_conv, T1(F32),  {203},                    0,                            few_batches},
    {"mini grid",             build_grid_conv, T1(F32),  {5},                      0,                            first_batches},
};
// clang-format on

bool fixture_build(fixture *f, int index, const check_options *options) {
    if (index >= (int)COUNT_OF(specs))
        return false;
    const spec *s = &specs[index];
    *f = (fixture){.name = s->name, .random = options->seed + (uint64_t)index, .batches = s->batches};
    const bool real = strncmp(s->name, "real", 4) == 0;
    const bool hidden = (strncmp(s->name, "mini", 4) == 0 || strncmp(s->name, "tier", 4) == 0) &&
                        !(options->filter && strncmp(options->filter, s->name, 4) == 0);
    if (!hidden && (!real || options->real_shapes) && (!options->filter || strstr(s->name, options->filter)))
        s->build(f, s);
    return true;
}
