/* Turns one value into JSON as it streams in, whether it is written as JSON, as Python, or with bare keys
 * and a quote token. Outermost parentheses hold keyword arguments, and become an object. */
#ifndef CHAT_LITERAL_H
#define CHAT_LITERAL_H

#include "base/str.h"

/* Start from {0} and a `quote`; free `closers` afterwards. */
typedef struct literal_reader {
    const char *quote; /* round strings that have no escapes, or NULL */
    strbuf closers;    /* the JSON that closes each open bracket */
    char string_quote; /* the first byte of what ends the string or bare key being read, or 0 */
    bool has_keywords, wants_key, done;
} literal_reader;

/* Returns how much of `text` it used. It leaves what follows the value and, unless `last` is set, the few
 * bytes whose meaning depends on those to come. */
size_t literal_read(literal_reader *reader, str text, bool last, strbuf *json);

/* Gets ready for another value. */
void literal_restart(literal_reader *reader);

/* Appends text as it stands inside a JSON string. */
void literal_escape(strbuf *json, str text);

#endif
