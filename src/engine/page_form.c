#include "engine/page_form.h"

#include <string.h>

typedef struct transfer {
    const uint8_t *from;
    uint8_t *to;
    size_t rows;
    bool finite, from_packed;
} transfer;

/* Called for the keys and for the values of each layer. `before` is what one row of all the earlier parts
 * takes, and `bytes` one row of this part. */
typedef void part_visitor(transfer *t, const tensor_type *type, size_t before, size_t bytes);

static void each_part(const layout *y, page_pool pool, part_visitor *visit, transfer *t) {
    size_t before = 0;
    for (const block *b = y->model->blocks; b < y->model->blocks + y->model->n_blocks; b++) {
        if (!block_owns_cache(b))
            continue;
        const kv_cache cache = layout_cache(y, b);
        if (cache.pool != pool)
            continue;
        visit(t, cache.key_type, before, cache_key_bytes(&cache));
        before += cache_key_bytes(&cache);
        visit(t, cache.value_type, before, cache_value_bytes(&cache));
        before += cache_value_bytes(&cache);
    }
}

static void pack_part(transfer *t, const tensor_type *type, size_t before, size_t bytes) {
    (void)type;
    memcpy(t->to + before * t->rows, t->from + before * PAGE_TOKENS, bytes * t->rows);
}

static void unpack_part(transfer *t, const tensor_type *type, size_t before, size_t bytes) {
    (void)type;
    uint8_t *to = t->to + before * PAGE_TOKENS;
    memcpy(to, t->from + before * t->rows, bytes * t->rows);
    memset(to + bytes * t->rows, 0, bytes * (PAGE_TOKENS - t->rows));
}

/* Every block of a KV type begins with an FP16: the value itself, or the block's scale. Adding 1 to an
 * exponent of all ones carries into the sign bit. */
static void check_part(transfer *t, const tensor_type *type, size_t before, size_t bytes) {
    const uint64_t each_value = UINT64_C(0x0001000100010001);
    const uint8_t *from = t->from + before * (t->from_packed ? t->rows : PAGE_TOKENS);
    const size_t total = bytes * t->rows;
    uint64_t carries = 0;
    size_t at = 0;
    for (uint64_t four; type->block_bytes == 2 && at + sizeof four <= total; at += sizeof four) {
        memcpy(&four, from + at, sizeof four);
        carries |= (four & 0x7C00 * each_value) + 0x0400 * each_value;
    }
    for (; at < total; at += (size_t)type->block_bytes)
        carries |= ((from[at + 1] & 0x7CU) + 4) << 8;
    t->finite &= (carries & 0x8000 * each_value) == 0;
}

void page_pack(const layout *y, page_pool pool, const void *page, int rows, void *packed) {
    each_part(y, pool, pack_part, &(transfer){.from = page, .to = packed, .rows = (size_t)rows});
}

void page_unpack(const layout *y, page_pool pool, const void *packed, int rows, void *page) {
    each_part(y, pool, unpack_part, &(transfer){.from = packed, .to = page, .rows = (size_t)rows});
}

bool page_is_finite(const layout *y, page_pool pool, const void *page, int rows) {
    transfer t = {.from = page, .rows = (size_t)rows, .finite = true};
    each_part(y, pool, check_part, &t);
    return t.finite;
}

bool packed_is_finite(const layout *y, page_pool pool, const void *packed, int rows) {
    transfer t = {.from = packed, .rows = (size_t)rows, .finite = true, .from_packed = true};
    each_part(y, pool, check_part, &t);
    return t.finite;
}
