/* Chat templates: conversations to prompts, and replies back to reasoning, text and tool calls.
 * docs/templates.md describes the language and the request. Include <wyrm.h>, not this file. */
#ifndef WYRM_CHAT_H
#define WYRM_CHAT_H

#include "vocab.h"

/* Renders Jinja `source` as Hugging Face does, with the variables in a JSON object and nothing added or
 * merged. `*text` is terminated, and the caller frees it with free(). */
WYRM_API wyrm_status wyrm_template_render(const char *source, size_t source_length, const char *variables,
                                          size_t variables_length, char **text, size_t *length,
                                          wyrm_error *err);

/* A template and what it can express. It never changes, so threads may share it. */
typedef struct wyrm_chat wyrm_chat;

/* `source` is Jinja, normally the model's chat_template; NULL means ChatML. `vocab` must outlive `chat`. */
WYRM_API wyrm_status wyrm_chat_new(const wyrm_vocab *vocab, const char *source, wyrm_chat **chat,
                                   wyrm_error *err);
WYRM_API void wyrm_chat_free(wyrm_chat *chat);

typedef struct wyrm_chat_info {
    const char *source;
    const char *call_format; /* such as "hermes"; "generic" if the template has none */
    bool system_role;        /* else system text goes into the first user turn */
    bool parallel_calls;     /* the model may make several calls in one reply */
    bool reasons;            /* the template knows of reasoning */
    bool takes_images;       /* see wyrm_chat_for_model */
} wyrm_chat_info;

WYRM_API const wyrm_chat_info *wyrm_chat_describe(const wyrm_chat *chat);

/* Made by wyrm_chat_prompt only, since later releases add fields. */
typedef struct wyrm_prompt {
    const char *text; /* terminated */
    size_t length;
    const wyrm_token *tokens;
    size_t n_tokens;
    /* Ascending offsets into `tokens` at which one turn has ended and the next begins. */
    const size_t *boundaries;
    size_t n_boundaries;
    /* Where the tokens that open the reply begin. The next prompt is likely to differ from here on. */
    size_t generation;
    /* GBNF that the reply must follow, or NULL. With triggers, it applies from the first of them on. */
    const char *grammar;
    const char *const *triggers;
    size_t n_triggers;
} wyrm_prompt;

/* `request` is the JSON body of an OpenAI chat request. These fields are read, and the rest ignored:
 * messages, tools, tool_choice, parallel_tool_calls, response_format, enable_thinking, reasoning_effort,
 * reasoning_format ("none" leaves reasoning in the content), chat_template_kwargs, add_generation_prompt
 * and continue_final_message (by default, a final assistant message without calls is continued).
 * A request that is malformed, or that the template refuses, is WYRM_ERR_ARGUMENT. */
WYRM_API wyrm_status wyrm_chat_prompt(const wyrm_chat *chat, const char *request, size_t length,
                                      wyrm_prompt **prompt, wyrm_error *err);
WYRM_API void wyrm_prompt_free(wyrm_prompt *prompt);

typedef struct wyrm_message {
    const char *role; /* "system", "user" or "assistant" */
    const char *content;
} wyrm_message;

/* As wyrm_chat_prompt, for a conversation of plain text. Bytes that are not UTF-8 become U+FFFD. */
WYRM_API wyrm_status wyrm_chat_messages(const wyrm_chat *chat, const wyrm_message *messages, size_t count,
                                        wyrm_prompt **prompt, wyrm_error *err);

/* Splits the reply to a prompt as it streams. The result does not depend on how the text is cut up. */
typedef struct wyrm_reply wyrm_reply;

typedef enum wyrm_delta_kind {
    WYRM_DELTA_REASONING,
    WYRM_DELTA_CONTENT,
    WYRM_DELTA_CALL,      /* a call opens; the text is the whole name of its tool */
    WYRM_DELTA_ARGUMENTS, /* more of the open call's JSON object */
} wyrm_delta_kind;

typedef struct wyrm_delta {
    wyrm_delta_kind kind;
    int call;         /* counted from 0, for the last two kinds */
    const char *text; /* not terminated, and valid until the reply is next fed or finished */
    size_t length;
} wyrm_delta;

/* `prompt` must outlive `reply`. */
WYRM_API wyrm_status wyrm_reply_new(const wyrm_prompt *prompt, wyrm_reply **reply, wyrm_error *err);
WYRM_API void wyrm_reply_free(wyrm_reply *reply);

/* Takes generated text, decoded with WYRM_DECODE_SPECIAL and without the token that ended generation.
 * What may be the start of a marker is held back. Deltas end on whole characters if the pieces fed do. */
WYRM_API wyrm_status wyrm_reply_feed(wyrm_reply *reply, const char *text, size_t length, wyrm_error *err);
/* Releases what is held back. A call that was cut short is left as partial JSON. */
WYRM_API wyrm_status wyrm_reply_finish(wyrm_reply *reply, wyrm_error *err);
/* Takes the next delta, or returns false when there is none yet. */
WYRM_API bool wyrm_reply_next(wyrm_reply *reply, wyrm_delta *delta);

/* Whether the last call's arguments have not ended. After finishing, that call was cut short and must not be
 * run; every earlier one is complete. */
WYRM_API bool wyrm_reply_in_call(const wyrm_reply *reply);

/* For a finished reply that its grammar is satisfied with. If the answer breaks the `response_format`, or a
 * call the schema of a `strict` tool, fails with WYRM_ERR_UNSUPPORTED and names the keyword. */
WYRM_API wyrm_status wyrm_reply_check(const wyrm_reply *reply, wyrm_error *err);

/* While the model is reasoning, the text that ends it; else NULL. To enforce a budget, tokenize this with
 * WYRM_TOKENIZE_SPECIAL and treat those tokens as if they had been sampled. */
WYRM_API const char *wyrm_reply_reasoning_end(const wyrm_reply *reply);

#endif
