#include "base/encoding.h"

#include "base/utf8.h"

#include <iconv.h>
#include <stdlib.h>

text_encoding text_encoding_of(str bytes) {
    const str mark = {bytes.ptr, bytes.len < 2 ? 0 : 2};
    return str_is(mark, "\xFF\xFE")   ? TEXT_UTF16_LITTLE
           : str_is(mark, "\xFE\xFF") ? TEXT_UTF16_BIG
                                      : TEXT_UTF8;
}

static text_encoding encoding_of(str bytes, text_encoding known) {
    return known == TEXT_UNSEEN ? text_encoding_of(bytes) : known;
}

/* `out` has room for twice as many bytes. What cannot be converted becomes a zero, which no text has. */
static str from_utf16(str bytes, text_encoding encoding, char *out) {
    iconv_t converter = iconv_open("UTF-8", encoding == TEXT_UTF16_BIG ? "UTF-16BE" : "UTF-16LE");
    char *in = (char *)bytes.ptr, *end = out;
    if ((intptr_t)converter != -1) {
        iconv(converter, &in, &bytes.len, &end, &(size_t){2 * bytes.len});
        iconv_close(converter);
    }
    *end = '\0';
    return (str){out, (size_t)(end - out) + (bytes.len > 0)};
}

static bool is_line_end(char c) {
    return c == '\n' || c == '\r';
}

wyrm_status text_decode(const char *name, str bytes, text_place *place, strbuf *text, wyrm_error *err) {
    const bool is_start = place->encoding == TEXT_UNSEEN;
    place->encoding = encoding_of(bytes, place->encoding);
    char *converted = NULL;
    if (place->encoding != TEXT_UTF8) {
        if (!(converted = malloc(2 * bytes.len + 1)))
            return FAIL_MEMORY(err);
        bytes = from_utf16(bytes, place->encoding, converted);
    }
    const size_t valid = utf8_valid_prefix(bytes.ptr, strnlen(bytes.ptr, bytes.len));
    strbuf_append(text, "", 0);
    for (size_t at = is_start ? utf8_mark_length(bytes.ptr, valid) : 0; at < valid; at++) {
        const char c = bytes.ptr[at];
        if (c != '\n' || !place->after_return) {
            strbuf_append(text, c == '\r' ? "\n" : &c, 1);
            place->lines += is_line_end(c);
        }
        place->after_return = c == '\r';
    }
    free(converted);
    if (valid < bytes.len)
        return FAIL(err, WYRM_ERR_FORMAT, "line %zu of '%s' is not UTF-8 text; save the file as UTF-8",
                    place->lines + 1, name);
    return text->failed ? FAIL_MEMORY(err) : WYRM_OK;
}

bool text_ends_line(str bytes, const text_place *place) {
    const text_encoding encoding = encoding_of(bytes, place->encoding);
    const char *last = bytes.ptr + bytes.len - 1;
    if (encoding == TEXT_UTF8)
        return is_line_end(*last);
    const int big = encoding == TEXT_UTF16_BIG;
    return bytes.len % 2 == 0 && is_line_end(last[big - 1]) && !last[-big];
}
