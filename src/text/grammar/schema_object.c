/* JSON schema to GBNF: objects, whose members may come in any order. */
#include "base/utf8.h"
#include "base/util.h"
#include "text/grammar/schema.h"

#include <stdlib.h>

/* An undeclared key may share this many bytes with a declared one. */
enum { MAX_SHARED_PREFIX = 64, MAX_CONDITION_DEPTH = 4 };

typedef struct object_writer {
    schema_writer *w;
    const schema_set *set;
    const arguments_syntax *syntax; /* NULL for braces */
    const spelling *spellings;      /* of keys */
    int n_spellings;
    json_t *keys;     /* from each declared key to whether it is required */
    schema_set names; /* what `propertyNames` asks of every key */
} object_writer;

static void declare(object_writer *o, const char *key, bool required) {
    o->w->checker.steps++;
    if (key && (required || !json_object_get(o->keys, key)) &&
        json_object_set(o->keys, key, json_boolean(required)) != 0)
        schema_fail_memory(o->w);
}

static void declare_all(object_writer *o, const json_t *keys, bool required) {
    for (size_t i = 0; i < json_array_size(keys); i++)
        declare(o, json_string_value(json_array_get(keys, i)), required);
}

/* Above a depth of 0 the schema applies only under a condition, so its keys are merely allowed. */
static void declare_keys_of(object_writer *o, json_t *schema, int depth) {
    static const char *const DEPENDENT[] = {"dependencies", "dependentRequired", "dependentSchemas"};
    static const char *const CONDITIONAL[] = {"if", "then", "else"}, *const LISTS[] = {"allOf", "anyOf",
                                                                                       "oneOf"};
    if (!schema || depth > MAX_CONDITION_DEPTH || !schema_ok(o->w))
        return;
    json_t *properties = json_member(schema, "properties"), *inner;
    const char *key, *reference = json_string_value(json_member(schema, "$ref"));
    o->w->checker.steps += 16;
    json_object_foreach(properties, key, inner) {
        declare(o, key, !depth && json_is_true(json_object_get(inner, "required")));
    }
    declare_all(o, json_is_array(schema) ? schema : json_member(schema, "required"), !depth);
    for (size_t k = 0; k < COUNT_OF(DEPENDENT); k++) {
        json_t *dependents = json_member(schema, DEPENDENT[k]);
        json_object_foreach(dependents, key, inner) {
            declare_keys_of(o, inner, depth + 1);
        }
        declare_keys_of(o, json_member(schema, CONDITIONAL[k]), depth + 1);
        const json_t *list = depth ? json_member(schema, LISTS[k]) : NULL;
        for (size_t i = 0; i < json_array_size(list); i++)
            declare_keys_of(o, json_array_get(list, i), depth + 1);
    }
    if (depth && reference)
        declare_keys_of(o, schema_follow(o->w->checker.root, reference), depth + 1);
}

static bool matches(const object_writer *o, const char *pattern, const char *key) {
    return schema_match(&o->w->checker, pattern, str_of(key)) == PATTERN_MATCHES;
}

static schema_set value_set(const object_writer *o) {
    schema_set value = schema_inner_set(o->set);
    value.place = o->syntax && o->syntax->tagged ? PLACE_TAGGED : PLACE_VALUE;
    return value;
}

/* The rule for the value of `key`, or for that of a key that nothing names if it is NULL. */
static size_t value_rule(const object_writer *o, const char *key) {
    schema_set value = value_set(o);
    bool evaluated = false;
    for (int i = 0; i < o->set->count; i++) {
        const json_t *part = o->set->parts[i];
        json_t *declared = key ? json_object_get(json_member(part, "properties"), key) : NULL, *schema;
        json_t *patterns = key ? json_member(part, "patternProperties") : NULL;
        json_t *additional = json_member(part, "additionalProperties");
        bool known = declared != NULL;
        const char *pattern;
        schema_set_add(o->w, &value, declared);
        json_object_foreach(patterns, pattern, schema) {
            if (matches(o, pattern, key)) {
                known = true;
                schema_set_add(o->w, &value, schema);
            }
        }
        schema_set_add(o->w, &value, known ? NULL : additional);
        evaluated |= known || additional ||
                     (key && (json_member(part, "if") || json_member(part, "dependentSchemas")));
    }
    for (int i = 0; i < o->set->count && !evaluated; i++)
        schema_set_add(o->w, &value, json_member(o->set->parts[i], "unevaluatedProperties"));
    return schema_rule(o->w, &value);
}

static void begin_member(const object_writer *o) {
    schema_emit(o->w, o->syntax ? " (key-open " : " (");
}

static void end_member(const object_writer *o, size_t rule, const char *count) {
    if (o->syntax)
        schema_emit(o->w, " key-close @%zu value-close)%s", rule, count);
    else
        schema_emit(o->w, " \":\" ~ @%zu)%s", rule, count);
}

static bool is_allowed_name(const object_writer *o, const char *key) {
    json_t *name = o->names.count ? json_string(key) : json_null();
    bool allowed = name != NULL;
    if (!name)
        schema_fail_memory(o->w);
    for (int i = 0; i < o->names.count && allowed; i++)
        allowed = schema_part_accepts(&o->w->checker, o->names.parts[i], name, NULL);
    json_decref(name);
    return allowed;
}

static void emit_declared_members(const object_writer *o) {
    for (void *at = json_object_iter(o->keys); at && schema_ok(o->w);
         at = json_object_iter_next(o->keys, at)) {
        const char *key = json_object_iter_key(at);
        begin_member(o);
        schema_emit_key(o->w, o->spellings, is_allowed_name(o, key) ? o->n_spellings : 0, key);
        end_member(o, value_rule(o, key), json_is_true(json_object_iter_value(at)) ? "" : "?");
    }
}

static size_t next_character(const char *key, uint32_t *code) {
    return utf8_next(key, strnlen(key, UTF8_MAX_BYTES), code);
}

/* The rest of a key that is none of `keys`, which are sorted and share their first `shared` bytes. It parts
 * from them without a \u escape, which would be a second way to spell one of them. */
static void emit_other_key(schema_writer *w, const spelling *s, const char **keys, size_t count,
                           size_t shared) {
    const bool ends_here = count && !keys[0][shared];
    bool any_barred = false;
    uint32_t code;
    schema_emit(w, "(([^");
    schema_emit_barred(w, s);
    for (const char *at = shared ? NULL : s->first; at && *at; at++)
        schema_emit(w, "\\x%02X", *at);
    for (size_t i = ends_here; i < count; i++) {
        const size_t size = next_character(keys[i] + shared, &code);
        any_barred |= spelling_bars(s, code);
        if (i == 0 || strncmp(keys[i - 1] + shared, keys[i] + shared, size) != 0)
            schema_emit(w, "\\U%08X", code);
    }
    schema_emit(w, "]%s) ", s->escapes && !any_barred ? " | \"\\\\\" [\"\\\\nrt]" : "");
    schema_emit_any_text(w, s);
    for (size_t i = ends_here, end = i; i < count && shared < MAX_SHARED_PREFIX && schema_ok(w); i = end) {
        const size_t size = next_character(keys[i] + shared, &code);
        while (end < count && strncmp(keys[i] + shared, keys[end] + shared, size) == 0)
            end++;
        if (!spelling_bars(s, code)) {
            schema_emit(w, " | \"\\U%08X\" ", code);
            emit_other_key(w, s, keys + i, end - i, shared + size);
        }
    }
    schema_emit(w, ")%s", ends_here || (shared == 0 && !s->quote) ? "" : "?");
}

static int by_text(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* A key that is not declared, and in which `pattern` finds a match unless that is NULL. */
static void emit_undeclared_key(const object_writer *o, const char *pattern, const char *keyword) {
    schema_writer *w = o->w;
    const char **sorted = (const char **)calloc(json_object_size(o->keys) + 1, sizeof *sorted);
    if (!sorted) {
        schema_fail_memory(w);
        return;
    }
    size_t count = 0;
    for (void *at = json_object_iter(o->keys); at; at = json_object_iter_next(o->keys, at))
        sorted[count++] = json_object_iter_key(at);
    qsort((void *)sorted, count, sizeof *sorted, by_text);
    schema_emit(w, "([]");
    for (const spelling *s = o->spellings; s < o->spellings + o->n_spellings; s++) {
        schema_emit(w, " | ");
        schema_emit_quote(w, s);
        const bool held = pattern && schema_emit_pattern(w, s, pattern);
        if (pattern && !held && schema_match(&w->checker, pattern, str_of("")) == PATTERN_UNREADABLE)
            schema_cannot_obey(w, keyword);
        if (!held && !count && s->escapes)
            schema_emit_any_text(w, s);
        else if (!held)
            emit_other_key(w, s, sorted, count, 0);
        schema_emit_quote(w, s);
    }
    schema_emit(w, ")");
    free((void *)sorted);
}

/* Such as ".*", which many schemas use for a map. */
static bool matches_any_key(const object_writer *o, const char *pattern) {
    static const char *const SAMPLES[] = {"a", "Z", "0", " ", "-/.:", "é", "a long key, of several words"};
    bool all = true;
    for (size_t i = 0; i < COUNT_OF(SAMPLES) && all; i++)
        all = matches(o, pattern, SAMPLES[i]);
    return all;
}

/* Returns whether the patterns leave no key over. A key that fits two is held only to one. */
static bool emit_pattern_members(const object_writer *o) {
    bool exhaustive = false;
    for (int i = 0; i < o->set->count; i++) {
        json_t *patterns = json_member(o->set->parts[i], "patternProperties");
        for (void *at = json_object_iter(patterns); at && schema_ok(o->w);
             at = json_object_iter_next(patterns, at)) {
            const bool any_key = matches_any_key(o, json_object_iter_key(at));
            schema_set value = value_set(o);
            schema_set_add(o->w, &value, json_object_iter_value(at));
            for (int other = 0; other < o->set->count; other++)
                if (!json_member(o->set->parts[other], "patternProperties"))
                    schema_set_add(o->w, &value, json_member(o->set->parts[other], "additionalProperties"));
            begin_member(o);
            emit_undeclared_key(o, any_key ? NULL : json_object_iter_key(at), "patternProperties");
            end_member(o, schema_rule(o->w, &value), "*");
            schema_warn(o->w, "patternProperties");
            exhaustive |= any_key;
        }
    }
    return exhaustive;
}

/* Where a schema lists properties and is silent about others, a model is better off without them. */
static bool wants_other_keys(const object_writer *o, schema_counts counts) {
    bool lists = false, invites = o->names.count || (size_t)counts.min > json_object_size(o->keys);
    for (int i = 0; i < o->set->count; i++) {
        const json_t *part = o->set->parts[i], *others = json_member(part, "additionalProperties");
        if (json_is_false(others))
            return false;
        lists |= json_object_size(json_member(part, "properties")) > 0;
        invites |=
            others || json_member(part, "patternProperties") || json_member(part, "unevaluatedProperties");
    }
    return (invites || !lists) && !schema_set_get(&o->names, "enum") && !schema_set_get(&o->names, "const");
}

static void read_names(object_writer *o) {
    static const char *const UNHELD[] = {"pattern", "minLength", "maxLength", "format",
                                         "anyOf",   "oneOf",     "not"};
    for (int i = 0; i < o->set->count; i++)
        schema_set_add(o->w, &o->names, json_member(o->set->parts[i], "propertyNames"));
    declare_all(o, schema_set_get(&o->names, "enum"), false);
    declare(o, json_string_value(schema_set_get(&o->names, "const")), false);
    for (size_t k = 0; k < COUNT_OF(UNHELD); k++)
        if (schema_set_get(&o->names, UNHELD[k]))
            schema_warn(o->w, "propertyNames");
}

static void emit_members(object_writer *o) {
    schema_writer *w = o->w;
    const schema_counts counts = schema_read_counts(o->set, "minProperties", "maxProperties");
    for (int i = 0; i < o->set->count; i++)
        declare_keys_of(o, o->set->parts[i], 0);
    read_names(o);
    if (counts.max >= 0 && counts.min > counts.max) {
        schema_emit(w, "[]");
        return;
    }
    schema_emit(w, "&");
    schema_emit_counts(w, counts);
    schema_emit(w, "(");
    emit_declared_members(o);
    if (!emit_pattern_members(o) && wants_other_keys(o, counts)) {
        begin_member(o);
        emit_undeclared_key(o, json_string_value(schema_set_get(&o->names, "pattern")), "propertyNames");
        end_member(o, value_rule(o, NULL), "*");
    }
    schema_emit(w, o->syntax ? ") %% argument-separator" : ") %% @comma");
}

void schema_emit_object(schema_writer *w, const schema_set *set) {
    const arguments_syntax *syntax = set->place == PLACE_ARGUMENTS ? w->arguments : NULL;
    object_writer o = {.w = w,
                       .set = set,
                       .syntax = syntax,
                       .spellings = syntax ? &syntax->key : w->keys,
                       .n_spellings = syntax ? 1 : w->n_keys,
                       .keys = json_object()};
    if (!o.keys) {
        schema_fail_memory(w);
        return;
    }
    schema_emit(w, syntax ? "arguments-open " : "\"{\" ~ ");
    emit_members(&o);
    schema_emit(w, syntax ? " arguments-close" : " ~ \"}\"");
    json_decref(o.keys);
}
