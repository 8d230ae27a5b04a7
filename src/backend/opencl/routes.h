/* The known ways to an OpenCL driver. A failed one spoils the next, so each is first tried in a child. */
#ifndef BACKEND_OPENCL_ROUTES_H
#define BACKEND_OPENCL_ROUTES_H

#include "backend/opencl/loader.h"
#include "platform/android.h"
#include "platform/child.h"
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

/* The first GPU, or else the first device of any kind. It needs only the functions that list them. */
wyrm_status opencl_find_device(const cl_icd_dispatch *cl, cl_platform_id *platform, cl_device_id *device,
                               route_reach *reach, wyrm_error *err);

typedef struct route_attempt {
    const route *route;
    child_end end;
    route_reach reach;
    char device[128], version[128], driver[256], platform[128];
    char error[sizeof(wyrm_error){0}.message]; /* unless it reached a GPU */
} route_attempt;

/* Takes the route in a child process. */
void route_try(const route *r, route_attempt *attempt);

/* The child's part, for a process that route_try has restarted with the route's name as its task. */
_Noreturn void route_answer(const char *name);

/* search.c finds the route to this system's driver, and remembers it until the system changes. */
typedef struct opencl_search {
    route_attempt attempts[MAX_ROUTES]; /* as tried, ending with the first that reached a GPU */
    int count;
    const route_attempt *best; /* the one that got furthest, or else that best explains the failure */
} opencl_search;

typedef struct route_choice {
    const route *route;
    route_reach reach;
    bool faulty;    /* short of a GPU where one was to be expected: on a phone, or behind a broken driver */
    wyrm_error why; /* there is no GPU */
} route_choice;

/* Tries the routes now, whatever is remembered, and remembers the outcome. */
void opencl_search_now(opencl_search *search, route_choice *choice);
/* From memory if possible. */
void opencl_search_choose(route_choice *choice);

/* Appends one line that changes whenever the driver may have. */
void opencl_fingerprint(strbuf *print);

void opencl_search_forget(void);

#endif
