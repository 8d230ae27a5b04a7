#include "backend/backends.h"
#include "base/error.h"
#include "base/util.h"
#include "wyrm/device.h"

#include <stdio.h>

const char *wyrm_device_id(int index) {
    static const char *const ids[] = {"cpu", "gpu", "opencl", "npu", "ref"};
    return index >= 0 && index < (int)COUNT_OF(ids) ? ids[index] : NULL;
}

wyrm_status wyrm_device_probe(const char *id, wyrm_device_info *info, wyrm_error *err) {
    const backend *b = backend_by_name(id);
    if (!b)
        return FAIL(err, WYRM_ERR_DEVICE, "this build has no device '%s'", id);
    const wyrm_engine_options options = wyrm_engine_defaults();
    device *dev;
    TRY(b->open(&options, &dev, err));
    snprintf(info->name, sizeof info->name, "%s", dev->name);
    info->memory = dev->memory;
    b->close(dev);
    return WYRM_OK;
}
