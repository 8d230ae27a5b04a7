/* A tier computes for users only after it has matched `ref` on each kind of core. The check runs in a child
 * process, since a core may lack an instruction that the system says it has. Only passes are remembered, so a
 * failure by chance costs one run its speed. */
#include "backend/check/check.h"
#include "backend/cpu/kernels.h"
#include "backend/standing.h"
#include "base/log.h"
#include "platform/child.h"
#include "platform/cores.h"

#include <stdio.h>

enum { PATIENCE = 4, NAME_BYTES = 32, MOST_TIERS = 8 };

static wyrm_status check_tier(const void *user, wyrm_error *err) {
    const wyrm_engine_options *options = user;
    device *dev;
    TRY(backend_cpu.open(options, &dev, err));
    const check_options checks = {.seed = 1, .filter = "tier", .variant = options->kernels};
    const wyrm_status status = check_device(dev, &checks, err);
    backend_cpu.close(dev);
    return status;
}

static wyrm_status check_on_core(const char *tier, int core_index, wyrm_error *err) {
    const wyrm_engine_options options = {.threads = 1, .cpu_mask = 1ULL << core_index, .kernels = tier};
    const child_end end = child_try(check_tier, &options, PATIENCE * child_driver_seconds(), err);
    if (end == CHILD_NOT_STARTED)
        return check_tier(&options, err);
    if (end != CHILD_FINISHED) {
        const wyrm_error how = *err;
        error_set(err, WYRM_ERR_DEVICE, "their first check %s", how.message);
    }
    return err->status;
}

static const char *revocations_of(const char *tier, char name[NAME_BYTES]) {
    snprintf(name, NAME_BYTES, "%s-revoked", tier);
    return name;
}

static int index_of(const char *tier) {
    int index = 0;
    while (strcmp(kernels_tier_name(index), tier) != 0)
        index++;
    return index;
}

static wyrm_status prove_tier(const char *tier, wyrm_error *err) {
    if (standing_is_revoked(&cpu_driver, revocations_of(tier, (char[NAME_BYTES]){0})))
        return FAIL(err, WYRM_ERR_DEVICE, "they gave wrong results in 'wyrm verify'");
    /* So that a disk that cannot keep a pass costs one check for each process. */
    static _Atomic uint64_t proved_cores[MOST_TIERS];
    const uint64_t allowed = cores_allowed() | !cores_allowed();
    uint64_t left = allowed & ~proved_cores[index_of(tier)];
    core_layout chip;
    if (left)
        cores_read(&chip);
    while (left) {
        const int first = __builtin_ctzll(left);
        char subject[256];
        snprintf(subject, sizeof subject, "cpu %s %08x %.200s", tier, chip.cores[first].midr, __VERSION__);
        if (!standing_has_passed(PASS_MATCHED, subject)) {
            TRY(check_on_core(tier, first, err));
            standing_note_pass(PASS_MATCHED, subject);
        }
        for (int i = 0; i < MAX_CORES; i++)
            left &= ~((uint64_t)(chip.cores[i].midr == chip.cores[first].midr) << i);
    }
    proved_cores[index_of(tier)] |= allowed;
    return WYRM_OK;
}

static const char *chosen_tier(const char *wishes) {
    cpu_kernels k;
    kernels_choose(wishes, &k);
    return k.name;
}

static wyrm_status probe(const wyrm_engine_options *options, wyrm_error *err) {
    const char *wishes = options->kernels, *fastest = chosen_tier(wishes), *tier = fastest;
    wyrm_error first = {0}, why;
    for (wyrm_status status; (status = prove_tier(tier, &why)) != WYRM_OK;) {
        if (status != WYRM_ERR_DEVICE)
            return FAIL(err, status, "%s", why.message);
        if (index_of(tier) == 0 || variant_wish_of(wishes, tier) == VARIANT_FORCED)
            return FAIL(err, status, "the CPU's %s kernels are not used: %s; see 'wyrm verify --device cpu'",
                        tier, why.message);
        first = tier == fastest ? why : first;
        kernels_withdraw_tier(index_of(tier));
        tier = chosen_tier(wishes);
    }
    if (tier != fastest)
        LOG_WARNING(
            "using the CPU's slower %s kernels, not %s: %s; please run 'wyrm doctor --report FILE.tar.gz'",
            tier, fastest, first.message);
    return WYRM_OK;
}

static void judge_tier(const char *tier, bool correct) {
    standing_revoke(&cpu_driver, revocations_of(tier, (char[NAME_BYTES]){0}), !correct);
}

const backend_driver cpu_driver = {
    .title = "CPU", .threaded = true, .batch_invariant = true, .probe = probe, .judge_variant = judge_tier};
