#include "text/chat/arguments_grammar.h"

#include "base/log.h"
#include "text/chat/gbnf.h"
#include "text/grammar/graph.h"

#include <stdio.h>

/* For all the tools of a request. Once they are spent, further arguments are held only to their types. */
enum { MAX_STEPS = 30 * 1000 * 1000 };

bool grammar_is_too_large(const grammar_writer *w) {
    return w->rules.len + w->values.out.len > GRAMMAR_MAX_SOURCE_BYTES;
}

static void write_marker_rule(grammar_writer *w, const char *name, const char *marker) {
    strbuf_printf(&w->rules, "%s ::=", name);
    gbnf_marker(&w->rules, marker);
    strbuf_putc(&w->rules, '\n');
}

/* Naming the quote's token keeps a string from running over it. */
static void write_quotes(grammar_writer *w, const wyrm_vocab *vocab) {
    const wyrm_token token = wyrm_vocab_find(vocab, w->format->quote);
    strbuf_puts(&w->rules, "quote ::=");
    gbnf_marker(&w->rules, w->format->quote);
    if (token != WYRM_NO_TOKEN)
        strbuf_printf(&w->rules, " | <[%d]>", token);
    strbuf_putc(&w->rules, '\n');
    gbnf_text_without(&w->rules, "quoted-text", (const char *const[]){w->format->quote, NULL});
    w->values.strings[0].text = w->values.keys[1].text = "quoted-text";
}

static void write_tagged_text(grammar_writer *w) {
    gbnf_text_without(&w->rules, "text", w->format->text_ends);
    strbuf_puts(&w->rules,
                "tagged-bracket ::= text-bracket\ntagged-line ::= text-line\ntagged-text ::= text");
    if (w->format->takes_cdata) {
        strbuf_puts(&w->rules, " | \"<![CDATA[\" cdata \"]]>\"\n");
        gbnf_text_without(&w->rules, "cdata", (const char *const[]){"]]></param>", NULL});
    }
    strbuf_putc(&w->rules, '\n');
}

static void write_syntax(grammar_writer *w) {
    const call_format *format = w->format;
    w->syntax =
        (arguments_syntax){.key = {.barred = format->key_barred, .first = "\"'{[(]: ", .text = "key-text"},
                           .tagged = format->values == VALUES_TAGGED};
    w->values.arguments = &w->syntax;
    strbuf_puts(&w->rules, "key-text ::= [^\\x00-\\x1F"); /* bounded, as in the parser */
    strbuf_printf(&w->rules, "%s]{0,200}\n", format->key_barred);
    write_marker_rule(w, "arguments-open", format->arguments_open);
    write_marker_rule(w, "argument-separator", format->separator);
    write_marker_rule(w, "arguments-close", format->arguments_close);
    write_marker_rule(w, "key-open", format->key_open);
    write_marker_rule(w, "key-close", format->key_close);
    write_marker_rule(w, "value-close", format->value_close);
    if (!w->syntax.tagged)
        return;
    strbuf_puts(&w->rules, " |");
    gbnf_marker(&w->rules, format->value_unclosed);
    strbuf_putc(&w->rules, '\n');
    write_tagged_text(w);
}

wyrm_status grammar_write_values(grammar_writer *w, const wyrm_vocab *vocab, wyrm_error *err) {
    const value_style style = w->format->values;
    const wyrm_schema_options options = {.name = "value",
                                         .quote = style == VALUES_QUOTED ? "quote" : NULL,
                                         .python = style == VALUES_PYTHON || style == VALUES_TAGGED};
    TRY(schema_writer_init(&w->values, &options, err));
    if (options.quote)
        write_quotes(w, vocab);
    if (options.python)
        write_syntax(w);
    return WYRM_OK;
}

/* A schema with only the names and types of the arguments, or NULL. */
static json_t *outline_of(const json_t *schema) {
    json_t *properties = json_member(schema, "properties"), *outlines = json_object(), *property;
    const char *key;
    bool failed = false;
    json_object_foreach(properties, key, property) {
        failed |= json_object_set_new(outlines, key,
                                      json_pack("{sO*}", "type", json_member(property, "type"))) != 0;
    }
    json_t *outline = failed ? NULL
                             : json_pack("{sO sO* sb}", "properties", outlines, "required",
                                         json_member(schema, "required"), "additionalProperties", true);
    json_decref(outlines);
    return outline;
}

static wyrm_status write_schema(grammar_writer *w, const char *name, json_t *schema, wyrm_error *err) {
    const wyrm_status status = schema_write(&w->values, name, schema, schema, PLACE_ARGUMENTS, err);
    w->steps += w->values.checker.steps;
    return status;
}

static wyrm_status write_loosely(grammar_writer *w, const char *name, const json_t *schema, wyrm_error *err) {
    if (!w->warned)
        LOG_WARNING(
            "a tool's schema is too intricate for a grammar, so its arguments are held only to their types");
    w->warned = true;
    json_t *outline = outline_of(schema);
    const wyrm_status status = outline ? write_schema(w, name, outline, err) : FAIL_MEMORY(err);
    json_decref(outline);
    return status;
}

wyrm_status grammar_write_arguments(grammar_writer *w, int tool, json_t *schema, bool strict,
                                    wyrm_error *err) {
    char name[32];
    snprintf(name, sizeof name, "arguments-%d", tool);
    w->values.rigour = strict ? SCHEMA_CHECKED : SCHEMA_LENIENT;
    if (w->steps > MAX_STEPS)
        return strict ? FAIL(err, WYRM_ERR_ARGUMENT,
                             "the tools' schemas are too intricate together; declare fewer")
                      : write_loosely(w, name, schema, err);
    const wyrm_status status = write_schema(w, name, schema, err);
    return status == WYRM_ERR_ARGUMENT && !strict && !w->values.malformed
               ? write_loosely(w, name, schema, err)
               : status;
}
