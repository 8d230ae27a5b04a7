/* Brings a model from the hub or a URL into the store, or to a file. */
#ifndef HUB_PULL_H
#define HUB_PULL_H

#include "hub/sha256.h"
#include "hub/store.h"

typedef struct pull_request {
    const char *source; /* a short name, OWNER/REPO[:QUANT] or a URL */
    const char *output; /* a file or a folder; NULL for the store */
    sha256 checksum;    /* of the first file that is downloaded; may be unknown */
    watcher watch;
    bool skips[N_COMPANIONS];
} pull_request;

typedef struct pull_result {
    char name[MODEL_NAME_BYTES];
    char path[PATH_BYTES]; /* this and the checksum are of the first part */
    sha256 checksum;
    uint64_t bytes;   /* with its companions */
    bool was_current; /* so no weights were downloaded */
    bool is_verified; /* against checksums from the hub or the user */
} pull_result;

/* WYRM_ERR_ARGUMENT means that the request itself is malformed. */
wyrm_status pull(const pull_request *request, pull_result *result, wyrm_error *err);

#endif
