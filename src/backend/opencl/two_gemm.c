/* Binds the attention of kernels/two_gemm.cl. */
#include "backend/opencl/attention.h"

extern const unsigned char opencl_two_gemm[];

enum { QUERIES = 64, TURN_LANES = 64, LANES = 128, GROUP_COLUMNS = 64 };
enum { CELL_BYTES = QUERIES * PAGE_TOKENS * sizeof(float) };
/* Scores get the first of these, or more if a full context would otherwise take too many chunks. Buffers of
 * scores near 1 GiB have been corrupted on an Adreno 830. */
enum { USUAL_SCORE_BYTES = 32 << 20, MOST_SCORE_BYTES = 256 << 20, MOST_CHUNKS = 32 };

#define ARG_CHUNKED(grid, o)                                                   \
    ARG_INT((grid).budget), ARG_INT((grid).most_pages), ARG_INT((grid).chunk), \
        ARG_INT((o)->window ? (o)->window : INT32_MAX)

/* Tiles of queries are scored `at_once` against up to `pages` pages, which takes `bytes`. */
typedef struct scoring {
    int tiles, pages, at_once;
    size_t bytes; /* 0 if that would be too many */
} scoring;

static scoring plan_scoring(const gpu_device *dev, const program_limits *limits, int rows,
                            const op_attention *o) {
    const int tiles = DIV_UP(rows * (o->heads / o->kv_heads), QUERIES) + MIN(limits->sequences, rows) - 1;
    const int context = limits->pages_per_sequence;
    /* The rows that a list of outputs holds may lie anywhere in their batch. */
    const int pages = o->window ? MIN(DIV_UP(o->window + limits->rows, PAGE_TOKENS) + 1, context) : context;
    const size_t tile_bytes = (size_t)pages * (size_t)o->kv_heads * CELL_BYTES;
    const size_t usual = MIN(USUAL_SCORE_BYTES, dev->max_buffer);
    const int at_once = MAX((int)MIN(usual / tile_bytes, (size_t)tiles), DIV_UP(tiles, MOST_CHUNKS));
    const size_t bytes = (size_t)at_once * tile_bytes;
    return (scoring){tiles, pages, at_once, bytes > MIN(MOST_SCORE_BYTES, dev->max_buffer) ? 0 : bytes};
}

size_t gpu_score_bytes(const gpu_device *dev, const program_limits *limits, int rows, const op_attention *o) {
    return plan_scoring(dev, limits, rows, o).bytes;
}

static wyrm_status emit_chunk(gpu_program *prog, gpu_list *list, const op_attention *o, gpu_grid grid,
                              cl_mem turned, cl_mem scores, wyrm_error *err) {
    const int flags = attention_flags(o);
    gpu_source source = attention_source(prog, o, "score", opencl_two_gemm);
    grid.chunking = CHUNKS_BY_PAGE;
    TRY(attention_list_add(prog, list, o, &source, grid,
                           GPU_ARGS(ARG_CACHE(prog, o), ARG_STEP(prog, list), ARG_HEADS(o, flags),
                                    ARG_CHUNKED(grid, o), ARG_BUFFER(turned), ARG_BUFFER(scores)),
                           err));
    source.kernel = "soften";
    grid.chunking = CHUNKS_WHOLE;
    TRY(gpu_list_add(
        prog, list, &source, grid,
        GPU_ARGS(ARG_STEP(prog, list), ARG_HEADS(o, flags), ARG_CHUNKED(grid, o), ARG_BUFFER(scores)), err));
    source.kernel = "weigh";
    grid.groups2 = DIV_UP(o->head_size, GROUP_COLUMNS);
    return attention_list_add(prog, list, o, &source, grid,
                              GPU_ARGS(ARG_CACHE(prog, o), ARG_STEP(prog, list), ARG_HEADS(o, flags),
                                       ARG_CHUNKED(grid, o), ARG_BUFFER(scores), ARG_OPERAND(prog, o->q),
                                       ARG_OPERAND(prog, o->out)),
                              err);
}

wyrm_status gpu_emit_two_gemm(gpu_program *prog, gpu_list *list, const gpu_variant *v, const gpu_job *job,
                              wyrm_error *err) {
    (void)v;
    const op_attention *o = &job->op->attention;
    const scoring sizes = plan_scoring(prog->dev, &prog->limits, list->most_rows, o);
    const int tiles = sizes.tiles, pages = sizes.pages, at_once = sizes.at_once;
    if (sizes.bytes == 0)
        return FAIL(err, WYRM_ERR_UNSUPPORTED, "this context's scores need too much memory; use -fa on");
    cl_mem turned, scores;
    TRY(gpu_scratch(prog, SCRATCH_PARTIAL, sizes.bytes, &scores, err));
    TRY(gpu_scratch(prog, SCRATCH_INPUT,
                    (size_t)tiles * (size_t)(o->kv_heads * ROUND_UP(o->head_size, 8)) * QUERIES *
                        sizeof(float),
                    &turned, err));
    TRY(gpu_emit_store_kv(prog, list, job, err));

    gpu_grid grid = {.lanes = TURN_LANES,
                     .per_row = o->heads / o->kv_heads,
                     .tile = QUERIES,
                     .by_runs = true,
                     .groups1 = o->kv_heads,
                     .groups2 = QUERIES / 4,
                     .budget = at_once * pages,
                     .most_pages = pages};
    const gpu_source source = attention_source(prog, o, "turn_queries", opencl_two_gemm);
    TRY(gpu_list_add(prog, list, &source, grid,
                     GPU_ARGS(ARG_STEP(prog, list), ARG_HEADS(o, attention_flags(o)),
                              ARG_TURN(prog, o, job->norms), ARG_OPERAND(prog, o->q),
                              ARG_OPERAND(prog, o->q_rope), ARG_BUFFER(turned), ARG_FLOAT(o->scale)),
                     err));
    grid.lanes = LANES;
    grid.groups2 = 1;
    for (; grid.chunk < DIV_UP(tiles, at_once); grid.chunk++)
        TRY(emit_chunk(prog, list, o, grid, turned, scores, err));
    return WYRM_OK;
}
