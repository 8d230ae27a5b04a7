/* Replacing a file in one step. A temporary file takes the first free one of its folder's numbered names and
 * is locked while it is written, so the next writer can tell those of killed processes, and they never pile
 * up. */
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    MOST_TEMPORARIES = 1000,
    ABANDONED_SECONDS = 60 * 60, /* where there are no locks, as on Android's shared storage */
};

static wyrm_status name_temporary(const char *path, int number, char *temporary, wyrm_error *err) {
    const char *slash = strrchr(path, '/');
    return path_format(temporary, err, "%.*s.wyrm-tmp-%d", slash ? (int)(slash + 1 - path) : 0, path, number);
}

static bool is_abandoned(int fd) {
    struct stat info;
    if (flock(fd, LOCK_EX | LOCK_NB) == 0)
        return true;
    return errno != EWOULDBLOCK && fstat(fd, &info) == 0 && info.st_mtime < time(NULL) - ABANDONED_SECONDS;
}

/* Returns whether there was such a file, abandoned or not. */
static bool remove_if_abandoned(const char *temporary) {
    const int fd = open(temporary, O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0)
        return false;
    if (is_abandoned(fd) && !file_is_displaced(fd, temporary))
        unlink(temporary);
    close(fd);
    return true;
}

/* Fails with EEXIST if the name is taken, or if another writer took the file for abandoned before its lock.
 */
static int create_locked(const char *temporary) {
    const int fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 ||
        ((flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) && !file_is_displaced(fd, temporary)))
        return fd;
    close(fd);
    errno = EEXIST;
    return -1;
}

wyrm_status file_begin(const char *path, char *temporary, int *fd, wyrm_error *err) {
    for (int number = 0; number < MOST_TEMPORARIES; number++) {
        TRY(name_temporary(path, number, temporary, err));
        if (!remove_if_abandoned(temporary))
            break;
    }
    for (int number = 0; number < MOST_TEMPORARIES; number++) {
        TRY(name_temporary(path, number, temporary, err));
        if ((*fd = create_locked(temporary)) >= 0)
            return WYRM_OK;
        if (errno != EEXIST)
            break;
    }
    return file_fail(err, "write", path);
}

wyrm_status file_commit(int fd, const char *temporary, const char *path, wyrm_status status,
                        wyrm_error *err) {
    if (status == WYRM_OK && fsync(fd) != 0)
        status = file_fail(err, "write", path);
    const bool is_ours = !file_is_displaced(fd, temporary);
    if (status == WYRM_OK && !is_ours)
        status = FAIL(err, WYRM_ERR_IO, "the new '%s' was removed while it was written; try again", path);
    if (status == WYRM_OK && rename(temporary, path) != 0)
        status = file_fail(err, "replace", path);
    if (status != WYRM_OK && is_ours)
        unlink(temporary);
    close(fd); /* last, as it ends the lock; fsync has told of any failure */
    return status;
}

wyrm_status file_replace(const char *path, const void *bytes, size_t size, wyrm_error *err) {
    char temporary[PATH_BYTES];
    int fd;
    TRY(file_begin(path, temporary, &fd, err));
    const wyrm_status status = file_write_all(fd, bytes, size) ? WYRM_OK : file_fail(err, "write", path);
    return file_commit(fd, temporary, path, status, err);
}

static bool is_of_kind(str contents, const file_kind *kind) {
    const size_t len = kind->magic ? strlen(kind->magic) : 0;
    return contents.len >= len && str_equal((str){contents.ptr, len}, (str){kind->magic, len}) &&
           (!kind->holds || kind->holds(contents));
}

wyrm_status file_check_output(const char *path, const file_kind *kind, bool is_blank, wyrm_error *err) {
    char folder[PATH_BYTES];
    const char *slash = strrchr(path, '/');
    TRY(path_format(folder, err, "%.*s.", slash ? (int)(slash + 1 - path) : 0, path));
    if (access(folder, W_OK) != 0)
        return file_fail(err, "write", path);
    if (access(path, W_OK) != 0) /* a rename would not heed that a file is read-only */
        return errno == ENOENT && *path ? WYRM_OK : file_fail(err, "write", path);
    mapping old;
    TRY(file_map(path, &old, err));
    wyrm_status status = WYRM_OK;
    if (old.size && !is_of_kind((str){(const char *)old.data, old.size}, kind))
        status =
            FAIL(err, WYRM_ERR_FORMAT, "'%s' exists and is not %s; choose another name", path, kind->name);
    else if (old.size && is_blank)
        status = FAIL(err, WYRM_ERR_FORMAT,
                      "there is nothing to save, so '%s' was kept; remove it to clear it", path);
    file_unmap(&old);
    return status;
}
