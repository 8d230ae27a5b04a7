#include "base/util.h"
#include "media/codec.h"

#include <png.h>
#include <stdlib.h>

typedef struct png_reader {
    decoding *decoding;
    png_structp png;
    png_infop info;
    str unread;
    uint8_t *band;
    int done; /* rows */
    wyrm_status status;
} png_reader;

static void on_error(png_structp png, const char *cause) {
    png_reader *r = png_get_error_ptr(png);
    r->status = decoding_fail(r->decoding, cause);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, const char *cause) {
    (void)png, (void)cause;
}

static void take_bytes(png_structp png, png_bytep bytes, size_t count) {
    str *unread = png_get_io_ptr(png);
    if (count > unread->len)
        png_error(png, "it is cut short");
    memcpy(bytes, unread->ptr, count);
    *unread = (str){unread->ptr + count, unread->len - count};
}

/* The chunk may follow the pixels, where libpng would find it too late. */
static str find_exif(str file) {
    enum { SIGNATURE = 8, HEAD = 8, CHECKSUM = 4 };
    for (size_t at = SIGNATURE, size; at + HEAD <= file.len; at += HEAD + size + CHECKSUM) {
        size = png_get_uint_32((png_const_bytep)file.ptr + at);
        if (memcmp(file.ptr + at + 4, "eXIf", 4) == 0 && size <= file.len - at - HEAD)
            return (str){file.ptr + at + HEAD, size};
    }
    return (str){0};
}

static void read_header(png_reader *r) {
    r->unread = r->decoding->file;
    png_set_read_fn(r->png, &r->unread, take_bytes);
    png_set_user_limits(r->png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    /* Text and colour profiles are never inflated. */
    png_set_keep_unknown_chunks(r->png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_read_info(r->png, r->info);
}

/* An interlaced row is whole only in the last pass, so those outside the band are left to another reading. */
static wyrm_status read_band(png_reader *r) {
    decoding *d = r->decoding;
    png_set_expand(r->png);
    png_set_strip_16(r->png);
    png_set_gray_to_rgb(r->png);
    png_set_add_alpha(r->png, 255, PNG_FILLER_AFTER);
    const int passes = png_set_interlace_handling(r->png);
    png_read_update_info(r->png, r->info);
    const size_t row_bytes = png_get_rowbytes(r->png, r->info);
    const int height = d->raster.height, held = passes > 1 ? MIN((int)(BAND_BYTES / row_bytes), height) : 1;
    const int first = r->done, end = passes > 1 ? MIN(first + held, height) : height;
    if (!r->band && !(r->band = calloc((size_t)held, row_bytes)))
        return FAIL_MEMORY(d->err);
    for (int pass = 1; pass <= passes; pass++) {
        for (int y = 0; y < (pass < passes ? height : end); y++) {
            uint8_t *row = y >= first && y < end ? r->band + (size_t)(y % held) * row_bytes : NULL;
            png_read_row(r->png, row, NULL);
            if (row && pass == passes)
                decoding_add_rgba(d, row);
        }
    }
    r->done = end;
    return WYRM_OK;
}

static wyrm_status read_once(png_reader *r) {
    static const pixel_limit plain = {"a PNG", 256}, interlaced = {"an interlaced PNG", 64};
    if (setjmp(png_jmpbuf(r->png)))
        return r->status;
    read_header(r);
    if (r->done == 0)
        TRY(decoding_begin(r->decoding, png_get_image_width(r->png, r->info),
                           png_get_image_height(r->png, r->info), find_exif(r->decoding->file),
                           png_get_interlace_type(r->png, r->info) ? interlaced : plain));
    return r->decoding->shape ? read_band(r) : WYRM_OK;
}

wyrm_status read_png(decoding *d) {
    png_reader r = {.decoding = d};
    wyrm_status status;
    do {
        r.png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &r, on_error, on_warning);
        r.info = png_create_info_struct(r.png);
        status = r.info ? read_once(&r) : FAIL_MEMORY(d->err);
        png_destroy_read_struct(&r.png, &r.info, NULL);
    } while (status == WYRM_OK && d->shape && r.done < d->raster.height);
    free(r.band);
    return status;
}
