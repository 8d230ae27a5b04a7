/* Which pieces exist, in memory or on disk, and which of them match some tokens. */
#include "engine/cache/cache.h"

#include "base/finite.h"
#include "base/log.h"
#include "engine/page_form.h"

#include <dirent.h>
#include <stdlib.h>
#include <sys/stat.h>

/* Opening files to compare tokens can gain less than a page, so a search opens only a few. */
enum { MAX_PEEKS = 32 };
/* A folder that changed this recently may change again without its date showing it. */
#define RECENT_NS (2 * SECOND_NS)

void cache_attach(wyrm_cache *c) {
    if (c->attached || !c->uses_disk || !c->identity.ready)
        return;
    c->disk.owner = c->identity.value;
    c->disk.owner.low ^= c->variant;
    c->attached = c->uses_disk =
        path_format(c->disk.folder, NULL, "%s/%016llx-" DIGEST_FORMAT, c->disk.root,
                    (unsigned long long)c->outline, DIGEST_ARG(c->disk.owner)) == WYRM_OK;
}

static int compare_names(const piece_name *a, const piece_name *b) {
    const int order = digest_compare(a->parent, b->parent);
    if (order)
        return order;
    if (a->kind != b->kind)
        return a->kind < b->kind ? -1 : 1;
    return a->rows != b->rows ? a->rows - b->rows : digest_compare(a->key, b->key);
}

static size_t lower_bound(const wyrm_cache *c, const piece_name *name) {
    size_t low = 0;
    for (size_t high = c->n_pieces; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (compare_names(&c->pieces[middle]->name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

size_t index_children(const wyrm_cache *c, digest parent, piece_kind kind, size_t *end) {
    *end = lower_bound(c, &(piece_name){.parent = parent, .kind = kind, .rows = PAGE_TOKENS + 1});
    return lower_bound(c, &(piece_name){.parent = parent, .kind = kind});
}

static piece *find(const wyrm_cache *c, const piece_name *name) {
    const size_t at = lower_bound(c, name);
    return at < c->n_pieces && compare_names(&c->pieces[at]->name, name) == 0 ? c->pieces[at] : NULL;
}

piece *index_add(wyrm_cache *c, const piece_name *name) {
    piece *p = find(c, name);
    if (p || !ARRAY_RESERVE(c->pieces, c->capacity, c->n_pieces + 1) || !(p = calloc(1, sizeof *p)))
        return p;
    const size_t at = lower_bound(c, name);
    memmove((void *)(c->pieces + at + 1), (void *)(c->pieces + at), (c->n_pieces++ - at) * sizeof(piece *));
    p->name = *name;
    return c->pieces[at] = p;
}

static void list_folder(wyrm_cache *c) {
    struct stat info;
    const int64_t date = stat(c->disk.folder, &info) == 0 ? nanoseconds(info.st_mtim) : 0;
    if (date && date == c->listed)
        return;
    DIR *dir = opendir(c->disk.folder);
    c->listed = dir && date < wall_nanoseconds() - RECENT_NS ? date : 0;
    for (const struct dirent *entry; dir && (entry = readdir(dir));) {
        piece_name name;
        piece *p = piece_name_parse(entry->d_name, &name) ? index_add(c, &name) : NULL;
        if (p)
            p->listed = true;
    }
    if (dir)
        closedir(dir);
    for (size_t i = 0; i < c->n_pieces; i++) {
        c->pieces[i]->on_disk = c->pieces[i]->listed;
        c->pieces[i]->listed = false;
    }
}

void index_refresh(wyrm_cache *c) {
    cache_attach(c);
    if (c->attached)
        list_folder(c);
    size_t kept = 0;
    for (size_t i = 0; i < c->n_pieces; i++) {
        if (piece_exists(c->pieces[i]) || c->pieces[i]->queued)
            c->pieces[kept++] = c->pieces[i];
        else
            free(c->pieces[i]);
    }
    c->n_pieces = kept;
}

void piece_unload(wyrm_cache *c, piece *p) {
    const size_t bytes = p->data ? piece_bytes(c, &p->name) : 0;
    c->memory -= bytes;
    region_free(p->data, bytes);
    p->data = NULL;
}

/* No wyrm writes other numbers, and reading them would look like a fault of the device. */
static bool is_finite(const wyrm_cache *c, const piece_name *name, const void *data) {
    if (name->kind == PIECE_STATE)
        return floats_are_finite(data, piece_bytes(c, name) / sizeof(float));
    return packed_is_finite(&c->engine->layout, name->kind == PIECE_WINDOW ? POOL_WINDOW : POOL_FULL, data,
                            name->rows);
}

bool piece_load(wyrm_cache *c, piece *p, void *data) {
    wyrm_status status = disk_read(&c->disk, p, data, piece_bytes(c, &p->name));
    if (status == WYRM_OK && data && !is_finite(c, &p->name, data))
        status = WYRM_ERR_FORMAT;
    if (status == WYRM_ERR_FORMAT) {
        if (!c->distrust)
            LOG_WARNING("a file in '%s' is damaged, so that part of the prompt is read again",
                        c->disk.folder);
        c->distrust = true;
        disk_remove(&c->disk, &p->name);
    }
    if (status == WYRM_ERR_UNSUPPORTED && !c->met_newer)
        LOG_WARNING(
            "a later wyrm stored this prompt, so it is read again; update wyrm, or run 'wyrm cache clear'");
    c->met_newer |= status == WYRM_ERR_UNSUPPORTED;
    p->on_disk = status == WYRM_OK;
    p->sound = p->on_disk && (p->sound || data);
    return p->on_disk;
}

static void forget_piece(wyrm_cache *c, piece *p) {
    if (p->on_disk)
        disk_remove(&c->disk, &p->name);
    if (!p->queued)
        piece_unload(c, p);
    p->on_disk = p->sound = false;
    c->distrust = true;
}

static void forget_refuted(wyrm_cache *c, const sequence *s) {
    const int length = MAX(sequence_length(s), s->refuted);
    digest parent = {0};
    for (int page = 0; page * PAGE_TOKENS < length; page++) {
        const wyrm_token *tokens = s->tokens + (size_t)page * PAGE_TOKENS;
        const int rows = rows_in_page(length, page), restored = rows_in_page(s->refuted, page);
        for (int kind = 0; kind < N_PIECE_KINDS; kind++) {
            size_t end;
            for (size_t i = index_children(c, parent, (piece_kind)kind, &end); i < end; i++) {
                piece *p = c->pieces[i];
                const int agreed =
                    p->has_tokens ? common_prefix(p->tokens, tokens, MIN(p->name.rows, rows)) : 0;
                if (agreed == p->name.rows || (restored > 0 && agreed >= restored))
                    forget_piece(c, p);
            }
        }
        parent = piece_key(parent, tokens, rows);
    }
}

void index_forget_refuted(wyrm_cache *c) {
    wyrm_engine *e = c->engine;
    for (sequence *s = e->sequences; s < e->sequences + e->limits.sequences; s++) {
        if (s->refuted)
            forget_refuted(c, s);
        s->refuted = 0;
    }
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

static piece_match match_kind(wyrm_cache *c, digest parent, piece_kind kind, const wyrm_token *tokens,
                              int count) {
    const piece_name name = {parent, piece_key(parent, tokens, count), kind, 0, count};
    piece *exact = find(c, &name);
    if (recognise(exact, tokens, name.key))
        return (piece_match){exact, count};
    piece_match best = {0};
    size_t end;
    int peeks = MAX_PEEKS;
    for (size_t i = index_children(c, parent, kind, &end); i < end; i++) {
        piece *p = c->pieces[i];
        const int rows = p->name.rows;
        if (!p->has_tokens && rows < count)
            recognise(p, tokens, piece_key(parent, tokens, rows));
        /* A state cannot be cut short. */
        if (!p->has_tokens && p->on_disk && kind != PIECE_STATE && peeks-- > 0)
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

piece_match index_match(wyrm_cache *c, digest parent, piece_kind kind, const wyrm_token *tokens, int count) {
    const piece_match exact = match_kind(c, parent, kind == PIECE_SHIFTED ? PIECE_FULL : kind, tokens, count);
    if (kind != PIECE_SHIFTED || exact.rows == count)
        return exact;
    const piece_match shifted = match_kind(c, parent, kind, tokens, count);
    return shifted.rows > exact.rows ? shifted : exact;
}

digest *chain_keys(const wyrm_token *tokens, int count) {
    digest *keys = calloc((size_t)count / PAGE_TOKENS + 1, sizeof *keys);
    for (int i = 0; keys && i < count / PAGE_TOKENS; i++)
        keys[i + 1] = piece_key(keys[i], tokens + (size_t)i * PAGE_TOKENS, PAGE_TOKENS);
    return keys;
}
