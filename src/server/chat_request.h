/* Chat requests, put into the one shape that wyrm_chat_prompt reads. Each replaces the body. */
#ifndef SERVER_CHAT_REQUEST_H
#define SERVER_CHAT_REQUEST_H

#include "server/request.h"

wyrm_status chat_request_from_openai(json_t **body, const wyrm_chat *chat, wyrm_error *err);
wyrm_status chat_request_from_anthropic(request *r, wyrm_error *err);
/* responses_request.c. `*origins`, which the caller frees in any case, maps each tool's name in the prompt to
 * the `type`, `name` and `namespace` of a call to it. */
wyrm_status chat_request_from_responses(request *r, json_t **origins, wyrm_error *err);
/* ollama_request.c. A raw prompt or a fill-in becomes a request for a completion, without "messages". */
wyrm_status chat_request_from_ollama(request *r, bool is_chat, wyrm_error *err);
/* Applies the body's `keep_alive` to the model that is held. */
wyrm_status ollama_keep_alive(request *r, bool *unloads, wyrm_error *err);

/* Whether a request in that shape turns reasoning on. */
bool chat_request_thinks(const json_t *body);

/* history.c: appends to `*messages`. A client sends its history again with every turn, so what the model
 * cannot take becomes a placeholder. With `strict`, that is refused instead. */
wyrm_status history_read(const json_t *given, bool strict, bool keeps_images, json_t **messages,
                         wyrm_error *err);

/* The text of a member that is a string or an array of blocks. */
wyrm_status history_flatten(const json_t *object, const char *key, strbuf *text, wyrm_error *err);

#endif
