/* Files: mapped, read whole, replaced atomically, and the folders where wyrm keeps its own. */
#ifndef BASE_FILE_H
#define BASE_FILE_H

#include "base/str.h"

enum { PATH_BYTES = 4096 };

/* Formats into a buffer of PATH_BYTES, failing if the path does not fit. */
wyrm_status path_format(char *path, wyrm_error *err, const char *format, ...) PRINTF_LIKE(3);

/* Fails with "cannot <verb> '<path>': <errno's text>" and the remedy for that errno. */
wyrm_status file_fail(wyrm_error *err, const char *verb, const char *path);

typedef struct mapping {
    const uint8_t *data; /* NULL for an empty file */
    size_t size;
} mapping;

wyrm_status file_map(const char *path, mapping *map, wyrm_error *err);
void file_unmap(mapping *map);
/* Drops the pages under part of a mapping from this process. Reading them again is safe. */
void file_release_pages(const void *data, size_t size);

/* Appends a file, pipe or /proc entry to `contents`, failing if it is longer than `limit`. */
wyrm_status file_read(const char *path, size_t limit, strbuf *contents, wyrm_error *err);

/* Writes all of `bytes` to a descriptor, or returns false with errno set. */
bool file_write_all(int fd, const void *bytes, size_t size);

/* Readers see the old contents or the new, even across a crash. The file is private to the user. */
wyrm_status file_replace(const char *path, const void *bytes, size_t size, wyrm_error *err);

/* Creates a folder and its parents, private to the user. */
wyrm_status folder_create(const char *path, wyrm_error *err);

typedef enum home_kind {
    HOME_DATA,  /* what the user would miss: models */
    HOME_CACHE, /* what can be made again: kernels, prompts */
    HOME_STATE, /* records of this machine: tuning, logs, history */
} home_kind;

/* Names the folder `name` under $WYRM_HOME, or else under the XDG folder for `kind`, in a buffer of
 * PATH_BYTES. Does not create it. */
wyrm_status home_folder(home_kind kind, const char *name, char *path, wyrm_error *err);

#endif
