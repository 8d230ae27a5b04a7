#include "cli/flags/groups.h"

#include "base/util.h"
#include "cli/terminal.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_ROWS = 128 };

static int slowest_first(const void *a, const void *b) {
    const wyrm_profile_row *x = a, *y = b;
    return (x->seconds < y->seconds) - (x->seconds > y->seconds);
}

static void print_row(const wyrm_profile_row *row, double total_seconds, double bandwidth, bool wide) {
    const double speed = row->seconds > 0 ? (double)row->bytes / row->seconds : 0;
    fprintf(stderr, "%-20s %9.2f %5.1f%%", row->name, row->seconds * 1e3,
            total_seconds > 0 ? 100 * row->seconds / total_seconds : 0);
    if (wide)
        fprintf(stderr, " %9" PRIu64 " %9.1f", row->launches, (double)row->bytes / MIB);
    fprintf(stderr, " %7.1f", speed * 1e-9);
    if (wide && bandwidth > 0)
        fprintf(stderr, " %8.0f%%", 100 * speed / bandwidth);
    fputc('\n', stderr);
}

void profile_print(wyrm_engine *engine, const char *title) {
    if (!wyrm_engine_describe(engine).options.profile)
        return;
    wyrm_profile_row rows[MOST_ROWS], total = {.name = "total"};
    double bandwidth;
    const int count = wyrm_engine_profile(engine, rows, MOST_ROWS, &bandwidth);
    for (int i = 0; i < count; i++) {
        total.seconds += rows[i].seconds;
        total.bytes += rows[i].bytes;
        total.launches += rows[i].launches;
    }
    if (!title || total.seconds == 0)
        return;
    qsort(rows, (size_t)count, sizeof *rows, slowest_first);
    const bool wide = !terminal_is_narrower(stderr, 75);
    fprintf(stderr, "\nprofile of %s", title);
    if (bandwidth > 0)
        fprintf(stderr, "%c(the device reads %.1f GB/s)", wide ? ' ' : '\n', bandwidth * 1e-9);
    fprintf(stderr, "\n%-20s %9s %6s%s %7s%s\n", "op", "ms", "time", wide ? "  launches       MiB" : "",
            "GB/s", wide && bandwidth > 0 ? " bandwidth" : "");
    for (int i = 0; i < count; i++)
        print_row(&rows[i], total.seconds, bandwidth, wide);
    print_row(&total, total.seconds, bandwidth, wide);
}
