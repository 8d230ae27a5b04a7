#include "cache/shift.h"

#include "engine/page_form.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>

enum { GRAM_TOKENS = 8, N_BUCKETS = 1 << 14, MAX_CANDIDATES = 32 };

static uint32_t bucket_of(const wyrm_token *tokens, int count) {
    uint32_t hash = 0;
    for (int i = 0; i < count; i++)
        hash = (hash + (uint32_t)tokens[i]) * 0x9E3779B1U;
    return hash >> 18;
}

/* Takes the longest run at each position, keeping the order of the earlier prompt. Returns how many tokens
 * would be reused, the common prefix included, or 0 if there is no run. Nothing moves from an image on. */
static int find_runs(const wyrm_token *earlier, int length, const wyrm_token *prompt, int count, int least,
                     shift_plan *shifts) {
    length = text_prefix(earlier, length);
    count = text_prefix(prompt, count);
    const int shared = common_prefix(earlier, prompt, MIN(length, count));
    const int gram = MIN(least, GRAM_TOKENS);
    /* Chains of the positions in `earlier` with one hash, ascending; 0 ends a chain. */
    int *heads = calloc((size_t)N_BUCKETS + (size_t)length, sizeof *heads);
    if (!heads)
        return 0;
    int *next = heads + N_BUCKETS;
    for (int at = length - gram; at >= MAX(shared, 1); at--) {
        int *head = &heads[bucket_of(earlier + at, gram)];
        next[at] = *head;
        *head = at;
    }
    int reused = shared;
    for (int to = MAX(shared, 1), used = 0; to <= count - least && shifts->n_runs < MAX_MOVED_RUNS;) {
        int *head = &heads[bucket_of(prompt + to, gram)];
        while (*head && *head < used)
            *head = next[*head];
        moved_run best = {0};
        for (int from = *head, tried = 0; from && tried < MAX_CANDIDATES; from = next[from], tried++) {
            const int agreed = common_prefix(earlier + from, prompt + to, MIN(length - from, count - to));
            if (agreed > best.count)
                best = (moved_run){to, from, agreed};
        }
        if (best.count < least) {
            to++;
            continue;
        }
        shifts->runs[shifts->n_runs++] = best;
        reused += best.count;
        used = best.from + best.count;
        to += best.count;
    }
    free(heads);
    return shifts->n_runs ? reused : 0;
}

static wyrm_status plan_from(wyrm_cache *c, int source, const wyrm_token *prompt, int count,
                             shift_plan *shifts, int *reused, wyrm_error *err) {
    const sequence *s = engine_sequence(c->engine, source);
    shift_plan found = {0};
    const int gain = find_runs(s->tokens, s->length, prompt, count, c->options.reuse, &found);
    if (gain <= *reused)
        return WYRM_OK;
    found.n_pages = DIV_UP(s->length, PAGE_TOKENS);
    if (!(found.pages = malloc((size_t)found.n_pages * sizeof *found.pages)))
        return FAIL_MEMORY(err);
    portable_hold_pages(c->engine, source, found.pages, found.n_pages);
    shift_free(c->engine, shifts);
    *shifts = found;
    *reused = gain;
    return WYRM_OK;
}

wyrm_status shift_prepare(wyrm_cache *c, int index, int source, const wyrm_token *prompt, int count,
                          shift_plan *shifts, wyrm_error *err) {
    if (!c->options.reuse || !engine_model(c->engine)->info.rewinds)
        return WYRM_OK;
    int reused = 0;
    if (source >= 0)
        TRY(plan_from(c, source, prompt, count, shifts, &reused, err));
    wyrm_tokens stored = {0};
    wyrm_status status = cache_nearest(c, index, prompt, count, &stored, err);
    shift_plan found = {0};
    const bool better =
        status == WYRM_OK && stored.count > 0 &&
        find_runs(stored.ids, (int)stored.count, prompt, count, c->options.reuse, &found) > reused;
    if (better)
        status = cache_load(c, index, stored.ids, (int)stored.count, err);
    wyrm_tokens_free(&stored);
    return better && status == WYRM_OK ? plan_from(c, index, prompt, count, shifts, &reused, err) : status;
}

void shift_free(wyrm_engine *e, shift_plan *shifts) {
    portable_release_pages(e, shifts->pages, shifts->n_pages);
    free(shifts->pages);
    *shifts = (shift_plan){0};
}

int shift_next(shift_plan *shifts, int length) {
    for (; shifts->next < shifts->n_runs; shifts->next++) {
        const moved_run *run = &shifts->runs[shifts->next];
        if (length < run->to + run->count)
            return MAX(run->to, length);
    }
    return INT_MAX;
}

/* Some rows of one packed page, on their way to another. */
typedef struct row_move {
    const uint8_t *source; /* PAGE_TOKENS rows */
    uint8_t *target;
    size_t from, to, count, target_rows;
    int distance;  /* in positions */
    float *values; /* room for one row of keys, and for the angles of one head */
} row_move;

static void turn_keys(const layout *y, const attention_part *a, const row_move *m, uint8_t *keys) {
    const rope_table *rope = &y->model->ropes[a->rope];
    const double *frequency =
        y->long_context && rope->long_frequency ? rope->long_frequency : rope->frequency;
    const size_t width = (size_t)a->kv_heads * (size_t)a->head_size;
    float *cosines = m->values + width, *sines = cosines + rope->pairs;
    for (int i = 0; i < rope->pairs; i++) {
        cosines[i] = (float)cos(m->distance * frequency[i]);
        sines[i] = (float)sin(m->distance * frequency[i]);
    }
    const bool adjacent = y->model->pairing == ROPE_ADJACENT;
    const size_t stride = adjacent ? 2 : 1, partner = adjacent ? 1 : (size_t)rope->pairs;
    for (size_t row = 0; row < m->count; row++, keys += type_bytes(y->key_type, width)) {
        type_decode(y->key_type, keys, m->values, width);
        for (float *head = m->values; head < m->values + width; head += a->head_size) {
            for (size_t i = 0; i < (size_t)rope->pairs; i++) {
                float *pair = head + i * stride;
                const float first = pair[0], second = pair[partner];
                pair[0] = first * cosines[i] - second * sines[i];
                pair[partner] = first * sines[i] + second * cosines[i];
            }
        }
        type_encode(y->key_type, m->values, keys, width);
    }
}

static void move_rows(const layout *y, row_move m) {
    for (const block *b = y->model->blocks; b < y->model->blocks + y->model->n_blocks; b++) {
        if (!block_owns_cache(b))
            continue;
        const kv_cache cache = layout_cache(y, b);
        const attention_part *a = &b->attention;
        const size_t sizes[] = {cache_key_bytes(&cache), cache_value_bytes(&cache)};
        for (size_t part = 0; part < COUNT_OF(sizes); part++) {
            uint8_t *rows = m.target + m.to * sizes[part];
            memcpy(rows, m.source + m.from * sizes[part], m.count * sizes[part]);
            if (part == 0 && a->rope != NO_ROPE && m.distance != 0)
                turn_keys(y, a, &m, rows);
            m.source += PAGE_TOKENS * sizes[part];
            m.target += m.target_rows * sizes[part];
        }
    }
}

/* Fills the sequence's last page up to `end`, from one or two pages of the earlier prompt. */
static wyrm_status shift_page(wyrm_engine *e, int index, const shift_plan *shifts, int end, uint8_t *scratch,
                              wyrm_error *err) {
    const layout *y = engine_layout(e);
    const sequence *s = engine_sequence(e, index);
    const moved_run *run = &shifts->runs[shifts->next];
    const int page = s->length / PAGE_TOKENS, rows = rows_in_page(end, page);
    uint8_t *source = scratch, *target = scratch + y->page_bytes[POOL_FULL];
    row_move m = {.source = source,
                  .target = target,
                  .target_rows = (size_t)rows,
                  .distance = run->to - run->from,
                  .values = (float *)(target + y->page_bytes[POOL_FULL])};
    if (s->length % PAGE_TOKENS) {
        TRY(portable_export_page(e, s->pages[POOL_FULL][page], s->length % PAGE_TOKENS, source, err));
        page_pack(y, POOL_FULL, source, rows, target);
    }
    for (int at = s->length; at < end; at += (int)m.count) {
        const int from = at - m.distance;
        m.from = (size_t)(from % PAGE_TOKENS);
        m.to = (size_t)(at % PAGE_TOKENS);
        m.count = MIN((size_t)(end - at), PAGE_TOKENS - m.from);
        TRY(portable_export_page(e, shifts->pages[from / PAGE_TOKENS], (int)(m.from + m.count), source, err));
        move_rows(y, m);
    }
    return portable_import_rows(e, index, POOL_FULL, page, rows, target, err);
}

wyrm_status shift_apply(wyrm_engine *e, int index, const wyrm_token *prompt, const shift_plan *shifts,
                        int most, wyrm_error *err) {
    TRY(sequence_catch_up(e, index, err));
    const sequence *s = engine_sequence(e, index);
    const moved_run *run = &shifts->runs[shifts->next];
    const int last = MIN(run->to + run->count, s->length + most);
    /* Two pages, and floats that take less than a third: a row of keys and the angles, of 64 rows in a page.
     */
    uint8_t *scratch = malloc(3 * portable_rows_bytes(e, POOL_FULL, PAGE_TOKENS));
    wyrm_status status = scratch ? WYRM_OK : FAIL_MEMORY(err);
    portable_mark_shifted(e, index, MAX(s->length, 1));
    while (status == WYRM_OK && s->length < last) {
        const int end = MIN(last, ROUND_UP(s->length + 1, PAGE_TOKENS));
        if ((status = shift_page(e, index, shifts, end, scratch, err)) == WYRM_OK)
            portable_commit(e, index, prompt, end);
    }
    if (status != WYRM_OK)
        sequence_clear(e, index);
    free(scratch);
    return status;
}
