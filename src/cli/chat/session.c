#include "cli/chat/session.h"

#include "base/file.h"
#include "base/util.h"
#include "cli/flags/groups.h"
#include "cli/input.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "server/tokens.h"

#include <stdlib.h>

static wyrm_status take_grammar(session *s, wyrm_error *err) {
    const session_args *args = s->args;
    if (!!args->grammar + !!args->grammar_file + !!args->schema > 1)
        return FAIL(err, WYRM_ERR_ARGUMENT, "give only one of --grammar, --grammar-file and --json-schema");
    if (args->grammar_file)
        TRY(input_read_text(args->grammar_file, &s->grammar, err));
    s->request.schema = args->schema;
    s->request.grammar = args->grammar ? args->grammar : s->grammar.data;
    return WYRM_OK;
}

static wyrm_status take_stops(session *s, wyrm_error *err) {
    const stop_list *given = &s->args->stops;
    s->request.stops = s->args->no_escape ? given->items : s->stops;
    s->request.n_stops = given->count;
    size_t starts[WYRM_MAX_STOPS];
    for (size_t i = 0; i < given->count; i++) {
        starts[i] = s->stop_texts.len;
        input_unescape(given->items[i], &s->stop_texts);
        strbuf_putc(&s->stop_texts, '\0');
    }
    if (s->stop_texts.failed)
        return FAIL_MEMORY(err);
    for (size_t i = 0; i < given->count; i++)
        s->stops[i] = s->stop_texts.data + starts[i];
    return WYRM_OK;
}

/* A job would find the same mistakes, but only once the model had been loaded. */
static wyrm_status check_request(const session *s, wyrm_error *err) {
    const wyrm_request *r = &s->request;
    wyrm_sampler *sampler;
    wyrm_grammar *grammar = NULL;
    TRY(wyrm_sampler_new(s->vocab, &r->sampling, &sampler, err));
    wyrm_status status = wyrm_sampler_set_bias(sampler, r->biases, r->n_biases, err);
    if (status == WYRM_OK && r->grammar)
        status = wyrm_grammar_new(s->vocab, r->grammar, NULL, 0, &grammar, err);
    else if (status == WYRM_OK && r->schema)
        status = wyrm_grammar_from_schema(s->vocab, r->schema, &grammar, err);
    wyrm_grammar_free(grammar);
    wyrm_sampler_free(sampler);
    return status;
}

static bool before_step(void *user, const wyrm_usage *usage) {
    session *s = user;
    s->info = wyrm_engine_describe(s->engine);
    if (s->info.options.profile && usage->generated && !s->profile_seconds) {
        const double started = clock_seconds();
        profile_print(s->engine, "prompt");
        s->profile_seconds = MAX(clock_seconds() - started, 1e-9);
    }
    return !interrupt_pending();
}

wyrm_status session_open(session *s, const session_args *args, wyrm_error *err) {
    *s = (session){.args = args, .request = wyrm_request_defaults()};
    if (args->logits_path)
        TRY(logits_check(args->logits_path, err));
    char path[PATH_BYTES];
    TRY(model_args_path(&args->model, path, err));
    TRY(wyrm_model_open(path, &s->model, err));
    TRY(wyrm_model_check_task(s->model, WYRM_TASK_GENERATE, err));
    TRY(image_args_apply(&args->image, s->model, err));
    TRY(draft_args_apply(&args->draft, s->model, err));
    s->vocab = wyrm_model_vocab(s->model);
    const int asked = args->engine.options.context;
    s->context = asked > 0 ? asked : wyrm_model_describe(s->model)->context;

    wyrm_request *r = &s->request;
    r->sampling = sampling_args_resolve(&args->sampling, s->model);
    r->biases = args->biases.items;
    r->n_biases = args->biases.count;
    r->max_tokens = MAX(args->max_tokens, -1);
    r->reasoning_budget = args->reasoning_budget;
    r->special = args->special;
    r->draft = draft_args_options(&args->draft);
    r->before_step = before_step;
    r->user = s;
    r->whole_batches = true;
    TRY(take_stops(s, err));
    TRY(take_grammar(s, err));
    return check_request(s, err);
}

static wyrm_status open_scheduler(session *s, wyrm_error *err) {
    wyrm_scheduler_options options = wyrm_scheduler_defaults();
    /* With these, the work of reading the prompt is what the user wants to see. */
    const bool bypass = s->args->logits_path || s->info.options.profile || s->info.options.kernels;
    options.cache = bypass ? (wyrm_cache_options){0} : s->args->cache;
    return wyrm_scheduler_open(s->engine, &options, &s->scheduler, err);
}

static wyrm_status start_here(session *s, size_t only_prompt, wyrm_error *err) {
    wyrm_engine_options options = engine_args_options(&s->args->engine);
    options.sequences = 1;
    options.draft = draft_args_loading(&s->args->draft);
    options.expected_prompt = (int)only_prompt;
    options.expected_reply = s->request.max_tokens;
    if (s->args->logits_path) /* they are wanted from one device */
        options.recovery = WYRM_OFF;
    options.outputs =
        s->args->logits_path ? options.batch : 1 + MIN(s->request.draft.most, WYRM_DRAFT_ROWS - 1);
    TRY(engine_open_announced(s->model, &options, &s->engine, err));
    s->info = wyrm_engine_describe(s->engine);
    if (*s->info.reason)
        terminal_note("%s", s->info.reason);
    if (s->info.draft_device && !s->args->draft.model)
        terminal_note("a smaller model of this family drafts for it on %s; --spec-type ngram leaves that out",
                      s->info.draft_device);
    s->context = s->info.options.context;
    s->started = true;
    return WYRM_OK;
}

wyrm_status session_start(session *s, size_t only_prompt, wyrm_error *err) {
    const wyrm_engine_options *asked = &s->args->engine.options;
    const wyrm_model_info *model = wyrm_model_describe(s->model);
    const remote_wish wish = {.path = model->path,
                              .template = s->template ? wyrm_chat_describe(s->template)->source : NULL,
                              .device = strcmp(asked->device, "auto") == 0 ? NULL : asked->device,
                              .context = asked->context == 0 ? model->context : asked->context,
                              .prompt = (int)only_prompt};
    remote_model *remote = &s->remote;
    if (s->args->no_server || !remote_find(remote, &wish))
        return start_here(s, only_prompt, err);
    terminal_note("through the server at %s; --no-server loads the model here", remote->server.url);
    s->started = s->is_remote = true;
    s->context = remote->context;
    s->info = (wyrm_engine_info){.options = {.device = remote->device, .context = remote->context},
                                 .device_name = remote->device_name,
                                 .weight_bytes = remote->bytes};
    return WYRM_OK;
}

/* The last token of a reply is not read. */
int session_tokens_held(const session *s) {
    return s->scheduler ? wyrm_slot_describe(s->scheduler, 0).tokens
                        : s->usage.prompt + MAX(s->usage.generated - 1, 0);
}

void session_close(session *s) {
    wyrm_scheduler_close(s->scheduler);
    wyrm_engine_close(s->engine);
    wyrm_chat_free(s->template);
    wyrm_model_close(s->model);
    wyrm_tokens_free(&s->generated);
    strbuf_free(&s->content);
    strbuf_free(&s->reasoning);
    strbuf_free(&s->grammar);
    strbuf_free(&s->stop_texts);
}

static wyrm_status check_length(const session *s, size_t n_tokens, wyrm_error *err) {
    if (n_tokens <= (size_t)s->context)
        return WYRM_OK;
    return FAIL(err, WYRM_ERR_CONTEXT, "the prompt has %zu tokens, but the context holds %d; shorten it%s",
                n_tokens, s->context,
                n_tokens < (size_t)wyrm_model_describe(s->model)->context ? " or raise -c" : "");
}

static wyrm_status take_text(session *s, const wyrm_event *event, text_sink *sink, void *user,
                             wyrm_error *err) {
    if (event->error)
        return FAIL(err, event->error->status, "%s", event->error->message);
    if (event->kind == WYRM_EVENT_TOKEN)
        TRY(wyrm_tokens_append(&s->generated, &event->token.token, 1, err));
    for (size_t i = 0; i < event->n_deltas; i++) {
        const wyrm_delta *delta = &event->deltas[i];
        const bool reasoning = delta->kind == WYRM_DELTA_REASONING;
        strbuf_append(reasoning ? &s->reasoning : &s->content, delta->text, delta->length);
        if (!s->args->json)
            TRY(sink(user, reasoning, (str){delta->text, delta->length}, err));
    }
    return s->content.failed || s->reasoning.failed ? FAIL_MEMORY(err) : WYRM_OK;
}

typedef struct follower {
    session *session;
    text_sink *sink;
    void *user;
    progress bar;
    bool begun, replying;
} follower;

static wyrm_status take_event(void *user, const wyrm_event *event, wyrm_error *err) {
    follower *f = user;
    session *s = f->session;
    if (!f->begun && event->placement && *event->placement)
        terminal_note("%s", event->placement);
    f->begun = true;
    s->usage = event->usage;
    if (!f->replying && event->kind == WYRM_EVENT_PROGRESS && !event->n_deltas) {
        progress_reading(&f->bar, &event->usage);
        return WYRM_OK;
    }
    if (!f->replying)
        progress_finish(&f->bar);
    f->replying = true;
    if (event->kind == WYRM_EVENT_END) {
        s->usage.generate_seconds = MAX(s->usage.generate_seconds - s->profile_seconds, 0);
        s->finish = event->finish;
        /* A grammar may have no end, and be meant to stop at a limit. A part of a JSON value is of no use. */
        s->cut_off = event->cut_off && s->args->schema && event->finish != WYRM_FINISH_INTERRUPT &&
                     s->request.max_tokens != 0;
    }
    return take_text(s, event, f->sink, f->user, err);
}

static follower follower_for(session *s, text_sink *sink, void *user) {
    return (follower){
        .session = s, .sink = sink, .user = user, .bar = {.label = "Reading", .started = clock_seconds()}};
}

static wyrm_status follow(follower f, wyrm_job *job, wyrm_error *err) {
    const wyrm_event *event;
    do
        TRY(take_event(&f, event = wyrm_job_next(job, -1), err));
    while (event->kind != WYRM_EVENT_END);
    return WYRM_OK;
}

/* If the server fails before any of the reply has come, the session is no longer remote. */
static wyrm_status run_remotely(session *s, const wyrm_request *request, text_sink *sink, void *user,
                                wyrm_error *err) {
    follower f = follower_for(s, sink, user);
    const wyrm_status status = remote_reply(&s->remote, request, s->chat_request, take_event, &f, err);
    if (status == WYRM_ERR_CANCELLED)
        return take_event(
            &f, &(wyrm_event){.kind = WYRM_EVENT_END, .usage = s->usage, .finish = WYRM_FINISH_INTERRUPT},
            err);
    if (status == WYRM_OK || f.replying)
        return status;
    progress_finish(&f.bar);
    terminal_note("loading the model here, since %s", err->message);
    s->started = s->is_remote = false;
    return status;
}

static wyrm_status run_job(session *s, const wyrm_request *request, text_sink *sink, void *user,
                           wyrm_error *err) {
    if (!s->scheduler)
        TRY(open_scheduler(s, err));
    wyrm_job *job;
    TRY(wyrm_scheduler_submit(s->scheduler, request, &job, err));
    const wyrm_status status = follow(follower_for(s, sink, user), job, err);
    wyrm_job_free(job);
    s->info.options.device = wyrm_scheduler_describe(s->scheduler).device;
    return status;
}

wyrm_status session_reply(session *s, wyrm_request request, text_sink *sink, void *user, wyrm_error *err) {
    const wyrm_token *tokens = request.prompt ? request.prompt->tokens : request.tokens;
    const size_t count = request.prompt ? request.prompt->n_tokens : request.n_tokens;
    s->generated.count = 0;
    s->profile_seconds = 0;
    strbuf_truncate(&s->content, 0);
    strbuf_truncate(&s->reasoning, 0);
    TRY(check_length(s, count, err));
    if (!s->started)
        TRY(session_start(s, count, err));
    TRY(check_length(s, count, err));
    interrupt_defer();
    if (s->is_remote) {
        const wyrm_status status = run_remotely(s, &request, sink, user, err);
        if (s->is_remote)
            return status;
        TRY(start_here(s, 0, err));
        TRY(check_length(s, count, err));
    }
    if (!s->args->logits_path)
        return run_job(s, &request, sink, user, err);

    /* A job gives no logits, so the prompt is read first, and the job goes on from it. */
    wyrm_usage read = {.prompt = (int)count};
    TRY(logits_save(s->engine, tokens, request.max_tokens, s->args->logits_path, &read, err));
    s->finish = WYRM_FINISH_LIMIT;
    if (request.max_tokens != 0)
        TRY(run_job(s, &request, sink, user, err));
    s->usage.cached = 0;
    s->usage.computed = read.computed;
    s->usage.prompt_seconds = read.prompt_seconds;
    return WYRM_OK;
}

/* The first token comes with the prompt. */
static double reply_speed(const wyrm_usage *u) {
    return per_second(MAX(u->generated - 1, 0), u->generate_seconds);
}

void session_note_speed(const session *s) {
    const wyrm_usage *u = &s->usage;
    char cached[32] = "", speed[32] = "", drafts[80] = "";
    if (u->cached)
        snprintf(cached, sizeof cached, " + %d cached", u->cached);
    if (u->generated > 1)
        snprintf(speed, sizeof speed, ", %.1f t/s", reply_speed(u));
    if (u->draft.tokens)
        snprintf(drafts, sizeof drafts, ", %d of %d drafted tokens accepted", (int)u->draft.accepted,
                 (int)u->draft.tokens);
    if (u->encoded)
        terminal_note("images: %d tokens, encoded in %.1f s", u->encoded, u->encode_seconds);
    terminal_note("prompt: %d tokens%s, %.1f t/s", u->computed, cached,
                  per_second(u->computed, u->prompt_seconds - u->encode_seconds));
    terminal_note("reply: %zu tokens%s on %s%s", s->generated.count, speed, s->info.options.device, drafts);
}

static wyrm_status print_json(const session *s, wyrm_error *err) {
    const wyrm_usage *u = &s->usage;
    const char *reason = s->finish == WYRM_FINISH_INTERRUPT                                   ? "interrupted"
                         : s->finish == WYRM_FINISH_LIMIT || s->finish == WYRM_FINISH_CONTEXT ? "length"
                                                                                              : "stop";
    json_t *result = json_pack(
        "{s:o, s:o, s:o, s:s, s:s, s:{s:i, s:i, s:f, s:f, s:i, s:f, s:f, s:i, s:i, s:i, s:f}}", "content",
        json_text(strbuf_view(&s->content)), "reasoning_content", json_text(strbuf_view(&s->reasoning)),
        "tokens", json_tokens(s->generated.ids, s->generated.count), "finish_reason", reason, "device",
        s->info.options.device, "timings", "cache_n", u->cached, "prompt_n", u->computed, "prompt_ms",
        u->prompt_seconds * 1e3, "prompt_per_second", per_second(u->computed, u->prompt_seconds),
        "predicted_n", (int)s->generated.count, "predicted_ms", u->generate_seconds * 1e3,
        "predicted_per_second", reply_speed(u), "draft_n", (int)u->draft.tokens, "draft_n_accepted",
        (int)u->draft.accepted, "image_n", u->encoded, "image_ms", u->encode_seconds * 1e3);
    if (s->sources)
        json_put(&result, "sources", json_incref((json_t *)s->sources));
    return json_print(result, err);
}

wyrm_status session_report(const session *s, wyrm_error *err) {
    if (s->info.options.profile) /* there is then no cache, so an idle scheduler leaves the engine alone */
        profile_print(s->engine, s->profile_seconds ? "generation" : "prompt");
    if (s->args->json)
        TRY(print_json(s, err));
    if (!s->cut_off)
        return WYRM_OK;
    return FAIL(err, WYRM_ERR_CONTEXT, "the reply was cut off before it met its schema; %s",
                s->finish == WYRM_FINISH_STOP      ? "leave out -r"
                : s->finish == WYRM_FINISH_CONTEXT ? "raise -c"
                                                   : "raise -n");
}
