/* Files: mapped, read whole, replaced atomically, and the folders where wyrm keeps its own. */
#ifndef BASE_FILE_H
#define BASE_FILE_H

#include "base/str.h"

enum { PATH_BYTES = 4096 };

/* Formats into a buffer of PATH_BYTES, failing if the path does not fit. */
wyrm_status path_format(char *path, wyrm_error *err, const char *format, ...) PRINTF_LIKE(3);

/* Fails with "cannot <verb> '<path>': <errno's text>" and the remedy for that errno. */
wyrm_status file_fail(wyrm_error *err, const char *verb, const char *path);

/* Differs once a file has been written to or replaced. */
typedef struct file_stamp {
    uint64_t device, inode;
    int64_t modified, changed; /* nanoseconds since 1970 */
} file_stamp;

struct stat;
file_stamp file_stamp_of(const struct stat *info);

typedef struct mapping {
    const uint8_t *data; /* NULL for an empty file */
    size_t size;
    file_stamp stamp; /* when it was mapped */
} mapping;

wyrm_status file_map(const char *path, mapping *map, wyrm_error *err);
void file_unmap(mapping *map);
/* Drops the pages under part of a mapping from this process. Reading them again is safe. */
void file_release_pages(const void *data, size_t size);

/* Appends a file, pipe or /proc entry to `contents`, failing if it is longer than `limit`. */
wyrm_status file_read(const char *path, size_t limit, strbuf *contents, wyrm_error *err);

/* Writes all of `bytes` to a descriptor, or returns false with errno set. */
bool file_write_all(int fd, const void *bytes, size_t size);

/* Reads exactly `size` bytes from a descriptor, or returns false. */
bool file_read_all(int fd, void *bytes, size_t size);

/* Whether `path` is known no longer to name the open file or folder. */
bool file_is_displaced(int fd, const char *path);

/* Whether the file begins with `magic` and then a 32-bit version above `known`. */
bool file_is_newer(const char *path, const char magic[8], uint32_t known);

/* Opens a temporary file beside `path` for file_commit, naming it in a buffer of PATH_BYTES, and removes
 * those that killed processes left in that folder. */
wyrm_status file_begin(const char *path, char *temporary, int *fd, wyrm_error *err);

/* Closes a temporary file. If `status`, that of writing it, is WYRM_OK, it then replaces `path` as
 * file_replace would; otherwise it is removed. */
wyrm_status file_commit(int fd, const char *temporary, const char *path, wyrm_status status, wyrm_error *err);

/* Readers see the old contents or the new, even across a crash. The file is private to the user. */
wyrm_status file_replace(const char *path, const void *bytes, size_t size, wyrm_error *err);

/* What a file that the user names as an output holds. */
typedef struct file_kind {
    const char *name;            /* such as "a slot file" */
    const char *magic;           /* how such a file begins, or NULL */
    bool (*holds)(str contents); /* a further test of a file that is not empty, or NULL */
} file_kind;

/* Call before the work begins, and write the output with file_begin or file_replace. Fails unless `path` can
 * be written, and is absent, empty or of this kind. An output that `is_blank` replaces nothing at all. */
wyrm_status file_check_output(const char *path, const file_kind *kind, bool is_blank, wyrm_error *err);

/* Creates a folder and its parents, private to the user. */
wyrm_status folder_create(const char *path, wyrm_error *err);

typedef enum home_kind {
    HOME_DATA,   /* what the user would miss: models */
    HOME_CACHE,  /* what can be made again: kernels, prompts */
    HOME_STATE,  /* records of this machine: tuning, logs, history */
    HOME_CONFIG, /* what the user writes: settings */
} home_kind;

/* Names the folder `name` under $WYRM_HOME, or else under the XDG folder for `kind`, in a buffer of
 * PATH_BYTES. Does not create it. */
wyrm_status home_folder(home_kind kind, const char *name, char *path, wyrm_error *err);

#endif
