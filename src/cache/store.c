/* Copies what is new in a sequence into pieces. */
#include "cache/cache.h"

#include "base/thread.h"

#include <math.h>
#include <stdlib.h>

enum {
    AUTOMATIC_MIB = 256,
    BUFFER_MIB = 32, /* for pieces on their way to the disk, however low the limit */
};

typedef struct storing {
    wyrm_cache *cache;
    int index;
    const sequence *sequence;
    piece_folder *folder;
    const digest *keys;
    store_cursor *cursor;
    double deadline;
    int seen;      /* pieces so far in this pass */
    bool paused;   /* at the deadline */
    bool no_space; /* what follows would be useless */
} storing;

static size_t memory_limit(const wyrm_cache *c) {
    const int mib = c->options.memory_mib < 0 ? AUTOMATIC_MIB : c->options.memory_mib;
    return (size_t)MAX(mib, c->uses_disk ? BUFFER_MIB : 0) << 20;
}

/* The least recently used, and of one prompt the last. Of the prompt being stored, only what is on disk. */
static piece *choose_victim(const wyrm_cache *c, int64_t now) {
    piece *victim = NULL;
    for (piece *p = LIST_FIRST(&c->loaded); p; p = LIST_NEXT(p, loaded)) {
        if (!p->queued && (p->used != now || p->on_disk) &&
            (!victim || p->used < victim->used ||
             (p->used == victim->used && p->name.page > victim->name.page)))
            victim = p;
    }
    return victim;
}

static bool wait_for_writer(storing *st) {
    condition_wait_until(&st->cache->changed, &st->cache->lock, MIN(st->deadline, clock_seconds() + 1));
    st->paused = clock_seconds() >= st->deadline;
    return !st->paused;
}

static bool make_space(storing *st, size_t bytes) {
    wyrm_cache *c = st->cache;
    /* When nobody is waiting, running far ahead of the writer would only take memory. */
    while (isfinite(st->deadline) && c->options.memory_mib < 0 && c->first_queued &&
           c->memory > (size_t)BUFFER_MIB << 20)
        if (!wait_for_writer(st))
            return false;
    while (c->memory + bytes > memory_limit(c) && !(c->uses_disk && c->memory == 0)) {
        piece *victim = choose_victim(c, st->cursor->now);
        st->no_space = !victim && !c->first_queued;
        if (victim)
            piece_unload(c, victim);
        else if (st->no_space || !wait_for_writer(st))
            return false;
    }
    return true;
}

static wyrm_status export_piece(const storing *st, const piece_name *name, const resume_point *point,
                                void *data, wyrm_error *err) {
    wyrm_engine *e = st->cache->engine;
    if (name->kind == PIECE_STATE)
        return portable_export_state(e, st->index, point, data, err);
    if (name->kind == PIECE_WINDOW)
        return portable_export_rows(e, POOL_WINDOW, point->window_pages[name->page - point->first_page],
                                    name->rows, data, err);
    return portable_export_rows(e, POOL_FULL, st->sequence->pages[POOL_FULL][name->page], name->rows, data,
                                err);
}

static wyrm_status add_piece(storing *st, const piece_name *name, const wyrm_token *tokens,
                             const resume_point *point, wyrm_error *err) {
    wyrm_cache *c = st->cache;
    const size_t bytes = piece_bytes(c, name);
    if (!make_space(st, bytes))
        return WYRM_OK;
    pthread_mutex_unlock(&c->lock);
    /* Not from the heap, which would keep a long prompt's memory once it is written. */
    void *data = region_alloc(bytes);
    const wyrm_status status = data ? export_piece(st, name, point, data, err) : FAIL_MEMORY(err);
    pthread_mutex_lock(&c->lock);
    piece *p = status == WYRM_OK ? index_add(c, st->folder, name) : NULL;
    if (!p || p->data) {
        region_free(data, bytes);
        return status == WYRM_OK && !p ? FAIL_MEMORY(err) : status;
    }
    memcpy(p->tokens, tokens, (size_t)name->rows * sizeof *tokens);
    p->has_tokens = true;
    p->data = data;
    p->sound = false;
    LIST_INSERT_HEAD(&c->loaded, p, loaded);
    c->memory += bytes;
    writer_use(c, p, st->cursor->now);
    return WYRM_OK;
}

static wyrm_status store_piece(storing *st, piece_kind kind, int page, const resume_point *point,
                               wyrm_error *err) {
    if (st->paused || st->no_space || st->seen++ < st->cursor->done)
        return WYRM_OK;
    wyrm_cache *c = st->cache;
    const wyrm_token *tokens = st->sequence->tokens + (size_t)page * PAGE_TOKENS;
    const int rows = rows_in_page(point->length, page);
    const digest parent = st->keys[page];
    st->cursor->now = MAX(st->cursor->now, c->attached); /* as cache_attach dated the pieces before */
    const piece_match known = index_match(c, st->folder, parent, kind, tokens, rows);
    if (known.rows == rows && (known.piece->data || known.piece->sound || !c->distrust))
        writer_use(c, known.piece, st->cursor->now);
    else
        TRY(add_piece(st, &(piece_name){parent, piece_key(parent, tokens, rows), kind, page, rows}, tokens,
                      point, err));
    st->cursor->done += !st->paused;
    st->paused |= clock_seconds() >= st->deadline;
    return WYRM_OK;
}

static wyrm_status store_point(storing *st, const resume_point *point, wyrm_error *err) {
    for (int page = point->first_page; page < point->end_page; page++)
        TRY(store_piece(st, PIECE_WINDOW, page, point, err));
    if (engine_state_bytes(st->cache->engine))
        TRY(store_piece(st, PIECE_STATE, (point->length - 1) / PAGE_TOKENS, point, err));
    return WYRM_OK;
}

/* Always in the same order, so that the cursor can count them. The end comes last, since a sequence that has
 * grown no longer has it. */
static wyrm_status store_pieces(storing *st, wyrm_error *err) {
    const sequence *s = st->sequence;
    const resume_point whole = {.length = st->cursor->length};
    for (int page = 0; page * PAGE_TOKENS < whole.length; page++) {
        const int end = page * PAGE_TOKENS + rows_in_page(whole.length, page);
        TRY(store_piece(st, s->shifted_from && end > s->shifted_from ? PIECE_SHIFTED : PIECE_FULL, page,
                        &whole, err));
    }
    for (int i = 0; i <= s->n_checkpoints; i++) {
        const int number = i < s->n_checkpoints ? s->n_checkpoints - 1 - i : i;
        const resume_point point = resume_point_of(st->cache->engine, s, number);
        if (point.length <= whole.length && point.length >= WYRM_CACHE_LEAST_TOKENS)
            TRY(store_point(st, &point, err));
    }
    return WYRM_OK;
}

store_cursor cache_store_begin(int length) {
    return (store_cursor){length < WYRM_CACHE_LEAST_TOKENS ? 0 : length, 0, 0};
}

static wyrm_status store_slice(storing *st, wyrm_error *err) {
    wyrm_cache *c = st->cache;
    TRY(engine_check(c->engine, st->index, err));
    cache_obey_clearing(c);
    /* A device may have failed since, and taken the rest. */
    if (c->holders[st->index].unwanted || st->cursor->length > st->sequence->length)
        return WYRM_OK;
    digest *keys = chain_keys(st->sequence->tokens, st->cursor->length);
    if (!keys)
        return FAIL_MEMORY(err);
    st->keys = keys;
    c->holders[st->index].stored = st->cursor->length;
    pthread_mutex_lock(&c->lock);
    cache_forget_rejected(c);
    if (st->cursor->done == 0)
        index_refresh(c, st->folder);
    if (st->cursor->now == 0)
        st->cursor->now = inventory_now(c);
    const wyrm_status status = store_pieces(st, err);
    pthread_mutex_unlock(&c->lock);
    free(keys);
    return status;
}

void cache_store_some(wyrm_cache *c, int index, store_cursor *cursor, double deadline) {
    cache_hold(c, false);
    storing st = {.cache = c,
                  .index = index,
                  .sequence = engine_sequence(c->engine, index),
                  .folder = c->holders[index].folder,
                  .cursor = cursor,
                  .deadline = deadline};
    wyrm_error err;
    const bool failed = cursor->length && cache_is_on(c) && store_slice(&st, &err) != WYRM_OK;
    /* A device that another has taken over from has been reported, and is no trouble of the cache's. */
    if (failed && (err.status != WYRM_ERR_DEVICE || engine_has_failed(c->engine)))
        cache_note_trouble(c, &err);
    if (failed || st.no_space || !st.paused)
        cursor->length = 0;
}

wyrm_status wyrm_cache_store(wyrm_cache *cache, int index, wyrm_error *err) {
    TRY(engine_check(cache->engine, index, err));
    store_cursor cursor = cache_store_begin(engine_sequence(cache->engine, index)->length);
    cache_store_some(cache, index, &cursor, INFINITY);
    cache->holders[index].unwanted = false; /* a program that goes on after a clearing stores anew */
    return WYRM_OK;
}
