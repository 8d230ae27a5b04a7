#include "engine/vision.h"

#include "backend/backends.h"
#include "base/log.h"
#include "base/util.h"
#include "engine/encoder.h"
#include "engine/lane.h"

#include <stdlib.h>

struct vision {
    const projector *opened;
    wyrm_engine_options options;

    int capacity; /* in a tile's rows; 0 while nothing is loaded */
    projector loaded;
    encoder *patches, *merger;
};

wyrm_status vision_open(const projector *p, const wyrm_engine_options *options, vision **opened,
                        wyrm_error *err) {
    if (!(*opened = malloc(sizeof **opened)))
        return FAIL_MEMORY(err);
    **opened = (vision){.opened = p, .options = *options};
    return WYRM_OK;
}

static void unload(vision *v) {
    encoder_close(v->merger);
    encoder_close(v->patches);
    projector_unload(&v->loaded);
    *v = (vision){.opened = v->opened, .options = v->options};
}

void vision_close(vision *v) {
    if (v)
        unload(v);
    free(v);
}

static encoder_limits patch_limits(const projector *p, int rows) {
    return (encoder_limits){rows * p->merge * p->merge, 1};
}

/* With room to spare, so that the next image of this budget needs no new load. */
static int roomy_rows(const projector *p, int rows) {
    return rows <= p->usual_tile_rows ? p->usual_tile_rows : ROUND_UP(rows + rows / 8, PAGE_TOKENS);
}

wyrm_status vision_add_bytes(const projector *p, int image_rows, const wyrm_engine_options *options,
                             uint64_t *bytes, wyrm_error *err) {
    const int rows = roomy_rows(p, p->tile_size ? 0 : image_rows);
    const wyrm_engine_options patches = encoder_lane_options(*options, patch_limits(p, rows)),
                              merger = encoder_lane_options(*options, (encoder_limits){rows, 1});
    TRY(lane_add_bytes(&p->patches, &patches, bytes, err));
    return lane_add_bytes(&p->merger, &merger, bytes, err);
}

static wyrm_status load(vision *v, int rows, wyrm_error *err) {
    const projector *p = &v->loaded;
    TRY(projector_load(v->opened, &v->loaded, err));
    TRY(encoder_open(&p->patches, p->file, &v->options, patch_limits(p, rows), &v->patches, err));
    /* The merger is too small a part of the work to repay a device. */
    const device *dev = encoder_program(v->patches)->device;
    wyrm_engine_options options = v->options;
    options.device = (dev->backend->driver->offloads ? backend_fallback() : dev->backend)->name;
    options.kernels = dev->backend->driver->offloads ? NULL : options.kernels;
    TRY(encoder_open(&p->merger, p->file, &options, (encoder_limits){rows, 1}, &v->merger, err));
    LOG_INFO("%s image encoder on %s (%s): %d layers, %.0f MiB of weights", p->kind, dev->backend->name,
             dev->name, p->patches.n_layers, (double)encoder_program(v->patches)->weight_bytes / MIB);
    v->capacity = rows;
    return WYRM_OK;
}

static wyrm_status make_room(vision *v, int rows, wyrm_error *err) {
    if (rows <= v->capacity)
        return WYRM_OK;
    unload(v);
    const int roomy = roomy_rows(v->opened, rows);
    wyrm_status status = load(v, roomy, err);
    if (status == WYRM_ERR_MEMORY && rows < roomy) {
        unload(v);
        status = load(v, rows, err);
    }
    if (status != WYRM_OK) {
        unload(v);
        error_prefix(err, "cannot load the image encoder");
    }
    return status;
}

static wyrm_status fill_patches(vision *v, const image_tile *tile, const image *source, int count,
                                wyrm_error *err) {
    image resized[COUNT_OF(tile->further)] = {0};
    const image *canvas = source;
    wyrm_status status = WYRM_OK;
    for (size_t i = 0; i < COUNT_OF(resized) && status == WYRM_OK; i++) {
        const image_shape shape = tile->further[i];
        if (shape.width == 0 || (shape.width == canvas->width && shape.height == canvas->height))
            continue;
        status = image_resize(canvas, shape, &resized[i], err);
        canvas = &resized[i];
    }
    const layout *y = encoder_layout(v->patches);
    for (int i = 0; i < count && status == WYRM_OK; i++) {
        float *row = encoder_row(v->patches, i);
        const patch_row parts = {row + y->residual.offset, row + y->input.offset, row + y->rope[0].offset,
                                 y->neighbours.width ? row + y->neighbours.offset : NULL};
        projector_fill_patch(&v->loaded, tile, canvas, i, parts);
    }
    matrix_release(&v->loaded.positions);
    for (size_t i = 0; i < COUNT_OF(resized); i++)
        image_free(&resized[i]);
    return status;
}

wyrm_status vision_encode(vision *v, const image_tile *tile, const image *source, interrupter stop,
                          float *rows, wyrm_error *err) {
    const int count = tile->columns * tile->rows, square = v->opened->merge * v->opened->merge;
    const int patches = count * square;
    TRY(make_room(v, count, err));
    TRY(fill_patches(v, tile, source, patches, err));
    step_result result;
    TRY(encoder_run(v->patches, &patches, 1, stop, &result, err));
    for (int i = 0; i < count; i++)
        projector_merge(&v->loaded, result.values + (size_t)(i * square) * (size_t)result.stride,
                        result.stride,
                        encoder_row(v->merger, i) + encoder_layout(v->merger)->residual.offset);
    TRY(encoder_run(v->merger, &count, 1, stop, &result, err));
    for (size_t i = 0; i < (size_t)count; i++)
        memcpy(rows + i * (size_t)result.width, result.values + i * (size_t)result.stride,
               (size_t)result.width * sizeof *rows);
    return WYRM_OK;
}
