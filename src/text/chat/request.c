/* The options of an OpenAI chat request. A field that is null counts as absent. */
#include "text/chat/chat.h"

#include "base/json_values.h"

#define REFUSE(...) FAIL(err, WYRM_ERR_ARGUMENT, __VA_ARGS__)

static bool is_text(const json_t *value, const char *text) {
    return json_is_string(value) && strcmp(json_string_value(value), text) == 0;
}

/* Leaves `*value` alone if the field is absent. */
static wyrm_status read_flag(const json_t *object, const char *name, bool *value, wyrm_error *err) {
    const json_t *flag = json_member(object, name);
    if (flag && !json_is_boolean(flag))
        return REFUSE("'%s' must be true or false", name);
    if (flag)
        *value = json_is_true(flag);
    return WYRM_OK;
}

static bool is_tool_name(const json_t *name) {
    const size_t len = json_string_length(name);
    for (size_t i = 0; i < len; i++) {
        const char c = json_string_value(name)[i];
        if ((unsigned char)c <= ' ' || strchr(TOOL_NAME_EXCLUDED, c))
            return false;
    }
    return len > 0 && len <= TOOL_NAME_BYTES;
}

static wyrm_status read_tool(const json_t *tool, size_t index, const char *chosen, chat_request *request,
                             wyrm_error *err) {
    const json_t *function = json_member(tool, "function"), *name = json_member(function, "name");
    json_t *parameters = json_member(function, "parameters");
    if (!name)
        return REFUSE("tools[%zu] must be {\"type\": \"function\", \"function\": {\"name\": ...}}", index);
    if (!is_tool_name(name))
        return REFUSE("the name of tools[%zu] must be 1 to %d bytes, without spaces or any of %s", index,
                      TOOL_NAME_BYTES, TOOL_NAME_EXCLUDED);
    if (parameters && !json_is_object(parameters))
        return REFUSE("the parameters of tools[%zu] must be a JSON schema object", index);
    bool strict = false;
    TRY(read_flag(function, "strict", &strict, err));
    if (chosen && !is_text(name, chosen))
        return WYRM_OK;
    json_t *schema = parameters ? json_incref(parameters) : json_pack("{sb}", "additionalProperties", false);
    if (json_object_set_new(request->schemas, json_string_value(name), schema) != 0 ||
        (strict && json_object_set(request->strict, json_string_value(name), schema) != 0))
        return FAIL_MEMORY(err);
    return WYRM_OK;
}

static wyrm_status read_tools(const json_t *root, chat_request *request, wyrm_error *err) {
    const json_t *tools = json_member(root, "tools"), *choice = json_member(root, "tool_choice");
    const char *chosen = json_string_value(json_member(json_member(choice, "function"), "name"));
    if (tools && !json_is_array(tools))
        return REFUSE("'tools' must be an array");
    request->must_call = chosen || is_text(choice, "required");
    if (choice && !request->must_call && !is_text(choice, "auto") && !is_text(choice, "none"))
        return REFUSE("'tool_choice' must be \"auto\", \"none\", \"required\" or "
                      "{\"type\": \"function\", \"function\": {\"name\": ...}}");
    request->parallel_calls = true;
    TRY(read_flag(root, "parallel_tool_calls", &request->parallel_calls, err));
    request->parallel_calls &= !chosen;
    if (!json_array_size(tools) || is_text(choice, "none"))
        return request->must_call ? REFUSE("'tool_choice' asks for a call; declare some 'tools'") : WYRM_OK;

    request->tools = tools;
    request->schemas = json_object();
    request->strict = json_object();
    if (!request->schemas || !request->strict)
        return FAIL_MEMORY(err);
    for (size_t i = 0; i < json_array_size(tools); i++)
        TRY(read_tool(json_array_get(tools, i), i, chosen, request, err));
    if (chosen && !json_object_size(request->schemas))
        return REFUSE("'tool_choice' names '%s', which is not among the 'tools'", chosen);
    return WYRM_OK;
}

static wyrm_status read_response_format(const json_t *format, chat_request *request, wyrm_error *err) {
    const json_t *type = json_member(format, "type");
    if (!format || is_text(type, "text"))
        return WYRM_OK;
    if (!is_text(type, "json_object") && !is_text(type, "json_schema"))
        return REFUSE("the type of 'response_format' must be \"text\", \"json_object\" or \"json_schema\"");
    json_t *nested = json_member(json_member(format, "json_schema"), "schema");
    json_t *schema = nested ? nested : json_member(format, "schema");
    if (schema ? !json_is_object(schema) : is_text(type, "json_schema"))
        return REFUSE("'response_format' needs an object in json_schema.schema");
    request->response_schema = schema ? json_incref(schema) : json_pack("{ss}", "type", "object");
    return request->response_schema ? WYRM_OK : FAIL_MEMORY(err);
}

static wyrm_status read_reasoning(const json_t *root, chat_request *request, wyrm_error *err) {
    const json_t *arguments = json_member(root, "chat_template_kwargs");
    if (arguments && !json_is_object(arguments))
        return REFUSE("'chat_template_kwargs' must be an object");
    const json_t *effort = json_member(root, "reasoning_effort");
    bool thinks = !is_text(effort, "none");
    TRY(read_flag(root, "enable_thinking", &thinks, err));
    TRY(read_flag(arguments, "enable_thinking", &thinks, err));
    if (effort || json_member(root, "enable_thinking") || json_member(arguments, "enable_thinking"))
        request->thinking = thinks ? CHAT_ON : CHAT_OFF;
    request->splits_reasoning = !is_text(json_member(root, "reasoning_format"), "none");
    return WYRM_OK;
}

static wyrm_status read_ending(const json_t *root, chat_request *request, wyrm_error *err) {
    const json_t *last = json_array_get(request->messages, json_array_size(request->messages) - 1);
    const bool can_continue =
        is_text(json_member(last, "role"), "assistant") && !json_array_size(json_member(last, "tool_calls"));
    request->generation_prompt = true;
    TRY(read_flag(root, "add_generation_prompt", &request->generation_prompt, err));
    request->continues = can_continue && request->generation_prompt && json_array_size(request->messages) > 1;
    TRY(read_flag(root, "continue_final_message", &request->continues, err));
    if (request->continues && !can_continue)
        return REFUSE("'continue_final_message' needs a final assistant message without tool calls");
    request->generation_prompt |= request->continues;
    return WYRM_OK;
}

wyrm_status chat_request_read(const json_t *root, chat_request *request, wyrm_error *err) {
    *request = (chat_request){.root = root, .messages = json_member(root, "messages")};
    if (!json_array_size(request->messages))
        return REFUSE("'messages' must be an array of at least one message");
    TRY(read_tools(root, request, err));
    TRY(read_response_format(json_member(root, "response_format"), request, err));
    TRY(read_reasoning(root, request, err));
    return read_ending(root, request, err);
}
