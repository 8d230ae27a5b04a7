/* A conversation in progress, as the loop in chat.c and the commands in slash.c share it. */
#ifndef CLI_CHAT_CHAT_H
#define CLI_CHAT_CHAT_H

#include "cli/chat/conversation.h"
#include "cli/chat/documents.h"
#include "cli/chat/editor.h"
#include "cli/chat/run.h"

typedef struct chat {
    session *session;
    const run_args *args;
    conversation talk;
    documents documents;
    editor *editor;
    recent_chat *recent; /* NULL if the chat is not saved as it goes */
    bool colour, done, unsaved;

    /* Whole paths. After /model, the session may point to `other_args`, and that to `other_model`. */
    char first_model[PATH_BYTES], other_model[PATH_BYTES];
    session_args other_args;
} chat;

/* A remark of wyrm's own: among the replies on a terminal, else on standard error. */
void chat_remark(const chat *c, const char *format, ...) PRINTF_LIKE(2);

static inline const char *chat_model_path(const chat *c) {
    return *c->other_model ? c->other_model : c->first_model;
}

/* Replies to the last message. */
wyrm_status chat_answer(chat *c, wyrm_error *err);

/* A slash and letters make a command, so a message may still begin with a path or a comment. */
bool slash_is_command(const char *line);
wyrm_status slash_run(chat *c, const char *line, wyrm_error *err);
/* Ends with NULL. */
const char *const *slash_names(void);

#endif
