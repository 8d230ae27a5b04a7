/* The reference back end's memory and its side of backend.h. */
#include "backend/ref/ref.h"

#include "base/util.h"

#include <stdlib.h>

typedef struct ref_device {
    device base;
    bool profile;
} ref_device;

static wyrm_status ref_open(const wyrm_engine_options *options, device **dev, wyrm_error *err) {
    ref_device *opened = malloc(sizeof *opened);
    if (!opened)
        return FAIL_MEMORY(err);
    *opened = (ref_device){
        .base = {.backend = &backend_ref,
                 .name = "scalar reference",
                 .identity = "ref",
                 .shares_host_memory = true,
                 .threads = 1,
                 .threads_batch = 1},
        .profile = options->profile,
    };
    *dev = &opened->base;
    return WYRM_OK;
}

static void ref_close(device *dev) {
    free(dev);
}

static const char *ref_variant(const device *dev, int index) {
    (void)dev;
    (void)index;
    return NULL;
}

static void ref_unload(program *prog) {
    ref_program *p = (ref_program *)prog;
    for (int pool = 0; pool < N_POOLS; pool++)
        free(p->pages[pool]);
    arena_free(&p->memory);
    free(p);
}

static bool new_floats(ref_program *p, float **floats, size_t count) {
    *floats = ARENA_NEW(&p->memory, float, count);
    p->base.scratch_bytes += count * sizeof(float);
    return *floats != NULL;
}

static bool allocate(ref_program *p) {
    const plan *pl = p->plan;
    size_t widest = 0;
    for (int i = 0; i < pl->n_ops; i++) {
        widest = MAX(widest, (size_t)ref_op_width(&pl->ops[i]));
        p->base.weight_bytes += op_weight_bytes(&pl->ops[i]);
    }
    for (int i = 0; i < pl->n_caches; i++) {
        const kv_cache *cache = &pl->caches[i];
        p->page_bytes[cache->pool] = MAX(p->page_bytes[cache->pool], cache->offset + cache_page_bytes(cache));
    }
    for (int i = 0; i < pl->n_states; i++)
        p->state_floats = MAX(p->state_floats, pl->states[i].offset + pl->states[i].floats);

    bool ok = new_floats(p, &p->inputs, (size_t)p->limits.rows * widest) &&
              new_floats(p, &p->scores, (size_t)p->limits.pages_per_sequence * PAGE_TOKENS);
    for (size_t i = 0; i < COUNT_OF(p->temp); i++)
        ok = ok && new_floats(p, &p->temp[i], widest);
    for (int i = 0; i < MAX_BUFFERS; i++) {
        const int rows = plan_buffer_holds_outputs(pl, i) ? p->limits.outputs : p->limits.rows;
        ok = ok && new_floats(p, &p->buffers[i], (size_t)rows * (size_t)pl->strides[i]);
    }
    p->base.state_bytes = (size_t)p->limits.sequences * p->state_floats * sizeof(float);
    p->states = arena_alloc(&p->memory, p->base.state_bytes, 1);
    p->row_states = ARENA_NEW(&p->memory, float, MOST_REVOCABLE_ROWS * p->state_floats);
    p->rows = ARENA_NEW(&p->memory, step_row, p->limits.rows);
    if (((ref_device *)p->base.device)->profile)
        ok = ok && (p->base.profile = ARENA_NEW(&p->memory, op_profile, pl->n_ops));
    return ok && p->states && p->row_states && p->rows;
}

static wyrm_status ref_load(device *dev, const plan *pl, const program_limits *limits, const char *kernels,
                            program **prog, wyrm_error *err) {
    (void)kernels;
    ref_program *p = malloc(sizeof *p);
    if (!p)
        return FAIL_MEMORY(err);
    *p = (ref_program){.base.device = dev, .plan = pl, .limits = *limits};
    if (!allocate(p)) {
        ref_unload(&p->base);
        return FAIL_MEMORY(err);
    }
    *prog = &p->base;
    return WYRM_OK;
}

static wyrm_status ref_reserve(program *prog, page_pool pool, int n_pages, wyrm_error *err) {
    ref_program *p = (ref_program *)prog;
    const size_t held = (size_t)p->n_pages[pool] * p->page_bytes[pool];
    const size_t wanted = (size_t)n_pages * p->page_bytes[pool];
    if (wanted <= held)
        return WYRM_OK;
    uint8_t *pages = realloc(p->pages[pool], wanted);
    if (!pages)
        return FAIL_MEMORY(err);
    memset(pages + held, 0, wanted - held);
    p->pages[pool] = pages;
    p->n_pages[pool] = n_pages;
    prog->state_bytes += wanted - held;
    return WYRM_OK;
}

static wyrm_status ref_submit(program *prog, const step *s, wyrm_error *err) {
    (void)err;
    ref_program *p = (ref_program *)prog;
    const bool at_outputs = p->plan->starts_at_outputs;
    p->step = s;
    if (s->first_op > 0)
        return WYRM_OK;
    p->n_rows = at_outputs ? s->n_outputs : s->n_rows;
    for (int i = 0; i < p->n_rows; i++)
        p->rows[i] = s->rows[at_outputs ? s->outputs[i] : i];
    memcpy(p->buffers[BUFFER_STREAM], s->stream,
           (size_t)p->n_rows * (size_t)p->plan->strides[BUFFER_STREAM] * sizeof(float));
    return WYRM_OK;
}

static wyrm_status ref_wait(program *prog, step_result *result, wyrm_error *err) {
    (void)err;
    ref_program *p = (ref_program *)prog;
    for (int i = p->step->first_op; i < step_end_op(p->step, p->plan) && p->n_rows > 0; i++) {
        const double start = clock_seconds();
        ref_run_op(p, &p->plan->ops[i]);
        prog->launches++;
        if (prog->profile) {
            prog->profile[i].seconds += clock_seconds() - start;
            prog->profile[i].launches++;
        }
    }
    prog->waits++;
    const operand out = p->plan->result;
    *result =
        (step_result){p->buffers[out.buffer] + out.offset, NULL, out.width, p->plan->strides[out.buffer]};
    return WYRM_OK;
}

static uint8_t *page_at(const ref_program *p, page_pool pool, int page) {
    return p->page_bytes[pool] ? p->pages[pool] + (size_t)page * p->page_bytes[pool] : NULL;
}

static void copy_page(const plan *pl, page_pool pool, uint8_t *to, const uint8_t *from) {
    for (int i = 0; i < pl->n_caches; i++)
        if (pl->caches[i].pool == pool)
            memcpy(to + pl->caches[i].offset, from + pl->caches[i].offset, cache_page_bytes(&pl->caches[i]));
}

static wyrm_status ref_read_page(program *prog, page_pool pool, int page, void *portable, wyrm_error *err) {
    (void)err;
    const ref_program *p = (ref_program *)prog;
    copy_page(p->plan, pool, portable, page_at(p, pool, page));
    return WYRM_OK;
}

static wyrm_status ref_write_page(program *prog, page_pool pool, int page, const void *portable,
                                  wyrm_error *err) {
    (void)err;
    const ref_program *p = (ref_program *)prog;
    copy_page(p->plan, pool, page_at(p, pool, page), portable);
    return WYRM_OK;
}

static wyrm_status ref_read_state(program *prog, int sequence, float *portable, wyrm_error *err) {
    (void)err;
    const ref_program *p = (ref_program *)prog;
    plan_copy_state(p->plan, portable, p->states + (size_t)sequence * p->state_floats);
    return WYRM_OK;
}

static wyrm_status ref_write_state(program *prog, int sequence, const float *portable, wyrm_error *err) {
    (void)err;
    const ref_program *p = (ref_program *)prog;
    plan_copy_state(p->plan, p->states + (size_t)sequence * p->state_floats, portable);
    return WYRM_OK;
}

static wyrm_status ref_take_back(program *prog, int first_row, int n_rows, wyrm_error *err) {
    const ref_program *p = (ref_program *)prog;
    const int row = first_row + n_rows - 1;
    return ref_write_state(prog, p->row_sequences[row], p->row_states + (size_t)row * p->state_floats, err);
}

const backend backend_ref = {
    .name = "ref",
    .driver = &(const backend_driver){.title = "CPU"},
    .features = DENSE_FEATURES | EXPERT_FEATURES | NEEDS_OP(OP_GATE) | NEEDS_CENTRED_NORM |
                NEEDS_OP(OP_ROTATE) | NEEDS_LOW_BITS | ENCODER_FEATURES,
    .cuts_steps = true,
    .open = ref_open,
    .close = ref_close,
    .variant = ref_variant,
    .load = ref_load,
    .unload = ref_unload,
    .reserve = ref_reserve,
    .submit = ref_submit,
    .wait = ref_wait,
    .read_page = ref_read_page,
    .write_page = ref_write_page,
    .read_state = ref_read_state,
    .write_state = ref_write_state,
    .take_back = ref_take_back,
};
