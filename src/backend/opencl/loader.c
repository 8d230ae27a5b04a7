#include "backend/opencl/loader.h"

#include "backend/opencl/device.h"
#include "backend/opencl/routes.h"
#include "backend/standing.h"
#include "base/log.h"

#include <pthread.h>
#include <stdatomic.h>

/* The first case needs kernels built, so it gets this many times a first contact's limit. */
enum { PATIENCE = 4 };

/* A process makes one attempt, since a failed one leaves libraries behind that spoil the next. */
static struct {
    pthread_mutex_t lock;
    route_choice choice;
    atomic_bool opened;
    opencl_library library;
} loader = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Returns with the lock held. */
static route_choice *lock_choice(void) {
    pthread_mutex_lock(&loader.lock);
    if (!loader.choice.route)
        opencl_search_choose(&loader.choice);
    return &loader.choice;
}

static void give_up(route_choice *choice, const wyrm_error *cause) {
    choice->reach = REACH_NOTHING;
    choice->faulty = true;
    error_set(&choice->why, WYRM_ERR_DEVICE, "the OpenCL route %s failed (%s); run 'wyrm doctor'",
              choice->route->name, cause->message);
}

static void open_route(route_choice *choice) {
    const route *r = choice->route;
    wyrm_error err;
    if (route_path(r) != restart_current_path()) {
        error_set(&err, WYRM_ERR_DEVICE, "it needs a restart, which wyrm_prepare_device has not made");
        give_up(choice, &err);
    } else if (route_open(r, &loader.library, &err) != WYRM_OK) {
        opencl_search_forget();
        give_up(choice, &err);
    } else {
        LOG_DEBUG("OpenCL was loaded by the route %s", r->name);
        if (r->path >= PATH_VENDOR)
            LOG_INFO("this GPU needs " VENDOR_FOLDER " on the library path, so the NPU is unavailable");
        loader.opened = true;
    }
}

wyrm_status opencl_library_open(bool need_gpu, const opencl_library **library, wyrm_error *err) {
    const route_reach needed = need_gpu ? REACH_GPU : REACH_OTHER_DEVICE;
    route_choice *choice = lock_choice();
    if (choice->reach >= needed && !loader.opened)
        open_route(choice);
    *library = &loader.library;
    const wyrm_status status =
        choice->reach >= needed ? WYRM_OK : FAIL(err, WYRM_ERR_DEVICE, "%s", choice->why.message);
    pthread_mutex_unlock(&loader.lock);
    return status;
}

static standing look(wyrm_error *why) {
    const route_choice *choice = lock_choice();
    standing result = STANDING_GOOD;
    if (choice->reach != REACH_GPU) {
        result = choice->faulty ? STANDING_UNREACHABLE : STANDING_ABSENT;
        error_set(why, WYRM_ERR_DEVICE, "%s", choice->why.message);
    }
    pthread_mutex_unlock(&loader.lock);
    return result;
}

static bool prepare(bool automatic) {
    (void)automatic;
    if (!android_present() || restart_current_path() != PATH_GIVEN)
        return true;
    route_choice *choice = lock_choice();
    if (choice->reach != REACH_NOTHING && route_path(choice->route) != PATH_GIVEN) {
        wyrm_error err;
        restart_with(route_path(choice->route), NULL, &err);
        give_up(choice, &err);
    }
    pthread_mutex_unlock(&loader.lock);
    return true;
}

static wyrm_status open_and_prove(const void *options, wyrm_error *err) {
    device *dev;
    TRY(backend_gpu.open(options, &dev, err));
    gpu_device_of(dev)->unheard = true;
    return standing_prove(dev, err);
}

/* Without a GPU, opening says so or takes another kind of device. A driver that is loaded does not work in a
 * fork, and has been tried already. */
static wyrm_status first_check(const wyrm_engine_options *options, wyrm_error *err) {
    if (look(NULL) != STANDING_GOOD || loader.opened)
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
                                      .describe_files = opencl_fingerprint,
                                      .prepare = prepare,
                                      .probe = first_check,
                                      .forget = forget};
