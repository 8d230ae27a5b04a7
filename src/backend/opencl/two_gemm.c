/* Binds the attention of kernels/two_gemm.cl. */
#include "backend/opencl/attention.h"

extern const unsigned char opencl_two_gemm[];

enum { BLOCK = 32, TURN_LANES = 64, EXPAND_LANES = 128, UNIT_BYTES = 16, SLOT_BYTES = 512 };
/* What a chunk gets on a device that shares the host's memory and on one that has its own, or more if a full
 * context would otherwise take too many chunks. */
enum { SHARED_CHUNK_BYTES = 32 << 20, OWN_CHUNK_BYTES = 128 << 20, MOST_CHUNKS = 32 };
/* Buffers of scores near 1 GiB have been corrupted on an Adreno 830. */
enum { MOST_BYTES = 256 << 20 };

#define ARG_CHUNKED(grid, o)                                              \
    ARG_INT((grid).budget *(PAGE_TOKENS / BLOCK)), ARG_INT((grid).chunk), \
        ARG_INT((o)->window ? (o)->window : INT32_MAX)

/* A run sees up to `pages` pages, which are taken `at_once`. The rest are the buffers' sizes in bytes. */
typedef struct scoring {
    int pages, at_once;
    size_t turned, expanded, odds, carried;
} scoring;

static scoring plan_scoring(const gpu_device *dev, const program_limits *limits, int rows,
                            const gpu_variant *v, const op_attention *o) {
    const int queries = v->lanes * v->queries, bands = DIV_UP(o->head_size, BLOCK);
    const int tiles = DIV_UP(rows * (o->heads / o->kv_heads), queries) + MIN(limits->sequences, rows) - 1;
    const size_t head_unit = (size_t)o->kv_heads * UNIT_BYTES, tile_unit = (size_t)tiles * head_unit;
    const size_t page_odds = tile_unit * (size_t)(PAGE_TOKENS / BLOCK * ODDS_UNITS(queries));
    const size_t page_expanded =
        head_unit * (size_t)limits->sequences * (size_t)(PAGE_TOKENS / BLOCK * EXPANDED_UNITS(bands));
    const int context = limits->pages_per_sequence;
    /* The rows that a list of outputs holds may lie anywhere in their batch. */
    const int pages = o->window ? MIN(DIV_UP(o->window + limits->rows, PAGE_TOKENS) + 1, context) : context;
    const size_t usual = dev->base.shares_host_memory ? SHARED_CHUNK_BYTES : OWN_CHUNK_BYTES;
    const size_t fit = MIN(usual, dev->max_buffer) / (page_odds + page_expanded);
    const int at_once = MAX((int)MIN(fit, (size_t)pages), DIV_UP(pages, MOST_CHUNKS));
    return (scoring){pages,
                     at_once,
                     tile_unit * (size_t)TURNED_UNITS(bands, queries),
                     (size_t)at_once * page_expanded,
                     (size_t)at_once * page_odds,
                     at_once < pages ? tile_unit * (size_t)(bands * CARRIED_UNITS(queries)) : 0};
}

static size_t bytes_of(const gpu_device *dev, scoring sizes) {
    const size_t bytes = sizes.turned + sizes.expanded + sizes.odds + sizes.carried;
    const size_t largest = MAX(sizes.odds + sizes.carried, MAX(sizes.turned, sizes.expanded));
    return bytes > MOST_BYTES || largest > dev->max_buffer ? 0 : bytes;
}

size_t gpu_two_gemm_bytes(const gpu_device *dev, const program_limits *limits, int rows, const gpu_variant *v,
                          const op_attention *o) {
    return bytes_of(dev, plan_scoring(dev, limits, rows, v, o));
}

typedef struct binding {
    gpu_source source;
    cl_mem turned, expanded, odds;
    cl_mem on_chip; /* or NULL */
    int first_carried;
} binding;

#define ARG_SQUARES(b)                                                                        \
    ARG_BUFFER((b).expanded), (b).on_chip ? (gpu_arg)ARG_BUFFER((b).expanded) : (gpu_arg){0}, \
        ARG_BUFFER((b).on_chip)

/* `grid` has a group for each tile and KV head. */
static wyrm_status emit_chunk(gpu_program *prog, gpu_list *list, const gpu_variant *v, const op_attention *o,
                              gpu_grid grid, binding b, wyrm_error *err) {
    const int flags = attention_flags(o);
    gpu_grid runs = grid;
    runs.lanes = EXPAND_LANES;
    runs.per_row = 1;
    runs.tile = WHOLE_RUN;
    runs.groups1 = 2 * o->kv_heads;
    runs.positions = BLOCK;
    b.source.kernel = "cut_squares";
    TRY(attention_list_add(prog, list, o, &b.source, runs,
                           GPU_ARGS(ARG_CACHE(prog, o), ARG_STEP(prog, list), ARG_HEADS(o, flags),
                                    ARG_CHUNKED(grid, o), ARG_BUFFER(b.expanded)),
                           err));
    b.source.kernel = "score";
    grid.positions = BLOCK * v->k_waves;
    TRY(gpu_list_add(prog, list, &b.source, grid,
                     GPU_ARGS(ARG_STEP(prog, list), ARG_HEADS(o, flags), ARG_CHUNKED(grid, o),
                              ARG_BUFFER(b.turned), ARG_BUFFER(b.odds), ARG_SQUARES(b)),
                     err));
    b.source.kernel = "weigh";
    grid.positions = 0;
    grid.groups2 = DIV_UP(o->head_size, BLOCK);
    return gpu_list_add(prog, list, &b.source, grid,
                        GPU_ARGS(ARG_STEP(prog, list), ARG_HEADS(o, flags), ARG_CHUNKED(grid, o),
                                 ARG_BUFFER(b.odds), ARG_INT(b.first_carried), ARG_OPERAND(prog, o->q),
                                 ARG_OPERAND(prog, o->out), ARG_SQUARES(b)),
                        err);
}

wyrm_status gpu_emit_two_gemm(gpu_program *prog, gpu_list *list, const gpu_variant *v, const gpu_job *job,
                              wyrm_error *err) {
    const op_attention *o = &job->op->attention;
    const scoring sizes = plan_scoring(prog->dev, &prog->limits, list->most_rows, v, o);
    if (bytes_of(prog->dev, sizes) == 0)
        return FAIL(err, WYRM_ERR_UNSUPPORTED, "this context's scores need too much memory; use -fa on");
    binding b = {attention_source(prog, o, "turn_queries", opencl_two_gemm, false),
                 .first_carried = (int)(sizes.odds / UNIT_BYTES)};
    gpu_source_define(&b.source, "WIDTH", v->lanes);
    gpu_source_define(&b.source, "EACH", v->queries);
    gpu_source_define(&b.source, "WAVES", v->k_waves);
    if (v->on_chip)
        TRY(gpu_use_wave_memory(prog, SLOT_BYTES, &b.source, &b.on_chip, err));
    TRY(gpu_scratch(prog, SCRATCH_INPUT, sizes.turned, &b.turned, err));
    TRY(gpu_scratch(prog, SCRATCH_HIDDEN, sizes.expanded, &b.expanded, err));
    TRY(gpu_scratch(prog, SCRATCH_PARTIAL, sizes.odds + sizes.carried, &b.odds, err));
    TRY(gpu_emit_store_kv(prog, list, job, err));

    gpu_grid grid = {.lanes = TURN_LANES,
                     .per_row = o->heads / o->kv_heads,
                     .tile = v->lanes * v->queries,
                     .by_runs = true,
                     .groups1 = o->kv_heads,
                     .groups2 = v->lanes * v->queries / 4,
                     .budget = sizes.at_once,
                     .most_pages = sizes.pages};
    TRY(gpu_list_add(prog, list, &b.source, grid,
                     GPU_ARGS(ARG_STEP(prog, list), ARG_HEADS(o, attention_flags(o)),
                              ARG_TURN(prog, o, job->norms), ARG_OPERAND(prog, o->q),
                              ARG_OPERAND(prog, o->q_rope), ARG_BUFFER(b.turned), ARG_FLOAT(o->scale)),
                     err));
    grid.lanes = v->lanes * v->k_waves;
    grid.chunked = true;
    for (; grid.chunk < DIV_UP(sizes.pages, sizes.at_once); grid.chunk++)
        TRY(emit_chunk(prog, list, v, o, grid, b, err));
    return WYRM_OK;
}
