/* Binds the recurrent ops. In a revocable step they also keep their inputs and the state that they began
 * with, from which the `redo` list runs them again for fewer rows. */
#include "backend/opencl/program.h"

#include <stdlib.h>

extern const unsigned char opencl_rows[], opencl_convolve[], opencl_delta_net[];

enum { LANES = 64, DELTA_LANES = 128, DELTA_ROWS = 16, MOST_INPUTS = 3 };

/* What an op keeps of a revocable step. */
typedef struct kept {
    operand inputs[MOST_INPUTS];
    int count;
    gpu_place rows; /* the inputs, side by side */
    cl_mem states, earlier_states;
    size_t state_floats;
} kept;

static kept inputs_of(const op *o) {
    if (o->kind == OP_SHORT_CONV)
        return (kept){{o->short_conv.in}, .count = 1};
    return (kept){{o->delta_net.qkv, o->delta_net.alpha, o->delta_net.beta}, .count = MOST_INPUTS};
}

static int kept_stride(const kept *k) {
    int stride = 0;
    for (int i = 0; i < k->count; i++)
        stride += ROUND_UP(k->inputs[i].width, OPERAND_ALIGN);
    return stride;
}

size_t gpu_kept_bytes(const plan *p, const program_limits *limits, const op *o) {
    if (limits->rows == 1 || (o->kind != OP_SHORT_CONV && o->kind != OP_DELTA_NET))
        return 0;
    const kept k = inputs_of(o);
    const size_t floats =
        p->states[o->kind == OP_SHORT_CONV ? o->short_conv.state : o->delta_net.state].floats;
    return ((size_t)limits->sequences * floats + (size_t)(FEW_ROWS * kept_stride(&k))) * sizeof(float);
}

static wyrm_status prepare_kept(gpu_program *prog, int state, kept *k, wyrm_error *err) {
    _Static_assert((int)MOST_REVOCABLE_ROWS <= (int)FEW_ROWS, "only the list for a few rows keeps anything");
    *k = inputs_of(&prog->plan->ops[prog->n_ops_bound]);
    k->states = prog->states[state];
    k->state_floats = prog->plan->states[state].floats;
    k->rows.stride = kept_stride(k);
    if (prog->redo.most_rows == 0)
        return WYRM_OK;
    uint64_t *counter = &prog->base.scratch_bytes;
    TRY(gpu_allocate(prog, CL_MEM_READ_WRITE, (size_t)(FEW_ROWS * k->rows.stride) * sizeof(float), counter,
                     &k->rows.buffer, err));
    return gpu_allocate(prog, CL_MEM_READ_WRITE,
                        (size_t)prog->limits.sequences * k->state_floats * sizeof(float), counter,
                        &k->earlier_states, err);
}

/* The op's lists, and then `redo`. */
static gpu_list *next_list(gpu_program *prog, gpu_list *previous) {
    if (previous == &prog->redo)
        return NULL;
    gpu_list *next = gpu_next_list(prog, previous);
    return next || prog->redo.most_rows == 0 ? next : &prog->redo;
}

static bool keeps(const gpu_program *prog, const gpu_list *list) {
    return list == &prog->lists[SIDE_ROWS][BATCH_FEW];
}

/* The kernels' STATES. */
#define ARG_STATES(prog, list, k)                                                                     \
    ARG_BUFFER((list) == &(prog)->redo ? (k)->earlier_states : (k)->states), ARG_BUFFER((k)->states), \
        ARG_BUFFER(keeps(prog, list) ? (k)->earlier_states : NULL), ARG_INT(keeps(prog, list)),       \
        ARG_INT((k)->state_floats)

/* Copies the inputs aside in the list for a few rows, and back in `redo`. */
static wyrm_status emit_copy(gpu_program *prog, gpu_list *list, const kept *k, wyrm_error *err) {
    if (list->batch != BATCH_FEW)
        return WYRM_OK;
    cl_int ends[4] = {0};
    for (int i = 0, end = 0; i < MOST_INPUTS; i++)
        ends[i] = end += ROUND_UP(k->inputs[i].width, OPERAND_ALIGN);
    const bool back = list == &prog->redo;
    return gpu_list_add(
        prog, list, &(gpu_source){.kernel = "keep_inputs", .text = opencl_rows},
        (gpu_grid){.lanes = LANES, .groups1 = DIV_UP(k->rows.stride, 4 * LANES), .if_revocable = !back},
        GPU_ARGS(ARG_STEP(prog, list), ARG_OPERAND(prog, k->inputs[0]), ARG_OPERAND(prog, k->inputs[1]),
                 ARG_OPERAND(prog, k->inputs[2]), ARG_INT4(ends), ARG_PLACE(k->rows), ARG_INT(back)),
        err);
}

static wyrm_status bind_convolution(gpu_program *prog, const convolution *conv, const kept *k, gpu_place out,
                                    bool gated, wyrm_error *err) {
    const size_t channels = (size_t)conv->channels, n_taps = (size_t)conv->n_taps;
    float *by_tap = malloc(channels * n_taps * sizeof *by_tap);
    if (!by_tap)
        return FAIL_MEMORY(err);
    for (size_t i = 0; i < channels * n_taps; i++)
        by_tap[i % n_taps * channels + i / n_taps] = conv->taps[i];
    cl_mem taps;
    const wyrm_status status = gpu_upload(prog, by_tap, channels * n_taps, &taps, err);
    free(by_tap);
    TRY(status);

    const int wide = conv->channels % 4 ? 1 : 4;
    gpu_source source = {.kernel = "convolve", .text = opencl_convolve};
    gpu_source_define(&source, "WIDE", wide);
    gpu_source_define(&source, "TAPS", conv->n_taps);
    gpu_source_define(&source, "GATED", gated);
    const gpu_grid grid = {.lanes = LANES,
                           .tile = CONVOLVE_ROWS,
                           .by_runs = true,
                           .groups1 = DIV_UP(conv->channels / wide, LANES)};
    for (gpu_list *list = next_list(prog, NULL); list; list = next_list(prog, list)) {
        TRY(emit_copy(prog, list, k, err));
        TRY(gpu_list_add(prog, list, &source, grid,
                         GPU_ARGS(ARG_STEP(prog, list), ARG_OPERAND(prog, k->inputs[0]), ARG_PLACE(out),
                                  ARG_BUFFER(taps), ARG_INT(conv->channels), ARG_STATES(prog, list, k)),
                         err));
    }
    return WYRM_OK;
}

wyrm_status gpu_bind_short_conv(gpu_program *prog, const op_short_conv *o, wyrm_error *err) {
    kept k;
    TRY(prepare_kept(prog, o->state, &k, err));
    return bind_convolution(prog, &o->conv, &k, gpu_place_of(prog, o->out), true, err);
}

wyrm_status gpu_bind_delta_net(gpu_program *prog, const op_delta_net *o, wyrm_error *err) {
    gpu_place qkv = {.stride = ROUND_UP(o->conv.channels, OPERAND_ALIGN)};
    cl_mem decay, alpha_bias;
    kept k;
    TRY(prepare_kept(prog, o->state, &k, err));
    TRY(gpu_scratch(prog, SCRATCH_HIDDEN, (size_t)prog->limits.rows * (size_t)qkv.stride * sizeof(float),
                    &qkv.buffer, err));
    TRY(gpu_upload(prog, o->decay, (size_t)o->value_heads, &decay, err));
    TRY(gpu_upload(prog, o->alpha_bias, (size_t)o->alpha.width, &alpha_bias, err));
    TRY(bind_convolution(prog, &o->conv, &k, qkv, false, err));

    gpu_norm norm;
    TRY(gpu_prepare_norm(prog, &(op_norm){o->out, o->out, o->norm, o->head_size, o->eps, .scale = 1}, &norm,
                         err));
    norm.sigmoid_gate = o->by_channel;

    gpu_source source = {.kernel = "delta_net", .text = opencl_delta_net};
    gpu_source_define(&source, "BY_CHANNEL", o->by_channel);
    gpu_source_define(&source, "SIZE", o->head_size);
    /* An Adreno is bound by reading q and k from local memory, and a large GPU by the time of one token. */
    const int each = prog->dev->family == GPU_ADRENO && o->head_size <= 128 ? 2 : 1;
    gpu_source_define(&source, "EACH", each);
    const gpu_grid grid = {.lanes = DELTA_LANES,
                           .tile = WHOLE_RUN,
                           .by_runs = true,
                           .groups1 = o->value_heads,
                           .groups2 = DIV_UP(o->head_size, each * DELTA_ROWS)};
    for (gpu_list *list = next_list(prog, NULL); list; list = next_list(prog, list)) {
        TRY(gpu_list_add(prog, list, &source, grid,
                         GPU_ARGS(ARG_STEP(prog, list), ARG_PLACE(qkv), ARG_OPERAND(prog, o->alpha),
                                  ARG_OPERAND(prog, o->beta), ARG_OPERAND(prog, o->out), ARG_BUFFER(decay),
                                  ARG_BUFFER(alpha_bias), ARG_INT(o->key_heads), ARG_STATES(prog, list, &k),
                                  ARG_INT(o->conv.channels * (o->conv.n_taps - 1)),
                                  ARG_FLOAT(o->least_log_decay)),
                         err));
        if (list != &prog->redo)
            TRY(gpu_emit_norm(prog, list, &norm, gpu_place_of(prog, o->z), err));
    }
    return WYRM_OK;
}
