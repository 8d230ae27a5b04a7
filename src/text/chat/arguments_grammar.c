#include "text/chat/arguments_grammar.h"

#include "base/json.h"
#include "base/log.h"
#include "base/util.h"
#include "text/chat/gbnf.h"
#include "text/chat/literal.h"
#include "text/chat/schema_types.h"
#include "wyrm/grammar.h"

#include <stdio.h>
#include <stdlib.h>

/* Arguments may come in any order, which takes a rule for each set of those already written. Beyond this
 * many, required ones come first and in order, and optional ones are not kept from repeating. With many
 * tools it is halved, to keep the grammar small. */
enum { MAX_TRACKED = 6, MANY_TOOLS = 128, NAME_BYTES = 48 };

static bool takes_python(const grammar_writer *w) {
    return w->format->values == VALUES_PYTHON || w->format->values == VALUES_TAGGED;
}

wyrm_status grammar_write_schema(grammar_writer *w, const char *name, const json_t *schema,
                                 const char *pointer, bool argument, wyrm_error *err) {
    const bool quoted = argument && w->format->quote;
    /* Gemma 4, the family with a quote, has learned its keys in sorted order. */
    char *text = json_encode(schema, JSON_ENCODE_ANY | JSON_COMPACT | (quoted ? JSON_SORT_KEYS : 0));
    char *rules = NULL;
    const wyrm_schema_options options = {.name = name,
                                         .pointer = pointer,
                                         .quote = quoted ? "quote" : NULL,
                                         .python = argument && takes_python(w)};
    const wyrm_status status = text ? wyrm_schema_to_gbnf(text, &options, &rules, err) : FAIL_MEMORY(err);
    if (status == WYRM_OK)
        strbuf_printf(&w->rules, "%s\n", rules);
    free(rules);
    free(text);
    return status;
}

/* Takes `value`. */
static json_t *copy_with(const json_t *object, const char *key, json_t *value) {
    json_t *copy = json_clone(object);
    if (json_object_set_new(copy, key, value) == 0)
        return copy;
    json_decref(copy);
    return NULL;
}

/* One tool with a schema that no grammar can hold must not spoil a request that may never call it. */
static void write_schema_or_any(grammar_writer *w, const char *name, const json_t *schema,
                                const char *pointer, const char *fallback_type) {
    wyrm_error err;
    wyrm_status status = grammar_write_schema(w, name, schema, pointer, true, &err);
    if (status != WYRM_OK && status != WYRM_ERR_MEMORY) {
        LOG_WARNING("a tool's argument is held only to its type: %s", err.message);
        json_t *any = json_pack("{ss*}", "type", fallback_type);
        status = grammar_write_schema(w, name, any, NULL, true, NULL);
        if (status != WYRM_OK && status != WYRM_ERR_MEMORY)
            status = grammar_write_schema(w, name, json_true(), NULL, true, NULL);
        json_decref(any);
    }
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
        if (!json_is_string(choice) || (before && strpbrk(json_string_value(choice), "'\\")))
            continue;
        strbuf_puts(&w->rules, " |");
        gbnf_marker(&w->rules, before);
        gbnf_literal(&w->rules, (str){json_string_value(choice), json_string_length(choice)});
        gbnf_marker(&w->rules, after);
    }
}

static bool has_python_strings(const json_t *root, const json_t *schema) {
    return schema_types(root, schema) & TYPES_STRING && is_plain(schema);
}

/* Appends alternatives in single quotes, for a string or a list of strings. */
static void write_python_spellings(grammar_writer *w, const json_t *root, const json_t *given) {
    const json_t *schema = schema_resolve(root, given);
    write_listed_strings(w, schema, "'", "'");
    if (has_python_strings(root, schema))
        strbuf_puts(&w->rules, " | python-string");
    if (schema_types(root, schema) & 1 << JSON_ARRAY && is_plain(schema) &&
        has_python_strings(root, schema_resolve(root, json_object_get(schema, "items"))))
        strbuf_puts(&w->rules, " | python-strings");
}

/* The JSON for a property. Only a schema with references needs to be seen whole. */
static void write_property_schema(grammar_writer *w, const char *name, const json_t *root,
                                  const json_t *schema) {
    const char *type = json_string_value(json_object_get(schema, "type"));
    char *text = json_encode(schema, JSON_ENCODE_ANY);
    json_t *whole = NULL;
    if (text && !strstr(text, "\"$ref\""))
        write_schema_or_any(w, name, schema, NULL, type);
    else if (text && (whole = copy_with(root, "$argument", json_incref((json_t *)schema))))
        write_schema_or_any(w, name, whole, "#/$argument", type);
    else
        w->rules.failed = true;
    json_decref(whole);
    free(text);
}

/* The rule `argument-<tool>-<index>`. A NULL key is any key. */
static void write_argument(grammar_writer *w, int tool, size_t index, const char *key, const json_t *root) {
    const call_format *format = w->format;
    const json_t *given =
        key ? json_object_get(json_object_get(schema_resolve(root, root), "properties"), key) : NULL;
    const json_t *schema = given ? given : json_true();
    const bool raw = format->values == VALUES_TAGGED && schema_types(root, schema) & TYPES_STRING;
    char value[NAME_BYTES];
    snprintf(value, sizeof value, "value-%d-%zu", tool, index);
    if (format->quote && schema_types(root, schema) == TYPES_STRING && is_plain(schema))
        snprintf(value, sizeof value, "quoted-string");
    else if (!raw)
        write_property_schema(w, value, root, schema);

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
            write_python_spellings(w, root, schema);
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

void grammar_write_arguments(grammar_writer *w, int tool, const json_t *schema) {
    static const char *const combinations[] = {"anyOf", "oneOf", "allOf", "patternProperties", NULL};
    const json_t *object = schema_resolve(schema, schema), *required = json_object_get(object, "required");
    const json_t *additional = json_object_get(object, "additionalProperties");
    json_t *properties = json_object_get(object, "properties");
    const bool open = additional ? !json_is_false(additional) : !properties && json_object_size(object);
    if ((open || has_any(object, combinations)) && (w->format->values == VALUES_JSON || w->format->quote)) {
        char name[NAME_BYTES];
        snprintf(name, sizeof name, "arguments-%d", tool);
        json_t *typed = copy_with(schema, "type", json_string("object"));
        write_schema_or_any(w, name, typed, NULL, "object");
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
    for (void *at = json_object_iter(keys); at; at = json_object_iter_next(keys, at))
        write_argument(w, tool, count++, json_object_iter_key(at), schema);
    const bool any_key = open && !count;
    if (any_key)
        write_argument(w, tool, count++, NULL, schema);
    write_orders(w, tool, n_required, count, any_key);
    json_decref(keys);
}
