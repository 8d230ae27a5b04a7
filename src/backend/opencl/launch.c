/* Lists of bound kernels, and the one loop that enqueues them. */
#include "backend/opencl/program.h"

#include <stdlib.h>

/* Flushing lets the device start while the host enqueues, and keeps each submission short enough for the
 * display to get its turn. */
static const size_t flush_intervals[N_BATCHES] = {[BATCH_ONE] = 24, [BATCH_FEW] = 12, [BATCH_MANY] = 2};

static wyrm_status bind(gpu_device *dev, cl_kernel kernel, const char *name, int lanes, const gpu_arg *args,
                        wyrm_error *err) {
    for (cl_uint i = 0; args[i].size > 0; i++)
        TRY(gpu_status(dev, dev->cl.clSetKernelArg(kernel, i, args[i].size, args[i].value), "bind a kernel",
                       err));
    /* A kernel that needs many registers gets a lower limit than the device's. */
    size_t most_lanes = 0;
    cl_ulong local_bytes = 0;
    dev->cl.clGetKernelWorkGroupInfo(kernel, dev->id, CL_KERNEL_WORK_GROUP_SIZE, sizeof most_lanes,
                                     &most_lanes, NULL);
    dev->cl.clGetKernelWorkGroupInfo(kernel, dev->id, CL_KERNEL_LOCAL_MEM_SIZE, sizeof local_bytes,
                                     &local_bytes, NULL);
    if ((size_t)lanes > most_lanes || local_bytes > dev->local_bytes)
        return FAIL(err, WYRM_ERR_UNSUPPORTED,
                    "the kernel %s does not fit the work-groups of %s; use --device cpu", name,
                    dev->base.name);
    return WYRM_OK;
}

wyrm_status gpu_list_add(gpu_program *prog, gpu_list *list, const gpu_source *source, gpu_grid grid,
                         const gpu_arg *args, wyrm_error *err) {
    if (!ARRAY_RESERVE(list->launches, list->capacity, list->count + 1))
        return FAIL_MEMORY(err);
    cl_kernel kernel;
    uint64_t key;
    cl_ulong private_bytes;
    TRY(gpu_kernel_create(prog->dev, source, &kernel, &key, &private_bytes, err));
    const wyrm_status status = bind(prog->dev, kernel, source->kernel, grid.lanes, args, err);
    if (status != WYRM_OK) {
        prog->dev->cl.clReleaseKernel(kernel);
        return status;
    }
    list->launches[list->count++] =
        (gpu_launch){kernel, grid, MIN(prog->n_ops_bound, prog->plan->n_ops - 1), -1, NULL};
    list->private_bytes = MAX(list->private_bytes, private_bytes);
    list->key = list->key * 31 + key;
    return WYRM_OK;
}

void gpu_list_truncate(gpu_program *prog, gpu_list *list, size_t count) {
    while (list->count > count && !prog->dev->hung) {
        const gpu_launch *launch = &list->launches[--list->count];
        if (launch->event)
            prog->dev->cl.clReleaseEvent(launch->event);
        prog->dev->cl.clReleaseKernel(launch->kernel);
    }
}

void gpu_list_free(gpu_program *prog, gpu_list *list) {
    gpu_list_forget_recordings(prog, list);
    gpu_list_truncate(prog, list, 0);
    free(list->launches);
}

gpu_list *gpu_next_list(gpu_program *prog, gpu_list *previous) {
    /* The largest batch comes first: some compilers do their best work early, and its scratch serves all. */
    gpu_list *lists = prog->lists[prog->n_ops_bound >= prog->first_output_op ? SIDE_OUTPUTS : SIDE_ROWS];
    for (int batch = (previous ? (int)previous->batch : N_BATCHES) - 1; batch >= 0; batch--)
        if (lists[batch].most_rows > 0)
            return &lists[batch];
    return NULL;
}

/* False if the step does not need the launch. */
static bool size_grid(const gpu_grid *grid, gpu_view view, size_t global[3]) {
    if (view.rows < grid->least_rows || (grid->most_rows && view.rows > grid->most_rows) ||
        (grid->if_revocable && !view.revocable))
        return false;
    const int per_row = MAX(grid->per_row, 1), tile = MAX(grid->tile, 1);
    const int items = view.rows * per_row;
    const int groups = grid->fixed     ? per_row
                       : grid->experts ? ROUTE_TILES(items, grid->experts, tile)
                                       : DIV_UP(items, tile) + (grid->by_runs ? view.runs - 1 : 0);
    const int splits =
        grid->splits ? KV_SPLITS(grid->budget, view.rows, MIN(view.pages, grid->most_pages)) : 1;
    global[0] = (size_t)groups * (size_t)grid->lanes;
    global[1] = (size_t)MAX(grid->groups1, 1);
    global[2] = (size_t)(grid->splits == SPLITS_ON_AXIS2 ? splits : MAX(grid->groups2, 1));
    if (grid->chunked) {
        const int pages = MIN(MIN(view.pages, grid->most_pages) - grid->chunk * grid->budget, grid->budget);
        const int across = grid->positions ? DIV_UP(pages * PAGE_TOKENS, grid->positions) : grid->groups2;
        global[0] = (size_t)across * (size_t)grid->lanes;
        global[2] = (size_t)groups;
        return pages > 0;
    }
    return grid->splits != SPLITS_REQUIRED || splits > 1;
}

cl_int gpu_launch_enqueue(gpu_program *prog, cl_command_queue queue, gpu_launch *launch, gpu_view view,
                          uint64_t *count) {
    const size_t local[3] = {(size_t)launch->grid.lanes, 1, 1};
    size_t global[3];
    if (!size_grid(&launch->grid, view, global))
        return CL_SUCCESS;
    ++*count;
    return prog->dev->cl.clEnqueueNDRangeKernel(queue, launch->kernel, 3, NULL, global, local, 0, NULL,
                                                prog->base.profile ? &launch->event : NULL);
}

wyrm_status gpu_list_run(gpu_program *prog, gpu_list *list, gpu_view view, wyrm_error *err) {
    const gpu_device *dev = prog->dev;
    if (list->n_recordings > 0 && prog->first_op == 0 && prog->end_op == 0)
        return gpu_list_replay(prog, list, err);
    for (size_t i = 0; i < list->count; i++) {
        if (list->launches[i].op < prog->first_op || (prog->end_op && list->launches[i].op >= prog->end_op))
            continue;
        cl_int code = gpu_launch_enqueue(prog, dev->queue, &list->launches[i], view, &prog->base.launches);
        if (code == CL_SUCCESS && i % flush_intervals[list->batch] == 1)
            code = dev->cl.clFlush(dev->queue);
        TRY(gpu_status(dev, code, "launch a kernel", err));
    }
    return WYRM_OK;
}

void gpu_list_account(gpu_program *prog, gpu_list *list) {
    const gpu_device *dev = prog->dev;
    for (size_t i = 0; i < list->count; i++) {
        gpu_launch *launch = &list->launches[i];
        if (!launch->event)
            continue;
        cl_ulong start = 0, end = 0;
        if (dev->cl.clGetEventProfilingInfo(launch->event, CL_PROFILING_COMMAND_START, sizeof start, &start,
                                            NULL) == CL_SUCCESS &&
            dev->cl.clGetEventProfilingInfo(launch->event, CL_PROFILING_COMMAND_END, sizeof end, &end,
                                            NULL) == CL_SUCCESS)
            prog->base.profile[launch->op].seconds += (double)(end - start) * 1e-9;
        prog->base.profile[launch->op].launches++;
        dev->cl.clReleaseEvent(launch->event);
        launch->event = NULL;
    }
}
