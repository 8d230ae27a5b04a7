/* Chat requests, put into the one shape that wyrm_chat_prompt reads. Each replaces `r->json`. */
#ifndef SERVER_CHAT_REQUEST_H
#define SERVER_CHAT_REQUEST_H

#include "server/request.h"

wyrm_status chat_request_from_openai(request *r, wyrm_error *err);
wyrm_status chat_request_from_anthropic(request *r, wyrm_error *err);

/* Whether a request in that shape turns reasoning on. */
bool chat_request_thinks(const json_t *body);

#endif
