#include "cli/chat/documents.h"

#include "base/util.h"
#include "cli/signals.h"
#include "search/extract.h"

#include <math.h>

static bool show_progress(void *user, const char *activity, uint64_t done, uint64_t total) {
    search_meter *m = user;
    if (activity && strcmp(activity, m->activity) != 0) {
        progress_finish(&m->bar);
        snprintf(m->activity, sizeof m->activity, "%s", activity);
        m->bar.label = m->activity;
    }
    if (activity) {
        char detail[48] = "";
        const double spent = m->bar.started ? clock_seconds() - m->bar.started : 0;
        const double left = done && done < total ? spent * (double)(total - done) / (double)done : 0;
        if (done && !total)
            snprintf(detail, sizeof detail, "%llu", (unsigned long long)done);
        else if (total && spent > 2)
            snprintf(detail, sizeof detail, "%.0f %s left", ceil(left > 90 ? left / 60 : left),
                     left > 90 ? "min" : "s");
        progress_update(&m->bar, done, total, detail);
    }
    return !interrupt_pending();
}

static wyrm_status end_progress(documents *d, wyrm_status status) {
    progress_finish(&d->meter.bar);
    d->meter = (search_meter){0};
    return status;
}

wyrm_status documents_open(documents *d, const search_args *args, const engine_args *engine,
                           wyrm_error *err) {
    *d = (documents){
        .args = args, .searcher = searcher_for(args->embedder, &engine->options), .files = json_array()};
    d->searcher.may_fetch = true;
    d->searcher.watch = (watcher){show_progress, &d->meter};
    d->searcher.note = terminal_note;
    if (!d->files)
        return FAIL_MEMORY(err);
    if (args->folder)
        TRY(folder_index_find(&d->folder, args->folder, err));
    return args->embedder ? searcher_open(&d->searcher, err) : WYRM_OK;
}

void documents_close(documents *d) {
    composed_message_free(&d->last);
    database_close(&d->cache);
    json_decref(d->last_added);
    json_decref(d->files);
    searcher_close(&d->searcher);
}

wyrm_status documents_update(documents *d, wyrm_error *err) {
    if (!d->args->folder)
        return WYRM_OK;
    return end_progress(d, folder_index_search(&d->folder, &d->searcher, str_of(""), NULL, err));
}

/* The model is told a file's own name, or its path if another has that name. */
static wyrm_status add_file(documents *d, const char *path, str text, const char **name, wyrm_error *err) {
    const char *slash = strrchr(path, '/'), *shown = slash ? slash + 1 : path;
    json_t *files = json_array(), *whole = json_text(str_of(path));
    for (size_t i = 0; i < json_array_size(d->files); i++) {
        json_t *other = json_array_get(d->files, i);
        if (json_equal(json_member(other, "path"), whole))
            continue;
        json_push(&files, json_incref(other));
        if (str_is(json_member_str(other, "name"), shown))
            shown = path;
    }
    json_t *file = json_pack("{s:o, s:o, s:o}", "path", whole, "name", json_text(str_of(shown)), "text",
                             json_text(text));
    json_push(&files, file);
    const wyrm_status status = files ? attached_files_check(files, err) : FAIL_MEMORY(err);
    json_decref(status == WYRM_OK ? d->files : files);
    TRY(status);
    d->files = files;
    *name = json_member_str(file, "name").ptr;
    return WYRM_OK;
}

wyrm_status documents_attach(documents *d, const char *path, const char **name, wyrm_error *err) {
    strbuf bytes = {0}, text = {0};
    wyrm_status status = document_read(path, path, &bytes, err);
    if (status == WYRM_OK)
        status = attachment_text(path, strbuf_view(&bytes), &d->searcher.watch, &text, err);
    if (status == WYRM_OK)
        status = add_file(d, path, strbuf_view(&text), name, err);
    strbuf_free(&text);
    strbuf_free(&bytes);
    return status;
}

void documents_detach_all(documents *d) {
    json_array_clear(d->files);
    database_close(&d->cache);
}

/* Whether old turns would have to be dropped for this message. */
static wyrm_status would_forget(const session *s, const conversation *talk, int room, str message,
                                bool *forgets, wyrm_error *err) {
    conversation trial = {.messages = conversation_copy(talk),
                          .variables = talk->variables,
                          .schema = talk->schema,
                          .attached = talk->attached ? json_array() : NULL,
                          .forgotten = talk->forgotten};
    for (size_t i = 0; i < json_array_size(talk->attached); i++)
        json_push(&trial.attached, json_incref(json_array_get(talk->attached, i)));
    wyrm_prompt *prompt = NULL;
    wyrm_status status = conversation_add(&trial, "user", message, str_of(""), err);
    if (status == WYRM_OK)
        status = conversation_prompt(&trial, s->template, s->context, room, &prompt, err);
    *forgets = trial.forgotten > talk->forgotten;
    wyrm_prompt_free(prompt);
    json_decref(trial.request);
    json_decref(trial.messages);
    return status;
}

/* What an earlier turn has is not repeated, unless this message may push that turn out. */
static wyrm_status compose(documents *d, const session *s, const conversation *talk, int room, str message,
                           strbuf *seen, wyrm_error *err) {
    for (size_t i = talk->forgotten; i < json_array_size(talk->messages); i++)
        if (conversation_role_is(talk, i, "user"))
            strbuf_append(seen, conversation_text(talk, i).ptr, conversation_text(talk, i).len);
    if (seen->failed)
        return FAIL_MEMORY(err);
    message_sources from = {.searcher = &d->searcher,
                            .folder = d->args->folder ? &d->folder : NULL,
                            .files = d->files,
                            .cache = &d->cache,
                            .n_passages = d->args->n_passages,
                            .vocab = s->vocab,
                            .context = s->context,
                            .system = conversation_role_is(talk, 0, "system") ? conversation_text(talk, 0)
                                                                              : str_of(""),
                            .seen = strbuf_view(seen)};
    TRY(message_compose(&from, message, &d->last, err));
    bool forgets = false;
    if (d->last.relies_on_seen)
        TRY(would_forget(s, talk, room, strbuf_view(&d->last.content), &forgets, err));
    from.seen.len = 0;
    return forgets ? message_compose(&from, message, &d->last, err) : WYRM_OK;
}

static json_t *last_message(const conversation *talk) {
    return json_array_get(talk->messages, json_array_size(talk->messages) - 1);
}

wyrm_status documents_add_message(documents *d, session *s, conversation *talk, int room, str message,
                                  wyrm_error *err) {
    s->sources = NULL;
    composed_message_free(&d->last);
    if (!d->args->folder && !json_array_size(d->files))
        return conversation_add(talk, "user", message, str_of(""), err);
    if (!s->started)
        TRY(session_start(s, 0, err));
    strbuf seen = {0};
    const wyrm_status status = end_progress(d, compose(d, s, talk, room, message, &seen, err));
    strbuf_free(&seen);
    TRY(status);
    s->sources = d->last.sources;
    TRY(conversation_add(talk, "user", strbuf_view(&d->last.content), str_of(""), err));
    json_decref(d->last_added);
    d->last_added = json_incref(last_message(talk));
    return WYRM_OK;
}

void documents_write_sources(const documents *d, const conversation *talk, strbuf *lines) {
    if (last_message(talk) != d->last_added)
        return;
    const json_t *sources = d->last.sources;
    if (d->last.note.len)
        strbuf_printf(lines, "%s\n", d->last.note.data);
    for (size_t i = 0; i < json_array_size(sources); i++) {
        strbuf_puts(lines, i ? "  " : "Sources:\n  ");
        source_write(lines, json_array_get(sources, i));
        strbuf_putc(lines, '\n');
    }
}
