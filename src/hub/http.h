/* HTTP requests. Redirects are followed here, not by libcurl, so that the hub's token goes to the hub's own
 * scheme, host and port and nowhere else. */
#ifndef HUB_HTTP_H
#define HUB_HTTP_H

#include "hub/sha256.h"

enum { VALIDATOR_BYTES = 256, URL_BYTES = 8192 };

typedef struct http_client http_client;

/* Reads HF_ENDPOINT and HF_TOKEN. `watch` is borrowed, and is asked whether to go on while a request waits.
 * Close the client even if this fails. */
wyrm_status http_open(const watcher *watch, http_client **client, wyrm_error *err);
void http_close(http_client *client);

/* The hub's address, without a final slash. */
const char *http_hub(const http_client *client);

typedef struct http_reply {
    long code;                       /* 0 if no reply came */
    int64_t start, total;            /* where the body lies in the file, and the file's size; -1 if unknown */
    char validator[VALIDATOR_BYTES]; /* a strong ETag, or else Last-Modified, or else empty */
    sha256 checksum;                 /* the hub states it when it redirects to its storage */
    char next_page[URL_BYTES];
    bool transient;      /* the request failed in a way that another try may mend */
    int64_t retry_after; /* seconds that the server asks to be left alone, or 0 */
} http_reply;

typedef struct http_request {
    const char *url;
    uint64_t offset;      /* asks for the file from here on... */
    const char *if_range; /* ...provided that it still has this validator, if not NULL or empty */
    /* Called for a successful reply only: `begin` (optional) once, then `body`. Without `body`, the request
     * is a HEAD. */
    wyrm_status (*begin)(void *user, const http_reply *reply, wyrm_error *err);
    wyrm_status (*body)(void *user, str bytes, wyrm_error *err);
    void *user;
} http_request;

/* Any final status but 200 and 206 is an error. `reply` is filled in either way. */
wyrm_status http_send(http_client *client, const http_request *request, http_reply *reply, wyrm_error *err);

/* Call with the outcome of each request. Returns true, after a wait, if it is worth repeating; a cancelled
 * wait changes `*status`. The waits grow, and run out after a minute unless a request succeeds or makes
 * progress. */
bool http_wait_to_retry(http_client *client, const http_reply *reply, wyrm_status *status, wyrm_error *err);
void http_note_progress(http_client *client);

/* Appends a document of at most 64 MiB to `text`, with retries. */
wyrm_status http_get_text(http_client *client, const char *url, strbuf *text, http_reply *reply,
                          wyrm_error *err);

#endif
