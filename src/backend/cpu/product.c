#include "backend/cpu/product.h"

#include <math.h>

enum {
    FEW_TOKENS = 16,           /* whose inputs stay in cache while whole panels stream past */
    PASS_TOKENS = 2,           /* that a kernel multiplies as quantised weights stream past */
    TASKS_PER_THREAD = 12,     /* so that unequal cores end together */
    LEAST_TASK_WORK = 1 << 16, /* in products: below this, handing a task over costs more than it saves */
    MOST_TASK_ROWS = 1024,
};

/* How many values share a scale. */
static const int scale_lens[N_FORMS] = {[FORM_32] = 32,   [FORM_32_WIDENED] = 32, [FORM_64] = 64,
                                        [FORM_128] = 128, [FORM_256] = 256,       [FORM_256_WIDENED] = 256};

static input_form form_of(const cpu_kernels *k, const matrix *m) {
    if (m->type->block_len == 1)
        return FORM_FLOATS;
    if (k->types[m->type->id].paired)
        return FORM_PAIRED;
    input_form form = FORM_32;
    while (scale_lens[form] < m->type->block_len)
        form++;
    return form + k->types[m->type->id].widened;
}

static bool is_widened(input_form form) {
    return form == FORM_32_WIDENED || form == FORM_256_WIDENED;
}

/* The forms whose chunks share their scales. */
enum {
    COARSE_FORMS = 1 << FORM_PAIRED | 1 << FORM_64 | 1 << FORM_128 | 1 << FORM_256 | 1 << FORM_256_WIDENED
};

static bool is_coarse(input_form form) {
    return COARSE_FORMS >> form & 1;
}

static int chunks_of(input_form form, int cols) {
    return ROUND_UP(cols / CHUNK_LEN, form == FORM_PAIRED ? 2 : 1);
}

/* The bytes that the first `cols` columns take, of one token and of a tile. */
static size_t token_bytes(input_form form, int cols) {
    if (form == FORM_FLOATS)
        return (size_t)cols * sizeof(float);
    return (size_t)chunks_of(form, cols) * sizeof(chunk) * (is_widened(form) ? 2 : 1);
}

static size_t tile_bytes(input_form form, int cols) {
    _Static_assert(sizeof(tile_chunk) == TILE_TOKENS * sizeof(chunk), "a tile has room for its tokens");
    return token_bytes(form, cols) * TILE_TOKENS;
}

static uint8_t *tile_of(const inputs *in, input_form form, slot s) {
    return in->data[form] + (size_t)(s.index / TILE_TOKENS) * tile_bytes(form, in->cols);
}

inputs inputs_carve(carver *c, const cpu_kernels *k, const matrix *const readers[], int n_readers,
                    int slots) {
    inputs in = {.cols = readers[0]->cols, .most_loose = FEW_TOKENS};
    for (int i = 0; i < n_readers; i++) {
        const input_form form = form_of(k, readers[i]);
        in.forms |= 1U << form;
        if (form != FORM_FLOATS)
            in.most_loose = MIN(in.most_loose, k->types[readers[i]->type->id].most_loose);
    }
    for (input_form form = 0; form < N_FORMS; form++)
        if (in.forms >> form & 1)
            in.data[form] = carve(c, (size_t)DIV_UP(slots, TILE_TOKENS), tile_bytes(form, in.cols));
    if (in.forms & COARSE_FORMS)
        in.apart = outliers_carve(c, in.cols, slots, in.forms >> FORM_256_WIDENED & 1);
    return in;
}

workspace workspace_carve(carver own, int cols, size_t *used) {
    workspace w;
    w.strip = carve(&own, 1, STRIP_BYTES);
    w.panel = carve(&own, STRIP_LEN * MAX_PANEL_ROWS, sizeof(float));
    for (int i = 0; i < 2; i++)
        w.results[i] = CARVE(&own, float, BLOCK_FLOATS);
    w.row = CARVE(&own, float, cols);
    w.chunks = CARVE(&own, chunk, chunks_of(FORM_PAIRED, cols));
    w.rest = CARVE(&own, float, cols);
    w.peaks = CARVE(&own, float, cols / CHUNK_LEN);
    w.apart = outliers_carve(&own, cols, 1, false);
    w.list = outlier_list_carve(&own, cols, BLOCK_TOKENS);
    if (used)
        *used = own.used;
    return w;
}

void normalise(const cpu_kernels *k, float *out, const float *x, const float *weight, int n, float eps,
               float factor) {
    k->scale(out, x, factor / sqrtf(k->dot(x, x, n) / (float)n + eps), weight, n);
}

/* Sums are kept in units of the latest scale, so a pair that is nothing beside an earlier one is dropped. */
static void pair_chunks(chunk *chunks, int count) {
    float unit = 0, largest = 0;
    for (int i = 0; i < count; i += 2) {
        if (i % (STRIP_LEN / CHUNK_LEN) == 0)
            unit = largest = 0;
        const float d = chunks[i].d;
        if (d <= largest * 0x1p-40f) {
            chunks[i] = (chunk){.d = 1};
            chunks[i + 1] = (chunk){.d = unit};
            continue;
        }
        chunks[i].d = unit / d;
        chunks[i + 1].d = unit = d;
        largest = MAX(largest, d);
    }
}

static void round_input(const cpu_kernels *k, input_form form, const float *x, int cols, chunk *chunks) {
    if (form != FORM_PAIRED) {
        k->quantise(x, cols, scale_lens[form], chunks);
        return;
    }
    const int odd = cols % (2 * CHUNK_LEN), count = chunks_of(form, cols);
    chunks[count - 1] = (chunk){0};
    k->quantise(x, cols - odd, 2 * CHUNK_LEN, chunks);
    k->quantise(x + cols - odd, odd, CHUNK_LEN, chunks + count - 2);
    pair_chunks(chunks, count);
}

void inputs_store(const cpu_kernels *k, const inputs *in, const float *x, const float *norm, float eps,
                  const slot *slots, int n_slots, const workspace *w) {
    const int cols = in->cols;
    if (norm) {
        normalise(k, w->row, x, norm, cols, eps, 1);
        x = w->row;
    }
    const float *rest = x;
    if (in->forms & COARSE_FORMS) {
        rest = outliers_extract(k, x, cols, &w->apart, w->peaks, w->rest);
        for (const slot *s = slots; s < slots + n_slots; s++)
            outliers_store(k, &w->apart, &in->apart, s->index);
    }
    for (input_form form = 0; form < N_FORMS; form++) {
        if (!(in->forms >> form & 1))
            continue;
        const bool rounded = is_widened(form) && in->forms >> (form - 1) & 1;
        if (form != FORM_FLOATS && !rounded)
            round_input(k, form, is_coarse(form) ? rest : x, cols, w->chunks);
        for (const slot *s = slots; s < slots + n_slots; s++) {
            uint8_t *tile = tile_of(in, form, *s);
            void *own = tile + s->index % TILE_TOKENS * token_bytes(form, cols);
            if (s->loose && is_widened(form))
                k->widen(w->chunks, cols / CHUNK_LEN, own);
            else if (form == FORM_FLOATS || s->loose)
                memcpy(own, form == FORM_FLOATS ? (const void *)x : w->chunks, token_bytes(form, cols));
            else
                (is_widened(form) ? k->interleave_widened : k->interleave)(
                    w->chunks, chunks_of(form, cols), s->index % TILE_TOKENS, (tile_chunk *)tile);
        }
    }
}

int block_rows(const cpu_program *p, int rows, int cols, int tokens) {
    const int together = MIN(tokens, BLOCK_TOKENS);
    const int tasks = DIV_UP(p->threads * TASKS_PER_THREAD, DIV_UP(tokens, BLOCK_TOKENS));
    const int wanted = MAX(DIV_UP(rows, tasks), DIV_UP(LEAST_TASK_WORK / together, cols));
    const int room = MIN(MOST_TASK_ROWS, BLOCK_FLOATS / ROUND_UP(together, TILE_TOKENS));
    return MIN(ROUND_UP(wanted, p->kernels.panel_rows), room / MAX_PANEL_ROWS * MAX_PANEL_ROWS);
}

/* Columns of the panel that begins at `row`. */
typedef struct span {
    int row, col;
} span;

/* `sizes` are the packed bytes of a row, and of a panel's strip. */
static const uint8_t *packed_at(const weights *m, const size_t sizes[2], span s) {
    return m->panels + (size_t)s.row * sizes[0] + (size_t)s.col / STRIP_LEN * sizes[1];
}

/* A stream of whole panels is contiguous in the file, so each span asks for its share of the next panel.
 * A quantised product does that while it multiplies, which keeps the memory busy for longer. */
static const uint8_t *pack_span(const cpu_kernels *k, const matrix *m, span s, product *p, uint8_t *panel) {
    const size_t skipped = type_bytes(m->type, (size_t)s.col);
    p->ahead = s.row + 2 * k->panel_rows <= m->rows
                   ? matrix_row(m, s.row + k->panel_rows) + skipped * (size_t)k->panel_rows
                   : m->data;
    const panel_source source = {matrix_row(m, s.row) + skipped, matrix_row_bytes(m),
                                 MIN(k->panel_rows, m->rows - s.row), p->len,
                                 m->type->block_len == 1 ? p->ahead : panel};
    k->types[m->type->id].pack(&source, panel);
    return panel;
}

/* Many tokens keep a strip of their columns in cache while every panel passes; few do the opposite. */
static span next_span(const cpu_kernels *k, block b, int cols, int len, span s) {
    if (b.tokens <= FEW_TOKENS)
        return s.col + len < cols ? (span){s.row, s.col + len} : (span){s.row + k->panel_rows, 0};
    if (s.row + k->panel_rows < b.first_row + b.rows || s.col + len >= cols)
        return (span){s.row + k->panel_rows, s.col};
    return (span){b.first_row, s.col + len};
}

/* Outliers are added after their strip however the columns are divided, so a whole row stops there too. */
static int span_len(const outlier_list *list, int n_outliers, int cols, span s) {
    const int next = n_outliers ? list->starts[s.col / STRIP_LEN] : 0;
    return (next < n_outliers ? ROUND_UP(list->items[next].col + 1, STRIP_LEN) : cols) - s.col;
}

typedef struct packed_block {
    int len;
    size_t bytes;
} packed_block;

static void add_outliers(const type_kernels *kernels, const outlier_list *list, const uint8_t *panel,
                         packed_block size, span s, const product *p) {
    const outlier *end = list->items + list->starts[DIV_UP(s.col + p->len, STRIP_LEN)];
    const int shift = __builtin_ctz((unsigned)size.len);
    for (const outlier *o = list->items + list->starts[s.col / STRIP_LEN]; o < end; o++)
        kernels->multiply_chunk(panel + (size_t)((o->col - s.col) >> shift) * size.bytes,
                                (o->col & (size.len - 1)) / CHUNK_LEN, o->a,
                                p->c + (size_t)o->token * p->c_stride);
}

void multiply_block(const cpu_kernels *k, const weights *m, const inputs *in, block b, const workspace *w,
                    float *out) {
    const tensor_type *type = m->source->type;
    const type_kernels *kernels = &k->types[type->id];
    const input_form form = form_of(k, m->source);
    const bool tiled = form != FORM_FLOATS && !b.first.loose;
    const int cols = in->cols, end = b.first_row + b.rows;
    const int n_outliers =
        is_coarse(form) ? outliers_list(&in->apart, is_widened(form), b.first.index, b.tokens, &w->list) : 0;
    const uint8_t *a = tile_of(in, form, b.first);
    const size_t a_stride = (tiled ? tile_bytes : token_bytes)(form, cols);
    const size_t a_strip = (tiled ? tile_bytes : token_bytes)(form, STRIP_LEN);
    const size_t sizes[2] = {packed_bytes(type, cols), (size_t)k->panel_rows * packed_bytes(type, STRIP_LEN)};
    const size_t block_bytes = (size_t)k->panel_rows * packed_bytes(type, type->block_len);
    memset(out, 0,
           (size_t)(tiled ? ROUND_UP(b.tokens, TILE_TOKENS) : b.tokens) * block_stride(b) * sizeof *out);

    /* Several streams each take a run of the panels, and a strip at a time in turn. */
    const bool streamed = m->panels && b.first.loose;
    const bool passes = form != FORM_FLOATS && b.tokens > PASS_TOKENS;
    const int n_panels = DIV_UP(b.rows, k->panel_rows),
              streams = streamed ? MIN(k->streaming.streams, n_panels) : 1;
    span next[MOST_STREAMS];
    int ends[MOST_STREAMS];
    for (int i = 0; i < streams; i++) {
        next[i] = (span){b.first_row + n_panels * i / streams * k->panel_rows, 0};
        ends[i] = MIN(end, b.first_row + n_panels * (i + 1) / streams * k->panel_rows);
    }
    /* No run is longer than the last. */
    for (int i = 0; next[streams - 1].row < end; i = i + 1 < streams ? i + 1 : 0) {
        const span s = next[i];
        if (s.row >= ends[i])
            continue;
        const int len =
            streamed && streams == 1 && !passes ? span_len(&w->list, n_outliers, cols, s) : STRIP_LEN;
        next[i] = next_span(k, b, cols, len, s);
        product p = {
            .a = a + (size_t)s.col / STRIP_LEN * a_strip,
            .a_stride = a_stride,
            .tokens = b.tokens,
            .len = MIN(len, cols - s.col),
            .c = out + (s.row - b.first_row),
            .c_stride = block_stride(b),
            .ahead = m->panels && next[i].row < end ? packed_at(m, sizes, next[i]) : NULL,
            .ahead_block_bytes = block_bytes,
        };
        const uint8_t *panel = m->panels ? packed_at(m, sizes, s) : pack_span(k, m->source, s, &p, w->panel);
        /* A block is not read in order, so all of it should have arrived before it begins. So should a strip
         * of which the first pass reads everything. */
        if (m->panels && !tiled)
            p.ahead = panel + (passes ? sizes[1] : block_bytes) + k->streaming.prefetch_bytes;
        if (tiled) {
            kernels->expand(panel, p.len, w->strip);
            kernels->multiply_strip(w->strip, &p);
        } else {
            kernels->multiply(panel, &p);
        }
        if (n_outliers)
            add_outliers(kernels, &w->list, panel, (packed_block){type->block_len, block_bytes}, s, &p);
    }
}
