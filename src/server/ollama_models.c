/* The routes of Ollama's API that describe and delete models. */
#include "base/util.h"
#include "gguf/reader.h"
#include "hub/sha256.h"
#include "server/fields.h"
#include "server/listing.h"

/* Clients turn features on by it, so it is that of the Ollama whose API this follows. */
#define OLLAMA_VERSION "0.31.1"

wyrm_status ollama_version(request *r, wyrm_error *err) {
    return respond_json(r, json_pack("{s:s, s:s}", "version", OLLAMA_VERSION, "wyrm", wyrm_version()), err);
}

/* Some apps offer images only if they find "clip" among the families. */
static json_t *describe_details(const model_facts *f) {
    char size[32];
    const bool billions = f->parameters >= 1000000000;
    snprintf(size, sizeof size, billions ? "%.1fB" : "%.2fM", (double)f->parameters / (billions ? 1e9 : 1e6));
    return json_pack("{s:s, s:s, s:s, s:[s, s*], s:s, s:s}", "parent_model", "", "format", "gguf", "family",
                     f->architecture, "families", f->architecture, f->abilities & CAN_SEE ? "clip" : NULL,
                     "parameter_size", size, "quantization_level", f->quantization);
}

/* It tells one version of a model from another, without reading gigabytes. */
static json_t *describe_digest(const model_file *file, const model_facts *f) {
    char text[MODEL_NAME_BYTES + 64];
    sha256 digest;
    snprintf(text, sizeof text, "%s %llu %lld", file->name.text, (unsigned long long)f->bytes,
             (long long)file->stamp.modified);
    return sha256_of(str_of(text), &digest, NULL) == WYRM_OK ? json_string(digest.hex) : NULL;
}

static json_t *describe_stored(const model_file *file, const model_summary *s) {
    const str name = str_of(file->name.text);
    return json_pack("{s:o, s:o, s:o, s:I, s:o, s:o, s:o}", "name", json_text(name), "model", json_text(name),
                     "modified_at", json_of_time(listing_date(file)), "size", (json_int_t)s->facts.bytes,
                     "digest", describe_digest(file, &s->facts), "details", describe_details(&s->facts),
                     "capabilities", listing_capabilities(s->facts.abilities));
}

static json_t *describe_loaded(const model_file *file, const model_summary *s) {
    const double for_ever = 100 * 365 * 24 * 3600.0; /* Ollama too writes a far date */
    if (s->state != MODEL_LOADED)
        return json_null();
    const time_t expires =
        time(NULL) + (time_t)(s->seconds_left < 0 ? for_ever : MIN(s->seconds_left, for_ever));
    return json_merge(describe_stored(file, s),
                      json_pack("{s:I, s:I, s:i, s:o}", "size", (json_int_t)s->bytes, "size_vram",
                                (json_int_t)s->offloaded_bytes, "context_length", s->context, "expires_at",
                                json_of_time(expires)));
}

static wyrm_status list_with(request *r, row_writer *write, wyrm_error *err) {
    json_t *rows;
    TRY(listing_gather(r, write, &rows, err));
    return respond_json(r, json_pack("{s:o}", "models", rows), err);
}

wyrm_status ollama_tags(request *r, wyrm_error *err) {
    return list_with(r, describe_stored, err);
}

wyrm_status ollama_ps(request *r, wyrm_error *err) {
    return list_with(r, describe_loaded, err);
}

wyrm_status ollama_name(const request *r, str *name, wyrm_error *err) {
    *name = str_of("");
    TRY(field_text(r->json, json_member_str(r->json, "model").len ? "model" : "name", name, err));
    return name->len ? WYRM_OK : field_fail("model", "the name of a model", err);
}

/* An array, such as the vocabulary, is null. */
static json_t *describe_value(const gguf_value *value) {
    const uint8_t *position = value->data;
    int64_t whole;
    double real;
    if (value->is_array)
        return json_null();
    if (value->kind == GGUF_STRING)
        return json_text(gguf_next_string(&position));
    if (gguf_int_at(value, 0, &whole))
        return value->kind == GGUF_BOOL ? json_boolean(whole) : json_integer(whole);
    return gguf_float_at(value, 0, &real) ? json_finite(real) : json_null();
}

/* Clients size their prompts by the context, so it is the one that is served. */
static wyrm_status read_keys(const request *r, json_t **keys, wyrm_error *err) {
    gguf *file;
    TRY(gguf_open(wyrm_model_describe(r->model->file)->path, &file, err));
    *keys = json_object();
    for (const gguf_value *value = file->values; value < file->values + file->n_values; value++) {
        json_t *name = json_text(value->name);
        if (!name)
            json_put(keys, "", NULL);
        else if (!str_is(value->name, "tokenizer.chat_template"))
            json_put(keys, json_string_value(name), describe_value(value));
        json_decref(name);
    }
    gguf_close(file);
    char context[64];
    snprintf(context, sizeof context, "%s.context_length", r->model->facts.architecture);
    json_put(keys, context, json_integer(r->context));
    json_put(keys, "general.parameter_count", json_integer((json_int_t)r->model->facts.parameters));
    return WYRM_OK;
}

wyrm_status ollama_show(request *r, wyrm_error *err) {
    str name;
    json_t *keys;
    TRY(ollama_name(r, &name, err));
    TRY(request_hold_model(r, name, err));
    TRY(read_keys(r, &keys, err));
    const served_model *m = r->model;
    const wyrm_sampling *s = &m->settings.sampling;
    char parameters[256];
    snprintf(parameters, sizeof parameters, "num_ctx %d\ntemperature %g\ntop_k %d\ntop_p %g\nmin_p %g",
             r->context, s->temperature, s->top_k, s->top_p, s->min_p);
    const char *template = m->settings.chat ? wyrm_chat_describe(m->settings.chat)->source : "";
    return respond_json(r,
                        json_pack("{s:o, s:s, s:s, s:o, s:o, s:o, s:o}", "template",
                                  json_text(str_of(template)), "parameters", parameters, "modelfile", "",
                                  "details", describe_details(&m->facts), "model_info", keys, "capabilities",
                                  listing_capabilities(m->facts.abilities), "modified_at",
                                  json_of_time(listing_date(m->source))),
                        err);
}

static wyrm_status delete_from(request *r, store *s, str name, wyrm_error *err) {
    const stored_model *model;
    model_file file;
    TRY(store_open(s, err));
    const wyrm_status found = model_name_find(s, name, &model, err);
    if (found == WYRM_ERR_IO)
        r->status = 404;
    TRY(found);
    const served_model *named = table_named(r->server->models, &(int){0});
    if (named && model_file_stored(s, model, &file) && model_file_is(&file, named->source))
        return REFUSE(r, err, 409, "this server was started with %s; stop it, then run 'wyrm rm'",
                      file.name.text);
    return model_remove(s, model, err);
}

/* A model that is loaded goes once its requests have ended. */
wyrm_status ollama_delete(request *r, wyrm_error *err) {
    str name;
    store s;
    TRY(ollama_name(r, &name, err));
    const wyrm_status status = delete_from(r, &s, name, err);
    store_close(&s);
    TRY(status);
    return respond_json(r, json_object(), err);
}
