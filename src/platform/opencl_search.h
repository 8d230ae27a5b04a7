/* Finds the route to this system's OpenCL driver, and remembers it until the system changes. */
#ifndef PLATFORM_OPENCL_SEARCH_H
#define PLATFORM_OPENCL_SEARCH_H

#include "platform/opencl_routes.h"

typedef struct opencl_search {
    route_probe probes[MAX_ROUTES]; /* as tried, ending with the first that reached a GPU */
    int count;
    const route_probe *best; /* the one that got furthest, or else that best explains the failure */
} opencl_search;

/* Tries the routes now, whatever is remembered, and remembers the outcome. */
void opencl_search_now(opencl_search *search);

typedef struct route_choice {
    const route *route;
    route_reach reach;
    bool faulty;    /* short of a GPU where one was to be expected: on a phone, or behind a broken driver */
    wyrm_error why; /* there is no GPU */
} route_choice;

/* From memory if possible. */
void opencl_search_choose(route_choice *choice);

/* Appends one line that changes whenever the driver may have. */
void opencl_fingerprint(strbuf *print);
/* Whether a line that ends with an earlier fingerprint shows other firmware, or a driver's file that has
 * since changed. wyrm's release, the environment and drivers that were added make no difference. */
bool driver_differs_from(const char *line);

void opencl_search_forget(void);

#endif
