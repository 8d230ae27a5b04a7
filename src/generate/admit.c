/* Chooses a job's slot, and gives it the longest prefix that another slot or the cache has. */
#include "generate/scheduler.h"

#include "base/log.h"

#include <math.h>

enum {
    WORTH_SHARING = 128, /* tokens, for which a job waits or a checkpoint is made */
    IDLE_MIB = 256,      /* the slots may always hold this much */
};

static int shared_with_slot(const wyrm_scheduler *s, int index, const wyrm_job *job) {
    if (!job->request.cache_prompt || !cache_is_for(s->cache, index, job->tenant))
        return 0;
    return common_prefix(engine_sequence(s->engine, index)->tokens, job->tokens.ids,
                         MIN(slot_length(s, index), job->usage.prompt - 1));
}

/* Two jobs that arrive together with one long prefix read it once. */
static bool follows_another(wyrm_scheduler *s, const wyrm_job *job) {
    for (int i = 0; i < s->n_slots; i++) {
        slot *other = &s->slots[i];
        if (!slot_is_in_prefill(s, i) || !cache_is_for(s->cache, i, job->tenant))
            continue;
        const int shared = common_prefix(other->job->tokens.ids, job->tokens.ids,
                                         MIN(other->job->usage.prompt, job->usage.prompt) - 1);
        const int length = slot_length(s, i);
        if (shared >= length + WORTH_SHARING || (shared > length && other->wanted_mark == shared)) {
            other->wanted_mark = other->wanted_mark > length ? MIN(other->wanted_mark, shared) : shared;
            return true;
        }
    }
    return false;
}

bool admit_choose(wyrm_scheduler *s, const wyrm_job *job, placing *place) {
    *place = (placing){.slot = -1, .source = -1};
    int most_usable = 0, most_shared = 0;
    for (int i = 0; i < s->n_slots; i++) {
        const slot *candidate = &s->slots[i];
        const int shared = shared_with_slot(s, i, job);
        const int usable = sequence_rewound_length(s->engine, engine_sequence(s->engine, i), shared);
        place->parting = MAX(place->parting, shared);
        if (usable > most_usable) {
            most_usable = usable;
            place->source = i;
        }
        if (candidate->job || (job->request.slot >= 0 && job->request.slot != i))
            continue;
        /* A slot that the job continues, an empty one included; else the least recently used. */
        const bool continues = shared >= MIN(MAX(candidate->settled, 1), slot_length(s, i));
        if (place->slot < 0 || continues > place->continues ||
            (continues == place->continues &&
             (continues ? shared > most_shared : candidate->last_used < s->slots[place->slot].last_used))) {
            place->slot = i;
            place->continues = continues;
            most_shared = shared;
        }
    }
    return place->slot >= 0 && !(job->request.cache_prompt && follows_another(s, job));
}

/* The memory plan allows for one full context, so idle slots move to the cache rather than outgrow that. */
static void release_idle_slots(wyrm_scheduler *s, int new_tokens) {
    const size_t most = MAX(portable_bytes_at_most(s->engine, s->context), (size_t)IDLE_MIB << 20);
    const size_t coming = portable_rows_bytes(s->engine, POOL_FULL, new_tokens);
    while (cache_is_on(s->cache) && portable_bytes_in_use(s->engine) + coming > most) {
        int oldest = -1;
        for (int i = 0; i < s->n_slots; i++)
            if (!s->slots[i].job && slot_length(s, i) > 0 &&
                (oldest < 0 || s->slots[i].last_used < s->slots[oldest].last_used))
                oldest = i;
        if (oldest < 0)
            return;
        slot_store(s, oldest, INFINITY);
        wyrm_sequence_rewind(s->engine, oldest, 0, NULL);
    }
}

static int usable_in_slot(const wyrm_scheduler *s, int index, const wyrm_job *job) {
    return sequence_rewound_length(s->engine, engine_sequence(s->engine, index),
                                   shared_with_slot(s, index, job));
}

static wyrm_status take_prefix(wyrm_scheduler *s, const wyrm_job *job, placing place, wyrm_error *err) {
    const int index = place.slot, count = job->usage.prompt;
    TRY(cache_assign(s->cache, index, job->tenant, job->request.cache_prompt, err));
    if (!job->request.cache_prompt)
        return WYRM_OK;
    if (place.source >= 0 && !cache_is_for(s->cache, place.source, job->tenant)) /* cleared just now */
        place.source = -1;
    TRY(shift_prepare(s->cache, index, place.source, job->tokens.ids, count - 1, &s->slots[index].shifts,
                      err));
    if (place.source >= 0 && usable_in_slot(s, place.source, job) > usable_in_slot(s, index, job) &&
        !may_go_on(wyrm_sequence_copy(s->engine, index, place.source, err)))
        return err->status;
    if (!may_go_on(cache_restore(s->cache, index, job->tokens.ids, count, err)))
        return err->status;
    /* What a fault has just taken is not cached. */
    return wyrm_sequence_rewind(s->engine, index, engine_sequence(s->engine, index)->length, err);
}

wyrm_status admit_prepare(wyrm_scheduler *s, wyrm_job *job, placing place, wyrm_error *err) {
    slot *own = &s->slots[place.slot];
    job->started = clock_seconds();
    job->usage.slot = place.slot;
    if (!place.continues)
        slot_store(s, place.slot, INFINITY);
    own->unstored.length = 0;
    own->prompt_stored = false;
    own->prefill_end = job->usage.prompt;
    own->settled = job->settled;
    const bool goes_on = own->opening > 0 && shared_with_slot(s, place.slot, job) >= own->opening;
    own->opening = goes_on ? MIN(own->opening, job->opening) : job->opening;
    own->last_used = ++s->admissions;
    draft_begin(&own->draft, job->request.draft, job->tokens.ids, job->usage.prompt, job->request.max_tokens);
    sequence_set_spans(s->engine, place.slot, job->images.spans, job->images.count);
    TRY(take_prefix(s, job, place, err));
    job->usage.cached = slot_length(s, place.slot);
    /* Where two prompts have parted, a third is likely to. */
    own->wanted_mark = place.parting >= job->usage.cached + WORTH_SHARING ? place.parting : 0;
    release_idle_slots(s, job->usage.prompt - job->usage.cached);
    TRY(wyrm_sequence_place(s->engine, place.slot, job->usage.prompt - job->usage.cached,
                            job->request.max_tokens, &job->placed, err));
    job->usage.prompt_device = job->placed.prompt_device;
    job->usage.reply_device = job->placed.reply_device;
    if (*job->placed.reason)
        LOG_INFO("%s", job->placed.reason);
    job->usage.prompt_seconds = clock_seconds() - job->started;
    return WYRM_OK;
}
