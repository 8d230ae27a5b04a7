/* The methods of Python's str. */
#include "text/jinja/builtins.h"

#include "base/util.h"
#include "text/jinja/print.h"
#include "wyrm/vocab.h"

static const jtext *need_text(const jcall *c, size_t index, const char *name) {
    return jvalue_text(c->j, jcall_need(c, index, name));
}

static void push_part(jinja *j, jlist *parts, const jtext *text, size_t start, size_t end) {
    jlist_push(j, parts, JSTRING(jtext_part(j, text, start, end)));
}

static jvalue string_strip(const jcall *c) {
    return JSTRING(jtext_strip(c->j, c->self.text, jcall_text(c, 0, "chars"), (jside)c->builtin->variant));
}

static jvalue string_recase(const jcall *c) {
    return JSTRING(jtext_recase(c->j, c->self.text, (jcase)c->builtin->variant));
}

static jvalue string_is(const jcall *c) {
    return JBOOL(jtext_is(c->j, c->self.text, (jclass)c->builtin->variant));
}

static jvalue string_replace(const jcall *c) {
    const jtext *from = need_text(c, 0, "old"), *to = need_text(c, 1, "new");
    return JSTRING(jtext_replace(c->j, c->self.text, from, to, jcall_integer(c, 2, "count", -1)));
}

/* The run of white space nearest to one side, or an empty range if there is none. */
static wyrm_range find_space(jinja *j, const jtext *text, jside side) {
    const bool left = side == JSIDE_LEFT;
    size_t at = left ? 0 : text->len, near = JTEXT_NOT_FOUND;
    uint32_t code;
    while (left ? at < text->len : at > 0) {
        jinja_spend(j, 1);
        const size_t next = left ? jtext_next(text, at, &code) : jtext_previous(text, at, &code);
        const bool space = jclass_holds(JCLASS_SPACE, code);
        if (!space && near != JTEXT_NOT_FOUND)
            break;
        if (space && near == JTEXT_NOT_FOUND)
            near = at;
        at = next;
    }
    return near == JTEXT_NOT_FOUND ? (wyrm_range){0} : (wyrm_range){MIN(near, at), MAX(near, at)};
}

/* As find_space, for `separator` unless that is NULL. */
static wyrm_range find_separator(jinja *j, const jtext *text, const jtext *separator, jside side) {
    if (!separator)
        return find_space(j, text, side);
    if (!separator->len)
        JINJA_FAIL(j, "the separator is empty");
    const size_t at =
        (side == JSIDE_LEFT ? jtext_find : jtext_find_last)(j, text, jtext_view(separator), 0, text->len);
    return at == JTEXT_NOT_FOUND ? (wyrm_range){0} : (wyrm_range){at, at + separator->len};
}

static jvalue string_split(const jcall *c) {
    jinja *j = c->j;
    const jside side = (jside)c->builtin->variant;
    const jtext *separator = jcall_text(c, 0, "sep");
    const jtext *rest = separator ? c->self.text : jtext_strip(j, c->self.text, NULL, side);
    jlist parts = {0};
    for (int64_t limit = jcall_integer(c, 1, "maxsplit", -1); limit != 0; limit -= limit > 0) {
        const wyrm_range cut = find_separator(j, rest, separator, side);
        if (!cut.end)
            break;
        const jtext *before = jtext_part(j, rest, 0, cut.start),
                    *after = jtext_part(j, rest, cut.end, rest->len);
        jlist_push(j, &parts, JSTRING(side == JSIDE_LEFT ? before : after));
        rest = side == JSIDE_LEFT ? after : before;
    }
    if (separator || rest->len)
        jlist_push(j, &parts, JSTRING(rest));
    return jlist_wrap(j, J_LIST, side == JSIDE_LEFT ? parts : jlist_reversed(j, parts));
}

static jvalue string_partition(const jcall *c) {
    const jtext *text = c->self.text;
    wyrm_range cut = find_separator(c->j, text, need_text(c, 0, "sep"), (jside)c->builtin->variant);
    if (!cut.end && c->builtin->variant == JSIDE_LEFT)
        cut = (wyrm_range){text->len, text->len};
    const jvalue parts = jlist_new(c->j, J_TUPLE);
    push_part(c->j, parts.list, text, 0, cut.start);
    push_part(c->j, parts.list, text, cut.start, cut.end);
    push_part(c->j, parts.list, text, cut.end, text->len);
    return parts;
}

jlist jstring_lines(jinja *j, const jtext *text, bool keep_ends) {
    jlist lines = {0};
    size_t start = 0;
    uint32_t code;
    jinja_spend_bytes(j, text->len);
    for (size_t at = 0, next; at < text->len; at = next) {
        next = jtext_next(text, at, &code);
        if (!jclass_holds(JCLASS_LINE_END, code))
            continue;
        next += code == '\r' && next < text->len && text->ptr[next] == '\n';
        push_part(j, &lines, text, start, keep_ends ? next : at);
        start = next;
    }
    if (start < text->len)
        push_part(j, &lines, text, start, text->len);
    return lines;
}

static jvalue string_splitlines(const jcall *c) {
    return jlist_wrap(c->j, J_LIST, jstring_lines(c->j, c->self.text, jcall_flag(c, 0, "keepends")));
}

const jtext *jstring_join(jinja *j, const jtext *separator, jlist items) {
    jbuffer out = {0};
    for (size_t i = 0; i < items.count; i++) {
        jinja_spend(j, 1);
        if (i)
            jbuffer_append(j, &out, separator);
        jprint_str(j, &out, jlist_at(&items, i));
    }
    return jbuffer_finish(j, &out);
}

static jvalue string_join(const jcall *c) {
    const jlist items = jvalue_items(c->j, jcall_need(c, 0, "iterable"));
    for (size_t i = 0; i < items.count; i++)
        jvalue_text(c->j, jlist_at(&items, i));
    return JSTRING(jstring_join(c->j, c->self.text, items));
}

static size_t bound_offset(const jcall *c, int64_t index) {
    const int64_t from_start = index < 0 ? index + (int64_t)jtext_count(c->j, c->self.text) : index;
    return jtext_offset(c->j, c->self.text, (size_t)MAX(from_start, 0));
}

/* The bytes that the optional arguments `start` and `end` select. */
static wyrm_range searched_range(const jcall *c) {
    if (c->positional.count < 2)
        return (wyrm_range){0, c->self.text->len};
    const size_t start = bound_offset(c, jcall_integer(c, 1, "start", 0));
    return (wyrm_range){start, bound_offset(c, jcall_integer(c, 2, "end", INT32_MAX))};
}

static bool has_affix(jinja *j, const jtext *text, wyrm_range range, const jtext *affix, jside side) {
    jinja_spend_bytes(j, affix->len);
    return range.start + affix->len <= range.end &&
           !memcmp(text->ptr + (side == JSIDE_LEFT ? range.start : range.end - affix->len), affix->ptr,
                   affix->len);
}

static jvalue string_has_affix(const jcall *c) {
    const jvalue given = jcall_need(c, 0, "affix");
    const jlist choices = given.type == J_TUPLE ? *given.list : (jlist){.items = &given, .count = 1};
    for (size_t i = 0; i < choices.count; i++)
        if (has_affix(c->j, c->self.text, searched_range(c), jvalue_text(c->j, jlist_at(&choices, i)),
                      (jside)c->builtin->variant))
            return JBOOL(true);
    return JBOOL(false);
}

static jvalue string_remove_affix(const jcall *c) {
    const jtext *text = c->self.text, *affix = need_text(c, 0, "affix");
    const jside side = (jside)c->builtin->variant;
    if (!has_affix(c->j, text, (wyrm_range){0, text->len}, affix, side))
        return c->self;
    const size_t start = side == JSIDE_LEFT ? affix->len : 0;
    return JSTRING(jtext_part(c->j, text, start, start + text->len - affix->len));
}

static jvalue string_find(const jcall *c) {
    const wyrm_range range = searched_range(c);
    const size_t at = (c->builtin->variant == JSIDE_LEFT ? jtext_find : jtext_find_last)(
        c->j, c->self.text, jtext_view(need_text(c, 0, "sub")), range.start, range.end);
    return at == JTEXT_NOT_FOUND ? JINT(-1) : JINT(jtext_count(c->j, jtext_part(c->j, c->self.text, 0, at)));
}

static jvalue string_index(const jcall *c) {
    const jvalue index = string_find(c);
    if (index.integer < 0)
        JINJA_FAIL(c->j, "the string does not hold '%.*s'", STR_ARG(*need_text(c, 0, "sub")));
    return index;
}

static jvalue string_count(const jcall *c) {
    const str needle = jtext_view(need_text(c, 0, "sub"));
    const wyrm_range range = searched_range(c);
    if (!needle.len && range.start <= range.end)
        return JINT(jtext_count(c->j, jtext_part(c->j, c->self.text, range.start, range.end)) + 1);
    int64_t count = 0;
    for (size_t at = range.start;
         (at = jtext_find(c->j, c->self.text, needle, at, range.end)) != JTEXT_NOT_FOUND; at += needle.len)
        count++;
    return JINT(count);
}

static jvalue string_pad(const jcall *c) {
    const jtext *fill = jcall_text(c, 1, "fillchar");
    return JSTRING(jtext_pad(c->j, c->self.text, jvalue_integer(c->j, jcall_need(c, 0, "width")),
                             fill ? jtext_view(fill) : str_of(" "), (jside)c->builtin->variant));
}

static jvalue string_zfill(const jcall *c) {
    const jtext *text = c->self.text;
    const size_t sign = text->len && (*text->ptr == '-' || *text->ptr == '+');
    const int64_t width = MAX(jvalue_integer(c->j, jcall_need(c, 0, "width")), 0) - (int64_t)sign;
    const jtext *digits =
        jtext_pad(c->j, jtext_part(c->j, text, sign, text->len), width, str_of("0"), JSIDE_LEFT);
    return JSTRING(jtext_concat(c->j, jtext_part(c->j, text, 0, sign), digits));
}

static jvalue string_format(const jcall *c) {
    return JSTRING(jformat_braces(c->j, c->self.text, &c->positional, &c->named));
}

const jbuiltin jstring_methods[] = {
    {"strip", string_strip, JSIDE_BOTH},
    {"lstrip", string_strip, JSIDE_LEFT},
    {"rstrip", string_strip, JSIDE_RIGHT},
    {"split", string_split, JSIDE_LEFT},
    {"rsplit", string_split, JSIDE_RIGHT},
    {"partition", string_partition, JSIDE_LEFT},
    {"rpartition", string_partition, JSIDE_RIGHT},
    {"splitlines", string_splitlines, 0},
    {"startswith", string_has_affix, JSIDE_LEFT},
    {"endswith", string_has_affix, JSIDE_RIGHT},
    {"removeprefix", string_remove_affix, JSIDE_LEFT},
    {"removesuffix", string_remove_affix, JSIDE_RIGHT},
    {"find", string_find, JSIDE_LEFT},
    {"rfind", string_find, JSIDE_RIGHT},
    {"index", string_index, JSIDE_LEFT},
    {"rindex", string_index, JSIDE_RIGHT},
    {"count", string_count, 0},
    {"replace", string_replace, 0},
    {"join", string_join, 0},
    {"format", string_format, 0},
    {"lower", string_recase, JCASE_LOWER},
    {"casefold", string_recase, JCASE_LOWER},
    {"upper", string_recase, JCASE_UPPER},
    {"swapcase", string_recase, JCASE_SWAP},
    {"capitalize", string_recase, JCASE_CAPITALIZE},
    {"title", string_recase, JCASE_TITLE_METHOD},
    {"center", string_pad, JSIDE_BOTH},
    {"ljust", string_pad, JSIDE_RIGHT},
    {"rjust", string_pad, JSIDE_LEFT},
    {"zfill", string_zfill, 0},
    {"isspace", string_is, JCLASS_SPACE},
    {"isdigit", string_is, JCLASS_DIGIT},
    {"isdecimal", string_is, JCLASS_DIGIT},
    {"isnumeric", string_is, JCLASS_DIGIT},
    {"isalpha", string_is, JCLASS_ALPHA},
    {"isalnum", string_is, JCLASS_ALNUM},
    {"islower", string_is, JCLASS_LOWER},
    {"isupper", string_is, JCLASS_UPPER},
    {"isascii", string_is, JCLASS_ASCII},
    {"isprintable", string_is, JCLASS_PRINTABLE},
    {0},
};
