/* Drives one case through the same steps on a device and on `ref`. */
#include "backend/check/fixture.h"

#include "backend/backends.h"
#include "base/half.h"
#include "base/random.h"
#include "base/util.h"

#include <math.h>

/* Where rows do not affect each other, steps draw them from this many, so `ref` runs only once. */
enum { DISTINCT_ROWS = 11 };
enum { MAX_OUTPUTS = 5, SHORTLIST = 40 };
/* How far one value may stray, in tolerances. */
#define OUTLIER 6

typedef struct trial {
    const fixture *f;
    check_outcome *outcome;
    uint64_t random;
    arena memory;
    program *tested, *ref;
    program_limits limits;
    size_t stride;
    bool keeps_outputs, independent_rows;

    int lengths[FIXTURE_SEQUENCES];
    int n_pages;
    int32_t *pages, *visible_pages; /* [sequence][pages_per_sequence] */
    step step;
    step_row *rows;
    int32_t outputs[MAX_OUTPUTS];
    float *stream, *distinct, *first_run;
    int *drawn;         /* which distinct row each row is */
    size_t saved_bytes; /* of a page or a state */
    uint8_t *saved[2];
    float *decoded[2];
} trial;

typedef struct deviation {
    double error, size; /* sums of squares */
    int count;
} deviation;

static void add_deviation(deviation *d, const float *got, const float *want, int count) {
    for (int i = 0; i < count; i++) {
        d->error += ((double)got[i] - want[i]) * ((double)got[i] - want[i]);
        d->size += (double)want[i] * want[i];
    }
    d->count += count;
}

static wyrm_status judge(trial *t, deviation d, const char *what, wyrm_error *err) {
    const double error = sqrt(d.error / d.size);
    t->outcome->error = fmax(t->outcome->error, error / t->f->tolerance);
    if (!(error <= t->f->tolerance))
        return FAIL(err, WYRM_ERR_DEVICE, "%s is off by %.2g of its size, where %.2g is allowed", what, error,
                    t->f->tolerance);
    return WYRM_OK;
}

static wyrm_status judge_row(trial *t, const operand *results, int n_results, const float *got,
                             const float *want, wyrm_error *err) {
    deviation d = {0};
    for (int i = 0; i < n_results; i++)
        add_deviation(&d, got + results[i].offset, want + results[i].offset, results[i].width);
    const double typical = sqrt(d.size / d.count);
    for (int i = 0; i < n_results; i++)
        for (int c = results[i].offset; c < results[i].offset + results[i].width; c++)
            if (!(fabsf(got[c] - want[c]) <= OUTLIER * t->f->tolerance * (typical + fabsf(want[c]))))
                return FAIL(err, WYRM_ERR_DEVICE, "value %d of result %d is %g instead of %g",
                            c - results[i].offset, i, got[c], want[c]);
    return judge(t, d, "the result", err);
}

static bool is_result(field_kind kind) {
    return kind == FIELD_OUTPUT || kind == FIELD_UPDATED;
}

static wyrm_status compare_row(trial *t, const float *got, const float *want, wyrm_error *err) {
    const fixture *f = t->f;
    if (f->plan.result.buffer != BUFFER_STREAM)
        return judge_row(t, &f->plan.result, 1, got, want, err);
    operand results[FIXTURE_FIELDS];
    int n_results = 0;
    int column = 0; /* all before it has been dealt with */
    for (int i = 0; i <= f->n_fields; i++) {
        const field *fd = i < f->n_fields ? &f->fields[i] : NULL;
        if (fd && !is_result(fd->kind) && fd->kind != FIELD_CONSUMED)
            continue;
        for (; column < (fd ? fd->at.offset : (int)t->stride); column++)
            if (float_bits(got[column]) != float_bits(want[column]))
                return FAIL(err, WYRM_ERR_DEVICE, "column %d, which is no result, was overwritten", column);
        if (fd)
            column += ROUND_UP(fd->at.width, OPERAND_ALIGN);
        if (fd && is_result(fd->kind))
            results[n_results++] = fd->at;
    }
    return judge_row(t, results, n_results, got, want, err);
}

static wyrm_status run(program *prog, const step *s, step_result *result, wyrm_error *err) {
    if (prog->device->backend->unmap) /* as every step of a large model begins */
        TRY(prog->device->backend->unmap(prog, err));
    TRY(prog->device->backend->submit(prog, s, err));
    return prog->device->backend->wait(prog, result, err);
}

static wyrm_status run_in_parts(const plan *p, program *prog, step s, step_result *result, wyrm_error *err) {
    for (int i = 1; i < p->n_ops && prog->device->backend->cuts_steps; i++)
        if (p->ops[i].resumable) {
            s.end_op = i;
            TRY(run(prog, &s, result, err));
            s.first_op = i;
            s.end_op = p->n_ops;
        }
    return run(prog, &s, result, err);
}

/* A new page holds random values on both devices: history if a sequence starts inside it, else stale. */
static wyrm_status add_page(trial *t, int32_t *entry, wyrm_error *err) {
    const kv_cache *cache = &t->f->cache;
    const size_t count = (size_t)PAGE_TOKENS * (size_t)(cache->kv_heads * cache->head_size);
    for (size_t i = 0; i < 2 * count; i++)
        t->decoded[0][i] = random_bell(&t->random);
    uint8_t *keys = t->saved[0] + cache->offset;
    type_encode(cache->key_type, t->decoded[0], keys, count);
    type_encode(cache->value_type, t->decoded[0] + count, keys + type_bytes(cache->key_type, count), count);
    *entry = t->n_pages++ ^ 1; /* out of order */
    program *both[] = {t->tested, t->ref};
    for (int i = 0; i < 2; i++) {
        TRY(both[i]->device->backend->reserve(both[i], cache->pool, ROUND_UP(t->n_pages, 8), err));
        TRY(both[i]->device->backend->write_page(both[i], cache->pool, *entry, t->saved[0], err));
    }
    return WYRM_OK;
}

/* Gives a sequence's next `count` rows the pages that they can see, and hides all others. */
static wyrm_status show_pages(trial *t, int sequence, int count, wyrm_error *err) {
    int window = 0;
    for (int i = 0; i < t->f->plan.n_ops; i++)
        if (t->f->ops[i].kind == OP_ATTENTION)
            window = t->f->ops[i].attention.window;
    const int first = window ? MAX(0, t->lengths[sequence] - window + 1) : 0;
    for (int i = first / PAGE_TOKENS; i < DIV_UP(t->lengths[sequence] + count, PAGE_TOKENS); i++) {
        const int index = sequence * t->limits.pages_per_sequence + i;
        if (t->pages[index] < 0)
            TRY(add_page(t, &t->pages[index], err));
        t->visible_pages[index] = t->pages[index];
    }
    return WYRM_OK;
}

/* Steps take turns among the sequences, and every third is shared by all of them. */
static wyrm_status lay_out_step(trial *t, int number, int n_rows, wyrm_error *err) {
    memset(t->visible_pages, -1, FIXTURE_SEQUENCES * (size_t)t->limits.pages_per_sequence * sizeof(int32_t));
    const int runs = number % 3 == 2 ? FIXTURE_SEQUENCES : 1;
    for (int run_index = 0, row = 0; run_index < runs && row < n_rows; run_index++) {
        const int sequence = (number + number / 3 + run_index) % FIXTURE_SEQUENCES;
        const int count =
            run_index == runs - 1 ? n_rows - row : 1 + random_below(&t->random, DIV_UP(n_rows - row, 2));
        if (t->f->whole_inputs)
            t->lengths[sequence] = 0;
        if (t->f->plan.n_caches)
            TRY(show_pages(t, sequence, count, err));
        /* Otherwise the middle half is a span, as an image is in a prompt. Causal attention must ignore that.
         */
        const int margin = t->f->whole_inputs ? 0 : count / 4, last = count - 1 - margin;
        for (int i = 0; i < count; i++)
            t->rows[row++] = (step_row){sequence, t->lengths[sequence]++, i < margin ? 0 : MAX(0, last - i)};
    }
    int n_outputs = 0;
    for (int row = 0; row < n_rows && n_outputs < MAX_OUTPUTS; row++)
        if (row == n_rows - 1 || random_below(&t->random, n_rows) < 2)
            t->outputs[n_outputs++] = row;
    if (n_rows == 8)
        n_outputs = 0; /* as in the middle of a long prompt */
    t->step = (step){t->rows,   n_rows,    t->outputs,
                     n_outputs, t->stream, .pages = {t->visible_pages, t->visible_pages}};
    return WYRM_OK;
}

/* `all` is the row in full, from the same device. */
static wyrm_status compare_shortlist(const float *values, const int32_t *ids, const float *all, int width,
                                     wyrm_error *err) {
    for (int i = 0; i < SHORTLIST; i++) {
        const bool present = ids[i] >= 0 && ids[i] < width && all[ids[i]] == values[i];
        int rank = 0;
        for (int c = 0; c < width; c++)
            rank += all[c] > values[i] || (all[c] == values[i] && c < ids[i]);
        if (!present || rank != i)
            return FAIL(err, WYRM_ERR_DEVICE, "place %d of the shortlist holds the wrong token", i);
    }
    return WYRM_OK;
}

/* The same step again must give the same bits. This time it is cut wherever it may be, and for logits it asks
 * for a shortlist. */
static wyrm_status repeat_step(trial *t, step_result result, int n_rows, wyrm_error *err) {
    const int width = result.width;
    const size_t bytes = (size_t)width * sizeof(float);
    for (int r = 0; r < n_rows; r++)
        memcpy(t->first_run + r * width, result.values + r * result.stride, bytes);
    t->step.shortlist = t->f->plan.result.buffer == BUFFER_STREAM ? 0 : SHORTLIST;
    TRY(run_in_parts(&t->f->plan, t->tested, t->step, &result, err));
    for (int r = 0; r < n_rows; r++) {
        const float *values = result.values + r * result.stride;
        if (result.ids)
            TRY(compare_shortlist(values, result.ids + r * result.stride, t->first_run + r * width, width,
                                  err));
        else if (memcmp((const void *)values, (const void *)(t->first_run + r * width), bytes) != 0)
            return FAIL(err, WYRM_ERR_DEVICE, "a second run of %d rows gave other values", t->step.n_rows);
    }
    return WYRM_OK;
}

/* Drops the later half of the last sequence's rows. The next steps show whether its state is right. */
static wyrm_status take_back_rows(trial *t, wyrm_error *err) {
    const int end = t->step.n_rows, sequence = t->rows[end - 1].sequence;
    int first = 0;
    while (t->rows[first].sequence != sequence)
        first++;
    const int dropped = (end - first) / 2;
    t->lengths[sequence] -= dropped;
    program *both[] = {t->tested, t->ref};
    for (int i = 0; i < 2 && dropped > 0; i++)
        TRY(both[i]->device->backend->take_back(both[i], first, end - first - dropped, err));
    return WYRM_OK;
}

/* `want` already holds the distinct rows' results if rows are independent. */
static wyrm_status try_step(trial *t, int number, step_result *want, wyrm_error *err) {
    const int n_rows = t->f->batches[number];
    TRY(lay_out_step(t, number, n_rows, err));
    t->step.revocable = t->f->plan.n_states && n_rows <= MOST_REVOCABLE_ROWS;
    for (int r = 0; r < n_rows; r++) {
        float *row = t->stream + (size_t)r * t->stride;
        t->drawn[r] = t->independent_rows ? random_below(&t->random, DISTINCT_ROWS) : r;
        if (t->independent_rows)
            memcpy(row, t->distinct + (size_t)t->drawn[r] * t->stride, t->stride * sizeof *row);
        else
            fixture_fill_row(t->f, &t->random, row);
    }
    if (!t->independent_rows)
        TRY(run(t->ref, &t->step, want, err));
    step_result got;
    const double start = clock_seconds();
    TRY(run(t->tested, &t->step, &got, err));
    t->outcome->seconds += clock_seconds() - start;

    const int n_results = t->keeps_outputs ? t->step.n_outputs : n_rows;
    for (int r = 0; r < n_results; r++) {
        if (compare_row(t, got.values + r * got.stride, want->values + t->drawn[r] * want->stride, err) !=
            WYRM_OK) {
            error_prefix(err, "step %d, row %d of %d", number, r, n_rows);
            return WYRM_ERR_DEVICE;
        }
    }
    if (t->step.revocable)
        return take_back_rows(t, err);
    const bool repeatable = t->f->plan.n_states == 0 && (n_rows == 1 || n_rows == 3 || n_rows == 33);
    return repeatable ? repeat_step(t, got, n_results, err) : WYRM_OK;
}

/* Starts both copies of the portable form with the same filler, which reading must leave around its part. */
static void prepare_saved(trial *t) {
    for (int i = 0; i < 2; i++)
        memset(t->saved[i], 0x5A, t->saved_bytes);
}

static wyrm_status compare_margins(const trial *t, size_t start, size_t size, wyrm_error *err) {
    const size_t end = start + size;
    if (memcmp(t->saved[0], t->saved[1], start) != 0 ||
        memcmp(t->saved[0] + end, t->saved[1] + end, t->saved_bytes - end) != 0)
        return FAIL(err, WYRM_ERR_DEVICE, "reading state wrote outside its part of the portable form");
    return WYRM_OK;
}

static wyrm_status compare_pages(trial *t, wyrm_error *err) {
    const kv_cache *cache = &t->f->cache;
    const size_t count = (size_t)PAGE_TOKENS * (size_t)(cache->kv_heads * cache->head_size);
    program *both[] = {t->tested, t->ref};
    for (int page = 0; page < t->n_pages; page++) {
        prepare_saved(t);
        for (int i = 0; i < 2; i++) {
            const uint8_t *keys = t->saved[i] + cache->offset;
            TRY(both[i]->device->backend->read_page(both[i], cache->pool, page ^ 1, t->saved[i], err));
            type_decode(cache->key_type, keys, t->decoded[i], count);
            type_decode(cache->value_type, keys + type_bytes(cache->key_type, count), t->decoded[i] + count,
                        count);
        }
        TRY(compare_margins(t, cache->offset, cache_page_bytes(cache), err));
        deviation d = {0};
        add_deviation(&d, t->decoded[0], t->decoded[1], 2 * (int)count);
        TRY(judge(t, d, "a cache page", err));
    }
    return WYRM_OK;
}

/* Sequence 0 starts at position 0, so it must ignore what is written here. */
static wyrm_status write_states(trial *t, wyrm_error *err) {
    float *state = (float *)t->saved[0];
    for (int sequence = 0; sequence < FIXTURE_SEQUENCES; sequence++) {
        for (size_t i = 0; i < t->saved_bytes / sizeof *state; i++)
            state[i] = 0.3f * random_bell(&t->random);
        TRY(t->tested->device->backend->write_state(t->tested, sequence, state, err));
        TRY(backend_ref.write_state(t->ref, sequence, state, err));
    }
    return WYRM_OK;
}

static wyrm_status compare_states(trial *t, wyrm_error *err) {
    const recurrent_state *layout = &t->f->state;
    float *got = (float *)t->saved[0];
    float *want = (float *)t->saved[1];
    for (int sequence = 0; sequence < FIXTURE_SEQUENCES; sequence++) {
        prepare_saved(t);
        TRY(t->tested->device->backend->read_state(t->tested, sequence, got, err));
        TRY(backend_ref.read_state(t->ref, sequence, want, err));
        TRY(compare_margins(t, layout->offset * sizeof(float), layout->floats * sizeof(float), err));
        deviation d = {0};
        add_deviation(&d, got + layout->offset, want + layout->offset, (int)layout->floats);
        TRY(judge(t, d, "the recurrent state", err));
    }
    return WYRM_OK;
}

static wyrm_status try_steps(trial *t, wyrm_error *err) {
    step_result want = {0};
    if (t->independent_rows) {
        for (int r = 0; r < DISTINCT_ROWS; r++)
            fixture_fill_row(t->f, &t->random, t->distinct + (size_t)r * t->stride);
        const step all = {.rows = t->rows, .n_rows = DISTINCT_ROWS, .stream = t->distinct};
        TRY(run(t->ref, &all, &want, err));
    }
    if (t->f->plan.n_states)
        TRY(write_states(t, err));
    for (int number = 0; t->f->batches[number]; number++)
        TRY(try_step(t, number, &want, err));
    TRY(compare_pages(t, err));
    return t->f->plan.n_states ? compare_states(t, err) : WYRM_OK;
}

static bool allocate(trial *t) {
    const fixture *f = t->f;
    int longest = MAX(f->history[0], MAX(f->history[1], f->history[2]));
    t->limits = (program_limits){DISTINCT_ROWS, MAX_OUTPUTS, FIXTURE_SEQUENCES, 0};
    for (const int *batch = f->batches; *batch; batch++) {
        t->limits.rows = MAX(t->limits.rows, *batch);
        longest += *batch;
    }
    t->limits.pages_per_sequence = DIV_UP(longest, PAGE_TOKENS);
    for (int i = 0; i < f->plan.n_ops; i++)
        t->keeps_outputs |= f->ops[i].kind == OP_KEEP_OUTPUTS;
    t->independent_rows = !t->keeps_outputs && !f->whole_inputs && !f->plan.n_caches && !f->plan.n_states;
    memcpy(t->lengths, f->history, sizeof t->lengths);

    const size_t rows = (size_t)t->limits.rows;
    const size_t entries = FIXTURE_SEQUENCES * (size_t)t->limits.pages_per_sequence;
    t->stride = (size_t)f->plan.strides[BUFFER_STREAM];
    t->saved_bytes = 256 + (f->plan.n_caches ? cache_page_bytes(&f->cache) : f->state.floats * sizeof(float));
    bool ok = true;
    for (int i = 0; i < 2; i++)
        ok = ok && (t->saved[i] = arena_alloc(&t->memory, t->saved_bytes, 1)) &&
             (t->decoded[i] =
                  ARENA_NEW(&t->memory, float, 2 * PAGE_TOKENS * f->cache.kv_heads * f->cache.head_size));
    ok = ok && (t->pages = ARENA_NEW(&t->memory, int32_t, entries)) &&
         (t->visible_pages = ARENA_NEW(&t->memory, int32_t, entries)) &&
         (t->rows = ARENA_NEW(&t->memory, step_row, rows)) && (t->drawn = ARENA_NEW(&t->memory, int, rows)) &&
         (t->stream = ARENA_NEW(&t->memory, float, rows * t->stride)) &&
         (t->distinct = ARENA_NEW(&t->memory, float, DISTINCT_ROWS * t->stride)) &&
         (t->first_run = ARENA_NEW(&t->memory, float, rows *(size_t)f->plan.result.width));
    if (ok)
        memset(t->pages, -1, entries * sizeof *t->pages);
    return ok;
}

wyrm_status fixture_try(const fixture *f, device *dev, device *ref, check_outcome *outcome, wyrm_error *err) {
    TRY(backend_check_plan(dev->backend, &f->plan, err));
    trial t = {.f = f, .outcome = outcome, .random = f->random};
    wyrm_status status =
        allocate(&t) ? backend_ref.load(ref, &f->plan, &t.limits, NULL, &t.ref, err) : FAIL_MEMORY(err);
    if (status == WYRM_OK) {
        status = dev->backend->load(dev, &f->plan, &t.limits, outcome->variant, &t.tested, err);
        if (status == WYRM_OK) {
            status = t.tested->forced_variant_missing
                         ? FAIL(err, WYRM_ERR_UNSUPPORTED, "the variant cannot be built for this case")
                         : try_steps(&t, err);
            outcome->launches = t.tested->launches;
            dev->backend->unload(t.tested);
        }
        backend_ref.unload(t.ref);
    }
    arena_free(&t.memory);
    return status;
}
