#include "base/file.h"

#include "base/util.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

wyrm_status path_format(char *path, wyrm_error *err, const char *format, ...) {
    va_list args;
    va_start(args, format);
    const int len = vsnprintf(path, PATH_BYTES, format, args);
    va_end(args);
    if (len < 0 || len >= PATH_BYTES)
        return FAIL(err, WYRM_ERR_ARGUMENT, "the path '%.60s...' is too long; use a shorter one", path);
    return WYRM_OK;
}

static const char *remedy(int code) {
    switch (code) {
    case EACCES:
    case EPERM:
    case EROFS:
        return "check its permissions";
    case ENOSPC:
    case EDQUOT:
        return "free some space and try again";
    case EFBIG:
        return "raise the limit on a file's size, or use another disk";
    case EIO:
        return "check the storage and try again";
    case EMFILE:
    case ENFILE:
    case ENOMEM:
        return "close other programs and try again";
    case EISDIR:
        return "name a file, not a folder";
    default:
        return "check the path";
    }
}

wyrm_status file_fail(wyrm_error *err, const char *verb, const char *path) {
    const int code = errno;
    return FAIL(err, WYRM_ERR_IO, "cannot %s '%s': %s; %s", verb, path, strerror(code), remedy(code));
}

file_stamp file_stamp_of(const struct stat *info) {
    return (file_stamp){info->st_dev, info->st_ino, nanoseconds(info->st_mtim), nanoseconds(info->st_ctim)};
}

static wyrm_status map_descriptor(int fd, const char *path, mapping *map, wyrm_error *err) {
    struct stat info;
    if (fstat(fd, &info) != 0)
        return file_fail(err, "read", path);
    if (!S_ISREG(info.st_mode))
        return FAIL(err, WYRM_ERR_IO, "'%s' is %s; name a file on disk", path,
                    S_ISDIR(info.st_mode) ? "a folder" : "a pipe or a device");
    if (info.st_size == 0)
        return WYRM_OK;
    const void *data = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (data == MAP_FAILED)
        return file_fail(err, "map", path);
    *map = (mapping){data, (size_t)info.st_size, file_stamp_of(&info)};
    return WYRM_OK;
}

wyrm_status file_map(const char *path, mapping *map, wyrm_error *err) {
    *map = (mapping){0};
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* opening a pipe would wait for ever */
    if (fd < 0)
        return file_fail(err, "open", path);
    const wyrm_status status = map_descriptor(fd, path, map, err);
    close(fd);
    return status;
}

void file_unmap(mapping *map) {
    if (map->data)
        munmap((void *)map->data, map->size);
    *map = (mapping){0};
}

void file_release_pages(const void *data, size_t size) {
    const size_t lead = (uintptr_t)data % (size_t)sysconf(_SC_PAGESIZE);
    madvise((char *)data - lead, size + lead, MADV_DONTNEED);
}

wyrm_status file_read(const char *path, size_t limit, strbuf *contents, wyrm_error *err) {
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return file_fail(err, "open", path);
    wyrm_status status = WYRM_OK;
    size_t total = 0;
    for (ssize_t got = -1; got != 0 && status == WYRM_OK;) {
        char chunk[16384];
        got = read(fd, chunk, sizeof chunk);
        if (got < 0) {
            status = errno == EINTR ? WYRM_OK : file_fail(err, "read", path);
            continue;
        }
        total += (size_t)got;
        strbuf_append(contents, chunk, (size_t)got);
        if (total > limit)
            status = FAIL(err, WYRM_ERR_FORMAT,
                          "'%s' is longer than %zu bytes; check that it is the right file", path, limit);
        else if (contents->failed)
            status = FAIL_MEMORY(err);
    }
    close(fd);
    return status;
}

bool file_write_all(int fd, const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        const ssize_t wrote = write(fd, (const char *)bytes + done, size - done);
        if (wrote < 0 && errno != EINTR)
            return false;
        done += (size_t)MAX(wrote, 0);
    }
    return true;
}

bool file_read_all(int fd, void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        const ssize_t got = read(fd, (char *)bytes + done, size - done);
        if (got == 0 || (got < 0 && errno != EINTR))
            return false;
        done += (size_t)MAX(got, 0);
    }
    return true;
}

bool file_is_displaced(int fd, const char *path) {
    struct stat held, named;
    if (stat(path, &named) != 0)
        return errno == ENOENT;
    return fstat(fd, &held) == 0 && held.st_ino != named.st_ino;
}

bool file_is_newer(const char *path, const char magic[8], uint32_t known) {
    struct {
        char magic[8];
        uint32_t version;
    } head;
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return false;
    const bool whole = file_read_all(fd, &head, sizeof head);
    close(fd);
    return whole && memcmp(head.magic, magic, sizeof head.magic) == 0 && head.version > known;
}

wyrm_status folder_create(const char *path, wyrm_error *err) {
    struct stat info;
    if (stat(path, &info) == 0 && S_ISDIR(info.st_mode))
        return WYRM_OK;
    char parent[PATH_BYTES];
    TRY(path_format(parent, err, "%s", path));
    /* Android refuses even to look at some ancestors, so only the last mkdir is judged. */
    int cause = 0; /* why an ancestor is missing */
    for (char *slash = parent; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        cause = mkdir(parent, 0700) == 0 || errno == EEXIST ? 0 : errno == ENOENT ? cause : errno;
        *slash = '/';
    }
    if (mkdir(path, 0700) == 0 || (errno == EEXIST && stat(path, &info) == 0 && S_ISDIR(info.st_mode)))
        return WYRM_OK;
    errno = errno == ENOENT && cause ? cause : errno;
    return file_fail(err, "create the folder", path);
}

wyrm_status home_folder(home_kind kind, const char *name, char *path, wyrm_error *err) {
    static const struct {
        const char *variable, *fallback;
    } xdg[] = {
        [HOME_DATA] = {"XDG_DATA_HOME", ".local/share"},
        [HOME_CACHE] = {"XDG_CACHE_HOME", ".cache"},
        [HOME_STATE] = {"XDG_STATE_HOME", ".local/state"},
        [HOME_CONFIG] = {"XDG_CONFIG_HOME", ".config"},
    };
    const char *root = getenv("WYRM_HOME");
    if (root && *root)
        return path_format(path, err, "%s/%s", root, name);
    root = getenv(xdg[kind].variable);
    if (root && *root == '/')
        return path_format(path, err, "%s/wyrm/%s", root, name);
    root = getenv("HOME");
    if (root && *root)
        return path_format(path, err, "%s/%s/wyrm/%s", root, xdg[kind].fallback, name);
    return FAIL(err, WYRM_ERR_IO, "there is no home folder for wyrm's files; set WYRM_HOME or HOME");
}
