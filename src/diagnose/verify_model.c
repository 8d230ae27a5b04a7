/* Runs a model on a device, then feeds the same tokens to a device that is trusted more. The two are loaded
 * one after the other, so this needs no more memory than a run. */
#include "diagnose/verify.h"

#include "backend/backends.h"
#include "backend/standing.h"
#include "base/str.h"
#include "base/util.h"
#include "platform/child.h"
#include "wyrm/engine.h"

#include <math.h>
#include <stdlib.h>

enum {
    GENERATED = 32,
    PROMPT_TOKENS = 48,
    SHORT_PROMPT_TOKENS = 12, /* when the scalar reference has to follow a large model */
    LARGE_MODEL = 500000000,  /* parameters */
    BASELINE_STEP = 8,        /* tokens between its signs of life */
};

/* Bounds on correct arithmetic, a few times what int8 activations cost a 135M model. KL alone would let a
 * wrong device pass where the model favours no token. */
#define MAX_MEAN_KL 0.02
#define MAX_LOGIT_ERROR 0.2
#define MIN_AGREEMENT 0.75
/* Tokens whose logits are this close may come out in either order, and a flat model repeats such ties. */
#define NEAR_TIE 0.1f

static const char passage[] =
    "A lighthouse keeper wrote down the weather every morning for forty years. When the lamp was finally "
    "replaced by a machine, she counted her notebooks, found that there were 212 of them, and gave them all "
    "to the library in the nearest town, where a student noticed that the storms";

typedef struct comparison {
    const wyrm_model *model;
    int gpu_layers, width, n_prompt, n_rows;
    wyrm_tokens tokens; /* the prompt, then what the device generated */
    float *logits;      /* [n_rows][width]: the device's, after each token */
    json_t *report;
    double kl, error, spread; /* sums over rows; the last two of squares */
    int agreeing, tied;
    bool wrong; /* the device is to blame, not memory or the model */
} comparison;

static int best_of(const float *logits, int width) {
    int best = 0;
    for (int i = 1; i < width; i++)
        if (logits[i] > logits[best])
            best = i;
    return best;
}

static double log_sum_exp(const float *logits, int width) {
    const float top = logits[best_of(logits, width)];
    double sum = 0;
    for (int i = 0; i < width; i++)
        sum += exp((double)logits[i] - top);
    return top + log(sum);
}

static void compare_row(comparison *c, const float *got, const float *want) {
    const double got_total = log_sum_exp(got, c->width), want_total = log_sum_exp(want, c->width);
    double mean = 0, shift = 0; /* a shift of all logits changes nothing */
    for (int i = 0; i < c->width; i++) {
        mean += (double)want[i] / c->width;
        shift += ((double)got[i] - want[i]) / c->width;
    }
    for (int i = 0; i < c->width; i++) {
        const double log_p = want[i] - want_total, error = (double)got[i] - want[i] - shift;
        c->kl += exp(log_p) * (log_p - (got[i] - got_total));
        c->error += error * error;
        c->spread += (want[i] - mean) * (want[i] - mean);
    }
    const int chosen = best_of(got, c->width), best = best_of(want, c->width);
    c->agreeing += chosen == best;
    c->tied += chosen != best && want[best] - want[chosen] < NEAR_TIE;
}

static wyrm_status open_engine(const comparison *c, const char *name, wyrm_engine **engine, wyrm_error *err) {
    wyrm_engine_options options = wyrm_engine_defaults();
    options.device = name;
    options.gpu_layers = c->gpu_layers;
    options.context = c->n_rows;
    options.sequences = 1;
    options.batch = options.outputs = PROMPT_TOKENS;
    options.draft.skips = WYRM_DRAFT_MODEL | WYRM_DRAFT_HEAD;
    child_send(VERIFY_NOTE "loading the model on %s", name);
    return wyrm_engine_open(c->model, &options, engine, err);
}

static wyrm_status evaluate(const comparison *c, wyrm_engine *engine, int first, int count, wyrm_error *err) {
    TRY(wyrm_eval(engine, &(wyrm_input){0, c->tokens.ids + first, count, count}, 1, 0, err));
    child_send(VERIFY_NOTE "%d of %d tokens on %s", first + count, c->n_rows,
               wyrm_engine_describe(engine).options.device);
    return WYRM_OK;
}

static wyrm_status keep_logits(comparison *c, const wyrm_engine *engine, int first, int count,
                               wyrm_error *err) {
    for (int row = 0; row < count; row++) {
        float *kept = c->logits + (size_t)(first + row) * (size_t)c->width;
        memcpy(kept, wyrm_engine_scores(engine, row).logits, (size_t)c->width * sizeof *kept);
        for (int i = 0; i < c->width; i++)
            if (!isfinite(kept[i]))
                return FAIL(err, WYRM_ERR_DEVICE, "a logit at position %d is not finite; use another device",
                            first + row);
    }
    return WYRM_OK;
}

/* The prompt goes through the kernels for batches, and the rest through those for one token. */
static wyrm_status generate(comparison *c, wyrm_engine *engine, wyrm_error *err) {
    for (int done = 0, count = c->n_prompt; done < c->n_rows; count = 1) {
        TRY(evaluate(c, engine, done, count, err));
        TRY(keep_logits(c, engine, done, count, err));
        done += count;
        const wyrm_token next = best_of(c->logits + (size_t)(done - 1) * (size_t)c->width, c->width);
        TRY(wyrm_tokens_append(&c->tokens, &next, 1, err));
    }
    return WYRM_OK;
}

static void describe_text(comparison *c) {
    strbuf text = {0};
    for (size_t i = (size_t)c->n_prompt; i < c->tokens.count; i++) {
        size_t len;
        const char *bytes = wyrm_token_text(wyrm_model_vocab(c->model), c->tokens.ids[i], &len);
        strbuf_append(&text, bytes, strnlen(bytes, MIN(len, 256)));
    }
    json_put(&c->report, "generated_tokens", json_integer((int64_t)c->tokens.count - c->n_prompt));
    json_put(&c->report, "text", text.failed ? NULL : json_masked(strbuf_view(&text).ptr));
    strbuf_free(&text);
}

static wyrm_status run_device(comparison *c, const char *tested, bool offloads, wyrm_error *err) {
    wyrm_engine *engine;
    TRY(open_engine(c, tested, &engine, err));
    const wyrm_status status = generate(c, engine, err);
    c->wrong = status == WYRM_ERR_DEVICE;
    const wyrm_engine_info info = wyrm_engine_describe(engine);
    const int all_layers = wyrm_model_describe(c->model)->layers + 1;
    json_put(&c->report, "name", json_masked(info.device_name));
    json_put(&c->report, "layers", json_integer(offloads ? info.offloaded_layers : all_layers));
    json_put(&c->report, "model_layers", json_integer(all_layers));
    json_put(&c->report, "bytes",
             json_integer((int64_t)(offloads ? info.offloaded_bytes : info.weight_bytes)));
    json_put(&c->report, "launches", json_integer((int64_t)info.launches));
    json_put(&c->report, "finite", json_boolean(status == WYRM_OK));
    describe_text(c);
    const bool elsewhere =
        strcmp(info.options.device, tested) != 0 || (offloads && info.offloaded_layers == 0);
    wyrm_engine_close(engine);
    if (status == WYRM_OK && (elsewhere || info.launches == 0))
        return FAIL(err, WYRM_ERR_DEVICE, "the model did not really run on it; try a smaller model");
    return status;
}

static wyrm_status run_baseline(comparison *c, const char *baseline, wyrm_error *err) {
    wyrm_engine *engine;
    TRY(open_engine(c, baseline, &engine, err));
    wyrm_status status = WYRM_OK;
    for (int first = 0; first < c->n_rows && status == WYRM_OK; first += BASELINE_STEP) {
        const int count = MIN(BASELINE_STEP, c->n_rows - first);
        status = evaluate(c, engine, first, count, err);
        for (int row = 0; row < count && status == WYRM_OK; row++)
            compare_row(c, c->logits + (size_t)(first + row) * (size_t)c->width,
                        wyrm_engine_scores(engine, row).logits);
    }
    wyrm_engine_close(engine);
    return status;
}

static wyrm_status judge(comparison *c, const char *baseline, wyrm_error *err) {
    const double kl = fmax(c->kl / c->n_rows, 0), agreement = (double)c->agreeing / c->n_rows;
    const double error = c->error == 0 ? 0 : sqrt(c->error / c->spread);
    json_put(&c->report, "baseline", json_masked(baseline));
    json_put(&c->report, "positions", json_integer(c->n_rows));
    json_put(&c->report, "mean_kl", json_finite(kl));
    json_put(&c->report, "top1_agreement", json_finite(agreement));
    json_put(&c->report, "logit_error", json_finite(error));
    if (kl <= MAX_MEAN_KL && c->agreeing + c->tied >= MIN_AGREEMENT * c->n_rows && error <= MAX_LOGIT_ERROR)
        return WYRM_OK;
    return FAIL(
        err, WYRM_ERR_DEVICE,
        "its logits differ from those of %s (mean KL %.3g, same top token %.0f%%, off by %.2g of their "
        "spread); use another device, and please report it with the log",
        baseline, kl, 100 * agreement, error);
}

static wyrm_status compare(comparison *c, const backend *b, wyrm_error *err) {
    const char *tested = b->name, *baseline = backend_baseline(b)->name;
    const bool offloads = b->driver->offloads;
    const bool slow = !offloads && wyrm_model_describe(c->model)->parameters > LARGE_MODEL;
    const wyrm_vocab *vocab = wyrm_model_vocab(c->model);
    TRY(wyrm_tokenize(vocab, passage, strlen(passage), WYRM_TOKENIZE_BOS, &c->tokens, err));
    c->tokens.count = MIN(c->tokens.count, slow ? SHORT_PROMPT_TOKENS : PROMPT_TOKENS);
    if (c->tokens.count == 0)
        return FAIL(err, WYRM_ERR_UNSUPPORTED, "the model cannot spell the test passage; use another model");
    c->n_prompt = (int)c->tokens.count;
    c->n_rows = c->n_prompt + GENERATED - 1;
    c->width = wyrm_vocab_size(vocab);
    c->logits = calloc((size_t)c->n_rows * (size_t)c->width, sizeof *c->logits);
    if (!c->logits)
        return FAIL_MEMORY(err);
    TRY(run_device(c, tested, offloads, err));
    TRY(run_baseline(c, baseline, err));
    const wyrm_status status = judge(c, baseline, err);
    c->wrong = status != WYRM_OK;
    return status;
}

wyrm_status verify_model(const backend *tested, const wyrm_model *model, int gpu_layers, wyrm_error *err) {
    comparison c = {.model = model, .gpu_layers = gpu_layers > 0 ? gpu_layers : -1, .report = json_object()};
    const wyrm_status status = compare(&c, tested, err);
    if (tested->driver->revocations && (status == WYRM_OK || c.wrong))
        standing_revoke(tested->driver, tested->driver->revocations, c.wrong);
    free(c.logits);
    wyrm_tokens_free(&c.tokens);
    TRY(verify_send(VERIFY_FIELDS, c.report, err));
    return status;
}
