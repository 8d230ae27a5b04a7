/* A packed block is a byte with a bit for each of its eight lines that is not all zero. Each such line has a
 * byte with a bit for each coefficient that is not zero, and then those: one byte, or WIDE and two. */
#include "media/jpeg_blocks.h"

#include <jerror.h>
#include <stdlib.h>
#include <string.h>

enum { WIDE = 0x80, MOST_BLOCK_BYTES = 1 + DCTSIZE + 3 * DCTSIZE2 };

typedef struct packed_row {
    uint8_t *bytes; /* NULL until it has been written */
    size_t size;
} packed_row;

typedef struct block_array {
    struct block_array *next;
    JDIMENSION width, height, most_open;
    packed_row *rows;
    JBLOCKARRAY open; /* the rows that libjpeg last asked for */
    JDIMENSION first_open, n_changed;
    uint8_t *scratch;
} block_array;

static uint8_t *pack_line(const JCOEF *line, uint8_t *out) {
    uint8_t *present = out++;
    *present = 0;
    for (int i = 0; i < DCTSIZE; i++) {
        *present |= (uint8_t)((line[i] != 0) << i);
        *out = (uint8_t)line[i];
        if (line[i] > -WIDE && line[i] < WIDE) {
            out += line[i] != 0;
        } else {
            *out = WIDE;
            memcpy(out + 1, &line[i], sizeof *line);
            out += 1 + sizeof *line;
        }
    }
    return out;
}

static uint8_t *pack_block(const JCOEF *values, uint8_t *out) {
    static const JCOEF zeros[DCTSIZE];
    uint8_t *lines = out++;
    *lines = 0;
    for (int i = 0; i < DCTSIZE; i++, values += DCTSIZE) {
        if (memcmp(values, zeros, sizeof zeros) != 0) {
            *lines |= (uint8_t)(1 << i);
            out = pack_line(values, out);
        }
    }
    return out;
}

static const uint8_t *unpack_block(const uint8_t *in, JCOEF *values) {
    for (unsigned lines = *in++; lines; lines &= lines - 1) {
        for (unsigned present = *in++; present; present &= present - 1) {
            JCOEF *value = &values[DCTSIZE * __builtin_ctz(lines) + __builtin_ctz(present)];
            *value = (JCOEF)((*in ^ WIDE) - WIDE);
            if (*in++ == WIDE) {
                memcpy(value, in, sizeof *value);
                in += sizeof *value;
            }
        }
    }
    return in;
}

static void pack_row(j_common_ptr jpeg, block_array *a, JBLOCKROW blocks, packed_row *row) {
    block_store *store = jpeg->client_data;
    uint8_t *end = pack_block(blocks[0], a->scratch);
    for (JDIMENSION i = 1; i < a->width; i++)
        end = pack_block(blocks[i], end);
    const size_t size = (size_t)(end - a->scratch);
    store->bytes += size - row->size;
    if (store->bytes > (size_t)MAX_PACKED_MIB << 20)
        ERREXIT(jpeg, JERR_NO_BACKING_STORE);
    free(row->bytes);
    *row = (packed_row){malloc(size), size};
    if (row->bytes)
        memcpy(row->bytes, a->scratch, size);
    else
        ERREXIT1(jpeg, JERR_OUT_OF_MEMORY, 0);
}

static JBLOCKARRAY access_rows(j_common_ptr jpeg, jvirt_barray_ptr array, JDIMENSION first, JDIMENSION count,
                               boolean writable) {
    block_array *a = (block_array *)array;
    if (count > a->most_open || first + count > a->height)
        ERREXIT(jpeg, JERR_BAD_VIRTUAL_ACCESS);
    for (JDIMENSION y = 0; y < a->n_changed; y++)
        pack_row(jpeg, a, a->open[y], &a->rows[a->first_open + y]);
    for (JDIMENSION y = 0; y < count; y++) {
        memset(a->open[y], 0, a->width * sizeof(JBLOCK));
        const uint8_t *in = a->rows[first + y].bytes;
        for (JDIMENSION i = 0; in && i < a->width; i++)
            in = unpack_block(in, a->open[y][i]);
    }
    a->first_open = first;
    a->n_changed = writable ? count : 0;
    return a->open;
}

static jvirt_barray_ptr request_array(j_common_ptr jpeg, int pool, boolean zeroed, JDIMENSION width,
                                      JDIMENSION height, JDIMENSION most_open) {
    (void)zeroed;
    block_store *store = jpeg->client_data;
    block_array *a = jpeg->mem->alloc_small(jpeg, pool, sizeof *a);
    *a = (block_array){.next = store->arrays, .width = width, .height = height, .most_open = most_open};
    a->rows =
        memset(jpeg->mem->alloc_large(jpeg, pool, height * sizeof *a->rows), 0, height * sizeof *a->rows);
    a->open = jpeg->mem->alloc_barray(jpeg, pool, width, most_open);
    a->scratch = jpeg->mem->alloc_large(jpeg, pool, (size_t)width * MOST_BLOCK_BYTES);
    store->arrays = a;
    return (jvirt_barray_ptr)a;
}

void block_store_attach(block_store *store, j_decompress_ptr jpeg) {
    jpeg->client_data = store;
    jpeg->mem->request_virt_barray = request_array;
    jpeg->mem->access_virt_barray = access_rows;
}

void block_store_free(block_store *store) {
    for (const block_array *a = store->arrays; a; a = a->next)
        for (JDIMENSION y = 0; y < a->height; y++)
            free(a->rows[y].bytes);
    *store = (block_store){0};
}
