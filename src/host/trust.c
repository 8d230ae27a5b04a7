/* Each kind of verdict has a file of lines "wyrm VERSION SUBJECT". If it cannot be written, checks only run
 * again. */
#include "host/trust.h"

#include "backend/check/check.h"
#include "backend/cpu/probe.h"
#include "base/file.h"
#include "host/devices.h"
#include "platform/opencl_search.h"

#include <fcntl.h>
#include <unistd.h>

/* The case needs kernels built, so it gets this many times a first contact's limit. */
enum { PATIENCE = 4, RECORD_LIMIT = 1 << 20 };

#define PASSED "passed"
#define SURVIVED "survived"

static bool on_retrial;

static bool record_path(char *path, const char *verdict, bool create) {
    char folder[PATH_BYTES];
    return home_folder(HOME_STATE, "devices", folder, NULL) == WYRM_OK &&
           (!create || folder_create(folder, NULL) == WYRM_OK) &&
           path_format(path, NULL, "%s/%s", folder, verdict) == WYRM_OK;
}

/* Returns whether the verdict was there already. Without an `identity` it is on the system's OpenCL driver,
 * which is known without loading it. */
static bool look_up(const char *verdict, const char *identity, bool add) {
    char path[PATH_BYTES];
    strbuf line = {0}, record = {0};
    strbuf_printf(&line, "wyrm %s ", wyrm_version());
    if (identity)
        strbuf_printf(&line, "%s\n", identity);
    else
        opencl_fingerprint(&line);
    const bool usable = !line.failed && record_path(path, verdict, add);
    if (usable && file_read(path, RECORD_LIMIT, &record, NULL) != WYRM_OK)
        strbuf_free(&record);
    const bool found = usable && strstr(strbuf_view(&record).ptr, line.data);
    if (usable && add && !found) {
        strbuf_puts(&record, line.data);
        if (!record.failed)
            file_replace(path, record.data, record.len, NULL);
    }
    strbuf_free(&line);
    strbuf_free(&record);
    return found;
}

wyrm_status trust_device(device *dev, wyrm_error *err) {
    if (look_up(PASSED, dev->identity, false))
        return WYRM_OK;
    TRY(check_device(dev, &(check_options){.seed = 1, .filter = "head capped"}, err));
    look_up(PASSED, dev->identity, true);
    return WYRM_OK;
}

/* What begins the child's line. */
enum { SHORT_OF_MEMORY = 'm', UNSOUND = 'u' };

typedef struct rehearsal {
    const backend *gpu;
    const wyrm_engine_options *options;
    wyrm_error failure;
} rehearsal;

static void rehearse_in_child(void *user) {
    const rehearsal *r = user;
    wyrm_set_log(NULL, NULL);
    device *dev;
    wyrm_error err;
    if (r->gpu->open(r->options, &dev, &err) != WYRM_OK || trust_device(dev, &err) != WYRM_OK)
        child_send("%c%s", err.status == WYRM_ERR_MEMORY ? SHORT_OF_MEMORY : UNSOUND, err.message);
}

static void receive_failure(void *user, char *line, bool sent) {
    if (sent)
        error_set(&((rehearsal *)user)->failure,
                  line[0] == SHORT_OF_MEMORY ? WYRM_ERR_MEMORY : WYRM_ERR_DEVICE, "%s", line + 1);
}

wyrm_status trust_gpu(const backend *gpu, const wyrm_engine_options *options, wyrm_error *err) {
    const gpu_prospect prospect = opencl_gpu_prospect(err);
    if (prospect < GPU_FOUND)
        return WYRM_ERR_DEVICE;
    if (prospect == GPU_LOADED || look_up(SURVIVED, NULL, false))
        return WYRM_OK;
    rehearsal r = {gpu, options, {0}};
    const child_job job = {rehearse_in_child, receive_failure, &r, PATIENCE * child_driver_seconds()};
    wyrm_error end;
    if (child_run(&job, &end) != CHILD_FINISHED)
        return FAIL(err, WYRM_ERR_DEVICE, "the GPU's first check %s; see 'wyrm verify'", end.message);
    if (r.failure.status != WYRM_OK)
        return FAIL(err, r.failure.status, "%s", r.failure.message);
    look_up(SURVIVED, NULL, true);
    return WYRM_OK;
}

static void forget(const char *verdict) {
    char path[PATH_BYTES];
    if (record_path(path, verdict, false))
        unlink(path);
}

void trust_begin_retrial(void) {
    on_retrial = true;
}

/* Its lines end with the system's fingerprint, which names the firmware and the driver's files. */
static const char *revocations_of(const backend *b) {
    return b == &backend_npu ? "npu-revoked" : "revoked";
}

void trust_judge(const backend *b, bool correct) {
    if (!backend_offloads(b))
        return;
    const char *name = revocations_of(b);
    if (correct) {
        forget(name);
        return;
    }
    look_up(name, NULL, true);
    char path[PATH_BYTES];
    if (look_up(name, NULL, false) || !record_path(path, name, false))
        return;
    /* A disk that is too full for the line can usually still hold an empty file. */
    const int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd >= 0)
        close(fd);
}

bool trust_revoked(const backend *b, wyrm_error *why) {
    char path[PATH_BYTES];
    if (!backend_offloads(b) || !record_path(path, revocations_of(b), false) || access(path, F_OK) != 0)
        return false;
    /* Unlike the other verdicts, this one must hold when in doubt. */
    strbuf record = {0};
    bool revoked = file_read(path, RECORD_LIMIT, &record, NULL) != WYRM_OK || record.len == 0;
    for (char *rest = record.data, *line; !revoked && (line = strsep(&rest, "\n"));)
        revoked = *line && !driver_differs_from(line);
    strbuf_free(&record);
    if (revoked)
        error_set(why, WYRM_ERR_DEVICE,
                  "the %s gave wrong results in 'wyrm verify' with a model; run that again to give it "
                  "another try",
                  backend_title(b));
    return revoked;
}

wyrm_status trust_standing(const backend *b, wyrm_error *err) {
    return !on_retrial && trust_revoked(b, err) ? WYRM_ERR_DEVICE : WYRM_OK;
}

void trust_forget_passes(void) {
    forget(PASSED);
    forget(SURVIVED);
    forget(TIER_PASSES);
    forget(VARIANT_VERDICTS);
}
