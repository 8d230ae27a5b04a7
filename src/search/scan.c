#include "search/scan.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/util.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* File systems round times, FAT's to 2 s, so a file that is this new can change again and keep its stamp. */
#define UNSETTLED_NS (3 * SECOND_NS)

typedef struct scanner {
    const char *root;
    const watcher *watch;
    file_list *list;
    struct stat homes[HOME_CONFIG + 1]; /* wyrm's own folders, which hold keys and chats */
    int64_t now;
    size_t n_met;
    strbuf name; /* of the entry in hand */
} scanner;

wyrm_status file_list_add(file_list *list, listed_file file, wyrm_error *err) {
    file.name = arena_string(&list->memory, file.name, strlen(file.name));
    if (!file.name || !ARRAY_RESERVE(list->files, list->capacity, list->count + 1))
        return FAIL_MEMORY(err);
    list->files[list->count++] = file;
    return WYRM_OK;
}

wyrm_status file_list_skip(file_list *list, listed_file *file, str why, wyrm_error *err) {
    file->skipped = arena_string(&list->memory, why.ptr, why.len);
    return file->skipped ? WYRM_OK : FAIL_MEMORY(err);
}

void file_list_free(file_list *list) {
    free(list->files);
    arena_free(&list->memory);
    *list = (file_list){0};
}

/* With no reason, it is errno's. */
static wyrm_status skip(scanner *s, const char *reason, wyrm_error *err) {
    wyrm_error why;
    if (reason)
        error_set(&why, WYRM_ERR_IO, "'%s' %s", s->name.data, reason);
    else if (errno == ENOMEM)
        return FAIL_MEMORY(err);
    else
        (void)file_fail(&why, "read", s->name.data);
    TRY(file_list_add(s->list, (listed_file){.name = s->name.data}, err));
    return file_list_skip(s->list, &s->list->files[s->list->count - 1], str_of(why.message), err);
}

static uint64_t stamp_of(const scanner *s, const struct stat *info) {
    const file_stamp stamp = file_stamp_of(info);
    const int64_t facts[] = {info->st_size, (int64_t)stamp.inode, stamp.modified, stamp.changed};
    const bool is_settled =
        stamp.changed < s->now - UNSETTLED_NS || stamp.changed > s->now + SECOND_NS * 3600;
    return is_settled ? hash_bytes(HASH_START, facts, sizeof facts) | 1 : 0;
}

static const char *why_not_entered(const scanner *s, const char *entry, const struct stat *info, int depth) {
    for (size_t i = 0; i < COUNT_OF(s->homes); i++)
        if (info->st_dev == s->homes[i].st_dev && info->st_ino == s->homes[i].st_ino)
            return "is wyrm's own folder";
    if (strcmp(entry, "node_modules") == 0 || strcmp(entry, "__pycache__") == 0)
        return "is a tool's folder; to search it, give it to --docs";
    return depth == MAX_FOLDER_DEPTH ? "is nested too deeply; to search it, give it to --docs" : NULL;
}

static wyrm_status scan(scanner *s, int parent, const char *entry, int depth, wyrm_error *err);

static wyrm_status meet(scanner *s, int folder, const char *entry, int depth, wyrm_error *err) {
    struct stat info;
    if (++s->n_met > MAX_FOLDER_FILES)
        return FAIL(err, WYRM_ERR_FORMAT, "'%s' has over %d files and folders; name one within it", s->root,
                    MAX_FOLDER_FILES);
    TRY(watcher_report(s->watch, "Listing files", s->n_met, 0, err));
    if (fstatat(folder, entry, &info, AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT ? WYRM_OK : skip(s, NULL, err);
    if (S_ISREG(info.st_mode))
        return file_list_add(s->list, (listed_file){.name = s->name.data, .stamp = stamp_of(s, &info)}, err);
    const char *reason = S_ISLNK(info.st_mode)    ? "is a symbolic link"
                         : !S_ISDIR(info.st_mode) ? "is a pipe, a socket or a device"
                                                  : why_not_entered(s, entry, &info, depth);
    return reason ? skip(s, reason, err) : scan(s, folder, entry, depth + 1, err);
}

static wyrm_status scan_entries(scanner *s, DIR *folder, int depth, wyrm_error *err) {
    const size_t start = s->name.len;
    for (;;) {
        strbuf_truncate(&s->name, start);
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (!entry)
            return !errno ? WYRM_OK : depth ? skip(s, NULL, err) : file_fail(err, "list", s->root);
        if (entry->d_name[0] == '.')
            continue;
        strbuf_puts(&s->name, depth ? "/" : "");
        strbuf_puts(&s->name, entry->d_name);
        TRY(s->name.failed ? FAIL_MEMORY(err) : meet(s, dirfd(folder), entry->d_name, depth, err));
    }
}

static wyrm_status scan(scanner *s, int parent, const char *entry, int depth, wyrm_error *err) {
    const int fd = openat(parent, entry, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    const wyrm_status status = folder  ? scan_entries(s, folder, depth, err)
                               : depth ? skip(s, NULL, err)
                                       : file_fail(err, "list", s->root);
    if (folder)
        closedir(folder);
    else if (fd >= 0)
        close(fd);
    return status;
}

wyrm_status scan_folder(const char *folder, const watcher *watch, file_list *list, wyrm_error *err) {
    scanner s = {.root = folder, .watch = watch, .list = list, .now = wall_nanoseconds()};
    for (size_t kind = 0; kind < COUNT_OF(s.homes); kind++) {
        char path[PATH_BYTES];
        TRY(home_folder((home_kind)kind, "", path, err));
        stat(path, &s.homes[kind]);
    }
    const wyrm_status status = scan(&s, AT_FDCWD, folder, 0, err);
    strbuf_free(&s.name);
    return status;
}
