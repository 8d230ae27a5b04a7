/* Runs one step of a case with the given kernels and nothing more, for a simulator on which every launch is
 * dear. Any warning is a failure, since it means that another variant stood in. */
#include "backend/check/fixture.h"

#include <stdio.h>
#include <stdlib.h>

static void count_warning(void *user, wyrm_log_level level, const char *line) {
    if (level == WYRM_LOG_WARNING)
        *(int *)user += fprintf(stderr, "%s\n", line) > 0;
}

static wyrm_status run_case(device *dev, device *ref, char **words, wyrm_error *err) {
    const check_options options = {.seed = 1, .filter = words[0]};
    const int batches[] = {atoi(words[2]), 0};
    fixture f;
    for (int i = 0; fixture_build(&f, i, &options); i++) {
        if (f.plan.n_ops == 0)
            continue;
        f.batches = batches;
        f.history[0] = f.history[1]; /* the first step belongs to the first sequence */
        check_outcome outcome = {.name = f.name, .variant = words[1]};
        const wyrm_status status =
            f.out_of_memory ? FAIL_MEMORY(err) : fixture_try(&f, dev, ref, &outcome, err);
        printf("%s with %s: %.2f s\n", f.name, words[1], outcome.seconds);
        arena_free(&f.memory);
        return status;
    }
    return FAIL(err, WYRM_ERR_ARGUMENT, "there is no such case");
}

int main(int argc, char **argv) {
    if (argc < 4 || argc % 3 != 1) {
        fputs("usage: check_once CASE KERNELS ROWS [CASE KERNELS ROWS]...\n", stderr);
        return 2;
    }
    static const wyrm_engine_options options;
    int failures = 0;
    wyrm_error err;
    device *dev, *ref;
    wyrm_set_log(count_warning, &failures);
    if (backend_opencl.open(&options, &dev, &err) != WYRM_OK ||
        backend_ref.open(&options, &ref, &err) != WYRM_OK) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    puts(dev->name);
    for (int i = 1; i < argc; i += 3)
        if (run_case(dev, ref, argv + i, &err) != WYRM_OK)
            failures += fprintf(stderr, "%s with %s: %s\n", argv[i], argv[i + 1], err.message) > 0;
    backend_ref.close(ref);
    backend_opencl.close(dev);
    return failures > 0;
}
