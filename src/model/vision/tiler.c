/* Lays an image out as markers and tiles. Sizes are rounded just as the models' own processors round them. */
#include "model/vision/rules.h"

#include "base/util.h"

#include <math.h>

static void take_markers(tiler *t) {
    if (t->status == WYRM_OK)
        t->status = t->markers.failed
                        ? FAIL_MEMORY(t->err)
                        : wyrm_tokenize(t->projector->vocab, strbuf_view(&t->markers).ptr, t->markers.len,
                                        WYRM_TOKENIZE_SPECIAL, &t->tokens, t->err);
    strbuf_truncate(&t->markers, 0);
}

void add_tile(tiler *t, image_tile tile) {
    take_markers(t);
    tile.first = (int)t->tokens.count;
    t->tiles[t->n_tiles++] = tile;
    for (int i = 0; i < tile.columns * tile.rows && t->status == WYRM_OK; i++)
        t->status = wyrm_tokens_append(&t->tokens, &(wyrm_token){WYRM_NO_TOKEN}, 1, t->err);
}

image_tile whole_tile(const tiler *t, int columns, int rows, resize_filter filter) {
    const int side = t->projector->patch_size * t->projector->merge;
    return (image_tile){.columns = columns, .rows = rows, .source = {columns * side, rows * side, filter}};
}

image_tile fitted_tile(const tiler *t, int thinnest) {
    const projector *p = t->projector;
    const int least = MAX(1, p->least_rows), most = MIN(t->max_rows, p->most_rows);
    const double side = p->patch_size * p->merge, w = t->width, h = t->height;
    double columns = fmax(thinnest, nearbyint(w / side)), rows = fmax(thinnest, nearbyint(h / side));
    if (columns * rows < least) {
        const double growth = sqrt(least * side * side / (w * h));
        columns = ceil(w * growth / side);
        rows = ceil(h * growth / side);
    }
    if (columns * rows > most) {
        const double shrinkage = sqrt(w * h / (most * side * side));
        /* A thin image would pass the limit along its length. */
        columns = fmin(most, fmax(1, floor(w / shrinkage / side)));
        rows = fmin(most, fmax(1, floor(h / shrinkage / side)));
    }
    return whole_tile(t, (int)columns, (int)rows, p->filter);
}

wyrm_status projector_lay_out(const projector *p, int width, int height, int max_rows, arena *memory,
                              image_layout *result, wyrm_error *err) {
    tiler t = {.projector = p, .width = width, .height = height, .err = err};
    t.max_rows = max_rows > 0 ? MIN(max_rows, MAX_IMAGE_ROWS) : p->default_rows;
    if (!(t.tiles = ARENA_NEW(memory, image_tile, MAX_TILES)))
        return FAIL_MEMORY(err);
    p->rules->lay_out(&t);
    take_markers(&t);
    *result = (image_layout){ARENA_NEW(memory, wyrm_token, t.tokens.count), (int)t.tokens.count, t.tiles,
                             t.n_tiles};
    if (t.status == WYRM_OK && !result->tokens)
        t.status = FAIL_MEMORY(err);
    if (t.status == WYRM_OK)
        memcpy(result->tokens, t.tokens.ids, t.tokens.count * sizeof *t.tokens.ids);
    wyrm_tokens_free(&t.tokens);
    strbuf_free(&t.markers);
    return t.status;
}
