/* The keys and tensors that projectors share. */
#include "model/vision/rules.h"

#include "base/util.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

enum { MAX_PATCH_SIZE = 64, MAX_MERGE = 8, MAX_TILE_SIZE = 2048 };

static void read_colours(loader *l, projector *p) {
    const gguf_value *means = find_key(l, "image_mean"), *spreads = find_key(l, "image_std");
    for (size_t c = 0; c < COUNT_OF(p->gain); c++) {
        double mean = 0, spread = 1;
        expect(l,
               means && spreads && gguf_float_at(means, c, &mean) && gguf_float_at(spreads, c, &spread) &&
                   fabs(mean) <= 255 && spread >= 1e-3 && spread <= 255,
               "its 'image_mean' or 'image_std' is missing or impossible");
        p->gain[c] = l->status == WYRM_OK ? (float)(1 / (255 * spread)) : 0;
        p->offset[c] = l->status == WYRM_OK ? (float)(-mean / spread) : 0;
    }
}

static bool file_flag(loader *l, const char *key) {
    bool set = false;
    if (l->status == WYRM_OK)
        l->status = gguf_get_bool(l->file, key, &set, l->err);
    return set;
}

static void read_positions(loader *l, projector *p, position_rule rule) {
    const char *name = "v.position_embd.weight";
    p->position_rule = rule;
    if (rule == POSITIONS_NONE)
        return;
    const int entries = tensor_size(l, name, 1);
    const int side = rule == POSITIONS_BY_AXIS ? entries : (int)lround(sqrt(entries));
    p->positions_side = side;
    p->positions = read_flattened(l, name, l->tower->width, side * (rule == POSITIONS_BY_AXIS ? 2 : side));
    expect(l, side >= p->merge, "its position table is too small");
}

static bounds read_bounds(loader *l, const char *name, const char *low, const char *high) {
    const bounds b = {fmaxf(read_scalar(l, name, low), -FLT_MAX), fminf(read_scalar(l, name, high), FLT_MAX)};
    expect(l, b.low <= b.high, "a matrix is clamped to an empty range");
    return b;
}

/* If a block's first matrix has clamps, they all have. */
static projection read_clamped(loader *l, const char *name, int cols, int rows, bool clamped) {
    projection w = read_projection(l, name, cols, rows);
    clamps *c = clamped ? loader_alloc(l, 1, sizeof *c) : NULL;
    if (c)
        *c = (clamps){read_bounds(l, name, ".input_min", ".input_max"),
                      read_bounds(l, name, ".output_min", ".output_max")};
    w.clamps = c;
    return w;
}

static block *add_normed_block(loader *l, block_kind kind, const char *before, const char *after) {
    block *b = add_block(l, kind, read_biased_norm(l, before, l->tower->width));
    if (has_tensor(l, after))
        b->after = read_norm(l, after);
    return b;
}

static void add_patch_attention(loader *l) {
    block *b = add_normed_block(l, BLOCK_ATTENTION, "ln1", "attn_post_norm.weight");
    attention_part *a = &b->attention;
    *a = (attention_part){.rope = NO_ROPE, .cache_layer = l->layer, .eps = l->eps, .sees_ahead = true};
    a->heads = key_size(l, "attention.head_count", REQUIRED);
    a->kv_heads = key_size(l, "attention.head_count_kv", a->heads);
    expect(l, a->heads % a->kv_heads == 0, "its query heads do not divide among its KV heads");
    a->head_size = check_head_size(l, tensor_size(l, "attn_out.weight", 0) / a->heads);
    a->scale = 1 / sqrtf((float)a->head_size);
    const int width = l->tower->width, all = size_product(l, a->heads, a->head_size);
    const int shared = size_product(l, a->kv_heads, a->head_size);
    const bool fused = has_tensor(l, "attn_qkv.weight");
    const bool clamped = b->after.kind != NORM_NONE && !fused && has_tensor(l, "attn_q.input_min");
    const projection qkv = fused ? read_projection(l, "attn_qkv", width, all + 2 * shared) : (projection){0};
    a->q = fused ? projection_slice(qkv, 0, all) : read_clamped(l, "attn_q", width, all, clamped);
    a->k = fused ? projection_slice(qkv, all, shared) : read_clamped(l, "attn_k", width, shared, clamped);
    a->v = fused ? projection_slice(qkv, all + shared, shared)
                 : read_clamped(l, "attn_v", width, shared, clamped);
    a->out = read_clamped(l, "attn_out", all, width, clamped);
    if (has_tensor(l, "attn_q_norm.weight")) {
        a->q_norm = read_vector(l, "attn_q_norm.weight", a->head_size);
        a->k_norm = read_vector(l, "attn_k_norm.weight", a->head_size);
    }
}

static void add_patch_convolution(loader *l) {
    const int width = l->tower->width;
    short_conv_part *c = &add_block(l, BLOCK_GRID_CONV, read_biased_norm(l, "ln1", width))->short_conv;
    c->in = read_projection(l, "conv2d_in_proj", width, size_product(l, 3, width));
    c->out = read_projection(l, "conv2d_out_proj", width, width);
    const matrix stored = read_flattened(l, "conv2d_spatial.weight", GRID_TAPS, width);
    expect(l, !stored.data || stored.type->block_len == 1, "a convolution's taps are quantised");
    float *taps = loader_alloc(l, (size_t)width * GRID_TAPS, sizeof *taps), own[GRID_TAPS];
    for (int i = 0; taps && i < width; i++) {
        type_decode(stored.type, matrix_row(&stored, i), own, GRID_TAPS);
        for (int t = 0; t < GRID_TAPS; t++)
            taps[t * width + i] = own[t];
    }
    c->taps = taps;
    c->n_taps = GRID_TAPS;
}

static void add_patch_feed_forward(loader *l) {
    block *b = add_normed_block(l, BLOCK_GLU, "ln2", "ffn_post_norm.weight");
    const int width = l->tower->width;
    /* Older files have the two names exchanged. */
    const bool swapped = tensor_size(l, "ffn_up.weight", 0) != width;
    const int hidden = tensor_size(l, "ffn_up.weight", swapped ? 0 : 1);
    const bool gated = has_tensor(l, "ffn_gate.weight");
    const bool clamped = b->after.kind != NORM_NONE && gated && has_tensor(l, "ffn_gate.input_min");
    const projection up = read_clamped(l, swapped ? "ffn_down" : "ffn_up", width, hidden, clamped);
    b->glu.gate = gated ? read_clamped(l, "ffn_gate", width, hidden, clamped) : up;
    if (gated)
        b->glu.up = up;
    b->glu.activation = l->activation;
    b->glu.down = read_clamped(l, swapped ? "ffn_up" : "ffn_down", hidden, width, clamped);
}

void read_patch_encoder(loader *l, projector *p, position_rule rule, const char *merge_key, int usual_merge) {
    tower *t = l->tower;
    t->n_layers = key_size(l, "block_count", REQUIRED);
    expect(l, t->n_layers <= MAX_LAYERS, "its number of layers is impossible");
    t->blocks = loader_alloc(l, (size_t)t->n_layers * 2, sizeof *t->blocks);
    t->width = key_size(l, "embedding_length", REQUIRED);
    l->eps = key_float(l, "attention.layer_norm_epsilon", REQUIRED);
    l->activation = file_flag(l, "clip.use_gelu")   ? ACTIVATION_GELU
                    : file_flag(l, "clip.use_silu") ? ACTIVATION_SILU
                                                    : ACTIVATION_GELU_QUICK;
    p->patch_size = key_size(l, "patch_size", REQUIRED);
    p->merge = key_size(l, merge_key, usual_merge);
    expect(l, p->patch_size <= MAX_PATCH_SIZE && p->merge <= MAX_MERGE, "its patches are impossibly large");
    if (l->status != WYRM_OK)
        p->patch_size = p->merge = 1;
    read_colours(l, p);
    read_positions(l, p, rule);
    t->input.weight = read_flattened(l, "v.patch_embd.weight", 3 * p->patch_size * p->patch_size, t->width);
    t->input.bias = read_optional_vector(l, "v.patch_embd.bias", t->width);
    while (next_layer(l)) {
        if (has_tensor(l, "conv2d_in_proj.weight"))
            add_patch_convolution(l);
        else
            add_patch_attention(l);
        add_patch_feed_forward(l);
    }
    if (l->norm_kind == NORM_LAYER)
        t->output_norm = read_biased_norm(l, "v.post_ln", t->width);
}

int read_square_tiles(loader *l, projector *p) {
    p->tile_size = key_size(l, "image_size", REQUIRED);
    const int side = p->positions_side / p->merge;
    expect(l, p->tile_size <= MAX_TILE_SIZE && side <= MAX_IMAGE_ROWS / MAX(side, 1),
           "its tiles are impossibly large");
    expect(l, p->tile_size / p->patch_size == p->positions_side && p->positions_side % p->merge == 0,
           "its 'image_size' does not fit its patches");
    return l->status == WYRM_OK ? side : 1;
}

void read_free_tile(loader *l, projector *p, resize_filter usual) {
    enum { LEAST_ROWS = 64, USUAL_ROWS = 256 };
    static const char *const filters[] = {
        [FILTER_BILINEAR] = "bilinear", [FILTER_BICUBIC] = "bicubic", [FILTER_LANCZOS] = "lanczos"};
    const str named = key_string(l, "image_resize_algo", filters[usual]);
    p->filter = FILTER_BILINEAR;
    while (p->filter < FILTER_LANCZOS && !str_is(named, filters[p->filter]))
        p->filter++;
    refuse_if(l, !str_is(named, filters[p->filter]), "resizing other than bilinear, bicubic and Lanczos");
    const double side = p->patch_size * p->merge;
    const double least = key_number(l, "image_min_pixels") / side / side,
                 most = key_number(l, "image_max_pixels") / side / side;
    p->least_rows = least > 0 ? (int)fmin(least, MAX_IMAGE_ROWS) : LEAST_ROWS;
    p->most_rows = most >= 1 ? (int)fmin(most, MAX_IMAGE_ROWS) : MAX_IMAGE_ROWS;
    p->default_rows = p->usual_tile_rows = USUAL_ROWS;
}

void read_second_frame(loader *l, projector *p) {
    const matrix *first = &p->patches.input.weight;
    p->second_frame = read_flattened(l, "v.patch_embd.weight.1", first->cols, first->rows);
}

void add_second_frame(loader *l, projector *p) {
    matrix *first = &p->patches.input.weight;
    const matrix *second = &p->second_frame;
    if (!second->data)
        return;
    const size_t cols = (size_t)first->cols;
    float *sum = loader_alloc(l, (size_t)first->rows * cols, sizeof *sum),
          *other = loader_alloc(l, cols, sizeof *other);
    for (int r = 0; sum && other && r < first->rows; r++) {
        float *row = sum + (size_t)r * cols;
        type_decode(first->type, matrix_row(first, r), row, cols);
        type_decode(second->type, matrix_row(second, r), other, cols);
        for (size_t i = 0; i < cols; i++)
            row[i] += other[i];
    }
    *first = (matrix){type_by_id(TYPE_F32), (const uint8_t *)sum, first->cols, first->rows, .mapped = false};
}

void read_axial_rope(loader *l, float base) {
    tower *t = l->tower;
    int size = 0;
    for (int i = 0; i < t->n_blocks; i++) {
        attention_part *a = &t->blocks[i].attention;
        if (t->blocks[i].kind != BLOCK_ATTENTION)
            continue;
        expect(l, !size || a->head_size == size, "its layers' heads differ in size");
        size = a->head_size;
        a->rope = 0;
    }
    t->pairing = ROPE_HALVES;
    t->ropes[0] = plain_rope(l, size, size / 2, base); /* the frequencies of one axis */
    t->ropes[0].pairs *= 2;
}

static projection read_from(loader *l, const char *name, int cols) {
    char weight[32];
    snprintf(weight, sizeof weight, "%s.weight", name);
    return read_projection(l, name, cols, tensor_size(l, weight, 1));
}

void read_merger(loader *l, projector *p, const char *hidden, const char *output) {
    tower *m = &p->merger;
    m->width = size_product(l, p->patches.width, p->merge * p->merge);
    if (hidden)
        m->hidden = read_from(l, hidden, m->width);
    m->hidden_activation = ACTIVATION_GELU_ERF;
    m->output = read_from(l, output, hidden ? m->hidden.weight.rows : m->width);
}

void pool_squares(loader *l, projector *p, float factor, const float *bias, const float *scale) {
    const int width = p->merger.width = p->patches.width;
    float *gain = loader_alloc(l, (size_t)width, sizeof *gain),
          *offset = loader_alloc(l, (size_t)width, sizeof *offset);
    for (int i = 0; gain && offset && i < width; i++) {
        gain[i] = factor / (float)(p->merge * p->merge) * (scale ? scale[i] : 1);
        offset[i] = bias ? -bias[i] * (scale ? scale[i] : 1) : 0;
    }
    p->pool_gain = gain;
    p->pool_offset = offset;
}
