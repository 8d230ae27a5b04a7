#include "backend/opencl/loader.h"

#include "backend/opencl/routes.h"
#include "base/log.h"

#include <pthread.h>

/* A process makes one attempt, since a failed one leaves libraries behind that spoil the next. */
static struct {
    pthread_mutex_t lock;
    route_choice choice;
    bool opened;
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

gpu_prospect opencl_gpu_prospect(wyrm_error *why) {
    const route_choice *choice = lock_choice();
    gpu_prospect prospect = loader.opened ? GPU_LOADED : GPU_FOUND;
    if (choice->reach != REACH_GPU) {
        prospect = choice->faulty ? GPU_OUT_OF_REACH : GPU_NONE;
        error_set(why, WYRM_ERR_DEVICE, "%s", choice->why.message);
    }
    pthread_mutex_unlock(&loader.lock);
    return prospect;
}

void opencl_library_prepare(void) {
    if (!android_present() || restart_current_path() != PATH_GIVEN)
        return;
    route_choice *choice = lock_choice();
    if (choice->reach != REACH_NOTHING && route_path(choice->route) != PATH_GIVEN) {
        wyrm_error err;
        restart_with(route_path(choice->route), NULL, &err);
        give_up(choice, &err);
    }
    pthread_mutex_unlock(&loader.lock);
}
