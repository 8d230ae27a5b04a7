#include "generate/draft/lengths.h"

#include "base/util.h"

#include <math.h>

/* The chances are estimates, and a draft delays the token before it, so a draft must promise this much, for
 * each sequence that it keeps waiting. */
#define LEAST_GAIN 1.02f

static int next_length(const draft_offer *o) {
    return o->chosen ? 1 : MAX(o->least, 1);
}

/* The factor by which one more drafted token raises the tokens that a sequence can expect. */
static float next_gain(const draft_offer *o) {
    float expected = 1;
    for (int i = 0; i < o->chosen; i++)
        expected += o->chances[i];
    return 1 + o->chances[o->chosen] / expected;
}

static draft_offer *most_promising(draft_offer *const *offers, int count, int room) {
    draft_offer *best = NULL;
    for (int i = 0; i < count; i++) {
        draft_offer *o = offers[i];
        if (next_length(o) <= MIN(room, o->most - o->chosen) && (!best || next_gain(o) > next_gain(best)))
            best = o;
    }
    return best;
}

/* Rows are added from the most promising down, and the best place to stop is kept: cost rises in jumps, so
 * the first row that does not pay need not be the last. */
float lengths_choose(const forecast *costs, draft_offer *const *offers, int count, int room) {
    int rows = 0;
    float spent = 0;
    for (int i = 0; i < count; i++) {
        rows += offers[i]->unread;
        spent += offers[i]->spent;
        offers[i]->chosen = 0;
    }
    room = MIN(room, WYRM_DRAFT_ROWS - rows);
    if (count == 0 || room <= 0 || forecast_wants_one_row(costs))
        return 0;
    /* Rows that are read in any case are no cost of a draft. */
    float extra = forecast_rows(costs, count) - forecast_rows(costs, rows) + spent, product = 1;
    float best_rate = powf(LEAST_GAIN, (float)count) / (forecast_rows(costs, count) + spent);
    draft_offer *added[WYRM_DRAFT_ROWS];
    int n_added = 0, best = 0;
    for (draft_offer *o; (o = most_promising(offers, count, room - n_added));) {
        for (int left = next_length(o); left > 0; left--) {
            extra += o->chosen < o->made ? 0 : o->guess;
            product *= next_gain(o);
            o->chosen++;
            added[n_added++] = o;
        }
        const float rate =
            powf(product, 1.0f / (float)count) / MAX(forecast_rows(costs, rows + n_added) + extra, 1);
        if (rate > best_rate) {
            best_rate = rate;
            best = n_added;
        }
    }
    while (n_added > best)
        added[--n_added]->chosen--;
    return best_rate;
}
