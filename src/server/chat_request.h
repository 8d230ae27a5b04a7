/* Chat requests, put into the one shape that wyrm_chat_prompt reads. Each replaces `r->json`. */
#ifndef SERVER_CHAT_REQUEST_H
#define SERVER_CHAT_REQUEST_H

#include "server/request.h"

wyrm_status chat_request_from_openai(request *r, wyrm_error *err);
wyrm_status chat_request_from_anthropic(request *r, wyrm_error *err);

/* Whether a request in that shape turns reasoning on. */
bool chat_request_thinks(const json_t *body);

/* history.c: appends to `*messages`. A client sends its history again with every turn, so what the model
 * cannot take becomes a placeholder. With `strict`, that is refused instead. */
wyrm_status history_read(const json_t *given, bool strict, json_t **messages, wyrm_error *err);

/* The text of a member that is a string or an array of blocks. */
wyrm_status history_flatten(const json_t *object, const char *key, strbuf *text, wyrm_error *err);

#endif
