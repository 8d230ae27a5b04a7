/* Text to tokens: special tokens are cut out, and each stretch between them is normalised. Those special
 * tokens that are spelled in normalised text are cut out of that, and what remains is split into pieces and
 * merged. */
#include "base/log.h"
#include "base/util.h"
#include "text/tokenizer/merge.h"
#include "text/tokenizer/normalize.h"
#include "text/tokenizer/spelling.h"
#include "text/tokenizer/wordpiece.h"

#include <stdlib.h>

/* Keeps positions within 32 bits, even with every space spelled in three bytes. */
#define MAX_TEXT_BYTES ((size_t)1 << 30)

wyrm_status wyrm_tokens_append(wyrm_tokens *tokens, const wyrm_token *ids, size_t count, wyrm_error *err) {
    if (count > SIZE_MAX - tokens->count ||
        !ARRAY_RESERVE(tokens->ids, tokens->capacity, tokens->count + count))
        return FAIL_MEMORY(err);
    if (count)
        memcpy(tokens->ids + tokens->count, ids, count * sizeof *ids);
    tokens->count += count;
    return WYRM_OK;
}

void wyrm_tokens_free(wyrm_tokens *tokens) {
    free(tokens->ids);
    *tokens = (wyrm_tokens){0};
}

static wyrm_status merge_piece(void *user, str piece) {
    merger *m = user;
    return merger_run(m, piece, m->vocab->whole_first ? MERGE_WHOLE_FIRST : 0);
}

static wyrm_status merge_lines(merger *m, str text) {
    for (size_t start = 0, end = 0; start < text.len; start = end) {
        const bool newlines = text.ptr[start] == '\n';
        while (end < text.len && (text.ptr[end] == '\n') == newlines)
            end++;
        TRY(merger_run(m, (str){text.ptr + start, end - start}, newlines ? MERGE_WHOLE_FIRST : 0));
    }
    return WYRM_OK;
}

typedef struct encoder {
    merger m;
    bool has_begun; /* some of the text has been encoded */
    strbuf normalized;
    wyrm_range *ranges; /* the plain parts of that */
    size_t range_capacity;
} encoder;

/* Encodes the bytes from `start` to `end`, which are some. It may pass over the ranges that end before them.
 */
typedef wyrm_status stretch_fn(encoder *e, passage *p, size_t start, size_t end);

static wyrm_status encode_passage(encoder *e, passage p, stretch_fn *encode_stretch) {
    const wyrm_vocab *vocab = e->m.vocab;
    if (p.text.len > MAX_TEXT_BYTES)
        return FAIL(e->m.err, WYRM_ERR_ARGUMENT, "the text is longer than 1 GiB; tokenize it in parts");
    if (p.is_normalized && vocab->normalized_specials.count == 0)
        return encode_stretch(e, &p, 0, p.text.len);
    wyrm_token *marks = malloc((p.text.len + 1) * sizeof *marks);
    if (!marks)
        return FAIL_MEMORY(e->m.err);
    wyrm_status status = WYRM_OK;
    if (vocab->has_hugging_face_rules)
        special_mark_leftmost(vocab, p, marks);
    else
        status = special_mark(vocab, p.text, p.plain, p.n_plain, marks, e->m.err);
    for (size_t at = 0, end; status == WYRM_OK && at < p.text.len; at = end) {
        const wyrm_token rest = marks[at] == SPECIAL_NONE ? SPECIAL_NONE : SPECIAL_INSIDE;
        for (end = at + 1; end < p.text.len && marks[end] == rest;)
            end++;
        status = rest == SPECIAL_NONE ? encode_stretch(e, &p, at, end)
                                      : wyrm_tokens_append(e->m.tokens, &marks[at], 1, e->m.err);
        e->has_begun = true;
    }
    free(marks);
    return status;
}

static bool needs_space(const encoder *e, str text) {
    const wyrm_vocab *vocab = e->m.vocab;
    const bool has_space =
        text.ptr[0] == ' ' || str_is((str){text.ptr, MIN(text.len, SPACE_MARK_BYTES)}, SPACE_MARK);
    if (vocab->spaces == SPACES_ALWAYS || (vocab->spaces == SPACES_FIRST && !e->has_begun))
        return vocab->adds_space && !has_space;
    return vocab->adds_space && vocab->spaces == SPACES_PLAIN;
}

static wyrm_status merge_stretch(encoder *e, passage *p, size_t start, size_t end) {
    merger *m = &e->m;
    const str text = {p->text.ptr + start, end - start};
    if (m->vocab->model == VOCAB_BYTE_BPE)
        return splitter_run(m->vocab->splitter, text, merge_piece, m, m->err);
    if (m->vocab->model == VOCAB_GEMMA4)
        return merge_lines(m, text);
    if (m->vocab->model == VOCAB_WORDPIECE)
        return wordpiece_encode(m->vocab, text, m->tokens, m->err);
    return merger_run(m, text, needs_space(e, text) ? MERGE_SPACE_FIRST : 0);
}

static void normalize_up_to(encoder *e, str text, size_t *at, size_t end) {
    if (end > *at)
        normalize_append(e->m.vocab, (str){text.ptr + *at, end - *at}, &e->normalized);
    *at = MAX(*at, end);
}

/* Where special tokens are still to be found, each plain range is normalised by itself, to learn its new
 * place. */
static wyrm_status normalize_stretch(encoder *e, passage *p, size_t start, size_t end) {
    const special_set *set = &e->m.vocab->normalized_specials;
    for (; p->n_plain && p->plain->end <= start; p->n_plain--)
        p->plain++;
    normalize_begin(e->m.vocab, &e->normalized);
    size_t count = 0;
    for (; set->count && count < p->n_plain && p->plain[count].start < end; count++) {
        if (!ARRAY_RESERVE(e->ranges, e->range_capacity, count + 1))
            return FAIL_MEMORY(e->m.err);
        normalize_up_to(e, p->text, &start, p->plain[count].start);
        e->ranges[count].start = e->normalized.len;
        normalize_up_to(e, p->text, &start, MIN(end, p->plain[count].end));
        e->ranges[count].end = e->normalized.len;
    }
    normalize_up_to(e, p->text, &start, end);
    if (e->normalized.failed)
        return FAIL_MEMORY(e->m.err);
    return encode_passage(e, (passage){strbuf_view(&e->normalized), e->ranges, count, true}, merge_stretch);
}

static wyrm_status encode(encoder *e, passage p, unsigned flags) {
    const wyrm_vocab *vocab = e->m.vocab;
    const bool wants_bos = (flags & WYRM_TOKENIZE_BOS) && vocab->adds_bos;
    wyrm_tokens *tokens = e->m.tokens;
    if (wants_bos)
        TRY(wyrm_tokens_append(tokens, &vocab->bos, 1, e->m.err));
    const size_t first = tokens->count;
    const bool normalizes = vocab->uses_nfc || vocab->model == VOCAB_WORDPIECE ||
                            vocab->spaces == SPACES_NORMALIZED || vocab->normalized_specials.count;
    TRY(encode_passage(e, p, normalizes ? normalize_stretch : merge_stretch));
    if (wants_bos && tokens->count > first && tokens->ids[first] == vocab->bos)
        memmove(tokens->ids + first, tokens->ids + first + 1,
                (--tokens->count - first) * sizeof *tokens->ids);
    const bool has_eos = tokens->count > first && tokens->ids[tokens->count - 1] == vocab->eos;
    if ((flags & WYRM_TOKENIZE_EOS) && vocab->adds_eos && !has_eos)
        return wyrm_tokens_append(tokens, &vocab->eos, 1, e->m.err);
    return WYRM_OK;
}

wyrm_status wyrm_tokenize_guarded(const wyrm_vocab *vocab, const char *text, size_t length, unsigned flags,
                                  const wyrm_range *plain, size_t n_plain, wyrm_tokens *tokens,
                                  wyrm_error *err) {
    for (size_t i = 0; i < n_plain; i++)
        if (plain[i].start > plain[i].end || (i > 0 && plain[i].start < plain[i - 1].end))
            return FAIL(err, WYRM_ERR_ARGUMENT, "plain range %zu is out of order; pass them ascending", i);
    const wyrm_range everything = {0, length};
    if (!(flags & WYRM_TOKENIZE_SPECIAL)) {
        plain = &everything;
        n_plain = 1;
    }
    const size_t count_before = tokens->count;
    encoder e = {.m = {.vocab = vocab, .tokens = tokens, .err = err}};
    const wyrm_status status = encode(&e, (passage){{text, length}, plain, n_plain, false}, flags);
    if (status != WYRM_OK)
        tokens->count = count_before;
    else if (e.m.dropped)
        LOG_WARNING("this model has no token for %zu of the text's bytes, so they are left out", e.m.dropped);
    merger_free(&e.m);
    strbuf_free(&e.normalized);
    free(e.ranges);
    return status;
}

wyrm_status wyrm_tokenize(const wyrm_vocab *vocab, const char *text, size_t length, unsigned flags,
                          wyrm_tokens *tokens, wyrm_error *err) {
    return wyrm_tokenize_guarded(vocab, text, length, flags, NULL, 0, tokens, err);
}
