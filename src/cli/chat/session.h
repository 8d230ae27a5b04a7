/* The model of `run` or `chat`, whose every reply is one job of a scheduler: its own, or that of a server
 * which is running already. */
#ifndef CLI_CHAT_SESSION_H
#define CLI_CHAT_SESSION_H

#include "base/str.h"
#include "cli/chat/remote.h"
#include "cli/flags/groups.h"

enum { MOST_BIASES = 1024 };

typedef struct stop_list {
    const char *items[WYRM_MAX_STOPS];
    size_t count;
} stop_list;

typedef struct bias_list {
    wyrm_bias items[MOST_BIASES];
    size_t count;
} bias_list;

typedef struct session_args {
    model_args model;
    image_args image;
    engine_args engine;
    sampling_args sampling;
    draft_args draft;
    wyrm_cache_options cache;
    int max_tokens, reasoning_budget; /* in a reply; negative for no limit */
    stop_list stops;
    bias_list biases;
    const char *logits_path, *grammar, *grammar_file, *schema;
    bool no_escape, special, json;
    bool no_server; /* asked for, or implied by a flag that a server cannot obey */
} session_args;

/* Shows more of a reply. */
typedef wyrm_status text_sink(void *user, bool reasoning, str text, wyrm_error *err);

typedef struct session {
    const session_args *args;
    wyrm_model *model;
    const wyrm_vocab *vocab;
    wyrm_chat *template; /* NULL for a raw prompt */
    bool started, is_remote;
    wyrm_engine *engine; /* this and the scheduler are NULL while it is remote */
    wyrm_scheduler *scheduler;
    remote_model remote;
    int context; /* until it starts, the most that it could be */

    wyrm_request request;       /* all but the prompt */
    const json_t *chat_request; /* the conversation's `request`, which the caller sets for each chat prompt */
    const json_t *sources;      /* of the passages in the prompt, for --json; or NULL */
    strbuf grammar, stop_texts;
    const char *stops[WYRM_MAX_STOPS];

    /* Of the last reply. */
    wyrm_usage usage;
    wyrm_finish finish;
    bool cut_off;
    wyrm_tokens generated;
    strbuf content, reasoning;

    /* The scheduler's thread writes these while a job runs. */
    wyrm_engine_info info;
    double profile_seconds; /* taken by printing the prompt's profile; 0 until then */
} session;

/* Opening is cheap, so that a prompt can be checked before starting spends time and memory. Close the
 * session even if either fails. */
wyrm_status session_open(session *s, const session_args *args, wyrm_error *err);
/* `only_prompt` is the length of the one prompt that will be read, or 0 for a conversation. */
wyrm_status session_start(session *s, size_t only_prompt, wyrm_error *err);
void session_close(session *s);

/* Replies to the prompt of `request`, which is otherwise the session's, starting the session if need be.
 * Ctrl-C ends the reply early, and is no failure. */
wyrm_status session_reply(session *s, wyrm_request request, text_sink *sink, void *user, wyrm_error *err);

/* The tokens of the context that are in use. */
int session_tokens_held(const session *s);

/* Prints the last reply's profile and JSON, as asked, and fails if it was cut off under a schema. */
wyrm_status session_report(const session *s, wyrm_error *err);

/* Reports the last reply's speed on standard error. */
void session_note_speed(const session *s);

/* logits.c: the file of --save-logits. */
wyrm_status logits_check(const char *path, wyrm_error *err);

/* Reads `usage->prompt` tokens into sequence 0, ahead of a reply of at most `reply` tokens, and counts them
 * in `usage`. After a failure or Ctrl-C, an earlier file stays as it was. */
wyrm_status logits_save(wyrm_engine *engine, const wyrm_token *tokens, int reply, const char *path,
                        wyrm_usage *usage, wyrm_error *err);

#endif
