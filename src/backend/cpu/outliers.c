#include "backend/cpu/outliers.h"

#include "base/util.h"

enum { BLOCK_CHUNKS = BLOCK_MAX_LEN / CHUNK_LEN, STRIP_BLOCKS = STRIP_LEN / BLOCK_MAX_LEN };

/* Times the token's mean magnitude. At 16 the extra products take twice as long, for a sixth less error. */
#define OUTLIER_RATIO 24.0f

outliers outliers_carve(carver *c, int cols, int slots, bool widened) {
    outliers o = {.blocks = DIV_UP(cols, BLOCK_MAX_LEN), .slots = slots};
    const size_t count = (size_t)o.blocks * (size_t)slots;
    o.masks = CARVE(c, uint8_t, count);
    o.plain = CARVE(c, chunk, count * MOST_APART);
    o.widened = widened ? CARVE(c, chunk, 2 * count * MOST_APART) : NULL;
    return o;
}

/* The chunks whose peaks are above `limit`, or the highest of them. */
static unsigned choose(const float *peaks, int count, float limit) {
    unsigned mask = 0;
    for (int i = 0; i < count; i++)
        mask |= (unsigned)(peaks[i] > limit) << i;
    while (__builtin_popcount(mask) > MOST_APART) {
        int lowest = __builtin_ctz(mask);
        for (int i = lowest + 1; i < count; i++)
            lowest = mask >> i & 1 && peaks[i] < peaks[lowest] ? i : lowest;
        mask ^= 1U << lowest;
    }
    return mask;
}

const float *outliers_extract(const cpu_kernels *k, const float *x, int cols, const outliers *own,
                              float *peaks, float *room) {
    const float limit = OUTLIER_RATIO * k->find_peaks(x, cols, peaks) / (float)cols;
    for (int b = 0, left = cols / CHUNK_LEN; left > 0; b++, left -= BLOCK_CHUNKS) {
        unsigned mask = choose(peaks + b * BLOCK_CHUNKS, MIN(left, BLOCK_CHUNKS), limit);
        own->masks[b] = (uint8_t)mask;
        for (chunk *apart = own->plain + b * MOST_APART; mask; mask &= mask - 1, apart++) {
            if (x != room)
                x = memcpy(room, x, (size_t)cols * sizeof *x);
            float *values = room + b * BLOCK_MAX_LEN + __builtin_ctz(mask) * CHUNK_LEN;
            k->quantise(values, CHUNK_LEN, CHUNK_LEN, apart);
            for (int i = 0; i < CHUNK_LEN; i++)
                values[i] -= apart->d * (float)apart->q[i];
        }
    }
    return x;
}

static size_t place_of(const outliers *o, int slot_index, int block_index) {
    return ((size_t)slot_index * (size_t)o->blocks + (size_t)block_index) * MOST_APART;
}

static uint8_t *mask_of(const outliers *o, int slot_index, int block_index) {
    return o->masks + (size_t)block_index * (size_t)o->slots + slot_index;
}

void outliers_store(const cpu_kernels *k, const outliers *own, const outliers *all, int slot_index) {
    for (int b = 0; b < all->blocks; b++) {
        *mask_of(all, slot_index, b) = own->masks[b];
        if (!own->masks[b])
            continue;
        const int count = __builtin_popcount(own->masks[b]);
        const chunk *apart = own->plain + b * MOST_APART;
        memcpy(all->plain + place_of(all, slot_index, b), apart, (size_t)count * sizeof *apart);
        if (all->widened)
            k->widen(apart, count, all->widened + 2 * place_of(all, slot_index, b));
    }
}

outlier_list outlier_list_carve(carver *c, int cols, int tokens) {
    outlier_list list;
    list.items = CARVE(c, outlier, (size_t)DIV_UP(cols, BLOCK_MAX_LEN) * (size_t)tokens * MOST_APART);
    list.starts = CARVE(c, int, DIV_UP(cols, STRIP_LEN) + 1);
    return list;
}

int outliers_list(const outliers *all, bool widened, int first_slot, int tokens, const outlier_list *list) {
    int count = 0;
    for (int b = 0; b < all->blocks; b++) {
        if (b % STRIP_BLOCKS == 0)
            list->starts[b / STRIP_BLOCKS] = count;
        for (int t = 0; t < tokens; t++) {
            size_t place = place_of(all, first_slot + t, b);
            for (unsigned mask = *mask_of(all, first_slot + t, b); mask; mask &= mask - 1, place++)
                list->items[count++] = (outlier){widened ? all->widened + 2 * place : all->plain + place,
                                                 b * BLOCK_MAX_LEN + __builtin_ctz(mask) * CHUNK_LEN, t};
        }
    }
    list->starts[DIV_UP(all->blocks, STRIP_BLOCKS)] = count;
    return count;
}
