#include "server/served_model.h"

#include "base/util.h"

#include <jansson.h>

static unsigned abilities_of(const served_model *m) {
    const wyrm_chat *chat = m->settings.chat;
    return CAN_COMPLETE | (chat ? CAN_CHAT : 0) |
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
bool served_model_fits(const served_model *m) {
    wyrm_estimate estimate;
    const wyrm_status status = wyrm_estimate_model(m->file, &m->settings.engine, &estimate, NULL);
    if (status != WYRM_OK)
        return status != WYRM_ERR_MEMORY;
    return estimate.fit == WYRM_FIT_PACKED && estimate.context >= m->facts.context;
}

static wyrm_status load_parts(const served_model *m, loaded_model *loaded, wyrm_error *err) {
    TRY(wyrm_engine_open(m->file, &m->settings.engine, &loaded->engine, err));
    loaded->info = wyrm_engine_describe(loaded->engine);
    return wyrm_scheduler_open(loaded->engine, &m->settings.scheduling, &loaded->scheduler, err);
}

static void close_parts(loaded_model *loaded) {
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
    if (m->settings.report)
        m->settings.report(loaded->engine, "all requests");
    close_parts(loaded);
}

wyrm_scheduler_info loaded_model_counts(const loaded_model *loaded) {
    return wyrm_scheduler_describe(loaded->scheduler);
}

void loaded_model_stop(const loaded_model *loaded) {
    wyrm_scheduler_stop(loaded->scheduler);
}
