/* The check runs in a child process, since a core may lack an instruction that the system says it has. Only
 * passes are remembered, so a failure by chance costs one run its speed. */
#include "backend/cpu/probe.h"

#include "backend/check/check.h"
#include "backend/cpu/kernels.h"
#include "backend/opencl/ledger.h"
#include "base/hash.h"
#include "base/log.h"
#include "platform/child.h"
#include "platform/cores.h"

#include <pthread.h>
#include <stdio.h>

#define PASSED "passed"
#define REVOKED "revoked"

/* What begins the child's line. */
enum { SHORT_OF_MEMORY = 'm', UNSOUND = 'u' };

typedef struct tier_check {
    wyrm_engine_options options; /* one thread on one core, and the tier */
    wyrm_error failure;
} tier_check;

static wyrm_status check_tier(const wyrm_engine_options *options, wyrm_error *err) {
    device *dev;
    TRY(backend_cpu.open(options, &dev, err));
    const check_options checks = {.seed = 1, .filter = "tier", .variant = options->kernels};
    const wyrm_status status = check_device(dev, &checks, err);
    backend_cpu.close(dev);
    return status;
}

static void check_in_child(void *user) {
    wyrm_set_log(NULL, NULL);
    wyrm_error err;
    if (check_tier(&((tier_check *)user)->options, &err) != WYRM_OK)
        child_send("%c%s", err.status == WYRM_ERR_MEMORY ? SHORT_OF_MEMORY : UNSOUND, err.message);
}

static void receive_failure(void *user, char *line, bool sent) {
    if (sent)
        error_set(&((tier_check *)user)->failure,
                  line[0] == SHORT_OF_MEMORY ? WYRM_ERR_MEMORY : WYRM_ERR_DEVICE, "%s", line + 1);
}

static wyrm_status check_on_core(const char *tier, int core_index, wyrm_error *err) {
    tier_check c = {.options = {.threads = 1, .cpu_mask = 1ULL << core_index, .kernels = tier}};
    wyrm_error end;
    switch (child_run(&(child_job){check_in_child, receive_failure, &c, 4 * child_driver_seconds()}, &end)) {
    case CHILD_FINISHED:
        return c.failure.status == WYRM_OK ? WYRM_OK : FAIL(err, c.failure.status, "%s", c.failure.message);
    case CHILD_NOT_STARTED:
        return check_tier(&c.options, err);
    case CHILD_DIED:
    case CHILD_HUNG:
        break;
    }
    return FAIL(err, WYRM_ERR_DEVICE, "their first check %s", end.message);
}

/* These outlast each call, so that a disk that cannot keep a pass costs one check for each process. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ledger passes = {.name = TIER_PASSES}, revocations = {.name = "cpu-revoked"};

/* A revocation outlasts releases; a pass holds for one release and compiler. */
static uint64_t tier_key(const char *tier) {
    return hash_text(HASH_START, tier);
}

static uint64_t pass_key(const char *tier, uint32_t midr) {
    return hash_bytes(hash_text(hash_text(tier_key(tier), wyrm_version()), __VERSION__), &midr, sizeof midr);
}

static wyrm_status prove_tier(const char *tier, wyrm_error *err) {
    if (strcmp(ledger_get(&revocations, tier_key(tier)), REVOKED) == 0)
        return FAIL(err, WYRM_ERR_DEVICE, "they gave wrong results in 'wyrm verify'");
    core_layout chip;
    cores_read(&chip);
    const uint64_t allowed = cores_allowed() ? cores_allowed() : 1;
    for (int i = 0; i < MAX_CORES; i++) {
        const uint64_t key = pass_key(tier, chip.cores[i].midr);
        if (!(allowed >> i & 1) || strcmp(ledger_get(&passes, key), PASSED) == 0)
            continue;
        TRY(check_on_core(tier, i, err));
        ledger_put(&passes, key, PASSED, NULL);
    }
    return WYRM_OK;
}

static const char *chosen_tier(const char *wishes) {
    cpu_kernels k;
    kernels_choose(wishes, &k);
    return k.name;
}

const char *cpu_fastest_tier(void) {
    return chosen_tier(NULL);
}

static int index_of(const char *tier) {
    int index = 0;
    while (strcmp(kernels_tier_name(index), tier) != 0)
        index++;
    return index;
}

static wyrm_status find_sound_tier(const char *wishes, wyrm_error *err) {
    const char *fastest = chosen_tier(wishes), *tier = fastest;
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

wyrm_status cpu_probe(const wyrm_engine_options *options, wyrm_error *err) {
    pthread_mutex_lock(&lock);
    const wyrm_status status = find_sound_tier(options->kernels, err);
    pthread_mutex_unlock(&lock);
    return status;
}

void cpu_judge_tier(const char *tier, bool correct) {
    pthread_mutex_lock(&lock);
    if (!correct || *ledger_get(&revocations, tier_key(tier)))
        ledger_put(&revocations, tier_key(tier), correct ? PASSED : REVOKED, NULL);
    pthread_mutex_unlock(&lock);
}
