#include "text/chat/arguments_grammar.h"

#include "base/json.h"
#include "base/log.h"
#include "base/util.h"
#include "text/chat/gbnf.h"
#include "text/chat/literal.h"
#include "text/grammar/graph.h"

#include <stdio.h>
#include <stdlib.h>

/* Arguments may come in any order, which takes a rule for each set of those already written. Beyond this
 * many, required ones come first and in order, and optional ones are not kept from repeating. With many
 * tools it is halved, to keep the grammar small. */
enum { MAX_TRACKED = 6, MANY_TOOLS = 128, NAME_BYTES = 48 };

/* For all the tools of a request. Once they are spent, further arguments may have any value. */
enum { MAX_STEPS = 30 * 1000 * 1000 };

bool grammar_is_too_large(const grammar_writer *w) {
    return w->rules.len + w->values.out.len > GRAMMAR_MAX_SOURCE_BYTES;
}

static bool takes_python(const grammar_writer *w) {
    return w->format->values == VALUES_PYTHON || w->format->values == VALUES_TAGGED;
}

static void warn_of_loose_argument(grammar_writer *w, const char *reason) {
    if (!w->warned)
        LOG_WARNING("a tool's argument is held only to its type: %s", reason);
    w->warned = true;
}

static bool has_steps_left(grammar_writer *w) {
    if (w->tool.steps > MAX_STEPS)
        warn_of_loose_argument(w, "the tools' schemas are too intricate together; declare fewer");
    return w->tool.steps <= MAX_STEPS;
}

static wyrm_status write_schema(grammar_writer *w, const char *name, const json_t *schema, wyrm_error *err) {
    const wyrm_status status = schema_write(&w->values, name, w->tool.root, (json_t *)schema, err);
    w->tool.steps += w->values.steps;
    return status;
}

/* One tool with a schema that no grammar can hold must not spoil a request that may never call it. */
static void write_schema_or_any(grammar_writer *w, const char *name, const json_t *schema) {
    wyrm_error err;
    wyrm_status status = write_schema(w, name, schema, &err);
    if (status == WYRM_ERR_ARGUMENT) {
        warn_of_loose_argument(w, err.message);
        json_t *any = json_pack("{sO*}", "type", json_object_get(schema, "type"));
        status = write_schema(w, name, any, NULL);
        json_decref(any);
    }
    if (status == WYRM_ERR_ARGUMENT)
        status = write_schema(w, name, json_true(), NULL);
    w->rules.failed |= status != WYRM_OK;
}

/* Naming the quote's token keeps a string from running over it. */
static void write_quoted_string(grammar_writer *w, const wyrm_vocab *vocab) {
    const wyrm_token token = wyrm_vocab_find(vocab, w->format->quote);
    strbuf_puts(&w->rules, "quote ::=");
    gbnf_marker(&w->rules, w->format->quote);
    if (token != WYRM_NO_TOKEN)
        strbuf_printf(&w->rules, " | <[%d]>", token);
    strbuf_puts(&w->rules, "\nquoted-string ::= quote");
    gbnf_text_without(&w->rules, str_of(w->format->quote));
    strbuf_puts(&w->rules, " quote\n");
}

void grammar_write_values(grammar_writer *w, const wyrm_vocab *vocab) {
    const wyrm_schema_options options = {
        .name = "value", .quote = w->format->quote ? "quote" : NULL, .python = takes_python(w)};
    w->rules.failed |= schema_writer_init(&w->values, &options, NULL) != WYRM_OK;
    if (w->format->quote)
        write_quoted_string(w, vocab);
    if (takes_python(w))
        strbuf_puts(&w->rules,
                    "python-string ::= \"'\" ([^'\\\\] | \"\\\\\" [^\\n] | \"'\" [a-zA-Z])* \"'\"\n"
                    "python-item ::= python-string | [\"] [^\"\\\\]* [\"]\n"
                    "python-strings ::= \"[\" python-item (\",\" space python-item)* \"]\"\n");
    if (w->format->values != VALUES_TAGGED)
        return;
    const char *tag = strchr(w->format->value_close, '<');
    strbuf_puts(&w->rules, "raw-value ::=");
    gbnf_text_without(&w->rules, (str){tag, strcspn(tag, ">") + 1});
    gbnf_marker(&w->rules, tag);
    strbuf_putc(&w->rules, '\n');
}

static bool has_any(const json_t *schema, const char *const *keywords) {
    for (; *keywords; keywords++)
        if (json_object_get(schema, *keywords))
            return true;
    return false;
}

/* Whether `schema` says nothing that narrows its types. */
static bool is_plain(const json_t *schema) {
    static const char *const narrowing[] = {"enum",      "const",    "pattern",  "format",      "minLength",
                                            "maxLength", "minItems", "maxItems", "prefixItems", "anyOf",
                                            "oneOf",     "allOf",    "$ref",     NULL};
    return !has_any(schema, narrowing);
}

/* Appends an alternative for each string that `schema` lists, between `before` and `after`. */
static void write_listed_strings(grammar_writer *w, const json_t *schema, const char *before,
                                 const char *after) {
    const json_t *only = json_object_get(schema, "const"), *choices = json_object_get(schema, "enum");
    const size_t count = only ? 1 : json_array_size(choices);
    for (size_t i = 0; i < count; i++) {
        const json_t *choice = only ? only : json_array_get(choices, i);
        w->tool.steps += 1 + json_string_length(choice) / 16;
        if (!json_is_string(choice) || (before && strpbrk(json_string_value(choice), "'\\")))
            continue;
        strbuf_puts(&w->rules, " |");
        gbnf_marker(&w->rules, before);
        gbnf_literal(&w->rules, (str){json_string_value(choice), json_string_length(choice)});
        gbnf_marker(&w->rules, after);
    }
}

static bool has_python_strings(schema_document *root, const json_t *schema) {
    return schema_types(root, schema) & TYPES_STRING && is_plain(schema);
}

/* Appends alternatives in single quotes, for a string or a list of strings. */
static void write_python_spellings(grammar_writer *w, const json_t *given) {
    schema_document *root = &w->tool;
    const json_t *schema = schema_resolve(root, given);
    write_listed_strings(w, schema, "'", "'");
    if (has_python_strings(root, schema))
        strbuf_puts(&w->rules, " | python-string");
    if (schema_types(root, schema) & 1 << JSON_ARRAY && is_plain(schema) &&
        has_python_strings(root, schema_resolve(root, json_object_get(schema, "items"))))
        strbuf_puts(&w->rules, " | python-strings");
}

/* The rule `argument-<tool>-<index>`. A NULL key is any key. */
static void write_argument(grammar_writer *w, int tool, size_t index, const char *key, const json_t *given) {
    const call_format *format = w->format;
    schema_document *root = &w->tool;
    const json_t *schema = given && has_steps_left(w) ? given : json_true();
    const bool raw = format->values == VALUES_TAGGED && schema_types(root, schema) & TYPES_STRING;
    char value[NAME_BYTES];
    snprintf(value, sizeof value, "value-%d-%zu", tool, index);
    if (format->quote && schema_types(root, schema) == TYPES_STRING && is_plain(schema))
        snprintf(value, sizeof value, "quoted-string");
    else if (!raw)
        write_schema_or_any(w, value, schema);

    strbuf_printf(&w->rules, "argument-%d-%zu ::=", tool, index);
    gbnf_marker(&w->rules, format->key_open);
    strbuf escaped = {0};
    if (key && format->values == VALUES_JSON)
        literal_escape(&escaped, str_of(key));
    if (key)
        gbnf_literal(&w->rules, escaped.len ? strbuf_view(&escaped) : str_of(key));
    else
        strbuf_puts(&w->rules, " [a-zA-Z_] [a-zA-Z0-9_]{0,63}");
    w->rules.failed |= escaped.failed;
    strbuf_free(&escaped);
    gbnf_marker(&w->rules, format->key_close);

    strbuf_puts(&w->rules, " (");
    if (raw) {
        const size_t start = w->rules.len;
        write_listed_strings(w, schema_resolve(root, schema), NULL, format->value_close);
        if (w->rules.len > start)
            w->rules.data[start + 1] = ' '; /* no alternative comes before the first */
        else
            strbuf_puts(&w->rules, "raw-value");
    } else {
        strbuf_puts(&w->rules, value);
        if (takes_python(w))
            write_python_spellings(w, schema);
    }
    strbuf_putc(&w->rules, ')');
    gbnf_marker(&w->rules, raw ? NULL : format->value_close);
    strbuf_putc(&w->rules, '\n');
}

/* The arguments are numbered with the required ones first. Those from `n_fixed` to `n_fixed + n_tracked`
 * have a bit each in the sets that name the rules. */
static void write_orders(grammar_writer *w, int tool, size_t n_required, size_t count, bool last_repeats) {
    const size_t most = w->n_tools > MANY_TOOLS ? MAX_TRACKED / 2 : MAX_TRACKED;
    const size_t n_fixed = n_required > most ? n_required - most : 0;
    const size_t n_tracked = MIN(count - n_fixed - last_repeats, most);
    const unsigned required = (1U << (n_required - n_fixed)) - 1, all = (1U << n_tracked) - 1;
    const bool any_untracked = n_fixed + n_tracked < count;
    strbuf *out = &w->rules;
    for (size_t i = n_fixed + n_tracked; i < count; i++) {
        if (i == n_fixed + n_tracked)
            strbuf_printf(out, "untracked-%d ::=", tool);
        strbuf_printf(out, " argument-%d-%zu%s", tool, i, i + 1 == count ? "\n" : " |");
    }
    for (unsigned set = 0; set <= all; set++) {
        const bool can_go_on = set != all || any_untracked;
        strbuf_printf(out, "after-%d-%u ::= \"\"", tool, set);
        if (can_go_on) {
            strbuf_puts(out, (set & required) == required ? " |" : "");
            gbnf_marker(&w->rules, w->format->separator);
            strbuf_printf(out, " next-%d-%u\nnext-%d-%u ::=", tool, set, tool, set);
        }
        const char *bar = "";
        for (size_t i = 0; i < n_tracked; i++) {
            if (set >> i & 1)
                continue;
            strbuf_printf(out, "%s argument-%d-%zu after-%d-%u", bar, tool, n_fixed + i, tool, set | 1U << i);
            bar = " |";
        }
        if (any_untracked)
            strbuf_printf(out, "%s untracked-%d after-%d-%u", bar, tool, tool, set);
        strbuf_putc(out, '\n');
    }
    strbuf_printf(out, "arguments-%d ::= \"\"", tool);
    gbnf_marker(&w->rules, w->format->arguments_open);
    for (size_t i = 0; i < n_fixed; i++) {
        strbuf_printf(out, " argument-%d-%zu", tool, i);
        gbnf_marker(&w->rules, w->format->separator);
    }
    if (count)
        strbuf_printf(out, " next-%d-0%s", tool, n_required ? "" : "?");
    gbnf_marker(&w->rules, w->format->arguments_close);
    strbuf_putc(out, '\n');
}

static void write_tool(grammar_writer *w, int tool, json_t *schema) {
    static const char *const combinations[] = {"anyOf", "oneOf", "allOf", "patternProperties", NULL};
    w->tool.root = schema;
    const json_t *object = schema_resolve(&w->tool, schema), *required = json_object_get(object, "required");
    const json_t *additional = json_object_get(object, "additionalProperties");
    json_t *properties = json_object_get(object, "properties");
    const bool open = additional ? !json_is_false(additional) : !properties && json_object_size(object);
    if ((open || has_any(object, combinations)) && (w->format->values == VALUES_JSON || w->format->quote)) {
        char name[NAME_BYTES];
        snprintf(name, sizeof name, "arguments-%d", tool);
        json_t *typed = w->tool.root = has_steps_left(w) ? json_clone(schema) : json_object();
        w->rules.failed |= json_object_set_new(typed, "type", json_string("object")) != 0;
        write_schema_or_any(w, name, typed);
        json_decref(typed);
        return;
    }
    json_t *keys = json_object(); /* as an ordered set */
    for (size_t i = 0; i < json_array_size(required); i++)
        if (json_is_string(json_array_get(required, i)))
            w->rules.failed |=
                json_object_set(keys, json_string_value(json_array_get(required, i)), json_null()) != 0;
    const size_t n_required = json_object_size(keys);
    w->rules.failed |= !keys || (json_is_object(properties) && json_object_update(keys, properties) != 0);
    size_t count = 0;
    for (void *at = json_object_iter(keys); at && !grammar_is_too_large(w);
         at = json_object_iter_next(keys, at))
        write_argument(w, tool, count++, json_object_iter_key(at),
                       json_object_get(properties, json_object_iter_key(at)));
    const bool any_key = open && !count;
    if (any_key)
        write_argument(w, tool, count++, NULL, NULL);
    if (count >= n_required)
        write_orders(w, tool, n_required, count, any_key);
    json_decref(keys);
}

/* Gemma 4, the family with a quote, has learned its keys in sorted order. */
static json_t *in_written_order(const grammar_writer *w, json_t *schema) {
    if (!w->format->quote)
        return json_incref(schema);
    char *text = json_encode(schema, JSON_COMPACT | JSON_SORT_KEYS);
    json_t *sorted = NULL;
    if (text)
        json_decode(str_of(text), JSON_ALLOW_NUL, &sorted, NULL, NULL);
    free(text);
    return sorted;
}

void grammar_write_arguments(grammar_writer *w, int tool, json_t *schema) {
    if (w->rules.failed || grammar_is_too_large(w))
        return;
    json_t *ordered = in_written_order(w, schema);
    if (ordered)
        write_tool(w, tool, ordered);
    w->rules.failed |= !ordered;
    json_decref(ordered);
}
