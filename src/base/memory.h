/* Growing arrays, arenas, and large zeroed regions. Every function reports failure and loses nothing. */
#ifndef BASE_MEMORY_H
#define BASE_MEMORY_H

#include <stdbool.h>
#include <stddef.h>

/* Makes a malloc'ed array hold at least `needed` items; `array` is the address of its pointer. */
bool array_reserve(void *array, size_t *capacity, size_t needed, size_t item_size);
#define ARRAY_RESERVE(items, capacity, needed) \
    array_reserve((void *)&(items), &(capacity), needed, sizeof(__typeof__(*(items))))

/* Allocations that are freed together. Start from {0}. */
typedef struct arena {
    struct arena_block *blocks;
} arena;

/* Zeroed and aligned to 16 bytes, or NULL. */
void *arena_alloc(arena *a, size_t count, size_t size);
#define ARENA_NEW(a, type, count) ((type *)arena_alloc(a, (size_t)(count), sizeof(type)))
/* A terminated copy, or NULL. */
char *arena_string(arena *a, const char *bytes, size_t len);
void arena_free(arena *a);

/* Zeroed, page-aligned memory that costs nothing until it is touched, or NULL. */
void *region_alloc(size_t bytes);
void region_free(void *region, size_t bytes);

#endif
