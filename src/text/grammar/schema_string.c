/* JSON schema to GBNF: strings, with their lengths, formats and patterns. */
#include "base/utf8.h"
#include "base/util.h"
#include "text/grammar/schema.h"

#include <ctype.h>
#include <stdlib.h>

enum { MAX_RANGES = 128, MAX_GROUP_DEPTH = 50 };

typedef struct char_set {
    uint32_t low[MAX_RANGES], high[MAX_RANGES];
    int count;
} char_set;

/* Reads the common part of regular expressions: no look-around, back-references or Unicode properties.
 * Its functions return false at anything else. */
typedef struct pattern_reader {
    schema_writer *w;
    const spelling *spelling;
    const char *at;
} pattern_reader;

static bool set_add(char_set *set, uint32_t low, uint32_t high) {
    if (set->count == MAX_RANGES || low > high)
        return false;
    set->low[set->count] = low;
    set->high[set->count++] = high;
    return true;
}

/* \d, \w, \s and their capitals, as in JavaScript. Dialects disagree on which characters beyond ASCII are
 * space, so \s stays within it, and its complement leaves out all that any dialect counts. */
static bool add_shorthand(char_set *set, char letter, bool negated) {
    static const uint32_t SPACES[][2] = {{0x80, 0xA0},     {0x1680, 0x1680}, {0x180E, 0x180E},
                                         {0x2000, 0x200A}, {0x2028, 0x202F}, {0x205F, 0x205F},
                                         {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
    const int kind = tolower((uint8_t)letter);
    bool ok = true;
    for (int c = 1, start = 0; c <= 0x80; c++) {
        const bool inside = kind == 'd' ? isdigit(c) : kind == 'w' ? isalnum(c) || c == '_' : isspace(c);
        const bool member = c < 0x80 && inside == (letter == kind);
        if (!member && start)
            ok &= set_add(set, (uint32_t)start, (uint32_t)c - 1);
        start = !member ? 0 : start ? start : c;
    }
    if (letter != kind && (kind != 's' || negated))
        return ok && set_add(set, 0x80, UTF8_MAX_CODE);
    for (size_t i = 0; i < COUNT_OF(SPACES) && kind == 's'; i++) {
        if (negated)
            ok &= set_add(set, SPACES[i][0], SPACES[i][1]);
        else if (letter != kind)
            ok &= set_add(set, SPACES[i][1] + 1,
                          i + 1 < COUNT_OF(SPACES) ? SPACES[i + 1][0] - 1 : UTF8_MAX_CODE);
    }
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

/* What is barred leaves the class, and may return as an escape. */
static void emit_set(const pattern_reader *r, const char_set *set, bool negated) {
    schema_writer *w = r->w;
    const spelling *s = r->spelling;
    schema_emit(w, " ([%s", negated ? "^" : "");
    if (negated)
        schema_emit_barred(w, s);
    for (int i = 0; i < set->count; i++) {
        uint32_t low = set->low[i];
        for (uint32_t code = low; !negated && code <= MIN(set->high[i], 0x7F); code++) {
            if (spelling_bars(s, code) && code > low)
                emit_range(w, low, code - 1);
            low = spelling_bars(s, code) ? code + 1 : low;
        }
        emit_range(w, low, set->high[i]);
    }
    schema_emit(w, "]");
    for (const char *pair = "\"\"''\\\\\nn\rr\tt"; s->escapes && *pair; pair += 2)
        if (spelling_bars(s, (uint8_t)pair[0]) && set_has(set, (uint8_t)pair[0]) != negated)
            schema_emit(w, " | \"\\\\\\x%02X\"", pair[1]);
    schema_emit(w, ")");
}

/* Tagged text must not run over its closing tag, which a pattern knows nothing of. */
static const spelling TAGGED = {.text = "tagged-text"};

static bool emit_unanchored(const pattern_reader *r) {
    schema_emit_any_text(r->w, r->spelling);
    return r->spelling != &TAGGED;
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
    emit_set(r, &set, negated);
    return r->spelling != &TAGGED || set_has(&set, '<') == negated;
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
        else if (depth == 0 && !emit_unanchored(r))
            return false;
        while (*r->at && !strchr("|)$", *r->at)) {
            if (!schema_ok(r->w) || !read_atom(r, depth) || !read_quantifier(r))
                return false;
        }
        if (depth == 0 && *r->at == '$')
            r->at++;
        else if (depth == 0 && !emit_unanchored(r))
            return false;
        if (*r->at != '|' || !schema_ok(r->w))
            break;
        schema_emit(r->w, " | ");
    }
    schema_emit(r->w, ")");
    return true;
}

static bool take_back(schema_writer *w, size_t length) {
    w->checker.steps += w->out.len - length;
    strbuf_truncate(&w->out, length);
    return false;
}

bool schema_emit_pattern(schema_writer *w, const spelling *s, const char *pattern) {
    w->checker.steps += strlen(pattern);
    const size_t before = w->out.len;
    pattern_reader r = {w, s, pattern};
    return (read_alternatives(&r, 0) && !*r.at) || take_back(w, before);
}

/* One class repeated, such as ^[a-z]+$, is the only kind of pattern that can be held to a length too. */
static bool emit_counted_class(schema_writer *w, const spelling *s, const char *pattern,
                               schema_counts length) {
    w->checker.steps += strlen(pattern);
    const size_t before = w->out.len;
    pattern_reader r = {w, s, pattern + 1};
    if (pattern[0] != '^' || !pattern[1] || pattern[1] == '(' || !read_atom(&r, 0) ||
        (strcmp(r.at, "*$") != 0 && strcmp(r.at, "+$") != 0))
        return take_back(w, before);
    length.min = MAX(length.min, *r.at == '+');
    schema_emit_counts(w, length);
    return true;
}

/* The length of tagged text is followed only up to its first '<', and the line end before its closing tag
 * would count towards a minimum. */
static bool emit_length(schema_writer *w, const spelling *s, schema_counts length) {
    const bool limited = length.min > 0 || length.max >= 0;
    if (s == &TAGGED && length.max > 0)
        schema_emit(w, " ([^<]{0,%ld} ([^<] | tagged-line | [^<\\n] tagged-bracket)? | tagged-bracket)",
                    length.max - 1);
    else if (s == &TAGGED && length.max == 0)
        schema_emit(w, " \"\"");
    else if (s == &TAGGED || !limited)
        schema_emit_any_text(w, s);
    else
        schema_emit(w, " %s", s->character);
    if (s != &TAGGED && limited)
        schema_emit_counts(w, length);
    return s != &TAGGED;
}

/* The grammar holds the first pattern that it can, or else a format, or else the length. */
static void emit_characters(schema_writer *w, const schema_set *set, const spelling *s) {
    const schema_counts length = schema_read_counts(set, "minLength", "maxLength");
    const bool limited = length.min > 0 || length.max >= 0;
    const char *held = NULL;
    bool counted = false;
    for (int i = 0; i < 2 * set->count; i++) {
        const bool is_format = i >= set->count;
        const json_t *part = set->parts[i % set->count];
        const char *pattern =
            is_format ? schema_format_pattern(part) : json_string_value(json_object_get(part, "pattern"));
        if (!pattern || (held && strcmp(held, pattern) == 0))
            continue;
        if (!held && limited)
            counted = emit_counted_class(w, s, pattern, length);
        if (!held && (counted || schema_emit_pattern(w, s, pattern)))
            held = pattern;
        else if (schema_match(&w->checker, pattern, str_of("")) == PATTERN_UNREADABLE && s != &TAGGED)
            schema_cannot_obey(w, "pattern");
        else
            schema_warn(w, is_format ? "format" : "pattern");
    }
    if (!held)
        counted = emit_length(w, s, length);
    if (limited && !counted)
        schema_warn(w, length.max >= 0 ? "maxLength" : "minLength");
}

void schema_emit_string(schema_writer *w, const schema_set *set) {
    const bool tagged = set->place == PLACE_TAGGED;
    for (int i = 0; i < (tagged ? 1 : w->n_strings); i++) {
        const spelling *s = tagged ? &TAGGED : &w->strings[i];
        schema_emit(w, "%s", i ? " |" : "");
        schema_emit_quote(w, s);
        emit_characters(w, set, s);
        schema_emit_quote(w, s);
    }
}
