/* Errors, logging and the types that the other parts share. Include <wyrm.h>, not this file. */
#ifndef WYRM_CORE_H
#define WYRM_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define WYRM_API __attribute__((visibility("default")))

typedef enum wyrm_status {
    WYRM_OK = 0,
    WYRM_ERR_ARGUMENT,    /* the caller passed something invalid */
    WYRM_ERR_IO,          /* a file or the network failed */
    WYRM_ERR_FORMAT,      /* input is damaged or malformed */
    WYRM_ERR_UNSUPPORTED, /* input is valid, but wyrm cannot run it */
    WYRM_ERR_MEMORY,
    WYRM_ERR_DEVICE,  /* a device is absent, failed or computed wrongly */
    WYRM_ERR_CONTEXT, /* a sequence would outgrow the context */
    WYRM_ERR_CANCELLED,
    WYRM_ERR_BUSY, /* a queue is full; the same call may work later */
} wyrm_status;

typedef struct wyrm_error {
    wyrm_status status;
    char message[1024]; /* one line: the cause, then the next step */
} wyrm_error;

typedef int32_t wyrm_token;
#define WYRM_NO_TOKEN (-1)

/* What the model thinks of each next token: all of the vocabulary, or a shortlist of the best. */
typedef struct wyrm_scores {
    const float *logits;
    const wyrm_token *ids; /* of each logit, best first; NULL when logits are indexed by token */
    int count;
} wyrm_scores;

typedef enum wyrm_log_level { WYRM_LOG_WARNING, WYRM_LOG_INFO, WYRM_LOG_DEBUG } wyrm_log_level;
typedef void wyrm_log_fn(void *user, wyrm_log_level level, const char *line);

/* Receives the library's diagnostics, from any thread. Set it before other calls; by default they are
 * dropped. */
WYRM_API void wyrm_set_log(wyrm_log_fn *fn, void *user);

WYRM_API const char *wyrm_version(void);

#endif
