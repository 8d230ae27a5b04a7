/* What stored state belongs to: every byte of a model, and the form of its KV cache. The bytes are hashed a
 * slice at a time, and the result is remembered for as long as the files stay untouched. */
#ifndef CACHE_IDENTITY_H
#define CACHE_IDENTITY_H

#include "cache/piece.h"
#include "plan/layout.h"

#include <pthread.h>
#include <stdatomic.h>

/* Any thread may use it. */
typedef struct identity {
    const gguf *file;
    uint32_t form[3]; /* key type, value type, long context */
    digest value;     /* once `ready` */
    atomic_bool ready;

    pthread_mutex_t lock;
    struct XXH3_state_s *hash;
    size_t part, offset; /* how far the hash has come */
    bool settled;        /* the files were old enough, when it began, for a later write to show */
} identity;

void identity_init(identity *id, const gguf *file, const layout *y);
void identity_free(identity *id);

/* Hashes a few megabytes more, unless it is ready. */
wyrm_status identity_advance(identity *id, wyrm_error *err);
wyrm_status identity_finish(identity *id, wyrm_error *err);

/* Of a few samples. Equal outlines prove nothing: they only say that the whole hash is worth waiting for. */
uint64_t model_outline(const mapping *first_file);

#endif
