/* The routes of Ollama's API that compute. /api/generate has a `response` where /api/chat has a `message`. */
#include "base/util.h"
#include "server/chat_request.h"
#include "server/embeddings.h"
#include "server/fields.h"
#include "server/generation.h"
#include "server/listing.h"

#include <stdlib.h>

static bool is_chat(const request *r) {
    return r->route->handle == ollama_chat;
}

static json_int_t in_nanoseconds(double seconds) {
    return (json_int_t)(seconds * 1e9);
}

static json_t *describe_times(const request *r) {
    return json_pack("{s:I, s:I}", "total_duration", in_nanoseconds(clock_seconds() - r->started),
                     "load_duration", in_nanoseconds(r->load_seconds));
}

static json_t *describe_line(const request *r, str content, str thinking, bool done) {
    json_t *line = json_pack("{s:o, s:o}", "model", json_text(str_of(r->model->name)), "created_at",
                             json_of_time(time(NULL)));
    json_t *text = is_chat(r) ? json_pack("{s:s, s:o}", "role", "assistant", "content", json_text(content))
                              : json_pack("{s:o}", "response", json_text(content));
    if (thinking.len)
        json_put(&text, "thinking", json_text(thinking));
    line = json_merge(line, is_chat(r) ? json_pack("{s:o}", "message", text) : text);
    json_put(&line, "done", json_boolean(done));
    return line;
}

static json_t *with_logprobs(generation *g, json_t *line) {
    if (generation_has_logprobs(g))
        json_put(&line, "logprobs", generation_list(g, generation_write_logprob));
    return line;
}

static size_t count_whole_calls(const generation *g) {
    size_t count = 0;
    for (size_t i = 0; i < g->n_calls; i++)
        count += g->calls[i].whole;
    return count;
}

/* Arguments are an object, so a call that was cut short is left out. */
static json_t *with_calls(generation *g, json_t *line) {
    if (!count_whole_calls(g))
        return line;
    json_t *calls = json_array();
    for (size_t i = 0; i < g->n_calls; i++)
        if (g->calls[i].whole)
            json_push(&calls, json_pack("{s:s, s:{s:I, s:o, s:o}}", "id", g->calls[i].id, "function", "index",
                                        (json_int_t)i, "name", json_text(strbuf_view(&g->calls[i].name)),
                                        "arguments", generation_arguments(g, i)));
    if (json_object_set_new(json_member(line, "message"), "tool_calls", calls) == 0)
        return line;
    json_decref(line);
    return NULL;
}

/* Clients take `prompt_eval_count` for the size of the prompt, so it includes what was cached. */
static json_t *describe_ending(generation *g, str content, str thinking) {
    const wyrm_usage *u = &g->figures;
    json_t *figures =
        json_pack("{s:s, s:I, s:I, s:i, s:I, s:i}", "done_reason", g->cut ? "length" : "stop",
                  "prompt_eval_count", (json_int_t)g->prompt.count, "prompt_eval_duration",
                  in_nanoseconds(u->prompt_seconds), "eval_count", u->generated, "eval_duration",
                  in_nanoseconds(u->generate_seconds), "prompt_eval_cached_count", u->cached);
    return with_logprobs(g,
                         json_merge(json_merge(describe_line(g->request, content, thinking, true), figures),
                                    describe_times(g->request)));
}

static json_t *whole(generation *g) {
    return with_calls(g, describe_ending(g, strbuf_view(&g->content), strbuf_view(&g->reasoning)));
}

static const str nothing = {"", 0};

static void stream_nothing(generation *g) {
    generation_send(g, NULL, with_logprobs(g, describe_line(g->request, nothing, nothing, false)));
}

static void stream_delta(generation *g, const wyrm_delta *delta) {
    const str text = {delta->text, delta->length};
    const bool thinks = delta->kind == WYRM_DELTA_REASONING;
    if (thinks || delta->kind == WYRM_DELTA_CONTENT)
        generation_send(g, NULL,
                        with_logprobs(g, describe_line(g->request, thinks ? nothing : text,
                                                       thinks ? text : nothing, false)));
}

static void stream_end(generation *g) {
    if (count_whole_calls(g))
        generation_send(g, NULL,
                        with_logprobs(g, with_calls(g, describe_line(g->request, nothing, nothing, false))));
    generation_send(g, NULL, describe_ending(g, nothing, nothing));
}

static const dialect ollama = {
    .keep_alive = stream_nothing, .delta = stream_delta, .end = stream_end, .whole = whole, .in_lines = true};

/* With nothing to reply to, a request only loads or unloads its model. */
static wyrm_status answer_empty(request *r, bool unloads, wyrm_error *err) {
    if (!unloads)
        TRY(request_load_model(r, err));
    json_t *line = describe_line(r, nothing, nothing, true);
    json_put(&line, "done_reason", json_string(unloads ? "unload" : "load"));
    return respond_json(r, line, err);
}

static wyrm_status reply(request *r, bool empty, wyrm_error *err) {
    bool unloads;
    TRY(ollama_keep_alive(r, &unloads, err));
    if (empty)
        return answer_empty(r, unloads, err);
    TRY(chat_request_from_ollama(r, is_chat(r), err));
    TRY(request_load_model(r, err));
    if (!json_member(r->json, "messages"))
        return answer_text(r, &ollama, err);
    generation *g;
    TRY(generation_new(r, &ollama, &g, err));
    return answer_chat(g, err);
}

wyrm_status ollama_chat(request *r, wyrm_error *err) {
    return reply(r, !field_is_set(json_member(r->json, "messages")), err);
}

wyrm_status ollama_generate(request *r, wyrm_error *err) {
    return reply(r,
                 !field_is_set(json_member(r->json, "prompt")) &&
                     !field_is_set(json_member(r->json, "suffix")) &&
                     !field_is_set(json_member(r->json, "images")),
                 err);
}

/* An empty input only loads or unloads the model. */
static wyrm_status embed_field(request *r, const char *key, embeddings *result, wyrm_error *err) {
    bool unloads;
    TRY(ollama_keep_alive(r, &unloads, err));
    if (field_is_set(json_member(r->json, key)))
        return request_embed(r, key, result, err);
    return unloads ? WYRM_OK : request_load_any_model(r, err);
}

wyrm_status ollama_embed(request *r, wyrm_error *err) {
    embeddings result = {0};
    strbuf body = {0};
    wyrm_status status = embed_field(r, "input", &result, err);
    if (status == WYRM_OK) {
        json_append(&body, json_merge(json_pack("{s:o, s:I}", "model", json_text(str_of(r->model->name)),
                                                "prompt_eval_count", (json_int_t)result.n_tokens),
                                      describe_times(r)));
        strbuf_truncate(&body, body.len - !body.failed); /* the closing brace */
        strbuf_puts(&body, ",\"embeddings\":[");
        for (size_t i = 0; i < result.count; i++) {
            strbuf_puts(&body, i ? "," : "");
            embeddings_write_vector(&body, &result, i);
        }
        strbuf_puts(&body, "]}");
        status = respond_json_text(r, &body, err);
    }
    strbuf_free(&body);
    free(result.values);
    return status;
}

/* The older route takes one text, and does not normalise its vector. */
wyrm_status ollama_embeddings(request *r, wyrm_error *err) {
    TRY(field_text(r->json, "prompt", &(str){0}, err));
    if (json_object_set_new(r->json, "embd_normalize", json_integer(-1)) != 0)
        return FAIL_MEMORY(err);
    embeddings result = {0};
    strbuf body = {0};
    wyrm_status status = embed_field(r, "prompt", &result, err);
    if (status == WYRM_OK) {
        strbuf_puts(&body, "{\"embedding\":");
        if (result.count)
            embeddings_write_vector(&body, &result, 0);
        strbuf_puts(&body, result.count ? "}" : "[]}");
        status = respond_json_text(r, &body, err);
    }
    strbuf_free(&body);
    free(result.values);
    return status;
}
