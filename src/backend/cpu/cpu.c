/* The CPU back end's side of backend.h: its threads, its memory, and the loop over a step's ops. */
#include "backend/cpu/program.h"
#include "base/log.h"
#include "platform/cores.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* At --poll 100. Half of it outlasts the gaps within a step; more only takes time from other programs. */
#define LONGEST_SPIN_SECONDS 4e-4

/* Steps of more rows are bound by arithmetic rather than by memory. */
enum { MOST_GENERATING_ROWS = 1 };

typedef struct cpu_device {
    device base;
    const wyrm_engine_options *options;
    core_layout layout;
    thread_pool *pool;
    int pool_size;
} cpu_device;

static const op_runner *const runners[OP_KEEP_OUTPUTS + 1] = {
    [OP_MATMUL] = &matmul_runner,       [OP_GLU] = &glu_runner,
    [OP_NORM] = &norm_runner,           [OP_GATE] = &gate_runner,
    [OP_ATTENTION] = &attention_runner, [OP_SHORT_CONV] = &short_conv_runner,
    [OP_DELTA_NET] = &delta_net_runner, [OP_EXPERTS] = &experts_runner,
    [OP_ROTATE] = &rotate_runner,       [OP_CLAMP] = &clamp_runner,
    [OP_GRID_CONV] = &grid_conv_runner,
};

static core_choice choose_cores(const cpu_device *dev, uint64_t allowed, bool batch) {
    const wyrm_engine_options *o = dev->options;
    const int wished = batch && o->threads_batch > 0 ? o->threads_batch : o->threads;
    const uint64_t mask = batch && o->cpu_mask_batch ? o->cpu_mask_batch : o->cpu_mask;
    return cores_choose(&dev->layout, allowed, mask, wished, batch);
}

static void warn_if_forbidden(uint64_t mask, uint64_t allowed) {
    if (mask && allowed && !(mask & allowed))
        LOG_WARNING("none of the cores in the mask 0x%" PRIx64 " is allowed now; using 0x%" PRIx64
                    " until one is",
                    mask, allowed);
}

/* The allowed cores are read again each time, since Android changes them in mid-run. */
static int enter_pool(const cpu_device *dev, bool batch) {
    const core_choice choice = choose_cores(dev, cores_allowed(), batch);
    const int threads = MIN(choice.threads, dev->pool_size);
    const double spin = LONGEST_SPIN_SECONDS * MIN(dev->options->poll, 100) / 100;
    pool_enter(dev->pool, (pool_use){threads, choice.mask, dev->options->cpu_strict, spin});
    return threads;
}

static wyrm_status cpu_open(const wyrm_engine_options *options, device **out, wyrm_error *err) {
    cpu_device *dev = malloc(sizeof *dev);
    if (!dev)
        return FAIL_MEMORY(err);
    *dev =
        (cpu_device){.base = {.backend = &backend_cpu, .shares_host_memory = true, .streams_weights = true},
                     .options = options};
    cores_read(&dev->layout);
    const uint64_t allowed = cores_allowed();
    warn_if_forbidden(options->cpu_mask, allowed);
    warn_if_forbidden(options->cpu_mask_batch, allowed);
    dev->base.threads = choose_cores(dev, allowed, false).threads;
    dev->base.threads_batch = choose_cores(dev, allowed, true).threads;
    /* A process that starts in the background may be given every core later. */
    const uint64_t possible = allowed | dev->layout.present;
    dev->pool_size =
        MAX(MAX(dev->base.threads, dev->base.threads_batch),
            MAX(choose_cores(dev, possible, false).threads, choose_cores(dev, possible, true).threads));

    cpu_kernels kernels;
    kernels_choose(options->kernels, &kernels);
    snprintf(dev->base.name, sizeof dev->base.name, "CPU (%s)", kernels.name);
    snprintf(dev->base.identity, sizeof dev->base.identity, "cpu %x", cpu_features());
    const wyrm_status status = pool_open(dev->pool_size, &dev->pool, err);
    if (status != WYRM_OK) {
        free(dev);
        return status;
    }
    *out = &dev->base;
    return WYRM_OK;
}

static void cpu_close(device *dev) {
    pool_close(((cpu_device *)dev)->pool);
    free(dev);
}

static const char *cpu_variant(const device *dev, int index) {
    (void)dev;
    return kernels_tier_name(index);
}

enum { STREAM_TASKS = 256, STREAM_TASK_BYTES = 1 << 20, STREAM_PASSES = 6 };

typedef struct stream_job {
    cpu_kernels kernels;
    uint8_t *bytes;
    int streams; /* or 0 to fill the bytes */
} stream_job;

static void stream_task(void *context, int task, int thread) {
    (void)thread;
    const stream_job *job = context;
    uint8_t *bytes = job->bytes + (size_t)task * STREAM_TASK_BYTES;
    if (job->streams)
        job->kernels.stream(bytes, STREAM_TASK_BYTES, job->streams);
    else
        memset(bytes, 1, STREAM_TASK_BYTES);
}

/* With the threads that generate, over far more memory than any cache holds. */
static double cpu_bandwidth(device *base) {
    const cpu_device *dev = (cpu_device *)base;
    const size_t size = (size_t)STREAM_TASKS * STREAM_TASK_BYTES;
    stream_job job = {.bytes = region_alloc(size)};
    if (!job.bytes)
        return 0;
    region_prefer_huge(job.bytes, size);
    kernels_choose(NULL, &job.kernels);
    enter_pool(dev, false);
    double best = 0;
    for (int pass = 0; pass <= STREAM_PASSES; pass++, job.streams = pass % 2 ? 1 : MOST_STREAMS) {
        const double start = clock_seconds();
        pool_run(dev->pool, stream_task, &job, STREAM_TASKS);
        const double speed = (double)size / (clock_seconds() - start);
        best = job.streams ? MAX(best, speed) : 0;
    }
    pool_leave(dev->pool);
    region_free(job.bytes, size);
    return best;
}

static void cpu_unload(program *prog) {
    cpu_program *p = (cpu_program *)prog;
    expert_cache_close(p->experts);
    weights_free(&p->weights);
    cache_close(&p->caches);
    region_free(p->region, p->region_bytes);
    arena_free(&p->tables);
    free(p);
}

static bool bind_ops(cpu_program *p) {
    const weights *next = p->weights.all;
    for (int i = 0; i < p->plan->n_ops; i++) {
        const op *o = &p->plan->ops[i];
        p->ops[i] = (cpu_op){.op = o, .weights = next};
        next += op_matrix_count(o);
        p->base.weight_bytes += op_weight_bytes(o);
        if (o->kind != OP_SHORT_CONV && o->kind != OP_DELTA_NET)
            continue;
        const convolution *conv = o->kind == OP_SHORT_CONV ? &o->short_conv.conv : &o->delta_net.conv;
        float *taps = ARENA_NEW(&p->tables, float, conv->channels * conv->n_taps);
        p->ops[i].inputs = ARENA_NEW(&p->tables, float, recurrent_input_floats(o));
        if (!taps || !p->ops[i].inputs)
            return false;
        for (int j = 0; j < conv->channels * conv->n_taps; j++)
            taps[j % conv->n_taps * conv->channels + j / conv->n_taps] = conv->taps[j];
        p->ops[i].taps = taps;
    }
    return true;
}

static size_t carve_region(cpu_program *p, int threads) {
    carver c = {p->region, 0};
    for (int i = 0; i < MAX_BUFFERS; i++) {
        const int rows = plan_buffer_holds_outputs(p->plan, i) ? p->limits.outputs : p->limits.rows;
        p->buffers[i] = carve(&c, (size_t)rows, (size_t)p->plan->strides[i] * sizeof(float));
    }
    p->shared = carve(&c, 1, p->shared_bytes);
    p->own = carve(&c, (size_t)threads, p->own_bytes);
    p->rows = CARVE(&c, step_row, p->limits.rows);
    p->base.scratch_bytes = c.used;
    p->states = carve(&c, (size_t)p->limits.sequences, p->state_floats * sizeof(float));
    p->base.state_bytes = c.used - p->base.scratch_bytes;
    /* These take no memory until a sequence has a draft. */
    p->earlier_states = carve(&c, (size_t)p->limits.sequences, p->state_floats * sizeof(float));
    return c.used;
}

static bool allocate(cpu_program *p, const cpu_device *dev) {
    const plan *pl = p->plan;
    if (!cache_open(&p->caches, pl, p->kernels.panel_rows, &p->tables))
        return false;
    for (const op *o = pl->ops; o < pl->ops + pl->n_ops; o++) {
        carver shared = {0}, own = {0};
        if (runners[o->kind] && runners[o->kind]->measure)
            runners[o->kind]->measure(p, o, &shared, &own);
        p->shared_bytes = MAX(p->shared_bytes, shared.used);
        p->own_bytes = MAX(p->own_bytes, own.used);
    }
    for (int i = 0; i < pl->n_states; i++)
        p->state_floats = MAX(p->state_floats, pl->states[i].offset + pl->states[i].floats);
    p->region_bytes = carve_region(p, dev->pool_size);
    p->region = region_alloc(p->region_bytes);
    carve_region(p, dev->pool_size);
    /* Kernels prefetch past what they use, and each prefetch from an untouched page walks the page table. */
    if (p->region)
        memset(p->own, 0, (size_t)dev->pool_size * p->own_bytes);
    p->ops = ARENA_NEW(&p->tables, cpu_op, pl->n_ops);
    if (dev->options->profile && !(p->base.profile = ARENA_NEW(&p->tables, op_profile, pl->n_ops)))
        return false;
    return p->region && p->ops;
}

static wyrm_status cpu_load(device *base, const plan *pl, const program_limits *limits, const char *kernels,
                            program **prog, wyrm_error *err) {
    const cpu_device *dev = (cpu_device *)base;
    cpu_program *p = malloc(sizeof *p);
    if (!p)
        return FAIL_MEMORY(err);
    *p = (cpu_program){.base.device = base, .plan = pl, .limits = *limits, .pool = dev->pool};
    kernels_choose(kernels, &p->kernels);
    p->usual_streaming = p->kernels.streaming;
    enter_pool(dev, true);
    const bool loaded =
        allocate(p, dev) &&
        weights_load(&p->weights, pl, &p->kernels, !dev->options->no_repack, p->pool, &p->tables) &&
        bind_ops(p);
    pool_leave(dev->pool);
    /* Outside the pool, or the cache's readers would inherit this thread's cores. */
    const bool locked = loaded && dev->options->mlock && weights_lock(&p->weights, pl);
    const wyrm_status status =
        loaded ? expert_cache_open(pl, &p->weights, &p->kernels, locked, &p->experts, err) : FAIL_MEMORY(err);
    if (status != WYRM_OK) {
        cpu_unload(&p->base);
        return status;
    }
    p->base.unfilled_bytes = expert_cache_unfilled_bytes(p->experts);
    *prog = &p->base;
    return WYRM_OK;
}

static wyrm_status cpu_reserve(program *prog, page_pool pool, int n_pages, wyrm_error *err) {
    cpu_program *p = (cpu_program *)prog;
    return cache_reserve(&p->caches, pool, n_pages, &prog->state_bytes) ? WYRM_OK : FAIL_MEMORY(err);
}

static wyrm_status cpu_submit(program *prog, const step *s, wyrm_error *err) {
    (void)err;
    cpu_program *p = (cpu_program *)prog;
    const streaming wish = prog->device->streaming;
    p->kernels.streaming = wish.streams ? wish : p->usual_streaming;
    p->step = s;
    if (s->revocable)
        memcpy(p->revocable_rows, s->rows, (size_t)s->n_rows * sizeof *s->rows);
    return WYRM_OK;
}

static void keep_rows(cpu_program *p) {
    p->n_rows = p->step->n_outputs;
    for (int i = 0; i < p->n_rows; i++)
        p->rows[i] = p->step->rows[p->step->outputs[i]];
}

static void run_op(cpu_program *p, const cpu_op *o) {
    if (o->op->kind != OP_KEEP_OUTPUTS) {
        runners[o->op->kind]->run(p, o);
        return;
    }
    keep_rows(p);
    const operand stream = {BUFFER_STREAM, 0, p->plan->strides[BUFFER_STREAM]};
    for (int i = 0; i < p->n_rows; i++)
        memmove(operand_row(p, stream, i), operand_row(p, stream, p->step->outputs[i]),
                (size_t)stream.width * sizeof(float));
}

static wyrm_status cpu_wait(program *prog, step_result *result, wyrm_error *err) {
    cpu_program *p = (cpu_program *)prog;
    const plan *pl = p->plan;
    if (pl->starts_at_outputs) {
        keep_rows(p);
    } else {
        p->n_rows = p->step->n_rows;
        memcpy(p->rows, p->step->rows, (size_t)p->n_rows * sizeof *p->rows);
    }
    p->threads = enter_pool((cpu_device *)prog->device, p->n_rows > MOST_GENERATING_ROWS);
    if (p->n_rows > 0 && p->step->first_op == 0)
        memcpy(p->buffers[BUFFER_STREAM], p->step->stream,
               (size_t)p->n_rows * (size_t)pl->strides[BUFFER_STREAM] * sizeof(float));
    const int end = step_end_op(p->step, pl);
    for (int i = p->step->first_op; i < end && p->n_rows > 0 && p->failure.status == WYRM_OK; i++) {
        const double start = prog->profile ? clock_seconds() : 0;
        const uint64_t launches = prog->launches;
        run_op(p, &p->ops[i]);
        if (prog->profile) {
            prog->profile[i].seconds += clock_seconds() - start;
            prog->profile[i].launches += prog->launches - launches;
        }
    }
    pool_leave(p->pool);
    if (p->failure.status != WYRM_OK)
        return FAIL(err, p->failure.status, "%s", p->failure.message);
    prog->waits++;
    prog->unfilled_bytes = expert_cache_unfilled_bytes(p->experts);
    *result =
        (step_result){operand_row(p, pl->result, 0), NULL, pl->result.width, pl->strides[pl->result.buffer]};
    return WYRM_OK;
}

static wyrm_status cpu_read_page(program *prog, page_pool pool, int page, void *portable, wyrm_error *err) {
    (void)err;
    cache_copy_page(&((cpu_program *)prog)->caches, pool, page, portable, false);
    return WYRM_OK;
}

static wyrm_status cpu_write_page(program *prog, page_pool pool, int page, const void *portable,
                                  wyrm_error *err) {
    (void)err;
    cache_copy_page(&((cpu_program *)prog)->caches, pool, page, (void *)portable, true);
    return WYRM_OK;
}

static wyrm_status cpu_read_state(program *prog, int sequence, float *portable, wyrm_error *err) {
    (void)err;
    const cpu_program *p = (cpu_program *)prog;
    plan_copy_state(p->plan, portable, p->states + (size_t)sequence * p->state_floats);
    return WYRM_OK;
}

static wyrm_status cpu_write_state(program *prog, int sequence, const float *portable, wyrm_error *err) {
    (void)err;
    const cpu_program *p = (cpu_program *)prog;
    plan_copy_state(p->plan, p->states + (size_t)sequence * p->state_floats, portable);
    return WYRM_OK;
}

static wyrm_status cpu_take_back(program *prog, int first_row, int n_rows, wyrm_error *err) {
    (void)err;
    cpu_program *p = (cpu_program *)prog;
    p->threads = enter_pool((cpu_device *)prog->device, false);
    recurrent_take_back(p, first_row, n_rows);
    pool_leave(p->pool);
    return WYRM_OK;
}

const backend backend_cpu = {
    .name = "cpu",
    .driver = &cpu_driver,
    .features = DENSE_FEATURES | EXPERT_FEATURES | NEEDS_OP(OP_GATE) | NEEDS_CENTRED_NORM |
                NEEDS_OP(OP_ROTATE) | NEEDS_LOW_BITS | ENCODER_FEATURES,
    .cuts_steps = true,
    .open = cpu_open,
    .close = cpu_close,
    .variant = cpu_variant,
    .bandwidth = cpu_bandwidth,
    .load = cpu_load,
    .unload = cpu_unload,
    .reserve = cpu_reserve,
    .submit = cpu_submit,
    .wait = cpu_wait,
    .read_page = cpu_read_page,
    .write_page = cpu_write_page,
    .read_state = cpu_read_state,
    .write_state = cpu_write_state,
    .take_back = cpu_take_back,
};
