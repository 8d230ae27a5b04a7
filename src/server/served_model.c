#include "server/served_model.h"

#include "base/util.h"

#include <jansson.h>
#include <malloc.h>

static unsigned abilities_of(const served_model *m) {
    const wyrm_task task = wyrm_model_describe(m->file)->task;
    if (task != WYRM_TASK_GENERATE)
        return task == WYRM_TASK_EMBED ? CAN_EMBED : CAN_RANK;
    const wyrm_chat *chat = m->settings.chat;
    return CAN_COMPLETE | (chat ? CAN_CHAT : 0) |
           (chat && wyrm_chat_describe(chat)->takes_images ? CAN_SEE : 0) |
           (chat && wyrm_chat_describe(chat)->reasons ? CAN_THINK : 0) |
           (wyrm_vocab_infill(m->vocab, WYRM_INFILL_MIDDLE) != WYRM_NO_TOKEN ? CAN_INSERT : 0);
}

static void gather_facts(served_model *m) {
    const wyrm_model_info *info = wyrm_model_describe(m->file);
    const int asked = m->settings.engine.context;
    m->facts = (model_facts){
        .parameters = info->parameters,
        .bytes = info->bytes,
        .width = info->width,
        .vocab_size = wyrm_vocab_size(m->vocab),
        .trained_context = info->context,
        .context = asked > 0 ? asked : MIN(info->context, asked == 0 ? INT32_MAX : WYRM_DEFAULT_CONTEXT),
        .abilities = abilities_of(m),
    };
    if (info->task != WYRM_TASK_GENERATE)
        m->facts.context = wyrm_embedder_context(m->file, &m->settings.engine);
    snprintf(m->facts.architecture, sizeof m->facts.architecture, "%s", info->architecture);
    snprintf(m->facts.quantization, sizeof m->facts.quantization, "%s", info->quantization);
}

static wyrm_status open_parts(served_model *m, const server_options *options, wyrm_error *err) {
    TRY(wyrm_model_open(m->source->path, &m->file, err));
    m->vocab = wyrm_model_vocab(m->file);
    TRY(options->configure(options->user, m->file, &m->settings, err));
    gather_facts(m);
    return WYRM_OK;
}

wyrm_status served_model_open(served_model *m, const model_file *source, const server_options *options,
                              wyrm_error *err) {
    *m = (served_model){.source = source, .name = source->name.text};
    const wyrm_status status = open_parts(m, options, err);
    if (status != WYRM_OK)
        served_model_close(m);
    return status;
}

void served_model_close(served_model *m) {
    json_decref(m->settings.template_variables);
    wyrm_chat_free(m->settings.chat);
    wyrm_model_close(m->file);
    *m = (served_model){0};
}

/* If there can be no estimate, loading will say why, and no other model need make way for that. */
bool served_model_fits(const served_model *m, uint64_t kept_bytes) {
    wyrm_estimate estimate;
    const wyrm_status status = wyrm_estimate_model(m->file, &m->settings.engine, &estimate, NULL);
    if (status != WYRM_OK)
        return status != WYRM_ERR_MEMORY;
    return estimate.fit == WYRM_FIT_PACKED && estimate.context >= m->facts.context &&
           estimate.spare_bytes >= estimate.draft_bytes + estimate.image_bytes + kept_bytes;
}

static wyrm_status load_embedder(const served_model *m, loaded_model *loaded, wyrm_error *err) {
    TRY(wyrm_embedder_open(m->file, &m->settings.engine, &loaded->embedder, err));
    const wyrm_embedder_info own = wyrm_embedder_describe(loaded->embedder);
    loaded->info = (wyrm_engine_info){.model = m->file,
                                      .options = m->settings.engine,
                                      .device_name = own.device_name,
                                      .offloaded_bytes = own.offloaded ? own.weight_bytes : 0,
                                      .weight_bytes = own.weight_bytes,
                                      .scratch_bytes = own.scratch_bytes,
                                      .reason = ""};
    loaded->info.options.device = own.device;
    loaded->info.options.context = own.context;
    return WYRM_OK;
}

static wyrm_status load_parts(const served_model *m, loaded_model *loaded, wyrm_error *err) {
    if (!(m->facts.abilities & CAN_COMPLETE))
        return load_embedder(m, loaded, err);
    wyrm_estimate estimate;
    if (m->facts.abilities & CAN_SEE &&
        wyrm_estimate_model(m->file, &m->settings.engine, &estimate, NULL) == WYRM_OK)
        loaded->image_bytes = estimate.image_bytes;
    TRY(wyrm_engine_open(m->file, &m->settings.engine, &loaded->engine, err));
    loaded->info = wyrm_engine_describe(loaded->engine);
    return wyrm_scheduler_open(loaded->engine, &m->settings.scheduling, &loaded->scheduler, err);
}

static void close_parts(loaded_model *loaded) {
    wyrm_embedder_close(loaded->embedder);
    wyrm_engine_close(loaded->engine);
    *loaded = (loaded_model){0};
}

wyrm_status served_model_load(const served_model *m, loaded_model *loaded, wyrm_error *err) {
    *loaded = (loaded_model){0};
    const wyrm_status status = load_parts(m, loaded, err);
    if (status != WYRM_OK)
        close_parts(loaded);
    return status;
}

void served_model_unload(const served_model *m, loaded_model *loaded) {
    wyrm_scheduler_close(loaded->scheduler);
    if (m->settings.report && loaded->engine)
        m->settings.report(loaded->engine, "all requests");
    close_parts(loaded);
#if defined(__GLIBC__) && !defined(__ANDROID__)
    malloc_trim(0); /* it would keep what each thread has freed; Android's allocator gives that back itself */
#endif
}

wyrm_scheduler_info loaded_model_counts(const loaded_model *loaded) {
    if (loaded->scheduler)
        return wyrm_scheduler_describe(loaded->scheduler);
    const wyrm_embedder_info own = wyrm_embedder_describe(loaded->embedder);
    return (wyrm_scheduler_info){.device = own.device,
                                 .device_name = own.device_name,
                                 .running = own.waiting > 0,
                                 .queued = MAX(own.waiting - 1, 0),
                                 .jobs = own.calls,
                                 .steps = own.steps,
                                 .computed = own.tokens,
                                 .prompt_seconds = own.seconds,
                                 .failed = own.failed,
                                 .offloaded_layers =
                                     own.offloaded ? wyrm_model_describe(loaded->info.model)->layers + 1 : 0};
}

uint64_t loaded_model_unclaimed_bytes(const loaded_model *loaded) {
    return loaded_model_counts(loaded).encoded ? 0 : loaded->image_bytes;
}

/* An embedder's requests see for themselves that the server is stopping. */
void loaded_model_stop(const loaded_model *loaded) {
    if (loaded->scheduler)
        wyrm_scheduler_stop(loaded->scheduler);
}
