/* Every object of PoCL's points at one table, so rewriting that table needs no wrappers round objects. */
#include "forward.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

cl_icd_dispatch forwarded;
static cl_icd_dispatch pocl;
static cl_platform_id the_platform;

cl_int forward_answer(const void *answer, size_t size, size_t room, void *value, size_t *size_out) {
    if (value && room < size)
        return CL_INVALID_VALUE;
    if (value)
        memcpy(value, answer, size);
    if (size_out)
        *size_out = size;
    return CL_SUCCESS;
}

static const char *setting(const char *variable, const char *usual) {
    return getenv(variable) ? getenv(variable) : usual;
}

static cl_int platform_info(cl_platform_id platform, cl_platform_info name, size_t room, void *value,
                            size_t *size_out) {
    const char *text = name == CL_PLATFORM_NAME     ? "QUALCOMM Snapdragon(TM)"
                       : name == CL_PLATFORM_VENDOR ? "QUALCOMM"
                                                    : NULL;
    return text ? forward_answer(text, strlen(text) + 1, room, value, size_out)
                : pocl.clGetPlatformInfo(platform, name, room, value, size_out);
}

static cl_int device_info(cl_device_id device, cl_device_info name, size_t room, void *value,
                          size_t *size_out) {
    const char *text;
    switch (name) {
    case CL_DEVICE_TYPE:
        return forward_answer(&(cl_device_type){CL_DEVICE_TYPE_GPU}, sizeof(cl_device_type), room, value,
                              size_out);
    case CL_DEVICE_VENDOR_ID:
        return forward_answer(&(cl_uint){0x5143}, sizeof(cl_uint), room, value, size_out);
    case CL_DEVICE_VENDOR:
        text = "QUALCOMM";
        break;
    case CL_DEVICE_NAME:
        text = setting("SIM_DEVICE_NAME", "QUALCOMM Adreno(TM) 750");
        break;
    case CL_DEVICE_VERSION:
        text = setting("SIM_DEVICE_VERSION", "OpenCL 3.0 Adreno(TM) 750");
        break;
    case CL_DRIVER_VERSION:
        text = setting("SIM_DRIVER_VERSION", "OpenCL 3.0 QUALCOMM build: 0762.36.1 Compiler E031.45.02.26");
        break;
    default:
        return pocl.clGetDeviceInfo(device, name, room, value, size_out);
    }
    return forward_answer(text, strlen(text) + 1, room, value, size_out);
}

static cl_int device_ids(cl_platform_id platform, cl_device_type type, cl_uint room, cl_device_id *devices,
                         cl_uint *count) {
    if (!(type & (CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_DEFAULT)))
        return CL_DEVICE_NOT_FOUND;
    return pocl.clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, room, devices, count);
}

static void take_over_pocl(void) {
    void *library = dlopen("libpocl.so.2", RTLD_NOW | RTLD_LOCAL);
    void *(*extension)(const char *) = library ? dlsym(library, "clGetExtensionFunctionAddress") : NULL;
    __typeof__(clGetPlatformIDs) *platforms = extension ? extension("clIcdGetPlatformIDsKHR") : NULL;
    if (!platforms || platforms(1, &the_platform, NULL) != CL_SUCCESS)
        return;
    cl_icd_dispatch *table = *(cl_icd_dispatch **)the_platform;
    const size_t lead = (uintptr_t)table % (size_t)sysconf(_SC_PAGESIZE);
    mprotect((char *)table - lead, lead + sizeof *table, PROT_READ | PROT_WRITE);
    pocl = *table;
    table->clGetPlatformInfo = platform_info;
    table->clGetDeviceInfo = device_info;
    table->clGetDeviceIDs = device_ids;
    forwarded = *table;
    stand_in_install(table);
}

static cl_int platform_ids(cl_uint room, cl_platform_id *platforms, cl_uint *count) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const bool found = stand_in_has_platform() && pthread_once(&once, take_over_pocl) == 0 && the_platform;
    if (count)
        *count = found;
    if (found && platforms && room > 0)
        platforms[0] = the_platform;
    return found ? CL_SUCCESS : CL_PLATFORM_NOT_FOUND_KHR;
}

static cl_int current_platform_info(cl_platform_id platform, cl_platform_info name, size_t room, void *value,
                                    size_t *size_out) {
    return (*(cl_icd_dispatch **)platform)->clGetPlatformInfo(platform, name, room, value, size_out);
}

/* All that an ICD has to export. */
__attribute__((visibility("default"))) void *clGetExtensionFunctionAddress(const char *name) {
    if (strcmp(name, "clIcdGetPlatformIDsKHR") == 0)
        return platform_ids;
    return strcmp(name, "clGetPlatformInfo") == 0 ? current_platform_info : NULL;
}
