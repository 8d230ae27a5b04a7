#include "engine/lane.h"

#include "base/finite.h"
#include "base/util.h"
#include "engine/page_form.h"

#include <stdio.h>

static stage *stages_end(lane *l) {
    return l->stages + l->n_stages;
}

static wyrm_status add_stage(lane *l, const backend *b, int first, int end, wyrm_error *err) {
    stage *st = &l->stages[l->n_stages];
    TRY(device_open(b, &l->options, &st->device, err));
    l->n_stages++;
    st->range = (plan_range){.first = first, .end = end};
    return WYRM_OK;
}

static wyrm_status plan_stages(lane *l, const tower *model, wyrm_error *err) {
    TRY(layout_for_options(&l->layout, model, &l->options, err));
    for (stage *st = l->stages; st < l->stages + l->n_stages; st++) {
        st->range.keeps_all_rows = l->gives == HIDDEN_OF_ALL;
        st->range.mapped_expert_layers = l->options.mapped_expert_layers;
        st->range.resident_share = stage_is_offloaded(st) ? 0 : l->fit.resident_share;
        TRY(plan_build(&l->layout, st->range, &l->memory, &st->plan, err));
        TRY(backend_check_plan(st->device->backend, &st->plan, err));
    }
    return WYRM_OK;
}

wyrm_status lane_plan(lane *l, const backend *b, const tower *model, const wyrm_engine_options *options,
                      wyrm_error *err) {
    const int end = model->n_layers + 1;
    const int first = backend_offloads(b) ? first_offloaded_layer(model, options) : 0;
    l->options = *options;
    l->options.mapped_expert_layers = MIN(options->mapped_expert_layers, model->n_layers);
    l->options.device = first < end ? b->name : backend_fallback()->name;
    if (first > 0)
        TRY(add_stage(l, backend_fallback(), 0, first, err));
    if (first < end)
        TRY(add_stage(l, b, first, end, err));
    stage *last = stages_end(l) - 1;
    if (l->gives != HIDDEN_OF_NONE && last->range.first < model->n_layers) {
        last->range.end = model->n_layers;
        TRY(add_stage(l, last->device->backend, model->n_layers, end, err));
    }
    TRY(devices_check_kernel_names((const device *[]){l->stages[0].device, l->stages[1].device, NULL},
                                   options->kernels, err));

    /* The first plans give the sizes, and the second follow what the memory plan made of them. */
    TRY(plan_stages(l, model, err));
    TRY(lane_fit_memory(l, err));
    return plan_stages(l, model, err);
}

wyrm_status lane_add_bytes(const tower *model, const wyrm_engine_options *options, uint64_t *bytes,
                           wyrm_error *err) {
    lane l = {0};
    wyrm_status status = lane_plan(&l, backend_fallback(), model, options, err);
    status = lane_was_refused(&l, status) ? WYRM_OK : status;
    if (status == WYRM_OK)
        *bytes += (uint64_t)lane_needed_bytes(&l, options);
    lane_close(&l);
    return status;
}

static void note_spending(lane *l) {
    double bytes = l->fit.weight_bytes - (double)l->stages[0].program->unfilled_bytes;
    for (const stage *st = l->stages; st < stages_end(l); st++)
        bytes += st->device->shares_host_memory
                     ? (double)(st->program->state_bytes + st->program->scratch_bytes)
                     : 0;
    budget_spend(&l->claim, bytes);
}

wyrm_status lane_load(lane *l, const tuner *watcher, wyrm_error *err) {
    const program_limits limits = limits_of(&l->options);
    const device_speed *speed = &l->forecast.speed;
    /* Last first: a GPU may still refuse an op, and should do so before the CPU has packed anything. */
    for (int i = l->n_stages - 1; i >= 0; i--) {
        stage *st = &l->stages[i];
        program *loaded;
        st->device->tuner = watcher;
        st->device->streaming = speed->streaming;
        const char *kernels = l->options.kernels ? l->options.kernels
                              : *speed->variant  ? speed->variant
                                                 : NULL;
        TRY(st->device->backend->load(st->device, &st->plan, &limits, kernels, &loaded, err));
        st->program = loaded;
        if (l->options.profile && !(st->bytes_read = ARENA_NEW(&l->memory, uint64_t, st->plan.n_ops)))
            return FAIL_MEMORY(err);
    }
    const size_t output_floats = (size_t)limits.outputs * (size_t)l->layout.stream_stride;
    if (l->gives == HIDDEN_OF_ALL && !(l->output_rows = ARENA_NEW(&l->memory, float, output_floats)))
        return FAIL_MEMORY(err);
    note_spending(l);
    lane_announce_fit(l);
    return WYRM_OK;
}

static wyrm_status end_call(lane *l, wyrm_status status, wyrm_error *err) {
    marker_suspect(NULL);
    l->fault.status = status;
    return status == WYRM_OK ? WYRM_OK : FAIL(err, status, "%s", l->fault.message);
}

/* The call writes its error straight into l->fault. */
#define TRY_DEVICE(l, call, err) \
    TRY((marker_suspect((l)->watched ? &(l)->watch : NULL), end_call(l, call, err)))

wyrm_status lane_watch(lane *l, wyrm_error *err) {
    const device *dev = lane_device(l);
    char doing[64];
    snprintf(doing, sizeof doing, "computing on the %s", dev->backend->driver->title);
    TRY(marker_watch(&l->watch, dev->identity, doing, err));
    l->watched = true;
    return WYRM_OK;
}

void lane_close(lane *l) {
    /* Only a device that has worked, and to the end, has cleared itself. */
    if (l->watched && l->has_worked && l->fault.status == WYRM_OK)
        marker_end(&l->watch, false);
    else if (l->watched)
        marker_abandon(&l->watch);
    for (stage *st = l->stages; st < stages_end(l); st++) {
        if (st->program)
            st->device->backend->unload(st->program);
        st->device->backend->close(st->device);
    }
    budget_release(&l->claim);
    arena_free(&l->memory);
    *l = (lane){0};
}

wyrm_status lane_reserve(lane *l, page_pool pool, int n_pages, wyrm_error *err) {
    if (n_pages <= l->n_pages[pool])
        return WYRM_OK;
    for (stage *st = l->stages; st < stages_end(l); st++) {
        /* The host is none the worse for being refused memory, and may be given it next time. */
        if (stage_is_offloaded(st))
            TRY_DEVICE(l, st->device->backend->reserve(st->program, pool, n_pages, &l->fault), err);
        else
            TRY(st->device->backend->reserve(st->program, pool, n_pages, err));
    }
    l->n_pages[pool] = n_pages;
    note_spending(l);
    return WYRM_OK;
}

static wyrm_status expect_finite(lane *l, bool finite, const char *what, int sequence, int rows) {
    l->not_finite = finite ? NULL : what;
    l->bad_sequence = sequence;
    l->bad_rows = rows;
    if (finite)
        return WYRM_OK;
    return FAIL(&l->fault, WYRM_ERR_DEVICE,
                "the %s from %s are not finite; run `wyrm verify` on this model, and if --device ref fails "
                "too, download it again",
                what, lane_device(l)->name);
}

void lane_blame(const lane *l) {
    device *dev = lane_device(l);
    if (!l->not_finite || !dev->backend->blame)
        return;
    char cause[64];
    snprintf(cause, sizeof cause, "its %s were not finite", l->not_finite);
    dev->backend->blame(dev, cause);
}

/* The sequence of the first output that is not sound, or -1. */
static int find_bad_scores(const step *s, const step_result *result, int n_tokens) {
    for (int r = 0; r < s->n_outputs; r++) {
        const size_t from = (size_t)r * (size_t)result->stride;
        bool sound = floats_are_finite(result->values + from, (size_t)result->width);
        for (size_t i = from; result->ids && i < from + (size_t)result->width; i++)
            sound &= result->ids[i] >= 0 && result->ids[i] < n_tokens;
        if (!sound)
            return s->rows[s->outputs[r]].sequence;
    }
    return -1;
}

/* Returns the stream for the output head. */
static const float *keep_hidden(lane *l, const step *s) {
    const size_t stride = (size_t)l->layout.stream_stride;
    l->hidden = s->stream;
    for (int i = 0; l->output_rows && i < s->n_outputs; i++)
        memcpy(l->output_rows + (size_t)i * stride, s->stream + (size_t)s->outputs[i] * stride,
               stride * sizeof(float));
    return l->output_rows ? l->output_rows : s->stream;
}

wyrm_status lane_run(lane *l, const step *whole, int n_tokens, step_result *result, wyrm_error *err) {
    step s = *whole;
    l->n_revocable = 0;
    for (stage *st = l->stages; st < stages_end(l); st++) {
        const bool is_last = st + 1 == stages_end(l);
        if (is_last && l->gives != HIDDEN_OF_NONE)
            s.stream = keep_hidden(l, &s);
        if (st->plan.starts_at_outputs && s.n_outputs == 0)
            break;
        s.shortlist = is_last ? whole->shortlist : 0;
        TRY_DEVICE(l, st->device->backend->submit(st->program, &s, &l->fault), err);
        TRY_DEVICE(l, st->device->backend->wait(st->program, result, &l->fault), err);
        if (st->bytes_read)
            stage_count_bytes(st, &s);
        s.stream = result->values;
    }
    const int bad = find_bad_scores(&s, result, n_tokens);
    TRY_DEVICE(l, expect_finite(l, bad < 0, "logits", bad, s.n_rows), err);
    if (l->fit.resident_share > 0)
        note_spending(l);
    l->has_worked = true;
    l->n_revocable = s.revocable ? s.n_rows : 0;
    memcpy(l->revocable, s.rows, (size_t)l->n_revocable * sizeof *s.rows);
    return WYRM_OK;
}

wyrm_status lane_take_back(lane *l, int first_row, int n_rows, wyrm_error *err) {
    for (stage *st = l->stages; st < stages_end(l); st++)
        if (st->plan.n_states)
            TRY_DEVICE(l, st->device->backend->take_back(st->program, first_row, n_rows, &l->fault), err);
    return WYRM_OK;
}

wyrm_status lane_read_page(lane *l, page_pool pool, int page, int rows, void *portable, wyrm_error *err) {
    for (stage *st = l->stages; st < stages_end(l); st++)
        TRY_DEVICE(l, st->device->backend->read_page(st->program, pool, page, portable, &l->fault), err);
    const bool finite = page_is_finite(&l->layout, pool, portable, rows);
    TRY_DEVICE(l, expect_finite(l, finite, "keys and values", -1, 0), err);
    return WYRM_OK;
}

wyrm_status lane_write_page(lane *l, page_pool pool, int page, const void *portable, wyrm_error *err) {
    for (stage *st = l->stages; st < stages_end(l); st++)
        TRY_DEVICE(l, st->device->backend->write_page(st->program, pool, page, portable, &l->fault), err);
    return WYRM_OK;
}

wyrm_status lane_read_state(lane *l, int sequence, float *portable, wyrm_error *err) {
    for (stage *st = l->stages; st < stages_end(l); st++)
        TRY_DEVICE(l, st->device->backend->read_state(st->program, sequence, portable, &l->fault), err);
    const bool finite = floats_are_finite(portable, l->layout.state_floats);
    TRY_DEVICE(l, expect_finite(l, finite, "recurrent states", sequence, 0), err);
    return WYRM_OK;
}

wyrm_status lane_write_state(lane *l, int sequence, const float *portable, wyrm_error *err) {
    for (stage *st = l->stages; st < stages_end(l); st++)
        TRY_DEVICE(l, st->device->backend->write_state(st->program, sequence, portable, &l->fault), err);
    return WYRM_OK;
}
