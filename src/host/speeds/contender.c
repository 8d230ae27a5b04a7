#include "host/speeds/contender.h"

#include "base/finite.h"
#include "base/util.h"
#include "host/devices.h"

#include <math.h>

/* An accelerator's tiles are up to 64 rows wide, so fewer would say nothing about the cost of a row. */
enum { FEW_HOST_ROWS = 16, FEW_DEVICE_ROWS = 64, SHORTLIST = 40, PAGES_READ = 8 };

static wyrm_status run_step(const lap *l, const step *s, double *seconds, wyrm_error *err) {
    const device *dev = l->contender->device;
    step_result result;
    const double start = clock_seconds();
    TRY(dev->backend->submit(l->program, s, err));
    TRY(dev->backend->wait(l->program, &result, err));
    *seconds = MAX(clock_seconds() - start, 1e-9);
    if (l->reply && !floats_are_finite(result.values, (size_t)result.width))
        return FAIL(err, WYRM_ERR_DEVICE, "the logits from %s are not finite; run 'wyrm verify'", dev->name);
    return WYRM_OK;
}

double lap_step(const lap *l) {
    static const int32_t first_row = 0;
    contender *c = l->contender;
    sample *sm = c->sample;
    if (contender_failed(c))
        return 0;
    for (int i = 0; i < l->rows; i++)
        sm->rows[i] = (step_row){0, l->depth + i};
    /* Each step has other tokens, or a model with experts would find the same ones in the cache. */
    const size_t shift = (size_t)(c->steps++ % SAMPLE_SPARE_ROWS);
    const bool lists = l->program != c->idle && sm->plan.result.width > SHORTLIST;
    const step s = {.rows = sm->rows,
                    .n_rows = l->rows,
                    .outputs = &first_row,
                    .n_outputs = l->reply,
                    .stream = sm->stream + shift * (size_t)sm->layout.stream_stride,
                    .pages = {sm->page_table, sm->page_table},
                    .shortlist = lists ? SHORTLIST : 0};
    const wyrm_engine_options own = c->options;
    c->options.threads = l->setting.threads ? l->setting.threads : own.threads;
    c->options.threads_batch = l->setting.threads_batch ? l->setting.threads_batch : own.threads_batch;
    c->options.cpu_mask = l->setting.mask ? l->setting.mask : own.cpu_mask;
    c->options.cpu_mask_batch = l->setting.mask_batch ? l->setting.mask_batch : own.cpu_mask_batch;
    c->device->streaming = l->setting.streaming;
    double seconds = 0;
    wyrm_error why;
    if (run_step(l, &s, &seconds, &why) != WYRM_OK)
        c->failure = why;
    c->options = own;
    return seconds;
}

/* Pages that were never written would all be one page of zeros, and so stay in the cache. */
static wyrm_status fill_pages(const contender *c, program *prog, device_speed *speed, wyrm_error *err) {
    const sample *s = c->sample;
    const backend *b = c->device->backend;
    const int n_pages = s->limits.pages_per_sequence, n_read = MIN(n_pages, PAGES_READ);
    double writing = 0, reading = 0, page_bytes = 0;
    for (page_pool pool = 0; pool < N_POOLS; pool++) {
        if (s->layout.page_bytes[pool] == 0)
            continue;
        page_bytes += (double)s->layout.page_bytes[pool];
        TRY(b->reserve(prog, pool, n_pages, err));
        const double start = clock_seconds();
        for (int page = 0; page < n_pages; page++)
            TRY(b->write_page(prog, pool, page, s->page, err));
        const double written = clock_seconds();
        for (int page = 0; page < n_read; page++)
            TRY(b->read_page(prog, pool, page, s->page + s->page_bytes, err));
        writing += written - start;
        reading += clock_seconds() - written;
    }
    if (speed && page_bytes > 0) {
        speed->write_byte = writing / n_pages / page_bytes;
        speed->read_byte = reading / n_read / page_bytes;
    }
    return WYRM_OK;
}

static wyrm_status load_plan(contender *c, const plan *p, const char *variant, program **loaded,
                             double *seconds, wyrm_error *err) {
    TRY(backend_check_plan(c->device->backend, p, err));
    program *prog;
    const double start = clock_seconds();
    TRY(c->device->backend->load(c->device, p, &c->sample->limits, *variant ? variant : c->options.kernels,
                                 &prog, err));
    *seconds = clock_seconds() - start;
    *loaded = prog;
    return WYRM_OK;
}

static void unload(const contender *c, program **prog) {
    if (*prog)
        c->device->backend->unload(*prog);
    *prog = NULL;
}

wyrm_status contender_load(contender *c, const char *variant, program **loaded, wyrm_error *err) {
    double seconds;
    TRY(load_plan(c, &c->sample->plan, variant, loaded, &seconds, err));
    const wyrm_status status = fill_pages(c, *loaded, NULL, err);
    if (status != WYRM_OK)
        unload(c, loaded);
    return status;
}

/* A first opening has the device checked, which later starts are spared, so the second is timed. */
static wyrm_status open_device(contender *c, int most_threads, double *seconds, wyrm_error *err) {
    const backend *b = c->speed.backend;
    c->options.no_repack = c->speed.mapped;
    c->options.mlock = c->options.profile = false;
    device *dev;
    TRY(device_open(b, &c->options, &dev, err));
    b->close(dev);
    const wyrm_engine_options own = c->options;
    if (most_threads)
        c->options.threads_batch = most_threads;
    const double start = clock_seconds();
    const wyrm_status status = b->open(&c->options, &dev, err);
    *seconds = clock_seconds() - start;
    c->options = own;
    c->device = status == WYRM_OK ? dev : NULL;
    return status;
}

/* Likewise a first load reads the file from storage, and builds and checks kernels. */
static wyrm_status load_sample(contender *c, double *seconds, wyrm_error *err) {
    const sample *s = c->sample;
    double idle, loaded;
    for (int attempt = 0; attempt < 2; attempt++) {
        unload(c, &c->program);
        unload(c, &c->idle);
        TRY(load_plan(c, &s->plan, c->speed.variant, &c->program, &loaded, err));
        TRY(load_plan(c, &s->idle, c->speed.variant, &c->idle, &idle, err));
    }
    const double scale = c->speed.mapped ? 1 : s->whole.bytes / s->own.bytes;
    *seconds = idle + MAX(0, loaded - idle) * scale;
    return fill_pages(c, c->program, &c->speed, err);
}

/* These steps also pay for whatever is done only once, and give recurrent layers a state. */
static void choose_rows(contender *c, double step_seconds) {
    const int most = c->sample->limits.rows;
    lap l = {c, c->idle, .rows = 1, .reply = true};
    lap_step(&l);
    l.program = c->program;
    lap_step(&l);
    const double one_row = lap_step(&l);
    int few = MAX(1, MIN(backend_offloads(c->speed.backend) ? FEW_DEVICE_ROWS : FEW_HOST_ROWS, most / 2));
    while (few > 1 && one_row * few > 64 * step_seconds)
        few /= 2;
    l = (lap){c, c->program, .rows = few};
    double seconds = lap_step(&l);
    if (backend_offloads(c->speed.backend))
        seconds = lap_step(&l);
    int many = 2 * few;
    while (many < most && seconds * 2 * many / few <= step_seconds)
        many *= 2;
    c->row_seconds = seconds / few;
    c->few_rows = few;
    c->many_rows = MIN(many, most);
}

/* The sample fits in a window that the model may not, so it is timed with its mappings taken away. */
static void time_remapping(contender *c) {
    enum { TRIES = 3 };
    const double window = (double)c->device->window, own = c->sample->own.bytes;
    const double beyond = c->sample->whole.bytes - MAX(own, window);
    if (window == 0 || beyond <= 0)
        return;
    const lap l = {c, c->program, .rows = 1, .reply = true};
    double mapped = INFINITY, unmapped = INFINITY;
    for (int i = 0; i < TRIES && !contender_failed(c); i++) {
        const double start = clock_seconds();
        wyrm_error why;
        if (c->device->backend->unmap(c->program, &why) != WYRM_OK)
            c->failure = why;
        lap_step(&l);
        const double middle = clock_seconds();
        mapped = fmin(mapped, lap_step(&l));
        unmapped = MIN(unmapped, middle - start);
    }
    c->remap_seconds = fmax(0, unmapped - mapped) / MIN(own, window) * beyond;
}

void contender_open(contender *c, int most_threads, double step_seconds) {
    double opening, loading;
    wyrm_error why;
    if (open_device(c, most_threads, &opening, &why) != WYRM_OK ||
        load_sample(c, &loading, &why) != WYRM_OK) {
        c->failure = why;
        return;
    }
    c->speed.load = opening + loading;
    choose_rows(c, step_seconds);
    time_remapping(c);
}

void contender_close(contender *c) {
    if (!c->device)
        return;
    unload(c, &c->program);
    unload(c, &c->idle);
    c->device->backend->close(c->device);
    c->device = NULL;
}
