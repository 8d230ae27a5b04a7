/* Finds the longest prefix of a prompt that pieces can rebuild, and imports it. */
#include "cache/cache.h"

#include <stdlib.h>

typedef struct search {
    wyrm_cache *cache;
    int index;
    const wyrm_token *tokens;
    piece_folder *folder;
    digest *keys;
    int64_t now;
} search;

/* Among the first `length` tokens. */
static piece_match match_page(const search *s, piece_kind kind, int page, int length) {
    if (kind == PIECE_FULL && s->cache->options.reuse)
        kind = PIECE_SHIFTED;
    return index_match(s->cache, s->folder, s->keys[page], kind, s->tokens + (size_t)page * PAGE_TOKENS,
                       rows_in_page(length, page));
}

static int covered_length(const search *s, int count) {
    int length = 0;
    for (int page = 0; length == page * PAGE_TOKENS && length < count; page++)
        length += match_page(s, PIECE_FULL, page, count).rows;
    return length;
}

static bool has_window(const search *s, int length) {
    const resume_point point = resume_point_at(s->cache->engine, length);
    for (int page = point.first_page; page < point.end_page; page++)
        if (match_page(s, PIECE_WINDOW, page, length).rows < rows_in_page(length, page))
            return false;
    return true;
}

/* Anything up to `least` is as good as nothing. */
static int usable_length(const search *s, int count, int least) {
    const wyrm_engine *e = s->cache->engine;
    const int covered = covered_length(s, count);
    if (engine_model(e)->info.rewinds)
        return covered;
    const piece_kind kind = engine_state_bytes(e) ? PIECE_STATE : PIECE_WINDOW;
    for (int page = DIV_UP(covered, PAGE_TOKENS) - 1; page >= least / PAGE_TOKENS; page--) {
        const int rows = match_page(s, kind, page, covered).rows;
        if (rows && has_window(s, page * PAGE_TOKENS + rows))
            return page * PAGE_TOKENS + rows;
    }
    return 0;
}

/* A file that turns out to be gone or damaged is WYRM_ERR_IO, and is forgotten. */
static wyrm_status import_piece(const search *s, piece_kind kind, int page, int length, wyrm_error *err) {
    wyrm_cache *c = s->cache;
    const piece_match match = match_page(s, kind, page, length);
    piece *p = match.piece;
    if (!p || match.rows < rows_in_page(length, page) || (!p->data && !piece_load(c, p, c->buffer)))
        return WYRM_ERR_IO;
    writer_use(c, p, s->now);
    const void *data = p->data ? p->data : c->buffer;
    if (kind == PIECE_STATE)
        return portable_import_state(c->engine, s->index, data, err);
    if (p->name.kind == PIECE_SHIFTED)
        portable_mark_shifted(c->engine, s->index, MAX(page * PAGE_TOKENS, 1));
    return portable_import_rows(c->engine, s->index, kind == PIECE_WINDOW ? POOL_WINDOW : POOL_FULL, page,
                                p->name.rows, data, err);
}

static wyrm_status import_prefix(const search *s, int shared, int length, wyrm_error *err) {
    wyrm_engine *e = s->cache->engine;
    portable_cut(e, s->index, MIN(shared, length));
    /* Those that stay are dated too, so that no piece is newer than one that it depends on. */
    for (int page = 0; page * PAGE_TOKENS < length; page++) {
        piece *kept = NULL;
        if (page * PAGE_TOKENS + rows_in_page(length, page) > shared)
            TRY(import_piece(s, PIECE_FULL, page, length, err));
        else if ((kept = match_page(s, PIECE_FULL, page, length).piece))
            writer_use(s->cache, kept, s->now);
    }
    const resume_point point = resume_point_at(e, length);
    for (int page = point.first_page; page < point.end_page; page++)
        TRY(import_piece(s, PIECE_WINDOW, page, length, err));
    if (engine_state_bytes(e))
        TRY(import_piece(s, PIECE_STATE, (length - 1) / PAGE_TOKENS, length, err));
    portable_commit(e, s->index, s->tokens, length);
    return WYRM_OK;
}

/* Each failure forgets a piece or a device, so this ends. */
static wyrm_status import_longest(const search *s, int count, wyrm_error *err) {
    wyrm_engine *e = s->cache->engine;
    const sequence *target = engine_sequence(e, s->index);
    for (;;) {
        const int shared = common_prefix(target->tokens, s->tokens, MIN(target->length, count));
        const int in_place = sequence_rewound_length(e, target, shared);
        const int length = usable_length(s, count, in_place);
        if (length <= in_place)
            return wyrm_sequence_rewind(e, s->index, shared, err);
        const wyrm_status status = import_prefix(s, shared, length, err);
        if (status == WYRM_OK)
            return WYRM_OK;
        sequence_clear(e, s->index);
        if (status != WYRM_ERR_IO && status != WYRM_ERR_DEVICE)
            return status;
        TRY(engine_check(e, s->index, err));
    }
}

/* A model that has been copied or touched must be hashed again. That costs as much as a few tokens, and is
 * waited for only if it looks like one that has prompts on disk. */
static wyrm_status begin_search(search *s, int count, wyrm_error *err) {
    wyrm_cache *c = s->cache;
    if (!(s->keys = chain_keys(s->tokens, count)))
        return FAIL_MEMORY(err);
    if (c->has_writer && !c->identity.ready && count >= WYRM_CACHE_LEAST_TOKENS &&
        disk_has_outline(c->disk.root, c->outline))
        identity_finish(&c->identity, NULL);
    pthread_mutex_lock(&c->lock);
    cache_forget_rejected(c);
    s->folder = c->holders[s->index].folder;
    index_refresh(c, s->folder);
    s->now = inventory_now(c);
    return WYRM_OK;
}

static void end_search(search *s) {
    pthread_mutex_unlock(&s->cache->lock);
    free(s->keys);
}

wyrm_status cache_load(wyrm_cache *c, int index, const wyrm_token *tokens, int count, wyrm_error *err) {
    TRY(engine_check(c->engine, index, err));
    search s = {.cache = c, .index = index, .tokens = tokens};
    count = MIN(count, wyrm_engine_describe(c->engine).options.context);
    TRY(begin_search(&s, count, err));
    const wyrm_status status = import_longest(&s, count, err);
    end_search(&s);
    return status;
}

wyrm_status cache_restore(wyrm_cache *c, int index, const wyrm_token *prompt, int count, wyrm_error *err) {
    cache_hold(c, true);
    TRY(cache_load(c, index, prompt, MAX(count - 1, 0), err));
    return wyrm_sequence_checkpoint(c->engine, index, err);
}

wyrm_status wyrm_cache_restore(wyrm_cache *cache, int index, const wyrm_token *prompt, int count, int *kept,
                               wyrm_error *err) {
    TRY(engine_check(cache->engine, index, err));
    cache_obey_clearing(cache);
    TRY(cache_assign(cache, index, tenant_digest(NULL), true, err));
    const wyrm_status status = cache_restore(cache, index, prompt, count, err);
    wyrm_sequence_tokens(cache->engine, index, kept);
    return status;
}

static piece *newest_child(const search *s, digest parent) {
    piece *newest = NULL;
    for (int kind = PIECE_FULL; kind <= PIECE_SHIFTED; kind++) {
        size_t end;
        for (size_t i = index_children(s->folder, parent, (piece_kind)kind, &end); i < end; i++) {
            piece *p = s->folder->pieces[i];
            if (piece_exists(p) && (!newest || p->used >= newest->used))
                newest = p;
        }
    }
    return newest && (newest->has_tokens || piece_load(s->cache, newest, NULL)) ? newest : NULL;
}

wyrm_status cache_nearest(wyrm_cache *c, int index, const wyrm_token *prompt, int count, wyrm_tokens *nearest,
                          wyrm_error *err) {
    search s = {.cache = c, .index = index, .tokens = prompt};
    TRY(begin_search(&s, count, err));
    const int covered = covered_length(&s, count);
    const int page = covered / PAGE_TOKENS;
    piece *p = covered % PAGE_TOKENS ? match_page(&s, PIECE_FULL, page, count).piece
               : covered             ? newest_child(&s, s.keys[page])
                                     : NULL;
    wyrm_status status = wyrm_tokens_append(nearest, prompt, (size_t)page * PAGE_TOKENS, err);
    for (; p && status == WYRM_OK; p = p->name.rows == PAGE_TOKENS ? newest_child(&s, p->name.key) : NULL)
        status = wyrm_tokens_append(nearest, p->tokens, (size_t)p->name.rows, err);
    end_search(&s);
    return status;
}
