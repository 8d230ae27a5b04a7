#include "text/tokenizer/merge.h"

#include "base/half.h"
#include "base/utf8.h"
#include "text/tokenizer/spelling.h"

#include <stdlib.h>

#define NO_RANK UINT32_MAX

/* A run of the spelled piece, in a list that ends with an empty one. */
typedef struct symbol {
    uint32_t start; /* it ends where the next begins */
    uint32_t previous, next;
    uint32_t rank; /* of joining the next */
} symbol;

static str symbol_text(const merger *m, uint32_t first, uint32_t end) {
    return (str){m->spelled + m->symbols[first].start, m->symbols[end].start - m->symbols[first].start};
}

/* Text never becomes a control token by merging, nor a byte token by spelling its name. */
static wyrm_token find_text_token(const wyrm_vocab *vocab, str spelling) {
    const wyrm_token token = string_index_find(&vocab->tokens, spelling);
    if (token == WYRM_NO_TOKEN || vocab->kinds[token] == TOKEN_NORMAL)
        return token;
    const bool is_mergeable = !vocab->has_hugging_face_rules || (vocab->flags[token] & TOKEN_MERGEABLE);
    return vocab->kinds[token] == TOKEN_USER_DEFINED && is_mergeable ? token : WYRM_NO_TOKEN;
}

static uint32_t rank_by_score(const wyrm_vocab *vocab, str joined) {
    const wyrm_token token = find_text_token(vocab, joined);
    if (token == WYRM_NO_TOKEN)
        return NO_RANK;
    double score = 0;
    if (vocab->scores)
        gguf_float_at(vocab->scores, (size_t)token, &score);
    /* The bits of a float, arranged to fall as it rises. Adding zero makes -0 equal to 0. */
    const uint32_t bits = float_bits((float)score + 0.0f);
    return bits >> 31 ? bits : bits ^ 0x7FFFFFFF;
}

static uint32_t rank_by_merge(const wyrm_vocab *vocab, str left, str right) {
    char pair[STRING_INDEX_MAX_BYTES];
    const size_t len = left.len + 1 + right.len;
    if (len > vocab->merges.longest)
        return NO_RANK;
    memcpy(pair, left.ptr, left.len);
    pair[left.len] = ' ';
    memcpy(pair + left.len + 1, right.ptr, right.len);
    return (uint32_t)string_index_find(&vocab->merges, (str){pair, len});
}

/* Ranks a symbol with the next. Its older entries stay in the heap, and are known by their rank. */
static bool offer_pair(merger *m, uint32_t left, uint32_t count) {
    symbol *s = &m->symbols[left];
    s->rank = NO_RANK;
    if (s->next == count)
        return true;
    const uint32_t end = m->symbols[s->next].next;
    s->rank = m->vocab->model == VOCAB_SENTENCEPIECE && !m->vocab->has_hugging_face_rules
                  ? rank_by_score(m->vocab, symbol_text(m, left, end))
                  : rank_by_merge(m->vocab, symbol_text(m, left, s->next), symbol_text(m, s->next, end));
    return s->rank == NO_RANK || rank_heap_push(&m->pairs, s->rank, left);
}

static bool join_pairs(merger *m, uint32_t count) {
    bool ok = true;
    for (uint32_t i = 0; ok && i < count; i++)
        ok = offer_pair(m, i, count);
    for (uint32_t rank, left; ok && rank_heap_pop(&m->pairs, &rank, &left);) {
        symbol *s = &m->symbols[left];
        if (s->rank != rank)
            continue;
        m->symbols[s->next].rank = NO_RANK;
        s->next = m->symbols[s->next].next;
        m->symbols[s->next].previous = left;
        ok = offer_pair(m, left, count) && (left == 0 || offer_pair(m, s->previous, count));
    }
    return ok;
}

/* Spells the piece as the file spells tokens, a symbol for each character, and returns how many. */
static uint32_t spell(merger *m, str piece, bool space_first) {
    uint32_t count = 0, len = 0;
    for (size_t at = 0; at < piece.len; count++) {
        m->symbols[count] = (symbol){len, count - 1, count + 1, NO_RANK};
        if (m->vocab->model == VOCAB_BYTE_BPE) {
            len += (uint32_t)utf8_encode(byte_to_code((uint8_t)piece.ptr[at++]), m->spelled + len);
        } else if (space_first || piece.ptr[at] == ' ') {
            for (int i = 0; i < SPACE_MARK_BYTES; i++)
                m->spelled[len++] = SPACE_MARK[i];
            at += !space_first;
            space_first = false;
        } else {
            uint32_t code;
            for (size_t size = utf8_next(piece.ptr + at, piece.len - at, &code); size > 0; size--)
                m->spelled[len++] = piece.ptr[at++];
        }
    }
    m->symbols[count] = (symbol){len, count - 1, count, NO_RANK};
    return count;
}

static wyrm_status emit_bytes(merger *m, str spelling) {
    for (size_t at = 0; at < spelling.len;) {
        uint32_t code;
        const size_t size = utf8_next(spelling.ptr + at, spelling.len - at, &code);
        const bool is_mapped = m->vocab->model == VOCAB_BYTE_BPE;
        const uint8_t byte = is_mapped ? (uint8_t)code_to_byte(code) : (uint8_t)spelling.ptr[at];
        at += is_mapped ? size : 1;
        if (m->vocab->byte_tokens[byte] == WYRM_NO_TOKEN)
            m->dropped++;
        else
            TRY(wyrm_tokens_append(m->tokens, &m->vocab->byte_tokens[byte], 1, m->err));
    }
    return WYRM_OK;
}

wyrm_status merger_run(merger *m, str piece, unsigned flags) {
    if (!ARRAY_RESERVE(m->spelled, m->spelled_capacity, (piece.len + 1) * SPACE_MARK_BYTES) ||
        !ARRAY_RESERVE(m->symbols, m->symbol_capacity, piece.len + 2))
        return FAIL_MEMORY(m->err);
    const uint32_t count = spell(m, piece, flags & MERGE_SPACE_FIRST);
    if ((flags & MERGE_WHOLE_FIRST) && find_text_token(m->vocab, symbol_text(m, 0, count)) != WYRM_NO_TOKEN)
        m->symbols[0].next = count;
    else if (!join_pairs(m, count))
        return FAIL_MEMORY(m->err);
    for (uint32_t at = 0; at < count; at = m->symbols[at].next) {
        const str spelling = symbol_text(m, at, m->symbols[at].next);
        const wyrm_token token = find_text_token(m->vocab, spelling);
        TRY(token == WYRM_NO_TOKEN ? emit_bytes(m, spelling)
                                   : wyrm_tokens_append(m->tokens, &token, 1, m->err));
    }
    return WYRM_OK;
}

void merger_free(merger *m) {
    free(m->spelled);
    free(m->symbols);
    free(m->pairs.keys);
}
