#include "cache/disk.h"

#include "base/util.h"
#include "platform/folders.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

enum { PIECE_VERSION = 1 };
static const char piece_magic[8] = {'W', 'Y', 'R', 'M', 'P', 'A', 'G', 'E'};
#define ABOUT_HEADING "wyrm prompt cache 1"

typedef struct piece_header {
    char magic[8];
    uint32_t version, kind, page, rows;
    digest owner, key;
    uint64_t bytes, checksum; /* of the data that follow */
    wyrm_token tokens[PAGE_TOKENS];
} piece_header;

_Static_assert(sizeof(piece_header) == 328, "this is a stored format");

wyrm_status disk_root(char *root, wyrm_error *err) {
    return home_folder(HOME_CACHE, "prompts", root, err);
}

bool folder_outline(const char *name, uint64_t *outline) {
    char *end;
    *outline = strtoull(name, &end, 16);
    return end == name + 16 && *end == '-';
}

bool disk_has_outline(const char *root, uint64_t outline) {
    DIR *dir = opendir(root);
    bool found = false;
    for (const char *name; (name = folder_next(dir));) {
        uint64_t other;
        found |= folder_outline(name, &other) && other == outline;
    }
    return found;
}

void about_format(strbuf *about, const char *key_type, const char *value_type, const char *model_path) {
    char *whole = realpath(model_path, NULL);
    strbuf_printf(about, ABOUT_HEADING "\n%s\n%s\n%s\n", key_type, value_type, whole ? whole : model_path);
    free(whole);
}

bool about_parse(strbuf *about, const char **key_type, const char **value_type, const char **model_path) {
    char *lines[4];
    char *text = about->data;
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        lines[i] = text;
        if (!text || !(text = strchr(text, '\n')))
            return false;
        *text++ = '\0';
        mask_controls(lines[i]);
    }
    if (strcmp(lines[0], ABOUT_HEADING) != 0)
        return false;
    *key_type = lines[1];
    *value_type = lines[2];
    *model_path = lines[3];
    return true;
}

size_t disk_file_bytes(size_t data_bytes) {
    return sizeof(piece_header) + data_bytes;
}

static wyrm_status begin_in(const char *workplace, char *temporary, int *fd, wyrm_error *err) {
    char inside[PATH_BYTES];
    TRY(path_format(inside, err, "%s/", workplace));
    return file_begin(inside, temporary, fd, err);
}

wyrm_status disk_put(const char *workplace, const char *path, str head, str rest, wyrm_error *err) {
    char temporary[PATH_BYTES];
    int fd;
    TRY(begin_in(workplace, temporary, &fd, err));
    const bool done = file_write_all(fd, head.ptr, head.len) && file_write_all(fd, rest.ptr, rest.len) &&
                      rename(temporary, path) == 0;
    const wyrm_status status = done ? WYRM_OK : file_fail(err, "write in", workplace);
    if (!done)
        unlink(temporary);
    close(fd); /* last, as it ends the lock */
    return status;
}

void disk_sweep(const char *workplace) {
    char temporary[PATH_BYTES];
    int fd;
    if (begin_in(workplace, temporary, &fd, NULL) != WYRM_OK) /* which sweeps */
        return;
    unlink(temporary);
    close(fd);
}

wyrm_status disk_unlink(const char *root, const char *folder, const char *name, wyrm_error *err) {
    char path[PATH_BYTES];
    TRY(path_format(path, err, "%s/%s/%s", root, folder, name));
    return unlink(path) == 0 || errno == ENOENT ? WYRM_OK : file_fail(err, "remove", path);
}

static wyrm_status piece_path(const disk *d, const piece *p, char *path, wyrm_error *err) {
    char name[NAME_BYTES];
    return path_format(path, err, "%s/%s/%s", d->root, p->folder->name, piece_file_name(p, name));
}

static piece_header header_of(const piece *p, const wyrm_token *tokens, size_t bytes, uint64_t checksum) {
    const piece_name *name = &p->name;
    piece_header header = {{0},
                           PIECE_VERSION,
                           name->kind,
                           (uint32_t)name->page,
                           (uint32_t)name->rows,
                           p->folder->owner,
                           name->key,
                           bytes,
                           checksum,
                           {0}};
    memcpy(header.magic, piece_magic, sizeof piece_magic);
    memcpy(header.tokens, tokens, (size_t)name->rows * sizeof *tokens);
    return header;
}

/* Another process may have cleared the cache since the last write. */
static wyrm_status ensure_folder(const disk *d, const piece_folder *f, wyrm_error *err) {
    char folder[PATH_BYTES], path[PATH_BYTES];
    TRY(path_format(folder, err, "%s/%s", d->root, f->name));
    TRY(path_format(path, err, "%s/" ABOUT_FILE, folder));
    if (access(path, F_OK) == 0)
        return WYRM_OK;
    TRY(folder_create(folder, err));
    return file_replace(path, d->about.data, d->about.len, err);
}

bool disk_touch(const disk *d, const piece *p, int64_t used) {
    char path[PATH_BYTES];
    const struct timespec time = {(time_t)(used / SECOND_NS), (long)(used % SECOND_NS)};
    return piece_path(d, p, path, NULL) == WYRM_OK &&
           (utimensat(AT_FDCWD, path, (struct timespec[]){time, time}, 0) == 0 || errno != ENOENT);
}

/* The temporary file is in the root, so that the folder's date changes only at the last moment. */
wyrm_status disk_write(const disk *d, const piece *p, size_t bytes, int64_t used, wyrm_error *err) {
    char path[PATH_BYTES];
    TRY(ensure_folder(d, p->folder, err));
    TRY(piece_path(d, p, path, err));
    if (file_is_newer(path, piece_magic, PIECE_VERSION))
        return WYRM_OK;
    const piece_header header = header_of(p, p->tokens, bytes, XXH3_64bits(p->data, bytes));
    TRY(disk_put(d->root, path, (str){(const char *)&header, sizeof header}, (str){p->data, bytes}, err));
    disk_touch(d, p, used);
    return WYRM_OK;
}

wyrm_status disk_remove(const disk *d, const piece *p, wyrm_error *err) {
    char path[PATH_BYTES], name[NAME_BYTES];
    TRY(piece_path(d, p, path, err));
    if (file_is_newer(path, piece_magic, PIECE_VERSION))
        return WYRM_OK;
    return disk_unlink(d->root, p->folder->name, piece_file_name(p, name), err);
}

static wyrm_status read_open_file(int fd, piece *p, void *data, size_t bytes) {
    struct stat info;
    piece_header header;
    if (fstat(fd, &info) != 0 || (size_t)info.st_size != disk_file_bytes(bytes) ||
        !file_read_all(fd, &header, sizeof header))
        return WYRM_ERR_FORMAT;
    const piece_header expected = header_of(p, header.tokens, bytes, header.checksum);
    if (memcmp(&header, &expected, sizeof header) != 0 ||
        digest_compare(piece_key(p->name.parent, header.tokens, p->name.rows), p->name.key) != 0)
        return WYRM_ERR_FORMAT;
    if (data && (!file_read_all(fd, data, bytes) || XXH3_64bits(data, bytes) != header.checksum))
        return WYRM_ERR_FORMAT;
    if (!p->has_tokens)
        memcpy(p->tokens, header.tokens, sizeof p->tokens);
    p->has_tokens = true;
    return WYRM_OK;
}

wyrm_status disk_read(const disk *d, piece *p, void *data, size_t bytes) {
    char path[PATH_BYTES];
    const int fd =
        piece_path(d, p, path, NULL) == WYRM_OK ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    if (fd < 0)
        return WYRM_ERR_IO;
    const wyrm_status status = read_open_file(fd, p, data, bytes);
    close(fd);
    return status != WYRM_OK && file_is_newer(path, piece_magic, PIECE_VERSION) ? WYRM_ERR_UNSUPPORTED
                                                                                : status;
}
