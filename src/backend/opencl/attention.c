/* Binds attention: the cache write, the fused kernel and the merge of its splits. */
#include "backend/opencl/attention.h"

extern const unsigned char opencl_cache[], opencl_store_kv[], opencl_flash[], opencl_merge[];

enum { STORE_LANES = 64, MERGE_LANES = 128, SLOT_LANES = 16 };

int attention_flags(const op_attention *o) {
    return (o->q_norm ? ATTEND_Q_NORM : 0) | (o->k_norm ? ATTEND_K_NORM : 0) |
           (o->v_norm ? ATTEND_V_NORM : 0) | (o->gated ? ATTEND_GATED : 0) |
           (o->pairing == ROPE_HALVES ? ATTEND_HALVES : 0) | (o->sees_ahead ? ATTEND_AHEAD : 0);
}

gpu_source attention_source(const gpu_program *prog, const op_attention *o, const char *kernel,
                            const unsigned char *text, bool fitted) {
    gpu_source source = {kernel, opencl_cache, text, ""};
    if (fitted || gpu_specialises(prog)) {
        gpu_source_define(&source, "HEAD_SIZE", o->head_size);
        gpu_source_define(&source, "KEY_TYPE", gpu_kv_type(prog->plan->caches[o->cache].key_type));
        gpu_source_define(&source, "VALUE_TYPE", gpu_kv_type(prog->plan->caches[o->cache].value_type));
    }
    return source;
}

wyrm_status attention_list_add(gpu_program *prog, gpu_list *list, const op_attention *o,
                               const gpu_source *source, gpu_grid grid, const gpu_arg *args,
                               wyrm_error *err) {
    TRY(gpu_list_add(prog, list, source, grid, args, err));
    list->launches[list->count - 1].cache = o->cache;
    return WYRM_OK;
}

wyrm_status gpu_emit_store_kv(gpu_program *prog, gpu_list *list, const gpu_job *job, wyrm_error *err) {
    const op_attention *o = &job->op->attention;
    if (o->k.width == 0)
        return WYRM_OK;
    const gpu_source source = attention_source(prog, o, "store_kv", opencl_store_kv, false);
    return attention_list_add(
        prog, list, o, &source, (gpu_grid){.lanes = STORE_LANES, .groups1 = DIV_UP(o->kv_heads, 2)},
        GPU_ARGS(ARG_CACHE(prog, o), ARG_STEP(prog, list), ARG_HEADS(o, attention_flags(o)),
                 ARG_TURN(prog, o, job->norms), ARG_OPERAND(prog, o->k), ARG_OPERAND(prog, o->v)),
        err);
}

static wyrm_status emit_merge(gpu_program *prog, gpu_list *list, const op_attention *o, gpu_grid split,
                              cl_mem partials, wyrm_error *err) {
    const int slices = prog->dev->family == GPU_ADRENO ? 4 : 32; /* it has few splits */
    gpu_source source = attention_source(prog, o, "merge", opencl_merge, false);
    gpu_source_define(&source, "SLICES", slices);
    const gpu_grid grid = {.lanes = MERGE_LANES,
                           .groups1 = o->heads,
                           .groups2 = DIV_UP(o->head_size, 4 * MERGE_LANES / slices),
                           .splits = SPLITS_REQUIRED,
                           .budget = split.budget,
                           .most_pages = split.most_pages};
    return gpu_list_add(prog, list, &source, grid,
                        GPU_ARGS(ARG_STEP(prog, list), ARG_HEADS(o, attention_flags(o)),
                                 ARG_OPERAND(prog, o->q), ARG_OPERAND(prog, o->out), ARG_BUFFER(partials),
                                 ARG_INT(grid.budget), ARG_INT(grid.most_pages)),
                        err);
}

/* A round takes 16 bytes of local memory from each lane for each query, and shares them with the scores. With
 * wide heads it takes no more than those do, so that two groups may fit in an Adreno's core. */
static int round_of(const gpu_device *dev, const op_attention *o, const gpu_variant *v, int queries,
                    bool specialised) {
    const int room = (int)(dev->local_bytes * 2 / 3 / 16) / v->lanes, least = DIV_UP(queries, 4);
    if (v->fitted && o->head_size <= 256)
        return DIV_UP(queries, DIV_UP(queries, room));
    return specialised && o->head_size > 128 ? least : MAX(2, least);
}

static gpu_source flash_source(const gpu_program *prog, const op_attention *o, const gpu_variant *v,
                               int queries, int flags) {
    const bool specialised = v->fitted || gpu_specialises(prog);
    gpu_source source = attention_source(prog, o, "flash", opencl_flash, v->fitted);
    gpu_source_define(&source, "LANES", v->lanes);
    gpu_source_define(&source, "QUERIES", queries);
    /* A program that is not specialised serves every size of batch. */
    gpu_source_define(&source, "STORES",
                      specialised ? (flags & ATTEND_STORES) != 0 : queries + 2 <= v->lanes / SLOT_LANES);
    gpu_source_define(&source, "ROUND", round_of(prog->dev, o, v, queries, specialised));
    if (v->fitted) {
        gpu_source_define(&source, "FITTED", 1);
        gpu_source_define(&source, "FITTED_HEADS", o->heads);
        gpu_source_define(&source, "FITTED_KV_HEADS", o->kv_heads);
        gpu_source_define(&source, "FITTED_FLAGS", flags);
        gpu_source_define(&source, "FITTED_PAIRS", o->rope.width / 2);
    }
    return source;
}

wyrm_status gpu_emit_flash(gpu_program *prog, gpu_list *list, const gpu_variant *v, const gpu_job *job,
                           wyrm_error *err) {
    const op_attention *o = &job->op->attention;
    const int group = o->heads / o->kv_heads;
    const bool lone = list->batch == BATCH_ONE;
    const int queries =
        lone && (v->fitted || gpu_specialises(prog)) ? DIV_UP(group, DIV_UP(group, v->queries)) : v->queries;
    const bool stores = lone && o->k.width > 0 && group <= queries && queries + 2 <= v->lanes / SLOT_LANES;
    if (!stores)
        TRY(gpu_emit_store_kv(prog, list, job, err));

    /* Pages are split until every compute unit has a few groups. */
    const int wanted = prog->dev->compute_units * (prog->dev->family == GPU_ADRENO ? 4 : 2);
    const int most_pages = o->window ? DIV_UP(o->window, PAGE_TOKENS) * (o->sees_ahead ? 2 : 1) + 1
                                     : prog->limits.pages_per_sequence;
    const gpu_grid grid = {.lanes = v->lanes,
                           .per_row = group,
                           .tile = queries,
                           .by_runs = true,
                           .groups1 = o->kv_heads,
                           .splits = SPLITS_ON_AXIS2,
                           .budget = DIV_UP(wanted * (lone ? MIN(queries, group) : queries), o->heads),
                           .most_pages = most_pages};
    cl_mem partials;
    TRY(gpu_scratch(prog, SCRATCH_PARTIAL,
                    (size_t)grid.budget * (size_t)(o->heads * (o->head_size + 4)) * sizeof(float), &partials,
                    err));
    const int flags = attention_flags(o) | (stores ? ATTEND_STORES : 0);
    const gpu_source source = flash_source(prog, o, v, queries, flags);
    TRY(attention_list_add(prog, list, o, &source, grid,
                           GPU_ARGS(ARG_CACHE(prog, o), ARG_STEP(prog, list), ARG_HEADS(o, flags),
                                    ARG_TURN(prog, o, o->q_norm || o->k_norm ? job->norms : NULL),
                                    ARG_OPERAND(prog, o->k), ARG_OPERAND(prog, o->v), ARG_OPERAND(prog, o->q),
                                    ARG_OPERAND(prog, o->q_rope), ARG_OPERAND(prog, o->out),
                                    ARG_BUFFER(partials), ARG_INT(grid.budget), ARG_INT(most_pages),
                                    ARG_INT(o->window ? o->window : INT32_MAX), ARG_FLOAT(o->scale)),
                           err));
    return emit_merge(prog, list, o, grid, partials, err);
}

static void limit_rows(gpu_list *list, size_t first, int least, int most) {
    for (size_t i = first; i < list->count; i++) {
        list->launches[i].grid.least_rows = least;
        list->launches[i].grid.most_rows = most;
    }
}

/* A step with few outputs would leave most of a large GPU idle in `weigh`, so it takes `flash`. */
wyrm_status gpu_emit_tiled(gpu_program *prog, gpu_list *list, const gpu_variant *v, const gpu_job *job,
                           wyrm_error *err) {
    enum { OUTPUTS_FOR_A_UNIT = 1024 };
    const size_t first = list->count;
    TRY(gpu_emit_two_gemm(prog, list, v, job, err));
    const int rows = prog->dev->compute_units * OUTPUTS_FOR_A_UNIT / job->op->attention.out.width;
    if (rows <= FEW_ROWS || variant_wish_of(prog->kernels, v->name) == VARIANT_FORCED)
        return WYRM_OK;
    limit_rows(list, first, rows + 1, 0);
    const size_t second = list->count;
    TRY(gpu_emit_flash(prog, list, &(gpu_variant){.lanes = 256, .queries = 8}, job, err));
    limit_rows(list, second, 0, rows);
    return WYRM_OK;
}

wyrm_status gpu_bind_attention(gpu_program *prog, const op_attention *o, wyrm_error *err) {
    float norms[2 * MOST_HEAD_SIZE] = {0};
    const size_t size = (size_t)o->head_size;
    if (o->q_norm)
        memcpy(norms, o->q_norm, size * sizeof *norms);
    if (o->k_norm)
        memcpy(norms + size, o->k_norm, size * sizeof *norms);
    gpu_job job = {.op = &prog->plan->ops[prog->n_ops_bound]};
    TRY(gpu_upload(prog, o->q_norm || o->k_norm ? norms : NULL, 2 * size, &job.norms, err));
    FOR_EACH_LIST(list, prog) {
        TRY(gpu_emit_job(prog, list, &job, err));
    }
    return WYRM_OK;
}
