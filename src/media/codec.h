/* What the readers of the three formats share. */
#ifndef MEDIA_CODEC_H
#define MEDIA_CODEC_H

#include "base/str.h"
#include "media/resizer.h"

/* Where a library cannot give a row at a time, the file is decoded once for each band of this size. */
enum { BAND_BYTES = 48 << 20 };

typedef struct decoding {
    str file;
    const char *format;
    const image_shape *shape; /* NULL if only the header is wanted */
    raster raster;
    resizer resizer;
    wyrm_error *err;
} decoding;

/* Some forms of a format cost more time or memory for each pixel. */
typedef struct pixel_limit {
    const char *form;
    int megapixels;
} pixel_limit;

/* Takes what the header says. `exif` may be empty. Rows may follow if there is a shape. */
wyrm_status decoding_begin(decoding *d, uint32_t width, uint32_t height, str exif, pixel_limit limit);
/* Overwrites the row. */
void decoding_add_rgba(decoding *d, uint8_t *rgba);
/* For a library's error, which is lack of memory if errno says so. */
wyrm_status decoding_fail(const decoding *d, const char *cause);

wyrm_status read_jpeg(decoding *d);
wyrm_status read_png(decoding *d);
wyrm_status read_webp(decoding *d);

#endif
