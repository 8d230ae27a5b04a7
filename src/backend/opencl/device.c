#include "backend/opencl/device.h"

#include "backend/opencl/routes.h"
#include "base/memory.h"
#include "base/util.h"
#include "platform/marker.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { LEAST_LANES = 256, LEAST_LOCAL_BYTES = 32768, GO_BETWEEN_BYTES = 8 << 20 };

#define FUNCTION(name) {#name, OPENCL_SLOT(name)}

/* All are in OpenCL 1.2. */
static const struct {
    const char *name;
    size_t slot;
} functions[] = {
    FUNCTION(clGetPlatformIDs),
    FUNCTION(clGetPlatformInfo),
    FUNCTION(clGetDeviceIDs),
    FUNCTION(clGetDeviceInfo),
    FUNCTION(clCreateContext),
    FUNCTION(clReleaseContext),
    FUNCTION(clCreateCommandQueue),
    FUNCTION(clReleaseCommandQueue),
    FUNCTION(clCreateBuffer),
    FUNCTION(clCreateImage),
    FUNCTION(clReleaseMemObject),
    FUNCTION(clCreateProgramWithSource),
    FUNCTION(clCreateProgramWithBinary),
    FUNCTION(clBuildProgram),
    FUNCTION(clGetProgramInfo),
    FUNCTION(clGetProgramBuildInfo),
    FUNCTION(clReleaseProgram),
    FUNCTION(clCreateKernel),
    FUNCTION(clSetKernelArg),
    FUNCTION(clGetKernelWorkGroupInfo),
    FUNCTION(clReleaseKernel),
    FUNCTION(clEnqueueNDRangeKernel),
    FUNCTION(clEnqueueReadBuffer),
    FUNCTION(clEnqueueWriteBuffer),
    FUNCTION(clEnqueueCopyBuffer),
    FUNCTION(clEnqueueFillBuffer),
    FUNCTION(clEnqueueMapBuffer),
    FUNCTION(clEnqueueUnmapMemObject),
    FUNCTION(clGetEventProfilingInfo),
    FUNCTION(clReleaseEvent),
    FUNCTION(clFlush),
    FUNCTION(clFinish),
};

static wyrm_status find_functions(gpu_device *dev, wyrm_error *err) {
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        void *function = opencl_library_function(dev->library, functions[i].name, functions[i].slot);
        if (!function)
            return FAIL(err, WYRM_ERR_DEVICE, "the OpenCL driver lacks %s; update it, or use --device cpu",
                        functions[i].name);
        memcpy((char *)&dev->cl + functions[i].slot * sizeof function, (const void *)&function,
               sizeof function);
    }
    return WYRM_OK;
}

/* Zero if the driver does not say. The host is little-endian, so this serves numbers of any size. */
static uint64_t device_number(const gpu_device *dev, cl_device_info name, size_t size) {
    uint64_t value = 0;
    return dev->cl.clGetDeviceInfo(dev->id, name, size, &value, NULL) == CL_SUCCESS ? value : 0;
}

/* Empty if the driver does not say; NULL without memory. */
static char *device_text(const gpu_device *dev, cl_device_info name) {
    size_t size = 0;
    if (dev->cl.clGetDeviceInfo(dev->id, name, 0, NULL, &size) != CL_SUCCESS)
        size = 0;
    char *text = calloc(size + 1, 1);
    if (text && size > 0 && dev->cl.clGetDeviceInfo(dev->id, name, size, text, NULL) != CL_SUCCESS)
        text[0] = '\0';
    if (text)
        mask_controls(text);
    return text;
}

/* A laptop's X1 is built on the 740, and its X2 on the 840. */
static int adreno_model(const char *name) {
    const char *model = name + strcspn(name, "0123456789X");
    return strncmp(model, "X1", 2) == 0   ? 740
           : strncmp(model, "X2", 2) == 0 ? 840
                                          : (int)MIN(strtoul(model, NULL, 10), 9999);
}

static wyrm_status identify(gpu_device *dev, wyrm_error *err) {
    char *name = device_text(dev, CL_DEVICE_NAME);
    char *version = device_text(dev, CL_DEVICE_VERSION);
    char *driver = device_text(dev, CL_DRIVER_VERSION);
    dev->extensions = device_text(dev, CL_DEVICE_EXTENSIONS);
    const bool ok = name && version && driver && dev->extensions;
    if (ok) {
        /* Older Adrenos have their model number only in the version, and some have none anywhere. */
        const char *adreno = strstr(version, "Adreno");
        if (adreno || strstr(name, "Adreno") || strstr(driver, "QUALCOMM"))
            dev->family = GPU_ADRENO;
        else if (gpu_has_extension(dev, "cl_nv_device_attribute_query"))
            dev->family = GPU_NVIDIA;
        snprintf(dev->base.name, sizeof dev->base.name, "%s", adreno ? adreno : name);
        dev->model = dev->family == GPU_ADRENO ? adreno_model(dev->base.name) : 0;
        snprintf(dev->base.identity, sizeof dev->base.identity, "%s; %s; %s", name, version, driver);
    }
    free(name);
    free(version);
    free(driver);
    return ok ? WYRM_OK : FAIL_MEMORY(err);
}

static int best_dot(const gpu_device *dev) {
    if (gpu_has_extension(dev, "cl_qcom_dot_product8"))
        return DOT_QCOM;
    if (dev->family == GPU_NVIDIA)
        return dev->capability >= 61 ? DOT_PTX : DOT_PLAIN;
    return gpu_has_extension(dev, "cl_khr_integer_dot_product") ? DOT_KHR : DOT_PLAIN;
}

static wyrm_status read_limits(gpu_device *dev, wyrm_error *err) {
    dev->base.memory = device_number(dev, CL_DEVICE_GLOBAL_MEM_SIZE, sizeof(cl_ulong));
    dev->base.shares_host_memory = device_number(dev, CL_DEVICE_HOST_UNIFIED_MEMORY, sizeof(cl_bool));
    dev->compute_units = (int)MAX(1, device_number(dev, CL_DEVICE_MAX_COMPUTE_UNITS, sizeof(cl_uint)));
    /* Kernels index with 32 bits. */
    dev->max_buffer = MIN(device_number(dev, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof(cl_ulong)), INT32_MAX);
    dev->local_bytes = device_number(dev, CL_DEVICE_LOCAL_MEM_SIZE, sizeof(cl_ulong));
    /* Under a second at the 0.75 T a second that llama.cpp reaches on an Adreno 830. */
    dev->base.step_work = dev->family == GPU_ADRENO ? 0.7e12 : 0;
    if (device_number(dev, CL_DEVICE_IMAGE_SUPPORT, sizeof(cl_bool)))
        dev->image_texels =
            MIN(device_number(dev, CL_DEVICE_IMAGE_MAX_BUFFER_SIZE, sizeof(size_t)), INT32_MAX);
    if (dev->family == GPU_NVIDIA)
        dev->capability = device_number(dev, CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV, sizeof(cl_uint)) * 10 +
                          device_number(dev, CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV, sizeof(cl_uint));
    dev->dot = best_dot(dev);
    dev->specialise = device_number(dev, CL_DEVICE_LOCAL_MEM_TYPE, sizeof(cl_uint)) == CL_LOCAL;
    if (device_number(dev, CL_DEVICE_MAX_WORK_GROUP_SIZE, sizeof(size_t)) < LEAST_LANES ||
        dev->local_bytes < LEAST_LOCAL_BYTES)
        return FAIL(err, WYRM_ERR_DEVICE,
                    "%s lacks work-groups of %d lanes with %d KiB of local memory; use --device cpu",
                    dev->base.name, LEAST_LANES, LEAST_LOCAL_BYTES / 1024);
    return WYRM_OK;
}

/* An Adreno is asked to keep its clocks up between small submissions, and to let the display go first. */
static cl_context create_context(const gpu_device *dev, cl_int *code) {
    cl_context_properties properties[7] = {CL_CONTEXT_PLATFORM, (cl_context_properties)dev->platform};
    int count = 2;
    if (gpu_has_extension(dev, "cl_qcom_perf_hint")) {
        properties[count++] = QCOM_PERF_HINT;
        properties[count++] = QCOM_PERF_HIGH;
    }
    if (gpu_has_extension(dev, "cl_qcom_priority_hint")) {
        properties[count++] = QCOM_PRIORITY_HINT;
        properties[count++] = QCOM_PRIORITY_LOW;
    }
    cl_context context = dev->cl.clCreateContext(properties, 1, &dev->id, NULL, NULL, code);
    if (context || count == 2)
        return context;
    properties[2] = 0;
    return dev->cl.clCreateContext(properties, 1, &dev->id, NULL, NULL, code);
}

/* A process uses one OpenCL device, so its engines share one context. Each has its own queue and kernels. */
static struct {
    pthread_mutex_t lock;
    cl_context context;
    int users;
} shared = {.lock = PTHREAD_MUTEX_INITIALIZER};

static cl_int share_context(gpu_device *dev) {
    cl_int code = CL_SUCCESS;
    pthread_mutex_lock(&shared.lock);
    if (shared.users == 0)
        shared.context = create_context(dev, &code);
    dev->context = shared.context;
    shared.users += dev->context != NULL;
    pthread_mutex_unlock(&shared.lock);
    return code;
}

static void release_context(const gpu_device *dev) {
    pthread_mutex_lock(&shared.lock);
    if (--shared.users == 0)
        dev->cl.clReleaseContext(dev->context);
    pthread_mutex_unlock(&shared.lock);
}

static wyrm_status create_queue(gpu_device *dev, wyrm_error *err) {
    marker m;
    TRY(marker_begin(&m, dev->base.identity, "opening the device", err));
    cl_int code = share_context(dev);
    if (code == CL_SUCCESS)
        dev->queue = dev->cl.clCreateCommandQueue(
            dev->context, dev->id, dev->options->profile ? CL_QUEUE_PROFILING_ENABLE : 0, &code);
    if (code == CL_SUCCESS)
        gpu_recorder_open(dev);
    marker_end(&m, code == CL_SUCCESS);
    return gpu_status(dev, code, "open the device", err);
}

static wyrm_status set_up(gpu_device *dev, bool need_gpu, wyrm_error *err) {
    TRY(opencl_library_open(need_gpu, &dev->library, err));
    TRY(find_functions(dev, err));
    route_reach reach;
    if (opencl_find_device(&dev->cl, &dev->platform, &dev->id, &reach, NULL) != WYRM_OK ||
        (need_gpu && reach != REACH_GPU))
        return FAIL(err, WYRM_ERR_DEVICE, "no OpenCL %s was found; run 'wyrm doctor', or use --device cpu",
                    need_gpu ? "GPU" : "device");
    TRY(identify(dev, err));
    TRY(read_limits(dev, err));
    if (!(device_number(dev, CL_DEVICE_TYPE, sizeof(cl_device_type)) & CL_DEVICE_TYPE_CPU)) {
        if (!(dev->go_between = region_alloc(GO_BETWEEN_BYTES)))
            return FAIL_MEMORY(err);
        TRY(gpu_waiter_open(dev, err));
    }
    return create_queue(dev, err);
}

wyrm_status gpu_device_open(const backend *owner, bool need_gpu, const wyrm_engine_options *options,
                            device **dev, wyrm_error *err) {
    gpu_device *opened = calloc(1, sizeof *opened);
    if (!opened)
        return FAIL_MEMORY(err);
    opened->base.backend = owner;
    opened->options = options;
    opened->verdicts.name = VARIANT_VERDICTS;
    opened->winners.name = "tuned";
    const wyrm_status status = set_up(opened, need_gpu, err);
    if (status == WYRM_OK)
        *dev = &opened->base;
    else
        gpu_device_close(&opened->base);
    return status;
}

void gpu_device_close(device *base) {
    gpu_device *dev = gpu_device_of(base);
    gpu_waiter_close(dev);
    if (dev->hung)
        return;
    if (dev->go_between)
        region_free(dev->go_between, GO_BETWEEN_BYTES);
    gpu_binaries_free(dev);
    ledger_free(&dev->verdicts);
    ledger_free(&dev->winners);
    free(dev->tuned);
    if (dev->recorder.queue)
        dev->cl.clReleaseCommandQueue(dev->recorder.queue);
    if (dev->queue)
        dev->cl.clReleaseCommandQueue(dev->queue);
    if (dev->context)
        release_context(dev);
    free(dev->extensions);
    free(dev);
}

bool gpu_has_extension(const gpu_device *dev, const char *name) {
    const size_t length = strlen(name);
    for (const char *at = dev->extensions; (at = strstr(at, name)); at += length)
        if ((at == dev->extensions || at[-1] == ' ') && (at[length] == ' ' || at[length] == '\0'))
            return true;
    return false;
}

wyrm_status gpu_answers(const gpu_device *dev, wyrm_error *err) {
    if (dev->hung)
        return FAIL(err, WYRM_ERR_DEVICE,
                    "%s hung%s (no answer in %.4g s); use --device cpu, or allow more seconds in %s",
                    dev->base.name, dev->hung_compiling ? " while compiling a kernel" : "", dev->hung_seconds,
                    dev->hung_compiling ? COMPILE_LIMIT_VARIABLE : WAIT_LIMIT_VARIABLE);
    return WYRM_OK;
}

wyrm_status gpu_status(const gpu_device *dev, cl_int code, const char *what, wyrm_error *err) {
    TRY(gpu_answers(dev, err));
    if (code == CL_SUCCESS)
        return WYRM_OK;
    if (code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY)
        return FAIL(err, WYRM_ERR_MEMORY,
                    "%s has too little memory to %s; use a smaller model or context, or lower -ngl",
                    dev->base.name, what);
    return FAIL(err, WYRM_ERR_DEVICE,
                "%s could not %s (OpenCL error %d); run 'wyrm verify', or use --device cpu", dev->base.name,
                what, code);
}

wyrm_status gpu_buffer_create(gpu_device *dev, cl_mem_flags flags, size_t bytes, cl_mem *buffer,
                              wyrm_error *err) {
    if (bytes > dev->max_buffer)
        return FAIL(err, WYRM_ERR_MEMORY,
                    "a buffer of %.0f MiB is needed, and %s allows %.0f; use a smaller context or batch",
                    (double)bytes / MIB, dev->base.name, (double)dev->max_buffer / MIB);
    cl_int code;
    *buffer = dev->cl.clCreateBuffer(dev->context, flags, MAX(bytes, 16), NULL, &code);
    return gpu_status(dev, code, "make a buffer", err);
}

wyrm_status gpu_buffer_clear(gpu_device *dev, cl_mem buffer, size_t offset, size_t bytes, wyrm_error *err) {
    static const cl_uint zero;
    if (bytes == 0)
        return WYRM_OK;
    return gpu_status(
        dev,
        dev->cl.clEnqueueFillBuffer(dev->queue, buffer, &zero, sizeof zero, offset, bytes, 0, NULL, NULL),
        "clear a buffer", err);
}

/* Goes through memory of the device's own, since a call that hangs may end after the caller's is gone. */
static cl_int transfer(gpu_device *dev, gpu_call call) {
    if (!dev->go_between)
        return gpu_call_run(dev, &call);
    uint8_t *data = call.data;
    cl_int code = dev->hung ? CL_DEVICE_NOT_AVAILABLE : CL_SUCCESS;
    for (size_t done = 0; done < call.bytes && code == CL_SUCCESS; done += GO_BETWEEN_BYTES) {
        gpu_call part = call;
        part.offset += done;
        part.bytes = MIN(call.bytes - done, GO_BETWEEN_BYTES);
        part.data =
            call.kind == CALL_WRITE ? memcpy(dev->go_between, data + done, part.bytes) : dev->go_between;
        code = gpu_call_run(dev, &part);
        if (code == CL_SUCCESS && call.kind == CALL_READ)
            memcpy(data + done, dev->go_between, part.bytes);
    }
    return code;
}

wyrm_status gpu_buffer_write(gpu_device *dev, cl_mem buffer, size_t offset, const void *data, size_t bytes,
                             wyrm_error *err) {
    const gpu_call call = {CALL_WRITE, .buffer = buffer, .offset = offset, .bytes = bytes,
                           .data = (void *)data};
    return gpu_status(dev, transfer(dev, call), "fill a buffer", err);
}

wyrm_status gpu_buffer_read(gpu_device *dev, cl_mem buffer, size_t offset, void *data, size_t bytes,
                            wyrm_error *err) {
    const gpu_call call = {CALL_READ, .buffer = buffer, .offset = offset, .bytes = bytes, .data = data};
    return gpu_status(dev, transfer(dev, call), "read a buffer", err);
}
