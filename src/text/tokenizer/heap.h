/* A queue of positions in a text: lowest rank first, and leftmost among equals. Start from {0}. */
#ifndef TEXT_TOKENIZER_HEAP_H
#define TEXT_TOKENIZER_HEAP_H

#include "base/memory.h"

#include <stdint.h>

typedef struct rank_heap {
    uint64_t *keys;
    size_t count, capacity;
} rank_heap;

static inline bool rank_heap_push(rank_heap *heap, uint32_t rank, uint32_t position) {
    if (heap->count == heap->capacity && !ARRAY_RESERVE(heap->keys, heap->capacity, heap->count + 1))
        return false;
    const uint64_t key = (uint64_t)rank << 32 | position;
    size_t at = heap->count++;
    for (; at > 0 && heap->keys[(at - 1) / 2] > key; at = (at - 1) / 2)
        heap->keys[at] = heap->keys[(at - 1) / 2];
    heap->keys[at] = key;
    return true;
}

/* False when it is empty. */
static inline bool rank_heap_pop(rank_heap *heap, uint32_t *rank, uint32_t *position) {
    if (heap->count == 0)
        return false;
    uint64_t *keys = heap->keys;
    *rank = (uint32_t)(keys[0] >> 32);
    *position = (uint32_t)keys[0];
    const size_t count = --heap->count;
    const uint64_t last = keys[count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += keys[child + 1] < keys[child];
        if (keys[child] >= last)
            break;
        keys[at] = keys[child];
    }
    keys[at] = last;
    return true;
}

#endif
