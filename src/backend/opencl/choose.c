/* Gives each job the first of its candidates that has matched the reference on this device and shape, with
 * the tuner's winner in front. Asked to tune, it finds that winner. An untuned Adreno holds a shorter race.
 */
#include "backend/opencl/attention.h"
#include "backend/opencl/trial.h"

#include "backend/race.h"
#include "base/hash.h"
#include "base/log.h"

#include <math.h>
#include <stdio.h>

extern const unsigned char *const opencl_texts[];

#define PASSED "passed"
#define FAILED "failed"

/* A turn outlasts the driver's wait many times over. */
enum { TUNING_ROUNDS = 3, MOST_REPEATS = 1000, LEAST_RACE_ROWS = 128 };
#define TURN_SECONDS 0.01

typedef struct choice {
    gpu_program *prog;
    gpu_list *list;
    const gpu_job *job;
    uint64_t shape;
    gpu_candidate candidates[MOST_CANDIDATES];
    int count;
    bool has_trial;
    gpu_trial trial;
} choice;

static uint64_t shape_of(const gpu_program *prog, const gpu_list *list, const gpu_job *job) {
    const int use[] = {(int)list->batch, gpu_specialises(prog)};
    uint64_t key = hash_bytes(hash_text(HASH_START, prog->dev->base.identity), use, sizeof use);
    const gpu_product *p = job->product;
    if (p) {
        const int whole[] = {p->cols, p->finish, p->eps >= 0, p->softcap > 0, p->routed, p->sharing};
        key = hash_bytes(hash_bytes(key, whole, sizeof whole), p->part_form, sizeof p->part_form);
        return hash_bytes(key, p->part_rows, sizeof p->part_rows);
    }
    const op_attention *o = &job->op->attention;
    const kv_cache *cache = &prog->plan->caches[o->cache];
    const int types[] = {gpu_kv_type(cache->key_type), gpu_kv_type(cache->value_type), attention_flags(o)};
    const int sizes[] = {o->heads, o->kv_heads, o->head_size, o->window, o->rope.width, o->k.width};
    return hash_bytes(hash_bytes(key, types, sizeof types), sizes, sizeof sizes);
}

/* Verdicts lapse with any change to the device, its driver or the kernels. */
static uint64_t build_of(gpu_device *dev) {
    if (dev->build_key == 0) {
        dev->build_key = hash_text(hash_text(HASH_START, dev->base.identity), wyrm_version());
        for (const unsigned char *const *text = opencl_texts; *text; text++)
            dev->build_key = hash_text(dev->build_key, (const char *)*text);
    }
    return dev->build_key;
}

static uint64_t verdict_key(const choice *c, const gpu_candidate *candidate) {
    const uint64_t parts[] = {build_of(c->prog->dev), c->shape, (uint64_t)c->list->most_rows,
                              (uint64_t)candidate->variant.lanes,
                              c->job->product && c->job->product->post_norm.weight};
    return hash_text(hash_bytes(HASH_START, parts, sizeof parts), candidate->name);
}

static wyrm_status open_trial(choice *c, wyrm_error *err) {
    if (c->has_trial)
        return WYRM_OK;
    c->has_trial = true;
    return gpu_trial_open(&c->trial, c->prog, c->list, c->job, err);
}

/* Leaves the cause alone: what the user should do depends on whether another variant passes. */
static void drop_advice(wyrm_error *why) {
    why->message[strcspn(why->message, ";")] = '\0';
}

/* Runs the trial and keeps its verdict. */
static bool try_candidate(choice *c, const gpu_candidate *candidate, gpu_list *list, wyrm_error *why) {
    gpu_device *dev = c->prog->dev;
    const bool hung_before = dev->hung; /* a hang is held only against the variant that met it */
    const wyrm_status status = gpu_trial_check(&c->trial, &candidate->variant, false, list, why);
    if (status != WYRM_ERR_MEMORY && !hung_before)
        ledger_put(&dev->verdicts, verdict_key(c, candidate), status == WYRM_OK ? PASSED : FAILED, NULL);
    if (status == WYRM_OK)
        return true;
    drop_advice(why);
    LOG_DEBUG("%s failed for '%s': %s", candidate->name, c->job->op->name, why->message);
    return false;
}

/* `why` is left alone if the candidate passes. */
static wyrm_status vet(choice *c, const gpu_candidate *candidate, bool *passed, wyrm_error *why,
                       wyrm_error *err) {
    const char *verdict = ledger_get(&c->prog->dev->verdicts, verdict_key(c, candidate));
    *passed = candidate->forced || strcmp(verdict, PASSED) == 0;
    if (*passed || strcmp(verdict, FAILED) == 0)
        return WYRM_OK;
    TRY(open_trial(c, err));
    gpu_list list;
    *passed = try_candidate(c, candidate, &list, why);
    gpu_list_free(&c->trial.prog, &list);
    return gpu_answers(c->prog->dev, err);
}

/* A replay is trusted once it has given the right results for a variant that is known to be right. */
static wyrm_status vet_recording(choice *c, const gpu_variant *v, wyrm_error *err) {
    gpu_device *dev = c->prog->dev;
    if (!dev->recorder.queue || dev->recorder.trusted || c->list->batch != BATCH_ONE || !c->job->product)
        return WYRM_OK;
    const uint64_t key = hash_text(build_of(dev), "recorded queues");
    if (!*ledger_get(&dev->verdicts, key)) {
        TRY(open_trial(c, err));
        gpu_list list;
        wyrm_error why;
        const wyrm_status status = gpu_trial_check(&c->trial, v, true, &list, &why);
        gpu_list_free(&c->trial.prog, &list);
        /* A failure that is safe to repeat is left to the process that can mention it. */
        if (status == WYRM_OK || (status != WYRM_ERR_MEMORY && (!dev->unheard || dev->hung)))
            ledger_put(&dev->verdicts, key, status == WYRM_OK ? PASSED : FAILED, NULL);
        TRY(gpu_answers(dev, err));
        if (status != WYRM_OK && status != WYRM_ERR_MEMORY) {
            drop_advice(&why);
            LOG_WARNING("not using recorded queues on %s: %s", dev->base.name, why.message);
        }
    }
    dev->recorder.trusted = strcmp(ledger_get(&dev->verdicts, key), PASSED) == 0;
    return WYRM_OK;
}

typedef struct contest {
    gpu_trial *trial;
    gpu_list lists[MOST_CANDIDATES];
    int repeats[MOST_CANDIDATES]; /* 0 before a candidate's first turn */
    tune_result *results;
    wyrm_error *reasons;
} contest;

static double take_turn(void *user, int i) {
    contest *all = user;
    double seconds;
    if (all->results[i].failure)
        return INFINITY;
    if (gpu_trial_time(all->trial, &all->lists[i], MAX(all->repeats[i], 1), &seconds, &all->reasons[i]) !=
        WYRM_OK) {
        all->results[i].failure = all->reasons[i].message;
        return INFINITY;
    }
    return seconds;
}

static void time_candidates(contest *all, int count, int rounds) {
    for (int i = 0; i < count; i++)
        all->repeats[i] = (int)fmin(ceil(TURN_SECONDS / take_turn(all, i)), MOST_REPEATS);
    double seconds[MOST_CANDIDATES];
    race_run(&(race){count, rounds, INFINITY, take_turn, all}, seconds);
    for (int i = 0; i < count; i++)
        all->results[i].seconds = all->results[i].failure ? 0 : seconds[i];
}

static int fastest(const tune_result *results, int count) {
    int best = -1;
    for (int i = 0; i < count; i++)
        if (!results[i].failure && (best < 0 || results[i].seconds < CLEAR_WIN * results[best].seconds))
            best = i;
    return best;
}

/* Checks and times the entrants, or as many as the watcher allows if there is one. The results are the
 * trial's. */
static wyrm_status compete(choice *c, const gpu_candidate *entrants, int count, const tuner *watcher,
                           tune_job *job, wyrm_error *err) {
    TRY(open_trial(c, err));
    wyrm_error *reasons = ARENA_NEW(&c->trial.prog.memory, wyrm_error, count);
    tune_result *results = ARENA_NEW(&c->trial.prog.memory, tune_result, count);
    if (!reasons || !results)
        return FAIL_MEMORY(err);
    job->rows = c->trial.rows[1];
    job->results = results;

    contest all = {&c->trial, .results = results, .reasons = reasons};
    gpu_list *lists = all.lists;
    tune_answer answer = TUNE_TRY;
    while (answer == TUNE_TRY && job->n_results < count) {
        const int i = job->n_results++;
        const bool passed = try_candidate(c, &entrants[i], &lists[i], &reasons[i]);
        results[i] =
            (tune_result){entrants[i].name, passed ? NULL : reasons[i].message, 0, lists[i].private_bytes};
        if (watcher && i + 1 < count)
            answer = watcher->trying(watcher->user, job, entrants[i + 1].name);
    }
    /* A variant that failed may have left the first step in place of the one to time. */
    const int sound = fastest(results, job->n_results);
    wyrm_status status = answer == TUNE_STOP ? FAIL(err, WYRM_ERR_CANCELLED, "interrupted") : WYRM_OK;
    if (status == WYRM_OK && sound >= 0)
        status = gpu_trial_step(&c->trial, &lists[sound], job->rows, err);
    if (status == WYRM_OK)
        time_candidates(&all, job->n_results, watcher ? TUNING_ROUNDS : 1);
    for (int i = 0; i < job->n_results; i++)
        gpu_list_free(&c->trial.prog, &lists[i]);
    job->winner = fastest(results, job->n_results);
    TRY(gpu_answers(c->prog->dev, err));
    return status;
}

static wyrm_status tune(choice *c, wyrm_error *err) {
    gpu_device *dev = c->prog->dev;
    const tuner *watcher = dev->base.tuner;
    for (size_t i = 0; i < dev->n_tuned; i++)
        if (dev->tuned[i] == c->shape)
            return WYRM_OK;
    tune_job job = {c->prog->plan, c->prog->n_ops_bound, .winner = -1};
    const tune_answer answer = watcher->trying(watcher->user, &job, c->candidates[0].name);
    if (answer != TUNE_TRY)
        return answer == TUNE_STOP ? FAIL(err, WYRM_ERR_CANCELLED, "interrupted") : WYRM_OK;
    if (!ARRAY_RESERVE(dev->tuned, dev->tuned_capacity, dev->n_tuned + 1))
        return FAIL_MEMORY(err);
    dev->tuned[dev->n_tuned++] = c->shape;
    TRY(compete(c, c->candidates, c->count, watcher, &job, err));
    watcher->tuned(watcher->user, &job);
    /* A choice among a few does not replace an earlier one. */
    if (job.winner < 0 || (job.n_results < c->count && *ledger_get(&dev->winners, c->shape)))
        return WYRM_OK;
    return ledger_put(&dev->winners, c->shape, job.results[job.winner].variant, err);
}

static void put_first(choice *c, const char *name) {
    for (int i = 1; i < c->count; i++)
        if (strcmp(c->candidates[i].name, name) == 0) {
            const gpu_candidate moved = c->candidates[i];
            memmove(c->candidates + 1, c->candidates, (size_t)i * sizeof moved);
            c->candidates[0] = moved;
            return;
        }
}

/* Which design reads a prompt fastest differs severalfold from one Adreno to the next. So the first large
 * product of each form of weights settles it, for the large ones of every model, until the driver or the
 * kernels change. */
static wyrm_status hold_race(choice *c, wyrm_error *err) {
    gpu_device *dev = c->prog->dev;
    const uint64_t work = c->job->product ? (uint64_t)c->job->product->part_form[0] : c->shape;
    uint64_t key = hash_bytes(build_of(dev), &work, sizeof work);
    gpu_candidate entrants[MOST_CANDIDATES];
    int count = 0;
    for (int i = 0; i < c->count; i++)
        if (c->candidates[i].variant.races) {
            entrants[count++] = c->candidates[i];
            key = hash_text(key, c->candidates[i].name);
        }
    if (count > 1 && !*ledger_get(&dev->winners, key)) {
        LOG_INFO("timing %d kernel variants on %s, once", count, dev->base.name);
        tune_job job = {0};
        TRY(compete(c, entrants, count, NULL, &job, err));
        /* If none passes, the search for one that does gives the reasons. */
        ledger_put(&dev->winners, key, entrants[MAX(job.winner, 0)].name, NULL);
    }
    put_first(c, ledger_get(&dev->winners, key));
    return WYRM_OK;
}

static bool wants_race(const choice *c) {
    gpu_device *dev = c->prog->dev;
    return dev->family == GPU_ADRENO && dev->specialise && c->list->most_rows >= LEAST_RACE_ROWS &&
           gpu_job_is_large(dev, c->job) && !*ledger_get(&dev->winners, c->shape);
}

/* A variant that fails at many shapes is mentioned once. */
static void mention_skipped(const choice *c, const wyrm_error *reasons, int count) {
    gpu_device *dev = c->prog->dev;
    for (int i = 0; i < count; i++) {
        const uint64_t bit = UINT64_C(1) << c->candidates[i].row % 64;
        if (reasons[i].status == WYRM_OK || dev->mentioned & bit)
            continue;
        dev->mentioned |= bit;
        LOG_WARNING("skipping the kernel variant %s on %s: %s", c->candidates[i].name, dev->base.name,
                    reasons[i].message);
    }
}

static wyrm_status emit_first_sound(choice *c, wyrm_error *err) {
    const gpu_list start = *c->list;
    wyrm_error reasons[MOST_CANDIDATES];
    for (int i = 0; i < c->count; i++) {
        const gpu_variant *v = &c->candidates[i].variant;
        bool passed;
        reasons[i].status = WYRM_OK;
        TRY(vet(c, &c->candidates[i], &passed, &reasons[i], err));
        if (!passed)
            continue;
        const wyrm_status status = v->emit(c->prog, c->list, v, c->job, &reasons[i]);
        if (status == WYRM_OK) {
            mention_skipped(c, reasons, i);
            c->prog->base.forced_variant_missing |= c->candidates[0].forced && !c->candidates[i].forced;
            return c->candidates[i].forced ? WYRM_OK : vet_recording(c, v, err);
        }
        if (status != WYRM_ERR_UNSUPPORTED)
            return FAIL(err, status, "%s", reasons[i].message);
        drop_advice(&reasons[i]);
        gpu_list_truncate(c->prog, c->list, start.count);
        c->list->key = start.key;
    }
    const wyrm_error *last = &reasons[c->count - 1];
    return FAIL(err, last->status == WYRM_ERR_MEMORY ? WYRM_ERR_MEMORY : WYRM_ERR_DEVICE,
                "no kernel variant for '%s' works on %s (%s: %s); run 'wyrm verify', or use --device cpu",
                c->job->op->name, c->prog->dev->base.name, c->candidates[c->count - 1].name,
                last->status == WYRM_OK ? "it failed in an earlier run" : last->message);
}

wyrm_status gpu_emit_job(gpu_program *prog, gpu_list *list, const gpu_job *job, wyrm_error *err) {
    choice c = {.prog = prog, .list = list, .job = job, .shape = shape_of(prog, list, job)};
    c.count = gpu_candidates(prog, list, job, c.candidates);
    if (c.count == 0)
        return FAIL(err, WYRM_ERR_UNSUPPORTED, "every kernel variant for '%s' is banned; allow one",
                    job->op->name);
    wyrm_status status = WYRM_OK;
    if (!c.candidates[0].asked_for) {
        if (prog->dev->base.tuner)
            status = tune(&c, err);
        else if (wants_race(&c))
            status = hold_race(&c, err);
        put_first(&c, ledger_get(&prog->dev->winners, c.shape));
    }
    if (status == WYRM_OK)
        status = emit_first_sound(&c, err);
    if (c.has_trial)
        gpu_trial_close(&c.trial);
    return status;
}
