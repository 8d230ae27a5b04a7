#include "engine/head.h"

#include "base/log.h"
#include "engine/engine.h"

#include <math.h>

enum {
    HELD_ROWS =
        64 + WYRM_DRAFT_ROWS, /* of hidden rows; when they are full, all but a draft's worth are read */
    SLAB_PAGES = 16,
};

static int hidden_width(const head *h) {
    return h->tower.embedding.cols;
}

static float *hidden_row(const head *h, const head_sequence *hs, int position) {
    return hs->hidden + (size_t)(position - hs->read + 1) * (size_t)hidden_width(h);
}

static int32_t *table_of(const head *h, page_pool pool, int index) {
    return h->pages[pool] + index * limits_of(&h->lane.options).pages_per_sequence;
}

static bool allocate(head *h) {
    const program_limits limits = limits_of(&h->lane.options);
    const size_t entries = (size_t)limits.sequences * (size_t)limits.pages_per_sequence;
    arena *memory = &h->lane.memory;
    for (int pool = 0; pool < N_POOLS; pool++) {
        if (!(h->pages[pool] = ARENA_NEW(memory, int32_t, entries)))
            return false;
        memset(h->pages[pool], NO_PAGE, entries * sizeof(int32_t));
    }
    h->sequences = ARENA_NEW(memory, head_sequence, limits.sequences);
    for (int i = 0; h->sequences && i < limits.sequences; i++)
        if (!(h->sequences[i].hidden = ARENA_NEW(memory, float, HELD_ROWS *(size_t)hidden_width(h))))
            return false;
    h->rows = ARENA_NEW(memory, step_row, limits.rows);
    h->stream = ARENA_NEW(memory, float, (size_t)limits.rows *(size_t)h->lane.layout.stream_stride);
    h->hidden = ARENA_NEW(memory, float, hidden_width(h));
    return h->sequences && h->rows && h->stream && h->hidden;
}

wyrm_engine_options head_options(const predictor *p, wyrm_engine_options options) {
    options.batch = p->borrows_caches ? 1 : HELD_ROWS;
    options.outputs = 1;
    return options;
}

wyrm_status head_open(head *h, const predictor *p, tower t, const backend *b, wyrm_engine_options options,
                      wyrm_error *err) {
    *h = (head){.predictor = p, .tower = t, .lane.gives = HIDDEN_OF_OUTPUTS};
    options = head_options(p, options);
    TRY(lane_plan(&h->lane, b, &h->tower, &options, err));
    if (h->lane.fit.maps_all || h->lane.fit.maps_experts)
        return FAIL(err, WYRM_ERR_MEMORY, "its weights do not fit in what the model leaves; lower -c");
    TRY(lane_load(&h->lane, NULL, err));
    return allocate(h) ? WYRM_OK : FAIL_MEMORY(err);
}

void head_close(head *h) {
    lane_close(&h->lane);
}

static bool give_up(head *h, const wyrm_error *why) {
    LOG_WARNING("the prediction head failed, so it drafts no more: %s", why->message);
    head_close(h);
    return false;
}

/* Entry `page` of a table. The sliding pool's pages are used in turn. */
static wyrm_status own_page(head *h, page_pool pool, int index, int page, wyrm_error *err) {
    int32_t *table = table_of(h, pool, index);
    const int own = pool == POOL_WINDOW ? page % (DIV_UP(h->lane.layout.window, PAGE_TOKENS) + 1) : page;
    if (table[own] == NO_PAGE)
        table[own] = h->n_pages[pool]++;
    table[page] = table[own];
    return lane_reserve(&h->lane, pool, ROUND_UP(h->n_pages[pool], SLAB_PAGES), err);
}

/* `out` may be `x`. */
static void apply_norm(norm n, const float *x, int width, float *out) {
    double squares = 0;
    for (int i = 0; i < width; i++)
        squares += (double)x[i] * x[i];
    const float scale = (float)(1 / sqrt(squares / width + n.eps));
    for (int i = 0; i < width; i++)
        out[i] = n.kind == NORM_NONE ? x[i] : x[i] * scale * n.weight[i];
}

static wyrm_status add_row(head *h, step *s, int index, int position, wyrm_token token, const float *hidden,
                           wyrm_error *err) {
    const predictor *p = h->predictor;
    const layout *y = &h->lane.layout;
    const int width = hidden_width(h);
    float *row = h->stream + (size_t)s->n_rows * (size_t)y->stream_stride, *in = row + y->input.offset;
    /* RoPE is relative, so a cache of its own may count from anywhere. A borrowed one ends before this row.
     */
    const int place = position - (p->borrows_caches ? 0 : h->sequences[index].first);
    layout_fill_predictor_row(y, token, place, row);
    apply_norm(p->embedding_norm, in, width, in);
    apply_norm(p->hidden_norm, hidden, width, in + width);
    h->rows[s->n_rows++] = (step_row){index, .position = place - p->borrows_caches};
    return p->borrows_caches ? WYRM_OK : own_page(h, POOL_FULL, index, place / PAGE_TOKENS, err);
}

/* With `scores`, those of the last row. */
static wyrm_status run_rows(head *h, step *s, wyrm_scores *scores, wyrm_error *err) {
    const int32_t last = s->n_rows - 1;
    *s = (step){h->rows,
                s->n_rows,
                &last,
                scores != NULL,
                h->stream,
                {h->pages[POOL_FULL], h->pages[POOL_WINDOW]},
                .shortlist = GUESS_SHORTLIST};
    step_result result;
    const double started = clock_seconds();
    TRY(lane_run(&h->lane, s, h->tower.output.weight.rows, &result, err));
    const double now = clock_seconds();
    forecast_observe(&h->lane.forecast, s, now - started, now);
    *s = (step){0};
    if (!scores)
        return WYRM_OK;
    *scores = (wyrm_scores){result.values, result.ids, result.width};
    const layout *y = &h->lane.layout;
    if (y->output.width)
        memcpy(h->hidden, h->lane.hidden + y->output.offset, (size_t)y->output.width * sizeof *h->hidden);
    else
        apply_norm(h->tower.output_norm, h->lane.hidden + y->residual.offset, y->residual.width, h->hidden);
    return WYRM_OK;
}

/* Runs the positions from `first` to `end` - 1, whose hidden rows are held. */
static wyrm_status read_held(head *h, int index, const wyrm_token *text, int first, int end,
                             wyrm_scores *scores, wyrm_error *err) {
    step s = {0};
    for (int at = first; at < end; at++) {
        TRY(add_row(h, &s, index, at, text[at], hidden_row(h, &h->sequences[index], at - 1), err));
        if (at + 1 == end || s.n_rows == h->lane.step_rows)
            TRY(run_rows(h, &s, at + 1 == end ? scores : NULL, err));
    }
    return WYRM_OK;
}

static void drop_held(const head *h, head_sequence *hs, int read) {
    memmove(hs->hidden, hidden_row(h, hs, read - 1),
            (size_t)(hs->end - read + 1) * (size_t)hidden_width(h) * sizeof(float));
    hs->read = read;
}

/* `same` is how much of the sequence has stayed the same. */
static void trim_copies(head_sequence *hs, int same) {
    if (same < hs->copied[POOL_WINDOW])
        hs->copied[POOL_WINDOW] = 0; /* later pages have replaced earlier ones */
    hs->copied[POOL_FULL] = MIN(hs->copied[POOL_FULL], same);
}

/* Forgets what lies past that, and goes on from `position`. */
static void resume(const head *h, head_sequence *hs, int same, int position) {
    trim_copies(hs, same);
    if (position > MIN(same, hs->end) || position < hs->first)
        hs->first = position;
    else if (position >= hs->read) {
        hs->end = position;
        return;
    }
    hs->read = hs->end = position;
    memset(hs->hidden, 0, (size_t)hidden_width(h) * sizeof *hs->hidden);
}

static wyrm_status follow_row(wyrm_engine *e, step_row row, const float *x, wyrm_error *err) {
    head *h = &e->head;
    head_sequence *hs = &h->sequences[row.sequence];
    sequence *s = &e->sequences[row.sequence];
    resume(h, hs, s->followed, row.position);
    if (hs->end - hs->read + 1 == HELD_ROWS) {
        const int read = hs->end - WYRM_DRAFT_ROWS;
        if (!h->predictor->borrows_caches)
            TRY(read_held(h, row.sequence, s->tokens, hs->read, read, NULL, err));
        drop_held(h, hs, read);
    }
    apply_norm(e->model->text.output_norm, x, hidden_width(h), hidden_row(h, hs, hs->end++));
    s->followed = hs->end;
    return WYRM_OK;
}

void head_follow(wyrm_engine *e, const lane *l, const step *s) {
    const bool all = l->gives == HIDDEN_OF_ALL;
    wyrm_error why;
    for (int i = 0; lane_is_open(&e->head.lane) && i < (all ? s->n_rows : s->n_outputs); i++) {
        const float *x = l->hidden + (size_t)i * (size_t)l->layout.stream_stride + l->layout.residual.offset;
        if (follow_row(e, s->rows[all ? i : s->outputs[i]], x, &why) != WYRM_OK)
            give_up(&e->head, &why);
    }
}

bool head_can_guess(const wyrm_engine *e, int index, int length) {
    const sequence *s = &e->sequences[index];
    return lane_is_open(&e->head.lane) && s->length == length - 1 && s->followed == s->length &&
           e->head.sequences[index].read < s->length;
}

/* A borrowed cache is the last of its pool in the model's pages. False if either device has failed. */
static bool copy_cache(wyrm_engine *e, int index, page_pool pool) {
    head *h = &e->head;
    const sequence *s = &e->sequences[index];
    int *copied = &h->sequences[index].copied[pool];
    const size_t bytes = h->lane.layout.page_bytes[pool];
    const uint8_t *part = (uint8_t *)e->stores[pool].portable + e->layout.page_bytes[pool] - bytes;
    for (int page = MAX(*copied / PAGE_TOKENS, first_visible_page(e, pool, s->length - 1));
         bytes && *copied < s->length; page++) {
        const int rows = rows_in_page(s->length, page);
        wyrm_error why;
        if (engine_survive(e, page_read(&e->stores[pool], s->pages[pool][page], rows, &why), &why, NULL) !=
            WYRM_OK)
            return false;
        if (own_page(h, pool, index, page, &why) != WYRM_OK ||
            lane_write_page(&h->lane, pool, table_of(h, pool, index)[page], part, &why) != WYRM_OK)
            return give_up(h, &why);
        *copied = page * PAGE_TOKENS + rows;
    }
    return true;
}

bool head_guess_first(wyrm_engine *e, int index, const wyrm_token *text, int length, wyrm_scores *scores) {
    head *h = &e->head;
    head_sequence *hs = &h->sequences[index];
    const bool borrows = h->predictor->borrows_caches;
    trim_copies(hs, e->sequences[index].followed);
    if (borrows && !(copy_cache(e, index, POOL_FULL) && copy_cache(e, index, POOL_WINDOW)))
        return false;
    wyrm_error why;
    if (read_held(h, index, text, borrows ? length - 1 : hs->read, length, scores, &why) != WYRM_OK)
        return give_up(h, &why);
    if (!borrows)
        drop_held(h, hs, e->sequences[index].length);
    hs->guessing = length - 1;
    return true;
}

bool head_guess_next(wyrm_engine *e, int index, wyrm_token token, wyrm_scores *scores) {
    head *h = &e->head;
    head_sequence *hs = &h->sequences[index];
    hs->guessing += !h->predictor->borrows_caches;
    step s = {0};
    wyrm_error why;
    if (add_row(h, &s, index, hs->guessing, token, h->hidden, &why) != WYRM_OK ||
        run_rows(h, &s, scores, &why) != WYRM_OK)
        return give_up(h, &why);
    return true;
}
