/* Borrowed byte strings, and a buffer to build them in. */
#ifndef BASE_STR_H
#define BASE_STR_H

#include "base/error.h"

#include <stdarg.h>
#include <string.h>

/* Not terminated, and not owned. */
typedef struct str {
    const char *ptr;
    size_t len;
} str;

/* For "%.*s". Long strings are cut, since they may come from a stranger's file. */
#define STR_ARG(s) (int)((s).len < 200 ? (s).len : 200), (s).ptr

static inline str str_of(const char *text) {
    return (str){text, strlen(text)};
}

static inline bool str_equal(str a, str b) {
    return a.len == b.len && (a.len == 0 || memcmp(a.ptr, b.ptr, a.len) == 0);
}

static inline bool str_is(str s, const char *text) {
    return str_equal(s, str_of(text));
}

/* Without white space at either end. */
str str_trim(str s);

/* Orders bytewise, a prefix first. */
int str_compare(str a, str b);

/* Replaces each control character, C1 and line ends included, by '?'. The text may get shorter. */
void mask_controls(char *text);

/* As vsnprintf, then mask_controls. */
void format_line(char *line, size_t size, const char *format, va_list args);

typedef struct size_text {
    char text[24];
} size_text;

/* Such as "1.04 GiB". */
size_text format_size(uint64_t bytes);

/* Start from {0}. After an allocation fails, appends do nothing and `failed` stays set, so one check at
 * the end is enough. `data` is terminated once anything, even nothing, has been appended. */
typedef struct strbuf {
    char *data;
    size_t len, capacity;
    bool failed;
} strbuf;

void strbuf_append(strbuf *buf, const void *bytes, size_t len);
void strbuf_puts(strbuf *buf, const char *text);
void strbuf_putc(strbuf *buf, char c);
void strbuf_printf(strbuf *buf, const char *format, ...) PRINTF_LIKE(2);
void strbuf_truncate(strbuf *buf, size_t len);
void strbuf_free(strbuf *buf);

static inline str strbuf_view(const strbuf *buf) {
    return (str){buf->data ? buf->data : "", buf->len};
}

#endif
