#include "generate/draft/lengths.h"

#include "base/util.h"

#include <math.h>

/* The chances are estimates, and a draft delays the token before it, so a draft must promise this much. */
#define LEAST_GAIN 1.02f
#define LEAST_ROW_COST 0.05f

enum {
    TILE_ROWS = 4,    /* past this many, kernels work on whole tiles */
    MOST_SAMPLES = 8, /* that are averaged */
    STALE_STEPS = 32, /* after which a size that is not used gets another chance; doubled by each sample */
};

static int tiled(int rows) {
    return rows <= TILE_ROWS ? rows : ROUND_UP(rows, TILE_ROWS);
}

/* A size that is unknown is taken to do as well as the best that is known, so that it gets tried. */
float costs_of(const step_costs *c, int rows) {
    if (rows == 1)
        return 1;
    rows = tiled(rows);
    float row = 0;
    for (int size = 2; c->assumed.timed && size <= WYRM_DRAFT_ROWS; size++) {
        const measured_cost *m = &c->measured[size];
        if (!m->samples)
            continue;
        if (size == rows)
            return m->cost;
        const float its_row = MAX((m->cost - 1) / (float)(size - 1), LEAST_ROW_COST);
        row = row > 0 ? MIN(row, its_row) : its_row;
    }
    return 1 + c->assumed.entry + (row > 0 ? row : c->assumed.row) * (float)(rows - 1);
}

/* A step that the system interrupted must not count for much. */
static void learn(step_costs *c, int small, int large, double ratio) {
    const float expected = costs_of(c, large), seen = costs_of(c, small) * (float)ratio;
    const float bounded = MAX(MIN(seen, 1.5f * expected), MAX(expected / 2, 1));
    measured_cost *m = &c->measured[large];
    m->samples = MIN(m->samples + 1, MOST_SAMPLES - 1);
    m->cost = expected + (bounded - expected) / (float)(m->samples + 1);
    m->last_step = c->steps;
}

/* Depth and heat change the speed of every step, so only neighbours are compared. */
void costs_note(step_costs *c, int rows, double seconds) {
    if (!c->assumed.timed || rows > WYRM_DRAFT_ROWS || seconds <= 0) {
        costs_interrupt(c);
        return;
    }
    rows = tiled(rows);
    c->measured[rows].last_step = ++c->steps;
    if (rows == c->last_rows)
        seconds = MIN(seconds, (seconds + c->last_seconds) / 2);
    else if (rows < c->last_rows)
        learn(c, rows, c->last_rows, c->last_seconds / seconds);
    else if (c->last_rows)
        learn(c, c->last_rows, rows, seconds / c->last_seconds);
    c->run = rows == c->last_rows ? c->run + 1 : 1;
    c->last_rows = rows;
    c->last_seconds = seconds;
    for (measured_cost *m = c->measured; m <= c->measured + WYRM_DRAFT_ROWS; m++)
        if (c->steps - m->last_step > (uint64_t)STALE_STEPS << m->samples)
            m->samples = 0;
}

/* Whether the next step should have no drafts, so that there is something to compare theirs with. */
static bool costs_need_plain_step(const step_costs *c) {
    return c->last_rows > 1 && c->run % (2 << c->measured[c->last_rows].samples) == 0;
}

static int next_piece(const draft_offer *o) {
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
        if (next_piece(o) <= MIN(room, o->most - o->chosen) && (!best || next_gain(o) > next_gain(best)))
            best = o;
    }
    return best;
}

/* What drafting one more token adds for a recurrent model. If that is the first to miss, the state is put
 * back and all the rows before it are read again. */
static float recurrent_cost(const step_costs *costs, const draft_offer *o) {
    if (costs->assumed.state == 0)
        return 0;
    const float row = (costs_of(costs, WYRM_DRAFT_ROWS) - 1) / (WYRM_DRAFT_ROWS - 1);
    const float first_miss = (o->chosen ? o->chances[o->chosen - 1] : 1) - o->chances[o->chosen];
    return (o->chosen ? 0 : costs->assumed.state) +
           first_miss * (costs->assumed.state + row * (float)(o->unread + o->chosen));
}

/* Rows are added from the most promising down, and the best place to stop is kept: cost rises in jumps, so
 * the first row that does not pay need not be the last. */
void lengths_choose(const step_costs *costs, draft_offer *const *offers, int count, int room) {
    int rows = 0;
    for (int i = 0; i < count; i++) {
        rows += offers[i]->unread;
        offers[i]->chosen = 0;
    }
    room = MIN(room, WYRM_DRAFT_ROWS - rows);
    if (count == 0 || room <= 0 || costs_need_plain_step(costs))
        return;
    /* Rows that are read again were charged to the draft that missed. */
    float extra = costs_of(costs, count) - costs_of(costs, rows), product = 1;
    float best_rate = LEAST_GAIN / costs_of(costs, count);
    draft_offer *added[WYRM_DRAFT_ROWS];
    int n_added = 0, best = 0;
    for (draft_offer *o; (o = most_promising(offers, count, room - n_added));) {
        for (int piece = next_piece(o); piece > 0; piece--) {
            extra += recurrent_cost(costs, o);
            product *= next_gain(o);
            o->chosen++;
            added[n_added++] = o;
        }
        const float rate =
            powf(product, 1.0f / (float)count) / MAX(costs_of(costs, rows + n_added) + extra, 1);
        if (rate > best_rate) {
            best_rate = rate;
            best = n_added;
        }
    }
    while (n_added > best)
        added[--n_added]->chosen--;
}
