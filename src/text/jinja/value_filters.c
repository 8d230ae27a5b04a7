/* Filters for strings, numbers and any value. */
#include "text/jinja/builtins.h"

#include "base/util.h"
#include "text/jinja/json.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static const jtext *input_text(const jcall *c) {
    return jvalue_str(c->j, c->self);
}

/* A string that is markup if the input was. */
static jvalue like_input(const jcall *c, const jtext *text) {
    return (jvalue){.type = J_STRING, .markup = c->self.markup, .text = text};
}

static jvalue filter_default(const jcall *c) {
    const bool lacking =
        c->self.type == J_UNDEFINED || (jcall_flag(c, 1, "boolean") && !jvalue_truth(c->self));
    return lacking ? jcall_get(c, 0, "default_value", jvalue_literal(c->j, "")) : c->self;
}

static jvalue filter_string(const jcall *c) {
    return like_input(c, input_text(c));
}

enum { ESCAPE_NEVER, ESCAPE_ONCE, ESCAPE_ALWAYS };

static jvalue filter_markup(const jcall *c) {
    const bool escapes = c->builtin->variant > (c->self.markup ? ESCAPE_ONCE : ESCAPE_NEVER);
    const jtext *text = escapes ? jtext_escape_html(c->j, input_text(c)) : input_text(c);
    return (jvalue){.type = J_STRING, .markup = true, .text = text};
}

static jvalue filter_trim(const jcall *c) {
    return like_input(c, jtext_strip(c->j, input_text(c), jcall_text(c, 0, "chars"), JSIDE_BOTH));
}

static jvalue filter_recase(const jcall *c) {
    return like_input(c, jtext_recase(c->j, input_text(c), (jcase)c->builtin->variant));
}

static jvalue filter_replace(const jcall *c) {
    const jtext *from = jvalue_str(c->j, jcall_need(c, 0, "old")),
                *to = jvalue_str(c->j, jcall_need(c, 1, "new"));
    return JSTRING(jtext_replace(c->j, input_text(c), from, to, jcall_integer(c, 2, "count", -1)));
}

static jvalue filter_center(const jcall *c) {
    return JSTRING(jtext_pad(c->j, input_text(c), jcall_integer(c, 0, "width", 80), str_of(" "), JSIDE_BOTH));
}

static jvalue filter_format(const jcall *c) {
    const jvalue values =
        c->named.count ? jdict_copy(c->j, &c->named) : jlist_wrap(c->j, J_TUPLE, c->positional);
    return JSTRING(jformat_percent(c->j, input_text(c), values));
}

/* One level of indentation, given as its text or as a number of spaces. */
static const jtext *indentation(jinja *j, jvalue width) {
    if (width.type == J_STRING)
        return width.text;
    return jtext_pad(j, jvalue_literal(j, "").text, jvalue_integer(j, width), str_of(" "), JSIDE_LEFT);
}

static jvalue filter_indent(const jcall *c) {
    jinja *j = c->j;
    const jtext *indent = indentation(j, jcall_get(c, 0, "width", JINT(4)));
    const bool first = jcall_flag(c, 1, "first"), blank = jcall_flag(c, 2, "blank");
    const jtext *ended = jtext_concat(j, jvalue_text(j, c->self), jvalue_literal(j, "\n").text);
    const jlist lines = jstring_lines(j, ended, false);
    jbuffer out = {0};
    for (size_t i = 0; i < lines.count; i++) {
        const jtext *line = jlist_at(&lines, i).text;
        jbuffer_puts(j, &out, i ? "\n" : "");
        if (i ? blank || line->len : first)
            jbuffer_append(j, &out, indent);
        jbuffer_append(j, &out, line);
    }
    return like_input(c, jbuffer_finish(j, &out));
}

static jvalue filter_truncate(const jcall *c) {
    jinja *j = c->j;
    const jtext *text = input_text(c),
                *end = jvalue_text(j, jcall_get(c, 2, "end", jvalue_literal(j, "...")));
    const int64_t length = jcall_integer(c, 0, "length", 255), end_length = (int64_t)jtext_count(j, end);
    if (length < end_length)
        JINJA_FAIL(j, "truncate's length is less than that of its ending");
    if ((int64_t)jtext_count(j, text) - length <= MAX(jcall_integer(c, 3, "leeway", 5), 0))
        return JSTRING(text);
    const size_t cut = jtext_offset(j, text, (size_t)(length - end_length));
    const size_t space = jcall_flag(c, 1, "killwords") ? cut : jtext_find_last(j, text, str_of(" "), 0, cut);
    return JSTRING(jtext_concat(j, jtext_part(j, text, 0, MIN(space, cut)), end));
}

static jvalue filter_wordcount(const jcall *c) {
    const jtext *text = input_text(c);
    int64_t count = 0;
    bool in_word = false;
    uint32_t code;
    jinja_spend(c->j, text->len);
    for (size_t at = 0; at < text->len;) {
        at = jtext_next(text, at, &code);
        const bool letter = code == '_' || jclass_holds(JCLASS_ALNUM, code);
        count += letter && !in_word;
        in_word = letter;
    }
    return JINT(count);
}

/* Hugging Face's, which is json.dumps with ensure_ascii off. */
static jvalue filter_tojson(const jcall *c) {
    const jvalue indent = jcall_get(c, 1, "indent", JNONE), separators = jcall_get(c, 2, "separators", JNONE);
    jjson_style style = {.ascii = jcall_flag(c, 0, "ensure_ascii"),
                         .sort_keys = jcall_flag(c, 3, "sort_keys")};
    if (indent.type != J_NONE)
        style.indent = indentation(c->j, indent);
    if (separators.type != J_NONE) {
        style.comma = jvalue_text(c->j, joperator_item(c->j, separators, JINT(0)));
        style.colon = jvalue_text(c->j, joperator_item(c->j, separators, JINT(1)));
    }
    jbuffer out = {0};
    jprint_json(c->j, &out, c->self, &style);
    return JSTRING(jbuffer_finish(c->j, &out));
}

/* Not Jinja's own, but templates written for other engines use it. */
static jvalue filter_from_json(const jcall *c) {
    const jvalue value = jjson_read(c->j, jtext_view(jvalue_text(c->j, c->self)));
    if (value.type == J_UNDEFINED)
        JINJA_FAIL(c->j, "'%s' was given text that is not JSON", c->builtin->name);
    return value;
}

/* The number that the input is or spells: an integer in `base` (unless that is 0), else a float, else none.
 */
static jvalue input_number(const jcall *c, int base) {
    if (c->self.type == J_UNDEFINED)
        jvalue_reject(c->j, c->self, "a number");
    if (c->self.type != J_STRING)
        return jvalue_is_number(c->self) ? c->self : JNONE;
    const jtext *text = jtext_strip(c->j, c->self.text, NULL, JSIDE_BOTH);
    char *digits = jinja_alloc(c->j, text->len + 1, 1), *last = digits, *end;
    for (size_t i = 0; i < text->len; i++)
        if (text->ptr[i] != '_' || i == 0 || i + 1 == text->len)
            *last++ = text->ptr[i];
    errno = 0;
    const int64_t integer = strtoll(digits, &end, base);
    if (base && end == last && end > digits && !errno)
        return JINT(integer);
    const double real = strtod(digits, &end);
    return end == last && end > digits && !strpbrk(digits, "xX") ? JFLOAT(real) : JNONE;
}

static jvalue filter_int(const jcall *c) {
    const int64_t base = jcall_integer(c, 1, "base", 10);
    const jvalue number = input_number(c, base >= 2 && base <= 36 ? (int)base : 10);
    if (number.type == J_NONE || (number.type == J_FLOAT && !isfinite(number.real)))
        return jcall_get(c, 0, "default", JINT(0));
    return number.type == J_FLOAT ? joperator_truncate(c->j, number.real) : JINT(number.integer);
}

static jvalue filter_float(const jcall *c) {
    const jvalue number = input_number(c, 0);
    return number.type == J_NONE ? jcall_get(c, 0, "default", JFLOAT(0)) : JFLOAT(jvalue_real(c->j, number));
}

static jvalue filter_abs(const jcall *c) {
    const jvalue negated = joperator_negate(c->j, c->self);
    return signbit(jvalue_real(c->j, c->self)) ? negated : joperator_negate(c->j, negated);
}

static jvalue filter_round(const jcall *c) {
    const int64_t asked = jcall_integer(c, 0, "precision", 0);
    const int places = (int)MAX(MIN(asked, 100), -100);
    const jvalue method = jcall_get(c, 1, "method", JNONE);
    const double x = jvalue_real(c->j, c->self), scale = pow(10, places), unit = pow(10, -places);
    if (jvalue_is_text(method, "ceil") || jvalue_is_text(method, "floor"))
        return JFLOAT((jvalue_is_text(method, "ceil") ? ceil(x * scale) : floor(x * scale)) / scale + 0.0);
    if (c->self.type != J_FLOAT)
        return places < 0 ? joperator_truncate(c->j, nearbyint(x / unit) * unit) : JINT(c->self.integer);
    if (places < 0)
        return JFLOAT(nearbyint(x / unit) * unit);
    char digits[512]; /* printf rounds the exact value, as Python does */
    jinja_spend(c->j, 50);
    snprintf(digits, sizeof digits, "%.*f", places, x);
    return JFLOAT(strtod(digits, NULL));
}

/* Unlike `a.name`, never an item of a dict. */
static jvalue filter_attr(const jcall *c) {
    const jvalue found = joperator_attribute(c->j, c->self, jvalue_text(c->j, jcall_need(c, 0, "name")));
    return c->self.type == J_DICT && found.type != J_FUNCTION ? JUNDEFINED : found;
}

const jbuiltin jvalue_filters[] = {
    {"default", filter_default, 0},
    {"d", filter_default, 0},
    {"string", filter_string, 0},
    {"safe", filter_markup, ESCAPE_NEVER},
    {"escape", filter_markup, ESCAPE_ONCE},
    {"e", filter_markup, ESCAPE_ONCE},
    {"forceescape", filter_markup, ESCAPE_ALWAYS},
    {"trim", filter_trim, 0},
    {"lower", filter_recase, JCASE_LOWER},
    {"upper", filter_recase, JCASE_UPPER},
    {"capitalize", filter_recase, JCASE_CAPITALIZE},
    {"title", filter_recase, JCASE_TITLE_FILTER},
    {"replace", filter_replace, 0},
    {"center", filter_center, 0},
    {"format", filter_format, 0},
    {"indent", filter_indent, 0},
    {"truncate", filter_truncate, 0},
    {"wordcount", filter_wordcount, 0},
    {"tojson", filter_tojson, 0},
    {"from_json", filter_from_json, 0},
    {"int", filter_int, 0},
    {"float", filter_float, 0},
    {"abs", filter_abs, 0},
    {"round", filter_round, 0},
    {"attr", filter_attr, 0},
    {0},
};
