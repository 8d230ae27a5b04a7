#include "model/rotation.h"

#include "base/util.h"
#include "model/loader.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define KEY(name) "prism.hadamard." name

static const char *const keys[] = {
    KEY("version"),     KEY("transform"),     KEY("axis"),
    KEY("block_size"),  KEY("sign_mode"),     KEY("sign_widths"),
    KEY("sign_values"), KEY("weight_names"),  KEY("inverse_weight_names"),
    KEY("tied_output"), KEY("gdn_v_grouped"),
};

/* The signs of every width, end to end. Without widths, they are ones for any width. */
typedef struct sign_table {
    const gguf_value *widths;
    const float *values;
} sign_table;

static void obey_if(loader *l, bool condition, const char *key) {
    if (!condition)
        refuse_unobeyed(l, "key", str_of(key));
}

/* 0 if it is absent, and -1 if it is no integer. */
static int64_t number_at(const gguf_value *value, size_t index) {
    int64_t number = 0;
    return !value || gguf_int_at(value, index, &number) ? number : -1;
}

static int64_t number(const loader *l, const char *key) {
    return number_at(gguf_find(l->file, key), 0);
}

static bool says(const loader *l, const char *key, const char *expected) {
    str text = str_of("");
    return gguf_get_string(l->file, key, &text, NULL) == WYRM_OK && str_is(text, expected);
}

static sign_table read_signs(loader *l) {
    if (says(l, KEY("sign_mode"), "identity"))
        return (sign_table){0};
    obey_if(l, says(l, KEY("sign_mode"), "explicit"), KEY("sign_mode"));
    const gguf_value *widths = gguf_find(l->file, KEY("sign_widths"));
    const gguf_value *values = gguf_find(l->file, KEY("sign_values"));
    expect(l, widths && values, "the signs of its rotation are missing");
    float *signs = loader_alloc(l, values ? values->count : 0, sizeof *signs);
    if (!signs || !widths || !values)
        return (sign_table){0};
    uint64_t total = 0;
    for (size_t i = 0; i < widths->count; i++) {
        const int64_t width = number_at(widths, i);
        expect(l, width > 0 && width <= MAX_SIZE, "'" KEY("sign_widths") "' holds an impossible width");
        total += (uint64_t)width;
    }
    expect(l, total == values->count, "'" KEY("sign_values") "' is not as long as its widths say");
    for (size_t i = 0; i < values->count; i++) {
        int64_t sign = 0;
        expect(l, gguf_int_at(values, i, &sign) && (sign == 1 || sign == -1),
               "'" KEY("sign_values") "' holds more than 1 and -1");
        signs[i] = (float)sign;
    }
    return (sign_table){widths, signs};
}

/* Made once for each width. */
static const float *ones(loader *l, int width) {
    const rotations *all = &l->tower->rotations;
    for (const rotated_tensor *t = all->tensors; t < all->tensors + all->count; t++)
        if (t->width == width)
            return t->input.signs;
    float *signs = loader_alloc(l, (size_t)width, sizeof *signs);
    for (int i = 0; signs && i < width; i++)
        signs[i] = 1;
    return signs;
}

static rotation rotation_for(loader *l, const sign_table *table, int run, int width) {
    expect(l, width % run == 0, "'" KEY("block_size") "' does not divide the width of a rotated matrix");
    rotation r = {run, table->widths ? NULL : ones(l, width), width, 1};
    size_t offset = 0;
    for (size_t i = 0; l->status == WYRM_OK && table->widths && i < table->widths->count; i++) {
        r.signs = number_at(table->widths, i) == width ? table->values + offset : r.signs;
        offset += (size_t)number_at(table->widths, i);
    }
    expect(l, r.signs, "'" KEY("sign_widths") "' lacks the width of a rotated matrix");
    return r;
}

static rotation *add_tensor(loader *l, const gguf_tensor *t, rotation input) {
    rotations *all = &l->tower->rotations;
    all->tensors[all->count] = (rotated_tensor){t->data, t->data + t->bytes, (int)t->dims[0], input};
    return &all->tensors[all->count++].input;
}

/* Whether the name is "blk.N." and this. */
static bool is_part(str name, const char *part) {
    const size_t len = strlen(part);
    return name.len > len && name.ptr[name.len - len - 1] == '.' &&
           memcmp(name.ptr + name.len - len, part, len) == 0;
}

/* The matrices that the publisher's engine rotates for, but for experts. */
static bool can_be_rotated(str name) {
    static const char *const parts[] = {
        "attn_q.weight",    "attn_k.weight",      "attn_v.weight",    "attn_qkv.weight",
        "attn_gate.weight", "attn_output.weight", "ffn_gate.weight",  "ffn_up.weight",
        "ffn_down.weight",  "ssm_out.weight",     "ssm_alpha.weight", "ssm_beta.weight",
    };
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (is_part(name, parts[i]))
            return true;
    return str_is(name, "output.weight");
}

static void add_named(loader *l, const sign_table *table, int run, str name) {
    char text[128];
    snprintf(text, sizeof text, "%.*s", (int)MIN(name.len, sizeof text), name.ptr);
    const gguf_tensor *t = gguf_find_tensor(l->file, text);
    expect(l, t, "'" KEY("weight_names") "' names a tensor that is missing");
    if (!t || !l->was_read[t - l->file->tensors]) /* such as those that predict further tokens */
        return;
    if (!can_be_rotated(name))
        refuse_unobeyed(l, "the rotation of tensor", name);
    rotation *r = add_tensor(l, t, rotation_for(l, table, run, (int)t->dims[0]));
    /* The converter reorders a delta net's value heads, but cannot reorder columns that are mixed. */
    if (is_part(name, "ssm_out.weight") && number(l, KEY("gdn_v_grouped"))) {
        r->head_size = key_size(l, "ssm.state_size", REQUIRED);
        r->groups = key_size(l, "ssm.group_count", REQUIRED);
    }
}

static const gguf_value *find_names(loader *l, const char *key) {
    static const gguf_value none = {0};
    const gguf_value *names = gguf_find(l->file, key);
    obey_if(l, !names || names->count == 0 || names->kind == GGUF_STRING, key);
    return names && l->status == WYRM_OK ? names : &none;
}

/* Version 2 is that whose head is the rotated embedding table. */
static void read_embedding(loader *l, const sign_table *table, int run) {
    tower *t = l->tower;
    const gguf_value *names = find_names(l, KEY("inverse_weight_names"));
    const uint8_t *at = names->data;
    for (size_t i = 0; i < names->count && l->status == WYRM_OK; i++) {
        obey_if(l, str_is(gguf_next_string(&at), "token_embd.weight"), KEY("inverse_weight_names"));
        t->rotations.embedding = rotation_for(l, table, run, t->width);
    }
    const bool tied = names->count > 0 && t->output.weight.data == t->embedding.data;
    obey_if(l, number(l, KEY("tied_output")) == tied, KEY("tied_output"));
    obey_if(l, number(l, KEY("version")) == 1 + tied, KEY("version"));
    if (tied && l->status == WYRM_OK)
        add_tensor(l, gguf_find_tensor(l->file, "token_embd.weight"), t->rotations.embedding);
}

void read_rotations(loader *l) {
    static const char *const known[] = {"llama", "qwen3", "qwen3moe", "qwen35", "qwen35moe"};
    if (l->status != WYRM_OK || !gguf_find(l->file, KEY("version")))
        return;
    bool is_known = false;
    for (size_t i = 0; i < COUNT_OF(known); i++)
        is_known |= strcmp(l->tower->architecture, known[i]) == 0;
    obey_if(l, is_known && number(l, KEY("version")) <= 2, KEY("version"));
    obey_if(l, says(l, KEY("transform"), "normalized-sylvester-walsh-hadamard"), KEY("transform"));
    obey_if(l, says(l, KEY("axis"), "input-last-dimension"), KEY("axis"));
    obey_if(l, number(l, KEY("gdn_v_grouped")) >= 0, KEY("gdn_v_grouped"));
    const int64_t run = number(l, KEY("block_size"));
    obey_if(l, run >= ROTATION_LEAST_RUN && run <= ROTATION_MOST_RUN && !(run & (run - 1)),
            KEY("block_size"));
    const sign_table table = read_signs(l);
    const gguf_value *names = find_names(l, KEY("weight_names"));
    expect(l, names->count > 0 && names->count <= l->file->n_tensors,
           "'" KEY("weight_names") "' does not list its rotated matrices");
    l->tower->rotations.tensors = loader_alloc(l, names->count + 1, sizeof(rotated_tensor));
    const uint8_t *at = names->data;
    for (size_t i = 0; i < names->count && l->status == WYRM_OK; i++)
        add_named(l, &table, (int)run, gguf_next_string(&at));
    read_embedding(l, &table, (int)run);
}

bool rotations_obey(const rotations *all, str key) {
    for (size_t i = 0; all->tensors && i < COUNT_OF(keys); i++)
        if (str_is(key, keys[i]))
            return true;
    return false;
}

const rotation *rotation_of(const rotations *all, const matrix *m) {
    for (size_t i = 0; i < all->count; i++)
        if ((uintptr_t)m->data >= (uintptr_t)all->tensors[i].begin &&
            (uintptr_t)m->data < (uintptr_t)all->tensors[i].end)
            return &all->tensors[i].input;
    return NULL;
}

void hadamard_transform(float *x, int width, int run) {
    for (int distance = 1; distance < run; distance *= 2)
        for (int first = 0; first < width; first += 2 * distance)
            for (int i = first; i < first + distance; i++) {
                const float a = x[i], b = x[i + distance];
                x[i] = a + b;
                x[i + distance] = a - b;
            }
    const float gain = 1 / sqrtf((float)run);
    for (int i = 0; i < width; i++)
        x[i] *= gain;
}

void rotations_restore_embedding(const rotations *all, float *row, int width) {
    if (!all->embedding.run)
        return;
    hadamard_transform(row, width, all->embedding.run);
    for (int i = 0; i < width; i++)
        row[i] *= all->embedding.signs[i];
}
