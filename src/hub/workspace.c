#include "hub/workspace.h"

#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

enum { POLL_MICROSECONDS = 100000 };

static wyrm_status lock(int fd, const watcher *watch, const char *awaited, wyrm_error *err) {
    /* Android's shared storage has no locks, so any other failure is passed over. */
    for (bool told = false; flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; told = true) {
        if (!watch)
            return FAIL(err, WYRM_ERR_IO, "this model is being pulled; stop that first, or let it finish");
        if (!told)
            LOG_INFO("waiting for %s", awaited);
        TRY(watcher_report(watch, NULL, 0, 0, err));
        usleep(POLL_MICROSECONDS);
    }
    return WYRM_OK;
}

wyrm_status workspace_open(workspace *w, const char *stem, const char *suffix, const watcher *watch,
                           const char *awaited, wyrm_error *err) {
    w->folder = NULL;
    TRY(path_format(w->path, err, "%s%s", stem, suffix));
    /* The process that held the folder may have deleted it on leaving. */
    while (!w->folder) {
        const wyrm_status created = folder_create(w->path, err);
        if (created != WYRM_OK)
            return !watch && access(w->path, F_OK) != 0 ? WYRM_OK : created;
        const int fd = open(w->path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (fd < 0 && errno == ENOENT)
            continue;
        if (fd < 0)
            return file_fail(err, "open", w->path);
        wyrm_status status = lock(fd, watch, awaited, err);
        if (status == WYRM_OK && !file_is_displaced(fd, w->path) && !(w->folder = fdopendir(fd)))
            status = file_fail(err, "open", w->path);
        if (!w->folder)
            close(fd);
        TRY(status);
    }
    return WYRM_OK;
}

void workspace_clear(const workspace *w) {
    if (!w->folder)
        return;
    rewinddir(w->folder);
    for (const struct dirent *entry; (entry = readdir(w->folder));)
        unlinkat(dirfd(w->folder), entry->d_name, 0);
}

void workspace_close(workspace *w) {
    if (!w->folder)
        return;
    rmdir(w->path);
    closedir(w->folder);
    w->folder = NULL;
}
