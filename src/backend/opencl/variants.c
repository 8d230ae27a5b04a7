#include "backend/opencl/variants.h"

#include "backend/opencl/attention.h"

#include <stdio.h>

enum { ANY_MATRIX = WORK_QUANTISED | WORK_FLOATS, ANY_EXPERTS = WORK_QUANTISED_EXPERTS | WORK_FLOAT_EXPERTS };
enum { ANY_BYTES = WORK_QUANTISED | WORK_QUANTISED_EXPERTS };
enum { LARGE_MATRIX = 1 << 19 };

/* Not a row of the table: forcing or banning this name overrides the device's `specialise`. */
static const char specialised[] = "specialised";

static bool has_second_dot(const gpu_device *dev) {
    return dev->dot == DOT_QCOM && gpu_has_extension(dev, "cl_khr_integer_dot_product");
}

static bool is_adreno(const gpu_device *dev) {
    return dev->family == GPU_ADRENO;
}

/* Waves of 64 lanes would break up the broadcasts of a variant that is laid out for 32. */
static bool not_adreno(const gpu_device *dev) {
    return dev->family != GPU_ADRENO;
}

static bool always(const gpu_device *dev, const gpu_job *job) {
    (void)dev;
    (void)job;
    return true;
}

/* Before compute capability 7, most of NVIDIA's cards multiply halves very slowly. */
static bool has_fast_halves(const gpu_device *dev, const gpu_job *job) {
    (void)job;
    return dev->capability >= 70;
}

static bool has_wave_dot(const gpu_device *dev) {
    return gpu_may_have_wave_memory(dev) && dev->dot == DOT_QCOM;
}

bool gpu_job_is_large(const gpu_device *dev, const gpu_job *job) {
    (void)dev;
    return !job->product ||
           (size_t)job->product->panels * PANEL_ROWS * (size_t)job->product->cols >= LARGE_MATRIX;
}

/* As a router is, which has too few rows to fill a large GPU. */
static bool is_small(const gpu_device *dev, const gpu_job *job) {
    return !gpu_job_is_large(dev, job);
}

#define GEMV gpu_emit_gemv
#define GEMM gpu_emit_gemm
#define GROUPED gpu_emit_grouped

/* Best first for an Adreno, by what has been published about it. Each job ends in a plain variant. */
// clang-format off
static const gpu_variant variants[] = {
    {"gemm_int8", GEMM, MANY, WORK_QUANTISED, .races = true, .int8 = true,
        .lanes = 64, .other_lanes = 128, .tokens = 2, .rows = 32, .row_waves = 1, .k_waves = 1},
    {"gemm_int8_khr", GEMM, MANY, WORK_QUANTISED, has_second_dot, .int8 = true, .khronos_dot = true,
        .lanes = 64, .tokens = 2, .rows = 32, .row_waves = 1, .k_waves = 1},
    {"gemm_int8_long", GEMM, MANY, WORK_QUANTISED, is_adreno, .races = true, .int8 = true,
        .lanes = 64, .tokens = 4, .rows = 16, .row_waves = 1, .k_waves = 1},
    {"gemm_int8_tiled", GEMM, MANY, WORK_QUANTISED, not_adreno, always, .int8 = true,
        .lanes = 32, .tokens = 2, .rows = 16, .row_waves = 1, .k_waves = 4},
    {"gemm_wave_int8", gpu_emit_wave_bytes, MANY, WORK_QUANTISED, has_wave_dot, .races = true, .int8 = true,
        .input_image = true, .unsigned_inputs = true, .lanes = 128, .other_lanes = 256},
    {"gemm_wave", gpu_emit_wave_gemm, MANY, ANY_MATRIX, gpu_may_have_wave_memory, .races = true,
        .lanes = 128, .other_lanes = 256},
    {"gemm_half", gpu_emit_half_gemm, MANY, ANY_MATRIX, gpu_has_images, .for_adreno = true,
        .lanes = 128, .other_lanes = 256, .tokens = 4},
    {"gemm_float_tiled", GEMM, MANY, WORK_FLOATS, not_adreno, always,
        .lanes = 32, .tokens = 2, .rows = 16, .row_waves = 1, .k_waves = 4},
    {"gemm_float", GEMM, MANY, ANY_MATRIX,
        .lanes = 64, .tokens = 1, .rows = 32, .row_waves = 1, .k_waves = 1},

    {"grouped_int8", GROUPED, FEW | MANY, WORK_QUANTISED_EXPERTS, .races = true, .int8 = true,
        .lanes = 64, .other_lanes = 128, .tokens = 32, .rows = 2},
    {"grouped_int8_tall", GROUPED, FEW | MANY, WORK_QUANTISED_EXPERTS, is_adreno, .races = true, .int8 = true,
        .lanes = 64, .other_lanes = 128, .tokens = 16, .rows = 4},
    {"grouped_int8_wide", GROUPED, MANY, WORK_QUANTISED_EXPERTS, not_adreno, always, .int8 = true,
        .lanes = 128, .tokens = 16, .rows = 2},
    {"grouped_float", GROUPED, MANY, ANY_EXPERTS,
        .lanes = 64, .tokens = 16, .rows = 2},

    {"few_image", GEMV, FEW, WORK_QUANTISED, gpu_has_images, .for_adreno = true, .int8 = true, .input_image = true,
        .lanes = 128, .tokens = 4, .rows = 4, .ahead = 1},
    {"few_int8", GEMV, FEW, WORK_QUANTISED, .int8 = true,
        .lanes = 128, .tokens = 4, .rows = 4, .ahead = 1},
    {"few_int8_wide", GEMV, FEW, WORK_QUANTISED, NULL, always, .int8 = true,
        .lanes = 256, .tokens = 4, .rows = 1, .ahead = 2},
    {"few_float", GEMV, FEW, ANY_MATRIX,
        .lanes = 128, .tokens = 4, .rows = 1, .ahead = 1},

    {"gemv_int8", GEMV, ANY_BATCH, ANY_BYTES, .int8 = true,
        .lanes = 128, .other_lanes = 256, .tokens = 1, .rows = 2, .ahead = 1},
    {"gemv_image", GEMV, ONE, ANY_BYTES, gpu_has_images, .for_adreno = true, .first_until = 730, .int8 = true,
        .weight_image = true, .lanes = 128, .tokens = 1, .rows = 2, .ahead = 1},
    {"gemv_fitted", GEMV, ONE, ANY_BYTES, NULL, gpu_job_is_large, .int8 = true, .fitted = true,
        .lanes = 256, .tokens = 1, .rows = 1, .ahead = 2},
    {"gemv_int8_wide", GEMV, ANY_BATCH, ANY_BYTES, NULL, always, .int8 = true,
        .lanes = 256, .tokens = 1, .rows = 1, .ahead = 2},
    {"gemv_staged", GEMV, ONE | FEW, WORK_QUANTISED, .int8 = true,
        .lanes = 256, .tokens = 2, .rows = 1, .ahead = 2},
    {"gemv_float", GEMV, ANY_BATCH, ANY_MATRIX | ANY_EXPERTS,
        .lanes = 128, .other_lanes = 256, .tokens = 1, .rows = 1, .ahead = 1},
    {"gemv_float_wide", GEMV, ONE, WORK_FLOATS, not_adreno, is_small,
        .lanes = 256, .tokens = 1, .rows = 1, .ahead = 1},

    {"two_gemm_wave", gpu_emit_two_gemm, MANY, WORK_ATTENTION, gpu_may_have_wave_memory,
        .unfused = true, .races = true, .on_chip = true, .lanes = 128, .queries = 1, .k_waves = 1},
    {"two_gemm", gpu_emit_two_gemm, MANY, WORK_ATTENTION, .for_adreno = true,
        .unfused = true, .races = true, .lanes = 64, .queries = 2, .k_waves = 1},
    {"flash", gpu_emit_flash, ANY_BATCH, WORK_ATTENTION, .lanes = 256, .queries = 8},
    {"flash_fitted", gpu_emit_flash, ONE, WORK_ATTENTION, NULL, always, .fitted = true, .lanes = 256, .queries = 8},
    {"two_gemm_tiled", gpu_emit_tiled, MANY, WORK_ATTENTION, not_adreno, has_fast_halves,
        .unfused = true, .lanes = 32, .queries = 2, .k_waves = 4},
    {"flash_narrow", gpu_emit_flash, ANY_BATCH, WORK_ATTENTION, .lanes = 128, .queries = 4},
};
// clang-format on

static bool is_available(const gpu_device *dev, const gpu_variant *v) {
    return !v->available || v->available(dev);
}

const char *gpu_variant_name(const device *dev, int index) {
    for (const gpu_variant *v = variants; v < variants + COUNT_OF(variants); v++)
        if (is_available(gpu_device_of(dev), v) && index-- == 0)
            return v->name;
    if (index == 1 && gpu_has_extension(gpu_device_of(dev), "cl_qcom_recordable_queues"))
        return RECORDED_QUEUES;
    return index == 0 ? specialised : NULL;
}

/* A fitted variant compiles a program for each shape, so it is checked only on shapes that models have. */
static unsigned matrix_work(const gpu_variant *v, const matrix *m) {
    if (!m->data || (v->fitted && (size_t)m->rows * (size_t)m->cols < LARGE_MATRIX))
        return 0;
    return m->type->split ? WORK_QUANTISED : WORK_FLOATS;
}

static unsigned op_work(const gpu_variant *v, const op *o) {
    unsigned work = 0;
    for (int i = 0; o->kind == OP_MATMUL && i < o->matmul.n_parts; i++)
        work |= matrix_work(v, &o->matmul.parts[i].weight);
    if (o->kind == OP_GLU)
        work = matrix_work(v, &o->glu.gate) | matrix_work(v, &o->glu.up);
    if (o->kind == OP_EXPERTS && matrix_work(v, o->experts.gate))
        work = o->experts.gate->type->split ? WORK_QUANTISED_EXPERTS : WORK_FLOAT_EXPERTS;
    if (o->kind == OP_ATTENTION && (!v->fitted || o->attention.head_size == 128))
        work = WORK_ATTENTION;
    return work;
}

bool gpu_variant_serves(const device *dev, const char *variant, const op *o) {
    (void)dev;
    for (const gpu_variant *v = variants; v < variants + COUNT_OF(variants); v++)
        if (strcmp(v->name, variant) == 0)
            return v->work & op_work(v, o);
    return false;
}

bool gpu_specialises(const gpu_program *prog) {
    const variant_wish wish = variant_wish_of(prog->kernels, specialised);
    return wish == VARIANT_FREE ? prog->dev->specialise : wish == VARIANT_FORCED;
}

static unsigned work_of(const gpu_job *job) {
    const gpu_product *p = job->product;
    if (!p)
        return WORK_ATTENTION;
    if (FORM_IS_FLOAT(p->part_form[0]))
        return p->routed ? WORK_FLOAT_EXPERTS : WORK_FLOATS;
    return p->routed ? WORK_QUANTISED_EXPERTS : WORK_QUANTISED;
}

enum { RANK_FORCED, RANK_ASKED, RANK_SUITED, RANK_USUAL, RANK_LAST, N_RANKS };

/* N_RANKS if it is not to be tried. */
static int rank_of(const gpu_program *prog, const gpu_list *list, const gpu_variant *v, const gpu_job *job) {
    const gpu_device *dev = prog->dev;
    const variant_wish wish = variant_wish_of(prog->kernels, v->name);
    if (wish == VARIANT_BANNED || !(v->batches & 1U << list->batch) || (work_of(job) & ~v->work) ||
        !is_available(dev, v))
        return N_RANKS;
    if (wish == VARIANT_FORCED)
        return RANK_FORCED;
    if (v->unfused && dev->options->flash_attention != WYRM_AUTO)
        return dev->options->flash_attention == WYRM_OFF ? RANK_ASKED : N_RANKS;
    if (v->for_adreno && dev->family != GPU_ADRENO)
        return RANK_LAST;
    if (dev->model > 0 && dev->model <= v->first_until)
        return RANK_SUITED;
    const bool desktop = dev->family != GPU_ADRENO && dev->specialise;
    return desktop && v->suits_desktop && v->suits_desktop(dev, job) ? RANK_SUITED : RANK_USUAL;
}

int gpu_candidates(const gpu_program *prog, const gpu_list *list, const gpu_job *job,
                   gpu_candidate *candidates) {
    int count = 0;
    for (int rank = 0; rank < N_RANKS; rank++)
        for (int row = 0; row < (int)COUNT_OF(variants) && count + 2 <= MOST_CANDIDATES; row++) {
            const gpu_variant *v = &variants[row];
            if (rank_of(prog, list, v, job) != rank)
                continue;
            gpu_candidate *first = &candidates[count++];
            *first = (gpu_candidate){*v, "", row, rank <= RANK_ASKED, rank == RANK_FORCED};
            snprintf(first->name, sizeof first->name, "%s", v->name);
            if (v->other_lanes == 0)
                continue;
            gpu_candidate *second = &candidates[count++];
            *second = *first;
            second->variant.races = false;
            second->variant.lanes = v->other_lanes;
            snprintf(second->name, sizeof second->name, "%s/%d", v->name, v->other_lanes);
        }
    return count;
}

/* Whether the variant is forced, or else allowed and `wanted`. */
static bool is_likely(const gpu_device *dev, const gpu_variant *v, bool wanted) {
    const variant_wish wish = variant_wish_of(dev->options->kernels, v->name);
    return is_available(dev, v) && (wish == VARIANT_FORCED || (wish == VARIANT_FREE && wanted));
}

/* The scratch memory that the likely variant takes for a prompt's batch of `rows`. */
static size_t attention_bytes(const gpu_device *dev, const program_limits *limits, int rows,
                              const op_attention *o) {
    const wyrm_switch flash = dev->options->flash_attention;
    for (const gpu_variant *v = variants; v < variants + COUNT_OF(variants); v++) {
        if (!v->unfused)
            continue;
        const bool suited = is_adreno(dev) || (v->suits_desktop && v->suits_desktop(dev, NULL));
        if (is_likely(dev, v, flash == WYRM_AUTO ? suited : flash == WYRM_OFF))
            return gpu_two_gemm_bytes(dev, limits, rows, v, o);
    }
    return 0;
}

/* Each route has a row of hidden values, the same rounded, and a row of results. */
static size_t routes_bytes(const op_experts *o, int rows) {
    return (size_t)rows * (size_t)o->n_used * (size_t)(o->down->cols * 3 / 2 + o->down->rows) * sizeof(float);
}

static size_t op_expanded_bytes(const gpu_device *dev, const op *o) {
    if (o->kind == OP_GLU)
        return gpu_expanded_bytes(dev, DIV_UP(2 * o->glu.gate.rows, PANEL_ROWS), o->glu.gate.cols);
    int panels = 0;
    for (int i = 0; o->kind == OP_MATMUL && i < o->matmul.n_parts; i++)
        panels += DIV_UP(o->matmul.parts[i].weight.rows, PANEL_ROWS);
    return panels ? gpu_expanded_bytes(dev, panels, o->matmul.parts[0].weight.cols) : 0;
}

/* Expanded weights, attention's scores and experts' results share one buffer, whose smaller forerunners stay.
 */
size_t gpu_extra_scratch(const device *base, const plan *p, const program_limits *limits) {
    const gpu_device *dev = gpu_device_of(base);
    bool expands = false;
    for (const gpu_variant *v = variants; v < variants + COUNT_OF(variants); v++)
        if (v->emit == gpu_emit_half_gemm || v->emit == gpu_emit_wave_gemm || v->emit == gpu_emit_wave_bytes)
            expands |= is_likely(dev, v, is_adreno(dev));
    size_t total = 0, largest = 0;
    int rows = p->starts_at_outputs ? limits->outputs : limits->rows;
    for (const op *o = p->ops; o < p->ops + p->n_ops; o++) {
        rows = o->kind == OP_KEEP_OUTPUTS ? limits->outputs : rows;
        size_t bytes = 0;
        if (rows > FEW_ROWS && o->kind == OP_ATTENTION)
            bytes = attention_bytes(dev, limits, rows, &o->attention);
        else if (o->kind == OP_EXPERTS)
            bytes = routes_bytes(&o->experts, rows);
        else if (rows > FEW_ROWS && expands)
            bytes = op_expanded_bytes(dev, o);
        total += bytes > largest ? bytes : 0;
        total += gpu_kept_bytes(p, limits, o);
        largest = MAX(largest, bytes);
    }
    return total;
}
