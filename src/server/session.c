#include "server/session.h"

#include "server/fields.h"
#include "server/generation.h"

json_t *session_describe_file(const model_file *file) {
    const file_stamp *s = &file->stamp;
    return json_pack("{s:o, s:[I, I, I]}", "model", json_text(str_of(file->name.text)), "file",
                     (json_int_t)s->device, (json_int_t)s->inode, (json_int_t)s->modified);
}

json_t *session_describe_usage(const wyrm_usage *u) {
    return json_pack("[i, i, i, i, f, f, I, I, i, f]", u->prompt, u->cached, u->computed, u->generated,
                     u->prompt_seconds, u->generate_seconds, (json_int_t)u->draft.tokens,
                     (json_int_t)u->draft.accepted, u->encoded, u->encode_seconds);
}

wyrm_usage session_read_usage(const json_t *usage) {
    wyrm_usage u = {0};
    json_int_t drafted = 0, accepted = 0;
    json_unpack((json_t *)usage, "[i, i, i, i, F, F, I, I, i, F]", &u.prompt, &u.cached, &u.computed,
                &u.generated, &u.prompt_seconds, &u.generate_seconds, &drafted, &accepted, &u.encoded,
                &u.encode_seconds);
    u.draft = (wyrm_draft_counts){.tokens = (uint64_t)drafted, .accepted = (uint64_t)accepted};
    return u;
}

static wyrm_status require(request *r, bool same, const char *what, wyrm_error *err) {
    return same ? WYRM_OK : REFUSE(r, err, 409, "its %s is not the one that was asked for", what);
}

static wyrm_status check_file(request *r, wyrm_error *err) {
    json_t *own = session_describe_file(r->model->source);
    const bool same = json_equal(json_member(own, "file"), json_member(r->json, "file"));
    json_decref(own);
    return own ? require(r, same, "model file", err) : FAIL_MEMORY(err);
}

static wyrm_status check_context(request *r, wyrm_error *err) {
    const int64_t exact = json_count(json_member(r->json, "n_ctx")),
                  least = json_count(json_member(r->json, "n_prompt"));
    return require(r, (exact < 0 || exact == r->context) && least <= r->context, "context", err);
}

static const char *device_of(const request *r) {
    return loaded_model_counts(r->loaded).device;
}

/* What can be known is checked before another model has to make way. */
wyrm_status session_begin(request *r, wyrm_error *err) {
    const model_settings *own = &r->model->settings;
    const str template = json_member_str(r->json, "template"), device = json_member_str(r->json, "device");
    TRY(check_file(r, err));
    TRY(require(r, !template.len || (own->chat && str_is(template, wyrm_chat_describe(own->chat)->source)),
                "template", err));
    TRY(check_context(r, err));
    TRY(require(r, !device.len || str_is(device, own->engine.device), "device", err));
    TRY(request_load_model(r, err));
    TRY(check_context(r, err));
    const wyrm_engine_info *info = &r->loaded->info;
    const uint64_t bytes = info->weight_bytes + info->state_bytes + info->scratch_bytes;
    return respond_json(
        r,
        json_pack("{s:i, s:s, s:o, s:I}", "n_ctx", r->context, "device", device_of(r), "device_name",
                  json_text(str_of(loaded_model_counts(r->loaded).device_name)), "bytes", (json_int_t)bytes),
        err);
}

static json_t *describe_progress(generation *g) {
    const size_t n_new = g->tokens.count - g->reported;
    return json_pack("{s:o, s:o}", "usage", session_describe_usage(&g->figures), "tokens",
                     json_tokens(n_new ? g->tokens.ids + g->reported : NULL, n_new));
}

/* As bytes, since a model's text need not be UTF-8. */
static void send_delta(generation *g, const wyrm_delta *delta) {
    generation_send(g, NULL,
                    json_merge(describe_progress(g),
                               json_pack("{s:o, s:b}", "text", json_bytes((str){delta->text, delta->length}),
                                         "reasoning", delta->kind == WYRM_DELTA_REASONING)));
}

static void send_end(generation *g) {
    generation_send(
        g, NULL,
        json_merge(describe_progress(g), json_pack("{s:i, s:b, s:s}", "finish", (int)g->finish, "cut_off",
                                                   g->cut_off, "device", device_of(g->request))));
}

static const dialect session = {
    .empty_chunk = describe_progress, .delta = send_delta, .end = send_end, .whole = describe_progress};

/* The request comes with the command's template variables, and takes none of the server's. */
static wyrm_status render_chat(generation *g, json_t *chat, wyrm_error *err) {
    request *r = g->request;
    json_t *variables;
    TRY(field_object(r->json, "variables", &variables, err));
    TRY(require(r, r->model->settings.chat && variables, "template", err));
    TRY(prompt_render(r->model->settings.chat, variables, chat, &g->chat, err));
    json_t *tokens = json_tokens(g->chat->tokens, g->chat->n_tokens);
    const bool same = json_equal(tokens, json_member(r->json, "tokens"));
    json_decref(tokens);
    TRY(tokens ? require(r, same, "prompt", err) : FAIL_MEMORY(err));
    return wyrm_tokens_append(&g->prompt, g->chat->tokens, g->chat->n_tokens, err);
}

wyrm_status session_answer(request *r, wyrm_error *err) {
    generation *g;
    json_t *chat;
    TRY(check_file(r, err));
    TRY(field_object(r->json, "chat", &chat, err));
    TRY(request_load_model(r, err));
    TRY(generation_new(r, &session, &g, err));
    g->stream = g->return_progress = true;
    TRY(chat ? render_chat(g, chat, err)
             : field_tokens(r->json, "tokens", r->model->vocab, 0, &g->prompt, err));
    return answer_send(r, err);
}
