/* What `run` and `chat` share: their flags, and the conversation that either may hold. */
#ifndef CLI_CHAT_RUN_H
#define CLI_CHAT_RUN_H

#include "cli/chat/recent.h"
#include "cli/chat/session.h"
#include "cli/command.h"
#include "cli/prompt.h"

typedef struct path_list {
    const char *items[WYRM_MAX_IMAGES];
    size_t count;
} path_list;

typedef struct run_args {
    session_args session;
    template_args template;
    search_args search;
    prompt_parts prompt;
    path_list images; /* for the first message */
    const char *system, *system_file;
    wyrm_switch converse, colour;
    bool single_turn, hide_prompt, no_markdown;
    bool resume, no_history, clear_history;
    bool line_by_line; /* each line of standard input is a message */
} run_args;

extern const group_use run_groups[];

wyrm_status run_or_chat(void *parsed, operands rest, wyrm_error *err);

/* Converses in an open session. `first` is the first message, or has a NULL `ptr`; so may `system`. `recent`
 * has been opened if the chat is resumed. */
wyrm_status chat_loop(session *s, const run_args *args, recent_chat *recent, str system, str first,
                      wyrm_error *err);

#endif
