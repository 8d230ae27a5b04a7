/* Refuses a file that says something about its network which its architecture file has not read. It would
 * otherwise load, and write nonsense. */
#include "model/loader.h"

#include "base/util.h"

#include <stdio.h>
#include <string.h>

enum { NAME_BYTES = 128 };

static bool ends_with(const char *name, const char *suffix) {
    const char *dot = strrchr(name, '.');
    return dot && strcmp(dot, suffix) == 0;
}

/* The layer of "blk.N.part", if it is one that runs, and else GLOBAL. */
static int layer_of(const tower *t, const char *name, const char **part) {
    for (int layer = 0; layer < t->n_layers; layer++) {
        char prefix[NAME_BYTES];
        const int len = snprintf(prefix, sizeof prefix, "blk.%d.", layer);
        *part = name + len;
        if (strncmp(name, prefix, (size_t)len) == 0)
            return layer;
    }
    return GLOBAL;
}

/* A layer that reads another's cache may still have the tensors that would fill its own. */
static bool is_spare(const tower *t, int layer, const char *part) {
    bool borrows = false;
    for (const block *b = t->blocks; b < t->blocks + t->n_blocks; b++)
        borrows |= b->layer == layer && b->kind == BLOCK_ATTENTION && !block_owns_cache(b);
    return borrows && (strncmp(part, "attn_k", 6) == 0 || strncmp(part, "attn_v", 6) == 0);
}

/* Outside the layers a file may hold anything, such as an image encoder, but no more of a weight in use. */
static bool changes_results(const loader *l, const gguf_tensor *unread) {
    char name[NAME_BYTES], weight[NAME_BYTES + sizeof ".weight"];
    snprintf(name, sizeof name, "%.*s", (int)MIN(unread->name.len, sizeof name), unread->name.ptr);
    if (ends_with(name, ".input_scale")) /* for engines that round activations to 4 bits */
        return false;
    const char *part;
    const int layer = layer_of(l->tower, name, &part);
    if (layer != GLOBAL)
        return !is_spare(l->tower, layer, part);
    if (!ends_with(name, ".scale") && !ends_with(name, ".bias"))
        return false;
    snprintf(weight, sizeof weight, "%.*s.weight", (int)(strrchr(name, '.') - name), name);
    const gguf_tensor *owner = gguf_find_tensor(l->file, weight);
    return owner && l->was_read[owner - l->file->tensors];
}

void refuse_unobeyed(loader *l, const char *kind, str name) {
    if (l->status == WYRM_OK)
        l->status = FAIL(l->err, WYRM_ERR_UNSUPPORTED,
                         "'%s': %s '%.*s' changes the model's results in a way that wyrm does not implement; "
                         "download a file without it",
                         l->file->path, kind, STR_ARG(name));
}

void check_all_obeyed(loader *l) {
    const gguf *file = l->file;
    /* Several forks of llama.cpp store rotated weights, under keys of their own. */
    for (const gguf_value *v = file->values; v < file->values + file->n_values; v++)
        if (memmem(v->name.ptr, v->name.len, ".hadamard", strlen(".hadamard")) &&
            !rotations_obey(&l->tower->rotations, v->name))
            refuse_unobeyed(l, "key", v->name);
    for (size_t i = 0; i < file->n_tensors && l->status == WYRM_OK; i++)
        if (!l->was_read[i] && changes_results(l, &file->tensors[i]))
            refuse_unobeyed(l, "tensor", file->tensors[i].name);
}
