/* Brings a request's messages into one form. All that the request wrote is marked, except for the roles,
 * from which some templates spell their control tokens. */
#include "text/chat/messages.h"

#include "base/util.h"
#include "text/chat/images.h"

#define REFUSE(j, ...) jinja_stop(j, WYRM_ERR_ARGUMENT, __VA_ARGS__)

static jvalue read_role(jinja *j, jvalue role, size_t index) {
    static const char *const roles[][2] = {
        {"user", "user"},     {"assistant", "assistant"}, {"tool", "tool"},
        {"system", "system"}, {"developer", "system"},    {"function", "tool"},
    };
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        if (jvalue_is_text(role, roles[i][0]))
            return jvalue_literal(j, roles[i][1]);
    REFUSE(j, "messages[%zu] needs a 'role' of system, developer, user, assistant or tool", index);
}

/* `*images` counts those so far. */
static jvalue read_content(jinja *j, jvalue content, size_t index, size_t *images) {
    if (content.type == J_STRING)
        return content;
    if (content.type != J_LIST && content.type != J_UNDEFINED)
        REFUSE(j, "the 'content' of messages[%zu] must be a string or an array of text parts", index);
    const jlist parts = jvalue_items(j, content);
    jbuffer out = {0};
    bool after_text = false;
    for (size_t i = 0; i < parts.count; i++) {
        const jvalue part = jlist_at(&parts, i),
                     text = part.type == J_DICT ? jvalue_field(j, part, "text") : part;
        if (jvalue_is_text(jvalue_field(j, part, "type"), "image")) {
            marker_write(j, &out, (*images)++);
            after_text = false;
            continue;
        }
        if (text.type != J_STRING)
            REFUSE(j, "messages[%zu] has a part that is not text, nor {\"type\": \"image\"}; leave it out",
                   index);
        jbuffer_puts(j, &out, after_text ? "\n" : "");
        jbuffer_append(j, &out, text.text);
        after_text = true;
    }
    return JSTRING(jbuffer_finish(j, &out));
}

/* A call that was cut short must not make the rest of the conversation impossible. */
static jvalue read_arguments(jinja *j, jvalue given) {
    const jvalue parsed = given.type == J_STRING ? jjson_read(j, jtext_view(given.text)) : given;
    if (parsed.type == J_DICT)
        return parsed;
    const jvalue wrapped = jdict_new(j, J_DICT);
    if (jvalue_truth(given))
        jvalue_set_field(j, wrapped, "_unparsed", given);
    return wrapped;
}

static void read_calls(jinja *j, jvalue calls, size_t index) {
    if (calls.type != J_LIST)
        REFUSE(j, "the 'tool_calls' of messages[%zu] must be an array", index);
    for (size_t i = 0; i < calls.list->count; i++) {
        const jvalue call = jlist_at(calls.list, i), function = jvalue_field(j, call, "function");
        if (jvalue_field(j, function, "name").type != J_STRING)
            REFUSE(j, "each tool call of messages[%zu] needs a function.name", index);
        jvalue_set_field(j, function, "arguments", read_arguments(j, jvalue_field(j, function, "arguments")));
        jvalue_set_field(j, call, "type", jvalue_literal(j, "function"));
    }
}

/* Clients and templates each have their own name for it. */
static void read_reasoning(jinja *j, jvalue message) {
    static const char *const names[] = {"reasoning_content", "reasoning", "thinking"};
    jvalue reasoning = JUNDEFINED;
    for (size_t i = 0; i < COUNT_OF(names) && reasoning.type != J_STRING; i++)
        reasoning = jvalue_field(j, message, names[i]);
    for (size_t i = 0; i < COUNT_OF(names) && reasoning.type == J_STRING; i++)
        jvalue_set_field(j, message, names[i], reasoning);
}

static jvalue read_message(jinja *j, const json_t *json, size_t index, size_t *images) {
    const jvalue message = jdict_new(j, J_DICT);
    const char *key;
    const json_t *value;
    json_object_foreach((json_t *)json, key, value) {
        if (!json_is_null(value) && (!json_is_array(value) || json_array_size(value)))
            jdict_set(j, message.dict, JSTRING(jtext_borrow(j, str_of(key), true)),
                      jjson_import(j, value, true));
    }
    jvalue_set_field(j, message, "role", read_role(j, jvalue_field(j, message, "role"), index));
    jvalue_set_field(j, message, "content",
                     read_content(j, jvalue_field(j, message, "content"), index, images));
    read_reasoning(j, message);
    const jvalue calls = jvalue_field(j, message, "tool_calls");
    if (calls.type != J_UNDEFINED)
        read_calls(j, calls, index);
    return message;
}

jlist chat_messages_read(jinja *j, const chat_request *request) {
    jlist messages = {0};
    size_t images = 0;
    for (size_t i = 0; i < json_array_size(request->messages); i++)
        jlist_push(j, &messages, read_message(j, json_array_get(request->messages, i), i, &images));
    if (images != request->n_images)
        REFUSE(j, "the messages have %zu image parts, but %zu images were given; give one for each", images,
               request->n_images);
    return messages;
}

jvalue message_new(jinja *j, const char *role, const jtext *content) {
    const jvalue message = jdict_new(j, J_DICT);
    jvalue_set_field(j, message, "role", jvalue_literal(j, role));
    jvalue_set_field(j, message, "content", JSTRING(content));
    return message;
}

jvalue message_from_results(jinja *j, jlist results) {
    jbuffer out = {0};
    for (size_t i = 0; i < results.count; i++) {
        jbuffer_puts(j, &out, i ? "\n<tool_response>\n" : "<tool_response>\n");
        jbuffer_append(j, &out, message_content(j, jlist_at(&results, i)));
        jbuffer_puts(j, &out, "\n</tool_response>");
    }
    return message_new(j, "user", jbuffer_finish(j, &out));
}
