#include "generate/draft/costs.h"

#include "base/util.h"

enum {
    TILE_ROWS = 4,    /* past this many, kernels work on whole tiles */
    MOST_SAMPLES = 8, /* that are averaged */
    STALE_STEPS = 32, /* after which a size that is not used gets another chance; doubled by each sample */
};

#define LEAST_ROW_COST 0.05f

/* All are on the high side, since a draft that costs more than was thought can be a loss. */
static float row_cost(const stage *st, const description *model) {
    if (!stage_is_offloaded(st))
        return 0.6f;
    if (has_experts(model))
        return 0.85f; /* they run a token at a time */
    if (st->device->backend == &backend_npu)
        return 0.5f;
    return st->device->shares_host_memory ? 0.25f : 0.11f;
}

/* A GPU's kernels for a few rows always compute four. */
static float entry_cost(const stage *st) {
    return stage_is_offloaded(st) && st->device->backend != &backend_npu ? 0.6f : 0;
}

/* What moving a byte of state takes, against reading a byte of weights. */
static float state_byte_cost(const stage *st) {
    return !stage_is_offloaded(st) ? 4 : st->device->shares_host_memory ? 20 : 100;
}

void costs_assume(step_costs *c, const wyrm_engine *engine, int index) {
    const pipeline *p = &engine->lanes[sequence_reply_lane(engine, index)].pipeline;
    const float state_share = (float)engine_state_bytes(engine) / (float)engine->model->info.bytes;
    c->row = c->entry = c->state = 0;
    c->timed = true;
    for (const stage *st = p->stages; st < p->stages + p->n_stages; st++) {
        c->row = MAX(c->row, row_cost(st, &engine->model->description));
        c->entry = MAX(c->entry, entry_cost(st));
        c->state = MAX(c->state, state_byte_cost(st) * state_share);
        c->timed &= st->device->backend == &backend_cpu;
    }
}

static int tiled(int rows) {
    return rows <= TILE_ROWS ? rows : ROUND_UP(rows, TILE_ROWS);
}

/* A size that is unknown is taken to do as well as the best that is known, so that it gets tried. */
float costs_of(const step_costs *c, int rows) {
    if (rows == 1)
        return 1;
    rows = tiled(rows);
    float row = 0;
    for (int size = 2; c->timed && size <= WYRM_DRAFT_ROWS; size++) {
        const measured_cost *m = &c->measured[size];
        if (!m->samples)
            continue;
        if (size == rows)
            return m->cost;
        const float its_row = MAX((m->cost - 1) / (float)(size - 1), LEAST_ROW_COST);
        row = row > 0 ? MIN(row, its_row) : its_row;
    }
    return 1 + c->entry + (row > 0 ? row : c->row) * (float)(rows - 1);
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
    if (!c->timed || rows > WYRM_DRAFT_ROWS || seconds <= 0) {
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

bool costs_need_plain_step(const step_costs *c) {
    return c->last_rows > 1 && c->run % (2 << c->measured[c->last_rows].samples) == 0;
}
