/* Opening and closing a prompt cache. */
#include "cache/cache.h"

#include "base/log.h"
#include "base/thread.h"

#include <stdlib.h>

wyrm_cache_options wyrm_cache_defaults(void) {
    return (wyrm_cache_options){.memory_mib = -1, .disk_mib = 4096};
}

size_t piece_bytes(const wyrm_cache *c, const piece_name *name) {
    if (name->kind == PIECE_STATE)
        return engine_state_bytes(c->engine);
    return portable_rows_bytes(c->engine, name->kind == PIECE_WINDOW ? POOL_WINDOW : POOL_FULL, name->rows);
}

bool cache_is_for(const wyrm_cache *c, int index, digest tenant) {
    return !c->holders[index].unwanted && digest_equal(c->holders[index].folder->tenant, tenant);
}

wyrm_status cache_assign(wyrm_cache *c, int index, digest tenant, bool keep, wyrm_error *err) {
    pthread_mutex_lock(&c->lock);
    cache_forget_rejected(c); /* while the sequence still has its tokens and its folder */
    piece_folder *folder = index_folder_for(c, tenant);
    pthread_mutex_unlock(&c->lock);
    if (!keep || !cache_is_for(c, index, tenant))
        sequence_clear(c->engine, index);
    if (!folder)
        return FAIL_MEMORY(err);
    c->holders[index].folder = folder;
    c->holders[index].stored = 0;
    c->holders[index].unwanted = !keep;
    return WYRM_OK;
}

void cache_hold(wyrm_cache *c, bool held) {
    pthread_mutex_lock(&c->lock);
    if (c->held && !held)
        pthread_cond_broadcast(&c->changed);
    c->held = held;
    pthread_mutex_unlock(&c->lock);
}

void cache_note_trouble(wyrm_cache *c, const wyrm_error *cause) {
    pthread_mutex_lock(&c->lock);
    const bool first = c->trouble.status == WYRM_OK;
    if (first)
        c->trouble = *cause;
    pthread_mutex_unlock(&c->lock);
    if (first)
        LOG_WARNING("a prompt is not kept on disk: %s", cause->message);
}

wyrm_status cache_drain(wyrm_cache *c, wyrm_error *err) {
    pthread_mutex_lock(&c->lock);
    while (c->first_queued)
        pthread_cond_wait(&c->changed, &c->lock);
    const wyrm_error trouble = c->trouble;
    pthread_mutex_unlock(&c->lock);
    return trouble.status == WYRM_OK ? WYRM_OK : FAIL(err, trouble.status, "%s", trouble.message);
}

/* Whoever asks for the reference or for certain kernels wants their numbers, not another's. */
static uint64_t variant_of(const wyrm_engine_options *options) {
    const char *kernels = options->kernels ? options->kernels : "";
    return (*kernels ? digest_of(kernels, strlen(kernels)).low : 0) + (strcmp(options->device, "ref") == 0);
}

static wyrm_status start_disk(wyrm_cache *c, wyrm_error *err) {
    wyrm_error cause;
    if (disk_root(c->disk.root, &cause) != WYRM_OK) {
        cache_note_trouble(c, &cause);
        return WYRM_OK;
    }
    const wyrm_model *model = engine_model(c->engine);
    const layout *y = engine_layout(c->engine);
    about_format(&c->disk.about, y->key_type->name, y->value_type->name, model->info.path);
    if (c->disk.about.failed)
        return FAIL_MEMORY(err);
    const wyrm_engine_options options = wyrm_engine_describe(c->engine).options;
    c->variant = variant_of(&options);
    c->uses_disk = true;
    TRY(thread_start(&c->writer, writer_run, c, err));
    c->has_writer = true;
    return WYRM_OK;
}

static wyrm_status start(wyrm_cache *c, wyrm_error *err) {
    if (c->options.memory_mib < -1 || c->options.disk_mib < 0 || c->options.reuse < 0)
        return FAIL(err, WYRM_ERR_ARGUMENT, "a size of the prompt cache is negative; use 0 for none");
    const layout *y = engine_layout(c->engine);
    const size_t page_bytes = MAX(y->page_bytes[POOL_FULL], y->page_bytes[POOL_WINDOW]);
    if (!(c->buffer = malloc(MAX(page_bytes, engine_state_bytes(c->engine)))))
        return FAIL_MEMORY(err);
    piece_folder *owners = index_folder_for(c, tenant_digest(NULL));
    if (!owners || !(c->holders = calloc((size_t)engine_options(c->engine)->sequences, sizeof *c->holders)))
        return FAIL_MEMORY(err);
    for (int i = 0; i < engine_options(c->engine)->sequences; i++)
        c->holders[i].folder = owners;
    c->outline = model_outline(engine_model(c->engine)->file->files);
    c->clearings = clearings_count(c->outline, 0);
    return c->options.disk_mib ? start_disk(c, err) : WYRM_OK;
}

wyrm_status wyrm_cache_open(wyrm_engine *engine, const wyrm_cache_options *options, wyrm_cache **cache,
                            wyrm_error *err) {
    wyrm_cache *c = *cache = calloc(1, sizeof *c);
    if (!c)
        return FAIL_MEMORY(err);
    c->engine = engine;
    c->options = options ? *options : wyrm_cache_defaults();
    c->held = true;
    c->files.journal.fd = -1;
    identity_init(&c->identity, engine_model(engine)->file, engine_layout(engine));
    pthread_mutex_init(&c->lock, NULL);
    condition_init(&c->changed);
    const wyrm_status status = start(c, err);
    if (status != WYRM_OK) {
        wyrm_cache_close(c);
        *cache = NULL;
    }
    return status;
}

void wyrm_cache_close(wyrm_cache *cache) {
    if (!cache)
        return;
    if (cache->has_writer) {
        pthread_mutex_lock(&cache->lock);
        cache->closing = true;
        pthread_cond_broadcast(&cache->changed);
        pthread_mutex_unlock(&cache->lock);
        pthread_join(cache->writer, NULL);
    }
    for (piece_folder *f = cache->folders, *next; f; f = next) {
        for (size_t i = 0; i < f->n_pieces; i++) {
            piece_unload(cache, f->pieces[i]);
            free(f->pieces[i]);
        }
        next = f->next;
        free((void *)f->pieces);
        free(f);
    }
    journal_close(&cache->files.journal);
    free(cache->files.sorted);
    free(cache->holders);
    free(cache->buffer);
    strbuf_free(&cache->disk.about);
    identity_free(&cache->identity);
    pthread_cond_destroy(&cache->changed);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}
