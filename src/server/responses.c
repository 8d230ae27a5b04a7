/* OpenAI's /v1/responses. No response is stored, so a client sends its whole history, as Codex does.
 *
 * The generation's `memo` has "echo", the request's fields that a response repeats; "origins", as from
 * chat_request_from_responses; and "output", the items that a stream has finished. */
#include "server/chat_request.h"
#include "server/fields.h"
#include "server/generation.h"

/* An item that is made of one text, and the names in its events. */
typedef struct text_item {
    const char *type, *id_prefix, *list, *index, *part, *part_events, *text_events;
} text_item;

static const text_item message = {"message",     "msg_",         "content",    "content_index",
                                  "output_text", "content_part", "output_text"},
                       reasoning = {"reasoning",      "rs_",          "content",       "content_index",
                                    "reasoning_text", "content_part", "reasoning_text"},
                       summary = {"reasoning",
                                  "rs_",
                                  "summary",
                                  "summary_index",
                                  "summary_text",
                                  "reasoning_summary_part",
                                  "reasoning_summary_text"};

/* A client that asks for a summary shows nothing else, so it gets the reasoning there. */
static const text_item *form_of(const generation *g, wyrm_delta_kind kind) {
    const json_t *asked = json_member(g->request->json, "reasoning");
    if (kind != WYRM_DELTA_REASONING)
        return &message;
    return field_is_set(json_member(asked, "summary")) && !field_is(asked, "summary", "none") ? &summary
                                                                                              : &reasoning;
}

static json_t *text_id(const generation *g, const text_item *form, int index) {
    char number[16];
    snprintf(number, sizeof number, "_%d", index);
    return json_pack("s++", form->id_prefix, g->id, number);
}

static json_t *describe_part(const text_item *form, str text) {
    json_t *part = json_pack("{s:s, s:o}", "type", form->part, "text", json_text(text));
    return form == &message ? json_merge(part, json_pack("{s:[], s:[]}", "annotations", "logprobs")) : part;
}

/* `text` is NULL for one that has only just begun. Codex drops reasoning that has no `summary`. */
static json_t *describe_text(const generation *g, const text_item *form, int index, const str *text,
                             bool cut) {
    json_t *item = json_pack("{s:o, s:s, s:s}", "id", text_id(g, form, index), "type", form->type, "status",
                             !text ? "in_progress"
                             : cut ? "incomplete"
                                   : "completed");
    if (form == &message)
        json_put(&item, "role", json_string("assistant"));
    else
        json_put(&item, "summary", json_array());
    json_put(&item, form->list, text ? json_pack("[o]", describe_part(form, *text)) : json_array());
    return item;
}

static json_t *origin_of(const generation *g, const tool_call *call) {
    return json_object_get(json_member(g->memo, "origins"), strbuf_view(&call->name).ptr);
}

static bool is_custom(const generation *g, const tool_call *call) {
    return field_is(origin_of(g, call), "type", "custom_tool_call");
}

/* If the model did not write the one string, the tool gets what it did write, and can say what is wrong. */
static json_t *custom_input(const tool_call *call) {
    json_t *arguments;
    if (json_decode(strbuf_view(&call->arguments), JSON_ALLOW_NUL, &arguments, NULL, NULL) != WYRM_OK)
        return NULL;
    json_t *input = json_member(arguments, "input");
    input = json_is_string(input) ? json_incref(input) : json_text(strbuf_view(&call->arguments));
    json_decref(arguments);
    return input;
}

static json_t *describe_call(const generation *g, const tool_call *call, bool done) {
    json_t *item = json_pack("{s:s+, s:s, s:s, s:s+, s:o}", "id", "fc_", call->id, "type", "function_call",
                             "status", done ? "completed" : "in_progress", "call_id", "call_", call->id,
                             "name", json_text(strbuf_view(&call->name)));
    if (origin_of(g, call))
        item = json_merge(item, json_incref(origin_of(g, call)));
    if (is_custom(g, call))
        json_put(&item, "input", custom_input(call));
    else
        json_put(&item, "arguments", json_text(strbuf_view(&call->arguments)));
    return item;
}

static json_t *describe_response(const generation *g, const char *status, json_t *items) {
    json_t *response = json_pack("{s:s+, s:s, s:I, s:o, s:s, s:o, s:n, s:n, s:n, s:b}", "id", "resp_", g->id,
                                 "object", "response", "created_at", (json_int_t)g->created, "model",
                                 json_text(str_of(g->request->model->name)), "status", status, "output",
                                 items, "error", "incomplete_details", "usage", "store", false);
    return json_merge(response, json_incref(json_member(g->memo, "echo")));
}

static json_t *describe_ending(const generation *g, json_t *items) {
    const int prompt = (int)g->prompt.count;
    json_t *response = describe_response(g, g->cut ? "incomplete" : "completed", items);
    json_put(&response, "usage",
             json_pack("{s:i, s:{s:i, s:i}, s:i, s:{s:I}, s:i}", "input_tokens", prompt,
                       "input_tokens_details", "cached_tokens", g->figures.cached, "cache_write_tokens", 0,
                       "output_tokens", g->figures.generated, "output_tokens_details", "reasoning_tokens",
                       (json_int_t)g->reasoning_tokens, "total_tokens", prompt + g->figures.generated));
    if (g->cut)
        json_put(&response, "incomplete_details", json_pack("{s:s}", "reason", "max_output_tokens"));
    return response;
}

/* A call that was cut short is left out, since clients run every call that they are given. */
static json_t *whole(generation *g) {
    const str thought = strbuf_view(&g->reasoning), said = strbuf_view(&g->content);
    json_t *items = json_array();
    if (thought.len)
        json_push(&items, describe_text(g, form_of(g, WYRM_DELTA_REASONING), 0, &thought,
                                        g->cut && !said.len && !g->n_calls));
    if (said.len)
        json_push(&items, describe_text(g, &message, thought.len > 0, &said, g->cut && !g->n_calls));
    for (size_t i = 0; i < g->n_calls; i++)
        if (g->calls[i].whole)
            json_push(&items, describe_call(g, &g->calls[i], true));
    return describe_ending(g, items);
}

static void send_event(generation *g, const char *subject, const char *verb, json_t *fields) {
    char type[64];
    snprintf(type, sizeof type, "response.%s%s%s", subject, *verb ? "." : "", verb);
    generation_send(
        g, type,
        json_merge(json_pack("{s:s, s:i}", "type", type, "sequence_number", g->answer->n_events), fields));
}

static void send_response(generation *g, json_t *response, const char *event) {
    send_event(g, event, "", json_pack("{s:o}", "response", response));
}

/* These are about the item that is open. */

static void send_item(generation *g, const char *verb, json_t *item) {
    send_event(g, "output_item", verb,
               json_pack("{s:i, s:o}", "output_index", g->n_blocks - 1, "item", item));
}

static void send_text(generation *g, const char *subject, const char *verb, const char *key, json_t *value) {
    const text_item *form = form_of(g, g->block_kind);
    json_t *fields = json_pack("{s:o, s:i, s:i, s:o}", "item_id", text_id(g, form, g->n_blocks - 1),
                               "output_index", g->n_blocks - 1, form->index, 0, key, value);
    if (subject == message.text_events)
        json_put(&fields, "logprobs", json_array());
    send_event(g, subject, verb, fields);
}

static void send_call(generation *g, const char *verb, const char *key, json_t *value) {
    const tool_call *call = &g->calls[g->block_start];
    send_event(g, is_custom(g, call) ? "custom_tool_call_input" : "function_call_arguments", verb,
               json_pack("{s:s+, s:i, s:o, s:o}", "item_id", "fc_", call->id, "output_index", g->n_blocks - 1,
                         "name", json_text(strbuf_view(&call->name)), key, value));
}

static json_t *close_call(generation *g) {
    const tool_call *call = &g->calls[g->block_start];
    const char *key = is_custom(g, call) ? "input" : "arguments";
    json_t *item = describe_call(g, call, true);
    if (is_custom(g, call))
        send_call(g, "delta", "delta", json_incref(json_member(item, key)));
    send_call(g, "done", key, json_incref(json_member(item, key)));
    return item;
}

static json_t *close_text(generation *g) {
    const text_item *form = form_of(g, g->block_kind);
    const str all = strbuf_view(form == &message ? &g->content : &g->reasoning);
    const str text = {all.ptr + g->block_start, all.len - g->block_start};
    send_text(g, form->text_events, "done", "text", json_text(text));
    send_text(g, form->part_events, "done", "part", describe_part(form, text));
    return describe_text(g, form, g->n_blocks - 1, &text, g->cut);
}

static void close_item(generation *g) {
    const bool call = g->block_kind == WYRM_DELTA_CALL;
    if (!g->n_blocks || (call && g->ended && !g->calls[g->block_start].whole))
        return;
    json_t *item = call ? close_call(g) : close_text(g);
    g->answer->out.text.failed |= json_array_append(json_member(g->memo, "output"), item) != 0;
    send_item(g, "done", item);
}

static void open_item(generation *g, const wyrm_delta *delta) {
    close_item(g);
    g->n_blocks++;
    g->block_kind = delta->kind;
    if (delta->kind == WYRM_DELTA_CALL) {
        g->block_start = (size_t)delta->call;
        send_item(g, "added", describe_call(g, &g->calls[delta->call], false));
        return;
    }
    const text_item *form = form_of(g, delta->kind);
    g->block_start = (form == &message ? g->content.len : g->reasoning.len) - delta->length;
    send_item(g, "added", describe_text(g, form, g->n_blocks - 1, NULL, false));
    send_text(g, form->part_events, "added", "part", describe_part(form, str_of("")));
}

static void stream_delta(generation *g, const wyrm_delta *delta) {
    const str text = {delta->text, delta->length};
    if (delta->kind == WYRM_DELTA_ARGUMENTS) {
        if (!is_custom(g, &g->calls[delta->call]))
            send_call(g, "delta", "delta", json_text(text));
        return;
    }
    if (!g->n_blocks || g->block_kind != delta->kind || delta->kind == WYRM_DELTA_CALL)
        open_item(g, delta);
    if (delta->kind != WYRM_DELTA_CALL)
        send_text(g, form_of(g, delta->kind)->text_events, "delta", "delta", json_text(text));
}

static json_t *finished_items(const generation *g) {
    return json_incref(json_member(g->memo, "output"));
}

/* Codex's clock takes no notice of comments. */
static void stream_progress(generation *g) {
    send_response(g, describe_response(g, "in_progress", finished_items(g)), "in_progress");
}

static void stream_begin(generation *g) {
    send_response(g, describe_response(g, "in_progress", json_array()), "created");
    stream_progress(g);
}

static void stream_end(generation *g) {
    close_item(g);
    send_response(g, describe_ending(g, finished_items(g)), g->cut ? "incomplete" : "completed");
}

static json_t *failed_response(json_t *response, const char *code, json_t *failure) {
    json_put(&response, "error",
             json_pack("{s:s, s:O}", "code", code, "message",
                       json_member(json_member(failure, "error"), "message")));
    json_decref(failure);
    return response;
}

static void stream_failure(generation *g, json_t *failure) {
    const char *code = g->request->status == 400 ? "invalid_prompt" : "server_error";
    send_response(g, failed_response(describe_response(g, "failed", finished_items(g)), code, failure),
                  "failed");
}

static const dialect responses = {.begin = stream_begin,
                                  .keep_alive = stream_progress,
                                  .delta = stream_delta,
                                  .end = stream_end,
                                  .fail = stream_failure,
                                  .whole = whole,
                                  .error_event = "error"};

/* Codex shortens its history only if a stream tells it of an overflow, and with this code. */
static wyrm_status stream_overflow(request *r, wyrm_error *err) {
    json_t *response = json_pack("{s:s, s:s, s:[]}", "object", "response", "status", "failed", "output");
    response = failed_response(response, "context_length_exceeded", request_failure(r, err));
    strbuf event = {0};
    strbuf_puts(&event, "event: response.failed\ndata: ");
    json_append(&event, json_pack("{s:s, s:i, s:o}", "type", "response.failed", "sequence_number", 0,
                                  "response", response));
    strbuf_puts(&event, "\n\n");
    r->status = 0;
    const wyrm_status status =
        event.failed ? FAIL_MEMORY(err) : respond_bytes(r, EVENTS_TYPE, strbuf_view(&event), err);
    strbuf_free(&event);
    return status;
}

static json_t *echoed_fields(const json_t *body) {
    return json_merge(
        json_pack("{s:[], s:s, s:b}", "tools", "tool_choice", "auto", "parallel_tool_calls", true),
        json_pack("{s:O*, s:O*, s:O*}", "tools", json_member(body, "tools"), "tool_choice",
                  json_member(body, "tool_choice"), "parallel_tool_calls",
                  json_member(body, "parallel_tool_calls")));
}

wyrm_status responses_create(request *r, wyrm_error *err) {
    json_t *echo = echoed_fields(r->json), *origins;
    generation *g = NULL;
    wyrm_status status = chat_request_from_responses(r, &origins, err);
    if (status == WYRM_OK)
        status = generation_new(r, &responses, &g, err);
    json_t *memo = json_pack("{s:o, s:o, s:[]}", "echo", echo, "origins", origins, "output");
    if (status == WYRM_OK)
        status = (g->memo = json_incref(memo)) ? answer_chat(g, err) : FAIL_MEMORY(err);
    json_decref(memo);
    return status == WYRM_ERR_CONTEXT && json_is_true(json_member(r->json, "stream"))
               ? stream_overflow(r, err)
               : status;
}
