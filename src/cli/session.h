/* A model loaded for `run` or `chat`, and the one sequence that it reads and continues. */
#ifndef CLI_SESSION_H
#define CLI_SESSION_H

#include "base/str.h"
#include "cli/groups.h"

typedef struct session_args {
    model_args model;
    engine_args engine;
    sampling_args sampling;
    draft_args draft;
    wyrm_cache_options cache;
    int max_tokens; /* in a reply; negative for no limit */
    const char *logits_path, *grammar, *grammar_file, *schema;
} session_args;

typedef enum turn_end { END_MODEL, END_LIMIT, END_CONTEXT, END_INTERRUPT } turn_end;

/* The figures of the last prompt and what followed it. */
typedef struct turn_stats {
    int cached, computed;
    double prompt_seconds, generate_seconds;
    int evaluated; /* tokens of the reply; the first comes with the prompt */
    wyrm_draft_counts draft;
    turn_end end;
    wyrm_placement placement;
} turn_stats;

typedef struct session {
    const session_args *args;
    wyrm_model *model;
    const wyrm_vocab *vocab;
    wyrm_engine *engine;
    wyrm_cache *cache; /* NULL when the work of reading the prompt is what the user wants to see */
    wyrm_sampler *sampler;
    wyrm_drafter *drafter;
    wyrm_chat *template;   /* NULL for a raw prompt */
    wyrm_grammar *grammar; /* or NULL */
    int context;           /* until the engine starts, the most that it could be */
    int batch, last_output;
    wyrm_tokens generated;
    turn_stats turn;
} session;

/* Opening is cheap, so that a prompt can be checked before starting spends time and memory. Close the
 * session even if either fails. */
wyrm_status session_open(session *s, const session_args *args, wyrm_error *err);
/* `only_prompt` is the length of the one prompt that will be read, or 0 for a conversation. */
wyrm_status session_start(session *s, size_t only_prompt, wyrm_error *err);
void session_close(session *s);

wyrm_status session_check_length(const session *s, size_t n_tokens, wyrm_error *err);

/* Makes the sequence equal to `tokens`, computing only what is new, with a checkpoint at each of the
 * ascending `marks`. Ctrl-C ends it early, with `turn.end` set. */
wyrm_status session_read(session *s, const wyrm_token *tokens, size_t count, const size_t *marks,
                         size_t n_marks, wyrm_error *err);

typedef wyrm_status text_sink(void *user, str text, wyrm_error *err);

/* Continues what was read until `turn.end`. `decode_flags` are for wyrm_decoder_new. */
wyrm_status session_generate(session *s, unsigned decode_flags, text_sink *sink, void *user, wyrm_error *err);

/* Reports the last turn's speed on standard error. */
void session_note_speed(const session *s);

/* Prints the last turn for --json. `reasoning` may be empty. */
wyrm_status session_print_json(const session *s, str text, str reasoning, wyrm_error *err);

#endif
