/* Looks up stored speeds, and probes the devices that have none. */
#include "host/speeds/speeds.h"

#include "base/log.h"
#include "base/util.h"
#include "host/devices.h"
#include "host/speeds/records.h"
#include "host/speeds/timing.h"
#include "model/model.h"
#include "platform/cores.h"

#include <math.h>
#include <stdlib.h>

/* A failure is remembered for a while, and a lack of memory only briefly. */
enum { FAILURE_SECONDS = 24 * 3600, SHORTAGE_SECONDS = 600 };
#define PROBE_SECONDS 2.0
#define PROBE_STEP_SECONDS 0.06

typedef struct lookup {
    const backend *backend;
    speed_record record;
    bool known;
} lookup;

static bool still_holds(const speed_record *stored, int64_t now) {
    const int64_t age = now - stored->time;
    const wyrm_status status = stored->failure.status;
    return status == WYRM_OK ||
           (age >= 0 && age < (status == WYRM_ERR_MEMORY ? SHORTAGE_SECONDS : FAILURE_SECONDS));
}

static void drop_impossible_settings(device_speed *speed) {
    const uint64_t allowed = cores_allowed();
    if (!((speed->cpu_mask | speed->cpu_mask_batch) & ~allowed) &&
        MAX(speed->threads, speed->threads_batch) <= __builtin_popcountll(allowed))
        return;
    LOG_WARNING("ignoring tuned threads and cores that this machine does not have; run 'wyrm tune' again");
    speed->threads = speed->threads_batch = 0;
    speed->cpu_mask = speed->cpu_mask_batch = 0;
}

/* Returns whether the file could be written to. */
static bool look_up_stored(lookup *lookups, int count) {
    record_list list = {0};
    wyrm_error why;
    const wyrm_status status = records_read(&list, &why);
    if (status != WYRM_OK)
        LOG_WARNING("ignoring stored speeds: %s", why.message);
    for (lookup *f = lookups; f < lookups + count; f++) {
        const speed_record *stored = records_find(&list, f->record.key);
        if (!stored || !still_holds(stored, f->record.time))
            continue;
        const bool mapped = f->record.speed.mapped;
        f->record = *stored;
        f->record.speed.mapped = mapped;
        f->known = true;
        drop_impossible_settings(&f->record.speed);
    }
    records_free(&list);
    return status == WYRM_OK || status == WYRM_ERR_FORMAT;
}

bool speeds_may_probe(void) {
    const char *wish = getenv("WYRM_PROBE");
    return !wish || strcmp(wish, "0") != 0;
}

static void store(const speed_record *records, int count) {
    wyrm_error why;
    if (records_store(records, count, &why) != WYRM_OK)
        LOG_WARNING("the devices will be timed again at the next start: %s", why.message);
}

static void probe_together(timed_device *devices, int count, double seconds) {
    for (int i = 0; i < count; i++)
        timed_device_open(&devices[i], 0, PROBE_STEP_SECONDS);
    time_devices(devices, count, &(time_limit){.seconds = seconds});
    for (int i = 0; i < count; i++)
        timed_device_close(&devices[i]);
}

static void probe_unknown(const wyrm_model *model, const wyrm_engine_options *options, lookup *lookups,
                          int n_lookups, bool may_store) {
    sample s;
    timed_device devices[MAX_SPEEDS];
    lookup *unknown[MAX_SPEEDS];
    int count = 0;
    for (lookup *f = lookups; f < lookups + n_lookups; f++)
        if (!f->known) {
            unknown[count] = f;
            devices[count++] =
                (timed_device){.sample = &s,
                               .speed = {.backend = f->backend, .mapped = f->record.speed.mapped},
                               .options = *options};
        }
    if (count == 0)
        return;
    wyrm_error why;
    if (sample_build(&s, &model->text, options, sample_usual_bytes(), &why) != WYRM_OK) {
        LOG_INFO("cannot time the devices: %s", why.message);
        sample_free(&s);
        return;
    }
    LOG_INFO("timing the devices on this model, once; 'wyrm tune' does it thoroughly");
    const int together = sample_fits(&s, count) ? count : 1;
    for (int i = 0; i < count; i += together)
        probe_together(devices + i, together, PROBE_SECONDS * together / count);
    sample_free(&s);

    speed_record records[MAX_SPEEDS];
    for (int i = 0; i < count; i++) {
        unknown[i]->known = true;
        unknown[i]->record.speed = devices[i].speed;
        unknown[i]->record.failure = devices[i].failure;
        records[i] = unknown[i]->record;
    }
    if (may_store)
        store(records, count);
}

static double mix(double host, double own, double host_share) {
    return host_share * host + (1 - host_share) * own;
}

/* Stored speeds are for the whole model. With -ngl, the CPU takes its share of each kind of work. */
static void share_with_host(device_speed *s, const device_speed *host, const plan_work *share) {
    const double host_time =
        share->reply_bytes * host->reply_token / mix(host->reply_token, s->reply_token, share->reply_bytes);
    for (int i = 0; i < TIMED_ROW_COUNTS; i++)
        s->reply_rows[i] = host->reply_rows[i] > 0 && s->reply_rows[i] > 0
                               ? mix(host->reply_rows[i], s->reply_rows[i], host_time)
                               : 0;
    s->reply_token = mix(host->reply_token, s->reply_token, share->reply_bytes);
    s->reply_depth = mix(host->reply_depth, s->reply_depth, share->reply_attention);
    s->prompt_step = mix(host->prompt_step, s->prompt_step, share->row_work);
    s->prompt_token = mix(host->prompt_token, s->prompt_token, share->row_work);
    s->prompt_depth = mix(host->prompt_depth, s->prompt_depth, share->prompt_attention);
    s->read_byte = mix(host->read_byte, s->read_byte, share->reply_attention);
    s->write_byte = mix(host->write_byte, s->write_byte, share->reply_attention);
    s->load = mix(host->load, s->load, share->bytes);
    s->threads = host->threads;
    s->threads_batch = host->threads_batch;
    s->cpu_mask = host->cpu_mask;
    s->cpu_mask_batch = host->cpu_mask_batch;
    s->streaming = host->streaming;
}

static bool has_speed(const lookup *f) {
    return f->known && f->record.failure.status == WYRM_OK;
}

static int add_lookups(lookup *lookups, int count, const wyrm_model *model,
                       const wyrm_engine_options *options, const backend *b) {
    for (int mapped = 0; mapped <= b->driver->threaded && count < MAX_SPEEDS; mapped++)
        lookups[count++] = (lookup){b, record_begin(model, options, b, mapped), false};
    return count;
}

static const lookup *find_host(const lookup *lookups, int count, bool mapped) {
    for (const lookup *f = lookups; f < lookups + count; f++)
        if (f->backend == backend_fallback() && f->record.speed.mapped == mapped)
            return f;
    return NULL;
}

void speeds_find(const wyrm_model *model, const wyrm_engine_options *options,
                 const backend *const *candidates, bool probe, speed_table *table) {
    lookup lookups[MAX_SPEEDS];
    int n_asked = 0;
    for (const backend *const *b = candidates; *b; b++)
        n_asked = add_lookups(lookups, n_asked, model, options, *b);
    const int first = first_offloaded_layer(&model->text, options);
    const int count = first > 0 && !find_host(lookups, n_asked, false)
                          ? add_lookups(lookups, n_asked, model, options, backend_fallback())
                          : n_asked;
    const bool may_store = look_up_stored(lookups, count);
    if (probe)
        probe_unknown(model, options, lookups, count, may_store);

    const lookup *host = first > 0 ? find_host(lookups, count, options->no_repack) : NULL;
    const plan_work share = host ? work_share(&model->text, first) : (plan_work){0};
    table->count = 0;
    for (const lookup *f = lookups; f < lookups + n_asked; f++) {
        const wyrm_error *failure = &f->record.failure;
        const bool shares = first > 0 && backend_offloads(f->backend);
        if (probe && failure->status != WYRM_OK)
            exclusions_add(&table->failures, f->backend, failure);
        if (!has_speed(f) || (shares && !(host && has_speed(host))))
            continue;
        device_speed *speed = &table->speeds[table->count++];
        *speed = f->record.speed;
        speed->backend = f->backend;
        if (shares)
            share_with_host(speed, &host->record.speed, &share);
    }
}

static double row_seconds(const lookup *f) {
    return has_speed(f) ? f->record.speed.prompt_token : INFINITY;
}

backend_list speeds_rank_for_encoder(const tower *t, const wyrm_engine_options *options,
                                     const backend_list *candidates, encoder_timer *timer, void *user,
                                     exclusions *left_out) {
    lookup lookups[MAX_DEVICES];
    int count = 0;
    for (const backend *const *b = candidates->items; *b; b++)
        lookups[count++] = (lookup){*b, record_begin_encoder(t, options, *b), false};
    const bool may_store = look_up_stored(lookups, count);
    for (lookup *f = lookups; f < lookups + count; f++) {
        if (f->known)
            continue;
        if (!speeds_may_probe())
            return *candidates;
        LOG_INFO("timing the encoder on the %s, once", f->backend->driver->title);
        if (timer(user, f->backend, &f->record.speed.prompt_token, &f->record.failure) == WYRM_OK)
            f->record.failure = (wyrm_error){0};
        f->known = true;
        if (may_store)
            store(&f->record, 1);
    }
    backend_list ranked = {0};
    for (int listed = 0; count > 0;) {
        lookup *best = lookups;
        for (lookup *f = lookups; f < lookups + count; f++)
            best = row_seconds(f) < row_seconds(best) ? f : best;
        if (has_speed(best) || best->backend == backend_fallback())
            ranked.items[listed++] = best->backend;
        else
            exclusions_add(left_out, best->backend, &best->record.failure);
        *best = lookups[--count];
    }
    return ranked;
}
