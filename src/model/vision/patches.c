/* What the host works out before each of a projector's towers. */
#include "model/projector.h"

#include "base/util.h"

#include <math.h>

static void add_entry(const matrix *table, int index, float weight, float *sum) {
    float values[BLOCK_MAX_LEN];
    for (int at = 0; at < table->cols; at += BLOCK_MAX_LEN) {
        const int count = MIN(BLOCK_MAX_LEN, table->cols - at);
        type_decode(table->type, matrix_row(table, index) + type_bytes(table->type, (size_t)at), values,
                    (size_t)count);
        for (int i = 0; i < count; i++)
            sum[at + i] += weight * values[i];
    }
}

/* A triangle over the entries from `first` to `last` along one axis of the table. */
typedef struct triangle {
    int first, last;
    double centre, radius, total;
} triangle;

static double height_at(const triangle *t, int entry) {
    return fmax(0, 1 - fabs(entry - t->centre) / t->radius) / t->total;
}

static triangle triangle_for(const projector *p, int patch, int patches) {
    const int n = p->positions_side;
    const double scale = (double)n / patches;
    triangle t = {.centre = (patch + 0.5) * scale - 0.5, .radius = fmax(1, scale), .total = 1};
    if (p->position_rule == POSITIONS_ALIGNED)
        t = (triangle){.centre = (double)patch * (n - 1) / MAX(1, patches - 1), .radius = 1, .total = 1};
    t.first = MAX(0, (int)floor(t.centre - t.radius) + 1);
    t.last = MIN(n - 1, (int)ceil(t.centre + t.radius) - 1);
    double total = 0;
    for (int i = t.first; i <= t.last; i++)
        total += height_at(&t, i);
    t.total = total;
    return t;
}

static void fill_position(const projector *p, const image_tile *tile, int x, int y, float *position) {
    const matrix *table = &p->positions;
    memset(position, 0, (size_t)p->patches.width * sizeof *position);
    if (p->position_rule == POSITIONS_NONE)
        return;
    if (p->position_rule == POSITIONS_BY_AXIS) {
        add_entry(table, x, 1, position);
        add_entry(table, p->positions_side + y, 1, position);
        return;
    }
    const triangle across = triangle_for(p, x, tile->columns * p->merge),
                   down = triangle_for(p, y, tile->rows * p->merge);
    for (int j = down.first; j <= down.last; j++)
        for (int i = across.first; i <= across.last; i++)
            add_entry(table, j * p->positions_side + i, (float)(height_at(&down, j) * height_at(&across, i)),
                      position);
}

static void fill_angles(const projector *p, int x, int y, float *angles) {
    const rope_table *rope = &p->patches.ropes[0];
    for (int i = 0, half = rope->pairs / 2; i < rope->pairs; i++) {
        const double angle =
            ((i < half) == p->columns_turn_first ? x : y) * rope->frequency[i < half ? i : i - half];
        angles[i] = (float)cos(angle);
        angles[rope->pairs + i] = (float)sin(angle);
    }
}

static int patch_index(const projector *p, const image_tile *tile, int x, int y) {
    const int merge = p->merge;
    return ((y / merge * tile->columns + x / merge) * merge + y % merge) * merge + x % merge;
}

static void fill_neighbours(const projector *p, const image_tile *tile, int x, int y, float *distances) {
    for (int t = 0; t < GRID_TAPS; t++) {
        const int i = x + t % 3 - 1, j = y + t / 3 - 1;
        const bool inside = i >= 0 && j >= 0 && i < tile->columns * p->merge && j < tile->rows * p->merge;
        distances[t] = inside ? (float)(patch_index(p, tile, i, j) - patch_index(p, tile, x, y)) : -1e9f;
    }
}

void projector_fill_patch(const projector *p, const image_tile *tile, const image *canvas, int index,
                          patch_row row) {
    const int merge = p->merge, size = p->patch_size, square = index / (merge * merge);
    const int x = square % tile->columns * merge + index % merge;
    const int y = square / tile->columns * merge + index / merge % merge;
    fill_position(p, tile, x, y, row.position);
    fill_angles(p, x, y, row.angles);
    if (row.neighbours)
        fill_neighbours(p, tile, x, y, row.neighbours);
    for (int line = 0; line < size; line++) {
        const uint8_t *rgb =
            canvas->rgb + 3 * ((size_t)(tile->top + y * size + line) * (size_t)canvas->width +
                               (size_t)(tile->left + x * size));
        for (int c = 0; c < 3; c++)
            for (int i = 0; i < size; i++)
                row.pixels[(c * size + line) * size + i] = (float)rgb[3 * i + c] * p->gain[c] + p->offset[c];
    }
}

void projector_merge(const projector *p, const float *results, int stride, float *row) {
    const size_t width = (size_t)p->patches.width, count = (size_t)p->merge * (size_t)p->merge;
    for (size_t j = 0; !p->pool_gain && j < count; j++)
        memcpy(row + j * width, results + j * (size_t)stride, width * sizeof *row);
    for (size_t i = 0; p->pool_gain && i < width; i++) {
        float sum = 0;
        for (size_t j = 0; j < count; j++)
            sum += results[j * (size_t)stride + i];
        row[i] = sum * p->pool_gain[i] + p->pool_offset[i];
    }
}
