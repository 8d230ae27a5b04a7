#include "engine/cache/disk.h"

#include "base/util.h"

#include <dirent.h>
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

bool folder_has_outline(const char *name, uint64_t outline) {
    char prefix[24];
    const int length = snprintf(prefix, sizeof prefix, "%016llx-", (unsigned long long)outline);
    return strncmp(name, prefix, (size_t)length) == 0;
}

bool disk_has_outline(const char *root, uint64_t outline) {
    DIR *dir = opendir(root);
    if (!dir)
        return false;
    bool found = false;
    for (const struct dirent *entry; !found && (entry = readdir(dir));)
        found = folder_has_outline(entry->d_name, outline);
    closedir(dir);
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

static wyrm_status piece_path(const disk *d, const piece_name *name, char *path, wyrm_error *err) {
    char file_name[PIECE_FILE_NAME_BYTES];
    piece_name_format(name, file_name);
    return path_format(path, err, "%s/%s", d->folder, file_name);
}

static piece_header header_of(const disk *d, const piece_name *name, const wyrm_token *tokens, size_t bytes,
                              uint64_t checksum) {
    piece_header header = {
        {0},   PIECE_VERSION, name->kind, (uint32_t)name->page, (uint32_t)name->rows, d->owner, name->key,
        bytes, checksum,      {0}};
    memcpy(header.magic, piece_magic, sizeof piece_magic);
    memcpy(header.tokens, tokens, (size_t)name->rows * sizeof *tokens);
    return header;
}

/* Another process may have cleared the cache since the last write. */
static wyrm_status ensure_folder(const disk *d, wyrm_error *err) {
    char path[PATH_BYTES];
    TRY(path_format(path, err, "%s/" ABOUT_FILE, d->folder));
    if (access(path, F_OK) == 0)
        return WYRM_OK;
    TRY(folder_create(d->folder, err));
    return file_replace(path, d->about.data, d->about.len, err);
}

bool disk_touch(const disk *d, const piece_name *name, int64_t used) {
    char path[PATH_BYTES];
    const struct timespec time = {(time_t)(used / SECOND_NS), (long)(used % SECOND_NS)};
    return piece_path(d, name, path, NULL) == WYRM_OK &&
           (utimensat(AT_FDCWD, path, (struct timespec[]){time, time}, 0) == 0 || errno != ENOENT);
}

/* Without fsync, which would take longer than all the rest: after a power cut the checksum decides. */
wyrm_status disk_write(const disk *d, const piece *p, size_t bytes, int64_t used, wyrm_error *err) {
    char path[PATH_BYTES], temporary[PATH_BYTES];
    TRY(ensure_folder(d, err));
    TRY(piece_path(d, &p->name, path, err));
    if (file_is_newer(path, piece_magic, PIECE_VERSION))
        return WYRM_OK;
    TRY(path_format(temporary, err, "%s/tmpXXXXXX", d->folder));
    const int fd = mkostemp(temporary, O_CLOEXEC);
    if (fd < 0)
        return file_fail(err, "write in", d->folder);
    const piece_header header = header_of(d, &p->name, p->tokens, bytes, XXH3_64bits(p->data, bytes));
    wyrm_status status = WYRM_OK;
    if (!file_write_all(fd, &header, sizeof header) || !file_write_all(fd, p->data, bytes))
        status = file_fail(err, "write in", d->folder);
    if ((close(fd) != 0 || (status == WYRM_OK && rename(temporary, path) != 0)) && status == WYRM_OK)
        status = file_fail(err, "write in", d->folder);
    if (status == WYRM_OK)
        disk_touch(d, &p->name, used);
    else
        unlink(temporary);
    return status;
}

void disk_remove(const disk *d, const piece_name *name) {
    char path[PATH_BYTES];
    if (piece_path(d, name, path, NULL) == WYRM_OK && !file_is_newer(path, piece_magic, PIECE_VERSION))
        unlink(path);
}

static wyrm_status read_open_file(const disk *d, int fd, piece *p, void *data, size_t bytes) {
    struct stat info;
    piece_header header;
    if (fstat(fd, &info) != 0 || (size_t)info.st_size != disk_file_bytes(bytes) ||
        !file_read_all(fd, &header, sizeof header))
        return WYRM_ERR_FORMAT;
    const piece_header expected = header_of(d, &p->name, header.tokens, bytes, header.checksum);
    if (memcmp(&header, &expected, sizeof header) != 0 ||
        digest_compare(piece_key(p->name.parent, header.tokens, p->name.rows), p->name.key) != 0)
        return WYRM_ERR_FORMAT;
    if (data && (!file_read_all(fd, data, bytes) || XXH3_64bits(data, bytes) != header.checksum))
        return WYRM_ERR_FORMAT;
    if (!p->has_tokens)
        memcpy(p->tokens, header.tokens, sizeof p->tokens);
    p->has_tokens = true;
    p->used = MAX(p->used, nanoseconds(info.st_mtim));
    return WYRM_OK;
}

wyrm_status disk_read(const disk *d, piece *p, void *data, size_t bytes) {
    char path[PATH_BYTES];
    const int fd =
        piece_path(d, &p->name, path, NULL) == WYRM_OK ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    if (fd < 0)
        return WYRM_ERR_IO;
    const wyrm_status status = read_open_file(d, fd, p, data, bytes);
    close(fd);
    return status != WYRM_OK && file_is_newer(path, piece_magic, PIECE_VERSION) ? WYRM_ERR_UNSUPPORTED
                                                                                : status;
}
