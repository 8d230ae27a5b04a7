/* Puts the back ends' timings beside the bytes that each op had to read. */
#include "engine/engine.h"

#include "base/util.h"

/* Each sequence's visible positions count once, however many of its rows read them. */
static uint64_t cache_bytes_read(const plan *p, const op_attention *o, const step *s) {
    const kv_cache *cache = &p->caches[o->cache];
    uint64_t positions = 0;
    for (int r = 0; r < s->n_rows; r++) {
        const int seen = s->rows[r].position + 1;
        const bool continues = r > 0 && s->rows[r - 1].sequence == s->rows[r].sequence;
        positions += (uint64_t)(continues ? 1 : o->window ? MIN(seen, o->window) : seen);
    }
    return positions * (cache_key_bytes(cache) + cache_value_bytes(cache));
}

static uint64_t op_bytes_read(const plan *p, const op *o, const step *s, int rows) {
    if (o->kind == OP_ATTENTION)
        return cache_bytes_read(p, &o->attention, s);
    if (o->kind == OP_EXPERTS) /* at most: rows may choose the same experts */
        return op_weight_bytes(o) / (uint64_t)o->experts.n_experts *
               (uint64_t)MIN(o->experts.n_experts, rows * o->experts.n_used);
    return op_weight_bytes(o);
}

void stage_count_bytes(stage *st, const step *s) {
    const plan *p = &st->plan;
    int rows = p->starts_at_outputs ? s->n_outputs : s->n_rows;
    for (int i = 0; i < p->n_ops && rows > 0; i++) {
        st->bytes_read[i] += op_bytes_read(p, &p->ops[i], s, rows);
        if (p->ops[i].kind == OP_KEEP_OUTPUTS)
            rows = s->n_outputs;
    }
}

uint64_t wyrm_engine_token_bytes(const wyrm_engine *engine, int depth) {
    const lane *p = &engine->lanes[engine_reply_lane(engine)];
    const step s = {.rows = &(step_row){0, .position = MIN(MAX(depth, 0), engine->options.context)},
                    .n_rows = 1};
    uint64_t bytes = 0;
    for (const stage *st = p->stages; st < p->stages + p->n_stages; st++)
        for (int i = 0; i < st->plan.n_ops; i++)
            bytes += op_bytes_read(&st->plan, &st->plan.ops[i], &s, 1);
    return bytes;
}

static int add_stage(stage *st, wyrm_profile_row *rows, int count, int capacity) {
    for (int i = 0; st->bytes_read && st->program->profile && i < st->plan.n_ops; i++) {
        int row = 0;
        while (row < count && strcmp(rows[row].name, st->plan.ops[i].name) != 0)
            row++;
        if (row == count && count < capacity)
            rows[count++] = (wyrm_profile_row){.name = st->plan.ops[i].name};
        if (row < count) {
            rows[row].seconds += st->program->profile[i].seconds;
            rows[row].launches += st->program->profile[i].launches;
            rows[row].bytes += st->bytes_read[i];
        }
        st->program->profile[i] = (op_profile){0};
        st->bytes_read[i] = 0;
    }
    return count;
}

int wyrm_engine_profile(wyrm_engine *engine, wyrm_profile_row *rows, int capacity, double *bandwidth) {
    int count = 0;
    for (lane *l = engine->lanes; l < engine->lanes + MAX_LANES; l++)
        for (int i = 0; i < l->n_stages; i++)
            count = add_stage(&l->stages[i], rows, count, capacity);
    device *last =
        engine->failure.status == WYRM_OK ? lane_device(&engine->lanes[engine_reply_lane(engine)]) : NULL;
    if (bandwidth)
        *bandwidth = last && last->backend->bandwidth ? last->backend->bandwidth(last) : 0;
    return count;
}
