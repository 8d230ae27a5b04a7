/* Python's two ways to format a string: the % operator and str.format. */
#include "text/jinja/print.h"

#include "base/util.h"
#include "text/jinja/operators.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { MAX_PRECISION = 100, NUMBER_BYTES = 512 };

typedef struct field_spec {
    str fill;
    char align; /* '<', '>', '^', '=' (after the sign), or 0 */
    char sign;  /* written before a number that is not negative, or 0 */
    char group; /* between thousands, or 0 */
    char type;
    int64_t width, precision; /* -1 if not given */
} field_spec;

typedef struct format_reader {
    jinja *j;
    const jtext *format;
    size_t at;
} format_reader;

static bool sees(const format_reader *r, const char *choices) {
    return r->at < r->format->len && r->format->ptr[r->at] && strchr(choices, r->format->ptr[r->at]);
}

/* Takes the next byte if it is one of `choices`; else gives 0. */
static char take(format_reader *r, const char *choices) {
    jinja_spend(r->j, 1);
    return sees(r, choices) ? r->format->ptr[r->at++] : '\0';
}

static int64_t take_number(format_reader *r) {
    int64_t number = -1;
    for (char digit; (digit = take(r, "0123456789"));)
        number = MIN(MAX(number, 0) * 10 + (digit - '0'), INT32_MAX);
    return number;
}

static const jtext *take_until(format_reader *r, const char *stops) {
    const size_t start = r->at;
    while (r->at < r->format->len && !sees(r, stops))
        r->at++;
    jinja_spend_bytes(r->j, r->at - start);
    return jtext_part(r->j, r->format, start, r->at);
}

static void write_magnitude(jinja *j, char *digits, jvalue v, const field_spec *spec) {
    const int precision = spec->precision < 0 ? 6 : (int)MIN(spec->precision, MAX_PRECISION);
    const char type = spec->type ? spec->type : v.type != J_FLOAT ? 'd' : spec->precision < 0 ? 's' : 'g';
    if (strchr("dxXo", type)) {
        const int64_t number = jvalue_integer(j, v);
        const uint64_t size = number < 0 ? -(uint64_t)number : (uint64_t)number;
        const char format[] = {'%', 'l', 'l', type == 'd' ? 'u' : type, '\0'};
        snprintf(digits, NUMBER_BYTES, format, (unsigned long long)size);
    } else if (type == '%') {
        snprintf(digits, NUMBER_BYTES, "%.*f%%", precision, fabs(jvalue_real(j, v)) * 100);
    } else if (type == 's') {
        snprintf(digits, NUMBER_BYTES, "%.*s", STR_ARG(*jvalue_str(j, JFLOAT(fabs(jvalue_real(j, v))))));
    } else {
        const char format[] = {'%', '.', '*', type, '\0'};
        snprintf(digits, NUMBER_BYTES, format, precision, fabs(jvalue_real(j, v)));
    }
}

static const jtext *number_text(jinja *j, jvalue v, const field_spec *spec) {
    char digits[NUMBER_BYTES];
    jinja_spend(j, 50);
    write_magnitude(j, digits, v, spec);
    const char sign = signbit(jvalue_real(j, v)) ? '-' : spec->sign;
    const size_t whole = spec->group ? strspn(digits, "0123456789") : 0, len = strlen(digits);
    jbuffer out = {0};
    jbuffer_put(j, &out, &sign, sign ? 1 : 0, false);
    if (spec->align == '=')
        jbuffer_fill(j, &out, spec->fill, spec->width - (int64_t)(out.len + len));
    for (size_t i = 0; i < len; i++) {
        if (i && i < whole && (whole - i) % 3 == 0)
            jbuffer_put(j, &out, &spec->group, 1, false);
        jbuffer_put(j, &out, digits + i, 1, false);
    }
    return jbuffer_finish(j, &out);
}

static void write_field(jinja *j, jbuffer *out, jvalue v, const field_spec *spec) {
    const bool number = spec->type ? spec->type != 's' : v.type == J_INT || v.type == J_FLOAT;
    const jtext *text = number ? number_text(j, v, spec) : jvalue_str(j, v);
    if (!number && spec->precision >= 0)
        text = jtext_part(j, text, 0, jtext_offset(j, text, (size_t)spec->precision));
    const int64_t missing = spec->width < 0 ? 0 : MAX(spec->width - (int64_t)jtext_count(j, text), 0);
    const char align = spec->align ? spec->align : number ? '>' : '<';
    const int64_t before = align == '<' ? 0 : align == '^' ? missing / 2 : missing;
    jbuffer_fill(j, out, spec->fill, before);
    jbuffer_append(j, out, text);
    jbuffer_fill(j, out, spec->fill, missing - before);
}

static jvalue as_repr(jinja *j, jvalue v) {
    jbuffer out = {0};
    jprint_repr(j, &out, v);
    return JSTRING(jbuffer_finish(j, &out));
}

static jvalue positional_value(jinja *j, const jlist *values, size_t index) {
    if (index >= values->count)
        JINJA_FAIL(j, "the format string has more fields than values");
    return jlist_at(values, index);
}

static jvalue named_value(jinja *j, const jdict *values, const jtext *name) {
    const jentry *entry = values ? jdict_find(j, values, JSTRING(name)) : NULL;
    if (!entry)
        JINJA_FAIL(j, "no value for '%.*s' in the format string", STR_ARG(*name));
    return entry->value;
}

static field_spec read_percent_spec(format_reader *r) {
    field_spec spec = {.fill = str_of(" "), .align = '>', .precision = -1};
    for (char flag; (flag = take(r, "-+ 0"));) {
        if (flag == '-')
            spec.align = '<';
        else if (flag != '0')
            spec.sign = flag;
        else if (spec.align == '>')
            spec.align = '=';
    }
    spec.width = take_number(r);
    if (take(r, "."))
        spec.precision = take_number(r);
    spec.type = take(r, "srdixXoeEfFgG");
    if (!spec.type)
        JINJA_FAIL(r->j, "unsupported conversion in a %% format string");
    if (spec.align == '=' && !strchr("sr", spec.type))
        spec.fill = str_of("0");
    return spec;
}

const jtext *jformat_percent(jinja *j, const jtext *format, jvalue values) {
    const jlist positional = values.type == J_TUPLE ? *values.list : (jlist){.items = &values, .count = 1};
    format_reader r = {j, format, 0};
    jbuffer out = {0};
    size_t used = 0;
    for (jbuffer_append(j, &out, take_until(&r, "%")); take(&r, "%");
         jbuffer_append(j, &out, take_until(&r, "%"))) {
        if (take(&r, "%")) {
            jbuffer_append_part(j, &out, format, r.at - 1, r.at);
            continue;
        }
        jvalue v = take(&r, "(")
                       ? named_value(j, values.type == J_DICT ? values.dict : NULL, take_until(&r, ")"))
                       : positional_value(j, &positional, used++);
        take(&r, ")");
        field_spec spec = read_percent_spec(&r);
        if (spec.type == 'r') {
            v = as_repr(j, v);
            spec.type = 's';
        } else if (spec.type == 'd' || spec.type == 'i') {
            v = v.type == J_FLOAT ? joperator_truncate(j, v.real) : v;
            spec.type = 'd';
        }
        write_field(j, &out, v, &spec);
    }
    if (used < positional.count && values.type != J_DICT && values.type != J_LIST)
        JINJA_FAIL(j, "the format string has fewer fields than values");
    return jbuffer_finish(j, &out);
}

static field_spec read_brace_spec(format_reader *r) {
    field_spec spec = {.fill = str_of(" "), .width = -1, .precision = -1};
    if (!take(r, ":") || r->at == r->format->len)
        return spec;
    uint32_t code;
    format_reader filled = {r->j, r->format, jtext_next(r->format, r->at, &code)};
    if (code != '}' && (spec.align = take(&filled, "<>^="))) {
        spec.fill = (str){r->format->ptr + r->at, filled.at - 1 - r->at};
        *r = filled;
    } else {
        spec.align = take(r, "<>^=");
    }
    spec.sign = take(r, "+ ");
    if (take(r, "0") && !spec.align)
        spec = (field_spec){.fill = str_of("0"), .align = '=', .sign = spec.sign, .precision = -1};
    spec.width = take_number(r);
    spec.group = take(r, ",_");
    if (take(r, "."))
        spec.precision = take_number(r);
    spec.type = take(r, "sdxXoeEfFgG%");
    return spec;
}

/* A field's name, and any attributes and indexes after it. */
static jvalue read_brace_value(format_reader *r, const jlist *positional, const jdict *named, size_t *used) {
    const int64_t index = take_number(r);
    const jtext *name = take_until(r, ".[!:}");
    jvalue v = name->len ? named_value(r->j, named, name)
                         : positional_value(r->j, positional, index < 0 ? (*used)++ : (size_t)index);
    for (char step; (step = take(r, ".["));) {
        const int64_t number = step == '[' ? take_number(r) : -1;
        const jvalue key = JSTRING(take_until(r, step == '[' ? "]" : ".[!:}"));
        v = joperator_item(r->j, v, number < 0 ? key : JINT(number));
        take(r, "]");
    }
    if (!take(r, "!"))
        return v;
    return take(r, "rs") == 'r' ? as_repr(r->j, v) : JSTRING(jvalue_str(r->j, v));
}

const jtext *jformat_braces(jinja *j, const jtext *format, const jlist *positional, const jdict *named) {
    format_reader r = {j, format, 0};
    jbuffer out = {0};
    size_t used = 0;
    for (;;) {
        jbuffer_append(j, &out, take_until(&r, "{}"));
        const char brace[] = {take(&r, "{}"), '\0'};
        if (!*brace)
            return jbuffer_finish(j, &out);
        if (take(&r, brace)) {
            jbuffer_append_part(j, &out, format, r.at - 1, r.at);
            continue;
        }
        const jvalue v = read_brace_value(&r, positional, named, &used);
        const field_spec spec = read_brace_spec(&r);
        if (*brace != '{' || !take(&r, "}"))
            JINJA_FAIL(j, "unsupported or unbalanced field in a format string");
        write_field(j, &out, v, &spec);
    }
}
