/* The routes that list the models, and llama-server's for loading and unloading one. */
#include "server/listing.h"

#include "base/util.h"

json_t *json_of_time(time_t when) {
    char date[32];
    strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&when, &(struct tm){0}));
    return json_string(date);
}

json_t *listing_capabilities(unsigned abilities) {
    static const struct {
        unsigned ability;
        const char *name;
    } names[] = {{CAN_COMPLETE, "completion"}, {CAN_CHAT, "tools"}, {CAN_THINK, "thinking"},
                 {CAN_INSERT, "insert"},       {CAN_SEE, "vision"}, {CAN_EMBED, "embedding"},
                 {CAN_RANK, "rerank"}};
    json_t *list = json_array();
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (abilities & names[i].ability)
            json_push(&list, json_string(names[i].name));
    return list;
}

typedef struct listing {
    model_table *table;
    row_writer *write;
    json_t *rows;
} listing;

static wyrm_status add_row(void *user, const model_file *file, wyrm_error *err) {
    listing *l = user;
    model_summary summary;
    const wyrm_status status = table_summarize(l->table, file, &summary, err);
    if (status != WYRM_OK)
        return status == WYRM_ERR_MEMORY ? status : WYRM_OK;
    json_t *row = l->write(file, &summary);
    if (!json_is_null(row))
        json_push(&l->rows, row);
    return WYRM_OK;
}

wyrm_status listing_gather(const request *r, row_writer *write, json_t **rows, wyrm_error *err) {
    listing l = {r->server->models, write, json_array()};
    const wyrm_status status = model_files_visit(&r->server->options, add_row, &l, err);
    if (status != WYRM_OK)
        json_decref(l.rows);
    TRY(status);
    *rows = l.rows;
    return l.rows ? WYRM_OK : FAIL_MEMORY(err);
}

time_t listing_date(const model_file *file) {
    return (time_t)(file->stamp.modified / 1000000000);
}

/* With the fields of OpenAI's list, Anthropic's and llama-server's. */
static json_t *describe_model(const model_file *file, const model_summary *s) {
    static const char *const states[] = {[MODEL_UNLOADED] = "unloaded",
                                         [MODEL_LOADING] = "loading",
                                         [MODEL_LOADED] = "loaded",
                                         [MODEL_SLEEPING] = "sleeping"};
    const str name = str_of(file->name.text);
    const model_facts *f = &s->facts;
    return json_pack("{s:o, s:s, s:o, s:o, s:s, s:I, s:s, s:{s:s}, s:o, s:{s:i, s:i, s:i, s:i, s:I, s:I}}",
                     "id", json_text(name), "type", "model", "display_name", json_text(name), "created_at",
                     json_of_time(listing_date(file)), "object", "model", "created",
                     (json_int_t)listing_date(file), "owned_by", "wyrm", "status", "value", states[s->state],
                     "capabilities", listing_capabilities(f->abilities), "meta", "n_ctx", s->context,
                     "n_ctx_train", f->trained_context, "n_vocab", f->vocab_size, "n_embd", f->width,
                     "n_params", (json_int_t)f->parameters, "size", (json_int_t)f->bytes);
}

wyrm_status listing_describe(request *r, str name, row_writer *write, json_t **row, wyrm_error *err) {
    model_file file;
    model_summary summary;
    TRY(request_find_model(r, name, &file, err));
    TRY(table_summarize(r->server->models, &file, &summary, err));
    *row = write(&file, &summary);
    return WYRM_OK;
}

wyrm_status models_describe(request *r, wyrm_error *err) {
    json_t *row;
    TRY(listing_describe(r, str_of(strstr(r->path, "/models/") + strlen("/models/")), describe_model, &row,
                         err));
    return respond_json(r, row, err);
}

static json_t *id_at(const json_t *rows, size_t index) {
    return json_object_get(json_array_get(rows, index), "id");
}

/* `models` is for clients that expect Ollama's. */
wyrm_status models_list(request *r, wyrm_error *err) {
    json_t *rows;
    TRY(listing_gather(r, describe_model, &rows, err));
    json_t *brief = json_array();
    const size_t count = json_array_size(rows);
    for (size_t i = 0; i < count; i++)
        json_push(&brief, json_pack("{s:O, s:O, s:s, s:O}", "name", id_at(rows, i), "model", id_at(rows, i),
                                    "type", "model", "capabilities",
                                    json_object_get(json_array_get(rows, i), "capabilities")));
    return respond_json(r,
                        json_pack("{s:s, s:b, s:O?, s:O?, s:o, s:o}", "object", "list", "has_more", false,
                                  "first_id", id_at(rows, 0), "last_id", id_at(rows, count - 1), "data", rows,
                                  "models", brief),
                        err);
}

static wyrm_status report_success(request *r, wyrm_error *err) {
    return respond_json(r, json_pack("{s:b}", "success", true), err);
}

wyrm_status models_load(request *r, wyrm_error *err) {
    TRY(request_load_any_model(r, err));
    return report_success(r, err);
}

wyrm_status models_unload(request *r, wyrm_error *err) {
    request_keep_model(r, 0);
    return report_success(r, err);
}
