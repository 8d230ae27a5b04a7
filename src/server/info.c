/* The routes that describe the server. */
#include "base/util.h"
#include "server/settings.h"

wyrm_status info_health(request *r, wyrm_error *err) {
    if (table_counts(r->server->models).failed)
        return REFUSE(
            r, err, 503,
            "the device has failed or the model's file has changed; see the log, and restart the server");
    return respond_json(r, json_pack("{s:s}", "status", "ok"), err);
}

static json_t *describe_template(const wyrm_chat *chat) {
    if (!chat)
        return json_pack("{s:s, s:{}}", "chat_template", "", "chat_template_caps");
    const wyrm_chat_info *info = wyrm_chat_describe(chat);
    return json_pack("{s:o, s:s, s:{s:b, s:b, s:b, s:b}}", "chat_template", json_text(str_of(info->source)),
                     "call_format", info->call_format, "chat_template_caps", "supports_tools", true,
                     "supports_tool_calls", true, "supports_system_role", info->system_role,
                     "supports_parallel_tool_calls", info->parallel_calls);
}

static json_t *describe_device(const request *r) {
    if (!r->loaded)
        return json_null();
    const wyrm_scheduler_info now = loaded_model_counts(r->loaded);
    return json_pack("{s:s, s:o, s:i}", "id", now.device, "name", json_text(str_of(now.device_name)),
                     "n_gpu_layers", now.offloaded_layers);
}

static json_t *describe_model(const request *r) {
    const served_model *m = r->model;
    json_t *props = json_pack("{s:{s:i, s:o}, s:i, s:o, s:o, s:{s:b, s:b}, s:o, s:b}",
                              "default_generation_settings", "n_ctx", r->context, "params",
                              settings_describe(&m->settings.sampling, m->settings.max_tokens), "total_slots",
                              m->settings.engine.sequences, "model_alias", json_text(str_of(m->name)),
                              "model_path", json_text(str_of(wyrm_model_describe(m->file)->path)),
                              "modalities", "vision", (m->facts.abilities & CAN_SEE) != 0, "audio", false,
                              "device", describe_device(r), "is_sleeping", !r->loaded);
    return json_merge(props, describe_template(m->settings.chat));
}

/* A server of several models describes one only if it is asked to. */
wyrm_status info_props(request *r, wyrm_error *err) {
    const server_options *options = &r->server->options;
    const str name = request_model_name(r);
    const bool of_model = options->model_path || name.len;
    if (of_model) {
        TRY(request_hold_model(r, name, err));
        request_peek_model(r);
    }
    json_t *props = json_pack("{s:s+, s:s, s:b}", "build_info", "wyrm-", wyrm_version(), "role",
                              options->model_path ? "model" : "router", "is_owner", request_is_owners(r));
    return respond_json(r, of_model ? json_merge(props, describe_model(r)) : props, err);
}

/* The owner runs the server and sees its totals. Anyone else could follow others' requests in those. */
static wyrm_scheduler_info counts_for(const request *r) {
    if (request_is_owners(r))
        return table_counts(r->server->models);
    pthread_mutex_lock(&r->server->tally_lock);
    const wyrm_scheduler_info own = r->tenant->tally;
    pthread_mutex_unlock(&r->server->tally_lock);
    return own;
}

/* Prometheus text, with llama-server's names so that its dashboards work. */
wyrm_status info_metrics(request *r, wyrm_error *err) {
    const wyrm_scheduler_info s = counts_for(r);
    const struct {
        const char *name, *help;
        double value;
    } metrics[] = {
        {"prompt_tokens_total", "Prompt tokens computed.", (double)s.computed},
        {"prompt_tokens_cached_total", "Prompt tokens taken from the cache.", (double)s.cached},
        {"prompt_seconds_total", "Time spent on prompts.", s.prompt_seconds},
        {"tokens_predicted_total", "Tokens generated.", (double)s.generated},
        {"tokens_predicted_seconds_total", "Time spent generating.", s.generate_seconds},
        {"n_decode_total", "Steps run.", (double)s.steps},
        {"spec_decode_num_drafts_total", "Drafts checked.", (double)s.draft.drafts},
        {"spec_decode_num_draft_tokens_total", "Tokens in those drafts.", (double)s.draft.tokens},
        {"spec_decode_num_accepted_tokens_total", "Drafted tokens accepted.", (double)s.draft.accepted},
        {"requests_total", "Requests for text accepted.", (double)s.jobs},
        {"prompt_tokens_seconds", "Mean prompt tokens a second.",
         per_second((double)s.computed, s.prompt_seconds)},
        {"predicted_tokens_seconds", "Mean generated tokens a second.",
         per_second((double)s.generated, s.generate_seconds)},
        {"requests_processing", "Requests in a slot.", s.running},
        {"requests_deferred", "Requests waiting for a slot.", s.queued},
    };
    strbuf text = {0};
    for (size_t i = 0; i < COUNT_OF(metrics); i++) {
        const char *name = metrics[i].name;
        strbuf_printf(&text, "# HELP llamacpp:%s %s\n# TYPE llamacpp:%s %s\nllamacpp:%s %.12g\n", name,
                      metrics[i].help, name, strstr(name, "_total") ? "counter" : "gauge", name,
                      metrics[i].value);
    }
    const wyrm_status status = text.failed
                                   ? FAIL_MEMORY(err)
                                   : respond_bytes(r, "text/plain; version=0.0.4", strbuf_view(&text), err);
    strbuf_free(&text);
    return status;
}
