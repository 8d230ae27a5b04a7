/* One large file from a server to disk: resumed where that is safe, and checked. */
#ifndef HUB_DOWNLOAD_H
#define HUB_DOWNLOAD_H

#include "hub/http.h"

/* What is unknown at first is learnt from the server's replies. */
typedef struct remote_file {
    const char *url;
    int64_t size; /* -1 if unknown */
    sha256 checksum;
    char validator[VALIDATOR_BYTES];
} remote_file;

/* Keeps a sidecar in `path`.json, so that a later call can carry on with the bytes in `path`. Bytes that fail
 * their checksum are thrown away. `digest` receives the SHA-256 of what arrived. */
wyrm_status download(http_client *client, remote_file *file, const char *path, const char *activity,
                     const watcher *watch, sha256 *digest, wyrm_error *err);

/* Learns what it can about a file without downloading it. */
wyrm_status download_describe(http_client *client, remote_file *file, wyrm_error *err);

/* Fails unless the file system of `path` has room for `bytes` more. */
wyrm_status check_free_space(const char *path, uint64_t bytes, wyrm_error *err);

#endif
