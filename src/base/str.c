#include "base/str.h"

#include "base/memory.h"
#include "base/utf8.h"
#include "base/util.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

str str_trim(str s) {
    while (s.len && isspace((unsigned char)s.ptr[0]))
        s = (str){s.ptr + 1, s.len - 1};
    while (s.len && isspace((unsigned char)s.ptr[s.len - 1]))
        s.len--;
    return s;
}

int str_compare(str a, str b) {
    const size_t shared = MIN(a.len, b.len);
    const int order = shared ? memcmp(a.ptr, b.ptr, shared) : 0;
    return order ? order : (a.len > b.len) - (a.len < b.len);
}

void mask_controls(char *text) {
    char *to = text;
    for (const char *end = text + strlen(text); text < end;) {
        bool is_control;
        const size_t size = utf8_next_control(text, (size_t)(end - text), &is_control);
        memmove(to, is_control ? "?" : text, is_control ? 1 : size);
        to += is_control ? 1 : size;
        text += size;
    }
    *to = '\0';
}

void format_line(char *line, size_t size, const char *format, va_list args) {
    if (vsnprintf(line, size, format, args) >= (int)size)
        line[size - 1 - utf8_unfinished_tail(line, size - 1)] = '\0';
    mask_controls(line);
}

size_text format_size(uint64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double amount = (double)bytes;
    int unit = 0;
    for (; amount >= 1000 && unit < 4; unit++)
        amount /= 1024;
    size_text size;
    const int decimals = unit == 0 || amount >= 100 ? 0 : amount >= 10 ? 1 : 2;
    snprintf(size.text, sizeof size.text, "%.*f %s", decimals, amount, units[unit]);
    return size;
}

static bool make_room(strbuf *buf, size_t extra) {
    if (extra >= SIZE_MAX - buf->len || !ARRAY_RESERVE(buf->data, buf->capacity, buf->len + extra + 1))
        buf->failed = true;
    return !buf->failed;
}

void strbuf_append(strbuf *buf, const void *bytes, size_t len) {
    if (!make_room(buf, len))
        return;
    if (len)
        memcpy(buf->data + buf->len, bytes, len);
    buf->len += len;
    buf->data[buf->len] = '\0';
}

void strbuf_puts(strbuf *buf, const char *text) {
    strbuf_append(buf, text, strlen(text));
}

void strbuf_putc(strbuf *buf, char c) {
    strbuf_append(buf, &c, 1);
}

void strbuf_printf(strbuf *buf, const char *format, ...) {
    va_list args;
    va_start(args, format);
    const int len = vsnprintf(NULL, 0, format, args);
    va_end(args);
    buf->failed |= len < 0;
    if (buf->failed || !make_room(buf, (size_t)len))
        return;
    va_start(args, format);
    vsnprintf(buf->data + buf->len, (size_t)len + 1, format, args);
    va_end(args);
    buf->len += (size_t)len;
}

void strbuf_truncate(strbuf *buf, size_t len) {
    if (len < buf->len) {
        buf->len = len;
        buf->data[len] = '\0';
    }
}

void strbuf_free(strbuf *buf) {
    free(buf->data);
    *buf = (strbuf){0};
}
