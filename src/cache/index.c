/* Which pieces exist, in memory or on disk, and which of them match some tokens. */
#include "cache/cache.h"

#include "base/finite.h"
#include "base/log.h"
#include "engine/page_form.h"

#include <stdio.h>
#include <stdlib.h>

/* Opening files to compare tokens can gain less than a page, so a search opens only the last used. */
enum { MAX_PEEKS = 32 };

static void name_folder(const wyrm_cache *c, piece_folder *f) {
    digest owner = c->identity.value;
    owner.low ^= c->variant;
    f->owner = digest_for_tenant(owner, f->tenant);
    snprintf(f->name, sizeof f->name, "%016llx-" DIGEST_FORMAT, (unsigned long long)c->outline,
             DIGEST_ARG(f->owner));
}

void cache_attach(wyrm_cache *c) {
    if (c->attached || !c->uses_disk || !c->identity.ready)
        return;
    for (piece_folder *f = c->folders; f; f = f->next)
        name_folder(c, f);
    inventory_refresh(c, c->folders);
    /* Until now, uses were dated without knowing the journal's clock. */
    c->attached = inventory_now(c);
    for (piece *p = c->first_queued; p; p = p->next_queued)
        p->used = c->attached;
}

static piece_folder *add_folder(wyrm_cache *c) {
    piece_folder *f = calloc(1, sizeof *f);
    if (!f)
        return NULL;
    f->next = c->folders;
    return c->folders = f;
}

piece_folder *index_folder_named(wyrm_cache *c, const char *name) {
    piece_folder *f = c->folders;
    while (f && strcmp(f->name, name) != 0)
        f = f->next;
    if (!f && (f = add_folder(c)))
        snprintf(f->name, sizeof f->name, "%s", name);
    return f;
}

piece_folder *index_folder_for(wyrm_cache *c, digest tenant) {
    piece_folder wanted = {.tenant = tenant}, *f = c->folders;
    if (c->attached) {
        name_folder(c, &wanted);
        f = index_folder_named(c, wanted.name);
    } else {
        while (f && !digest_equal(f->tenant, tenant))
            f = f->next;
        f = f ? f : add_folder(c);
    }
    if (f &&
        !digest_equal(f->owner, wanted.owner)) /* only once, since the writer reads it without the lock */
        f->owner = wanted.owner;
    if (f)
        f->tenant = tenant;
    return f;
}

static int compare_names(const piece_name *a, const piece_name *b) {
    const int order = digest_compare(a->parent, b->parent);
    if (order)
        return order;
    if (a->kind != b->kind)
        return a->kind < b->kind ? -1 : 1;
    return a->rows != b->rows ? a->rows - b->rows : digest_compare(a->key, b->key);
}

static size_t lower_bound(const piece_folder *f, const piece_name *name) {
    size_t low = 0;
    for (size_t high = f->n_pieces; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (compare_names(&f->pieces[middle]->name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

size_t index_children(const piece_folder *f, digest parent, piece_kind kind, size_t *end) {
    *end = lower_bound(f, &(piece_name){.parent = parent, .kind = kind, .rows = PAGE_TOKENS + 1});
    return lower_bound(f, &(piece_name){.parent = parent, .kind = kind});
}

static bool is_at(const piece_folder *f, size_t at, const piece_name *name) {
    return at < f->n_pieces && compare_names(&f->pieces[at]->name, name) == 0;
}

piece *index_find(const piece_folder *f, const piece_name *name) {
    const size_t at = lower_bound(f, name);
    return is_at(f, at, name) ? f->pieces[at] : NULL;
}

static piece *find_or_add(wyrm_cache *c, piece_folder *f, const piece_name *name, str foreign_name) {
    const size_t at = lower_bound(f, name);
    if (is_at(f, at, name))
        return f->pieces[at];
    piece *p = ARRAY_RESERVE(f->pieces, f->capacity, f->n_pieces + 1)
                   ? calloc(1, sizeof *p + foreign_name.len + 1)
                   : NULL;
    if (!p)
        return NULL;
    memmove((void *)(f->pieces + at + 1), (void *)(f->pieces + at), (f->n_pieces++ - at) * sizeof(piece *));
    p->folder = f;
    p->name = *name;
    memcpy(p->foreign_name, foreign_name.ptr, foreign_name.len);
    c->n_pieces++;
    return f->pieces[at] = p;
}

piece *index_add(wyrm_cache *c, piece_folder *f, const piece_name *name) {
    return find_or_add(c, f, name, str_of(""));
}

piece *index_add_file(wyrm_cache *c, piece_folder *f, const char *file_name) {
    piece_name name;
    if (piece_name_parse(file_name, &name))
        return index_add(c, f, &name);
    name = (piece_name){.key = digest_of(file_name, strlen(file_name)), .kind = PIECE_FOREIGN};
    return find_or_add(c, f, &name, str_of(file_name));
}

void index_sweep(wyrm_cache *c) {
    inventory_unsort(c);
    c->n_pieces = c->dropped = 0;
    for (piece_folder *f = c->folders; f; f = f->next) {
        size_t kept = 0;
        for (size_t i = 0; i < f->n_pieces; i++) {
            piece *p = f->pieces[i];
            if (piece_exists(p) || p->queued || p->evicting)
                f->pieces[kept++] = p;
            else
                free(p);
        }
        c->n_pieces += f->n_pieces = kept;
    }
}

void index_refresh(wyrm_cache *c, piece_folder *f) {
    cache_attach(c);
    if (c->attached)
        inventory_refresh(c, f);
    if (c->dropped > c->n_pieces / 2)
        index_sweep(c);
}

void piece_unload(wyrm_cache *c, piece *p) {
    if (!p->data)
        return;
    const size_t bytes = piece_bytes(c, &p->name);
    c->memory -= bytes;
    c->dropped += !p->on_disk;
    region_free(p->data, bytes);
    p->data = NULL;
    LIST_REMOVE(p, loaded);
}

wyrm_status piece_remove_file(wyrm_cache *c, piece *p, wyrm_error *err) {
    TRY(disk_remove(&c->disk, p, err));
    inventory_set(c, p, FILE_REMOVED);
    inventory_publish(c, p, true);
    return WYRM_OK;
}

/* No wyrm writes other numbers, and reading them would look like a fault of the device. */
static bool is_finite(const wyrm_cache *c, const piece_name *name, const void *data) {
    if (name->kind == PIECE_STATE)
        return floats_are_finite(data, piece_bytes(c, name) / sizeof(float));
    return packed_is_finite(engine_layout(c->engine), name->kind == PIECE_WINDOW ? POOL_WINDOW : POOL_FULL,
                            data, name->rows);
}

bool piece_load(wyrm_cache *c, piece *p, void *data) {
    wyrm_status status = disk_read(&c->disk, p, data, piece_bytes(c, &p->name));
    if (status == WYRM_OK && data && !is_finite(c, &p->name, data))
        status = WYRM_ERR_FORMAT;
    if (status == WYRM_ERR_FORMAT) {
        if (!c->distrust)
            LOG_WARNING("a file in '%s/%s' is damaged, so that part of the prompt is read again",
                        c->disk.root, p->folder->name);
        c->distrust = true;
        piece_remove_file(c, p, NULL);
    }
    if (status == WYRM_ERR_UNSUPPORTED && !c->met_newer)
        LOG_WARNING(
            "a later wyrm stored this prompt, so it is read again; update wyrm, or run 'wyrm cache clear'");
    c->met_newer |= status == WYRM_ERR_UNSUPPORTED;
    if (status != WYRM_OK)
        inventory_set(c, p, FILE_REMOVED);
    p->sound = p->on_disk && (p->sound || data);
    return p->on_disk;
}

/* A piece whose tokens all agree needs no file opened: its key says so. */
static bool recognise(piece *p, const wyrm_token *tokens, digest key) {
    if (!p || !piece_exists(p) || digest_compare(p->name.key, key) != 0)
        return false;
    if (!p->has_tokens)
        memcpy(p->tokens, tokens, (size_t)p->name.rows * sizeof *tokens);
    p->has_tokens = true;
    return true;
}

/* The earliest use among the MAX_PEEKS last used of these pieces. */
static int64_t peek_horizon(piece *const *pieces, size_t count) {
    int64_t latest[MAX_PEEKS] = {0}; /* descending */
    for (size_t i = 0; count > MAX_PEEKS && i < count; i++) {
        int at = MAX_PEEKS - 1;
        if (!piece_exists(pieces[i]) || pieces[i]->used <= latest[at])
            continue;
        for (; at > 0 && latest[at - 1] < pieces[i]->used; at--)
            latest[at] = latest[at - 1];
        latest[at] = pieces[i]->used;
    }
    return latest[MAX_PEEKS - 1];
}

static piece_match match_kind(wyrm_cache *c, piece_folder *f, digest parent, piece_kind kind,
                              const wyrm_token *tokens, int count) {
    const piece_name name = {parent, piece_key(parent, tokens, count), kind, 0, count};
    piece *exact = index_find(f, &name);
    if (recognise(exact, tokens, name.key))
        return (piece_match){exact, count};
    piece_match best = {0};
    size_t end;
    const size_t first = index_children(f, parent, kind, &end);
    if (first == end)
        return best;
    const int64_t horizon = peek_horizon(f->pieces + first, end - first);
    int looks = MAX_PEEKS, keyed_rows = 0; /* several may have been used at once */
    digest key = {0};
    for (size_t i = first; i < end; i++) {
        piece *p = f->pieces[i];
        const int rows = p->name.rows;
        const bool is_recent = p->used >= horizon && piece_exists(p) && looks-- > 0;
        if (!p->has_tokens && rows < count) {
            key = rows == keyed_rows ? key : piece_key(parent, tokens, rows);
            keyed_rows = rows;
            recognise(p, tokens, key);
        }
        /* A state cannot be cut short. */
        if (!p->has_tokens && p->on_disk && kind != PIECE_STATE && is_recent)
            piece_load(c, p, NULL);
        const int agreed =
            p->has_tokens && piece_exists(p) ? common_prefix(p->tokens, tokens, MIN(rows, count)) : 0;
        if (agreed == 0 || (kind == PIECE_STATE && agreed < rows))
            continue;
        if (agreed > best.rows || (agreed == best.rows && p->used > best.piece->used))
            best = (piece_match){p, agreed};
    }
    return best;
}

piece_match index_match(wyrm_cache *c, piece_folder *f, digest parent, piece_kind kind,
                        const wyrm_token *tokens, int count) {
    const piece_match exact =
        match_kind(c, f, parent, kind == PIECE_SHIFTED ? PIECE_FULL : kind, tokens, count);
    if (kind != PIECE_SHIFTED || exact.rows == count)
        return exact;
    const piece_match shifted = match_kind(c, f, parent, kind, tokens, count);
    return shifted.rows > exact.rows ? shifted : exact;
}

digest *chain_keys(const wyrm_token *tokens, int count) {
    digest *keys = calloc((size_t)count / PAGE_TOKENS + 1, sizeof *keys);
    for (int i = 0; keys && i < count / PAGE_TOKENS; i++)
        keys[i + 1] = piece_key(keys[i], tokens + (size_t)i * PAGE_TOKENS, PAGE_TOKENS);
    return keys;
}
