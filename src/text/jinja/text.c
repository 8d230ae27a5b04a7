#include "text/jinja/text.h"

#include "base/utf8.h"
#include "base/util.h"

static void make_room(jinja *j, jbuffer *out, size_t extra, bool with_marks) {
    jinja_spend_bytes(j, extra);
    if (extra > JINJA_MAX_TEXT - out->len)
        JINJA_FAIL_AT_LIMIT(j, "the text grows past %d MiB; shorten the input or use another template",
                            JINJA_MAX_TEXT >> 20);
    if (!out->data || out->len + extra > out->capacity) {
        const jbuffer old = *out;
        out->capacity = MIN(MAX(old.len + extra + 32, 2 * old.capacity), JINJA_MAX_TEXT);
        out->data = jinja_alloc(j, out->capacity, 1);
        if (old.data)
            memcpy(out->data, old.data, old.len);
        if (old.marks)
            out->marks = memcpy(jinja_alloc(j, out->capacity, 1), old.marks, old.len);
    }
    if (with_marks && !out->marks)
        out->marks = jinja_alloc(j, out->capacity, 1);
}

void jbuffer_put(jinja *j, jbuffer *out, const char *bytes, size_t len, bool marked) {
    make_room(j, out, len, marked);
    memcpy(out->data + out->len, bytes, len);
    if (marked)
        memset(out->marks + out->len, 1, len);
    out->len += len;
}

void jbuffer_puts(jinja *j, jbuffer *out, const char *literal) {
    jbuffer_put(j, out, literal, strlen(literal), false);
}

void jbuffer_put_code(jinja *j, jbuffer *out, uint32_t code, bool marked) {
    char bytes[UTF8_MAX_BYTES];
    jbuffer_put(j, out, bytes, utf8_encode(code, bytes), marked);
}

void jbuffer_fill(jinja *j, jbuffer *out, str piece, int64_t count) {
    for (int64_t i = 0; i < count && piece.len; i++)
        jbuffer_put(j, out, piece.ptr, piece.len, false);
}

void jbuffer_append_part(jinja *j, jbuffer *out, const jtext *text, size_t start, size_t end) {
    make_room(j, out, end - start, text->marks != NULL);
    memcpy(out->data + out->len, text->ptr + start, end - start);
    if (text->marks)
        memcpy(out->marks + out->len, text->marks + start, end - start);
    out->len += end - start;
}

void jbuffer_append(jinja *j, jbuffer *out, const jtext *text) {
    jbuffer_append_part(j, out, text, 0, text->len);
}

static const jtext *buffer_tail(jinja *j, jbuffer *buffer, size_t len) {
    const size_t start = buffer->len - len;
    jtext *text = JINJA_NEW(j, jtext);
    *text = (jtext){buffer->data + start, len, buffer->marks ? buffer->marks + start : NULL, buffer};
    return text;
}

const jtext *jbuffer_finish(jinja *j, const jbuffer *out) {
    static const jtext empty = {.ptr = ""};
    if (!out->len)
        return &empty;
    jbuffer *kept = JINJA_NEW(j, jbuffer);
    *kept = *out;
    return buffer_tail(j, kept, kept->len);
}

const jtext *jtext_borrow(jinja *j, str bytes, bool marked) {
    jtext *text = JINJA_NEW(j, jtext);
    text->ptr = bytes.ptr;
    text->len = bytes.len;
    if (marked && (!j->ones.bytes || j->ones.count < bytes.len)) {
        const size_t count = MAX(bytes.len, 2 * j->ones.count);
        j->ones.bytes = memset(jinja_alloc(j, count, 1), 1, count);
        j->ones.count = count;
    }
    text->marks = marked ? j->ones.bytes : NULL;
    return text;
}

const jtext *jtext_part(jinja *j, const jtext *text, size_t start, size_t end) {
    if (start == 0 && end == text->len)
        return text;
    jtext *part = JINJA_NEW(j, jtext);
    *part = (jtext){text->ptr + start, end - start, text->marks ? text->marks + start : NULL, text->buffer};
    return part;
}

const jtext *jtext_concat(jinja *j, const jtext *a, const jtext *b) {
    if (!a->len || !b->len)
        return a->len ? a : b;
    jbuffer *buffer = a->buffer;
    if (!buffer || a->ptr + a->len != buffer->data + buffer->len) {
        buffer = JINJA_NEW(j, jbuffer);
        make_room(j, buffer, a->len + b->len, false);
        jbuffer_append(j, buffer, a);
    }
    jbuffer_append(j, buffer, b);
    return buffer_tail(j, buffer, a->len + b->len);
}

size_t jtext_next(const jtext *text, size_t at, uint32_t *code) {
    return at + utf8_next(text->ptr + at, text->len - at, code);
}

size_t jtext_previous(const jtext *text, size_t at, uint32_t *code) {
    size_t start = at - 1;
    while (start > 0 && ((uint8_t)text->ptr[start] & 0xC0) == 0x80)
        start--;
    utf8_next(text->ptr + start, at - start, code);
    return start;
}

size_t jtext_count(jinja *j, const jtext *text) {
    if (j->cursor.text != text) {
        jinja_spend_bytes(j, text->len);
        j->cursor.text = text;
        j->cursor.count = j->cursor.index = j->cursor.offset = 0;
        for (size_t at = 0; at < text->len; at++)
            j->cursor.count += ((uint8_t)text->ptr[at] & 0xC0) != 0x80;
    }
    return j->cursor.count;
}

size_t jtext_offset(jinja *j, const jtext *text, size_t index) {
    const size_t count = jtext_count(j, text);
    if (index >= count || count == text->len)
        return index >= count ? text->len : index;
    uint32_t code;
    jinja_spend(j, MAX(index, j->cursor.index) - MIN(index, j->cursor.index));
    for (; j->cursor.index < index; j->cursor.index++)
        j->cursor.offset = jtext_next(text, j->cursor.offset, &code);
    for (; j->cursor.index > index; j->cursor.index--)
        j->cursor.offset = jtext_previous(text, j->cursor.offset, &code);
    return j->cursor.offset;
}

size_t jtext_find(jinja *j, const jtext *text, str needle, size_t start, size_t end) {
    if (start > end || needle.len > end - start)
        return JTEXT_NOT_FOUND;
    const char *found = memmem(text->ptr + start, end - start, needle.ptr, needle.len);
    const size_t at = found ? (size_t)(found - text->ptr) : end;
    jinja_spend_bytes(j, at - start + needle.len);
    return found ? at : JTEXT_NOT_FOUND;
}

size_t jtext_find_last(jinja *j, const jtext *text, str needle, size_t start, size_t end) {
    for (; end >= start + needle.len; end--) {
        jinja_spend(j, 1 + needle.len / 64);
        if (memcmp(text->ptr + end - needle.len, needle.ptr, needle.len) == 0)
            return end - needle.len;
    }
    return JTEXT_NOT_FOUND;
}

static bool is_stripped(jinja *j, const jtext *characters, uint32_t code) {
    jinja_spend(j, 1);
    if (!characters)
        return jclass_holds(JCLASS_SPACE, code);
    char bytes[UTF8_MAX_BYTES];
    const str character = {bytes, utf8_encode(code, bytes)};
    return jtext_find(j, characters, character, 0, characters->len) != JTEXT_NOT_FOUND;
}

const jtext *jtext_strip(jinja *j, const jtext *text, const jtext *characters, jside side) {
    size_t start = 0, end = text->len;
    uint32_t code;
    while (side & JSIDE_LEFT && start < end) {
        const size_t next = jtext_next(text, start, &code);
        if (!is_stripped(j, characters, code))
            break;
        start = next;
    }
    while (side & JSIDE_RIGHT && start < end) {
        const size_t previous = jtext_previous(text, end, &code);
        if (!is_stripped(j, characters, code))
            break;
        end = previous;
    }
    return jtext_part(j, text, start, end);
}

const jtext *jtext_replace(jinja *j, const jtext *text, const jtext *from, const jtext *to, int64_t limit) {
    jbuffer out = {0};
    size_t done = 0;
    uint32_t code;
    for (size_t search = 0; limit != 0; limit -= limit > 0) {
        const size_t at = jtext_find(j, text, jtext_view(from), search, text->len);
        if (at == JTEXT_NOT_FOUND)
            break;
        jbuffer_append_part(j, &out, text, done, at);
        jbuffer_append(j, &out, to);
        done = search = at + from->len;
        if (!from->len)
            search = at < text->len ? jtext_next(text, at, &code) : at + 1;
    }
    if (!out.data)
        return text;
    jbuffer_append_part(j, &out, text, done, text->len);
    return jbuffer_finish(j, &out);
}

const jtext *jtext_pad(jinja *j, const jtext *text, int64_t width, str fill, jside side) {
    const int64_t missing = MAX(width, 0) - (int64_t)jtext_count(j, text);
    const int64_t centred = missing / 2 + (missing & width & 1); /* as str.center rounds */
    const int64_t left = side == JSIDE_BOTH ? centred : side == JSIDE_LEFT ? missing : 0;
    if (missing <= 0)
        return text;
    jbuffer out = {0};
    jbuffer_fill(j, &out, fill, left);
    jbuffer_append(j, &out, text);
    jbuffer_fill(j, &out, fill, missing - left);
    return jbuffer_finish(j, &out);
}

const jtext *jtext_escape_html(jinja *j, const jtext *text) {
    static const char special[] = {'&', '<', '>', '\'', '"'};
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    jbuffer out = {0};
    for (size_t at = 0; at < text->len; at++) {
        const char *found = memchr(special, text->ptr[at], sizeof special);
        const str piece = found ? str_of(entities[found - special]) : (str){text->ptr + at, 1};
        jbuffer_put(j, &out, piece.ptr, piece.len, jtext_marked(text, at));
    }
    return jbuffer_finish(j, &out);
}
