#include "platform/opencl_loader.h"

#include <dlfcn.h>

wyrm_status opencl_library_open(bool need_gpu, const opencl_library **library, wyrm_error *err) {
    (void)need_gpu;
    *library = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!*library)
        return FAIL(err, WYRM_ERR_DEVICE, "no OpenCL library (%s); install your GPU's OpenCL driver",
                    dlerror());
    return WYRM_OK;
}

void *opencl_library_function(const opencl_library *library, const char *name, size_t slot) {
    (void)slot;
    return dlsym((void *)library, name);
}
