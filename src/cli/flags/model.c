#include "base/util.h"
#include "cli/flags/groups.h"
#include "cli/terminal.h"
#include "hub/catalog.h"
#include "hub/store.h"

#include <sys/stat.h>

static const option model_options[] = {
    OPTION("-m --model", "PATH|NAME", MODEL, model_args, name, "a GGUF file, or a name from 'wyrm list'"),
    {0},
};
const option_group model_group = {.title = "Model", .options = model_options};

static wyrm_status fail_unnamed(wyrm_error *err) {
    enum { MOST_NAMES_LEN = 400 };
    store s;
    (void)store_open(&s, NULL); /* a store that cannot be read has no names to offer */
    strbuf names = {0};
    int n_left_out = 0;
    for (size_t i = 0; i < s.n_models; i++) {
        if (*s.models[i].file && names.len > MOST_NAMES_LEN)
            n_left_out++;
        else if (*s.models[i].file)
            strbuf_printf(&names, "%s%s", names.len ? ", " : "", catalog_shortest_name(s.models[i].name));
    }
    if (n_left_out)
        strbuf_printf(&names, " and %d more in 'wyrm list'", n_left_out);
    if (names.len)
        error_set(err, WYRM_ERR_ARGUMENT, "no model was named; give a GGUF file, or one of these: %s",
                  names.data);
    else
        error_set(err, WYRM_ERR_ARGUMENT,
                  "no model was named; give a GGUF file, or choose one from 'wyrm list --available' and run "
                  "'wyrm pull NAME'");
    strbuf_free(&names);
    store_close(&s);
    return WYRM_ERR_ARGUMENT;
}

wyrm_status model_args_path(const model_args *args, char *path, wyrm_error *err) {
    return args->name && *args->name ? store_resolve(args->name, path, err) : fail_unnamed(err);
}

wyrm_task task_of_file(const char *path) {
    wyrm_model *model;
    if (wyrm_model_open(path, &model, NULL) != WYRM_OK)
        return WYRM_TASK_GENERATE;
    const wyrm_task task = wyrm_model_describe(model)->task;
    wyrm_model_close(model);
    return task;
}

/* The one read last, where the file system notes that, and otherwise the one pulled last. Sets `path`. */
static stored_model *find_latest(const store *s, char *path) {
    stored_model *latest = NULL;
    int64_t latest_use = 0;
    for (stored_model *m = s->models; m < s->models + s->n_models; m++) {
        char own[PATH_BYTES];
        struct stat info;
        if (!*m->file || path_format(own, NULL, "%s/%s", s->folder, m->file) != WYRM_OK ||
            stat(own, &info) != 0)
            continue;
        const int64_t used = MAX(nanoseconds(info.st_atim), nanoseconds(info.st_mtim));
        if (!latest || used > latest_use) {
            latest = m;
            latest_use = used;
            memcpy(path, own, strlen(own) + 1);
        }
    }
    return latest;
}

/* Opening a file counts as reading it, so they are looked into only from the latest down. */
wyrm_status find_latest_model(char *path, wyrm_error *err) {
    store s;
    wyrm_status status = store_open(&s, err);
    stored_model *latest = NULL;
    while (status == WYRM_OK && (latest = find_latest(&s, path)) && task_of_file(path) != WYRM_TASK_GENERATE)
        *latest->file = '\0';
    if (latest) {
        terminal_note("measuring %s, the latest model in 'wyrm list'", catalog_shortest_name(latest->name));
    } else if (status == WYRM_OK) {
        status = FAIL(err, WYRM_ERR_ARGUMENT,
                      "there is no model to tune for; name a GGUF file, or get one with 'wyrm pull'");
    }
    store_close(&s);
    return status;
}
