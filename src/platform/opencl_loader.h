/* Finds the OpenCL library. wyrm never links it: on Android each phone needs its own way in. */
#ifndef PLATFORM_OPENCL_LOADER_H
#define PLATFORM_OPENCL_LOADER_H

#include "base/error.h"

/* A handle for dlsym, the same on every call and never closed, since drivers do not survive unloading. The
 * error says why there is none. */
wyrm_status opencl_library_open(void **library, wyrm_error *err);

#endif
