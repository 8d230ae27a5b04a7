/* Binds the products of kernels/half_gemm.cl. */
#include "backend/opencl/variants.h"

#include <stdio.h>

extern const unsigned char opencl_weights[], opencl_half_gemm[];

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

static gpu_source source_of(const char *kernel, const char *options) {
    gpu_source source = {kernel, opencl_weights, opencl_half_gemm, ""};
    snprintf(source.options, sizeof source.options, "%s -DINT8=0 -DDOT=%d", options, DOT_PLAIN);
    return source;
}

static wyrm_status view_as_image(gpu_program *prog, cl_mem buffer, size_t texels, cl_mem *image,
                                 wyrm_error *err) {
    gpu_device *dev = prog->dev;
    if (!ARRAY_RESERVE(prog->owned, prog->owned_capacity, prog->n_owned + 1))
        return FAIL_MEMORY(err);
    const cl_image_format format = {CL_RGBA, CL_HALF_FLOAT};
    const cl_image_desc shape = {
        .image_type = CL_MEM_OBJECT_IMAGE1D_BUFFER, .image_width = texels, .buffer = buffer};
    cl_int code;
    *image = dev->cl.clCreateImage(dev->context, CL_MEM_READ_ONLY, &format, &shape, NULL, &code);
    TRY(gpu_status(dev, code, "make an image", err));
    prog->owned[prog->n_owned++] = *image;
    return WYRM_OK;
}

static wyrm_status emit_stage(gpu_program *prog, gpu_list *list, const gpu_product *p, int tile,
                              half_input *in, wyrm_error *err) {
    in->pitch = ROUND_UP(list->most_rows, tile);
    const size_t texels = (size_t)(ROUND_UP(p->cols, BLOCK_COLS) / 4) * (size_t)in->pitch;
    if (texels > prog->dev->image_texels)
        return FAIL(err, WYRM_ERR_UNSUPPORTED, "a batch does not fit in an image; use a smaller -ub");
    TRY(gpu_scratch(prog, SCRATCH_INPUT, texels * TEXEL_BYTES + (size_t)in->pitch * sizeof(float),
                    &in->staged, err));
    TRY(view_as_image(prog, in->staged, texels, &in->image, err));
    const gpu_source source = source_of("stage_halves", "-DEXPANDS");
    return gpu_list_add(
        prog, list, &source, (gpu_grid){.lanes = STAGE_LANES},
        GPU_ARGS(ARG_NORMED_INPUT(p), ARG_INT(p->cols), ARG_BUFFER(in->staged), ARG_INT(in->pitch)), err);
}

/* Takes `*panels` panels from `first` on, or as many of them as have one form. */
static wyrm_status emit_expand(gpu_program *prog, gpu_list *list, const gpu_product *p, int first,
                               int *panels, cl_mem expanded, wyrm_error *err) {
    int part = 0, end = p->panels;
    while (part + 1 < p->n_parts && p->part_panel[part + 1] <= first)
        part++;
    for (int later = p->n_parts - 1; later > part; later--)
        end = p->part_form[later] != p->part_form[part] ? p->part_panel[later] : end;
    *panels = MIN(*panels, end - first);
    gpu_source source = source_of("expand", "-DEXPANDS");
    if (gpu_specialises(prog))
        gpu_source_define(&source, "FORM", p->part_form[part]);
    const gpu_grid grid = {
        .lanes = PANEL_ROWS, .per_row = DIV_UP(p->cols, BLOCK_COLS), .fixed = true, .groups1 = *panels};
    return gpu_list_add(prog, list, &source, grid,
                        GPU_ARGS(ARG_WEIGHTS(p), ARG_INT(first), ARG_BUFFER(expanded)), err);
}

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
    for (int first = 0, panels; first < p->panels; first += panels) {
        panels = most;
        TRY(emit_expand(prog, list, p, first, &panels, expanded, err));
        grid.groups1 = panels * groups_in_panel;
        TRY(gpu_list_add(prog, list, source, grid,
                         GPU_ARGS(ARG_BUFFER(expanded), ARG_WEIGHTS(p), ARG_FINISH(p), ARG_INT(first),
                                  ARG_STEP(prog, list), ARG_BUFFER(in.image), ARG_BUFFER(in.staged),
                                  ARG_INT(in.pitch), on_chip ? last : (gpu_arg){0}),
                         err));
    }
    return WYRM_OK;
}

wyrm_status gpu_emit_half_gemm(gpu_program *prog, gpu_list *list, const gpu_variant *v, const gpu_job *job,
                               wyrm_error *err) {
    gpu_source source = source_of("gemm_half", "");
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
    gpu_source source = source_of("gemm_wave", "");
    gpu_source_define(&source, "LANES", v->lanes);
    cl_mem on_chip;
    TRY(gpu_use_wave_memory(prog, STEP_BYTES, &source, &on_chip, err));
    const gpu_grid grid = {.lanes = v->lanes, .tile = v->lanes, .groups1 = PANEL_ROWS / BAND_ROWS};
    return emit_halves(prog, list, job->product, &source, grid, on_chip, err);
}
