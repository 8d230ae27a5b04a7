#include "media/codec.h"
#include "media/jpeg_blocks.h"

#include <jerror.h>
#include <setjmp.h>

/* Each scan passes over the whole image, and may take only a few bytes. Encoders write about ten. */
enum { MAX_SCANS = 64, EXIF_MARKER = JPEG_APP0 + 1 };

typedef struct jpeg_reader {
    struct jpeg_decompress_struct jpeg; /* first, so that libjpeg's pointer is this struct's */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    block_store blocks;
    decoding *decoding;
    bool in_last_scan;
    wyrm_status status;
    jmp_buf escape;
} jpeg_reader;

static _Noreturn void leave(jpeg_reader *r, wyrm_status status) {
    r->status = status;
    longjmp(r->escape, 1);
}

static _Noreturn void on_error(j_common_ptr jpeg) {
    jpeg_reader *r = (jpeg_reader *)jpeg;
    char cause[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, cause);
    switch (jpeg->err->msg_code) {
    case JERR_NO_BACKING_STORE:
        leave(r, FAIL(r->decoding->err, WYRM_ERR_UNSUPPORTED,
                      "the progressive JPEG file needs over %d MiB; scale it down", MAX_PACKED_MIB));
    case JERR_BAD_PRECISION:
    case JERR_SOF_UNSUPPORTED:
        leave(r, FAIL(r->decoding->err, WYRM_ERR_UNSUPPORTED,
                      "wyrm does not read this kind of JPEG (%s); save it as an ordinary one", cause));
    default:
        leave(r, decoding_fail(r->decoding, cause));
    }
}

/* After most warnings libjpeg would make up the pixels that it lacks. These others are cameras' habits. A
 * file of one scan may lack its end marker, since missing data raises another. */
static void on_message(j_common_ptr jpeg, int level) {
    const int code = jpeg->err->msg_code;
    const bool harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR ||
                          code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL ||
                          (code == JWRN_JPEG_EOF && ((jpeg_reader *)jpeg)->in_last_scan);
    if (level < 0 && !harmless)
        on_error(jpeg);
}

static void count_scans(j_common_ptr jpeg) {
    jpeg_reader *r = (jpeg_reader *)jpeg;
    if (r->jpeg.input_scan_number > MAX_SCANS)
        leave(r, FAIL(r->decoding->err, WYRM_ERR_UNSUPPORTED,
                      "the JPEG file has over %d scans; save it as an ordinary one", MAX_SCANS));
}

static str find_exif(const struct jpeg_decompress_struct *jpeg) {
    for (jpeg_saved_marker_ptr m = jpeg->marker_list; m; m = m->next)
        if (m->data_length > 4 && memcmp(m->data, "Exif", 4) == 0)
            return (str){(const char *)m->data, m->data_length};
    return (str){0};
}

/* Files store the inks inverted, as Adobe's programs do. */
static void inks_to_rgb(uint8_t *row, size_t width) {
    for (size_t x = 0; x < width; x++) {
        const int light = row[4 * x + 3];
        for (size_t c = 0; c < 3; c++)
            row[3 * x + c] = (uint8_t)((row[4 * x + c] * light + 127) / 255);
    }
}

static wyrm_status read_rows(jpeg_reader *r) {
    decoding *d = r->decoding;
    struct jpeg_decompress_struct *jpeg = &r->jpeg;
    jpeg_create_decompress(jpeg);
    block_store_attach(&r->blocks, jpeg);
    jpeg->progress = &r->progress;
    jpeg_mem_src(jpeg, (const unsigned char *)d->file.ptr, d->file.len);
    jpeg_save_markers(jpeg, EXIF_MARKER, UINT16_MAX);
    jpeg_read_header(jpeg, TRUE);
    TRY(decoding_begin(d, jpeg->image_width, jpeg->image_height, find_exif(jpeg),
                       (pixel_limit){"a JPEG", 256}));
    if (!d->shape)
        return WYRM_OK;
    const bool has_inks = jpeg->num_components == 4;
    jpeg->out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    jpeg->do_block_smoothing = FALSE;
    jpeg_start_decompress(jpeg);
    r->in_last_scan = !jpeg->arith_code; /* which pads a short scan without a warning */
    JSAMPARRAY row = jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, 4 * jpeg->output_width, 1);
    while (jpeg->output_scanline < jpeg->output_height) {
        jpeg_read_scanlines(jpeg, row, 1);
        if (has_inks)
            inks_to_rgb(*row, jpeg->output_width);
        resizer_add_row(&d->resizer, *row);
    }
    return WYRM_OK;
}

/* Apart from its caller, whose variables a jump would leave undefined. */
static __attribute__((noinline)) wyrm_status catch_errors(jpeg_reader *r) {
    if (setjmp(r->escape))
        return r->status;
    return read_rows(r);
}

wyrm_status read_jpeg(decoding *d) {
    jpeg_reader r = {.decoding = d, .progress.progress_monitor = count_scans};
    r.jpeg.err = jpeg_std_error(&r.errors);
    r.errors.error_exit = on_error;
    r.errors.emit_message = on_message;
    const wyrm_status status = catch_errors(&r);
    block_store_free(&r.blocks);
    jpeg_destroy_decompress(&r.jpeg);
    return status;
}
