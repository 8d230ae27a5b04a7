/* Finds a device's best settings, one kind at a time. The usual choice stands unless it is clearly beaten. */
#include "diagnose/tune/tuning.h"

#include "backend/check/check.h"
#include "base/util.h"
#include "host/devices.h"
#include "platform/cores.h"

#include <inttypes.h>
#include <stdio.h>

enum { PROMPT_NEAR, PROMPT_FAR, REPLY_NEAR, REPLY_FAR, N_KINDS, MAX_CANDIDATES = MAX_TIMED_STEPS / N_KINDS };
enum { HOST_ROWS = 32, LEAST_BATCH = 64, PROMPT_TOKENS_PER_REPLY_TOKEN = 4 };

typedef struct candidate {
    program *program;
    const char *variant;
    cpu_setting setting;
    int rows;
    double seconds[N_KINDS]; /* for a token, on the sample */
} candidate;

/* The usual choice comes first, and the least promising last. */
typedef struct search {
    tuning *tuning;
    timed_device *on;
    json_t **tried;
    const char *subject;
    int first_kind, end_kind; /* of the steps that are timed; an end of 0 for all */
    candidate candidates[MAX_CANDIDATES];
    int count;
} search;

static candidate usual_candidate(const timed_device *d) {
    const int rows = backend_offloads(d->speed.backend) ? d->many_rows : MIN(d->many_rows, HOST_ROWS);
    return (candidate){d->program, d->speed.variant, setting_of(&d->speed), .rows = rows};
}

/* It leaves time for the races that follow, and for loading and timing the devices at the end. */
static double race_seconds(const tuning *t) {
    return MIN(t->seconds / 10, (tuning_seconds_left(t) - 1.5 * FINAL_SHARE * t->seconds) / 3);
}

static timed_step step_of(const search *s, const candidate *k, int kind) {
    const sample *sm = s->on->sample;
    const int depth = kind == PROMPT_FAR || kind == REPLY_FAR ? sm->far : sm->near;
    if (kind >= REPLY_NEAR)
        return (timed_step){s->on, k->program, 1, depth, true, k->setting, 0};
    /* Steps of every size get the same mean depth. */
    return (timed_step){s->on, k->program, k->rows, depth + (s->candidates[0].rows - k->rows) / 2,
                        false, k->setting, 0};
}

static void describe(const search *s, const candidate *k) {
    static const char *const names[N_KINDS] = {"prompt_near", "prompt_far", "reply_near", "reply_far"};
    json_t *item = json_pack("{s:s, s:o, s:i, s:i, s:o, s:i, s:i, s:i}", "subject", s->subject, "variant",
                             json_masked(k->variant), "threads", k->setting.threads, "threads_batch",
                             k->setting.threads_batch, "cpu_mask", json_sprintf("%" PRIx64, k->setting.mask),
                             "prefetch_bytes", k->setting.streaming.prefetch_bytes, "streams",
                             k->setting.streaming.streams, "rows", k->rows);
    for (int kind = s->first_kind; kind < s->end_kind; kind++)
        json_put(&item, names[kind], json_finite(k->seconds[kind]));
    json_push(s->tried, item);
}

/* Each candidate's first steps warm it up, and show how many candidates there is time for. Returns whether
 * there are results to choose from. */
static bool time_candidates(search *s) {
    tuning *t = s->tuning;
    const double seconds = race_seconds(t), start = clock_seconds();
    s->end_kind = s->end_kind ? s->end_kind : N_KINDS;
    const int n_kinds = s->end_kind - s->first_kind;
    /* A round takes each step twice, and two candidates are the fewest worth racing. */
    if (s->count < 2 || 6 * s->on->row_seconds * (s->candidates[0].rows + s->candidates[1].rows) > seconds ||
        !tuning_begin(t, "%s %s", s->on->speed.backend->driver->title, s->subject))
        return false;
    timed_step steps[MAX_TIMED_STEPS];
    int n_steps = 0, admitted = 0;
    for (; admitted < s->count && (admitted < 2 || 3.5 * (clock_seconds() - start) < seconds); admitted++)
        for (int kind = 0; kind < n_kinds && tuning_proceed(t); kind++, n_steps++) {
            steps[n_steps] = step_of(s, &s->candidates[admitted], s->first_kind + kind);
            time_step(&steps[n_steps]);
        }
    s->count = admitted;
    time_steps(steps, n_steps, &(time_limit){seconds - (clock_seconds() - start), tuning_proceed, t});
    if (t->stopped || has_failed(s->on))
        return false;
    for (int i = 0; i < n_steps; i++)
        s->candidates[i / n_kinds].seconds[s->first_kind + i % n_kinds] = steps[i].seconds / steps[i].rows;
    for (int i = 0; i < s->count; i++)
        describe(s, &s->candidates[i]);
    return true;
}

typedef double candidate_cost(const candidate *k);

static double prompt_cost(const candidate *k) {
    return k->seconds[PROMPT_NEAR] + k->seconds[PROMPT_FAR];
}

static double reply_cost(const candidate *k) {
    return k->seconds[REPLY_NEAR] + k->seconds[REPLY_FAR];
}

static double request_cost(const candidate *k) {
    return PROMPT_TOKENS_PER_REPLY_TOKEN * prompt_cost(k) + reply_cost(k);
}

static const candidate *cheapest(const search *s, candidate_cost *cost) {
    const candidate *best = s->candidates;
    for (const candidate *k = s->candidates; k < s->candidates + s->count; k++)
        best = cost(k) < cost(best) ? k : best;
    return best;
}

static const candidate *best_candidate(const search *s, candidate_cost *cost) {
    const candidate *best = cheapest(s, cost);
    return cost(best) < CLEAR_WIN * cost(s->candidates) ? best : s->candidates;
}

static void add_variant(search *s, const char *variant) {
    timed_device *d = s->on;
    candidate k = usual_candidate(d);
    wyrm_error why;
    if (check_device(d->device, &(check_options){.filter = TUNING_CHECKS, .variant = variant}, &why) !=
            WYRM_OK ||
        timed_device_load(d, variant, &k.program, &why) != WYRM_OK) {
        json_push(s->tried, json_pack("{s:s, s:s, s:o}", "subject", s->subject, "variant", variant, "error",
                                      json_masked(why.message)));
        return;
    }
    k.variant = variant;
    s->candidates[s->count++] = k;
}

/* Back ends list their most advanced variant last. */
static void search_variants(search s) {
    timed_device *d = s.on;
    const backend *b = d->speed.backend;
    int index = 0;
    while (b->variant(d->device, index))
        index++;
    const double deadline = clock_seconds() + race_seconds(s.tuning) / 2;
    if (index < 2 || has_failed(d))
        return;
    s.candidates[s.count++] = usual_candidate(d);
    while (index-- > 0 && s.count < MAX_CANDIDATES)
        if (clock_seconds() < deadline && sample_fits(d->sample, 1) &&
            tuning_begin(s.tuning, "checking %s", b->variant(d->device, index)))
            add_variant(&s, b->variant(d->device, index));
    const int loaded = s.count;
    const candidate *best = time_candidates(&s) ? best_candidate(&s, request_cost) : s.candidates;
    if (best != s.candidates)
        snprintf(d->speed.variant, sizeof d->speed.variant, "%s", best->variant);
    d->program = best->program;
    for (const candidate *k = s.candidates; k < s.candidates + loaded; k++)
        if (k != best)
            b->unload(k->program);
}

static void add_setting(search *s, cpu_setting setting) {
    for (const candidate *k = s->candidates; k < s->candidates + s->count; k++)
        if (k->setting.threads == setting.threads && k->setting.mask == setting.mask)
            return;
    if (setting.threads < 1 || s->count == MAX_CANDIDATES)
        return;
    s->candidates[s->count] = usual_candidate(s->on);
    s->candidates[s->count++].setting = setting;
}

/* Fewer threads run cooler, and leave cores for the rest of the phone. */
static int fewest_threads(const search *s, candidate_cost *cost) {
    const candidate *best = cheapest(s, cost);
    int threads = best->setting.threads;
    for (const candidate *k = s->candidates; k < s->candidates + s->count; k++)
        if (CLEAR_WIN * cost(k) <= cost(best))
            threads = MIN(threads, k->setting.threads);
    return threads;
}

static void search_threads(search s, const core_layout *chip, uint64_t allowed) {
    const int usual = cores_choose(chip, allowed, 0, 0, false).threads, all = __builtin_popcountll(allowed);
    const int stride = DIV_UP(all, 8), usual_batch = cores_choose(chip, allowed, 0, 0, true).threads;
    add_setting(&s, (cpu_setting){usual, usual, .mask = 0});
    add_setting(&s, (cpu_setting){usual_batch, usual_batch, .mask = 0});
    for (int away = stride; away < all; away += stride) {
        const int fewer = usual - away, more = MIN(usual + away, all);
        add_setting(&s, (cpu_setting){fewer, fewer, .mask = 0});
        add_setting(&s, (cpu_setting){more, more, .mask = 0});
    }
    if (!time_candidates(&s))
        return;
    s.on->speed.threads = fewest_threads(&s, reply_cost);
    s.on->speed.threads_batch = fewest_threads(&s, prompt_cost);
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
static void search_masks(search s, const core_layout *chip, uint64_t allowed) {
    device_speed *speed = &s.on->speed;
    const uint64_t prime = fastest_cores(chip, allowed, 1, true);
    if (prime == allowed || !speed->threads)
        return;
    const int threads = speed->threads, threads_batch = speed->threads_batch;
    const uint64_t usual = cores_choose(chip, allowed, 0, threads, false).mask;
    const uint64_t masks[] = {fastest_cores(chip, allowed, MAX(threads, threads_batch), false),
                              fastest_cores(chip, allowed, MIN(threads, threads_batch), false),
                              usual & ~prime & ~chip->siblings, allowed};
    add_setting(&s, (cpu_setting){threads, threads_batch, .mask = 0});
    for (size_t i = 0; i < COUNT_OF(masks); i++) {
        const int cores = __builtin_popcountll(masks[i]);
        if (masks[i] != usual)
            add_setting(&s, (cpu_setting){MIN(threads, cores), MIN(threads_batch, cores), .mask = masks[i]});
    }
    if (!time_candidates(&s))
        return;
    const cpu_setting reply = best_candidate(&s, reply_cost)->setting,
                      prompt = best_candidate(&s, prompt_cost)->setting;
    speed->threads = reply.threads;
    speed->threads_batch = prompt.threads_batch;
    speed->cpu_mask = reply.mask;
    /* Prompts follow the reply's mask unless they have their own, so even their usual cores must be named. */
    const uint64_t prompt_mask = cores_choose(chip, allowed, prompt.mask, prompt.threads_batch, true).mask;
    speed->cpu_mask_batch = prompt.mask == reply.mask ? 0 : prompt_mask;
}

/* Cores and memories differ eightfold in the best distance. The likeliest come first. */
static void search_streaming(search s) {
    static const streaming choices[] = {{0, 0},    {1024, 1}, {4096, 1}, {1024, 2}, {1024, 4}, {512, 1},
                                        {8192, 1}, {2048, 2}, {2048, 4}, {256, 1},  {256, 4}};
    _Static_assert(COUNT_OF(choices) <= MAX_CANDIDATES, "they fit in one race");
    for (; s.count < (int)COUNT_OF(choices); s.count++) {
        s.candidates[s.count] = usual_candidate(s.on);
        s.candidates[s.count].rows = 1;
        s.candidates[s.count].setting.streaming = choices[s.count];
    }
    s.first_kind = REPLY_NEAR;
    s.end_kind = REPLY_FAR;
    if (time_candidates(&s))
        s.on->speed.streaming = best_candidate(&s, reply_cost)->setting.streaming;
}

static void search_batches(search s) {
    timed_device *d = s.on;
    const int most = d->sample->limits.rows;
    const int usual = device_step_rows(d->device, d->sample->whole.row_work, most);
    for (int rows = usual; rows >= LEAST_BATCH; rows = rows / 2 / PAGE_TOKENS * PAGE_TOKENS) {
        s.candidates[s.count] = usual_candidate(d);
        s.candidates[s.count++].rows = rows;
    }
    s.end_kind = REPLY_NEAR;
    const int best = time_candidates(&s) ? best_candidate(&s, prompt_cost)->rows : usual;
    d->speed.batch = best < most ? best : 0;
}

json_t *search_settings(tuning *t, timed_device *d) {
    json_t *tried = json_array();
    const wyrm_engine_options *given = &t->engine;
    core_layout chip;
    cores_read(&chip);
    const uint64_t allowed = cores_allowed();
    if (d->speed.backend->driver->threaded && !names_cores(given)) {
        search_threads((search){t, d, &tried, .subject = "threads"}, &chip, allowed);
        search_masks((search){t, d, &tried, .subject = "cores"}, &chip, allowed);
    }
    if (!given->kernels && !d->speed.backend->driver->tunes_each_shape)
        search_variants((search){t, d, &tried, .subject = "variants"});
    if (!given->kernels && d->device->streams_weights && !d->speed.mapped)
        search_streaming((search){t, d, &tried, .subject = "streaming"});
    if (!given->fixed_batch)
        search_batches((search){t, d, &tried, .subject = "micro-batches"});
    return tried;
}
