/* The thread that hashes the model, writes pieces and keeps the disk within its limit. It holds the lock
 * except while it waits for the disk. */
#include "cache/cache.h"

#include "cache/survey.h"

#include <sys/statvfs.h>

/* The number of files is limited too, since every process indexes them all. */
enum { MAX_FILES = 16384 };
#define MOST_RESERVE (INT64_C(1) << 30)

typedef struct writer {
    wyrm_cache *cache;
    int64_t limit;
    int64_t prompt;      /* the date of the one being written; 0 between prompts */
    int64_t size_before; /* of the cache, when that began */
    int64_t refused;     /* the date of a prompt that did not fit, the rest of which would be useless */
    bool wrote;
} writer;

void writer_use(wyrm_cache *c, piece *p, int64_t now) {
    p->used = MAX(p->used, now);
    if (p->queued || !c->uses_disk)
        return;
    p->queued = true;
    p->next_queued = NULL;
    *(c->first_queued ? &c->last_queued->next_queued : &c->first_queued) = p;
    c->last_queued = p;
    if (!c->held)
        pthread_cond_broadcast(&c->changed);
}

static void leave_for_disk(wyrm_cache *c) {
    c->changing_disk = true;
    pthread_mutex_unlock(&c->lock);
}

static void return_from_disk(wyrm_cache *c) {
    pthread_mutex_lock(&c->lock);
    c->changing_disk = false;
}

/* The cache leaves a twentieth of the disk free, or as much as it takes itself if that is less. Where others
 * have left less than that, it keeps its size: a new prompt takes the place of the oldest. */
static int64_t limit_by_free_space(const writer *w) {
    struct statvfs info;
    if (statvfs(w->cache->disk.root, &info) != 0 || info.f_blocks == 0)
        return w->limit;
    const int64_t reserve = MIN(MOST_RESERVE, (int64_t)(info.f_blocks * info.f_frsize) / 20);
    const int64_t space = w->cache->files.bytes + (int64_t)(info.f_bavail * info.f_frsize);
    return MIN(w->limit, MAX(space - MIN(reserve, space / 2), w->size_before));
}

static wyrm_status evict(wyrm_cache *c, piece *p, wyrm_error *err) {
    char name[NAME_BYTES];
    const piece_folder *f = p->folder;
    piece_file_name(p, name);
    p->evicting = true;
    leave_for_disk(c);
    const wyrm_status status = disk_unlink(c->disk.root, f->name, name, err);
    return_from_disk(c);
    p->evicting = false;
    inventory_set(c, p, FILE_REMOVED);
    TRY(status);
    if (f->n_files == 0)
        survey_prune(c->disk.root);
    inventory_publish(c, p, true);
    return WYRM_OK;
}

/* Removes files last used before `newer`, the oldest first, until no more than these are left. */
static wyrm_status shrink_to(wyrm_cache *c, int64_t bytes, int files, int64_t newer, wyrm_error *err) {
    while (c->files.bytes > bytes || c->files.count > files) {
        piece *oldest = bytes >= 0 ? inventory_oldest(c) : NULL;
        if (!oldest || oldest->used >= newer)
            return FAIL(err, WYRM_ERR_IO, "it does not all fit; raise --cache-disk, or free some space");
        TRY(evict(c, oldest, err));
    }
    return WYRM_OK;
}

/* Nothing read before a clearing may outlast it, so the count is read on both sides of the write. */
static wyrm_status write_piece(writer *w, piece *p, int64_t used, wyrm_error *err) {
    wyrm_cache *c = w->cache;
    const size_t bytes = piece_bytes(c, &p->name);
    if (cache_was_cleared(c))
        return WYRM_ERR_CANCELLED;
    TRY(folder_create(c->disk.root, err));
    inventory_refresh(c, p->folder);
    TRY(shrink_to(c, limit_by_free_space(w) - (int64_t)disk_file_bytes(bytes), MAX_FILES - 1, used, err));
    leave_for_disk(c);
    wyrm_status status = disk_write(&c->disk, p, bytes, used, err);
    if (status != WYRM_OK) /* its folder may have been removed just then */
        status = disk_write(&c->disk, p, bytes, used, err);
    if (cache_was_cleared(c)) {
        disk_remove(&c->disk, p, NULL);
        survey_prune(c->disk.root);
        status = WYRM_ERR_CANCELLED;
    }
    return_from_disk(c);
    TRY(status);
    inventory_set(c, p, (int64_t)disk_file_bytes(bytes));
    inventory_publish(c, p, true);
    p->sound = w->wrote = true;
    return WYRM_OK;
}

/* A page that has grown makes its earlier, shorter pieces needless. */
static void remove_outgrown(wyrm_cache *c, const piece *p) {
    for (int rows = 1; rows < p->name.rows && p->name.kind != PIECE_STATE; rows++) {
        const digest parent = p->name.parent;
        piece *old = index_find(
            p->folder, &(piece_name){parent, piece_key(parent, p->tokens, rows), p->name.kind, 0, rows});
        if (old && old->on_disk && !old->queued) {
            piece_remove_file(c, old, NULL);
            piece_unload(c, old);
        }
    }
}

static void write_or_refuse(writer *w, piece *p, int64_t used) {
    wyrm_cache *c = w->cache;
    wyrm_error err;
    const wyrm_status status = write_piece(w, p, used, &err);
    if (status == WYRM_OK) {
        remove_outgrown(c, p);
        return;
    }
    w->refused = used;
    if (status != WYRM_ERR_CANCELLED) {
        pthread_mutex_unlock(&c->lock);
        cache_note_trouble(c, &err);
        pthread_mutex_lock(&c->lock);
    }
}

/* False if its file is gone. */
static bool date_file(wyrm_cache *c, piece *p, int64_t used) {
    pthread_mutex_unlock(&c->lock);
    const bool touched = disk_touch(&c->disk, p, used);
    pthread_mutex_lock(&c->lock);
    if (!touched)
        inventory_set(c, p, FILE_REMOVED);
    else if (p->on_disk)
        inventory_publish(c, p, false);
    return touched;
}

static void bring_to_disk(writer *w, piece *p, int64_t used) {
    wyrm_cache *c = w->cache;
    if (used != w->prompt) {
        inventory_refresh_all(c);
        w->prompt = used;
        w->size_before = c->files.bytes;
    }
    const bool has_file = p->on_disk && (p->sound || !p->data) && date_file(c, p, used);
    if (!has_file && p->data && used != w->refused)
        write_or_refuse(w, p, used);
}

static void serve_first(writer *w) {
    wyrm_cache *c = w->cache;
    piece *p = c->first_queued;
    const int64_t used = p->used;
    const bool had_data = p->data != NULL;
    c->writing = true;
    if (c->uses_disk && piece_exists(p))
        bring_to_disk(w, p, used);
    c->writing = false;

    c->first_queued = p->next_queued;
    p->queued = false;
    const int mib = c->options.memory_mib;
    if (p->used != used || (p->data && !had_data)) {
        writer_use(c, p, p->used);
    } else if (mib<0 ? p->on_disk : c->memory>((size_t)mib << 20)) {
        /* The system's file cache now has it, and can give that memory back where this process could not. */
        piece_unload(c, p);
    }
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
static void finish_prompts(writer *w) {
    wyrm_cache *c = w->cache;
    c->writing = true;
    inventory_refresh_all(c);
    if (w->wrote)
        shrink_to(c, w->limit, MAX_FILES, INT64_MAX, NULL);
    c->writing = w->wrote = false;
    w->prompt = 0;
    pthread_cond_broadcast(&c->changed);
}

void *writer_run(void *cache) {
    wyrm_cache *c = cache;
    writer w = {.cache = c, .limit = (int64_t)c->options.disk_mib << 20};
    pthread_mutex_lock(&c->lock);
    /* An idle server takes its first inventory before any request has to. */
    for (bool has_inventory = false; !c->closing || c->first_queued || w.prompt;) {
        const bool may_work = !c->held || c->closing;
        if (may_work && c->uses_disk && !c->attached) {
            hash_some(c);
        } else if (may_work && c->first_queued) {
            serve_first(&w);
        } else if (may_work && c->attached && (w.prompt || !has_inventory)) {
            finish_prompts(&w);
            has_inventory = true;
        } else {
            pthread_cond_wait(&c->changed, &c->lock);
        }
    }
    pthread_mutex_unlock(&c->lock);
    return NULL;
}
