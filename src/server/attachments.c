/* Files that a client attaches to a chat. It sends their bytes and keeps their text; no name is ever opened.
 */
#include "base/log.h"
#include "base/utf8.h"
#include "search/compose.h"
#include "search/extract.h"
#include "server/fields.h"
#include "server/request.h"

#include <stdlib.h>

enum { MOST_AT_ONCE = 4, NAME_BYTES = 256 };

/* The index of the files that were searched last, so that the next question about them embeds only itself. */
struct attachment_cache {
    const tenant *tenant;
    database index;
};

void attachment_cache_free(attachment_cache *cache) {
    if (cache)
        database_close(&cache->index);
    free(cache);
}

static bool goes_on(void *user, const char *activity, uint64_t done, uint64_t total) {
    (void)activity, (void)done, (void)total;
    request *r = user;
    if (request_abandoned(r))
        r->status = STATUS_CLIENT_LEFT;
    return r->status != STATUS_CLIENT_LEFT && !r->server->stopping;
}

static void PRINTF_LIKE(1) note_in_log(const char *format, ...) {
    char line[256];
    va_list args;
    va_start(args, format);
    format_line(line, sizeof line, format, args);
    va_end(args);
    LOG_INFO("%s", line);
}

/* Each may run pdftotext or load an embedder, outside the table of models. Callers without a key leave a turn
 * to those who have one. */
static wyrm_status with_turn(request *r, handler *handle, wyrm_error *err) {
    const int most = MOST_AT_ONCE - r->keyless;
    const wyrm_status status =
        ++r->server->n_attaching <= most
            ? handle(r, err)
            : FAIL(err, WYRM_ERR_BUSY, "%d other files are being read; try again later", most);
    r->server->n_attaching--;
    return status;
}

static bool is_name(str name) {
    bool is_control = false;
    for (size_t at = 0; at < name.len && !is_control;)
        at += utf8_next_control(name.ptr + at, name.len - at, &is_control);
    return name.len > 0 && name.len <= NAME_BYTES && !is_control;
}

static wyrm_status read_upload(request *r, wyrm_error *err) {
    const char *given = request_query(r, "name"), *name = given ? given : "file";
    if (!is_name(str_of(name)))
        return field_fail("name", "one line of 1 to 256 bytes", err);
    strbuf text = {0};
    size_t n_tokens;
    wyrm_status status = attachment_text(name, strbuf_view(&r->body), &(watcher){goes_on, r}, &text, err);
    if (status == WYRM_OK)
        status = count_tokens(r->model->vocab, strbuf_view(&text), &n_tokens, err);
    if (status == WYRM_OK)
        status = respond_json(r,
                              json_pack("{s:o, s:o, s:I, s:i}", "name", json_text(str_of(name)), "text",
                                        json_text(strbuf_view(&text)), "tokens", (json_int_t)n_tokens,
                                        "context", r->context),
                              err);
    strbuf_free(&text);
    return status;
}

wyrm_status attachments_read(request *r, wyrm_error *err) {
    return with_turn(r, read_upload, err);
}

static wyrm_status read_fields(const request *r, message_sources *from, str *question, wyrm_error *err) {
    static const char form[] = "a list of objects, each with a 'name' of one line and a 'text'";
    from->files = json_member(r->json, "files");
    if (!json_is_array(from->files))
        return field_fail("files", form, err);
    for (size_t i = 0; i < json_array_size(from->files); i++) {
        const json_t *file = json_array_get(from->files, i);
        if (!is_name(json_member_str(file, "name")) || !json_is_string(json_member(file, "text")))
            return field_fail("files", form, err);
    }
    TRY(field_text(r->json, "system", &from->system, err));
    TRY(field_text(r->json, "seen", &from->seen, err));
    TRY(field_text(r->json, "question", question, err));
    return question->len ? WYRM_OK : field_fail("question", "a text that is not empty", err);
}

/* A request has the cache to itself while it works, and one that comes meanwhile starts without. */
static attachment_cache *take_cache(const request *r) {
    attachment_cache *cache = atomic_exchange(&r->server->attached, NULL);
    if (cache && cache->tenant == r->tenant)
        return cache;
    attachment_cache_free(cache);
    if ((cache = calloc(1, sizeof *cache)))
        cache->tenant = r->tenant;
    return cache;
}

static wyrm_status compose_message(request *r, wyrm_error *err) {
    const server_options *options = &r->server->options;
    searcher s = searcher_for(options->embedder, &r->model->settings.engine);
    s.engine.device = "cpu"; /* which needs no trial in a child process, and is quick to load */
    s.may_fetch = request_is_owners(r);
    s.watch = (watcher){goes_on, r};
    s.note = note_in_log;
    message_sources from = {.searcher = &s,
                            .n_passages = options->n_passages,
                            .vocab = r->model->vocab,
                            .context = r->context,
                            .system = str_of("")};
    str question = str_of("");
    TRY(read_fields(r, &from, &question, err));
    attachment_cache *cache = take_cache(r);
    if (!cache)
        return FAIL_MEMORY(err);
    from.cache = &cache->index;
    composed_message m = {0};
    wyrm_status status = message_compose(&from, question, &m, err);
    searcher_close(&s);
    attachment_cache_free(atomic_exchange(&r->server->attached, cache));
    if (status == WYRM_OK)
        status = respond_json(r,
                              json_pack("{s:o, s:b, s:o, s:O}", "content", json_text(strbuf_view(&m.content)),
                                        "searched", m.note.len > 0, "note", json_text(strbuf_view(&m.note)),
                                        "sources", m.sources),
                              err);
    composed_message_free(&m);
    return status;
}

/* The context is known for sure only once the model is loaded, as the reply will need it to be. */
wyrm_status attachments_prompt(request *r, wyrm_error *err) {
    return with_turn(r, compose_message, err);
}
