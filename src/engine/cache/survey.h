/* The files of every model's folder, as they are now: for keeping to the size limit, listing and clearing. */
#ifndef ENGINE_CACHE_SURVEY_H
#define ENGINE_CACHE_SURVEY_H

#include "base/memory.h"
#include "engine/cache/disk.h"

typedef struct stored_file {
    const char *folder, *name; /* files of one folder have the same pointer */
    bool is_piece;             /* else it is being written, or is of a later release */
    piece_name piece;
    int64_t bytes, used;
} stored_file;

typedef struct survey {
    const char *root;
    stored_file *files;
    size_t count, capacity;
    int64_t bytes;
    arena names;
} survey;

/* Also removes what killed processes left behind. Free it even after a failure. */
wyrm_status survey_take(survey *s, const char *root, wyrm_error *err);
void survey_free(survey *s);

/* Removes the file, and takes its bytes off the total. */
wyrm_status survey_remove(survey *s, const stored_file *file, wyrm_error *err);
/* Removes the folders that hold no piece. */
void survey_prune(const char *root);

typedef struct disk_room {
    int64_t bytes, files;
} disk_room;

/* Removes files last used before `newer`, the oldest first, until `wanted` bytes more would fit within
 * `limit` and leave the disk some space. Returns what fits then. */
disk_room survey_make_room(const char *root, int64_t limit, int64_t wanted, int64_t newer);

#endif
