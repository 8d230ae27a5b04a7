/* What `run` and `chat` share: their flags, and the conversation that either may hold. */
#ifndef CLI_RUN_H
#define CLI_RUN_H

#include "cli/command.h"
#include "cli/session.h"

enum { MOST_PARTS = 256 };

typedef struct text_source {
    enum { SOURCE_FLAG, SOURCE_FILE, SOURCE_BYTES } kind;
    const char *value;
} text_source;

/* What -p, -f and -bf gave, in their order. */
typedef struct text_parts {
    text_source items[MOST_PARTS];
    int count;
} text_parts;

typedef struct run_args {
    session_args session;
    template_args template;
    text_parts prompt;
    const char *system, *system_file;
    wyrm_switch converse, colour;
    bool single_turn, hide_prompt;
    bool line_by_line; /* each line of standard input is a message */
} run_args;

extern const group_use run_groups[];

wyrm_status run_or_chat(run_args *args, operands rest, wyrm_error *err);

/* Converses in an open session. `first` is the first message, or has a NULL `ptr`; so may `system`. */
wyrm_status chat_loop(session *s, const run_args *args, str system, str first, wyrm_error *err);

#endif
