#include "text/tokenizer/normalize.h"

#include "base/utf8.h"
#include "text/tokenizer/spelling.h"
#include "text/tokenizer/vocab.h"
#include "text/tokenizer/wordpiece.h"

#include <stdlib.h>
#include <utf8proc.h>

enum {
    FIRST_MARK = 0x300, /* text of earlier characters is NFC already */
    MAX_MARKS = 256,    /* utf8proc takes quadratic time to order a run of marks, so a longer one is cut */
};

void normalize_begin(const wyrm_vocab *vocab, strbuf *out) {
    strbuf_truncate(out, 0);
    strbuf_puts(out, vocab->spaces == SPACES_NORMALIZED && vocab->adds_space ? SPACE_MARK : "");
}

static bool is_mark(uint32_t code) {
    const utf8proc_category_t category = utf8proc_category((utf8proc_int32_t)code);
    return category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME;
}

/* Takes as much of the start of `text` as one call of utf8proc may have, and returns how much. */
static size_t compose_some(str text, strbuf *out) {
    size_t len = 0;
    bool may_change = false;
    uint32_t code;
    for (int size, marks = 0; len < text.len && marks < MAX_MARKS &&
                              (size = utf8_decode(text.ptr + len, text.len - len, &code)) > 0;
         len += (size_t)size) {
        may_change |= code >= FIRST_MARK;
        marks = code >= FIRST_MARK && is_mark(code) ? marks + 1 : 0;
    }
    if (!may_change) {
        len += len == 0; /* a stray byte */
        strbuf_append(out, text.ptr, len);
        return len;
    }
    utf8proc_uint8_t *composed;
    const utf8proc_ssize_t size = utf8proc_map((const utf8proc_uint8_t *)text.ptr, (utf8proc_ssize_t)len,
                                               &composed, UTF8PROC_STABLE | UTF8PROC_COMPOSE);
    if (size < 0)
        out->failed = true;
    else
        strbuf_append(out, composed, (size_t)size);
    free(composed);
    return len;
}

void normalize_append(const wyrm_vocab *vocab, str text, strbuf *out) {
    if (vocab->model == VOCAB_WORDPIECE) {
        wordpiece_normalize(vocab, text, out);
        return;
    }
    for (size_t at = 0; at < text.len;) {
        const char *space =
            vocab->spaces == SPACES_NORMALIZED ? memchr(text.ptr + at, ' ', text.len - at) : NULL;
        const size_t end = space ? (size_t)(space - text.ptr) : text.len;
        while (vocab->uses_nfc && at < end)
            at += compose_some((str){text.ptr + at, end - at}, out);
        strbuf_append(out, text.ptr + at, end - at);
        strbuf_puts(out, space ? SPACE_MARK : "");
        at = end + 1;
    }
}
