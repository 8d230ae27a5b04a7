#include "platform/opencl_loader.h"

#include <dlfcn.h>

wyrm_status opencl_library_open(void **library, wyrm_error *err) {
    *library = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!*library)
        return FAIL(err, WYRM_ERR_DEVICE, "no OpenCL library (%s); install your GPU's OpenCL driver",
                    dlerror());
    return WYRM_OK;
}
