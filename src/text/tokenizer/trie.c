#include "text/tokenizer/trie.h"

#include "base/utf8.h"
#include "base/util.h"
#include "text/tokenizer/vocab.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct entry {
    uint64_t head; /* the first bytes, big-endian, which settle most comparisons without a cache miss */
    const char *text;
    uint32_t len;
    wyrm_token token;
} entry;

static int by_text(const void *left, const void *right) {
    const entry *a = left, *b = right;
    if (a->head != b->head)
        return a->head < b->head ? -1 : 1;
    return str_compare((str){a->text, a->len}, (str){b->text, b->len});
}

static size_t sorted_entries(const wyrm_vocab *vocab, entry *entries) {
    size_t count = 0;
    for (wyrm_token token = 0; token < vocab->size; token++) {
        if (!vocab_is_text(vocab, token))
            continue;
        const str text = vocab_text(vocab, token);
        uint64_t head = 0;
        for (size_t i = 0; i < sizeof head; i++)
            head = head << 8 | (i < text.len ? (uint8_t)text.ptr[i] : 0);
        entries[count++] = (entry){head, text.ptr, (uint32_t)text.len, token};
    }
    qsort(entries, count, sizeof *entries, by_text);
    return count;
}

/* How many nodes an entry shares with the one before it. Its last node is always its own. */
static size_t shared_nodes(const entry *entries, size_t i) {
    const size_t limit = i ? MIN(entries[i - 1].len, entries[i].len - 1) : 0;
    size_t shared = 0;
    while (shared < limit && entries[i - 1].text[shared] == entries[i].text[shared])
        shared++;
    return shared;
}

static bool link_entries(token_trie *trie, const entry *entries, size_t count) {
    size_t n_nodes = 0;
    for (size_t i = 0; i < count; i++)
        n_nodes += entries[i].len - shared_nodes(entries, i);
    trie->nodes = calloc(n_nodes + 1, sizeof *trie->nodes);
    if (!trie->nodes)
        return false;
    uint32_t path[STRING_INDEX_MAX_BYTES];
    size_t depth = 0;
    for (size_t i = 0; i < count; i++) {
        for (const size_t shared = shared_nodes(entries, i); depth > shared;)
            trie->nodes[path[--depth]].after = (uint32_t)trie->count;
        for (; depth < entries[i].len; depth++) {
            path[depth] = (uint32_t)trie->count;
            trie->nodes[trie->count++] = (trie_node){WYRM_NO_TOKEN, (uint32_t)n_nodes, (uint16_t)depth,
                                                     (uint8_t)entries[i].text[depth]};
        }
        trie->nodes[trie->count - 1].token = entries[i].token;
    }
    return true;
}

/* In characters, or 0 if it is not plain. */
static size_t plain_length(const entry *e) {
    size_t length = 0;
    for (size_t at = 0; at < e->len; length++) {
        uint32_t code;
        const int size = utf8_decode(e->text + at, e->len - at, &code);
        if (size <= 0 || !is_plain_character(code) || length == LONGEST_PLAIN)
            return 0;
        at += (size_t)size;
    }
    return length;
}

/* Moves the plain entries to the masks, and returns how many others are left. */
static size_t take_plain(token_index *index, entry *entries, size_t count) {
    const size_t words = index->mask_words;
    size_t left = 0;
    for (size_t i = 0; i < count; i++) {
        const size_t length = plain_length(&entries[i]), token = (size_t)entries[i].token;
        if (length)
            index->plain[length * words + token / 32] |= 1U << token % 32;
        else
            entries[left++] = entries[i];
    }
    for (size_t i = words; i < (LONGEST_PLAIN + 1) * words; i++)
        index->plain[i] |= index->plain[i - words];
    return left;
}

static bool build_index(const wyrm_vocab *vocab, token_index *index) {
    index->mask_words = DIV_UP((size_t)vocab->size, 32);
    index->plain = calloc((LONGEST_PLAIN + 1) * index->mask_words, sizeof *index->plain);
    entry *entries = malloc((size_t)vocab->size * sizeof *entries);
    const size_t count = entries ? sorted_entries(vocab, entries) : 0;
    const bool built = entries && index->plain && link_entries(&index->all, entries, count) &&
                       link_entries(&index->not_plain, entries, take_plain(index, entries, count));
    free(entries);
    if (!built)
        token_index_clear(index);
    return built;
}

wyrm_status vocab_index(const wyrm_vocab *vocab, const token_index **index, wyrm_error *err) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    const bool ready = vocab->index->plain || build_index(vocab, vocab->index);
    pthread_mutex_unlock(&lock);
    *index = vocab->index;
    return ready ? WYRM_OK : FAIL_MEMORY(err);
}

void token_index_clear(token_index *index) {
    free(index->all.nodes);
    free(index->not_plain.nodes);
    free(index->plain);
    *index = (token_index){0};
}
