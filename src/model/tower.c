#include "model/transformer.h"

#include "base/util.h"

#define ARCHITECTURE_ROW(name) {#name, describe_##name},
#define ARCHITECTURE_WORD(name) " " #name
#define ENCODER_ROW(name, spelling) {spelling, describe_##name},
#define ENCODER_WORD(name, spelling) " " spelling

static const struct architecture {
    const char *name;
    void (*describe)(loader *l);
} architectures[] = {ARCHITECTURES(ARCHITECTURE_ROW) ENCODERS(ENCODER_ROW)};

wyrm_status tower_read(const gguf *file, tower *t, wyrm_error *err) {
    *t = (tower){0};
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
        t->architecture = architectures[i].name;
        loader l = {.file = file, .tower = t, .layer = GLOBAL, .norm_kind = NORM_RMS, .err = err};
        l.was_read = loader_alloc(&l, file->n_tensors, sizeof *l.was_read);
        architectures[i].describe(&l);
        refuse_ollamas_layout(&l);
        read_rotations(&l);
        check_all_obeyed(&l);
        return l.status;
    }
    return FAIL(
        err, WYRM_ERR_UNSUPPORTED,
        "'%s' has the unsupported architecture '%.*s'; download a model that is one of:" ARCHITECTURES(
            ARCHITECTURE_WORD) ENCODERS(ENCODER_WORD),
        file->path, STR_ARG(name));
}

void tower_free(tower *t) {
    arena_free(&t->memory);
}

size_t block_state_floats(const block *b) {
    const delta_net_part *n = &b->delta_net;
    switch (b->kind) {
    case BLOCK_SHORT_CONV:
        return (size_t)(b->short_conv.n_taps - 1) * (size_t)b->short_conv.out.weight.cols;
    case BLOCK_DELTA_NET:
        return (size_t)(n->n_taps - 1) * (size_t)delta_net_channels(n) +
               (size_t)n->z.weight.rows * (size_t)n->head_size;
    case BLOCK_ATTENTION:
    case BLOCK_GRID_CONV:
    case BLOCK_GLU:
    case BLOCK_EXPERTS:
    case BLOCK_EMBEDDING_GATE:
        break;
    }
    return 0;
}

int tower_window(const tower *t) {
    int window = 0;
    for (int i = 0; i < t->n_blocks; i++)
        if (t->blocks[i].kind == BLOCK_ATTENTION)
            window = MAX(window, t->blocks[i].attention.window);
    return window;
}

size_t tower_state_floats(const tower *t) {
    size_t floats = 0;
    for (int i = 0; i < t->n_blocks; i++)
        floats += block_state_floats(&t->blocks[i]);
    return floats;
}

size_t expert_bytes(const experts_part *e) {
    return matrix_bytes(e->gate) + matrix_bytes(e->up) + matrix_bytes(e->down);
}

bool has_experts(const tower *t) {
    for (int i = 0; i < t->n_blocks; i++)
        if (t->blocks[i].kind == BLOCK_EXPERTS)
            return true;
    return false;
}
