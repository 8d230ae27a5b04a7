/* Opens an engine's lanes: the named devices, the best that fit for `auto`, and a spare after a fault. */
#include "engine/engine.h"

#include "base/log.h"
#include "base/util.h"

#include <stdio.h>

static const device_speed *speed_of(const speed_table *table, const backend *b, bool mapped) {
    for (const device_speed *s = table->speeds; s < table->speeds + table->count; s++)
        if (s->backend == b && s->mapped == mapped)
            return s;
    return NULL;
}

/* What was measured to be best stands in for each setting that the caller left open. */
static wyrm_engine_options with_tuning(wyrm_engine_options options, const device_speed *speed) {
    if (!speed)
        return options;
    options.batch = speed_batch(speed, &options);
    if (!names_cores(&options)) {
        options.threads = speed->threads;
        options.threads_batch = speed->threads_batch;
        options.cpu_mask = speed->cpu_mask;
        options.cpu_mask_batch = speed->cpu_mask_batch;
    }
    return options;
}

/* The second lane follows the first's context, and gets the memory that it leaves. */
static wyrm_status plan_lane(wyrm_engine *e, int index, const backend *b, wyrm_engine_options options,
                             const lane *beside, wyrm_error *err) {
    lane *l = &e->lanes[index];
    const speed_table *table = &e->placement.speeds;
    const bool on_cpu = b->driver->threaded;
    options = with_tuning(options, speed_of(table, b, on_cpu && options.no_repack));
    if (beside)
        options.context = beside->options.context;
    if (drafters_wanted(e->model, &e->placement.asked) & WYRM_DRAFT_HEAD)
        l->gives = e->model->drafters.predictor->borrows_caches ? HIDDEN_OF_OUTPUTS : HIDDEN_OF_ALL;
    TRY(lane_plan(l, b, &e->model->text, &options, err));
    if (placement_recovers(&e->placement) && backend_offloads(lane_device(l)->backend))
        TRY(lane_watch(l, err));
    const device_speed *speed = speed_of(table, b, on_cpu && l->options.no_repack);
    l->forecast = (forecast){.speed = speed ? *speed : (device_speed){0}, .batch = l->step_rows};
    for (int i = 0; i < l->n_stages; i++)
        forecast_add_device(&l->forecast, l->stages[i].device, has_experts(&e->model->text));
    return WYRM_OK;
}

static void close_lanes(wyrm_engine *e) {
    for (int i = 0; i < MAX_LANES; i++)
        lane_close(&e->lanes[i]);
}

static wyrm_status open_alone(wyrm_engine *e, const backend *b, const wyrm_engine_options *options,
                              const tuner *watcher, wyrm_error *err) {
    wyrm_status status = plan_lane(e, 0, b, *options, NULL, err);
    if (status == WYRM_OK)
        status = lane_load(&e->lanes[0], watcher, err);
    if (status != WYRM_OK)
        close_lanes(e);
    return status;
}

/* The CPU comes last, since only it can make do with the mapped file. `*failed` is the one to blame. */
static wyrm_status plan_pair(wyrm_engine *e, const backend *const pair[2], const wyrm_engine_options *options,
                             const backend **failed, wyrm_error *err) {
    const int first = !backend_offloads(pair[0]) && backend_offloads(pair[1]);
    TRY(plan_lane(e, first, *failed = pair[first], *options, NULL, err));
    return plan_lane(e, !first, *failed = pair[!first], *options, &e->lanes[first], err);
}

static wyrm_status load_pair(wyrm_engine *e, const backend **failed, wyrm_error *err) {
    const int first = !backend_offloads(lane_device(&e->lanes[0])->backend);
    for (int i = 0; i < MAX_LANES; i++) {
        *failed = lane_device(&e->lanes[i ^ first])->backend;
        TRY(lane_load(&e->lanes[i ^ first], NULL, err));
    }
    return WYRM_OK;
}

/* Whether that pays, and how much it should draft, depends on the speeds of even a lone device. */
static bool has_draft_model(const wyrm_engine *e) {
    return drafters_wanted(e->model, &e->placement.asked) & WYRM_DRAFT_MODEL;
}

static wyrm_status open_named(wyrm_engine *e, const backend_list *list, const wyrm_engine_options *options,
                              const tuner *watcher, wyrm_error *err) {
    placement *p = &e->placement;
    const backend *const *named = list->items, *failed;
    p->split = named[1] != NULL;
    p->spares[0] = backend_offloads(named[0]) ? backend_fallback() : NULL;
    const bool probes = has_draft_model(e) && backend_is_timed(named[0]);
    if (!watcher)
        speeds_find(e->model, options, named, probes && speeds_may_probe(), &p->speeds);
    if (!p->split)
        return open_alone(e, named[0], options, watcher, err);
    if (options->kernels)
        return FAIL(err, WYRM_ERR_ARGUMENT, "kernel variants belong to one device; name only that one");
    TRY(plan_pair(e, named, options, &failed, err));
    return load_pair(e, &failed, err);
}

static bool is_spare(const placement *p, const backend *b) {
    for (int i = 0; p->spares[i]; i++)
        if (p->spares[i] == b)
            return true;
    return false;
}

void placement_rule_out(wyrm_engine *e, const backend *b) {
    const backend **spares = e->placement.spares;
    int kept = 0;
    for (int i = 0; spares[i]; i++)
        if (spares[i] != b)
            spares[kept++] = spares[i];
    spares[kept] = NULL;
}

static void pass_over(wyrm_engine *e, const backend *b, const wyrm_error *why) {
    placement_rule_out(e, b);
    exclusions_add(&e->placement.speeds.failures, b, why);
}

/* If no device is left there is one error instead: the CPU's, which could have run anything. */
static wyrm_status conclude(wyrm_engine *e, wyrm_error *err) {
    exclusions *failures = &e->placement.speeds.failures;
    const lane *first = &e->lanes[!lane_is_open(&e->lanes[0])];
    if (lane_is_open(first)) {
        exclusions_log(failures, lane_device(first)->backend);
        return WYRM_OK;
    }
    const struct exclusion *last = failures->items;
    while (last->backend != backend_fallback() && last + 1 < failures->items + failures->count)
        last++;
    return FAIL(err, last->why.status, "%s", last->why.message);
}

/* A second copy of the weights is never paid for with context, and weights in the mapped file are no faster
 * than the storage unless they can all stay in memory. */
static bool pair_fits(const wyrm_engine *e, const device_choice *choice) {
    for (const lane *l = e->lanes; l < e->lanes + MAX_LANES; l++) {
        const memory_fit *fit = &l->fit;
        const bool mapped = !backend_offloads(lane_device(l)->backend) && l->options.no_repack;
        if (fit->shortened || fit->evicts || fit->resident_share > 0 || (mapped && !choice->second->mapped))
            return false;
    }
    return true;
}

static bool try_pair(wyrm_engine *e, const device_choice *choice, wyrm_engine_options options) {
    const backend *pair[] = {choice->first->backend, choice->second->backend}, *failed;
    if (options.kernels || options.profile || !is_spare(&e->placement, pair[1]))
        return false;
    options.no_repack |= choice->second->mapped;
    wyrm_error why;
    wyrm_status status = plan_pair(e, pair, &options, &failed, &why);
    const bool fits = status == WYRM_OK && pair_fits(e, choice);
    if (fits && (status = load_pair(e, &failed, &why)) == WYRM_OK)
        return true;
    close_lanes(e);
    if (status == WYRM_OK || status == WYRM_ERR_MEMORY)
        LOG_INFO("there is no memory for the weights on both the %s and the %s%s", pair[0]->driver->title,
                 pair[1]->driver->title, choice->second->mapped ? ", even from the mapped file" : "");
    else
        pass_over(e, failed, &why);
    return false;
}

static double prefill_speed(const device_speed *speed, const wyrm_engine_options *options) {
    const forecast f = forecast_of(speed, options);
    const workload w = {.prompt = 512};
    return per_second(w.prompt, forecast_prompt(&f, w, 0));
}

static void explain_choice(wyrm_engine *e, const device_choice *ranked, int count) {
    const device_speed *own = &e->lanes[0].forecast.speed, *rival = NULL;
    for (const device_choice *choice = ranked; choice < ranked + count && !rival; choice++)
        if (!choice->second && choice->first->backend != own->backend &&
            is_spare(&e->placement, choice->first->backend))
            rival = choice->first;
    if (!rival || !own->backend)
        return;
    const wyrm_engine_options *options = &e->placement.asked;
    snprintf(e->placement.reason, sizeof e->placement.reason,
             "on the %s: it reads %.0f and generates %.1f t/s, against %.0f and %.1f on the %s",
             own->backend->driver->title, prefill_speed(own, options), 1 / own->reply_token,
             prefill_speed(rival, options), 1 / rival->reply_token, rival->backend->driver->title);
}

/* Leaves as spares the devices that were timed, the best first, and then the CPU if it is not among them.
 * Without speeds nothing is ranked, and the spares keep the order of the candidates. */
static int rank_devices(wyrm_engine *e, const wyrm_engine_options *options, const layout *y,
                        device_choice ranked[MAX_DEVICE_CHOICES]) {
    placement *p = &e->placement;
    const backend_list usable = devices_for_auto(&e->model->text, options, &p->speeds.failures);
    const backend *const *candidates = usable.items;
    const bool probes = (candidates[1] || has_draft_model(e)) && speeds_may_probe();
    speeds_find(e->model, options, candidates, probes, &p->speeds);
    for (int i = 0; candidates[i] && !probes; i++) {
        if (!speed_of(&p->speeds, candidates[i], false)) {
            memcpy((void *)p->spares, (const void *)candidates, sizeof usable.items);
            return 0;
        }
    }
    const int count = rank_device_choices(&p->speeds, y, options, ranked);
    int n_spares = 0;
    for (const device_choice *choice = ranked; choice < ranked + count; choice++)
        if (!choice->second)
            p->spares[n_spares++] = choice->first->backend;
    if (!is_spare(p, backend_fallback()))
        p->spares[n_spares] = backend_fallback();
    return count;
}

static wyrm_status open_automatic(wyrm_engine *e, const wyrm_engine_options *options, wyrm_error *err) {
    placement *p = &e->placement;
    layout y;
    TRY(layout_for_options(&y, &e->model->text, options, err));
    device_choice ranked[MAX_DEVICE_CHOICES];
    const int count = rank_devices(e, options, &y, ranked);
    for (const device_choice *choice = ranked; p->spares[0] && !lane_is_open(&e->lanes[0]); choice++) {
        const bool listed = choice < ranked + count;
        const backend *b = listed ? choice->first->backend : p->spares[0];
        wyrm_error why;
        if (!is_spare(p, b))
            continue;
        if (listed && choice->second)
            p->split = try_pair(e, choice, *options);
        else if (open_alone(e, b, options, NULL, &why) == WYRM_OK)
            explain_choice(e, ranked, count);
        else
            pass_over(e, b, &why);
    }
    return conclude(e, err);
}

wyrm_status placement_open(wyrm_engine *e, const wyrm_engine_options *options, const tuner *watcher,
                           wyrm_error *err) {
    e->placement.asked = *options;
    backend_list named;
    TRY(backends_parse(options->device, &named, err));
    e->placement.automatic = !named.items[0];
    return named.items[0] ? open_named(e, &named, options, watcher, err) : open_automatic(e, options, err);
}

wyrm_status placement_replace(wyrm_engine *e, wyrm_error *err) {
    placement *p = &e->placement;
    wyrm_engine_options options = p->asked;
    options.context = e->options.context;
    options.batch = e->limits.rows;
    options.kernels = NULL;
    p->reason[0] = '\0';
    for (wyrm_error why; !lane_is_open(&e->lanes[engine_reply_lane(e)]) && p->spares[0];)
        if (open_alone(e, p->spares[0], &options, NULL, &why) != WYRM_OK)
            pass_over(e, p->spares[0], &why);
    return conclude(e, err);
}

wyrm_status engine_name_lanes(wyrm_engine *e, wyrm_error *err) {
    strbuf id = {0}, name = {0};
    for (const lane *l = e->lanes; l < e->lanes + MAX_LANES; l++) {
        if (!lane_is_open(l))
            continue;
        strbuf_printf(&id, "%s%s", id.len ? ":" : "", l->options.device);
        strbuf_printf(&name, "%s%s", name.len ? " and " : "", lane_device(l)->name);
    }
    const char *new_id = id.failed ? NULL : arena_string(&e->memory, strbuf_view(&id).ptr, id.len);
    const char *new_name = name.failed ? NULL : arena_string(&e->memory, strbuf_view(&name).ptr, name.len);
    strbuf_free(&id);
    strbuf_free(&name);
    if (!new_id || !new_name)
        return FAIL_MEMORY(err);
    e->options.device = new_id;
    e->device_name = new_name;
    return WYRM_OK;
}
