/* /v1/chat/completions and /v1/completions. */
#include "server/chat_request.h"
#include "server/generation.h"

static const char *finish_reason(const generation *g) {
    return g->cut ? "length" : g->n_calls ? "tool_calls" : "stop";
}

static json_t *usage(const generation *g) {
    const wyrm_usage u = answer_usage(g->answer);
    return json_pack("{s:i, s:i, s:i, s:{s:i}}", "prompt_tokens", u.prompt, "completion_tokens", u.generated,
                     "total_tokens", u.prompt + u.generated, "prompt_tokens_details", "cached_tokens",
                     u.cached);
}

static json_t *envelope(const answer *a, json_t *choices) {
    const generation *g = a->choices;
    const char *object = !g->chat    ? "text_completion"
                         : g->stream ? "chat.completion.chunk"
                                     : "chat.completion";
    return json_pack("{s:s+, s:s, s:I, s:o, s:s+, s:o}", "id", g->chat ? "chatcmpl-" : "cmpl-", g->id,
                     "object", object, "created", (json_int_t)g->created, "model",
                     json_text(str_of(g->request->model->name)), "system_fingerprint", "wyrm-",
                     wyrm_version(), "choices", choices);
}

static str piece_at(const generation *g, size_t index) {
    return token_piece(g->request->model->vocab, g->tokens.ids[index]);
}

static void write_token(generation *g, size_t index, strbuf *out) {
    json_append(out, json_text(piece_at(g, index)));
}

static void write_value(generation *g, size_t index, strbuf *out) {
    json_append(out, json_real(generation_scores(g, index)->logprob));
}

static void write_alternatives(generation *g, size_t index, strbuf *out) {
    json_t *top = json_object();
    for (const wyrm_logprob *other = generation_scores(g, index) + 1; other->token != WYRM_NO_TOKEN;
         other++) {
        json_t *text = json_text(token_piece(g->request->model->vocab, other->token));
        if (!text || !json_object_get(top, json_str(text).ptr))
            json_put(&top, json_str(text).ptr, text ? json_real(other->logprob) : NULL);
        json_decref(text);
    }
    json_append(out, top);
}

/* In characters. Gaps are filled in order, so a running count will do. */
static void write_offset(generation *g, size_t index, strbuf *out) {
    json_t *text = json_text(piece_at(g, index));
    json_append(out, text ? json_integer((json_int_t)g->text_offset) : NULL);
    for (const char *c = json_str(text).ptr; *c; c++)
        g->text_offset += (*c & 0xC0) != 0x80;
    json_decref(text);
}

/* /v1/completions has parallel lists where chat has `content`; llama-server gives `content` for both. */
static json_t *describe_logprobs(generation *g) {
    if (!generation_has_logprobs(g))
        return json_null();
    json_t *logprobs = json_pack("{s:o}", "content", generation_list(g, generation_write_logprob));
    if (g->chat)
        return logprobs;
    return json_merge(logprobs, json_pack("{s:o, s:o, s:o, s:o}", "tokens", generation_list(g, write_token),
                                          "token_logprobs", generation_list(g, write_value), "top_logprobs",
                                          generation_list(g, write_alternatives), "text_offset",
                                          generation_list(g, write_offset)));
}

/* Both kinds of client come here: llama-server's, and OpenAI's with a base that lacks /v1. */
static bool is_shared_route(const generation *g) {
    return !g->request->versioned && g->request->route->flags & ROUTE_TEXT;
}

/* `body` is a delta, a message or a completion's text. */
static json_t *describe_choice(generation *g, json_t *body, const char *reason) {
    const char *key = !g->chat ? "text" : g->stream ? "delta" : "message";
    return json_pack("{s:i, s:o, s:o, s:s?}", "index", g->index, key, body, "logprobs", describe_logprobs(g),
                     "finish_reason", reason);
}

static json_t *with_choice(generation *g, json_t *body, const char *reason) {
    json_t *more = is_shared_route(g) ? native_describe(g, json_str(body), reason != NULL) : json_object();
    return json_merge(envelope(g->answer, json_pack("[o]", describe_choice(g, body, reason))), more);
}

static json_t *no_change(const generation *g) {
    return g->chat ? json_object() : json_string("");
}

static json_t *describe_call(const tool_call *call) {
    return json_pack("{s:s, s:s, s:{s:o, s:o}}", "id", call->id, "type", "function", "function", "name",
                     json_text(strbuf_view(&call->name)), "arguments",
                     json_text(strbuf_view(&call->arguments)));
}

static void stream_begin(generation *g) {
    if (g->chat)
        generation_send(g, NULL,
                        with_choice(g, json_pack("{s:s, s:n}", "role", "assistant", "content"), NULL));
    else if (g->content.len)
        generation_send(g, NULL, with_choice(g, json_text(strbuf_view(&g->content)), NULL));
}

static json_t *empty_chunk(generation *g) {
    return with_choice(g, no_change(g), NULL);
}

static json_t *chat_delta(const generation *g, const wyrm_delta *delta) {
    const str text = {delta->text, delta->length};
    if (delta->kind == WYRM_DELTA_REASONING || delta->kind == WYRM_DELTA_CONTENT)
        return json_pack("{s:o}", delta->kind == WYRM_DELTA_CONTENT ? "content" : "reasoning_content",
                         json_text(text));
    json_t *call = delta->kind == WYRM_DELTA_CALL
                       ? describe_call(&g->calls[delta->call])
                       : json_pack("{s:{s:o}}", "function", "arguments", json_text(text));
    return json_pack("{s:[o]}", "tool_calls", json_merge(json_pack("{s:i}", "index", delta->call), call));
}

static void stream_delta(generation *g, const wyrm_delta *delta) {
    json_t *chunk =
        with_choice(g, g->chat ? chat_delta(g, delta) : json_text((str){delta->text, delta->length}), NULL);
    if (g->timings_per_token)
        json_put(&chunk, "timings", generation_timings(g));
    generation_send(g, NULL, chunk);
}

static void stream_end(generation *g) {
    json_t *chunk = with_choice(g, no_change(g), finish_reason(g));
    const bool last = !g->answer->unended;
    if (last && g->include_usage) {
        generation_send(g, NULL, chunk);
        chunk = envelope(g->answer, json_array());
        json_put(&chunk, "usage", usage(g));
    }
    json_put(&chunk, "timings", generation_timings(g));
    generation_send(g, NULL, chunk);
    if (last && !is_shared_route(g))
        strbuf_puts(&g->answer->out.text, "data: [DONE]\n\n");
}

static json_t *chat_message(const generation *g) {
    json_t *message =
        json_pack("{s:s, s:o}", "role", "assistant", "content",
                  g->n_calls && !g->content.len ? json_null() : json_text(strbuf_view(&g->content)));
    if (g->reasoning.len)
        json_put(&message, "reasoning_content", json_text(strbuf_view(&g->reasoning)));
    if (!g->n_calls)
        return message;
    json_t *calls = json_array();
    for (size_t i = 0; i < g->n_calls; i++)
        json_push(&calls, describe_call(&g->calls[i]));
    json_put(&message, "tool_calls", calls);
    return message;
}

static json_t *whole(generation *first) {
    json_t *choices = json_array();
    for (generation *g = first; g; g = g->next)
        json_push(&choices,
                  describe_choice(g, g->chat ? chat_message(g) : json_text(strbuf_view(&g->content)),
                                  finish_reason(g)));
    json_t *reply = envelope(first->answer, choices);
    if (is_shared_route(first))
        reply = json_merge(reply, native_describe(first, strbuf_view(&first->content), true));
    return json_merge(reply,
                      json_pack("{s:o, s:o}", "usage", usage(first), "timings", generation_timings(first)));
}

static const dialect openai = {.begin = stream_begin,
                               .empty_chunk = empty_chunk,
                               .delta = stream_delta,
                               .end = stream_end,
                               .whole = whole,
                               .has_choices = true};

wyrm_status openai_chat(request *r, wyrm_error *err) {
    TRY(chat_request_from_openai(&r->json, r->model->settings.chat, err));
    generation *g;
    TRY(generation_new(r, &openai, &g, err));
    return answer_chat(g, err);
}

wyrm_status openai_completion(request *r, wyrm_error *err) {
    return answer_text(r, &openai, err);
}
