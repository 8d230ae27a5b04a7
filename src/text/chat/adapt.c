/* Rewrites a conversation where the template would refuse it or drop part of it. */
#include "text/chat/chat.h"

#include "text/jinja/print.h"

static bool has_role(jinja *j, jvalue message, const char *role) {
    return jvalue_is_text(jvalue_field(j, message, "role"), role);
}

static const jtext *content_of(jinja *j, jvalue message) {
    return jvalue_field(j, message, "content").text;
}

static jlist calls_of(jinja *j, jvalue message) {
    return jvalue_items(j, jvalue_field(j, message, "tool_calls"));
}

static jvalue new_message(jinja *j, const char *role, const jtext *content) {
    const jvalue message = jdict_new(j, J_DICT);
    jvalue_set_field(j, message, "role", jvalue_literal(j, role));
    jvalue_set_field(j, message, "content", JSTRING(content));
    return message;
}

static void add_text(jinja *j, jvalue message, const char *gap, const jtext *more) {
    const jtext *text = content_of(j, message);
    if (text->len && more->len)
        text = jtext_concat(j, text, jvalue_literal(j, gap).text);
    jvalue_set_field(j, message, "content", JSTRING(jtext_concat(j, text, more)));
}

static jvalue last_of(const jlist *messages) {
    return messages->count ? jlist_at(messages, messages->count - 1) : JUNDEFINED;
}

static void write_generic_call(jinja *j, jbuffer *out, jvalue function) {
    jbuffer_puts(j, out, "<tool_call>\n{\"name\": ");
    jprint_json(j, out, jvalue_field(j, function, "name"), &(jjson_style){0});
    jbuffer_puts(j, out, ", \"arguments\": ");
    jprint_json(j, out, jvalue_field(j, function, "arguments"), &(jjson_style){0});
    jbuffer_puts(j, out, "}\n</tool_call>");
}

static void write_python_call(jinja *j, jbuffer *out, jvalue function) {
    const jdict *arguments = jvalue_field(j, function, "arguments").dict;
    jprint_str(j, out, jvalue_field(j, function, "name"));
    jbuffer_puts(j, out, "(");
    for (size_t i = 0; i < arguments->count; i++) {
        const jvalue value = arguments->entries[i].value;
        jbuffer_puts(j, out, i ? ", " : "");
        jprint_str(j, out, arguments->entries[i].key);
        jbuffer_puts(j, out, "=");
        if (value.type == J_BOOL || value.type == J_NONE)
            jprint_repr(j, out, value);
        else
            jprint_json(j, out, value, &(jjson_style){0});
    }
    jbuffer_puts(j, out, ")");
}

static void move_calls_into_content(jinja *j, const call_format *format, jvalue message) {
    const jlist calls = calls_of(j, message);
    const bool python = format->values == VALUES_PYTHON;
    if (!calls.count)
        return;
    jbuffer out = {0};
    jbuffer_puts(j, &out, python ? format->list_open : "");
    for (size_t i = 0; i < calls.count; i++) {
        jbuffer_puts(j, &out, i == 0 ? "" : python ? ", " : "\n");
        (python ? write_python_call : write_generic_call)(j, &out,
                                                          jvalue_field(j, jlist_at(&calls, i), "function"));
    }
    jbuffer_puts(j, &out, python ? format->list_close : "");
    add_text(j, message, python ? "" : "\n", jbuffer_finish(j, &out));
    jdict_remove(j, message.dict, jdict_find(j, message.dict, jvalue_literal(j, "tool_calls")));
}

static const jtext *describe_tools(jinja *j, const json_t *tools) {
    jbuffer out = {0};
    jbuffer_puts(j, &out, "These tools are available, each with a JSON schema for its arguments:\n");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *function = json_object_get(json_array_get(tools, i), "function");
        jprint_json(j, &out, jjson_import(j, function, true), &(jjson_style){0});
        jbuffer_puts(j, &out, "\n");
    }
    jbuffer_puts(j, &out,
                 "\nTo use one, reply with a call in exactly this form:\n"
                 "<tool_call>\n{\"name\": \"TOOL\", \"arguments\": {\"ARGUMENT\": \"VALUE\"}}\n</tool_call>\n"
                 "When you have its result, or need no tool, answer the user in plain words.");
    return jbuffer_finish(j, &out);
}

/* Tools go after the system text, and their results become user turns. */
static jlist use_generic_tools(jinja *j, const json_t *tools, jlist messages) {
    jlist adapted = {0};
    size_t i = 0;
    for (; i < messages.count && has_role(j, jlist_at(&messages, i), "system"); i++)
        jlist_push(j, &adapted, jlist_at(&messages, i));
    if (tools && i)
        add_text(j, last_of(&adapted), "\n\n", describe_tools(j, tools));
    else if (tools)
        jlist_push(j, &adapted, new_message(j, "system", describe_tools(j, tools)));
    for (; i < messages.count; i++) {
        const jvalue message = jlist_at(&messages, i);
        if (!has_role(j, message, "tool")) {
            jlist_push(j, &adapted, message);
            continue;
        }
        jbuffer out = {0};
        jbuffer_puts(j, &out, "<tool_response>\n");
        jbuffer_append(j, &out, content_of(j, message));
        jbuffer_puts(j, &out, "\n</tool_response>");
        if (i && has_role(j, jlist_at(&messages, i - 1), "tool"))
            add_text(j, last_of(&adapted), "\n", jbuffer_finish(j, &out));
        else
            jlist_push(j, &adapted, new_message(j, "user", jbuffer_finish(j, &out)));
    }
    return adapted;
}

/* Each call gets a turn of its own, followed by its result. */
static jlist separate_calls(jinja *j, jlist messages) {
    jlist adapted = {0};
    for (size_t i = 0; i < messages.count;) {
        const jvalue message = jlist_at(&messages, i++);
        const jlist calls = calls_of(j, message);
        if (calls.count < 2) {
            jlist_push(j, &adapted, message);
            continue;
        }
        jlist results = {0};
        jdict by_id = {0};
        for (; i < messages.count && has_role(j, jlist_at(&messages, i), "tool"); i++) {
            jdict_set(j, &by_id, jvalue_field(j, jlist_at(&messages, i), "tool_call_id"),
                      jlist_at(&messages, i));
            jlist_push(j, &results, jlist_at(&messages, i));
        }
        bool matched = by_id.count == calls.count && results.count == calls.count;
        for (size_t c = 0; matched && c < calls.count; c++)
            matched = jdict_find(j, &by_id, jvalue_field(j, jlist_at(&calls, c), "id")) != NULL;
        for (size_t c = 0; c < calls.count || c < results.count; c++) {
            if (c < calls.count) {
                const jvalue turn = c ? new_message(j, "assistant", jvalue_literal(j, "").text) : message;
                jvalue_set_field(j, turn, "tool_calls",
                                 jlist_wrap(j, J_LIST, (jlist){.items = calls.items + c, .count = 1}));
                jlist_push(j, &adapted, turn);
            }
            if (matched)
                jlist_push(j, &adapted,
                           jdict_find(j, &by_id, jvalue_field(j, jlist_at(&calls, c), "id"))->value);
            else if (c < results.count)
                jlist_push(j, &adapted, jlist_at(&results, c));
        }
    }
    return adapted;
}

/* Later system text stays where it is, as the user's, so that the prompt before it stays cached. */
static jlist fold_system_turns(jinja *j, const wyrm_chat *chat, jlist messages) {
    jlist adapted = {0};
    bool after_folded = false;
    for (size_t i = 0; i < messages.count; i++) {
        const jvalue message = jlist_at(&messages, i), last = last_of(&adapted);
        const bool system = has_role(j, message, "system");
        const bool folded = system && !(chat->info.system_role && (i == 0 || has_role(j, last, "system")));
        if (folded)
            jvalue_set_field(j, message, "role", jvalue_literal(j, "user"));
        const bool same_role =
            jvalue_equal(j, jvalue_field(j, last, "role"), jvalue_field(j, message, "role"));
        if (same_role && (system || after_folded))
            add_text(j, last, "\n\n", content_of(j, message));
        else
            jlist_push(j, &adapted, message);
        after_folded = folded;
    }
    return adapted;
}

static jlist alternate_roles(jinja *j, jlist messages) {
    jlist adapted = {0};
    for (size_t i = 0; i < messages.count; i++) {
        const jvalue message = jlist_at(&messages, i), last = last_of(&adapted);
        const bool user = has_role(j, message, "user"), assistant = has_role(j, message, "assistant");
        if ((user && has_role(j, last, "user")) ||
            (assistant && has_role(j, last, "assistant") && !calls_of(j, last).count)) {
            add_text(j, last, "\n\n", content_of(j, message));
            if (calls_of(j, message).count)
                jvalue_set_field(j, last, "tool_calls", jvalue_field(j, message, "tool_calls"));
            continue;
        }
        if (assistant && (!adapted.count || has_role(j, last, "system")))
            jlist_push(j, &adapted, new_message(j, "user", jvalue_literal(j, "").text));
        else if (user && has_role(j, last, "tool"))
            jlist_push(j, &adapted, new_message(j, "assistant", jvalue_literal(j, "OK.").text));
        jlist_push(j, &adapted, message);
    }
    return adapted;
}

jlist chat_messages_adapt(jinja *j, const wyrm_chat *chat, const chat_request *request, jlist messages) {
    for (size_t i = 0; i < messages.count && !chat->renders_calls; i++)
        move_calls_into_content(j, chat->calls, jlist_at(&messages, i));
    if (chat->calls == &call_format_generic)
        messages = use_generic_tools(j, request->tools, messages);
    if (!chat->info.parallel_calls)
        messages = separate_calls(j, messages);
    if (!chat->many_systems)
        messages = fold_system_turns(j, chat, messages);
    return chat->repeated_roles ? messages : alternate_roles(j, messages);
}
