/* Pixels, and resizing them with the same result as Pillow, which the models were trained with. */
#ifndef MEDIA_IMAGE_H
#define MEDIA_IMAGE_H

#include "base/error.h"

typedef struct image {
    int width, height;
    uint8_t *rgb; /* [height][width][3] */
} image;

typedef enum resize_filter { FILTER_BILINEAR, FILTER_BICUBIC, FILTER_LANCZOS } resize_filter;

/* What an image is stretched to. */
typedef struct image_shape {
    int width, height;
    resize_filter filter;
} image_shape;

wyrm_status image_resize(const image *from, image_shape shape, image *to, wyrm_error *err);
void image_free(image *im);

#endif
