#include "host/devices.h"

#include "backend/hexagon/host/npu.h"
#include "base/log.h"
#include "base/util.h"
#include "host/trust.h"
#include "platform/opencl_loader.h"

/* What device_try_ahead found, since the disk keeps only a pass, and not that if it is full. */
static bool gpu_was_tried;
static wyrm_error gpu_failure, npu_failure;

static void add_setback(setbacks *list, const backend *b, bool alarming, const wyrm_error *why) {
    for (int i = 0; list && i < list->count; i++)
        if (list->items[i].backend == b)
            return;
    if (list && list->count < MAX_DEVICES)
        list->items[list->count++] = (struct setback){b, alarming ? WYRM_LOG_WARNING : WYRM_LOG_INFO, *why};
}

void setbacks_add(setbacks *list, const backend *b, const wyrm_error *why) {
    add_setback(list, b, why->status != WYRM_ERR_UNSUPPORTED, why);
}

void setbacks_log(setbacks *list, const backend *used) {
    for (const struct setback *s = list->items; s < list->items + list->count; s++) {
        if (s->backend == &backend_gpu && used == &backend_cpu)
            log_line(s->level, "using the CPU: %s", s->why.message);
        else if (s->backend != used)
            log_line(s->level, "not using the %s: %s", backend_title(s->backend), s->why.message);
    }
    list->count = 0;
}

static bool npu_is_candidate(setbacks *left_out) {
    wyrm_error why;
    const npu_standing standing = npu_current_standing(&why);
    if (standing != NPU_VERIFIED && npu_present(NULL) == WYRM_OK)
        add_setback(left_out, &backend_npu, standing == NPU_FAULTED, &why);
    return standing == NPU_VERIFIED;
}

static bool gpu_is_candidate(setbacks *left_out) {
    wyrm_error why;
    const gpu_prospect prospect = opencl_gpu_prospect(&why);
    const bool usable = prospect >= GPU_FOUND && !trust_revoked(&backend_gpu, &why);
    if (!usable)
        add_setback(left_out, &backend_gpu, prospect != GPU_NONE, &why);
    return usable;
}

int devices_for_auto(const backend *candidates[MAX_DEVICES + 1], setbacks *left_out) {
    int count = 0;
    if (npu_is_candidate(left_out))
        candidates[count++] = &backend_npu;
    if (gpu_is_candidate(left_out))
        candidates[count++] = &backend_gpu;
    candidates[count++] = &backend_cpu;
    candidates[count] = NULL;
    return count;
}

void device_try_ahead(const backend *b, const wyrm_engine_options *options) {
    wyrm_error why;
    if (b->probe) {
        b->probe(options, NULL);
    } else if (b == &backend_gpu || (b == &backend_opencl && opencl_gpu_prospect(NULL) >= GPU_FOUND)) {
        gpu_was_tried = true;
        gpu_failure = trust_gpu(b, options, &why) == WYRM_OK ? (wyrm_error){0} : why;
    } else if (b == &backend_npu) {
        npu_failure = npu_test(&(npu_self_test){0}, &why) == WYRM_OK ? (wyrm_error){0} : why;
    }
}

wyrm_status device_open_trusted(const backend *b, const wyrm_engine_options *options, device **dev,
                                wyrm_error *err) {
    *dev = NULL;
    TRY(trust_standing(b, err));
    if (b->probe)
        TRY(b->probe(options, err));
    const bool is_gpu = b == &backend_gpu || (b == &backend_opencl && opencl_gpu_prospect(NULL) >= GPU_FOUND);
    const wyrm_error *earlier = is_gpu ? &gpu_failure : b == &backend_npu ? &npu_failure : NULL;
    if (earlier && earlier->status != WYRM_OK)
        return FAIL(err, earlier->status, "%s", earlier->message);
    if (is_gpu && !gpu_was_tried)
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

int first_offloaded_layer(const description *model, const wyrm_engine_options *options) {
    const int end = model->n_layers + 1;
    int first = options->gpu_layers < 0 ? 0 : MAX(0, end - options->gpu_layers);
    for (int i = first; i < MIN(options->mapped_expert_layers, model->n_layers); i++)
        if (model->layers[i].experts.count)
            first = i + 1;
    return plan_next_cut(model, first);
}

int device_step_rows(const device *dev, double row_work, int rows) {
    if (dev->step_work <= 0 || row_work * rows <= dev->step_work)
        return rows;
    return MIN(rows, MAX(1, (int)(dev->step_work / row_work) / PAGE_TOKENS) * PAGE_TOKENS);
}

const char *backend_title(const backend *b) {
    return b == &backend_npu ? "NPU" : backend_offloads(b) ? "GPU" : "CPU";
}
