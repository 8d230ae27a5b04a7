/* The OpenCL driver before it is loaded. */
#include "backend/opencl/loader.h"
#include "backend/opencl/routes.h"
#include "backend/standing.h"
#include "platform/child.h"

/* The first case needs kernels built, so it gets this many times a first contact's limit. */
enum { PATIENCE = 4 };

static standing look(wyrm_error *why) {
    const gpu_prospect prospect = opencl_gpu_prospect(why);
    return prospect == GPU_NONE           ? STANDING_ABSENT
           : prospect == GPU_OUT_OF_REACH ? STANDING_UNREACHABLE
                                          : STANDING_GOOD;
}

static bool prepare(bool automatic) {
    (void)automatic;
    opencl_library_prepare();
    return true;
}

static wyrm_status open_and_prove(const void *options, wyrm_error *err) {
    device *dev;
    TRY(backend_gpu.open(options, &dev, err));
    return standing_prove(dev, err);
}

/* Without a GPU, opening says so or takes another kind of device. A driver that is loaded does not work in a
 * fork, and has been tried already. */
static wyrm_status probe(const wyrm_engine_options *options, wyrm_error *err) {
    if (opencl_gpu_prospect(NULL) != GPU_FOUND)
        return WYRM_OK;
    strbuf print = {0};
    opencl_fingerprint(&print);
    const char *subject = print.failed ? "" : print.data;
    wyrm_status status = WYRM_OK;
    if (!standing_has_passed(PASS_SURVIVED, subject)) {
        wyrm_error why;
        if (child_try(open_and_prove, options, PATIENCE * child_driver_seconds(), &why) != CHILD_FINISHED)
            status = FAIL(err, WYRM_ERR_DEVICE, "the GPU's first check %s; see 'wyrm verify'", why.message);
        else if (why.status != WYRM_OK)
            status = FAIL(err, why.status, "%s", why.message);
        else
            standing_note_pass(PASS_SURVIVED, subject);
    }
    strbuf_free(&print);
    return status;
}

static void forget(void) {
    if (restart_current_path() == PATH_GIVEN) /* otherwise the search has just been made */
        opencl_search_forget();
}

const backend_driver opencl_driver = {.title = "GPU",
                                      .revocations = "revoked",
                                      .offloads = true,
                                      .few_row_kernels = true,
                                      .tunes_each_shape = true,
                                      .look = look,
                                      .fingerprint = opencl_fingerprint,
                                      .prepare = prepare,
                                      .probe = probe,
                                      .forget = forget};
