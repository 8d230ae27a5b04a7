/* Binds the kernels that multiply by packed weights. */
#include "backend/opencl/pack.h"
#include "backend/opencl/variants.h"

#include "base/half.h"

#include <stdio.h>

extern const unsigned char opencl_weights[], opencl_stage[], opencl_gemv[], opencl_gemm[], opencl_grouped[];

enum { STAGE_LANES = 64, BYTE_UNITS = 3, FLOAT_UNITS = 8, MOST_TILE_SHIFT = 3 };
/* A GPU of more compute units than a phone's, and what each of them holds at once. */
enum { SMALL_GPU_UNITS = 16, SMALL_GPU_LANES = 512, RESIDENT_LANES = 768, BYTES_IN_FLIGHT = 64 << 10 };

gpu_source gpu_product_source(const char *kernel, const unsigned char *text, bool int8, int dot) {
    gpu_source source = {kernel, opencl_weights, text, ""};
    snprintf(source.options, sizeof source.options, "%s-DINT8=%d -DDOT=%d",
             int8 && dot == DOT_KHR ? "-cl-std=CL3.0 " : "", int8, int8 ? dot : DOT_PLAIN);
    return source;
}

static int dot_of(const gpu_program *prog, const gpu_variant *v) {
    return v->khronos_dot ? DOT_KHR : prog->dev->dot;
}

wyrm_status gpu_emit_stage(gpu_program *prog, gpu_list *list, const gpu_product *p, const gpu_variant *v,
                           int pitch, cl_mem *staged, wyrm_error *err) {
    const int blocks = DIV_UP(p->cols, BLOCK_COLS), per_row = p->routed ? p->routed / p->sharing : 1;
    const size_t units = (size_t)blocks * (v->int8 ? BYTE_UNITS : FLOAT_UNITS) *
                         (size_t)ROUND_UP(list->most_rows * per_row, pitch);
    TRY(gpu_scratch(prog, SCRATCH_INPUT, units * 16, staged, err));
    const int together = p->eps < 0 ? MAX(STAGE_LANES / blocks, 1) : 1;
    const gpu_source source = gpu_product_source("stage", opencl_stage, v->int8, DOT_PLAIN);
    TRY(gpu_list_add(prog, list, &source,
                     (gpu_grid){.lanes = STAGE_LANES,
                                .per_row = per_row,
                                .tile = together,
                                .groups1 = DIV_UP(blocks, STAGE_LANES)},
                     GPU_ARGS(ARG_NORMED_INPUT(p), ARG_INT(p->cols), ARG_BUFFER(*staged), ARG_INT(pitch),
                              ARG_INT(list->batch == BATCH_MANY || p->routed),
                              ARG_INT(v->unsigned_inputs ? 0x80808080 : 0), ARG_STEP(prog, list),
                              ARG_INT(per_row), ARG_INT(together)),
                     err));
    return v->input_image ? gpu_image_of(prog, *staged, CL_UNSIGNED_INT32, units, staged, err) : WYRM_OK;
}

static int tiles_of(const gpu_product *p) {
    return p->panels * (PANEL_ROWS / TILE_ROWS) * MAX(p->routed, 1);
}

/* Each group pays for reading the input, so an Adreno's few compute units take as many tiles at a time as
 * keeps them all busy. A large GPU is quickest if all groups run at once, or else if each is soon over. */
static int tile_shift_of(const gpu_device *dev, const gpu_product *p, const gpu_variant *v) {
    const int least = v->rows > 2;
    int shift = least;
    if (dev->compute_units <= SMALL_GPU_UNITS) {
        while (shift < MOST_TILE_SHIFT &&
               (tiles_of(p) >> (shift + 1)) * v->lanes >= dev->compute_units * SMALL_GPU_LANES)
            shift++;
        return shift;
    }
    const int resident = dev->compute_units * RESIDENT_LANES / v->lanes;
    while (shift <= MOST_TILE_SHIFT && tiles_of(p) >> shift > resident)
        shift++;
    return shift <= MOST_TILE_SHIFT ? shift : 1;
}

static void define_shape(const gpu_device *dev, const gpu_product *p, const gpu_variant *v, int shift,
                         gpu_source *source) {
    const size_t block_bytes = panel_bytes(p->part_form[0], p->cols) / (size_t)panel_cells(p->cols);
    const size_t lanes = (size_t)(tiles_of(p) >> shift) * (size_t)v->lanes;
    const int affordable = (int)((size_t)dev->compute_units * BYTES_IN_FLIGHT / block_bytes / lanes);
    const int blocks = p->cols / BLOCK_COLS, slices = v->lanes / TILE_ROWS >> shift;
    gpu_source_define(source, "AHEAD", MIN(MAX(affordable, v->ahead), DIV_UP(blocks, slices)));
    gpu_source_define(source, "CHUNK", blocks);
    gpu_source_define(source, "FITTED", 1);
    gpu_source_define(source, "COLS", p->cols);
    gpu_source_define(source, "TILE_SHIFT", shift);
    gpu_source_define(source, "FINISH_FLAGS", p->finish);
    gpu_source_define(source, "PARTS", p->n_parts);
    gpu_source_define(source, "NORMED", p->eps >= 0);
    gpu_source_define(source, "ROUTED", p->routed > 0);
}

static gpu_source gemv_source(const gpu_program *prog, const gpu_product *p, const gpu_variant *v,
                              int shift) {
    gpu_source source = gpu_product_source("gemv", opencl_gemv, v->int8, dot_of(prog, v));
    gpu_source_define(&source, "LANES", v->lanes);
    gpu_source_define(&source, "TOKENS", v->tokens);
    gpu_source_define(&source, "ROWS", v->rows);
    /* The loop over chunks costs registers. An Adreno has them to spare, and so needs one program fewer. */
    const bool wide = prog->dev->family == GPU_ADRENO || p->cols > v->lanes * BLOCK_COLS;
    gpu_source_define(&source, "CHUNKED", wide && v->int8 && v->tokens == 1 && !v->fitted);
    if (v->weight_image)
        gpu_source_define(&source, "WEIGHT_IMAGE", 1);
    if (v->input_image)
        gpu_source_define(&source, "INPUT_IMAGE", 1);
    if (v->fitted) {
        define_shape(prog->dev, p, v, shift, &source);
    } else {
        gpu_source_define(&source, "AHEAD", v->ahead);
        gpu_source_define(&source, "CHUNK", v->lanes); /* which leaves an Adreno room for eight waves */
    }
    if (v->fitted || gpu_specialises(prog)) {
        int other = p->part_form[0];
        for (int i = 1; i < p->n_parts; i++)
            other = p->part_form[i] != p->part_form[0] ? p->part_form[i] : other;
        gpu_source_define(&source, "FORM", p->part_form[0]);
        gpu_source_define(&source, "OTHER_FORM", other);
    }
    return source;
}

/* Generating is often bound by the host's time in each launch, which grows with every argument and more with
 * every buffer. So numbers travel together, and a buffer that is not read is NULL. */
typedef struct gemv_numbers {
    cl_int parts[16], more[16];
} gemv_numbers;

#define FOUR(values) (values)[0], (values)[1], (values)[2], (values)[3]

static gemv_numbers numbers_of(const gpu_product *p) {
    return (gemv_numbers){{FOUR(p->part_panel), FOUR(p->part_unit), FOUR(p->part_form), FOUR(p->part_rows)},
                          {FOUR(p->part_column), p->x.offset, p->x.stride, p->out.offset, p->out.stride,
                           p->factor.offset, p->factor.stride, (cl_int)float_bits(p->eps),
                           (cl_int)float_bits(p->softcap), p->cols, p->finish, p->routed ? p->panels : 0,
                           p->sharing}};
}

#define ARG_GEMV(p, numbers)                                                                            \
    ARG_BUFFER((p)->weights), ARG_BUFFER((p)->out.buffer),                                              \
        ARG_BUFFER((p)->finish &FINISH_FACTOR ? (p)->factor.buffer : NULL),                             \
        ARG_BUFFER((p)->finish &FINISH_BIAS ? (p)->bias : NULL), {sizeof(cl_int16), (numbers).parts}, { \
        sizeof(cl_int16), (numbers).more                                                                \
    }

wyrm_status gpu_emit_gemv(gpu_program *prog, gpu_list *list, const gpu_variant *v, const gpu_job *job,
                          wyrm_error *err) {
    const gpu_product *p = job->product;
    const gemv_numbers numbers = numbers_of(p);
    const int shift = tile_shift_of(prog->dev, p, v);
    gpu_source source = gemv_source(prog, p, v, shift);
    const gpu_norm *post = &p->post_norm;
    const bool adds = post->weight && v->int8 && v->tokens == 1;
    if (adds)
        gpu_source_define(&source, "POST_NORM", 1);
    else if (post->weight)
        TRY(gpu_emit_norm(prog, list, post, (gpu_place){0}, err));
    const gpu_grid grid = {.lanes = v->lanes,
                           .per_row = p->routed,
                           .tile = v->tokens,
                           .groups1 = p->panels * (PANEL_ROWS / TILE_ROWS) >> shift};
    if (v->tokens > 1) {
        cl_mem staged;
        TRY(gpu_emit_stage(prog, list, p, v, v->tokens, &staged, err));
        return gpu_list_add(
            prog, list, &source, grid,
            GPU_ARGS(ARG_GEMV(p, numbers), ARG_INT(shift), ARG_STEP(prog, list), ARG_BUFFER(staged)), err);
    }
    if (v->fitted && (size_t)(16 * BYTE_UNITS * p->cols / BLOCK_COLS) + 3 * (size_t)v->lanes * sizeof(float) >
                         prog->dev->local_bytes)
        return FAIL(err, WYRM_ERR_UNSUPPORTED, "%d inputs do not fit in local memory; allow gemv_int8",
                    p->cols);
    cl_mem image = NULL;
    if (v->weight_image)
        TRY(gpu_image_of(prog, p->weights, CL_UNSIGNED_INT32, p->bytes / 16, &image, err));
    const gpu_arg last = ARG_BUFFER(image);
    const cl_int post_numbers[] = {post->branch.offset, post->base.offset, (cl_int)float_bits(post->eps),
                                   (cl_int)float_bits(post->scale)};
#define ARG_ONE_TOKEN                                                                                        \
    ARG_GEMV(p, numbers), ARG_INT(shift), ARG_BUFFER(p->x.buffer), ARG_BUFFER(p->eps >= 0 ? p->norm : NULL), \
        ARG_BUFFER(p->routed ? p->routes : NULL)
    return gpu_list_add(prog, list, &source, grid,
                        adds ? GPU_ARGS(ARG_ONE_TOKEN, ARG_BUFFER(post->branch.buffer),
                                        ARG_BUFFER(post->base.buffer), ARG_BUFFER(post->weight),
                                        ARG_INT4(post_numbers), image ? last : (gpu_arg){0})
                             : GPU_ARGS(ARG_ONE_TOKEN, image ? last : (gpu_arg){0}),
                        err);
}

/* For the kernels that read one operand as broadcasts from local memory. */
static gpu_source broadcast_source(const gpu_program *prog, const gpu_variant *v, const char *kernel,
                                   const unsigned char *text, int form) {
    gpu_source source = gpu_product_source(kernel, text, v->int8, dot_of(prog, v));
    gpu_source_define(&source, "WIDTH", v->lanes);
    gpu_source_define(&source, "TOKENS", v->tokens);
    gpu_source_define(&source, "ROWS", v->rows);
    if (gpu_specialises(prog))
        gpu_source_define(&source, "FORM", form);
    if (v->int8 && dot_of(prog, v) == DOT_QCOM && prog->dev->model >= 800)
        gpu_source_define(&source, "SINGLE_WAVES", 1);
    if (v->int8 && dot_of(prog, v) == DOT_QCOM &&
        gpu_has_extension(prog->dev, "cl_qcom_local_memory_control"))
        gpu_source_define(&source, "LOCAL_CONTROL", 1);
    return source;
}

wyrm_status gpu_emit_gemm(gpu_program *prog, gpu_list *list, const gpu_variant *v, const gpu_job *job,
                          wyrm_error *err) {
    const gpu_product *p = job->product;
    const int tile = v->lanes * v->tokens;
    cl_mem staged;
    TRY(gpu_emit_stage(prog, list, p, v, tile, &staged, err));
    for (int part = 0, next = 1; part < p->n_parts; part = next++) {
        while (next < p->n_parts && p->part_form[next] == p->part_form[part])
            next++;
        gpu_source source = broadcast_source(prog, v, "gemm", opencl_gemm, p->part_form[part]);
        gpu_source_define(&source, "ROW_WAVES", v->row_waves);
        gpu_source_define(&source, "K_WAVES", v->k_waves);
        const int panels = (next < p->n_parts ? p->part_panel[next] : p->panels) - p->part_panel[part];
        const gpu_grid grid = {.lanes = v->lanes * v->row_waves * v->k_waves,
                               .tile = tile,
                               .groups1 = panels * PANEL_ROWS / (v->rows * v->row_waves)};
        TRY(gpu_list_add(prog, list, &source, grid,
                         GPU_ARGS(ARG_WEIGHTS(p), ARG_FINISH(p), ARG_INT(p->part_panel[part]),
                                  ARG_STEP(prog, list), ARG_BUFFER(staged)),
                         err));
    }
    return WYRM_OK;
}

wyrm_status gpu_emit_grouped(gpu_program *prog, gpu_list *list, const gpu_variant *v, const gpu_job *job,
                             wyrm_error *err) {
    const gpu_product *p = job->product;
    const int experts = job->op->experts.n_experts;
    const size_t most_tiles = (size_t)ROUTE_TILES(list->most_rows * p->routed, experts, v->tokens);
    cl_mem staged, tiles;
    TRY(gpu_scratch(prog, SCRATCH_ROUTE_TILES,
                    most_tiles * (size_t)ROUTE_TILE_WORDS(v->tokens) * sizeof(cl_int), &tiles, err));
    TRY(gpu_emit_stage(prog, list, p, v, 1, &staged, err));
    gpu_source source = broadcast_source(prog, v, "group_routes", opencl_grouped, p->part_form[0]);
    TRY(gpu_list_add(
        prog, list, &source, (gpu_grid){.lanes = v->lanes, .per_row = experts, .fixed = true},
        GPU_ARGS(ARG_STEP(prog, list), ARG_INT(p->routed), ARG_BUFFER(p->routes), ARG_BUFFER(tiles)), err));
    source.kernel = "grouped";
    const gpu_grid grid = {.lanes = v->lanes,
                           .per_row = p->routed,
                           .tile = v->tokens,
                           .experts = experts,
                           .groups1 = DIV_UP(p->panels * PANEL_ROWS, v->lanes * v->rows)};
    return gpu_list_add(prog, list, &source, grid,
                        GPU_ARGS(ARG_WEIGHTS(p), ARG_FINISH(p), ARG_INT(p->panels), ARG_INT(p->sharing),
                                 ARG_BUFFER(tiles), ARG_BUFFER(staged)),
                        err);
}
