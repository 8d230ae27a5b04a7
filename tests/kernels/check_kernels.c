/* Checks and times every kernel variant of a device against `ref`. It needs no outside library, so that it
 * can be built for another processor and run under an emulator. */
#include "backend/backends.h"
#include "backend/check/check.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static const char usage[] =
    "usage: check_kernels DEVICE [--seed N] [--case TEXT] [--variant NAME | --default] [--real]\n"
    "                     [--threads N] [--no-repack] [--list] [--quiet] [--verbose]\n";

typedef struct counts {
    int passed, failed, skipped;
    bool quiet, verbose;
} counts;

static void report(void *user, const check_outcome *outcome) {
    counts *c = user;
    if (outcome->skipped) {
        c->skipped++;
        printf("skip %-24s %s\n", outcome->name, outcome->skipped);
        return;
    }
    ++*(outcome->failure ? &c->failed : &c->passed);
    if (outcome->failure || !c->quiet)
        printf("%-4s %-24s %-20s %4.0f%% of tolerance %9.2f ms  %s\n", outcome->failure ? "FAIL" : "ok",
               outcome->name, outcome->variant ? outcome->variant : "default", 100 * outcome->error,
               1e3 * outcome->seconds, outcome->failure ? outcome->failure : "");
    fflush(stdout);
}

static void show_warning(void *user, wyrm_log_level level, const char *line) {
    if (level == WYRM_LOG_WARNING || ((const counts *)user)->verbose)
        fprintf(stderr, "%s\n", line);
}

int main(int argc, char **argv) {
    counts c = {0};
    wyrm_engine_options engine = {.poll = 50};
    check_options options = {.seed = 1, .every_variant = true, .report = report, .user = &c};
    bool list = false;
    const backend *chosen = argc > 1 ? backend_by_name(argv[1]) : NULL;
    for (int i = 2; i < argc; i++) {
        const str flag = str_of(argv[i]);
        if (str_is(flag, "--seed") && argv[i + 1])
            options.seed = strtoull(argv[++i], NULL, 10);
        else if (str_is(flag, "--case") && argv[i + 1])
            options.filter = argv[++i];
        else if (str_is(flag, "--variant") && argv[i + 1])
            options.variant = argv[++i];
        else if (str_is(flag, "--threads") && argv[i + 1])
            engine.threads = engine.threads_batch = atoi(argv[++i]);
        else if (str_is(flag, "--default"))
            options.every_variant = false;
        else if (str_is(flag, "--real"))
            options.real_shapes = true;
        else if (str_is(flag, "--no-repack"))
            engine.no_repack = true;
        else if (str_is(flag, "--list"))
            list = true;
        else if (str_is(flag, "--quiet"))
            c.quiet = true;
        else if (str_is(flag, "--verbose"))
            c.verbose = true;
        else
            chosen = NULL;
    }
    if (!chosen) {
        fputs(usage, stderr);
        return 2;
    }

    wyrm_set_log(show_warning, &c);
    wyrm_error err;
    device *dev;
    if (chosen->open(&engine, &dev, &err) != WYRM_OK) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    wyrm_status status = WYRM_OK;
    if (list) {
        for (int i = 0; chosen->variant(dev, i); i++)
            puts(chosen->variant(dev, i));
    } else {
        printf("%s, seed %" PRIu64 "\n", dev->name, options.seed);
        status = check_device(dev, &options, &err);
        printf("%d passed, %d failed", c.passed, c.failed);
        if (c.skipped)
            printf(", %d skipped", c.skipped);
        putchar('\n');
    }
    if (status != WYRM_OK)
        fprintf(stderr, "%s\n", err.message);
    chosen->close(dev);
    return status != WYRM_OK;
}
