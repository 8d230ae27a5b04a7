/* /session/open and /session/reply, through which `run` and `chat` use a server's model. They are private to
 * one version of wyrm. A reply is the one that the command would have made itself, or else a refusal. */
#ifndef SERVER_SESSION_H
#define SERVER_SESSION_H

#include "base/json_values.h"
#include "server/model_names.h"

/* The fields by which both requests say which file they mean. */
json_t *session_describe_file(const model_file *file);

/* An event's `usage`, and the reverse. */
json_t *session_describe_usage(const wyrm_usage *usage);
wyrm_usage session_read_usage(const json_t *usage);

#endif
