/* A progressive JPEG needs all its coefficients until the last scan, which libjpeg keeps in 3 to 6 bytes a
 * pixel. Most are zero, so this replaces its arrays by packed ones. Nothing is lost. */
#ifndef MEDIA_JPEG_BLOCKS_H
#define MEDIA_JPEG_BLOCKS_H

#include <stdint.h>
#include <stdio.h>

#include <jpeglib.h>

enum { MAX_PACKED_MIB = 256 };

/* Start from {0}. */
typedef struct block_store {
    struct block_array *arrays;
    size_t bytes; /* past the limit, libjpeg's JERR_NO_BACKING_STORE is raised */
} block_store;

/* Takes over `client_data`. */
void block_store_attach(block_store *store, j_decompress_ptr jpeg);
/* Before libjpeg's own memory is freed. */
void block_store_free(block_store *store);

#endif
