#include "model/loader.h"

#include "base/finite.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { NAME_BYTES = 128 };

#define DAMAGED(l, ...)                                                   \
    do {                                                                  \
        if ((l)->status == WYRM_OK)                                       \
            (l)->status = GGUF_DAMAGED((l)->file, (l)->err, __VA_ARGS__); \
    } while (0)

bool next_layer(loader *l) {
    if (l->status != WYRM_OK || ++l->layer == l->tower->n_layers)
        l->layer = GLOBAL;
    return l->layer != GLOBAL;
}

block *add_block(loader *l, block_kind kind, norm before) {
    block *b = &l->tower->blocks[l->tower->n_blocks++];
    *b = (block){.kind = kind, .layer = l->layer, .before = before, .scale = 1};
    return b;
}

void expect(loader *l, bool condition, const char *what) {
    if (!condition)
        DAMAGED(l, "%s", what);
}

void refuse_if(loader *l, bool condition, const char *what) {
    if (condition && l->status == WYRM_OK)
        l->status = FAIL(l->err, WYRM_ERR_UNSUPPORTED,
                         "'%s': wyrm cannot run %s; download another model, such as Qwen2.5 or Llama 3.2",
                         l->file->path, what);
}

void *loader_alloc(loader *l, size_t count, size_t size) {
    if (l->status != WYRM_OK)
        return NULL;
    void *memory = arena_alloc(&l->tower->memory, count, size);
    if (!memory)
        l->status = FAIL_MEMORY(l->err);
    return memory;
}

static const char *key_name(const loader *l, const char *key, char *name) {
    snprintf(name, NAME_BYTES, "%s.%s", l->tower->architecture, key);
    return name;
}

const gguf_value *find_key(const loader *l, const char *key) {
    char name[NAME_BYTES];
    return gguf_find(l->file, key_name(l, key, name));
}

static int key_at_least(loader *l, const char *key, int fallback, int least) {
    const gguf_value *value = find_key(l, key);
    const char *arch = l->tower->architecture;
    int64_t number = fallback;
    if (!value && fallback == REQUIRED)
        DAMAGED(l, "key '%s.%s' is missing", arch, key);
    else if (value && !gguf_int_at(value, value->is_array ? (size_t)l->layer : 0, &number))
        DAMAGED(l, "key '%s.%s' is not an integer%s", arch, key,
                l->layer == GLOBAL ? "" : " for every layer");
    else if (number < least || number > MAX_SIZE)
        DAMAGED(l, "key '%s.%s' is %" PRId64 ", outside %d to %d", arch, key, number, least, MAX_SIZE);
    return l->status == WYRM_OK ? (int)number : least;
}

int key_count(loader *l, const char *key, int fallback) {
    return key_at_least(l, key, fallback, 0);
}

int key_size(loader *l, const char *key, int fallback) {
    return key_at_least(l, key, fallback, 1);
}

float key_float(loader *l, const char *key, float fallback) {
    char name[NAME_BYTES];
    float number = fallback;
    if (l->status == WYRM_OK)
        l->status = gguf_get_float(l->file, key_name(l, key, name), &number, l->err);
    if (number < 0)
        DAMAGED(l, "key '%s' is %s", name, find_key(l, key) ? "negative" : "missing");
    return number;
}

double key_number(loader *l, const char *key) {
    const gguf_value *value = find_key(l, key);
    double number = 0;
    if (value && !gguf_float_at(value, value->is_array ? (size_t)l->layer : 0, &number))
        DAMAGED(l, "key '%s.%s' is not a number for every layer", l->tower->architecture, key);
    return number;
}

str key_string(loader *l, const char *key, const char *fallback) {
    char name[NAME_BYTES];
    str text = str_of(fallback);
    if (l->status == WYRM_OK)
        l->status = gguf_get_string(l->file, key_name(l, key, name), &text, l->err);
    return text;
}

int size_product(loader *l, int a, int b) {
    expect(l, (int64_t)a * b <= MAX_SIZE, "its sizes are impossibly large");
    return l->status == WYRM_OK ? a * b : 1;
}

static const char *tensor_name(const loader *l, const char *base, const char *suffix, char *name) {
    if (l->layer == GLOBAL)
        snprintf(name, NAME_BYTES, "%s%s", base, suffix);
    else
        snprintf(name, NAME_BYTES, "%sblk.%d.%s%s", l->layer_prefix ? l->layer_prefix : "", l->layer, base,
                 suffix);
    return name;
}

static bool tensor_exists(const loader *l, const char *base, const char *suffix) {
    char name[NAME_BYTES];
    return gguf_find_tensor(l->file, tensor_name(l, base, suffix, name));
}

bool has_tensor(const loader *l, const char *name) {
    return tensor_exists(l, name, "");
}

int tensor_size(loader *l, const char *name, int dimension) {
    char full[NAME_BYTES];
    const gguf_tensor *t = gguf_find_tensor(l->file, tensor_name(l, name, "", full));
    if (!t)
        DAMAGED(l, "tensor '%s' is missing", full);
    else if (t->dims[dimension] < 1 || t->dims[dimension] > MAX_SIZE)
        DAMAGED(l, "tensor '%s' has an impossible size", full);
    return t && l->status == WYRM_OK ? (int)t->dims[dimension] : 1;
}

enum { FLATTENED = 0 }; /* as a count */

static bool has_shape(const gguf_tensor *t, int cols, int rows, int count) {
    if (count != FLATTENED)
        return t->dims[0] == cols && t->dims[1] == rows && t->dims[2] == count && t->dims[3] == 1;
    int64_t sizes[2] = {t->dims[0], 1};
    for (int i = 1; i < GGUF_MAX_DIMS; i++)
        sizes[sizes[0] >= cols] *= t->dims[i];
    return sizes[0] == cols && sizes[1] == rows;
}

/* NULL after any failure. */
static const gguf_tensor *read_tensor(loader *l, const char *base, const char *suffix, int cols, int rows,
                                      int count) {
    if (l->status != WYRM_OK)
        return NULL;
    char name[NAME_BYTES];
    const gguf_tensor *t = gguf_find_tensor(l->file, tensor_name(l, base, suffix, name));
    if (!t) {
        DAMAGED(l, "tensor '%s' is missing", name);
    } else if (!type_is_supported(t->type)) {
        char unknown[32];
        snprintf(unknown, sizeof unknown, "%" PRIu32 " (unknown)", t->type_id);
        l->status = FAIL(l->err, WYRM_ERR_UNSUPPORTED,
                         "'%s': tensor '%s' has the unsupported type %s; download the Q4_0, Q4_K_M or Q8_0 "
                         "file of this model",
                         l->file->path, name, t->type ? t->type->name : unknown);
    } else if (!has_shape(t, cols, rows, count)) {
        DAMAGED(l,
                "tensor '%s' is %" PRId64 " x %" PRId64 " x %" PRId64
                ", but the model's sizes call for %d x %d x %d",
                name, t->dims[0], t->dims[1], t->dims[2] * t->dims[3], cols, rows,
                count == FLATTENED ? 1 : count);
    }
    if (l->status != WYRM_OK)
        return NULL;
    l->was_read[t - l->file->tensors] = true;
    return t;
}

static const float *decode_tensor(loader *l, const char *base, const char *suffix, int cols, int rows) {
    const gguf_tensor *t = read_tensor(l, base, suffix, cols, rows, 1);
    const size_t count = (size_t)cols * (size_t)rows;
    float *values = loader_alloc(l, count, sizeof *values);
    if (!values)
        return NULL;
    type_decode(t->type, t->data, values, count);
    if (!floats_are_finite(values, count))
        DAMAGED(l, "tensor '%.*s' holds a value that is not finite", STR_ARG(t->name));
    return values;
}

const float *read_floats(loader *l, const char *name, int cols, int rows) {
    return decode_tensor(l, name, "", cols, rows);
}

const float *read_vector(loader *l, const char *name, int count) {
    return read_floats(l, name, count, 1);
}

const float *read_optional_vector(loader *l, const char *name, int count) {
    return has_tensor(l, name) ? read_vector(l, name, count) : NULL;
}

norm read_norm(loader *l, const char *name) {
    return (norm){l->norm_kind, read_vector(l, name, l->tower->width), .eps = l->eps};
}

norm read_biased_norm(loader *l, const char *name, int width) {
    norm n = {l->norm_kind, decode_tensor(l, name, ".weight", width, 1), .eps = l->eps};
    if (n.kind == NORM_LAYER && tensor_exists(l, name, ".bias"))
        n.bias = decode_tensor(l, name, ".bias", width, 1);
    return n;
}

float read_scalar(loader *l, const char *name, const char *suffix) {
    const gguf_tensor *t = read_tensor(l, name, suffix, 1, 1, 1);
    float value = 0;
    if (t)
        type_decode(t->type, t->data, &value, 1);
    if (isnan(value))
        DAMAGED(l, "tensor '%.*s' is not a number", STR_ARG(t->name));
    return value;
}

void check_taps(loader *l, int n_taps) {
    refuse_if(l, n_taps < 2 || n_taps > 8, "a convolution of fewer than 2 or more than 8 taps");
}

const float *read_taps(loader *l, const char *name, int n_taps, int channels) {
    check_taps(l, n_taps);
    return read_floats(l, name, n_taps, channels);
}

projection read_projection(loader *l, const char *name, int cols, int rows) {
    const gguf_tensor *t = read_tensor(l, name, ".weight", cols, rows, 1);
    if (!t)
        return (projection){0};
    return (projection){{t->type, t->data, cols, rows, .mapped = true},
                        .bias = tensor_exists(l, name, ".bias") ? decode_tensor(l, name, ".bias", rows, 1)
                                                                : NULL};
}

matrix read_flattened(loader *l, const char *name, int cols, int rows) {
    const gguf_tensor *t = read_tensor(l, name, "", cols, rows, FLATTENED);
    return t ? (matrix){t->type, t->data, cols, rows, .mapped = true} : (matrix){0};
}

projection projection_slice(projection whole, int first_row, int rows) {
    if (!whole.weight.data)
        return whole;
    return (projection){matrix_slice(&whole.weight, first_row, rows),
                        whole.bias ? whole.bias + first_row : NULL, whole.clamps};
}

const matrix *read_stack(loader *l, const char *name, int cols, int all_rows, int count, int first_row,
                         int rows) {
    const gguf_tensor *t = read_tensor(l, name, ".weight", cols, all_rows, count);
    matrix *stack = loader_alloc(l, (size_t)count, sizeof *stack);
    for (int i = 0; stack && i < count; i++) {
        const matrix whole = {t->type, t->data + t->bytes / (size_t)count * (size_t)i, cols, all_rows,
                              .mapped = true};
        stack[i] = matrix_slice(&whole, first_row, rows);
    }
    return stack;
}
