#include "host/speeds/records.h"

#include "base/hash.h"
#include "base/util.h"
#include "host/devices.h"
#include "model/model.h"
#include "platform/cores.h"

#include <stdio.h>

/* Steps of fewer rows than this say too little about larger ones. */
enum { TELLING_BATCH = 128 };

#define HASH_NUMBERS(hash, ...) hash_bytes(hash, (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}))
#define HASH_MATRICES(hash, ...) \
    hash_matrices(hash, (const matrix *[]){__VA_ARGS__}, COUNT_OF(((const matrix *[]){__VA_ARGS__})))

static uint64_t hash_matrices(uint64_t hash, const matrix *const *list, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const matrix *m = list[i];
        hash = m && m->data ? HASH_NUMBERS(hash, m->type->id, m->rows, m->cols) : HASH_NUMBERS(hash, -1);
    }
    return hash;
}

static uint64_t hash_glu(uint64_t hash, const glu_part *g) {
    return HASH_MATRICES(hash, &g->gate.weight, &g->up.weight, &g->down.weight);
}

/* Stored keys depend on the order here, gaps included: a layer's matrices, then the numbers of its first
 * block, then those of its experts. */
static uint64_t hash_block(uint64_t hash, const block *b, const block *first) {
    const attention_part *a = &first->attention;
    const delta_net_part *n = &b->delta_net;
    const experts_part *e = b->kind == BLOCK_EXPERTS ? &b->experts : &(experts_part){0};
    switch (b->kind) {
    case BLOCK_ATTENTION:
        return HASH_MATRICES(hash, &a->q.weight, &a->k.weight, &a->v.weight, &a->out.weight);
    case BLOCK_SHORT_CONV:
    case BLOCK_GRID_CONV:
        return HASH_MATRICES(hash, &b->short_conv.in.weight, &b->short_conv.out.weight, NULL, NULL);
    case BLOCK_DELTA_NET:
        return HASH_MATRICES(hash, &n->qkv[0].weight, &n->z.weight, &n->out.weight, NULL);
    case BLOCK_GLU:
    case BLOCK_EXPERTS:
        hash = hash_glu(hash, b->kind == BLOCK_GLU ? &b->glu : &e->shared);
        hash = HASH_MATRICES(hash, e->gate, e->up, e->down);
        if (first->kind == BLOCK_ATTENTION)
            hash = HASH_NUMBERS(hash, a->head_size, a->window, a->cache_layer);
        return HASH_NUMBERS(hash, first->kind, e->count, e->used);
    case BLOCK_EMBEDDING_GATE:
        break;
    }
    return hash;
}

/* Fine-tunes of one model share a shape. */
static uint64_t hash_shape(uint64_t hash, const tower *model) {
    for (const block *b = model->blocks, *first = b; b < model->blocks + model->n_blocks; b++) {
        first = b->layer == first->layer ? first : b;
        hash = hash_block(hash, b, first);
    }
    return HASH_MATRICES(hash_text(hash, model->architecture), &model->output.weight);
}

uint64_t machine_key(void) {
    uint64_t hash = hash_text(HASH_START, wyrm_version());
    core_layout cores;
    cores_read(&cores);
    for (const core *c = cores.cores; c < cores.cores + MAX_CORES; c++)
        hash = HASH_NUMBERS(hash, c->max_khz, c->midr);
    return HASH_NUMBERS(hash, (int64_t)cores.present, cpu_features());
}

static uint64_t hash_driver(uint64_t hash, const backend *b) {
    strbuf print = {0};
    b->driver->fingerprint(&print);
    hash = hash_text(hash, strbuf_view(&print).ptr);
    strbuf_free(&print);
    return hash;
}

static speed_record begin(const tower *t, const char *label, const wyrm_engine_options *o, const backend *b,
                          bool mapped) {
    const uint64_t machine = machine_key();
    uint64_t key = hash_shape(machine, t);
    key = hash_text(hash_text(key, b->name), o->kernels ? o->kernels : "");
    key = HASH_NUMBERS(key, mapped, o->key_type, o->value_type, MIN(o->batch, TELLING_BATCH));
    /* Android allows fewer cores in the background, where neither speeds nor masks from the foreground hold.
     */
    if (backend_offloads(b))
        key = HASH_NUMBERS(hash_driver(key, b), o->flash_attention == WYRM_OFF);
    else
        key = HASH_NUMBERS(key, o->threads, o->threads_batch, (int64_t)o->cpu_mask, (int64_t)cores_allowed());
    if (!backend_offloads(b) && o->cpu_mask_batch) /* without it, the keys of stored speeds still hold */
        key = HASH_NUMBERS(key, (int64_t)o->cpu_mask_batch);

    speed_record r = {
        .key = key, .machine = machine, .time = wall_nanoseconds() / SECOND_NS, .speed.mapped = mapped};
    snprintf(r.device, sizeof r.device, "%s", b->name);
    snprintf(r.model, sizeof r.model, "%s %s, %d layers of %d", t->architecture, label, t->n_layers,
             t->width);
    return r;
}

speed_record record_begin(const wyrm_model *model, const wyrm_engine_options *o, const backend *b,
                          bool mapped) {
    return begin(&model->text, model->info.quantization, o, b, mapped);
}

/* The same tower may also be run as a text model. */
speed_record record_begin_encoder(const tower *t, const wyrm_engine_options *o, const backend *b) {
    speed_record r = begin(t, "encoder", o, b, false);
    r.key = hash_text(r.key, "encoder");
    return r;
}
