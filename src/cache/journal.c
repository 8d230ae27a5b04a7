#include "cache/journal.h"

#include "cache/disk.h"
#include "platform/folders.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#define FOLDER "prompt-records"

/* The two names follow, each terminated. */
typedef struct entry_header {
    uint32_t checksum; /* of the rest of the entry */
    uint16_t folder_bytes, file_bytes;
    int64_t bytes, used, folder_date;
} entry_header;

_Static_assert(sizeof(entry_header) == 32, "this is a stored format");

static wyrm_status journal_path(char *folder, char *path, wyrm_error *err) {
    TRY(home_folder(HOME_CACHE, FOLDER, folder, err));
    return path_format(path, err, "%s/journal-1", folder);
}

void journal_close(journal *j) {
    if (j->fd >= 0)
        close(j->fd);
    *j = (journal){.fd = -1};
}

bool journal_reopen(journal *j) {
    char folder[PATH_BYTES], path[PATH_BYTES];
    const bool was_open = j->fd >= 0;
    if (journal_path(folder, path, NULL) != WYRM_OK || (was_open && !file_is_displaced(j->fd, path)))
        return false;
    journal_close(j);
    j->fd = open(path, O_RDWR | O_APPEND | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    return was_open || j->fd >= 0;
}

static uint32_t checksum_of(const char *entry, size_t size) {
    return (uint32_t)XXH3_64bits(entry + sizeof(uint32_t), size - sizeof(uint32_t));
}

/* A name that leaves its folder could have any file removed. */
static bool is_name(const char *text, size_t bytes) {
    return bytes > 0 && bytes <= NAME_BYTES && strnlen(text, bytes) == bytes - 1 && !strchr(text, '/');
}

static bool take_entries(journal *j, const char *at, const char *end, journal_entry_fn *fn, void *user) {
    for (entry_header h; (size_t)(end - at) >= sizeof h; j->entries++) {
        memcpy(&h, at, sizeof h);
        const size_t size = sizeof h + h.folder_bytes + h.file_bytes;
        if (size > (size_t)(end - at)) /* it may be half appended */
            return h.folder_bytes <= NAME_BYTES && h.file_bytes <= NAME_BYTES;
        const journal_entry entry = {at + sizeof h, at + sizeof h + h.folder_bytes, h.bytes, h.used,
                                     h.folder_date};
        if (checksum_of(at, size) != h.checksum || !is_name(entry.folder, h.folder_bytes) ||
            !is_name(entry.file, h.file_bytes) || !is_folder_name(entry.folder) || !fn(user, &entry))
            return false;
        at += size;
        j->offset += size;
    }
    return true;
}

bool journal_read(journal *j, journal_entry_fn *fn, void *user) {
    enum { MOST_BYTES = 64 << 20 }; /* many times what MAX_FILES take before they are written afresh */
    struct stat info;
    if (j->fd < 0 || fstat(j->fd, &info) != 0 || info.st_size > MOST_BYTES ||
        (size_t)info.st_size < j->offset)
        return false;
    const size_t size = (size_t)info.st_size - j->offset;
    if (size == 0)
        return true;
    char *bytes = malloc(size);
    const bool whole = bytes && pread(j->fd, bytes, size, (off_t)j->offset) == (ssize_t)size &&
                       take_entries(j, bytes, bytes + size, fn, user);
    free(bytes);
    if (!whole)
        j->offset = (size_t)info.st_size;
    return whole;
}

void journal_format(strbuf *out, const journal_entry *entry) {
    const size_t start = out->len;
    entry_header h = {0,
                      (uint16_t)(strlen(entry->folder) + 1),
                      (uint16_t)(strlen(entry->file) + 1),
                      entry->bytes,
                      entry->used,
                      entry->folder_date};
    strbuf_append(out, &h, sizeof h);
    strbuf_append(out, entry->folder, h.folder_bytes);
    strbuf_append(out, entry->file, h.file_bytes);
    if (out->failed)
        return;
    h.checksum = checksum_of(out->data + start, out->len - start);
    memcpy(out->data + start, &h, sizeof h);
}

bool journal_append(const journal *j, const journal_entry *entry) {
    strbuf bytes = {0};
    journal_format(&bytes, entry);
    const bool done =
        j->fd >= 0 && !bytes.failed && write(j->fd, bytes.data, bytes.len) == (ssize_t)bytes.len;
    strbuf_free(&bytes);
    return done;
}

bool journal_replace(const strbuf *entries) {
    char folder[PATH_BYTES], path[PATH_BYTES];
    return !entries->failed && journal_path(folder, path, NULL) == WYRM_OK &&
           folder_create(folder, NULL) == WYRM_OK &&
           disk_put(folder, path, strbuf_view(entries), (str){0}, NULL) == WYRM_OK;
}

wyrm_status journal_remove(wyrm_error *err) {
    char folder[PATH_BYTES], path[PATH_BYTES];
    TRY(journal_path(folder, path, err));
    disk_sweep(folder);
    return unlink(path) == 0 || errno == ENOENT ? WYRM_OK : file_fail(err, "remove", path);
}

static wyrm_status count_path(const uint64_t *outline, bool create, char *path, wyrm_error *err) {
    return outline ? home_file(HOME_CACHE, create, path, err, FOLDER "/cleared-%016llx",
                               (unsigned long long)*outline)
                   : home_file(HOME_CACHE, create, path, err, FOLDER "/cleared");
}

wyrm_status clearings_add(const uint64_t *outline, wyrm_error *err) {
    char path[PATH_BYTES];
    TRY(count_path(outline, true, path, err));
    const int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
    struct stat info;
    const bool done = fd >= 0 && fstat(fd, &info) == 0 && ftruncate(fd, info.st_size + 1) == 0;
    const wyrm_status status = done ? WYRM_OK : file_fail(err, "write", path);
    if (fd >= 0)
        close(fd);
    return status;
}

static bool add_count(const uint64_t *outline, int64_t *total) {
    char path[PATH_BYTES];
    struct stat info;
    if (count_path(outline, false, path, NULL) != WYRM_OK)
        return false;
    if (stat(path, &info) != 0)
        return errno == ENOENT;
    *total += info.st_size;
    return true;
}

int64_t clearings_count(uint64_t outline, int64_t unknown) {
    int64_t total = 0;
    return add_count(NULL, &total) && add_count(&outline, &total) ? total : unknown;
}
