/* How a request gets its model, and gives it back. */
#include "base/util.h"
#include "server/fields.h"
#include "server/request.h"

#include <math.h>

str request_model_name(const request *r) {
    const char *query = request_query(r, "model");
    const str field = json_member_str(r->json, "model");
    return field.len || !query ? field : str_of(query);
}

/* What cannot be opened or loaded is no fault of the request's. */
static wyrm_status blame_server(request *r, wyrm_status status) {
    if (status != WYRM_OK && status != WYRM_ERR_BUSY && status != WYRM_ERR_CANCELLED)
        r->status = status == WYRM_ERR_MEMORY ? 503 : 500;
    return status;
}

wyrm_status request_find_model(request *r, str name, model_file *file, wyrm_error *err) {
    const wyrm_status status = model_file_find(&r->server->options, name, file, err);
    if (status == WYRM_ERR_IO)
        r->status = 404;
    return status;
}

typedef struct candidates {
    model_table *table;
    unsigned ability;
    model_file *last;
    int count;
} candidates;

static wyrm_status consider(void *user, const model_file *file, wyrm_error *err) {
    candidates *c = user;
    model_summary summary;
    const wyrm_status status = table_summarize(c->table, file, &summary, err);
    if (status == WYRM_OK && summary.facts.abilities & c->ability) {
        *c->last = *file;
        c->count++;
    }
    return status == WYRM_ERR_MEMORY ? status : WYRM_OK;
}

/* A request need not name the only model that can answer it, so installing an embedder breaks no chat client.
 */
static wyrm_status find_unnamed(request *r, model_file *file, wyrm_error *err) {
    handler *const handle = r->route->handle;
    const unsigned ability = handle == embeddings_create   ? CAN_EMBED
                             : handle == embeddings_rerank ? CAN_RANK
                                                           : CAN_COMPLETE;
    candidates c = {r->server->models, ability, file, 0};
    if (!r->server->options.model_path)
        TRY(model_files_visit(&r->server->options, consider, &c, err));
    return c.count == 1 ? WYRM_OK : request_find_model(r, str_of(""), file, err);
}

wyrm_status request_hold_model(request *r, str name, wyrm_error *err) {
    model_file file;
    TRY(field_text(r->json, "model", &(str){0}, err));
    TRY(name.len ? request_find_model(r, name, &file, err) : find_unnamed(r, &file, err));
    return blame_server(r, table_hold(r->server->models, &file, &r->model, &r->context, err));
}

static bool has_left(void *user) {
    request *r = user;
    if (request_abandoned(r))
        r->status = STATUS_CLIENT_LEFT;
    return r->status == STATUS_CLIENT_LEFT;
}

int request_most_waiting(const request *r) {
    const int queue = r->server->options.queue;
    return r->model->settings.engine.sequences + queue - (r->keyless ? queue / 4 : 0);
}

wyrm_status request_load_any_model(request *r, wyrm_error *err) {
    model_table *models = r->server->models;
    const load_request how = {request_most_waiting(r), has_left, r};
    const double started = clock_seconds();
    TRY(blame_server(r, table_use(models, r->model, &how, &r->loaded, err)));
    r->works = true;
    r->load_seconds = clock_seconds() - started;
    r->context = r->loaded->info.options.context;
    return WYRM_OK;
}

wyrm_status request_load_model(request *r, wyrm_error *err) {
    TRY(wyrm_model_check_task(r->model->file, WYRM_TASK_GENERATE, err));
    return request_load_any_model(r, err);
}

void request_peek_model(request *r) {
    r->loaded = table_peek(r->server->models, r->model);
}

void request_keep_model(request *r, double seconds) {
    r->sets_keep = true;
    r->keep_seconds = seconds;
}

void request_apply_keep(const request *r) {
    if ((r->works || r->sets_keep) && request_is_owners(r))
        table_keep(r->server->models, r->model, r->sets_keep ? r->keep_seconds : NAN);
}

void request_release_model(request *r) {
    if (r->loaded)
        table_end_use(r->server->models, r->model, r->works);
    if (r->model)
        table_release(r->server->models, r->model);
    r->loaded = NULL;
    r->model = NULL;
}
