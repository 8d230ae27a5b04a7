/* /api/pull. The download has a thread of its own, and the response samples how far it has come. A client
 * that leaves stops it, and the next pull resumes. */
#include "base/thread.h"
#include "base/util.h"
#include "hub/catalog.h"
#include "hub/pull.h"
#include "server/fields.h"
#include "server/listing.h"

#include <microhttpd.h>
#include <stdlib.h>

/* Between lines of one activity, at least and at most. */
static const double least_seconds = 0.1, most_seconds = 2;

typedef struct step {
    char activity[64];
    uint64_t done, total;
} step;

struct pulling {
    request *request;
    char name[MODEL_NAME_BYTES];
    pthread_t thread;
    bool started;
    atomic_bool cancelled;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    step now;
    bool ended; /* the next two are then the request's */
    pull_result result;
    wyrm_error outcome;

    /* Of the response. */
    step shown;
    double shown_at;
    strbuf text;
    size_t sent;
    bool concluded;
};

static bool note_progress(void *user, const char *activity, uint64_t done, uint64_t total) {
    pulling *p = user;
    if (activity) {
        pthread_mutex_lock(&p->lock);
        if (strcmp(activity, p->now.activity) != 0)
            pthread_cond_signal(&p->changed);
        p->now = (step){.done = done, .total = total};
        snprintf(p->now.activity, sizeof p->now.activity, "%s", activity);
        pthread_mutex_unlock(&p->lock);
    }
    return !p->cancelled && !p->request->server->stopping;
}

static void *run_download(void *user) {
    pulling *p = user;
    p->outcome.status =
        pull(&(pull_request){.source = p->name, .watch = {note_progress, p}}, &p->result, &p->outcome);
    pthread_mutex_lock(&p->lock);
    p->ended = true;
    pthread_cond_signal(&p->changed);
    pthread_mutex_unlock(&p->lock);
    return NULL;
}

/* Waits a moment, and returns whether the download has ended. */
static bool await_change(pulling *p, step *now) {
    pthread_mutex_lock(&p->lock);
    if (!p->ended)
        condition_wait_until(&p->changed, &p->lock, clock_seconds() + least_seconds);
    *now = p->now;
    const bool ended = p->ended;
    pthread_mutex_unlock(&p->lock);
    if (request_abandoned(p->request))
        p->request->status = STATUS_CLIENT_LEFT;
    return ended;
}

static json_t *describe_success(const pulling *p) {
    return json_pack("{s:s, s:o}", "status", "success", "model",
                     json_text(str_of(catalog_shortest_name(p->result.name))));
}

/* Clients draw a bar for each digest, so the activity stands in for one. */
static json_t *describe_step(const step *s) {
    sha256 digest;
    if (!s->total)
        return json_pack("{s:s}", "status", s->activity);
    if (sha256_of(str_of(s->activity), &digest, NULL) != WYRM_OK)
        return NULL;
    return json_pack("{s:s, s:s+, s:I, s:I}", "status", s->activity, "digest", "sha256:", digest.hex, "total",
                     (json_int_t)s->total, "completed", (json_int_t)s->done);
}

static void add_line(pulling *p, json_t *line) {
    json_append(&p->text, line);
    strbuf_putc(&p->text, '\n');
    p->shown_at = clock_seconds();
}

static void await_lines(pulling *p) {
    step now;
    const bool ended = await_change(p, &now);
    if (now.done != p->shown.done || strcmp(now.activity, p->shown.activity) != 0 ||
        clock_seconds() > p->shown_at + most_seconds)
        add_line(p, describe_step(&now));
    p->shown = now;
    if (ended)
        add_line(p, p->outcome.status == WYRM_OK ? describe_success(p)
                                                 : request_failure(p->request, &p->outcome));
    p->concluded = ended;
}

static ssize_t read_lines(void *user, uint64_t position, char *buffer, size_t size) {
    (void)position;
    pulling *p = user;
    if (p->sent == p->text.len) {
        strbuf_truncate(&p->text, p->sent = 0);
        while (!p->text.len && !p->text.failed && !p->concluded && p->request->status != STATUS_CLIENT_LEFT)
            await_lines(p);
    }
    if (p->text.failed || p->request->status == STATUS_CLIENT_LEFT)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    const size_t count = MIN(size, p->text.len - p->sent);
    memcpy(buffer, strbuf_view(&p->text).ptr + p->sent, count);
    p->sent += count;
    return count ? (ssize_t)count : MHD_CONTENT_READER_END_OF_STREAM;
}

void pulling_free(pulling *p) {
    if (!p)
        return;
    p->cancelled = true;
    if (p->started)
        pthread_join(p->thread, NULL);
    table_stay_awake(p->request->server->models, false);
    pthread_cond_destroy(&p->changed);
    strbuf_free(&p->text);
    free(p);
}

/* With at most one slash it is no URL, so only the hub is asked. */
static wyrm_status read_name(const request *r, char *text, wyrm_error *err) {
    str name;
    TRY(ollama_name(r, &name, err));
    name = model_name_bare(name);
    snprintf(text, MODEL_NAME_BYTES, "%.*s", (int)MIN(name.len, MODEL_NAME_BYTES), name.ptr);
    const char *slash = strchr(text, '/');
    if (strlen(text) == name.len && (slash ? !strchr(slash + 1, '/') : catalog_find(text) != NULL))
        return WYRM_OK;
    return field_fail("model", "a name from 'wyrm list --available', or the hub's OWNER/REPO[:QUANT]", err);
}

wyrm_status ollama_pull(request *r, wyrm_error *err) {
    bool stream = true;
    TRY(field_bool(r->json, "stream", &stream, err));
    pulling *p = r->pulling = malloc(sizeof *p);
    if (!p)
        return FAIL_MEMORY(err);
    *p = (pulling){.request = r, .lock = PTHREAD_MUTEX_INITIALIZER, .now.activity = "pulling manifest"};
    condition_init(&p->changed);
    table_stay_awake(r->server->models, true);
    TRY(read_name(r, p->name, err));
    p->shown = p->now;
    add_line(p, describe_step(&p->shown));
    TRY(thread_start_roomy(&p->thread, run_download, p, err));
    p->started = true;
    if (stream)
        return respond_stream(r, LINES_TYPE, read_lines, p, err);
    while (!await_change(p, &(step){0}))
        if (r->status == STATUS_CLIENT_LEFT)
            return FAIL(err, WYRM_ERR_CANCELLED, "the client left");
    *err = p->outcome;
    TRY(err->status);
    return respond_json(r, describe_success(p), err);
}
