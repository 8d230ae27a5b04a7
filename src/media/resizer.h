/* Resizes an image as its rows arrive, and turns it upright, so that a decoder never holds all of it. */
#ifndef MEDIA_RESIZER_H
#define MEDIA_RESIZER_H

#include "base/memory.h"
#include "media/image.h"

/* An image as it is stored. */
typedef struct raster {
    int width, height;
    int orientation; /* Exif's, from 1 (upright) to 8; from 5 on, the stored rows are columns */
} raster;

static inline bool raster_is_transposed(raster r) {
    return r.orientation >= 5;
}

/* Pixel i of the result is the sum of count[i] pixels from first[i], times the weights from i * taps. */
typedef struct resize_axis {
    int size, taps;
    int *first, *count;
    int32_t *weights;
} resize_axis;

typedef struct resizer {
    arena memory;
    raster from;
    image to;
    resize_axis across, down; /* of the stored image */
    size_t row_bytes;         /* in the ring */
    uint8_t *ring;            /* [down.taps]: the last rows */
    int32_t *sums;
    uint8_t *blended, *narrowed;
    int rows_in, rows_out;
} resizer;

/* `shape` is that of the upright image. Close it after a failure as well. */
wyrm_status resizer_open(resizer *r, raster from, image_shape shape, wyrm_error *err);
void resizer_add_row(resizer *r, const uint8_t *rgb);
/* Hands over the result if `status` is WYRM_OK, and returns `status`. */
wyrm_status resizer_close(resizer *r, wyrm_status status, image *to);

#endif
