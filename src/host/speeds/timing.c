#include "host/speeds/timing.h"

#include "base/finite.h"
#include "base/util.h"
#include "host/devices.h"

#include <math.h>

/* An accelerator's tiles are up to 64 rows wide, so fewer would say nothing about the cost of a row. */
enum { FEW_HOST_ROWS = 16, FEW_DEVICE_ROWS = 64, SHORTLIST = 40, PAGES_READ = 8, MOST_REPEATS = 16 };
#define BYTES_PER_REPEAT (6 * MIB)

static wyrm_status run_step(const timed_step *ts, const step *input, double *seconds, wyrm_error *err) {
    const device *dev = ts->on->device;
    step_result result;
    const double start = clock_seconds();
    TRY(dev->backend->submit(ts->program, input, err));
    TRY(dev->backend->wait(ts->program, &result, err));
    *seconds = MAX(clock_seconds() - start, 1e-9);
    if (ts->reply && !floats_are_finite(result.values, (size_t)result.width))
        return FAIL(err, WYRM_ERR_DEVICE, "the logits from %s are not finite; run 'wyrm verify'", dev->name);
    return WYRM_OK;
}

double time_step(const timed_step *ts) {
    static const int32_t first_row = 0;
    timed_device *c = ts->on;
    sample *sm = c->sample;
    if (has_failed(c))
        return 0;
    for (int i = 0; i < ts->rows; i++)
        sm->rows[i] = (step_row){0, ts->depth + i};
    /* Each step has other tokens, or a model with experts would find the same ones in the cache. */
    const size_t shift = (size_t)(c->steps++ % SAMPLE_SPARE_ROWS);
    const bool lists = ts->program != c->idle && sm->plan.result.width > SHORTLIST;
    const step input = {.rows = sm->rows,
                        .n_rows = ts->rows,
                        .outputs = &first_row,
                        .n_outputs = ts->reply,
                        .stream = sm->stream + shift * (size_t)sm->layout.stream_stride,
                        .pages = {sm->page_table, sm->page_table},
                        .shortlist = lists ? SHORTLIST : 0};
    const wyrm_engine_options own = c->options;
    c->options.threads = ts->setting.threads ? ts->setting.threads : own.threads;
    c->options.threads_batch = ts->setting.threads_batch ? ts->setting.threads_batch : own.threads_batch;
    c->options.cpu_mask = ts->setting.mask ? ts->setting.mask : own.cpu_mask;
    c->options.cpu_mask_batch = ts->setting.mask_batch ? ts->setting.mask_batch : own.cpu_mask_batch;
    c->device->streaming = ts->setting.streaming;
    double seconds = 0;
    wyrm_error why;
    if (run_step(ts, &input, &seconds, &why) != WYRM_OK)
        c->failure = why;
    c->options = own;
    return seconds;
}

/* Pages that were never written would all be one page of zeros, and so stay in the cache. */
static wyrm_status fill_pages(const timed_device *c, program *prog, device_speed *speed, wyrm_error *err) {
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

static wyrm_status load_plan(timed_device *c, const plan *p, const char *variant, program **loaded,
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

static void unload(const timed_device *c, program **prog) {
    if (*prog)
        c->device->backend->unload(*prog);
    *prog = NULL;
}

wyrm_status timed_device_load(timed_device *c, const char *variant, program **loaded, wyrm_error *err) {
    double seconds;
    TRY(load_plan(c, &c->sample->plan, variant, loaded, &seconds, err));
    const wyrm_status status = fill_pages(c, *loaded, NULL, err);
    if (status != WYRM_OK)
        unload(c, loaded);
    return status;
}

/* A first opening has the device checked, which later starts are spared, so the second is timed. */
static wyrm_status open_device(timed_device *c, int most_threads, double *seconds, wyrm_error *err) {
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
static wyrm_status load_sample(timed_device *c, double *seconds, wyrm_error *err) {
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
static void choose_rows(timed_device *c, double step_seconds) {
    const int most = c->sample->limits.rows;
    timed_step ts = {c, c->idle, .rows = 1, .reply = true};
    time_step(&ts);
    ts.program = c->program;
    time_step(&ts);
    const double one_row = time_step(&ts);
    int few = MAX(1, MIN(backend_offloads(c->speed.backend) ? FEW_DEVICE_ROWS : FEW_HOST_ROWS, most / 2));
    while (few > 1 && one_row * few > 64 * step_seconds)
        few /= 2;
    ts = (timed_step){c, c->program, .rows = few};
    double seconds = time_step(&ts);
    if (backend_offloads(c->speed.backend))
        seconds = time_step(&ts);
    int many = 2 * few;
    while (many < most && seconds * 2 * many / few <= step_seconds)
        many *= 2;
    c->row_seconds = seconds / few;
    c->few_rows = few;
    c->many_rows = MIN(many, most);
}

/* The sample is within a mapping limit that the model may pass, so it is timed with its mappings taken away.
 */
static void time_remapping(timed_device *c) {
    enum { TRIES = 3 };
    const double limit = (double)c->device->mapping_limit, own = c->sample->own.bytes;
    const double beyond = c->sample->whole.bytes - MAX(own, limit);
    if (limit == 0 || beyond <= 0)
        return;
    const timed_step ts = {c, c->program, .rows = 1, .reply = true};
    double mapped = INFINITY, unmapped = INFINITY;
    for (int i = 0; i < TRIES && !has_failed(c); i++) {
        const double start = clock_seconds();
        wyrm_error why;
        if (c->device->backend->unmap(c->program, &why) != WYRM_OK)
            c->failure = why;
        time_step(&ts);
        const double middle = clock_seconds();
        mapped = fmin(mapped, time_step(&ts));
        unmapped = MIN(unmapped, middle - start);
    }
    c->remap_seconds = fmax(0, unmapped - mapped) / MIN(own, limit) * beyond;
}

void timed_device_open(timed_device *c, int most_threads, double step_seconds) {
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

void timed_device_close(timed_device *c) {
    if (!c->device)
        return;
    unload(c, &c->program);
    unload(c, &c->idle);
    c->device->backend->close(c->device);
    c->device = NULL;
}

typedef struct turns {
    const timed_step *steps;
    const time_limit *limit;
    double seconds; /* of one */
    int most_repeats;
} turns;

/* The first step of a turn finds the device asleep and its clock low, so it counts only if it is alone. */
static double take_turn(void *user, int index) {
    const turns *t = user;
    const timed_step *ts = &t->steps[index];
    if (t->limit->proceed && !t->limit->proceed(t->limit->user))
        return NAN;
    const double first = time_step(ts);
    double rest = 0;
    int repeats = 0;
    for (; repeats < t->most_repeats && first + rest < t->seconds && !has_failed(ts->on); repeats++)
        rest += time_step(ts);
    return has_failed(ts->on) ? INFINITY : repeats > 0 ? rest / repeats : first;
}

void time_steps(timed_step *steps, int count, const time_limit *p) {
    if (count == 0)
        return;
    /* A model of a few megabytes is not worth many repeats, however much time is allowed. */
    const int repeats = (int)MIN(MOST_REPEATS, 1 + steps->on->sample->whole.bytes / BYTES_PER_REPEAT);
    turns t = {steps, p, p->seconds / (2 * RACE_PLANNED_ROUNDS * count), repeats};
    double seconds[RACE_MOST_CANDIDATES];
    const bool finished = race_run(&(race){count, repeats + 1, p->seconds, take_turn, &t}, seconds);
    for (int i = 0; finished && i < count; i++)
        steps[i].seconds = isfinite(seconds[i]) ? seconds[i] : 0;
}

enum { IDLE_REPLY, IDLE_PROMPT, REPLY_NEAR, REPLY_FAR, PROMPT_FEW, PROMPT_NEAR, PROMPT_FAR, N_KINDS };
_Static_assert(MAX_SPEEDS *N_KINDS <= MAX_TIMED_STEPS, "every device's steps fit in one race");

static void list_steps(timed_device *c, timed_step *steps) {
    const sample *s = c->sample;
    const cpu_setting setting = setting_of(&c->speed);
    steps[IDLE_REPLY] = (timed_step){c, c->idle, 1, 0, true, setting, 0};
    steps[IDLE_PROMPT] = (timed_step){c, c->idle, c->many_rows, 0, false, setting, 0};
    steps[REPLY_NEAR] = (timed_step){c, c->program, 1, s->near, true, setting, 0};
    steps[REPLY_FAR] = (timed_step){c, c->program, 1, s->far, true, setting, 0};
    steps[PROMPT_FEW] = (timed_step){c, c->program, c->few_rows, s->near, false, setting, 0};
    steps[PROMPT_NEAR] = (timed_step){c, c->program, c->many_rows, s->near, false, setting, 0};
    steps[PROMPT_FAR] = (timed_step){c, c->program, c->many_rows, s->far, false, setting, 0};
}

static double scaled(double seconds, double own, double whole) {
    return own > 0 ? seconds * whole / own : 0;
}

/* What is left of a step without its fixed cost and its attention. Noise must not take all of it. */
static double weights_part(double seconds, double others) {
    return MAX(seconds - others, seconds / 8);
}

static void fit_reply(const sample *s, const timed_step *steps, device_speed *speed) {
    const double near = steps[REPLY_NEAR].seconds, idle = MIN(steps[IDLE_REPLY].seconds, near);
    const double slope = MAX(0, steps[REPLY_FAR].seconds - near) / (s->far - s->near);
    speed->reply_depth = scaled(slope, s->own.reply_attention, s->whole.reply_attention);
    speed->reply_token =
        idle + scaled(weights_part(near, idle + slope * s->near), s->own.reply_bytes, s->whole.reply_bytes);
}

static void fit_prompt(const sample *s, const timed_step *steps, device_speed *speed) {
    const int few = steps[PROMPT_FEW].rows, many = steps[PROMPT_NEAR].rows;
    const double near = steps[PROMPT_NEAR].seconds, idle = MIN(steps[IDLE_PROMPT].seconds, near);
    const double slope = MAX(0, steps[PROMPT_FAR].seconds - near) / (s->far - s->near) / many;
    const double at_many = weights_part(near, idle + slope * many * (s->near + many / 2.0));
    const double at_few = weights_part(steps[PROMPT_FEW].seconds, idle + slope * few * (s->near + few / 2.0));
    /* The line goes through the larger step, which is the better guide to a long prompt. */
    const double mean = at_many / many, rise = many > few ? (at_many - at_few) / (many - few) : mean;
    const double row = MIN(mean, MAX(rise, mean / 4));
    speed->prompt_depth = scaled(slope, s->own.prompt_attention, s->whole.prompt_attention);
    speed->prompt_token = s->row_input_seconds + scaled(row, s->own.row_work, s->whole.row_work);
    speed->prompt_step = idle + scaled(MAX(0, at_many - row * many), s->own.row_work, s->whole.row_work);
}

void time_devices(timed_device *devices, int count, const time_limit *p) {
    timed_step steps[MAX_TIMED_STEPS];
    int n_steps = 0;
    for (timed_device *c = devices; c < devices + count; c++)
        if (!has_failed(c)) {
            list_steps(c, steps + n_steps);
            n_steps += N_KINDS;
        }
    time_steps(steps, n_steps, p);
    for (const timed_step *own = steps; own < steps + n_steps; own += N_KINDS) {
        fit_reply(own->on->sample, own, &own->on->speed);
        fit_prompt(own->on->sample, own, &own->on->speed);
        own->on->speed.reply_token += own->on->remap_seconds;
        own->on->speed.prompt_step += own->on->remap_seconds;
    }
}
