/* Cuts an evaluation into steps of rows. Nothing here allocates. */
#include "engine/engine.h"

#include "base/half.h"
#include "base/util.h"

/* How far through the inputs the steps have come. */
typedef struct progress {
    const wyrm_input *input, *end;
    int done; /* tokens of *input */
} progress;

static wyrm_status check_input(const wyrm_engine *e, const wyrm_input *in, wyrm_error *err) {
    TRY(engine_check(e, in->sequence, err));
    if (in->count < 0 || in->outputs < 0 || in->outputs > in->count)
        return FAIL(err, WYRM_ERR_ARGUMENT, "an input of %d tokens cannot have %d outputs", in->count,
                    in->outputs);
    const int context = e->pipeline.options.context;
    const int length = e->sequences[in->sequence].length;
    if (in->count > context - length)
        return FAIL(err, WYRM_ERR_CONTEXT,
                    "%lld tokens do not fit in the context of %d; raise -c or shorten the prompt",
                    (long long)length + in->count, context);
    const int n_tokens = wyrm_vocab_size(e->model->vocab);
    for (int i = 0; i < in->count; i++)
        if (in->tokens[i] < 0 || in->tokens[i] >= n_tokens)
            return FAIL(err, WYRM_ERR_ARGUMENT, "token %d is outside the vocabulary of %d", in->tokens[i],
                        n_tokens);
    return WYRM_OK;
}

static wyrm_status check_inputs(const wyrm_engine *e, const wyrm_input *inputs, int n_inputs,
                                wyrm_error *err) {
    int outputs = 0;
    for (int i = 0; i < n_inputs; i++) {
        TRY(check_input(e, &inputs[i], err));
        for (int j = 0; j < i; j++)
            if (inputs[j].sequence == inputs[i].sequence)
                return FAIL(err, WYRM_ERR_ARGUMENT, "sequence %d has two inputs; join them",
                            inputs[i].sequence);
        outputs += inputs[i].outputs;
        if (outputs > e->pipeline.options.outputs)
            return FAIL(err, WYRM_ERR_ARGUMENT,
                        "more outputs are wanted than the %d that the engine was opened with",
                        e->pipeline.options.outputs);
    }
    return WYRM_OK;
}

/* Takes the next tokens of one input, at most `room` of them, and returns how many. */
static int take_run(progress *p, int room, const wyrm_input **input, int *first) {
    while (p->input < p->end && p->done == p->input->count) {
        p->input++;
        p->done = 0;
    }
    if (p->input == p->end)
        return 0;
    *input = p->input;
    *first = p->done;
    const int count = MIN(room, p->input->count - p->done);
    p->done += count;
    return count;
}

/* Reading one row of a table maps up to 2 MiB of the file around it, so the tables would soon be resident
 * beside the packed head. A head that runs from the file needs those very pages. */
static void release_tables(wyrm_engine *e) {
    enum { ROWS_BETWEEN_RELEASES = 16 };
    if (++e->rows_looked_up % ROWS_BETWEEN_RELEASES != 0)
        return;
    const description *model = &e->model->description;
    const pipeline *p = &e->pipeline;
    if (stage_packs_weights(&p->stages[p->n_stages - 1], &p->options) ||
        model->output.weight.data != model->embedding.data)
        matrix_release(&model->embedding);
    matrix_release(&model->per_layer.table);
}

static wyrm_status build_step(wyrm_engine *e, progress p, step *s, wyrm_error *err) {
    const layout *y = &e->pipeline.layout;
    const wyrm_input *in;
    for (int first, count; (count = take_run(&p, e->limits.rows - s->n_rows, &in, &first));) {
        sequence *seq = &e->sequences[in->sequence];
        TRY(sequence_prepare(e, seq, count, err));
        for (int i = 0; i < count; i++, s->n_rows++) {
            e->rows[s->n_rows] = (step_row){in->sequence, seq->length + i};
            layout_fill_row(y, in->tokens[first + i], seq->length + i,
                            e->stream + (size_t)s->n_rows * (size_t)y->stream_stride);
            release_tables(e);
            if (first + i >= in->count - in->outputs)
                e->outputs[s->n_outputs++] = s->n_rows;
        }
    }
    return WYRM_OK;
}

static void commit_step(wyrm_engine *e, progress *p) {
    const wyrm_input *in;
    for (int room = e->limits.rows, first, count; (count = take_run(p, room, &in, &first)); room -= count)
        sequence_advance(e, &e->sequences[in->sequence], in->tokens + first, count);
    e->steps++;
}

/* Adding 1 to an exponent of all ones carries into the sign bit. The fixed inner count lets it vectorise. */
static bool all_finite(const float *values, int count) {
    enum { RUN = 64 };
    uint32_t carries = 0;
    int i = 0;
    for (; i + RUN <= count; i += RUN)
        for (int j = 0; j < RUN; j++)
            carries |= (float_bits(values[i + j]) & 0x7F800000) + 0x00800000;
    for (; i < count; i++)
        carries |= (float_bits(values[i]) & 0x7F800000) + 0x00800000;
    return carries >> 31 == 0;
}

static wyrm_status keep_scores(wyrm_engine *e, const step_result *result, int n_outputs, wyrm_error *err) {
    const int n_tokens = wyrm_vocab_size(e->model->vocab);
    for (int r = 0; r < n_outputs; r++, e->n_scores++) {
        const size_t from = (size_t)r * (size_t)result->stride;
        float *logits = e->logits + (size_t)e->n_scores * (size_t)n_tokens;
        wyrm_token *ids = result->ids ? e->listed + (size_t)e->n_scores * MAX_SHORTLIST : NULL;
        memcpy(logits, result->values + from, (size_t)result->width * sizeof *logits);
        bool sound = all_finite(logits, result->width);
        for (int i = 0; ids && i < result->width; i++) {
            ids[i] = result->ids[from + (size_t)i];
            sound &= ids[i] >= 0 && ids[i] < n_tokens;
        }
        if (!sound)
            return FAIL(err, WYRM_ERR_DEVICE,
                        "the logits from %s are not finite; run `wyrm verify` on this model, and if --device "
                        "ref fails too, download it again",
                        wyrm_engine_describe(e).device_name);
        e->scores[e->n_scores] = (wyrm_scores){logits, ids, result->width};
    }
    return WYRM_OK;
}

wyrm_status wyrm_eval(wyrm_engine *engine, const wyrm_input *inputs, int n_inputs, int shortlist,
                      wyrm_error *err) {
    engine->n_scores = 0;
    if (n_inputs <= 0)
        return WYRM_OK;
    TRY(check_inputs(engine, inputs, n_inputs, err));
    if (shortlist > MAX_SHORTLIST || shortlist >= wyrm_vocab_size(engine->model->vocab))
        shortlist = 0;
    for (progress p = {inputs, inputs + n_inputs, 0};;) {
        step s = {.rows = engine->rows,
                  .outputs = engine->outputs,
                  .stream = engine->stream,
                  .pages = {engine->page_tables[POOL_FULL], engine->page_tables[POOL_WINDOW]},
                  .shortlist = MAX(shortlist, 0)};
        wyrm_error cause;
        TRY(engine_guard(engine, build_step(engine, p, &s, &cause), &cause, err));
        if (s.n_rows == 0)
            return WYRM_OK;
        step_result result;
        TRY(engine_guard(engine, pipeline_run(&engine->pipeline, s, &result, &cause), &cause, err));
        TRY(engine_guard(engine, keep_scores(engine, &result, s.n_outputs, &cause), &cause, err));
        commit_step(engine, &p);
    }
}

wyrm_scores wyrm_engine_scores(const wyrm_engine *engine, int output) {
    return output >= 0 && output < engine->n_scores ? engine->scores[output] : (wyrm_scores){0};
}
