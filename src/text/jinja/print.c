#include "text/jinja/print.h"

#include "base/util.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* The fewest digits that read back as `x`, with an exponent below 1e-4 and from 1e16 on. */
static void print_float(jinja *j, jbuffer *out, double x) {
    if (!isfinite(x)) {
        jbuffer_puts(j, out, isnan(x) ? "nan" : x < 0 ? "-inf" : "inf");
        return;
    }
    char text[48];
    int decimals = -1;
    do {
        jinja_spend(j, 20);
        snprintf(text, sizeof text, "%.*e", ++decimals, x);
    } while (decimals < 16 && strtod(text, NULL) != x);
    const int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent >= -4 && exponent < 16)
        snprintf(text, sizeof text, "%.*f", MAX(decimals - exponent, 1), x);
    jbuffer_puts(j, out, text);
}

static void print_integer(jinja *j, jbuffer *out, int64_t number) {
    char text[24];
    jinja_spend(j, 4);
    snprintf(text, sizeof text, "%" PRId64, number);
    jbuffer_puts(j, out, text);
}

enum { ESCAPE_BYTES = 16 };

/* How a character is written between quotes; false if it stands for itself. */
static bool escape(uint32_t code, char quote, const jjson_style *json, char *escaped) {
    static const char plain[] = "\\\n\r\t\b\f", letters[] = "\\nrtbf";
    const char *named = code < 0x80 ? memchr(plain, (int)code, json ? 6 : 4) : NULL;
    if (named || code == (uint8_t)quote)
        snprintf(escaped, ESCAPE_BYTES, "\\%c", named ? letters[named - plain] : quote);
    else if (json ? code >= ' ' && (code < 0x7F || !json->ascii) : jclass_holds(JCLASS_PRINTABLE, code))
        return false;
    else if (json && code > 0xFFFF)
        snprintf(escaped, ESCAPE_BYTES, "\\u%04x\\u%04x", (0xD7C0 + (code >> 10)) & 0xFFFF,
                 0xDC00 + (code & 0x3FF));
    else if (!json && code <= 0xFF)
        snprintf(escaped, ESCAPE_BYTES, "\\x%02x", code);
    else
        snprintf(escaped, ESCAPE_BYTES, code > 0xFFFF ? "\\U%08x" : "\\u%04x", code);
    return true;
}

/* As JSON, or as repr if `json` is NULL. */
static void print_quoted(jinja *j, jbuffer *out, const jtext *text, const jjson_style *json) {
    const bool doubled = json || (memchr(text->ptr, '\'', text->len) && !memchr(text->ptr, '"', text->len));
    const char *quote = doubled ? "\"" : "'";
    jbuffer_puts(j, out, quote);
    size_t done = 0;
    uint32_t code;
    for (size_t at = 0, next; at < text->len; at = next) {
        char escaped[ESCAPE_BYTES];
        next = jtext_next(text, at, &code);
        if (!escape(code, *quote, json, escaped))
            continue;
        jbuffer_append_part(j, out, text, done, at);
        jbuffer_put(j, out, escaped, strlen(escaped), jtext_marked(text, at));
        done = next;
    }
    jbuffer_append_part(j, out, text, done, text->len);
    jbuffer_puts(j, out, quote);
}

static void repr_list(jinja *j, jbuffer *out, const jlist *list, bool tuple) {
    jbuffer_puts(j, out, tuple ? "(" : "[");
    for (size_t i = 0; i < list->count; i++) {
        jbuffer_puts(j, out, i ? ", " : "");
        jprint_repr(j, out, jlist_at(list, i));
    }
    jbuffer_puts(j, out, !tuple ? "]" : list->count == 1 ? ",)" : ")");
}

static void repr_dict(jinja *j, jbuffer *out, const jdict *dict, bool namespace) {
    jbuffer_puts(j, out, namespace ? "<Namespace {" : "{");
    for (size_t i = 0; i < dict->count; i++) {
        jbuffer_puts(j, out, i ? ", " : "");
        jprint_repr(j, out, dict->entries[i].key);
        jbuffer_puts(j, out, ": ");
        jprint_repr(j, out, dict->entries[i].value);
    }
    jbuffer_puts(j, out, namespace ? "}>" : "}");
}

void jprint_repr(jinja *j, jbuffer *out, jvalue v) {
    jinja_enter(j);
    if (jvalue_is_absent(v)) {
        jbuffer_puts(j, out, v.type == J_NONE ? "None" : "Undefined");
    } else if (v.type == J_BOOL) {
        jbuffer_puts(j, out, v.integer ? "True" : "False");
    } else if (v.type == J_INT) {
        print_integer(j, out, v.integer);
    } else if (v.type == J_FLOAT) {
        print_float(j, out, v.real);
    } else if (v.type == J_STRING) {
        print_quoted(j, out, v.text, NULL);
    } else if (jvalue_has_list(v)) {
        repr_list(j, out, v.list, v.type == J_TUPLE);
    } else if (v.type == J_DICT || v.type == J_NAMESPACE) {
        repr_dict(j, out, v.dict, v.type == J_NAMESPACE);
    } else {
        jbuffer_puts(j, out, "<");
        jbuffer_puts(j, out, jvalue_type_name(v));
        jbuffer_puts(j, out, ">");
    }
    jinja_leave(j);
}

void jprint_str(jinja *j, jbuffer *out, jvalue v) {
    if (v.type == J_STRING)
        jbuffer_append(j, out, v.text);
    else if (v.type != J_UNDEFINED)
        jprint_repr(j, out, v);
}

const jtext *jvalue_str(jinja *j, jvalue v) {
    if (v.type == J_STRING)
        return v.text;
    jbuffer out = {0};
    jprint_str(j, &out, v);
    return jbuffer_finish(j, &out);
}

static void json_scalar(jinja *j, jbuffer *out, jvalue v) {
    if (v.type == J_NONE || v.type == J_BOOL)
        jbuffer_puts(j, out, v.type == J_NONE ? "null" : v.integer ? "true" : "false");
    else if (v.type == J_FLOAT && !isfinite(v.real))
        jbuffer_puts(j, out, isnan(v.real) ? "NaN" : v.real < 0 ? "-Infinity" : "Infinity");
    else if (jvalue_is_number(v))
        jprint_repr(j, out, v);
    else
        jvalue_reject(j, v, "a value that JSON can hold");
}

static void json_line(jinja *j, jbuffer *out, const jjson_style *style, int level) {
    if (!style->indent)
        return;
    jbuffer_puts(j, out, "\n");
    jbuffer_fill(j, out, jtext_view(style->indent), level);
}

static void json_key(jinja *j, jbuffer *out, jvalue key, const jjson_style *style) {
    if (key.type == J_STRING) {
        print_quoted(j, out, key.text, style);
    } else {
        jbuffer_puts(j, out, "\"");
        json_scalar(j, out, key);
        jbuffer_puts(j, out, "\"");
    }
    jbuffer_append(j, out, style->colon ? style->colon : &(const jtext){.ptr = ": ", .len = 2});
}

static void json_value(jinja *j, jbuffer *out, jvalue v, const jjson_style *style, int level) {
    const bool object = v.type == J_DICT;
    if (!object && v.type != J_LIST && v.type != J_TUPLE) {
        if (v.type == J_STRING)
            print_quoted(j, out, v.text, style);
        else
            json_scalar(j, out, v);
        return;
    }
    jinja_enter(j);
    jlist items = jvalue_items(j, v);
    if (object && style->sort_keys)
        items = jlist_sorted(j, items, items, false);
    jbuffer_puts(j, out, object ? "{" : "[");
    for (size_t i = 0; i < items.count; i++) {
        if (i && style->comma)
            jbuffer_append(j, out, style->comma);
        else if (i)
            jbuffer_puts(j, out, style->indent ? "," : ", ");
        json_line(j, out, style, level + 1);
        jvalue item = jlist_at(&items, i);
        if (object) {
            json_key(j, out, item, style);
            const jentry *entry = jdict_find(j, v.dict, item); /* NaN, as a key, is never found */
            item = entry ? entry->value : JUNDEFINED;
        }
        json_value(j, out, item, style, level + 1);
    }
    if (items.count)
        json_line(j, out, style, level);
    jbuffer_puts(j, out, object ? "}" : "]");
    jinja_leave(j);
}

void jprint_json(jinja *j, jbuffer *out, jvalue v, const jjson_style *style) {
    json_value(j, out, v, style, 0);
}
