#include "backend/check/fixture.h"

typedef struct tally {
    int runs, failures, skips;
    int shortages; /* failures for want of memory, which say nothing about the device */
    wyrm_error first_failure, last_skip;
} tally;

static void run_case(const fixture *f, const char *variant, device *dev, device *ref,
                     const check_options *options, tally *t) {
    check_outcome outcome = {.name = f->name, .variant = variant};
    wyrm_error err;
    const wyrm_status status =
        f->out_of_memory ? FAIL_MEMORY(&err) : fixture_try(f, dev, ref, &outcome, &err);
    t->runs++;
    if (status == WYRM_ERR_UNSUPPORTED) {
        outcome.skipped = err.message;
        t->skips++;
        t->last_skip = err;
    } else if (status != WYRM_OK) {
        outcome.failure = err.message;
        outcome.wrong = status == WYRM_ERR_DEVICE;
        t->shortages += status == WYRM_ERR_MEMORY;
        if (t->failures++ == 0)
            error_set(&t->first_failure, status, "'%s' with %s kernels: %s", f->name,
                      variant ? variant : "the default", err.message);
    }
    if (options->report)
        options->report(options->user, &outcome);
}

static bool serves(const device *dev, const char *variant, const plan *p) {
    for (int i = 0; i < p->n_ops; i++)
        if (!dev->backend->variant_serves || dev->backend->variant_serves(dev, variant, &p->ops[i]))
            return true;
    return false;
}

static void run_variants(const fixture *f, device *dev, device *ref, const check_options *options, tally *t) {
    const int runs_before = t->runs;
    const char *variant;
    for (int i = 0; (variant = dev->backend->variant(dev, i)); i++) {
        const bool wanted =
            options->variant ? strcmp(variant, options->variant) == 0 : options->every_variant;
        if (wanted && serves(dev, variant, &f->plan))
            run_case(f, variant, dev, ref, options, t);
    }
    if (!options->variant && t->runs == runs_before)
        run_case(f, NULL, dev, ref, options, t);
}

wyrm_status check_device(device *dev, const check_options *options, wyrm_error *err) {
    static const wyrm_engine_options ref_options;
    device *ref;
    TRY(backend_ref.open(&ref_options, &ref, err));
    tally t = {0};
    fixture f;
    for (int i = 0; fixture_build(&f, i, options); i++) {
        if (f.plan.n_ops > 0)
            run_variants(&f, dev, ref, options, &t);
        arena_free(&f.memory);
    }
    backend_ref.close(ref);
    if (t.runs == 0)
        return FAIL(err, WYRM_ERR_ARGUMENT, "no check matches that case and variant on %s", dev->name);
    if (t.skips == t.runs)
        return FAIL(err, WYRM_ERR_UNSUPPORTED, "%s declines every check that matches: %s", dev->name,
                    t.last_skip.message);
    if (t.failures > 0 && t.failures == t.shortages)
        return FAIL(err, WYRM_ERR_MEMORY, "%s could not be checked, at %s", dev->name,
                    t.first_failure.message);
    if (t.failures > 0)
        return FAIL(err, WYRM_ERR_DEVICE, "%s failed %d of %d checks, first %s", dev->name, t.failures,
                    t.runs, t.first_failure.message);
    return WYRM_OK;
}
