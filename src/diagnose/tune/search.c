/* Finds a device's best settings, one kind at a time. The usual choice stands unless it is clearly beaten. */
#include "diagnose/tune/tuning.h"

#include "backend/check/check.h"
#include "base/util.h"
#include "host/devices.h"
#include "platform/cores.h"

#include <inttypes.h>
#include <stdio.h>

enum { PROMPT_NEAR, PROMPT_FAR, REPLY_NEAR, REPLY_FAR, N_KINDS, MAX_ENTRIES = MAX_LAPS / N_KINDS };
enum { HOST_ROWS = 32, LEAST_BATCH = 64, PROMPT_TOKENS_PER_REPLY_TOKEN = 4 };

typedef struct entry {
    program *program;
    const char *variant;
    cpu_setting setting;
    int rows;
    double seconds[N_KINDS]; /* for a token, on the sample */
} entry;

/* The usual choice comes first, and the least promising last. */
typedef struct field {
    tuning *tuning;
    contender *contender;
    json_t **tried;
    const char *subject;
    int first_kind, end_kind; /* of the steps that are timed; an end of 0 for all */
    entry entries[MAX_ENTRIES];
    int count;
} field;

static entry usual_entry(const contender *c) {
    const int rows = backend_offloads(c->speed.backend) ? c->many_rows : MIN(c->many_rows, HOST_ROWS);
    return (entry){c->program, c->speed.variant, setting_of(&c->speed), .rows = rows};
}

/* It leaves time for the races that follow, and for loading and timing the devices at the end. */
static double race_seconds(const tuning *t) {
    return MIN(t->seconds / 10, (tuning_seconds_left(t) - 1.5 * FINAL_SHARE * t->seconds) / 3);
}

static lap lap_of(const field *f, const entry *e, int kind) {
    const sample *s = f->contender->sample;
    const int depth = kind == PROMPT_FAR || kind == REPLY_FAR ? s->far : s->near;
    if (kind >= REPLY_NEAR)
        return (lap){f->contender, e->program, 1, depth, true, e->setting, 0};
    /* Steps of every size get the same mean depth. */
    return (lap){f->contender, e->program, e->rows, depth + (f->entries[0].rows - e->rows) / 2,
                 false,        e->setting, 0};
}

static void describe(const field *f, const entry *e) {
    static const char *const names[N_KINDS] = {"prompt_near", "prompt_far", "reply_near", "reply_far"};
    const cpu_setting *s = &e->setting;
    json_t *item =
        json_pack("{s:s, s:o, s:i, s:i, s:o, s:i, s:i, s:i}", "subject", f->subject, "variant",
                  json_masked(e->variant), "threads", s->threads, "threads_batch", s->threads_batch,
                  "cpu_mask", json_sprintf("%" PRIx64, s->mask), "prefetch_bytes",
                  s->streaming.prefetch_bytes, "streams", s->streaming.streams, "rows", e->rows);
    for (int kind = f->first_kind; kind < f->end_kind; kind++)
        json_put(&item, names[kind], json_finite(e->seconds[kind]));
    json_push(f->tried, item);
}

/* Each entry's first steps warm it up, and show how many entries there is time for. Returns whether there are
 * results to choose from. */
static bool run_field(field *f) {
    tuning *t = f->tuning;
    const double seconds = race_seconds(t), start = clock_seconds();
    f->end_kind = f->end_kind ? f->end_kind : N_KINDS;
    const int n_kinds = f->end_kind - f->first_kind;
    /* A round takes each step twice, and two entries are the fewest worth racing. */
    if (f->count < 2 || 6 * f->contender->row_seconds * (f->entries[0].rows + f->entries[1].rows) > seconds ||
        !tuning_begin(t, "%s %s", f->contender->speed.backend->driver->title, f->subject))
        return false;
    lap laps[MAX_LAPS];
    int n_laps = 0, admitted = 0;
    for (; admitted < f->count && (admitted < 2 || 3.5 * (clock_seconds() - start) < seconds); admitted++)
        for (int kind = 0; kind < n_kinds && tuning_proceed(t); kind++, n_laps++) {
            laps[n_laps] = lap_of(f, &f->entries[admitted], f->first_kind + kind);
            lap_step(&laps[n_laps]);
        }
    f->count = admitted;
    race_laps(laps, n_laps, &(pace){seconds - (clock_seconds() - start), tuning_proceed, t});
    if (t->stopped || contender_failed(f->contender))
        return false;
    for (int i = 0; i < n_laps; i++)
        f->entries[i / n_kinds].seconds[f->first_kind + i % n_kinds] = laps[i].seconds / laps[i].rows;
    for (int i = 0; i < f->count; i++)
        describe(f, &f->entries[i]);
    return true;
}

typedef double entry_cost(const entry *e);

static double prompt_cost(const entry *e) {
    return e->seconds[PROMPT_NEAR] + e->seconds[PROMPT_FAR];
}

static double reply_cost(const entry *e) {
    return e->seconds[REPLY_NEAR] + e->seconds[REPLY_FAR];
}

static double request_cost(const entry *e) {
    return PROMPT_TOKENS_PER_REPLY_TOKEN * prompt_cost(e) + reply_cost(e);
}

static const entry *cheapest(const field *f, entry_cost *cost) {
    const entry *best = f->entries;
    for (const entry *e = f->entries; e < f->entries + f->count; e++)
        best = cost(e) < cost(best) ? e : best;
    return best;
}

static const entry *winner(const field *f, entry_cost *cost) {
    const entry *best = cheapest(f, cost);
    return cost(best) < CLEAR_WIN * cost(f->entries) ? best : f->entries;
}

static void enter_variant(field *f, const char *variant) {
    contender *c = f->contender;
    entry e = usual_entry(c);
    wyrm_error why;
    if (check_device(c->device, &(check_options){.filter = TUNING_CHECKS, .variant = variant}, &why) !=
            WYRM_OK ||
        contender_load(c, variant, &e.program, &why) != WYRM_OK) {
        json_push(f->tried, json_pack("{s:s, s:s, s:o}", "subject", f->subject, "variant", variant, "error",
                                      json_masked(why.message)));
        return;
    }
    e.variant = variant;
    f->entries[f->count++] = e;
}

/* Back ends list their most advanced variant last. */
static void search_variants(field f) {
    contender *c = f.contender;
    const backend *b = c->speed.backend;
    int index = 0;
    while (b->variant(c->device, index))
        index++;
    const double deadline = clock_seconds() + race_seconds(f.tuning) / 2;
    if (index < 2 || contender_failed(c))
        return;
    f.entries[f.count++] = usual_entry(c);
    while (index-- > 0 && f.count < MAX_ENTRIES)
        if (clock_seconds() < deadline && race_has_room(c->sample, 1) &&
            tuning_begin(f.tuning, "checking %s", b->variant(c->device, index)))
            enter_variant(&f, b->variant(c->device, index));
    const int loaded = f.count;
    const entry *best = run_field(&f) ? winner(&f, request_cost) : f.entries;
    if (best != f.entries)
        snprintf(c->speed.variant, sizeof c->speed.variant, "%s", best->variant);
    c->program = best->program;
    for (const entry *e = f.entries; e < f.entries + loaded; e++)
        if (e != best)
            b->unload(e->program);
}

static void enter_setting(field *f, cpu_setting setting) {
    for (const entry *e = f->entries; e < f->entries + f->count; e++)
        if (e->setting.threads == setting.threads && e->setting.mask == setting.mask)
            return;
    if (setting.threads < 1 || f->count == MAX_ENTRIES)
        return;
    f->entries[f->count] = usual_entry(f->contender);
    f->entries[f->count++].setting = setting;
}

/* Fewer threads run cooler, and leave cores for the rest of the phone. */
static int fewest_threads(const field *f, entry_cost *cost) {
    const entry *best = cheapest(f, cost);
    int threads = best->setting.threads;
    for (const entry *e = f->entries; e < f->entries + f->count; e++)
        if (CLEAR_WIN * cost(e) <= cost(best))
            threads = MIN(threads, e->setting.threads);
    return threads;
}

static void search_threads(field f, const core_layout *chip, uint64_t allowed) {
    const int usual = cores_choose(chip, allowed, 0, 0, false).threads, all = __builtin_popcountll(allowed);
    const int stride = DIV_UP(all, 8), usual_batch = cores_choose(chip, allowed, 0, 0, true).threads;
    enter_setting(&f, (cpu_setting){usual, usual, .mask = 0});
    enter_setting(&f, (cpu_setting){usual_batch, usual_batch, .mask = 0});
    for (int away = stride; away < all; away += stride) {
        const int fewer = usual - away, more = MIN(usual + away, all);
        enter_setting(&f, (cpu_setting){fewer, fewer, .mask = 0});
        enter_setting(&f, (cpu_setting){more, more, .mask = 0});
    }
    if (!run_field(&f))
        return;
    f.contender->speed.threads = fewest_threads(&f, reply_cost);
    f.contender->speed.threads_batch = fewest_threads(&f, prompt_cost);
}

/* A core's further hardware threads come after every core. */
static int64_t core_rank(const core_layout *chip, int index) {
    const core *c = &chip->cores[index];
    return chip->siblings >> index & 1 ? -1 : (int64_t)c->capacity * INT32_MAX + c->max_khz;
}

/* With `ties`, any others that are as fast as the last of them too. */
static uint64_t fastest_cores(const core_layout *chip, uint64_t allowed, int count, bool ties) {
    uint64_t mask = 0;
    for (int i = 0; i < MAX_CORES; i++) {
        int ahead = 0;
        for (int j = 0; j < MAX_CORES; j++) {
            const int64_t lead = core_rank(chip, j) - core_rank(chip, i);
            ahead += (allowed >> j & 1) && (lead > 0 || (lead == 0 && !ties && j > i));
        }
        mask |= (uint64_t)(ahead < count) << i;
    }
    return mask & allowed;
}

/* Just enough of the fastest cores; or none of the very fastest, which make the most heat. */
static void search_masks(field f, const core_layout *chip, uint64_t allowed) {
    device_speed *speed = &f.contender->speed;
    const uint64_t prime = fastest_cores(chip, allowed, 1, true);
    if (prime == allowed || !speed->threads)
        return;
    const int threads = speed->threads, threads_batch = speed->threads_batch;
    const uint64_t usual = cores_choose(chip, allowed, 0, threads, false).mask;
    const uint64_t masks[] = {fastest_cores(chip, allowed, MAX(threads, threads_batch), false),
                              fastest_cores(chip, allowed, MIN(threads, threads_batch), false),
                              usual & ~prime & ~chip->siblings, allowed};
    enter_setting(&f, (cpu_setting){threads, threads_batch, .mask = 0});
    for (size_t i = 0; i < COUNT_OF(masks); i++) {
        const int cores = __builtin_popcountll(masks[i]);
        if (masks[i] != usual)
            enter_setting(&f,
                          (cpu_setting){MIN(threads, cores), MIN(threads_batch, cores), .mask = masks[i]});
    }
    if (!run_field(&f))
        return;
    const cpu_setting reply = winner(&f, reply_cost)->setting, prompt = winner(&f, prompt_cost)->setting;
    speed->threads = reply.threads;
    speed->threads_batch = prompt.threads_batch;
    speed->cpu_mask = reply.mask;
    /* Prompts follow the reply's mask unless they have their own, so even their usual cores must be named. */
    const uint64_t reading = cores_choose(chip, allowed, prompt.mask, prompt.threads_batch, true).mask;
    speed->cpu_mask_batch = prompt.mask == reply.mask ? 0 : reading;
}

/* Cores and memories differ eightfold in the best distance. The likeliest come first. */
static void search_streaming(field f) {
    static const streaming candidates[] = {{0, 0},    {1024, 1}, {4096, 1}, {1024, 2}, {1024, 4}, {512, 1},
                                           {8192, 1}, {2048, 2}, {2048, 4}, {256, 1},  {256, 4}};
    _Static_assert(COUNT_OF(candidates) <= MAX_ENTRIES, "they fit in one race");
    for (; f.count < (int)COUNT_OF(candidates); f.count++) {
        f.entries[f.count] = usual_entry(f.contender);
        f.entries[f.count].rows = 1;
        f.entries[f.count].setting.streaming = candidates[f.count];
    }
    f.first_kind = REPLY_NEAR;
    f.end_kind = REPLY_FAR;
    if (run_field(&f))
        f.contender->speed.streaming = winner(&f, reply_cost)->setting.streaming;
}

static void search_batches(field f) {
    contender *c = f.contender;
    const int most = c->sample->limits.rows;
    const int usual = device_step_rows(c->device, c->sample->whole.row_work, most);
    for (int rows = usual; rows >= LEAST_BATCH; rows = rows / 2 / PAGE_TOKENS * PAGE_TOKENS) {
        f.entries[f.count] = usual_entry(c);
        f.entries[f.count++].rows = rows;
    }
    f.end_kind = REPLY_NEAR;
    const int best = run_field(&f) ? winner(&f, prompt_cost)->rows : usual;
    c->speed.batch = best < most ? best : 0;
}

json_t *search_settings(tuning *t, contender *c) {
    json_t *tried = json_array();
    const wyrm_engine_options *given = &t->engine;
    core_layout chip;
    cores_read(&chip);
    const uint64_t allowed = cores_allowed();
    if (c->speed.backend->driver->threaded && !names_cores(given)) {
        search_threads((field){t, c, &tried, .subject = "threads"}, &chip, allowed);
        search_masks((field){t, c, &tried, .subject = "cores"}, &chip, allowed);
    }
    if (!given->kernels && !tunes_each_shape(c->speed.backend))
        search_variants((field){t, c, &tried, .subject = "variants"});
    if (!given->kernels && c->device->streams_weights && !c->speed.mapped)
        search_streaming((field){t, c, &tried, .subject = "streaming"});
    if (!given->fixed_batch)
        search_batches((field){t, c, &tried, .subject = "micro-batches"});
    return tried;
}
