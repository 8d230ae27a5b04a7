#include "backend/backends.h"

#include "backend/opencl/routes.h"
#include "base/util.h"
#include "plan/planner.h"
#include "wyrm/device.h"

#include <strings.h>

static const struct {
    const backend *backend;
    const char *alias;
} known[] = {{&backend_cpu, "none"},
             {&backend_gpu, "GPUOpenCL"},
             {&backend_opencl, ""},
             {&backend_npu, "HTP0"},
             {&backend_ref, ""}};

const backend *backend_fallback(void) {
    return &backend_cpu;
}

const backend *backend_baseline(const backend *b) {
    return b == &backend_cpu ? &backend_ref : &backend_cpu;
}

backend_list backends_automatic(void) {
    return (backend_list){{&backend_npu, &backend_gpu, &backend_cpu}};
}

static bool is_named(str text, const char *name) {
    return *name && text.len == strlen(name) && strncasecmp(text.ptr, name, text.len) == 0;
}

static wyrm_status find(str name, const backend **b, wyrm_error *err) {
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (is_named(name, known[i].backend->name) || is_named(name, known[i].alias)) {
            *b = known[i].backend;
            return WYRM_OK;
        }
    return FAIL(err, WYRM_ERR_DEVICE,
                "this build has no device '%.*s'; use auto, cpu, gpu, opencl, npu, ref, or two as in npu:cpu",
                (int)MIN(name.len, 31), name.ptr);
}

wyrm_status backends_parse(const char *text, backend_list *list, wyrm_error *err) {
    *list = (backend_list){0};
    if (!text || is_named(str_of(text), "auto"))
        return WYRM_OK;
    const size_t len = strcspn(text, ":");
    TRY(find((str){text, len}, &list->items[0], err));
    if (text[len])
        TRY(find(str_of(text + len + 1), &list->items[1], err));
    if (list->items[1] == list->items[0])
        list->items[1] = NULL;
    return WYRM_OK;
}

const backend *backend_by_name(const char *text) {
    const backend *b = NULL;
    find(str_of(text), &b, NULL);
    return b;
}

wyrm_status backend_check_plan(const backend *b, const plan *p, wyrm_error *err) {
    for (const op *o = p->ops; o < p->ops + p->n_ops; o++) {
        const uint64_t missing = op_needs(o) & ~b->features;
        if (missing & NEEDS_LOW_BITS)
            return FAIL(err, WYRM_ERR_UNSUPPORTED,
                        "the %s lacks the types Q1_0, Q2_0 and PQ2_0, of which this model needs one; use "
                        "another --device",
                        b->driver->title);
        if (missing)
            return FAIL(err, WYRM_ERR_UNSUPPORTED,
                        "the %s lacks %s '%s', which this model needs; use another --device",
                        b->driver->title, missing & NEEDS_OP(o->kind) ? "the op" : "a part of the op",
                        o->name);
    }
    return WYRM_OK;
}

wyrm_status backend_check_model(const backend *b, const tower *model, wyrm_error *err) {
    layout y;
    plan p;
    arena memory = {0};
    TRY(layout_init(&y, model, type_by_id(TYPE_F16), type_by_id(TYPE_F16), model->context, err));
    wyrm_status status = plan_build(&y, (plan_range){.end = model->n_layers + 1}, &memory, &p, err);
    if (status == WYRM_OK)
        status = backend_check_plan(b, &p, err);
    arena_free(&memory);
    return status;
}

bool backends_include(const backend_list *list, const backend *b) {
    for (const backend *const *item = list->items; *item; item++)
        if (*item == b)
            return true;
    return false;
}

const char *wyrm_device_id(int index) {
    return index >= 0 && index < (int)COUNT_OF(known) ? known[index].backend->name : NULL;
}

const char *wyrm_device_by_name(const char *name) {
    const backend *b = backend_by_name(name);
    return b ? b->name : is_named(str_of(name), "auto") ? "auto" : NULL;
}

variant_wish variant_wish_of(const char *kernels, const char *variant) {
    variant_wish wish = VARIANT_FREE;
    while (kernels && *kernels) {
        const bool banned = *kernels == '-';
        const str name = {kernels + banned, strcspn(kernels + banned, ",")};
        if (str_is(name, variant))
            wish = banned ? VARIANT_BANNED : VARIANT_FORCED;
        kernels = name.ptr + name.len + (name.ptr[name.len] == ',');
    }
    return wish;
}

void backends_run_task(const char *task) {
    route_answer(task);
}
