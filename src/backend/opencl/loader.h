/* Finds the OpenCL library. wyrm never links it: on Android each phone needs its own way in. */
#ifndef BACKEND_OPENCL_LOADER_H
#define BACKEND_OPENCL_LOADER_H

#include "base/error.h"

#ifndef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 300
#endif
#include <CL/cl_icd.h>

typedef struct opencl_library opencl_library;

/* The library is the same on every call and never closed, since drivers do not survive unloading. With
 * `need_gpu`, one that is known to have no device of GPU type is not even loaded. The error says why there
 * is none. */
wyrm_status opencl_library_open(bool need_gpu, const opencl_library **library, wyrm_error *err);

/* A core function, or NULL if the driver lacks it. A driver opened as an ICD has no symbols, only a table,
 * so pass both the name and OPENCL_SLOT(name). */
void *opencl_library_function(const opencl_library *library, const char *name, size_t slot);
#define OPENCL_SLOT(name) (offsetof(cl_icd_dispatch, name) / sizeof(void *))

#endif
