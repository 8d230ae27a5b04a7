/* Opens an engine with its draft model and prediction head, which get the memory that it leaves. */
#include "engine/engine.h"

#include "base/log.h"
#include "host/speeds/sample.h"

#include <math.h>

enum { SMALL_CONTEXT = 1024, SMALL_BATCH = 128, LEAST_VOCABULARY = 256, USUAL_DEPTH = 256 };

/* A draft model that nobody asked for is loaded if it would gain this much while being right this often. */
#define LEAST_GAIN 1.1
#define USUAL_HITS 0.6

/* Of the weights that a token reads. */
static double token_bytes(const lane *l) {
    double bytes = 0;
    for (const stage *st = l->stages; st < l->stages + l->n_stages; st++)
        bytes += count_work(&st->plan, 0, 0).reply_bytes;
    return bytes;
}

static const lane *reply_lane(const wyrm_engine *e) {
    return &e->lanes[engine_reply_lane(e)];
}

/* With only the part of the vocabulary that it guesses among. */
static tower with_vocabulary(tower t, const wyrm_model *model, const wyrm_engine_options *o, int usual) {
    const int wished = o->draft.vocabulary ? o->draft.vocabulary : usual;
    const int most = MIN(wyrm_vocab_size(model->vocab), t.output.weight.rows);
    t.output = projection_slice(t.output, 0, wished > 0 ? MIN(MAX(wished, LEAST_VOCABULARY), most) : most);
    return t;
}

static tower head_tower(const wyrm_model *model, const wyrm_engine_options *o) {
    const predictor *p = model->drafters.predictor;
    return with_vocabulary(p->tower, model, o, p->usual_vocabulary);
}

/* The model's own, apart from those that have a flag for drafts or are about the model's weights. */
static wyrm_engine_options options_from(wyrm_engine_options o, int context) {
    o.gpu_layers = o.draft.gpu_layers;
    o.context = context;
    o.threads = o.draft.threads ? o.draft.threads : o.threads;
    o.threads_batch = o.draft.threads ? o.draft.threads : o.threads_batch;
    o.no_repack = o.profile = o.fixed_batch = false;
    o.mapped_expert_layers = o.outputs = o.expected_prompt = 0;
    o.kernels = NULL;
    return o;
}

static wyrm_engine_options small_options(const wyrm_model *small, wyrm_engine_options o, int context) {
    context = MIN(o.draft.context ? o.draft.context : SMALL_CONTEXT, MIN(context, small->info.context));
    o.batch = SMALL_BATCH;
    return options_from(o, MAX(context, 4 * WYRM_DRAFT_ROWS));
}

wyrm_status drafters_add_bytes(const wyrm_model *model, const wyrm_engine_options *options, uint64_t *bytes,
                               wyrm_error *err) {
    const unsigned wanted = drafters_wanted(model, options);
    if (wanted & WYRM_DRAFT_MODEL) {
        const tower t = with_vocabulary(model->drafters.small->text, model, options, 0);
        wyrm_engine_options o = small_options(model->drafters.small, *options, options->context);
        o.outputs = o.sequences;
        TRY(lane_add_bytes(&t, &o, bytes, err));
    }
    if (!(wanted & WYRM_DRAFT_HEAD))
        return WYRM_OK;
    const tower t = head_tower(model, options);
    const wyrm_engine_options o =
        head_options(model->drafters.predictor, options_from(*options, options->context));
    return lane_add_bytes(&t, &o, bytes, err);
}

static wyrm_status open_head(wyrm_engine *e, wyrm_error *err) {
    const predictor *p = e->model->drafters.predictor;
    const lane *own = reply_lane(e);
    const wyrm_engine_options options = options_from(own->options, e->options.context);
    backend_list named;
    TRY(backends_parse(options.draft.device ? options.draft.device : "auto", &named, err));
    /* Its steps are short, so an accelerator would spend them mostly on launches. */
    const backend *b = named.items[0]                                ? named.items[named.items[1] != NULL]
                       : backend_offloads(lane_device(own)->backend) ? backend_fallback()
                                                                     : lane_device(own)->backend;
    TRY(head_open(&e->head, p, head_tower(e->model, &e->options), b, options, err));

    /* It is not timed, but takes its share of what the model does on that device. */
    speed_table table = {0};
    speeds_find(e->model, &e->placement.asked, (const backend *[]){b, NULL}, false, &table);
    forecast *f = &e->head.lane.forecast;
    e->head_share = (float)(token_bytes(&e->head.lane) / token_bytes(own));
    forecast_add_device(f, lane_device(&e->head.lane), has_experts(&p->tower));
    if (table.count)
        f->speed = (device_speed){.backend = b,
                                  .reply_token = table.speeds->reply_token * e->head_share,
                                  .prompt_token = table.speeds->prompt_token / e->model->text.n_layers};
    return WYRM_OK;
}

/* The device that generates fastest, of those that it may use. Without speeds it is the first of them. */
static wyrm_status place_small(const wyrm_engine *e, const wyrm_engine_options *options, device_speed *best,
                               wyrm_error *err) {
    const char *wish = options->draft.device    ? options->draft.device
                       : e->placement.automatic ? "auto"
                                                : lane_device(reply_lane(e))->backend->name;
    backend_list list;
    TRY(backends_parse(wish, &list, err));
    if (!list.items[0])
        list = devices_for_auto(&e->small_model.text, options, NULL);
    speed_table table = {0};
    speeds_find(&e->small_model, options, list.items, backend_is_timed(list.items[0]) && speeds_may_probe(),
                &table);
    *best = (device_speed){.backend = list.items[0], .reply_token = INFINITY};
    for (const device_speed *s = table.speeds; s < table.speeds + table.count; s++)
        if (!s->mapped && s->reply_token < best->reply_token)
            *best = *s;
    return WYRM_OK;
}

static wyrm_status check_worth(const wyrm_engine *e, const wyrm_engine_options *options,
                               const device_speed *speed, wyrm_error *err) {
    const forecast *own = &reply_lane(e)->forecast, small = forecast_of(speed, options);
    if (!own->speed.backend || !isfinite(speed->reply_token))
        return FAIL(err, WYRM_ERR_UNSUPPORTED, "the two have not been timed");
    const float guess = forecast_guess(own, USUAL_DEPTH, &small, USUAL_DEPTH, 0).step;
    double gain = 0, tokens = 1;
    for (int drafted = 1; drafted < WYRM_DRAFT_ROWS; drafted++) {
        tokens += pow(USUAL_HITS, drafted);
        gain = fmax(gain, tokens / (forecast_rows(own, 1 + drafted) + guess * (float)drafted));
    }
    if (gain < LEAST_GAIN)
        return FAIL(err, WYRM_ERR_UNSUPPORTED, "it would give about %.2f times the speed", gain);
    const int reply = e->options.expected_reply < 0 ? USUAL_REPLY : e->options.expected_reply;
    if (e->options.expected_prompt > 0 && reply * own->speed.reply_token * (1 - 1 / gain) < speed->load)
        return FAIL(err, WYRM_ERR_UNSUPPORTED, "the reply is too short to repay loading it");

    lane trial = {0};
    const wyrm_status status = lane_plan(&trial, backend_fallback(), &e->small_model.text, options, err);
    const bool is_tight =
        trial.fit.maps_all || reply_lane(e)->fit.maps_all || reply_lane(e)->fit.maps_experts;
    lane_close(&trial);
    return status == WYRM_OK && is_tight ? FAIL(err, WYRM_ERR_MEMORY, "memory is short") : status;
}

static wyrm_status open_small(wyrm_engine *e, wyrm_error *err) {
    e->small_model = *e->model->drafters.small;
    e->small_model.text = with_vocabulary(e->small_model.text, e->model, &e->options, 0);
    wyrm_engine_options options = small_options(&e->small_model, e->placement.asked, e->options.context);
    device_speed speed;
    TRY(place_small(e, &options, &speed, err));
    if (!(e->model->drafters.asked_for & WYRM_DRAFT_MODEL))
        TRY(check_worth(e, &options, &speed, err));
    options.device = speed.backend->name;
    TRY(engine_open(&e->small_model, &options, NULL, &e->small, err));
    e->small_share = (float)(token_bytes(reply_lane(e->small)) / token_bytes(reply_lane(e)));
    return WYRM_OK;
}

static wyrm_status open_drafters(wyrm_engine *e, wyrm_error *err) {
    const unsigned wanted = drafters_wanted(e->model, &e->placement.asked);
    const unsigned required = e->model->drafters.asked_for | (e->options.draft.device ? WYRM_DRAFT_HEAD : 0);
    for (unsigned source = WYRM_DRAFT_MODEL; source <= WYRM_DRAFT_HEAD; source *= 2) {
        const char *title = source == WYRM_DRAFT_HEAD ? "the prediction head" : "the draft model";
        wyrm_error why;
        if (!(wanted & source) || (source == WYRM_DRAFT_HEAD ? open_head : open_small)(e, &why) == WYRM_OK)
            continue;
        if (required & source)
            return FAIL(err, why.status, "%s: %s", title, why.message);
        LOG_INFO("%s is not used: %s", title, why.message);
        if (source == WYRM_DRAFT_HEAD)
            head_close(&e->head);
    }
    return WYRM_OK;
}

wyrm_status wyrm_engine_open(const wyrm_model *model, const wyrm_engine_options *options,
                             wyrm_engine **engine, wyrm_error *err) {
    TRY(engine_open(model, options, NULL, engine, err));
    const wyrm_status status = open_drafters(*engine, err);
    if (status != WYRM_OK) {
        wyrm_engine_close(*engine);
        *engine = NULL;
    }
    return status;
}

void wyrm_engine_close(wyrm_engine *engine) {
    if (!engine)
        return;
    engine_close(engine->small);
    head_close(&engine->head);
    engine_close(engine);
}

wyrm_engine *engine_small(const wyrm_engine *e) {
    return e->small && !engine_has_failed(e->small) ? e->small : NULL;
}

guess_cost engine_guess_cost(const wyrm_engine *e, int index, wyrm_draft_source source) {
    const forecast *own = engine_forecast(e, index);
    const int depth = e->sequences[index].length;
    if (source == WYRM_DRAFT_HEAD)
        return forecast_guess(own, depth, &e->head.lane.forecast, 0, e->head_share);
    return forecast_guess(own, depth, engine_forecast(e->small, index), e->small->sequences[index].length,
                          e->small_share);
}
