/* A program's buffers, apart from its caches. */
#include "backend/opencl/program.h"

#include <stdlib.h>

/* A larger mailbox is seldom filled, and would cost memory before it is used. */
enum { MOST_PINNED_BYTES = 32 << 20 };

wyrm_status gpu_allocate(gpu_program *prog, cl_mem_flags flags, size_t bytes, uint64_t *counter,
                         cl_mem *buffer, wyrm_error *err) {
    if (!ARRAY_RESERVE(prog->owned, prog->owned_capacity, prog->n_owned + 1))
        return FAIL_MEMORY(err);
    TRY(gpu_buffer_create(prog->dev, flags, bytes, buffer, err));
    prog->owned[prog->n_owned++] = *buffer;
    *counter += bytes;
    return WYRM_OK;
}

static wyrm_status allocate_zeros(gpu_program *prog, size_t bytes, uint64_t *counter, cl_mem *buffer,
                                  wyrm_error *err) {
    TRY(gpu_allocate(prog, CL_MEM_READ_WRITE, bytes, counter, buffer, err));
    return gpu_buffer_clear(prog->dev, *buffer, 0, bytes, err);
}

wyrm_status gpu_upload(gpu_program *prog, const float *values, size_t count, cl_mem *buffer,
                       wyrm_error *err) {
    *buffer = prog->step;
    if (!values)
        return WYRM_OK;
    const size_t bytes = count * sizeof *values, padded = ROUND_UP(count, BLOCK_COLS) * sizeof *values;
    TRY(gpu_allocate(prog, CL_MEM_READ_ONLY, padded, &prog->base.weight_bytes, buffer, err));
    TRY(gpu_buffer_clear(prog->dev, *buffer, bytes, padded - bytes, err));
    return gpu_buffer_write(prog->dev, *buffer, 0, values, bytes, err);
}

wyrm_status gpu_scratch(gpu_program *prog, gpu_scratch_slot slot, size_t bytes, cl_mem *buffer,
                        wyrm_error *err) {
    /* Launches that were bound to a smaller buffer keep it. A plan has few shapes, so there are few. */
    if (bytes > prog->scratch[slot].bytes) {
        TRY(allocate_zeros(prog, bytes, &prog->base.scratch_bytes, buffer, err));
        prog->scratch[slot].buffer = *buffer;
        prog->scratch[slot].bytes = bytes;
    }
    *buffer = prog->scratch[slot].buffer;
    return WYRM_OK;
}

wyrm_status gpu_image_of(gpu_program *prog, cl_mem buffer, cl_channel_type channel, size_t texels,
                         cl_mem *image, wyrm_error *err) {
    gpu_device *dev = prog->dev;
    if (texels > dev->image_texels)
        return FAIL(err, WYRM_ERR_UNSUPPORTED, "an operand does not fit in an image; use a smaller -ub");
    if (!ARRAY_RESERVE(prog->owned, prog->owned_capacity, prog->n_owned + 1))
        return FAIL_MEMORY(err);
    const cl_image_format format = {CL_RGBA, channel};
    const cl_image_desc shape = {
        .image_type = CL_MEM_OBJECT_IMAGE1D_BUFFER, .image_width = texels, .buffer = buffer};
    cl_int code;
    *image = dev->cl.clCreateImage(dev->context, CL_MEM_READ_ONLY, &format, &shape, NULL, &code);
    TRY(gpu_status(dev, code, "make an image", err));
    prog->owned[prog->n_owned++] = *image;
    return WYRM_OK;
}

gpu_place gpu_place_of(const gpu_program *prog, operand x) {
    const int buffer = x.width > 0 ? x.buffer : BUFFER_STREAM;
    return (gpu_place){prog->buffers[buffer], x.offset, prog->plan->strides[buffer]};
}

/* A device with memory of its own copies much sooner from pages that its driver has pinned. */
static wyrm_status open_mailbox(gpu_program *prog, size_t bytes, gpu_mailbox *box, wyrm_error *err) {
    gpu_device *dev = prog->dev;
    box->bytes = bytes;
    if (dev->base.shares_host_memory || bytes > MOST_PINNED_BYTES) {
        box->data = region_alloc(bytes);
        return box->data ? WYRM_OK : FAIL_MEMORY(err);
    }
    TRY(gpu_allocate(prog, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, bytes, &prog->base.scratch_bytes,
                     &box->pinned, err));
    gpu_call map = {CALL_MAP, .buffer = box->pinned, .bytes = bytes};
    const cl_int code = gpu_call_run(dev, &map);
    box->data = map.data;
    return gpu_status(dev, code, "map a buffer", err);
}

static void close_mailbox(gpu_device *dev, const gpu_mailbox *box) {
    if (box->data && box->pinned)
        dev->cl.clEnqueueUnmapMemObject(dev->queue, box->pinned, box->data, 0, NULL, NULL);
    else if (box->data)
        region_free(box->data, box->bytes);
}

static size_t rows_bytes(const gpu_program *prog, int buffer, bool only_outputs) {
    const int rows = only_outputs ? MAX(prog->limits.outputs, 1) : prog->limits.rows;
    return (size_t)rows * (size_t)prog->plan->strides[buffer] * sizeof(float);
}

wyrm_status gpu_memory_create(gpu_program *prog, wyrm_error *err) {
    const plan *p = prog->plan;
    const program_limits *limits = &prog->limits;
    program *base = &prog->base;
    prog->views[SIDE_ROWS] = DIV_UP(N_POOLS * limits->sequences * limits->pages_per_sequence, 4);
    prog->views[SIDE_OUTPUTS] = prog->views[SIDE_ROWS] + 1 + limits->rows;
    prog->output_indices = prog->views[SIDE_OUTPUTS] + 1 + limits->outputs;
    const size_t step_bytes = 16 * (size_t)(prog->output_indices + DIV_UP(limits->outputs, 4));
    TRY(allocate_zeros(prog, step_bytes, &base->scratch_bytes, &prog->step, err));
    for (int i = 0; i < MAX_BUFFERS; i++)
        if (p->strides[i] > 0)
            TRY(allocate_zeros(prog, rows_bytes(prog, i, plan_buffer_holds_outputs(p, i)),
                               &base->scratch_bytes, &prog->buffers[i], err));
    TRY(open_mailbox(prog, step_bytes, &prog->step_copy, err));
    TRY(open_mailbox(prog, rows_bytes(prog, BUFFER_STREAM, p->starts_at_outputs), &prog->stream_copy, err));
    TRY(open_mailbox(prog, rows_bytes(prog, p->result.buffer, prog->first_output_op < p->n_ops),
                     &prog->result_copy, err));

    size_t page_bytes = 0;
    for (int i = 0; i < p->n_caches; i++)
        page_bytes = MAX(page_bytes, gpu_page_bytes(&p->caches[i]));
    prog->page_copy = arena_alloc(&prog->memory, page_bytes + 1, 1);
    prog->caches = ARENA_NEW(&prog->memory, cl_mem, p->n_caches + 1);
    prog->states = ARENA_NEW(&prog->memory, cl_mem, p->n_states + 1);
    if (!prog->page_copy || !prog->caches || !prog->states)
        return FAIL_MEMORY(err);
    for (int i = 0; i < p->n_states; i++)
        TRY(allocate_zeros(prog, (size_t)limits->sequences * p->states[i].floats * sizeof(float),
                           &base->state_bytes, &prog->states[i], err));
    return WYRM_OK;
}

void gpu_memory_free(gpu_program *prog) {
    gpu_device *dev = prog->dev;
    if (dev->hung)
        return;
    close_mailbox(dev, &prog->step_copy);
    close_mailbox(dev, &prog->stream_copy);
    close_mailbox(dev, &prog->result_copy);
    gpu_finish(dev);
    if (dev->hung)
        return;
    for (int i = 0; prog->caches && i < prog->plan->n_caches; i++)
        if (prog->caches[i])
            dev->cl.clReleaseMemObject(prog->caches[i]);
    for (size_t i = 0; i < prog->n_owned; i++)
        dev->cl.clReleaseMemObject(prog->owned[i]);
    free((void *)prog->owned);
    arena_free(&prog->memory);
}
