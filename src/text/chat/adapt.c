/* Rewrites a conversation where the template would refuse it or drop part of it. */
#include "text/chat/messages.h"

#include "text/jinja/print.h"

static void add_text(jinja *j, jvalue message, const char *gap, const jtext *more) {
    const jtext *text = message_content(j, message);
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
    const jlist calls = message_calls(j, message);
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

static jvalue function_of(jinja *j, const json_t *tools, size_t index) {
    return jjson_import(j, json_object_get(json_array_get(tools, index), "function"), true);
}

/* What the template does not say itself. */
static const jtext *describe_tools(jinja *j, const wyrm_chat *chat, const json_t *tools) {
    jbuffer out = {0};
    if (chat->tools == TOOLS_UNLISTED) {
        jbuffer_puts(j, &out, "These tools are available, each with a JSON schema for its arguments:\n");
        for (size_t i = 0; i < json_array_size(tools); i++) {
            jprint_json(j, &out, function_of(j, tools, i), &(jjson_style){0});
            jbuffer_puts(j, &out, "\n");
        }
    }
    if (!chat->explains_calls) {
        jbuffer_puts(j, &out, out.len ? "\nTo use one" : "To use a tool");
        jbuffer_puts(j, &out, ", reply with a call in exactly this form:\n");
        jbuffer_puts(j, &out, chat->calls->example);
        jbuffer_puts(j, &out, "\nWhen you have its result, or need no tool, answer the user in plain words.");
    }
    return jbuffer_finish(j, &out);
}

static jvalue functions_as_text(jinja *j, const json_t *tools) {
    const jvalue functions = jlist_new(j, J_LIST);
    for (size_t i = 0; i < json_array_size(tools); i++)
        jlist_push(j, functions.list, function_of(j, tools, i));
    jbuffer out = {0};
    jprint_json(j, &out, functions, &(jjson_style){0});
    return JSTRING(jbuffer_finish(j, &out));
}

/* A description goes after the opening system text. */
static jlist give_tools(jinja *j, const wyrm_chat *chat, const json_t *tools, jlist messages,
                        jvalue variables) {
    if (chat->tools == TOOLS_VARIABLE || chat->tools == TOOLS_XML_VARIABLE)
        jvalue_set_field(j, variables, chat->tools == TOOLS_VARIABLE ? "tools" : "xml_tools",
                         jjson_import(j, tools, true));
    if (chat->explains_calls && chat->tools != TOOLS_SYSTEM_FIELD)
        return messages;
    jlist adapted = {0};
    size_t i = 0;
    for (; i < messages.count && message_has_role(j, jlist_at(&messages, i), "system"); i++)
        jlist_push(j, &adapted, jlist_at(&messages, i));
    if (!i)
        jlist_push(j, &adapted, message_new(j, "system", jvalue_literal(j, "").text));
    add_text(j, last_of(&adapted), "\n\n", describe_tools(j, chat, tools));
    if (chat->tools == TOOLS_SYSTEM_FIELD)
        jvalue_set_field(j, jlist_at(&adapted, 0), "tools", functions_as_text(j, tools));
    for (; i < messages.count; i++)
        jlist_push(j, &adapted, jlist_at(&messages, i));
    return adapted;
}

static jlist move_results_to_user(jinja *j, jlist messages) {
    jlist adapted = {0};
    for (size_t i = 0; i < messages.count;) {
        jlist results = {0};
        messages_match_results(j, messages, &i, (jlist){0}, &results);
        jlist_push(j, &adapted, results.count ? message_from_results(j, results) : jlist_at(&messages, i++));
    }
    return adapted;
}

/* Each call gets a turn of its own, followed by its result. */
static jlist separate_calls(jinja *j, jlist messages) {
    jlist adapted = {0};
    for (size_t i = 0; i < messages.count;) {
        const jvalue message = jlist_at(&messages, i++);
        const jlist calls = message_calls(j, message);
        if (calls.count < 2) {
            jlist_push(j, &adapted, message);
            continue;
        }
        jlist orphans = {0};
        const jlist results = messages_match_results(j, messages, &i, calls, &orphans);
        for (size_t c = 0; c < calls.count; c++) {
            const jvalue turn = c ? message_new(j, "assistant", jvalue_literal(j, "").text) : message;
            jvalue_set_field(j, turn, "tool_calls",
                             jlist_wrap(j, J_LIST, (jlist){.items = calls.items + c, .count = 1}));
            jlist_push(j, &adapted, turn);
            if (jlist_at(&results, c).type != J_UNDEFINED)
                jlist_push(j, &adapted, jlist_at(&results, c));
        }
        jlist_extend(j, &adapted, orphans);
    }
    return adapted;
}

/* Later system text stays where it is, as the user's, so that the prompt before it stays cached. */
static jlist fold_system_turns(jinja *j, const wyrm_chat *chat, jlist messages) {
    jlist adapted = {0};
    bool after_folded = false;
    for (size_t i = 0; i < messages.count; i++) {
        const jvalue message = jlist_at(&messages, i), last = last_of(&adapted);
        const bool system = message_has_role(j, message, "system");
        const bool folded =
            system && !(chat->info.system_role && (i == 0 || message_has_role(j, last, "system")));
        if (folded)
            jvalue_set_field(j, message, "role", jvalue_literal(j, "user"));
        const bool same_role =
            jvalue_equal(j, jvalue_field(j, last, "role"), jvalue_field(j, message, "role"));
        if (same_role && (system || after_folded))
            add_text(j, last, "\n\n", message_content(j, message));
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
        const bool user = message_has_role(j, message, "user"),
                   assistant = message_has_role(j, message, "assistant");
        if ((user && message_has_role(j, last, "user")) ||
            (assistant && message_has_role(j, last, "assistant") && !message_calls(j, last).count)) {
            add_text(j, last, "\n\n", message_content(j, message));
            if (message_calls(j, message).count)
                jvalue_set_field(j, last, "tool_calls", jvalue_field(j, message, "tool_calls"));
            continue;
        }
        if (assistant && (!adapted.count || message_has_role(j, last, "system")))
            jlist_push(j, &adapted, message_new(j, "user", jvalue_literal(j, "").text));
        else if (user && message_has_role(j, last, "tool"))
            jlist_push(j, &adapted, message_new(j, "assistant", jvalue_literal(j, "OK.").text));
        jlist_push(j, &adapted, message);
    }
    return adapted;
}

void chat_messages_adapt(jinja *j, const wyrm_chat *chat, const chat_request *request, jlist messages,
                         bool mends, jvalue variables) {
    if (mends)
        messages = messages_without_blanks(j, messages);
    if (mends || chat->needs_user ||
        (chat->hides_lone_system && message_has_role(j, last_of(&messages), "system")))
        messages = messages_open_with_user(j, messages);
    if (mends || (chat->renders_results && !chat->takes_orphans))
        messages = messages_pair_results(j, messages, mends);
    for (size_t i = 0; i < messages.count && !chat->renders_calls; i++)
        move_calls_into_content(j, chat->calls, jlist_at(&messages, i));
    if (request->tools)
        messages = give_tools(j, chat, request->tools, messages, variables);
    if (!chat->info.parallel_calls)
        messages = separate_calls(j, messages);
    if (!chat->renders_results)
        messages = move_results_to_user(j, messages);
    if (mends || !chat->many_systems)
        messages = fold_system_turns(j, chat, messages);
    if (mends || !chat->repeated_roles)
        messages = alternate_roles(j, messages);
    for (size_t i = 0; i < messages.count && chat->wants_null; i++) {
        const jvalue message = jlist_at(&messages, i);
        if (message_calls(j, message).count && !message_content(j, message)->len)
            jvalue_set_field(j, message, "content", JNONE);
    }
    jvalue_set_field(j, variables, "messages", jlist_wrap(j, J_LIST, messages));
}
