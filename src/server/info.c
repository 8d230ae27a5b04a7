/* The routes that describe the server. */
#include "base/util.h"
#include "server/settings.h"

wyrm_status info_health(request *r, wyrm_error *err) {
    if (wyrm_scheduler_describe(r->server->scheduler).failed)
        return REFUSE(
            r, err, 503,
            "the device has failed or the model's file has changed; see the log, and restart the server");
    return respond_json(r, json_pack("{s:s}", "status", "ok"), err);
}

static json_t *describe_model(const server *srv) {
    const wyrm_model_info *model = wyrm_model_describe(srv->options.model);
    char date[32];
    strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&srv->started, &(struct tm){0}));
    return json_pack("{s:o, s:s, s:o, s:s, s:s, s:I, s:s, s:{s:i, s:i, s:i, s:i, s:I, s:I}}", "id",
                     json_text(str_of(srv->model_name)), "type", "model", "display_name",
                     json_text(str_of(srv->model_name)), "created_at", date, "object", "model", "created",
                     (json_int_t)srv->started, "owned_by", "wyrm", "meta", "n_ctx",
                     srv->engine.options.context, "n_ctx_train", model->context, "n_vocab",
                     wyrm_vocab_size(srv->vocab), "n_embd", model->width, "n_params",
                     (json_int_t)model->parameters, "size", (json_int_t)model->bytes);
}

wyrm_status info_model(request *r, wyrm_error *err) {
    return respond_json(r, describe_model(r->server), err);
}

/* With the fields of OpenAI's list and Anthropic's. `models` is for clients that expect Ollama's. */
wyrm_status info_models(request *r, wyrm_error *err) {
    const str name = str_of(r->server->model_name);
    return respond_json(r,
                        json_pack("{s:s, s:b, s:o, s:o, s:[o], s:[{s:o, s:o, s:s, s:[s]}]}", "object", "list",
                                  "has_more", false, "first_id", json_text(name), "last_id", json_text(name),
                                  "data", describe_model(r->server), "models", "name", json_text(name),
                                  "model", json_text(name), "type", "model", "capabilities", "completion"),
                        err);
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

wyrm_status info_props(request *r, wyrm_error *err) {
    const server *srv = r->server;
    const wyrm_engine_options *engine = &srv->engine.options;
    const wyrm_scheduler_info now = wyrm_scheduler_describe(srv->scheduler);
    json_t *props =
        json_pack("{s:{s:i, s:o}, s:i, s:o, s:o, s:{s:b, s:b}, s:s+, s:{s:s, s:o, s:i}}",
                  "default_generation_settings", "n_ctx", engine->context, "params",
                  settings_describe(&srv->options.sampling, srv->options.max_tokens), "total_slots",
                  engine->sequences, "model_alias", json_text(str_of(srv->model_name)), "model_path",
                  json_text(str_of(wyrm_model_describe(srv->options.model)->path)), "modalities", "vision",
                  false, "audio", false, "build_info", "wyrm-", wyrm_version(), "device", "id", now.device,
                  "name", json_text(str_of(now.device_name)), "n_gpu_layers", now.offloaded_layers);
    return respond_json(r, json_merge(props, describe_template(srv->options.chat)), err);
}

/* The owner runs the server and sees its totals. Anyone else could follow others' requests in those. */
static wyrm_scheduler_info counts_for(const request *r) {
    if (!r->tenant->name)
        return wyrm_scheduler_describe(r->server->scheduler);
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
