#include "cli/command.h"
#include "cli/terminal.h"
#include "hub/catalog.h"
#include "server/model_names.h"

#include <limits.h>

static wyrm_status remove_named(store *s, operands names, wyrm_error *err) {
    const stored_model *model;
    TRY(store_open(s, err));
    for (int i = 0; i < names.count; i++) /* one mistyped name stops them all */
        TRY(store_find(s, names.items[i], &model, err));
    for (int i = 0; i < names.count; i++) {
        TRY(store_find(s, names.items[i], &model, err));
        TRY(model_remove(s, model, err));
        terminal_note("removed %s (%s)", catalog_shortest_name(model->name), format_size(model->bytes).text);
    }
    return WYRM_OK;
}

static wyrm_status rm_run(void *args, operands rest, wyrm_error *err) {
    (void)args;
    store s;
    const wyrm_status status = remove_named(&s, rest, err);
    store_close(&s);
    return status;
}

const command rm_command = {
    .name = "rm",
    .summary = "delete downloaded models",
    .usage = "NAME...",
    .description =
        "Deletes models, or unfinished downloads, by their names in 'wyrm list', with the prompts stored "
        "for them. It takes no paths, and touches nothing outside wyrm's own folders.",
    .min_operands = 1,
    .max_operands = INT_MAX,
    .run = rm_run,
};
