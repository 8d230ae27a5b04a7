/* Anthropic's /v1/messages. */
#include "server/chat_request.h"
#include "server/generation.h"
#include "server/prompts.h"

static json_t *usage(const generation *g) {
    return json_pack("{s:i, s:i, s:i, s:i}", "input_tokens", (int)g->prompt.count - g->figures.cached,
                     "cache_read_input_tokens", g->figures.cached, "cache_creation_input_tokens", 0,
                     "output_tokens", g->figures.generated);
}

static json_t *ending(const generation *g) {
    const bool by_word = g->finish == WYRM_FINISH_STOP && !g->cut && !g->n_calls;
    const char *reason = g->cut       ? "max_tokens"
                         : g->n_calls ? "tool_use"
                         : by_word    ? "stop_sequence"
                                      : "end_turn";
    return json_pack("{s:s, s:o}", "stop_reason", reason, "stop_sequence",
                     by_word ? json_text(strbuf_view(&g->stop_word)) : json_null());
}

static json_t *message(const generation *g, json_t *blocks) {
    return json_pack("{s:s+, s:s, s:s, s:o, s:o, s:n, s:n, s:o}", "id", "msg_", g->id, "type", "message",
                     "role", "assistant", "model", json_text(str_of(g->request->model->name)), "content",
                     blocks, "stop_reason", "stop_sequence", "usage", usage(g));
}

static json_t *thinking_block(str text) {
    return json_pack("{s:s, s:o, s:s}", "type", "thinking", "thinking", json_text(text), "signature", "");
}

static json_t *text_block(str text) {
    return json_pack("{s:s, s:o}", "type", "text", "text", json_text(text));
}

static json_t *call_block(const tool_call *call, json_t *input) {
    return json_pack("{s:s, s:s+, s:o, s:o}", "type", "tool_use", "id", "toolu_", call->id, "name",
                     json_text(strbuf_view(&call->name)), "input", input);
}

/* A call that was cut short is left out, since any `input` would look complete. */
static json_t *whole(generation *g) {
    json_t *blocks = json_array();
    if (g->reasoning.len)
        json_push(&blocks, thinking_block(strbuf_view(&g->reasoning)));
    if (g->content.len || !g->n_calls || !g->calls[0].whole)
        json_push(&blocks, text_block(strbuf_view(&g->content)));
    for (size_t i = 0; i < g->n_calls; i++)
        if (g->calls[i].whole)
            json_push(&blocks, call_block(&g->calls[i], generation_arguments(g, i)));
    return json_merge(message(g, blocks), ending(g));
}

static void send_event(generation *g, const char *type, json_t *fields) {
    generation_send(g, type, json_merge(json_pack("{s:s}", "type", type), fields));
}

static void send_block_delta(generation *g, const char *type, const char *key, str text) {
    send_event(g, "content_block_delta",
               json_pack("{s:i, s:{s:s, s:o}}", "index", g->n_blocks - 1, "delta", "type", type, key,
                         json_text(text)));
}

static void close_block(generation *g) {
    if (g->n_blocks && g->block_kind == WYRM_DELTA_REASONING)
        send_block_delta(g, "signature_delta", "signature", str_of(""));
    if (g->n_blocks)
        send_event(g, "content_block_stop", json_pack("{s:i}", "index", g->n_blocks - 1));
}

static void open_block(generation *g, wyrm_delta_kind kind, json_t *block) {
    close_block(g);
    g->block_kind = kind;
    send_event(g, "content_block_start",
               json_pack("{s:i, s:o}", "index", g->n_blocks++, "content_block", block));
}

static void stream_begin(generation *g) {
    send_event(g, "message_start", json_pack("{s:o}", "message", message(g, json_array())));
}

static void stream_ping(generation *g) {
    send_event(g, "ping", json_object());
}

static void stream_delta(generation *g, const wyrm_delta *delta) {
    const str text = {delta->text, delta->length};
    const bool reasoning = delta->kind == WYRM_DELTA_REASONING;
    if (delta->kind == WYRM_DELTA_CALL) {
        open_block(g, delta->kind, call_block(&g->calls[delta->call], json_object()));
    } else if (delta->kind == WYRM_DELTA_ARGUMENTS) {
        send_block_delta(g, "input_json_delta", "partial_json", text);
    } else {
        if (!g->n_blocks || g->block_kind != delta->kind)
            open_block(g, delta->kind, reasoning ? thinking_block(str_of("")) : text_block(str_of("")));
        send_block_delta(g, reasoning ? "thinking_delta" : "text_delta", reasoning ? "thinking" : "text",
                         text);
    }
}

static void stream_end(generation *g) {
    if (!g->n_blocks)
        open_block(g, WYRM_DELTA_CONTENT, text_block(str_of("")));
    close_block(g);
    send_event(g, "message_delta", json_pack("{s:o, s:o}", "delta", ending(g), "usage", usage(g)));
    send_event(g, "message_stop", json_object());
}

static const dialect anthropic = {.begin = stream_begin,
                                  .keep_alive = stream_ping,
                                  .delta = stream_delta,
                                  .end = stream_end,
                                  .whole = whole,
                                  .error_event = "error"};

wyrm_status anthropic_messages(request *r, wyrm_error *err) {
    TRY(chat_request_from_anthropic(r, err));
    generation *g;
    TRY(generation_new(r, &anthropic, &g, err));
    g->hides_reasoning = !chat_request_thinks(r->json);
    return answer_chat(g, err);
}

wyrm_status anthropic_count_tokens(request *r, wyrm_error *err) {
    wyrm_prompt *prompt;
    TRY(chat_request_from_anthropic(r, err));
    TRY(prompt_check_size(r, "messages", err));
    TRY(prompt_from_messages(r, &prompt, err));
    const json_int_t count = (json_int_t)prompt->n_tokens;
    wyrm_prompt_free(prompt);
    return respond_json(r, json_pack("{s:I}", "input_tokens", count), err);
}
