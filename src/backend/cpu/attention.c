/* OP_ATTENTION. A task takes a run of rows and all the heads that share a KV head, so that it reads their
 * keys and values once.
 *
 * Positions are cut into segments at fixed places. Each segment has a softmax of its own, and segments are
 * merged in order, so a row's result is the same whether one task takes them all or each has its own. */
#include "backend/cpu/program.h"

#include <math.h>

enum {
    SEGMENT_LEN = 4 * PAGE_TOKENS,
    SCORES_STRIDE = SEGMENT_LEN + 16, /* so that rows fall in different cache sets */
    RUN_QUERIES = 48,                 /* rows times heads that a task aims at */
    SPLIT_ROWS = 4,                   /* rows at full context whose segments have room to be tasks */
};

/* Rows of one sequence, at consecutive positions. */
typedef struct run {
    int first, rows;
} run;

/* A query's result so far is a row of weighted values, with these two figures after it. */
enum { PARTIAL_TOP, PARTIAL_SUM };

typedef struct attention_job {
    const cpu_program *program;
    const op_attention *op;
    const side_layout *keys, *values;
    int group, padded,
        stride; /* heads for each KV head; floats in a partial, before its figures and in all */
    run *runs;
    float *partials; /* [run][KV head][segment][query], when segments are tasks */
    int room;        /* for that many partials */
    int segments;    /* the most that a run has */
} attention_job;

typedef struct attention_space {
    float *queries, *scores, *segment, *total, *panel, *head, *angles;
    uint8_t *blocks;
} attention_space;

static attention_job carve_job(const cpu_program *p, const op_attention *o, carver *shared) {
    const side_layout *sides = p->caches.layouts[o->cache];
    attention_job job = {.program = p, .op = o, .keys = &sides[SIDE_KEYS], .values = &sides[SIDE_VALUES]};
    job.group = o->heads / o->kv_heads;
    job.padded = ROUND_UP(o->head_size, MAX_PANEL_ROWS);
    job.stride = job.padded + MAX_PANEL_ROWS;
    job.runs = CARVE(shared, run, p->limits.rows);
    job.room = SPLIT_ROWS * o->heads * DIV_UP(p->limits.pages_per_sequence, SEGMENT_LEN / PAGE_TOKENS);
    job.partials = carve(shared, (size_t)job.room, (size_t)job.stride * sizeof(float));
    return job;
}

static attention_space carve_space(const attention_job *job, carver *own) {
    const int queries = MAX(RUN_QUERIES, job->group), n = job->op->head_size;
    attention_space s;
    s.queries = CARVE(own, float, queries * job->stride);
    s.scores = CARVE(own, float, queries *SCORES_STRIDE);
    s.segment = CARVE(own, float, queries * job->stride);
    s.total = CARVE(own, float, queries * job->stride);
    s.panel = CARVE(own, float, MAX(n, PAGE_TOKENS) * MAX_PANEL_ROWS);
    s.head = CARVE(own, float, n);
    s.angles = CARVE(own, float, 2 * n);
    s.blocks = CARVE(own, uint8_t, 2 * n);
    return s;
}

static attention_space space_of(const attention_job *job, int thread) {
    carver own = own_scratch(job->program, thread);
    return carve_space(job, &own);
}

static void measure_attention(const cpu_program *p, const op *o, carver *shared, carver *own) {
    const attention_job job = carve_job(p, &o->attention, shared);
    carve_space(&job, own);
}

static uint8_t *page_of(const attention_job *job, int row, int position) {
    const cpu_program *p = job->program;
    const page_pool pool = p->plan->caches[job->op->cache].pool;
    const size_t table = (size_t)p->rows[row].sequence * (size_t)p->limits.pages_per_sequence;
    return p->caches.pools[pool].pages[p->step->pages[pool][table + (size_t)position / PAGE_TOKENS]].bytes;
}

/* A row's angles, as the rope kernel takes them. */
static const float *angles_of(const attention_job *job, operand rope, int row, float *spread) {
    if (rope.width == 0)
        return NULL;
    const float *angles = operand_row(job->program, rope, row);
    if (job->op->pairing != ROPE_ADJACENT)
        return angles;
    for (int i = 0, n = rope.width / 2; i < n; i++) {
        spread[2 * i] = spread[2 * i + 1] = angles[i];
        spread[2 * (n + i)] = -angles[n + i];
        spread[2 * (n + i) + 1] = angles[n + i];
    }
    return spread;
}

static void prepare_head(const attention_job *job, float *out, const float *x, const float *norm,
                         float factor, const float *angles) {
    const cpu_kernels *k = &job->program->kernels;
    const op_attention *o = job->op;
    if (norm)
        normalise(k, out, x, norm, o->head_size, o->eps, factor);
    else
        k->scale(out, x, factor, NULL, o->head_size);
    if (angles)
        k->rope(out, angles, o->rope.width / 2, o->pairing);
}

static void store_head(const attention_job *job, const side_layout *l, int row, int head, const float *x,
                       uint8_t *blocks) {
    const int position = job->program->rows[row].position;
    if (l->type->id == TYPE_F16)
        job->program->kernels.to_halves((uint16_t *)blocks, x, l->head_size);
    else
        type_encode(l->type, x, blocks, (size_t)l->head_size);
    cache_put(l, cache_head(l, page_of(job, row, position), head), position % PAGE_TOKENS, blocks);
}

static void store_task(void *context, int task, int thread) {
    const attention_job *job = context;
    const cpu_program *p = job->program;
    const op_attention *o = job->op;
    const attention_space s = space_of(job, thread);
    const int n = o->head_size;
    for (int row = job->runs[task].first; row < job->runs[task].first + job->runs[task].rows; row++) {
        const float *angles = angles_of(job, o->rope, row, s.angles);
        for (int h = 0; h < o->kv_heads; h++) {
            prepare_head(job, s.head, operand_row(p, o->k, row) + h * n, o->k_norm, 1, angles);
            store_head(job, job->keys, row, h, s.head, s.blocks);
            const float *v = operand_row(p, o->v, row) + h * n;
            if (o->v_norm)
                normalise(&p->kernels, s.head, v, NULL, n, o->eps, 1);
            store_head(job, job->values, row, h, o->v_norm ? s.head : v, s.blocks);
        }
    }
}

/* Cuts the rows into runs of up to `longest`, which if `aligned` also end where a panel of keys does. */
static int find_runs(const attention_job *job, int longest, bool aligned) {
    const step_row *rows = job->program->rows;
    int count = 0;
    for (int i = 0; i < job->program->n_rows; i++) {
        const bool follows =
            i > 0 && rows[i].sequence == rows[i - 1].sequence && rows[i].position == rows[i - 1].position + 1;
        if (follows && (aligned ? rows[i].position % longest != 0 : job->runs[count - 1].rows < longest))
            job->runs[count - 1].rows++;
        else
            job->runs[count++] = (run){i, 1};
    }
    return count;
}

/* Positions from `first`, up to but not including `end`. */
typedef struct range {
    int first, end;
} range;

static range visible_to(const attention_job *job, run r) {
    const int position = job->program->rows[r.first].position, window = job->op->window;
    const int ahead = attention_ahead(job->op, job->program->rows[r.first + r.rows - 1].ahead);
    return (range){window ? MAX(0, position - window + 1) : 0, position + r.rows + ahead};
}

static int count_segments(range visible) {
    return DIV_UP(visible.end, SEGMENT_LEN) - visible.first / SEGMENT_LEN;
}

static const float *query_of(const attention_job *job, int row, int head) {
    return operand_row(job->program, job->op->q, row) + head * job->op->head_size * (job->op->gated ? 2 : 1);
}

static void load_queries(const attention_job *job, run r, int kv_head, const attention_space *s) {
    float *out = s->queries;
    for (int row = r.first; row < r.first + r.rows; row++) {
        const float *angles = angles_of(job, job->op->q_rope, row, s->angles);
        for (int h = kv_head * job->group; h < (kv_head + 1) * job->group; h++, out += job->stride)
            prepare_head(job, out, query_of(job, row, h), job->op->q_norm, job->op->scale, angles);
    }
}

/* Turns one row's scores for `scored`, from the segment at `base`, into weights. */
static void weigh_scores(const attention_job *job, int row, int base, range scored, float *scores,
                         float *partial) {
    const range visible = visible_to(job, (run){row, 1});
    const int first = MAX(visible.first, scored.first) - base, end = MIN(visible.end, scored.end) - base;
    const int from = scored.first - base, to = scored.end - base;
    for (int h = 0; h < job->group; h++, scores += SCORES_STRIDE, partial += job->stride) {
        memset(partial, 0, (size_t)job->stride * sizeof *partial);
        if (first >= end) {
            memset(scores + from, 0, (size_t)(to - from) * sizeof *scores);
            continue;
        }
        for (int i = from; i < first; i++)
            scores[i] = -INFINITY;
        for (int i = end; i < to; i++)
            scores[i] = -INFINITY;
        float *figures = partial + job->padded;
        figures[PARTIAL_SUM] =
            job->program->kernels.exponentiate(scores + from, to - from, &figures[PARTIAL_TOP]);
    }
}

/* Writes a partial for each query. One that sees nothing of the segment has a sum of 0. */
static void attend_segment(const attention_job *job, run r, int kv_head, int segment,
                           const attention_space *s, float *partials) {
    const cpu_kernels *k = &job->program->kernels;
    const range visible = visible_to(job, r);
    const int lanes = k->panel_rows, queries = r.rows * job->group, n = job->op->head_size;
    const int base = (visible.first / SEGMENT_LEN + segment) * SEGMENT_LEN;
    const int end = MIN(visible.end, base + SEGMENT_LEN);
    const range scored = {MAX(base, visible.first / PAGE_TOKENS * PAGE_TOKENS), ROUND_UP(end, lanes)};

    memset(s->scores, 0, (size_t)queries * SCORES_STRIDE * sizeof(float));
    for (int at = scored.first; at < end; at += lanes) {
        const product p = {.a = s->queries,
                           .a_stride = (size_t)job->stride * sizeof(float),
                           .tokens = queries,
                           .len = n,
                           .c = s->scores + at - base,
                           .c_stride = SCORES_STRIDE};
        cache_multiply(k, job->keys, cache_head(job->keys, page_of(job, r.first, at), kv_head),
                       at % PAGE_TOKENS / lanes, &p, s->panel);
    }
    for (int i = 0; i < r.rows; i++)
        weigh_scores(job, r.first + i, base, scored, s->scores + i * job->group * SCORES_STRIDE,
                     partials + i * job->group * job->stride);
    for (int at = scored.first; at < end; at += PAGE_TOKENS) {
        const uint8_t *head = cache_head(job->values, page_of(job, r.first, at), kv_head);
        for (int d = 0; d < n; d += lanes) {
            const product p = {.a = s->scores + at - base,
                               .a_stride = SCORES_STRIDE * sizeof(float),
                               .tokens = queries,
                               .len = MIN(PAGE_TOKENS, end - at),
                               .c = partials + d,
                               .c_stride = (size_t)job->stride};
            cache_multiply(k, job->values, head, d / lanes, &p, s->panel);
        }
    }
}

static void merge_partials(const attention_job *job, int queries, float *total, const float *next) {
    for (int i = 0; i < queries; i++, total += job->stride, next += job->stride) {
        float *ours = total + job->padded;
        const float *theirs = next + job->padded;
        if (theirs[PARTIAL_SUM] == 0)
            continue;
        if (ours[PARTIAL_SUM] == 0) {
            memcpy(total, next, (size_t)job->stride * sizeof *total);
            continue;
        }
        const float gap = theirs[PARTIAL_TOP] - ours[PARTIAL_TOP], lower = expf(-fabsf(gap));
        const float keep = gap > 0 ? lower : 1, factor = gap > 0 ? 1 : lower;
        job->program->kernels.blend(total, keep, next, factor, job->op->head_size);
        ours[PARTIAL_SUM] = ours[PARTIAL_SUM] * keep + theirs[PARTIAL_SUM] * factor;
        ours[PARTIAL_TOP] = MAX(ours[PARTIAL_TOP], theirs[PARTIAL_TOP]);
    }
}

static void write_results(const attention_job *job, run r, int kv_head, const float *total) {
    const cpu_kernels *k = &job->program->kernels;
    const int n = job->op->head_size;
    for (int row = r.first; row < r.first + r.rows; row++)
        for (int h = kv_head * job->group; h < (kv_head + 1) * job->group; h++, total += job->stride) {
            float *out = operand_row(job->program, job->op->out, row) + h * n;
            k->scale(out, total, 1 / total[job->padded + PARTIAL_SUM], NULL, n);
            if (job->op->gated)
                k->gate(out, query_of(job, row, h) + n, GATE_SIGMOID, out, n);
        }
}

static float *partials_of(const attention_job *job, run r, int kv_head, int segment) {
    const int queries = r.rows * job->group;
    const int index = (r.first * job->op->heads + kv_head * queries) * job->segments + segment * queries;
    return job->partials + (size_t)index * (size_t)job->stride;
}

static void segment_task(void *context, int task, int thread) {
    const attention_job *job = context;
    const int segment = task % job->segments, kv_head = task / job->segments % job->op->kv_heads;
    const run r = job->runs[task / job->segments / job->op->kv_heads];
    if (segment >= count_segments(visible_to(job, r)))
        return;
    const attention_space s = space_of(job, thread);
    load_queries(job, r, kv_head, &s);
    attend_segment(job, r, kv_head, segment, &s, partials_of(job, r, kv_head, segment));
}

static void merge_task(void *context, int task, int thread) {
    (void)thread;
    const attention_job *job = context;
    const int kv_head = task % job->op->kv_heads;
    const run r = job->runs[task / job->op->kv_heads];
    float *total = partials_of(job, r, kv_head, 0);
    for (int i = 1; i < count_segments(visible_to(job, r)); i++)
        merge_partials(job, r.rows * job->group, total, partials_of(job, r, kv_head, i));
    write_results(job, r, kv_head, total);
}

static void whole_task(void *context, int task, int thread) {
    const attention_job *job = context;
    const int kv_head = task % job->op->kv_heads;
    const run r = job->runs[task / job->op->kv_heads];
    const attention_space s = space_of(job, thread);
    load_queries(job, r, kv_head, &s);
    attend_segment(job, r, kv_head, 0, &s, s.total);
    for (int i = 1; i < count_segments(visible_to(job, r)); i++) {
        attend_segment(job, r, kv_head, i, &s, s.segment);
        merge_partials(job, r.rows * job->group, s.total, s.segment);
    }
    write_results(job, r, kv_head, s.total);
}

static void run_attention(cpu_program *p, const cpu_op *bound) {
    const op_attention *o = &bound->op->attention;
    carver shared = shared_scratch(p);
    attention_job job = carve_job(p, o, &shared);
    /* The tokens of a 4-bit panel of keys share bytes, so one task writes them all. */
    if (o->k.width > 0)
        run_job(p, store_task, &job, find_runs(&job, MAX_PANEL_ROWS, true));

    const int n_runs = find_runs(&job, MAX(1, RUN_QUERIES / job.group), false);
    for (int i = 0; i < n_runs; i++)
        job.segments = MAX(job.segments, count_segments(visible_to(&job, job.runs[i])));
    const int tasks = n_runs * o->kv_heads;
    if (job.segments > 1 && tasks < 4 * p->threads && p->n_rows * o->heads <= job.room / job.segments) {
        run_job(p, segment_task, &job, tasks * job.segments);
        run_job(p, merge_task, &job, tasks);
    } else {
        run_job(p, whole_task, &job, tasks);
    }
}

const op_runner attention_runner = {measure_attention, run_attention};
