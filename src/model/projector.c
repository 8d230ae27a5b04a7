#include "model/vision/rules.h"

#include "base/util.h"

#include <stdio.h>
#include <stdlib.h>

#define PROJECTOR_ROW(name) {#name, &name##_rules},
#define PROJECTOR_WORD(name) " " #name

static const struct {
    const char *name;
    const projector_rules *rules;
} kinds[] = {PROJECTORS(PROJECTOR_ROW)};

static wyrm_status find_kind(projector *p, wyrm_error *err) {
    const gguf *file = p->file;
    str architecture = {0}, kind = {0};
    bool sees = true;
    TRY(gguf_get_string(file, "general.architecture", &architecture, err));
    TRY(gguf_get_bool(file, "clip.has_vision_encoder", &sees, err));
    if (!str_is(architecture, "clip") || !sees || !gguf_find(file, "clip.vision.block_count"))
        return FAIL(err, WYRM_ERR_UNSUPPORTED,
                    "'%s' is not a projector for images; give --mmproj the model's mmproj file", file->path);
    TRY(gguf_get_string(file, "clip.projector_type", &kind, err));
    TRY(gguf_get_string(file, "clip.vision.projector_type", &kind, err)); /* in a file that also has audio */
    if (!kind.ptr)
        return GGUF_DAMAGED(file, err, "it names no type of projector");
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (str_is(kind, kinds[i].name)) {
            p->kind = kinds[i].name;
            p->rules = kinds[i].rules;
            return WYRM_OK;
        }
    return FAIL(err, WYRM_ERR_UNSUPPORTED,
                "'%s' is a projector of the unsupported type '%.*s'; download a model whose projector is one "
                "of:" PROJECTORS(PROJECTOR_WORD),
                file->path, STR_ARG(kind));
}

static bool begins(const char *name, const char *prefix) {
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

/* The file may also hold an audio encoder, a classifier's head, and layers after the last that runs. */
static bool changes_rows(const loader *l, const gguf_tensor *unread) {
    char name[32]; /* its beginning */
    snprintf(name, sizeof name, "%.*s", (int)MIN(unread->name.len, sizeof name), unread->name.ptr);
    if (begins(name, "v.blk."))
        return strtol(name + strlen("v.blk."), NULL, 10) < l->tower->n_layers;
    return (begins(name, "v.") && !begins(name, "v.head.")) ||
           (begins(name, "mm.") && !begins(name, "mm.a."));
}

static wyrm_status describe(projector *p, bool rearrange, wyrm_error *err) {
    p->patches = p->merger = (tower){.architecture = "clip.vision", .is_encoder = true};
    loader l = {.file = p->file, .tower = &p->patches, .layer = GLOBAL, .layer_prefix = "v.", .err = err};
    l.was_read = loader_alloc(&l, p->file->n_tensors, sizeof *l.was_read);
    p->merger.blocks = loader_alloc(&l, 0, sizeof *p->merger.blocks); /* none, but a list to walk */
    p->rules->describe(&l, p);
    for (size_t i = 0; i < p->file->n_tensors && l.status == WYRM_OK; i++)
        if (!l.was_read[i] && changes_rows(&l, &p->file->tensors[i]))
            refuse_unobeyed(&l, "tensor", p->file->tensors[i].name);
    if (rearrange && p->rules->rearrange && l.status == WYRM_OK)
        p->rules->rearrange(&l, p);
    return l.status;
}

static wyrm_status check_pairing(const projector *p, wyrm_error *err) {
    const int width = p->merger.output.weight.rows;
    if (width != p->text->width)
        return FAIL(err, WYRM_ERR_ARGUMENT,
                    "'%s' makes rows of %d values, but the model's are %d; use the projector that came with "
                    "the model",
                    p->file->path, width, p->text->width);
    if (wyrm_vocab_find(p->vocab, p->rules->marker) == WYRM_NO_TOKEN)
        return FAIL(err, WYRM_ERR_ARGUMENT,
                    "'%s' is for a model that has the token %s, and this one has not; use the projector that "
                    "came with the model",
                    p->file->path, p->rules->marker);
    return WYRM_OK;
}

static wyrm_status read_projector(projector *p, const char *path, wyrm_error *err) {
    TRY(gguf_open(path, &p->file, err));
    TRY(find_kind(p, err));
    TRY(describe(p, false, err));
    return check_pairing(p, err);
}

wyrm_status projector_open(const char *path, const tower *text, const wyrm_vocab *vocab, projector **opened,
                           wyrm_error *err) {
    *opened = NULL;
    projector *p = malloc(sizeof *p);
    if (!p)
        return FAIL_MEMORY(err);
    *p = (projector){.text = text, .vocab = vocab};
    const wyrm_status status = read_projector(p, path, err);
    if (status == WYRM_OK)
        *opened = p;
    else
        projector_close(p);
    return status;
}

void projector_close(projector *p) {
    if (!p)
        return;
    projector_unload(p);
    gguf_close(p->file);
    free(p);
}

wyrm_status projector_load(const projector *p, projector *loaded, wyrm_error *err) {
    *loaded = *p;
    const wyrm_status status = describe(loaded, true, err);
    TRY(gguf_check_unchanged(p->file, err));
    return status;
}

/* The first tower's memory holds both. */
void projector_unload(projector *loaded) {
    tower_free(&loaded->patches);
}
