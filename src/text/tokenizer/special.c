#include "text/tokenizer/special.h"

#include "base/utf8.h"
#include "text/tokenizer/heap.h"
#include "text/tokenizer/normalize.h"
#include "text/tokenizer/vocab.h"

#include <stdlib.h>
#include <utf8proc.h>

static bool begins_with(str text, str prefix) {
    return text.len >= prefix.len && memcmp(text.ptr, prefix.ptr, prefix.len) == 0;
}

static int by_spelling(const void *a, const void *b) {
    return str_compare(((const special_token *)a)->spelling, ((const special_token *)b)->spelling);
}

/* Every entry that begins `text` is a prefix of the last entry that sorts no later than `text`. */
static int longest_prefix_from(const special_set *set, int entry, str text) {
    while (entry >= 0 && !begins_with(text, set->entries[entry].spelling))
        entry = set->entries[entry].shorter;
    return entry;
}

/* The result is NULL without memory. */
static str normalized_copy(const wyrm_vocab *vocab, str spelling, arena *memory) {
    strbuf text = {0};
    normalize_begin(vocab, &text);
    normalize_append(vocab, spelling, &text);
    const str copy = {text.failed ? NULL : arena_string(memory, text.data, text.len), text.len};
    strbuf_free(&text);
    return copy;
}

wyrm_status special_set_build(special_set *set, const wyrm_vocab *vocab, bool normalized, wyrm_error *err) {
    size_t capacity = 0;
    for (wyrm_token token = 0; token < vocab->size; token++) {
        if (!vocab_is_special(vocab, token) || (normalized && !(vocab->flags[token] & TOKEN_NORMALIZED)))
            continue;
        str spelling = string_index_at(&vocab->tokens, token);
        if (spelling.len == 0 || string_index_find(&vocab->tokens, spelling) != token)
            continue;
        if (normalized)
            spelling = normalized_copy(vocab, spelling, &set->spellings);
        if (spelling.ptr && spelling.len == 0)
            continue;
        if (!spelling.ptr || !ARRAY_RESERVE(set->entries, capacity, (size_t)set->count + 1))
            return FAIL_MEMORY(err);
        set->entries[set->count++] = (special_token){spelling, token, -1};
        set->first_bytes[(uint8_t)spelling.ptr[0]] = true;
    }
    if (set->count)
        qsort(set->entries, (size_t)set->count, sizeof *set->entries, by_spelling);
    for (int i = 1; i < set->count; i++)
        set->entries[i].shorter = longest_prefix_from(set, i - 1, set->entries[i].spelling);
    return WYRM_OK;
}

void special_set_free(special_set *set) {
    free(set->entries);
    arena_free(&set->spellings);
}

/* The longest entry that begins at byte `at`, or -1. */
static int longest_at(const special_set *set, str whole, size_t at) {
    if (!set->first_bytes[(uint8_t)whole.ptr[at]])
        return -1;
    const str text = {whole.ptr + at, whole.len - at};
    int low = 0, high = set->count;
    while (low < high) {
        const int middle = low + (high - low) / 2;
        if (str_compare(set->entries[middle].spelling, text) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    return longest_prefix_from(set, low - 1, text);
}

static bool overlaps(const wyrm_range *ranges, size_t count, size_t start, size_t end) {
    size_t low = 0, high = count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (ranges[middle].end <= start)
            low = middle + 1;
        else
            high = middle;
    }
    while (low < count && ranges[low].start == ranges[low].end && ranges[low].start < end)
        low++;
    return low < count && ranges[low].start < end;
}

static void mark(wyrm_token *marks, size_t start, size_t end, wyrm_token token) {
    marks[start] = token;
    for (size_t i = start + 1; i < end; i++)
        marks[i] = SPECIAL_INSIDE;
}

static bool trims_after(const wyrm_vocab *vocab, wyrm_token token) {
    const str text = vocab_text(vocab, token);
    return vocab->trims_after_special && !str_is(text, "<unk>") && !str_is(text, "<s>") &&
           !str_is(text, "<|endoftext|>");
}

static bool is_ascii_space(char c) {
    return c == ' ' || (c >= '\t' && c <= '\r');
}

/* Each position waits in the heap with its longest match, and returns with the next shorter one if that is
 * barred. What has been taken is at least as long, so it can only cover a match's first or last byte. */
wyrm_status special_mark(const wyrm_vocab *vocab, str text, const wyrm_range *plain, size_t n_plain,
                         wyrm_token *marks, wyrm_error *err) {
    const special_set *set = &vocab->specials;
    int *entries = malloc((text.len + 1) * sizeof *entries);
    rank_heap heap = {0};
    bool ok = entries != NULL;
    for (size_t at = 0; ok && at < text.len; at++) {
        marks[at] = SPECIAL_NONE;
        if ((entries[at] = longest_at(set, text, at)) >= 0)
            ok = rank_heap_push(&heap, ~(uint32_t)set->entries[entries[at]].spelling.len, (uint32_t)at);
    }
    for (uint32_t rank, at; ok && rank_heap_pop(&heap, &rank, &at);) {
        const special_token *match = &set->entries[entries[at]];
        const size_t end = at + match->spelling.len;
        if (marks[at] != SPECIAL_NONE)
            continue;
        if (marks[end - 1] == SPECIAL_NONE &&
            !(wyrm_token_is_control(vocab, match->token) && overlaps(plain, n_plain, at, end))) {
            mark(marks, at, end, match->token);
            if (trims_after(vocab, match->token))
                for (size_t i = end; i < text.len && marks[i] == SPECIAL_NONE && is_ascii_space(text.ptr[i]);
                     i++)
                    marks[i] = SPECIAL_INSIDE;
        } else if ((entries[at] = match->shorter) >= 0) {
            ok = rank_heap_push(&heap, ~(uint32_t)set->entries[match->shorter].spelling.len, at);
        }
    }
    free(heap.keys);
    free(entries);
    return ok ? WYRM_OK : FAIL_MEMORY(err);
}

/* Unicode's White_Space. */
static bool is_space(uint32_t code) {
    const utf8proc_category_t category = utf8proc_category((utf8proc_int32_t)code);
    return (code >= '\t' && code <= '\r') || code == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

/* Unicode's \w: letters, marks, digits, numerals, connectors, the two joiners, and letters in circles or
 * squares. */
static bool is_word(uint32_t code) {
    const utf8proc_category_t category = utf8proc_category((utf8proc_int32_t)code);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || code == 0x200C || code == 0x200D ||
           (code >= 0x24B6 && code <= 0x24E9) ||
           (code >= 0x1F130 && code <= 0x1F189 && (code - 0x1F130) % 32 < 26);
}

/* These give the length of the character that begins or ends at `at` if it passes `test`, and otherwise 0. */

static size_t length_after(str text, size_t at, bool (*test)(uint32_t)) {
    uint32_t code;
    const size_t size = at < text.len ? utf8_next(text.ptr + at, text.len - at, &code) : 0;
    return size && test(code) ? size : 0;
}

static size_t length_before(str text, size_t at, bool (*test)(uint32_t)) {
    for (size_t size = 1; size <= at && size <= UTF8_MAX_BYTES; size++)
        if (length_after(text, at - size, test) == size)
            return size;
    return 0;
}

static bool is_barred(const wyrm_vocab *vocab, passage p, const special_token *match, size_t at) {
    return p.is_normalized != ((vocab->flags[match->token] & TOKEN_NORMALIZED) != 0) ||
           (wyrm_token_is_control(vocab, match->token) &&
            overlaps(p.plain, p.n_plain, at, at + match->spelling.len));
}

/* The entry that begins at byte `at`, or NULL. One that fails as a single word hides the shorter ones. */
static const special_token *match_at(const wyrm_vocab *vocab, passage p, size_t at) {
    const special_set *set = p.is_normalized ? &vocab->normalized_specials : &vocab->specials;
    int entry = longest_at(set, p.text, at);
    while (entry >= 0 && is_barred(vocab, p, &set->entries[entry], at))
        entry = set->entries[entry].shorter;
    const special_token *match = entry < 0 ? NULL : &set->entries[entry];
    if (match && (vocab->flags[match->token] & TOKEN_SINGLE_WORD) &&
        (length_before(p.text, at, is_word) || length_after(p.text, at + match->spelling.len, is_word)))
        return NULL;
    return match;
}

void special_mark_leftmost(const wyrm_vocab *vocab, passage p, wyrm_token *marks) {
    for (size_t at = 0, taken = 0; at < p.text.len;) {
        const special_token *match = match_at(vocab, p, at);
        if (!match) {
            marks[at++] = SPECIAL_NONE;
            continue;
        }
        const uint8_t flags = vocab->flags[match->token];
        size_t start = at, size;
        at += match->spelling.len;
        while ((flags & TOKEN_LSTRIP) && (size = length_before(p.text, start, is_space)) &&
               start - size >= taken)
            start -= size;
        while ((flags & TOKEN_RSTRIP) && (size = length_after(p.text, at, is_space)))
            at += size;
        mark(marks, start, at, match->token);
        taken = at;
    }
}
