/* Queues: launches with their limits and faults, the calls that block, and cl_qcom_recordable_queues. */
#include "shim.h"

#include <stdatomic.h>
#include <time.h>

enum { QUEUE_RECORDABLE = 1 << 30 };

typedef struct launch {
    cl_kernel kernel;
    size_t global[3], local[3];
} launch;

/* A real one keeps the arguments that its kernels had. This one refuses to run once they have changed. */
typedef struct recording {
    launch launches[SHIM_RECORDING_SIZE];
    int count;
    bool stale;
    struct recording *next;
} recording;

static cl_command_queue recordable;
static recording *open_recording, *recordings;

static bool call_fails(void) {
    static atomic_int calls;
    if (!getenv("SIM_FAIL"))
        return false;
    sim_journal("call");
    return ++calls == atoi(getenv("SIM_FAIL"));
}

void shim_note_binding(cl_kernel kernel) {
    for (recording *r = recordings; r; r = r->next)
        for (int i = 0; i < r->count; i++)
            r->stale |= r->launches[i].kernel == kernel;
}

static cl_command_queue create_queue(cl_context context, cl_device_id device,
                                     cl_command_queue_properties properties, cl_int *code) {
    const bool records = properties == QUEUE_RECORDABLE; /* with any other flag, PoCL refuses it too */
    cl_command_queue queue = forwarded.clCreateCommandQueue(context, device, records ? 0 : properties, code);
    if (records || queue == recordable)
        recordable = records ? queue : NULL;
    return queue;
}

static cl_int run(cl_command_queue queue, const launch *l, cl_uint n_waits, const cl_event *waits,
                  cl_event *event) {
    shim_journal_kernel("launch", l->kernel);
    if (getenv("SIM_FAULT") && strcmp(getenv("SIM_FAULT"), "slow") == 0)
        nanosleep(&(struct timespec){.tv_sec = shim_fault("slow", l->kernel) ? 1000 : 10}, NULL);
    const size_t global[3] = {l->global[0], l->global[1] - (shim_fault("edge", l->kernel) ? l->local[1] : 0),
                              l->global[2]};
    return global[1] == 0 ? forwarded.clEnqueueMarkerWithWaitList(queue, n_waits, waits, event)
                          : forwarded.clEnqueueNDRangeKernel(queue, l->kernel, 3, NULL, global, l->local,
                                                             n_waits, waits, event);
}

static cl_int record(launch l) {
    if (!open_recording || open_recording->count == SHIM_RECORDING_SIZE)
        return CL_INVALID_OPERATION;
    if (shim_fault("replay", l.kernel))
        return CL_SUCCESS;
    open_recording->launches[open_recording->count++] = l;
    return forwarded.clRetainKernel(l.kernel);
}

static cl_int enqueue(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions, const size_t *offset,
                      const size_t *global, const size_t *local, cl_uint n_waits, const cl_event *waits,
                      cl_event *event) {
    if (offset || !local || dimensions > 3)
        return CL_INVALID_VALUE; /* not emulated */
    launch l = {kernel, {1, 1, 1}, {1, 1, 1}};
    memcpy(l.global, global, dimensions * sizeof *global);
    memcpy(l.local, local, dimensions * sizeof *local);
    cl_ulong local_bytes = 0;
    forwarded.clGetKernelWorkGroupInfo(kernel, NULL, CL_KERNEL_LOCAL_MEM_SIZE, sizeof local_bytes,
                                       &local_bytes, NULL);
    if (l.local[0] * l.local[1] * l.local[2] > shim_most_lanes(kernel))
        return CL_INVALID_WORK_GROUP_SIZE;
    if (local_bytes > SHIM_LOCAL_BYTES || shim_fault("launch", kernel) ||
        (queue != recordable && call_fails()))
        return CL_OUT_OF_RESOURCES;
    return queue == recordable ? record(l) : run(queue, &l, n_waits, waits, event);
}

static recording *begin_recording(cl_command_queue queue, cl_int *code) {
    sim_journal("allocate");
    recording *r = queue == recordable && !open_recording ? calloc(1, sizeof *r) : NULL;
    *code = r ? CL_SUCCESS : CL_INVALID_OPERATION;
    if (r) {
        r->next = recordings;
        recordings = open_recording = r;
    }
    return r;
}

static cl_int end_recording(const recording *r) {
    if (r != open_recording)
        return CL_INVALID_OPERATION;
    open_recording = NULL;
    return CL_SUCCESS;
}

static cl_int release_recording(recording *r) {
    recording **link = &recordings;
    while (*link != r)
        link = &(*link)->next;
    *link = r->next;
    for (int i = 0; i < r->count; i++)
        forwarded.clReleaseKernel(r->launches[i].kernel);
    free(r);
    return CL_SUCCESS;
}

static cl_int replay(cl_command_queue queue, const recording *r, size_t n_args, const void *args,
                     size_t n_offsets, const void *offsets, size_t n_global, const void *global,
                     size_t n_local, const void *local, cl_uint n_waits, const cl_event *waits,
                     const cl_event *event) {
    if (n_args || args || n_offsets || offsets || n_global || global || n_local || local || n_waits ||
        waits || event)
        return CL_INVALID_VALUE; /* not emulated */
    if (call_fails())
        return CL_OUT_OF_RESOURCES;
    cl_int code = queue == recordable || r == open_recording || r->stale ? CL_INVALID_OPERATION : CL_SUCCESS;
    sim_journal("replay");
    for (int i = 0; i < r->count && code == CL_SUCCESS; i++)
        code = run(queue, &r->launches[i], 0, NULL, NULL);
    return code;
}

static void *find_extension(cl_platform_id platform, const char *name) {
    return strcmp(name, "clNewRecordingQCOM") == 0       ? (void *)begin_recording
           : strcmp(name, "clEndRecordingQCOM") == 0     ? (void *)end_recording
           : strcmp(name, "clReleaseRecordingQCOM") == 0 ? (void *)release_recording
           : strcmp(name, "clEnqueueRecordingQCOM") == 0
               ? (void *)replay
               : forwarded.clGetExtensionFunctionAddressForPlatform(platform, name);
}

static atomic_bool hung;

static void block_if_hung(void) {
    while (hung)
        pause();
}

void shim_hang(void) {
    sim_journal("hang");
    hung = true;
    block_if_hung();
}

static void count_wait(cl_bool blocking) {
    static atomic_int waits;
    if (blocking)
        sim_journal("wait");
    if (blocking && getenv("SIM_HANG") && ++waits == atoi(getenv("SIM_HANG")))
        shim_hang();
    block_if_hung();
}

#define RELEASE(name, type)                     \
    static cl_int release_##type(type object) { \
        block_if_hung();                        \
        return forwarded.name(object);          \
    }
RELEASE(clReleaseContext, cl_context)
RELEASE(clReleaseCommandQueue, cl_command_queue)
RELEASE(clReleaseMemObject, cl_mem)

static cl_int finish(cl_command_queue queue) {
    count_wait(true);
    const cl_int code = forwarded.clFinish(queue);
    return call_fails() ? CL_OUT_OF_RESOURCES : code;
}

static cl_int wait_for_events(cl_uint count, const cl_event *events) {
    count_wait(true);
    return forwarded.clWaitForEvents(count, events);
}

static cl_int read_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset, size_t size,
                          void *to, cl_uint n_waits, const cl_event *waits, cl_event *event) {
    count_wait(blocking);
    if (call_fails())
        return CL_OUT_OF_RESOURCES;
    return forwarded.clEnqueueReadBuffer(queue, buffer, blocking, offset, size, to, n_waits, waits, event);
}

static cl_int write_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset,
                           size_t size, const void *from, cl_uint n_waits, const cl_event *waits,
                           cl_event *event) {
    count_wait(blocking);
    if (call_fails())
        return CL_OUT_OF_RESOURCES;
    return forwarded.clEnqueueWriteBuffer(queue, buffer, blocking, offset, size, from, n_waits, waits, event);
}

static void *map_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, cl_map_flags flags,
                        size_t offset, size_t size, cl_uint n_waits, const cl_event *waits, cl_event *event,
                        cl_int *code) {
    count_wait(blocking);
    if (call_fails()) {
        *code = CL_OUT_OF_RESOURCES;
        return NULL;
    }
    return forwarded.clEnqueueMapBuffer(queue, buffer, blocking, flags, offset, size, n_waits, waits, event,
                                        code);
}

void shim_install_queue(cl_icd_dispatch *table) {
    table->clCreateCommandQueue = create_queue;
    table->clEnqueueNDRangeKernel = enqueue;
    table->clGetExtensionFunctionAddressForPlatform = find_extension;
    table->clReleaseContext = release_cl_context;
    table->clReleaseCommandQueue = release_cl_command_queue;
    table->clReleaseMemObject = release_cl_mem;
    table->clFinish = finish;
    table->clWaitForEvents = wait_for_events;
    table->clEnqueueReadBuffer = read_buffer;
    table->clEnqueueWriteBuffer = write_buffer;
    table->clEnqueueMapBuffer = map_buffer;
}
