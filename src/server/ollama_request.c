/* Requests to Ollama's /api/chat and /api/generate, as OpenAI's. */
#include "base/util.h"
#include "server/chat_request.h"
#include "server/fields.h"
#include "server/images.h"

#include <math.h>
#include <stdlib.h>

/* As in Go: "90s", "1h30m" or "-1m". NAN if it is none. */
static double parse_duration(const char *text) {
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"h", 3600},  {"m", 60},    {"s", 1},     {"", 1},
                 {"ms", 1e-3}, {"us", 1e-6}, {"µs", 1e-6}, {"ns", 1e-9}};
    const double sign = *text == '-' ? -1 : 1;
    double total = 0;
    text += *text == '-';
    do {
        char *end;
        const double count = strtod(text, &end);
        const str unit = {end, strcspn(end, "0123456789.")};
        size_t i = 0;
        while (i < COUNT_OF(units) && !str_is(unit, units[i].name))
            i++;
        if (end == text || i == COUNT_OF(units))
            return NAN;
        total += count * units[i].seconds;
        text = end + unit.len;
    } while (*text);
    return sign * total;
}

wyrm_status ollama_keep_alive(request *r, bool *unloads, wyrm_error *err) {
    const json_t *given = json_member(r->json, "keep_alive");
    const double seconds =
        json_is_number(given) ? json_number_value(given) : parse_duration(json_str(given).ptr);
    *unloads = seconds == 0;
    if (given && !isfinite(seconds))
        return field_fail("keep_alive", "a number of seconds, or a time such as \"5m\"", err);
    if (given)
        request_keep_model(r, seconds);
    return WYRM_OK;
}

/* The images go before the text, as in Ollama. */
static wyrm_status read_content(const json_t *object, const char *key, json_t **message, wyrm_error *err) {
    const json_t *images = json_member(object, "images");
    str text = str_of("");
    TRY(field_text(object, key, &text, err));
    if (images && !json_is_array(images))
        return field_fail("images", "an array of images in base64", err);
    json_t *parts = json_array();
    for (size_t i = 0; i < json_array_size(images); i++)
        json_push(&parts, image_part_with_url(json_array_get(images, i)));
    json_push(&parts, json_pack("{s:s, s:o}", "type", "text", "text", json_text(text)));
    json_put(message, "content", parts);
    return WYRM_OK;
}

static json_t *chat_calls(const json_t *given) {
    json_t *calls = json_array();
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *call = json_array_get(given, i), *function = json_member(call, "function");
        json_push(&calls, json_pack("{s:O*, s:s, s:{s:O*, s:O*}}", "id", json_member(call, "id"), "type",
                                    "function", "function", "name", json_member(function, "name"),
                                    "arguments", json_member(function, "arguments")));
    }
    return calls;
}

static wyrm_status read_message(const json_t *given, json_t **messages, wyrm_error *err) {
    const json_t *calls = json_member(given, "tool_calls");
    if (calls && !json_is_array(calls))
        return field_fail("tool_calls", "an array", err);
    json_t *message =
        json_pack("{s:O*, s:O*, s:O*, s:O*}", "role", json_member(given, "role"), "reasoning_content",
                  json_member(given, "thinking"), "name", json_member(given, "tool_name"), "tool_call_id",
                  json_member(given, "tool_call_id"));
    if (json_array_size(calls))
        json_put(&message, "tool_calls", chat_calls(calls));
    const wyrm_status status = read_content(given, "content", &message, err);
    json_push(messages, message);
    return status;
}

static wyrm_status read_format(const json_t *given, json_t **body, wyrm_error *err) {
    json_t *format = json_member(given, "format");
    if (json_is_object(format))
        json_put(body, "json_schema", json_incref(format));
    else if (field_is(given, "format", "json"))
        json_put(body, "json_schema", json_pack("{s:s}", "type", "object"));
    else if (field_is_set(format))
        return field_fail("format", "\"json\" or a JSON schema", err);
    return WYRM_OK;
}

/* Most `options` have llama-server's names, so wyrm's other fields work there too. */
static wyrm_status read_settings(const json_t *given, json_t **body, wyrm_error *err) {
    json_t *options, *think = json_member(given, "think");
    bool stream = true;
    int most = 0;
    TRY(field_object(given, "options", &options, err));
    TRY(field_bool(given, "stream", &stream, err));
    TRY(field_int(options, "num_predict", -2, INT32_MAX, &most, err));
    if (think && !json_is_boolean(think) && !json_is_string(think))
        return field_fail("think", "true, false, or a level such as \"low\"", err);
    *body = json_merge(options ? json_clone(options) : json_object(),
                       json_pack("{s:b, s:n, s:n, s:O*, s:O*, s:O*}", "stream", stream, "messages", "tools",
                                 "logprobs", json_member(given, "logprobs"), "top_logprobs",
                                 json_member(given, "top_logprobs"),
                                 json_is_string(think) ? "reasoning_effort" : "enable_thinking", think));
    if (most) /* to Ollama, 0 is no limit */
        json_put(body, "max_tokens", json_integer(most));
    if (json_is_false(think)) /* some models begin to reason whatever their template is told */
        json_put(body, "reasoning_budget", json_integer(0));
    return read_format(given, body, err);
}

static wyrm_status read_chat(const json_t *given, json_t **body, wyrm_error *err) {
    const json_t *list = json_member(given, "messages");
    json_t *messages = json_array();
    wyrm_status status = WYRM_OK;
    for (size_t i = 0; i < json_array_size(list) && status == WYRM_OK; i++)
        status = read_message(json_array_get(list, i), &messages, err);
    *body = json_merge(*body,
                       json_pack("{s:o, s:O*}", "messages", messages, "tools", json_member(given, "tools")));
    return status;
}

static wyrm_status read_prompt(const json_t *given, json_t **body, wyrm_error *err) {
    str prompt = str_of(""), system = str_of(""), suffix = str_of("");
    bool raw = false;
    TRY(field_text(given, "prompt", &prompt, err));
    TRY(field_text(given, "system", &system, err));
    TRY(field_text(given, "suffix", &suffix, err));
    TRY(field_bool(given, "raw", &raw, err));
    if (field_is_set(json_member(given, "template")))
        return FAIL(err, WYRM_ERR_ARGUMENT,
                    "this 'template' is not supported here; write the prompt out, with 'raw'");
    if (field_is_set(json_member(given, "context")))
        return FAIL(err, WYRM_ERR_ARGUMENT,
                    "this 'context' is not supported here; send the messages to /api/chat");
    if ((raw || suffix.len) && (system.len || field_is_set(json_member(given, "images"))))
        return FAIL(err, WYRM_ERR_ARGUMENT,
                    "'system' and 'images' need the template; leave out 'raw' and 'suffix'");
    if (raw || suffix.len) {
        *body = json_merge(*body,
                           json_pack("{s:o, s:o}", "prompt", json_text(prompt), "suffix", json_text(suffix)));
        return WYRM_OK;
    }
    json_t *messages =
        system.len ? json_pack("[{s:s, s:o}]", "role", "system", "content", json_text(system)) : json_array();
    json_t *message = json_pack("{s:s}", "role", "user");
    const wyrm_status status = read_content(given, "prompt", &message, err);
    json_push(&messages, message);
    json_put(body, "messages", messages);
    return status;
}

wyrm_status chat_request_from_ollama(request *r, bool is_chat, wyrm_error *err) {
    json_t *body = NULL;
    wyrm_status status = read_settings(r->json, &body, err);
    if (status == WYRM_OK)
        status = (is_chat ? read_chat : read_prompt)(r->json, &body, err);
    json_decref(r->json);
    r->json = body;
    TRY(status);
    if (!body)
        return FAIL_MEMORY(err);
    return json_member(body, "messages") ? chat_request_from_openai(&r->json, r->model->settings.chat, err)
                                         : WYRM_OK;
}
