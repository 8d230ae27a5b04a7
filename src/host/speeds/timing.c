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
    static const int32_t all_rows[1 << TIMED_ROW_COUNTS] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                            8, 9, 10, 11, 12, 13, 14, 15};
    timed_device *d = ts->on;
    sample *sm = d->sample;
    if (has_failed(d))
        return 0;
    for (int i = 0; i < ts->rows; i++)
        sm->rows[i] = (step_row){0, .position = ts->depth + i};
    /* Each step has other tokens, or a model with experts would find the same ones in the cache. */
    const size_t shift = (size_t)(d->steps++ % SAMPLE_SPARE_ROWS);
    const bool lists = ts->program != d->idle && sm->plan.result.width > SHORTLIST;
    const step input = {.rows = sm->rows,
                        .n_rows = ts->rows,
                        .outputs = all_rows,
                        .n_outputs = ts->reply ? ts->rows : 0,
                        .stream = sm->stream + shift * (size_t)sm->layout.stream_stride,
                        .pages = {sm->page_table, sm->page_table},
                        .shortlist = lists ? SHORTLIST : 0};
    const wyrm_engine_options own = d->options;
    d->options.threads = ts->setting.threads ? ts->setting.threads : own.threads;
    d->options.threads_batch = ts->setting.threads_batch ? ts->setting.threads_batch : own.threads_batch;
    d->options.cpu_mask = ts->setting.mask ? ts->setting.mask : own.cpu_mask;
    d->options.cpu_mask_batch = ts->setting.mask_batch ? ts->setting.mask_batch : own.cpu_mask_batch;
    d->device->streaming = ts->setting.streaming;
    double seconds = 0;
    wyrm_error why;
    if (run_step(ts, &input, &seconds, &why) != WYRM_OK)
        d->failure = why;
    d->options = own;
    return seconds;
}

/* Pages that were never written would all be one page of zeros, and so stay in the cache. */
static wyrm_status fill_pages(const timed_device *d, program *prog, device_speed *speed, wyrm_error *err) {
    const sample *s = d->sample;
    const backend *b = d->device->backend;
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

static wyrm_status load_plan(timed_device *d, const plan *p, const char *variant, program **loaded,
                             double *seconds, wyrm_error *err) {
    TRY(backend_check_plan(d->device->backend, p, err));
    program *prog;
    const double start = clock_seconds();
    TRY(d->device->backend->load(d->device, p, &d->sample->limits, *variant ? variant : d->options.kernels,
                                 &prog, err));
    *seconds = clock_seconds() - start;
    *loaded = prog;
    return WYRM_OK;
}

static void unload(const timed_device *d, program **prog) {
    if (*prog)
        d->device->backend->unload(*prog);
    *prog = NULL;
}

wyrm_status timed_device_load(timed_device *d, const char *variant, program **loaded, wyrm_error *err) {
    double seconds;
    TRY(load_plan(d, &d->sample->plan, variant, loaded, &seconds, err));
    const wyrm_status status = fill_pages(d, *loaded, NULL, err);
    if (status != WYRM_OK)
        unload(d, loaded);
    return status;
}

/* A first opening has the device checked, which later starts are spared, so the second is timed. */
static wyrm_status open_device(timed_device *d, int most_threads, double *seconds, wyrm_error *err) {
    const backend *b = d->speed.backend;
    d->options.no_repack = d->speed.mapped;
    d->options.mlock = d->options.profile = false;
    device *dev;
    TRY(device_open(b, &d->options, &dev, err));
    b->close(dev);
    const wyrm_engine_options own = d->options;
    if (most_threads)
        d->options.threads_batch = most_threads;
    const double start = clock_seconds();
    const wyrm_status status = b->open(&d->options, &dev, err);
    *seconds = clock_seconds() - start;
    d->options = own;
    d->device = status == WYRM_OK ? dev : NULL;
    return status;
}

/* Likewise a first load reads the file from storage, and builds and checks kernels. */
static wyrm_status load_sample(timed_device *d, double *seconds, wyrm_error *err) {
    const sample *s = d->sample;
    double idle, loaded;
    for (int attempt = 0; attempt < 2; attempt++) {
        unload(d, &d->program);
        unload(d, &d->idle);
        TRY(load_plan(d, &s->plan, d->speed.variant, &d->program, &loaded, err));
        TRY(load_plan(d, &s->idle, d->speed.variant, &d->idle, &idle, err));
    }
    const double scale = d->speed.mapped ? 1 : s->whole.bytes / s->own.bytes;
    *seconds = idle + MAX(0, loaded - idle) * scale;
    return fill_pages(d, d->program, &d->speed, err);
}

/* These steps also pay for whatever is done only once, and give recurrent layers a state. */
static void choose_rows(timed_device *d, double step_seconds) {
    const int most = d->sample->limits.rows;
    timed_step ts = {d, d->idle, .rows = 1, .reply = true};
    time_step(&ts);
    ts.program = d->program;
    time_step(&ts);
    const double one_row = time_step(&ts);
    int few = MAX(1, MIN(backend_offloads(d->speed.backend) ? FEW_DEVICE_ROWS : FEW_HOST_ROWS, most / 2));
    while (few > 1 && one_row * few > 64 * step_seconds)
        few /= 2;
    ts = (timed_step){d, d->program, .rows = few};
    double seconds = time_step(&ts);
    if (backend_offloads(d->speed.backend))
        seconds = time_step(&ts);
    int many = 2 * few;
    while (many < most && seconds * 2 * many / few <= step_seconds)
        many *= 2;
    d->row_seconds = seconds / few;
    d->few_rows = few;
    d->many_rows = MIN(many, most);
}

/* The sample is within a mapping limit that the model may pass, so it is timed with its mappings taken away.
 */
static void time_remapping(timed_device *d) {
    enum { TRIES = 3 };
    const double limit = (double)d->device->mapping_limit, own = d->sample->own.bytes;
    const double beyond = d->sample->whole.bytes - MAX(own, limit);
    if (limit == 0 || beyond <= 0)
        return;
    const timed_step ts = {d, d->program, .rows = 1, .reply = true};
    double mapped = INFINITY, unmapped = INFINITY;
    for (int i = 0; i < TRIES && !has_failed(d); i++) {
        const double start = clock_seconds();
        wyrm_error why;
        if (d->device->backend->unmap(d->program, &why) != WYRM_OK)
            d->failure = why;
        time_step(&ts);
        const double middle = clock_seconds();
        mapped = fmin(mapped, time_step(&ts));
        unmapped = MIN(unmapped, middle - start);
    }
    d->remap_seconds = fmax(0, unmapped - mapped) / MIN(own, limit) * beyond;
}

void timed_device_open(timed_device *d, int most_threads, double step_seconds) {
    double opening, loading;
    wyrm_error why;
    if (open_device(d, most_threads, &opening, &why) != WYRM_OK ||
        load_sample(d, &loading, &why) != WYRM_OK) {
        d->failure = why;
        return;
    }
    d->speed.load = opening + loading;
    choose_rows(d, step_seconds);
    time_remapping(d);
}

void timed_device_close(timed_device *d) {
    if (!d->device)
        return;
    unload(d, &d->program);
    unload(d, &d->idle);
    d->device->backend->close(d->device);
    d->device = NULL;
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

void time_steps(timed_step *steps, int count, const time_limit *limit) {
    if (count == 0)
        return;
    /* A model of a few megabytes is not worth many repeats, however much time is allowed. */
    const int repeats = (int)MIN(MOST_REPEATS, 1 + steps->on->sample->whole.bytes / BYTES_PER_REPEAT);
    turns t = {steps, limit, limit->seconds / (2 * RACE_PLANNED_ROUNDS * count), repeats};
    double seconds[RACE_MOST_CANDIDATES];
    const bool finished = race_run(&(race){count, repeats + 1, limit->seconds, take_turn, &t}, seconds);
    for (int i = 0; finished && i < count; i++)
        steps[i].seconds = isfinite(seconds[i]) ? seconds[i] : 0;
}

enum { IDLE_REPLY, IDLE_PROMPT, REPLY_NEAR, REPLY_FAR, PROMPT_FEW, PROMPT_NEAR, PROMPT_FAR, REPLY_ROWS };
enum { N_KINDS = REPLY_ROWS + TIMED_ROW_COUNTS };
_Static_assert(MAX_SPEEDS *N_KINDS <= MAX_TIMED_STEPS, "every device's steps fit in one race");

static void list_steps(timed_device *d, timed_step *steps) {
    const sample *s = d->sample;
    const cpu_setting setting = setting_of(&d->speed);
    steps[IDLE_REPLY] = (timed_step){d, d->idle, 1, 0, true, setting, 0};
    steps[IDLE_PROMPT] = (timed_step){d, d->idle, d->many_rows, 0, false, setting, 0};
    steps[REPLY_NEAR] = (timed_step){d, d->program, 1, s->near, true, setting, 0};
    steps[REPLY_FAR] = (timed_step){d, d->program, 1, s->far, true, setting, 0};
    steps[PROMPT_FEW] = (timed_step){d, d->program, d->few_rows, s->near, false, setting, 0};
    steps[PROMPT_NEAR] = (timed_step){d, d->program, d->many_rows, s->near, false, setting, 0};
    steps[PROMPT_FAR] = (timed_step){d, d->program, d->many_rows, s->far, false, setting, 0};
    for (int i = 0; i < TIMED_ROW_COUNTS; i++)
        steps[REPLY_ROWS + i] =
            (timed_step){d, d->program, MIN(2 << i, s->limits.outputs), s->near, true, setting, 0};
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
    speed->token_bytes = s->whole.reply_bytes;
    speed->reply_token =
        idle + scaled(weights_part(near, idle + slope * s->near), s->own.reply_bytes, s->whole.reply_bytes);
}

/* More rows are never cheaper. A size that the batch does not allow is taken to save nothing further. */
static void fit_reply_rows(const sample *s, const timed_step *steps, device_speed *speed) {
    const double near = steps[REPLY_NEAR].seconds, one = speed->reply_token + steps->on->remap_seconds;
    double cost = 1;
    for (int i = 0; i < TIMED_ROW_COUNTS; i++) {
        const timed_step *several = &steps[REPLY_ROWS + i];
        const double more = scaled(several->seconds - near, s->own.reply_bytes, s->whole.reply_bytes);
        speed->reply_rows[i] = cost = fmax(cost, (1 + more / one) * (2 << i) / several->rows);
    }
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

void time_devices(timed_device *devices, int count, const time_limit *limit) {
    timed_step steps[MAX_TIMED_STEPS];
    int n_steps = 0;
    for (timed_device *d = devices; d < devices + count; d++)
        if (!has_failed(d)) {
            list_steps(d, steps + n_steps);
            n_steps += N_KINDS;
        }
    time_steps(steps, n_steps, limit);
    for (const timed_step *own = steps; own < steps + n_steps; own += N_KINDS) {
        fit_reply(own->on->sample, own, &own->on->speed);
        fit_reply_rows(own->on->sample, own, &own->on->speed);
        fit_prompt(own->on->sample, own, &own->on->speed);
        own->on->speed.reply_token += own->on->remap_seconds;
        own->on->speed.prompt_step += own->on->remap_seconds;
    }
}
