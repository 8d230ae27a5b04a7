/* JPEG, PNG and WebP files to pixels: upright, in 8-bit RGB, with transparency on white. */
#ifndef MEDIA_DECODE_H
#define MEDIA_DECODE_H

#include "base/str.h"
#include "media/image.h"

/* Reads only the header, and refuses other formats and images past a limit. The size is the upright one. */
wyrm_status image_measure(str file, int *width, int *height, wyrm_error *err);

/* As image_resize of the whole image, which is never in memory. */
wyrm_status image_decode(str file, image_shape shape, image *to, wyrm_error *err);

#endif
