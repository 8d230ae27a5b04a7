/* A job's images. Each tile is decoded and encoded just before its rows are computed, so one that a slot or
 * the cache already has costs nothing, and one that a fault has taken is encoded again. */
#ifndef GENERATE_IMAGES_H
#define GENERATE_IMAGES_H

#include "engine/vision.h"
#include "wyrm/image.h"
#include "wyrm/scheduler.h"

typedef struct job_tile {
    const struct chat_image *image;
    const image_tile *tile;
} job_tile;

/* Start from {0}. */
typedef struct job_images {
    span *spans; /* one for each tile, in order */
    job_tile *tiles;
    int count;
    image pixels; /* that the tile `decoded` was cut from, kept for the next */
    job_tile decoded;
} job_images;

/* Fails unless each image row of the request's tokens is one of its prompt's, made for this model. */
wyrm_status job_images_open(job_images *j, const wyrm_model *model, const wyrm_request *request,
                            arena *memory, wyrm_error *err);
void job_images_close(job_images *j);

/* Where the last image ends, or 0. */
int job_images_end(const job_images *j);

/* The first tile that a sequence of `length` tokens still needs and that has no values, or -1. Frees the
 * values of those that it has passed. */
int job_images_wanted(job_images *j, int length);
wyrm_status job_images_encode(job_images *j, int tile, const wyrm_model *model, vision *encoder,
                              interrupter stop, wyrm_error *err);

#endif
