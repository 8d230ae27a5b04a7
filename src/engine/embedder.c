/* Embedding and reranking: passages are tokenized, packed into an encoder's steps, and read out. */
#include "wyrm/embed.h"

#include "backend/backends.h"
#include "base/finite.h"
#include "base/log.h"
#include "base/util.h"
#include "engine/embedder.h"
#include "model/model.h"
#include "model/readout.h"
#include "text/tokenizer/passage.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>

enum {
    USUAL_CONTEXT = 4096,
    MAX_ROWS = 8192,
    MAX_STEP_INPUTS = 64,
    MAX_TOKEN_BYTES = 256, /* a text with more than this for each token of the context is refused unread */
};

/* Multiply-adds that a phone's CPU does in less time than another device takes to load. */
#define LITTLE_WORK 3e10

struct wyrm_embedder {
    const wyrm_model *model;
    int context, batch;

    pthread_mutex_t lock; /* of the next four, and never held through a step */
    pthread_cond_t turn_ended;
    uint64_t turns_given, turns_ended;
    wyrm_embedder_info info;
    char device_names[MAX_DEVICES][sizeof((device *)0)->name]; /* these outlive their devices */
    int n_devices;

    /* These belong to the call whose turn it is. */
    encoder *encoder;
    float *vectors, *scratch; /* [MAX_STEP_INPUTS], and one more for the second, of readout_stride */
};

int wyrm_embedder_context(const wyrm_model *model, const wyrm_engine_options *options) {
    const int asked = !options || options->context < 0 ? USUAL_CONTEXT
                      : options->context               ? options->context
                                                       : MAX_ROWS;
    return MIN(MIN(asked, MAX_ROWS), model->info.context);
}

encoder_limits embedder_limits(const wyrm_model *model, const wyrm_engine_options *options) {
    return (encoder_limits){MAX(wyrm_embedder_context(model, options), MIN(options->batch, MAX_ROWS)),
                            MAX_STEP_INPUTS};
}

/* The device changes if one fails, and no back end comes back. */
static void describe_device(wyrm_embedder *e) {
    const program *p = encoder_program(e->encoder);
    if (!p || p->device->backend->name == e->info.device)
        return;
    e->info.device = p->device->backend->name;
    e->info.device_name = memcpy(e->device_names[e->n_devices++], p->device->name, sizeof p->device->name);
    e->info.offloaded = p->device->backend->driver->offloads;
    e->info.weight_bytes = p->weight_bytes;
    e->info.scratch_bytes = p->scratch_bytes + p->state_bytes;
}

static wyrm_status start(wyrm_embedder *e, wyrm_engine_options options, wyrm_error *err) {
    const wyrm_model *m = e->model;
    if (m->info.task == WYRM_TASK_GENERATE)
        return wyrm_model_check_task(m, WYRM_TASK_EMBED, err);
    TRY(engine_check_options(&options, err));
    if (options.profile)
        LOG_WARNING("only a model that generates can be profiled");
    e->info.context = e->context = wyrm_embedder_context(m, &options);
    e->batch = MIN(options.batch, MAX_ROWS);
    if ((!options.device || strcmp(options.device, "auto") == 0) && options.expected_prompt > 0 &&
        options.expected_prompt * (double)m->info.parameters < LITTLE_WORK)
        options.gpu_layers = 0;
    const size_t stride = (size_t)readout_stride(&m->text);
    e->vectors = calloc(MAX_STEP_INPUTS * stride, sizeof *e->vectors);
    e->scratch = calloc((MAX_STEP_INPUTS + 1) * stride, sizeof *e->scratch);
    if (!e->vectors || !e->scratch)
        return FAIL_MEMORY(err);
    TRY(encoder_open(&m->text, m->file, &options, embedder_limits(m, &options), &e->encoder, err));
    describe_device(e);
    LOG_INFO("%s %s on %s (%s): %.0f MiB of weights, inputs of up to %d tokens", m->info.architecture,
             m->info.quantization, e->info.device, e->info.device_name, (double)e->info.weight_bytes / MIB,
             e->context);
    return WYRM_OK;
}

wyrm_status wyrm_embedder_open(const wyrm_model *model, const wyrm_engine_options *options,
                               wyrm_embedder **embedder, wyrm_error *err) {
    *embedder = NULL;
    wyrm_embedder *e = malloc(sizeof *e);
    if (!e)
        return FAIL_MEMORY(err);
    *e = (wyrm_embedder){.model = model, .lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_cond_init(&e->turn_ended, NULL);
    const wyrm_status status = start(e, options ? *options : wyrm_engine_defaults(), err);
    if (status == WYRM_OK)
        *embedder = e;
    else
        wyrm_embedder_close(e);
    return status;
}

void wyrm_embedder_close(wyrm_embedder *embedder) {
    if (!embedder)
        return;
    encoder_close(embedder->encoder);
    free(embedder->scratch);
    free(embedder->vectors);
    free(embedder);
}

wyrm_embedder_info wyrm_embedder_describe(wyrm_embedder *embedder) {
    pthread_mutex_lock(&embedder->lock);
    wyrm_embedder_info info = embedder->info;
    info.waiting = (int)(embedder->turns_given - embedder->turns_ended);
    pthread_mutex_unlock(&embedder->lock);
    return info;
}

/* Places in a call's tokens. */
typedef struct input {
    size_t start, second, end; /* tokens from `second` on are of the second type */
} input;

typedef struct call {
    wyrm_embedder *embedder;
    const wyrm_embed_request *request;
    const str *query; /* NULL unless it ranks */
    wyrm_pooling pooling;
    int width; /* of a result */
    float *results;

    wyrm_tokens tokens;
    input *inputs;
    size_t done;
} call;

static wyrm_status refuse_length(const call *c, const char *amount, size_t count, wyrm_error *err) {
    const wyrm_embedder *e = c->embedder;
    const bool may_raise = e->context < MIN(MAX_ROWS, e->model->info.context);
    return FAIL(err, WYRM_ERR_CONTEXT, "%s%zu %s, too long for a context of %d tokens; split it%s",
                c->query ? "with the query it has " : "it has ", count, amount, e->context,
                may_raise ? ", or raise -c" : " into shorter passages");
}

static wyrm_status tokenize_passage(call *c, wyrm_passage p, input *in, wyrm_error *err) {
    const wyrm_model *m = c->embedder->model;
    const size_t context = (size_t)c->embedder->context, length = p.length + (c->query ? c->query->len : 0);
    if (p.length && !p.text && (c->query || !p.tokens))
        return FAIL(err, WYRM_ERR_ARGUMENT, "it has no text");
    if (length > context * MAX_TOKEN_BYTES)
        return refuse_length(c, p.text || c->query ? "bytes" : "tokens", length, err);
    in->start = c->tokens.count;
    in->second = SIZE_MAX;
    TRY(c->query ? passage_pair_tokens(m->vocab, m->rerank_template, *c->query,
                                       (str){p.text ? p.text : "", p.length}, &c->tokens, &in->second, err)
                 : passage_tokens(m->vocab, p, &c->tokens, err));
    in->end = c->tokens.count;
    if (in->end == in->start)
        return FAIL(err, WYRM_ERR_ARGUMENT, "it is empty; leave it out");
    return in->end - in->start > context ? refuse_length(c, "tokens", in->end - in->start, err) : WYRM_OK;
}

static bool is_cancelled(void *user) {
    const call *c = user;
    return c->request->progress && c->request->progress(c->request->user, c->done);
}

static wyrm_status tokenize_all(call *c, wyrm_error *err) {
    const wyrm_embed_request *r = c->request;
    for (size_t i = 0; i < r->count; i++) {
        if (is_cancelled(c))
            return FAIL(err, WYRM_ERR_CANCELLED, "interrupted while tokenizing");
        const wyrm_status status = tokenize_passage(c, r->passages[i], &c->inputs[i], err);
        if (status != WYRM_OK && status != WYRM_ERR_MEMORY)
            error_prefix(err, "%s %zu of %zu", c->query ? "document" : "input", i + 1, r->count);
        TRY(status);
    }
    return WYRM_OK;
}

static void add_table_row(const matrix *table, int index, float *scratch, float *x) {
    if (!table->data)
        return;
    type_decode(table->type, matrix_row(table, MIN(index, table->rows - 1)), scratch, (size_t)table->cols);
    for (int i = 0; i < table->cols; i++)
        x[i] += scratch[i];
}

/* Fills the encoder's rows with the next inputs, at least one, and returns how many. */
static int lay_out_step(const call *c, int *lengths) {
    wyrm_embedder *e = c->embedder;
    const layout *y = encoder_layout(e->encoder);
    int count = 0;
    for (int n_rows = 0; count < MAX_STEP_INPUTS && c->done + (size_t)count < c->request->count; count++) {
        const input *in = &c->inputs[c->done + (size_t)count];
        lengths[count] = (int)(in->end - in->start);
        if (count > 0 && n_rows + lengths[count] > e->batch)
            break;
        for (size_t at = in->start; at < in->end; at++) {
            float *row = encoder_row(e->encoder, n_rows++), *x = row + y->residual.offset;
            layout_fill_row(y, c->tokens.ids[at], (int)(at - in->start), row);
            add_table_row(&y->model->token_types, at >= in->second, e->scratch, x);
            add_table_row(&y->model->positions, (int)(at - in->start), e->scratch, x);
        }
    }
    return count;
}

static void copy_result(const call *c, const float *vector, float *result) {
    double squares = 0;
    for (int i = 0; i < c->width; i++)
        squares += (double)vector[i] * vector[i];
    const double scale = c->query || c->request->unnormalized || squares == 0 ? 1 : 1 / sqrt(squares);
    for (int i = 0; i < c->width; i++)
        result[i] = (float)(vector[i] * scale);
}

static wyrm_status run_step(call *c, wyrm_error *err) {
    wyrm_embedder *e = c->embedder;
    const tower *t = &e->model->text;
    const size_t stride = (size_t)readout_stride(t), width = (size_t)c->width;
    int lengths[MAX_STEP_INPUTS];
    const int count = lay_out_step(c, lengths);
    step_result rows;
    TRY(encoder_run(e->encoder, lengths, count, (interrupter){is_cancelled, c}, &rows, err));
    for (int i = 0; i < count; i++) {
        readout_pool(c->pooling, rows.values, lengths[i], rows.stride, rows.width,
                     e->vectors + (size_t)i * stride);
        rows.values += (size_t)lengths[i] * (size_t)rows.stride;
    }
    readout_finish(t, e->vectors, count, e->scratch);
    TRY(gguf_check_unchanged(e->model->file, err));
    float *results = c->results + c->done * width;
    for (size_t i = 0; i < (size_t)count; i++)
        copy_result(c, e->vectors + i * stride, results + i * width);
    if (!floats_are_finite(results, (size_t)count * width))
        return GGUF_DAMAGED(e->model->file, err, "its last matrices give values that are not finite");
    c->done += (size_t)count;
    return WYRM_OK;
}

/* Turns go in the order of asking, so that a search is not kept waiting by a long call that indexes. */
static wyrm_status take_turn(call *c, wyrm_error *err) {
    wyrm_embedder *e = c->embedder;
    pthread_mutex_lock(&e->lock);
    for (const uint64_t turn = e->turns_given++; turn != e->turns_ended;)
        pthread_cond_wait(&e->turn_ended, &e->lock);
    pthread_mutex_unlock(&e->lock);

    const size_t first = c->done;
    const double started = clock_seconds();
    const wyrm_status status = run_step(c, err);

    pthread_mutex_lock(&e->lock);
    describe_device(e);
    /* The CPU goes on after an input whose rows were not finite. */
    e->info.failed |= status == WYRM_ERR_IO || (status == WYRM_ERR_DEVICE && e->info.offloaded);
    if (status == WYRM_OK) {
        e->info.calls += first == 0;
        e->info.steps++;
        e->info.tokens += c->inputs[c->done - 1].end - c->inputs[first].start;
        e->info.seconds += clock_seconds() - started;
    }
    e->turns_ended++;
    pthread_cond_broadcast(&e->turn_ended);
    pthread_mutex_unlock(&e->lock);
    return status;
}

static wyrm_status run_call(call c, size_t *n_tokens, wyrm_error *err) {
    c.inputs = calloc(MAX(c.request->count, 1), sizeof *c.inputs);
    wyrm_status status = c.inputs ? tokenize_all(&c, err) : FAIL_MEMORY(err);
    while (status == WYRM_OK && c.done < c.request->count)
        status = take_turn(&c, err);
    if (n_tokens)
        *n_tokens = c.tokens.count;
    wyrm_tokens_free(&c.tokens);
    free(c.inputs);
    return status;
}

wyrm_status wyrm_embed(wyrm_embedder *embedder, const wyrm_embed_request *request, float *vectors,
                       size_t *n_tokens, wyrm_error *err) {
    const wyrm_model *m = embedder->model;
    TRY(wyrm_model_check_task(m, WYRM_TASK_EMBED, err));
    if (request->dimensions < 0 || request->dimensions > m->info.dimensions)
        return FAIL(err, WYRM_ERR_ARGUMENT, "this model's embeddings have %d dimensions; ask for 1 to %d",
                    m->info.dimensions, m->info.dimensions);
    if ((unsigned)request->pooling > WYRM_POOLING_LAST)
        return FAIL(err, WYRM_ERR_ARGUMENT,
                    "an embedding is pooled by the mean, the first token or the last; choose one of those");
    const call c = {
        embedder, request, .pooling = request->pooling ? request->pooling : m->text.readout.pooling,
        .width = request->dimensions ? request->dimensions : m->info.dimensions, .results = vectors};
    return run_call(c, n_tokens, err);
}

wyrm_status wyrm_rank(wyrm_embedder *embedder, const char *query, size_t query_length,
                      const wyrm_embed_request *request, float *scores, size_t *n_tokens, wyrm_error *err) {
    const wyrm_model *m = embedder->model;
    TRY(wyrm_model_check_task(m, WYRM_TASK_RANK, err));
    const call c = {
        embedder,   request,          &(str){query ? query : "", query_length}, m->text.readout.pooling,
        .width = 1, .results = scores};
    return run_call(c, n_tokens, err);
}
