/* The Hexagon back end's side of backend.h. A step is one call. */
#include "backend/hexagon/host/npu.h"
#include "backend/hexagon/host/program.h"
#include "backend/standing.h"
#include "base/log.h"
#include "base/util.h"

#include <stdio.h>
#include <stdlib.h>

/* Each tier has the features of those before it too. */
static const struct tier {
    const char *name;
    uint32_t feature;
} tiers[] = {{"integer", 0}, {"qfloat", FEATURE_QFLOAT}, {"hmx", FEATURE_HMX}};

static void tell_of_failed_step(const npu_self_test *test) {
    for (const struct npu_step *s = test->steps; s < test->steps + test->n_steps; s++) {
        if (*s->error) {
            LOG_WARNING("the NPU runs on its %s tier; its self-test failed at '%s': %s",
                        npu_best_tier(test->features), s->name, s->error);
            return;
        }
    }
}

static wyrm_status npu_open(const wyrm_engine_options *options, device **dev, wyrm_error *err) {
    npu_self_test test;
    uint32_t architecture;
    TRY(npu_test(&test, err));
    device base = {.backend = &backend_npu, .shares_host_memory = true, .proved = true};
    npu_device_identity(&test, base.identity, sizeof base.identity);
    TRY(npu_session_open(&architecture, err));
    npu_device *opened = malloc(sizeof *opened);
    if (!opened) {
        npu_session_close();
        return FAIL_MEMORY(err);
    }
    /* One segment's worth of the window is where the others take turns. */
    base.mapping_limit = (uint64_t)npu_session_window() / SEGMENTS_IN_WINDOW * (SEGMENTS_IN_WINDOW - 1);
    *opened = (npu_device){.base = base,
                           .features = test.features,
                           .strict = standing_is_verifying(),
                           .profile = options->profile};
    snprintf(opened->base.name, sizeof opened->base.name, "Hexagon v%x, %s tier", architecture,
             npu_best_tier(test.features));
    tell_of_failed_step(&test);
    *dev = &opened->base;
    return WYRM_OK;
}

static void npu_close(device *dev) {
    npu_session_close();
    free(dev);
}

static const char *npu_variant(const device *dev, int index) {
    const bool exists = index < (int)COUNT_OF(tiers);
    return exists && !(tiers[index].feature & ~((const npu_device *)dev)->features) ? tiers[index].name
                                                                                    : NULL;
}

static bool npu_variant_serves(const device *dev, const char *variant, const op *o) {
    (void)dev;
    return strcmp(variant, "hmx") != 0 || op_matrix_count(o) > 0 || o->kind == OP_ATTENTION;
}

static uint32_t chosen_features(const npu_device *dev, const char *kernels) {
    uint32_t features = dev->features;
    bool capped = false;
    for (const struct tier *t = tiers; t < tiers + COUNT_OF(tiers); t++) {
        const variant_wish wish = variant_wish_of(kernels, t->name);
        if (t->feature && (wish == VARIANT_BANNED || (capped && wish != VARIANT_FORCED)))
            features &= ~(t->feature | FEATURE_HMX);
        capped |= wish == VARIANT_FORCED;
    }
    /* Other programs want VTCM too. The integer tier has no use for it, and HVX none without DMA. */
    const bool needs_vtcm = features & FEATURE_QFLOAT && features & (FEATURE_HMX | FEATURE_DMA);
    return needs_vtcm ? features : features & ~(uint32_t)(FEATURE_VTCM | FEATURE_DMA);
}

static wyrm_status call(npu_program *p, dsp_reply *reply, wyrm_error *err) {
    npu_device *dev = (npu_device *)p->base.device;
    const dsp_request request = {.features = p->features, .buffer = p->main.dsp};
    TRY(npu_session_call(METHOD_RUN, request, &program_header(p)->heartbeat, reply, err));
    if (reply->refused && dev->strict)
        return reply_fail(reply, err);
    if (reply->refused && !dev->warned) {
        wyrm_error why;
        reply_fail(reply, &why);
        LOG_WARNING("the NPU is slower for now, on its %s tier: %s",
                    npu_best_tier(p->features & ~reply->refused), why.message);
        dev->warned = true;
    }
    return WYRM_OK;
}

/* A step of no rows tries all that a real one needs, while there is still time to do without. */
static wyrm_status rehearse(npu_program *p, wyrm_error *err) {
    dsp_reply reply;
    wyrm_error why;
    if (call(p, &reply, &why) == WYRM_OK)
        return WYRM_OK;
    npu_record_fault(why.message);
    if (!(p->features & FEATURE_HMX) || ((npu_device *)p->base.device)->strict)
        return FAIL(err, WYRM_ERR_DEVICE, "%s", why.message);
    p->features = chosen_features((npu_device *)p->base.device, "-hmx");
    if (call(p, &reply, NULL) != WYRM_OK)
        return FAIL(err, WYRM_ERR_DEVICE, "%s", why.message);
    LOG_WARNING("the NPU runs on its qfloat tier: %s", why.message);
    return WYRM_OK;
}

static void npu_unload(program *prog) {
    npu_program *p = (npu_program *)prog;
    for (int i = 0; i < p->n_segments; i++)
        shared_free(&p->segments[i].memory);
    shared_free(&p->main);
    arena_free(&p->memory);
    free(p);
}

static wyrm_status npu_load(device *base, const plan *pl, const program_limits *limits, const char *kernels,
                            program **prog, wyrm_error *err) {
    const npu_device *dev = (npu_device *)base;
    npu_program *p = malloc(sizeof *p);
    if (!p)
        return FAIL_MEMORY(err);
    *p = (npu_program){
        .base.device = base, .plan = pl, .limits = *limits, .features = chosen_features(dev, kernels)};
    wyrm_status status = program_lower(p, err);
    if (status == WYRM_OK && dev->profile &&
        !(p->base.profile = ARENA_NEW(&p->memory, op_profile, pl->n_ops)))
        status = FAIL_MEMORY(err);
    if (status == WYRM_OK)
        status = rehearse(p, err);
    if (status == WYRM_OK)
        *prog = &p->base;
    else
        npu_unload(&p->base);
    return status;
}

static wyrm_status npu_unmap(program *prog, wyrm_error *err) {
    const npu_program *p = (npu_program *)prog;
    for (const segment *s = p->segments; s < p->segments + p->n_segments; s++)
        if (!s->holds_pages)
            TRY(npu_session_call(METHOD_UNMAP, (dsp_request){.buffer = s->memory.dsp}, NULL, &(dsp_reply){0},
                                 err));
    return WYRM_OK;
}

static wyrm_status npu_submit(program *prog, const step *s, wyrm_error *err) {
    (void)err;
    npu_program *p = (npu_program *)prog;
    uint8_t *memory = p->main.data;
    dsp_program *header = program_header(p);
    header->first_op = s->first_op;
    header->end_op = step_end_op(s, p->plan);
    if (s->first_op > 0)
        return WYRM_OK;
    header->mode = s->revocable ? STEP_REVOCABLE : STEP_PLAIN;
    header->first_kept = 0;
    if (s->revocable)
        memcpy(p->revocable, s->rows, (size_t)s->n_rows * sizeof *s->rows);
    const bool at_outputs = p->plan->starts_at_outputs;
    header->n_rows = at_outputs ? s->n_outputs : s->n_rows;
    header->n_outputs = s->n_outputs;
    for (int i = 0; i < header->n_rows; i++)
        ((step_row *)(memory + header->rows))[i] = s->rows[at_outputs ? s->outputs[i] : i];
    for (int i = 0; i < s->n_outputs; i++)
        ((int32_t *)(memory + header->outputs))[i] = s->outputs[i];
    const size_t table_bytes =
        sizeof(int32_t) * (size_t)p->limits.sequences * (size_t)header->pages_per_sequence;
    for (int pool = 0; pool < N_POOLS; pool++)
        if (p->n_pages[pool] > 0)
            memcpy(memory + header->pages[pool], s->pages[pool], table_bytes);
    memcpy(memory + header->stream.at, s->stream,
           sizeof(float) * (size_t)header->n_rows * (size_t)header->stream.stride);
    return WYRM_OK;
}

static wyrm_status run(npu_program *p, dsp_reply *reply, wyrm_error *err) {
    wyrm_error why;
    if (call(p, reply, &why) == WYRM_OK)
        return WYRM_OK;
    npu_record_fault(why.message);
    if (((npu_device *)p->base.device)->strict)
        return FAIL(err, WYRM_ERR_DEVICE, "%s", why.message);
    return FAIL(err, WYRM_ERR_DEVICE, "%s; run 'wyrm verify --device npu', or use --device cpu", why.message);
}

static wyrm_status npu_wait(program *prog, step_result *result, wyrm_error *err) {
    npu_program *p = (npu_program *)prog;
    const operand out = p->plan->result;
    *result = (step_result){(const float *)(p->main.data + p->buffers[out.buffer]) + out.offset, NULL,
                            out.width, p->plan->strides[out.buffer]};
    dsp_reply reply;
    TRY(run(p, &reply, err));
    const int first = program_header(p)->first_op;
    const int done = (int)MIN(reply.value, (uint32_t)(p->plan->n_ops - first));
    prog->launches += (uint64_t)done;
    prog->waits++;
    for (int i = first; prog->profile && i < first + done; i++) {
        prog->profile[i].seconds += 1e-6 * program_ops(p)[i].microseconds;
        prog->profile[i].launches++;
    }
    return WYRM_OK;
}

static wyrm_status npu_take_back(program *prog, int first_row, int n_rows, wyrm_error *err) {
    npu_program *p = (npu_program *)prog;
    if (p->plan->n_states == 0)
        return WYRM_OK;
    dsp_program *header = program_header(p);
    header->mode = STEP_TAKING_BACK;
    header->first_kept = first_row;
    header->n_rows = n_rows;
    memcpy(p->main.data + header->rows, p->revocable + first_row, (size_t)n_rows * sizeof *p->revocable);
    return run(p, &(dsp_reply){0}, err);
}

static void npu_blame(device *dev, const char *cause) {
    (void)dev;
    npu_record_fault(cause);
}

const backend backend_npu = {
    .name = "npu",
    .driver = &npu_driver,
    .features = DENSE_FEATURES | EXPERT_FEATURES | ENCODER_FEATURES | NEEDS_OP(OP_GATE) | NEEDS_CENTRED_NORM,
    .cuts_steps = true,
    .open = npu_open,
    .close = npu_close,
    .variant = npu_variant,
    .variant_serves = npu_variant_serves,
    .packed_bytes = npu_packed_bytes,
    .extra_scratch = npu_extra_scratch,
    .load = npu_load,
    .unload = npu_unload,
    .reserve = npu_reserve,
    .unmap = npu_unmap,
    .submit = npu_submit,
    .wait = npu_wait,
    .blame = npu_blame,
    .read_page = npu_read_page,
    .write_page = npu_write_page,
    .read_state = npu_read_state,
    .write_state = npu_write_state,
    .take_back = npu_take_back,
};
