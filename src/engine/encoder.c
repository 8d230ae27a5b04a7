/* An encoder is one lane, whose sequences last for one step. */
#include "engine/encoder.h"

#include "backend/standing.h"
#include "base/finite.h"
#include "base/log.h"
#include "base/random.h"
#include "base/util.h"
#include "engine/lane.h"
#include "host/power.h"

#include <stdlib.h>

/* Multiply-adds between looks at the interrupter, on a device with no limit of its own. */
#define USUAL_PART_WORK 1e10

enum { MOST_TIMED_ROWS = 1024 };

struct encoder {
    const tower *model;
    const gguf *file;
    wyrm_engine_options options;
    encoder_limits limits;
    backend_list spares; /* the best first */
    bool automatic, recovers;
    lane lane;
    layout layout; /* which outlasts a lane */
    governor governor;
    uint64_t runs;

    arena memory;
    float *stream;
    step_row *rows;
    int32_t *pages; /* [inputs][as many as the longest can have] */
};

static wyrm_status load_lane(encoder *e, const backend *b, wyrm_error *err) {
    lane *l = &e->lane;
    TRY(lane_plan(l, b, e->model, &e->options, err));
    if (stage_is_offloaded(l->stages)) {
        TRY(standing_prove_encoding(lane_device(l), err));
        if (e->recovers)
            TRY(lane_watch(l, err));
    }
    TRY(lane_load(l, NULL, err));
    return lane_reserve(l, POOL_FULL, DIV_UP(e->limits.rows, PAGE_TOKENS) + e->limits.inputs - 1, err);
}

/* Takes the first spare that loads. If none does, the error is the last one's. */
static wyrm_status place(encoder *e, exclusions *left_out, wyrm_error *err) {
    const backend **spares = e->spares.items;
    wyrm_error why;
    do {
        const backend *b = spares[0];
        memmove((void *)spares, (const void *)(spares + 1), MAX_DEVICES * sizeof *spares);
        if (load_lane(e, b, &why) == WYRM_OK) {
            e->layout = e->lane.layout;
            exclusions_log(left_out, b);
            return WYRM_OK;
        }
        lane_close(&e->lane);
        exclusions_add(left_out, b, &why);
    } while (spares[0] && e->automatic);
    return FAIL(err, why.status, "%s", why.message);
}

/* As far as the first that has attention. */
typedef struct sample_layers {
    tower model;
    const encoder *whole;
} sample_layers;

/* The first run is not timed, since it touches every page. */
static wyrm_status time_sample(void *user, const backend *b, double *row_seconds, wyrm_error *err) {
    const sample_layers *sample = user;
    const int rows = MIN(sample->whole->limits.rows, MOST_TIMED_ROWS);
    wyrm_engine_options options = sample->whole->options;
    options.device = b->name;
    options.power = WYRM_POWER_MAX;
    options.recovery = WYRM_ON; /* so that a crash counts against the device */
    encoder *e;
    TRY(encoder_open(&sample->model, sample->whole->file, &options, (encoder_limits){rows, 1}, &e, err));
    e->spares = (backend_list){0};
    uint64_t random = 1;
    for (int i = 0; i < rows * e->layout.stream_stride; i++)
        e->stream[i] = (float)random_unit(&random) - 0.5f;
    wyrm_status status = WYRM_OK;
    for (int run = 0; run < 2 && status == WYRM_OK; run++) {
        const double start = clock_seconds();
        status = encoder_run(e, &rows, 1, (interrupter){0}, &(step_result){0}, err);
        *row_seconds = (clock_seconds() - start) / rows * sample->whole->model->n_layers /
                       MAX(1, sample->model.n_layers);
    }
    encoder_close(e);
    return status;
}

static backend_list rank_devices(const encoder *e, exclusions *left_out) {
    const backend_list usable = devices_for_auto(e->model, &e->options, left_out);
    if (!usable.items[1])
        return usable;
    sample_layers sample = {*e->model, e};
    const block *blocks = e->model->blocks;
    int count = 0;
    for (bool attends = false; count < e->model->n_blocks; count++) {
        if (attends && blocks[count].layer > blocks[count - 1].layer)
            break;
        attends |= blocks[count].kind == BLOCK_ATTENTION;
    }
    sample.model.n_blocks = count;
    sample.model.n_layers = count ? blocks[count - 1].layer + 1 : 0;
    return speeds_rank_for_encoder(e->model, &e->options, &usable, time_sample, &sample, left_out);
}

wyrm_engine_options encoder_lane_options(wyrm_engine_options o, encoder_limits limits) {
    o.gpu_layers = o.gpu_layers == 0 ? 0 : -1;
    o.context = o.batch = o.outputs = limits.rows;
    o.sequences = limits.inputs;
    o.key_type = o.value_type = WYRM_KV_F16;
    o.mapped_expert_layers = 0;
    o.profile = false;
    return o;
}

static wyrm_status start(encoder *e, wyrm_error *err) {
    TRY(backends_parse(e->options.device, &e->spares, err));
    TRY(governor_open(&e->governor, e->options.power, err));
    const backend **named = e->spares.items;
    e->automatic = !named[0];
    e->recovers =
        e->options.recovery == WYRM_ON || (e->options.recovery == WYRM_AUTO && (!named[0] || named[1]));
    exclusions left_out = {0};
    if (e->automatic)
        e->spares = rank_devices(e, &left_out);
    else
        named[1] = backend_offloads(named[0]) ? backend_fallback() : NULL;
    TRY(place(e, &left_out, err));

    const size_t rows = (size_t)e->limits.rows;
    e->stream = ARENA_NEW(&e->memory, float, rows *(size_t)e->layout.stream_stride);
    e->rows = ARENA_NEW(&e->memory, step_row, rows);
    e->pages = ARENA_NEW(&e->memory, int32_t, (size_t)e->limits.inputs *DIV_UP(rows, PAGE_TOKENS));
    return e->stream && e->rows && e->pages ? WYRM_OK : FAIL_MEMORY(err);
}

wyrm_status encoder_open(const tower *t, const gguf *file, const wyrm_engine_options *options,
                         encoder_limits limits, encoder **opened, wyrm_error *err) {
    *opened = NULL;
    encoder *e = malloc(sizeof *e);
    if (!e)
        return FAIL_MEMORY(err);
    *e = (encoder){
        .model = t, .file = file, .options = encoder_lane_options(*options, limits), .limits = limits};
    const wyrm_status status = start(e, err);
    if (status == WYRM_OK)
        *opened = e;
    else
        encoder_close(e);
    return status;
}

void encoder_close(encoder *e) {
    if (!e)
        return;
    lane_close(&e->lane);
    governor_close(&e->governor);
    arena_free(&e->memory);
    free(e);
}

const program *encoder_program(const encoder *e) {
    return e->lane.stages[0].program;
}

const layout *encoder_layout(const encoder *e) {
    return &e->layout;
}

float *encoder_row(encoder *e, int row) {
    return e->stream + (size_t)row * (size_t)e->layout.stream_stride;
}

static wyrm_status lay_out_step(encoder *e, const int *lengths, int n_inputs, step *s, wyrm_error *err) {
    const int table_length = DIV_UP(e->limits.rows, PAGE_TOKENS);
    *s = (step){.rows = e->rows, .stream = e->stream, .pages[POOL_FULL] = e->pages};
    memset(e->pages, -1, (size_t)e->limits.inputs * (size_t)table_length * sizeof *e->pages);
    for (int input = 0, page = 0; input < n_inputs; input++) {
        const int length = lengths[input];
        if (input >= e->limits.inputs || length < 1 || length > e->limits.rows - s->n_rows)
            return FAIL(err, WYRM_ERR_ARGUMENT,
                        "the encoder takes up to %d inputs of %d rows in all, none empty", e->limits.inputs,
                        e->limits.rows);
        for (int i = 0; i < length; i++)
            e->rows[s->n_rows++] = (step_row){input, i, length - 1 - i};
        for (int i = 0; i * PAGE_TOKENS < length; i++)
            e->pages[input * table_length + i] = page++;
    }
    return WYRM_OK;
}

static double op_work(const op *o, const step *s) {
    double work = 0;
    for (int i = 0; i < op_matrix_count(o); i++)
        work += (double)op_matrix(o, i)->rows * op_matrix(o, i)->cols * s->n_rows;
    for (const step_row *r = s->rows; o->kind == OP_ATTENTION && r < s->rows + s->n_rows; r++)
        work += 2.0 * o->attention.out.width * (r->position + r->ahead + 1);
    return work;
}

/* As many whole blocks as keep the part short, and at least one. */
static int end_of_part(const stage *st, const step *s) {
    const plan *p = &st->plan;
    const double limit = st->device->step_work > 0 ? st->device->step_work : USUAL_PART_WORK;
    int end = p->n_ops;
    double work = 0;
    for (int i = s->first_op; i < p->n_ops && st->device->backend->cuts_steps; i++) {
        if (i > s->first_op && p->ops[i].resumable)
            end = i;
        work += op_work(&p->ops[i], s);
        if (work > limit && end < p->n_ops)
            return end;
    }
    return p->n_ops;
}

static wyrm_status run_parts(encoder *e, step s, interrupter stop, step_result *result, wyrm_error *err) {
    lane *l = &e->lane;
    const plan *p = &l->stages[0].plan;
    for (; s.first_op < p->n_ops; s.first_op = s.end_op) {
        if (stop.ask && stop.ask(stop.user))
            return FAIL(err, WYRM_ERR_CANCELLED, "interrupted while encoding");
        s.end_op = end_of_part(l->stages, &s);
        governor_before_step(&e->governor);
        TRY(lane_run(l, &s, 0, result, err));
        governor_after_step(&e->governor);
    }
    *result = (step_result){result->values + p->encoded.offset, NULL, p->encoded.width, result->stride};
    for (int r = 0; r < s.n_rows; r++)
        if (!floats_are_finite(result->values + (size_t)r * (size_t)result->stride, (size_t)result->width)) {
            error_set(
                &l->fault, WYRM_ERR_DEVICE,
                "the encoder's rows from %s are not finite; if --device cpu fails too, download '%s' again",
                lane_device(l)->name, e->file->path);
            return FAIL(err, l->fault.status, "%s", l->fault.message);
        }
    return WYRM_OK;
}

/* A device that was asked for by name and cannot take one run is not usable, which is an error. */
static wyrm_status recover(encoder *e, wyrm_error *err) {
    const wyrm_error cause = e->lane.fault;
    const char *culprit = lane_device(&e->lane)->backend->driver->title;
    const bool has_spare = e->recovers && e->spares.items[0] && (e->automatic || e->runs > 0);
    if (!has_spare)
        return FAIL(err, cause.status, "%s", cause.message);
    lane_close(&e->lane);
    e->options.kernels = NULL;
    if (place(e, &(exclusions){0}, err) != WYRM_OK) {
        error_prefix(err, "%s; and no other device can take over", cause.message);
        return cause.status;
    }
    LOG_WARNING("the %s failed, so the %s takes over the encoder: %s", culprit,
                lane_device(&e->lane)->backend->driver->title, cause.message);
    return WYRM_OK;
}

wyrm_status encoder_run(encoder *e, const int *lengths, int n_inputs, interrupter stop, step_result *result,
                        wyrm_error *err) {
    if (!lane_is_open(&e->lane) || (e->lane.fault.status != WYRM_OK && stage_is_offloaded(e->lane.stages)))
        return FAIL(err, WYRM_ERR_DEVICE, "the encoder's device has failed; start again, with --device cpu");
    step s;
    TRY(lay_out_step(e, lengths, n_inputs, &s, err));
    for (;;) {
        const wyrm_status status = run_parts(e, s, stop, result, err);
        TRY(gguf_check_unchanged(e->file, err));
        e->runs += status == WYRM_OK;
        if (status == WYRM_OK || status == WYRM_ERR_CANCELLED)
            return status;
        TRY(recover(e, err));
    }
}
