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

/* The route to use, from memory if possible, and how far it reaches. Short of a GPU, `err` says why. */
route_reach opencl_search_route(const route **r, wyrm_error *err);

void opencl_search_forget(void);

#endif
