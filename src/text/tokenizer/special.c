#include "text/tokenizer/special.h"

#include "text/tokenizer/heap.h"
#include "text/tokenizer/vocab.h"

#include <stdlib.h>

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

wyrm_status special_set_build(special_set *set, const wyrm_vocab *vocab, wyrm_error *err) {
    size_t capacity = 0;
    for (wyrm_token token = 0; token < vocab->size; token++) {
        if (!vocab_is_special(vocab, token))
            continue;
        const str spelling = string_index_at(&vocab->tokens, token);
        if (spelling.len == 0 || string_index_find(&vocab->tokens, spelling) != token)
            continue;
        if (!ARRAY_RESERVE(set->entries, capacity, (size_t)set->count + 1))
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

static int longest_prefix(const special_set *set, str text) {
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
        if (set->first_bytes[(uint8_t)text.ptr[at]] &&
            (entries[at] = longest_prefix(set, (str){text.ptr + at, text.len - at})) >= 0)
            ok = rank_heap_push(&heap, ~(uint32_t)set->entries[entries[at]].spelling.len, (uint32_t)at);
    }
    for (uint32_t rank, at; ok && rank_heap_pop(&heap, &rank, &at);) {
        const special_token *match = &set->entries[entries[at]];
        const size_t end = at + match->spelling.len;
        if (marks[at] != SPECIAL_NONE)
            continue;
        if (marks[end - 1] == SPECIAL_NONE &&
            !(wyrm_token_is_control(vocab, match->token) && overlaps(plain, n_plain, at, end))) {
            marks[at] = match->token;
            for (size_t i = at + 1; i < end; i++)
                marks[i] = SPECIAL_INSIDE;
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
