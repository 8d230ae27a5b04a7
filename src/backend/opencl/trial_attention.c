/* The trial of attention: one op over a random cache, against `ref` at sampled rows. */
#include "backend/opencl/trial.h"

#include "backend/check/fixture.h"
#include "base/random.h"

#include <math.h>

/* For a head's root-mean-square error. A new key or value on the edge between two codes may round either
 * way, which a quantised cache shows. */
#define ALLOWED_WITH_HALVES 1e-2
#define ALLOWED_WITH_CODES 8e-2

/* Positions before the step: deep enough to be split and to be worth timing, and not at a page's edge. */
enum { HISTORY = 1001, EMULATED_HISTORY = 139 };

typedef struct attention_trial {
    fixture f; /* its plan is the device's */
    op ref_ops[3];
    plan ref_plan;
    device *ref_device;
    program *ref;
    int n_pages;
    int32_t *pages;
    uint8_t *page;
    float *decoded, *stream;
    step_row *rows;
} attention_trial;

static operand copy_field(fixture *f, field_kind kind, operand like) {
    return like.width > 0 ? fixture_field(f, kind, like.width) : like;
}

static void build_plan(fixture *f, const op_attention *model, kv_cache cache) {
    op_attention *o = &fixture_op(f, OP_ATTENTION)->attention;
    *o = *model;
    o->cache = 0;
    o->q = copy_field(f, FIELD_CONSUMED, model->q);
    o->k = copy_field(f, FIELD_CONSUMED, model->k);
    o->v = copy_field(f, FIELD_CONSUMED, model->v);
    o->rope = copy_field(f, FIELD_ANGLES, model->rope);
    o->q_rope = copy_field(f, FIELD_ANGLES, model->q_rope);
    o->out = copy_field(f, FIELD_OUTPUT, model->out);
    f->cache = cache;
    f->cache.offset = 0;
    f->plan.caches = &f->cache;
    f->plan.n_caches = 1;

    /* Scores of about unit size, whatever the norms' weights: a sharper softmax would magnify rounding. */
    double squares = 0;
    for (int i = 0; i < o->head_size; i++) {
        const double key = o->k_norm && o->k.width > 0 ? fmax(fabsf(o->k_norm[i]), 1) : 1;
        squares += pow(key * (o->q_norm ? o->q_norm[i] : 1), 2);
    }
    o->scale = squares > 0 ? (float)(1 / sqrt(squares)) : 1;
}

/* `ref` fills the cache through a window of one position, which costs little, and attends only for the
 * sampled rows. */
static wyrm_status load_ref(attention_trial *own, const program_limits *limits, wyrm_error *err) {
    static const wyrm_engine_options options;
    own->ref_ops[0] = own->ref_ops[2] = own->f.ops[0];
    own->ref_ops[0].attention.window = 1;
    own->ref_ops[1] = (op){.kind = OP_KEEP_OUTPUTS, .name = "sample"};
    own->ref_ops[2].attention.k = own->ref_ops[2].attention.v = (operand){0};
    own->ref_plan = own->f.plan;
    own->ref_plan.ops = own->ref_ops;
    own->ref_plan.n_ops = COUNT_OF(own->ref_ops);
    TRY(backend_ref.open(&options, &own->ref_device, err));
    TRY(backend_ref.load(own->ref_device, &own->ref_plan, limits, NULL, &own->ref, err));
    return backend_ref.reserve(own->ref, own->f.cache.pool, own->n_pages, err);
}

static int history_of(const gpu_trial *t, int rows) {
    const int room = t->prog.limits.pages_per_sequence * PAGE_TOKENS - rows;
    return MIN(room, t->prog.dev->specialise ? HISTORY : EMULATED_HISTORY);
}

wyrm_status attention_trial_prepare(gpu_trial *t, wyrm_error *err) {
    gpu_program *prog = &t->prog;
    attention_trial *own = t->own = ARENA_NEW(&prog->memory, attention_trial, 1);
    if (!own)
        return FAIL_MEMORY(err);
    const op_attention *model = &t->job.op->attention;
    build_plan(&own->f, model, prog->plan->caches[model->cache]);
    prog->plan = &own->f.plan;
    prog->first_output_op = 1;
    t->job.op = own->f.ops;
    for (size_t i = 0; i < COUNT_OF(t->rows); i++)
        t->rows[i] = MIN(t->rows[i], prog->limits.pages_per_sequence * PAGE_TOKENS);
    const int rows = gpu_trial_most_rows(t);

    const kv_cache *cache = &own->f.cache;
    own->n_pages = DIV_UP(history_of(t, rows) + rows, PAGE_TOKENS);
    own->pages = ARENA_NEW(&prog->memory, int32_t, prog->limits.sequences * prog->limits.pages_per_sequence);
    own->page = arena_alloc(&prog->memory, cache_page_bytes(cache), 1);
    own->decoded = ARENA_NEW(&prog->memory, float, PAGE_TOKENS * cache->kv_heads * cache->head_size);
    own->stream = ARENA_NEW(&prog->memory, float, (size_t)rows *(size_t)prog->plan->strides[BUFFER_STREAM]);
    own->rows = ARENA_NEW(&prog->memory, step_row, rows);
    if (!own->pages || !own->page || !own->decoded || !own->stream || !own->rows)
        return FAIL_MEMORY(err);
    TRY(gpu_memory_create(prog, err));
    TRY(gpu_reserve(&prog->base, cache->pool, own->n_pages, err));
    program_limits limits = prog->limits;
    limits.rows = rows;
    limits.outputs = MOST_SAMPLES;
    return load_ref(own, &limits, err);
}

void attention_trial_release(gpu_trial *t) {
    const attention_trial *own = t->own;
    if (own && own->ref)
        backend_ref.unload(own->ref);
    if (own && own->ref_device)
        backend_ref.close(own->ref_device);
}

static void fill_half_page(gpu_trial *t, const tensor_type *type, uint8_t *to) {
    const attention_trial *own = t->own;
    const size_t count = (size_t)PAGE_TOKENS * (size_t)(own->f.cache.kv_heads * own->f.cache.head_size);
    for (size_t i = 0; i < count; i++)
        own->decoded[i] = random_bell(&t->random);
    type_encode(type, own->decoded, to, count);
}

/* The last sequence gets the pages, backwards. They are new for each step, so that a variant cannot lean on
 * what another has stored. */
static wyrm_status write_pages(gpu_trial *t, wyrm_error *err) {
    const attention_trial *own = t->own;
    const kv_cache *cache = &own->f.cache;
    const program_limits *limits = &t->prog.limits;
    int32_t *table = own->pages + (limits->sequences - 1) * limits->pages_per_sequence;
    for (int page = 0; page < own->n_pages; page++) {
        table[own->n_pages - 1 - page] = page;
        fill_half_page(t, cache->key_type, own->page);
        fill_half_page(t, cache->value_type, own->page + PAGE_TOKENS * cache_key_bytes(cache));
        TRY(gpu_write_page(&t->prog.base, cache->pool, page, own->page, err));
        TRY(backend_ref.write_page(own->ref, cache->pool, page, own->page, err));
    }
    return WYRM_OK;
}

static wyrm_status run_list(gpu_trial *t, gpu_list *list, const step *s, step_result *result,
                            wyrm_error *err) {
    gpu_program *prog = &t->prog;
    TRY(gpu_list_bind_cache(prog, list, 0, err));
    for (int batch = 0; batch < N_BATCHES; batch++)
        prog->lists[SIDE_ROWS][batch] = *list;
    TRY(gpu_submit(&prog->base, s, err));
    return gpu_wait(&prog->base, result, err);
}

static wyrm_status compare_row(const fixture *f, int row, const float *got, const float *want,
                               wyrm_error *err) {
    const op_attention *o = &f->ops[0].attention;
    const bool halves = f->cache.key_type->id == TYPE_F16 && f->cache.value_type->id == TYPE_F16;
    for (int head = 0; head < o->heads; head++) {
        double error = 0, size = 0;
        for (int i = head * o->head_size; i < (head + 1) * o->head_size; i++) {
            error += pow(got[i] - want[i], 2);
            size += pow(want[i], 2);
        }
        if (isfinite(size) &&
            !(sqrt(error) <= sqrt(size) * (halves ? ALLOWED_WITH_HALVES : ALLOWED_WITH_CODES)))
            return FAIL(err, WYRM_ERR_DEVICE, "head %d of row %d is off by %.2g of its size", head, row,
                        sqrt(error / size));
    }
    return WYRM_OK;
}

wyrm_status attention_trial_step(gpu_trial *t, gpu_list *list, int rows, wyrm_error *err) {
    const attention_trial *own = t->own;
    const operand out = own->f.ops[0].attention.out;
    const size_t stride = (size_t)own->f.plan.strides[BUFFER_STREAM];
    const int history = history_of(t, rows);
    for (int r = 0; r < rows; r++) {
        /* The first quarter is causal, and the rest a span. */
        own->rows[r] = (step_row){t->prog.limits.sequences - 1, history + r, r < rows / 4 ? 0 : rows - 1 - r};
        fixture_fill_row(&own->f, &t->random, own->stream + (size_t)r * stride);
    }
    int32_t samples[MOST_SAMPLES];
    const int n_samples = gpu_trial_samples(t, rows, samples);
    const step s = {own->rows, rows, samples, n_samples, own->stream, .pages = {own->pages, own->pages}};
    t->view = (gpu_view){.rows = rows, .runs = 1, .pages = DIV_UP(history + rows, PAGE_TOKENS)};
    step_result got, want;
    TRY(write_pages(t, err));
    TRY(run_list(t, list, &s, &got, err));
    TRY(backend_ref.submit(own->ref, &s, err));
    TRY(backend_ref.wait(own->ref, &want, err));

    bool sound = true; /* a damaged file's norms may not be */
    for (int i = 0; i < n_samples; i++) {
        const float *wanted = want.values + (size_t)i * stride + out.offset;
        TRY(compare_row(&own->f, samples[i], got.values + (size_t)samples[i] * stride + out.offset, wanted,
                        err));
        sound &= isfinite(*wanted) != 0;
    }
    for (int r = 0; sound && r < rows; r++)
        for (int i = 0; i < out.width; i++)
            if (!isfinite(got.values[(size_t)r * stride + (size_t)(out.offset + i)]))
                return FAIL(err, WYRM_ERR_DEVICE, "output %d of row %d is unwritten or not a number", i, r);
    return WYRM_OK;
}
