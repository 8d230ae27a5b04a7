/* `wyrm cache`: lists, warms and clears the prompts on disk. */
#include "cli/cache.h"

#include "base/file.h"
#include "base/json_values.h"
#include "cli/command.h"
#include "cli/devices.h"
#include "cli/terminal.h"

#include <stdlib.h>
#include <time.h>

static const option own_options[] = {
    OPTION("-f --file", "FILE", FILE, cache_args, file,
           "to warm: the JSON body of an OpenAI chat request, or else a raw prompt; - is stdin"),
    OPTION("-p --prompt", "TEXT", TEXT, cache_args, text, "the same, given here"),
    OPTION("--json", NULL, ON, cache_args, json, "print the result as JSON"),
    {0},
};
static const option_group own_group = {.title = "Prompt and output", .options = own_options};
static const group_use cache_groups[] = {
    {&model_group, offsetof(cache_args, model)},   {&own_group, 0},
    {&cache_group, offsetof(cache_args, cache)},   {&template_group, offsetof(cache_args, template)},
    {&engine_group, offsetof(cache_args, engine)}, {0},
};

typedef struct listing {
    const char *only; /* a model's whole path, or NULL */
    bool as_json;
    json_t *rows;
    int count;
} listing;

static void list_prompt(void *user, const wyrm_stored_prompt *prompt) {
    listing *list = user;
    if (list->only && strcmp(list->only, prompt->model) != 0)
        return;
    list->count++;
    if (list->as_json) {
        json_push(&list->rows, json_pack("{so so so si sI}", "model", json_of_path(prompt->model), "type_k",
                                         json_text(str_of(prompt->key_type)), "type_v",
                                         json_text(str_of(prompt->value_type)), "tokens", prompt->tokens,
                                         "used", (json_int_t)prompt->used));
        return;
    }
    char when[32] = "";
    struct tm parts;
    if (localtime_r(&(time_t){(time_t)prompt->used}, &parts))
        strftime(when, sizeof when, "%Y-%m-%d %H:%M", &parts);
    const char *slash = strrchr(prompt->model, '/');
    print_masked("%s  %6d tokens  %s/%s  %s\n", when, prompt->tokens, prompt->key_type, prompt->value_type,
                 slash ? slash + 1 : prompt->model);
}

static wyrm_status list_prompts(const cache_args *args, const char *path, wyrm_error *err) {
    char whole[PATH_BYTES];
    if (path && !realpath(path, whole))
        return file_fail(err, "find", path);
    listing list = {path ? whole : NULL, args->json, args->json ? json_array() : NULL, 0};
    uint64_t bytes;
    const wyrm_status status = wyrm_cache_list(list_prompt, &list, &bytes, err);
    if (status != WYRM_OK) {
        json_decref(list.rows);
        return status;
    }
    if (args->json)
        return json_print(json_pack("{so sI}", "prompts", list.rows, "bytes", (json_int_t)bytes), stdout,
                          err);
    TRY(output_flush(err));
    terminal_note("%d stored prompt%s; the cache takes %s", list.count, list.count == 1 ? "" : "s",
                  format_size(bytes).text);
    return WYRM_OK;
}

static wyrm_status clear_prompts(const cache_args *args, const char *path, wyrm_error *err) {
    uint64_t bytes;
    TRY(wyrm_cache_clear(path, &bytes, err));
    if (args->json)
        return json_print(json_pack("{sI}", "bytes", (json_int_t)bytes), stdout, err);
    terminal_note("removed %s of stored prompts", format_size(bytes).text);
    return WYRM_OK;
}

static wyrm_status cache_run(void *parsed, operands rest, wyrm_error *err) {
    cache_args *args = parsed;
    if (args->engine.list_devices) {
        wyrm_prepare_device(NULL);
        devices_print();
        return WYRM_OK;
    }
    enum { LIST, WARM, CLEAR };
    int action = LIST, next = 1;
    if (rest.count && parse_choice(rest.items[0], "list|warm|clear", &action, NULL) != WYRM_OK)
        return FAIL(err, WYRM_ERR_ARGUMENT, "unknown action '%.100s'; use list, warm or clear",
                    rest.items[0]);
    if (next < rest.count && !args->model.name)
        args->model.name = rest.items[next++];
    if (next < rest.count && action == WARM && !args->file)
        args->file = rest.items[next++];
    if (next < rest.count)
        return FAIL(err, WYRM_ERR_ARGUMENT, "unexpected argument '%.100s'; see 'wyrm cache --help'",
                    rest.items[next]);
    if (action == WARM)
        return cache_warm(args, err);
    if (args->file || args->text)
        return FAIL(err, WYRM_ERR_ARGUMENT, "only 'wyrm cache warm' takes a prompt; leave out -f and -p");
    char path[PATH_BYTES];
    const char *name = args->model.name;
    const wyrm_status status = name ? model_args_path(&args->model, path, err) : WYRM_OK;
    /* A model that has been deleted is still known to its prompts by its path. */
    if (status != WYRM_OK)
        return action == CLEAR && *name && clear_prompts(args, name, NULL) == WYRM_OK ? WYRM_OK : status;
    return (action == LIST ? list_prompts : clear_prompts)(args, name ? path : NULL, err);
}

const command cache_command = {
    .name = "cache",
    .summary = "list, warm and clear stored prompts",
    .usage = "list [MODEL] | warm MODEL FILE | clear [MODEL]",
    .description =
        "'wyrm serve', 'run' and 'chat' keep the prompts that they have read on disk, so as not to read "
        "them again. This lists them, removes them, or reads one ahead of time. Warm with the -ctk, "
        "-ctv and template flags that the server will have.\n\n"
        "  wyrm cache warm MODEL request.json",
    .groups = cache_groups,
    .args_size = sizeof(cache_args),
    .max_operands = 3,
    .run = cache_run,
};
