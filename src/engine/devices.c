#include "engine/devices.h"

#include "backend/hexagon/host/npu.h"
#include "base/log.h"
#include "base/util.h"
#include "engine/trust.h"
#include "platform/opencl_loader.h"

static bool npu_is_candidate(bool explain) {
    wyrm_error why;
    const npu_standing standing = npu_current_standing(&why);
    if (explain && standing != NPU_VERIFIED && npu_present(NULL) == WYRM_OK)
        log_line(standing == NPU_FAULTED ? WYRM_LOG_WARNING : WYRM_LOG_INFO, "not using the NPU: %s",
                 why.message);
    return standing == NPU_VERIFIED;
}

static bool gpu_is_candidate(bool explain) {
    wyrm_error why;
    const gpu_prospect prospect = opencl_gpu_prospect(&why);
    const bool usable = prospect >= GPU_FOUND && !trust_gpu_revoked(&why);
    if (explain && !usable)
        log_line(prospect == GPU_NONE ? WYRM_LOG_INFO : WYRM_LOG_WARNING, "not using the GPU: %s",
                 why.message);
    return usable;
}

int devices_for_auto(const backend *candidates[MAX_DEVICES + 1], bool explain) {
    int count = 0;
    if (npu_is_candidate(explain))
        candidates[count++] = &backend_npu;
    if (gpu_is_candidate(explain))
        candidates[count++] = &backend_gpu;
    candidates[count++] = &backend_cpu;
    candidates[count] = NULL;
    return count;
}

wyrm_status device_open_trusted(const backend *b, const wyrm_engine_options *options, device **dev,
                                wyrm_error *err) {
    *dev = NULL;
    if (b == &backend_gpu)
        TRY(trust_gpu(b, options, err));
    device *opened;
    TRY(b->open(options, &opened, err));
    const wyrm_status status = backend_offloads(b) && !opened->proved ? trust_device(opened, err) : WYRM_OK;
    if (status == WYRM_OK)
        *dev = opened;
    else
        b->close(opened);
    return status;
}

int device_step_rows(const device *dev, double row_work, int rows) {
    if (dev->step_work <= 0 || row_work * rows <= dev->step_work)
        return rows;
    return MIN(rows, MAX(1, (int)(dev->step_work / row_work) / PAGE_TOKENS) * PAGE_TOKENS);
}

const char *backend_title(const backend *b) {
    return b == &backend_npu ? "NPU" : backend_offloads(b) ? "GPU" : "CPU";
}
