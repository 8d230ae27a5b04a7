/* UTF-8 as Unicode defines it: no overlong forms, no surrogates, nothing past U+10FFFF. */
#ifndef BASE_UTF8_H
#define BASE_UTF8_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { UTF8_MAX_BYTES = 4, UTF8_MAX_CODE = 0x10FFFF, UTF8_REPLACEMENT = 0xFFFD, UTF8_UNFINISHED = -1 };

/* Reads the character that begins `text` (len > 0) and returns its length. Returns 0 if no character begins
 * like this, and UTF8_UNFINISHED if more bytes could complete one; `*code` is then UTF8_REPLACEMENT. */
static inline int utf8_decode(const char *text, size_t len, uint32_t *code) {
    const uint8_t *bytes = (const uint8_t *)text;
    const uint8_t lead = bytes[0];
    *code = lead < 0x80 ? lead : UTF8_REPLACEMENT;
    if (lead < 0xC2 || lead > 0xF4)
        return lead < 0x80;
    const int size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    uint32_t value = lead & (0x7FU >> size);
    for (int i = 1; i < size; i++) {
        if ((size_t)i == len)
            return UTF8_UNFINISHED;
        if (bytes[i] < low || bytes[i] > high)
            return 0;
        value = value << 6 | (bytes[i] & 0x3F);
        low = 0x80;
        high = 0xBF;
    }
    *code = value;
    return size;
}

/* As utf8_decode, but always advances: a stray byte reads as one UTF8_REPLACEMENT. */
static inline size_t utf8_next(const char *text, size_t len, uint32_t *code) {
    const int size = utf8_decode(text, len, code);
    return size > 0 ? (size_t)size : 1;
}

/* As utf8_next, but says only whether a terminal might obey the character: C0, DEL and C1. A stray byte
 * counts as Latin-1, so that C1 is also caught in its 8-bit form and when it arrives in two pieces. */
static inline size_t utf8_next_control(const char *text, size_t len, bool *is_control) {
    uint32_t code;
    const size_t size = utf8_next(text, len, &code);
    code = size == 1 ? (uint8_t)text[0] : code;
    *is_control = code < 0x20 || (code >= 0x7F && code < 0xA0);
    return size;
}

/* Writes up to UTF8_MAX_BYTES and returns how many. What is no character becomes UTF8_REPLACEMENT. */
static inline size_t utf8_encode(uint32_t code, char *out) {
    if (code > UTF8_MAX_CODE || (code >= 0xD800 && code <= 0xDFFF))
        code = UTF8_REPLACEMENT;
    const size_t size = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    for (size_t i = size - 1; i > 0; i--, code >>= 6)
        out[i] = (char)(0x80 | (code & 0x3F));
    out[0] = (char)(size == 1 ? code : 0xFF00U >> size | code);
    return size;
}

/* The length of the byte-order mark that begins `text`, or 0. */
static inline size_t utf8_mark_length(const char *text, size_t len) {
    return len >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
}

/* How many bytes at the start of `text` are whole, valid characters. */
static inline size_t utf8_valid_prefix(const char *text, size_t len) {
    size_t at = 0;
    uint32_t code;
    for (int size; at < len && (size = utf8_decode(text + at, len - at, &code)) > 0;)
        at += (size_t)size;
    return at;
}

/* How many bytes at the end of `text` (0 to 3) begin a character without finishing it. */
static inline size_t utf8_unfinished_tail(const char *text, size_t len) {
    uint32_t code;
    for (size_t tail = 1; tail < UTF8_MAX_BYTES && tail <= len; tail++)
        if (utf8_decode(text + len - tail, tail, &code) == UTF8_UNFINISHED)
            return tail;
    return 0;
}

#endif
