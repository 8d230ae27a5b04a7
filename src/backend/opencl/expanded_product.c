/* Binds the products whose weights are expanded for each batch: kernels/half_gemm.cl and wave_gemm.cl. */
#include "backend/opencl/variants.h"

#include <stdio.h>

extern const unsigned char opencl_half_gemm[], opencl_wave_gemm[];

/* A large matrix is expanded a part at a time, which also keeps each kernel short. */
enum { MOST_EXPANDED_BYTES = 32 << 20 };
enum { STAGE_LANES = 64, BAND_ROWS = 32, STEP_BYTES = 512, TEXEL_BYTES = 8 };

typedef struct half_input {
    cl_mem staged, image;
    int pitch;
} half_input;

bool gpu_has_images(const gpu_device *dev) {
    return dev->image_texels > 0;
}

/* No driver lists the wave-memory extensions, so whether they build is left to the first-run check. Their
 * slots depend on the model. */
bool gpu_may_have_wave_memory(const gpu_device *dev) {
    return dev->model >= 600 && gpu_has_images(dev) && gpu_has_extension(dev, "cl_khr_fp16");
}

static gpu_source half_source(const char *kernel, bool expands) {
    gpu_source source = gpu_product_source(kernel, opencl_half_gemm, false, DOT_PLAIN);
    if (expands)
        gpu_source_define(&source, "EXPANDS", 1);
    return source;
}

static wyrm_status emit_stage(gpu_program *prog, gpu_list *list, const gpu_product *p, int tile,
                              half_input *in, wyrm_error *err) {
    in->pitch = ROUND_UP(list->most_rows, tile);
    const size_t texels = (size_t)(ROUND_UP(p->cols, BLOCK_COLS) / 4) * (size_t)in->pitch;
    TRY(gpu_scratch(prog, SCRATCH_INPUT, texels * TEXEL_BYTES + (size_t)in->pitch * sizeof(float),
                    &in->staged, err));
    TRY(gpu_image_of(prog, in->staged, CL_HALF_FLOAT, texels, &in->image, err));
    const gpu_source source = half_source("stage_halves", true);
    return gpu_list_add(
        prog, list, &source, (gpu_grid){.lanes = STAGE_LANES},
        GPU_ARGS(ARG_NORMED_INPUT(p), ARG_INT(p->cols), ARG_BUFFER(in->staged), ARG_INT(in->pitch)), err);
}

/* Panels of one form that are expanded together. */
typedef struct span {
    int first, panels, form;
} span;

static span span_from(const gpu_product *p, int first, int most) {
    int part = 0, end = p->panels;
    while (part + 1 < p->n_parts && p->part_panel[part + 1] <= first)
        part++;
    for (int later = p->n_parts - 1; later > part; later--)
        end = p->part_form[later] != p->part_form[part] ? p->part_panel[later] : end;
    return (span){first, MIN(most, end - first), p->part_form[part]};
}

#define FOR_EACH_SPAN(s, p, most) \
    for (span s = span_from(p, 0, most); (s).panels > 0; (s) = span_from(p, (s).first + (s).panels, most))

static wyrm_status emit_expand(gpu_program *prog, gpu_list *list, const gpu_product *p,
                               const gpu_source *source, span s, cl_mem expanded, wyrm_error *err) {
    const gpu_grid grid = {
        .lanes = PANEL_ROWS, .per_row = DIV_UP(p->cols, BLOCK_COLS), .fixed = true, .groups1 = s.panels};
    return gpu_list_add(prog, list, source, grid,
                        GPU_ARGS(ARG_WEIGHTS(p), ARG_INT(s.first), ARG_BUFFER(expanded)), err);
}

/* As halves; as bytes it is smaller. */
static size_t expanded_panel_bytes(int cols) {
    return (size_t)ROUND_UP(cols, BLOCK_COLS) * PANEL_ROWS * sizeof(cl_half);
}

static int panels_at_once(const gpu_device *dev, int panels, int cols) {
    const size_t fit = MAX(MIN(MOST_EXPANDED_BYTES, dev->max_buffer) / expanded_panel_bytes(cols), 1);
    return DIV_UP(panels, DIV_UP(panels, (int)fit));
}

size_t gpu_expanded_bytes(const gpu_device *dev, int panels, int cols) {
    return (size_t)panels_at_once(dev, panels, cols) * expanded_panel_bytes(cols);
}

/* `grid` is the product's for one panel. Without `on_chip`, the kernel has no such argument. */
static wyrm_status emit_halves(gpu_program *prog, gpu_list *list, const gpu_product *p,
                               const gpu_source *source, gpu_grid grid, cl_mem on_chip, wyrm_error *err) {
    half_input in;
    TRY(emit_stage(prog, list, p, grid.tile, &in, err));
    const int groups_in_panel = grid.groups1, most = panels_at_once(prog->dev, p->panels, p->cols);
    cl_mem expanded;
    TRY(gpu_scratch(prog, SCRATCH_PARTIAL, gpu_expanded_bytes(prog->dev, p->panels, p->cols), &expanded,
                    err));
    const gpu_arg last = ARG_BUFFER(on_chip);
    FOR_EACH_SPAN(s, p, most) {
        gpu_source expander = half_source("expand", true);
        if (gpu_specialises(prog))
            gpu_source_define(&expander, "FORM", s.form);
        TRY(emit_expand(prog, list, p, &expander, s, expanded, err));
        grid.groups1 = s.panels * groups_in_panel;
        TRY(gpu_list_add(prog, list, source, grid,
                         GPU_ARGS(ARG_BUFFER(expanded), ARG_WEIGHTS(p), ARG_FINISH(p), ARG_INT(s.first),
                                  ARG_STEP(prog, list), ARG_BUFFER(in.image), ARG_BUFFER(in.staged),
                                  ARG_INT(in.pitch), on_chip ? last : (gpu_arg){0}),
                         err));
    }
    return WYRM_OK;
}

wyrm_status gpu_emit_half_gemm(gpu_program *prog, gpu_list *list, const gpu_variant *v, const gpu_job *job,
                               wyrm_error *err) {
    gpu_source source = half_source("gemm_half", false);
    gpu_source_define(&source, "LANES", v->lanes);
    gpu_source_define(&source, "TOKENS", v->tokens);
    const gpu_grid grid = {
        .lanes = v->lanes, .tile = v->lanes / (PANEL_ROWS / TILE_ROWS) * v->tokens, .groups1 = 1};
    return emit_halves(prog, list, job->product, &source, grid, NULL, err);
}

wyrm_status gpu_use_wave_memory(gpu_program *prog, int slot_bytes, gpu_source *source, cl_mem *on_chip,
                                wyrm_error *err) {
    /* The 800 series has twice the waves and twice the on-chip memory, and the 640 has 30 waves. */
    const int model = prog->dev->model, waves = model >= 800 || model == 640 ? 32 : 16;
    const int room = model >= 800 ? 6 << 10 : 3 << 10, slots = MIN(room / slot_bytes, waves);
    const size_t used = strlen(source->options);
    snprintf(source->options + used, sizeof source->options - used,
             " -cl-std=CL2.0 -qcom-accelerate-16-bit=true");
    gpu_source_define(source, "SLOTS", slots);
    gpu_source_define(source, "SLOT_UNITS", slot_bytes / 16);
    gpu_source_define(source, "ON_CHIP_BYTES", slots * slot_bytes);
    gpu_source_define(source, "WAVE_MASK", waves - 1);
    return gpu_scratch(prog, SCRATCH_ON_CHIP, (size_t)room, on_chip, err);
}

wyrm_status gpu_emit_wave_gemm(gpu_program *prog, gpu_list *list, const gpu_variant *v, const gpu_job *job,
                               wyrm_error *err) {
    gpu_source source = half_source("gemm_wave", false);
    gpu_source_define(&source, "LANES", v->lanes);
    cl_mem on_chip;
    TRY(gpu_use_wave_memory(prog, STEP_BYTES, &source, &on_chip, err));
    const gpu_grid grid = {.lanes = v->lanes, .tile = v->lanes, .groups1 = PANEL_ROWS / BAND_ROWS};
    return emit_halves(prog, list, job->product, &source, grid, on_chip, err);
}

wyrm_status gpu_emit_wave_bytes(gpu_program *prog, gpu_list *list, const gpu_variant *v, const gpu_job *job,
                                wyrm_error *err) {
    const gpu_product *p = job->product;
    const int most = panels_at_once(prog->dev, p->panels, p->cols);
    cl_mem staged, expanded, on_chip;
    TRY(gpu_emit_stage(prog, list, p, v, v->lanes, &staged, err));
    TRY(gpu_scratch(prog, SCRATCH_PARTIAL, gpu_expanded_bytes(prog->dev, p->panels, p->cols), &expanded,
                    err));
    FOR_EACH_SPAN(s, p, most) {
        gpu_source source = gpu_product_source("expand_bytes", opencl_wave_gemm, true, DOT_QCOM);
        gpu_source_define(&source, "FORM", s.form);
        TRY(emit_expand(prog, list, p, &source, s, expanded, err));
        source.kernel = "gemm_wave_int8";
        gpu_source_define(&source, "LANES", v->lanes);
        gpu_source_define(&source, "INPUT_IMAGE", 1);
        if (prog->dev->model >= 800)
            gpu_source_define(&source, "SINGLE_WAVES", 1);
        TRY(gpu_use_wave_memory(prog, 16 * BYTE_SLOT_UNITS(s.form), &source, &on_chip, err));
        const gpu_grid grid = {
            .lanes = v->lanes, .tile = v->lanes, .groups1 = s.panels * PANEL_ROWS / BAND_ROWS};
        TRY(gpu_list_add(prog, list, &source, grid,
                         GPU_ARGS(ARG_BUFFER(expanded), ARG_WEIGHTS(p), ARG_FINISH(p), ARG_INT(s.first),
                                  ARG_STEP(prog, list), ARG_BUFFER(staged), ARG_BUFFER(on_chip)),
                         err));
    }
    return WYRM_OK;
}
