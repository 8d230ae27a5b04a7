/* LFM2-VL: a thumbnail of any shape, after square tiles if the image is large and there are rows to spare. */
#include "model/vision/rules.h"

#include "base/util.h"

#include <math.h>

enum { TILE_SIDE = 16, TILE_ROWS = TILE_SIDE * TILE_SIDE, MOST_TILES = 10 };

static void describe(loader *l, projector *p) {
    l->norm_kind = NORM_LAYER;
    read_patch_encoder(l, p, POSITIONS_ANTIALIASED, "projector.scale_factor", 2);
    read_merger(l, p, "mm.1", "mm.2");
    l->eps = 1e-5f;
    if (has_tensor(l, "mm.input_norm.weight"))
        p->merger.output_norm = read_biased_norm(l, "mm.input_norm", p->merger.width);
    p->tile_size = TILE_SIDE * p->patch_size * p->merge;
    read_free_tile(l, p, FILTER_BILINEAR);
    p->most_rows = MIN(p->most_rows, TILE_ROWS);
}

/* The grid nearest in shape. Of two as near, the larger wins if the image would fill over half of it. */
static image_tile choose_grid(const tiler *t, int most) {
    const double area = (double)t->width * t->height, size = t->projector->tile_size;
    double least = INFINITY;
    image_tile best = {0};
    for (int count = 2; count <= most; count++)
        for (int across = 1; across <= count; across++) {
            const int down = count / across;
            const double gap = fabs((double)t->width / t->height - (double)across / down);
            if (across * down == count && (gap < least || (gap == least && area > size * size * count / 2))) {
                least = gap;
                best = whole_tile(t, across * TILE_SIDE, down * TILE_SIDE, t->projector->filter);
            }
        }
    best.columns = best.rows = TILE_SIDE;
    return best;
}

static void lay_out(tiler *t) {
    const int size = t->projector->tile_size, most = MIN(MOST_TILES, t->max_rows / TILE_ROWS - 1);
    const double side = (double)size / TILE_SIDE;
    const bool large =
        fmax(0.5, nearbyint(t->width / side)) * fmax(0.5, nearbyint(t->height / side)) > 2 * TILE_ROWS;
    add_markers(t, "<|image_start|>");
    if (large && most >= 2) {
        image_tile tile = choose_grid(t, most);
        for (tile.top = 0; tile.top < tile.source.height; tile.top += size)
            for (tile.left = 0; tile.left < tile.source.width; tile.left += size) {
                add_markers(t, "<|img_row_%d_col_%d|>", tile.top / size + 1, tile.left / size + 1);
                add_tile(t, tile);
            }
        add_markers(t, "<|img_thumbnail|>");
    }
    add_tile(t, fitted_tile(t, 1));
    add_markers(t, "<|image_end|>");
}

const projector_rules lfm2_rules = {"<|image_start|>", describe, NULL, lay_out};
