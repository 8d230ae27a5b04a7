/* The known ways to an OpenCL driver. A failed one spoils the next, so each is first tried in a child. */
#ifndef PLATFORM_OPENCL_ROUTES_H
#define PLATFORM_OPENCL_ROUTES_H

#include "platform/android.h"
#include "platform/child.h"
#include "platform/opencl_loader.h"
#include "platform/restart.h"

typedef enum route_entry {
    ENTRY_LOADER,       /* libOpenCL.so alone */
    ENTRY_DRIVER_FIRST, /* libOpenCL_adreno.so and its InitOpenCLDriver, and only then libOpenCL.so */
    ENTRY_ICD,          /* libOpenCL_adreno.so alone, through its table of functions */
} route_entry;

typedef struct route {
    const char *name;
    vendor_way way;
    route_entry entry;
    library_path path; /* PATH_CLEAN is the given one, unless that is harmful */
} route;

enum { MAX_ROUTES = 11 };

/* This system's routes, the most reliable first, for index 0, 1, ...; then NULL. */
const route *route_at(int index);
const route *route_named(const char *name);

/* The library path that a process must have been started with to take the route. */
library_path route_path(const route *r);

struct opencl_library {
    void *handle;
    void *icd_platforms; /* for an ICD: its clIcdGetPlatformIDsKHR, */
    void *const *table;  /* its table, and how many slots of that its version promises */
    size_t slots;
};

/* Takes the route in this process. */
wyrm_status route_open(const route *r, opencl_library *library, wyrm_error *err);

typedef enum route_reach { REACH_NOTHING, REACH_OTHER_DEVICE, REACH_GPU } route_reach;

typedef struct route_probe {
    const route *route;
    child_end end;
    route_reach reach;
    char device[128], version[128], driver[256], platform[128];
    char error[sizeof(wyrm_error){0}.message]; /* unless it reached a GPU */
} route_probe;

/* Takes the route in a child process. */
void route_try(const route *r, route_probe *probe);

/* The child's part, for a process that route_try has restarted with the route's name as its errand. */
_Noreturn void route_answer(const char *name);

#endif
