/* An OpenCL device: its driver's functions, what it can do, and the kernels compiled for it. */
#ifndef OPENCL_DEVICE_H
#define OPENCL_DEVICE_H

#include "backend/backend.h"
#include "backend/opencl/kernels/shared.h"
#include "backend/opencl/ledger.h"
#include "backend/opencl/loader.h"

/* Qualcomm's host-side extensions, which the Khronos headers lack. */
enum {
    QCOM_PERF_HINT = 0x40C2,
    QCOM_PERF_HIGH = 0x40C3,
    QCOM_PRIORITY_HINT = 0x40C9,
    QCOM_PRIORITY_LOW = 0x40CC,
    QCOM_RECORDING_MAX_SIZE = 0x41DE,
    QCOM_QUEUE_RECORDABLE = 1 << 30,
};

typedef struct qcom_recording *qcom_recording;

/* cl_qcom_recordable_queues. A replay could change arguments, offsets and sizes, each as a count and an
 * array; ours change none, since kernels read what varies from the step buffer. */
typedef struct gpu_recorder {
    cl_command_queue queue; /* NULL if the driver offers none */
    bool trusted;           /* a replay has matched the reference */
    size_t most_launches;
    qcom_recording (*begin)(cl_command_queue queue, cl_int *code);
    cl_int (*end)(qcom_recording recording);
    cl_int (*release)(qcom_recording recording);
    cl_int (*replay)(cl_command_queue queue, qcom_recording recording, size_t n_args, const void *args,
                     size_t n_offsets, const void *offsets, size_t n_global, const void *global,
                     size_t n_local, const void *local, cl_uint n_waits, const cl_event *waits,
                     cl_event *event);
} gpu_recorder;

typedef enum gpu_family { GPU_OTHER, GPU_ADRENO, GPU_NVIDIA } gpu_family;

typedef struct gpu_device {
    device base;
    const wyrm_engine_options *options;
    const opencl_library *library;
    cl_icd_dispatch cl; /* only the functions that device.c lists are filled in */
    cl_platform_id platform;
    cl_device_id id;
    cl_context context;
    cl_command_queue queue;

    gpu_family family;
    int model;           /* an Adreno's number, such as 750; 0 if it does not say */
    uint64_t capability; /* an NVIDIA card's, such as 61 for 6.1; else 0 */
    char *extensions;
    int compute_units;
    size_t max_buffer, local_bytes;
    size_t image_texels; /* the most in an image of a buffer; 0 without images */
    int dot;             /* its best DOT_ */
    bool specialise;     /* whether kernels are worth compiling for each weight form and head size */

    struct gpu_binary *binaries;
    gpu_recorder recorder;

    struct gpu_waiter *waiter; /* NULL for a processor, whose steps may rightly take any time */
    uint8_t *go_between;       /* what the driver copies to and from in place of a caller's memory */
    /* A call outlasted its limit of `hung_seconds`. The driver is then given no more work, and nothing that
     * it holds is freed: releasing could block too, and it may yet wake and use its memory. */
    bool hung, hung_compiling;
    double hung_seconds;

    /* For choose.c. */
    ledger verdicts, winners;
    bool unheard; /* in the child of a first check, whose warnings nobody sees */
    uint64_t build_key;
    uint64_t mentioned; /* a bit for each row of the table of variants that the user knows was skipped */
    uint64_t *tuned;    /* the shapes that have been since the device was opened */
    size_t n_tuned, tuned_capacity;
} gpu_device;

static inline gpu_device *gpu_device_of(const device *dev) {
    return (gpu_device *)dev;
}

wyrm_status gpu_device_open(const backend *owner, bool need_gpu, const wyrm_engine_options *options,
                            device **dev, wyrm_error *err);
void gpu_device_close(device *base);

bool gpu_has_extension(const gpu_device *dev, const char *name);

/* waiter.c: the calls that block, each with a time limit. */
#define WAIT_LIMIT_VARIABLE "WYRM_GPU_TIMEOUT"
#define COMPILE_LIMIT_VARIABLE "WYRM_COMPILE_TIMEOUT"

typedef struct gpu_call {
    enum { CALL_FINISH, CALL_READ, CALL_WRITE, CALL_MAP, CALL_COMPILE } kind;
    double work; /* multiply-adds that are waited for, which lengthen the limit */
    cl_mem buffer;
    size_t offset, bytes;
    void *data; /* set by a map; must never be freed if the device hangs */
    cl_int code;
    void (*compile)(const gpu_device *dev, void *data); /* calls the driver, and touches only `data` */
} gpu_call;

wyrm_status gpu_waiter_open(gpu_device *dev, wyrm_error *err);
void gpu_waiter_close(gpu_device *dev);
cl_int gpu_call_run(gpu_device *dev, gpu_call *call);
cl_int gpu_finish(gpu_device *dev);

/* Fails if the device has hung. */
wyrm_status gpu_answers(const gpu_device *dev, wyrm_error *err);

/* WYRM_OK for CL_SUCCESS on a device that has not hung; otherwise says that the driver could not do `what`.
 */
wyrm_status gpu_status(const gpu_device *dev, cl_int code, const char *what, wyrm_error *err);

wyrm_status gpu_buffer_create(gpu_device *dev, cl_mem_flags flags, size_t bytes, cl_mem *buffer,
                              wyrm_error *err);
/* Only enqueues. `offset` and `bytes` are multiples of 4. */
wyrm_status gpu_buffer_clear(gpu_device *dev, cl_mem buffer, size_t offset, size_t bytes, wyrm_error *err);
/* These two block. */
wyrm_status gpu_buffer_write(gpu_device *dev, cl_mem buffer, size_t offset, const void *data, size_t bytes,
                             wyrm_error *err);
wyrm_status gpu_buffer_read(gpu_device *dev, cl_mem buffer, size_t offset, void *data, size_t bytes,
                            wyrm_error *err);

/* One small program: shared.h, common.cl, `helpers` if it is not NULL, then `text`. */
typedef struct gpu_source {
    const char *kernel;
    const unsigned char *helpers, *text;
    char options[320];
} gpu_source;

void gpu_source_define(gpu_source *source, const char *name, int value);

/* compile.c: a new kernel object, from a program that is built the first time it is asked for, or read from
 * the cache of binaries. A program that does not build is WYRM_ERR_UNSUPPORTED. `key` differs for any two
 * sources that may compile differently. */
wyrm_status gpu_kernel_create(gpu_device *dev, const gpu_source *source, cl_kernel *kernel, uint64_t *key,
                              cl_ulong *private_bytes, wyrm_error *err);
void gpu_binaries_free(gpu_device *dev);

/* replay.c: leaves dev->recorder without a queue if the driver has none, or this name is banned. */
#define RECORDED_QUEUES "recorded"
void gpu_recorder_open(gpu_device *dev);

/* bandwidth.c */
double gpu_bandwidth(device *base);

#endif
