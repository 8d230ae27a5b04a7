/* Cuts an evaluation into steps of rows. Nothing here allocates. */
#include "engine/engine.h"

#include "base/util.h"

static bool has_values(const sequence *s, int position) {
    const span *tile = sequence_span_at(s, position);
    return tile && tile->values;
}

static wyrm_status check_input(const wyrm_engine *e, const wyrm_input *in, wyrm_error *err) {
    TRY(engine_check(e, in->sequence, err));
    if (in->count < 0 || in->outputs < 0 || in->outputs > in->count)
        return FAIL(err, WYRM_ERR_ARGUMENT, "an input of %d tokens cannot have %d outputs", in->count,
                    in->outputs);
    const int context = e->options.context;
    const sequence *s = &e->sequences[in->sequence];
    const int length = sequence_length(s);
    if (in->count > context - length)
        return FAIL(err, WYRM_ERR_CONTEXT,
                    "%lld tokens do not fit in the context of %d; raise -c or shorten the prompt",
                    (long long)length + in->count, context);
    const int n_tokens = wyrm_vocab_size(e->model->vocab);
    for (int i = 0; i < in->count; i++)
        if (token_is_image_row(in->tokens[i]) ? !has_values(s, length + i)
                                              : in->tokens[i] < 0 || in->tokens[i] >= n_tokens)
            return FAIL(err, WYRM_ERR_ARGUMENT, "token %d is outside the vocabulary of %d", in->tokens[i],
                        n_tokens);
    return WYRM_OK;
}

/* Fills in e->tasks. */
static wyrm_status accept_inputs(wyrm_engine *e, const wyrm_input *inputs, int n_inputs, int *outputs,
                                 wyrm_error *err) {
    for (int i = 0; i < n_inputs; i++) {
        TRY(check_input(e, &inputs[i], err));
        for (int j = 0; j < i; j++)
            if (inputs[j].sequence == inputs[i].sequence)
                return FAIL(err, WYRM_ERR_ARGUMENT, "sequence %d has two inputs; join them",
                            inputs[i].sequence);
        if (inputs[i].outputs > e->options.outputs - *outputs)
            return FAIL(err, WYRM_ERR_ARGUMENT,
                        "more outputs are wanted than the %d that the engine was opened with",
                        e->options.outputs);
        e->tasks[i] = (task){.input = inputs[i], .first_score = *outputs};
        *outputs += inputs[i].outputs;
    }
    return WYRM_OK;
}

/* Reading one row of a table maps up to 2 MiB of the file around it, so the tables would soon be resident
 * beside the packed head. A head that runs from the file needs those very pages. */
static void release_tables(wyrm_engine *e) {
    enum { ROWS_BETWEEN_RELEASES = 16 };
    if (++e->rows_looked_up % ROWS_BETWEEN_RELEASES != 0)
        return;
    const tower *model = &e->model->text;
    bool head_is_mapped = false;
    for (const lane *l = e->lanes; l < e->lanes + MAX_LANES; l++)
        head_is_mapped |= lane_is_open(l) && !stage_packs_weights(&l->stages[l->n_stages - 1], &l->options);
    if (!head_is_mapped || model->output.weight.data != model->embedding.data)
        matrix_release(&model->embedding);
    matrix_release(&model->per_layer.table);
}

static int next_rope_position(const wyrm_engine *e, const sequence *s) {
    int position = s->length;
    for (int i = 0; e->model->text.ropes[0].axes && i < s->length; i++)
        position -= !token_takes_position(s->tokens[i]);
    return position;
}

/* `position` is the one that text would have here. */
static void fill_image_row(const wyrm_engine *e, step_row *row, int position, float *stream) {
    const tower *model = &e->model->text;
    const span *tile = sequence_span_at(&e->sequences[row->sequence], row->position);
    const int at = row->position - tile->first;
    const int corner = position - MIN(at, image_positions(model, tile->columns, tile->rows));
    const int place[N_AXES] = {model->ropes[0].axes ? corner : position, corner + at / tile->columns,
                               corner + at % tile->columns};
    layout_fill_image_row(&e->layout, tile->values + (size_t)at * (size_t)model->width, place, stream);
    row->ahead = model->joint_rows ? span_end(tile) - 1 - row->position : 0;
}

static wyrm_status add_rows(wyrm_engine *e, const task *t, step *s, wyrm_error *err) {
    const wyrm_input *in = &t->input;
    const int length = e->sequences[in->sequence].length;
    TRY(sequence_prepare(e, in->sequence, t->rows, t->lane, err));
    int position = next_rope_position(e, &e->sequences[in->sequence]);
    for (int i = 0; i < t->rows; i++, s->n_rows++) {
        const wyrm_token token = in->tokens[t->done + i];
        float *stream = e->stream + (size_t)s->n_rows * (size_t)e->layout.stream_stride;
        e->rows[s->n_rows] = (step_row){in->sequence, .position = length + i};
        if (token_is_image_row(token))
            fill_image_row(e, &e->rows[s->n_rows], position, stream);
        else
            layout_fill_row(&e->layout, token, position, stream);
        position += token_takes_position(token);
        release_tables(e);
        const int output = t->done + i - (in->count - in->outputs);
        if (output >= 0) {
            e->score_of_output[s->n_outputs] = t->first_score + output;
            e->outputs[s->n_outputs++] = s->n_rows;
        }
    }
    return WYRM_OK;
}

static void keep_scores(wyrm_engine *e, const step_result *result, int n_outputs) {
    for (int r = 0; r < n_outputs; r++) {
        const size_t from = (size_t)r * (size_t)result->stride, to = (size_t)e->score_of_output[r];
        float *logits = e->logits + to * (size_t)wyrm_vocab_size(e->model->vocab);
        wyrm_token *ids = result->ids ? e->listed + to * MAX_SHORTLIST : NULL;
        memcpy(logits, result->values + from, (size_t)result->width * sizeof *logits);
        if (ids)
            memcpy(ids, result->ids + from, (size_t)result->width * sizeof *ids);
        e->scores[to] = (wyrm_scores){logits, ids, result->width};
    }
}

/* For a step that has `used` rows. An image whose rows see one another goes into it whole, or not at all. */
static int rows_that_fit(const wyrm_engine *e, const task *t, int used) {
    const lane *l = &e->lanes[t->lane];
    const int length = e->sequences[t->input.sequence].length;
    const int rows = MIN(MAX(l->step_rows - used, 0), t->input.count - t->done);
    const span *cut = rows ? sequence_joint_span(e, t->input.sequence, length + rows) : NULL;
    if (!cut)
        return rows;
    return used + span_end(cut) - length <= l->options.batch ? span_end(cut) - length
                                                             : MAX(cut->first - length, 0);
}

/* Takes what fits of the tasks that share the first one's lane. */
static wyrm_status run_step(wyrm_engine *e, task *first, const task *end, int shortlist, wyrm_error *err) {
    lane *l = &e->lanes[first->lane];
    step s = {.rows = e->rows,
              .outputs = e->outputs,
              .stream = e->stream,
              .pages = {e->page_tables[POOL_FULL], e->page_tables[POOL_WINDOW]},
              .shortlist = shortlist};
    for (task *t = first; t < end; t++) {
        if ((t->rows = t->lane == first->lane ? rows_that_fit(e, t, s.n_rows) : 0) > 0)
            TRY(add_rows(e, t, &s, err));
        s.revocable |= t->rows > 1 && t->input.outputs > 1;
    }
    s.revocable &= s.n_rows <= MOST_REVOCABLE_ROWS && engine_state_bytes(e);
    step_result result;
    governor_before_step(&e->governor);
    const double started = clock_seconds();
    TRY(lane_run(l, &s, wyrm_vocab_size(e->model->vocab), &result, err));
    TRY(gguf_check_unchanged(e->model->file, err));
    const double now = clock_seconds();
    forecast_observe(&l->forecast, &s, now - started, now);
    keep_scores(e, &result, s.n_outputs);
    for (task *t = first; t < end; t->done += t->rows, t++)
        if (t->rows > 0)
            sequence_advance(e, &e->sequences[t->input.sequence], t->input.tokens + t->done, t->rows,
                             t->lane);
    head_follow(e, l, &s);
    e->steps++;
    governor_after_step(&e->governor);
    return WYRM_OK;
}

static wyrm_status run_tasks(wyrm_engine *e, task *tasks, int n_tasks, int shortlist, wyrm_error *err) {
    for (task *t = tasks; t < tasks + n_tasks; t++)
        t->lane = choose_lane(e, t->input.sequence, t->input.count - t->done);
    for (task *t = tasks; t < tasks + n_tasks; t++)
        while (t->done < t->input.count)
            TRY(run_step(e, t, tasks + n_tasks, shortlist, err));
    return WYRM_OK;
}

wyrm_status sequence_catch_up_by(wyrm_engine *e, int index, int most, wyrm_error *err) {
    TRY(engine_check(e, index, err));
    const sequence *s = &e->sequences[index];
    if (text_prefix(s->tokens + s->length, s->lost) < s->lost)
        return FAIL(err, WYRM_ERR_DEVICE,
                    "a device has failed and taken an image with it; submit its prompt again");
    task again = {.input = {index, s->tokens + s->length, MIN(s->lost, most), 0}};
    wyrm_error cause;
    return run_tasks(e, &again, 1, 0, &cause) == WYRM_OK ? WYRM_OK : engine_recover(e, &cause, err);
}

wyrm_status sequence_catch_up(wyrm_engine *e, int index, wyrm_error *err) {
    TRY(engine_check(e, index, err));
    for (const sequence *s = &e->sequences[index]; s->lost > 0;) {
        if (e->interrupter.ask && e->interrupter.ask(e->interrupter.user))
            return FAIL(err, WYRM_ERR_CANCELLED,
                        "interrupted with %d tokens still to read again after a fault; try again to go on",
                        s->lost);
        TRY(sequence_catch_up_by(e, index, e->options.batch, err));
    }
    return WYRM_OK;
}

interrupter engine_swap_interrupter(wyrm_engine *e, interrupter next) {
    const interrupter before = e->interrupter;
    e->interrupter = next;
    return before;
}

int engine_input_progress(const wyrm_engine *e, int input) {
    return e->tasks[input].done;
}

void wyrm_engine_set_interrupt(wyrm_engine *engine, wyrm_interrupt_fn *interrupted, void *user) {
    engine->interrupter = (interrupter){interrupted, user};
}

/* A fault while one sequence catches up may set another back, so each round looks at them all. */
static wyrm_status finish_tasks(wyrm_engine *e, int n_tasks, int shortlist, wyrm_error *err) {
    for (wyrm_error cause;;) {
        const task *t = e->tasks, *end = t + n_tasks;
        while (t < end && (t->done == t->input.count || e->sequences[t->input.sequence].lost == 0))
            t++;
        if (t < end)
            TRY(sequence_catch_up(e, t->input.sequence, err));
        else if (run_tasks(e, e->tasks, n_tasks, shortlist, &cause) != WYRM_OK)
            TRY(engine_recover(e, &cause, err));
        else
            return WYRM_OK;
    }
}

wyrm_status wyrm_eval(wyrm_engine *engine, const wyrm_input *inputs, int n_inputs, int shortlist,
                      wyrm_error *err) {
    engine->n_scores = 0;
    int outputs = 0;
    TRY(accept_inputs(engine, inputs, n_inputs, &outputs, err));
    if (shortlist < 0 || shortlist > MAX_SHORTLIST || shortlist >= wyrm_vocab_size(engine->model->vocab))
        shortlist = 0;
    memset(engine->scores, 0, (size_t)outputs * sizeof *engine->scores);
    const wyrm_status status = finish_tasks(engine, MAX(n_inputs, 0), shortlist, err);
    if (status == WYRM_OK || status == WYRM_ERR_CANCELLED)
        engine->n_scores = outputs;
    return status;
}

wyrm_scores wyrm_engine_scores(const wyrm_engine *engine, int output) {
    return output >= 0 && output < engine->n_scores ? engine->scores[output] : (wyrm_scores){0};
}
