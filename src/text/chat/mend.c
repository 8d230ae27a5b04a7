/* Repairs what clients leave in a history when they compact it or cancel a turn. They send the history again
 * with every request, so a template's refusal would end the conversation for good. */
#include "text/chat/messages.h"

#include <stdio.h>

static const char STAND_IN_REQUEST[] = "Continue.";

static bool is_blank(jinja *j, jvalue message) {
    return !jtext_strip(j, message_content(j, message), NULL, JSIDE_LEFT)->len;
}

jlist messages_open_with_user(jinja *j, jlist messages) {
    jlist mended = {0};
    size_t i = 0;
    for (; i < messages.count && message_has_role(j, jlist_at(&messages, i), "system"); i++)
        jlist_push(j, &mended, jlist_at(&messages, i));
    if (i < messages.count && message_has_role(j, jlist_at(&messages, i), "user"))
        return messages;
    jlist_push(j, &mended, message_new(j, "user", jvalue_literal(j, STAND_IN_REQUEST).text));
    for (; i < messages.count; i++)
        jlist_push(j, &mended, jlist_at(&messages, i));
    return mended;
}

static jvalue text_field(jinja *j, jvalue object, const char *name) {
    const jvalue value = jvalue_field(j, object, name);
    return value.type == J_STRING ? value : JNONE;
}

jlist messages_match_results(jinja *j, jlist messages, size_t *at, jlist calls, jlist *orphans) {
    jvalue *found = jinja_alloc(j, calls.count, sizeof *found);
    jdict by_id = {0};
    for (size_t c = calls.count; c-- > 0;)
        jdict_set(j, &by_id, text_field(j, jlist_at(&calls, c), "id"), JINT(c));
    jlist unnamed = {0};
    for (; *at < messages.count && message_has_role(j, jlist_at(&messages, *at), "tool"); ++*at) {
        const jvalue result = jlist_at(&messages, *at), id = text_field(j, result, "tool_call_id");
        const jentry *call = jdict_find(j, &by_id, id);
        if (call && found[call->value.integer].type == J_UNDEFINED)
            found[call->value.integer] = result;
        else
            jlist_push(j, &unnamed, result);
    }
    size_t next = 0; /* without an id of its own, a result goes by its place */
    for (size_t i = 0; i < unnamed.count; i++) {
        const jvalue result = jlist_at(&unnamed, i), id = text_field(j, result, "tool_call_id");
        while (next < calls.count && found[next].type != J_UNDEFINED)
            next++;
        if (next < calls.count &&
            (id.type == J_NONE || jdict_find(j, &by_id, id) || jdict_find(j, &by_id, JNONE)))
            found[next] = result;
        else
            jlist_push(j, orphans, result);
    }
    return (jlist){.items = found, .count = calls.count};
}

/* Nine letters or digits, on which Mistral's templates insist. */
static jvalue make_id(jinja *j, size_t number) {
    char *id = jinja_alloc(j, 24, 1);
    snprintf(id, 24, "call%05zu", number % 100000);
    return jvalue_literal(j, id);
}

static jvalue complete_result(jinja *j, jvalue call, jvalue given, size_t number) {
    const bool absent = given.type == J_UNDEFINED;
    const jvalue result =
        absent ? message_new(j, "tool", jvalue_literal(j, "The call was cancelled.").text) : given;
    if (is_blank(j, result))
        jvalue_set_field(j, result, "content", jvalue_literal(j, "(no output)"));
    jvalue_set_field(j, call, "id", make_id(j, number));
    jvalue_set_field(j, result, "tool_call_id", jvalue_field(j, call, "id"));
    jvalue_set_field(j, result, "name", jvalue_field(j, jvalue_field(j, call, "function"), "name"));
    return result;
}

jlist messages_pair_results(jinja *j, jlist messages, bool completes) {
    jlist mended = {0};
    for (size_t i = 0, n_calls = 0; i < messages.count;) {
        jlist calls = {0}, orphans = {0};
        if (!message_has_role(j, jlist_at(&messages, i), "tool")) {
            calls = message_calls(j, jlist_at(&messages, i));
            jlist_push(j, &mended, jlist_at(&messages, i++));
        }
        const size_t first = i;
        const jlist results = messages_match_results(j, messages, &i, calls, &orphans);
        const bool is_sound = !completes && !orphans.count; /* it keeps its order */
        for (size_t r = first; is_sound && r < i; r++)
            jlist_push(j, &mended, jlist_at(&messages, r));
        for (size_t c = 0; !is_sound && c < calls.count; c++) {
            const jvalue result = jlist_at(&results, c);
            if (completes)
                jlist_push(j, &mended, complete_result(j, jlist_at(&calls, c), result, n_calls++));
            else if (result.type != J_UNDEFINED)
                jlist_push(j, &mended, result);
        }
        if (orphans.count)
            jlist_push(j, &mended, message_from_results(j, orphans));
    }
    return mended;
}

jlist messages_without_blanks(jinja *j, jlist messages) {
    jlist mended = {0};
    for (size_t i = 0; i < messages.count; i++) {
        const jvalue message = jlist_at(&messages, i);
        if (is_blank(j, message) && message_has_role(j, message, "user"))
            jvalue_set_field(j, message, "content", jvalue_literal(j, STAND_IN_REQUEST));
        if (!is_blank(j, message) || message_calls(j, message).count || message_has_role(j, message, "tool"))
            jlist_push(j, &mended, message);
    }
    return mended;
}
