/* Anthropic's requests, put into OpenAI's shape. */
#include "base/json.h"
#include "server/fields.h"
#include "server/prompts.h"

/* Claude Code opens its system prompt with a block that differs each time, and so would defeat the cache. */
static bool is_billing_note(str text) {
    static const char opening[] = "x-anthropic-billing-header:";
    return strncmp(text.ptr, opening, sizeof opening - 1) == 0;
}

static wyrm_status refuse_block(const json_t *block, wyrm_error *err) {
    return FAIL(err, WYRM_ERR_ARGUMENT, "a content block of type '%.*s' is not supported here; send text",
                STR_ARG(json_member_str(block, "type")));
}

static wyrm_status append_block_text(const json_t *block, const char *key, strbuf *text, wyrm_error *err) {
    if (!json_is_string(json_object_get(block, key)))
        return field_fail(key, "a string", err);
    const str more = json_member_str(block, key);
    if (is_billing_note(more))
        return WYRM_OK;
    strbuf_puts(text, text->len ? "\n" : "");
    strbuf_append(text, more.ptr, more.len);
    return WYRM_OK;
}

/* From a string, or an array of text blocks. */
static wyrm_status flatten(const json_t *object, const char *key, json_t **result, wyrm_error *err) {
    json_t *content = json_member(object, key);
    if (content && !json_is_array(content)) {
        *result = json_is_string(content) ? json_incref(content) : NULL;
        return *result ? WYRM_OK : field_fail(key, "a string or an array of blocks", err);
    }
    strbuf text = {0};
    wyrm_status status = WYRM_OK;
    for (size_t i = 0; i < json_array_size(content) && status == WYRM_OK; i++) {
        const json_t *block = json_array_get(content, i);
        status = field_is(block, "type", "text") ? append_block_text(block, "text", &text, err)
                                                 : refuse_block(block, err);
    }
    *result = status == WYRM_OK && !text.failed ? json_text(strbuf_view(&text)) : NULL;
    strbuf_free(&text);
    return status;
}

/* One message's blocks, sorted into OpenAI's fields. Tool results become messages of their own. */
typedef struct turn {
    strbuf text, thinking;
    json_t *calls;
    bool has_results;
} turn;

static wyrm_status read_block(const json_t *block, turn *t, json_t **messages, wyrm_error *err) {
    if (field_is(block, "type", "text"))
        return append_block_text(block, "text", &t->text, err);
    if (field_is(block, "type", "thinking"))
        return append_block_text(block, "thinking", &t->thinking, err);
    if (field_is(block, "type", "tool_use")) {
        json_t *name = json_member(block, "name"), *input = json_member(block, "input");
        if (!json_is_string(name) || !json_is_object(input))
            return FAIL(err, WYRM_ERR_ARGUMENT, "a tool_use block needs a 'name' and an object as 'input'");
        json_push(&t->calls, json_pack("{s:O*, s:s, s:{s:O, s:O}}", "id", json_member(block, "id"), "type",
                                       "function", "function", "name", name, "arguments", input));
    } else if (field_is(block, "type", "tool_result")) {
        json_t *content;
        TRY(flatten(block, "content", &content, err));
        json_push(messages, json_pack("{s:s, s:O*, s:o}", "role", "tool", "tool_call_id",
                                      json_member(block, "tool_use_id"), "content", content));
        t->has_results = true;
    } else if (!field_is(block, "type", "redacted_thinking")) {
        return refuse_block(block, err);
    }
    return WYRM_OK;
}

static wyrm_status read_message(const json_t *message, json_t **messages, wyrm_error *err) {
    json_t *role = json_member(message, "role"), *content = json_member(message, "content");
    if (!json_is_string(role) || !(json_is_string(content) || json_is_array(content)))
        return FAIL(err, WYRM_ERR_ARGUMENT,
                    "each message needs a 'role', and a string or array as 'content'");
    turn t = {.calls = json_array()};
    strbuf_append(&t.text, json_str(content).ptr, json_str(content).len);
    wyrm_status status = WYRM_OK;
    for (size_t i = 0; i < json_array_size(content) && status == WYRM_OK; i++)
        status = read_block(json_array_get(content, i), &t, messages, err);
    if (status == WYRM_OK && (t.text.failed || t.thinking.failed || !t.calls))
        status = FAIL_MEMORY(err);
    if (status == WYRM_OK && (t.text.len || !t.has_results)) {
        json_t *made = json_pack("{s:O, s:o, s:O*}", "role", role, "content", json_text(strbuf_view(&t.text)),
                                 "tool_calls", json_array_size(t.calls) ? t.calls : NULL);
        if (t.thinking.len)
            json_put(&made, "reasoning_content", json_text(strbuf_view(&t.thinking)));
        json_push(messages, made);
    }
    strbuf_free(&t.text);
    strbuf_free(&t.thinking);
    json_decref(t.calls);
    return status;
}

static wyrm_status read_messages(const json_t *body, json_t **messages, wyrm_error *err) {
    const json_t *given = json_member(body, "messages");
    if (json_array_size(given) == 0)
        return field_fail("messages", "an array with at least one message", err);
    if (json_member(body, "system")) {
        json_t *system;
        TRY(flatten(body, "system", &system, err));
        json_push(messages, json_pack("{s:s, s:o}", "role", "system", "content", system));
    }
    for (size_t i = 0; i < json_array_size(given); i++)
        TRY(read_message(json_array_get(given, i), messages, err));
    return WYRM_OK;
}

static wyrm_status read_tools(const json_t *body, json_t **out, wyrm_error *err) {
    const json_t *given = json_member(body, "tools");
    if (!given)
        return WYRM_OK;
    if (!json_is_array(given))
        return field_fail("tools", "an array", err);
    json_t *tools = json_array();
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *tool = json_array_get(given, i);
        json_push(&tools,
                  json_pack("{s:s, s:{s:O*, s:O*, s:O*}}", "type", "function", "function", "name",
                            json_member(tool, "name"), "description", json_member(tool, "description"),
                            "parameters", json_member(tool, "input_schema")));
    }
    json_put(out, "tools", tools);
    return WYRM_OK;
}

static wyrm_status read_tool_choice(const json_t *body, json_t **out, wyrm_error *err) {
    const json_t *choice = json_member(body, "tool_choice");
    bool single = false;
    TRY(field_bool(choice, "disable_parallel_tool_use", &single, err));
    if (single)
        json_put(out, "parallel_tool_calls", json_false());
    if (field_is(choice, "type", "tool"))
        json_put(out, "tool_choice",
                 json_pack("{s:s, s:{s:O?}}", "type", "function", "function", "name",
                           json_member(choice, "name")));
    else if (field_is(choice, "type", "any") || field_is(choice, "type", "none"))
        json_put(out, "tool_choice", json_string(field_is(choice, "type", "any") ? "required" : "none"));
    else if (choice && !field_is(choice, "type", "auto"))
        return field_fail("tool_choice", "an object whose type is auto, any, tool or none", err);
    return WYRM_OK;
}

static void copy_field(const json_t *from, const char *key, json_t **out, const char *new_key) {
    if (json_member(from, key))
        json_put(out, new_key, json_incref(json_member(from, key)));
}

wyrm_status anthropic_translate(const json_t *body, json_t **out, wyrm_error *err) {
    /* Sampling fields have the same names, so wyrm's extra ones work here too. */
    *out = json_clone(body);
    json_object_del(*out, "tool_choice");
    json_t *messages = json_array();
    const wyrm_status status = read_messages(body, &messages, err);
    json_put(out, "messages", messages);
    TRY(status);
    TRY(read_tools(body, out, err));
    TRY(read_tool_choice(body, out, err));
    copy_field(body, "stop_sequences", out, "stop");
    json_put(out, "reasoning_format", json_string("auto"));

    const json_t *thinking = json_member(body, "thinking");
    if (thinking)
        json_put(out, "enable_thinking", json_boolean(!field_is(thinking, "type", "disabled")));
    copy_field(thinking, "budget_tokens", out, "reasoning_budget");

    json_t *schema = json_member(json_member(json_member(body, "output_config"), "format"), "schema");
    if (schema)
        json_put(out, "response_format",
                 json_pack("{s:s, s:{s:O}}", "type", "json_schema", "json_schema", "schema", schema));
    return *out ? WYRM_OK : FAIL_MEMORY(err);
}
