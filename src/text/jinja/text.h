/* Immutable UTF-8 strings that remember which of their bytes came from outside the template. Whatever
 * copies a byte copies its mark, so the marks of the output say where a user's text ended up. */
#ifndef JINJA_TEXT_H
#define JINJA_TEXT_H

#include "text/jinja/run.h"

/* Start from {0}. Bytes already written never move or change, so strings can point into them. */
typedef struct jbuffer {
    char *data;
    uint8_t *marks; /* one for each byte, or NULL while none is set */
    size_t len, capacity;
} jbuffer;

typedef struct jtext {
    const char *ptr;
    size_t len;
    const uint8_t *marks; /* one for each byte, or NULL */
    jbuffer *buffer;      /* that the string may grow into, or NULL */
} jtext;

#define JTEXT_NOT_FOUND SIZE_MAX

void jbuffer_put(jinja *j, jbuffer *out, const char *bytes, size_t len, bool marked);
void jbuffer_puts(jinja *j, jbuffer *out, const char *literal);
void jbuffer_put_code(jinja *j, jbuffer *out, uint32_t code, bool marked);
void jbuffer_fill(jinja *j, jbuffer *out, str piece, int64_t count);
void jbuffer_append(jinja *j, jbuffer *out, const jtext *text);
void jbuffer_append_part(jinja *j, jbuffer *out, const jtext *text, size_t start, size_t end);
/* `out` must not be written to again. */
const jtext *jbuffer_finish(jinja *j, const jbuffer *out);

/* `bytes` must outlive the run. */
const jtext *jtext_borrow(jinja *j, str bytes, bool marked);
const jtext *jtext_part(jinja *j, const jtext *text, size_t start, size_t end);
/* Adding to a string piece by piece takes linear time. */
const jtext *jtext_concat(jinja *j, const jtext *a, const jtext *b);

static inline str jtext_view(const jtext *text) {
    return (str){text->ptr, text->len};
}

static inline bool jtext_marked(const jtext *text, size_t at) {
    return text->marks && text->marks[at];
}

/* Characters, as Python counts them. An index past the end gives the length in bytes. */
size_t jtext_count(jinja *j, const jtext *text);
size_t jtext_offset(jinja *j, const jtext *text, size_t index);
/* Where the character after the one at `at` begins, and the one before it. */
size_t jtext_next(const jtext *text, size_t at, uint32_t *code);
size_t jtext_previous(const jtext *text, size_t at, uint32_t *code);

/* The first or last match that lies within [start, end), or JTEXT_NOT_FOUND. */
size_t jtext_find(jinja *j, const jtext *text, str needle, size_t start, size_t end);
size_t jtext_find_last(jinja *j, const jtext *text, str needle, size_t start, size_t end);

typedef enum jside { JSIDE_LEFT = 1, JSIDE_RIGHT = 2, JSIDE_BOTH = 3 } jside;

/* Removes `characters`, or white space if that is NULL. */
const jtext *jtext_strip(jinja *j, const jtext *text, const jtext *characters, jside side);
/* A negative limit replaces all. */
const jtext *jtext_replace(jinja *j, const jtext *text, const jtext *from, const jtext *to, int64_t limit);
/* Pads to `width` characters on the given side or sides. */
const jtext *jtext_pad(jinja *j, const jtext *text, int64_t width, str fill, jside side);
const jtext *jtext_escape_html(jinja *j, const jtext *text);

typedef enum jcase {
    JCASE_LOWER,
    JCASE_UPPER,
    JCASE_SWAP,
    JCASE_CAPITALIZE,
    JCASE_TITLE_METHOD, /* a word is a run of letters */
    JCASE_TITLE_FILTER, /* a word follows a space, a dash or an opening bracket */
} jcase;

const jtext *jtext_recase(jinja *j, const jtext *text, jcase mode);

typedef enum jclass {
    JCLASS_SPACE,
    JCLASS_DIGIT,
    JCLASS_ALPHA,
    JCLASS_ALNUM,
    JCLASS_LOWER,
    JCLASS_UPPER,
    JCLASS_ASCII,
    JCLASS_PRINTABLE,
    JCLASS_LINE_END,
} jclass;

bool jclass_holds(jclass kind, uint32_t code);
/* As Python's str.isspace and its kin. */
bool jtext_is(jinja *j, const jtext *text, jclass kind);

#endif
