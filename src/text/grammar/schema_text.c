/* JSON schema to GBNF: writing names, counts and fixed values. */
#include "base/json.h"
#include "base/util.h"
#include "text/grammar/schema.h"

#include <ctype.h>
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
        else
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

void schema_emit_quote(schema_writer *w, const spelling *s) {
    schema_emit(w, " %s ", s->quote ? s->quote : "");
}

bool spelling_bars(const spelling *s, uint32_t code) {
    return s->barred && code < 0x80 && (code < ' ' || strchr(s->barred, (int)code));
}

void schema_emit_barred(schema_writer *w, const spelling *s) {
    schema_emit(w, "%s", s->barred ? "\\x00-\\x1F" : "");
    for (const char *at = s->barred; at && *at; at++)
        schema_emit(w, "\\x%02X", *at);
}

void schema_emit_any_text(schema_writer *w, const spelling *s) {
    if (s->text || s->character) {
        schema_emit(w, s->text ? " %s" : " %s*", s->text ? s->text : s->character);
        return;
    }
    schema_emit(w, " [^");
    schema_emit_barred(w, s);
    schema_emit(w, "]*");
}

static void emit_spelled(schema_writer *w, const spelling *s, str text) {
    static const char CONTROLS[] = "\b\f\n\r\t", LETTERS[] = "bfnrt";
    strbuf escaped = {0};
    for (size_t i = 0; i < text.len && s->escapes; i++) {
        const uint8_t c = (uint8_t)text.ptr[i];
        const char *control = c ? strchr(CONTROLS, c) : NULL;
        if (!spelling_bars(s, c))
            strbuf_putc(&escaped, (char)c);
        else if (control || c >= ' ')
            strbuf_printf(&escaped, "\\%c", control ? LETTERS[control - CONTROLS] : c);
        else
            strbuf_printf(&escaped, "\\u%04x", c);
    }
    w->out.failed |= escaped.failed;
    schema_emit(w, " |");
    schema_emit_quote(w, s);
    emit_text(w, s->escapes ? strbuf_view(&escaped) : text);
    schema_emit_quote(w, s);
    strbuf_free(&escaped);
}

void schema_emit_key(schema_writer *w, const spelling *spellings, int count, const char *key) {
    schema_emit(w, "([]");
    for (const spelling *s = spellings; s < spellings + count; s++) {
        /* A key that would be read back wrongly without quotes gets them, if there are any. */
        bool readable = *key && !(s->first && strchr(s->first, *key));
        for (const char *colon = strchr(key, ':'); colon; colon = strchr(colon + 1, ':'))
            readable &= colon[1] == '/' || isalpha((uint8_t)colon[1]);
        if (s->quote || readable || count == 1)
            emit_spelled(w, s, str_of(key));
    }
    schema_emit(w, ")");
}

/* A real number takes the fewest digits that read back the same, and needs no point if it is whole. */
static void emit_number(schema_writer *w, const json_t *value) {
    const double real = json_real_value(value);
    int digits = 15;
    for (char shown[32]; json_is_real(value) && digits < 17; digits++) {
        snprintf(shown, sizeof shown, "%.*g", digits, real);
        if (strtod(shown, NULL) == real)
            break;
    }
    char *text = json_encode(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(digits));
    if (!text)
        schema_fail_memory(w);
    schema_emit(w, "(\"%s\"", text ? text : "");
    if (json_is_real(value) && real == floor(real) && fabs(real) < 0x1p53)
        schema_emit(w, " | \"%.0f\"", real);
    schema_emit(w, ")");
    free(text);
}

static void emit_string(schema_writer *w, str text, schema_place place) {
    if (place == PLACE_TAGGED) {
        emit_text(w, text);
        return;
    }
    schema_emit(w, "([]");
    for (int i = 0; i < w->n_strings; i++)
        emit_spelled(w, &w->strings[i], text);
    schema_emit(w, ")");
}

void schema_emit_value(schema_writer *w, json_t *value, schema_place place) {
    size_t index;
    const char *key;
    json_t *item;
    if (json_is_object(value)) {
        schema_emit(w, "\"{\" ~ &(");
        json_object_foreach(value, key, item) {
            schema_emit(w, " (");
            schema_emit_key(w, w->keys, w->n_keys, key);
            schema_emit(w, " \":\" ~ ");
            schema_emit_value(w, item, PLACE_VALUE);
            schema_emit(w, ")");
        }
        schema_emit(w, ") %% @comma ~ \"}\"");
    } else if (json_is_array(value)) {
        schema_emit(w, "\"[\" ~ ");
        json_array_foreach(value, index, item) {
            schema_emit(w, "%s", index ? " @comma " : "");
            schema_emit_value(w, item, PLACE_VALUE);
        }
        schema_emit(w, "%s \"]\"", index ? " ~" : "");
    } else if (json_is_string(value)) {
        emit_string(w, json_str(value), place);
    } else if (json_is_number(value)) {
        emit_number(w, value);
    } else {
        static const char *const WORDS[][2] = {{"null", "None"}, {"true", "True"}, {"false", "False"}};
        const char *const *word = WORDS[json_is_null(value) ? 0 : json_is_true(value) ? 1 : 2];
        schema_emit(w, "(\"%s\" | \"%s\")", word[0], word[w->options.python]);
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
