/* Gives a back end its layers, plans them and loads them. */
#include "engine/pipeline.h"

#include "base/util.h"

program_limits pipeline_limits(const wyrm_engine_options *options) {
    return (program_limits){options->batch, MIN(options->outputs, options->batch), options->sequences,
                            DIV_UP(options->context, PAGE_TOKENS)};
}

int pipeline_sequence_pages(const layout *y, program_limits limits, page_pool pool) {
    const int window_pages = DIV_UP(y->window + limits.rows, PAGE_TOKENS) + 2;
    return pool == POOL_WINDOW ? MIN(window_pages, limits.pages_per_sequence) : limits.pages_per_sequence;
}

static wyrm_status add_stage(pipeline *p, const backend *b, int first, int end, wyrm_error *err) {
    stage *st = &p->stages[p->n_stages];
    TRY(device_open_trusted(b, &p->options, &st->device, err));
    p->n_stages++;
    st->range = (plan_range){.first = first, .end = end};
    return WYRM_OK;
}

wyrm_status pipeline_layout(layout *y, const description *model, const wyrm_engine_options *options,
                            wyrm_error *err) {
    static const type_id kv_types[] = {
        [WYRM_KV_F16] = TYPE_F16, [WYRM_KV_Q8_0] = TYPE_Q8_0, [WYRM_KV_Q4_0] = TYPE_Q4_0};
    return layout_init(y, model, type_by_id(kv_types[options->key_type]),
                       type_by_id(kv_types[options->value_type]), options->context, err);
}

static wyrm_status plan_stages(pipeline *p, const description *model, wyrm_error *err) {
    TRY(pipeline_layout(&p->layout, model, &p->options, err));
    for (stage *st = p->stages; st < p->stages + p->n_stages; st++) {
        st->range.mapped_expert_layers = p->options.mapped_expert_layers;
        TRY(plan_build(&p->layout, st->range, &p->memory, &st->plan, err));
    }
    return WYRM_OK;
}

wyrm_status pipeline_check_kernel_names(const pipeline *p, wyrm_error *err) {
    for (const char *rest = p->options.kernels; rest && *rest; rest += *rest == ',') {
        rest += *rest == '-';
        const str name = {rest, strcspn(rest, ",")};
        rest += name.len;
        strbuf known = {0};
        bool found = false;
        for (const stage *st = p->stages; st < p->stages + p->n_stages; st++) {
            const char *variant;
            for (int i = 0; (variant = st->device->backend->variant(st->device, i)); i++) {
                found |= str_is(name, variant);
                strbuf_printf(&known, " %s", variant);
            }
        }
        if (!found)
            error_set(err, WYRM_ERR_ARGUMENT, "this device has no kernel variant '%.*s'; it has:%s",
                      STR_ARG(name), known.len ? known.data : " none");
        strbuf_free(&known);
        if (!found)
            return WYRM_ERR_ARGUMENT;
    }
    return WYRM_OK;
}

wyrm_status pipeline_plan(pipeline *p, const backend *b, const description *model,
                          const wyrm_engine_options *options, const pipeline *beside, wyrm_error *err) {
    const int end = model->n_layers + 1;
    const int first = backend_offloads(b) ? first_offloaded_layer(model, options) : 0;
    p->options = *options;
    p->options.mapped_expert_layers = MIN(options->mapped_expert_layers, model->n_layers);
    p->options.device = first < end ? b->name : backend_cpu.name;
    if (first > 0)
        TRY(add_stage(p, &backend_cpu, 0, first, err));
    if (first < end)
        TRY(add_stage(p, b, first, end, err));
    TRY(pipeline_check_kernel_names(p, err));

    /* The first plans give the sizes, and the second follow what the memory plan made of them. */
    TRY(plan_stages(p, model, err));
    TRY(pipeline_fit_memory(p, beside ? beside->fit.host_bytes : 0, err));
    return plan_stages(p, model, err);
}

wyrm_status pipeline_load(pipeline *p, const tuner *watcher, wyrm_error *err) {
    const program_limits limits = pipeline_limits(&p->options);
    /* Last first: a GPU may still refuse an op, and should do so before the CPU has packed anything. */
    for (int i = p->n_stages - 1; i >= 0; i--) {
        stage *st = &p->stages[i];
        program *loaded;
        st->device->tuner = watcher;
        st->device->streaming = p->streaming;
        const char *kernels = p->options.kernels ? p->options.kernels : p->variant;
        TRY(st->device->backend->load(st->device, &st->plan, &limits, kernels, &loaded, err));
        st->program = loaded;
        if (p->options.profile && !(st->bytes_read = ARENA_NEW(&p->memory, uint64_t, st->plan.n_ops)))
            return FAIL_MEMORY(err);
    }
    pipeline_announce_fit(p);
    return WYRM_OK;
}

void pipeline_close(pipeline *p) {
    for (stage *st = p->stages; st < p->stages + p->n_stages; st++) {
        if (st->program)
            st->device->backend->unload(st->program);
        st->device->backend->close(st->device);
    }
    arena_free(&p->memory);
    *p = (pipeline){0};
}
