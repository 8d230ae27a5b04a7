/* Where the indexes of folders are kept: each in a folder of its own, with a file that names the user's. */
#ifndef SEARCH_INVENTORY_H
#define SEARCH_INVENTORY_H

#include "hub/workspace.h"

#include <time.h>

/* Waits for the lock on a folder's index, and gives the database's path in a buffer of PATH_BYTES. End with
 * workspace_close, even if this fails. */
wyrm_status inventory_lock(const char *folder, const watcher *watch, workspace *lock, char *path,
                           wyrm_error *err);

typedef struct stored_index {
    const char *folder; /* empty if that is not known */
    uint64_t bytes;
    time_t updated;
} stored_index;

/* For these two, `only` is the path of a folder, which need no longer exist; or NULL for all. */
wyrm_status inventory_list(const char *only, void (*visit)(void *user, const stored_index *index), void *user,
                           wyrm_error *err);
wyrm_status inventory_clear(const char *only, const watcher *watch, uint64_t *bytes, wyrm_error *err);

#endif
