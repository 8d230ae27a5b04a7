#include "host/speeds/forecast.h"

#include "base/util.h"

#include <math.h>

#define LEARNING_SECONDS 3.0     /* of work, after which a slowdown is mostly believed */
#define FORGETTING_SECONDS 120.0 /* of rest, after which a device is mostly taken to have cooled */

enum { LEAST_PROMPT_ROWS = 32 }; /* fewer say little about a prompt's speed */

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

void forecast_observe(forecast *f, int depth, int rows, double seconds, double now) {
    const double expected = rows == 1 ? measured_reply(&f->speed, depth, 1) : measured_prompt(f, depth, rows);
    if ((rows > 1 && rows < LEAST_PROMPT_ROWS) || !(expected > 0 && seconds > 0))
        return;
    slowdown *s = rows == 1 ? &f->reply : &f->prompt;
    /* Weighted by the shorter time, so that one step during which the process was stopped counts little. */
    const double weight = 1 - exp(-MIN(seconds, 4 * expected) / LEARNING_SECONDS);
    const double before = excess_at(s, now - seconds);
    *s = (slowdown){before + weight * (log(MIN(seconds / expected, 20)) - before), now};
}
