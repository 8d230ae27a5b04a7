/* A model that a running server has, in place of an engine and a scheduler of the command's own. */
#ifndef CLI_CHAT_REMOTE_H
#define CLI_CHAT_REMOTE_H

#include "cli/serve/running.h"
#include "server/model_names.h"

typedef struct remote_wish {
    const char *path;     /* of the model */
    const char *template; /* its source; NULL for raw prompts */
    const char *device;   /* NULL for any */
    int context;          /* negative for any */
    int prompt;           /* tokens that must fit */
} remote_wish;

typedef struct remote_model {
    running_server server;
    model_file file;
    int context;
    uint64_t bytes; /* of memory */
    char device[32], device_name[256];
} remote_model;

/* Returns whether a server has that model, which it has then loaded. */
bool remote_find(remote_model *remote, const remote_wish *wish);

/* Gives `take` the events that a job would have. The job's `special` and `before_step` have no effect. A
 * chat prompt needs the conversation's `chat_request`. */
typedef wyrm_status event_taker(void *user, const wyrm_event *event, wyrm_error *err);
wyrm_status remote_reply(remote_model *remote, const wyrm_request *job, const json_t *chat_request,
                         event_taker *take, void *user, wyrm_error *err);

#endif
