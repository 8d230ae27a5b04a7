/* The grammar of a whole reply: its reasoning, its calls and its response format. */
#include "text/chat/chat.h"

#include "base/util.h"
#include "text/chat/arguments_grammar.h"
#include "text/chat/gbnf.h"
#include "text/grammar/graph.h"

enum { MAX_CALLS = 32 }; /* small models can repeat a call for ever */
enum { SPELLINGS = COUNT_OF(call_format_generic.unmarked_open) };

static wyrm_status write_tools(grammar_writer *w, const wyrm_chat *chat, const chat_prompt *prompt,
                               wyrm_error *err) {
    TRY(grammar_write_values(w, chat->vocab, err));
    int tool = 0;
    for (void *at = json_object_iter(prompt->schemas); at && !grammar_is_too_large(w);
         at = json_object_iter_next(prompt->schemas, at)) {
        const char *name = json_object_iter_key(at);
        const wyrm_status status = grammar_write_arguments(w, tool++, json_object_iter_value(at),
                                                           json_object_get(prompt->strict, name), err);
        if (status == WYRM_ERR_ARGUMENT)
            error_prefix(err, "the tool '%s'", name);
        TRY(status);
    }
    return WYRM_OK;
}

/* The rules `call` and `calls`. */
static void write_calls(grammar_writer *w, const chat_prompt *prompt) {
    const call_format *format = w->format;
    strbuf *out = &w->rules;
    strbuf_puts(out, "call ::=");
    gbnf_marker(&w->rules, format->open);
    int tool = 0;
    for (void *at = json_object_iter(prompt->schemas); at; at = json_object_iter_next(prompt->schemas, at)) {
        strbuf_puts(out, tool ? " |" : " (");
        gbnf_literal(out, str_of(json_object_iter_key(at)));
        gbnf_marker(&w->rules, format->after_name);
        strbuf_printf(out, " arguments-%d", tool++);
    }
    strbuf_putc(out, ')');
    gbnf_marker(&w->rules, format->close);
    strbuf_puts(out, "\ncalls ::=");
    gbnf_marker(&w->rules, format->list_open);
    strbuf_puts(out, " call");
    if (prompt->parallel_calls) {
        strbuf_puts(out, " (");
        gbnf_marker(&w->rules, format->between);
        strbuf_printf(out, " call){0,%d}", MAX_CALLS - 1);
    }
    gbnf_marker(&w->rules, format->list_close);
    strbuf_puts(out, " space\n");
}

/* The rule `unmarked`, and a trigger for each way to begin one. A trigger names a tool, so that other JSON
 * in a reply stays free. */
static void write_unmarked_calls(grammar_writer *w, chat_prompt *prompt, const char **triggers) {
    const call_format *format = w->format;
    strbuf head = {0};
    size_t trigger_bytes = format->marker ? strlen(format->marker) + 1 : 0;
    int tool = 0;
    strbuf_puts(&w->rules, "unmarked ::=");
    for (void *at = json_object_iter(prompt->schemas); at;
         at = json_object_iter_next(prompt->schemas, at), tool++) {
        for (int i = 0; i < SPELLINGS && format->unmarked_open[i]; i++) {
            strbuf_truncate(&head, 0);
            strbuf_printf(&head, "%s%s%s", format->unmarked_open[i], json_object_iter_key(at),
                          format->unmarked_after_name[i]);
            const char *trigger = arena_string(&prompt->memory, head.data, head.len);
            w->rules.failed |= head.failed || !trigger;
            triggers[prompt->shown.n_triggers++] = trigger;
            trigger_bytes += head.len + 1;
            strbuf_puts(&w->rules, tool || i ? " |" : " (");
            gbnf_literal(&w->rules, strbuf_view(&head));
            strbuf_printf(&w->rules, " space arguments-%d", tool);
        }
    }
    strbuf_putc(&w->rules, ')');
    gbnf_marker(&w->rules, format->unmarked_close);
    strbuf_puts(&w->rules, " (space (\"```\" | \"</tools>\" | \"</tool_call>\"))?\n");
    strbuf_free(&head);
    if (trigger_bytes < GRAMMAR_MAX_TRIGGER_BYTES)
        return;
    /* With too many tools to name, fall back on how any call begins. */
    prompt->shown.n_triggers = format->marker ? 1 : SPELLINGS;
    for (int i = 0; i < SPELLINGS && !format->marker; i++)
        triggers[i] = format->unmarked_open[i];
}

/* The model is free until it begins a call, and again if it turns out to have only mentioned the marker. */
static void write_lazy_root(grammar_writer *w, const wyrm_chat *chat, chat_prompt *prompt) {
    const call_format *format = w->format;
    const char **triggers =
        ARENA_NEW(&prompt->memory, const char *, 1 + SPELLINGS * json_object_size(prompt->schemas));
    if (!triggers) {
        w->rules.failed = true;
        return;
    }
    prompt->shown.triggers = triggers;
    if (format->marker)
        triggers[prompt->shown.n_triggers++] = format->marker;
    /* A model that reasons may draft a call while doing so, which must not end its reply. */
    const bool unmarked =
        format->unmarked_open[0] && (!chat->info.reasons || prompt->after_reasoning || !format->marker);
    if (unmarked)
        write_unmarked_calls(w, prompt, triggers);
    strbuf_puts(&w->rules, unmarked ? "root ::= calls | unmarked" : "root ::= calls");
    if (unmarked && prompt->parallel_calls)
        strbuf_printf(&w->rules, " (space ((\"```json\" | \"<tools>\") space)? (unmarked | call)){0,%d}",
                      MAX_CALLS - 1);
    strbuf_puts(&w->rules, unmarked ? " space" : "");
    if (format->marker) {
        strbuf_puts(&w->rules, " |");
        gbnf_marker(&w->rules, format->marker);
        strbuf_printf(&w->rules, " (space | (%s) ^)", format->mention);
    }
    strbuf_putc(&w->rules, '\n');
}

static void write_strict_root(grammar_writer *w, const wyrm_chat *chat, const chat_request *request,
                              const chat_prompt *prompt) {
    const bool may_open = request->thinking == CHAT_ON && chat->info.reasons && !prompt->in_reasoning &&
                          !prompt->after_reasoning && !prompt->continues;
    if (prompt->in_reasoning || may_open)
        gbnf_text_without(&w->rules, "reasoning", (const char *const[]){prompt->reasoning->close, NULL});
    strbuf_puts(&w->rules, "root ::=");
    if (prompt->in_reasoning || may_open) {
        strbuf_puts(&w->rules, " (");
        gbnf_marker(&w->rules, may_open ? prompt->reasoning->open : NULL);
        strbuf_puts(&w->rules, " reasoning");
        gbnf_marker(&w->rules, prompt->reasoning->close);
        strbuf_puts(&w->rules, may_open ? " space)?" : " space)");
    }
    strbuf_puts(&w->rules, request->must_call ? " calls\n"
                           : prompt->schemas  ? " (response | calls)\n"
                                              : " response\n");
}

static void take_rules(grammar_writer *w, schema_writer *from) {
    if (from->n_sets)
        schema_writer_finish(from);
    strbuf_append(&w->rules, strbuf_view(&from->out).ptr, from->out.len);
    w->rules.failed |= from->out.failed;
    schema_writer_free(from);
    *from = (schema_writer){0};
}

static wyrm_status write_response(grammar_writer *w, json_t *schema, wyrm_error *err) {
    schema_writer response;
    wyrm_status status = schema_writer_init(&response, &(wyrm_schema_options){.name = "response"}, err);
    response.rigour = SCHEMA_CHECKED;
    if (status == WYRM_OK)
        status = schema_write(&response, "response", schema, schema, PLACE_VALUE, err);
    take_rules(w, &response);
    if (status != WYRM_OK)
        error_prefix(err, "response_format");
    return status;
}

static wyrm_status write_rules(grammar_writer *w, const wyrm_chat *chat, const chat_request *request,
                               chat_prompt *prompt, wyrm_error *err) {
    strbuf_puts(&w->rules, GBNF_SPACE_RULE);
    if (prompt->schemas) {
        const wyrm_status status = write_tools(w, chat, prompt, err);
        take_rules(w, &w->values);
        TRY(status);
        write_calls(w, prompt);
    }
    if (prompt->constrained)
        write_strict_root(w, chat, request, prompt);
    else
        write_lazy_root(w, chat, prompt);
    if (prompt->response_schema)
        TRY(write_response(w, prompt->response_schema, err));
    if (grammar_is_too_large(w))
        return FAIL(err, WYRM_ERR_ARGUMENT, "the tools need a grammar of over %d MiB; declare fewer",
                    GRAMMAR_MAX_SOURCE_BYTES >> 20);
    prompt->shown.grammar = arena_string(&prompt->memory, w->rules.data, w->rules.len);
    return w->rules.failed || !prompt->shown.grammar ? FAIL_MEMORY(err) : WYRM_OK;
}

wyrm_status chat_grammar_write(const wyrm_chat *chat, const chat_request *request, chat_prompt *prompt,
                               wyrm_error *err) {
    if (!prompt->schemas && !prompt->response_schema)
        return WYRM_OK;
    grammar_writer w = {.format = chat->calls};
    const wyrm_status status = write_rules(&w, chat, request, prompt, err);
    strbuf_free(&w.rules);
    return status;
}
