/* JSON schema to GBNF: writing names, counts and fixed values. */
#include "base/json.h"
#include "base/util.h"
#include "text/grammar/schema.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_COUNT = 1000000000 };

void schema_emit(schema_writer *w, const char *format, ...) {
    char text[512];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    for (const char *at = text; *at; at++) {
        if (*at == '@')
            strbuf_printf(&w->out, "%s--", w->options.name);
        else if (*at != '~')
            strbuf_putc(&w->out, *at);
        else if (!w->options.quote)
            strbuf_printf(&w->out, "%s--space", w->options.name);
    }
}

/* The literal is cut after each opening bracket, so that it cannot spell a control token. */
static void emit_text(schema_writer *w, str text) {
    strbuf_putc(&w->out, '"');
    for (size_t i = 0; i < text.len; i++) {
        const uint8_t c = (uint8_t)text.ptr[i];
        if (c < ' ')
            strbuf_printf(&w->out, "\\x%02X", c);
        else if (c == '"' || c == '\\')
            strbuf_printf(&w->out, "\\%c", c);
        else
            strbuf_putc(&w->out, (char)c);
        if (c == '<' || c == '[')
            strbuf_puts(&w->out, "\" \"");
    }
    strbuf_putc(&w->out, '"');
}

void schema_emit_quote(schema_writer *w) {
    strbuf_printf(&w->out, " (%s) ", w->options.quote ? w->options.quote : "\"\\\"\"");
}

/* A real number takes the fewest digits that read back the same. */
static void emit_scalar(schema_writer *w, const json_t *value) {
    int digits = 15;
    for (char shown[32]; json_is_real(value) && digits < 17; digits++) {
        snprintf(shown, sizeof shown, "%.*g", digits, json_real_value(value));
        if (strtod(shown, NULL) == json_real_value(value))
            break;
    }
    char *text = json_encode(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(digits));
    if (text)
        emit_text(w, str_of(text));
    else
        schema_fail_memory(w);
    free(text);
}

void schema_emit_key(schema_writer *w, const char *key) {
    if (w->options.quote) {
        emit_text(w, str_of(key));
        return;
    }
    json_t *value = json_string(key);
    emit_scalar(w, value);
    json_decref(value);
}

void schema_emit_value(schema_writer *w, json_t *value) {
    size_t index = 0;
    const char *key;
    json_t *item;
    if (json_is_object(value)) {
        schema_emit(w, "\"{\" ~ ");
        json_object_foreach(value, key, item) {
            schema_emit(w, "%s", index++ ? " \",\" ~ " : "");
            schema_emit_key(w, key);
            schema_emit(w, " \":\" ~ ");
            schema_emit_value(w, item);
        }
        schema_emit(w, "%s \"}\"", index ? " ~" : "");
    } else if (json_is_array(value)) {
        schema_emit(w, "\"[\" ~ ");
        json_array_foreach(value, index, item) {
            schema_emit(w, "%s", index ? " \",\" ~ " : "");
            schema_emit_value(w, item);
        }
        schema_emit(w, "%s \"]\"", index ? " ~" : "");
    } else if (json_is_string(value) && w->options.quote) {
        schema_emit_quote(w);
        emit_text(w, (str){json_string_value(value), json_string_length(value)});
        schema_emit_quote(w);
    } else if (w->options.python && (json_is_boolean(value) || json_is_null(value))) {
        schema_emit(w, "(\"%s\" | ", json_is_null(value) ? "None" : json_is_true(value) ? "True" : "False");
        emit_scalar(w, value);
        schema_emit(w, ")");
    } else {
        emit_scalar(w, value);
    }
}

static long read_count(const json_t *value) {
    return (long)fmin(fmax(json_number_value(value), 0), MAX_COUNT);
}

schema_counts schema_read_counts(const schema_set *set, const char *min_keyword, const char *max_keyword) {
    schema_counts counts = {0, -1};
    for (int i = 0; i < set->count; i++) {
        const json_t *max = json_object_get(set->parts[i], max_keyword);
        counts.min = MAX(counts.min, read_count(json_object_get(set->parts[i], min_keyword)));
        if (json_is_number(max) && (counts.max < 0 || read_count(max) < counts.max))
            counts.max = read_count(max);
    }
    return counts;
}

void schema_emit_counts(schema_writer *w, schema_counts counts) {
    if (counts.max < 0)
        schema_emit(w, "{%ld,}", counts.min);
    else if (counts.min <= counts.max)
        schema_emit(w, "{%ld,%ld}", counts.min, counts.max);
    else
        schema_emit(w, " []");
}
