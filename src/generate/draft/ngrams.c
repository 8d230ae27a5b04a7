#include "generate/draft/ngrams.h"

#include "base/util.h"

#include <stdlib.h>
#include <string.h>

enum {
    LONG_MATCH = 32, /* no better one is looked for */
    MOST_HASH_BITS = 21,
};

/* The lengths of n-gram that are indexed. The longer ones tell apart the many places where a short one
 * occurs.
 */
static const int orders[] = {2, 3, 4, 8, 16};

/* What is assumed of matches from `least` tokens up, and how many guesses that is worth. */
static const struct {
    int least;
    float chance, weight;
} classes[MATCH_CLASSES] = {
    {2, 0.3f, 4},  {3, 0.45f, 4},  {4, 0.55f, 4},   {6, 0.65f, 4},
    {8, 0.75f, 6}, {12, 0.85f, 6}, {16, 0.93f, 12}, {LONG_MATCH, 0.985f, 24},
};

bool ngrams_init(ngrams *n, int capacity) {
    *n = (ngrams){.hash_bits = 4};
    while (n->hash_bits < MOST_HASH_BITS && (size_t)1 << n->hash_bits < COUNT_OF(orders) * (size_t)capacity)
        n->hash_bits++;
    n->tokens = calloc((size_t)capacity + WYRM_DRAFT_ROWS, sizeof *n->tokens);
    n->ends = calloc((size_t)1 << n->hash_bits, sizeof *n->ends);
    return n->tokens && n->ends;
}

void ngrams_free(ngrams *n) {
    free(n->tokens);
    free(n->ends);
}

static void consider(ngrams *n, int end) {
    const wyrm_token *earlier = n->tokens + end, *last = n->tokens + n->length;
    int matched = 0;
    while (matched < MIN(end, LONG_MATCH) && earlier[-1 - matched] == last[-1 - matched])
        matched++;
    if (matched >= orders[0] && matched > n->matched) {
        n->source = end;
        n->matched = matched;
    }
}

/* Records the n-grams that end the text. With `search`, the places that they replace compete to be the
 * source, the most recent first. */
static void index_end(ngrams *n, bool search) {
    uint64_t hash = 0;
    int taken = 0;
    for (size_t i = 0; i < COUNT_OF(orders) && orders[i] <= n->length; i++) {
        for (; taken < orders[i]; taken++)
            hash = (hash + (uint64_t)n->tokens[n->length - 1 - taken] + 1) * 0x9E3779B97F4A7C15U;
        int32_t *end = &n->ends[hash >> (64 - n->hash_bits)];
        if (search && *end < n->length)
            consider(n, *end);
        *end = n->length;
    }
}

void ngrams_begin(ngrams *n, const wyrm_token *prompt, int count) {
    if (n->length > 0)
        memset(n->ends, 0, sizeof *n->ends << n->hash_bits);
    *n = (ngrams){.tokens = n->tokens, .ends = n->ends, .hash_bits = n->hash_bits};
    while (n->length < count) {
        n->tokens[n->length] = prompt[n->length];
        n->length++;
        index_end(n, n->length == count);
    }
}

static int class_of(int matched) {
    int index = MATCH_CLASSES - 1;
    while (index > 0 && classes[index].least > matched)
        index--;
    return index;
}

void ngrams_add(ngrams *n, wyrm_token token) {
    if (n->matched) {
        const bool hit = n->tokens[n->source] == token;
        hits_note(&n->records[class_of(n->matched)], hit);
        n->matched = hit ? n->matched + 1 : 0;
        n->source++;
    }
    n->tokens[n->length++] = token;
    index_end(n, n->matched < LONG_MATCH);
}

int ngrams_guess(ngrams *n, int most, float *chances) {
    if (!n->matched)
        return 0;
    float chance = 1;
    /* Forwards, so that a source near the end repeats the guess itself. */
    for (int i = 0; i < most; i++) {
        n->tokens[n->length + i] = n->tokens[n->source + i];
        const int index = class_of(n->matched + i);
        chance *= hits_chance(n->records[index], classes[index].chance, classes[index].weight);
        chances[i] = chance;
    }
    return MAX(most, 0);
}
