/* The files of every model's folder, as they are now: for the inventory, listing and clearing. */
#ifndef CACHE_SURVEY_H
#define CACHE_SURVEY_H

#include "base/memory.h"
#include "cache/disk.h"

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

/* Of the folder `only`, or of all if that is NULL. Also removes what killed processes left behind. Free it
 * even after a failure. */
wyrm_status survey_take(survey *s, const char *root, const char *only, wyrm_error *err);
void survey_free(survey *s);

/* Removes the folders that hold no piece. */
void survey_prune(const char *root);

#endif
