#include "text/chat/literal.h"

#include "base/util.h"

#include <ctype.h>

enum { MAX_WORD_BYTES = 1024 };

static const char *const CONSTANTS[][2] = {{"true", "True"}, {"false", "False"}, {"null", "None"}};

void literal_escape(strbuf *json, str text) {
    static const char special[] = {'"', '\\', '\n', '\r', '\t'}, letters[] = "\"\\nrt";
    for (size_t i = 0; i < text.len; i++) {
        const char *named = memchr(special, text.ptr[i], sizeof special);
        if (named)
            strbuf_printf(json, "\\%c", letters[named - special]);
        else if ((unsigned char)text.ptr[i] < ' ')
            strbuf_printf(json, "\\u%04x", text.ptr[i]);
        else
            strbuf_putc(json, text.ptr[i]);
    }
}

static bool is_among(char c, const char *choices) {
    return c && strchr(choices, c);
}

static bool is_letter(char c) {
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
}

typedef enum sighting { UNSEEN, MAYBE, SEEN } sighting;

static sighting sees_quote(const literal_reader *r, str text, bool last) {
    const size_t len = r->quote ? strlen(r->quote) : 0;
    if (!len || memcmp(text.ptr, r->quote, MIN(len, text.len)) != 0)
        return UNSEEN;
    return text.len >= len ? SEEN : last ? UNSEEN : MAYBE;
}

/* A bare key may hold a colon, as in og:title, where no value could follow it. */
static sighting sees_key_end(str text, bool last) {
    if (*text.ptr != ':' || (text.len > 1 && text.ptr[1] == '/'))
        return UNSEEN;
    if (text.len > 1 && !is_letter(text.ptr[1]))
        return SEEN;
    for (size_t i = 0; i < 2 * COUNT_OF(CONSTANTS); i++) {
        const str word = str_of(CONSTANTS[i / 2][i % 2]);
        if (memcmp(text.ptr + 1, word.ptr, MIN(word.len, text.len - 1)) != 0)
            continue;
        if (text.len - 1 <= word.len)
            return last ? SEEN : MAYBE;
        if (is_among(text.ptr[1 + word.len], ",} \t\r\n"))
            return SEEN;
    }
    return UNSEEN;
}

/* Each of the readers below returns the bytes that it used, or 0 to wait for more. */

static size_t read_escape(str text, bool last, strbuf *json) {
    const char letter = text.len > 1 ? text.ptr[1] : '\0';
    const size_t wanted = letter == 'u' ? 6 : letter == 'x' ? 4 : 2;
    size_t len = MIN(text.len, 2);
    while (len < MIN(wanted, text.len) && isxdigit((unsigned char)text.ptr[len]))
        len++;
    if (len < wanted && len == text.len && !last)
        return 0;
    if (len < wanted || !is_among(letter, "\"\\/bfnrtux'")) {
        strbuf_puts(json, "\\\\"); /* as in Python, it stands for itself */
        return 1;
    }
    if (letter == 'x')
        strbuf_printf(json, "\\u00%.2s", text.ptr + 2);
    else
        strbuf_append(json, text.ptr + (letter == '\''), len - (letter == '\''));
    return len;
}

static size_t read_string(literal_reader *r, str text, bool last, strbuf *json) {
    const bool escapes = r->string_quote == '"' || r->string_quote == '\'';
    const sighting key_end = r->string_quote == ':' ? sees_key_end(text, last) : UNSEEN;
    if (key_end == MAYBE)
        return 0;
    if (key_end == SEEN) {
        strbuf_puts(json, "\":");
        r->string_quote = 0;
        r->wants_key = false;
        return 1;
    }
    if (escapes && *text.ptr == '\\')
        return read_escape(text, last, json);
    sighting end = !escapes ? sees_quote(r, text, last) : *text.ptr == r->string_quote ? SEEN : UNSEEN;
    if (end == SEEN && r->string_quote == '\'') /* models leave apostrophes unescaped */
        end = text.len > 1 ? (is_letter(text.ptr[1]) ? UNSEEN : SEEN) : last ? SEEN : MAYBE;
    if (end == MAYBE)
        return 0;
    if (end == UNSEEN) {
        literal_escape(json, (str){text.ptr, 1});
        return 1;
    }
    strbuf_putc(json, '"');
    r->string_quote = 0;
    r->done = !r->closers.len;
    return escapes ? 1 : strlen(r->quote);
}

static void write_word(const literal_reader *r, str word, strbuf *json) {
    for (size_t i = 0; i < COUNT_OF(CONSTANTS) && !r->wants_key; i++) {
        if (str_is(word, CONSTANTS[i][0]) || str_is(word, CONSTANTS[i][1])) {
            strbuf_puts(json, CONSTANTS[i][0]);
            return;
        }
    }
    bool number = !r->wants_key && is_among(*word.ptr, "-0123456789");
    for (size_t i = 0; number && i < word.len; i++)
        number = is_among(word.ptr[i], "-+.eE0123456789");
    strbuf_puts(json, number ? "" : "\"");
    literal_escape(json, word);
    strbuf_puts(json, number ? "" : "\"");
}

static size_t read_word(literal_reader *r, str text, bool last, strbuf *json) {
    const char *stops = !r->wants_key                            ? ",]}) \t\r\n"
                        : r->has_keywords && r->closers.len == 1 ? "=,})\n"
                                                                 : ":=,})\n";
    size_t len = 1;
    while (len < text.len && !is_among(text.ptr[len], stops) &&
           (len < MAX_WORD_BYTES || ((unsigned char)text.ptr[len] & 0xC0) == 0x80))
        len++;
    if (len == text.len && !last)
        return 0;
    while (text.ptr[len - 1] == ' ')
        len--;
    write_word(r, (str){text.ptr, len}, json);
    r->done = !r->closers.len;
    return len;
}

static size_t read_token(literal_reader *r, str text, bool last, strbuf *json) {
    const char c = *text.ptr;
    const size_t depth = r->closers.len;
    const sighting quote = sees_quote(r, text, last);
    if (quote == MAYBE)
        return 0;
    if (quote == UNSEEN && r->quote && r->wants_key && !is_among(c, "\":} \t\r\n")) {
        r->string_quote = ':';
        strbuf_putc(json, '"');
        return read_string(r, text, last, json);
    }
    if (quote == SEEN || c == '"' || c == '\'') {
        r->string_quote = c;
        strbuf_putc(json, '"');
        return quote == SEEN ? strlen(r->quote) : 1;
    }
    if (is_among(c, "{[(")) {
        r->has_keywords |= c == '(' && !depth;
        r->wants_key = c == '{' || (c == '(' && !depth);
        strbuf_putc(json, r->wants_key ? '{' : '[');
        strbuf_putc(&r->closers, r->wants_key ? '}' : ']');
    } else if (depth && is_among(c, "}])")) {
        strbuf_putc(json, r->closers.data[depth - 1]);
        strbuf_truncate(&r->closers, depth - 1);
        r->wants_key = false;
        r->done = depth == 1;
    } else if (depth && is_among(c, ",:=")) {
        r->wants_key = c == ',' && r->closers.data[depth - 1] == '}';
        strbuf_putc(json, c == ',' ? ',' : ':');
    } else if (is_among(c, " \t\r\n")) {
        strbuf_putc(json, c);
    } else {
        return read_word(r, text, last, json);
    }
    return 1;
}

void literal_restart(literal_reader *reader) {
    strbuf_truncate(&reader->closers, 0);
    *reader = (literal_reader){.quote = reader->quote, .closers = reader->closers};
}

size_t literal_read(literal_reader *reader, str text, bool last, strbuf *json) {
    size_t at = 0;
    for (size_t used = 1; used && at < text.len && !reader->done; at += used) {
        const str rest = {text.ptr + at, text.len - at};
        used = (reader->string_quote ? read_string : read_token)(reader, rest, last, json);
    }
    json->failed |= reader->closers.failed;
    return at;
}
