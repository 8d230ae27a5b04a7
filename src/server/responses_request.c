/* A request to /v1/responses, as one to /v1/chat/completions. */
#include "server/chat_request.h"
#include "server/fields.h"
#include "server/images.h"

/* A template knows no namespaces, so there a tool's name begins with its own. */
static json_t *flat_name(const json_t *space, const json_t *name) {
    if (!json_is_string(name))
        return json_null();
    return json_pack("s++", json_str(space).ptr, json_str(space).len ? "__" : "", json_str(name).ptr);
}

static json_t *named_function(const json_t *tool) {
    return json_pack("{s:s, s:{s:o}}", "type", "function", "function", "name",
                     flat_name(json_member(tool, "namespace"), json_member(tool, "name")));
}

static json_t *chat_part(json_t *part) {
    if (field_is(part, "type", "input_file"))
        return json_pack("{s:s, s:O}", "type", "file", "file", part);
    if (field_is(part, "type", "input_image") && json_member(part, "image_url"))
        return image_part_with_url(json_member(part, "image_url"));
    return json_incref(part);
}

static json_t *chat_content(json_t *content) {
    if (!json_is_array(content))
        return content ? json_incref(content) : json_string("");
    json_t *parts = json_array();
    for (size_t i = 0; i < json_array_size(content); i++)
        json_push(&parts, chat_part(json_array_get(content, i)));
    return parts;
}

/* Reasoning, text and calls that follow each other are one turn, whose content is a list of Anthropic's
 * blocks. */
static void add_to_turn(json_t **messages, json_t *block) {
    json_t *last = json_array_get(*messages, json_array_size(*messages) - 1);
    if (!field_is(last, "role", "assistant")) {
        json_push(messages, json_pack("{s:s, s:[o]}", "role", "assistant", "content", block));
    } else if (json_array_append_new(json_member(last, "content"), block) != 0) {
        json_decref(*messages);
        *messages = NULL;
    }
}

static json_t *call_block(const json_t *item, json_t *arguments) {
    return json_pack("{s:s, s:O*, s:o, s:o}", "type", "tool_use", "id", json_member(item, "call_id"), "name",
                     flat_name(json_member(item, "namespace"), json_member(item, "name")), "input",
                     arguments);
}

/* Items that hosted tools left in a history are passed over. */
static wyrm_status read_item(const json_t *item, size_t index, json_t **messages, wyrm_error *err) {
    const str type = json_member_str(item, "type");
    json_t *content = json_member(item, "content"), *role = json_member(item, "role");
    if (str_is(type, "item_reference") || (!type.len && !role))
        return FAIL(err, WYRM_ERR_ARGUMENT, "input[%zu] must be a whole item, since wyrm stores no responses",
                    index);
    if (!type.len || str_is(type, "message")) {
        if (!json_is_string(content) && !json_is_array(content))
            return FAIL(err, WYRM_ERR_ARGUMENT, "input[%zu] needs a string or an array as its 'content'",
                        index);
        if (field_is(item, "role", "assistant"))
            add_to_turn(messages, chat_content(content));
        else
            json_push(messages, json_pack("{s:O*, s:o}", "role", role, "content", chat_content(content)));
    } else if (str_is(type, "reasoning")) {
        add_to_turn(messages, json_pack("{s:s, s:O*}", "type", "thinking", "thinking",
                                        field_is_set(content) ? content : json_member(item, "summary")));
    } else if (str_is(type, "function_call")) {
        json_t *arguments = json_member(item, "arguments");
        add_to_turn(messages, call_block(item, arguments ? json_incref(arguments) : json_object()));
    } else if (str_is(type, "custom_tool_call")) {
        add_to_turn(messages, call_block(item, json_pack("{s:O*}", "input", json_member(item, "input"))));
    } else if (str_is(type, "function_call_output") || str_is(type, "custom_tool_call_output")) {
        json_push(messages,
                  json_pack("{s:s, s:O*, s:o}", "role", "tool", "tool_call_id", json_member(item, "call_id"),
                            "content", chat_content(json_member(item, "output"))));
    }
    return WYRM_OK;
}

static wyrm_status read_input(json_t **body, wyrm_error *err) {
    json_t *input = json_member(*body, "input");
    str instructions = {0};
    TRY(field_text(*body, "instructions", &instructions, err));
    if (!json_is_string(input) && !json_array_size(input))
        return field_fail("input", "a string, or an array of at least one item", err);
    json_t *messages = instructions.len ? json_pack("[{s:s, s:O}]", "role", "system", "content",
                                                    json_member(*body, "instructions"))
                                        : json_array();
    if (json_is_string(input))
        json_push(&messages, json_pack("{s:s, s:O}", "role", "user", "content", input));
    wyrm_status status = WYRM_OK;
    for (size_t i = 0; i < json_array_size(input) && status == WYRM_OK; i++)
        status = read_item(json_array_get(input, i), i, &messages, err);
    json_put(body, "messages", messages);
    json_object_del(*body, "input");
    json_object_del(*body, "instructions");
    return *body ? status : FAIL_MEMORY(err);
}

/* A custom tool takes free text, so it is offered as a function of one string. */
static json_t *custom_parameters(const json_t *tool) {
    const json_t *format = json_member(tool, "format");
    const str definition = json_member_str(format, "definition");
    json_t *input = json_pack("{s:s}", "type", "string");
    if (definition.len)
        json_put(&input, "description",
                 json_pack("s+++", "Text in this ", json_member_str(format, "syntax").ptr, " grammar:\n",
                           definition.ptr));
    return json_pack("{s:s, s:{s:o}, s:[s], s:b}", "type", "object", "properties", "input", input, "required",
                     "input", "additionalProperties", false);
}

/* Codex offers hosted tools, such as web search, whatever the provider. Those are left out. */
static wyrm_status read_tool(const json_t *tool, json_t *space, json_t **tools, json_t **origins,
                             wyrm_error *err) {
    const bool custom = field_is(tool, "type", "custom");
    json_t *name = json_member(tool, "name");
    if (json_member_str(tool, "type").len && !custom && !field_is(tool, "type", "function"))
        return WYRM_OK;
    if (!json_is_string(name))
        return FAIL(err, WYRM_ERR_ARGUMENT, "each of 'tools' needs a 'type', and a 'name' beside it");
    json_t *flat = flat_name(space, name);
    if (json_object_get(*origins, json_str(flat).ptr)) {
        json_decref(flat);
        return FAIL(err, WYRM_ERR_ARGUMENT, "two of the 'tools' are called '%.*s'; rename one",
                    STR_ARG(json_str(name)));
    }
    json_put(origins, json_str(flat).ptr,
             json_pack("{s:s, s:O, s:O*}", "type", custom ? "custom_tool_call" : "function_call", "name",
                       name, "namespace", space));
    json_t *function =
        json_pack("{s:o, s:O*, s:O*, s:O*}", "name", flat, "description", json_member(tool, "description"),
                  "parameters", json_member(tool, "parameters"), "strict",
                  json_is_true(json_member(tool, "strict")) ? json_true() : NULL);
    if (custom)
        json_put(&function, "parameters", custom_parameters(tool));
    json_push(tools, json_pack("{s:s, s:o}", "type", "function", "function", function));
    return WYRM_OK;
}

static wyrm_status read_tool_list(const json_t *list, json_t *space, json_t **tools, json_t **origins,
                                  wyrm_error *err) {
    if (list && !json_is_array(list))
        return field_fail("tools", "an array", err);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *tool = json_array_get(list, i);
        TRY(!space && field_is(tool, "type", "namespace")
                ? read_tool_list(json_member(tool, "tools"), json_member(tool, "name"), tools, origins, err)
                : read_tool(tool, space, tools, origins, err));
    }
    return WYRM_OK;
}

static json_t *chat_choice(const json_t *choice) {
    if (!field_is(choice, "type", "allowed_tools"))
        return named_function(choice);
    const json_t *given = json_member(choice, "tools");
    json_t *allowed = json_array();
    for (size_t i = 0; i < json_array_size(given); i++)
        json_push(&allowed, named_function(json_array_get(given, i)));
    return json_pack("{s:s, s:{s:O*, s:o}}", "type", "allowed_tools", "allowed_tools", "mode",
                     json_member(choice, "mode"), "tools", allowed);
}

static wyrm_status read_tools(json_t **body, json_t **origins, wyrm_error *err) {
    json_t *tools = json_array();
    const wyrm_status status = read_tool_list(json_member(*body, "tools"), NULL, &tools, origins, err);
    json_put(body, "tools", tools);
    if (json_is_object(json_member(*body, "tool_choice")))
        json_put(body, "tool_choice", chat_choice(json_member(*body, "tool_choice")));
    return *body && *origins ? status : FAIL_MEMORY(err);
}

wyrm_status chat_request_from_responses(request *r, json_t **origins, wyrm_error *err) {
    json_t **body = &r->json, *text, *format;
    *origins = json_object();
    TRY(field_object(*body, "text", &text, err));
    TRY(field_object(text, "format", &format, err));
    if (format)
        json_put(body, "response_format", json_incref(format));
    TRY(*body ? read_input(body, err) : FAIL_MEMORY(err));
    TRY(read_tools(body, origins, err));
    return chat_request_from_openai(&r->json, r->model->settings.chat, err);
}
