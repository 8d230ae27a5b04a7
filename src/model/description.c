#include "model/transformer.h"

#include "base/util.h"

#define ARCHITECTURE_ROW(name) {#name, describe_##name},
#define ARCHITECTURE_WORD(name) " " #name

static const struct architecture {
    const char *name;
    void (*describe)(loader *l);
} architectures[] = {ARCHITECTURES(ARCHITECTURE_ROW)};

wyrm_status description_read(const gguf *file, description *d, wyrm_error *err) {
    *d = (description){0};
    str name = {0};
    TRY(gguf_get_string(file, "general.architecture", &name, err));
    if (!name.ptr)
        return GGUF_DAMAGED(file, err, "it names no architecture");
    for (size_t i = 0; i < COUNT_OF(architectures); i++) {
        if (!str_is(name, architectures[i].name))
            continue;
        if (file->n_tensors == 0)
            return FAIL(err, WYRM_ERR_UNSUPPORTED,
                        "'%s' holds a vocabulary but no weights; download the whole model", file->path);
        d->architecture = architectures[i].name;
        loader l = {.file = file, .d = d, .index = GLOBAL, .err = err};
        architectures[i].describe(&l);
        return l.status;
    }
    return FAIL(
        err, WYRM_ERR_UNSUPPORTED,
        "'%s' has the unsupported architecture '%.*s'; download a model that is one of:" ARCHITECTURES(
            ARCHITECTURE_WORD),
        file->path, STR_ARG(name));
}

void description_free(description *d) {
    arena_free(&d->memory);
}

int description_window(const description *d) {
    int window = 0;
    for (int i = 0; i < d->n_layers; i++)
        if (d->layers[i].mixer == MIXER_ATTENTION)
            window = MAX(window, d->layers[i].attention.window);
    return window;
}

bool description_is_recurrent(const description *d) {
    for (int i = 0; i < d->n_layers; i++)
        if (d->layers[i].mixer != MIXER_ATTENTION)
            return true;
    return false;
}
