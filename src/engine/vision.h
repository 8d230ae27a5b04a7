/* Turns the tiles of an image into rows for the text model. */
#ifndef ENGINE_VISION_H
#define ENGINE_VISION_H

#include "engine/sequence.h"
#include "model/projector.h"

typedef struct vision vision;

/* Loads nothing: the first tile does. The projector and the options' strings outlive it. */
wyrm_status vision_open(const projector *p, const wyrm_engine_options *options, vision **opened,
                        wyrm_error *err);
void vision_close(vision *v);

/* Adds the memory that the first tile would take on the CPU, with images of up to `image_rows` unless that is
 * 0. */
wyrm_status vision_add_bytes(const projector *p, int image_rows, const wyrm_engine_options *options,
                             uint64_t *bytes, wyrm_error *err);

/* `source` has the tile's shape of that name, and `rows` gets [tile rows][tile columns][the text model's
 * width], which are not to be scaled as tokens' embeddings are. Fails with WYRM_ERR_CANCELLED if `stop` says
 * so. */
wyrm_status vision_encode(vision *v, const image_tile *tile, const image *source, interrupter stop,
                          float *rows, wyrm_error *err);

#endif
