/* JSON schema to GBNF: references, combinations and types. Rules are written from a queue, so neither
 * recursion in a schema nor its depth reaches the C stack. */
#include "text/grammar/schema.h"

#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/util.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

enum {
    MAX_RULES = 20000,
    MAX_STEPS = 20000000,
    STEPS_IN_PART = 16, /* a step is about one lookup of a keyword */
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

static const char *const UNENFORCED[] = {
    "not",
    "if",
    "multipleOf",
    "uniqueItems",
    "contains",
    "minProperties",
    "maxProperties",
    "propertyNames",
    "patternProperties",
    "dependentRequired",
    "dependentSchemas",
    "dependencies",
    "unevaluatedItems",
    "unevaluatedProperties",
    "$dynamicRef",
};

#define REFUSE(w, ...) \
    ((w)->status = (w)->status != WYRM_OK ? (w)->status : FAIL((w)->err, WYRM_ERR_ARGUMENT, __VA_ARGS__))

void schema_fail_memory(schema_writer *w) {
    if (w->status == WYRM_OK)
        w->status = FAIL_MEMORY(w->err);
}

bool schema_ok(schema_writer *w) {
    if (w->out.failed)
        schema_fail_memory(w);
    if (w->out.len - w->first_byte > MAX_OUTPUT_BYTES || w->n_sets - w->first_set > MAX_RULES ||
        w->steps > MAX_STEPS)
        REFUSE(w, "the JSON schema is too large to turn into a grammar; simplify it");
    return w->status == WYRM_OK;
}

void schema_warn(schema_writer *w, const char *keyword) {
    if (!json_object_get(w->warned, keyword))
        LOG_WARNING("the JSON schema's '%s' is not enforced, so check the output for it", keyword);
    if (json_object_set_new(w->warned, keyword, json_true()) != 0)
        schema_fail_memory(w);
}

/* One step of a JSON pointer in a URI fragment. */
static json_t *follow(schema_writer *w, json_t *from, str step) {
    strbuf key = {0};
    strbuf_puts(&key, "");
    for (size_t i = 0; i < step.len; i++) {
        const char *at = step.ptr + i;
        char c = *at;
        if (c == '~' && (at[1] == '0' || at[1] == '1')) {
            c = step.ptr[++i] == '0' ? '~' : '/';
        } else if (c == '%' && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2])) {
            c = (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
            i += 2;
        }
        strbuf_putc(&key, c);
    }
    json_t *to = NULL;
    if (key.failed)
        schema_fail_memory(w);
    else if (json_is_array(from) && key.len && strspn(key.data, "0123456789") == key.len)
        to = json_array_get(from, strtoul(key.data, NULL, 10));
    else
        to = json_object_get(from, key.data);
    strbuf_free(&key);
    return to;
}

static json_t *resolve(schema_writer *w, const char *pointer) {
    w->steps += strlen(pointer);
    json_t *target = pointer[0] == '#' && (!pointer[1] || pointer[1] == '/') ? w->root : NULL;
    for (const char *at = pointer + 1; target && *at; at += 1 + strcspn(at + 1, "/"))
        target = follow(w, target, (str){at + 1, strcspn(at + 1, "/")});
    if (!target)
        REFUSE(w, "the JSON schema refers to '%.200s', which is not in it; use a form such as '#/$defs/name'",
               pointer);
    return target;
}

void schema_set_add(schema_writer *w, schema_set *set, json_t *schema) {
    w->steps++;
    if (!schema || json_is_true(schema) || (json_is_object(schema) && json_object_size(schema) == 0))
        return;
    for (int i = 0; i < set->count; i++)
        if (set->parts[i] == schema)
            return;
    if (!json_is_object(schema) && !json_is_false(schema))
        REFUSE(w, "a part of the JSON schema is neither an object nor a boolean; check its nesting");
    else if (set->count == SCHEMA_MAX_PARTS)
        REFUSE(w, "the JSON schema applies more than %d schemas to one value; simplify it", SCHEMA_MAX_PARTS);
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

typedef struct set_key {
    uintptr_t words[SCHEMA_MAX_PARTS + 1];
    size_t bytes;
} set_key;

static set_key key_of(const schema_set *set) {
    set_key key = {{(uintptr_t)set->free_depth}, (size_t)(set->count + 1) * sizeof(uintptr_t)};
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
    schema_set kept = {.free_depth = set->free_depth};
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
    w->steps += STEPS_IN_PART * (size_t)set->count;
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
        const json_t *type = json_object_get(set->parts[i], "type");
        unsigned named = json_is_false(set->parts[i]) || json_is_array(type) ? 0
                         : type                                              ? types_named(w, type)
                                                                             : ALL_TYPES;
        for (size_t t = 0; t < json_array_size(type); t++, w->steps++)
            named |= types_named(w, json_array_get(type, t));
        allowed &= named;
    }
    return allowed;
}

/* A schema with `properties` and no `type` allows any number too, but that is never what its author wants. */
static unsigned likely_types(const schema_set *set) {
    unsigned likely = 0;
    for (int i = 0; i < set->count; i++)
        for (int type = 0; type < TYPE_END; type++)
            for (size_t k = 0; k < COUNT_OF(TYPES->keywords) && TYPES[type].keywords[k]; k++)
                likely |= json_object_get(set->parts[i], TYPES[type].keywords[k]) ? 1U << type : 0;
    return likely ? likely : ALL_TYPES;
}

static value_type type_of(const json_t *value) {
    if (json_is_number(value))
        return json_number_value(value) == floor(json_number_value(value)) ? T_INTEGER : T_NUMBER;
    return json_is_object(value)   ? T_OBJECT
           : json_is_array(value)  ? T_ARRAY
           : json_is_string(value) ? T_STRING
           : json_is_null(value)   ? T_NULL
                                   : T_BOOLEAN;
}

/* The most steps that comparing a value with another can take. */
static size_t weight_of(json_t *value) {
    size_t weight = 1 + json_string_length(value) / 16;
    for (size_t i = 0; i < json_array_size(value); i++)
        weight += weight_of(json_array_get(value, i));
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        weight += json_object_iter_key_len(at) / 16 + weight_of(json_object_iter_value(at));
    return weight;
}

static bool is_listed(schema_writer *w, const json_t *list, const json_t *value, size_t weight) {
    for (size_t i = 0; i < json_array_size(list) && (w->steps += weight) <= MAX_STEPS; i++)
        if (json_equal(json_array_get(list, i), value))
            return true;
    return false;
}

/* Whether a value from the enum `source` satisfies the rest of the set. */
static bool value_fits(schema_writer *w, const schema_set *set, unsigned types, const json_t *source,
                       json_t *value) {
    const size_t weight = weight_of(value);
    w->steps += (size_t)set->count * weight;
    for (int i = 0; i < set->count; i++) {
        const json_t *only = json_object_get(set->parts[i], "const"),
                     *list = json_object_get(set->parts[i], "enum");
        if ((only && !json_equal(only, value)) ||
            (json_is_array(list) && list != source && !is_listed(w, list, value, weight)))
            return false;
    }
    const schema_counts length = schema_read_counts(set, "minLength", "maxLength");
    long characters = 0;
    for (size_t i = 0; i < json_string_length(value); i++)
        characters += (json_string_value(value)[i] & 0xC0) != 0x80;
    if (json_is_string(value) && (characters < length.min || (length.max >= 0 && characters > length.max)))
        return false;
    return (types >> type_of(value) & 1) && (!json_is_number(value) || schema_number_in_bounds(set, value));
}

static bool emit_listed(schema_writer *w, const schema_set *set, unsigned types) {
    for (int i = 0; i < set->count; i++) {
        json_t *only = json_object_get(set->parts[i], "const"),
               *list = json_object_get(set->parts[i], "enum");
        if (!only && !json_is_array(list))
            continue;
        schema_emit(w, "[]");
        for (size_t v = 0; v < (only ? 1 : json_array_size(list)) && schema_ok(w); v++) {
            json_t *value = only ? only : json_array_get(list, v);
            if (value_fits(w, set, types, only ? NULL : list, value)) {
                schema_emit(w, " | ");
                schema_emit_value(w, value);
            }
        }
        return true;
    }
    return false;
}

static void emit_type(schema_writer *w, const schema_set *set, size_t rule, value_type type) {
    if (type == T_OBJECT) {
        schema_emit_object(w, set, rule);
    } else if (type == T_ARRAY) {
        schema_emit_array(w, set, rule);
    } else if (type == T_STRING) {
        schema_emit_string(w, set);
    } else if (type == T_INTEGER || type == T_NUMBER) {
        schema_emit_number(w, set, type == T_INTEGER);
    } else {
        schema_emit_value(w, type == T_NULL ? json_null() : json_true());
        if (type == T_BOOLEAN) {
            schema_emit(w, " | ");
            schema_emit_value(w, json_false());
        }
    }
}

static void emit_rule(schema_writer *w, size_t rule) {
    const schema_set set = w->sets[rule];
    for (int i = 0; i < set.count; i++) {
        for (size_t k = 0; k < COUNT_OF(UNENFORCED); k++) {
            const json_t *value = json_object_get(set.parts[i], UNENFORCED[k]);
            if (value && !json_is_false(value))
                schema_warn(w, UNENFORCED[k]);
        }
    }
    schema_emit(w, "\n@%zu ::= ", rule);
    unsigned types = allowed_types(w, &set);
    if (emit_branches(w, set) || emit_listed(w, &set, types))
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

wyrm_status schema_write(schema_writer *w, const char *name, json_t *root, json_t *schema, wyrm_error *err) {
    w->root = root;
    w->first_set = w->n_sets;
    w->first_byte = w->out.len;
    w->steps = 0;
    w->status = WYRM_OK;
    w->err = err;
    if (json_array_append(w->held, root) != 0 || json_array_append(w->held, schema) != 0)
        return FAIL_MEMORY(err);
    schema_set whole = {0};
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
    w->steps += w->out.len - w->first_byte;
    strbuf_truncate(&w->out, w->first_byte);
    return w->status;
}

/* An escape is one character: a surrogate comes only in a pair, and never U+0000, which parsers refuse. */
void schema_writer_finish(schema_writer *w) {
    schema_emit(w, "@space ::= (\" \" | \"\\n\" [ \\t]{0,40})?\n@hex ::= [0-9a-fA-F]\n");
    schema_emit(w, "@char ::= %s\n", w->options.quote ? "." : "[^\"\\\\\\x00-\\x1F] | \"\\\\\" @escape");
    schema_emit(w, "@escape ::= [\"\\\\/bfnrt] | \"u\" ([1-9a-cA-CefEF] @hex{3} | [dD] [0-7] @hex{2}"
                   " | \"0\" ([1-9a-fA-F] @hex{2} | \"0\" ([1-9a-fA-F] @hex | \"0\" [1-9a-fA-F]))"
                   " | [dD] [89abAB] @hex{2} \"\\\\u\" [dD] [c-fC-F] @hex{2})\n");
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
    w->held = json_array();
    return w->numbers && w->warned && w->held ? WYRM_OK : FAIL_MEMORY(err);
}

void schema_writer_free(schema_writer *w) {
    strbuf_free(&w->out);
    free(w->sets);
    json_decref(w->numbers);
    json_decref(w->warned);
    json_decref(w->held);
}

static wyrm_status load_schema(const char *text, json_t **root, wyrm_error *err) {
    json_error_t problem;
    TRY(json_decode(str_of(text), JSON_DECODE_ANY, root, &problem, err));
    /* Schemas of unsigned 64-bit fields have bounds that no signed integer holds. */
    if (!*root && json_error_code(&problem) == json_error_numeric_overflow)
        TRY(json_decode(str_of(text), JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, root, &problem, err));
    if (!*root)
        return FAIL(err, WYRM_ERR_ARGUMENT, "the JSON schema is not JSON: %s; correct line %d", problem.text,
                    problem.line);
    return WYRM_OK;
}

static wyrm_status convert(schema_writer *w, json_t *root, wyrm_error *err) {
    w->root = root;
    json_t *schema = w->options.pointer ? resolve(w, w->options.pointer) : root;
    TRY(w->status);
    TRY(schema_write(w, w->options.name, root, schema, err));
    schema_writer_finish(w);
    return w->out.failed ? FAIL_MEMORY(err) : WYRM_OK;
}

wyrm_status wyrm_schema_to_gbnf(const char *schema, const wyrm_schema_options *options, char **gbnf,
                                wyrm_error *err) {
    schema_writer w;
    json_t *root = NULL;
    wyrm_status status = schema_writer_init(&w, options, err);
    if (status == WYRM_OK)
        status = load_schema(schema, &root, err);
    if (status == WYRM_OK)
        status = convert(&w, root, err);
    *gbnf = status == WYRM_OK ? w.out.data : NULL;
    if (*gbnf)
        w.out = (strbuf){0};
    schema_writer_free(&w);
    json_decref(root);
    return status;
}
