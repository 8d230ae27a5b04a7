/* Binds the kernels that multiply by packed weights. */
#include "backend/opencl/variants.h"

#include <stdio.h>

extern const unsigned char opencl_weights[], opencl_stage[], opencl_gemv[], opencl_gemm[];

enum { STAGE_LANES = 64, BYTE_UNITS = 3, FLOAT_UNITS = 8, MOST_TILE_SHIFT = 3 };

static gpu_source source_of(const char *kernel, const unsigned char *text, bool int8, int dot) {
    gpu_source source = {kernel, opencl_weights, text, ""};
    snprintf(source.options, sizeof source.options, "%s-DINT8=%d -DDOT=%d",
             int8 && dot == DOT_KHR ? "-cl-std=CL3.0 " : "", int8, int8 ? dot : DOT_PLAIN);
    return source;
}

static int dot_of(const gpu_program *prog, const gpu_variant *v) {
    return v->khronos_dot ? DOT_KHR : prog->dev->dot;
}

wyrm_status gpu_emit_stage(gpu_program *prog, gpu_list *list, const gpu_product *p, bool int8, int pitch,
                           cl_mem *staged, wyrm_error *err) {
    const int blocks = DIV_UP(p->cols, BLOCK_COLS);
    TRY(gpu_scratch(prog, SCRATCH_INPUT,
                    (size_t)blocks * (int8 ? BYTE_UNITS : FLOAT_UNITS) * (size_t)pitch * 16, staged, err));
    const gpu_source source = source_of("stage", opencl_stage, int8, DOT_PLAIN);
    return gpu_list_add(prog, list, &source,
                        (gpu_grid){.lanes = STAGE_LANES, .groups1 = DIV_UP(blocks, STAGE_LANES)},
                        GPU_ARGS(ARG_NORMED_INPUT(p), ARG_INT(p->cols), ARG_BUFFER(*staged), ARG_INT(pitch),
                                 ARG_INT(list->batch == BATCH_MANY)),
                        err);
}

/* A group takes as many tiles as still leave every compute unit several groups, since each group pays for
 * reading the input. */
static int tile_shift_of(const gpu_program *prog, const gpu_product *p, int lanes) {
    const int tiles = p->panels * (PANEL_ROWS / TILE_ROWS) * MAX(p->routed, 1);
    const int wanted = prog->dev->compute_units * (prog->dev->family == GPU_ADRENO ? 8 : 3) * 256 / lanes;
    int shift = 0;
    while (shift < MOST_TILE_SHIFT && tiles >> (shift + 1) >= wanted)
        shift++;
    return shift;
}

wyrm_status gpu_emit_gemv(gpu_program *prog, gpu_list *list, const gpu_variant *v, const gpu_job *job,
                          wyrm_error *err) {
    const gpu_product *p = job->product;
    gpu_source source = source_of("gemv", opencl_gemv, v->int8, dot_of(prog, v));
    gpu_source_define(&source, "LANES", v->lanes);
    gpu_source_define(&source, "TOKENS", v->tokens);
    gpu_source_define(&source, "AHEAD", v->ahead);
    if (gpu_specialises(prog)) {
        int other = p->part_form[0];
        for (int i = 1; i < p->n_parts; i++)
            other = p->part_form[i] != p->part_form[0] ? p->part_form[i] : other;
        gpu_source_define(&source, "FORM", p->part_form[0]);
        gpu_source_define(&source, "OTHER_FORM", other);
    }
    const int shift = tile_shift_of(prog, p, v->lanes);
    const gpu_grid grid = {.lanes = v->lanes,
                           .per_row = p->routed,
                           .tile = v->tokens,
                           .groups1 = p->panels * (PANEL_ROWS / TILE_ROWS) >> shift};
    if (v->tokens > 1) {
        const int pitch = ROUND_UP(list->most_rows, v->tokens);
        cl_mem staged;
        TRY(gpu_emit_stage(prog, list, p, v->int8, pitch, &staged, err));
        return gpu_list_add(prog, list, &source, grid,
                            GPU_ARGS(ARG_WEIGHTS(p), ARG_FINISH(p), ARG_INT(shift), ARG_STEP(prog, list),
                                     ARG_BUFFER(staged), ARG_INT(pitch)),
                            err);
    }
    const size_t rounded_bytes = 16 * (size_t)(v->int8 ? BYTE_UNITS * p->cols / BLOCK_COLS : 1);
    if (rounded_bytes + (2 * (size_t)v->lanes + 128) * sizeof(float) > prog->dev->local_bytes)
        return FAIL(err, WYRM_ERR_UNSUPPORTED, "%d inputs do not fit in local memory; allow gemv_float",
                    p->cols);
    return gpu_list_add(prog, list, &source, grid,
                        GPU_ARGS(ARG_WEIGHTS(p), ARG_FINISH(p), ARG_INT(shift), ARG_NORMED_INPUT(p),
                                 ARG_BUFFER(p->routed ? p->routes : prog->step),
                                 ARG_INT(p->routed ? p->panels : 0), ARG_INT(p->sharing),
                                 ARG_LOCAL(rounded_bytes)),
                        err);
}

wyrm_status gpu_emit_gemm(gpu_program *prog, gpu_list *list, const gpu_variant *v, const gpu_job *job,
                          wyrm_error *err) {
    const gpu_product *p = job->product;
    const int tile = v->lanes * v->tokens, pitch = ROUND_UP(list->most_rows, tile);
    cl_mem staged;
    TRY(gpu_emit_stage(prog, list, p, v->int8, pitch, &staged, err));
    for (int part = 0, next = 1; part < p->n_parts; part = next++) {
        while (next < p->n_parts && p->part_form[next] == p->part_form[part])
            next++;
        gpu_source source = source_of("gemm", opencl_gemm, v->int8, dot_of(prog, v));
        gpu_source_define(&source, "WIDTH", v->lanes);
        gpu_source_define(&source, "TOKENS", v->tokens);
        gpu_source_define(&source, "ROWS", v->rows);
        gpu_source_define(&source, "ROW_WAVES", v->row_waves);
        gpu_source_define(&source, "K_WAVES", v->k_waves);
        if (gpu_specialises(prog))
            gpu_source_define(&source, "FORM", p->part_form[part]);
        const int panels = (next < p->n_parts ? p->part_panel[next] : p->panels) - p->part_panel[part];
        const gpu_grid grid = {.lanes = v->lanes * v->row_waves * v->k_waves,
                               .tile = tile,
                               .groups1 = panels * PANEL_ROWS / (v->rows * v->row_waves)};
        TRY(gpu_list_add(prog, list, &source, grid,
                         GPU_ARGS(ARG_WEIGHTS(p), ARG_FINISH(p), ARG_INT(p->part_panel[part]),
                                  ARG_STEP(prog, list), ARG_BUFFER(staged), ARG_INT(pitch)),
                         err));
    }
    return WYRM_OK;
}
