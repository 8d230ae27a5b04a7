#include "base/json_values.h"
#include "base/util.h"
#include "cli/command.h"
#include "cli/terminal.h"
#include "hub/catalog.h"
#include "hub/store.h"

typedef struct list_args {
    bool available, json;
} list_args;

static const option list_options[] = {
    OPTION("--available", NULL, ON, list_args, available,
           "list the recommended models instead, with the size of each download"),
    OPTION("--json", NULL, ON, list_args, json, "print a JSON array"),
    {0},
};
static const option_group list_group = {.title = "Listing", .options = list_options};
static const group_use list_groups[] = {{&list_group, 0}, {0}};

/* Takes ownership of both. Gives NULL, then and ever after, if memory has run out. */
static json_t *with_row(json_t *rows, json_t *row) {
    if (json_array_append_new(rows, row) == 0)
        return rows;
    json_decref(rows);
    return NULL;
}

static wyrm_status list_available(bool as_json, wyrm_error *err) {
    json_t *rows = as_json ? json_array() : NULL;
    const catalog_model *model;
    for (size_t i = 0; (model = catalog_at(i)); i++) {
        if (as_json)
            rows = with_row(rows, json_pack("{ss ss ss}", "name", model->short_name, "source", model->name,
                                            "note", model->note));
        else
            printf("%-19s %.1f GiB  %s\n", model->short_name, model->download_gib, model->note);
    }
    return as_json ? json_print(rows, stdout, err) : WYRM_OK;
}

static wyrm_status list_as_json(const store *s, wyrm_error *err) {
    json_t *rows = json_array();
    for (size_t i = 0; i < s->n_models; i++) {
        const stored_model *model = &s->models[i];
        char path[PATH_BYTES + MODEL_NAME_BYTES];
        snprintf(path, sizeof path, "%s/%s", s->folder, model->file);
        rows = with_row(rows,
                        json_pack("{so so sI sb}", "name", json_of_path(catalog_shortest_name(model->name)),
                                  "path", *model->file ? json_of_path(path) : json_null(), "bytes",
                                  (json_int_t)model->bytes, "complete", *model->file != '\0'));
    }
    return json_print(rows, stdout, err);
}

static void list_as_text(const store *s) {
    if (!s->n_models)
        terminal_note("no models yet; choose one from 'wyrm list --available' and run 'wyrm pull NAME'");
    int width = 0;
    for (size_t i = 0; i < s->n_models; i++)
        width = MAX(width, (int)strlen(catalog_shortest_name(s->models[i].name)));
    for (size_t i = 0; i < s->n_models; i++) {
        stored_model model = s->models[i];
        char note[32] = "unfinished";
        struct tm day;
        if (*model.file && localtime_r(&model.modified, &day))
            strftime(note, sizeof note, "%Y-%m-%d", &day);
        mask_controls(model.name);
        printf("%-*s  %9s  %s\n", width, catalog_shortest_name(model.name), format_size(model.bytes).text,
               note);
    }
}

static wyrm_status list_run(void *untyped, operands rest, wyrm_error *err) {
    (void)rest;
    const list_args *args = untyped;
    if (args->available)
        return list_available(args->json, err);
    store s;
    wyrm_status status = store_open(&s, err);
    if (status == WYRM_OK && args->json)
        status = list_as_json(&s, err);
    else if (status == WYRM_OK)
        list_as_text(&s);
    store_close(&s);
    return status;
}

const command list_command = {
    .name = "list",
    .summary = "list the downloaded models",
    .description =
        "Lists the models that 'wyrm pull' has downloaded, with their sizes and dates. Any of these "
        "names will do in place of a model's path.",
    .groups = list_groups,
    .args_size = sizeof(list_args),
    .run = list_run,
};
