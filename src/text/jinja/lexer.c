#include "text/jinja/lexer.h"

#include "base/utf8.h"

#include <errno.h>
#include <stdlib.h>

typedef struct lexer {
    jinja *j;
    const char *start, *end; /* terminated at `end` */
    const char *at;
    const char *counted; /* j->line is the line of this byte */
    jtoken **tail;
} lexer;

static void count_lines(lexer *lx, const char *to) {
    for (; lx->counted < to; lx->counted++)
        lx->j->line += *lx->counted == '\n';
}

static jtoken *emit(lexer *lx, jtoken_kind kind, const char *from, const char *to) {
    count_lines(lx, from);
    jtoken *token = JINJA_NEW(lx->j, jtoken);
    *token = (jtoken){.kind = kind, .line = lx->j->line, .spelling = {from, (size_t)(to - from)}};
    *lx->tail = token;
    lx->tail = &token->next;
    return token;
}

static bool begins(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static const char *after_space(const lexer *lx, const char *at) {
    while (at < lx->end) {
        uint32_t code;
        const size_t size = utf8_next(at, (size_t)(lx->end - at), &code);
        if (!jclass_holds(JCLASS_SPACE, code))
            break;
        at += size;
    }
    return at;
}

/* Emits the text before the tag at `tag`, less the white space that the tag removes. */
static void emit_data(lexer *lx, const char *tag) {
    const char *end = tag;
    if (tag < lx->end && tag[2] == '-') {
        const jtext data = {.ptr = lx->at, .len = (size_t)(tag - lx->at)};
        end = lx->at + jtext_strip(lx->j, &data, NULL, JSIDE_RIGHT)->len;
    } else if (tag < lx->end && tag[1] != '{' && tag[2] != '+') {
        const char *line = tag;
        while (line > lx->at && line[-1] != '\n')
            line--;
        if ((line == lx->start || line[-1] == '\n') && after_space(lx, line) == tag)
            end = line;
    }
    if (end > lx->at)
        emit(lx, JTOKEN_DATA, lx->at, end);
    count_lines(lx, tag);
}

static const char *tag_contents(const char *tag) {
    return tag + 2 + (tag[2] == '-' || tag[2] == '+');
}

/* If a tag closes at `at`, gives where text resumes; else NULL. */
static const char *after_close(const lexer *lx, const char *at, const char *close, bool trims_line_end) {
    if (*at == '-' && begins(at + 1, close))
        return after_space(lx, at + 3);
    if (*at == '+' && *close != '}' && begins(at + 1, close))
        return at + 3;
    return begins(at, close) ? at + 2 + (trims_line_end && at[2] == '\n') : NULL;
}

/* If the tag at `tag` is {% word %}, gives where text resumes; else NULL. */
static const char *after_word_tag(const lexer *lx, const char *tag, const char *word, bool trims_line_end) {
    if (!begins(tag, "{%"))
        return NULL;
    const char *at = after_space(lx, tag_contents(tag));
    return begins(at, word) ? after_close(lx, after_space(lx, at + strlen(word)), "%}", trims_line_end)
                            : NULL;
}

static void read_raw(lexer *lx) {
    for (const char *tag = lx->at; tag < lx->end; tag++) {
        const char *after = after_word_tag(lx, tag, "endraw", true);
        if (after) {
            emit_data(lx, tag);
            lx->at = after;
            return;
        }
    }
    JINJA_FAIL(lx->j, "'raw' is never closed; add {%% endraw %%}");
}

static void skip_comment(lexer *lx) {
    for (const char *at = lx->at; at < lx->end; at++)
        if ((lx->at = after_close(lx, at, "#}", true)))
            return;
    JINJA_FAIL(lx->j, "a comment is never closed; add #}");
}

static int digit_value(char c) {
    const int lower = c | 0x20;
    return c >= '0' && c <= '9' ? c - '0' : lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : 16;
}

static uint32_t read_digits(lexer *lx, int base, int fewest, int most) {
    uint32_t code = 0;
    int count = 0;
    for (; count < most && digit_value(*lx->at) < base; count++)
        code = code * (uint32_t)base + (uint32_t)digit_value(*lx->at++);
    if (count < fewest || code > UTF8_MAX_CODE)
        JINJA_FAIL(lx->j, "a string has a malformed escape");
    return code;
}

/* After a backslash. As in Python, one that starts no escape stays. */
static void read_escape(lexer *lx, jbuffer *out) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    const char c = *lx->at;
    const char *letter = c ? strchr(letters, c) : NULL;
    const int hex_digits = c == 'x' ? 2 : c == 'u' ? 4 : c == 'U' ? 8 : 0;
    lx->at += letter || hex_digits || c == '\n';
    if (letter)
        jbuffer_put(lx->j, out, meanings + (letter - letters), 1, false);
    else if (hex_digits)
        jbuffer_put_code(lx->j, out, read_digits(lx, 16, hex_digits, hex_digits), false);
    else if (digit_value(c) < 8)
        jbuffer_put_code(lx->j, out, read_digits(lx, 8, 1, 3), false);
    else if (c != '\n')
        jbuffer_puts(lx->j, out, "\\");
}

static void read_string(lexer *lx) {
    const char *quote = lx->at++;
    jbuffer out = {0};
    jbuffer_puts(lx->j, &out, "");
    while (*lx->at != *quote) {
        if (lx->at == lx->end)
            JINJA_FAIL(lx->j, "a string is never closed; add its %c", *quote);
        if (*lx->at++ == '\\')
            read_escape(lx, &out);
        else
            jbuffer_put(lx->j, &out, lx->at - 1, 1, false);
    }
    /* Borrowed, so that no rendering grows it in place: threads share the template. */
    const jtext *text = jtext_borrow(lx->j, (str){out.data, out.len}, false);
    emit(lx, JTOKEN_LITERAL, quote, ++lx->at)->value = JSTRING(text);
}

/* Copies `marker` bytes and the digits that follow them, if any do. */
static bool copy_digits(lexer *lx, jbuffer *out, int marker, int base) {
    if (digit_value(lx->at[marker]) >= base)
        return false;
    jbuffer_put(lx->j, out, lx->at, (size_t)marker, false);
    for (lx->at += marker; digit_value(lx->at[*lx->at == '_']) < base; lx->at++)
        jbuffer_put(lx->j, out, lx->at, *lx->at != '_', false);
    return true;
}

static void read_number(lexer *lx) {
    const char *from = lx->at;
    const int prefix = *from == '0' ? from[1] | 0x20 : 0;
    const int base = prefix == 'x' ? 16 : prefix == 'o' ? 8 : prefix == 'b' ? 2 : 10;
    jbuffer digits = {0};
    lx->at += base == 10 ? 0 : 2;
    const bool any = copy_digits(lx, &digits, 0, base);
    bool real = false;
    if (base == 10 && from[-1] != '.') { /* `a.0.1` indexes twice */
        real = *lx->at == '.' && copy_digits(lx, &digits, 1, 10);
        if ((*lx->at | 0x20) == 'e')
            real |= copy_digits(lx, &digits, lx->at[1] == '-' || lx->at[1] == '+' ? 2 : 1, 10);
    }
    jbuffer_put(lx->j, &digits, "", 1, false);
    errno = 0;
    const jvalue value = real ? JFLOAT(strtod(digits.data, NULL)) : JINT(strtoll(digits.data, NULL, base));
    if (!any || (!real && errno))
        JINJA_FAIL(lx->j, "a number is malformed or does not fit in 64 bits");
    emit(lx, JTOKEN_LITERAL, from, lx->at)->value = value;
}

static void read_name_or_symbol(lexer *lx) {
    static const char *const pairs[] = {"**", "//", "==", "!=", "<=", ">="};
    const char *from = lx->at;
    uint32_t code;
    for (size_t size; lx->at < lx->end; lx->at += size) {
        size = utf8_next(lx->at, (size_t)(lx->end - lx->at), &code);
        if (code != '_' && !jclass_holds(JCLASS_ALNUM, code))
            break;
    }
    if (lx->at > from) {
        emit(lx, JTOKEN_NAME, from, lx->at);
        return;
    }
    const int size = (int)utf8_next(from, (size_t)(lx->end - from), &code);
    if (!code || !strchr("+-*/%~[](){}<>=!.:|,", *from))
        JINJA_FAIL(lx->j, "unexpected character '%.*s'", size, from);
    lx->at++;
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++)
        lx->at += begins(from, pairs[i]);
    emit(lx, JTOKEN_SYMBOL, from, lx->at);
}

static void read_tag(lexer *lx, const char *tag) {
    const bool block = tag[1] == '%';
    const char *close = block ? "%}" : "}}";
    const int line = emit(lx, block ? JTOKEN_BLOCK_OPEN : JTOKEN_PRINT_OPEN, tag, tag + 2)->line;
    for (ptrdiff_t braces = 0;;) {
        lx->at = after_space(lx, lx->at);
        count_lines(lx, lx->at);
        const char *after = braces > 0 ? NULL : after_close(lx, lx->at, close, block);
        if (after) {
            emit(lx, JTOKEN_CLOSE, lx->at, lx->at + 2);
            lx->at = after;
            return;
        }
        if (lx->at == lx->end) {
            lx->j->line = line;
            JINJA_FAIL(lx->j, "a tag is never closed; add %s", close);
        }
        braces += (*lx->at == '{') - (*lx->at == '}');
        if (*lx->at == '"' || *lx->at == '\'')
            read_string(lx);
        else if (digit_value(*lx->at) < 10)
            read_number(lx);
        else
            read_name_or_symbol(lx);
    }
}

/* Every line end becomes \n, and the last is dropped. */
static str normalise(jinja *j, str source) {
    char *text = jinja_alloc(j, source.len + 1, 1);
    size_t len = 0;
    for (size_t i = 0; i < source.len; i++)
        if (source.ptr[i] != '\n' || i == 0 || source.ptr[i - 1] != '\r')
            text[len++] = source.ptr[i] == '\r' ? '\n' : source.ptr[i];
    if (len && text[len - 1] == '\n')
        text[--len] = '\0';
    return (str){text, len};
}

const jtoken *jlexer_read(jinja *j, str source) {
    const str text = normalise(j, source);
    jtoken *first = NULL;
    lexer lx = {j, text.ptr, text.ptr + text.len, text.ptr, text.ptr, &first};
    const size_t valid = utf8_valid_prefix(text.ptr, text.len);
    j->line = 1;
    if (valid < text.len) {
        count_lines(&lx, text.ptr + valid);
        JINJA_FAIL(j, "the text is not UTF-8; save it in that encoding");
    }
    for (;;) {
        const char *tag = lx.at;
        while (tag < lx.end && !(tag[0] == '{' && (tag[1] == '{' || tag[1] == '%' || tag[1] == '#')))
            tag++;
        emit_data(&lx, tag);
        if (tag == lx.end)
            break;
        const char *raw = after_word_tag(&lx, tag, "raw", false);
        lx.at = raw ? raw : tag_contents(tag);
        if (raw)
            read_raw(&lx);
        else if (tag[1] == '#')
            skip_comment(&lx);
        else
            read_tag(&lx, tag);
    }
    jtoken *last = emit(&lx, JTOKEN_END, lx.end, lx.end);
    last->next = last;
    return first;
}
