/* The OpenCL back end: loads a plan, op by op. */
#include "backend/opencl/attention.h"
#include "backend/opencl/pack.h"

#include <stdlib.h>

static wyrm_status open_gpu(const wyrm_engine_options *options, device **dev, wyrm_error *err) {
    return gpu_device_open(&backend_gpu, true, options, dev, err);
}

static wyrm_status open_any(const wyrm_engine_options *options, device **dev, wyrm_error *err) {
    return gpu_device_open(&backend_opencl, false, options, dev, err);
}

static size_t experts_bytes(const matrix *m, int count) {
    return (size_t)count * (size_t)DIV_UP(m->rows, PANEL_ROWS) * panel_bytes(form_of(m->type), m->cols);
}

static wyrm_status check_op(const gpu_device *dev, const op *o, wyrm_error *err) {
    const int head_size = o->kind == OP_ATTENTION   ? o->attention.head_size
                          : o->kind == OP_DELTA_NET ? o->delta_net.head_size
                                                    : 0;
    if (head_size > MOST_HEAD_SIZE)
        return FAIL(err, WYRM_ERR_UNSUPPORTED, "the GPU runs heads of up to %d, not %d; use --device cpu",
                    MOST_HEAD_SIZE, head_size);
    if (o->kind == OP_EXPERTS) {
        const matrix *all[] = {o->experts.gate, o->experts.up, o->experts.down};
        for (size_t i = 0; i < COUNT_OF(all); i++)
            if (experts_bytes(all[i], o->experts.n_experts) > dev->max_buffer)
                return FAIL(
                    err, WYRM_ERR_UNSUPPORTED,
                    "a layer's experts exceed the largest buffer of %s; use a smaller quantisation, or "
                    "--device cpu",
                    dev->base.name);
    }
    return WYRM_OK;
}

static wyrm_status bind_op(gpu_program *prog, const op *o, wyrm_error *err) {
    switch (o->kind) {
    case OP_MATMUL:
        return gpu_bind_matmul(prog, &o->matmul, err);
    case OP_GLU:
        return gpu_bind_glu(prog, &o->glu, err);
    case OP_NORM:
        return gpu_bind_norm(prog, &o->norm, err);
    case OP_GATE:
        return gpu_bind_gate(prog, &o->gate, err);
    case OP_ATTENTION:
        return gpu_bind_attention(prog, &o->attention, err);
    case OP_SHORT_CONV:
        return gpu_bind_short_conv(prog, &o->short_conv, err);
    case OP_DELTA_NET:
        return gpu_bind_delta_net(prog, &o->delta_net, err);
    case OP_EXPERTS:
        return gpu_bind_experts(prog, &o->experts, err);
    case OP_ROTATE:
        return gpu_bind_rotate(prog, &o->rotate, err);
    case OP_GRID_CONV:
        return gpu_bind_grid_conv(prog, &o->grid_conv, err);
    case OP_CLAMP:
        return gpu_bind_clamp(prog, &o->clamp, err);
    case OP_KEEP_OUTPUTS:
        break;
    }
    return WYRM_OK;
}

static void lay_out_lists(gpu_program *prog) {
    const plan *p = prog->plan;
    while (!p->starts_at_outputs && prog->first_output_op < p->n_ops &&
           p->ops[prog->first_output_op].kind != OP_KEEP_OUTPUTS)
        prog->first_output_op++;
    for (gpu_side side = 0; side < N_SIDES; side++) {
        const int rows = side == SIDE_ROWS ? prog->limits.rows : MAX(prog->limits.outputs, 1);
        const int most[N_BATCHES] = {1, rows > 1 ? MIN(rows, FEW_ROWS) : 0, rows > FEW_ROWS ? rows : 0};
        for (gpu_batch batch = 0; batch < N_BATCHES; batch++)
            prog->lists[side][batch] = (gpu_list){.side = side, .batch = batch, .most_rows = most[batch]};
    }
    prog->redo = prog->lists[SIDE_ROWS][BATCH_FEW];
}

static wyrm_status bind_plan(gpu_program *prog, wyrm_error *err) {
    const plan *p = prog->plan;
    lay_out_lists(prog);
    if (prog->dev->options->profile && !(prog->base.profile = ARENA_NEW(&prog->memory, op_profile, p->n_ops)))
        return FAIL_MEMORY(err);
    TRY(gpu_memory_create(prog, err));
    for (; prog->n_ops_bound < p->n_ops; prog->n_ops_bound++)
        TRY(bind_op(prog, &p->ops[prog->n_ops_bound], err));
    TRY(gpu_bind_outputs(prog, err));
    prog->kernels = NULL;
    gpu_prepare_replay(prog);
    return gpu_status(prog->dev, gpu_finish(prog->dev), "load the model", err);
}

static void unload(program *base) {
    gpu_program *prog = gpu_program_of(base);
    gpu_finish(prog->dev);
    marker_end(&prog->first_run, false);
    for (int side = 0; side < N_SIDES; side++)
        for (int batch = 0; batch < N_BATCHES; batch++)
            gpu_list_free(prog, &prog->lists[side][batch]);
    gpu_list_free(prog, &prog->keep);
    gpu_list_free(prog, &prog->select);
    gpu_list_free(prog, &prog->redo);
    gpu_memory_free(prog);
    if (!prog->dev->hung)
        free(prog);
}

static wyrm_status load(device *dev, const plan *p, const program_limits *limits, const char *kernels,
                        program **loaded, wyrm_error *err) {
    for (int i = 0; i < p->n_ops; i++)
        TRY(check_op(gpu_device_of(dev), &p->ops[i], err));
    gpu_program *prog = malloc(sizeof *prog);
    if (!prog)
        return FAIL_MEMORY(err);
    *prog = (gpu_program){.base.device = dev,
                          .dev = gpu_device_of(dev),
                          .plan = p,
                          .limits = *limits,
                          .kernels = kernels,
                          .row_work = plan_row_work(p),
                          .first_run.fd = -1};
    const wyrm_status status = bind_plan(prog, err);
    if (status == WYRM_OK)
        *loaded = &prog->base;
    else
        unload(&prog->base);
    return status;
}

#define OPENCL_BACKEND(backend_name, open_function)                                          \
    {.name = (backend_name),                                                                 \
     .driver = &opencl_driver,                                                               \
     .features = DENSE_FEATURES | EXPERT_FEATURES | NEEDS_OP(OP_GATE) | NEEDS_CENTRED_NORM | \
                 NEEDS_OP(OP_ROTATE) | NEEDS_LOW_BITS | ENCODER_FEATURES,                    \
     .cuts_steps = true,                                                                     \
     .open = (open_function),                                                                \
     .close = gpu_device_close,                                                              \
     .variant = gpu_variant_name,                                                            \
     .variant_serves = gpu_variant_serves,                                                   \
     .bandwidth = gpu_bandwidth,                                                             \
     .extra_scratch = gpu_extra_scratch,                                                     \
     .load = load,                                                                           \
     .unload = unload,                                                                       \
     .reserve = gpu_reserve,                                                                 \
     .submit = gpu_submit,                                                                   \
     .wait = gpu_wait,                                                                       \
     .read_page = gpu_read_page,                                                             \
     .write_page = gpu_write_page,                                                           \
     .read_state = gpu_read_state,                                                           \
     .write_state = gpu_write_state,                                                         \
     .take_back = gpu_take_back}

const backend backend_gpu = OPENCL_BACKEND("gpu", open_gpu);
const backend backend_opencl = OPENCL_BACKEND("opencl", open_any);
