#include "cli/chat/recent.h"

#include "base/util.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_CHATS = 100, MOST_BYTES = 64 << 20 };

/* A file's name is its place in the order of use, and the process that gave it that. Dates would mislead
 * after a clock is set or a backup is restored. */
#define NAME_FORMAT "%010" PRIu64 "-%d.json"
static const char name_pattern[] = "[0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9]-*.json";

typedef struct listing {
    char folder[PATH_BYTES];
    struct dirent **files; /* the oldest first */
    int count;
} listing;

static int is_chat(const struct dirent *entry) {
    return fnmatch(name_pattern, entry->d_name, 0) == 0;
}

static wyrm_status listing_open(listing *l, wyrm_error *err) {
    TRY(home_folder(HOME_STATE, "recent-chats", l->folder, err));
    l->files = NULL;
    l->count = scandir(l->folder, &l->files, is_chat, alphasort);
    if (l->count < 0 && errno != ENOENT)
        return file_fail(err, "list", l->folder);
    l->count = MAX(l->count, 0);
    return WYRM_OK;
}

static void listing_close(listing *l) {
    for (int i = 0; i < l->count; i++)
        free(l->files[i]);
    free((void *)l->files);
}

static wyrm_status listing_path(const listing *l, int index, char *path, wyrm_error *err) {
    return path_format(path, err, "%s/%s", l->folder, l->files[index]->d_name);
}

static wyrm_status remove_file(const char *path, wyrm_error *err) {
    return unlink(path) == 0 || errno == ENOENT ? WYRM_OK : file_fail(err, "remove", path);
}

wyrm_status recent_open_latest(recent_chat *r, wyrm_error *err) {
    listing l;
    TRY(listing_open(&l, err));
    const wyrm_status status =
        l.count ? listing_path(&l, l.count - 1, r->path, err)
                : FAIL(err, WYRM_ERR_IO, "there is no chat to continue; begin one with 'wyrm chat MODEL'");
    listing_close(&l);
    TRY(status);
    if (conversation_read_file(r->path, &r->saved, err) == WYRM_ERR_FORMAT)
        return FAIL(err, WYRM_ERR_FORMAT,
                    "the last chat, '%s', is damaged; mend it, or remove it to go on from "
                    "the one before",
                    r->path);
    return r->saved ? WYRM_OK : err->status;
}

/* The newest stays, however large it is. */
static wyrm_status make_room(wyrm_error *err) {
    listing l;
    TRY(listing_open(&l, err));
    wyrm_status status = WYRM_OK;
    uint64_t bytes = 0;
    for (int i = l.count - 1, newer = 0; i >= 0 && status == WYRM_OK; i--, newer++) {
        char path[PATH_BYTES];
        struct stat info;
        if ((status = listing_path(&l, i, path, err)) != WYRM_OK || stat(path, &info) != 0)
            continue;
        bytes += newer ? (uint64_t)info.st_size : 0;
        if (newer >= MOST_CHATS || bytes > MOST_BYTES)
            status = remove_file(path, err);
    }
    listing_close(&l);
    return status;
}

static wyrm_status next_path(char *path, wyrm_error *err) {
    listing l;
    TRY(listing_open(&l, err));
    const uint64_t last = l.count ? strtoull(l.files[l.count - 1]->d_name, NULL, 10) : 0;
    listing_close(&l);
    TRY(folder_create(l.folder, err));
    return path_format(path, err, "%s/" NAME_FORMAT, l.folder, last + 1, (int)getpid());
}

/* Each state goes to a new name before the last is removed, so two processes that go on from one chat
 * both keep theirs. */
static wyrm_status store(recent_chat *r, json_t *file, wyrm_error *err) {
    char path[PATH_BYTES] = "";
    if (file) {
        TRY(next_path(path, err));
        TRY(conversation_write_file(path, file, err));
    }
    if (*r->path)
        TRY(remove_file(r->path, err));
    recent_close(r);
    memcpy(r->path, path, sizeof path);
    r->saved = json_incref(file);
    return file ? make_room(err) : WYRM_OK;
}

wyrm_status recent_save(recent_chat *r, const conversation *c, json_t *settings, wyrm_error *err) {
    json_t *file = json_merge(conversation_as_file(c), settings);
    wyrm_status status = file ? WYRM_OK : FAIL_MEMORY(err);
    if (file && !json_equal(file, r->saved))
        status = store(r, conversation_has_turns(c) ? file : NULL, err);
    json_decref(file);
    return status;
}

void recent_close(recent_chat *r) {
    json_decref(r->saved);
    *r = (recent_chat){0};
}

/* The whole folder's files, since a killed process may have left a chat under a temporary name. */
wyrm_status recent_clear(int *count, wyrm_error *err) {
    char folder[PATH_BYTES], path[PATH_BYTES];
    TRY(home_folder(HOME_STATE, "recent-chats", folder, err));
    *count = 0;
    DIR *dir = opendir(folder);
    if (!dir)
        return errno == ENOENT ? WYRM_OK : file_fail(err, "list", folder);
    wyrm_status status = WYRM_OK;
    for (const struct dirent *entry; status == WYRM_OK && (entry = readdir(dir));) {
        if (!is_chat(entry) && fnmatch(".wyrm-tmp-*", entry->d_name, 0) != 0)
            continue;
        *count += is_chat(entry);
        if ((status = path_format(path, err, "%s/%s", folder, entry->d_name)) == WYRM_OK)
            status = remove_file(path, err);
    }
    closedir(dir);
    return status;
}
