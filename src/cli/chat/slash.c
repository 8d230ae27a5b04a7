/* A chat's commands, which begin with a slash. */
#include "base/util.h"
#include "cli/chat/chat.h"
#include "cli/suggest.h"
#include "hub/catalog.h"
#include "hub/store.h"

#include <stdlib.h>

/* So that the chat that is left stays among the recent ones. */
static void begin_another_file(chat *c) {
    if (c->recent)
        recent_close(c->recent);
}

/* How many messages there are up to the user's last, or 0. */
static size_t through_last_question(const conversation *talk) {
    size_t count = json_array_size(talk->messages);
    while (count && !conversation_role_is(talk, count - 1, "user"))
        count--;
    return count;
}

static wyrm_status clear_command(chat *c, const char *argument, wyrm_error *err) {
    (void)argument, (void)err;
    conversation_clear(&c->talk);
    documents_detach_all(&c->documents);
    begin_another_file(c);
    chat_remark(c, "The conversation is cleared.");
    return WYRM_OK;
}

static wyrm_status retry_command(chat *c, const char *argument, wyrm_error *err) {
    (void)argument;
    const size_t count = through_last_question(&c->talk);
    if (!count)
        return FAIL(err, WYRM_ERR_FORMAT, "there is nothing to retry; send a message first");
    const conversation before = {.messages = conversation_copy(&c->talk), .forgotten = c->talk.forgotten};
    if (!before.messages)
        return FAIL_MEMORY(err);
    conversation_truncate(&c->talk, count);
    const wyrm_status status = chat_answer(c, err);
    if (status == WYRM_OK && c->session->content.len) {
        json_decref(before.messages);
        return WYRM_OK;
    }
    json_decref(c->talk.messages);
    c->talk.messages = before.messages;
    c->talk.forgotten = before.forgotten;
    if (status == WYRM_OK && count < json_array_size(before.messages))
        chat_remark(c, "No new reply came, so the old one stays.");
    return status;
}

static wyrm_status undo_command(chat *c, const char *argument, wyrm_error *err) {
    (void)argument;
    const size_t count = through_last_question(&c->talk);
    if (!count)
        return FAIL(err, WYRM_ERR_FORMAT, "there is nothing to undo; send a message first");
    conversation_truncate(&c->talk, count - 1);
    if (c->talk.forgotten == count - 1) /* all the rest made way for it */
        c->talk.forgotten = 0;
    chat_remark(c, "Your last message and its reply are removed.");
    return WYRM_OK;
}

static wyrm_status system_command(chat *c, const char *argument, wyrm_error *err) {
    const bool off = strcmp(argument, "off") == 0;
    if (*argument) {
        TRY(conversation_set_system(&c->talk, str_of(off ? "" : argument), err));
        chat_remark(c, off ? "The system prompt is removed." : "The system prompt is set.");
    } else if (conversation_role_is(&c->talk, 0, "system")) {
        chat_remark(c, "%s", conversation_text(&c->talk, 0).ptr);
    } else {
        chat_remark(c, "There is no system prompt; /system TEXT sets one.");
    }
    return WYRM_OK;
}

static wyrm_status think_command(chat *c, const char *argument, wyrm_error *err) {
    wyrm_switch wish = WYRM_ON;
    if (*argument && parse_switch(argument, &wish, NULL) != WYRM_OK)
        return FAIL(err, WYRM_ERR_FORMAT, "/think takes on, off or auto");
    if (wish == WYRM_ON && !wyrm_chat_describe(c->session->template)->reasons)
        return FAIL(err, WYRM_ERR_UNSUPPORTED, "this model does not reason; /model changes to another");
    if (wish == WYRM_AUTO)
        json_object_del(c->talk.variables, "enable_thinking");
    else if (json_object_set_new(c->talk.variables, "enable_thinking", json_boolean(wish == WYRM_ON)) != 0)
        return FAIL_MEMORY(err);
    chat_remark(c, "Reasoning is %s.",
                wish == WYRM_ON    ? "on; /think off ends it"
                : wish == WYRM_OFF ? "off"
                                   : "as the model's template has it");
    return WYRM_OK;
}

/* The name is the rest of the line. Quotes are not needed, but people type them, and so does a dropped file.
 */
static wyrm_status chat_path(const char *argument, char *path, wyrm_error *err) {
    const char *home = getenv("HOME");
    int len = (int)strnlen(argument, PATH_BYTES);
    if (len > 2 && strchr("'\"", *argument) && argument[len - 1] == *argument) {
        argument++;
        len -= 2;
    }
    if (strncmp(argument, "~/", 2) == 0 && home)
        return path_format(path, err, "%s%.*s", home, len - 1, argument + 1);
    if (len)
        return path_format(path, err, "%.*s", len, argument);
    char folder[PATH_BYTES];
    TRY(home_folder(HOME_DATA, "chats", folder, err));
    TRY(folder_create(folder, err));
    return path_format(path, err, "%s/last.json", folder);
}

static wyrm_status save_command(chat *c, const char *argument, wyrm_error *err) {
    char path[PATH_BYTES], aside[PATH_BYTES] = "";
    TRY(chat_path(argument, path, err));
    TRY(conversation_save(&c->talk, path, *argument ? NULL : aside, err));
    if (*aside)
        chat_remark(c, "The chat that was saved before is now %s", aside);
    chat_remark(c, "Saved %zu messages to %s", json_array_size(c->talk.messages), path);
    return WYRM_OK;
}

static wyrm_status load_command(chat *c, const char *argument, wyrm_error *err) {
    char path[PATH_BYTES];
    TRY(chat_path(argument, path, err));
    TRY(conversation_load(&c->talk, path, err));
    begin_another_file(c);
    chat_remark(c, "Loaded %zu messages from %s", json_array_size(c->talk.messages), path);
    return WYRM_OK;
}

static wyrm_status image_command(chat *c, const char *argument, wyrm_error *err) {
    char path[PATH_BYTES];
    if (!*argument)
        return FAIL(err, WYRM_ERR_FORMAT, "/image needs a file, as in /image ~/storage/dcim/photo.jpg");
    TRY(chat_path(argument, path, err));
    TRY(conversation_attach(&c->talk, c->session->template, path, err));
    chat_remark(c, "The image goes with your next message.");
    return WYRM_OK;
}

static wyrm_status read_command(chat *c, const char *argument, wyrm_error *err) {
    char path[PATH_BYTES];
    const char *name;
    if (!*argument)
        return FAIL(err, WYRM_ERR_FORMAT, "/read needs a file, as in /read ~/storage/downloads/lease.pdf");
    TRY(chat_path(argument, path, err));
    TRY(documents_attach(&c->documents, path, &name, err));
    chat_remark(c, "%s goes with your next message.", name);
    return WYRM_OK;
}

static void remark_on_model(const chat *c) {
    chat_remark(c, "%s on %s.", store_name_of(wyrm_model_describe(c->session->model)->path).text,
                c->session->info.options.device);
}

static wyrm_status list_models(const chat *c, wyrm_error *err) {
    store s;
    const wyrm_status status = store_open(&s, err);
    remark_on_model(c);
    chat_remark(c, "/model takes a GGUF file%s", s.n_models ? ", or one of these:" : ".");
    for (size_t i = 0; i < s.n_models; i++)
        if (*s.models[i].file)
            chat_remark(c, "  %s", catalog_shortest_name(s.models[i].name));
    store_close(&s);
    return status;
}

/* Flags that name a model's own files or tokens stay with the model that they were given for. */
static wyrm_status open_model(const chat *c, const char *path, session_args *args, session *s,
                              wyrm_error *err) {
    template_args template = c->args->template;
    *args = c->args->session;
    args->model.name = path;
    if (strcmp(path, c->first_model) != 0) {
        args->image.projector = args->draft.model = template.file = NULL;
        args->biases.count = 0;
    }
    TRY(session_open(s, args, err));
    return template_args_open(&template, s->model, &s->template, err);
}

static wyrm_status change_model(chat *c, const char *path, wyrm_error *err) {
    session_close(c->session);
    snprintf(c->other_model, sizeof c->other_model, "%s", path);
    c->talk.forgotten = 0;
    TRY(open_model(c, c->other_model, &c->other_args, c->session, err));
    return session_start(c->session, 0, err);
}

/* Two models may not fit at once, so all that can be checked is, before the old one is unloaded. */
static wyrm_status model_command(chat *c, const char *argument, wyrm_error *err) {
    if (!*argument)
        return list_models(c, err);
    char name[PATH_BYTES], found[PATH_BYTES], path[PATH_BYTES], old[PATH_BYTES];
    TRY(chat_path(argument, name, err));
    TRY(store_resolve(name, found, err));
    if (!realpath(found, path))
        return file_fail(err, "open", found);
    session trial;
    wyrm_status status = open_model(c, path, &(session_args){0}, &trial, err);
    session_close(&trial);
    TRY(status);
    snprintf(old, sizeof old, "%s", chat_model_path(c));
    status = change_model(c, path, err);
    if (status == WYRM_OK || change_model(c, old, &(wyrm_error){0}) == WYRM_OK)
        remark_on_model(c);
    return status;
}

static wyrm_status stats_command(chat *c, const char *argument, wyrm_error *err) {
    (void)argument, (void)err;
    const session *s = c->session;
    const wyrm_engine_info *info = &s->info;
    chat_remark(c, "context: %d of %d tokens", session_tokens_held(s), s->context);
    chat_remark(c, "memory: %.0f MiB",
                (double)(info->weight_bytes + info->state_bytes + info->scratch_bytes) / MIB);
    chat_remark(c, "device: %s", info->device_name);
    fflush(stdout);
    session_note_speed(s);
    return WYRM_OK;
}

static wyrm_status exit_command(chat *c, const char *argument, wyrm_error *err) {
    (void)argument, (void)err;
    c->done = true;
    return WYRM_OK;
}

static wyrm_status help_command(chat *c, const char *argument, wyrm_error *err);

static const struct {
    const char *name, *argument, *help; /* `argument` is empty if it takes none */
    wyrm_status (*run)(chat *c, const char *argument, wyrm_error *err);
} slash_commands[] = {
    {"/clear", "", "start again", clear_command},
    {"/retry", "", "replace the last reply", retry_command},
    {"/undo", "", "take back the last message", undo_command},
    {"/system", "[TEXT]", "the system prompt; or off", system_command},
    {"/think", "[off]", "reason before answering", think_command},
    {"/model", "[NAME]", "change or list models", model_command},
    {"/image", "FILE", "show the model a photo", image_command},
    {"/read", "FILE", "attach a text or a PDF", read_command},
    {"/save", "[FILE]", "save the conversation", save_command},
    {"/load", "[FILE]", "go on from a saved one", load_command},
    {"/stats", "", "speed, context and memory", stats_command},
    {"/exit", "", "leave (or Ctrl-D)", exit_command},
    {"/quit", "", NULL, exit_command},
    {"/help", "", NULL, help_command},
};

static wyrm_status help_command(chat *c, const char *argument, wyrm_error *err) {
    (void)argument, (void)err;
    for (size_t i = 0; i < COUNT_OF(slash_commands); i++)
        if (slash_commands[i].help)
            chat_remark(c, "%-7s %-6s  %s", slash_commands[i].name, slash_commands[i].argument,
                        slash_commands[i].help);
    chat_remark(c, "Ctrl-C stops a reply. A line that ends in \\ goes on.");
    return WYRM_OK;
}

const char *const *slash_names(void) {
    static const char *names[COUNT_OF(slash_commands) + 1];
    for (size_t i = 0; i < COUNT_OF(slash_commands); i++)
        names[i] = slash_commands[i].name;
    return names;
}

static str first_word(const char *line) {
    return (str){line, 1 + strspn(line + 1, "abcdefghijklmnopqrstuvwxyz")};
}

bool slash_is_command(const char *line) {
    if (*line != '/')
        return false;
    const str word = first_word(line);
    return !line[word.len] || line[word.len] == ' ' || (line[word.len] == '\n' && str_is(word, "/system"));
}

wyrm_status slash_run(chat *c, const char *line, wyrm_error *err) {
    suggestion s = {.typed = first_word(line)};
    const char *rest = line + s.typed.len;
    for (size_t i = 0; i < COUNT_OF(slash_commands); i++) {
        const bool found = str_is(s.typed, slash_commands[i].name);
        if (found && *rest && !*slash_commands[i].argument)
            return FAIL(err, WYRM_ERR_FORMAT, "%.*s takes nothing after it; give it a line of its own",
                        STR_ARG(s.typed));
        if (found)
            return slash_commands[i].run(c, rest + strspn(rest, " \n"), err);
        suggestion_offer(&s, str_of(slash_commands[i].name));
    }
    return FAIL(err, WYRM_ERR_FORMAT, "unknown command %.*s; try %s", STR_ARG(s.typed),
                suggestion_is_likely(&s) ? s.best.ptr : "/help");
}
