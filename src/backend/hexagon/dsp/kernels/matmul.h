/* Matmul and the gated product on HVX. A lane is a row of the matrix, so no sum runs across a vector. */
#ifndef HEXAGON_MATMUL_H
#define HEXAGON_MATMUL_H

#include "gates.h"
#include "inputs.h"

enum { HMX_LEAST_ROWS = 3 }; /* expanding a weight costs less than three products with it on HVX */

/* Consecutive rows of a product that share their weights: all of a step's, or those of one expert. Each group
 * begins where the one before it ends. */
typedef struct row_group {
    uint32_t weights; /* what is added to its matrices' places */
    int first, count;
} row_group;

typedef void grouped_product(const context *c, const row_group *groups, const row_group *end);

/* The groups, or parts of them, whose inputs are held at one time. */
typedef struct pass {
    const row_group *next, *end; /* those still to come */
    int taken;                   /* of the next one's rows */
    int n_groups;
    row_group groups[INPUT_ROWS];
} pass;

INLINE void begin_passes(pass *p, const row_group *groups, const row_group *end) {
    p->next = groups;
    p->end = end;
    p->taken = 0;
}

/* A group takes a multiple of `grain` rows of the room. Each part of one reads the weights again, so it is
 * cut only if it is longer than `longest`. False once all are done. */
INLINE bool next_pass(pass *p, int room, int longest, int grain) {
    for (p->n_groups = 0; p->next < p->end;) {
        const int count = MIN(longest, p->next->count - p->taken);
        if ((room -= (count + grain - 1) & -grain) < 0)
            break;
        p->groups[p->n_groups++] = (row_group){p->next->weights, p->next->first + p->taken, count};
        if ((p->taken += count) == p->next->count) {
            p->next++;
            p->taken = 0;
        }
    }
    return p->n_groups > 0;
}

/* Work is dealt out in units: one panel, or for a gated product the same panel of each of its matrices. An
 * op's units follow one another in memory. */
typedef struct unit {
    int part, panel;
} unit;

INLINE int unit_panels(const context *c) {
    return c->op->kind == DSP_GLU ? c->op->matmul.n_parts : 1;
}

INLINE int count_panels(const dsp_matrix *m) {
    return lanes_up(m->rows) >> 5;
}

static int count_units(const context *c) {
    const dsp_matmul *o = &c->op->matmul;
    int count = 0;
    for (int i = 0; i < o->n_parts; i += unit_panels(c))
        count += count_panels(&o->parts[i]);
    return count;
}

/* The index after the last gives the end of the last part. */
INLINE unit find_unit(const context *c, int index) {
    const dsp_matmul *o = &c->op->matmul;
    unit u = {0, index};
    for (; u.part + unit_panels(c) < o->n_parts && u.panel >= count_panels(&o->parts[u.part]); u.part++)
        u.panel -= count_panels(&o->parts[u.part]);
    return u;
}

static uint32_t largest_unit_bytes(const context *c) {
    uint32_t bytes = 0;
    for (int i = 0; i < c->op->matmul.n_parts; i++)
        bytes = MAX(bytes, (uint32_t)c->op->matmul.parts[i].panel_stride);
    return bytes;
}

INLINE uint32_t panel_place(const context *c, int part, int panel) {
    const dsp_matrix *m = &c->op->matmul.parts[part];
    return m->at + panel * m->panel_stride;
}

/* Consecutive units of a group's weights, wherever they are to be read. */
typedef struct unit_run {
    const row_group *group;
    int first, end;
    uint32_t at, bytes; /* in its weights */
    const uint8_t *data;
} unit_run;

/* Starts them on their way into `room` by DMA. If that is NULL, they are read where they lie. */
static unit_run fetch_units(const context *c, const row_group *group, int first, int end, transfer *t,
                            void *room) {
    const unit from = find_unit(c, first), to = find_unit(c, end);
    const uint32_t at = panel_place(c, from.part, from.panel), bytes = panel_place(c, to.part, to.panel) - at;
    const uint8_t *data = c->buffer + group->weights + at;
    if (room)
        transfer_start(t, room, data, bytes, PAST_THE_CACHE);
    return (unit_run){group, first, end, at, bytes, room ? room : data};
}

INLINE const vec *panel_in(const context *c, const unit_run *run, int part, int panel) {
    return (const vec *)(run->data + (panel_place(c, part, panel) - run->at));
}

/* Everything after the products `y`, of which there is one for each of the unit's panels. */
static void finish_unit(const context *c, unit u, int row, vec *y) {
    const dsp_matmul *o = &c->op->matmul;
    const int first = u.panel * LANES, count = o->parts[u.part].rows - first;
    for (int i = 0; i < unit_panels(c); i++)
        if (o->parts[u.part + i].bias)
            y[i] = f_add(y[i], ((const vec *)place(c, o->parts[u.part + i].bias))[u.panel]);
    vec result = y[0];
    if (c->op->kind == DSP_GLU) {
        const gate g = gate_of(c, &o->gate);
        result = f_multiply(result, f4_gate(&g, four_of(result)).v[0]);
        if (o->n_parts == 2 || o->factor.width)
            result =
                f_multiply(result, o->n_parts == 2 ? y[1] : load(row_of(c, o->factor, row) + first, count));
    }
    if (o->softcap > 0) {
        const vec not_finite = f_abs(result) >= splat(SOUND_LIMIT); /* must not be capped out of sight */
        result = f_scale(f_half_tanh(f_scale(result, 2 / o->softcap)), o->softcap) | not_finite;
    }
    float *out = row_of(c, o->outs[u.part], row) + first;
    store(out, o->accumulate ? f_add(load(out, count), result) : result, count);
}

/* Columns 2 * pair and the next, from slices of floats. */
INLINE void float_columns(int form, const vec *slices, int pair, vec *even, vec *odd) {
    if (form == FORM_F16) {
        f_widen(slices[pair], even, odd);
    } else if (form == FORM_BF16) {
        *even = Q6_Vw_vasl_VwR(slices[pair], 16);
        *odd = slices[pair] & ~0xFFFF;
    } else {
        *even = slices[2 * pair];
        *odd = slices[2 * pair + 1];
    }
}

/* `x` is padded with zeros. */
static vec dot_floats(int form, const vec *slices, const vec *x, int columns) {
#ifdef MULTIPLIERS_ARE_FLOATS
    if (form == FORM_F16)
        return f_dot_halves(slices, x, columns);
#endif
    four sums = four_of(Q6_V_vzero()), weights, inputs;
    for (int first = 0; first < columns; first += 4) {
        float_columns(form, slices, first / 2, &weights.v[0], &weights.v[1]);
        float_columns(form, slices, first / 2 + 1, &weights.v[2], &weights.v[3]);
        EACH(i) inputs.v[i] = splat(((const float *)x)[first + i]);
        sums = f4_add_product(sums, weights, inputs);
    }
    return f_add(f_add(sums.v[0], sums.v[1]), f_add(sums.v[2], sums.v[3]));
}

/* A transfer or a prefetch is worth its cost from about this size. */
enum { RUN_BYTES = 32768 };

typedef struct product {
    input_rows in;
    pass pass;
    int inputs[INPUT_ROWS]; /* which of `in` each row of the pass reads */
    int n_units, run_units;
    int group_units;     /* units are numbered on through the groups, each of which has whole runs */
    uint32_t room_bytes; /* each worker has two such in VTCM; 0 if the weights come through the cache */
    shared_tasks quantising, describing;
    atomic_int next_unit;
} product;

INLINE vec multiply_panel(const product *p, const dsp_matrix *m, const vec *panel, int row) {
    const input_rows *in = &p->in;
    const int width = in->c->op->matmul.in.width, first = row * in->n_fours;
    if (m->form >= FORM_F16)
        return f_scale(dot_floats(m->form, panel + 1, in->floats + 4 * first, width), in->norms[row]);
    const vec sum = dot_panel(m, panel, slices_up(width) >> 6, place(in->c, m->table),
                              (const input_block *)(in->blocks + 2 * first));
    return f_multiply(f_scale(f_from_int(sum), in->factors[row]), panel[0]);
}

static void multiply_run(const product *p, const unit_run *run) {
    const context *c = p->in.c;
    const int first = run->group->first, count = run->group->count;
    const int *inputs = p->inputs + (first - p->pass.groups[0].first);
    for (int index = run->first; index < run->end; index++) {
        const unit u = find_unit(c, index);
        for (int row = 0; row < count; row++) {
            vec y[2];
            for (int i = 0, part = u.part; i < unit_panels(c); i++, part++)
                y[i] = multiply_panel(p, &c->op->matmul.parts[part], panel_in(c, run, part, u.panel),
                                      inputs[row]);
            finish_unit(c, u, first + row, y);
        }
    }
}

/* It has no group if none is left. */
static unit_run take_run(product *p, transfer *t, int room) {
    const context *c = p->in.c;
    int first = atomic_fetch_add(&p->next_unit, p->run_units);
    if (first >= p->pass.n_groups * p->group_units)
        return (unit_run){NULL};
    const row_group *group = p->pass.groups;
    for (; first >= p->group_units; first -= p->group_units)
        group++;
    const unit_run run = fetch_units(c, group, first, MIN(first + p->run_units, p->n_units), t,
                                     p->room_bytes ? c->held.vtcm + VTCM_KEPT + room * p->room_bytes : NULL);
    if (!p->room_bytes)
        prefetch(run.data, run.bytes);
    return run;
}

/* Memory is never left idle: a worker's first weights come in while the input is quantised, and its next
 * while it multiplies. */
static void product_task(void *job, int task, int worker) {
    (void)task;
    product *p = job;
    transfer t;
    unit_run next = take_run(p, &t, 2 * worker);
    workers_share(&p->quantising, quantise_piece, &p->in, p->in.n_rows * ROW_PIECES, worker);
    workers_share(&p->describing, describe_piece, &p->in, p->in.n_rows * ROW_PIECES, worker);
    for (int turn = 1; next.group; turn ^= 1) {
        const unit_run run = next;
        if (p->room_bytes)
            transfer_wait();
        next = take_run(p, &t, 2 * worker + turn);
        multiply_run(p, &run);
    }
}

/* An input that several experts read is quantised once. */
static void list_inputs(product *p) {
    const context *c = p->in.c;
    const bool gathers = c->op->matmul.gathered.at;
    const row_group *last = &p->pass.groups[p->pass.n_groups - 1];
    int n = 0;
    for (int row = p->pass.groups[0].first, *input = p->inputs; row < last->first + last->count; row++) {
        const int source = gathers ? c->owners[row] : row;
        int i = gathers ? 0 : n;
        while (i < n && p->in.rows[i] != source)
            i++;
        if (i == n)
            p->in.rows[n++] = source;
        *input++ = i;
    }
    p->in.n_rows = n;
}

static void matmul(const context *c, const row_group *groups, const row_group *end) {
    const dsp_matmul *o = &c->op->matmul;
    const uint32_t unit_bytes = largest_unit_bytes(c);
    product p; /* too large to clear for every token */
    p.in.c = c;
    p.in.n_fours = fours_up(o->in.width) / FOUR_LANES;
    p.in.blocks = place(c, c->program->shared);
    p.in.floats = NULL;
    for (int i = 0; i < o->n_parts; i++)
        if (o->parts[i].form >= FORM_F16)
            p.in.floats = p.in.blocks + 2 * INPUT_ROWS * p.in.n_fours;
    p.n_units = count_units(c);
    p.run_units =
        MAX(1, (int)MIN(RUN_BYTES / unit_bytes, (uint32_t)(p.n_units * (end - groups)) / MAX_WORKERS));
    p.group_units = DIV_UP(p.n_units, p.run_units) * p.run_units;
    p.room_bytes = p.run_units * unit_bytes;
    if (!(c->held.features & FEATURE_DMA) ||
        VTCM_KEPT + 2 * workers_count() * p.room_bytes > c->held.vtcm_bytes)
        p.room_bytes = 0;
    for (begin_passes(&p.pass, groups, end); next_pass(&p.pass, INPUT_ROWS, INPUT_ROWS, 1);) {
        list_inputs(&p);
        p.quantising = p.describing = (shared_tasks){0};
        p.next_unit = 0;
        workers_run(product_task, &p, workers_count());
    }
}

#endif
