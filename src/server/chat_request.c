#include "server/chat_request.h"

#include "base/util.h"
#include "server/fields.h"

static void copy_field(const json_t *from, const char *key, json_t **body, const char *new_key) {
    if (json_member(from, key))
        json_put(body, new_key, json_incref(json_member(from, key)));
}

static wyrm_status replace_messages(json_t **body, const wyrm_chat *chat, json_t *first, bool strict,
                                    wyrm_error *err) {
    const bool keeps_images = chat && wyrm_chat_describe(chat)->takes_images;
    json_t *messages = first;
    const wyrm_status status =
        history_read(json_member(*body, "messages"), strict, keeps_images, &messages, err);
    json_put(body, "messages", messages);
    return status == WYRM_OK && !*body ? FAIL_MEMORY(err) : status;
}

/* Anthropic's `thinking` and OpenRouter's `reasoning`, which clients send to either route. */
static wyrm_status read_thinking(json_t **body, wyrm_error *err) {
    json_t *thinking, *reasoning;
    int type = -1;
    TRY(field_choice(*body, "reasoning_format", "auto|none|deepseek|deepseek-legacy", &(int){0}, err));
    TRY(field_object(*body, "thinking", &thinking, err));
    TRY(field_object(*body, "reasoning", &reasoning, err));
    if (field_choice(thinking, "type", "disabled|enabled|adaptive|between_tools", &type, NULL) != WYRM_OK ||
        (thinking && type < 0))
        return field_fail("thinking", "an object whose type is enabled, adaptive or disabled", err);
    copy_field(reasoning, "effort", body, "reasoning_effort");
    copy_field(reasoning, "enabled", body, "enable_thinking");
    copy_field(reasoning, "max_tokens", body, "reasoning_budget");
    if (thinking && *body) {
        copy_field(thinking, "budget_tokens", body, "reasoning_budget");
        json_put(body, "enable_thinking", json_boolean(type > 0));
    }
    return *body ? field_text(*body, "reasoning_effort", &(str){0}, err) : FAIL_MEMORY(err);
}

bool chat_request_thinks(const json_t *body) {
    const json_t *chosen = json_member(json_member(body, "chat_template_kwargs"), "enable_thinking");
    if (chosen || (chosen = json_member(body, "enable_thinking")))
        return json_is_true(chosen);
    return json_member(body, "reasoning_effort") && !field_is(body, "reasoning_effort", "none");
}

/* As a `response_format`, a schema holds the answer and leaves reasoning and calls free. */
static wyrm_status set_schema(json_t **body, json_t *schema, const char *key, wyrm_error *err) {
    const json_t *format = json_member(*body, "response_format");
    if (!json_is_object(schema))
        return field_fail(key, "a JSON schema, as an object", err);
    if (format && !field_is(format, "type", "text"))
        return FAIL(err, WYRM_ERR_ARGUMENT, "'%s' and 'response_format' exclude each other; send one", key);
    json_put(body, "response_format", json_pack("{s:s, s:O}", "type", "json_schema", "schema", schema));
    return *body ? WYRM_OK : FAIL_MEMORY(err);
}

static wyrm_status read_common(json_t **body, wyrm_error *err) {
    TRY(read_thinking(body, err));
    json_t *schema = json_member(*body, "json_schema");
    if (schema && !json_is_boolean(schema)) {
        TRY(set_schema(body, schema, "json_schema", err));
        json_object_del(*body, "json_schema");
    }
    const json_t *choice = json_member(*body, "tool_choice");
    if (json_member_str(*body, "grammar").len &&
        (json_is_object(choice) || str_is(json_str(choice), "required")))
        return FAIL(err, WYRM_ERR_ARGUMENT,
                    "'grammar' and a 'tool_choice' that demands a call exclude each other; send one");
    return WYRM_OK;
}

static str tool_name(const json_t *tool) {
    return json_member_str(json_member(tool, "function"), "name");
}

static wyrm_status read_allowed_tools(json_t **body, wyrm_error *err) {
    enum { MOST_ALLOWED = 1024 };
    const json_t *allowed = json_member(json_member(*body, "tool_choice"), "allowed_tools");
    const json_t *names = json_member(allowed, "tools"), *tools = json_member(*body, "tools");
    int mode = 0;
    TRY(field_choice(allowed, "mode", "auto|required", &mode, err));
    if (!json_is_array(names) || json_array_size(names) > MOST_ALLOWED)
        return FAIL(err, WYRM_ERR_ARGUMENT, "'allowed_tools' needs an array of up to %d 'tools'",
                    MOST_ALLOWED);
    json_t *kept = json_array();
    for (size_t i = 0; i < json_array_size(names); i++) {
        const str name = tool_name(json_array_get(names, i));
        size_t found = 0;
        while (found < json_array_size(tools) && !str_equal(tool_name(json_array_get(tools, found)), name))
            found++;
        if (found == json_array_size(tools)) {
            json_decref(kept);
            return FAIL(err, WYRM_ERR_ARGUMENT,
                        "'allowed_tools' names '%.*s', which is not among the 'tools'", STR_ARG(name));
        }
        json_push(&kept, json_incref(json_array_get(tools, found)));
    }
    json_put(body, "tools", kept);
    json_put(body, "tool_choice", json_string(mode ? "required" : "auto"));
    return *body ? WYRM_OK : FAIL_MEMORY(err);
}

/* A request that opens a conversation has no history to protect, and its sender is best told at once. */
static bool opens_conversation(const json_t *messages) {
    size_t spoken = 0;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        spoken += !field_is(message, "role", "system") && !field_is(message, "role", "developer");
    }
    return spoken == 1 && field_is(json_array_get(messages, json_array_size(messages) - 1), "role", "user");
}

wyrm_status chat_request_from_openai(json_t **body, const wyrm_chat *chat, wyrm_error *err) {
    TRY(replace_messages(body, chat, json_array(), opens_conversation(json_member(*body, "messages")), err));
    if (field_is(json_member(*body, "tool_choice"), "type", "allowed_tools"))
        TRY(read_allowed_tools(body, err));
    return read_common(body, err);
}

/* Claude Code opens its system prompt with a line that differs each time, and so would defeat the cache. */
static str without_billing_note(str text) {
    static const char opening[] = "x-anthropic-billing-header:";
    if (strncmp(text.ptr, opening, sizeof opening - 1) != 0)
        return text;
    const size_t len = MIN(strcspn(text.ptr, "\n") + 1, text.len);
    return (str){text.ptr + len, text.len - len};
}

/* Anthropic's clients join a refused message to the next one, so even the first is history. */
static wyrm_status read_anthropic_messages(json_t **body, const wyrm_chat *chat, wyrm_error *err) {
    strbuf system = {0};
    wyrm_status status = history_flatten(*body, "system", &system, err);
    if (status == WYRM_OK)
        status = replace_messages(body, chat,
                                  json_member(*body, "system")
                                      ? json_pack("[{s:s, s:o}]", "role", "system", "content",
                                                  json_text(without_billing_note(strbuf_view(&system))))
                                      : json_array(),
                                  false, err);
    strbuf_free(&system);
    return status;
}

static json_t *tool_description(const json_t *tool) {
    const str described = json_member_str(tool, "description");
    strbuf text = {0};
    strbuf_append(&text, described.ptr, described.len);
    strbuf_puts(&text, "\nExamples of input: ");
    json_encode_to(&text, json_member(tool, "input_examples"), JSON_ENCODE_ANY);
    json_t *made = text.failed ? NULL : json_text(strbuf_view(&text));
    strbuf_free(&text);
    return made;
}

static wyrm_status read_anthropic_tool(const json_t *tool, json_t **tools, wyrm_error *err) {
    if (json_member(tool, "type") && !field_is(tool, "type", "custom"))
        return FAIL(
            err, WYRM_ERR_ARGUMENT,
            "a tool of type '%.*s' is Anthropic's own; declare it with an 'input_schema', or leave it out",
            STR_ARG(json_member_str(tool, "type")));
    if (json_member(tool, "parameters") || json_member(tool, "function"))
        return FAIL(err, WYRM_ERR_ARGUMENT,
                    "a tool here has 'name' and 'input_schema', not 'function' or 'parameters'");
    TRY(field_text(tool, "description", &(str){0}, err));
    json_t *function = json_pack("{s:O*, s:O*, s:O*, s:O*}", "name", json_member(tool, "name"), "description",
                                 json_member(tool, "description"), "parameters",
                                 json_member(tool, "input_schema"), "strict", json_member(tool, "strict"));
    if (field_is_set(json_member(tool, "input_examples")))
        json_put(&function, "description", tool_description(tool));
    json_push(tools, json_pack("{s:s, s:o}", "type", "function", "function", function));
    return WYRM_OK;
}

static wyrm_status read_anthropic_tools(json_t **body, wyrm_error *err) {
    const json_t *given = json_member(*body, "tools");
    if (given && !json_is_array(given))
        return field_fail("tools", "an array", err);
    json_t *tools = json_array();
    wyrm_status status = WYRM_OK;
    for (size_t i = 0; i < json_array_size(given) && status == WYRM_OK; i++)
        status = read_anthropic_tool(json_array_get(given, i), &tools, err);
    json_put(body, "tools", tools);
    return *body ? status : FAIL_MEMORY(err);
}

static wyrm_status read_anthropic_choice(json_t **body, wyrm_error *err) {
    static const char *const modes[] = {"auto", "required", "none"};
    const json_t *choice = json_member(*body, "tool_choice");
    int type = -1;
    bool single = false;
    if (!choice)
        return WYRM_OK;
    if (field_choice(choice, "type", "auto|any|none|tool", &type, NULL) != WYRM_OK || type < 0)
        return field_fail("tool_choice", "an object whose type is auto, any, tool or none", err);
    TRY(field_bool(choice, "disable_parallel_tool_use", &single, err));
    json_put(body, "tool_choice",
             (size_t)type < COUNT_OF(modes) ? json_string(modes[type])
                                            : json_pack("{s:s, s:{s:O?}}", "type", "function", "function",
                                                        "name", json_member(choice, "name")));
    if (single)
        json_put(body, "parallel_tool_calls", json_false());
    return *body ? WYRM_OK : FAIL_MEMORY(err);
}

static wyrm_status read_anthropic_format(json_t **body, wyrm_error *err) {
    json_t *config, *format, *older;
    TRY(field_object(*body, "output_config", &config, err));
    TRY(field_object(config, "format", &format, err));
    TRY(field_object(*body, "output_format", &older, err));
    TRY(format ? set_schema(body, json_member(format, "schema"), "output_config.format.schema", err)
               : WYRM_OK);
    return older ? set_schema(body, json_member(older, "schema"), "output_format.schema", err) : WYRM_OK;
}

/* Sampling fields have the same names, so wyrm's extra ones work here too. */
wyrm_status chat_request_from_anthropic(request *r, wyrm_error *err) {
    json_t **body = &r->json;
    TRY(read_anthropic_messages(body, r->model->settings.chat, err));
    TRY(read_anthropic_tools(body, err));
    TRY(read_anthropic_choice(body, err));
    TRY(read_anthropic_format(body, err));
    TRY(read_common(body, err));
    json_put(body, "reasoning_format", json_string("auto"));
    if (!json_member(*body, "enable_thinking"))
        json_put(body, "enable_thinking", json_boolean(chat_request_thinks(*body)));
    if (!chat_request_thinks(*body)) /* some models begin to reason whatever their template is told */
        json_put(body, "reasoning_budget", json_integer(0));
    return *body ? WYRM_OK : FAIL_MEMORY(err);
}
