/* The KV cache, kept as panels, so that attention is two more matrix products.
 *
 * In one head of one page, a panel of keys has a token in each lane and a line for each dimension. A panel of
 * values has a dimension in each lane and a line for each token. */
#ifndef BACKEND_CPU_CACHE_H
#define BACKEND_CPU_CACHE_H

#include "backend/cpu/kernels.h"
#include "base/memory.h"
#include "base/util.h"
#include "plan/plan.h"

typedef enum cache_side { SIDE_KEYS, SIDE_VALUES } cache_side;

/* One head's keys, or values, in one page: the panels, and then their scales if they are quantised. */
typedef struct side_layout {
    const tensor_type *type;
    cache_side side;
    int head_size, lanes, lines;
    size_t panel_bytes, scales_at;
    size_t offset, head_bytes; /* in the page: of the first head, and from each to the next */
} side_layout;

typedef struct page_store {
    size_t page_bytes;
    struct cache_page {
        uint8_t *bytes;
        size_t region_bytes; /* if a region begins here */
    } *pages;
    size_t count, capacity;
} page_store;

typedef struct cache_store {
    const plan *plan;
    side_layout (*layouts)[2]; /* [cache][side] */
    page_store pools[N_POOLS];
} cache_store;

bool cache_open(cache_store *store, const plan *p, int lanes, arena *tables);
void cache_close(cache_store *store);
/* Adds the bytes that it reserves to `*held`. They cost nothing until tokens are written to them. */
bool cache_reserve(cache_store *store, page_pool pool, int n_pages, uint64_t *held);

static inline uint8_t *cache_head(const side_layout *l, uint8_t *page, int head) {
    return page + l->offset + (size_t)head * l->head_bytes;
}

/* Copies one token's head into its place, from blocks of the side's type. */
void cache_put(const side_layout *l, uint8_t *head, int token, uint8_t *blocks);
/* Copies a page to its portable form, or from it. */
void cache_copy_page(const cache_store *store, page_pool pool, int page, uint8_t *portable, bool into_cache);

/* c += a . one of a head's panels, for its first p->len lines. `floats` has room for a panel of them. */
void cache_multiply(const cpu_kernels *k, const side_layout *l, const uint8_t *head, int panel,
                    const product *p, float *floats);

#endif
