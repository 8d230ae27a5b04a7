/* Binds the ops that have only one kernel each: norms, gates, clamps, grids, rotations and the choice of
 * outputs. */
#include "backend/opencl/program.h"

#include <stdlib.h>

extern const unsigned char opencl_rows[], opencl_rotate[], opencl_select[];

enum { ROW_LANES = 64, ROTATE_LANES = 128, SELECT_LANES = 128 };

wyrm_status gpu_emit_norm(gpu_program *prog, gpu_list *list, const gpu_norm *n, gpu_place gate,
                          wyrm_error *err) {
    const gpu_place base = n->base.buffer ? n->base : n->sum, factor = gate.buffer ? gate : n->sum;
    gpu_source source = {.kernel = "norm", .text = opencl_rows};
    if (n->centred)
        gpu_source_define(&source, "CENTRED", 1);
    if (n->sigmoid_gate)
        gpu_source_define(&source, "SIGMOID_GATE", 1);
    return gpu_list_add(prog, list, &source, (gpu_grid){.lanes = ROW_LANES, .groups1 = n->width / n->size},
                        GPU_ARGS(ARG_PLACE(n->branch), ARG_PLACE(base), ARG_PLACE(n->sum), ARG_PLACE(factor),
                                 ARG_BUFFER(n->weight), ARG_BUFFER(n->bias), ARG_INT(n->size),
                                 ARG_FLOAT(n->eps), ARG_FLOAT(n->scale), ARG_INT(n->base.buffer != NULL),
                                 ARG_INT(gate.buffer != NULL), ARG_INT(n->bias != NULL)),
                        err);
}

wyrm_status gpu_prepare_norm(gpu_program *prog, const op_norm *o, gpu_norm *n, wyrm_error *err) {
    const gpu_place out = gpu_place_of(prog, o->out);
    *n = (gpu_norm){gpu_place_of(prog, o->in),
                    o->accumulate ? out : (gpu_place){0},
                    out,
                    .width = o->in.width,
                    .size = o->group,
                    .eps = o->eps,
                    .scale = o->scale,
                    .centred = o->centred};
    if (o->bias)
        TRY(gpu_upload(prog, o->bias, (size_t)o->group, &n->bias, err));
    return gpu_upload(prog, o->weight, (size_t)o->group, &n->weight, err);
}

static bool same_operand(operand a, operand b) {
    return a.buffer == b.buffer && a.offset == b.offset && a.width == b.width;
}

/* Whether op `index` is a product that can work out the norm's sum as it reads it. Each of its groups does
 * so, which an output head has too many for. */
static bool can_take(const plan *p, int index, const op_norm *o) {
    enum { MOST_ROWS = 1 << 15 };
    const op *next = &p->ops[index];
    if (index == p->n_ops || (next->kind != OP_MATMUL && next->kind != OP_GLU))
        return false;
    const operand x = next->kind == OP_GLU ? next->glu.in.x : next->matmul.in.x;
    const bool reads_factor =
        next->kind == OP_GLU && next->glu.factor.width > 0 && op_writes(&p->ops[index - 1], next->glu.factor);
    return o->accumulate && !o->centred && !o->bias && o->group == o->in.width && same_operand(x, o->out) &&
           !reads_factor && !op_writes(next, o->in) && op_matrix(next, 0)->rows <= MOST_ROWS;
}

/* Whether the first op from `index` on that uses x is a norm that adds to it. */
static bool is_next_added_to(const plan *p, int index, operand x) {
    for (const op *o = p->ops + index; o < p->ops + p->n_ops && o->kind != OP_KEEP_OUTPUTS; o++)
        if (op_reads(o, x) || op_writes(o, x))
            return o->kind == OP_NORM && o->norm.accumulate && same_operand(o->norm.out, x);
    return false;
}

/* A lone row's norm is left to the product after it, which saves a launch. Every group of that reads the
 * residual, so none may overwrite it: one norm moves it to a spare row, and the next brings it back. */
static wyrm_status bind_lone_norm(gpu_program *prog, gpu_list *list, const op_norm *o, gpu_norm n,
                                  wyrm_error *err) {
    const int reader = prog->n_ops_bound + 1;
    const bool away = prog->deferred.moved,
               returns = away && same_operand(o->out, prog->plan->ops[prog->deferred.reader - 1].norm.out);
    if (returns) {
        n.base = prog->deferred.norm.sum;
        prog->deferred.moved = false;
    }
    if (!can_take(prog->plan, reader, o) ||
        !(returns || (!away && is_next_added_to(prog->plan, reader + 1, o->out))))
        return gpu_emit_norm(prog, list, &n, (gpu_place){0}, err);
    if (!returns) {
        n.sum = (gpu_place){.stride = ROUND_UP(n.width, OPERAND_ALIGN)};
        TRY(gpu_allocate(prog, CL_MEM_READ_WRITE, (size_t)n.sum.stride * sizeof(float),
                         &prog->base.scratch_bytes, &n.sum.buffer, err));
    }
    prog->deferred = (gpu_deferred){n, reader, .moved = !returns};
    return WYRM_OK;
}

wyrm_status gpu_bind_norm(gpu_program *prog, const op_norm *o, wyrm_error *err) {
    gpu_norm n;
    TRY(gpu_prepare_norm(prog, o, &n, err));
    FOR_EACH_LIST(list, prog) {
        TRY(list->batch == BATCH_ONE ? bind_lone_norm(prog, list, o, n, err)
                                     : gpu_emit_norm(prog, list, &n, (gpu_place){0}, err));
    }
    return WYRM_OK;
}

wyrm_status gpu_bind_rotate(gpu_program *prog, const op_rotate *o, wyrm_error *err) {
    const rotation *r = &o->rotation;
    const int width = o->out.width, size = r->head_size;
    float *products = malloc((size_t)width * sizeof *products);
    if (!products)
        return FAIL_MEMORY(err);
    for (int i = 0; i < width; i++)
        products[i] =
            r->signs[i] *
            (o->in.norm ? o->in.norm[rotation_source_head(r, width, i / size) * size + i % size] : 1);
    cl_mem factors;
    const wyrm_status status = gpu_upload(prog, products, (size_t)width, &factors, err);
    free(products);
    TRY(status);

    gpu_source source = {.kernel = "rotate_runs", .text = opencl_rotate};
    gpu_source_define(&source, "RUN", r->run);
    FOR_EACH_LIST(list, prog) {
        TRY(gpu_list_add(prog, list, &source, (gpu_grid){.lanes = ROTATE_LANES, .groups1 = width / r->run},
                         GPU_ARGS(ARG_OPERAND(prog, o->in.x), ARG_OPERAND(prog, o->out), ARG_BUFFER(factors),
                                  ARG_INT(width), ARG_FLOAT(o->in.norm ? o->in.eps : -1), ARG_INT(size),
                                  ARG_INT(r->groups)),
                         err));
    }
    return WYRM_OK;
}

wyrm_status gpu_bind_gate(gpu_program *prog, const op_gate *o, wyrm_error *err) {
    FOR_EACH_LIST(list, prog) {
        TRY(gpu_list_add(prog, list, &(gpu_source){.kernel = "gate_runs", .text = opencl_rows},
                         (gpu_grid){.lanes = ROW_LANES, .groups1 = DIV_UP(o->out.width, ROW_LANES)},
                         GPU_ARGS(ARG_OPERAND(prog, o->in), ARG_OPERAND(prog, o->gates),
                                  ARG_OPERAND(prog, o->out), ARG_INT(o->out.width),
                                  ARG_INT(o->in.width / o->gates.width),
                                  ARG_INT(o->out.width / o->gates.width)),
                         err));
    }
    return WYRM_OK;
}

wyrm_status gpu_bind_clamp(gpu_program *prog, const op_clamp *o, wyrm_error *err) {
    const int finish = o->factor.width ? FINISH_FACTOR | gpu_activation_flags(o->activation) : 0;
    FOR_EACH_LIST(list, prog) {
        TRY(gpu_list_add(prog, list, &(gpu_source){.kernel = "clamp_rows", .text = opencl_rows},
                         (gpu_grid){.lanes = ROW_LANES, .groups1 = DIV_UP(o->out.width, 4 * ROW_LANES)},
                         GPU_ARGS(ARG_OPERAND(prog, o->in), ARG_OPERAND(prog, o->factor),
                                  ARG_OPERAND(prog, o->out), ARG_INT(o->out.width), ARG_FLOAT(o->bounds.low),
                                  ARG_FLOAT(o->bounds.high), ARG_INT(finish)),
                         err));
    }
    return WYRM_OK;
}

wyrm_status gpu_bind_grid_conv(gpu_program *prog, const op_grid_conv *o, wyrm_error *err) {
    cl_mem taps;
    TRY(gpu_upload(prog, o->taps, (size_t)GRID_TAPS * (size_t)o->out.width, &taps, err));
    FOR_EACH_LIST(list, prog) {
        TRY(gpu_list_add(prog, list, &(gpu_source){.kernel = "convolve_grid", .text = opencl_rows},
                         (gpu_grid){.lanes = ROW_LANES, .groups1 = DIV_UP(o->out.width, ROW_LANES)},
                         GPU_ARGS(ARG_STEP(prog, list), ARG_OPERAND(prog, o->in),
                                  ARG_OPERAND(prog, o->neighbours), ARG_OPERAND(prog, o->out),
                                  ARG_BUFFER(taps), ARG_INT(GRID_TAPS), ARG_INT(o->out.width)),
                         err));
    }
    return WYRM_OK;
}

static wyrm_status bind_select(gpu_program *prog, wyrm_error *err) {
    const operand result = prog->plan->result;
    const int groups = DIV_UP(result.width, SELECT_SPAN);
    /* Both halves of a shortlist must fit where the whole row would have gone. */
    const int most = MIN(MIN(SELECT_MOST, SELECT_SPAN / groups), result.width / 2);
    const size_t entries = (size_t)prog->limits.outputs * (size_t)most;
    if (entries == 0)
        return WYRM_OK;
    cl_mem finalists;
    TRY(gpu_scratch(prog, SCRATCH_PARTIAL, entries * (size_t)groups * sizeof(cl_ulong), &finalists, err));
    TRY(gpu_allocate(prog, CL_MEM_READ_WRITE, 2 * entries * sizeof(float), &prog->base.scratch_bytes,
                     &prog->shortlists, err));
    for (int last = 0; last < 2; last++)
        TRY(gpu_list_add(prog, &prog->select, &(gpu_source){.kernel = "select_best", .text = opencl_select},
                         (gpu_grid){.lanes = SELECT_LANES, .groups1 = last ? 1 : groups},
                         GPU_ARGS(ARG_STEP(prog, &prog->select), ARG_OPERAND(prog, result),
                                  ARG_INT(result.width), ARG_BUFFER(finalists), ARG_BUFFER(prog->shortlists),
                                  ARG_INT(last)),
                         err));
    prog->most_shortlist = most;
    return WYRM_OK;
}

wyrm_status gpu_bind_outputs(gpu_program *prog, wyrm_error *err) {
    const plan *p = prog->plan;
    if (prog->first_output_op == p->n_ops)
        return WYRM_OK;
    prog->keep.side = prog->select.side = SIDE_OUTPUTS;
    if (!p->starts_at_outputs) {
        const gpu_place stream = {prog->buffers[BUFFER_STREAM], 0, p->strides[BUFFER_STREAM]};
        TRY(gpu_list_add(
            prog, &prog->keep, &(gpu_source){.kernel = "keep_outputs", .text = opencl_rows},
            (gpu_grid){.lanes = ROW_LANES, .per_row = DIV_UP(stream.stride, 4 * ROW_LANES), .fixed = true},
            GPU_ARGS(ARG_STEP(prog, &prog->keep), ARG_INT(prog->output_indices), ARG_PLACE(stream)), err));
        prog->keep.launches[0].op = prog->first_output_op;
    }
    return p->result.buffer == BUFFER_STREAM ? WYRM_OK : bind_select(prog, err);
}
