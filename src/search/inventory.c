#include "search/inventory.h"

#include "base/hash.h"
#include "hub/store.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static bool report_waiting(void *user, const char *activity, uint64_t done, uint64_t total) {
    (void)activity;
    const watcher *watch = user;
    return watch->report(watch->user, "Waiting for another wyrm", done, total);
}

static wyrm_status lock_place(workspace *lock, const char *place, const watcher *watch, wyrm_error *err) {
    return workspace_open(lock, place, "", &(watcher){report_waiting, (void *)watch},
                          "another wyrm that is indexing this folder", err);
}

static wyrm_status place_of(const char *folder, char *place, wyrm_error *err) {
    char all[PATH_BYTES];
    TRY(home_folder(HOME_CACHE, "documents", all, err));
    return path_format(place, err, "%s/%016" PRIx64, all, hash_text(HASH_START, folder));
}

wyrm_status inventory_lock(const char *folder, const watcher *watch, workspace *lock, char *path,
                           wyrm_error *err) {
    lock->folder = NULL;
    TRY(place_of(folder, path, err));
    TRY(lock_place(lock, path, watch, err));
    TRY(path_format(path, err, "%s/folder", lock->path));
    if (access(path, F_OK) != 0)
        TRY(file_replace(path, folder, strlen(folder), err));
    return path_format(path, err, "%s/index.sqlite", lock->path);
}

typedef wyrm_status place_visitor(void *user, const char *place, wyrm_error *err);

/* A folder that has been deleted is known by the path that it had. */
static wyrm_status visit_one(const char *folder, place_visitor *visit, void *user, wyrm_error *err) {
    char whole[PATH_BYTES], here[PATH_BYTES] = "", place[PATH_BYTES];
    if (!realpath(folder, whole)) {
        const bool is_relative = *folder != '/' && getcwd(here, sizeof here);
        TRY(path_format(whole, err, "%s%s%s", here, is_relative ? "/" : "", folder));
        for (size_t len = strlen(whole); len > 1 && whole[len - 1] == '/';)
            whole[--len] = '\0';
    }
    TRY(place_of(whole, place, err));
    if (access(place, F_OK) != 0)
        return FAIL(err, WYRM_ERR_IO, "'%s' has no index; 'wyrm cache list' shows those that do", folder);
    return visit(user, place, err);
}

static wyrm_status visit_places(const char *only, place_visitor *visit, void *user, wyrm_error *err) {
    char all[PATH_BYTES], place[PATH_BYTES];
    if (only)
        return visit_one(only, visit, user, err);
    TRY(home_folder(HOME_CACHE, "documents", all, err));
    DIR *folder = opendir(all);
    if (!folder)
        return errno == ENOENT ? WYRM_OK : file_fail(err, "list", all);
    wyrm_status status = WYRM_OK;
    /* WYRM_HOME may be a folder in which the user has documents too. */
    for (const struct dirent *entry; status == WYRM_OK && (entry = readdir(folder));)
        if (strlen(entry->d_name) == 16 && strspn(entry->d_name, "0123456789abcdef") == 16 &&
            (status = path_format(place, err, "%s/%s", all, entry->d_name)) == WYRM_OK)
            status = visit(user, place, err);
    closedir(folder);
    return status;
}

typedef struct lister {
    void (*visit)(void *user, const stored_index *index);
    void *user;
} lister;

static wyrm_status list_place(void *user, const char *place, wyrm_error *err) {
    const lister *l = user;
    char path[PATH_BYTES];
    struct stat info = {0};
    strbuf folder = {0};
    TRY(path_format(path, err, "%s/folder", place));
    const bool no_memory = file_read(path, PATH_BYTES, &folder, NULL) == WYRM_ERR_MEMORY;
    stat(place, &info); /* each commit makes and removes a journal there */
    if (!no_memory)
        l->visit(l->user, &(stored_index){strbuf_view(&folder).ptr, folder_bytes(place), info.st_mtime});
    strbuf_free(&folder);
    return no_memory ? FAIL_MEMORY(err) : WYRM_OK;
}

wyrm_status inventory_list(const char *only, void (*visit)(void *user, const stored_index *index), void *user,
                           wyrm_error *err) {
    return visit_places(only, list_place, &(lister){visit, user}, err);
}

typedef struct clearer {
    const watcher *watch;
    uint64_t bytes;
} clearer;

static wyrm_status clear_place(void *user, const char *place, wyrm_error *err) {
    clearer *c = user;
    workspace lock;
    TRY(lock_place(&lock, place, c->watch, err));
    c->bytes += folder_bytes(place);
    workspace_clear(&lock);
    const bool is_empty = folder_bytes(place) == 0;
    workspace_close(&lock);
    return is_empty ? WYRM_OK : FAIL(err, WYRM_ERR_IO, "cannot empty '%s'; check its permissions", place);
}

wyrm_status inventory_clear(const char *only, const watcher *watch, uint64_t *bytes, wyrm_error *err) {
    clearer c = {watch, 0};
    const wyrm_status status = visit_places(only, clear_place, &c, err);
    *bytes = c.bytes;
    return status;
}
