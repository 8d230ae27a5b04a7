#include "base/util.h"
#include "media/codec.h"

#include <stdlib.h>
#include <webp/decode.h>
#include <webp/demux.h>

enum { LOSSLESS = 2, MARGIN = 2 }; /* rows round a band, from which its colours are interpolated */

static wyrm_status read_header(decoding *d, const WebPData *file, const WebPBitstreamFeatures *features) {
    /* libwebp holds these whole, whatever part is asked for. */
    static const pixel_limit lossy = {"a WebP", 64}, whole = {"a lossless or transparent WebP", 16};
    if (features->has_animation)
        return FAIL(d->err, WYRM_ERR_UNSUPPORTED, "wyrm does not read animations; save one frame of it");
    WebPDemuxer *chunks = WebPDemux(file);
    if (!chunks)
        return decoding_fail(d, "it is cut short");
    WebPChunkIterator found;
    str exif = {0};
    if (WebPDemuxGetChunk(chunks, "EXIF", 1, &found))
        exif = (str){(const char *)found.chunk.bytes, found.chunk.size};
    WebPDemuxDelete(chunks);
    return decoding_begin(d, (uint32_t)features->width, (uint32_t)features->height, exif,
                          features->format == LOSSLESS || features->has_alpha ? whole : lossy);
}

static wyrm_status read_band(decoding *d, WebPDecoderConfig *config, int first, int end) {
    const WebPRGBABuffer *band = &config->output.u.RGBA;
    const int top = MAX(first - MARGIN, 0);
    config->options.crop_top = top;
    config->options.crop_height = MIN(end + MARGIN, d->raster.height) - top;
    if (WebPDecode((const uint8_t *)d->file.ptr, d->file.len, config) != VP8_STATUS_OK)
        return decoding_fail(d, "its pixels cannot be decoded");
    for (int y = first; y < end; y++)
        decoding_add_rgba(d, band->rgba + (size_t)(y - top) * (size_t)band->stride);
    return WYRM_OK;
}

wyrm_status read_webp(decoding *d) {
    const WebPData file = {(const uint8_t *)d->file.ptr, d->file.len};
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config) ||
        WebPGetFeatures(file.bytes, file.size, &config.input) != VP8_STATUS_OK)
        return decoding_fail(d, "its header makes no sense");
    TRY(read_header(d, &file, &config.input));
    if (!d->shape)
        return WYRM_OK;
    const int stride = 4 * d->raster.width, height = d->raster.height;
    const int held = MIN(BAND_BYTES / stride / 2 * 2, height); /* a crop must start at an even row */
    const size_t size = (size_t)(held + 2 * MARGIN) * (size_t)stride;
    uint8_t *band = malloc(size);
    config.options.use_cropping = true;
    config.options.crop_width = d->raster.width;
    config.output.colorspace = MODE_RGBA;
    config.output.is_external_memory = true;
    config.output.u.RGBA = (WebPRGBABuffer){band, stride, size};
    wyrm_status status = band ? WYRM_OK : FAIL_MEMORY(d->err);
    for (int first = 0; status == WYRM_OK && first < height; first += held)
        status = read_band(d, &config, first, MIN(first + held, height));
    free(band);
    return status;
}
