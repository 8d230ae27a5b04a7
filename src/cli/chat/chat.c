/* `wyrm chat`: messages, replies and the commands that begin with a slash. */
#include "base/file.h"
#include "base/util.h"
#include "cli/chat/conversation.h"
#include "cli/chat/documents.h"
#include "cli/chat/editor.h"
#include "cli/chat/reply_view.h"
#include "cli/chat/run.h"
#include "cli/signals.h"
#include "cli/suggest.h"
#include "cli/terminal.h"
#include "hub/store.h"

#include <locale.h>
#include <signal.h>
#include <stdlib.h>

/* A reply is sure of this much of the context, or of a quarter of a small one. */
enum { REPLY_ROOM = 1024 };

typedef struct chat {
    session *session;
    const run_args *args;
    conversation talk;
    documents documents;
    editor *editor;
    bool colour, done;
} chat;

/* A remark of wyrm's own: wrapped among the replies on a terminal, else on standard error. */
static void PRINTF_LIKE(2) remark(const chat *c, const char *format, ...) {
    char line[1200];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    if (!c->editor || !editor_is_interactive(c->editor)) {
        terminal_note("%s", line);
        return;
    }
    reply_view view = {0};
    fputs(c->colour ? "\033[33m" : "", stdout);
    reply_view_write(&view, false, str_of(line));
    reply_view_finish(&view);
    fputs(c->colour ? "\033[0m" : "", stdout);
    fflush(stdout);
}

static wyrm_status show_text(void *view, bool reasoning, str text, wyrm_error *err) {
    reply_view_write(view, reasoning, text);
    return output_flush(err);
}

static wyrm_status generate_reply(chat *c, const wyrm_prompt *prompt, wyrm_error *err) {
    wyrm_request request = c->session->request;
    request.prompt = prompt;
    c->session->chat_request = c->talk.request;
    /* The prompt's own grammar for the schema leaves room for reasoning. */
    if (json_is_object(c->talk.schema) && json_is_true(json_object_get(c->talk.variables, "enable_thinking")))
        request.schema = NULL;
    reply_view view = {.colour = c->colour};
    const wyrm_status status = session_reply(c->session, request, show_text, &view, err);
    reply_view_finish(&view);
    return status == WYRM_OK ? output_flush(err) : status;
}

static int reply_room(const session *s) {
    return MIN(s->context / 4, s->request.max_tokens < 0 ? REPLY_ROOM : s->request.max_tokens);
}

static wyrm_status name_sources(const chat *c, wyrm_error *err) {
    strbuf lines = {0};
    documents_write_sources(&c->documents, &c->talk, &lines);
    const bool failed = lines.failed;
    for (char *rest = lines.data, *line; !failed && (line = strsep(&rest, "\n")) && rest;)
        remark(c, "%s", line);
    strbuf_free(&lines);
    return failed ? FAIL_MEMORY(err) : WYRM_OK;
}

/* Replies to the last message. */
static wyrm_status answer(chat *c, wyrm_error *err) {
    const session *s = c->session;
    const size_t forgotten = c->talk.forgotten;
    wyrm_prompt *prompt;
    wyrm_status status = conversation_prompt(&c->talk, s->template, s->context, reply_room(s), &prompt, err);
    if (c->talk.forgotten > forgotten)
        remark(c, "The context is full, so the oldest turns were dropped%s.",
               conversation_role_is(&c->talk, 0, "system") ? "; the system prompt stays" : "");
    if (status == WYRM_OK)
        status = generate_reply(c, prompt, err);
    wyrm_prompt_free(prompt);
    TRY(status);
    TRY(session_report(s, err));
    TRY(name_sources(c, err));
    if (s->finish == WYRM_FINISH_CONTEXT)
        remark(c, "The reply filled the context of %d tokens; -c raises it.", s->context);
    if (c->args->single_turn && !s->args->json && !interrupt_pending())
        session_note_speed(s);
    return conversation_add(&c->talk, "assistant", strbuf_view(&s->content), strbuf_view(&s->reasoning), err);
}

static wyrm_status say(chat *c, str message, wyrm_error *err) {
    const size_t before = json_array_size(c->talk.messages);
    TRY(documents_add_message(&c->documents, c->session, &c->talk, reply_room(c->session), message, err));
    const wyrm_status status = answer(c, err);
    if (status != WYRM_OK)
        conversation_truncate(&c->talk, before);
    c->done = c->args->single_turn;
    return status;
}

static wyrm_status clear_command(chat *c, const char *argument, wyrm_error *err) {
    (void)argument, (void)err;
    conversation_clear(&c->talk);
    documents_detach_all(&c->documents);
    remark(c, "The conversation is cleared.");
    return WYRM_OK;
}

static wyrm_status retry_command(chat *c, const char *argument, wyrm_error *err) {
    (void)argument;
    size_t count = json_array_size(c->talk.messages);
    while (count && !conversation_role_is(&c->talk, count - 1, "user"))
        count--;
    if (!count)
        return FAIL(err, WYRM_ERR_FORMAT, "there is nothing to retry; send a message first");
    const conversation before = {.messages = conversation_copy(&c->talk), .forgotten = c->talk.forgotten};
    if (!before.messages)
        return FAIL_MEMORY(err);
    conversation_truncate(&c->talk, count);
    const wyrm_status status = answer(c, err);
    if (status == WYRM_OK && c->session->content.len) {
        json_decref(before.messages);
        return WYRM_OK;
    }
    json_decref(c->talk.messages);
    c->talk.messages = before.messages;
    c->talk.forgotten = before.forgotten;
    if (status == WYRM_OK && count < json_array_size(before.messages))
        remark(c, "No new reply came, so the old one stays.");
    return status;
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
        remark(c, "The chat that was saved before is now %s", aside);
    remark(c, "Saved %zu messages to %s", json_array_size(c->talk.messages), path);
    return WYRM_OK;
}

static wyrm_status load_command(chat *c, const char *argument, wyrm_error *err) {
    char path[PATH_BYTES];
    TRY(chat_path(argument, path, err));
    TRY(conversation_load(&c->talk, path, err));
    remark(c, "Loaded %zu messages from %s", json_array_size(c->talk.messages), path);
    return WYRM_OK;
}

static wyrm_status image_command(chat *c, const char *argument, wyrm_error *err) {
    char path[PATH_BYTES];
    if (!*argument)
        return FAIL(err, WYRM_ERR_FORMAT, "/image needs a file, as in /image ~/storage/dcim/photo.jpg");
    TRY(chat_path(argument, path, err));
    TRY(conversation_attach(&c->talk, c->session->template, path, err));
    remark(c, "The image goes with your next message.");
    return WYRM_OK;
}

static wyrm_status read_command(chat *c, const char *argument, wyrm_error *err) {
    char path[PATH_BYTES];
    const char *name;
    if (!*argument)
        return FAIL(err, WYRM_ERR_FORMAT, "/read needs a file, as in /read ~/storage/downloads/lease.pdf");
    TRY(chat_path(argument, path, err));
    TRY(documents_attach(&c->documents, path, &name, err));
    remark(c, "%s goes with your next message.", name);
    return WYRM_OK;
}

static wyrm_status stats_command(chat *c, const char *argument, wyrm_error *err) {
    (void)argument, (void)err;
    const session *s = c->session;
    const wyrm_engine_info *info = &s->info;
    remark(c, "context: %d of %d tokens", session_tokens_held(s), s->context);
    remark(c, "memory: %.0f MiB",
           (double)(info->weight_bytes + info->state_bytes + info->scratch_bytes) / MIB);
    remark(c, "device: %s", info->device_name);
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
    const char *name, *help;
    wyrm_status (*run)(chat *c, const char *argument, wyrm_error *err);
    bool takes_file;
} slash_commands[] = {
    {"/clear", "        start again", clear_command, false},
    {"/retry", "        replace the last reply", retry_command, false},
    {"/image", " FILE   show the model a photo", image_command, true},
    {"/read", " FILE    attach a text or a PDF", read_command, true},
    {"/save", " [FILE]  save the conversation", save_command, true},
    {"/load", " [FILE]  go on from a saved one", load_command, true},
    {"/stats", "        speed, context and memory", stats_command, false},
    {"/exit", "         leave (or Ctrl-D)", exit_command, false},
    {"/quit", NULL, exit_command, false},
    {"/help", NULL, help_command, false},
};

static wyrm_status help_command(chat *c, const char *argument, wyrm_error *err) {
    (void)argument, (void)err;
    for (size_t i = 0; i < COUNT_OF(slash_commands); i++)
        if (slash_commands[i].help)
            remark(c, "%s%s", slash_commands[i].name, slash_commands[i].help);
    remark(c, "Ctrl-C stops a reply. A line that ends in \\ goes on.");
    return WYRM_OK;
}

/* A slash and letters make a command, so a message may still begin with a path or a comment. */
static wyrm_status take_message(chat *c, strbuf *message, wyrm_error *err) {
    if (message->failed)
        return FAIL_MEMORY(err);
    while (message->len && strchr(" \t\n", message->data[message->len - 1]))
        strbuf_truncate(message, message->len - 1);
    if (!message->len)
        return WYRM_OK;
    const char *text = message->data;
    suggestion s = {.typed = {text, 1 + strspn(text + 1, "abcdefghijklmnopqrstuvwxyz")}};
    const char *rest = text + s.typed.len;
    if (text[0] != '/' || (*rest && *rest != ' '))
        return say(c, strbuf_view(message), err);
    for (size_t i = 0; i < COUNT_OF(slash_commands); i++) {
        const bool found = str_is(s.typed, slash_commands[i].name);
        if (found && *rest && !slash_commands[i].takes_file)
            return FAIL(err, WYRM_ERR_FORMAT, "%.*s takes nothing after it; give it a line of its own",
                        STR_ARG(s.typed));
        if (found)
            return slash_commands[i].run(c, rest + strspn(rest, " "), err);
        suggestion_offer(&s, str_of(slash_commands[i].name));
    }
    return FAIL(err, WYRM_ERR_FORMAT, "unknown command %.*s; try %s", STR_ARG(s.typed),
                suggestion_is_likely(&s) ? s.best.ptr : "/help");
}

/* Someone at a terminal can carry on after a mistake or Ctrl-C; a script cannot. */
static wyrm_status settle(chat *c, wyrm_status status, wyrm_error *err) {
    const bool forgiving = editor_is_interactive(c->editor) && !c->args->single_turn;
    const int signal_number = interrupt_pending();
    if (signal_number && (!forgiving || signal_number != SIGINT))
        return FAIL(err, WYRM_ERR_CANCELLED, "interrupted");
    interrupt_clear();
    if (!forgiving || !c->session->started || ferror(stdout))
        return status;
    if (status != WYRM_OK)
        remark(c, "%s", err->message);
    if (!c->done)
        putchar('\n');
    return WYRM_OK;
}

static wyrm_status converse(chat *c, str system, str first, strbuf *message, wyrm_error *err) {
    if (system.len)
        TRY(conversation_add(&c->talk, "system", system, str_of(""), err));
    for (size_t i = 0; i < c->args->images.count; i++)
        TRY(conversation_attach(&c->talk, c->session->template, c->args->images.items[i], err));
    if (!first.ptr || !c->args->single_turn)
        TRY(session_start(c->session, 0, err));
    if (editor_is_interactive(c->editor) && !c->args->single_turn) {
        const wyrm_model_info *model = wyrm_model_describe(c->session->model);
        remark(c, "%s on %s. /help lists the commands.\n\n", store_name_of(model->path).text,
               c->session->info.options.device);
    }
    interrupt_defer();
    if (!first.len && !c->args->single_turn)
        TRY(documents_update(&c->documents, err));
    if (first.len)
        TRY(settle(c, say(c, first, err), err));
    else if (first.ptr && c->args->single_turn)
        return FAIL(err, WYRM_ERR_FORMAT, "the message is empty; give some text with -p or -f");
    for (editor_event event; !c->done && (event = editor_read(c->editor, message, err)) != EDITOR_END;) {
        if (event == EDITOR_FAILED)
            return err->status;
        if (event == EDITOR_INTERRUPT && editor_is_interactive(c->editor))
            remark(c, "Ctrl-D or /exit leaves.");
        TRY(settle(c, event == EDITOR_MESSAGE ? take_message(c, message, err) : WYRM_OK, err));
    }
    return WYRM_OK;
}

wyrm_status chat_loop(session *s, const run_args *args, str system, str first, wyrm_error *err) {
    /* For line editing and the widths of characters. Models write UTF-8 whatever the locale says. */
    if (!setlocale(LC_CTYPE, "") || MB_CUR_MAX == 1)
        setlocale(LC_CTYPE, "C.UTF-8");
    const char *words[COUNT_OF(slash_commands) + 1] = {0};
    for (size_t i = 0; i < COUNT_OF(slash_commands); i++)
        words[i] = slash_commands[i].name;
    chat c = {
        .session = s,
        .args = args,
        .talk = {.messages = json_array(), .variables = template_args_variables(&args->template)},
        .colour = args->colour == WYRM_AUTO ? terminal_has_colour(stdout) : args->colour == WYRM_ON,
    };
    strbuf message = {0};
    wyrm_status status = documents_open(&c.documents, &args->search, &args->session.engine, err);
    if (status == WYRM_OK && args->session.schema)
        status = json_decode(str_of(args->session.schema), 0, &c.talk.schema, NULL, err);
    if (status == WYRM_OK)
        status = editor_open(c.colour, args->session.cache.disk_mib != 0, words, &c.editor, err);
    if (status == WYRM_OK)
        status = converse(&c, system, first, &message, err);
    strbuf_free(&message);
    json_decref(c.talk.schema);
    editor_close(c.editor);
    documents_close(&c.documents);
    json_decref(c.talk.messages);
    json_decref(c.talk.variables);
    json_decref(c.talk.stored);
    json_decref(c.talk.attached);
    json_decref(c.talk.request);
    return status;
}

static wyrm_status chat_run(void *args, operands rest, wyrm_error *err) {
    run_args *run = args;
    run->line_by_line = true;
    if (run->converse == WYRM_AUTO)
        run->converse = WYRM_ON;
    return run_or_chat(run, rest, err);
}

const command chat_command = {
    .name = "chat",
    .summary = "converse with a model",
    .usage = "MODEL [MESSAGE]",
    .description = "Converses, with line editing and history. Ctrl-C stops a reply, Ctrl-D leaves, and /help "
                   "lists the commands: /clear, /retry, /image, /read, /save, /load and /stats. Without a "
                   "terminal, each "
                   "line of standard input is a message.",
    .groups = run_groups,
    .args_size = sizeof(run_args),
    .model_first = true,
    .max_operands = 1,
    .run = chat_run,
};
