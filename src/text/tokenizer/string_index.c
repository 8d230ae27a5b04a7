#include "text/tokenizer/string_index.h"

#include "base/util.h"

#include <stdlib.h>
#include <xxhash.h>

enum { PLACE_BITS = STRING_INDEX_MAX_COUNT, HASHES_AHEAD = 32 };

str string_index_at(const string_index *index, int place) {
    const uint8_t *cursor = index->base + index->offsets[place];
    return gguf_next_string(&cursor);
}

static uint64_t hash_of(const string_index *index, str text) {
    return XXH3_64bits_withSeed(text.ptr, text.len, index->seed);
}

static uint32_t tag_of(uint64_t hash) {
    return (uint32_t)(hash >> 32) & ~(uint32_t)PLACE_BITS;
}

/* The slot that holds `text`, or the free one where it belongs. */
static uint32_t *probe(const string_index *index, str text, uint64_t hash) {
    for (uint32_t at = (uint32_t)hash;; at++) {
        uint32_t *slot = &index->slots[at & index->mask];
        if (*slot == 0 || ((*slot & ~(uint32_t)PLACE_BITS) == tag_of(hash) &&
                           str_equal(string_index_at(index, (int)(*slot & PLACE_BITS) - 1), text)))
            return slot;
    }
}

int string_index_find(const string_index *index, str text) {
    if (!index->slots || text.len > index->longest)
        return -1;
    return (int)(*probe(index, text, hash_of(index, text)) & PLACE_BITS) - 1;
}

/* In batches, so that the slots' cache misses overlap. */
static void insert_all(string_index *index) {
    for (int first = 0; first < index->count; first += HASHES_AHEAD) {
        const int n = MIN(HASHES_AHEAD, index->count - first);
        uint64_t hashes[HASHES_AHEAD];
        for (int i = 0; i < n; i++) {
            hashes[i] = hash_of(index, string_index_at(index, first + i));
            __builtin_prefetch(&index->slots[hashes[i] & index->mask]);
        }
        for (int i = 0; i < n; i++) {
            uint32_t *slot = probe(index, string_index_at(index, first + i), hashes[i]);
            if (*slot == 0)
                *slot = tag_of(hashes[i]) | (uint32_t)(first + i + 1);
        }
    }
}

wyrm_status string_index_build(string_index *index, const gguf *file, const char *key, wyrm_error *err) {
    const gguf_value *value = gguf_find(file, key);
    if (!value || !value->is_array || (value->count && value->kind != GGUF_STRING))
        return GGUF_DAMAGED(file, err, "%s is missing or is not a list of strings", key);
    if (value->count > STRING_INDEX_MAX_COUNT)
        return FAIL(err, WYRM_ERR_UNSUPPORTED, "'%s': %s has more than %d entries; choose a model with fewer",
                    file->path, key, STRING_INDEX_MAX_COUNT);
    size_t n_slots = 2;
    while (n_slots < value->count * 2)
        n_slots *= 2;
    index->base = value->data;
    index->count = (int)value->count;
    index->mask = (uint32_t)n_slots - 1;
    /* Unknown to the file's author, who therefore cannot make the strings collide. */
    index->seed = (uint64_t)(clock_seconds() * 1e9) ^ (uintptr_t)index;
    index->offsets = malloc((value->count + 1) * sizeof *index->offsets);
    index->slots = calloc(n_slots, sizeof *index->slots);
    if (!index->offsets || !index->slots)
        return FAIL_MEMORY(err);
    const uint8_t *cursor = value->data;
    for (int i = 0; i < index->count; i++) {
        index->offsets[i] = (uint32_t)(cursor - value->data);
        const size_t len = gguf_next_string(&cursor).len;
        if (len > STRING_INDEX_MAX_BYTES || cursor - value->data > INT32_MAX)
            return FAIL(err, WYRM_ERR_UNSUPPORTED,
                        "'%s': entry %d of %s is too long for wyrm; choose another model", file->path, i,
                        key);
        index->longest = MAX(index->longest, len);
        index->total_bytes += len;
    }
    insert_all(index);
    return WYRM_OK;
}

void string_index_free(string_index *index) {
    free(index->offsets);
    free(index->slots);
}
