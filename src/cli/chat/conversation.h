/* The messages of a chat: fitting them into the context, and keeping them in a file. */
#ifndef CLI_CHAT_CONVERSATION_H
#define CLI_CHAT_CONVERSATION_H

#include "base/json_values.h"
#include "wyrm.h"

typedef struct conversation {
    json_t *messages;  /* as in an OpenAI request */
    json_t *variables; /* for the template */
    json_t *schema;    /* that replies must meet, or NULL */
    json_t *stored;    /* the messages as last loaded or saved, or NULL */
    json_t *request;   /* the `chat` and `variables` that the last prompt was rendered from, or NULL */
    json_t *attached;  /* image parts for the user's next message, or NULL */
    size_t forgotten;  /* messages before this one, a system prompt aside, no longer fit the context */
} conversation;

/* Reads and checks an image file, for the user's next message. */
wyrm_status conversation_attach(conversation *c, const wyrm_chat *chat, const char *path, wyrm_error *err);

/* `reasoning` may be empty. A user's message takes what is attached. */
wyrm_status conversation_add(conversation *c, const char *role, str content, str reasoning, wyrm_error *err);

/* Whether there is a message at `index`, and it has this role. */
bool conversation_role_is(const conversation *c, size_t index, const char *role);

/* The text of a message; of one with parts, the last that is text. Terminated. */
str conversation_text(const conversation *c, size_t index);

/* Whether there is more than a system prompt. */
bool conversation_has_turns(const conversation *c);

/* Replaces the system prompt. Empty text removes it. */
wyrm_status conversation_set_system(conversation *c, str text, wyrm_error *err);

/* Keeps the first `count` messages. */
void conversation_truncate(conversation *c, size_t count);
/* Begins another conversation, with the same system prompt. */
void conversation_clear(conversation *c);

/* A new array of the messages, or NULL. */
json_t *conversation_copy(const conversation *c);

/* The prompt for the next reply. If it would leave under `room` tokens of the context, old turns are
 * forgotten. The last turn never is, so the result may still be too long. */
wyrm_status conversation_prompt(conversation *c, const wyrm_chat *chat, int context, int room,
                                wyrm_prompt **prompt, wyrm_error *err);

/* What a saved chat's file holds, or NULL; and its writing and checked reading. */
json_t *conversation_as_file(const conversation *c);
wyrm_status conversation_write_file(const char *path, const json_t *file, wyrm_error *err);
wyrm_status conversation_read_file(const char *path, json_t **file, wyrm_error *err);

/* Replaces only an earlier state of this conversation. Another chat is refused, unless `aside` is a buffer of
 * PATH_BYTES: `path` then ends in .json, and that chat is kept under the name left in `aside`. */
wyrm_status conversation_save(conversation *c, const char *path, char *aside, wyrm_error *err);
/* The system prompt stays, unless the file has one. On failure the conversation is unchanged. */
wyrm_status conversation_load(conversation *c, const char *path, wyrm_error *err);

#endif
