/* Which device runs which layers. */
#include "engine/pipeline.h"

#include "backend/backends.h"
#include "backend/hexagon/host/npu.h"
#include "base/log.h"
#include "base/util.h"
#include "engine/trust.h"
#include "platform/opencl_loader.h"

#include <strings.h>

static wyrm_status add_stage(pipeline *p, const backend *b, int first, int end, wyrm_error *err) {
    stage *st = &p->stages[p->n_stages];
    TRY(b->open(&p->options, &st->device, err));
    p->n_stages++;
    st->range = (plan_range){.first = first, .end = end};
    /* The NPU has passed a test of its own by the time that it opens. */
    return stage_is_offloaded(st) && b != &backend_npu ? trust_device(st->device, err) : WYRM_OK;
}

/* Layers are offloaded from the output head downwards, as llama.cpp counts them. */
static int first_offloaded(const description *model, const wyrm_engine_options *options) {
    const int end = model->n_layers + 1;
    int first = options->gpu_layers < 0 ? 0 : MAX(0, end - options->gpu_layers);
    for (int i = first; i < MIN(options->mapped_expert_layers, model->n_layers); i++)
        if (model->layers[i].experts.count)
            first = i + 1;
    return plan_next_cut(model, first);
}

static wyrm_status plan_stages(pipeline *p, const description *model, wyrm_error *err) {
    static const type_id kv_types[] = {
        [WYRM_KV_F16] = TYPE_F16, [WYRM_KV_Q8_0] = TYPE_Q8_0, [WYRM_KV_Q4_0] = TYPE_Q4_0};
    TRY(layout_init(&p->layout, model, type_by_id(kv_types[p->options.key_type]),
                    type_by_id(kv_types[p->options.value_type]), p->options.context, err));
    for (stage *st = p->stages; st < p->stages + p->n_stages; st++) {
        st->range.mapped_expert_layers = p->options.mapped_expert_layers;
        TRY(plan_build(&p->layout, st->range, &p->memory, &st->plan, err));
    }
    return WYRM_OK;
}

static wyrm_status load_stages(pipeline *p, wyrm_error *err) {
    const program_limits limits = pipeline_limits(&p->options);
    /* Last first: a GPU may still refuse an op, and should do so before the CPU has packed anything. */
    for (int i = p->n_stages - 1; i >= 0; i--) {
        stage *st = &p->stages[i];
        program *loaded;
        st->device->tuner = p->tuner;
        TRY(st->device->backend->load(st->device, &st->plan, &limits, p->options.kernels, &loaded, err));
        st->program = loaded;
        if (p->options.profile && !(st->bytes_read = ARENA_NEW(&p->memory, uint64_t, st->plan.n_ops)))
            return FAIL_MEMORY(err);
    }
    return WYRM_OK;
}

/* A misspelt variant would otherwise be a diagnosis that silently tests nothing. */
static wyrm_status check_kernel_names(const pipeline *p, wyrm_error *err) {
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

static wyrm_status place_on(pipeline *p, const backend *b, const description *model,
                            const wyrm_engine_options *options, wyrm_error *err) {
    const int end = model->n_layers + 1;
    const int first = b == &backend_cpu || b == &backend_ref ? 0 : first_offloaded(model, options);
    p->options = *options;
    p->options.mapped_expert_layers = MIN(options->mapped_expert_layers, model->n_layers);
    p->options.device = first < end ? b->name : backend_cpu.name;
    if (first < end && b == &backend_gpu)
        TRY(trust_gpu(b, &p->options, err));
    if (first > 0)
        TRY(add_stage(p, &backend_cpu, 0, first, err));
    if (first < end)
        TRY(add_stage(p, b, first, end, err));
    TRY(check_kernel_names(p, err));

    /* The first plans give the sizes, and the second follow what the memory plan made of them. */
    TRY(plan_stages(p, model, err));
    TRY(pipeline_fit_memory(p, err));
    TRY(plan_stages(p, model, err));
    return load_stages(p, err);
}

/* A verified NPU that cannot be used after all is worth a warning, unless it only lacks an op. */
static bool place_on_npu(pipeline *p, const description *model, const wyrm_engine_options *options) {
    wyrm_error why;
    const npu_standing standing = npu_current_standing(&why);
    if (standing == NPU_PREFERRED) {
        if (place_on(p, &backend_npu, model, options, &why) == WYRM_OK)
            return true;
        pipeline_close(p);
    }
    const bool fault = standing == NPU_FAULTED || standing == NPU_PREFERRED;
    if (npu_present(NULL) == WYRM_OK)
        log_line(fault && why.status != WYRM_ERR_UNSUPPORTED ? WYRM_LOG_WARNING : WYRM_LOG_INFO,
                 "not using the NPU: %s", why.message);
    return false;
}

wyrm_status pipeline_open(pipeline *p, const description *model, const wyrm_engine_options *options,
                          wyrm_error *err) {
    if (strcasecmp(options->device, "auto") != 0) {
        const backend *named = backend_by_name(options->device);
        if (!named)
            return FAIL(err, WYRM_ERR_DEVICE,
                        "this build has no device '%s'; use auto, cpu, gpu, opencl, npu or ref",
                        options->device);
        return place_on(p, named, model, options, err);
    }
    wyrm_error why;
    if (place_on_npu(p, model, options) || place_on(p, &backend_gpu, model, options, &why) == WYRM_OK)
        return WYRM_OK;
    const bool had_gpu = opencl_gpu_prospect(NULL) != GPU_NONE;
    pipeline_close(p);
    TRY(place_on(p, &backend_cpu, model, options, err));
    log_line(had_gpu ? WYRM_LOG_WARNING : WYRM_LOG_INFO, "using the CPU: %s", why.message);
    return WYRM_OK;
}
