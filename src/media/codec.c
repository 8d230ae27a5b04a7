#include "media/codec.h"

#include "base/util.h"

#include <errno.h>
#include <libexif/exif-data.h>

enum { MAX_SIDE = 65500, MAX_EXIF_BYTES = 65534 };

static int orientation_in(ExifData *data, const strbuf *block) {
    exif_data_unset_option(data, EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
    exif_data_load_data(data, (const unsigned char *)block->data, (unsigned)block->len);
    const ExifEntry *entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    if (!entry || !entry->data)
        return 0;
    const ExifByteOrder order = exif_data_get_byte_order(data);
    if (entry->format == EXIF_FORMAT_LONG && entry->size >= 4)
        return (int)MIN(exif_get_long(entry->data, order), 9);
    return entry->size >= 2 ? exif_get_short(entry->data, order) : 0;
}

/* Metadata that makes no sense is passed over, as viewers do. libexif reports no lack of memory. */
static wyrm_status read_orientation(str exif, int *orientation, wyrm_error *err) {
    static const char opening[6] = "Exif\0";
    *orientation = 1;
    if (exif.len < sizeof opening)
        return WYRM_OK;
    strbuf block = {0};
    if (memcmp(exif.ptr, opening, sizeof opening) != 0)
        strbuf_append(&block, opening, sizeof opening);
    strbuf_append(&block, exif.ptr, MIN(exif.len, MAX_EXIF_BYTES));
    errno = 0;
    ExifData *data = block.failed ? NULL : exif_data_new();
    const int found = data ? orientation_in(data, &block) : 0;
    const bool failed = !data || (!found && errno == ENOMEM);
    if (data)
        exif_data_unref(data);
    strbuf_free(&block);
    *orientation = found >= 1 && found <= 8 ? found : 1;
    return failed ? FAIL_MEMORY(err) : WYRM_OK;
}

wyrm_status decoding_begin(decoding *d, uint32_t width, uint32_t height, str exif, pixel_limit limit) {
    if (width > MAX_SIDE || height > MAX_SIDE || (double)width * height > limit.megapixels * 1e6)
        return FAIL(d->err, WYRM_ERR_UNSUPPORTED,
                    "it has %u x %u pixels, and %s may have %d megapixels and %d on a side; scale it down",
                    width, height, limit.form, limit.megapixels, MAX_SIDE);
    d->raster = (raster){(int)width, (int)height, 1};
    TRY(read_orientation(exif, &d->raster.orientation, d->err));
    return d->shape ? resizer_open(&d->resizer, d->raster, *d->shape, d->err) : WYRM_OK;
}

void decoding_add_rgba(decoding *d, uint8_t *rgba) {
    for (size_t x = 0; x < (size_t)d->raster.width; x++) {
        const int alpha = rgba[4 * x + 3];
        for (size_t c = 0; c < 3; c++)
            rgba[3 * x + c] = (uint8_t)((rgba[4 * x + c] * alpha + 255 * (255 - alpha) + 127) / 255);
    }
    resizer_add_row(&d->resizer, rgba);
}

wyrm_status decoding_fail(const decoding *d, const char *cause) {
    if (errno == ENOMEM)
        return FAIL_MEMORY(d->err);
    return FAIL(d->err, WYRM_ERR_FORMAT, "the %s file is damaged (%s); copy or export it again", d->format,
                cause);
}
