#include "backend/cpu/cache.h"

#include "backend/cpu/weights.h"

#include <stdlib.h>

static int code_bits(const tensor_type *type) {
    return type->id == TYPE_F16 ? 16 : type->code_bits;
}

static side_layout lay_out_side(const kv_cache *cache, cache_side side, int lanes, size_t offset) {
    side_layout l = {.type = side == SIDE_KEYS ? cache->key_type : cache->value_type,
                     .side = side,
                     .head_size = cache->head_size,
                     .lanes = lanes,
                     .lines = side == SIDE_KEYS ? cache->head_size : PAGE_TOKENS,
                     .offset = offset};
    const int panels = DIV_UP(side == SIDE_KEYS ? PAGE_TOKENS : cache->head_size, lanes);
    const int scales = l.type->id == TYPE_F16 ? 0 : PAGE_TOKENS * cache->head_size / CHUNK_LEN;
    l.panel_bytes = (size_t)(l.lines * lanes * code_bits(l.type) / 8);
    l.scales_at = (size_t)panels * l.panel_bytes;
    l.head_bytes = l.scales_at + (size_t)scales * sizeof(uint16_t);
    return l;
}

bool cache_open(cache_store *store, const plan *p, int lanes, arena *tables) {
    store->plan = p;
    store->layouts = arena_alloc(tables, (size_t)p->n_caches, sizeof *store->layouts);
    for (int i = 0; store->layouts && i < p->n_caches; i++) {
        const kv_cache *cache = &p->caches[i];
        size_t *page_bytes = &store->pools[cache->pool].page_bytes;
        side_layout *keys = &store->layouts[i][SIDE_KEYS], *values = &store->layouts[i][SIDE_VALUES];
        *keys = lay_out_side(cache, SIDE_KEYS, lanes, *page_bytes);
        *values = lay_out_side(cache, SIDE_VALUES, lanes, *page_bytes + keys->head_bytes);
        /* A head's values follow its keys. */
        keys->head_bytes = values->head_bytes = keys->head_bytes + values->head_bytes;
        *page_bytes += (size_t)cache->kv_heads * keys->head_bytes;
    }
    return store->layouts != NULL;
}

void cache_close(cache_store *store) {
    for (page_store *pool = store->pools; pool < store->pools + N_POOLS; pool++) {
        for (size_t i = 0; i < pool->count; i++)
            if (pool->pages[i].region_bytes)
                region_free(pool->pages[i].bytes, pool->pages[i].region_bytes);
        free(pool->pages);
    }
}

bool cache_reserve(cache_store *store, page_pool which, int n_pages, uint64_t *held) {
    page_store *pool = &store->pools[which];
    if ((size_t)n_pages <= pool->count || pool->page_bytes == 0)
        return true;
    if (!ARRAY_RESERVE(pool->pages, pool->capacity, (size_t)n_pages))
        return false;
    const size_t bytes = ((size_t)n_pages - pool->count) * pool->page_bytes;
    uint8_t *region = region_alloc(bytes);
    if (!region)
        return false;
    region_prefer_huge(region, bytes);
    for (size_t at = 0; at < bytes; at += pool->page_bytes)
        pool->pages[pool->count++] = (struct cache_page){region + at, at == 0 ? bytes : 0};
    *held += bytes;
    return true;
}

/* Where a block's scale lies among a head's scales. */
static int scale_index(const side_layout *l, int token, int block) {
    if (l->side == SIDE_VALUES)
        return block * PAGE_TOKENS + token;
    return (token / l->lanes * (l->head_size / CHUNK_LEN) + block) * l->lanes + token % l->lanes;
}

static inline void copy_either_way(uint8_t *cached, uint8_t *portable, size_t bytes, bool into_cache) {
    memcpy(into_cache ? cached : portable, into_cache ? portable : cached, bytes);
}

static inline void copy_nibble(uint8_t *to, int to_shift, uint8_t from, int from_shift) {
    *to = (uint8_t)((*to & ~(15 << to_shift)) | (from >> from_shift & 15) << to_shift);
}

static inline __attribute__((always_inline)) void copy_codes(const side_layout *l, int bits, uint8_t *head,
                                                             int token, uint8_t *blocks, bool into_cache) {
    const int lanes = l->lanes, shift = __builtin_ctz((unsigned)lanes), line_bytes = lanes * bits / 8;
    const bool keys = l->side == SIDE_KEYS;
    const size_t panel_bytes = l->panel_bytes, block_bytes = (size_t)l->type->block_bytes;
    for (int d = 0, n = l->head_size; d < n; d++) {
        const int across = keys ? token : d, lane = across & (lanes - 1);
        uint8_t *line = head + (size_t)(across >> shift) * panel_bytes + (keys ? d : token) * line_bytes;
        if (bits == 16) {
            copy_either_way(line + 2 * lane, blocks + 2 * d, 2, into_cache);
            continue;
        }
        uint8_t *codes = blocks + (size_t)(d / CHUNK_LEN) * block_bytes + 2;
        if (bits == 8) {
            copy_either_way(line + lane, codes + d % CHUNK_LEN, 1, into_cache);
            continue;
        }
        uint8_t *cached = line + (lane & (line_bytes - 1)), *code = codes + d % 16;
        const int cached_shift = lane >= line_bytes ? 4 : 0, code_shift = d / 16 % 2 * 4;
        if (into_cache)
            copy_nibble(cached, cached_shift, *code, code_shift);
        else
            copy_nibble(code, code_shift, *cached, cached_shift);
    }
}

static void copy_token(const side_layout *l, uint8_t *head, int token, uint8_t *blocks, bool into_cache) {
    if (l->type->id == TYPE_F16) {
        copy_codes(l, 16, head, token, blocks, into_cache);
        return;
    }
    copy_codes(l, l->type->code_bits, head, token, blocks, into_cache);
    for (int b = 0; b < l->head_size / CHUNK_LEN; b++)
        copy_either_way(head + l->scales_at + 2 * scale_index(l, token, b), blocks + b * l->type->block_bytes,
                        2, into_cache);
}

void cache_put(const side_layout *l, uint8_t *head, int token, uint8_t *blocks) {
    copy_token(l, head, token, blocks, true);
}

void cache_copy_page(const cache_store *store, page_pool pool, int page, uint8_t *portable, bool into_cache) {
    for (int i = 0; i < store->plan->n_caches; i++) {
        const kv_cache *cache = &store->plan->caches[i];
        if (cache->pool != pool)
            continue;
        uint8_t *blocks = portable + cache->offset;
        for (const side_layout *l = store->layouts[i]; l < store->layouts[i] + 2; l++)
            for (int token = 0; token < PAGE_TOKENS; token++)
                for (int h = 0; h < cache->kv_heads; h++, blocks += type_bytes(l->type, (size_t)l->head_size))
                    copy_token(l, cache_head(l, store->pools[pool].pages[page].bytes, h), token, blocks,
                               into_cache);
    }
}

void cache_multiply(const cpu_kernels *k, const side_layout *l, const uint8_t *head, int panel,
                    const product *p, float *floats) {
    const uint8_t *codes = head + (size_t)panel * l->panel_bytes;
    if (l->type->id == TYPE_F16) {
        k->types[TYPE_F16].multiply(codes, p);
        return;
    }
    const bool keys = l->side == SIDE_KEYS;
    const int first =
        keys ? scale_index(l, panel * l->lanes, 0) : scale_index(l, 0, panel * l->lanes / CHUNK_LEN);
    const uint16_t *scales = (const uint16_t *)(head + l->scales_at) + first;
    k->decode_cache(&(cache_panel){codes, scales, p->len, l->type->id == TYPE_Q4_0, keys}, floats);
    k->types[TYPE_F32].multiply((const uint8_t *)floats, p);
}
