/* `wyrm connect`: finds the running server, its model and its key, and prints a client's settings for them.
 */
#include "base/log.h"
#include "cli/command.h"
#include "cli/serve/client_settings.h"
#include "cli/serve/key.h"
#include "cli/serve/running.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct connect_args {
    const char *model, *key;
    int port;
} connect_args;

static const option connect_options[] = {
    OPTION("-m --model", "NAME", MODEL, connect_args, model,
           "which of the server's models (one that is loaded, or else the first)"),
    OPTION("--port", "N", INT, connect_args, port, "which server, if several run (the latest to start)",
           .min = 1, .max = 65535),
    OPTION("--api-key", "KEY", TEXT, connect_args, key,
           "the key for the client, if the server was given keys (LLAMA_API_KEY)"),
    {0},
};
static const option_group connect_group = {"Server", connect_options, NULL};

static wyrm_status find_server(int port, running_server *found, wyrm_error *err) {
    running_server servers[MOST_RUNNING];
    const int count = running_list(servers, MOST_RUNNING);
    for (int i = 0; i < count; i++) {
        const char *colon = strrchr(servers[i].url, ':');
        if (!port || (colon && strtol(colon + 1, NULL, 10) == port)) {
            *found = servers[i];
            return WYRM_OK;
        }
    }
    return FAIL(err, WYRM_ERR_IO, "no server of yours is running%s; start one with 'wyrm serve'",
                port ? " on that port" : "");
}

static bool is_able(const json_t *model, const char *ability) {
    const json_t *list = json_member(model, "capabilities");
    for (size_t i = 0; i < json_array_size(list); i++)
        if (str_is(json_str(json_array_get(list, i)), ability))
            return true;
    return false;
}

static wyrm_status choose_model(const json_t *models, const char *name, connection *c, wyrm_error *err) {
    const json_t *chosen = NULL;
    for (size_t i = 0; i < json_array_size(models); i++) {
        const json_t *model = json_array_get(models, i);
        const bool loaded = str_is(json_member_str(json_member(model, "status"), "value"), "loaded");
        if (is_able(model, "tools") &&
            (name ? str_is(json_member_str(model, "id"), name) : !chosen || loaded))
            chosen = model;
    }
    if (!chosen)
        return name ? FAIL(err, WYRM_ERR_IO,
                           "the server has no chat model '%.100s'; give a name from %s/v1/models", name,
                           c->url)
                    : FAIL(err, WYRM_ERR_IO, "the server has no chat model; get one with 'wyrm pull'");
    c->model = json_member_str(chosen, "id").ptr;
    c->context = (int)json_count(json_member(json_member(chosen, "meta"), "n_ctx"));
    c->sees = is_able(chosen, "vision");
    return WYRM_OK;
}

/* The settings have the key in them. */
static void print_privately(str text) {
    struct stat info;
    if (fstat(STDOUT_FILENO, &info) == 0 && S_ISREG(info.st_mode) &&
        fchmod(STDOUT_FILENO, info.st_mode & 0700) != 0)
        LOG_WARNING("others may be able to read the key in that file; move it to your home folder");
    fwrite(text.ptr, 1, text.len, stdout);
}

static wyrm_status print_settings(const client *to, const connection *c, wyrm_error *err) {
    enum { LEAST_CONTEXT = 8192 };
    strbuf text = {0};
    wyrm_status status = to->write(c, &text, err);
    if (status == WYRM_OK && text.failed)
        status = FAIL_MEMORY(err);
    if (status == WYRM_OK)
        print_privately(strbuf_view(&text));
    strbuf_free(&text);
    TRY(status);
    if (c->context < LEAST_CONTEXT)
        LOG_WARNING("a context of %d leaves %s little room; give the server -c %d or more", c->context,
                    to->name, LEAST_CONTEXT);
    if (isatty(STDOUT_FILENO) && fflush(stdout) == 0)
        fprintf(stderr, "\nTo use these beside your own settings:\n%s\n", to->usage);
    return WYRM_OK;
}

static wyrm_status connect_run(void *parsed, operands rest, wyrm_error *err) {
    const connect_args *args = parsed;
    int index;
    if (parse_choice(rest.items[0], CLIENT_NAMES, &index, NULL) != WYRM_OK)
        return FAIL(err, WYRM_ERR_ARGUMENT, "there are no settings for '%.100s'; choose one of " CLIENT_NAMES,
                    rest.items[0]);
    running_server found;
    TRY(find_server(args->port, &found, err));
    key_ring ring = {0};
    json_t *listing = NULL;
    connection c = {.url = found.url};
    wyrm_status status = key_ring_for_client(args->key, found.has_stored_key, &ring, err);
    if (status == WYRM_OK) { /* asking with the client's key proves it */
        c.key = found.other_key = ring.keys[0].text;
        status = running_ask(&found, "/v1/models", NULL, &listing, err);
    }
    if (status == WYRM_OK)
        status = choose_model(json_member(listing, "data"), args->model, &c, err);
    if (status == WYRM_OK)
        status = print_settings(&clients[index], &c, err);
    json_decref(listing);
    key_ring_free(&ring);
    return status;
}

const command connect_command = {
    .name = "connect",
    .summary = "print a coding client's settings for the server",
    .usage = CLIENT_NAMES,
    .description = "Prints a settings file that points the client at the server that you have running, with "
                   "its key, model and "
                   "context. Hosted models, telemetry and update checks are off, and the client's prompt is "
                   "made short enough for "
                   "a phone. On a terminal it also says where to put the file.",
    .groups = (const group_use[]){{&connect_group, 0}, {0}},
    .args_size = sizeof(connect_args),
    .min_operands = 1,
    .max_operands = 1,
    .run = connect_run,
};
