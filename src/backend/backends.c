#include "backend/backends.h"

#include "base/util.h"

#include <strings.h>

static const struct {
    const char *name;
    const backend *backend;
} names[] = {
    {"cpu", &backend_cpu},       {"none", &backend_cpu},      {"ref", &backend_ref}, {"gpu", &backend_gpu},
    {"GPUOpenCL", &backend_gpu}, {"opencl", &backend_opencl}, {"npu", &backend_npu}, {"HTP0", &backend_npu},
};

const backend *backend_by_name(const char *name) {
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcasecmp(name, names[i].name) == 0)
            return names[i].backend;
    return NULL;
}
