#include "cli/input.h"

#include "base/file.h"
#include "hub/json.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static wyrm_status too_long(wyrm_error *err) {
    return FAIL(err, WYRM_ERR_IO, "standard input is over %d MiB; send less", MAX_INPUT_BYTES >> 20);
}

static wyrm_status read_standard_input(strbuf *bytes, wyrm_error *err) {
    char block[16384];
    for (ssize_t got; (got = read(STDIN_FILENO, block, sizeof block)) != 0;) {
        if (got < 0)
            return file_fail(err, "read", "standard input");
        strbuf_append(bytes, block, (size_t)got);
        if (bytes->failed)
            return FAIL_MEMORY(err);
        if (bytes->len > MAX_INPUT_BYTES)
            return too_long(err);
    }
    return WYRM_OK;
}

wyrm_status input_read_bytes(const char *path, strbuf *bytes, wyrm_error *err) {
    strbuf_append(bytes, "", 0);
    const bool is_stdin = strcmp(path, "-") == 0 || strcmp(path, "/dev/stdin") == 0;
    TRY(is_stdin ? read_standard_input(bytes, err) : file_read(path, MAX_INPUT_BYTES, bytes, err));
    return bytes->failed ? FAIL_MEMORY(err) : WYRM_OK;
}

static wyrm_status read_to_line_end(text_place *place, strbuf *text, wyrm_error *err) {
    strbuf bytes = {0};
    for (int c; bytes.len <= MAX_INPUT_BYTES && (c = getchar()) != EOF;) {
        strbuf_putc(&bytes, (char)c);
        if (bytes.failed || text_ends_line(strbuf_view(&bytes), place))
            break;
    }
    const wyrm_status status = bytes.failed ? FAIL_MEMORY(err)
                               : bytes.len > MAX_INPUT_BYTES
                                   ? too_long(err)
                                   : text_decode("standard input", strbuf_view(&bytes), place, text, err);
    strbuf_free(&bytes);
    return status;
}

/* Looking past a carriage return could wait for a writer that is waiting for the reply. So the newline that
 * may follow is met at the start of the next line. */
wyrm_status input_read_line(text_place *place, strbuf *text, wyrm_error *err) {
    const size_t start = text->len;
    const bool after_return = place->after_return;
    TRY(read_to_line_end(place, text, err));
    return after_return && text->len == start && !feof(stdin) ? read_to_line_end(place, text, err) : WYRM_OK;
}

wyrm_status input_read_text(const char *path, strbuf *text, wyrm_error *err) {
    strbuf bytes = {0};
    wyrm_status status = input_read_bytes(path, &bytes, err);
    if (status == WYRM_OK)
        status = text_decode(strcmp(path, "-") == 0 ? "standard input" : path, strbuf_view(&bytes),
                             &(text_place){0}, text, err);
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

/* Hugging Face keeps templates in tokenizer_config.json and chat_template.json. */
wyrm_status input_read_template(const char *path, strbuf *source, wyrm_error *err) {
    TRY(input_read_text(path, source, err));
    json_t *config;
    TRY(json_decode(strbuf_view(source), JSON_DECODE_INT_AS_REAL, &config, NULL, err));
    const str inner = template_named(json_object_get(config, "chat_template"), "default");
    const bool is_other_json = config && !inner.len && !strstr(source->data, "{{");
    if (inner.len) {
        strbuf_truncate(source, 0);
        strbuf_puts(source, inner.ptr);
    }
    json_decref(config);
    if (is_other_json)
        return FAIL(err, WYRM_ERR_FORMAT, "'%s' is JSON without a chat_template; name a Jinja template",
                    path);
    return source->failed ? FAIL_MEMORY(err) : WYRM_OK;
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
