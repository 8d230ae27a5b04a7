/* Opening, closing and describing an engine. */
#include "engine/engine.h"

#include "base/log.h"
#include "base/util.h"

#include <stdlib.h>

enum {
    MAX_CONTEXT = 1 << 24,
    MAX_SEQUENCES = 256,
    MAX_BATCH = 8192,
    MAX_OUTPUTS = 1 << 16,
    MAX_THREADS = 1024
};

wyrm_engine_options wyrm_engine_defaults(void) {
    return (wyrm_engine_options){.device = "auto",
                                 .gpu_layers = -1,
                                 .context = -1,
                                 .sequences = 1,
                                 .batch = 512,
                                 .poll = 50,
                                 .draft.gpu_layers = -1};
}

wyrm_status engine_check_options(const wyrm_engine_options *o, wyrm_error *err) {
    const struct {
        const char *name;
        int value, least, most;
    } ranges[] = {
        {"context", o->context, -1, MAX_CONTEXT},
        {"number of sequences", o->sequences, 1, MAX_SEQUENCES},
        {"batch", o->batch, 1, INT32_MAX},
        {"number of outputs", o->outputs, 0, MAX_OUTPUTS},
        {"number of threads", o->threads, 0, MAX_THREADS},
        {"number of batch threads", o->threads_batch, 0, MAX_THREADS},
        {"number of threads for drafts", o->draft.threads, 0, MAX_THREADS},
        {"draft model's context", o->draft.context, 0, MAX_CONTEXT},
        {"polling level", o->poll, 0, 100},
        {"recovery setting", (int)o->recovery, WYRM_AUTO, WYRM_OFF},
        {"power mode", (int)o->power, WYRM_POWER_MAX, WYRM_POWER_SUSTAINED},
        {"key type", (int)o->key_type, WYRM_KV_F16, WYRM_KV_Q4_0},
        {"value type", (int)o->value_type, WYRM_KV_F16, WYRM_KV_Q4_0},
    };
    for (size_t i = 0; i < COUNT_OF(ranges); i++)
        if (ranges[i].value < ranges[i].least || ranges[i].value > ranges[i].most)
            return FAIL(err, WYRM_ERR_ARGUMENT, "the %s is %d; choose one from %d to %d", ranges[i].name,
                        ranges[i].value, ranges[i].least, ranges[i].most);
    return WYRM_OK;
}

static bool allocate_sequences(wyrm_engine *e) {
    const layout *y = &e->layout;
    const int table_length = e->limits.pages_per_sequence;
    const size_t entries = (size_t)e->limits.sequences * (size_t)table_length;
    for (int pool = 0; pool < N_POOLS; pool++) {
        e->stores[pool] = (page_store){
            .lanes = e->lanes,
            .pool = (page_pool)pool,
            .usual_most = e->limits.sequences * most_sequence_pages(y, e->limits, (page_pool)pool),
            .first_free = NO_PAGE,
            .portable = arena_alloc(&e->memory, y->page_bytes[pool], 1),
        };
        e->page_tables[pool] = ARENA_NEW(&e->memory, int32_t, entries);
        if (!e->stores[pool].portable || !e->page_tables[pool])
            return false;
        memset(e->page_tables[pool], NO_PAGE, entries * sizeof(int32_t));
    }
    sequence *sequences = ARENA_NEW(&e->memory, sequence, e->limits.sequences);
    for (int i = 0; sequences && i < e->limits.sequences; i++) {
        if (!(sequences[i].tokens = ARENA_NEW(&e->memory, wyrm_token, e->options.context)))
            return false;
        sequences[i].lanes.reply_lane = engine_reply_lane(e);
        for (int pool = 0; pool < N_POOLS; pool++)
            sequences[i].pages[pool] = e->page_tables[pool] + i * table_length;
    }
    e->sequences = sequences;
    e->portable_state = ARENA_NEW(&e->memory, float, y->state_floats);
    return sequences && e->portable_state;
}

static bool allocate_steps(wyrm_engine *e) {
    const size_t outputs = (size_t)e->options.outputs;
    e->rows = ARENA_NEW(&e->memory, step_row, e->limits.rows);
    e->tasks = ARENA_NEW(&e->memory, task, e->limits.sequences);
    e->outputs = ARENA_NEW(&e->memory, int32_t, e->limits.outputs);
    e->score_of_output = ARENA_NEW(&e->memory, int32_t, e->limits.outputs);
    e->stream = ARENA_NEW(&e->memory, float, (size_t)e->limits.rows *(size_t)e->layout.stream_stride);
    e->scores = ARENA_NEW(&e->memory, wyrm_scores, outputs);
    e->logits = ARENA_NEW(&e->memory, float, outputs *(size_t)wyrm_vocab_size(e->model->vocab));
    e->listed = ARENA_NEW(&e->memory, wyrm_token, outputs * MAX_SHORTLIST);
    return e->rows && e->tasks && e->outputs && e->score_of_output && e->stream && e->scores && e->logits &&
           e->listed;
}

static wyrm_status adopt_lanes(wyrm_engine *e, wyrm_error *err) {
    const lane *last = &e->lanes[engine_reply_lane(e)];
    e->layout = last->layout;
    e->options = last->options;
    e->options.batch = MAX(e->options.batch, e->lanes[0].options.batch);
    e->limits = limits_of(&e->options);
    return engine_name_lanes(e, err);
}

static wyrm_status start(wyrm_engine *e, wyrm_engine_options options, const tuner *watcher, wyrm_error *err) {
    TRY(wyrm_model_check_task(e->model, WYRM_TASK_GENERATE, err));
    TRY(engine_check_options(&options, err));
    options.device = options.device ? options.device : "auto";
    if (!(options.device = arena_string(&e->memory, options.device, strlen(options.device))))
        return FAIL_MEMORY(err);
    const char *drafting = options.draft.device;
    if (drafting && !(options.draft.device = arena_string(&e->memory, drafting, strlen(drafting))))
        return FAIL_MEMORY(err);
    options.batch = MIN(options.batch, MAX_BATCH);
    options.outputs = options.outputs ? options.outputs : options.sequences;
    if (options.kernels &&
        !(options.kernels = arena_string(&e->memory, options.kernels, strlen(options.kernels))))
        return FAIL_MEMORY(err);
    TRY(governor_open(&e->governor, options.power, err)); /* while the process is small, as it may fork */
    TRY(placement_open(e, &options, watcher, err));
    TRY(adopt_lanes(e, err));
    if (!allocate_sequences(e) || !allocate_steps(e))
        return FAIL_MEMORY(err);

    const wyrm_engine_info info = wyrm_engine_describe(e);
    if (info.options.context > e->model->info.context)
        LOG_WARNING("the context of %d tokens is longer than the %d that the model was trained for",
                    info.options.context, e->model->info.context);
    LOG_INFO("%s %s on %s (%s): %d of %d layers offloaded, %.0f MiB of weights, context %d",
             e->model->info.architecture, e->model->info.quantization, info.options.device, info.device_name,
             info.offloaded_layers, e->model->info.layers + 1, (double)info.weight_bytes / MIB,
             info.options.context);
    return WYRM_OK;
}

wyrm_status engine_open(const wyrm_model *model, const wyrm_engine_options *options, const tuner *watcher,
                        wyrm_engine **engine, wyrm_error *err) {
    *engine = NULL;
    wyrm_engine *e = calloc(1, sizeof *e);
    if (!e)
        return FAIL_MEMORY(err);
    e->model = model;
    const wyrm_status status = start(e, options ? *options : wyrm_engine_defaults(), watcher, err);
    if (status == WYRM_OK)
        *engine = e;
    else
        engine_close(e);
    return status;
}

void engine_close(wyrm_engine *engine) {
    if (!engine)
        return;
    for (int i = 0; engine->sequences && i < engine->limits.sequences; i++)
        sequence_clear(engine, i);
    for (int pool = 0; pool < N_POOLS; pool++)
        free(engine->stores[pool].pages);
    for (int i = 0; i < MAX_LANES; i++)
        lane_close(&engine->lanes[i]);
    governor_close(&engine->governor);
    arena_free(&engine->memory);
    free(engine);
}

static void describe_stage(const stage *st, wyrm_engine_info *info) {
    info->weight_bytes += st->program->weight_bytes;
    info->state_bytes += st->program->state_bytes;
    info->scratch_bytes += st->program->scratch_bytes;
    info->launches += st->program->launches;
    info->waits += st->program->waits;
    if (stage_is_offloaded(st)) {
        info->offloaded_layers =
            MAX(info->offloaded_layers, info->model->text.n_layers + 1 - st->range.first);
        info->offloaded_bytes += st->program->weight_bytes;
    } else {
        info->options.threads = st->device->threads;
        info->options.threads_batch = st->device->threads_batch;
    }
}

wyrm_engine_info wyrm_engine_describe(const wyrm_engine *engine) {
    wyrm_engine_info info = {.model = engine->model,
                             .options = engine->options,
                             .device_name = engine->device_name,
                             .steps = engine->steps,
                             .launches = engine->retired_launches,
                             .waits = engine->retired_waits,
                             .reason = engine->placement.reason};
    info.draft_device = engine->small ? engine->small->options.device : NULL;
    info.head_device = engine->head.lane.options.device;
    info.options.threads = info.options.threads_batch = 0;
    for (const lane *l = engine->lanes; l < engine->lanes + MAX_LANES; l++)
        for (int i = 0; i < l->n_stages; i++)
            describe_stage(&l->stages[i], &info);
    for (int pool = 0; pool < N_POOLS; pool++)
        info.handed_bytes += engine->stores[pool].pages_handed * engine->layout.page_bytes[pool];
    return info;
}

bool wyrm_engine_rest(wyrm_engine *engine) {
    return governor_rest(&engine->governor);
}

wyrm_status wyrm_engine_heat(wyrm_engine *engine, wyrm_heat *heat, wyrm_error *err) {
    return governor_heat(&engine->governor, heat, err);
}
