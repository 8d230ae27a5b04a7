/* The prompt cache: what sequences have read, kept in memory and on disk and found again by its tokens.
 * docs/prompt-cache.md has the limits. Include <wyrm.h>, not this file. */
#ifndef WYRM_CACHE_H
#define WYRM_CACHE_H

#include "engine.h"

enum { WYRM_CACHE_LEAST_TOKENS = 32 }; /* fewer are quicker to read again than to keep */

/* Start from wyrm_cache_defaults(), since later releases add fields. */
typedef struct wyrm_cache_options {
    int memory_mib; /* -1 holds only what is not on disk, up to 256 MiB */
    int disk_mib;   /* for all models together; 0 neither reads nor writes the disk */
    /* If above 0, a scheduler also reuses runs of at least this many tokens that have moved within the
     * prompt. That is an approximation, and only for models that rewind. */
    int reuse;
} wyrm_cache_options;

WYRM_API wyrm_cache_options wyrm_cache_defaults(void);

/* For a program that calls wyrm_eval itself; a scheduler has a cache of its own. A disk that is full, damaged
 * or unwritable costs time and a warning, and is never an error. */
typedef struct wyrm_cache wyrm_cache;

/* The engine must outlive the cache. `options` may be NULL. */
WYRM_API wyrm_status wyrm_cache_open(wyrm_engine *engine, const wyrm_cache_options *options,
                                     wyrm_cache **cache, wyrm_error *err);
/* Waits for what is still being written. */
WYRM_API void wyrm_cache_close(wyrm_cache *cache);

/* As wyrm_sequence_reuse, but takes the prefix from the owner's prompts if they have a longer one. So as not
 * to slow the prompt, nothing is written from now until the next wyrm_cache_store. */
WYRM_API wyrm_status wyrm_cache_restore(wyrm_cache *cache, int sequence, const wyrm_token *prompt, int count,
                                        int *kept, wyrm_error *err);

/* Copies what is new in a sequence, checkpoints included, and writes it in the background. */
WYRM_API wyrm_status wyrm_cache_store(wyrm_cache *cache, int sequence, wyrm_error *err);

/* A prompt on disk that no other continues. */
typedef struct wyrm_stored_prompt {
    const char *model; /* the path that it was last opened by */
    const char *key_type, *value_type;
    int tokens;
    int64_t used; /* seconds since 1970 */
} wyrm_stored_prompt;

typedef void wyrm_stored_prompt_fn(void *user, const wyrm_stored_prompt *prompt);

/* Calls `fn` for each, the most recently used first. Prompts share pieces, so only the total has a size. */
WYRM_API wyrm_status wyrm_cache_list(wyrm_stored_prompt_fn *fn, void *user, uint64_t *bytes, wyrm_error *err);

/* Removes the stored prompts of the model at `path`, or of every model if that is NULL, and reports the
 * bytes freed. Every open cache and scheduler, in any process, forgets them too and does not write them back.
 * The file at `path` may have been deleted. */
WYRM_API wyrm_status wyrm_cache_clear(const char *path, uint64_t *bytes, wyrm_error *err);

#endif
