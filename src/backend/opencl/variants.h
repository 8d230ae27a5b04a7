/* Kernel variants: the ways to do the two jobs that take the time, and the choice among them. */
#ifndef OPENCL_VARIANTS_H
#define OPENCL_VARIANTS_H

#include "backend/opencl/program.h"

/* What a part of a product is packed from: one matrix, or a gate and its up matrix woven together. */
typedef struct gpu_part {
    matrix weight, up;
    const float *bias, *up_bias;
    operand out;
} gpu_part;

/* Packed matrices in one buffer that share an input and an output buffer, and what to do with the products:
 * WEIGHTS, NORMED_INPUT and FINISH in kernels/weights.cl. They are all quantised or all floats, in at most
 * two forms. */
typedef struct gpu_product {
    cl_mem weights;
    size_t bytes;
    int cols, n_parts, panels;
    /* Of each part: its first panel (INT32_MAX past the last part), the 16-byte unit where that begins, its
     * form, its outputs and their first column. */
    cl_int part_panel[4], part_unit[4], part_form[4], part_rows[4], part_column[4];

    gpu_place x, out, factor;
    cl_mem norm, bias; /* bias has a value for each packed row */
    float eps;         /* negative if there is no norm */
    float softcap;
    int finish;
    gpu_norm post_norm; /* if it has a weight, x is its sum, and is yet to be written; one row only */

    /* For experts: `routed` tokens for each row of the step, each `sharing` of which read one row of x. A
     * token's entry in `routes` picks one of the matrices, which lie `panels` apart. */
    int routed, sharing;
    cl_mem routes;

    const float *norm_origin;
    gpu_part origins[4];
    const matrix *experts, *expert_ups;
} gpu_product;

#define ARG_WEIGHTS(p)                                                                                 \
    ARG_BUFFER((p)->weights), ARG_INT((p)->cols), ARG_INT4((p)->part_panel), ARG_INT4((p)->part_unit), \
        ARG_INT4((p)->part_form), ARG_INT4((p)->part_rows), ARG_INT4((p)->part_column)
#define ARG_NORMED_INPUT(p) ARG_PLACE((p)->x), ARG_BUFFER((p)->norm), ARG_FLOAT((p)->eps)
#define ARG_FINISH(p)                                                                         \
    ARG_PLACE((p)->out), ARG_PLACE((p)->factor), ARG_BUFFER((p)->bias), ARG_INT((p)->finish), \
        ARG_FLOAT((p)->softcap)

/* What a variant does for one list: a product, or attention. */
typedef struct gpu_job {
    const op *op;
    const gpu_product *product;
    cl_mem norms; /* attention's weights for q, then for k */
} gpu_job;

typedef struct gpu_variant gpu_variant;

/* Appends the job's launches. WYRM_ERR_UNSUPPORTED means that another variant should be tried. */
typedef wyrm_status gpu_emit_fn(gpu_program *prog, gpu_list *list, const gpu_variant *variant,
                                const gpu_job *job, wyrm_error *err);

typedef enum gpu_work {
    WORK_QUANTISED = 1,
    WORK_FLOATS = 2,
    WORK_QUANTISED_EXPERTS = 4,
    WORK_FLOAT_EXPERTS = 8,
    WORK_ATTENTION = 16,
} gpu_work;

enum { ONE = 1 << BATCH_ONE, FEW = 1 << BATCH_FEW, MANY = 1 << BATCH_MANY, ANY_BATCH = ONE | FEW | MANY };

struct gpu_variant {
    const char *name;
    gpu_emit_fn *emit;
    unsigned batches;                         /* 1 << gpu_batch for each that it serves */
    unsigned work;                            /* the gpu_work that it can do */
    bool (*available)(const gpu_device *dev); /* or NULL for every device */
    /* Optional: whether a GPU that is no Adreno should try it before the rest. */
    bool (*suits_desktop)(const gpu_device *dev, const gpu_job *job);
    bool for_adreno; /* other devices try it last */
    int first_until; /* an Adreno up to this model tries it before the rest */
    bool races;      /* an untuned Adreno times it against the others that do */
    bool unfused;    /* attention that -fa off asks for and -fa on bans */
    int other_lanes; /* a second launch size, for the tuner and for when the first fails; or 0 */

    /* For `emit`; each kernel's file says what it makes of them. */
    bool int8, khronos_dot, fitted, weight_image, input_image, unsigned_inputs, on_chip;
    int lanes, tokens, rows, row_waves, k_waves, ahead, queries;
};

/* The back-end interface's. */
const char *gpu_variant_name(const device *dev, int index);
bool gpu_variant_serves(const device *dev, const char *variant, const op *o);
size_t gpu_extra_scratch(const device *base, const plan *p, const program_limits *limits);

/* A variant at one launch size. */
typedef struct gpu_candidate {
    gpu_variant variant;
    char name[LEDGER_WORD_BYTES]; /* "gemv_int8", or at its other size "gemv_int8/128" */
    int row;                      /* in the table */
    bool asked_for;               /* by --kernels or -fa off, so that tuning has no say */
    bool forced;                  /* by --kernels, so that it runs even if it is wrong */
} gpu_candidate;

/* Fills in what could do the job, in the order to try them, and returns how many. */
enum { MOST_CANDIDATES = 24 };
int gpu_candidates(const gpu_program *prog, const gpu_list *list, const gpu_job *job,
                   gpu_candidate *candidates);

/* choose.c: chooses a variant for the job, and has it append its launches. */
wyrm_status gpu_emit_job(gpu_program *prog, gpu_list *list, const gpu_job *job, wyrm_error *err);

/* Whether the job is worth a program of its own, or a race. */
bool gpu_job_is_large(const gpu_device *dev, const gpu_job *job);

/* Whether kernels are to be compiled for one form or head size. */
bool gpu_specialises(const gpu_program *prog);

/* product.c */
gpu_emit_fn gpu_emit_gemv, gpu_emit_gemm, gpu_emit_grouped;
gpu_source gpu_product_source(const char *kernel, const unsigned char *text, bool int8, int dot);
/* Appends the kernel that fills the variant's STAGED_INPUT, in tiles of `pitch` tokens. */
wyrm_status gpu_emit_stage(gpu_program *prog, gpu_list *list, const gpu_product *p, const gpu_variant *v,
                           int pitch, cl_mem *staged, wyrm_error *err);

/* expanded_product.c */
gpu_emit_fn gpu_emit_half_gemm, gpu_emit_wave_gemm, gpu_emit_wave_bytes;
size_t gpu_expanded_bytes(const gpu_device *dev, int panels, int cols);
bool gpu_has_images(const gpu_device *dev);
bool gpu_may_have_wave_memory(const gpu_device *dev);
/* Gives a WAVE_KERNEL its options, and the buffer for its ON_CHIP. */
wyrm_status gpu_use_wave_memory(gpu_program *prog, int slot_bytes, gpu_source *source, cl_mem *on_chip,
                                wyrm_error *err);

#endif
