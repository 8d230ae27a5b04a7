#include "text/jinja/value.h"

#include "base/util.h"

jvalue jvalue_literal(jinja *j, const char *literal) {
    return JSTRING(jtext_borrow(j, str_of(literal), false));
}

const char *jvalue_type_name(jvalue v) {
    static const char *const names[] = {"undefined", "none",  "bool",  "int",     "float",     "string",
                                        "list",      "tuple", "range", "view",    "generator", "dict",
                                        "namespace", "loop",  "macro", "function"};
    return names[v.type];
}

bool jvalue_truth(jvalue v) {
    if (jvalue_is_number(v))
        return v.type == J_FLOAT ? v.real != 0 : v.integer != 0;
    if (v.type == J_STRING)
        return v.text->len > 0;
    if (v.type == J_DICT)
        return v.dict->count > 0;
    if (jvalue_has_list(v) && v.type != J_GENERATOR)
        return v.list->count > 0;
    return !jvalue_is_absent(v);
}

void jvalue_reject(jinja *j, jvalue v, const char *wanted) {
    if (v.type == J_UNDEFINED && v.text)
        JINJA_FAIL(j, "'%.*s' is undefined", STR_ARG(*v.text));
    JINJA_FAIL(j, "expected %s, not %s", wanted, jvalue_type_name(v));
}

int64_t jvalue_integer(jinja *j, jvalue v) {
    if (!jvalue_is_integer(v))
        jvalue_reject(j, v, "an integer");
    return v.integer;
}

double jvalue_real(jinja *j, jvalue v) {
    if (!jvalue_is_number(v))
        jvalue_reject(j, v, "a number");
    return v.type == J_FLOAT ? v.real : (double)v.integer;
}

const jtext *jvalue_text(jinja *j, jvalue v) {
    if (v.type != J_STRING)
        jvalue_reject(j, v, "a string");
    return v.text;
}

size_t jvalue_length(jinja *j, jvalue v) {
    if (v.type == J_STRING)
        return jtext_count(j, v.text);
    return v.type == J_DICT ? v.dict->count : jvalue_items(j, v).count;
}

jlist jvalue_items(jinja *j, jvalue v) {
    jlist items = {0};
    if (jvalue_has_list(v))
        return *v.list;
    if (v.type == J_DICT) {
        for (size_t i = 0; i < v.dict->count; i++)
            jlist_push(j, &items, v.dict->entries[i].key);
    } else if (v.type == J_STRING) {
        uint32_t code;
        for (size_t at = 0, next; at < v.text->len; at = next) {
            next = jtext_next(v.text, at, &code);
            jlist_push(j, &items, JSTRING(jtext_part(j, v.text, at, next)));
        }
    } else if (v.type != J_UNDEFINED) {
        jvalue_reject(j, v, "a list, dict or string");
    }
    return items;
}

/* The index of the first difference, or the shorter length. */
static size_t lists_agree(jinja *j, const jlist *a, const jlist *b) {
    size_t i = 0;
    jinja_enter(j);
    while (i < MIN(a->count, b->count) && jvalue_equal(j, jlist_at(a, i), jlist_at(b, i)))
        i++;
    jinja_leave(j);
    return i;
}

static bool dicts_equal(jinja *j, const jdict *a, const jdict *b) {
    bool equal = a->count == b->count;
    jinja_enter(j);
    for (size_t i = 0; equal && a != b && i < a->count; i++) {
        const jentry *other = jdict_find(j, b, a->entries[i].key);
        equal = other && jvalue_equal(j, a->entries[i].value, other->value);
    }
    jinja_leave(j);
    return equal;
}

bool jvalue_equal(jinja *j, jvalue a, jvalue b) {
    const bool same_length = a.type == J_STRING && b.type == J_STRING && a.text->len == b.text->len;
    jinja_spend_bytes(j, same_length ? a.text->len / 8 : 0);
    if (jvalue_is_integer(a) && jvalue_is_integer(b))
        return a.integer == b.integer;
    if (jvalue_is_number(a) && jvalue_is_number(b))
        return jvalue_real(j, a) == jvalue_real(j, b);
    if (a.type != b.type)
        return false;
    if (a.type == J_STRING)
        return str_equal(jtext_view(a.text), jtext_view(b.text));
    if (jvalue_has_list(a))
        return a.list->count == b.list->count && lists_agree(j, a.list, b.list) == a.list->count;
    if (a.type == J_DICT)
        return dicts_equal(j, a.dict, b.dict);
    return jvalue_is_absent(a) || a.dict == b.dict;
}

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

int jvalue_compare(jinja *j, jvalue a, jvalue b) {
    jinja_spend(j, 1);
    if (jvalue_is_integer(a) && jvalue_is_integer(b))
        return ORDER(a.integer, b.integer);
    if (jvalue_is_number(a))
        return ORDER(jvalue_real(j, a), jvalue_real(j, b));
    if (a.type == J_STRING) {
        jinja_spend_bytes(j, MIN(a.text->len, jvalue_text(j, b)->len) / 8);
        return str_compare(jtext_view(a.text), jtext_view(b.text));
    }
    if (a.type != J_LIST && a.type != J_TUPLE)
        jvalue_reject(j, a, "a value that can be ordered");
    if (b.type != a.type)
        jvalue_reject(j, b, "a value of the same type");
    const size_t at = lists_agree(j, a.list, b.list);
    if (at == MIN(a.list->count, b.list->count))
        return ORDER(a.list->count, b.list->count);
    jinja_enter(j);
    const int order = jvalue_compare(j, jlist_at(a.list, at), jlist_at(b.list, at));
    jinja_leave(j);
    return order;
}

bool jvalue_contains(jinja *j, jvalue container, jvalue item) {
    if (container.type == J_DICT)
        return jdict_find(j, container.dict, item) != NULL;
    if (container.type == J_STRING) {
        const str needle = jtext_view(jvalue_text(j, item));
        return jtext_find(j, container.text, needle, 0, container.text->len) != JTEXT_NOT_FOUND;
    }
    const jlist items = jvalue_items(j, container);
    for (size_t i = 0; i < items.count; i++)
        if (jvalue_equal(j, jlist_at(&items, i), item))
            return true;
    return false;
}
