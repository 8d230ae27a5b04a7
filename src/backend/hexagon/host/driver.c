/* The NPU before its driver is loaded: whether there is one, and its records. A record's first line is its
 * format and the identity. */
#include "backend/hexagon/host/fastrpc.h"
#include "backend/hexagon/host/npu.h"
#include "backend/hexagon/protocol.h"
#include "backend/standing.h"
#include "base/hash.h"
#include "platform/android.h"
#include "platform/restart.h"
#include "platform/system.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FORMAT "wyrm npu 1 "
#define RECORD_STANDING "npu-standing" /* "verified TIER" or "fault CAUSE" */

enum { FILE_BYTES = sizeof FORMAT + IDENTITY_BYTES + RECORD_BYTES };

bool npu_is_built(void) {
    return hexagon_library_size > 0;
}

wyrm_status npu_present(wyrm_error *why) {
    if (!android_present() || !vendor_file_may_exist(NPU_DRIVER))
        return FAIL(why, WYRM_ERR_DEVICE, "this system has no " NPU_DRIVER ", so no Hexagon NPU");
    if (!npu_is_built())
        return FAIL(
            why, WYRM_ERR_DEVICE,
            "this build has no NPU library: it needs clang and lld 19 or later with the Hexagon target");
    if (restart_current_path() >= PATH_VENDOR)
        return FAIL(why, WYRM_ERR_DEVICE,
                    "this phone's GPU and NPU cannot share a process; ask for it with --device npu");
    return WYRM_OK;
}

void npu_identity(char identity[IDENTITY_BYTES]) {
    char path[PATH_BYTES];
    struct stat driver = {0};
    if (system_path(path, VENDOR_FOLDER "/" NPU_DRIVER))
        stat(path, &driver);
    snprintf(identity, IDENTITY_BYTES, "npu %s %016" PRIx64 " %s %s %lld", wyrm_version(),
             hash_bytes(HASH_START, hexagon_library, hexagon_library_size),
             android_property("ro.build.fingerprint").text,
             android_property("ro.vendor.build.fingerprint").text, (long long)driver.st_size);
}

/* Returns the length of the file that would hold `text`. */
static size_t compose(char file[FILE_BYTES], const char *text) {
    char identity[IDENTITY_BYTES];
    npu_identity(identity);
    return (size_t)snprintf(file, FILE_BYTES, FORMAT "%s\n%.*s", identity, RECORD_BYTES - 1, text);
}

void npu_record_read(const char *name, char text[RECORD_BYTES]) {
    char path[PATH_BYTES], heading[FILE_BYTES], file[FILE_BYTES];
    *text = '\0';
    const int fd = standing_record_path(path, name, false) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return;
    const ssize_t size = read(fd, file, sizeof file), start = (ssize_t)compose(heading, "");
    close(fd);
    if (size > start && memcmp(file, heading, (size_t)start) == 0)
        snprintf(text, RECORD_BYTES, "%.*s", (int)(size - start), file + start);
}

void npu_record_write(const char *name, const char *text) {
    char path[PATH_BYTES], file[FILE_BYTES];
    /* On a full disk the old record must still go. */
    if (standing_record_path(path, name, text != NULL) &&
        (!text || file_replace(path, file, compose(file, text), NULL) != WYRM_OK))
        unlink(path);
}

void npu_record_fault(const char *cause) {
    wyrm_error line;
    error_set(&line, WYRM_ERR_DEVICE, "fault %s", cause);
    if (npu_current_standing(NULL) == STANDING_GOOD)
        npu_record_write(RECORD_STANDING, line.message);
}

void npu_forget(void) {
    npu_record_write(RECORD_STANDING, NULL);
    npu_record_write(RECORD_SELF_TEST, NULL);
}

const char *npu_best_tier(uint32_t features) {
    return features & FEATURE_HMX ? "hmx" : features & FEATURE_QFLOAT ? "qfloat" : "integer";
}

void npu_device_identity(const npu_self_test *test, char *identity, size_t size) {
    char firmware[IDENTITY_BYTES];
    npu_identity(firmware);
    snprintf(identity, size, "%s %s %" PRIx32, firmware, npu_best_tier(test->features), test->features);
}

void npu_judge(bool verified) {
    npu_self_test test;
    char line[32];
    verified = verified && npu_test(&test, NULL) == WYRM_OK;
    if (verified)
        snprintf(line, sizeof line, "verified %s", npu_best_tier(test.features));
    npu_record_write(RECORD_STANDING, verified ? line : NULL);
}

standing npu_current_standing(wyrm_error *why) {
    if (npu_present(why) != WYRM_OK)
        return STANDING_ABSENT;
    char text[RECORD_BYTES];
    npu_record_read(RECORD_STANDING, text);
    if (strncmp(text, "verified ", 9) == 0)
        return STANDING_GOOD;
    if (strncmp(text, "fault ", 6) == 0) {
        error_set(why, WYRM_ERR_DEVICE,
                  "the NPU failed in an earlier run (%s); 'wyrm verify --device npu' gives it another try",
                  text + 6);
        return STANDING_FAULTED;
    }
    error_set(why, WYRM_ERR_DEVICE,
              "the NPU has not passed 'wyrm verify --device npu' or 'wyrm tune' on this firmware");
    return STANDING_UNVERIFIED;
}

static void fingerprint(strbuf *line) {
    npu_self_test test;
    char identity[sizeof(device){0}.identity];
    npu_test(&test, NULL);
    npu_device_identity(&test, identity, sizeof identity);
    strbuf_puts(line, identity);
}

static void describe_files(strbuf *line) {
    char path[PATH_BYTES];
    if (system_path(path, VENDOR_FOLDER "/" NPU_DRIVER))
        standing_describe_file(line, path);
}

/* If the restart fails, the driver may load all the same. */
static bool prepare(bool automatic) {
    if (npu_current_standing(NULL) < (automatic ? STANDING_GOOD : STANDING_FAULTED))
        return false;
    strbuf harmful = {0};
    library_path_folders(true, &harmful);
    if (harmful.len > 0 && restart_allowed() && restart_current_path() == PATH_GIVEN)
        restart_with(PATH_CLEAN, NULL, NULL);
    strbuf_free(&harmful);
    return true;
}

static wyrm_status first_check(const wyrm_engine_options *options, wyrm_error *err) {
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
                                   .look = npu_current_standing,
                                   .fingerprint = fingerprint,
                                   .describe_files = describe_files,
                                   .prepare = prepare,
                                   .probe = first_check,
                                   .judge = npu_judge,
                                   .self_test = self_test};
