/* The thread that hashes the model, writes pieces and keeps the disk within its limit. */
#include "engine/cache/cache.h"

/* Room is made for this share of the limit at once, since that takes a survey of every file. */
enum { ROOM_SHARE = 32 };
#define STALE_SECONDS 2.0

typedef struct writer {
    wyrm_cache *cache;
    int64_t limit;
    disk_room room;
    double surveyed;
    int64_t refused; /* the date of a prompt that did not fit, the rest of which would be useless */
    bool wrote;
} writer;

void writer_use(wyrm_cache *c, piece *p, int64_t now) {
    p->used = now;
    if (p->queued || !c->uses_disk)
        return;
    p->queued = true;
    p->next_queued = NULL;
    *(c->first_queued ? &c->last_queued->next_queued : &c->first_queued) = p;
    c->last_queued = p;
    if (!c->held)
        pthread_cond_broadcast(&c->changed);
}

static bool write_within_limit(writer *w, const piece *p, size_t bytes, int64_t used) {
    const disk *d = &w->cache->disk;
    const int64_t needed = (int64_t)disk_file_bytes(bytes);
    if (used == w->refused)
        return false;
    if (w->room.bytes < needed || w->room.files < 1 || clock_seconds() > w->surveyed + STALE_SECONDS) {
        folder_create(d->root, NULL);
        w->room = survey_make_room(d->root, w->limit, MAX(needed, w->limit / ROOM_SHARE), used);
        w->surveyed = clock_seconds();
    }
    wyrm_error err;
    wyrm_status status = WYRM_OK;
    if (w->room.bytes < needed || w->room.files < 1)
        status = FAIL(&err, WYRM_ERR_IO, "it does not all fit; raise --cache-disk, or free some space");
    else if (disk_write(d, p, bytes, used, &err) != WYRM_OK) /* its folder may have been removed just then */
        status = disk_write(d, p, bytes, used, &err);
    if (status != WYRM_OK) {
        cache_note_trouble(w->cache, &err);
        w->refused = used;
        return false;
    }
    w->room.bytes -= needed;
    w->room.files--;
    w->wrote = true;
    return true;
}

/* A page that has grown makes its earlier, shorter pieces needless. */
static void remove_outgrown(wyrm_cache *c, const piece *p) {
    size_t end;
    for (size_t i = index_children(c, p->name.parent, p->name.kind, &end); i < end; i++) {
        piece *old = c->pieces[i];
        if (p->name.kind == PIECE_STATE || old->name.rows >= p->name.rows)
            break;
        if (old->on_disk && !old->queued &&
            digest_compare(old->name.key, piece_key(p->name.parent, p->tokens, old->name.rows)) == 0) {
            disk_remove(&c->disk, &old->name);
            old->on_disk = false;
            piece_unload(c, old);
        }
    }
}

static void serve_first(writer *w) {
    wyrm_cache *c = w->cache;
    piece *p = c->first_queued;
    const size_t bytes = piece_bytes(c, &p->name);
    const int64_t used = p->used;
    const bool usable = c->uses_disk, has_data = p->data != NULL;
    const bool has_file = p->on_disk && (p->sound || !has_data);
    pthread_mutex_unlock(&c->lock);
    const bool touched = usable && has_file && disk_touch(&c->disk, &p->name, used);
    const bool written = usable && !touched && has_data && write_within_limit(w, p, bytes, used);
    pthread_mutex_lock(&c->lock);

    c->first_queued = p->next_queued;
    p->queued = false;
    p->on_disk = touched || written;
    p->sound = written || (touched && p->sound);
    if (p->used != used || (p->data && !has_data)) {
        writer_use(c, p, p->used);
    } else if (c->options.memory_mib<0 ? p->on_disk : c->memory>(size_t) c->options.memory_mib << 20) {
        /* The system's file cache now has it, and can give that memory back where this process could not. */
        piece_unload(c, p);
    }
    if (written)
        remove_outgrown(c, p);
    pthread_cond_broadcast(&c->changed);
}

static void hash_some(wyrm_cache *c) {
    wyrm_error err;
    pthread_mutex_unlock(&c->lock);
    const wyrm_status status = identity_advance(&c->identity, &err);
    if (status != WYRM_OK)
        cache_note_trouble(c, &err);
    pthread_mutex_lock(&c->lock);
    c->uses_disk &= status == WYRM_OK;
    cache_attach(c);
}

/* Another process may have used the same room. */
static void trim(writer *w) {
    pthread_mutex_unlock(&w->cache->lock);
    w->room = survey_make_room(w->cache->disk.root, w->limit, 0, INT64_MAX);
    w->surveyed = clock_seconds();
    w->wrote = false;
    pthread_mutex_lock(&w->cache->lock);
}

void *writer_run(void *cache) {
    wyrm_cache *c = cache;
    writer w = {.cache = c, .limit = (int64_t)c->options.disk_mib << 20};
    pthread_mutex_lock(&c->lock);
    while (!c->closing || c->first_queued || w.wrote) {
        const bool may_work = !c->held || c->closing;
        if (may_work && c->uses_disk && !c->attached)
            hash_some(c);
        else if (may_work && c->first_queued)
            serve_first(&w);
        else if (may_work && w.wrote)
            trim(&w);
        else
            pthread_cond_wait(&c->changed, &c->lock);
    }
    pthread_mutex_unlock(&c->lock);
    return NULL;
}
