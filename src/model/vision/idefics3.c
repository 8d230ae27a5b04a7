/* SmolVLM: square tiles of the image, and then an overview of it. */
#include "model/vision/rules.h"

#include "base/util.h"

static void describe(loader *l, projector *p) {
    l->norm_kind = NORM_LAYER;
    read_patch_encoder(l, p, POSITIONS_ALIGNED, "projector.scale_factor", REQUIRED);
    const int side = read_square_tiles(l, p);
    p->longest_side = key_size(l, "preproc_image_size", 4 * p->tile_size);
    read_merger(l, p, NULL, "mm.model.fc");
    p->usual_tile_rows = side * side;
    p->default_rows = MIN(MAX_IMAGE_ROWS, 5 * side * side); /* two by two, and the overview */
}

/* The longer side becomes `along` tiles; the other keeps its proportion, and is then stretched to whole
 * tiles. */
static image_tile tile_of_grid(const tiler *t, int along) {
    const projector *p = t->projector;
    const int size = p->tile_size, longer = along * size, side = p->positions_side / p->merge;
    const double aspect = (double)t->width / t->height;
    const bool wide = t->width >= t->height;
    const int shorter = MAX(1, ROUND_UP((int)(wide ? longer / aspect : longer * aspect), 2));
    const int again = (int)(wide ? longer / ((double)longer / shorter) : longer * ((double)shorter / longer));
    const int whole = ROUND_UP(MAX(1, MIN(again, longer)), size);
    return (image_tile){.columns = side,
                        .rows = side,
                        .source = {wide ? longer : shorter, wide ? shorter : longer, FILTER_LANCZOS},
                        .further[0] = {wide ? longer : whole, wide ? whole : longer, FILTER_LANCZOS}};
}

static int rows_with_overview(const tiler *t, image_tile tile) {
    const int size = t->projector->tile_size;
    return (tile.further[0].width / size * (tile.further[0].height / size) + 1) * tile.columns * tile.rows;
}

static void lay_out(tiler *t) {
    const int size = t->projector->tile_size;
    int along = MAX(1, MIN(t->projector->longest_side / size, MAX_TILES_ALONG));
    while (along > 1 && rows_with_overview(t, tile_of_grid(t, along)) > t->max_rows)
        along--;
    image_tile tile = tile_of_grid(t, along);
    for (tile.top = 0; along > 1 && tile.top < tile.further[0].height; tile.top += size) {
        for (tile.left = 0; tile.left < tile.further[0].width; tile.left += size) {
            add_markers(t, "<fake_token_around_image><row_%d_col_%d>", tile.top / size + 1,
                        tile.left / size + 1);
            add_tile(t, tile);
        }
        add_markers(t, "\n");
    }
    tile.left = tile.top = 0;
    tile.further[1] = (image_shape){size, size, FILTER_LANCZOS};
    add_markers(t, "%s<fake_token_around_image><global-img>", along > 1 ? "\n" : "");
    add_tile(t, tile);
    add_markers(t, "<fake_token_around_image>");
}

const projector_rules idefics3_rules = {"<fake_token_around_image>", describe, NULL, lay_out};
