/* What each type of projector's file works with. Like the loader, the tiler keeps its first failure. */
#ifndef MODEL_VISION_RULES_H
#define MODEL_VISION_RULES_H

#include "model/projector.h"
#include "model/transformer.h"

enum { MAX_TILES_ALONG = 6, MAX_TILES = MAX_TILES_ALONG * MAX_TILES_ALONG + 1 };

typedef struct tiler {
    const projector *projector;
    int width, height, max_rows;
    strbuf markers; /* since the last tile */
    wyrm_tokens tokens;
    image_tile *tiles;
    int n_tiles;
    wyrm_status status;
    wyrm_error *err;
} tiler;

typedef struct projector_rules {
    const char *marker; /* a token that its text models have */
    void (*describe)(loader *l, projector *p);
    void (*rearrange)(loader *l, projector *p); /* optional, for projector_load */
    void (*lay_out)(tiler *t);
} projector_rules;

#define PROJECTORS(X) X(gemma3) X(gemma4v) X(idefics3) X(lfm2) X(lfm3vl) X(qwen3vl_merger)
#define DECLARE_PROJECTOR(name) extern const projector_rules name##_rules;
PROJECTORS(DECLARE_PROJECTOR)

/* layers.c: everything up to the merging, with the loader's kind of norm. The factor of that has this key. */
void read_patch_encoder(loader *l, projector *p, position_rule rule, const char *merge_key, int usual_merge);
/* For tiles of the file's `image_size`, which the position table must fit. Returns the rows along one. */
int read_square_tiles(loader *l, projector *p);
/* For a tile of any shape: its limits and its filter, which the file may name. */
void read_free_tile(loader *l, projector *p, resize_filter usual);
/* A still image is both frames of a video, so it meets the sum of their matrices. The second is a
 * `rearrange`. */
void read_second_frame(loader *l, projector *p);
void add_second_frame(loader *l, projector *p);
/* Gives every attention RoPE by row and column. */
void read_axial_rope(loader *l, float base);
/* A square's results end to end, then one matrix, or two with a GELU between them. */
void read_merger(loader *l, projector *p, const char *hidden, const char *output);
/* (factor * the mean of a square's results - bias) * scale, where the last two may be NULL. */
void pool_squares(loader *l, projector *p, float factor, const float *bias, const float *scale);

/* tiler.c: text for the next markers, in which special tokens are spelt out. */
#define add_markers(t, ...) strbuf_printf(&(t)->markers, __VA_ARGS__)
void add_tile(tiler *t, image_tile tile);
/* The whole image, stretched to just so many rows. */
image_tile whole_tile(const tiler *t, int columns, int rows, resize_filter filter);
/* The whole image, about as large as it is if that gives a number of rows within the limits. Its sides are
 * first rounded to at least `thinnest` rows, which is 0 or 1. */
image_tile fitted_tile(const tiler *t, int thinnest);

/* qwen3vl_merger.c: a fitted tile between its markers. */
void lay_out_as_qwen(tiler *t);

#endif
