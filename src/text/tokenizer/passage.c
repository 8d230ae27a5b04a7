#include "text/tokenizer/passage.h"

#include "base/util.h"
#include "text/tokenizer/vocab.h"

enum { MAX_PLACEHOLDERS = 8 };

wyrm_status passage_tokens(const wyrm_vocab *vocab, wyrm_passage text, wyrm_tokens *tokens, wyrm_error *err) {
    if (text.text || text.length == 0)
        return wyrm_tokenize(vocab, text.text ? text.text : "", text.length,
                             WYRM_TOKENIZE_BOS | WYRM_TOKENIZE_EOS, tokens, err);
    for (size_t i = 0; i < text.length; i++)
        if (!vocab_has(vocab, text.tokens[i]))
            return FAIL(err, WYRM_ERR_ARGUMENT, "this model has no token %d; send the text itself",
                        text.tokens[i]);
    TRY(wyrm_tokens_append(tokens, &vocab->bos, vocab->adds_bos && text.tokens[0] != vocab->bos, err));
    TRY(wyrm_tokens_append(tokens, text.tokens, text.length, err));
    return wyrm_tokens_append(tokens, &vocab->eos,
                              vocab->adds_eos && text.tokens[text.length - 1] != vocab->eos, err);
}

static bool take_word(str *text, const char *word) {
    const size_t len = strlen(word);
    const bool found = str_is((str){text->ptr, MIN(len, text->len)}, word);
    if (found)
        *text = (str){text->ptr + len, text->len - len};
    return found;
}

/* One pass, so that a query which holds "{document}" keeps it. */
static wyrm_status fill_template(const wyrm_vocab *vocab, str template, str query, str document, strbuf *text,
                                 wyrm_tokens *tokens, wyrm_error *err) {
    wyrm_range plain[MAX_PLACEHOLDERS];
    size_t n_plain = 0;
    while (template.len) {
        const str *value = take_word(&template, "{query}")      ? &query
                           : take_word(&template, "{document}") ? &document
                                                                : NULL;
        if (!value) {
            strbuf_putc(text, *template.ptr++);
            template.len--;
            continue;
        }
        if (n_plain == MAX_PLACEHOLDERS)
            return FAIL(err, WYRM_ERR_FORMAT,
                        "the model's template for reranking is damaged; download it again");
        plain[n_plain++] = (wyrm_range){text->len, text->len + value->len};
        strbuf_append(text, value->ptr, value->len);
    }
    if (text->failed)
        return FAIL_MEMORY(err);
    return wyrm_tokenize_guarded(vocab, text->data, text->len, WYRM_TOKENIZE_SPECIAL, plain, n_plain, tokens,
                                 err);
}

wyrm_status passage_pair_tokens(const wyrm_vocab *vocab, str template, str query, str document,
                                wyrm_tokens *tokens, size_t *second, wyrm_error *err) {
    if (template.len) {
        strbuf text = {0};
        const wyrm_status status = fill_template(vocab, template, query, document, &text, tokens, err);
        strbuf_free(&text);
        *second = tokens->count;
        return status;
    }
    TRY(wyrm_tokenize(vocab, query.ptr, query.len, WYRM_TOKENIZE_BOS | WYRM_TOKENIZE_EOS, tokens, err));
    TRY(wyrm_tokens_append(tokens, &vocab->separator, vocab->separator != WYRM_NO_TOKEN, err));
    *second = tokens->count;
    return wyrm_tokenize(vocab, document.ptr, document.len, WYRM_TOKENIZE_EOS, tokens, err);
}
