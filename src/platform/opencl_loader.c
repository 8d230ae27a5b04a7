#include "platform/opencl_loader.h"

#include "base/log.h"
#include "platform/opencl_search.h"

#include <pthread.h>

/* A process makes one attempt, since a failed one leaves libraries behind that spoil the next. */
static struct {
    pthread_mutex_t lock;
    const route *route;
    route_reach reach;
    bool opened;
    opencl_library library;
    wyrm_error why; /* it reaches no further */
} loader = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void find_route(void) {
    if (!loader.route)
        loader.reach = opencl_search_route(&loader.route, &loader.why);
}

static void open_route(void) {
    const route *r = loader.route;
    wyrm_error err;
    if (route_path(r) != restart_current_path()) {
        error_set(&err, WYRM_ERR_DEVICE, "it needs a restart, which wyrm_prepare_device has not made");
    } else if (route_open(r, &loader.library, &err) == WYRM_OK) {
        LOG_DEBUG("OpenCL was loaded by the route %s", r->name);
        if (r->path >= PATH_VENDOR)
            LOG_INFO("this GPU needs " VENDOR_FOLDER " on the library path, so the NPU is unavailable");
        loader.opened = true;
        return;
    } else {
        opencl_search_forget();
    }
    loader.reach = REACH_NOTHING;
    error_set(&loader.why, WYRM_ERR_DEVICE, "the OpenCL route %s failed (%s); run 'wyrm doctor'", r->name,
              err.message);
}

wyrm_status opencl_library_open(bool need_gpu, const opencl_library **library, wyrm_error *err) {
    const route_reach needed = need_gpu ? REACH_GPU : REACH_OTHER_DEVICE;
    pthread_mutex_lock(&loader.lock);
    find_route();
    if (loader.reach >= needed && !loader.opened)
        open_route();
    *library = &loader.library;
    const wyrm_status status =
        loader.reach >= needed ? WYRM_OK : FAIL(err, WYRM_ERR_DEVICE, "%s", loader.why.message);
    pthread_mutex_unlock(&loader.lock);
    return status;
}

void opencl_library_prepare(void) {
    if (!android_present() || restart_current_path() != PATH_GIVEN)
        return;
    pthread_mutex_lock(&loader.lock);
    find_route();
    if (loader.reach != REACH_NOTHING && route_path(loader.route) != PATH_GIVEN) {
        restart_with(route_path(loader.route), NULL, &loader.why);
        error_prefix(&loader.why, "the OpenCL route %s", loader.route->name);
        loader.reach = REACH_NOTHING;
    }
    pthread_mutex_unlock(&loader.lock);
}
