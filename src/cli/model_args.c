#include "cli/groups.h"
#include "hub/store.h"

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
