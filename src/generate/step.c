/* One step for all running jobs: a token and perhaps a draft for each that generates, and as much of the
 * prompts as time allows. What a failed device took with it is read again as if it were a prompt. */
#include "generate/scheduler.h"

#include <limits.h>

/* How long a step with prompt tokens should take. Nothing else happens meanwhile, but longer steps read
 * faster. */
#define SECONDS_ALONE 1.0
#define SECONDS_SHARED 0.25

enum {
    ROW_UNIT = 16,     /* kernels work on tiles of rows */
    UNTIMED_ROWS = 32, /* of the first step on a device whose speed is not known */
    SHIFT_TOKENS = 1024,
};

typedef struct batch {
    wyrm_input *inputs;
    int n_inputs, rows, prompt_rows;
} batch;

static wyrm_input *input_of(const wyrm_scheduler *s, batch *b, int index) {
    for (int i = 0; i < b->n_inputs; i++)
        if (b->inputs[i].sequence == index)
            return &b->inputs[i];
    b->inputs[b->n_inputs] =
        (wyrm_input){index, s->slots[index].job->tokens.ids + slot_length(s, index), 0, 0};
    return &b->inputs[b->n_inputs++];
}

static bool is_generating(const wyrm_scheduler *s, int index) {
    const wyrm_job *job = s->slots[index].job;
    return job && !job->finished && job->first_token && !slot_is_in_prefill(s, index);
}

/* A prompt has a certain use for every row, so drafts wait until none is being read. Nor are there any in a
 * step of several tenants, where the lengths of one's drafts would tell how another's text repeats. */
static void choose_drafts(wyrm_scheduler *s) {
    int count = 0, rows = 0;
    bool allowed = !any_slot_is_in_prefill(s);
    int first = 0;
    for (int i = 0; i < s->n_slots; i++) {
        if (!is_generating(s, i))
            continue;
        const wyrm_job *job = s->slots[i].job;
        first = count ? first : i;
        allowed &= digest_equal(job->tenant, s->slots[first].job->tenant);
        const int limit = job->request.max_tokens < 0 ? INT_MAX : job->request.max_tokens;
        draft *d = s->drafts[count++] = &s->slots[i].draft;
        draft_propose(d, limit - job->usage.generated - 1);
        rows += d->offer.unread;
    }
    drafts_choose(engine_forecast(s->engine, first), s->drafts, count,
                  allowed ? draft_room(s->engine, rows, count) : 0);
}

static void add_replies(wyrm_scheduler *s, batch *b) {
    choose_drafts(s);
    for (int i = 0; i < s->n_slots; i++) {
        if (!is_generating(s, i))
            continue;
        b->inputs[b->n_inputs] = draft_input(&s->slots[i].draft);
        b->rows += b->inputs[b->n_inputs++].count;
    }
}

/* The next place after `length` at which to make a checkpoint. */
static int next_mark(const wyrm_scheduler *s, const slot *own, int length) {
    if (engine_model(s->engine)->info.rewinds || !own->job->request.cache_prompt)
        return INT_MAX;
    int next = own->wanted_mark > length ? own->wanted_mark : INT_MAX;
    for (int i = 0; i < MAX_MARKS; i++)
        if (own->job->marks[i] > length)
            next = MIN(next, own->job->marks[i]);
    return next;
}

/* How many more tokens of a slot's prompt this step could take. */
static int prefill_room(wyrm_scheduler *s, const batch *b, int index) {
    slot *own = &s->slots[index];
    if (!slot_is_in_prefill(s, index))
        return 0;
    int at = slot_length(s, index);
    /* An image that is about to be encoded is waited for, so that the steps stay whole. */
    const int wanted = job_images_wanted(&own->job->images, at);
    const int unencoded = wanted < 0 ? INT_MAX : own->job->images.spans[wanted].first;
    const int stop =
        unencoded < at + s->batch ? at : MIN(next_mark(s, own, at), shift_next(&own->shifts, at));
    for (int i = 0; i < b->n_inputs; i++)
        at += b->inputs[i].sequence == index ? b->inputs[i].count : 0;
    return MIN(MIN(stop, unencoded), own->prefill_end) - at;
}

static void add_prompt(wyrm_scheduler *s, batch *b, int index, int most) {
    int count = MIN(most, prefill_room(s, b, index));
    if (count <= 0)
        return;
    const wyrm_job *job = s->slots[index].job;
    wyrm_input *in = input_of(s, b, index);
    const int length = slot_length(s, index) + in->count;
    const span *cut = sequence_joint_span(s->engine, index, length + count);
    count = cut ? span_end(cut) - length : count;
    in->count += count;
    in->outputs = !job->first_token && slot_length(s, index) + in->count == job->usage.prompt &&
                  job->request.max_tokens != 0;
    b->rows += count;
    b->prompt_rows += count;
}

static int unread(const wyrm_scheduler *s, int index) {
    return s->slots[index].prefill_end - slot_length(s, index);
}

/* A GPU or an NPU rounds differently as a prompt is cut differently, so there the clock must not size the
 * steps of a lone job. */
static bool takes_whole_batches(const wyrm_scheduler *s) {
    int jobs = 0;
    bool whole = engine_offloads(s->engine);
    for (const slot *own = s->slots; own < s->slots + s->n_slots; own++) {
        jobs += own->job != NULL;
        whole |= own->job && own->job->request.whole_batches;
    }
    return jobs == 1 && whole;
}

static int rows_in(const wyrm_scheduler *s, int index, double seconds) {
    const double rate =
        forecast_prompt_rate(engine_forecast(s->engine, index), engine_sequence(s->engine, index)->length);
    return takes_whole_batches(s) ? s->batch : rate > 0 ? (int)MIN(rate * seconds, s->batch) : UNTIMED_ROWS;
}

/* The shortest go first, but the oldest always gets a share, so that a stream of short ones cannot starve it.
 */
static void add_prompts(wyrm_scheduler *s, batch *b) {
    int oldest = -1;
    for (int i = 0; i < s->n_slots; i++)
        if (slot_is_in_prefill(s, i) && (oldest < 0 || s->slots[i].last_used < s->slots[oldest].last_used))
            oldest = i;
    if (oldest < 0)
        return;
    const int timed = rows_in(s, oldest, b->rows ? SECONDS_SHARED : SECONDS_ALONE);
    const int rounded = MAX(timed / ROW_UNIT * ROW_UNIT, ROUND_UP(b->rows + ROW_UNIT / 2, ROW_UNIT));
    const int limit = MAX(timed < s->batch ? MIN(rounded, s->batch) : s->batch, b->rows + 1);
    add_prompt(s, b, oldest, (limit - b->rows) / 4);
    while (b->rows < limit) {
        int shortest = -1;
        for (int i = 0; i < s->n_slots; i++)
            if (prefill_room(s, b, i) > 0 && (shortest < 0 || unread(s, i) < unread(s, shortest)))
                shortest = i;
        if (shortest < 0)
            return;
        add_prompt(s, b, shortest, limit - b->rows);
    }
}

/* Cuts a job's slot back to at most `length` tokens whose state exists. The job has the rest. */
static void prefill_again(wyrm_scheduler *s, int index, int length) {
    slot *own = &s->slots[index];
    wyrm_sequence_rewind(s->engine, index, MIN(length, engine_sequence(s->engine, index)->length), NULL);
    if (own->job->first_token)
        own->prefill_end = (int)own->job->tokens.count - 1;
    shift_free(s->engine, &own->shifts);
    draft_abandon(&own->draft);
}

static void shift_moved_runs(wyrm_scheduler *s, int index, wyrm_scheduler_info *counts) {
    slot *own = &s->slots[index];
    const int length = slot_length(s, index);
    if (shift_next(&own->shifts, length) != length)
        return;
    wyrm_job *job = own->job;
    if (shift_apply(s->engine, index, job->tokens.ids, &own->shifts, SHIFT_TOKENS, &job->error) != WYRM_OK) {
        if (engine_check(s->engine, index, NULL) != WYRM_OK)
            job_finish(job, WYRM_FINISH_ERROR);
        /* Otherwise the slot is empty now, and the prompt is read from its start. */
        shift_free(s->engine, &own->shifts);
        job->usage.cached = job->usage.computed = 0;
        return;
    }
    job->usage.cached += slot_length(s, index) - length;
    counts->cached += (uint64_t)(slot_length(s, index) - length);
}

/* The longest that any job needs, where 0 is everything. */
static int shortlist_for(const wyrm_scheduler *s, const batch *b) {
    int longest = 0;
    for (const wyrm_input *in = b->inputs; in < b->inputs + b->n_inputs; in++) {
        const int needed = in->outputs ? draft_shortlist(in, job_shortlist(s->slots[in->sequence].job)) : 1;
        if (needed == 0)
            return 0;
        longest = MAX(longest, needed);
    }
    return longest;
}

static void after_prefill(wyrm_scheduler *s, const wyrm_input *in, double now) {
    slot *own = &s->slots[in->sequence];
    wyrm_job *job = own->job;
    const int length = slot_length(s, in->sequence);
    if (!job->first_token) {
        job->usage.computed = MAX(job->usage.computed, length - job->usage.cached); /* each token once */
        job->usage.prompt_seconds = now - job->started;
    }
    if (next_mark(s, own, length - 1) == length &&
        !may_go_on(wyrm_sequence_checkpoint(s->engine, in->sequence, &job->error)))
        job_finish(job, WYRM_FINISH_ERROR);
    if (job->first_token || length < job->usage.prompt)
        return;
    job->first_token = now;
    shift_free(s->engine, &own->shifts);
    if (!in->outputs)
        job_finish(job, WYRM_FINISH_LIMIT);
}

static void generate(const wyrm_scheduler *s, slot *own, int output) {
    wyrm_job *job = own->job;
    job->usage.draft = own->draft.counts;
    size_t known = job->tokens.count;
    job_generate(job, wyrm_engine_scores(s->engine, output));
    for (; !job->finished && known < job->tokens.count; known++)
        draft_append(&own->draft, job->tokens.ids[known]);
}

/* Goes on for as long as the job chooses what was drafted. */
static void continue_reply(const wyrm_scheduler *s, slot *own, int first_output, wyrm_draft_counts *counts) {
    wyrm_job *job = own->job;
    const wyrm_draft_counts before = job->usage.draft;
    for (int output; !job->finished && (output = draft_next_output(&own->draft)) >= 0;)
        generate(s, own, first_output + output);
    counts->drafts += job->usage.draft.drafts - before.drafts;
    counts->tokens += job->usage.draft.tokens - before.tokens;
    counts->accepted += job->usage.draft.accepted - before.accepted;
}

static void hand_out(wyrm_scheduler *s, const batch *b, double now, wyrm_scheduler_info *counts) {
    int output = 0;
    for (const wyrm_input *in = b->inputs; in < b->inputs + b->n_inputs; output += in->outputs, in++) {
        slot *own = &s->slots[in->sequence];
        wyrm_job *job = own->job;
        const int before = job->usage.generated;
        const int done = engine_input_progress(s->engine, (int)(in - b->inputs));
        if (done < in->count) {
            prefill_again(s, in->sequence, slot_length(s, in->sequence) - done);
        } else if (job->first_token && in->outputs) {
            job->usage.generate_seconds = now - job->first_token;
            continue_reply(s, own, output, &counts->draft);
        } else {
            after_prefill(s, in, now);
            if (in->outputs && !job->finished)
                generate(s, own, output);
        }
        counts->generated += (uint64_t)(job->usage.generated - before);
    }
}

/* After every job has taken its scores, and before anything else can see a slot. A job that has finished has
 * all of its reply, whatever happens here. */
static void settle_drafts(wyrm_scheduler *s, const batch *b) {
    for (const wyrm_input *in = b->inputs; in < b->inputs + b->n_inputs; in++) {
        slot *own = &s->slots[in->sequence];
        if (draft_settle(&own->draft, own->job->finished ? NULL : &own->job->error) != WYRM_OK)
            job_finish(own->job, WYRM_FINISH_ERROR);
    }
}

static void ask_job(wyrm_job *job) {
    if (job->request.before_step && !job->request.before_step(job->request.user, &job->usage))
        job_finish(job, WYRM_FINISH_INTERRUPT);
}

void step_ask_jobs(wyrm_scheduler *s) {
    for (int i = 0; i < s->n_slots; i++)
        if (s->slots[i].job)
            ask_job(s->slots[i].job);
}

static bool is_unwanted(void *user) {
    wyrm_job *job = user;
    ask_job(job);
    pthread_mutex_lock(&job->scheduler->lock);
    const bool cancelled = job->cancelled || job->scheduler->stopping;
    pthread_mutex_unlock(&job->scheduler->lock);
    return cancelled || job->finished;
}

/* One tile for each step, so that the other jobs go on between them. */
static void encode_tile(wyrm_scheduler *s, int index, wyrm_scheduler_info *counts) {
    wyrm_job *job = s->slots[index].job;
    const int length = slot_length(s, index), tile = job_images_wanted(&job->images, length);
    const span *rows = tile < 0 ? NULL : &job->images.spans[tile];
    if (!rows || rows->first >= length + s->batch)
        return;
    const double started = clock_seconds();
    const wyrm_status status = job_images_encode(&job->images, tile, engine_model(s->engine), s->vision,
                                                 (interrupter){is_unwanted, job}, &job->error);
    const double seconds = clock_seconds() - started;
    const int encoded = status == WYRM_OK ? span_end(rows) - rows->first : 0;
    job->usage.encoded += encoded;
    counts->encoded += (uint64_t)encoded;
    job->usage.encode_seconds += seconds;
    if (!job->first_token)
        job->usage.prompt_seconds = started + seconds - job->started;
    counts->prompt_seconds += seconds;
    if (!may_go_on(status))
        job_finish(job, WYRM_FINISH_ERROR);
}

void step_run(wyrm_scheduler *s, wyrm_scheduler_info *counts) {
    batch b = {.inputs = s->inputs};
    for (int i = 0; i < s->n_slots; i++) {
        if (s->slots[i].job && slot_has_lost_tokens(s, i))
            prefill_again(s, i, INT_MAX);
        if (slot_is_in_prefill(s, i))
            shift_moved_runs(s, i, counts);
        if (slot_is_in_prefill(s, i))
            encode_tile(s, i, counts);
    }
    const double started = clock_seconds(); /* guessing counts too */
    add_replies(s, &b);
    add_prompts(s, &b);
    if (b.rows == 0)
        return;

    wyrm_error err;
    const wyrm_status status = wyrm_eval(s->engine, b.inputs, b.n_inputs, shortlist_for(s, &b), &err);
    if (!may_go_on(status)) {
        for (int i = 0; i < b.n_inputs; i++) {
            wyrm_job *job = s->slots[b.inputs[i].sequence].job;
            job->error = err;
            job_finish(job, WYRM_FINISH_ERROR);
        }
        return;
    }
    const double now = clock_seconds(), seconds = now - started;
    if (status == WYRM_OK) {
        counts->steps++;
        counts->computed += (uint64_t)b.prompt_rows;
        counts->prompt_seconds += seconds * b.prompt_rows / b.rows;
        counts->generate_seconds += seconds * (b.rows - b.prompt_rows) / b.rows;
    }
    hand_out(s, &b, now, counts);
    settle_drafts(s, &b);
}

wyrm_status step_catch_up(wyrm_scheduler *s, int index, wyrm_error *err) {
    /* Its images went with its job, so it ends before the first that was lost. */
    const sequence *held = engine_sequence(s->engine, index);
    TRY(wyrm_sequence_rewind(s->engine, index,
                             held->length + text_prefix(held->tokens + held->length, held->lost), err));
    return sequence_catch_up_by(s->engine, index, MAX(rows_in(s, index, SECONDS_SHARED), ROW_UNIT), err);
}
