/* Fits a model into memory before any is spent. Android kills a process for its anonymous pages but only
 * evicts its file pages, so weights that are read from the mapped file count for nothing here. */
#include "engine/lane.h"

#include "base/log.h"
#include "base/util.h"
#include "platform/android.h"
#include "wyrm/estimate.h"

enum { USEFUL_CONTEXT = 4096, LEAST_CONTEXT = 512 };

/* In bytes. The cache is that of one full sequence: it grows with use, and sequences share prefixes. */
typedef struct needs {
    double weights, cache, scratch;
} needs;

program_limits limits_of(const wyrm_engine_options *options) {
    return (program_limits){options->batch, MIN(options->outputs, options->batch), options->sequences,
                            DIV_UP(options->context, PAGE_TOKENS)};
}

int most_sequence_pages(const layout *y, program_limits limits, page_pool pool) {
    const int window_pages = DIV_UP(y->window + limits.rows, PAGE_TOKENS) + 2;
    return pool == POOL_WINDOW ? MIN(window_pages, limits.pages_per_sequence) : limits.pages_per_sequence;
}

static double total(needs n) {
    return n.weights + n.cache + n.scratch;
}

/* Of the experts that the CPU does not pack. A token reads at most `widest` bytes in one layer. */
typedef struct unpacked_experts {
    double bytes, widest;
} unpacked_experts;

static unpacked_experts experts_in_file(const lane *l, const stage *st, const wyrm_engine_options *options) {
    const tower *model = l->layout.model;
    unpacked_experts found = {0};
    for (const block *b = model->blocks; !stage_is_offloaded(st) && b < model->blocks + model->n_blocks; b++)
        if (b->kind == BLOCK_EXPERTS && b->layer >= st->range.first &&
            b->layer < MIN(st->range.end, options->mapped_expert_layers)) {
            const double each = (double)expert_bytes(&b->experts);
            found.bytes += each * b->experts.count;
            found.widest = MAX(found.widest, each * b->experts.used);
        }
    return found;
}

static double packed_bytes(const lane *l, const stage *st, const wyrm_engine_options *options) {
    if (!stage_packs_weights(st, options))
        return 0;
    size_t (*const exact)(const op *) = st->device->backend->packed_bytes;
    double bytes = 0;
    for (int i = 0; i < st->plan.n_ops; i++)
        bytes += (double)(exact ? exact : op_weight_bytes)(&st->plan.ops[i]);
    bytes -= experts_in_file(l, st, options).bytes;
    return exact ? bytes : 1.05 * bytes; /* packing may add this much to the common types */
}

static void add_needs(needs *n, const lane *l, const stage *st, const wyrm_engine_options *options) {
    const plan *pl = &st->plan;
    const program_limits limits = limits_of(options);
    const int states = limits.outputs > limits.sequences ? 2 : 1; /* a draft keeps the one from before it */
    n->weights += packed_bytes(l, st, options);
    for (int i = 0; i < pl->n_caches; i++)
        n->cache += (double)cache_page_bytes(&pl->caches[i]) *
                    most_sequence_pages(&l->layout, limits, pl->caches[i].pool);
    for (int i = 0; i < pl->n_states; i++)
        n->cache += (double)pl->states[i].floats * sizeof(float) * limits.sequences * states;
    if (st->device->backend->extra_scratch)
        n->scratch += (double)st->device->backend->extra_scratch(st->device, pl, &limits);
    /* Twice over, for quantised copies, partial sums and the host's side. */
    for (int i = 0; i < MAX_BUFFERS; i++)
        n->scratch += 2.0 * sizeof(float) * pl->strides[i] *
                      (plan_buffer_holds_outputs(pl, i) ? limits.outputs : limits.rows);
}

typedef struct shortfall {
    const char *where; /* NULL if everything fits */
    needs needs;
    double room;
} shortfall;

static shortfall find_shortfall(const lane *l, const wyrm_engine_options *options, double host_room) {
    needs host = {0}, own = {0};
    for (const stage *st = l->stages; st < l->stages + l->n_stages; st++) {
        if (st > l->stages && st->device->backend != st[-1].device->backend)
            own = (needs){0};
        add_needs(&own, l, st, options);
        if (st->device->memory && total(own) > (double)st->device->memory)
            return (shortfall){st->device->name, own, (double)st->device->memory};
        if (st->device->shares_host_memory)
            add_needs(&host, l, st, options);
    }
    return (shortfall){total(host) > host_room ? "free memory, less a reserve for the system," : NULL, host,
                       host_room};
}

static int rows_for_short_steps(const lane *l) {
    int rows = l->options.batch;
    if (l->layout.model->is_encoder) /* whose steps are cut between ops instead */
        return rows;
    for (const stage *st = l->stages; st < l->stages + l->n_stages; st++)
        rows = device_step_rows(st->device, plan_row_work(&st->plan), rows);
    return rows;
}

/* Halves a default context, down to `least`, until everything fits and its cache is at most `most_cache`. */
static shortfall fit_context(const lane *l, wyrm_engine_options *options, int least, double host_room,
                             double most_cache) {
    const int asked = l->options.context;
    options->context =
        asked > 0 ? asked : MIN(l->layout.model->context, asked == 0 ? INT32_MAX : WYRM_DEFAULT_CONTEXT);
    for (;;) {
        options->batch = (int)MIN(MAX(rows_for_short_steps(l), l->layout.model->joint_rows),
                                  (int64_t)options->context * options->sequences);
        const shortfall s = find_shortfall(l, options, host_room);
        if ((!s.where && s.needs.cache <= most_cache) || asked >= 0 || options->context <= least)
            return s;
        options->context = MAX(least, options->context / 2);
    }
}

static wyrm_status refuse(const lane *l, shortfall s, int context, wyrm_error *err) {
    if (l->layout.model->is_encoder)
        return FAIL(err, WYRM_ERR_MEMORY,
                    "the encoder needs %.0f MiB for %d rows at once, but %s holds %.0f; lower "
                    "--image-max-tokens or -ub, or close other programs",
                    total(s.needs) / MIB, context, s.where, s.room / MIB);
    const bool weights_dominate =
        s.needs.weights > s.needs.cache && stage_is_offloaded(&l->stages[l->n_stages - 1]);
    return FAIL(err, WYRM_ERR_MEMORY,
                "the model needs %.0f MiB (weights %.0f, cache %.0f for %d tokens, scratch %.0f), but %s "
                "holds %.0f; %s",
                total(s.needs) / MIB, s.needs.weights / MIB, s.needs.cache / MIB, context,
                s.needs.scratch / MIB, s.where, s.room / MIB,
                weights_dominate ? "lower -ngl, use --device cpu or choose a smaller model"
                                 : "lower -c or -ub, use -ctk q8_0 -ctv q8_0, or close other programs");
}

void lane_announce_fit(const lane *l) {
    if (l->fit.maps_all)
        LOG_WARNING(
            "only %.0f MiB of memory is free, so the weights are read from the mapped file, which is slower",
            l->fit.room / MIB);
    else if (l->fit.resident_share > 0)
        LOG_WARNING("only %.0f MiB of memory is free, so the most used experts (%.0f%%) stay in it, and the "
                    "others are read from storage",
                    l->fit.room / MIB, 100 * MIN(1, l->fit.resident_share));
    else if (l->fit.maps_experts)
        LOG_WARNING("only %.0f MiB of memory is free, so the experts are read from the mapped file",
                    l->fit.room / MIB);
    if (l->fit.shortened)
        LOG_WARNING("the context is %d tokens instead of %d, to fit in memory", l->options.context,
                    MIN(l->layout.model->context, WYRM_DEFAULT_CONTEXT));
}

static bool mapped_weights_evict(const lane *l, const wyrm_engine_options *options, double anonymous,
                                 memory_budget budget) {
    double mapped = 0;
    for (const stage *st = l->stages; st < l->stages + l->n_stages; st++) {
        if (stage_packs_weights(st, options))
            mapped += experts_in_file(l, st, options).bytes;
        else
            for (int i = 0; i < st->plan.n_ops; i++)
                mapped += (double)op_weight_bytes(&st->plan.ops[i]);
    }
    return mapped > 0 && budget_evicts(budget, anonymous + mapped);
}

static bool has_host_experts(const lane *l) {
    const stage *st = &l->stages[0];
    for (int i = 0; !stage_is_offloaded(st) && i < st->plan.n_ops; i++)
        if (st->plan.ops[i].kind == OP_EXPERTS)
            return true;
    return false;
}

/* Gives the experts what memory the rest leaves, and returns the share of them that this holds, or 0 if they
 * are better left mapped. An eighth goes to neither, for a draft model or an encoder, and the default context
 * gives way until its cache is no larger. */
static double stream_experts(const lane *l, wyrm_engine_options *options, memory_budget budget,
                             shortfall *s) {
    const stage *host = &l->stages[0];
    const bool stays_mapped = android_present() && !mapped_weights_evict(l, options, total(s->needs), budget);
    if (stays_mapped || !stage_packs_weights(host, options))
        return 0;
    wyrm_engine_options shorter = *options;
    shortfall rest = fit_context(l, &shorter, USEFUL_CONTEXT, budget.room, budget.room / 8);
    const unpacked_experts experts = experts_in_file(l, host, options);
    const double bytes = MIN((budget.room - total(rest.needs)) * 7 / 8, 1.05 * experts.bytes);
    if (bytes < 2 * experts.widest)
        return 0;
    rest.needs.weights += bytes;
    *s = rest;
    *options = shorter;
    return bytes / experts.bytes;
}

wyrm_status lane_fit_memory(lane *l, wyrm_error *err) {
    const tower *model = l->layout.model;
    const memory_budget budget = budget_begin_claim();
    const double room = budget.room;
    /* From the fastest to the most frugal. */
    enum { PACKED, EXPERTS_MAPPED, ALL_MAPPED, N_WAYS };
    wyrm_engine_options options = l->options;
    shortfall s = {0};
    for (int way = PACKED; way < N_WAYS; way++) {
        if (way == EXPERTS_MAPPED && has_host_experts(l))
            options.mapped_expert_layers = model->n_layers;
        if (way == ALL_MAPPED && l->stages[0].device->backend->driver->threaded)
            options.no_repack = true;
        s = fit_context(l, &options, way == ALL_MAPPED ? LEAST_CONTEXT : USEFUL_CONTEXT, room, room);
        if (!s.where) {
            const bool maps_experts = options.mapped_expert_layers != l->options.mapped_expert_layers;
            const double share = maps_experts ? stream_experts(l, &options, budget, &s) : 0;
            l->fit = (memory_fit){.weight_bytes = s.needs.weights,
                                  .room = room,
                                  .shortened = l->options.context < 0 &&
                                               options.context < MIN(model->context, WYRM_DEFAULT_CONTEXT),
                                  .maps_experts = maps_experts,
                                  .maps_all = options.no_repack != l->options.no_repack,
                                  .resident_share = share,
                                  .evicts = share == 0 &&
                                            mapped_weights_evict(l, &options, total(s.needs), budget)};
            l->step_rows = MIN(rows_for_short_steps(l), options.batch);
            l->options = options;
            budget_end_claim(&l->claim, total(s.needs));
            return WYRM_OK;
        }
    }
    budget_end_claim(&l->claim, 0);
    return refuse(l, s, options.context, err);
}

double lane_needed_bytes(const lane *l, const wyrm_engine_options *options) {
    return total(find_shortfall(l, options, 0).needs);
}
