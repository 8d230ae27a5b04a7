/* The documents that an index is to hold: those under a folder, or those attached to a chat. */
#ifndef SEARCH_SCAN_H
#define SEARCH_SCAN_H

#include "base/memory.h"
#include "base/str.h"
#include "hub/watcher.h"

enum { MAX_FOLDER_FILES = 100000, MAX_FOLDER_DEPTH = 32 };

typedef struct listed_file {
    const char *name;    /* its path within the folder */
    const char *skipped; /* why, naming it; or NULL */
    str text;            /* of an attached file, which has no path */
    uint64_t stamp;      /* differs once it has changed; 0 if that cannot be told */

    /* What the index has of it. */
    bool is_current;
    int64_t id; /* 0 for nothing */
    uint64_t hash;
} listed_file;

/* Start from {0}. */
typedef struct file_list {
    listed_file *files;
    size_t count, capacity;
    arena memory;
} file_list;

/* Adds everything but what is hidden. Links are not followed, but added as skipped. */
wyrm_status scan_folder(const char *folder, const watcher *watch, file_list *list, wyrm_error *err);

wyrm_status file_list_add(file_list *list, listed_file file, wyrm_error *err);
/* Gives the file a copy of `why`. */
wyrm_status file_list_skip(file_list *list, listed_file *file, str why, wyrm_error *err);
void file_list_free(file_list *list);

#endif
