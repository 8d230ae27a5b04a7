/* The keys of the server: those that were given, and the one that wyrm makes for its owner. */
#ifndef CLI_SERVE_KEY_H
#define CLI_SERVE_KEY_H

#include "base/memory.h"
#include "cli/options.h"
#include "server/server.h"

typedef struct key_args {
    const char *list, *file;
    bool admit_keyless, hide;
} key_args;

extern const option_group key_group;

/* Start from {0}. The first key is the owner's. */
typedef struct key_ring {
    server_key *keys;
    size_t count, capacity;
    bool given;  /* some came from a flag or a variable */
    bool stored; /* the owner's is the one that `wyrm key` keeps */
    arena memory;
} key_ring;

/* The last key is a second one for the owner, which lasts only for this run. Free the ring even if this
 * fails. */
wyrm_status key_ring_gather(const key_args *args, key_ring *ring, wyrm_error *err);
/* The first is then a key for a client: `given`, or else wyrm's own if the server `has_stored_key`, or else
 * the first in LLAMA_API_KEY. */
wyrm_status key_ring_for_client(const char *given, bool has_stored_key, key_ring *ring, wyrm_error *err);
void key_ring_free(key_ring *ring);

#endif
