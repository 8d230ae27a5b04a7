#include "host/devices.h"

#include "backend/standing.h"
#include "base/log.h"
#include "base/util.h"
#include "host/speeds/records.h"
#include "model/model.h"
#include "platform/heat_watch.h"
#include "platform/marker.h"
#include "platform/restart.h"
#include "wyrm/device.h"
#include "wyrm/system.h"

#include <stdio.h>

/* What wyrm_try_drivers found, since the disk keeps only a pass, and not that if it is full. */
static struct early_check {
    const backend_driver *driver;
    wyrm_error outcome;
} early[MAX_DEVICES + 1];

static void exclude(exclusions *list, const backend *b, bool alarming, const wyrm_error *why) {
    for (int i = 0; list && i < list->count; i++)
        if (list->items[i].backend == b)
            return;
    if (list && list->count < MAX_DEVICES)
        list->items[list->count++] = (struct exclusion){b, alarming ? WYRM_LOG_WARNING : WYRM_LOG_INFO, *why};
}

void exclusions_add(exclusions *list, const backend *b, const wyrm_error *why) {
    exclude(list, b, why->status != WYRM_ERR_UNSUPPORTED, why);
}

/* A device that need not be verified first is the one that the user expected. */
void exclusions_log(exclusions *list, const backend *used) {
    for (const struct exclusion *e = list->items; e < list->items + list->count; e++) {
        if (e->backend == used)
            continue;
        if (used == backend_fallback() && !e->backend->driver->judge)
            log_line(e->level, "using the %s: %s", used->driver->title, e->why.message);
        else
            log_line(e->level, "not using the %s: %s", e->backend->driver->title, e->why.message);
    }
    list->count = 0;
}

/* A NULL `model` stands for any. */
static bool may_offload(const tower *model, const wyrm_engine_options *options) {
    return model ? first_offloaded_layer(model, options) <= model->n_layers : options->gpu_layers != 0;
}

backend_list devices_for_auto(const tower *model, const wyrm_engine_options *options, exclusions *left_out) {
    const backend_list all = backends_automatic();
    const bool offloads = may_offload(model, options);
    backend_list usable = {0};
    int count = 0;
    for (const backend *const *b = all.items; *b; b++) {
        wyrm_error why;
        if (backend_offloads(*b) && !offloads)
            continue;
        const standing s = standing_of(*b, &why);
        if (s == STANDING_GOOD)
            usable.items[count++] = *b;
        else if (s != STANDING_ABSENT || !(*b)->driver->judge)
            exclude(left_out, *b, s != STANDING_ABSENT && s != STANDING_UNVERIFIED, &why);
    }
    return usable;
}

/* Its own entry, or else a free one. */
static struct early_check *early_check_of(const backend *b) {
    struct early_check *e = early;
    while (e->driver && e->driver != b->driver && e < early + MAX_DEVICES)
        e++;
    return e;
}

static wyrm_status first_check(const backend *b, const wyrm_engine_options *options, wyrm_error *err) {
    TRY(standing_check_revocation(b, err));
    return b->driver->probe ? b->driver->probe(options, err) : WYRM_OK;
}

static void check_early(const backend *b, const wyrm_engine_options *options) {
    wyrm_error why;
    const wyrm_status status = first_check(b, options, &why);
    /* The fallback's check depends on the options, and is safe in a fork beside threads. */
    if (backend_offloads(b))
        *early_check_of(b) = (struct early_check){b->driver, status == WYRM_OK ? (wyrm_error){0} : why};
}

static void try_drivers_for(const tower *d, const wyrm_engine_options *options) {
    backend_list wanted;
    if (!may_offload(d, options) || backends_parse(options->device, &wanted, NULL) != WYRM_OK)
        return;
    if (!wanted.items[0])
        wanted = devices_for_auto(d, options, NULL);
    for (const backend *const *b = wanted.items; *b; b++)
        if (backend_offloads(*b))
            check_early(*b, options);
}

void wyrm_try_drivers(const wyrm_model *model, const wyrm_engine_options *options) {
    check_early(backend_fallback(), options);
    try_drivers_for(model ? &model->text : NULL, options);
    wyrm_engine_options for_drafts = *options;
    for_drafts.device = options->draft.device;
    for_drafts.gpu_layers = options->draft.gpu_layers;
    if (for_drafts.device)
        try_drivers_for(NULL, &for_drafts);
}

wyrm_status device_open(const backend *b, const wyrm_engine_options *options, device **dev, wyrm_error *err) {
    *dev = NULL;
    const struct early_check *e = early_check_of(b);
    if (e->driver != b->driver)
        TRY(first_check(b, options, err));
    else if (e->outcome.status != WYRM_OK)
        return FAIL(err, e->outcome.status, "%s", e->outcome.message);
    device *opened;
    TRY(b->open(options, &opened, err));
    const wyrm_status status = backend_offloads(b) ? standing_prove(opened, err) : WYRM_OK;
    if (status == WYRM_OK)
        *dev = opened;
    else
        b->close(opened);
    return status;
}

int first_offloaded_layer(const tower *model, const wyrm_engine_options *options) {
    const int end = model->n_layers + 1;
    int first = options->gpu_layers < 0 ? 0 : MAX(0, end - options->gpu_layers);
    for (const block *b = model->blocks; b < model->blocks + model->n_blocks; b++)
        if (b->kind == BLOCK_EXPERTS && b->layer < options->mapped_expert_layers)
            first = MAX(first, b->layer + 1);
    return plan_next_cut(model, first);
}

wyrm_status layout_for_options(layout *y, const tower *model, const wyrm_engine_options *options,
                               wyrm_error *err) {
    static const type_id kv_types[] = {
        [WYRM_KV_F16] = TYPE_F16, [WYRM_KV_Q8_0] = TYPE_Q8_0, [WYRM_KV_Q4_0] = TYPE_Q4_0};
    return layout_init(y, model, type_by_id(kv_types[options->key_type]),
                       type_by_id(kv_types[options->value_type]), options->context, err);
}

wyrm_status devices_check_kernel_names(const device *const *devices, const char *kernels, wyrm_error *err) {
    for (const char *rest = kernels; rest && *rest; rest += *rest == ',') {
        rest += *rest == '-';
        const str name = {rest, strcspn(rest, ",")};
        rest += name.len;
        strbuf known = {0};
        bool found = false;
        for (const device *const *dev = devices; *dev; dev++) {
            const char *variant;
            for (int i = 0; (variant = (*dev)->backend->variant(*dev, i)); i++) {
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

int device_step_rows(const device *dev, double row_work, int rows) {
    if (dev->step_work <= 0 || row_work * rows <= dev->step_work)
        return rows;
    return MIN(rows, MAX(1, (int)(dev->step_work / row_work) / PAGE_TOKENS) * PAGE_TOKENS);
}

wyrm_status wyrm_device_probe(const char *id, wyrm_device_info *info, wyrm_error *err) {
    const backend *b = backend_by_name(id);
    if (!b)
        return FAIL(err, WYRM_ERR_DEVICE, "this build has no device '%s'", id);
    const wyrm_engine_options options = wyrm_engine_defaults();
    device *dev;
    TRY(b->open(&options, &dev, err));
    snprintf(info->name, sizeof info->name, "%s", dev->name);
    info->memory = dev->memory;
    b->close(dev);
    return WYRM_OK;
}

void wyrm_start(char **argv) {
    const char *task = restart_allow(argv);
    if (task && strcmp(task, HEAT_TASK) == 0)
        heat_watch_serve();
    if (task)
        backends_run_task(task);
}

/* Only one device can have its way. With no name at all, one that must be verified first does not. */
void wyrm_prepare_device(const char *device_name) {
    const backend_list all = backends_automatic();
    backend_list named;
    if (backends_parse(device_name, &named, NULL) != WYRM_OK)
        return;
    for (const backend *const *b = all.items; *b; b++) {
        const backend_driver *d = (*b)->driver;
        bool wanted = !named.items[0] && (device_name || !d->judge);
        for (const backend *const *n = named.items; *n; n++)
            wanted |= (*n)->driver == d;
        if (wanted && d->prepare && d->prepare(!named.items[0]))
            return;
    }
}

bool wyrm_note_crash(void) {
    return marker_note_crash();
}

void wyrm_forget_faults(void) {
    const backend_list all = backends_automatic();
    markers_clear();
    standing_forget_passes();
    records_forget_failures();
    for (const backend *const *b = all.items; *b; b++)
        if ((*b)->driver->forget)
            (*b)->driver->forget();
}
