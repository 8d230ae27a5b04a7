/* How long jobs tell their caller where they are, and learn that they should stop. */
#ifndef HUB_WATCHER_H
#define HUB_WATCHER_H

#include "base/error.h"

#include <stdio.h>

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

typedef struct size_text {
    char text[24];
} size_text;

/* Such as "1.04 GiB". */
static inline size_text format_size(uint64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double amount = (double)bytes;
    int unit = 0;
    for (; amount >= 1000 && unit < 4; unit++)
        amount /= 1024;
    size_text size;
    const int decimals = unit == 0 || amount >= 100 ? 0 : amount >= 10 ? 1 : 2;
    snprintf(size.text, sizeof size.text, "%.*f %s", decimals, amount, units[unit]);
    return size;
}

#endif
