/* The pieces' files. A file appears whole, by renaming, and is checked whenever it is read, so
 * nothing needs a lock: any process may die, or remove any file, at any moment. */
#ifndef CACHE_DISK_H
#define CACHE_DISK_H

#include "cache/piece.h"

/* The file that tells `wyrm cache` whose a folder is. */
#define ABOUT_FILE "about"

/* It never changes once it is set up, so threads share it. */
typedef struct disk {
    char root[PATH_BYTES]; /* of all models' folders */
    strbuf about;
} disk;

wyrm_status disk_root(char *root, wyrm_error *err);

/* Whether some folder belongs to a model with this outline. */
bool disk_has_outline(const char *root, uint64_t outline);
/* False if the name has none. */
bool folder_outline(const char *name, uint64_t *outline);

/* Temporary files are in the root too, and begin with a dot. */
static inline bool is_folder_name(const char *name) {
    return name[0] != '\0' && name[0] != '.';
}

/* Replaces `path` by way of a temporary file in `workplace`. There is no fsync, which would take longer than
 * all the rest: after a power cut the checksums decide. */
wyrm_status disk_put(const char *workplace, const char *path, str head, str rest, wyrm_error *err);
/* Removes the temporary files of killed processes. */
void disk_sweep(const char *workplace);
/* A file that is gone already is no failure. */
wyrm_status disk_unlink(const char *root, const char *folder, const char *name, wyrm_error *err);

void about_format(strbuf *about, const char *key_type, const char *value_type, const char *model_path);
/* Points into `about`, which it cuts up. */
bool about_parse(strbuf *about, const char **key_type, const char **value_type, const char **model_path);

size_t disk_file_bytes(size_t data_bytes);
wyrm_status disk_write(const disk *d, const piece *p, size_t bytes, int64_t used, wyrm_error *err);
/* False if the file is gone. */
bool disk_touch(const disk *d, const piece *p, int64_t used);
/* Spares a file of a later version. */
wyrm_status disk_remove(const disk *d, const piece *p, wyrm_error *err);

/* Reads a piece's tokens, and with `data` its contents too. A file that is gone is WYRM_ERR_IO,
 * one that is damaged WYRM_ERR_FORMAT, and one of a later version, which is never replaced,
 * WYRM_ERR_UNSUPPORTED. */
wyrm_status disk_read(const disk *d, piece *p, void *data, size_t bytes);

#endif
