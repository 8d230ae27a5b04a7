/* A plan loaded on an OpenCL device: its buffers, and lists of kernels with every argument bound.
 *
 * There is a list for each side of OP_KEEP_OUTPUTS and each size of batch. Kernels read all that varies from
 * the step buffer, and also accept a larger grid than the step needs. */
#ifndef OPENCL_PROGRAM_H
#define OPENCL_PROGRAM_H

#include "backend/opencl/device.h"
#include "base/memory.h"
#include "base/util.h"
#include "platform/marker.h"

typedef enum gpu_batch { BATCH_ONE, BATCH_FEW, BATCH_MANY, N_BATCHES } gpu_batch;
enum { FEW_ROWS = 16 };

typedef enum gpu_side { SIDE_ROWS, SIDE_OUTPUTS, N_SIDES } gpu_side;

/* The head of one side's part of the step buffer: STEP in kernels/common.cl. */
typedef struct gpu_view {
    int32_t rows, runs, pages;
    union {
        int32_t shortlist; /* for the outputs */
        int32_t revocable; /* for the rows */
        int32_t first_row; /* for the rows that are run again: where they lay in their step */
    };
} gpu_view;

/* The work-groups of a launch. Axis 0 follows the step: it has a group for every `tile` items, at `per_row`
 * items a row. Zero means 1 throughout. */
typedef struct gpu_grid {
    int lanes;
    int per_row, tile;
    bool by_runs; /* no tile crosses from one sequence to the next */
    bool fixed;   /* axis 0 has `per_row` groups, whatever the step */
    int experts;  /* items are routes, and no tile crosses from one of so many experts to the next */
    int groups1, groups2;
    int least_rows, most_rows; /* of the steps that need the launch, where they are not 0 */
    bool if_revocable;         /* only such steps need it */
    /* For attention, as KV_SPLITS takes them. */
    enum { SPLITS_NONE, SPLITS_ON_AXIS2, SPLITS_REQUIRED } splits;
    int budget, most_pages;
    /* For attention that takes `budget` pages at a time. Tiles are then on axis 2, and axis 0 has a group for
     * every `positions` in the chunk, or without them `groups2`. */
    bool chunked;
    int chunk, positions;
} gpu_grid;

typedef struct gpu_launch {
    cl_kernel kernel;
    gpu_grid grid;
    int op;    /* that the profile charges */
    int cache; /* whose buffer is argument 0, or -1 */
    cl_event event;
} gpu_launch;

typedef struct gpu_list {
    gpu_side side;
    gpu_batch batch;
    int most_rows; /* 0 if no step has such a batch */
    gpu_launch *launches;
    size_t count, capacity;
    uint64_t key;           /* of its kernels' sources */
    uint64_t private_bytes; /* the most that a lane of any of them takes */
    bool has_run;
    qcom_recording *recordings; /* that stand for its launches, if there are any */
    size_t n_recordings;
    uint64_t recorded_launches;
} gpu_list;

/* Columns of a buffer of rows, in floats. */
typedef struct gpu_place {
    cl_mem buffer;
    int offset, stride;
} gpu_place;

/* An op_norm's launch: sum = scale * (base + rms(branch; weight) + bias) over each `size` of `width` columns.
 */
typedef struct gpu_norm {
    gpu_place branch, base, sum; /* no buffer in `base` for none */
    cl_mem weight;
    int width, size;
    float eps, scale;
    /* For gpu_emit_norm alone. */
    bool centred, sigmoid_gate;
    cl_mem bias; /* or NULL */
} gpu_norm;

/* While a list for one row is bound: the latest norm that was left to the product after it. */
typedef struct gpu_deferred {
    gpu_norm norm;
    int reader; /* that product's op, or 0 */
    bool taken; /* by the first of its launches */
    bool moved; /* the norm's `out` lies in a spare row, which is `norm.sum` */
} gpu_deferred;

/* Working memory that is dead between ops. Uses that are live together take different slots. */
typedef enum gpu_scratch_slot {
    SCRATCH_INPUT,
    SCRATCH_PARTIAL,
    SCRATCH_ROUTES,
    SCRATCH_ROUTE_TILES,
    SCRATCH_HIDDEN,
    SCRATCH_ON_CHIP,
    N_SCRATCH_SLOTS,
} gpu_scratch_slot;

/* Host memory that the device copies to or from in every step. */
typedef struct gpu_mailbox {
    void *data;
    size_t bytes;
    cl_mem pinned; /* what `data` maps, or NULL if it is a plain region */
} gpu_mailbox;

typedef struct gpu_program {
    program base;
    gpu_device *dev;
    const plan *plan;
    program_limits limits;
    const char *kernels; /* only while loading */
    arena memory;
    cl_mem *owned;
    size_t n_owned, owned_capacity;

    cl_mem buffers[MAX_BUFFERS];
    struct {
        cl_mem buffer;
        size_t bytes;
    } scratch[N_SCRATCH_SLOTS];
    cl_mem *caches, *states; /* for each of the plan's */
    int pages[N_POOLS];      /* that exist */
    void *page_copy;         /* room for one page of any cache */

    int first_output_op; /* n_ops if there is no OP_KEEP_OUTPUTS */
    int n_ops_bound;
    gpu_list lists[N_SIDES][N_BATCHES];
    gpu_list keep, select, redo;
    step_row revocable[MOST_REVOCABLE_ROWS]; /* the rows of the last such step */
    gpu_deferred deferred;
    int most_shortlist; /* 0 if the result cannot be shortlisted */

    /* The step buffer is the page tables, then a view of each side, then the outputs' indices among the rows.
     */
    cl_mem step, shortlists;
    int views[N_SIDES], output_indices; /* where each begins, in units of 16 bytes */
    gpu_mailbox step_copy, stream_copy, result_copy;
    step_result result;
    double row_work, step_work; /* multiply-adds */
    marker first_run;
    gpu_list *running[N_SIDES];
    int first_op, end_op; /* of the part of a step that is running; end_op is 0 if that goes to the end */
} gpu_program;

static inline gpu_program *gpu_program_of(const program *prog) {
    return (gpu_program *)prog;
}

/* memory.c: what these make lasts until the program is unloaded. */

/* Adds its size to `*counter`, one of the program's. */
wyrm_status gpu_allocate(gpu_program *prog, cl_mem_flags flags, size_t bytes, uint64_t *counter,
                         cl_mem *buffer, wyrm_error *err);
/* Padded with zeros to whole blocks. Without `values`, a buffer that only fills the argument. */
wyrm_status gpu_upload(gpu_program *prog, const float *values, size_t count, cl_mem *buffer, wyrm_error *err);
/* At least `bytes`, which hold zeros or what another op left. */
wyrm_status gpu_scratch(gpu_program *prog, gpu_scratch_slot slot, size_t bytes, cl_mem *buffer,
                        wyrm_error *err);
/* Views a buffer as texels of four channels, or fails with WYRM_ERR_UNSUPPORTED if they are too many. */
wyrm_status gpu_image_of(gpu_program *prog, cl_mem buffer, cl_channel_type channel, size_t texels,
                         cl_mem *image, wyrm_error *err);
gpu_place gpu_place_of(const gpu_program *prog, operand x);
wyrm_status gpu_memory_create(gpu_program *prog, wyrm_error *err);
void gpu_memory_free(gpu_program *prog);

/* launch.c */

typedef struct gpu_arg {
    size_t size;
    const void *value;
} gpu_arg;

#define ARG_BUFFER(buffer)                 \
    {                                      \
        sizeof(cl_mem), (const cl_mem[]) { \
            buffer                         \
        }                                  \
    }
#define ARG_INT(value)                     \
    {                                      \
        sizeof(cl_int), (const cl_int[]) { \
            (cl_int)(value)                \
        }                                  \
    }
#define ARG_INT4(values) {sizeof(cl_int4), values}
#define ARG_FLOAT(value)                       \
    {                                          \
        sizeof(cl_float), (const cl_float[]) { \
            value                              \
        }                                      \
    }
/* The kernels' INPUT or OUTPUT, and STEP. */
#define ARG_PLACE(place)                    \
    ARG_BUFFER((place).buffer), {           \
        sizeof(cl_int2), (const cl_int[]) { \
            (place).offset, (place).stride  \
        }                                   \
    }
#define ARG_OPERAND(prog, x) ARG_PLACE(gpu_place_of(prog, x))
#define ARG_STEP(prog, list) ARG_BUFFER((prog)->step), ARG_INT((prog)->views[(list)->side])

/* Appends a launch, or fails with WYRM_ERR_UNSUPPORTED if the kernel does not build or fit the device. An
 * argument of size 0 ends `args`. */
wyrm_status gpu_list_add(gpu_program *prog, gpu_list *list, const gpu_source *source, gpu_grid grid,
                         const gpu_arg *args, wyrm_error *err);
#define GPU_ARGS(...) ((const gpu_arg[]){__VA_ARGS__, {0}})
void gpu_list_truncate(gpu_program *prog, gpu_list *list, size_t count);
void gpu_list_free(gpu_program *prog, gpu_list *list);

/* Points the launches that read this cache at its present buffer. */
wyrm_status gpu_list_bind_cache(gpu_program *prog, gpu_list *list, int cache, wyrm_error *err);

/* Enqueues a launch and counts it, unless the step does not need it. */
cl_int gpu_launch_enqueue(gpu_program *prog, cl_command_queue queue, gpu_launch *launch, gpu_view view,
                          uint64_t *count);
/* Enqueues a list, or what the running part has of it, for a step that `view` describes. */
wyrm_status gpu_list_run(gpu_program *prog, gpu_list *list, gpu_view view, wyrm_error *err);
/* Once they have finished, adds its launches to the profile. */
void gpu_list_account(gpu_program *prog, gpu_list *list);

/* replay.c. A recording holds its kernels' arguments, so it is made again whenever a cache moves. */
wyrm_status gpu_list_make_recordings(gpu_program *prog, gpu_list *list, wyrm_error *err);
wyrm_status gpu_list_replay(gpu_program *prog, const gpu_list *list, wyrm_error *err);
void gpu_list_forget_recordings(gpu_program *prog, gpu_list *list);
/* Records the lists for one row that are not yet, where that is possible and trusted. */
void gpu_prepare_replay(gpu_program *prog);

/* The lists of the op being bound that some step will run. */
gpu_list *gpu_next_list(gpu_program *prog, gpu_list *previous);
#define FOR_EACH_LIST(list, prog) \
    for (gpu_list * (list) = gpu_next_list(prog, NULL); (list); (list) = gpu_next_list(prog, list))

/* Each uploads what the op needs and appends its launches to those lists. */
wyrm_status gpu_bind_matmul(gpu_program *prog, const op_matmul *o, wyrm_error *err);
wyrm_status gpu_bind_glu(gpu_program *prog, const op_glu *o, wyrm_error *err);
wyrm_status gpu_bind_experts(gpu_program *prog, const op_experts *o, wyrm_error *err);
wyrm_status gpu_bind_attention(gpu_program *prog, const op_attention *o, wyrm_error *err);
wyrm_status gpu_bind_gate(gpu_program *prog, const op_gate *o, wyrm_error *err);
wyrm_status gpu_bind_norm(gpu_program *prog, const op_norm *o, wyrm_error *err);
wyrm_status gpu_bind_rotate(gpu_program *prog, const op_rotate *o, wyrm_error *err);
wyrm_status gpu_bind_short_conv(gpu_program *prog, const op_short_conv *o, wyrm_error *err);
wyrm_status gpu_bind_delta_net(gpu_program *prog, const op_delta_net *o, wyrm_error *err);
wyrm_status gpu_bind_grid_conv(gpu_program *prog, const op_grid_conv *o, wyrm_error *err);
wyrm_status gpu_bind_clamp(gpu_program *prog, const op_clamp *o, wyrm_error *err);
/* Its FINISH_ flags. */
int gpu_activation_flags(activation a);
/* What the op keeps for gpu_take_back. */
size_t gpu_kept_bytes(const plan *p, const program_limits *limits, const op *o);
wyrm_status gpu_prepare_norm(gpu_program *prog, const op_norm *o, gpu_norm *n, wyrm_error *err);
/* `gate` has no buffer, or is what the result is multiplied by after SiLU. */
wyrm_status gpu_emit_norm(gpu_program *prog, gpu_list *list, const gpu_norm *n, gpu_place gate,
                          wyrm_error *err);
/* Fills the `keep` and `select` lists. */
wyrm_status gpu_bind_outputs(gpu_program *prog, wyrm_error *err);

/* The rest of the back-end interface, from step.c and state.c. */
wyrm_status gpu_submit(program *base, const step *s, wyrm_error *err);
wyrm_status gpu_wait(program *base, step_result *result, wyrm_error *err);
wyrm_status gpu_take_back(program *base, int first_row, int n_rows, wyrm_error *err);
wyrm_status gpu_reserve(program *base, page_pool pool, int n_pages, wyrm_error *err);
wyrm_status gpu_read_page(program *prog, page_pool pool, int page, void *portable, wyrm_error *err);
wyrm_status gpu_write_page(program *prog, page_pool pool, int page, const void *portable, wyrm_error *err);
wyrm_status gpu_read_state(program *prog, int sequence, float *portable, wyrm_error *err);
wyrm_status gpu_write_state(program *prog, int sequence, const float *portable, wyrm_error *err);

/* KV_F16, KV_Q8 or KV_Q4. */
int gpu_kv_type(const tensor_type *type);
size_t gpu_page_bytes(const kv_cache *cache);

#endif
