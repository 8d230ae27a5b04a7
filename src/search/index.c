#include "search/index.h"

#include "base/hash.h"
#include "base/log.h"
#include "base/util.h"
#include "search/inventory.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_SKIPS_NOTED = 20 };

wyrm_status folder_index_find(folder_index *index, const char *folder, wyrm_error *err) {
    struct stat info;
    index->skips_named = HASH_START;
    if (!realpath(folder, index->folder) || stat(index->folder, &info) != 0)
        return file_fail(err, "find the folder", folder);
    if (!S_ISDIR(info.st_mode))
        return FAIL(err, WYRM_ERR_IO, "'%s' is not a folder; name its folder, or use /read in a chat",
                    folder);
    return WYRM_OK;
}

/* Once in a chat, unless they change. */
static void name_skipped(folder_index *index, const searcher *s, const file_list *list) {
    uint64_t hash = HASH_START;
    for (size_t i = 0; i < list->count; i++)
        hash = list->files[i].skipped ? hash_text(hash, list->files[i].skipped) : hash;
    size_t count = 0;
    for (size_t i = 0; i < list->count && hash != index->skips_named; i++) {
        if (list->files[i].skipped && ++count <= MOST_SKIPS_NOTED)
            s->note("Skipped: %s", list->files[i].skipped);
        else if (list->files[i].skipped)
            LOG_DEBUG("skipped: %s", list->files[i].skipped);
    }
    if (count > MOST_SKIPS_NOTED)
        s->note("Skipped %zu more; -v names them.", count - MOST_SKIPS_NOTED);
    index->skips_named = hash;
}

static wyrm_status update_folder(folder_index *index, searcher *s, database *d, wyrm_error *err) {
    const double started = clock_seconds();
    file_list list = {0};
    wyrm_status status = scan_folder(index->folder, &s->watch, &list, err);
    if (status == WYRM_OK)
        status = index_update(d, s, index->folder, &list, err);
    if (status == WYRM_OK) {
        name_skipped(index, s, &list);
        LOG_DEBUG("the index of %zu files was ready in %.1f ms", list.count,
                  (clock_seconds() - started) * 1e3);
    }
    file_list_free(&list);
    TRY(status);
    int64_t has_text = 0;
    TRY(database_each(d, take_number, &has_text, err, "SELECT 1 FROM passages LIMIT 1", ""));
    return has_text ? WYRM_OK
                    : FAIL(err, WYRM_ERR_FORMAT,
                           "'%s' has no text to search; name a folder of text or PDF files", index->folder);
}

/* The journal goes first, since it must never be played back into a new file. */
static wyrm_status remove_database(const char *path, wyrm_error *err) {
    char journal[PATH_BYTES];
    TRY(path_format(journal, err, "%s-journal", path));
    if ((unlink(journal) != 0 && errno != ENOENT) || unlink(path) != 0)
        return file_fail(err, "delete", path);
    return WYRM_OK;
}

static wyrm_status search_locked(folder_index *index, searcher *s, const char *path, str question,
                                 hit_list *hits, wyrm_error *err) {
    for (bool is_new = false;; is_new = true) {
        database d;
        bool is_foreign;
        wyrm_status status = database_open(&d, path, s->identity, &is_foreign, err);
        if (status == WYRM_OK && is_foreign)
            status = database_fail_damaged(&d, err);
        if (status == WYRM_OK)
            status = update_folder(index, s, &d, err);
        if (status == WYRM_OK && hits)
            status = index_query(&d, s, question, hits, err);
        const bool is_unusable = d.is_damaged;
        database_close(&d);
        if (!is_unusable || is_new)
            return status;
        s->note("The index %s, so it is made again.",
                is_foreign ? "is from another embedder or version" : "is damaged");
        TRY(remove_database(path, err));
    }
}

wyrm_status folder_index_search(folder_index *index, searcher *s, str question, hit_list *hits,
                                wyrm_error *err) {
    TRY(searcher_open(s, err));
    workspace lock;
    char path[PATH_BYTES];
    wyrm_status status = inventory_lock(index->folder, &s->watch, &lock, path, err);
    if (status == WYRM_OK)
        status = search_locked(index, s, path, question, hits, err);
    workspace_close(&lock);
    return status;
}

wyrm_status texts_search(database *cache, searcher *s, file_list *files, str question, hit_list *hits,
                         wyrm_error *err) {
    TRY(searcher_open(s, err));
    int64_t is_usable = 0;
    wyrm_status status = WYRM_OK;
    if (cache->connection)
        status = database_each(cache, take_number, &is_usable, err, "SELECT embedder = ? FROM about", "i",
                               (int64_t)s->identity);
    if (status == WYRM_OK && !is_usable) {
        database_close(cache);
        status = database_open(cache, NULL, s->identity, &(bool){0}, err);
    }
    if (status == WYRM_OK)
        status = index_update(cache, s, NULL, files, err);
    if (status == WYRM_OK)
        status = index_query(cache, s, question, hits, err);
    if (status != WYRM_OK && (status != WYRM_ERR_CANCELLED || !sqlite3_get_autocommit(cache->connection)))
        database_close(cache);
    return status;
}
