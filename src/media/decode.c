/* Tells a file's format by its first bytes, since names and media types are often wrong. */
#include "media/decode.h"

#include "base/util.h"
#include "media/codec.h"

#include <errno.h>

#define HEIC_REMEDY "export it as JPEG, or turn off the camera's high efficiency (HEIF) setting"
#define REMEDY "save it as JPEG, PNG or WebP"

static const struct format {
    const char *name;
    size_t offset;
    const char *magic;
    wyrm_status (*read)(decoding *d);
    const char *remedy; /* if it has no reader */
} formats[] = {
    {"JPEG", 0, "\xFF\xD8\xFF", read_jpeg, NULL},
    {"PNG", 0, "\x89PNG", read_png, NULL},
    {"WebP", 8, "WEBP", read_webp, NULL},
    {"HEIC", 4, "ftyphe", NULL, HEIC_REMEDY},
    {"HEIC", 4, "ftypmif1", NULL, HEIC_REMEDY},
    {"AVIF", 4, "ftypavi", NULL, REMEDY},
    {"video", 4, "ftyp", NULL, "save a frame of it as JPEG, PNG or WebP"},
    {"GIF", 0, "GIF8", NULL, REMEDY},
    {"BMP", 0, "BM", NULL, REMEDY},
    {"TIFF or camera raw", 0, "II*", NULL, REMEDY},
    {"TIFF or camera raw", 0, "MM", NULL, REMEDY},
    {"PDF", 0, "%PDF", NULL, "take a screenshot of the page"},
};

static wyrm_status read_file(decoding *d) {
    for (const struct format *f = formats; f < formats + COUNT_OF(formats); f++) {
        const size_t len = strlen(f->magic);
        if (d->file.len < f->offset + len || memcmp(d->file.ptr + f->offset, f->magic, len) != 0)
            continue;
        if (!f->read)
            return FAIL(d->err, WYRM_ERR_UNSUPPORTED, "wyrm does not read %s files; %s", f->name, f->remedy);
        d->format = f->name;
        errno = 0;
        return f->read(d);
    }
    return FAIL(d->err, WYRM_ERR_FORMAT, "it is %s; give a JPEG, PNG or WebP file",
                d->file.len ? "no image that wyrm knows" : "empty");
}

wyrm_status image_measure(str file, int *width, int *height, wyrm_error *err) {
    decoding d = {.file = file, .err = err};
    TRY(read_file(&d));
    *width = raster_is_transposed(d.raster) ? d.raster.height : d.raster.width;
    *height = raster_is_transposed(d.raster) ? d.raster.width : d.raster.height;
    return WYRM_OK;
}

wyrm_status image_decode(str file, image_shape shape, image *to, wyrm_error *err) {
    decoding d = {.file = file, .shape = &shape, .err = err};
    return resizer_close(&d.resizer, read_file(&d), to);
}
