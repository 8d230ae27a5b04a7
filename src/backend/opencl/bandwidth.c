/* Measures how fast a device reads its memory. */
#include "backend/opencl/device.h"

#include "base/util.h"

extern const unsigned char opencl_rows[];

enum { LANES = 64, UNITS_PER_LANE = 8, TIMINGS = 3, PASSES = 4 };

/* Infinite if the driver fails. */
static double time_passes(gpu_device *dev, cl_kernel kernel, size_t units) {
    const size_t lanes = LANES, total = units / UNITS_PER_LANE;
    const double start = clock_seconds();
    cl_int code = CL_SUCCESS;
    for (int i = 0; i < PASSES && !dev->hung; i++)
        code |= dev->cl.clEnqueueNDRangeKernel(dev->queue, kernel, 1, NULL, &total, &lanes, 0, NULL, NULL);
    code |= gpu_finish(dev);
    return code == CL_SUCCESS ? clock_seconds() - start : __builtin_inf();
}

double gpu_bandwidth(device *base) {
    gpu_device *dev = gpu_device_of(base);
    /* Well past the caches, which are large only where the device has memory of its own. */
    const size_t bytes =
        MIN((size_t)(base->shares_host_memory ? 64 : 1024) << 20, dev->max_buffer >> 20 << 20);
    const cl_int units = (cl_int)(bytes / 16);
    cl_kernel kernel = NULL;
    cl_mem data = NULL;
    double best = 0;
    if (gpu_kernel_create(dev, &(gpu_source){.kernel = "read_all", .text = opencl_rows}, &kernel,
                          &(uint64_t){0}, &(cl_ulong){0}, NULL) == WYRM_OK &&
        gpu_buffer_create(dev, CL_MEM_READ_WRITE, bytes, &data, NULL) == WYRM_OK &&
        gpu_buffer_clear(dev, data, 0, bytes, NULL) == WYRM_OK &&
        dev->cl.clSetKernelArg(kernel, 0, sizeof data, (const void *)&data) == CL_SUCCESS &&
        dev->cl.clSetKernelArg(kernel, 1, sizeof units, &units) == CL_SUCCESS)
        for (int i = 0; i < TIMINGS; i++) {
            const double rate = PASSES * (double)bytes / time_passes(dev, kernel, (size_t)units);
            best = MAX(best, rate);
        }
    if (dev->hung)
        return 0;
    if (data)
        dev->cl.clReleaseMemObject(data);
    if (kernel)
        dev->cl.clReleaseKernel(kernel);
    return best;
}
