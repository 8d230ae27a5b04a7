/* A mark counts only once its partner has come, so a lone one is never lost. The rules are stricter than
 * CommonMark's, since models write 2*3*4, __init__ and \(x\) outside code. */
#include "cli/markdown/spans.h"

#include "base/utf8.h"
#include "base/util.h"

/* The most that is held back for a partner. */
enum { LONGEST_SPAN = 400 };

/* What a search gives in place of a position. */
#define NOT_FOUND ((size_t)0)
#define NOT_YET SIZE_MAX

typedef struct source {
    str text;
    bool whole;
} source;

static bool is_one_of(char c, const char *set) {
    return c && strchr(set, c);
}

static bool is_blank(char c) {
    return is_one_of(c, " \t\n");
}

static bool is_letter_or_digit(char c) {
    return (c >= '0' && c <= '9') || ((c | 32) >= 'a' && (c | 32) <= 'z');
}

static bool may_precede_mark(char c) {
    return is_blank(c) || is_one_of(c, "([\"'*_~") || (uint8_t)c >= 0x80;
}

static size_t ran_out(source s) {
    return s.whole ? NOT_FOUND : NOT_YET;
}

size_t run_length(str text, size_t at) {
    size_t end = at;
    while (end < text.len && text.ptr[end] == text.ptr[at])
        end++;
    return end - at;
}

/* The end of the code that begins at `start`. */
static size_t code_end(source s, size_t start) {
    const size_t ticks = run_length(s.text, start);
    for (size_t at = start + ticks, run; at < s.text.len; at += run) {
        run = run_length(s.text, at);
        if (s.text.ptr[at] == '`' && run == ticks && (s.whole || at + run < s.text.len))
            return at + run;
    }
    return ran_out(s);
}

/* The end of the emphasis that begins the text. `*marks` is how many at each side are its own. */
static size_t emphasis_end(source s, size_t *marks) {
    const char *text = s.text.ptr, mark = text[0];
    const size_t opening = run_length(s.text, 0);
    if (opening == s.text.len)
        return ran_out(s);
    if (is_blank(text[opening]) || (mark == '*' ? opening > 3 : opening != (mark == '~' ? 2U : 1U)))
        return NOT_FOUND;
    for (size_t at = opening, open = opening, run; at < s.text.len; at += run) {
        run = run_length(s.text, at);
        if (text[at] == '`') {
            const size_t end = code_end(s, at);
            if (end == NOT_YET)
                return end;
            run = end == NOT_FOUND ? run : end - at;
        }
        if (text[at] != mark ||
            is_one_of(text[at - 1], run == 1 ? "\\/" : "\\")) /* as in a path with wildcards */
            continue;
        if (at + run == s.text.len && !s.whole)
            return NOT_YET;
        const char after = at + run < s.text.len ? text[at + run] : (char)' ';
        if (is_blank(text[at - 1]) || (text[at - 1] == '(' && is_letter_or_digit(after))) {
            open += is_blank(after) ? 0 : run;
        } else if (is_letter_or_digit(after) && (run == 1 || run != opening)) {
            continue;
        } else if (run >= open) {
            *marks = MIN(opening, run);
            return mark == '*' || run == opening ? at + run : NOT_FOUND;
        } else {
            open -= run;
        }
    }
    return ran_out(s);
}

/* The position of the bracket that closes the one at `start`. */
static size_t bracket_end(source s, size_t start, char closing) {
    int depth = 0;
    for (size_t at = start; at < s.text.len; at++) {
        depth += (s.text.ptr[at] == s.text.ptr[start]) - (s.text.ptr[at] == closing);
        if (depth == 0)
            return at;
    }
    return ran_out(s);
}

/* The address is shown too, so that a label cannot hide where it leads. */
static size_t write_link(wrap *w, unsigned style, source s) {
    const size_t middle = bracket_end(s, 0, ']');
    if (middle == NOT_FOUND || middle == NOT_YET)
        return middle;
    if (middle + 1 == s.text.len)
        return ran_out(s);
    const size_t end = s.text.ptr[middle + 1] == '(' ? bracket_end(s, middle + 1, ')') : NOT_FOUND;
    if (end == NOT_FOUND || end == NOT_YET)
        return end;
    const str label = {s.text.ptr + 1, middle - 1}, address = {s.text.ptr + middle + 2, end - middle - 2};
    if (!memchr(address.ptr, '/', address.len) && !memchr(address.ptr, '.', address.len) &&
        !memchr(address.ptr, '#', address.len))
        return NOT_FOUND;
    spans_write(w, style | STYLE_UNDERLINE, ' ', label, true);
    if (!str_equal(label, address)) {
        wrap_write(w, style, str_of(" "));
        wrap_write(w, style | STYLE_DIM, (str){address.ptr - 1, address.len + 2});
    }
    return end + 1;
}

static size_t write_code(wrap *w, unsigned style, source s) {
    const size_t end = code_end(s, 0), ticks = run_length(s.text, 0);
    if (end == NOT_FOUND || end == NOT_YET)
        return end;
    const size_t padding =
        end > 2 * ticks + 2 && s.text.ptr[ticks] == ' ' && s.text.ptr[end - ticks - 1] == ' ';
    wrap_write(w, style | STYLE_CODE, (str){s.text.ptr + ticks + padding, end - 2 * (ticks + padding)});
    return end;
}

static size_t write_emphasis(wrap *w, unsigned style, source s) {
    size_t marks = 0;
    const size_t end = emphasis_end(s, &marks);
    if (end == NOT_FOUND || end == NOT_YET)
        return end;
    style |=
        *s.text.ptr == '~' ? STYLE_STRIKE : (marks & 1 ? STYLE_ITALIC : 0) | (marks & 2 ? STYLE_BOLD : 0);
    spans_write(w, style, ' ', (str){s.text.ptr + marks, end - 2 * marks}, true);
    return end;
}

static size_t write_escape(wrap *w, unsigned style, source s) {
    if (s.text.len < 2)
        return ran_out(s);
    if (!is_one_of(s.text.ptr[1], "*_`~#"))
        return NOT_FOUND;
    wrap_write(w, style, (str){s.text.ptr + 1, 1});
    return 2;
}

/* Writes the span that begins the text, and returns its length. */
static size_t write_span(wrap *w, unsigned style, char before, source s) {
    const char first = s.text.ptr[0];
    if (s.text.len >= LONGEST_SPAN)
        s = (source){{s.text.ptr, LONGEST_SPAN}, true};
    if (first == '`' && before != '`')
        return write_code(w, style, s);
    if (first == '\\')
        return write_escape(w, style, s);
    if (first == '[' && may_precede_mark(before))
        return write_link(w, style, s);
    if (is_one_of(first, "*_~") && before != first && may_precede_mark(before))
        return write_emphasis(w, style, s);
    return NOT_FOUND;
}

size_t spans_write(wrap *w, unsigned style, char before, str text, bool whole) {
    size_t at = 0;
    while (at < text.len) {
        const source rest = {{text.ptr + at, text.len - at}, whole};
        size_t size = w->colour ? write_span(w, style, before, rest) : NOT_FOUND;
        uint32_t code;
        if (size == NOT_YET ||
            (!whole && utf8_decode(rest.text.ptr, rest.text.len, &code) == UTF8_UNFINISHED))
            break;
        if (size == NOT_FOUND) {
            size = utf8_next(rest.text.ptr, rest.text.len, &code);
            wrap_write(w, style, (str){rest.text.ptr, size});
        }
        at += size;
        before = text.ptr[at - 1];
    }
    return at;
}
