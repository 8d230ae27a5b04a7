#include "placement/simulated.h"

#include "base/util.h"
#include "host/devices.h"
#include "model/model.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

extern const backend __real_backend_cpu, __wrap_backend_cpu, __wrap_backend_gpu, __wrap_backend_npu;
#define REAL (&__real_backend_cpu)

sim_settings sims[N_SIMS];
static const char *const names[N_SIMS] = {"cpu", "gpu", "npu"};

/* What a plan does for a row: multiply-adds, bytes of weights before and after the rows without outputs are
 * dropped, and values in the caches. */
typedef struct effort {
    double work, body_bytes, tail_bytes, cached;
} effort;

static effort whole = {1, 1, 1, 1};

static effort effort_of(const plan *p) {
    effort e = {.work = plan_row_work(p)};
    bool in_tail = p->starts_at_outputs;
    for (const op *o = p->ops; o < p->ops + p->n_ops; o++) {
        in_tail |= o->kind == OP_KEEP_OUTPUTS;
        *(in_tail ? &e.tail_bytes : &e.body_bytes) += (double)op_weight_bytes(o);
    }
    for (int i = 0; i < p->n_caches; i++)
        e.cached += p->caches[i].kv_heads * p->caches[i].head_size;
    return e;
}

typedef struct sim_device {
    device base;
    sim_settings *sim;
    const wyrm_engine_options *options;
    wyrm_engine_options inner_options;
    device *inner;
} sim_device;

typedef struct sim_program {
    program base;
    program *inner;
    effort effort;
    int n_results;
    operand encoded;
    bool other_variant, lone_sequence, skipped, unmapped;
} sim_program;

static sim_device *device_of(const program *prog) {
    return (sim_device *)prog->device;
}

static program *inner_of(const program *prog) {
    return ((const sim_program *)prog)->inner;
}

static bool reached(const sim_settings *sim, double call) {
    return call > 0 && sim->calls >= call;
}

static wyrm_status call(sim_settings *sim, double seconds, wyrm_error *err) {
    sim->calls++;
    if (sim->calls == sim->die) {
        sigset_t
            none; /* a scheduler's thread blocks interrupts, and would go on until another had taken one */
        sigemptyset(&none);
        pthread_sigmask(SIG_SETMASK, &none, NULL);
        raise((int)sim->signal);
    }
    if (reached(sim, sim->fail))
        return FAIL(err, WYRM_ERR_DEVICE, "simulated fault in call %d", sim->calls);
    seconds *= sim->heat ? MIN(2, 1 + sim->busy / sim->heat) : 1;
    seconds *= sim->warming ? 1 + sim_clock_elapsed() / sim->warming : 1;
    sim->busy += seconds;
    sim_clock_advance(seconds);
    return WYRM_OK;
}

static wyrm_status open_as(int kind, const backend *b, const wyrm_engine_options *options, device **opened,
                           wyrm_error *err) {
    if (!sims[kind].present)
        return FAIL(err, WYRM_ERR_DEVICE, "no %s is simulated", names[kind]);
    TRY(call(&sims[kind], 0, err));
    sim_device *dev = calloc(1, sizeof *dev);
    if (!dev)
        return FAIL_MEMORY(err);
    *dev = (sim_device){.base = {.backend = b, .shares_host_memory = true, .proved = kind == SIM_NPU},
                        .sim = &sims[kind],
                        .options = options,
                        .inner_options = *options};
    snprintf(dev->base.name, sizeof dev->base.name, "simulated %s", names[kind]);
    snprintf(dev->base.identity, sizeof dev->base.identity, "simulated %s", names[kind]);
    dev->base.mapping_limit = (uint64_t)(sims[kind].window * (whole.body_bytes + whole.tail_bytes));
    dev->base.step_work = sims[kind].work;
    dev->base.streams_weights = sims[kind].streams > 0;
    dev->base.threads = kind == SIM_CPU ? MAX(options->threads, 1) : 0;
    dev->base.threads_batch = kind == SIM_CPU ? MAX(options->threads_batch, 1) : 0;
    dev->inner_options.threads = dev->inner_options.threads_batch = 1;
    dev->inner_options.cpu_mask = dev->inner_options.cpu_mask_batch = 0;
    const wyrm_status status = REAL->open(&dev->inner_options, &dev->inner, err);
    if (status == WYRM_OK)
        *opened = &dev->base;
    else
        free(dev);
    return status;
}

static void sim_close(device *dev) {
    REAL->close(((sim_device *)dev)->inner);
    free(dev);
}

static const char *sim_variant(const device *dev, int index) {
    const sim_device *own = (const sim_device *)dev;
    return index == 0 ? REAL->variant(own->inner, 0) : index == 1 && own->sim->variant ? "other" : NULL;
}

static double bytes_share(effort e, bool outputs) {
    return (e.body_bytes + (outputs ? e.tail_bytes : 0)) / (whole.body_bytes + whole.tail_bytes);
}

/* Of which generating reaches 60%. */
static double sim_bandwidth(device *dev) {
    return (whole.body_bytes + whole.tail_bytes) * ((sim_device *)dev)->sim->tg / 0.6;
}

static wyrm_status sim_load(device *base, const plan *p, const program_limits *limits, const char *kernels,
                            program **loaded, wyrm_error *err) {
    const sim_device *dev = (sim_device *)base;
    const bool mapped = dev->sim == &sims[SIM_CPU] && dev->options->no_repack;
    TRY(call(dev->sim, mapped ? 0 : dev->sim->load * bytes_share(effort_of(p), true), err));
    sim_program *prog = calloc(1, sizeof *prog);
    const wyrm_status status =
        prog ? REAL->load(dev->inner, p, limits, kernels, &prog->inner, err) : FAIL_MEMORY(err);
    if (status != WYRM_OK) {
        free(prog);
        return status;
    }
    prog->base = *prog->inner;
    prog->base.device = base;
    prog->effort = effort_of(p);
    prog->encoded = p->encoded;
    prog->other_variant = dev->sim->variant && variant_wish_of(kernels, "other") == VARIANT_FORCED;
    prog->lone_sequence = limits->sequences == 1 && limits->outputs == 1;
    *loaded = &prog->base;
    return WYRM_OK;
}

static void sim_unload(program *prog) {
    REAL->unload(inner_of(prog));
    free(prog);
}

static wyrm_status sim_reserve(program *prog, page_pool pool, int n_pages, wyrm_error *err) {
    TRY(call(device_of(prog)->sim, 0, err));
    return REAL->reserve(inner_of(prog), pool, n_pages, err);
}

static double slowness(const sim_device *dev, int rows) {
    const sim_settings *sim = dev->sim;
    if (sim != &sims[SIM_CPU])
        return 1;
    const int threads = rows > 1 ? dev->options->threads_batch : dev->options->threads;
    const uint64_t own_mask = rows > 1 ? dev->options->cpu_mask_batch : 0;
    const double best_mask = rows > 1 && sim->mask_batch ? sim->mask_batch : sim->mask;
    const bool wrong_cores = best_mask && (double)(own_mask ? own_mask : dev->options->cpu_mask) != best_mask;
    const streaming reads = dev->base.streaming;
    const bool wrong_streams =
        sim->streams && rows == 1 && (reads.streams != sim->streams || reads.prefetch_bytes != 1024);
    return (dev->options->no_repack ? sim->mapped : 1) * (wrong_cores ? 1.2 : 1) * (wrong_streams ? 1.2 : 1) *
           (sim->threads && threads ? 1 + fabs(threads - sim->threads) / 5 : 1);
}

/* Matrices and attention are each bound by memory or by arithmetic, whichever takes longer. */
static double step_seconds(const sim_program *prog, const step *s) {
    const sim_device *dev = device_of(&prog->base);
    const sim_settings *sim = dev->sim;
    double pairs = 0;
    for (int r = 0; r < s->n_rows; r++)
        pairs += s->rows[r].position;
    const double matrices = MAX(bytes_share(prog->effort, s->n_outputs > 0) / sim->tg,
                                s->n_rows * prog->effort.work / whole.work / sim->pp);
    const double attention =
        MAX(s->rows[s->n_rows - 1].position / (sim->tg * sim->tg_half), pairs / (sim->pp * sim->pp_half));
    const double misfit = (prog->other_variant ? sim->variant : 1) *
                          (sim->batch ? 1 + MAX(0, log2(s->n_rows / sim->batch)) / 5 : 1);
    const double remapped = MAX(0, bytes_share(prog->effort, true) - (prog->unmapped ? 0 : sim->window));
    return sim->launch + remapped * sim->remap +
           misfit * (matrices + attention * prog->effort.cached / whole.cached) * slowness(dev, s->n_rows);
}

static wyrm_status sim_unmap(program *prog, wyrm_error *err) {
    ((sim_program *)prog)->unmapped = true;
    return call(device_of(prog)->sim, 0, err);
}

static wyrm_status sim_submit(program *base, const step *s, wyrm_error *err) {
    sim_program *prog = (sim_program *)base;
    sim_settings *sim = device_of(base)->sim;
    TRY(call(sim, step_seconds(prog, s), err));
    prog->unmapped = false;
    sim->steps++;
    sim->rows += s->n_rows;
    prog->n_results = s->n_outputs;
    prog->skipped = sim->hollow && prog->lone_sequence && s->n_outputs == 0;
    return prog->skipped ? WYRM_OK : REAL->submit(prog->inner, s, err);
}

static wyrm_status sim_wait(program *prog, step_result *result, wyrm_error *err) {
    sim_settings *sim = device_of(prog)->sim;
    *result = (step_result){0};
    if (!((sim_program *)prog)->skipped)
        TRY(REAL->wait(inner_of(prog), result, err));
    TRY(call(sim, 0, err));
    prog->launches = inner_of(prog)->launches;
    prog->waits = inner_of(prog)->waits;
    float *values = (float *)result->values;
    const bool wrong = sim->wrong || (sim->bad_variant && ((sim_program *)prog)->other_variant);
    for (int i = 0; ((sim_program *)prog)->n_results && wrong && i < result->width; i++)
        values[i] *= 1.5f;
    if (((sim_program *)prog)->n_results && reached(sim, sim->nan))
        values[result->width / 2] = NAN;
    if (((sim_program *)prog)->encoded.width && reached(sim, sim->nan))
        values[((sim_program *)prog)->encoded.offset] = NAN;
    return WYRM_OK;
}

static wyrm_status call_to_move(const program *prog, wyrm_error *err) {
    sim_settings *sim = device_of(prog)->sim;
    return call(
        sim, sim->move * PAGE_TOKENS / 1000 * ((const sim_program *)prog)->effort.cached / whole.cached, err);
}

static wyrm_status sim_read_page(program *prog, page_pool pool, int page, void *portable, wyrm_error *err) {
    TRY(call_to_move(prog, err));
    TRY(REAL->read_page(inner_of(prog), pool, page, portable, err));
    if (reached(device_of(prog)->sim, device_of(prog)->sim->nan))
        memset(portable, 0xFF, 2);
    return WYRM_OK;
}

static wyrm_status sim_write_page(program *prog, page_pool pool, int page, const void *portable,
                                  wyrm_error *err) {
    TRY(call_to_move(prog, err));
    device_of(prog)->sim->pages_written++;
    return REAL->write_page(inner_of(prog), pool, page, portable, err);
}

static wyrm_status sim_read_state(program *prog, int sequence, float *portable, wyrm_error *err) {
    TRY(call(device_of(prog)->sim, 0, err));
    TRY(REAL->read_state(inner_of(prog), sequence, portable, err));
    if (reached(device_of(prog)->sim, device_of(prog)->sim->nan))
        portable[0] = NAN;
    return WYRM_OK;
}

static wyrm_status sim_write_state(program *prog, int sequence, const float *portable, wyrm_error *err) {
    TRY(call(device_of(prog)->sim, 0, err));
    return REAL->write_state(inner_of(prog), sequence, portable, err);
}

static wyrm_status sim_take_back(program *prog, int first_row, int n_rows, wyrm_error *err) {
    TRY(call(device_of(prog)->sim, 0, err));
    return ((sim_program *)prog)->skipped ? WYRM_OK : REAL->take_back(inner_of(prog), first_row, n_rows, err);
}

static standing look_for(int kind, wyrm_error *why) {
    error_set(why, WYRM_ERR_DEVICE, "no %s is simulated", kind == SIM_GPU ? "GPU" : "NPU");
    return sims[kind].present ? STANDING_GOOD : STANDING_ABSENT;
}

static standing look_for_gpu(wyrm_error *why) {
    return look_for(SIM_GPU, why);
}

static standing look_for_npu(wyrm_error *why) {
    return look_for(SIM_NPU, why);
}

static void fingerprint(strbuf *print) {
    strbuf_puts(print, "simulated\n");
}

static void judge(bool verified) {
    (void)verified;
}

static bool self_test(bool afresh, line_fn *tell, void *user, wyrm_error *why) {
    (void)afresh, (void)tell, (void)user;
    return look_for_npu(why) == STANDING_GOOD;
}

/* The real ones' traits, with nothing to probe. */
static backend_driver drivers[N_SIMS];

static void make_drivers(void) {
    const backend_driver *const real[N_SIMS] = {&cpu_driver, &opencl_driver, &npu_driver};
    for (int i = 0; i < N_SIMS; i++) {
        drivers[i] = *real[i];
        drivers[i].fingerprint = fingerprint;
        drivers[i].probe = NULL;
    }
    drivers[SIM_GPU].look = look_for_gpu;
    drivers[SIM_NPU].look = look_for_npu;
    drivers[SIM_NPU].judge = judge;
    drivers[SIM_NPU].self_test = self_test;
}

#define SIMULATED(kind, id)                                                                           \
    static wyrm_status open_##id(const wyrm_engine_options *options, device **dev, wyrm_error *err) { \
        return open_as(kind, &__wrap_backend_##id, options, dev, err);                                \
    }                                                                                                 \
    const backend __wrap_backend_##id = {.name = #id,                                                 \
                                         .driver = &drivers[kind],                                    \
                                         .features = UINT64_MAX,                                      \
                                         .cuts_steps = true,                                          \
                                         .open = open_##id,                                           \
                                         .close = sim_close,                                          \
                                         .variant = sim_variant,                                      \
                                         .bandwidth = sim_bandwidth,                                  \
                                         .load = sim_load,                                            \
                                         .unload = sim_unload,                                        \
                                         .reserve = sim_reserve,                                      \
                                         .unmap = sim_unmap,                                          \
                                         .submit = sim_submit,                                        \
                                         .wait = sim_wait,                                            \
                                         .read_page = sim_read_page,                                  \
                                         .write_page = sim_write_page,                                \
                                         .read_state = sim_read_state,                                \
                                         .write_state = sim_write_state,                              \
                                         .take_back = sim_take_back}
SIMULATED(SIM_CPU, cpu);
SIMULATED(SIM_GPU, gpu);
SIMULATED(SIM_NPU, npu);

#define WRAPPER(type, name, parameters) \
    type __wrap_##name parameters;      \
    type __wrap_##name parameters

WRAPPER(void, wyrm_prepare_device, (const char *name)) {
    (void)name;
}

uint64_t __real_cores_allowed(void);
WRAPPER(uint64_t, cores_allowed, (void)) {
    return sims[SIM_CPU].cores ? (UINT64_C(1) << (int)sims[SIM_CPU].cores) - 1 : __real_cores_allowed();
}

wyrm_status __real_wyrm_model_open(const char *path, wyrm_model **model, wyrm_error *err);
WRAPPER(wyrm_status, wyrm_model_open, (const char *path, wyrm_model **model, wyrm_error *err)) {
    TRY(__real_wyrm_model_open(path, model, err));
    const tower *d = &(*model)->text;
    const wyrm_engine_options options = wyrm_engine_defaults();
    layout y;
    plan p;
    arena memory = {0};
    if (layout_for_options(&y, d, &options, NULL) == WYRM_OK &&
        plan_build(&y, (plan_range){.end = d->n_layers + 1}, &memory, &p, NULL) == WYRM_OK)
        whole = effort_of(&p);
    arena_free(&memory);
    return WYRM_OK;
}

static void parse_settings(const char *text, sim_settings *sim) {
#define FIELD(name) {#name "=", &sim->name}
    const struct {
        const char *key;
        double *value;
    } fields[] = {FIELD(pp),      FIELD(tg),     FIELD(pp_half), FIELD(tg_half), FIELD(launch),
                  FIELD(move),    FIELD(load),   FIELD(mapped),  FIELD(threads), FIELD(heat),
                  FIELD(fail),    FIELD(nan),    FIELD(die),     FIELD(signal),  FIELD(wrong),
                  FIELD(cores),   FIELD(mask),   FIELD(batch),   FIELD(variant), FIELD(bad_variant),
                  FIELD(warming), FIELD(hollow), FIELD(window),  FIELD(remap),   FIELD(mask_batch),
                  FIELD(streams), FIELD(work)};
    for (; *text; text += *text == ',') {
        size_t i = 0;
        while (i < COUNT_OF(fields) && strncmp(text, fields[i].key, strlen(fields[i].key)) != 0)
            i++;
        if (i == COUNT_OF(fields))
            abort();
        *fields[i].value = strtod(text + strlen(fields[i].key), NULL);
        text += strcspn(text, ",");
    }
}

static void write_report(void) {
    FILE *file = fopen(getenv("WYRM_SIM_REPORT"), "w");
    if (!file)
        return;
    for (int i = 0; i < N_SIMS; i++)
        fprintf(file, "%s\"%s\": {\"calls\": %d, \"steps\": %d, \"rows\": %d, \"pages_written\": %d}, ",
                i ? "" : "{", names[i], sims[i].calls, sims[i].steps, sims[i].rows, sims[i].pages_written);
    fprintf(file, "\"seconds\": %f}\n", sim_clock_elapsed());
    fclose(file);
}

__attribute__((constructor)) static void read_environment(void) {
    make_drivers();
    const char *const texts[N_SIMS] = {getenv("WYRM_SIM_CPU"), getenv("WYRM_SIM_GPU"),
                                       getenv("WYRM_SIM_NPU")};
    for (int i = 0; i < N_SIMS; i++) {
        sims[i] = (sim_settings){.pp = 100,
                                 .tg = 20,
                                 .pp_half = 8192,
                                 .tg_half = 8192,
                                 .mapped = 1.2,
                                 .signal = SIGSEGV,
                                 .present = texts[i] || i == SIM_CPU};
        parse_settings(texts[i] ? texts[i] : "", &sims[i]);
    }
    if (getenv("WYRM_SIM_REPORT"))
        atexit(write_report);
}
