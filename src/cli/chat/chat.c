/* `wyrm chat`: reads messages, shows replies, and saves the chat as it goes. */
#include "cli/chat/chat.h"

#include "base/log.h"
#include "base/utf8.h"
#include "base/util.h"
#include "cli/chat/reply_view.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "hub/store.h"

#include <locale.h>
#include <signal.h>
#include <stdlib.h>

/* A reply is sure of this much of the context, or of a quarter of a small one. */
enum { REPLY_ROOM = 1024 };

static void show_line(const chat *c, unsigned style, str text) {
    wrap w = {.file = stdout, .width = terminal_columns(stdout), .colour = c->colour};
    wrap_write(&w, style, text);
    wrap_end_line(&w);
    fflush(stdout);
}

void chat_remark(const chat *c, const char *format, ...) {
    char line[2 * PATH_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    if (c->editor && editor_is_interactive(c->editor))
        show_line(c, STYLE_REMARK, str_of(line));
    else
        terminal_note("%s", line);
}

static reply_view view_for(const chat *c) {
    return (reply_view){.colour = c->colour, .verbatim = c->args->no_markdown || c->args->session.schema};
}

static wyrm_status show_text(void *view, bool reasoning, str text, wyrm_error *err) {
    return reply_view_write(view, reasoning, text, err);
}

/* `status` is that of showing the text. */
static wyrm_status finish_view(reply_view *view, wyrm_status status, wyrm_error *err) {
    const wyrm_status finished = reply_view_finish(view, status == WYRM_OK ? err : NULL);
    return status == WYRM_OK ? finished : status;
}

static wyrm_status generate_reply(chat *c, const wyrm_prompt *prompt, wyrm_error *err) {
    wyrm_request request = c->session->request;
    request.prompt = prompt;
    c->session->chat_request = c->talk.request;
    /* The prompt's own grammar for the schema leaves room for reasoning. */
    if (json_is_object(c->talk.schema) && json_is_true(json_object_get(c->talk.variables, "enable_thinking")))
        request.schema = NULL;
    reply_view view = view_for(c);
    return finish_view(&view, session_reply(c->session, request, show_text, &view, err), err);
}

static int reply_room(const session *s) {
    return MIN(s->context / 4, s->request.max_tokens < 0 ? REPLY_ROOM : s->request.max_tokens);
}

static wyrm_status name_sources(const chat *c, wyrm_error *err) {
    strbuf lines = {0};
    documents_write_sources(&c->documents, &c->talk, &lines);
    const bool failed = lines.failed;
    for (char *rest = lines.data, *line; !failed && (line = strsep(&rest, "\n")) && rest;)
        chat_remark(c, "%s", line);
    strbuf_free(&lines);
    return failed ? FAIL_MEMORY(err) : WYRM_OK;
}

wyrm_status chat_answer(chat *c, wyrm_error *err) {
    const session *s = c->session;
    const size_t forgotten = c->talk.forgotten;
    wyrm_prompt *prompt;
    wyrm_status status = conversation_prompt(&c->talk, s->template, s->context, reply_room(s), &prompt, err);
    if (c->talk.forgotten > forgotten)
        chat_remark(c, "The context is full, so the oldest turns were dropped%s.",
                    conversation_role_is(&c->talk, 0, "system") ? "; the system prompt stays" : "");
    if (status == WYRM_OK)
        status = generate_reply(c, prompt, err);
    wyrm_prompt_free(prompt);
    TRY(status);
    TRY(session_report(s, err));
    TRY(name_sources(c, err));
    if (s->finish == WYRM_FINISH_CONTEXT)
        chat_remark(c, "The reply filled the context of %d tokens; -c raises it.", s->context);
    if (c->args->single_turn && !s->args->json && !interrupt_pending())
        session_note_speed(s);
    return conversation_add(&c->talk, "assistant", strbuf_view(&s->content), strbuf_view(&s->reasoning), err);
}

static wyrm_status say(chat *c, str message, wyrm_error *err) {
    const size_t before = json_array_size(c->talk.messages);
    TRY(documents_add_message(&c->documents, c->session, &c->talk, reply_room(c->session), message, err));
    const wyrm_status status = chat_answer(c, err);
    if (status != WYRM_OK)
        conversation_truncate(&c->talk, before);
    c->done = c->args->single_turn;
    return status;
}

static wyrm_status take_message(chat *c, strbuf *message, wyrm_error *err) {
    if (message->failed)
        return FAIL_MEMORY(err);
    while (message->len && strchr(" \t\n", message->data[message->len - 1]))
        strbuf_truncate(message, message->len - 1);
    if (!message->len)
        return WYRM_OK;
    return slash_is_command(message->data) ? slash_run(c, message->data, err)
                                           : say(c, strbuf_view(message), err);
}

/* What --continue needs besides the messages. */
static json_t *describe_settings(const chat *c) {
    json_t *settings = json_pack("{s:o, s:O*}", "model", json_of_path(chat_model_path(c)), "reasoning",
                                 json_member(c->talk.variables, "enable_thinking"));
    char projector[PATH_BYTES];
    if (c->session->args->image.projector && realpath(c->session->args->image.projector, projector))
        json_put(&settings, "projector", json_of_path(projector));
    return settings;
}

/* A failure is told once, and the next turn tries again. */
static void save_recent(chat *c) {
    wyrm_error why;
    const bool failed = c->recent && recent_save(c->recent, &c->talk, describe_settings(c), &why) != WYRM_OK;
    if (failed && !c->unsaved)
        LOG_WARNING("this chat is not being saved: %s", why.message);
    c->unsaved = failed;
}

/* Someone at a terminal can carry on after a mistake or Ctrl-C; a script cannot. */
static wyrm_status settle(chat *c, wyrm_status status, wyrm_error *err) {
    const bool forgiving = editor_is_interactive(c->editor) && !c->args->single_turn;
    save_recent(c);
    const int signal_number = interrupt_pending();
    if (signal_number && (!forgiving || signal_number != SIGINT))
        return FAIL(err, WYRM_ERR_CANCELLED, "interrupted");
    interrupt_clear();
    if (!forgiving || !c->session->started || ferror(stdout))
        return status;
    if (status != WYRM_OK)
        chat_remark(c, "%s", err->message);
    if (!c->done)
        putchar('\n');
    return WYRM_OK;
}

/* Of a message that may begin with documents, only the end. */
static void show_question(const chat *c, str text) {
    enum { MOST_BYTES = 300 };
    size_t start = text.len;
    while (start && text.len - start < MOST_BYTES && text.ptr[start - 1] != '\n')
        start--;
    while (start < text.len && !utf8_valid_prefix(text.ptr + start, text.len - start))
        start++;
    char line[MOST_BYTES + 8];
    snprintf(line, sizeof line, "> %s%s", start ? "... " : "", text.ptr + start);
    show_line(c, STYLE_DIM, str_of(line));
}

static wyrm_status greet(const chat *c, wyrm_error *err) {
    chat_remark(c, "%s on %s. /help lists the commands.\n",
                store_name_of(wyrm_model_describe(c->session->model)->path).text,
                c->session->info.options.device);
    const size_t count = json_array_size(c->talk.messages);
    if (count < 2 || !conversation_role_is(&c->talk, count - 1, "assistant"))
        return WYRM_OK;
    show_question(c, conversation_text(&c->talk, count - 2));
    reply_view view = view_for(c);
    TRY(finish_view(&view, reply_view_write(&view, false, conversation_text(&c->talk, count - 1), err), err));
    putchar('\n');
    return WYRM_OK;
}

/* Flags override what was saved. */
static wyrm_status resume(chat *c, const json_t *saved, wyrm_error *err) {
    json_t *reasoning = json_member(saved, "reasoning");
    const bool is_needed = json_is_boolean(reasoning) && !json_member(c->talk.variables, "enable_thinking");
    if (json_array_extend(c->talk.messages, json_member(saved, "messages")) != 0 ||
        (is_needed && json_object_set(c->talk.variables, "enable_thinking", reasoning) != 0))
        return FAIL_MEMORY(err);
    return WYRM_OK;
}

static wyrm_status converse(chat *c, str system, str first, strbuf *message, wyrm_error *err) {
    if (system.ptr)
        TRY(conversation_set_system(&c->talk, system, err));
    for (size_t i = 0; i < c->args->images.count; i++)
        TRY(conversation_attach(&c->talk, c->session->template, c->args->images.items[i], err));
    if (!first.ptr || !c->args->single_turn)
        TRY(session_start(c->session, 0, err));
    if (editor_is_interactive(c->editor) && !c->args->single_turn)
        TRY(greet(c, err));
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
            chat_remark(c, "Ctrl-D or /exit leaves.");
        TRY(settle(c, event == EDITOR_MESSAGE ? take_message(c, message, err) : WYRM_OK, err));
    }
    return WYRM_OK;
}

wyrm_status chat_loop(session *s, const run_args *args, recent_chat *recent, str system, str first,
                      wyrm_error *err) {
    /* For line editing. Models write UTF-8 whatever the locale says. */
    if (!setlocale(LC_CTYPE, "") || MB_CUR_MAX == 1)
        setlocale(LC_CTYPE, "C.UTF-8");
    const bool keeps_history = !args->no_history && args->session.cache.disk_mib != 0;
    chat c = {
        .session = s,
        .args = args,
        .talk = {.messages = json_array(), .variables = template_args_variables(&args->template)},
        .recent = keeps_history && (!args->single_turn || args->resume) ? recent : NULL,
        .colour = args->colour == WYRM_AUTO ? terminal_has_colour(stdout) : args->colour == WYRM_ON,
    };
    const char *path = wyrm_model_describe(s->model)->path;
    if (!realpath(path, c.first_model))
        snprintf(c.first_model, sizeof c.first_model, "%s", path);
    strbuf message = {0};
    wyrm_status status = documents_open(&c.documents, &args->search, &args->session.engine, err);
    if (status == WYRM_OK && args->resume)
        status = resume(&c, recent->saved, err);
    if (status == WYRM_OK && args->session.schema)
        status = json_decode(str_of(args->session.schema), 0, &c.talk.schema, NULL, err);
    if (status == WYRM_OK)
        status = editor_open(c.colour, keeps_history, slash_names(), &c.editor, err);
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
    .description =
        "Converses, with line editing, and with replies' Markdown rendered. Ctrl-C stops a reply, "
        "Ctrl-D leaves, and /help lists the commands, such as /undo, /model and /read. Each chat is "
        "saved as it goes. Without a terminal, each line of standard input is a message.\n\n"
        "  wyrm chat MODEL\n"
        "  wyrm chat --continue",
    .groups = run_groups,
    .args_size = sizeof(run_args),
    .model_first = true,
    .max_operands = 1,
    .run = chat_run,
};
