#include "base/memory.h"

#include "base/util.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* ASan sees only whole blocks, unless it is told where an arena's allocations end. */
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#define ARENA_GUARD_BYTES 16
#endif
#endif
#ifndef ARENA_GUARD_BYTES
#define ARENA_GUARD_BYTES 0
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)0)
#endif

bool array_reserve(void *array, size_t *capacity, size_t needed, size_t item_size) {
    if (needed <= *capacity)
        return true;
    if (needed > SIZE_MAX / 2 / item_size)
        return false;
    const size_t grown = MAX(needed, MAX(*capacity * 2, 8));
    void *items;
    memcpy((void *)&items, array, sizeof items);
    void *moved = realloc(items, grown * item_size);
    if (!moved)
        return false;
    memcpy(array, (void *)&moved, sizeof moved);
    *capacity = grown;
    return true;
}

enum { ARENA_ALIGN = 16, ARENA_BLOCK_BYTES = 32 * 1024 };

struct arena_block {
    struct arena_block *next;
    size_t used, size;
    alignas(ARENA_ALIGN) unsigned char bytes[];
};

void *arena_alloc(arena *a, size_t count, size_t size) {
    if (size && count > SIZE_MAX / 2 / size)
        return NULL;
    const size_t bytes = ROUND_UP(count * size + ARENA_GUARD_BYTES, ARENA_ALIGN);
    struct arena_block *block = a->blocks;
    if (!block || block->size - block->used < bytes) {
        const bool large = bytes > ARENA_BLOCK_BYTES / 4;
        const size_t block_size = large ? bytes : ARENA_BLOCK_BYTES;
        block = calloc(1, sizeof *block + block_size);
        if (!block)
            return NULL;
        block->size = block_size;
        /* A large block is full at once, so it goes behind the one being filled. */
        struct arena_block **link = large && a->blocks ? &a->blocks->next : &a->blocks;
        block->next = *link;
        *link = block;
    }
    unsigned char *start = block->bytes + block->used;
    block->used += bytes;
    ASAN_POISON_MEMORY_REGION(start + count * size, bytes - count * size);
    return start;
}

char *arena_string(arena *a, const char *bytes, size_t len) {
    char *copy = arena_alloc(a, len + 1, 1);
    if (copy && len)
        memcpy(copy, bytes, len);
    return copy;
}

void arena_free(arena *a) {
    while (a->blocks) {
        struct arena_block *next = a->blocks->next;
        free(a->blocks);
        a->blocks = next;
    }
}

void *region_alloc(size_t bytes) {
    void *region =
        mmap(NULL, MAX(bytes, 1), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return region == MAP_FAILED ? NULL : region;
}

void region_free(void *region, size_t bytes) {
    if (region)
        munmap(region, MAX(bytes, 1));
}
