/* Hands a decode step's launches to the driver once, where it can record and replay them. */
#include "backend/opencl/program.h"

#include "base/log.h"

#include <stdlib.h>

/* The device starts on one recording while the host submits the next, and the display gets its turn. */
enum { LAUNCHES_IN_A_RECORDING = 32 };

#define NO_SLOT SIZE_MAX

/* Drivers offer these through the platform, as symbols, or both. */
static bool find_function(const gpu_device *dev, const char *name, void *field) {
    __typeof__(clGetExtensionFunctionAddressForPlatform) *ask =
        opencl_library_function(dev->library, "clGetExtensionFunctionAddressForPlatform",
                                OPENCL_SLOT(clGetExtensionFunctionAddressForPlatform));
    void *function = ask ? ask(dev->platform, name) : NULL;
    if (!function)
        function = opencl_library_function(dev->library, name, NO_SLOT);
    memcpy(field, (const void *)&function, sizeof function);
    return function != NULL;
}

void gpu_recorder_open(gpu_device *dev) {
    gpu_recorder *r = &dev->recorder;
    if (!gpu_has_extension(dev, "cl_qcom_recordable_queues") || dev->options->profile ||
        variant_wish_of(dev->options->kernels, RECORDED_QUEUES) == VARIANT_BANNED ||
        !find_function(dev, "clNewRecordingQCOM", (void *)&r->begin) ||
        !find_function(dev, "clEndRecordingQCOM", (void *)&r->end) ||
        !find_function(dev, "clReleaseRecordingQCOM", (void *)&r->release) ||
        !find_function(dev, "clEnqueueRecordingQCOM", (void *)&r->replay))
        return;
    cl_uint most = 0;
    dev->cl.clGetDeviceInfo(dev->id, QCOM_RECORDING_MAX_SIZE, sizeof most, &most, NULL);
    r->most_launches = most > 0 ? MIN(most, LAUNCHES_IN_A_RECORDING) : LAUNCHES_IN_A_RECORDING;
    r->queue = dev->cl.clCreateCommandQueue(dev->context, dev->id, QCOM_QUEUE_RECORDABLE, NULL);
}

void gpu_list_forget_recordings(gpu_program *prog, gpu_list *list) {
    while (list->n_recordings > 0 && !prog->dev->hung)
        prog->dev->recorder.release(list->recordings[--list->n_recordings]);
    free((void *)list->recordings);
    list->recordings = NULL;
}

static cl_int add_recording(gpu_program *prog, gpu_list *list, size_t first) {
    const gpu_recorder *r = &prog->dev->recorder;
    /* The largest grid that one row can need serves every position. */
    const gpu_view view = {.rows = 1, .runs = 1, .pages = prog->limits.pages_per_sequence};
    cl_int code = CL_SUCCESS;
    qcom_recording recording = r->begin(r->queue, &code);
    if (!recording)
        return code == CL_SUCCESS ? CL_INVALID_OPERATION : code;
    list->recordings[list->n_recordings++] = recording;
    for (size_t i = first; i < MIN(first + r->most_launches, list->count) && code == CL_SUCCESS; i++)
        code = gpu_launch_enqueue(prog, r->queue, &list->launches[i], view, &list->recorded_launches);
    const cl_int ended = r->end(recording);
    return code == CL_SUCCESS ? ended : code;
}

wyrm_status gpu_list_make_recordings(gpu_program *prog, gpu_list *list, wyrm_error *err) {
    const size_t most = prog->dev->recorder.most_launches;
    gpu_list_forget_recordings(prog, list);
    list->recorded_launches = 0;
    if (!(list->recordings = (qcom_recording *)calloc(list->count / most + 1, sizeof(qcom_recording))))
        return FAIL_MEMORY(err);
    cl_int code = CL_SUCCESS;
    for (size_t first = 0; first < list->count && code == CL_SUCCESS; first += most)
        code = add_recording(prog, list, first);
    if (code != CL_SUCCESS)
        gpu_list_forget_recordings(prog, list);
    return gpu_status(prog->dev, code, "record a step", err);
}

static bool has_its_caches(const gpu_program *prog, const gpu_list *list) {
    for (size_t i = 0; i < list->count; i++)
        if (list->launches[i].cache >= 0 && !prog->caches[list->launches[i].cache])
            return false;
    return true;
}

void gpu_prepare_replay(gpu_program *prog) {
    for (int side = 0; side < N_SIDES && prog->dev->recorder.trusted; side++) {
        gpu_list *list = &prog->lists[side][BATCH_ONE];
        wyrm_error why;
        if (list->count > 0 && list->n_recordings == 0 && has_its_caches(prog, list) &&
            gpu_list_make_recordings(prog, list, &why) != WYRM_OK)
            LOG_DEBUG("launching kernels one by one: %s", why.message);
    }
}

wyrm_status gpu_list_replay(gpu_program *prog, const gpu_list *list, wyrm_error *err) {
    const gpu_device *dev = prog->dev;
    for (size_t i = 0; i < list->n_recordings; i++) {
        const cl_int code = dev->recorder.replay(dev->queue, list->recordings[i], 0, NULL, 0, NULL, 0, NULL,
                                                 0, NULL, 0, NULL, NULL);
        TRY(gpu_status(dev, code == CL_SUCCESS ? dev->cl.clFlush(dev->queue) : code, "replay a step", err));
    }
    prog->base.launches += list->recorded_launches;
    return WYRM_OK;
}
