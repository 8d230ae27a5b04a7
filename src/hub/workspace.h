/* The folder beside a model's place in which it is put together. Holding it open locks out other pulls of
 * the same model; the finished files leave it by renaming, so no one sees half a model. An index of documents
 * is locked in the same way. */
#ifndef HUB_WORKSPACE_H
#define HUB_WORKSPACE_H

#include "base/file.h"
#include "hub/watcher.h"

#include <dirent.h>

typedef struct workspace {
    char path[PATH_BYTES];
    DIR *folder; /* NULL while closed */
} workspace;

/* Creates the folder `stem` + `suffix` if need be, and waits while another process holds it, which the
 * log calls `awaited`. A NULL `watch` is for removing a model: it fails instead of waiting, and stays closed
 * if a full disk has no room for the folder. */
wyrm_status workspace_open(workspace *w, const char *stem, const char *suffix, const watcher *watch,
                           const char *awaited, wyrm_error *err);

/* Deletes what is in the folder. */
void workspace_clear(const workspace *w);

/* Deletes the folder if it is empty. */
void workspace_close(workspace *w);

#endif
