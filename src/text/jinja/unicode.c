/* Character classes and letter case, from the C library's Unicode tables whatever the process's locale. */
#include "text/jinja/text.h"

#include <locale.h>
#include <pthread.h>
#include <wctype.h>

enum { CASE_BIT = 0x20, SHARP_S = 0xDF };

static locale_t tables;

static void open_tables(void) {
    tables = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
}

/* Only for codes beyond ASCII: on Android these functions load ICU. Without the tables they may be wrong. */
#define WIDE(function, code) (have_tables() ? function##_l(code, tables) : function(code))

static bool have_tables(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_tables);
    return tables != (locale_t)0;
}

static bool within(uint32_t code, uint32_t first, uint32_t last) {
    return code >= first && code <= last;
}

static bool is_line_end(uint32_t code) {
    return within(code, '\n', '\r') || within(code, 0x1C, 0x1E) || code == 0x85 ||
           within(code, 0x2028, 0x2029);
}

static bool is_space(uint32_t code) {
    return code == ' ' || code == '\t' || is_line_end(code) || code == 0x1F || code == 0xA0 ||
           code == 0x1680 || within(code, 0x2000, 0x200A) || code == 0x202F || code == 0x205F ||
           code == 0x3000;
}

/* Format and private-use characters, which Python's repr escapes and iswprint passes. */
static bool is_invisible(uint32_t code) {
    return code == 0xAD || code == 0x61C || code == 0x180E || within(code, 0x200B, 0x200F) ||
           within(code, 0x202A, 0x202E) || within(code, 0x2060, 0x206F) || within(code, 0xE000, 0xF8FF) ||
           code == 0xFEFF || within(code, 0xFFF9, 0xFFFB) || within(code, 0xE0000, 0xE007F) ||
           code >= 0xF0000;
}

static bool is_ascii_letter(uint32_t code) {
    return within(code | CASE_BIT, 'a', 'z');
}

static uint32_t to_lower(uint32_t code) {
    return code >= 0x80 ? WIDE(towlower, code) : is_ascii_letter(code) ? code | CASE_BIT : code;
}

static uint32_t to_upper(uint32_t code) {
    return code >= 0x80 ? WIDE(towupper, code) : is_ascii_letter(code) ? code & ~(uint32_t)CASE_BIT : code;
}

bool jclass_holds(jclass kind, uint32_t code) {
    switch (kind) {
    case JCLASS_SPACE:
        return is_space(code);
    case JCLASS_DIGIT:
        return within(code, '0', '9');
    case JCLASS_ALPHA:
        return code < 0x80 ? is_ascii_letter(code) : WIDE(iswalpha, code);
    case JCLASS_ALNUM:
        return code < 0x80 ? is_ascii_letter(code) || within(code, '0', '9') : WIDE(iswalnum, code);
    case JCLASS_LOWER:
        return code < 0x80 ? within(code, 'a', 'z') : WIDE(iswlower, code);
    case JCLASS_UPPER:
        return code < 0x80 ? within(code, 'A', 'Z') : WIDE(iswupper, code);
    case JCLASS_ASCII:
        return code < 0x80;
    case JCLASS_PRINTABLE:
        return code < 0x80 ? within(code, ' ', '~')
                           : !is_space(code) && !is_invisible(code) && WIDE(iswprint, code);
    default:
        return is_line_end(code);
    }
}

bool jtext_is(jinja *j, const jtext *text, jclass kind) {
    const bool about_case = kind == JCLASS_LOWER || kind == JCLASS_UPPER;
    const jclass other_case = kind == JCLASS_LOWER ? JCLASS_UPPER : JCLASS_LOWER;
    bool any = kind == JCLASS_ASCII || kind == JCLASS_PRINTABLE;
    uint32_t code;
    for (size_t at = 0; at < text->len;) {
        jinja_spend(j, 1);
        at = jtext_next(text, at, &code);
        if (jclass_holds(kind, code))
            any = true;
        else if (!about_case || jclass_holds(other_case, code))
            return false;
    }
    return any;
}

static bool raises(jcase mode, bool first, uint32_t previous, uint32_t code) {
    switch (mode) {
    case JCASE_SWAP:
        return jclass_holds(JCLASS_LOWER, code);
    case JCASE_CAPITALIZE:
        return first;
    case JCASE_TITLE_METHOD:
        return !jclass_holds(JCLASS_LOWER, previous) && !jclass_holds(JCLASS_UPPER, previous);
    case JCASE_TITLE_FILTER:
        return is_space(previous) || (within(previous, '!', '~') && strchr("-({[<", (int)previous));
    default:
        return mode == JCASE_UPPER;
    }
}

const jtext *jtext_recase(jinja *j, const jtext *text, jcase mode) {
    jbuffer out = {0};
    uint32_t previous = ' ', code;
    for (size_t at = 0, next; at < text->len; at = next, previous = code) {
        next = jtext_next(text, at, &code);
        const bool marked = jtext_marked(text, at);
        if (!raises(mode, at == 0, previous, code))
            jbuffer_put_code(j, &out, to_lower(code), marked);
        else if (code == SHARP_S)
            jbuffer_put(j, &out, mode == JCASE_CAPITALIZE || mode == JCASE_TITLE_METHOD ? "Ss" : "SS", 2,
                        marked);
        else
            jbuffer_put_code(j, &out, to_upper(code), marked);
    }
    return jbuffer_finish(j, &out);
}
