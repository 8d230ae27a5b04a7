#include "server/model_table.h"

#include "base/log.h"
#include "base/thread.h"
#include "base/util.h"
#include "server/wake_lock.h"

#include <math.h>
#include <stdlib.h>

/* How often a waiting request looks whether its client is still there. */
static const double watch_seconds = 0.05;

/* One version of one file. All but `model` and `loaded` is under the table's lock. */
typedef struct entry {
    /* First, so that it leads back here. Opened under `opening`, and closed once it has no holders. */
    served_model model;
    pthread_mutex_t opening;
    model_file file;
    model_facts facts;
    bool known;       /* the facts */
    wyrm_error fault; /* why it cannot be opened, as listings remember it */
    bool outdated;    /* no request finds it any more */
    int holders;      /* being loaded counts as one */

    loaded_model loaded; /* the tending thread's, unless the state is MODEL_LOADED */
    model_state state;
    int context, users;
    double last_used, keep_seconds;
    struct entry *next;
} entry;

/* On its request's stack. */
typedef struct waiter {
    entry *wanted;
    bool answered;
    wyrm_error outcome;
    struct waiter *next;
} waiter;

struct model_table {
    const server_options *options;
    entry *named;
    wake_lock awake; /* the tending thread's */

    pthread_mutex_t lock;
    pthread_cond_t work, answers;
    entry *entries;
    waiter *waiters;          /* oldest first */
    entry *leaving;           /* it must make way once its users are done, and so takes no new ones */
    wyrm_scheduler_info past; /* counts of the models that were unloaded */
    int errands;              /* that need the wake lock */
    bool stopping;
};

static entry *entry_of(const served_model *model) {
    return (entry *)model;
}

static entry *find_or_add(model_table *t, const model_file *file) {
    if (t->named)
        return t->named;
    for (entry *e = t->entries; e; e = e->next) {
        if (e->outdated || strcmp(e->file.path, file->path) != 0)
            continue;
        if (model_file_is_current(&e->file))
            return e;
        e->outdated = true;
    }
    entry *e = malloc(sizeof *e);
    if (e) {
        *e = (entry){
            .opening = PTHREAD_MUTEX_INITIALIZER, .file = *file, .keep_seconds = NAN, .next = t->entries};
        t->entries = e;
    }
    return e;
}

static void let_go(entry *e) {
    if (--e->holders == 0)
        served_model_close(&e->model);
}

void table_release(model_table *t, const served_model *model) {
    pthread_mutex_lock(&t->lock);
    let_go(entry_of(model));
    pthread_mutex_unlock(&t->lock);
}

/* Takes the lock off meanwhile. On success the caller holds the model. */
static wyrm_status hold(model_table *t, entry *e, wyrm_error *err) {
    e->holders++;
    pthread_mutex_unlock(&t->lock);
    pthread_mutex_lock(&e->opening);
    const wyrm_status status =
        e->model.file ? WYRM_OK : served_model_open(&e->model, &e->file, t->options, err);
    pthread_mutex_unlock(&e->opening);
    pthread_mutex_lock(&t->lock);
    if (status != WYRM_OK) {
        let_go(e);
    } else if (!e->known) {
        e->facts = e->model.facts;
        e->context = e->facts.context;
        e->known = true;
    }
    return status;
}

wyrm_status table_hold(model_table *t, const model_file *file, const served_model **model, int *context,
                       wyrm_error *err) {
    pthread_mutex_lock(&t->lock);
    entry *e = find_or_add(t, file);
    const wyrm_status status = e ? hold(t, e, err) : FAIL_MEMORY(err);
    if (status == WYRM_OK) {
        *model = &e->model;
        *context = e->context;
    }
    pthread_mutex_unlock(&t->lock);
    return status;
}

const served_model *table_named(model_table *t, int *context) {
    if (!t->named)
        return NULL;
    pthread_mutex_lock(&t->lock);
    *context = t->named->context;
    pthread_mutex_unlock(&t->lock);
    return &t->named->model;
}

static bool takes_users(const model_table *t, const entry *e) {
    return e->state == MODEL_LOADED && e != t->leaving;
}

static wyrm_status await_answer(model_table *t, entry *e, const load_request *how, wyrm_error *err) {
    waiter w = {.wanted = e}, **link = &t->waiters;
    int ahead = 0;
    for (; *link; link = &(*link)->next)
        ahead++;
    if (ahead >= how->most_waiting)
        return FAIL(err, WYRM_ERR_BUSY, "%d requests are already waiting for a model; try again later",
                    ahead);
    *link = &w;
    pthread_cond_signal(&t->work);
    while (!w.answered && !t->stopping && !how->abandoned(how->user))
        condition_wait_until(&t->answers, &t->lock, clock_seconds() + watch_seconds);
    if (w.answered) {
        *err = w.outcome;
        return w.outcome.status;
    }
    for (link = &t->waiters; *link != &w;)
        link = &(*link)->next;
    *link = w.next;
    pthread_cond_signal(&t->work);
    return FAIL(err, WYRM_ERR_CANCELLED, "the server is stopping; try again once it is back");
}

wyrm_status table_use(model_table *t, const served_model *model, const load_request *how,
                      const loaded_model **loaded, wyrm_error *err) {
    entry *e = entry_of(model);
    wyrm_status status = WYRM_OK;
    pthread_mutex_lock(&t->lock);
    if (takes_users(t, e))
        e->users++;
    else
        status = await_answer(t, e, how, err);
    if (status == WYRM_OK) {
        e->last_used = clock_seconds();
        *loaded = &e->loaded;
    }
    pthread_mutex_unlock(&t->lock);
    return status;
}

const loaded_model *table_peek(model_table *t, const served_model *model) {
    entry *e = entry_of(model);
    pthread_mutex_lock(&t->lock);
    const bool loaded = e->state == MODEL_LOADED && (e != t->leaving || e->users);
    e->users += loaded;
    pthread_mutex_unlock(&t->lock);
    return loaded ? &e->loaded : NULL;
}

void table_end_use(model_table *t, const served_model *model, bool work) {
    entry *e = entry_of(model);
    pthread_mutex_lock(&t->lock);
    if (work)
        e->last_used = clock_seconds();
    if (--e->users == 0)
        pthread_cond_signal(&t->work);
    pthread_mutex_unlock(&t->lock);
}

void table_keep(model_table *t, const served_model *model, double seconds) {
    pthread_mutex_lock(&t->lock);
    entry_of(model)->keep_seconds = seconds;
    pthread_cond_signal(&t->work);
    pthread_mutex_unlock(&t->lock);
}

/* Of a loaded model. Negative for ever. */
static double seconds_left(const entry *e) {
    const double keep = isnan(e->keep_seconds) ? e->model.settings.sleep_seconds : e->keep_seconds;
    return keep < 0 || e->users ? keep : MAX(0, e->last_used + keep - clock_seconds());
}

static model_summary summary_of(const entry *e) {
    model_summary s = {
        .facts = e->facts, .state = e->state, .context = e->context, .last_used = e->last_used};
    if (e->state != MODEL_LOADED)
        return s;
    const wyrm_engine_info *info = &e->loaded.info;
    s.seconds_left = seconds_left(e);
    s.bytes = info->weight_bytes + info->state_bytes + info->scratch_bytes;
    s.offloaded_bytes = info->offloaded_bytes;
    if (s.seconds_left == 0 && !e->users) /* it is as good as gone */
        s.state = MODEL_SLEEPING;
    return s;
}

/* A file that is no model is not read again, but other failures may pass. */
static wyrm_status learn_facts(model_table *t, entry *e, wyrm_error *err) {
    if (e->fault.status == WYRM_ERR_FORMAT || e->fault.status == WYRM_ERR_UNSUPPORTED) {
        *err = e->fault;
        return err->status;
    }
    const wyrm_status status = hold(t, e, err);
    if (status == WYRM_OK) {
        let_go(e);
    } else if (status != WYRM_ERR_MEMORY && status != e->fault.status) {
        e->fault = *err;
        e->fault.status = status;
        LOG_WARNING("%s is not listed: %s", e->file.name.text, err->message);
    }
    return status;
}

wyrm_status table_summarize(model_table *t, const model_file *file, model_summary *summary, wyrm_error *err) {
    pthread_mutex_lock(&t->lock);
    entry *e = find_or_add(t, file);
    const wyrm_status status = !e ? FAIL_MEMORY(err) : e->known ? WYRM_OK : learn_facts(t, e, err);
    if (status == WYRM_OK)
        *summary = summary_of(e);
    pthread_mutex_unlock(&t->lock);
    return status;
}

uint64_t table_loaded_bytes(model_table *t) {
    uint64_t bytes = 0;
    pthread_mutex_lock(&t->lock);
    for (const entry *e = t->entries; e; e = e->next)
        bytes += summary_of(e).bytes;
    pthread_mutex_unlock(&t->lock);
    return bytes;
}

void table_stay_awake(model_table *t, bool begins) {
    pthread_mutex_lock(&t->lock);
    t->errands += begins ? 1 : -1;
    pthread_cond_signal(&t->work);
    pthread_mutex_unlock(&t->lock);
}

static void add_counts(wyrm_scheduler_info *sum, wyrm_scheduler_info more) {
    sum->running += more.running;
    sum->queued += more.queued;
    sum->jobs += more.jobs;
    sum->steps += more.steps;
    sum->cached += more.cached;
    sum->computed += more.computed;
    sum->generated += more.generated;
    sum->prompt_seconds += more.prompt_seconds;
    sum->generate_seconds += more.generate_seconds;
    sum->draft.drafts += more.draft.drafts;
    sum->draft.tokens += more.draft.tokens;
    sum->draft.accepted += more.draft.accepted;
}

wyrm_scheduler_info table_counts(model_table *t) {
    pthread_mutex_lock(&t->lock);
    wyrm_scheduler_info sum = t->past;
    for (const entry *e = t->entries; e; e = e->next)
        if (e->state == MODEL_LOADED) {
            const wyrm_scheduler_info own = loaded_model_counts(&e->loaded);
            add_counts(&sum, own);
            sum.failed |= own.failed && e == t->named;
        }
    for (const waiter *w = t->waiters; w; w = w->next)
        sum.queued++;
    pthread_mutex_unlock(&t->lock);
    return sum;
}

/* The rest is the tending thread's. It has the lock, and takes it off for whatever is slow. */

static int count_loaded(const model_table *t) {
    int count = 0;
    for (const entry *e = t->entries; e; e = e->next)
        count += e->state == MODEL_LOADED;
    return count;
}

/* `outcome` is NULL if the model is loaded. They become its users at once, lest it go before they wake. */
static void answer_waiters(model_table *t, entry *e, const wyrm_error *outcome) {
    for (waiter **link = &t->waiters, *w; (w = *link);) {
        if (w->wanted != e) {
            link = &w->next;
            continue;
        }
        *link = w->next;
        w->answered = true;
        if (outcome)
            w->outcome = *outcome;
        else
            e->users++;
        pthread_cond_broadcast(&t->answers);
    }
}

static wyrm_status load(model_table *t, entry *e, wyrm_error *err) {
    const model_state before = e->state;
    e->state = MODEL_LOADING;
    e->keep_seconds = NAN;
    e->holders++;
    pthread_mutex_unlock(&t->lock);
    wake_lock_ask(&t->awake);
    const wyrm_status status = served_model_load(&e->model, &e->loaded, err);
    pthread_mutex_lock(&t->lock);
    e->state = status == WYRM_OK ? MODEL_LOADED : before;
    if (status == WYRM_OK) {
        e->context = e->loaded.info.options.context;
        e->last_used = clock_seconds();
    } else {
        let_go(e);
    }
    return status;
}

static void unload(model_table *t, entry *e, model_state state, const char *why) {
    wyrm_scheduler_info counts = loaded_model_counts(&e->loaded);
    counts.running = counts.queued = 0;
    add_counts(&t->past, counts);
    e->state = state;
    t->leaving = t->leaving == e ? NULL : t->leaving;
    pthread_mutex_unlock(&t->lock);
    served_model_unload(&e->model, &e->loaded);
    if (why)
        LOG_INFO("unloaded %s, %s", e->file.name.text, why);
    pthread_mutex_lock(&t->lock);
    let_go(e);
}

/* The least recently used of the idle models, or failing that of all that are loaded. */
static entry *next_to_leave(const model_table *t) {
    entry *best = NULL;
    for (entry *e = t->entries; e; e = e->next)
        if (e->state == MODEL_LOADED &&
            (!best || (!e->users != !best->users ? !e->users : e->last_used < best->last_used)))
            best = e;
    return best;
}

static bool has_room(model_table *t, entry *e) {
    const int n_loaded = count_loaded(t), most = t->options->most_loaded;
    if (n_loaded == 0 || (most > 0 && n_loaded >= most))
        return n_loaded == 0;
    uint64_t kept_bytes = 0;
    for (const entry *other = t->entries; other; other = other->next)
        kept_bytes += other->state == MODEL_LOADED ? loaded_model_unclaimed_bytes(&other->loaded) : 0;
    pthread_mutex_unlock(&t->lock);
    const bool fits = served_model_fits(&e->model, kept_bytes);
    pthread_mutex_lock(&t->lock);
    return fits;
}

/* A step towards loading `e`. Returns false if there is nothing to do but wait for a model's users. Others go
 * until it fits whole, so what a model gets never depends on which were there before it. */
static bool advance(model_table *t, entry *e) {
    if (t->leaving && t->leaving->users && next_to_leave(t)->users)
        return false;
    if (has_room(t, e)) {
        t->leaving = NULL;
        wyrm_error err;
        const double started = clock_seconds();
        const wyrm_status status = load(t, e, &err);
        if (status == WYRM_OK)
            LOG_INFO("loaded %s in %.2f s", e->file.name.text, clock_seconds() - started);
        err.status = status;
        if (status != WYRM_ERR_MEMORY || !count_loaded(t)) {
            if (status != WYRM_OK)
                LOG_WARNING("cannot load %s: %s", e->file.name.text, err.message);
            answer_waiters(t, e, status == WYRM_OK ? NULL : &err);
            return true;
        }
    }
    entry *other = next_to_leave(t);
    t->leaving = other->users ? other : NULL;
    if (!t->leaving)
        unload(t, other, MODEL_UNLOADED, "to make room");
    return true;
}

static bool serve_waiters(model_table *t) {
    if (!t->waiters || t->waiters->wanted == t->leaving)
        t->leaving = NULL;
    for (entry *e = t->entries; e; e = e->next)
        if (takes_users(t, e))
            answer_waiters(t, e, NULL);
    if (!t->waiters)
        return false;
    entry *e = t->waiters->wanted;
    e->holders++; /* its waiters may leave */
    const bool advanced = advance(t, e);
    let_go(e);
    return advanced;
}

static bool unload_idle(model_table *t) {
    for (entry *e = t->entries; e; e = e->next) {
        if (e->state != MODEL_LOADED)
            continue;
        const bool failed = e != t->named && loaded_model_counts(&e->loaded).failed;
        e->outdated |= failed || (e != t->named && !model_file_is_current(&e->file));
        if (e->users || (!e->outdated && seconds_left(e) != 0))
            continue;
        unload(t, e, MODEL_SLEEPING,
               failed        ? "which has failed"
               : e->outdated ? "whose file was replaced or removed"
                             : "which was idle");
        return true;
    }
    return false;
}

static void forget_outdated(model_table *t) {
    for (entry **link = &t->entries, *e; (e = *link);) {
        if (e->holders || !e->outdated) {
            link = &e->next;
        } else {
            *link = e->next;
            free(e);
        }
    }
}

void table_tend(model_table *t, double seconds) {
    pthread_mutex_lock(&t->lock);
    forget_outdated(t);
    if (!serve_waiters(t) && !unload_idle(t))
        condition_wait_until(&t->work, &t->lock, clock_seconds() + seconds);
    const bool awake = count_loaded(t) || t->waiters || t->errands;
    pthread_mutex_unlock(&t->lock);
    if (awake)
        wake_lock_ask(&t->awake);
    else
        wake_lock_release(&t->awake);
    wake_lock_settle(&t->awake, false);
}

wyrm_status table_load_named(model_table *t, wyrm_error *err) {
    pthread_mutex_lock(&t->lock);
    const wyrm_status status = t->named ? load(t, t->named, err) : WYRM_OK;
    pthread_mutex_unlock(&t->lock);
    wake_lock_settle(&t->awake, true);
    return status;
}

void table_stop(model_table *t) {
    pthread_mutex_lock(&t->lock);
    t->stopping = true;
    for (const entry *e = t->entries; e; e = e->next)
        if (e->state == MODEL_LOADED)
            loaded_model_stop(&e->loaded);
    pthread_cond_broadcast(&t->answers);
    pthread_mutex_unlock(&t->lock);
}

wyrm_status table_open(const server_options *options, model_table **table, wyrm_error *err) {
    model_table *t = *table = malloc(sizeof *t);
    if (!t)
        return FAIL_MEMORY(err);
    *t = (model_table){
        .options = options, .awake.shunned = !options->wake_lock, .lock = PTHREAD_MUTEX_INITIALIZER};
    condition_init(&t->work);
    condition_init(&t->answers);
    if (!options->model_path)
        return WYRM_OK;
    model_file file;
    const served_model *model;
    TRY(model_file_at(options->model_path, options->alias, &file, err));
    TRY(table_hold(t, &file, &model, &(int){0}, err));
    t->named = entry_of(model);
    return WYRM_OK;
}

void table_close(model_table *t) {
    if (!t)
        return;
    pthread_mutex_lock(&t->lock);
    for (entry *e; (e = t->entries);) {
        if (e->state == MODEL_LOADED)
            unload(t, e, MODEL_UNLOADED, NULL);
        served_model_close(&e->model);
        t->entries = e->next;
        free(e);
    }
    pthread_mutex_unlock(&t->lock);
    wake_lock_release(&t->awake);
    pthread_cond_destroy(&t->work);
    pthread_cond_destroy(&t->answers);
    free(t);
}
