#include "cli/serve/models.h"

#include "base/log.h"

enum { DEFAULT_SLOTS = 4, DEFAULT_SLEEP_SECONDS = 300 };

wyrm_engine_options serve_engine_options(const serve_args *args) {
    wyrm_engine_options options = engine_args_options(&args->engine);
    options.sequences = args->slots > 0 ? args->slots : DEFAULT_SLOTS;
    if (draft_args_options(&args->draft).most && options.sequences < WYRM_DRAFT_ROWS)
        options.outputs = WYRM_DRAFT_ROWS;
    options.draft = draft_args_loading(&args->draft);
    return options;
}

/* Flags for all models cannot suit each of them. */
static wyrm_status add_drafters(const serve_args *args, wyrm_model *model, wyrm_error *err) {
    wyrm_error why;
    const wyrm_status status = draft_args_apply(&args->draft, model, &why);
    if (status != WYRM_OK && (args->model.name || status == WYRM_ERR_MEMORY))
        return FAIL(err, status, "%s", why.message);
    if (status != WYRM_OK)
        LOG_WARNING("%s", why.message);
    return WYRM_OK;
}

wyrm_status serve_configure_model(const void *user, wyrm_model *model, model_settings *s, wyrm_error *err) {
    const serve_args *args = serve_settings_for(user, model);
    TRY(image_args_apply(&args->image, model, err));
    /* A model whose own template is unusable can still complete raw prompts. */
    const bool generates = wyrm_model_check_task(model, WYRM_TASK_GENERATE, &s->chat_fault) == WYRM_OK;
    const wyrm_status status =
        generates ? template_args_open(&args->template, model, &s->chat, &s->chat_fault) : WYRM_OK;
    if (status != WYRM_OK && (args->template.file || status == WYRM_ERR_MEMORY))
        return FAIL(err, status == WYRM_ERR_MEMORY ? status : WYRM_ERR_FORMAT, "%s", s->chat_fault.message);
    if (generates)
        TRY(add_drafters(args, model, err));
    s->engine = serve_engine_options(args);
    s->scheduling = wyrm_scheduler_defaults();
    s->scheduling.queue = args->server.queue;
    s->scheduling.cache = args->cache;
    s->sleep_seconds = args->sleep_seconds != SLEEP_NOT_GIVEN ? args->sleep_seconds
                       : args->model.name                     ? -1
                                                              : DEFAULT_SLEEP_SECONDS;
    s->report = profile_print;
    s->sampling = sampling_args_resolve(&args->sampling, model);
    s->draft = draft_args_options(&args->draft);
    s->embedding = args->embedding;
    s->max_tokens = args->max_tokens;
    s->reasoning_budget = args->reasoning_budget;
    s->inline_reasoning = args->reasoning_format == FORMAT_NONE;
    s->template_variables = template_args_variables(&args->template);
    return s->template_variables ? WYRM_OK : FAIL_MEMORY(err);
}
