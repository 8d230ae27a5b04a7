#include "base/util.h"
#include "cli/flags/groups.h"
#include "cli/terminal.h"
#include "hub/store.h"

#include <sys/stat.h>

static const option model_options[] = {
    OPTION("-m --model", "PATH|NAME", MODEL, model_args, name, "a GGUF file, or a name from 'wyrm list'"),
    {0},
};
const option_group model_group = {.title = "Model", .options = model_options};

wyrm_status model_args_path(const model_args *args, char *path, wyrm_error *err) {
    if (!args->name || !*args->name)
        return FAIL(err, WYRM_ERR_ARGUMENT,
                    "no model was named; give -m with a GGUF file or a name from "
                    "'wyrm list'");
    return store_resolve(args->name, path, err);
}

/* The one read last, where the file system notes that, and otherwise the one pulled last. */
wyrm_status find_latest_model(char *path, wyrm_error *err) {
    store s;
    wyrm_status status = store_open(&s, err);
    const stored_model *latest = NULL;
    int64_t latest_use = 0;
    for (size_t i = 0; status == WYRM_OK && i < s.n_models; i++) {
        const stored_model *m = &s.models[i];
        struct stat info;
        if (!*m->file || path_format(path, NULL, "%s/%s", s.folder, m->file) != WYRM_OK ||
            stat(path, &info) != 0)
            continue;
        const int64_t used = MAX(nanoseconds(info.st_atim), nanoseconds(info.st_mtim));
        if (!latest || used > latest_use) {
            latest = m;
            latest_use = used;
        }
    }
    if (latest) {
        terminal_note("measuring %s, the latest model in 'wyrm list'", latest->name);
        status = path_format(path, err, "%s/%s", s.folder, latest->file);
    } else if (status == WYRM_OK) {
        status = FAIL(err, WYRM_ERR_ARGUMENT,
                      "there is no model to tune for; name a GGUF file, or get one with 'wyrm pull'");
    }
    store_close(&s);
    return status;
}
