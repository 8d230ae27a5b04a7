#include "host/speeds/forecast.h"

#include "base/util.h"

#include <math.h>
#include <stdlib.h>

#define LEARNING_SECONDS 3.0     /* of work, after which a slowdown is mostly believed */
#define FORGETTING_SECONDS 120.0 /* of rest, after which a device is mostly taken to have cooled */
#define SECOND_COPY_GAIN 1.03    /* a second device must bring at least this, for the memory that it takes */

#define LONG_STEP_SECONDS 0.25 /* a shorter step may be mostly overhead, and says little of a long one */
#define LEAST_ROW_COST 0.05f
#define HOPE \
    0.8f /* of a stored cost: where the clock can correct it, one that is too high must still be tried */
#define SMALL_STEP_LOSS 1.25f /* a small model reads its weights this much more slowly */

enum {
    MAX_WORKLOADS = 4,
    LEAST_PROMPT_ROWS = 32, /* fewer say little about a prompt's speed */
    TILE_ROWS = 4,          /* past this many, kernels work on whole tiles */
    MOST_SAMPLES = 8,       /* that are averaged */
    STALE_STEPS = 32, /* after which a size that is not used gets another chance; doubled by each sample */
};

/* These are on the high side, as a draft that costs more than was thought can be a loss. */
void forecast_add_device(forecast *f, const device *dev, bool has_experts) {
    const bool offloads = backend_offloads(dev->backend), few_rows = dev->backend->driver->few_row_kernels;
    /* A few rows seldom share their experts. */
    const float row = !offloads                 ? 0.6f
                      : has_experts             ? 0.85f
                      : !few_rows               ? 0.5f
                      : dev->shares_host_memory ? 0.25f
                                                : 0.11f;
    assumed_cost *c = &f->assumed;
    c->row = MAX(c->row, row);
    c->entry = MAX(c->entry, few_rows ? 0.6f : 0); /* a GPU's kernels for a few rows always compute four */
    c->fixed |= !dev->backend->driver->batch_invariant;
    c->pairs = !c->fixed;
}

static double excess_at(const slowdown *s, double now) {
    return s->excess * exp(-MAX(0, now - s->seen) / FORGETTING_SECONDS);
}

static double measured_reply(const device_speed *v, double depth, int count) {
    return count * (v->reply_token + (depth + count / 2.0) * v->reply_depth);
}

/* However few its rows, a step reads all the weights, as a generated token does. */
static double measured_prompt(const forecast *f, int depth, int count) {
    const device_speed *v = &f->speed;
    const int steps = DIV_UP(count, MAX(f->batch, 1));
    return MAX(steps * v->prompt_step + count * (v->prompt_token + (depth + count / 2.0) * v->prompt_depth),
               measured_reply(v, depth, steps));
}

double forecast_prompt(const forecast *f, workload w, double now) {
    return measured_prompt(f, w.depth, w.prompt) * exp(excess_at(&f->prompt, now));
}

double forecast_reply(const forecast *f, workload w, double now) {
    return measured_reply(&f->speed, (double)w.depth + w.prompt, w.reply) * exp(excess_at(&f->reply, now));
}

double forecast_hand_over(const forecast *from, const forecast *to, double bytes) {
    return from == to ? 0 : bytes * (from->speed.read_byte + to->speed.write_byte);
}

double forecast_new_bytes(const layout *y, int count) {
    if (count == 0)
        return 0;
    const int pages = DIV_UP(count, PAGE_TOKENS), window_pages = DIV_UP(MIN(count, y->window), PAGE_TOKENS);
    return (double)y->page_bytes[POOL_FULL] * pages + (double)y->page_bytes[POOL_WINDOW] * window_pages +
           (double)(y->state_floats * sizeof(float));
}

double forecast_prompt_rate(const forecast *f, int depth) {
    if (f->prompt_rate > 0 || !f->speed.backend)
        return f->prompt_rate;
    return LEAST_PROMPT_ROWS / measured_prompt(f, depth, LEAST_PROMPT_ROWS);
}

static int tiled(const forecast *f, int rows) {
    return rows <= TILE_ROWS ? rows : ROUND_UP(rows, f->assumed.pairs ? 2 : TILE_ROWS);
}

static float stored_rows(const device_speed *speed, int rows) {
    int i = 0;
    while (i + 1 < TIMED_ROW_COUNTS && 2 << i < rows)
        i++;
    const double below = i ? speed->reply_rows[i - 1] : 1;
    return (float)(below + (speed->reply_rows[i] - below) * (rows - (1 << i)) / (1 << i));
}

/* Without a stored cost, a size that is unknown is taken to do as well as the best that is known, so that it
 * gets tried. */
float forecast_rows(const forecast *f, int rows) {
    if (rows == 1)
        return 1;
    rows = tiled(f, rows);
    float row = 0;
    for (int size = 2; size <= WYRM_DRAFT_ROWS; size++) {
        const measured_cost *m = &f->measured[size];
        if (!m->samples)
            continue;
        if (size == rows)
            return m->cost;
        const float its_row = MAX((m->cost - 1) / (float)(size - 1), LEAST_ROW_COST);
        row = row > 0 ? MIN(row, its_row) : its_row;
    }
    if (f->speed.reply_rows[0] > 0)
        return 1 + (stored_rows(&f->speed, rows) - 1) * (f->assumed.fixed ? 1 : HOPE);
    return 1 + f->assumed.entry + (row > 0 ? row : f->assumed.row) * (float)(rows - 1);
}

/* A step that the system interrupted must not count for much. */
static void learn_rows(forecast *f, int small, int large, double ratio) {
    const float expected = forecast_rows(f, large), seen = forecast_rows(f, small) * (float)ratio;
    const float bounded = MAX(MIN(seen, 1.5f * expected), MAX(expected / 2, 1));
    measured_cost *m = &f->measured[large];
    m->samples = MIN(m->samples + 1, MOST_SAMPLES - 1);
    m->cost = expected + (bounded - expected) / (float)(m->samples + 1);
    m->last_step = f->steps;
}

/* Depth and heat change the speed of every step, so only neighbours are compared. */
static void observe_rows(forecast *f, int rows, double seconds) {
    rows = tiled(f, rows);
    f->measured[rows].last_step = ++f->steps;
    if (rows == f->last_rows)
        seconds = MIN(seconds, (seconds + f->last_seconds) / 2);
    else if (rows < f->last_rows)
        learn_rows(f, rows, f->last_rows, f->last_seconds / seconds);
    else if (f->last_rows)
        learn_rows(f, f->last_rows, rows, seconds / f->last_seconds);
    f->run = rows == f->last_rows ? f->run + 1 : 1;
    f->last_rows = rows;
    f->last_seconds = seconds;
    for (measured_cost *m = f->measured; m <= f->measured + WYRM_DRAFT_ROWS; m++)
        if (f->steps - m->last_step > (uint64_t)STALE_STEPS << m->samples)
            m->samples = 0;
}

bool forecast_wants_one_row(const forecast *f) {
    return f->last_rows > 1 && f->run % (2 << f->measured[f->last_rows].samples) == 0;
}

guess_cost forecast_guess(const forecast *model, int depth, const forecast *drafter, int its_depth,
                          float share) {
    const device_speed *v = &drafter->speed;
    const bool stored = model->speed.backend && v->backend;
    float first = share * SMALL_STEP_LOSS;
    if (!model->assumed.fixed && model->one_row_seconds > 0 && drafter->one_row_seconds > 0)
        first = (float)(drafter->one_row_seconds / model->one_row_seconds);
    else if (stored)
        first = (float)(measured_reply(v, its_depth, 1) / measured_reply(&model->speed, depth, 1));
    const float row = stored ? (float)(v->prompt_token / v->reply_token) : drafter->assumed.row / 2;
    return (guess_cost){first, first * MIN(row, 1)};
}

/* It falls faster than it rises, since a step may be interrupted but is never hurried. */
static void observe_one_row(forecast *f, double seconds) {
    const double before = f->one_row_seconds > 0 ? f->one_row_seconds : seconds;
    f->one_row_seconds =
        seconds < before ? (before + seconds) / 2 : MIN(before + (seconds - before) / 4, 1.25 * before);
}

static void observe_slowdown(forecast *f, int depth, int rows, double seconds, double now) {
    const double expected = rows == 1 ? measured_reply(&f->speed, depth, 1) : measured_prompt(f, depth, rows);
    if ((rows > 1 && rows < LEAST_PROMPT_ROWS) || !(expected > 0))
        return;
    slowdown *s = rows == 1 ? &f->reply : &f->prompt;
    /* Weighted by the shorter time, so that one step during which the process was stopped counts little. */
    const double weight = 1 - exp(-MIN(seconds, 4 * expected) / LEARNING_SECONDS);
    const double before = excess_at(s, now - seconds);
    *s = (slowdown){before + weight * (log(MIN(seconds / expected, 20)) - before), now};
}

void forecast_observe(forecast *f, const step *s, double seconds, double now) {
    const int rows = s->n_rows, depth = s->rows[0].position;
    const bool generates = s->n_outputs == rows;
    if (seconds <= 0)
        return;
    if (s->rows[rows - 1].sequence == s->rows[0].sequence)
        observe_slowdown(f, depth, rows, seconds, now);
    const bool faster = rows >= WYRM_DRAFT_ROWS && rows / seconds > forecast_prompt_rate(f, depth);
    if (!generates && (faster || seconds >= LONG_STEP_SECONDS))
        f->prompt_rate = rows / seconds;
    if (generates && rows <= WYRM_DRAFT_ROWS)
        observe_one_row(f, seconds / forecast_rows(f, rows));
    const bool learns = generates && rows <= WYRM_DRAFT_ROWS && !f->assumed.fixed;
    if (!learns || abs(depth - f->last_depth) > WYRM_DRAFT_ROWS)
        f->last_rows = 0;
    f->last_depth = depth;
    if (learns)
        observe_rows(f, rows, seconds);
}

/* The one that is expected; or a question, a file to look at, a coding assistant's first request and one of
 * its later turns, each cut down to the context. */
static int workloads_for(const wyrm_engine_options *options, workload list[MAX_WORKLOADS]) {
    static const workload usual[MAX_WORKLOADS] = {
        {0, 64, 128}, {0, 2048, 128}, {0, 8192, 128}, {8192, 128, USUAL_REPLY}};
    if (options->expected_prompt > 0) {
        const int reply = options->expected_reply;
        list[0] = (workload){0, options->expected_prompt, reply < 0 ? USUAL_REPLY : MIN(reply, USUAL_REPLY)};
        return 1;
    }
    const int most = options->context > 0 ? options->context : INT32_MAX;
    for (int i = 0; i < MAX_WORKLOADS; i++)
        list[i] = (workload){MIN(usual[i].depth, most), MIN(usual[i].prompt, most), usual[i].reply};
    return MAX_WORKLOADS;
}

static double seconds_on(const device_choice *choice, const layout *y, const wyrm_engine_options *options,
                         workload w) {
    const forecast pair[] = {forecast_of(choice->first, options),
                             forecast_of(choice->second ? choice->second : choice->first, options)};
    const forecast *end = pair + (choice->second ? 2 : 1);
    double best = INFINITY;
    for (const forecast *prefill = pair; prefill < end; prefill++)
        for (const forecast *decode = pair; decode < end; decode++)
            best = MIN(best, forecast_prompt(prefill, w, 0) + forecast_reply(decode, w, 0) +
                                 forecast_hand_over(prefill, decode, forecast_new_bytes(y, w.prompt)));
    /* An engine that is opened for one request must earn the second load with it. */
    const bool pays_load = choice->second && options->expected_prompt > 0;
    return best + (pays_load ? choice->second->load : 0);
}

static int list_choices(const speed_table *table, device_choice *list) {
    int count = 0;
    for (const device_speed *a = table->speeds; a < table->speeds + table->count; a++) {
        if (!a->mapped)
            list[count++] = (device_choice){.first = a};
        for (const device_speed *b = table->speeds; b < a; b++) {
            const bool a_first = b->mapped || (!a->mapped && a->prompt_token < b->prompt_token);
            if (a->backend != b->backend)
                list[count++] = (device_choice){.first = a_first ? a : b, .second = a_first ? b : a};
        }
    }
    return count;
}

static double rank_of(const device_choice *choice) {
    return choice->worst_ratio * (choice->second ? SECOND_COPY_GAIN : 1);
}

int rank_device_choices(const speed_table *table, const layout *y, const wyrm_engine_options *options,
                        device_choice ranked[MAX_DEVICE_CHOICES]) {
    const int count = list_choices(table, ranked);
    workload workloads[MAX_WORKLOADS];
    const int n_workloads = workloads_for(options, workloads);
    for (const workload *w = workloads; w < workloads + n_workloads; w++) {
        double seconds[MAX_DEVICE_CHOICES], least = INFINITY;
        for (int i = 0; i < count; i++) {
            seconds[i] = MAX(seconds_on(&ranked[i], y, options, *w), 1e-9);
            least = MIN(least, seconds[i]);
        }
        for (int i = 0; i < count; i++)
            ranked[i].worst_ratio = MAX(ranked[i].worst_ratio, seconds[i] / least);
    }
    for (int i = 1; i < count; i++) {
        const device_choice moved = ranked[i];
        int to = i;
        for (; to > 0 && rank_of(&ranked[to - 1]) > rank_of(&moved); to--)
            ranked[to] = ranked[to - 1];
        ranked[to] = moved;
    }
    return count;
}
