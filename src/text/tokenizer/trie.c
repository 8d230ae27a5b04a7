#include "text/tokenizer/trie.h"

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

wyrm_status vocab_trie(const wyrm_vocab *vocab, const token_trie **trie, wyrm_error *err) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    bool ok = true;
    if (!vocab->trie->nodes) {
        entry *entries = malloc((size_t)vocab->size * sizeof *entries);
        ok = entries && link_entries(vocab->trie, entries, sorted_entries(vocab, entries));
        free(entries);
    }
    pthread_mutex_unlock(&lock);
    *trie = vocab->trie;
    return ok ? WYRM_OK : FAIL_MEMORY(err);
}
