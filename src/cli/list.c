#include "base/json_values.h"
#include "base/util.h"
#include "cli/command.h"
#include "cli/estimates.h"
#include "cli/terminal.h"
#include "hub/store.h"
#include "server/catalog.h"

typedef struct list_args {
    bool available, json;
} list_args;

static const option list_options[] = {
    OPTION("--available", NULL, ON, list_args, available,
           "list the recommended models instead: the size of each download, whether it fits, and its likely "
           "speed"),
    OPTION("--json", NULL, ON, list_args, json, "print a JSON array"),
    {0},
};
static const option_group list_group = {.title = "Listing", .options = list_options};
static const group_use list_groups[] = {{&list_group, 0}, {0}};

static int longest_note(void) {
    int longest = 0;
    for (size_t i = 0; catalog_at(i); i++)
        longest = MAX(longest, (int)strlen(catalog_at(i)->note));
    return longest;
}

/* In a pipe, each line begins with a name, for scripts and completion. */
static wyrm_status available_as_text(wyrm_error *err) {
    static const char *const fits[] = {
        [WYRM_FIT_PACKED] = "fits", [WYRM_FIT_MAPPED] = "tight", [WYRM_FIT_TOO_LARGE] = "too large"};
    const bool narrow = terminal_is_narrower(stdout, 46 + longest_note());
    bool any_tight = false, any_speed = false;
    const catalog_model *model;
    for (size_t i = 0; (model = catalog_at(i)); i++) {
        const wyrm_estimate e = catalog_estimate(model, 0);
        char verdict[48];
        if (e.generation > 0)
            snprintf(verdict, sizeof verdict, "%s, ~%s t/s", fits[e.fit], format_speed(e.generation).text);
        else
            snprintf(verdict, sizeof verdict, "%s", fits[e.fit]);
        print_wrapped(2, "%-18s %.1f GiB%c %-15s%s  %s\n", model->short_name, model->download_mib / 1024.0,
                      catalog_adds_projector(model) ? '+' : ' ', verdict, narrow ? "\n" : "", model->note);
        any_tight |= e.fit == WYRM_FIT_MAPPED;
        any_speed |= e.generation > 0;
    }
    TRY(output_flush(err));
    terminal_note("+ means up to 1 GiB more for images, unless you pull with --no-mmproj");
    if (any_tight)
        terminal_note(
            "a tight model is read from its file, which is slower, unless you close other programs");
    terminal_note(any_speed
                      ? "speeds are estimates of generation, scaled from the models that were timed here"
                      : "no speeds are stored yet; for estimates, pull any model and run 'wyrm tune'");
    return WYRM_OK;
}

static bool find_projector(const store *s, const stored_model *model, char *path) {
    char file[PATH_BYTES];
    return *model->file && path_format(file, NULL, "%s/%s", s->folder, model->file) == WYRM_OK &&
           companion_find(file, COMPANION_PROJECTOR, path);
}

static wyrm_status list_as_json(const store *s, wyrm_error *err) {
    json_t *rows = json_array();
    for (size_t i = 0; i < s->n_models; i++) {
        const stored_model *model = &s->models[i];
        char path[PATH_BYTES + MODEL_NAME_BYTES], projector[PATH_BYTES];
        snprintf(path, sizeof path, "%s/%s", s->folder, model->file);
        json_push(&rows,
                  json_pack("{so so sI sb so}", "name", json_of_path(catalog_shortest_name(model->name)),
                            "path", *model->file ? json_of_path(path) : json_null(), "bytes",
                            (json_int_t)model->bytes, "complete", *model->file != '\0', "projector",
                            find_projector(s, model, projector) ? json_of_path(projector) : json_null()));
    }
    return json_print(rows, err);
}

static void list_as_text(const store *s) {
    if (!s->n_models)
        terminal_note("no models yet; choose one from 'wyrm list --available' and run 'wyrm pull NAME'");
    const int details = (int)strlen("  99.99 GiB  unfinished");
    int width = 0;
    bool any_images = false;
    for (size_t i = 0; i < s->n_models; i++) {
        width = MAX(width, text_cells(str_of(catalog_shortest_name(s->models[i].name))));
        any_images |= find_projector(s, &s->models[i], (char[PATH_BYTES]){0});
    }
    const bool narrow =
        terminal_is_narrower(stdout, width + details + (any_images ? (int)strlen("  images") : 0));
    for (size_t i = 0; i < s->n_models; i++) {
        stored_model model = s->models[i];
        char note[32] = "unfinished";
        struct tm day;
        if (*model.file && localtime_r(&model.modified, &day))
            strftime(note, sizeof note, "%Y-%m-%d", &day);
        mask_controls(model.name);
        const char *name = catalog_shortest_name(model.name);
        printf("%s%*s  %9s  %s%s\n", name, narrow ? 0 : width - text_cells(str_of(name)), narrow ? "\n" : "",
               format_size(model.bytes).text, note,
               find_projector(s, &model, (char[PATH_BYTES]){0}) ? "  images" : "");
    }
}

static wyrm_status list_run(void *untyped, operands rest, wyrm_error *err) {
    (void)rest;
    const list_args *args = untyped;
    if (args->available && args->json)
        return json_print(catalog_as_json(0), err);
    if (args->available)
        return available_as_text(err);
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
