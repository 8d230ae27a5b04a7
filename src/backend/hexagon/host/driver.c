/* The NPU before its driver is loaded. */
#include "backend/backend.h"
#include "backend/hexagon/host/npu.h"
#include "platform/restart.h"

static standing look(wyrm_error *why) {
    return npu_present(why) == WYRM_OK ? npu_current_standing(why) : STANDING_ABSENT;
}

static void fingerprint(strbuf *line) {
    npu_self_test test;
    char identity[sizeof(device){0}.identity];
    npu_test(&test, NULL);
    npu_device_identity(&test, identity, sizeof identity);
    strbuf_puts(line, identity);
}

/* If the restart fails, the driver may load all the same. */
static bool prepare(bool automatic) {
    if (look(NULL) < (automatic ? STANDING_GOOD : STANDING_FAULTED))
        return false;
    strbuf harmful = {0};
    library_path_folders(true, &harmful);
    if (harmful.len > 0 && restart_allowed() && restart_current_path() == PATH_GIVEN)
        restart_with(PATH_CLEAN, NULL, NULL);
    strbuf_free(&harmful);
    return true;
}

static wyrm_status probe(const wyrm_engine_options *options, wyrm_error *err) {
    (void)options;
    return npu_test(&(npu_self_test){0}, err);
}

static bool self_test(bool afresh, line_fn *tell, void *user, wyrm_error *why) {
    if (afresh && npu_present(NULL) == WYRM_OK)
        npu_forget();
    npu_self_test test;
    const bool works = npu_test(&test, why) == WYRM_OK;
    for (const struct npu_step *s = test.steps; s < test.steps + test.n_steps; s++) {
        wyrm_error line;
        error_set(&line, WYRM_OK, "self-test, %s: %s", s->name, *s->error ? s->error : "passed");
        tell(user, line.message);
    }
    return works || test.opens;
}

const backend_driver npu_driver = {.title = "NPU",
                                   .revocations = "npu-revoked",
                                   .offloads = true,
                                   .look = look,
                                   .fingerprint = fingerprint,
                                   .prepare = prepare,
                                   .probe = probe,
                                   .judge = npu_judge,
                                   .self_test = self_test};
