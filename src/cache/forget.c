/* Forgetting prompts: those that were cleared or erased, and those whose state proved unusable. */
#include "cache/cache.h"

#include <stdlib.h>

/* Fewer tokens could be the start of any prompt. */
enum { LEAST_OPENING = 16 };

/* Until the lock is let go, a queued piece may lose its data; the writer then passes over it. */
static void pause_writer(wyrm_cache *c) {
    const bool held = c->held;
    for (c->held = true; c->writing;)
        pthread_cond_wait(&c->changed, &c->lock);
    c->held = held;
    pthread_cond_broadcast(&c->changed);
}

bool cache_was_cleared(const wyrm_cache *c) {
    const int64_t seen = c->clearings;
    return clearings_count(c->outline, seen) != seen;
}

void cache_obey_clearing(wyrm_cache *c) {
    const int64_t count = clearings_count(c->outline, c->clearings);
    if (count == c->clearings)
        return;
    pthread_mutex_lock(&c->lock);
    pause_writer(c);
    while (!LIST_EMPTY(&c->loaded))
        piece_unload(c, LIST_FIRST(&c->loaded));
    for (int i = 0; i < engine_options(c->engine)->sequences; i++)
        c->holders[i].unwanted = true;
    c->clearings = count;
    pthread_mutex_unlock(&c->lock);
}

/* Pieces of one folder on their way out. */
typedef struct removal {
    wyrm_cache *cache;
    piece_folder *folder;
    piece *unfollowed; /* removed whole pages whose followers are still there */
    wyrm_error error;  /* the first */
} removal;

static void discard(removal *r, piece *p) {
    if (p->on_disk)
        piece_remove_file(r->cache, p, r->error.status == WYRM_OK ? &r->error : NULL);
    piece_unload(r->cache, p);
    p->sound = false;
}

/* Calls `fn` for each piece that exists after `parent`, with how many of `count` tokens it begins with. */
typedef void child_fn(removal *r, piece *p, int agreed, void *user);

static void visit_children(removal *r, digest parent, const wyrm_token *tokens, int count, child_fn *fn,
                           void *user) {
    for (int kind = 0; kind < N_PIECE_KINDS; kind++) {
        size_t end;
        for (size_t i = index_children(r->folder, parent, (piece_kind)kind, &end); i < end; i++) {
            piece *p = r->folder->pieces[i];
            if (count > 0 && p->on_disk && !p->has_tokens)
                piece_load(r->cache, p, NULL);
            if (piece_exists(p))
                fn(r, p, p->has_tokens ? common_prefix(p->tokens, tokens, MIN(p->name.rows, count)) : 0,
                   user);
        }
    }
}

static void discard_if_rejected(removal *r, piece *p, int agreed, void *restored_rows) {
    const int restored = *(int *)restored_rows;
    if (agreed == p->name.rows || (restored > 0 && agreed >= restored)) {
        discard(r, p);
        r->cache->distrust = true;
    }
}

static void forget_rejected(wyrm_cache *c, piece_folder *f, const sequence *s, int rejected) {
    const int length = MAX(sequence_length(s), rejected);
    removal r = {.cache = c, .folder = f};
    digest parent = {0};
    pause_writer(c);
    for (int page = 0; page * PAGE_TOKENS < length; page++) {
        const wyrm_token *tokens = s->tokens + (size_t)page * PAGE_TOKENS;
        const int rows = rows_in_page(length, page);
        visit_children(&r, parent, tokens, rows, discard_if_rejected, &(int){rows_in_page(rejected, page)});
        parent = piece_key(parent, tokens, rows);
    }
}

void cache_forget_rejected(wyrm_cache *c) {
    for (int i = 0; i < engine_options(c->engine)->sequences; i++) {
        const int rejected = portable_take_rejected(c->engine, i);
        if (rejected)
            forget_rejected(c, c->holders[i].folder, engine_sequence(c->engine, i), rejected);
    }
}

static void discard_if_it_agrees(removal *r, piece *p, int agreed, void *least) {
    if (agreed < *(int *)least)
        return;
    discard(r, p);
    if (p->name.rows == PAGE_TOKENS) {
        p->next_removed = r->unfollowed;
        r->unfollowed = p;
    }
}

/* Removes every prompt that goes on from `parent` with these tokens. */
static void discard_branches(removal *r, digest parent, const wyrm_token *tokens, int count) {
    visit_children(r, parent, tokens, count, discard_if_it_agrees, &count);
    while (r->unfollowed) {
        const piece *p = r->unfollowed;
        r->unfollowed = p->next_removed;
        visit_children(r, p->name.key, NULL, 0, discard_if_it_agrees, &(int){0});
    }
}

static void note_other_prompt(removal *r, piece *p, int agreed, void *most_shared) {
    (void)r;
    if (p->name.kind <= PIECE_SHIFTED && agreed < p->name.rows)
        *(int *)most_shared = MAX(*(int *)most_shared, agreed);
}

static void discard_if_unshared(removal *r, piece *p, int agreed, void *most_shared) {
    if (agreed == p->name.rows && agreed > *(int *)most_shared)
        discard(r, p);
}

static void discard_conversation(removal *r, const wyrm_token *tokens, int length, int opening,
                                 const digest *keys) {
    int page = (opening - 1) / PAGE_TOKENS;
    /* A page that was damaged or evicted hides those after it. */
    for (int later = length / PAGE_TOKENS; later > page; later--)
        discard_branches(r, keys[later], NULL, 0);
    discard_branches(r, keys[page], tokens + (size_t)page * PAGE_TOKENS, rows_in_page(opening, page));
    /* Then the pages before, back to where another prompt parts from this one. */
    for (int shared = -1; shared < 0 && page >= 0; page--) {
        const wyrm_token *own = tokens + (size_t)page * PAGE_TOKENS;
        visit_children(r, keys[page], own, rows_in_page(opening, page), note_other_prompt, &shared);
        visit_children(r, keys[page], own, rows_in_page(opening, page), discard_if_unshared, &shared);
    }
}

wyrm_status cache_erase(wyrm_cache *c, int index, int opening, wyrm_error *err) {
    const sequence *s = engine_sequence(c->engine, index);
    const int length = sequence_length(s) ? sequence_length(s) : c->holders[index].stored;
    if (length < LEAST_OPENING)
        return WYRM_OK;
    opening = MIN(MAX(opening, LEAST_OPENING), length);
    digest *keys = chain_keys(s->tokens, length);
    if (!keys)
        return FAIL_MEMORY(err);
    removal r = {.cache = c, .folder = c->holders[index].folder};
    pthread_mutex_lock(&c->lock);
    pause_writer(c);
    index_refresh(c, r.folder);
    discard_conversation(&r, s->tokens, length, opening, keys);
    if (c->attached) { /* its names are hashes of the tokens */
        c->files.journal_is_behind = true;
        inventory_refresh_all(c);
    }
    index_sweep(c);
    pthread_mutex_unlock(&c->lock);
    free(keys);
    if (r.error.status != WYRM_OK)
        return FAIL(err, r.error.status, "%s", r.error.message);
    for (int i = 0; i < engine_options(c->engine)->sequences; i++) {
        const sequence *other = engine_sequence(c->engine, i);
        if (c->holders[i].folder == r.folder && sequence_length(other) >= opening &&
            common_prefix(other->tokens, s->tokens, opening) == opening)
            c->holders[i].unwanted = true;
    }
    return WYRM_OK;
}
