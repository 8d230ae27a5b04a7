#include "cli/input.h"

#include "base/file.h"
#include "base/utf8.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const size_t input_limit = (size_t)256 << 20;

static wyrm_status too_long(wyrm_error *err) {
    return FAIL(err, WYRM_ERR_IO, "standard input is over %zu MiB; send less", input_limit >> 20);
}

static wyrm_status read_standard_input(strbuf *bytes, wyrm_error *err) {
    char block[16384];
    for (ssize_t got; (got = read(STDIN_FILENO, block, sizeof block)) != 0;) {
        if (got < 0)
            return file_fail(err, "read", "standard input");
        strbuf_append(bytes, block, (size_t)got);
        if (bytes->failed)
            return FAIL_MEMORY(err);
        if (bytes->len > input_limit)
            return too_long(err);
    }
    return WYRM_OK;
}

wyrm_status input_read_bytes(const char *path, strbuf *bytes, wyrm_error *err) {
    strbuf_append(bytes, "", 0);
    TRY(strcmp(path, "-") == 0 ? read_standard_input(bytes, err) : file_read(path, input_limit, bytes, err));
    return bytes->failed ? FAIL_MEMORY(err) : WYRM_OK;
}

/* Each reader consumes one character and returns it, or returns 0 if the bytes are not text. */
typedef struct reader {
    const uint8_t *at, *end;
    text_encoding encoding;
} reader;

static uint32_t next_utf8(reader *r) {
    uint32_t code;
    const int size = utf8_decode((const char *)r->at, (size_t)(r->end - r->at), &code);
    r->at += size > 0 ? size : 0;
    return size > 0 ? code : 0;
}

static uint32_t next_unit(reader *r) {
    if (r->end - r->at < 2)
        return 0;
    r->at += 2;
    return r->encoding == TEXT_UTF16_BIG ? (uint32_t)r->at[-2] << 8 | r->at[-1]
                                         : (uint32_t)r->at[-1] << 8 | r->at[-2];
}

static uint32_t next_utf16(reader *r) {
    const uint32_t high = next_unit(r);
    if (high >> 10 != 0xD800 >> 10)
        return high;
    const uint32_t low = next_unit(r);
    return low >> 10 == 0xDC00 >> 10 ? 0x10000 + ((high & 0x3FF) << 10 | (low & 0x3FF)) : 0;
}

static bool skip_mark(reader *r, const char *mark) {
    const size_t len = strlen(mark);
    const bool found = (size_t)(r->end - r->at) >= len && memcmp(r->at, mark, len) == 0;
    r->at += found ? len : 0;
    return found;
}

static text_encoding skip_any_mark(reader *r) {
    if (skip_mark(r, "\xFF\xFE"))
        return TEXT_UTF16_LITTLE;
    if (skip_mark(r, "\xFE\xFF"))
        return TEXT_UTF16_BIG;
    r->at += utf8_mark_length((const char *)r->at, (size_t)(r->end - r->at));
    return TEXT_UTF8;
}

static reader reader_of(str bytes, text_encoding encoding) {
    reader r = {(const uint8_t *)bytes.ptr, (const uint8_t *)bytes.ptr + bytes.len, encoding};
    if (encoding == TEXT_UNSEEN)
        r.encoding = skip_any_mark(&r);
    return r;
}

static bool is_line_end(uint32_t c) {
    return c == '\n' || c == '\r';
}

/* `bytes` are whole lines, which begin at `place`. */
static wyrm_status decode(const char *path, str bytes, text_place *place, strbuf *text, wyrm_error *err) {
    reader r = reader_of(bytes, place->encoding);
    place->encoding = r.encoding;
    strbuf_append(text, "", 0);
    for (uint32_t c; r.at < r.end; place->previous = c) {
        c = r.encoding == TEXT_UTF8 ? next_utf8(&r) : next_utf16(&r);
        if (c == 0 || c >> 11 == 0xD800 >> 11)
            return FAIL(err, WYRM_ERR_FORMAT, "line %zu of '%s' is not UTF-8 text; save the file as UTF-8",
                        place->lines + 1, strcmp(path, "-") == 0 ? "standard input" : path);
        if (c == '\n' && place->previous == '\r')
            continue;
        char encoded[UTF8_MAX_BYTES];
        strbuf_append(text, encoded, utf8_encode(c == '\r' ? '\n' : c, encoded));
        place->lines += is_line_end(c);
    }
    return text->failed ? FAIL_MEMORY(err) : WYRM_OK;
}

static bool ends_line(str bytes, text_encoding known) {
    const text_encoding encoding = reader_of(bytes, known).encoding;
    if (encoding == TEXT_UTF8)
        return is_line_end((uint8_t)bytes.ptr[bytes.len - 1]);
    reader last = reader_of((str){bytes.ptr + bytes.len - 2 + bytes.len % 2, 2 - bytes.len % 2}, encoding);
    return is_line_end(next_unit(&last));
}

static wyrm_status read_to_line_end(text_place *place, strbuf *text, wyrm_error *err) {
    strbuf bytes = {0};
    for (int c; bytes.len <= input_limit && (c = getchar()) != EOF;) {
        strbuf_putc(&bytes, (char)c);
        if (bytes.failed || ends_line(strbuf_view(&bytes), place->encoding))
            break;
    }
    const wyrm_status status = bytes.failed              ? FAIL_MEMORY(err)
                               : bytes.len > input_limit ? too_long(err)
                                                         : decode("-", strbuf_view(&bytes), place, text, err);
    strbuf_free(&bytes);
    return status;
}

/* Looking past a carriage return could wait for a writer that is waiting for the reply. So the newline that
 * may follow is met at the start of the next line. */
wyrm_status input_read_line(text_place *place, strbuf *text, wyrm_error *err) {
    const size_t start = text->len;
    const bool after_return = place->previous == '\r';
    TRY(read_to_line_end(place, text, err));
    return after_return && text->len == start && !feof(stdin) ? read_to_line_end(place, text, err) : WYRM_OK;
}

wyrm_status input_read_text(const char *path, strbuf *text, wyrm_error *err) {
    strbuf bytes = {0};
    wyrm_status status = input_read_bytes(path, &bytes, err);
    if (status == WYRM_OK)
        status = decode(path, strbuf_view(&bytes), &(text_place){0}, text, err);
    strbuf_free(&bytes);
    return status;
}

wyrm_status input_read_prompt(const char *path, strbuf *text, wyrm_error *err) {
    const size_t start = text->len;
    TRY(input_read_text(path, text, err));
    if (text->len > start && text->data[text->len - 1] == '\n')
        strbuf_truncate(text, text->len - 1);
    return WYRM_OK;
}

void input_unescape(const char *text, strbuf *out) {
    static const char letters[] = "nrt'\"\\", meanings[] = "\n\r\t'\"\\";
    strbuf_append(out, "", 0);
    while (*text) {
        const char *letter = text[0] == '\\' && text[1] ? strchr(letters, text[1]) : NULL;
        if (letter) {
            strbuf_putc(out, meanings[letter - letters]);
            text += 2;
        } else if (text[0] == '\\' && text[1] == 'x' && isxdigit((unsigned char)text[2]) &&
                   isxdigit((unsigned char)text[3])) {
            strbuf_putc(out, (char)strtol((char[]){text[2], text[3], 0}, NULL, 16));
            text += 4;
        } else {
            strbuf_putc(out, *text++);
        }
    }
}
