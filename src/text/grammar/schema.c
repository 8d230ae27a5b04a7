/* JSON schema to GBNF: references, combinations and types. Rules are written from a queue, so neither
 * recursion in a schema nor its depth reaches the C stack. */
#include "text/grammar/schema.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/util.h"

#include <math.h>
#include <stdlib.h>

enum {
    MAX_RULES = 20000,
    STEPS_IN_PART = 16,
    MAX_OUTPUT_BYTES = 4 << 20,
    MAX_FREE_DEPTH = 32,
    MAX_NAME_BYTES = 200
};

typedef enum value_type {
    T_OBJECT,
    T_ARRAY,
    T_STRING,
    T_INTEGER,
    T_NUMBER,
    T_BOOLEAN,
    T_NULL,
    TYPE_END
} value_type;
#define ALL_TYPES ((1U << TYPE_END) - 1)

static const struct {
    const char *name;
    const char *keywords[4]; /* that suggest the type where none is given */
} TYPES[TYPE_END] = {
    {"object", {"properties", "required", "additionalProperties"}},
    {"array", {"items", "prefixItems", "minItems", "maxItems"}},
    {"string", {"minLength", "maxLength", "pattern"}},
    {"integer", {NULL}},
    {"number", {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}},
    {"boolean", {NULL}},
    {"null", {NULL}},
};

static const char *const BRANCHING[] = {"anyOf", "oneOf"};

static const char *const UNHELD[] = {"not",      "if",           "multipleOf",        "uniqueItems",
                                     "contains", "dependencies", "dependentRequired", "dependentSchemas"};
static const char *const UNSUPPORTED[] = {"$dynamicRef", "$recursiveRef", "extends", "disallow",
                                          "divisibleBy"};

#define REFUSE(w, ...) \
    ((w)->status = (w)->status != WYRM_OK ? (w)->status : FAIL((w)->err, WYRM_ERR_ARGUMENT, __VA_ARGS__))

void schema_fail_memory(schema_writer *w) {
    if (w->status == WYRM_OK)
        w->status = FAIL_MEMORY(w->err);
}

bool schema_ok(schema_writer *w) {
    if (w->out.failed || w->checker.out_of_memory)
        schema_fail_memory(w);
    if (w->out.len - w->first_byte > MAX_OUTPUT_BYTES || w->n_sets - w->first_set > MAX_RULES ||
        w->checker.steps > SCHEMA_MAX_STEPS || w->checker.gave_up)
        REFUSE(w, "the JSON schema is too large to turn into a grammar; simplify it");
    return w->status == WYRM_OK;
}

void schema_warn(schema_writer *w, const char *keyword) {
    if (w->rigour == SCHEMA_CHECKED || json_object_get(w->warned, keyword))
        return;
    LOG_WARNING("the JSON schema's '%s' is not enforced, so check the output for it", keyword);
    if (json_object_set_new(w->warned, keyword, json_true()) != 0)
        schema_fail_memory(w);
}

void schema_cannot_obey(schema_writer *w, const char *keyword) {
    if (w->rigour == SCHEMA_LENIENT)
        schema_warn(w, keyword);
    else
        REFUSE(w, "the JSON schema's '%s' cannot be obeyed as it is written; change or remove it", keyword);
}

static json_t *resolve(schema_writer *w, const char *pointer) {
    w->checker.steps += strlen(pointer);
    json_t *target = schema_follow(w->checker.root, pointer);
    if (!target && w->rigour == SCHEMA_LENIENT)
        schema_warn(w, "$ref");
    else if (!target)
        REFUSE(w, "the JSON schema refers to '%.200s', which is not in it; use a form such as '#/$defs/name'",
               pointer);
    return target;
}

static void check_keywords(schema_writer *w, json_t *schema) {
    const uintptr_t address = (uintptr_t)schema;
    if (w->status != WYRM_OK || json_object_getn(w->sound, (const char *)&address, sizeof address))
        return;
    w->status = schema_check_keywords(schema, w->err);
    w->malformed = w->status != WYRM_OK;
    for (size_t k = 0; k < COUNT_OF(UNSUPPORTED); k++)
        if (json_member(schema, UNSUPPORTED[k]))
            schema_cannot_obey(w, UNSUPPORTED[k]);
    if (w->status == WYRM_OK &&
        json_object_setn_new_nocheck(w->sound, (const char *)&address, sizeof address, json_true()) != 0)
        schema_fail_memory(w);
}

static bool allows_anything(const json_t *schema) {
    return json_is_true(schema) || (json_is_object(schema) && json_object_size(schema) == 0);
}

void schema_set_add(schema_writer *w, schema_set *set, json_t *schema) {
    w->checker.steps++;
    if (!schema || allows_anything(schema))
        return;
    if (allows_anything(json_object_get(schema, "not"))) /* Zod's "never" */
        schema = json_false();
    for (int i = 0; i < set->count; i++)
        if (set->parts[i] == schema)
            return;
    if (!json_is_object(schema) && !json_is_false(schema)) {
        if (w->rigour == SCHEMA_LENIENT)
            schema_warn(w, "type");
        else
            REFUSE(w, "a part of the JSON schema is neither an object nor a boolean; check its nesting");
        return;
    }
    if (set->count == SCHEMA_MAX_PARTS)
        REFUSE(w, "the JSON schema applies more than %d schemas to one value; simplify it", SCHEMA_MAX_PARTS);
    check_keywords(w, schema);
    if (w->status != WYRM_OK)
        return;
    set->free_depth = 0;
    set->chosen[set->count] = 0;
    set->parts[set->count++] = schema;
    const char *reference = json_string_value(json_object_get(schema, "$ref"));
    if (reference)
        schema_set_add(w, set, resolve(w, reference));
    const json_t *all = json_object_get(schema, "allOf");
    for (size_t i = 0; i < json_array_size(all) && schema_ok(w); i++)
        schema_set_add(w, set, json_array_get(all, i));
}

json_t *schema_set_get(const schema_set *set, const char *keyword) {
    json_t *value = NULL;
    for (int i = 0; i < set->count && !value; i++)
        value = json_member(set->parts[i], keyword);
    return value;
}

typedef struct set_key {
    uintptr_t words[SCHEMA_MAX_PARTS + 1];
    size_t bytes;
} set_key;

static set_key key_of(const schema_set *set) {
    set_key key = {{(uintptr_t)set->free_depth << 2 | set->place},
                   (size_t)(set->count + 1) * sizeof(uintptr_t)};
    for (int i = 0; i < set->count; i++)
        key.words[i + 1] = (uintptr_t)set->parts[i] + set->chosen[i];
    return key;
}

static bool has_open_branches(const schema_set *set) {
    for (int i = 0; i < set->count; i++)
        for (size_t k = set->chosen[i]; k < COUNT_OF(BRANCHING); k++)
            if (json_object_get(set->parts[i], BRANCHING[k]))
                return true;
    return false;
}

/* Whether a part only led to others. While branches are open, those that were taken guard against cycles. */
static bool is_spent(json_t *part, bool open) {
    static const char *const KEYWORDS[] = {"$ref", "allOf", "description", "title", "default", "examples"};
    size_t spent = 0;
    for (size_t k = 0; k < COUNT_OF(KEYWORDS); k++)
        spent += json_object_get(part, KEYWORDS[k]) != NULL;
    for (size_t k = 0; k < COUNT_OF(BRANCHING) && !open; k++)
        spent += json_object_get(part, BRANCHING[k]) != NULL;
    return json_is_object(part) && spent == json_object_size(part);
}

/* So that all the references to a definition come to one rule. */
static schema_set without_spent_parts(const schema_set *set) {
    const bool open = has_open_branches(set);
    schema_set kept = {.free_depth = set->free_depth, .place = set->place};
    for (int i = 0; i < set->count; i++) {
        if (is_spent(set->parts[i], open))
            continue;
        kept.chosen[kept.count] = set->chosen[i];
        kept.parts[kept.count++] = set->parts[i];
    }
    return kept;
}

size_t schema_rule(schema_writer *w, const schema_set *set) {
    const schema_set needed = without_spent_parts(set);
    w->checker.steps += STEPS_IN_PART * (size_t)set->count;
    const set_key key = key_of(&needed);
    const json_t *known = json_object_getn(w->numbers, (const char *)key.words, key.bytes);
    if (known || !schema_ok(w))
        return (size_t)json_integer_value(known);
    if (!ARRAY_RESERVE(w->sets, w->capacity, w->n_sets + 1) ||
        json_object_setn_new_nocheck(w->numbers, (const char *)key.words, key.bytes,
                                     json_integer((json_int_t)w->n_sets)) != 0) {
        schema_fail_memory(w);
        return 0;
    }
    w->sets[w->n_sets] = needed;
    return w->n_sets++;
}

/* Takes the set's first open anyOf or oneOf, if it has one, and adds each branch in turn. */
static bool emit_branches(schema_writer *w, schema_set set) {
    for (int i = 0; i < set.count; i++) {
        while (set.chosen[i] < COUNT_OF(BRANCHING)) {
            const json_t *branches = json_object_get(set.parts[i], BRANCHING[set.chosen[i]++]);
            if (!json_is_array(branches))
                continue;
            schema_emit(w, "[]");
            for (size_t b = 0; b < json_array_size(branches) && schema_ok(w); b++) {
                schema_set branch = set;
                schema_set_add(w, &branch, json_array_get(branches, b));
                schema_emit(w, " | @%zu", schema_rule(w, &branch));
            }
            return true;
        }
    }
    return false;
}

static unsigned types_named(schema_writer *w, const json_t *name) {
    for (int type = 0; json_is_string(name) && type < TYPE_END; type++)
        if (strcmp(json_string_value(name), TYPES[type].name) == 0)
            return 1U << type | (type == T_NUMBER ? 1U << T_INTEGER : 0);
    if (w->rigour == SCHEMA_LENIENT) {
        schema_warn(w, "type");
        return ALL_TYPES;
    }
    REFUSE(w,
           "the JSON schema has the unknown type '%.40s'; use object, array, string, number, integer, "
           "boolean or null",
           json_is_string(name) ? json_string_value(name) : "");
    return 0;
}

static unsigned allowed_types(schema_writer *w, const schema_set *set) {
    unsigned allowed =
        set->free_depth < MAX_FREE_DEPTH ? ALL_TYPES : ALL_TYPES & ~(1U << T_OBJECT | 1U << T_ARRAY);
    for (int i = 0; i < set->count; i++) {
        const json_t *type = json_member(set->parts[i], "type");
        unsigned named = json_is_false(set->parts[i]) || json_is_array(type) ? 0
                         : type                                              ? types_named(w, type)
                                                                             : ALL_TYPES;
        for (size_t t = 0; t < json_array_size(type); t++, w->checker.steps++)
            named |= types_named(w, json_array_get(type, t));
        if (json_is_true(json_object_get(set->parts[i], "nullable"))) /* OpenAPI's */
            named |= 1U << T_NULL;
        allowed &= named;
    }
    return set->place == PLACE_ARGUMENTS ? allowed & 1U << T_OBJECT : allowed;
}

/* A schema with `properties` and no `type` allows any number too, but that is never what its author wants. */
static unsigned likely_types(const schema_set *set) {
    unsigned likely = 0;
    for (int i = 0; i < set->count; i++)
        for (int type = 0; type < TYPE_END; type++)
            for (size_t k = 0; k < COUNT_OF(TYPES->keywords) && TYPES[type].keywords[k]; k++)
                likely |= json_member(set->parts[i], TYPES[type].keywords[k]) ? 1U << type : 0;
    return likely ? likely : ALL_TYPES;
}

/* Whether a value from the enum `source` satisfies the rest of the set. */
static bool value_fits(schema_writer *w, const schema_set *set, const json_t *source, json_t *value) {
    bool fits = set->place != PLACE_ARGUMENTS || json_is_object(value);
    for (int i = 0; i < set->count && fits; i++)
        fits = schema_part_accepts(&w->checker, set->parts[i], value, source) ||
               (w->rigour == SCHEMA_LENIENT && !strcmp(w->checker.broken, "type") &&
                allowed_types(w, set) == ALL_TYPES);
    return fits;
}

static bool emit_listed(schema_writer *w, const schema_set *set) {
    for (int i = 0; i < set->count; i++) {
        json_t *only = json_object_get(set->parts[i], "const"), *list = json_member(set->parts[i], "enum");
        if (!only && !list)
            continue;
        if (set->place == PLACE_ARGUMENTS && w->arguments) {
            schema_warn(w, only ? "const" : "enum");
            return false;
        }
        schema_emit(w, "[]");
        for (size_t v = 0; v < (only ? 1 : json_array_size(list)) && schema_ok(w); v++) {
            json_t *value = only ? only : json_array_get(list, v);
            if (fabs(json_real_value(value)) >= (w->rounded ? 0x1p53 : 0x1p63)) /* it may have lost digits */
                schema_cannot_obey(w, only ? "const" : "enum");
            if (value_fits(w, set, only ? NULL : list, value)) {
                schema_emit(w, " | ");
                schema_emit_value(w, value, set->place);
            }
        }
        return true;
    }
    return false;
}

static void emit_type(schema_writer *w, const schema_set *set, size_t rule, value_type type) {
    if (type == T_OBJECT) {
        schema_emit_object(w, set);
    } else if (type == T_ARRAY) {
        schema_emit_array(w, set, rule);
    } else if (type == T_STRING) {
        schema_emit_string(w, set);
    } else if (type == T_INTEGER || type == T_NUMBER) {
        schema_emit_number(w, set, type == T_INTEGER);
    } else {
        schema_emit_value(w, type == T_NULL ? json_null() : json_true(), set->place);
        if (type == T_BOOLEAN) {
            schema_emit(w, " | ");
            schema_emit_value(w, json_false(), set->place);
        }
    }
}

static void emit_rule(schema_writer *w, size_t rule) {
    const schema_set set = w->sets[rule];
    for (int i = 0; i < set.count; i++) {
        for (size_t k = 0; k < COUNT_OF(UNHELD); k++) {
            const json_t *value = json_member(set.parts[i], UNHELD[k]);
            if (value && !(json_is_false(value) && strcmp(UNHELD[k], "uniqueItems") == 0))
                schema_warn(w, UNHELD[k]);
        }
    }
    schema_emit(w, "\n@%zu ::= ", rule);
    unsigned types = allowed_types(w, &set);
    if (emit_branches(w, set) || emit_listed(w, &set))
        return;
    if (types == ALL_TYPES)
        types = likely_types(&set);
    if (types >> T_NUMBER & 1)
        types &= ~(1U << T_INTEGER);
    schema_emit(w, "[]");
    for (int type = 0; type < TYPE_END; type++)
        if (types >> type & 1)
            schema_emit(w, " | @%zu-%s", rule, TYPES[type].name);
    for (int type = 0; type < TYPE_END; type++) {
        if (types >> type & 1) {
            schema_emit(w, "\n@%zu-%s ::= ", rule, TYPES[type].name);
            emit_type(w, &set, rule, (value_type)type);
        }
    }
}

wyrm_status schema_write(schema_writer *w, const char *name, json_t *root, json_t *schema, schema_place place,
                         wyrm_error *err) {
    w->checker = (schema_checker){.root = root, .broken = ""};
    w->first_set = w->n_sets;
    w->first_byte = w->out.len;
    w->malformed = false;
    w->status = WYRM_OK;
    w->err = err;
    if (json_array_append(w->held, root) != 0 || json_array_append(w->held, schema) != 0)
        return FAIL_MEMORY(err);
    schema_set whole = {.place = place};
    schema_set_add(w, &whole, schema);
    schema_emit(w, "%s ::= @%zu", name, schema_rule(w, &whole));
    for (size_t rule = w->first_set; rule < w->n_sets && schema_ok(w); rule++)
        emit_rule(w, rule);
    schema_emit(w, "\n");
    if (schema_ok(w))
        return WYRM_OK;
    while (w->n_sets > w->first_set) {
        const set_key key = key_of(&w->sets[--w->n_sets]);
        json_object_deln(w->numbers, (const char *)key.words, key.bytes);
    }
    w->checker.steps += w->out.len - w->first_byte;
    strbuf_truncate(&w->out, w->first_byte);
    return w->status;
}

/* An escape is one character: a surrogate comes only in a pair, and never U+0000, which parsers refuse. */
void schema_writer_finish(schema_writer *w) {
    schema_emit(w, "@space ::= (\" \" | \"\\n\" [ \\t]{0,40})?\n@comma ::= \",\" ~\n@hex ::= [0-9a-fA-F]\n");
    schema_emit(w, "@char ::= [^\"\\\\\\x00-\\x1F] | \"\\\\\" @escape\n");
    schema_emit(w, "@escape ::= [\"\\\\/bfnrt] | \"u\" ([1-9a-cA-CefEF] @hex{3} | [dD] [0-7] @hex{2}"
                   " | \"0\" ([1-9a-fA-F] @hex{2} | \"0\" ([1-9a-fA-F] @hex | \"0\" [1-9a-fA-F]))"
                   " | [dD] [89abAB] @hex{2} \"\\\\u\" [dD] [c-fC-F] @hex{2})\n");
    schema_emit_longest_integers(w);
    /* Models leave apostrophes unescaped, and in Python an unknown escape stands for itself. */
    if (w->options.python)
        schema_emit(w, "@python-char ::= [^'\\\\] | \"\\\\\" (@escape | ['] | \"x\" [1-9a-fA-F] @hex)\n"
                       "@python-text ::= (@python-char | \"\\\\\" [^\\nu] | \"'\" [a-zA-Z])*\n");
    /* A colon ends a bare key unless a word follows that cannot be a value. */
    if (w->options.quote) {
        strbuf_printf(&w->out, "%s--quote ::= %s\n", w->options.name, w->options.quote);
        schema_emit(w, "@bare-key ::= ([^\\x00-\\x1F:<] | \":\" ([/a-eg-mo-su-zA-EG-MO-SU-Z]"
                       " | [tT] [a-qs-z] | [fF] [b-z] | [nN] [a-np-tv-z]))*\n");
    }
}

static void choose_spellings(schema_writer *w) {
    static const spelling json = {"\"\\\"\"", "\"\\", NULL, true, "@char", NULL};
    static const spelling python = {"\"'\"", "'\\", NULL, true, "@python-char", "@python-text"};
    static const spelling quoted = {"@quote", NULL, NULL, false, ".", NULL};
    static const spelling quoted_key = {"@quote", "<", NULL, false, NULL, NULL};
    static const spelling bare_key = {NULL, ":<", "\"} ", false, NULL, "@bare-key"};
    const bool has_quote = w->options.quote;
    w->strings[0] = has_quote ? quoted : json;
    w->keys[0] = has_quote ? bare_key : json;
    w->strings[1] = python;
    w->keys[1] = has_quote ? quoted_key : python;
    w->n_strings = 1 + (w->options.python && !has_quote);
    w->n_keys = 1 + (w->options.python || has_quote);
}

wyrm_status schema_writer_init(schema_writer *w, const wyrm_schema_options *options, wyrm_error *err) {
    *w = (schema_writer){.options = options ? *options : (wyrm_schema_options){0}, .err = err};
    const char *name = w->options.name = w->options.name ? w->options.name : "root";
    const size_t len = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_");
    if (len == 0 || len > MAX_NAME_BYTES || name[len])
        return FAIL(err, WYRM_ERR_ARGUMENT, "'%.80s' cannot name a rule; use letters, digits, '-' and '_'",
                    name);
    w->numbers = json_object();
    w->warned = json_object();
    w->sound = json_object();
    w->held = json_array();
    choose_spellings(w);
    return w->numbers && w->warned && w->sound && w->held ? WYRM_OK : FAIL_MEMORY(err);
}

void schema_writer_free(schema_writer *w) {
    strbuf_free(&w->out);
    free(w->sets);
    json_decref(w->numbers);
    json_decref(w->warned);
    json_decref(w->sound);
    json_decref(w->held);
}

static wyrm_status convert(schema_writer *w, const char *text, json_t **root, wyrm_error *err) {
    json_error_t problem;
    TRY(schema_decode(str_of(text), root, &w->rounded, &problem, err));
    if (!*root)
        return FAIL(err, WYRM_ERR_ARGUMENT, "the JSON schema is not JSON: %s; correct line %d", problem.text,
                    problem.line);
    w->checker.root = *root;
    json_t *schema = w->options.pointer ? resolve(w, w->options.pointer) : *root;
    TRY(w->status);
    TRY(schema_write(w, w->options.name, *root, schema, PLACE_VALUE, err));
    schema_writer_finish(w);
    return w->out.failed ? FAIL_MEMORY(err) : WYRM_OK;
}

wyrm_status schema_convert(const char *schema, const wyrm_schema_options *options, schema_rigour rigour,
                           json_t **root, char **gbnf, wyrm_error *err) {
    schema_writer w;
    *root = NULL;
    wyrm_status status = schema_writer_init(&w, options, err);
    w.rigour = rigour;
    if (status == WYRM_OK)
        status = convert(&w, schema, root, err);
    *gbnf = status == WYRM_OK ? w.out.data : NULL;
    if (*gbnf)
        w.out = (strbuf){0};
    schema_writer_free(&w);
    return status;
}

wyrm_status wyrm_schema_to_gbnf(const char *schema, const wyrm_schema_options *options, char **gbnf,
                                wyrm_error *err) {
    json_t *root;
    const wyrm_status status = schema_convert(schema, options, SCHEMA_WARNS, &root, gbnf, err);
    json_decref(root);
    return status;
}
