#include "host/speeds/key.h"

#include "base/hash.h"
#include "base/util.h"
#include "host/devices.h"
#include "model/model.h"
#include "platform/cores.h"

#include <stdio.h>

/* Steps of fewer rows than this say too little about larger ones. */
enum { TELLING_BATCH = 128 };

#define HASH_NUMBERS(hash, ...) hash_bytes(hash, (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}))

static uint64_t hash_matrix(uint64_t hash, const matrix *m) {
    return m && m->data ? HASH_NUMBERS(hash, m->type->id, m->rows, m->cols) : HASH_NUMBERS(hash, -1);
}

static uint64_t hash_layer(uint64_t hash, const layer *l) {
    const attention_part *a = &l->attention;
    const delta_net_part *n = &l->delta_net;
    const experts_part *e = &l->experts;
    const matrix *const mixers[][4] = {
        [MIXER_ATTENTION] = {&a->q.weight, &a->k.weight, &a->v.weight, &a->out.weight},
        [MIXER_SHORT_CONV] = {&l->short_conv.in.weight, &l->short_conv.out.weight},
        [MIXER_DELTA_NET] = {&n->qkv.weight, &n->z.weight, &n->out.weight},
    };
    const matrix *const rest[] = {&l->gate.weight, &l->up.weight, &l->down.weight, e->gate, e->up, e->down};
    for (size_t i = 0; i < COUNT_OF(mixers[0]); i++)
        hash = hash_matrix(hash, mixers[l->mixer][i]);
    for (size_t i = 0; i < COUNT_OF(rest); i++)
        hash = hash_matrix(hash, rest[i]);
    if (l->mixer == MIXER_ATTENTION)
        hash = HASH_NUMBERS(hash, a->head_size, a->window, a->cache_layer);
    return HASH_NUMBERS(hash, l->mixer, e->count, e->used);
}

/* Fine-tunes of one model share a shape. */
static uint64_t hash_shape(uint64_t hash, const description *model) {
    for (int i = 0; i < model->n_layers; i++)
        hash = hash_layer(hash, &model->layers[i]);
    return hash_matrix(hash_text(hash, model->architecture), &model->output.weight);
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

speed_record record_begin(const wyrm_model *model, const wyrm_engine_options *o, const backend *b,
                          bool mapped) {
    const uint64_t machine = machine_key();
    uint64_t key = hash_shape(machine, &model->description);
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
    snprintf(r.model, sizeof r.model, "%s %s, %d layers of %d", model->info.architecture,
             model->info.quantization, model->description.n_layers, model->description.width);
    return r;
}
