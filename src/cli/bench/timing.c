/* The timed part of `wyrm bench`. Tokens go straight to the engine, so nothing is drafted or cached. */
#include "base/json_values.h"
#include "base/memory.h"
#include "base/util.h"
#include "cli/bench/bench.h"
#include "cli/flags/groups.h"
#include "cli/signals.h"
#include "cli/terminal.h"

#include <math.h>

enum { WARM_UP_TOKENS = 4, MOST_POINTS = 300 };
#define SHORTEST_POINT_SECONDS 0.25

/* Reads `count` tokens from `at`, and chooses the next as generation would. */
static wyrm_status advance(const bench_rig *rig, int at, int count, wyrm_error *err) {
    const wyrm_input input = {.tokens = rig->tokens + at, .count = count, .outputs = 1};
    TRY(wyrm_eval(rig->engine, &input, 1, 1, err));
    wyrm_sample(rig->greedy, wyrm_engine_scores(rig->engine, 0));
    while (wyrm_engine_rest(rig->engine) &&
           !interrupt_pending()) /* a rest belongs to the step that earned it */
        continue;
    return WYRM_OK;
}

/* A sequence's first token is a prompt, so a pair of devices generates from the second. */
static int start_of(const bench_rig *rig, bench_test test) {
    const bool is_pair = strchr(wyrm_engine_describe(rig->engine).options.device, ':');
    return is_pair && test.prompt == 0 ? MAX(test.depth, 1) : test.depth;
}

static wyrm_status prepare_test(const bench_rig *rig, bench_test test, wyrm_error *err) {
    const int depth = test.depth;
    int held;
    TRY(wyrm_sequence_rewind(rig->engine, 0, depth, err));
    wyrm_sequence_tokens(rig->engine, 0, &held);
    /* A checkpoint returns to the device with the step after it, which must not be a timed one. */
    if (held < depth - 1) {
        TRY(advance(rig, held, depth - 1 - held, err));
        TRY(wyrm_sequence_checkpoint(rig->engine, 0, err));
    }
    if (held < depth)
        TRY(advance(rig, depth - 1, 1, err));
    TRY(wyrm_sequence_place(rig->engine, 0, test.prompt, test.generate, NULL, err));
    return wyrm_sampler_set_history(rig->greedy, NULL, 0, err);
}

static wyrm_status time_once(const bench_rig *rig, bench_test test, double *seconds, wyrm_error *err) {
    test.depth = start_of(rig, test);
    TRY(prepare_test(rig, test, err));
    profile_print(rig->engine, NULL);
    const double started = clock_seconds();
    if (test.prompt)
        TRY(advance(rig, test.depth, test.prompt, err));
    for (int i = 0; i < test.generate; i++)
        TRY(advance(rig, test.depth + test.prompt + i, 1, err));
    *seconds = clock_seconds() - started;
    return WYRM_OK;
}

static wyrm_status warm_up(const bench_rig *rig, bench_test test, wyrm_error *err) {
    double seconds;
    test.generate = MIN(test.generate, WARM_UP_TOKENS);
    return rig->warm_up ? time_once(rig, test, &seconds, err) : WYRM_OK;
}

static wyrm_status add_sample(bench_result *result, double seconds, wyrm_error *err) {
    if (!ARRAY_RESERVE(result->seconds, result->capacity, result->n_samples + 1))
        return FAIL_MEMORY(err);
    result->seconds[result->n_samples++] = seconds;
    return WYRM_OK;
}

wyrm_status bench_repeat(const bench_rig *rig, bench_result *result, int repetitions, wyrm_error *err) {
    char name[BENCH_TEXT_BYTES];
    progress bar = {.label = bench_test_name(result->test, name), .started = clock_seconds()};
    TRY(warm_up(rig, result->test, err));
    for (int i = 0; i < repetitions; i++) {
        double seconds;
        progress_update(&bar, (uint64_t)i, (uint64_t)repetitions, NULL);
        TRY(time_once(rig, result->test, &seconds, err));
        TRY(add_sample(result, seconds, err));
    }
    progress_finish(&bar);
    return WYRM_OK;
}

/* What a test has done since its last point. */
typedef struct stretch {
    double began, tokens, seconds;
} stretch;

typedef struct endurance {
    const bench_rig *rig;
    double started, length, interval;
    wyrm_heat heat;
    progress bar;
} endurance;

static json_t *rounded(double value, double scale) {
    return isnan(value) ? json_null() : json_real(round(value * scale) / scale);
}

static wyrm_status add_point(endurance *e, bench_result *result, stretch *s, wyrm_error *err) {
    const double now = clock_seconds(), speed = s->tokens / s->seconds;
    const wyrm_heat *h = &e->heat;
    TRY(add_sample(result, (result->test.prompt + result->test.generate) / speed, err));
    json_push(&result->timeline,
              json_pack("{s:o, s:f, s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "seconds",
                        rounded(now - e->started, 1000), "ts", speed, "duty", rounded(h->duty, 1000),
                        "thermal_status", h->status < 0 ? json_null() : json_integer(h->status), "headroom",
                        rounded(h->headroom, 1000), "battery_celsius", rounded(h->battery, 10), "cpu_celsius",
                        rounded(h->cpu, 10), "gpu_celsius", rounded(h->gpu, 10), "npu_celsius",
                        rounded(h->npu, 10)));
    *s = (stretch){.began = now};
    char name[BENCH_TEXT_BYTES], detail[2 * BENCH_TEXT_BYTES];
    const double celsius = isnan(h->battery) ? h->cpu : h->battery;
    const int len =
        snprintf(detail, sizeof detail, "%s %.1f t/s", bench_test_name(result->test, name), speed);
    if (!isnan(celsius))
        snprintf(detail + len, sizeof detail - (size_t)len, ", %.1f C", celsius);
    progress_update(&e->bar, (uint64_t)fmin(now - e->started, e->length), (uint64_t)e->length, detail);
    return result->timeline ? WYRM_OK : FAIL_MEMORY(err);
}

static bool is_over(const endurance *e) {
    return interrupt_pending() || clock_seconds() - e->started >= e->length;
}

/* One repetition. Plain generation has one speed throughout, so it may have points, or end, part of the way.
 */
static wyrm_status take_turn(endurance *e, bench_result *result, stretch *s, wyrm_error *err) {
    bench_test test = result->test;
    test.depth = start_of(e->rig, test);
    const int total = test.prompt + test.generate;
    TRY(prepare_test(e->rig, test, err));
    for (int done = 0; done < total;) {
        const int count = done < test.prompt ? test.prompt : 1;
        const double started = clock_seconds();
        TRY(advance(e->rig, test.depth + done, count, err));
        const double now = clock_seconds();
        done += count;
        s->tokens += count;
        s->seconds += now - started;
        TRY(wyrm_engine_heat(e->rig->engine, &e->heat, err));
        if (test.prompt && done < total)
            continue;
        if (now - s->began >= e->interval)
            TRY(add_point(e, result, s, err));
        if (is_over(e))
            break;
    }
    return WYRM_OK;
}

static wyrm_status take_turns(endurance *e, bench_result *results, stretch *stretches, int count,
                              wyrm_error *err) {
    for (int i = 0; i < count; i++)
        stretches[i].began = e->started;
    /* Every test has one turn, however short the run. */
    for (int64_t turn = 0; !interrupt_pending() && (turn < count || !is_over(e)); turn++)
        TRY(take_turn(e, &results[turn % count], &stretches[turn % count], err));
    for (int i = 0; i < count; i++) {
        const bool worth_a_point =
            results[i].n_samples == 0 || clock_seconds() - stretches[i].began > e->interval / 2;
        if (stretches[i].tokens > 0 && worth_a_point)
            TRY(add_point(e, &results[i], &stretches[i], err));
    }
    return WYRM_OK;
}

wyrm_status bench_sustain(const bench_rig *rig, bench_result *results, int count, double seconds,
                          wyrm_error *err) {
    endurance e = {.rig = rig,
                   .length = seconds,
                   .interval = fmax(seconds / MOST_POINTS, SHORTEST_POINT_SECONDS),
                   .bar.label = wyrm_engine_describe(rig->engine).options.device};
    TRY(wyrm_engine_heat(rig->engine, &e.heat, err));
    for (int i = 0; i < count; i++) {
        TRY(warm_up(rig, results[i].test, err));
        if (!(results[i].timeline = json_array()))
            return FAIL_MEMORY(err);
    }
    stretch *stretches = calloc((size_t)count, sizeof *stretches);
    if (!stretches)
        return FAIL_MEMORY(err);
    interrupt_defer();
    profile_print(rig->engine, NULL);
    e.started = clock_seconds();
    const wyrm_status status = take_turns(&e, results, stretches, count, err);
    progress_finish(&e.bar);
    free(stretches);
    return status;
}
