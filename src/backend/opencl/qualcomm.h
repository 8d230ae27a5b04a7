/* Qualcomm's host-side extensions, which the Khronos headers lack. */
#ifndef OPENCL_QUALCOMM_H
#define OPENCL_QUALCOMM_H

#include "backend/opencl/loader.h"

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

#endif
