/* JSON schema to GBNF: strings, with their lengths, formats and patterns. */
#include "base/utf8.h"
#include "base/util.h"
#include "text/grammar/schema.h"

#include <ctype.h>
#include <stdlib.h>

#define DATE "\\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\\d|2\\d)|(0[13-9]|1[0-2])-30|(0[13578]|1[02])-31)"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME CLOCK ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" CLOCK ")"

static const struct {
    const char *name, *pattern;
} FORMATS[] = {
    {"date", "^" DATE "$"},
    {"time", "^" TIME "$"},
    {"date-time", "^" DATE "T" TIME "$"},
    {"uuid", "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"},
};

enum { MAX_RANGES = 128, MAX_GROUP_DEPTH = 50 };

typedef struct char_set {
    uint32_t low[MAX_RANGES], high[MAX_RANGES];
    int count;
} char_set;

/* Reads the common part of regular expressions: no look-around, back-references or Unicode properties.
 * Its functions return false at anything else. */
typedef struct pattern_reader {
    schema_writer *w;
    const char *at;
} pattern_reader;

static bool set_add(char_set *set, uint32_t low, uint32_t high) {
    if (set->count == MAX_RANGES || low > high)
        return false;
    set->low[set->count] = low;
    set->high[set->count++] = high;
    return true;
}

/* \d, \w, \s and their capitals. Dialects disagree beyond ASCII, so the capitals stay within it, unless they
 * say what a negated class leaves out. */
static bool add_shorthand(char_set *set, char letter, bool negated) {
    const int kind = tolower((uint8_t)letter);
    bool ok = !negated || set_add(set, 0x80, kind == 's' && letter == kind ? 0xA0 : UTF8_MAX_CODE);
    for (int c = 1, start = 0; c <= 0x80; c++) {
        const bool inside = kind == 'd' ? isdigit(c) : kind == 'w' ? isalnum(c) || c == '_' : isspace(c);
        const bool member = c < 0x80 && inside == (letter == kind);
        if (!member && start)
            ok &= set_add(set, (uint32_t)start, (uint32_t)c - 1);
        start = !member ? 0 : start ? start : c;
    }
    if (negated && letter == 's')
        ok &= set_add(set, 0x1680, 0x1680) && set_add(set, 0x2000, 0x205F) && set_add(set, 0x3000, 0x3000);
    return ok;
}

static bool read_character(pattern_reader *r, uint32_t *code) {
    if (*r->at != '\\') {
        const bool present = *r->at;
        r->at += present ? utf8_next(r->at, strnlen(r->at, UTF8_MAX_BYTES), code) : 0;
        return present;
    }
    const char c = r->at[1];
    const size_t digits = c == 'x' ? 2 : c == 'u' ? 4 : 0;
    char hex[5] = "";
    for (size_t i = 0; i < digits && isxdigit((uint8_t)r->at[2 + i]); i++)
        hex[i] = r->at[2 + i];
    if (!c || strlen(hex) < digits || (uint8_t)c >= 0x80 || (isalnum((uint8_t)c) && !strchr("xunrt", c)))
        return false;
    *code = digits     ? (uint32_t)strtoul(hex, NULL, 16)
            : c == 'n' ? '\n'
            : c == 'r' ? '\r'
            : c == 't' ? '\t'
                       : (uint8_t)c;
    r->at += 2 + digits;
    return true;
}

static bool read_member(pattern_reader *r, char_set *set, bool in_class, bool negated) {
    if (r->at[0] == '\\' && r->at[1] && strchr("dwsDWS", r->at[1])) {
        r->at += 2;
        return add_shorthand(set, r->at[-1], negated);
    }
    uint32_t low, high;
    if (!read_character(r, &low))
        return false;
    if (!in_class || r->at[0] != '-' || r->at[1] == ']')
        return set_add(set, low, low);
    r->at++;
    return read_character(r, &high) && set_add(set, low, high);
}

static bool set_has(const char_set *set, uint32_t code) {
    for (int i = 0; i < set->count; i++)
        if (code >= set->low[i] && code <= set->high[i])
            return true;
    return false;
}

static void emit_range(schema_writer *w, uint32_t low, uint32_t high) {
    if (low <= high)
        schema_emit(w, "\\U%08X-\\U%08X", low, high);
}

/* In JSON, quotes, backslashes and control characters leave the class and return as escapes. */
static void emit_set(schema_writer *w, const char_set *set, bool negated) {
    const bool escapes = !w->options.quote;
    schema_emit(w, " ([%s%s", negated ? "^" : "", negated && escapes ? "\"\\\\\\x00-\\x1F" : "");
    for (int i = 0; i < set->count; i++) {
        if (negated || !escapes) {
            emit_range(w, set->low[i], set->high[i]);
            continue;
        }
        emit_range(w, MAX(set->low[i], ' '), MIN(set->high[i], '"' - 1));
        emit_range(w, MAX(set->low[i], '"' + 1), MIN(set->high[i], '\\' - 1));
        emit_range(w, MAX(set->low[i], '\\' + 1), set->high[i]);
    }
    schema_emit(w, "]");
    for (const char *pair = "\"\"\\\\\nn\rr\tt"; escapes && *pair; pair += 2)
        if (set_has(set, (uint8_t)pair[0]) != negated)
            schema_emit(w, " | \"\\\\\\x%02X\"", pair[1]);
    schema_emit(w, ")");
}

static bool read_alternatives(pattern_reader *r, int depth);

static bool read_atom(pattern_reader *r, int depth) {
    if (*r->at == '(') {
        r->at += strncmp(r->at, "(?:", 3) == 0 ? 3 : 1;
        return depth < MAX_GROUP_DEPTH && read_alternatives(r, depth + 1) && *r->at++ == ')';
    }
    char_set set = {0};
    bool negated = *r->at == '.';
    if (negated) {
        r->at++;
        set = (char_set){{'\n', '\r', 0x2028}, {'\n', '\r', 0x2029}, 3};
    } else if (*r->at == '[') {
        negated = r->at[1] == '^';
        for (r->at += 1 + negated; *r->at != ']';)
            if (!read_member(r, &set, true, negated))
                return false;
        r->at++;
    } else if (strchr("^$*+?", *r->at) || !read_member(r, &set, false, false)) {
        return false;
    }
    emit_set(r->w, &set, negated);
    return true;
}

/* Quantifiers are spelled as in GBNF, and a lazy one matches the same texts. */
static bool read_quantifier(pattern_reader *r) {
    size_t len = *r->at && strchr("*+?", *r->at);
    if (r->at[0] == '{') {
        char *end = NULL;
        const unsigned long min = isdigit((uint8_t)r->at[1]) ? strtoul(r->at + 1, &end, 10) : 0;
        unsigned long max = min;
        if (end && *end == ',') {
            end++;
            max = isdigit((uint8_t)*end) ? strtoul(end, &end, 10) : min;
        }
        if (!end || *end != '}' || max < min)
            return false;
        len = (size_t)(end + 1 - r->at);
    }
    strbuf_append(&r->w->out, r->at, len);
    r->at += len + (len && r->at[len] == '?');
    return true;
}

/* A pattern may match anywhere in the string unless it is anchored. */
static bool read_alternatives(pattern_reader *r, int depth) {
    schema_emit(r->w, " (");
    for (;; r->at++) {
        if (depth == 0 && *r->at == '^')
            r->at++;
        else if (depth == 0)
            schema_emit(r->w, "@char*");
        while (*r->at && !strchr("|)$", *r->at)) {
            if (!schema_ok(r->w) || !read_atom(r, depth) || !read_quantifier(r))
                return false;
        }
        if (depth == 0 && *r->at == '$')
            r->at++;
        else if (depth == 0)
            schema_emit(r->w, " @char*");
        if (*r->at != '|' || !schema_ok(r->w))
            break;
        schema_emit(r->w, " | ");
    }
    schema_emit(r->w, ")");
    return true;
}

static bool emit_pattern(schema_writer *w, const char *pattern) {
    w->steps += strlen(pattern);
    const size_t before = w->out.len;
    pattern_reader r = {w, pattern};
    if (read_alternatives(&r, 0) && !*r.at)
        return true;
    w->steps += w->out.len - before;
    strbuf_truncate(&w->out, before);
    return false;
}

static const char *format_pattern(const schema_set *set) {
    for (int i = 0; i < set->count; i++) {
        const char *format = json_string_value(json_object_get(set->parts[i], "format"));
        for (size_t f = 0; format && f < COUNT_OF(FORMATS); f++)
            if (strcmp(format, FORMATS[f].name) == 0)
                return FORMATS[f].pattern;
    }
    return NULL;
}

void schema_emit_string(schema_writer *w, const schema_set *set) {
    const schema_counts length = schema_read_counts(set, "minLength", "maxLength");
    const bool has_length = length.min > 0 || length.max >= 0;
    bool written = false;
    schema_emit_quote(w);
    for (int i = 0; i < set->count; i++) {
        const char *pattern = json_string_value(json_object_get(set->parts[i], "pattern"));
        if (pattern && !written && emit_pattern(w, pattern))
            written = true;
        else if (pattern)
            schema_warn(w, "pattern");
    }
    if (written && has_length)
        schema_warn(w, length.max >= 0 ? "maxLength" : "minLength");
    if (!written && (has_length || !format_pattern(set) || !emit_pattern(w, format_pattern(set)))) {
        schema_emit(w, "@char");
        schema_emit_counts(w, length);
    }
    schema_emit_quote(w);
}
