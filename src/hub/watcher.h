/* How long jobs tell their caller where they are, and learn that they should stop. */
#ifndef HUB_WATCHER_H
#define HUB_WATCHER_H

#include "base/error.h"

typedef struct watcher {
    /* In bytes; `total` is 0 if unknown. A NULL activity only asks whether to go on. False cancels. */
    bool (*report)(void *user, const char *activity, uint64_t done, uint64_t total);
    void *user;
} watcher;

static inline wyrm_status watcher_report(const watcher *watch, const char *activity, uint64_t done,
                                         uint64_t total, wyrm_error *err) {
    if (watch->report(watch->user, activity, done, total))
        return WYRM_OK;
    return FAIL(err, WYRM_ERR_CANCELLED, "interrupted; repeat the command to resume");
}

#endif
