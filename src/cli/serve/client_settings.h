/* The settings of coding clients, each in the form of its own file. */
#ifndef CLI_SERVE_CLIENT_SETTINGS_H
#define CLI_SERVE_CLIENT_SETTINGS_H

#include "base/str.h"

typedef struct connection {
    const char *url, *key, *model;
    int context;
    bool sees; /* the model takes images */
} connection;

typedef struct client {
    const char *name;
    const char *usage; /* shell commands that store the settings and start it */
    wyrm_status (*write)(const connection *c, strbuf *out, wyrm_error *err);
} client;

#define CLIENT_NAMES "opencode|codex|claude|aider"
extern const client clients[]; /* in that order */

#endif
