#include "host/speeds/race.h"

#include "base/util.h"
#include "platform/system.h"

#include <math.h>

enum { MOST_STEPS = 16 };
#define BYTES_PER_REPEAT (6 * MIB)

typedef struct turns {
    const lap *laps;
    const pace *pace;
    double seconds; /* of one */
    int most_steps;
} turns;

/* The first step of a turn finds the device asleep and its clock low, so it counts only if it is alone. */
static double take_turn(void *user, int index) {
    const turns *t = user;
    const lap *l = &t->laps[index];
    if (t->pace->proceed && !t->pace->proceed(t->pace->user))
        return NAN;
    const double first = lap_step(l);
    double rest = 0;
    int steps = 0;
    for (; steps < t->most_steps && first + rest < t->seconds && !contender_failed(l->contender); steps++)
        rest += lap_step(l);
    return contender_failed(l->contender) ? INFINITY : steps > 0 ? rest / steps : first;
}

void race_laps(lap *laps, int count, const pace *p) {
    if (count == 0)
        return;
    /* A model of a few megabytes is not worth many repeats, however much time is allowed. */
    const int repeats = (int)MIN(MOST_STEPS, 1 + laps->contender->sample->whole.bytes / BYTES_PER_REPEAT);
    turns t = {laps, p, p->seconds / (2 * RACE_PLANNED_ROUNDS * count), repeats};
    double seconds[RACE_MOST_CANDIDATES];
    const bool finished = race_run(&(race){count, repeats + 1, p->seconds, take_turn, &t}, seconds);
    for (int i = 0; finished && i < count; i++)
        laps[i].seconds = isfinite(seconds[i]) ? seconds[i] : 0;
}

enum { IDLE_REPLY, IDLE_PROMPT, REPLY_NEAR, REPLY_FAR, PROMPT_FEW, PROMPT_NEAR, PROMPT_FAR, N_KINDS };
_Static_assert(MAX_SPEEDS *N_KINDS <= MAX_LAPS, "every device's laps fit in one race");

static void lay_out_laps(contender *c, lap *laps) {
    const sample *s = c->sample;
    const cpu_setting setting = setting_of(&c->speed);
    laps[IDLE_REPLY] = (lap){c, c->idle, 1, 0, true, setting, 0};
    laps[IDLE_PROMPT] = (lap){c, c->idle, c->many_rows, 0, false, setting, 0};
    laps[REPLY_NEAR] = (lap){c, c->program, 1, s->near, true, setting, 0};
    laps[REPLY_FAR] = (lap){c, c->program, 1, s->far, true, setting, 0};
    laps[PROMPT_FEW] = (lap){c, c->program, c->few_rows, s->near, false, setting, 0};
    laps[PROMPT_NEAR] = (lap){c, c->program, c->many_rows, s->near, false, setting, 0};
    laps[PROMPT_FAR] = (lap){c, c->program, c->many_rows, s->far, false, setting, 0};
}

static double scaled(double seconds, double own, double whole) {
    return own > 0 ? seconds * whole / own : 0;
}

/* What is left of a step without its fixed cost and its attention. Noise must not take all of it. */
static double weights_part(double seconds, double others) {
    return MAX(seconds - others, seconds / 8);
}

static void fit_reply(const sample *s, const lap *laps, device_speed *speed) {
    const double near = laps[REPLY_NEAR].seconds, idle = MIN(laps[IDLE_REPLY].seconds, near);
    const double slope = MAX(0, laps[REPLY_FAR].seconds - near) / (s->far - s->near);
    speed->reply_depth = scaled(slope, s->own.reply_attention, s->whole.reply_attention);
    speed->reply_token =
        idle + scaled(weights_part(near, idle + slope * s->near), s->own.reply_bytes, s->whole.reply_bytes);
}

static void fit_prompt(const sample *s, const lap *laps, device_speed *speed) {
    const int few = laps[PROMPT_FEW].rows, many = laps[PROMPT_NEAR].rows;
    const double near = laps[PROMPT_NEAR].seconds, idle = MIN(laps[IDLE_PROMPT].seconds, near);
    const double slope = MAX(0, laps[PROMPT_FAR].seconds - near) / (s->far - s->near) / many;
    const double at_many = weights_part(near, idle + slope * many * (s->near + many / 2.0));
    const double at_few = weights_part(laps[PROMPT_FEW].seconds, idle + slope * few * (s->near + few / 2.0));
    /* The line goes through the larger step, which is the better guide to a long prompt. */
    const double mean = at_many / many, rise = many > few ? (at_many - at_few) / (many - few) : mean;
    const double row = MIN(mean, MAX(rise, mean / 4));
    speed->prompt_depth = scaled(slope, s->own.prompt_attention, s->whole.prompt_attention);
    speed->prompt_token = s->row_input_seconds + scaled(row, s->own.row_work, s->whole.row_work);
    speed->prompt_step = idle + scaled(MAX(0, at_many - row * many), s->own.row_work, s->whole.row_work);
}

void race_contenders(contender *contenders, int count, const pace *p) {
    lap laps[MAX_LAPS];
    int n_laps = 0;
    for (contender *c = contenders; c < contenders + count; c++)
        if (!contender_failed(c)) {
            lay_out_laps(c, laps + n_laps);
            n_laps += N_KINDS;
        }
    race_laps(laps, n_laps, p);
    for (const lap *own = laps; own < laps + n_laps; own += N_KINDS) {
        fit_reply(own->contender->sample, own, &own->contender->speed);
        fit_prompt(own->contender->sample, own, &own->contender->speed);
        own->contender->speed.reply_token += own->contender->remap_seconds;
        own->contender->speed.prompt_step += own->contender->remap_seconds;
    }
}

bool race_has_room(const sample *s, int count) {
    const system_memory memory = system_memory_now();
    return memory.total == 0 || 2 * s->own.bytes * count < (double)memory.available;
}
