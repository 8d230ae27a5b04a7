/* The messages of a chat: fitting them into the context, and keeping them in a file. */
#ifndef CLI_CONVERSATION_H
#define CLI_CONVERSATION_H

#include "base/json_values.h"
#include "wyrm.h"

typedef struct conversation {
    json_t *messages;  /* as in an OpenAI request */
    json_t *variables; /* for the template */
    size_t forgotten;  /* messages before this one, a system prompt aside, no longer fit the context */
} conversation;

/* `reasoning` may be empty. */
wyrm_status conversation_add(conversation *c, const char *role, str content, str reasoning, wyrm_error *err);

/* Whether there is a message at `index`, and it has this role. */
bool conversation_role_is(const conversation *c, size_t index, const char *role);

/* Keeps the first `count` messages. */
void conversation_truncate(conversation *c, size_t count);

/* The prompt for the next reply. If it would leave under `room` tokens of the context, old turns are
 * forgotten. The last turn never is, so the result may still be too long. */
wyrm_status conversation_prompt(conversation *c, const wyrm_chat *chat, int context, int room,
                                wyrm_prompt **prompt, wyrm_error *err);

/* Replaces only a file that is itself a saved chat. */
wyrm_status conversation_save(const conversation *c, const char *path, wyrm_error *err);
/* On failure the conversation is unchanged. */
wyrm_status conversation_load(conversation *c, const char *path, wyrm_error *err);

#endif
