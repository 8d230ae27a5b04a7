/* The vendor's libOpenCL.so. dlsym finds the other cl* functions in the host's ICD loader, which this library
 * depends on, and those pass each call to the table of the object that it names.
 *
 * Traits: needs-init finds no platform until InitOpenCLDriver has succeeded; icd-only never finds one; and
 * no-copy finds none from outside the vendor's folders. */
#include "forward.h"
#include "sim.h"

#include <dlfcn.h>

__attribute__((constructor)) static void start(void) {
    sim_loader_is_open = true;
}

static bool is_a_copy(void) {
    Dl_info self;
    return dladdr((void *)start, &self) && !strstr(self.dli_fname, "/vendor/lib64/");
}

cl_int clGetPlatformIDs(cl_uint num_entries, cl_platform_id *platforms, cl_uint *num_platforms) {
    void *driver = sim_open_as_vendor("libOpenCL_adreno.so", RTLD_NOW);
    if (!driver || sim_trait("icd-only") || (sim_trait("needs-init") && !sim_driver_is_initialised) ||
        (sim_trait("no-copy") && is_a_copy()))
        return CL_PLATFORM_NOT_FOUND_KHR;
    void *(*extension)(const char *) = dlsym(driver, "clGetExtensionFunctionAddress");
    __typeof__(clGetPlatformIDs) *driver_platforms = extension("clIcdGetPlatformIDsKHR");
    return driver_platforms(num_entries, platforms, num_platforms);
}
