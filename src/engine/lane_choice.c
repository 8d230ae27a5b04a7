/* Which of two lanes takes each prompt and each reply. */
#include "engine/engine.h"

#include "base/log.h"
#include "base/util.h"

#include <stdio.h>

enum {
    LONGEST_DRAFT = 32, /* a longer input that was not announced is a prompt */
    REVIEW_TOKENS = 32, /* of a reply, between looks at whether it is still on the faster lane */
};

#define SWITCHING_GAIN 1.1 /* below which a reply stays where it is */

/* What a lane lacks of a sequence's state. */
static double missing_bytes(const wyrm_engine *e, const sequence *s, int on_lane) {
    double bytes = s->length && !(s->state_lanes >> on_lane & 1) ? (double)engine_state_bytes(e) : 0;
    for (int pool = 0; pool < N_POOLS; pool++)
        for (int i = first_visible_page(e, pool, s->length); i * PAGE_TOKENS < s->length; i++)
            if (s->pages[pool][i] != NO_PAGE &&
                e->stores[pool].pages[s->pages[pool][i]].rows[on_lane] < rows_in_page(s->length, i))
                bytes += (double)e->layout.page_bytes[pool];
    return bytes;
}

static double seconds_by(const wyrm_engine *e, const sequence *s, workload w, lane_choice r, double now) {
    const forecast *prefill = &e->lanes[r.prompt_lane].forecast, *reply = &e->lanes[r.reply_lane].forecast;
    const forecast *other = &e->lanes[!r.prompt_lane].forecast;
    return forecast_hand_over(other, prefill, missing_bytes(e, s, r.prompt_lane)) +
           forecast_prompt(prefill, w, now) +
           forecast_hand_over(prefill, reply,
                              missing_bytes(e, s, r.reply_lane) + forecast_new_bytes(&e->layout, w.prompt)) +
           forecast_reply(reply, w, now);
}

static lane_choice fastest_lanes(const wyrm_engine *e, const sequence *s, workload w, double now) {
    static const lane_choice choices[] = {{1, 1, 0}, {0, 0, 0}, {0, 1, 0}, {1, 0, 0}};
    lane_choice best = choices[0];
    for (size_t i = 1; i < COUNT_OF(choices); i++)
        if (seconds_by(e, s, w, choices[i], now) < seconds_by(e, s, w, best, now))
            best = choices[i];
    return best;
}

static const backend *backend_of(const wyrm_engine *e, int index) {
    return lane_device(&e->lanes[index])->backend;
}

static workload workload_of(const wyrm_engine *e, const sequence *s, int prompt, int reply) {
    const int room = MAX(0, e->options.context - s->length);
    prompt = MIN(MAX(prompt, 0), room);
    return (workload){s->length, prompt,
                      MIN(MIN(reply < 0 ? USUAL_REPLY : reply, USUAL_REPLY), room - prompt)};
}

static void choose_lanes(wyrm_engine *e, sequence *s, workload w) {
    s->lanes = e->placement.automatic ? fastest_lanes(e, s, w, clock_seconds()) : (lane_choice){0, 1, 0};
    s->lanes.prompt_end = w.depth + w.prompt;
}

static void review_reply(const wyrm_engine *e, sequence *s) {
    const int here = s->lanes.reply_lane, there = !here;
    const workload w = workload_of(e, s, 0, -1);
    const double now = clock_seconds();
    const double staying = seconds_by(e, s, w, (lane_choice){here, here, 0}, now);
    const double moving = seconds_by(e, s, w, (lane_choice){there, there, 0}, now);
    if (staying <= SWITCHING_GAIN * moving)
        return;
    s->lanes.reply_lane = there;
    LOG_INFO("the reply moves to the %s, which is now the faster: about %.1f t/s against %.1f",
             backend_of(e, there)->driver->title, w.reply / moving, w.reply / staying);
}

int choose_lane(wyrm_engine *e, int index, int count) {
    sequence *s = &e->sequences[index];
    if (!engine_is_split(e) || count == 0)
        return engine_reply_lane(e);
    if (s->length >= s->lanes.prompt_end && (s->length == 0 || count > LONGEST_DRAFT))
        choose_lanes(e, s, workload_of(e, s, count, -1));
    if (s->length < s->lanes.prompt_end)
        return s->lanes.prompt_lane;
    if (e->placement.automatic && (s->length + count) / REVIEW_TOKENS > s->length / REVIEW_TOKENS)
        review_reply(e, s);
    return s->lanes.reply_lane;
}

static void explain_lanes(const wyrm_engine *e, const sequence *s, workload w, char *line, size_t size) {
    const double now = clock_seconds();
    const lane_choice r = s->lanes;
    const char *prefill = backend_of(e, r.prompt_lane)->driver->title;
    const double seconds = seconds_by(e, s, w, r, now);
    if (r.prompt_lane == r.reply_lane) {
        const int other = !r.prompt_lane;
        snprintf(line, size,
                 "on the %s: about %.1f s for %d new tokens and %d of reply, against %.1f on the %s", prefill,
                 seconds, w.prompt, w.reply, seconds_by(e, s, w, (lane_choice){other, other, 0}, now),
                 backend_of(e, other)->driver->title);
        return;
    }
    snprintf(
        line, size,
        "prompt on the %s, reply on the %s: about %.1f s for %d new tokens and %d of reply, against %.1f "
        "and %.1f on either alone",
        prefill, backend_of(e, r.reply_lane)->driver->title, seconds, w.prompt, w.reply,
        seconds_by(e, s, w, (lane_choice){r.prompt_lane, r.prompt_lane, 0}, now),
        seconds_by(e, s, w, (lane_choice){r.reply_lane, r.reply_lane, 0}, now));
}

wyrm_status wyrm_sequence_place(wyrm_engine *engine, int index, int prompt, int reply, wyrm_placement *placed,
                                wyrm_error *err) {
    TRY(engine_check(engine, index, err));
    sequence *s = &engine->sequences[index];
    const workload w = workload_of(engine, s, MIN(prompt, engine->options.context) + s->lost, reply);
    const bool split = engine_is_split(engine);
    if (split)
        choose_lanes(engine, s, w);
    if (!placed)
        return WYRM_OK;
    const int only = engine_reply_lane(engine);
    *placed = (wyrm_placement){.prompt_device = backend_of(engine, split ? s->lanes.prompt_lane : only)->name,
                               .reply_device = backend_of(engine, split ? s->lanes.reply_lane : only)->name};
    if (split && engine->placement.automatic)
        explain_lanes(engine, s, w, placed->reason, sizeof placed->reason);
    return WYRM_OK;
}

const forecast *engine_forecast(const wyrm_engine *e, int index) {
    const sequence *s = &e->sequences[index];
    const bool in_prompt = engine_is_split(e) && s->length < s->lanes.prompt_end;
    return &e->lanes[in_prompt ? s->lanes.prompt_lane : sequence_reply_lane(e, index)].forecast;
}

int engine_least_batch(const wyrm_engine *e) {
    int batch = e->options.batch;
    for (const lane *l = e->lanes; l < e->lanes + MAX_LANES; l++)
        if (lane_is_open(l))
            batch = MIN(batch, l->step_rows);
    return batch;
}

bool engine_offloads(const wyrm_engine *e) {
    for (int i = 0; i < MAX_LANES; i++)
        if (lane_is_open(&e->lanes[i]) && backend_offloads(backend_of(e, i)))
            return true;
    return false;
}
