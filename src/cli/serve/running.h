/* The servers that this user has running. Each keeps a private record in the state folder, and holds a lock
 * on it for as long as it has its port. Nothing is sent to a port unless that lock is still held once
 * connected, so a stranger who takes the port of a server that has gone learns nothing. */
#ifndef CLI_SERVE_RUNNING_H
#define CLI_SERVE_RUNNING_H

#include "base/file.h"
#include "base/json_values.h"

typedef struct running_server {
    char path[PATH_BYTES]; /* of its record */
    char url[128];         /* without a final slash */
    char key[64];          /* admits the owner, and is good for this run of the server only */
    bool has_stored_key;   /* the owner's lasting key is wyrm's own, and not one from a flag or a variable */
    bool same_version;     /* as this program */
    const char *other_key; /* to send in place of `key`, or NULL */
} running_server;

/* For the server, which fills in `url`, `key` and `has_stored_key`. Withdraw it before the port is closed. */
wyrm_status running_publish(running_server *self, int *fd, wyrm_error *err);
void running_withdraw(const running_server *self, int fd);

/* Fills up to `capacity` items, the latest to start first, and returns how many. */
enum { MOST_RUNNING = 8 };
int running_list(running_server *servers, int capacity);

/* These send a GET, or a POST of `body`. A refusal fails with the server's message, and Ctrl-C, if it is
 * deferred, with WYRM_ERR_CANCELLED. The first gives the whole reply, and the second each event of a stream.
 */
wyrm_status running_ask(const running_server *server, const char *path, const json_t *body, json_t **reply,
                        wyrm_error *err);
typedef wyrm_status event_reader(void *user, const json_t *event, wyrm_error *err);
wyrm_status running_stream(const running_server *server, const char *path, const json_t *body,
                           event_reader *read, void *user, wyrm_error *err);

#endif
