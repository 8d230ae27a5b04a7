/* For check_faults.c: a message is composed from the folder "notes" and a long attached file. The model is an
 * embedder, whose vocabulary also stands in for that of the model that answers. */
#include "base/hash.h"
#include "faults/scenario.h"
#include "search/compose.h"

#include <stdio.h>

static searcher shared;
static database cache;
static char skipped[1024];

static bool go_on(void *user, const char *activity, uint64_t done, uint64_t total) {
    (void)user, (void)activity, (void)done, (void)total;
    return true;
}

static void PRINTF_LIKE(1) note(const char *format, ...) {
    va_list args;
    va_start(args, format);
    if (strncmp(format, "Skipped", 7) == 0)
        vsnprintf(skipped, sizeof skipped, format, args);
    va_end(args);
}

void world_close(world *w) {
    (void)w;
    database_close(&cache);
    searcher_close(&shared);
}

static wyrm_status open_searcher(world *w, wyrm_error *err) {
    wyrm_engine_options options = wyrm_engine_defaults();
    options.device = w->device;
    options.threads = options.threads_batch = 1;
    shared = searcher_for(w->model_path, &options);
    shared.watch.report = go_on;
    shared.note = note;
    return searcher_open(&shared, err);
}

/* A file that cannot be read is skipped by name, which here counts as the error. */
static wyrm_status ask(world *w, const char *attached, wyrm_error *err) {
    folder_index folder;
    TRY(folder_index_find(&folder, "notes", err));
    json_t *files = json_pack("[{s:s, s:s}]", "name", "diary", "text", attached);
    if (!files)
        return FAIL_MEMORY(err);
    const message_sources from = {&shared, &folder,    files,     &cache, 2, wyrm_model_vocab(shared.model),
                                  1024,    str_of(""), str_of("")};
    composed_message message = {0};
    *skipped = '\0';
    const wyrm_status status = message_compose(&from, str_of("boiler key"), &message, err);
    w->answer =
        hash_text(hash_text(HASH_START, strbuf_view(&message.content).ptr), strbuf_view(&message.note).ptr);
    composed_message_free(&message);
    json_decref(files);
    return *skipped ? FAIL(err, WYRM_ERR_IO, "%s", skipped) : status;
}

#define FOUR(text) text text text text

static wyrm_status ask_first(world *w, wyrm_error *err) {
    return ask(w, FOUR(FOUR("Nothing happened today, nor was much hoped for.\n\n")) "A key.", err);
}

/* The attached file has changed, so its passages are replaced. */
static wyrm_status ask_again(world *w, wyrm_error *err) {
    return ask(w, "No key. " FOUR(FOUR("It rained all day, and then it rained at night.\n\n")), err);
}

const scenario scenarios[] = {{"search", .steps = {open_searcher, ask_first, ask_again}}, {0}};
