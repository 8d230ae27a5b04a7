/* Runs a step: two copies in, the bound kernels, one copy out and one wait. */
#include "backend/opencl/program.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct view_row {
    int32_t sequence, position, left_in_run, ahead;
} view_row;

static gpu_view *view_of(const gpu_program *prog, gpu_side side) {
    return (gpu_view *)prog->step_copy.data + prog->views[side];
}

/* `view` has only its last field. */
static gpu_view describe_side(const gpu_program *prog, const step *s, gpu_side side, gpu_view view) {
    view.rows = side == SIDE_ROWS ? s->n_rows : s->n_outputs;
    view_row *rows = (view_row *)(view_of(prog, side) + 1);
    for (int i = view.rows - 1; i >= 0; i--) {
        const step_row row = s->rows[side == SIDE_ROWS ? i : s->outputs[i]];
        const bool ends_run = i == view.rows - 1 || rows[i + 1].sequence != row.sequence;
        rows[i] =
            (view_row){row.sequence, row.position, ends_run ? 1 : rows[i + 1].left_in_run + 1, row.ahead};
        view.runs += ends_run;
        view.pages = MAX(view.pages, (row.position + row.ahead) / PAGE_TOKENS + 1);
    }
    return *view_of(prog, side) = view;
}

static void copy_page_tables(const gpu_program *prog, const step *s) {
    const size_t entries = (size_t)prog->limits.sequences * (size_t)prog->limits.pages_per_sequence;
    for (int pool = 0; pool < N_POOLS; pool++)
        if (prog->pages[pool] > 0)
            memcpy((int32_t *)prog->step_copy.data + (size_t)pool * entries, s->pages[pool],
                   entries * sizeof(int32_t));
}

static wyrm_status send(const gpu_program *prog, cl_mem buffer, const void *data, size_t bytes,
                        wyrm_error *err) {
    const gpu_device *dev = prog->dev;
    return gpu_status(
        dev, dev->cl.clEnqueueWriteBuffer(dev->queue, buffer, CL_FALSE, 0, bytes, data, 0, NULL, NULL),
        "take a step's input", err);
}

static wyrm_status send_step(gpu_program *prog, const step *s, wyrm_error *err) {
    const plan *p = prog->plan;
    const size_t bytes = (size_t)(p->starts_at_outputs ? s->n_outputs : s->n_rows) *
                         (size_t)p->strides[BUFFER_STREAM] * sizeof(float);
    const void *stream = memcpy(prog->stream_copy.data, s->stream, bytes); /* which outlives a hang */
    copy_page_tables(prog, s);
    for (int i = 0; prog->running[SIDE_OUTPUTS] && i < s->n_outputs; i++)
        ((int32_t *)prog->step_copy.data)[4 * prog->output_indices + i] = s->outputs[i];
    TRY(send(prog, prog->step, prog->step_copy.data, prog->step_copy.bytes, err));
    return send(prog, prog->buffers[BUFFER_STREAM], stream, bytes, err);
}

static wyrm_status fetch_result(gpu_program *prog, gpu_view view, wyrm_error *err) {
    const gpu_device *dev = prog->dev;
    const operand result = prog->plan->result;
    const float *values = prog->result_copy.data;
    const int k = view.shortlist;
    if (k > 0) {
        TRY(gpu_list_run(prog, &prog->select, view, err));
        prog->result = (step_result){values, (const int32_t *)prog->result_copy.data + k, k, 2 * k};
    } else {
        prog->result =
            (step_result){values + result.offset, NULL, result.width, prog->plan->strides[result.buffer]};
    }
    const size_t bytes = (size_t)view.rows * (size_t)prog->result.stride * sizeof(float);
    return gpu_status(dev,
                      dev->cl.clEnqueueReadBuffer(dev->queue,
                                                  k > 0 ? prog->shortlists : prog->buffers[result.buffer],
                                                  CL_FALSE, 0, bytes, prog->result_copy.data, 0, NULL, NULL),
                      "return a step's result", err);
}

static gpu_list *list_for(gpu_program *prog, gpu_side side, int rows) {
    return rows == 0 ? NULL
                     : &prog->lists[side][rows == 1          ? BATCH_ONE
                                          : rows <= FEW_ROWS ? BATCH_FEW
                                                             : BATCH_MANY];
}

/* The first run of these kernels is covered by a crash marker until it has been waited for. */
static wyrm_status cover_first_run(gpu_program *prog, wyrm_error *err) {
    uint64_t key = 0;
    for (int side = 0; side < N_SIDES; side++)
        if (prog->running[side] && !prog->running[side]->has_run)
            key += prog->running[side]->key;
    if (key == 0)
        return WYRM_OK;
    char what[64];
    snprintf(what, sizeof what, "running a model's kernels (%016" PRIx64 ")", key);
    return marker_begin(&prog->first_run, prog->dev->base.identity, what, err);
}

wyrm_status gpu_submit(program *base, const step *s, wyrm_error *err) {
    gpu_program *prog = gpu_program_of(base);
    const plan *p = prog->plan;
    const bool keeps = prog->first_output_op < p->n_ops;
    const int shortlist = s->shortlist <= prog->most_shortlist ? MAX(s->shortlist, 0) : 0;
    const gpu_view rows = describe_side(prog, s, SIDE_ROWS, (gpu_view){.revocable = s->revocable});
    const gpu_view outputs =
        keeps ? describe_side(prog, s, SIDE_OUTPUTS, (gpu_view){.shortlist = shortlist}) : (gpu_view){0};
    prog->running[SIDE_ROWS] = p->starts_at_outputs ? NULL : list_for(prog, SIDE_ROWS, rows.rows);
    prog->running[SIDE_OUTPUTS] = list_for(prog, SIDE_OUTPUTS, outputs.rows);
    prog->result = (step_result){prog->result_copy.data, NULL, p->result.width, p->strides[p->result.buffer]};
    if (!prog->running[SIDE_ROWS] && !prog->running[SIDE_OUTPUTS])
        return WYRM_OK;

    if (s->revocable)
        memcpy(prog->revocable, s->rows, (size_t)s->n_rows * sizeof *s->rows);
    prog->first_op = s->first_op;
    prog->end_op = s->end_op < p->n_ops ? s->end_op : 0;
    prog->step_work = rows.rows * prog->row_work;
    TRY(gpu_answers(prog->dev, err));
    TRY(cover_first_run(prog, err));
    if (prog->first_op == 0)
        TRY(send_step(prog, s, err));
    if (prog->running[SIDE_ROWS])
        TRY(gpu_list_run(prog, prog->running[SIDE_ROWS], rows, err));
    if (prog->running[SIDE_OUTPUTS]) {
        if (outputs.rows < rows.rows)
            TRY(gpu_list_run(prog, &prog->keep, outputs, err));
        TRY(gpu_list_run(prog, prog->running[SIDE_OUTPUTS], outputs, err));
    }
    if (prog->end_op == 0 && (!keeps || outputs.rows > 0))
        TRY(fetch_result(prog, keeps ? outputs : (gpu_view){.rows = rows.rows}, err));
    return gpu_status(prog->dev, prog->dev->cl.clFlush(prog->dev->queue), "start a step", err);
}

wyrm_status gpu_wait(program *base, step_result *result, wyrm_error *err) {
    gpu_program *prog = gpu_program_of(base);
    const cl_int code = gpu_call_run(prog->dev, &(gpu_call){CALL_FINISH, .work = prog->step_work});
    base->waits++;
    marker_end(&prog->first_run, code == CL_SUCCESS && prog->end_op == 0);
    TRY(gpu_status(prog->dev, code, "finish a step", err));
    for (int side = 0; side < N_SIDES; side++) {
        if (prog->running[side] && prog->end_op == 0)
            prog->running[side]->has_run = true;
        if (prog->running[side] && base->profile)
            gpu_list_account(prog, prog->running[side]);
    }
    gpu_list_account(prog, &prog->keep);
    gpu_list_account(prog, &prog->select);
    *result = prog->result;
    return WYRM_OK;
}

wyrm_status gpu_take_back(program *base, int first_row, int n_rows, wyrm_error *err) {
    gpu_program *prog = gpu_program_of(base);
    TRY(gpu_answers(prog->dev, err));
    const step again = {prog->revocable + first_row, .n_rows = n_rows};
    const gpu_view view = describe_side(prog, &again, SIDE_ROWS, (gpu_view){.first_row = first_row});
    TRY(send(prog, prog->step, prog->step_copy.data, prog->step_copy.bytes, err));
    TRY(gpu_list_run(prog, &prog->redo, view, err));
    base->waits++;
    TRY(gpu_status(prog->dev, gpu_finish(prog->dev), "take back drafted rows", err));
    gpu_list_account(prog, &prog->redo);
    return WYRM_OK;
}
