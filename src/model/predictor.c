#include "model/predictor.h"

#include "base/util.h"

#include <stdio.h>

static const struct predictor_kind {
    const char *architecture, *serves;
    void (*describe)(loader *l, const tower *model, predictor *p);
} kinds[] = {
    {"gemma4-assistant", "gemma4", describe_gemma4_predictor},
    {"qwen35", "qwen35", describe_qwen35_predictor},
    {"qwen35moe", "qwen35moe", describe_qwen35_predictor},
};

static const struct predictor_kind *kind_of(const gguf *file) {
    str name = {0};
    gguf_get_string(file, "general.architecture", &name, NULL);
    for (size_t i = 0; name.ptr && i < COUNT_OF(kinds); i++)
        if (str_is(name, kinds[i].architecture))
            return &kinds[i];
    return NULL;
}

bool file_is_predictor(const gguf *file) {
    const struct predictor_kind *kind = kind_of(file);
    return kind && (strcmp(kind->architecture, kind->serves) != 0 ||
                    !gguf_find_tensor(file, "blk.0.attn_norm.weight"));
}

bool file_includes_predictor(const gguf *file, const tower *model) {
    char name[64];
    snprintf(name, sizeof name, "blk.%d.nextn.eh_proj.weight", model->n_layers);
    return kind_of(file) && gguf_find_tensor(file, name);
}

void expect_match(loader *l, bool matches) {
    if (!matches && l->status == WYRM_OK)
        l->status =
            FAIL(l->err, WYRM_ERR_UNSUPPORTED,
                 "'%s' is the prediction head of another model; use the one from this model's repository",
                 l->file->path);
}

void read_predictor_outline(loader *l, const tower *model, int n_layers) {
    tower *t = l->tower;
    expect(l, n_layers <= MAX_LAYERS, "its number of layers is impossible");
    t->n_layers = n_layers;
    t->blocks = loader_alloc(l, (size_t)n_layers * MAX_BLOCKS_IN_LAYER, sizeof *t->blocks);
    t->width = key_size(l, "embedding_length", REQUIRED);
    t->context = model->context;
    t->embedding = model->embedding;
    t->embedding_scale = model->embedding_scale;
    l->eps = key_float(l, "attention.layer_norm_rms_epsilon", REQUIRED);
}

wyrm_status predictor_read(const gguf *file, const tower *model, predictor *p, wyrm_error *err) {
    const struct predictor_kind *kind = kind_of(file);
    *p = (predictor){.tower.architecture = kind->architecture};
    loader l = {.file = file, .tower = &p->tower, .layer = GLOBAL, .norm_kind = NORM_RMS, .err = err};
    l.was_read = loader_alloc(&l, file->n_tensors, sizeof *l.was_read);
    expect_match(&l, strcmp(kind->serves, model->architecture) == 0);
    refuse_if(&l, model->rotations.count > 0, "a prediction head for rotated weights");
    if (l.status == WYRM_OK)
        kind->describe(&l, model, p);
    return l.status;
}
