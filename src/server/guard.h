/* Who may call, and with what. */
#ifndef SERVER_GUARD_H
#define SERVER_GUARD_H

#include "server/request.h"

/* Refuses a foreign Host or Origin, so that a web page cannot drive the server. */
wyrm_status guard_source(request *r, wyrm_error *err);
bool guard_allows_origin(const request *r, const char *origin);

/* Sets `r->tenant`, and refuses a caller who is not admitted unless the route is public. */
wyrm_status guard_caller(request *r, wyrm_error *err);

/* Parses the body into `r->json`, unless it would cost far more memory or stack than its size suggests. */
wyrm_status guard_parse_body(request *r, wyrm_error *err);
/* Refuses more messages than can fit. Parsing does so too, but only if the model is known by then. */
wyrm_status guard_message_count(request *r, wyrm_error *err);

/* Refuses a field that asks for what wyrm cannot do on this route. */
wyrm_status guard_fields(const request *r, wyrm_error *err);

#endif
