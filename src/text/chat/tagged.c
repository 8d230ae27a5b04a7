#include "text/chat/tagged.h"

void tagged_open(tagged_reader *t, json_t *schema, strbuf *json) {
    t->schema = schema;
    strbuf_truncate(&t->keys, 0);
    strbuf_putc(json, '{');
}

static argument_types types_of(const tagged_reader *t, str key, strbuf *json) {
    schema_checker checker = {.root = t->schema};
    const argument_types types = schema_argument_types(&checker, key);
    json->failed |= checker.out_of_memory;
    return types;
}

bool tagged_expects(const tagged_reader *t, str key, strbuf *json) {
    for (size_t at = 0; at < t->keys.len; at += strlen(t->keys.data + at) + 1)
        if (str_is(key, t->keys.data + at))
            return false;
    return types_of(t, key, json).named;
}

void tagged_key(tagged_reader *t, str key, strbuf *json) {
    t->types = types_of(t, key, json);
    strbuf_puts(json, t->keys.len ? ", \"" : "\"");
    literal_escape(json, key);
    strbuf_puts(json, t->types.types == TYPES_STRING ? "\": \"" : "\": ");
    strbuf_append(&t->keys, key.ptr, key.len);
    strbuf_putc(&t->keys, '\0');
    json->failed |= t->keys.failed;
    literal_restart(&t->literal);
    strbuf_truncate(&t->text, 0);
    strbuf_truncate(&t->spelled, 0);
    t->used = 0;
}

static void keep_text(tagged_reader *t, str text, bool whole, strbuf *json) {
    strbuf_append(&t->text, text.ptr, text.len);
    if (!t->text.failed)
        t->used += literal_read(&t->literal, (str){t->text.data + t->used, t->text.len - t->used}, whole,
                                &t->spelled);
    json->failed |= t->text.failed || t->spelled.failed;
}

void tagged_text(tagged_reader *t, str text, strbuf *json) {
    if (t->types.types == TYPES_STRING)
        literal_escape(json, text);
    else
        keep_text(t, text, false, json);
}

bool tagged_in_inner_string(const tagged_reader *t) {
    return !(t->types.types & TYPES_STRING) && t->literal.string_quote && t->literal.closers.len;
}

static json_t *decode(str text, strbuf *json) {
    json_t *value = NULL;
    json_error_t problem;
    bool rounded;
    json->failed |= schema_decode(text, &value, &rounded, &problem, NULL) != WYRM_OK;
    return value;
}

/* The JSON with a string for each doubt whose bit is set. */
static void write_reading(const tagged_reader *t, unsigned as_strings, str json, strbuf *reading) {
    size_t copied = 0;
    strbuf_truncate(reading, 0);
    for (int i = 0; i < t->n_doubts; i++) {
        if (!(as_strings >> i & 1))
            continue;
        const size_t string_start = i ? t->doubts[i - 1].string_end : 0;
        strbuf_append(reading, json.ptr + copied, t->doubts[i].start - copied);
        strbuf_append(reading, t->strings.data + string_start, t->doubts[i].string_end - string_start);
        copied = t->doubts[i].end;
    }
    strbuf_append(reading, json.ptr + copied, json.len - copied);
}

/* Takes the first reading that the schema accepts, if any does. */
static void settle(tagged_reader *t, bool finished, strbuf *json) {
    schema_checker checker = {.root = t->schema};
    strbuf reading = {0};
    bool fits = false;
    for (unsigned choice = 0; t->n_doubts && choice < 1U << t->n_doubts && !fits && !json->failed; choice++) {
        write_reading(t, choice, strbuf_view(json), &reading);
        strbuf_putc(&reading, '}');
        json_t *arguments = decode(strbuf_view(&reading), json);
        checker.unfinished = finished ? NULL : arguments;
        fits = arguments && schema_accepts(&checker, t->schema, arguments);
        json->failed |= reading.failed || checker.out_of_memory;
        json_decref(arguments);
    }
    if (fits) {
        strbuf_truncate(json, 0);
        strbuf_append(json, reading.data, reading.len - 1);
    }
    strbuf_free(&reading);
    strbuf_truncate(&t->strings, 0);
    t->n_doubts = 0;
}

static void write_string(strbuf *out, str text) {
    strbuf_putc(out, '"');
    literal_escape(out, text);
    strbuf_putc(out, '"');
}

void tagged_end_value(tagged_reader *t, strbuf *json) {
    const unsigned types = t->types.types;
    if (types == TYPES_STRING) {
        strbuf_putc(json, '"');
        return;
    }
    keep_text(t, str_of(""), true, json);
    const str text = strbuf_view(&t->text);
    const bool whole = t->used + strspn(text.ptr + t->used, " \t\r\n") == text.len;
    json_t *value = whole ? decode(strbuf_view(&t->spelled), json) : NULL;
    const bool is_spelled =
        value && (!(types & TYPES_STRING) || TYPES_OF(value) & types & ~(unsigned)TYPES_STRING);
    json_decref(value);
    if (!is_spelled) {
        write_string(json, text);
        return;
    }
    const size_t start = json->len;
    strbuf_append(json, t->spelled.data, t->spelled.len);
    if (!(types & TYPES_STRING) || t->n_doubts == MAX_DOUBTS)
        return;
    write_string(&t->strings, text);
    json->failed |= t->strings.failed;
    t->doubts[t->n_doubts++] = (doubt){start, json->len, t->strings.len};
    if (!t->types.conditional)
        settle(t, false, json);
}

void tagged_close(tagged_reader *t, strbuf *json) {
    settle(t, true, json);
    strbuf_putc(json, '}');
}

void tagged_free(tagged_reader *t) {
    strbuf_free(&t->keys);
    strbuf_free(&t->strings);
    strbuf_free(&t->literal.closers);
    strbuf_free(&t->text);
    strbuf_free(&t->spelled);
}
