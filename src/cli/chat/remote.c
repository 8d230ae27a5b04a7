#include "cli/chat/remote.h"

#include "base/log.h"
#include "server/session.h"
#include "server/settings.h"

#include <math.h>

static void read_text(const json_t *object, const char *key, char *text, size_t size) {
    snprintf(text, size, "%s", json_member_str(object, key).ptr);
}

static wyrm_status ask_server(remote_model *remote, const remote_wish *wish, wyrm_error *err) {
    json_t *body = json_merge(session_describe_file(&remote->file),
                              json_pack("{s:o, s:s*, s:i, s:i}", "template",
                                        json_text(str_of(wish->template ? wish->template : "")), "device",
                                        wish->device, "n_ctx", wish->context, "n_prompt", wish->prompt));
    json_t *reply;
    const wyrm_status status =
        body ? running_ask(&remote->server, "/session/open", body, &reply, err) : FAIL_MEMORY(err);
    json_decref(body);
    TRY(status);
    remote->context = (int)json_integer_value(json_member(reply, "n_ctx"));
    remote->bytes = (uint64_t)json_integer_value(json_member(reply, "bytes"));
    read_text(reply, "device", remote->device, sizeof remote->device);
    read_text(reply, "device_name", remote->device_name, sizeof remote->device_name);
    json_decref(reply);
    return WYRM_OK;
}

bool remote_find(remote_model *remote, const remote_wish *wish) {
    running_server servers[MOST_RUNNING];
    const int count = running_list(servers, MOST_RUNNING);
    if (!count || model_file_at(wish->path, store_name_of(wish->path).text, &remote->file, NULL) != WYRM_OK)
        return false;
    for (int i = 0; i < count; i++) {
        wyrm_error why = {.message = "it is another version of wyrm"};
        remote->server = servers[i];
        if (servers[i].same_version && ask_server(remote, wish, &why) == WYRM_OK)
            return true;
        LOG_INFO("not using a running server: %s", why.message);
    }
    return false;
}

static json_t *describe_prompt(const wyrm_request *r, const json_t *chat_request) {
    const wyrm_prompt *p = r->prompt;
    json_t *fields = !p ? json_object() : chat_request ? json_clone(chat_request) : NULL;
    json_put(&fields, "tokens",
             p ? json_tokens(p->tokens, p->n_tokens) : json_tokens(r->tokens, r->n_tokens));
    return fields;
}

/* Every setting is given, so that none of the server's defaults applies. NULL if JSON cannot say it, as for a
 * stop string that is not UTF-8. */
static json_t *describe_request(const wyrm_request *r) {
    json_t *stops = json_array(), *biases = json_array(), *schema = json_null();
    for (size_t i = 0; i < r->n_stops; i++)
        json_push(&stops, json_string(r->stops[i]));
    for (const wyrm_bias *b = r->biases; b < r->biases + r->n_biases; b++)
        json_push(&biases,
                  json_pack("[i, o]", b->token, b->bias == -INFINITY ? json_false() : json_real(b->bias)));
    if (r->schema)
        json_decode(str_of(r->schema), JSON_DECODE_ANY, &schema, NULL, NULL);
    json_t *rest = json_pack("{s:o, s:o, s:o, s:s?, s:i, s:i, s:i, s:b}", "stop", stops, "logit_bias", biases,
                             "json_schema", schema, "grammar", r->grammar, "reasoning_budget",
                             r->reasoning_budget, "speculative.n_max", r->draft.most, "speculative.n_min",
                             r->draft.least, "cache_prompt", r->cache_prompt);
    return json_merge(settings_describe(&r->sampling, r->max_tokens), rest);
}

typedef struct listener {
    remote_model *remote;
    event_taker *take;
    void *user;
    strbuf text;
    bool ended;
} listener;

static wyrm_status read_event(void *user, const json_t *given, wyrm_error *err) {
    listener *l = user;
    wyrm_event event = {.kind = WYRM_EVENT_TOKEN, .usage = session_read_usage(json_member(given, "usage"))};
    const json_t *tokens = json_member(given, "tokens"), *bytes = json_member(given, "text");
    for (size_t i = 0; i < json_array_size(tokens); i++) {
        event.token.token = (wyrm_token)json_integer_value(json_array_get(tokens, i));
        TRY(l->take(l->user, &event, err));
    }
    strbuf_truncate(&l->text, 0);
    for (size_t i = 0; i < json_array_size(bytes); i++)
        strbuf_putc(&l->text, (char)json_integer_value(json_array_get(bytes, i)));
    if (l->text.failed)
        return FAIL_MEMORY(err);
    const bool reasoning = json_is_true(json_member(given, "reasoning"));
    event.deltas = &(wyrm_delta){.kind = reasoning ? WYRM_DELTA_REASONING : WYRM_DELTA_CONTENT,
                                 .text = l->text.data,
                                 .length = l->text.len};
    event.n_deltas = l->text.len > 0;
    l->ended = json_member(given, "finish") != NULL;
    event.kind = l->ended ? WYRM_EVENT_END : WYRM_EVENT_PROGRESS;
    event.finish = (wyrm_finish)json_integer_value(json_member(given, "finish"));
    event.cut_off = json_is_true(json_member(given, "cut_off"));
    if (l->ended)
        read_text(given, "device", l->remote->device, sizeof l->remote->device);
    return l->take(l->user, &event, err);
}

wyrm_status remote_reply(remote_model *remote, const wyrm_request *job, const json_t *chat_request,
                         event_taker *take, void *user, wyrm_error *err) {
    json_t *body = json_merge(session_describe_file(&remote->file), describe_request(job));
    body = json_merge(body, describe_prompt(job, chat_request));
    listener l = {.remote = remote, .take = take, .user = user};
    const wyrm_status status =
        body ? running_stream(&remote->server, "/session/reply", body, read_event, &l, err)
             : FAIL(err, WYRM_ERR_UNSUPPORTED, "this request cannot be sent to the server");
    json_decref(body);
    strbuf_free(&l.text);
    if (status == WYRM_OK && !l.ended)
        return FAIL(err, WYRM_ERR_IO, "the server at %s broke off; see its log", remote->server.url);
    return status;
}
