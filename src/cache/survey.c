#include "cache/survey.h"

#include "base/util.h"
#include "platform/folders.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define ABANDONED_NS (60 * SECOND_NS)

/* Never through a link, so that nothing outside the cache can be removed. */
static DIR *open_folder(DIR *root, const char *name) {
    const int fd = openat(dirfd(root), name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *dir = fd < 0 ? NULL : fdopendir(fd);
    if (fd >= 0 && !dir)
        close(fd);
    return dir;
}

/* At the end, errno tells whether that is a failure. */
static const char *next_name(DIR *dir) {
    errno = 0;
    const struct dirent *entry = readdir(dir);
    return entry ? entry->d_name : NULL;
}

static wyrm_status add_file(survey *s, DIR *dir, const char *folder, const char *name, wyrm_error *err) {
    struct stat info;
    if (fstatat(dirfd(dir), name, &info, AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT ? WYRM_OK : file_fail(err, "read", s->root);
    stored_file file = {.folder = folder, .bytes = info.st_size, .used = nanoseconds(info.st_mtim)};
    if (!S_ISREG(info.st_mode) || strcmp(name, ABOUT_FILE) == 0 ||
        (strncmp(name, "tmp", 3) == 0 && file.used < wall_nanoseconds() - ABANDONED_NS &&
         unlinkat(dirfd(dir), name, 0) == 0))
        return WYRM_OK;
    file.is_piece = piece_name_parse(name, &file.piece);
    file.name = arena_string(&s->names, name, strlen(name));
    if (!file.name || !ARRAY_RESERVE(s->files, s->capacity, s->count + 1))
        return FAIL_MEMORY(err);
    s->files[s->count++] = file;
    s->bytes += file.bytes;
    return WYRM_OK;
}

static wyrm_status add_files(survey *s, DIR *dir, const char *folder_name, wyrm_error *err) {
    const char *folder = arena_string(&s->names, folder_name, strlen(folder_name));
    if (!folder)
        return FAIL_MEMORY(err);
    for (const char *name; (name = next_name(dir));)
        TRY(add_file(s, dir, folder, name, err));
    return errno ? file_fail(err, "read", s->root) : WYRM_OK;
}

/* What is no folder of this user's is no part of the cache. */
static wyrm_status add_folder(survey *s, DIR *top, const char *name, wyrm_error *err) {
    DIR *dir = open_folder(top, name);
    if (!dir)
        return errno == ENOENT || errno == ENOTDIR || errno == ELOOP || errno == EACCES
                   ? WYRM_OK
                   : file_fail(err, "read", s->root);
    const wyrm_status status = add_files(s, dir, name, err);
    closedir(dir);
    return status;
}

static wyrm_status add_folders(survey *s, DIR *top, wyrm_error *err) {
    for (const char *name; (name = next_name(top));)
        if (is_folder_name(name))
            TRY(add_folder(s, top, name, err));
    return errno ? file_fail(err, "read", s->root) : WYRM_OK;
}

wyrm_status survey_take(survey *s, const char *root, const char *only, wyrm_error *err) {
    *s = (survey){.root = root};
    DIR *top = opendir(root);
    if (!top)
        return errno == ENOENT ? WYRM_OK : file_fail(err, "read", root);
    const wyrm_status status = only ? add_folder(s, top, only, err) : add_folders(s, top, err);
    closedir(top);
    return status;
}

void survey_free(survey *s) {
    free(s->files);
    arena_free(&s->names);
}

static bool holds_only_about(DIR *dir) {
    for (const struct dirent *entry; (entry = readdir(dir));)
        if (entry->d_name[0] != '.' && strcmp(entry->d_name, ABOUT_FILE) != 0)
            return false;
    return true;
}

void survey_prune(const char *root) {
    DIR *top = opendir(root);
    for (const char *name; (name = folder_next(top));) {
        DIR *dir = open_folder(top, name);
        if (!dir)
            continue;
        if (holds_only_about(dir)) {
            unlinkat(dirfd(dir), ABOUT_FILE, 0);
            unlinkat(dirfd(top), name, AT_REMOVEDIR);
        }
        closedir(dir);
    }
}
