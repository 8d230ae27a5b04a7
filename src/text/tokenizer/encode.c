/* Text to tokens: special tokens are cut out, and what lies between is split into pieces and merged. */
#include "base/log.h"
#include "text/tokenizer/merge.h"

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

static wyrm_status encode_fragment(merger *m, str text) {
    if (text.len == 0)
        return WYRM_OK;
    if (m->vocab->model == VOCAB_BYTE_BPE)
        return splitter_run(m->vocab->splitter, text, merge_piece, m, m->err);
    if (m->vocab->model == VOCAB_GEMMA4)
        return merge_lines(m, text);
    return merger_run(m, text, m->vocab->adds_space ? MERGE_SPACE_FIRST : 0);
}

static wyrm_status encode_marked(merger *m, str text, const wyrm_token *marks, bool wants_bos) {
    if (wants_bos && (text.len == 0 || marks[0] != m->vocab->bos))
        TRY(wyrm_tokens_append(m->tokens, &m->vocab->bos, 1, m->err));
    for (size_t at = 0; at < text.len;) {
        const size_t start = at;
        while (at < text.len && marks[at] == SPECIAL_NONE)
            at++;
        TRY(encode_fragment(m, (str){text.ptr + start, at - start}));
        if (at == text.len)
            break;
        TRY(wyrm_tokens_append(m->tokens, &marks[at++], 1, m->err));
        while (at < text.len && marks[at] == SPECIAL_INSIDE)
            at++;
    }
    return WYRM_OK;
}

wyrm_status wyrm_tokenize_guarded(const wyrm_vocab *vocab, const char *text, size_t length, unsigned flags,
                                  const wyrm_range *plain, size_t n_plain, wyrm_tokens *tokens,
                                  wyrm_error *err) {
    if (length > MAX_TEXT_BYTES)
        return FAIL(err, WYRM_ERR_ARGUMENT, "the text is longer than 1 GiB; tokenize it in parts");
    for (size_t i = 0; i < n_plain; i++)
        if (plain[i].start > plain[i].end || (i > 0 && plain[i].start < plain[i - 1].end))
            return FAIL(err, WYRM_ERR_ARGUMENT, "plain range %zu is out of order; pass them ascending", i);
    const wyrm_range everything = {0, length};
    if (!(flags & WYRM_TOKENIZE_SPECIAL)) {
        plain = &everything;
        n_plain = 1;
    }
    wyrm_token *marks = malloc((length + 1) * sizeof *marks);
    if (!marks)
        return FAIL_MEMORY(err);
    const size_t count_before = tokens->count;
    merger m = {.vocab = vocab, .tokens = tokens, .err = err};
    wyrm_status status = special_mark(vocab, (str){text, length}, plain, n_plain, marks, err);
    if (status == WYRM_OK)
        status =
            encode_marked(&m, (str){text, length}, marks, (flags & WYRM_TOKENIZE_BOS) && vocab->adds_bos);
    if (status != WYRM_OK)
        tokens->count = count_before;
    else if (m.dropped)
        LOG_WARNING("this model has no token for %zu of the text's bytes, so they are left out", m.dropped);
    merger_free(&m);
    free(marks);
    return status;
}

wyrm_status wyrm_tokenize(const wyrm_vocab *vocab, const char *text, size_t length, unsigned flags,
                          wyrm_tokens *tokens, wyrm_error *err) {
    return wyrm_tokenize_guarded(vocab, text, length, flags, NULL, 0, tokens, err);
}
