/* The folder of --docs and the files of /read, which go with a chat's messages. */
#ifndef CLI_CHAT_DOCUMENTS_H
#define CLI_CHAT_DOCUMENTS_H

#include "cli/chat/conversation.h"
#include "cli/chat/session.h"
#include "cli/terminal.h"
#include "search/compose.h"

/* Shows a searcher's progress, and passes Ctrl-C on. Start from {0}. */
typedef struct search_meter {
    progress bar;
    char activity[64];
} search_meter;

typedef struct documents {
    const search_args *args;
    searcher searcher;
    search_meter meter;
    folder_index folder;
    json_t *files; /* attached */
    database cache;
    composed_message last;
    json_t *last_added; /* the message that was made of it */
} documents;

/* Checks the flags, and loads nothing. Close it even if this fails. */
wyrm_status documents_open(documents *d, const search_args *args, const engine_args *engine, wyrm_error *err);
void documents_close(documents *d);

/* Each message does this too. It is for the wait to come before the first is typed. */
wyrm_status documents_update(documents *d, wyrm_error *err);

/* The file goes with every later message, and replaces one of the same path. `*name` lasts as long as it. */
wyrm_status documents_attach(documents *d, const char *path, const char **name, wyrm_error *err);
void documents_detach_all(documents *d);

/* Adds a user's message, with the files and passages that go with it. `room` is as for conversation_prompt.
 * It may start the session, to learn its context. */
wyrm_status documents_add_message(documents *d, session *s, conversation *talk, int room, str message,
                                  wyrm_error *err);

/* Appends lines that say what a reply to the last message was drawn from; nothing if no search was made. */
void documents_write_sources(const documents *d, const conversation *talk, strbuf *lines);

#endif
