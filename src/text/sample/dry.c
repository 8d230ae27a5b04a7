#include "text/sample/dry.h"

#include "base/util.h"
#include "text/tokenizer/vocab.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

enum { MOST_WINDOW = 1 << 18 };

wyrm_status dry_init(dry *d, const wyrm_vocab *vocab, const wyrm_sampling *settings, wyrm_error *err) {
    *d = (dry){.vocab = vocab,
               .multiplier = settings->dry_multiplier,
               .base = settings->dry_base,
               .allowed = settings->dry_allowed_length};
    if (d->multiplier == 0 || settings->dry_last_n == 0)
        return WYRM_OK;
    if (d->multiplier < 0 || d->base < 1 || d->allowed < 0)
        return FAIL(err, WYRM_ERR_ARGUMENT,
                    "DRY needs a base of at least 1, and a multiplier and an allowed length of at least 0");
    for (size_t i = 0; i < settings->n_dry_breakers; i++) {
        const size_t len = strlen(settings->dry_breakers[i]);
        if (i == WYRM_MAX_DRY_BREAKERS || len > WYRM_MAX_DRY_BREAKER_BYTES)
            return FAIL(err, WYRM_ERR_ARGUMENT,
                        "give DRY at most %d sequence breakers, of up to %d bytes each",
                        WYRM_MAX_DRY_BREAKERS, WYRM_MAX_DRY_BREAKER_BYTES);
        strbuf_append(&d->breakers, settings->dry_breakers[i], len ? len + 1 : 0);
    }
    const int window = settings->dry_last_n < 0 ? MOST_WINDOW : MIN(settings->dry_last_n, MOST_WINDOW);
    d->matches = malloc((size_t)window * sizeof *d->matches);
    d->penalties = calloc((size_t)vocab->size, sizeof *d->penalties);
    return d->matches && d->penalties && !d->breakers.failed &&
                   token_history_init(&d->history, vocab->size, window)
               ? WYRM_OK
               : FAIL_MEMORY(err);
}

void dry_free(dry *d) {
    token_history_free(&d->history);
    strbuf_free(&d->breakers);
    free(d->matches);
    free(d->penalties);
}

static size_t remembered(const dry *d) {
    return MIN(d->history.added, d->history.window);
}

/* 0 is the newest. */
static wyrm_token token_back(const dry *d, size_t age) {
    return d->history.ring[(d->history.added - 1 - age) % d->history.window];
}

static void forget_penalties(dry *d) {
    for (size_t i = 0; d->penalized && i < remembered(d); i++)
        d->penalties[d->history.ring[i]] = 0;
    d->penalized = false;
}

void dry_clear(dry *d) {
    forget_penalties(d);
    token_history_clear(&d->history, d->vocab->size);
    memset(d->tail, 0, sizeof d->tail);
    d->unbroken = 0;
}

/* Whether a breaker ends in `text` after its first `old` bytes. */
static bool has_breaker(const dry *d, str text, size_t old) {
    for (size_t at = 0, len; at < d->breakers.len; at += len + 1) {
        len = strlen(d->breakers.data + at);
        const size_t from = old - MIN(old, len - 1);
        if (memmem(text.ptr + from, text.len - from, d->breakers.data + at, len))
            return true;
    }
    return false;
}

void dry_add(dry *d, wyrm_token token) {
    if (!d->penalties)
        return;
    forget_penalties(d);
    token_history_add(&d->history, token);
    d->unbroken++;
    char text[2 * sizeof d->tail];
    const str piece = vocab_text(d->vocab, token);
    for (size_t at = 0, len; at < piece.len; at += len) {
        len = MIN(piece.len - at, sizeof d->tail);
        memcpy(text, d->tail, sizeof d->tail);
        memcpy(text + sizeof d->tail, piece.ptr + at, len);
        if (has_breaker(d, (str){text, sizeof d->tail + len}, sizeof d->tail))
            d->unbroken = 0;
        memcpy(d->tail, text + len, sizeof d->tail);
    }
}

/* The Z algorithm, from the newest token back: matches[age] is how far the text that ends there equals the
 * text's end. [left, right) is the match that reaches furthest. */
void dry_penalize(dry *d) {
    const size_t count = remembered(d), allowed = (size_t)d->allowed;
    if (count <= allowed || d->unbroken < allowed)
        return;
    d->penalized = true;
    for (size_t age = 1, left = 0, right = 0; age < count; age++) {
        size_t length = age < right ? MIN(d->matches[age - left], right - age) : 0;
        while (age + length < count && token_back(d, length) == token_back(d, age + length))
            length++;
        d->matches[age] = (uint32_t)length;
        if (age + length > right) {
            left = age;
            right = age + length;
        }
        length = MIN(length, d->unbroken);
        const wyrm_token next = token_back(d, age - 1);
        if (length < allowed || has_breaker(d, vocab_text(d->vocab, next), 0))
            continue;
        /* Finite, so that a grammar that allows only this token still gets it. */
        const float penalty = fminf(d->multiplier * powf(d->base, (float)(length - allowed)), FLT_MAX / 4);
        d->penalties[next] = MAX(d->penalties[next], penalty);
    }
}
