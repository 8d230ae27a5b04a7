/* One axis at a time in fixed point, the upright image's width first, with bytes between the two passes. */
#include "media/resizer.h"

#include "base/util.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { WEIGHT_BITS = 22, HALF = 1 << (WEIGHT_BITS - 1), LANES = 16 };

static const double supports[] = {[FILTER_BILINEAR] = 1, [FILTER_BICUBIC] = 2, [FILTER_LANCZOS] = 3};

static double sinc(double x) {
    return x == 0 ? 1 : sin(M_PI * x) / (M_PI * x);
}

static double filter_at(resize_filter filter, double x) {
    x = fabs(x);
    if (x >= supports[filter])
        return 0;
    if (filter == FILTER_LANCZOS)
        return sinc(x) * sinc(x / 3);
    if (filter == FILTER_BICUBIC)
        return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (((x - 5) * x + 8) * x - 4);
    return 1 - x;
}

/* The weights are those of the upright image, so that a mirrored file gives the very same bytes. */
static bool plan_axis(resize_axis *a, arena *memory, int from, int to, resize_filter filter, bool mirrored) {
    const double scale = (double)from / to, widening = MAX(scale, 1), support = supports[filter] * widening;
    *a = (resize_axis){.size = to, .taps = MIN(2 * (int)ceil(support) + 1, from)};
    a->first = ARENA_NEW(memory, int, to);
    a->count = ARENA_NEW(memory, int, to);
    a->weights = ARENA_NEW(memory, int32_t, (size_t)to *(size_t)a->taps);
    if (!a->first || !a->count || !a->weights)
        return false;
    for (int i = 0; i < to; i++) {
        const double centre = (i + 0.5) * scale;
        const int first = MAX((int)(centre - support + 0.5), 0),
                  end = MIN((int)(centre + support + 0.5), from);
        const int at = mirrored ? to - 1 - i : i;
        a->first[at] = mirrored ? from - end : first;
        a->count[at] = end - first;
        int32_t *weights = a->weights + (size_t)at * (size_t)a->taps;
        double total = 0;
        for (int x = first; x < end; x++)
            total += filter_at(filter, (x - centre + 0.5) / widening);
        for (int x = first; x < end; x++)
            weights[mirrored ? end - 1 - x : x - first] = (int32_t)lround(
                filter_at(filter, (x - centre + 0.5) / widening) / total * (1 << WEIGHT_BITS));
    }
    return true;
}

static bool rows_run_backwards(raster r) {
    return r.orientation == 2 || r.orientation == 3 || r.orientation == 7 || r.orientation == 8;
}

static bool last_row_comes_first(raster r) {
    return r.orientation == 3 || r.orientation == 4 || r.orientation == 6 || r.orientation == 7;
}

wyrm_status resizer_open(resizer *r, raster from, image_shape shape, wyrm_error *err) {
    *r = (resizer){.from = from, .to = {shape.width, shape.height, NULL}};
    const bool transposed = raster_is_transposed(from);
    if (!plan_axis(&r->across, &r->memory, from.width, transposed ? shape.height : shape.width, shape.filter,
                   rows_run_backwards(from)) ||
        !plan_axis(&r->down, &r->memory, from.height, transposed ? shape.width : shape.height, shape.filter,
                   last_row_comes_first(from)))
        return FAIL_MEMORY(err);
    r->row_bytes = ROUND_UP(3 * (size_t)(transposed ? from.width : r->across.size), LANES);
    r->ring = arena_alloc(&r->memory, (size_t)r->down.taps, r->row_bytes);
    r->sums = ARENA_NEW(&r->memory, int32_t, r->row_bytes);
    r->blended = arena_alloc(&r->memory, 1, r->row_bytes);
    r->narrowed = arena_alloc(&r->memory, (size_t)r->across.size, 3);
    r->to.rgb = malloc(3 * (size_t)shape.width * (size_t)shape.height);
    return r->ring && r->sums && r->blended && r->narrowed && r->to.rgb ? WYRM_OK : FAIL_MEMORY(err);
}

static uint8_t to_byte(int32_t sum) {
    return (uint8_t)MIN(MAX(sum, 0) >> WEIGHT_BITS, 255);
}

static void resize_row(const resize_axis *a, const uint8_t *from, uint8_t *to) {
    const int32_t *weights = a->weights;
    for (int i = 0; i < a->size; i++, weights += a->taps, to += 3) {
        const uint8_t *pixel = from + 3 * (size_t)a->first[i];
        int32_t red = HALF, green = HALF, blue = HALF;
        for (int tap = 0; tap < a->count[i]; tap++, pixel += 3) {
            red += pixel[0] * weights[tap];
            green += pixel[1] * weights[tap];
            blue += pixel[2] * weights[tap];
        }
        to[0] = to_byte(red);
        to[1] = to_byte(green);
        to[2] = to_byte(blue);
    }
}

static uint8_t *ring_row(const resizer *r, int y) {
    return r->ring + (size_t)(y % r->down.taps) * r->row_bytes;
}

/* In whole vectors, which is what gcc vectorises at -O2. */
static void add_weighted(int32_t *restrict sums, const uint8_t *restrict row, int32_t weight, size_t count) {
    for (size_t i = 0; i < count / LANES * LANES; i++)
        sums[i] += row[i] * weight;
}

static void blend_rows(resizer *r, int y) {
    const int32_t *weights = r->down.weights + (size_t)y * (size_t)r->down.taps;
    for (size_t i = 0; i < r->row_bytes; i++)
        r->sums[i] = HALF;
    for (int tap = 0; tap < r->down.count[y]; tap++)
        add_weighted(r->sums, ring_row(r, r->down.first[y] + tap), weights[tap], r->row_bytes);
    for (size_t i = 0; i < r->row_bytes; i++)
        r->blended[i] = to_byte(r->sums[i]);
}

static void place_row(resizer *r, int y, const uint8_t *row) {
    const size_t line = (size_t)(last_row_comes_first(r->from) ? r->down.size - 1 - y : y);
    const size_t width = (size_t)r->to.width;
    for (int x = 0; x < r->across.size; x++, row += 3) {
        const size_t along = (size_t)(rows_run_backwards(r->from) ? r->across.size - 1 - x : x);
        memcpy(r->to.rgb + 3 * (raster_is_transposed(r->from) ? along * width + line : line * width + along),
               row, 3);
    }
}

void resizer_add_row(resizer *r, const uint8_t *rgb) {
    const bool transposed = raster_is_transposed(r->from);
    if (transposed)
        memcpy(ring_row(r, r->rows_in), rgb, 3 * (size_t)r->from.width);
    else
        resize_row(&r->across, rgb, ring_row(r, r->rows_in));
    r->rows_in++;
    for (const resize_axis *a = &r->down;
         r->rows_out < a->size && a->first[r->rows_out] + a->count[r->rows_out] <= r->rows_in;
         r->rows_out++) {
        blend_rows(r, r->rows_out);
        if (transposed)
            resize_row(&r->across, r->blended, r->narrowed);
        place_row(r, r->rows_out, transposed ? r->narrowed : r->blended);
    }
}

wyrm_status resizer_close(resizer *r, wyrm_status status, image *to) {
    arena_free(&r->memory);
    *to = r->to;
    if (status != WYRM_OK)
        image_free(to);
    return status;
}

wyrm_status image_resize(const image *from, image_shape shape, image *to, wyrm_error *err) {
    resizer r;
    const wyrm_status status = resizer_open(&r, (raster){from->width, from->height, 1}, shape, err);
    for (int y = 0; status == WYRM_OK && y < from->height; y++)
        resizer_add_row(&r, from->rgb + 3 * (size_t)y * (size_t)from->width);
    return resizer_close(&r, status, to);
}

void image_free(image *im) {
    free(im->rgb);
    *im = (image){0};
}
