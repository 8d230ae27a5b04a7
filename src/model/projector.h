/* A projector file: an image encoder for one text model, and the rules by which an image becomes its input.
 */
#ifndef MODEL_PROJECTOR_H
#define MODEL_PROJECTOR_H

#include "media/image.h"
#include "model/tower.h"
#include "wyrm/vocab.h"

/* In which of the text model's layers an image's rows see one another both ways. */
typedef enum span_sight { SIGHT_CAUSAL, SIGHT_ALL_LAYERS, SIGHT_SLIDING_LAYERS } span_sight;

/* How a patch's position embedding comes from the table. */
typedef enum position_rule {
    POSITIONS_NONE,
    POSITIONS_ALIGNED,     /* a square grid, interpolated so that its corners are the tile's */
    POSITIONS_ANTIALIASED, /* a square grid, resized as an image would be */
    POSITIONS_BY_AXIS,     /* the sum of an entry for its column and one for its row, from a list each */
} position_rule;

/* A tile is cut into square patches, which are the rows of the first tower. Each square of `merge` by `merge`
 * results, end to end or pooled, is then one row of the second. */
typedef struct projector {
    gguf *file;
    const char *kind; /* as the file names it: "idefics3" */
    span_sight sight;
    int default_rows;    /* for an image */
    int usual_tile_rows; /* the most in one tile of such an image */

    const wyrm_vocab *vocab;
    const tower *text;
    const struct projector_rules *rules;
    int patch_size, merge;
    int tile_size, longest_side; /* in pixels, if it has tiles of one size */
    int least_rows, most_rows;   /* if it has a tile of any shape */
    resize_filter filter;        /* likewise */
    float gain[3], offset[3];    /* take a byte of each colour to the encoder's input */

    matrix second_frame; /* a further input matrix for videos, or none */
    matrix positions;
    int positions_side; /* the entries along each axis */
    position_rule position_rule;
    /* With RoPE, the first half of the pairs turn by a patch's row and the rest by its column, or else the
     * other way round. */
    bool columns_turn_first;

    tower patches, merger;
    const float *pool_gain, *pool_offset; /* if set, a square's results are summed, and then these apply */
} projector;

/* Checks every key and tensor, and that the file suits the text model. The text model outlives it. */
wyrm_status projector_open(const char *path, const tower *text, const wyrm_vocab *vocab, projector **opened,
                           wyrm_error *err);
void projector_close(projector *p);

/* Opening reads no matrix, but some must be rearranged before the towers can run. This makes a copy that can,
 * and that shares the file. Unload it after a failure as well. */
wyrm_status projector_load(const projector *p, projector *loaded, wyrm_error *err);
void projector_unload(projector *loaded);

/* A part of an image that is encoded by itself. */
typedef struct image_tile {
    int first;          /* the index of its first row among the layout's tokens */
    int columns, rows;  /* the grid of its rows, which come row by row */
    image_shape source; /* what the upright image is stretched to first */
    /* What that is stretched to in turn, where the width is not 0; and the tile's corner in the last of them.
     */
    image_shape further[2];
    int left, top;
} image_tile;

typedef struct image_layout {
    wyrm_token *tokens; /* markers, with WYRM_NO_TOKEN for each row */
    int n_tokens;
    image_tile *tiles;
    int n_tiles;
} image_layout;

/* The most rows that an image is given, whatever is asked. */
enum { MAX_IMAGE_ROWS = 4096 };

/* For an upright image of this size, in at most `max_rows` rows, or the default if that is 0. A projector
 * that cannot do with so few takes the fewest that it can. The layout lives in `memory`. */
wyrm_status projector_lay_out(const projector *p, int width, int height, int max_rows, arena *memory,
                              image_layout *result, wyrm_error *err);

/* One row of the first tower. */
typedef struct patch_row {
    float *position, *pixels, *angles;
    float *neighbours; /* or NULL */
} patch_row;

/* `canvas` is the image after all the tile's resizing. The patches of each square are numbered together. */
void projector_fill_patch(const projector *p, const image_tile *tile, const image *canvas, int index,
                          patch_row row);
/* Makes a row of the second tower from a square's results, which lie `stride` floats apart. */
void projector_merge(const projector *p, const float *results, int stride, float *row);

#endif
