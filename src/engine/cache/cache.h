/* The prompt cache's insides. The engine's thread finds, imports and exports pieces; the writer's thread does
 * everything that changes the disk. */
#ifndef ENGINE_CACHE_CACHE_H
#define ENGINE_CACHE_CACHE_H

#include "engine/cache/identity.h"
#include "engine/cache/survey.h"
#include "engine/portable.h"
#include "wyrm/cache.h"

struct wyrm_cache {
    wyrm_engine *engine;
    wyrm_cache_options options;
    identity identity;
    uint64_t outline;
    uint64_t variant; /* keeps apart what a diagnostic back end or forced kernels computed */
    void *buffer;     /* room for any piece; the engine thread's */

    pthread_mutex_t lock; /* for everything below, and for the pieces */
    pthread_cond_t changed;

    /* Sorted by parent, kind, rows and key. Only the engine's thread adds and frees them. */
    piece **pieces;
    size_t n_pieces, capacity;
    size_t memory; /* bytes of their data */

    bool uses_disk;
    bool attached; /* the model's hash, and so its folder, is known */
    disk disk;
    int64_t listed; /* the folder's date when it was last listed */
    bool distrust;  /* a file was damaged, so others that have not been checked are written again */
    bool met_newer; /* a file of a later version has been warned of */

    wyrm_error trouble; /* the first that kept a prompt from the disk */

    pthread_t writer;
    bool has_writer, held, closing;
    piece *first_queued, *last_queued;
};

static inline bool cache_is_on(const wyrm_cache *c) {
    return c->options.memory_mib != 0 || c->options.disk_mib != 0;
}

/* cache.c */

size_t piece_bytes(const wyrm_cache *c, const piece_name *name);
/* While it is held, the writer neither hashes nor writes, so that a prompt has the machine to itself. */
void cache_hold(wyrm_cache *c, bool held);
/* Waits until the writer has nothing left, and returns the trouble, if there has been any. */
wyrm_status cache_drain(wyrm_cache *c, wyrm_error *err);
/* Warns of the first trouble, and remembers it. Takes the lock. */
void cache_note_trouble(wyrm_cache *c, const wyrm_error *cause);

/* index.c; these need the lock. */

/* Finds the folder, once the identity is ready. */
void cache_attach(wyrm_cache *c);
/* Catches up with the folder, which other processes change too. */
void index_refresh(wyrm_cache *c);
/* Removes the pieces behind what the engine has refuted, and those that were worked out from them. */
void index_forget_refuted(wyrm_cache *c);
/* Finds or adds a piece; NULL if memory is short. */
piece *index_add(wyrm_cache *c, const piece_name *name);
/* The pieces of one kind that follow `parent` are those from the result to `*end`, the shortest first. */
size_t index_children(const wyrm_cache *c, digest parent, piece_kind kind, size_t *end);

static inline bool piece_exists(const piece *p) {
    return p->data || p->on_disk;
}

/* Reads a piece from the disk as disk_read does, and forgets it if that fails. */
bool piece_load(wyrm_cache *c, piece *p, void *data);
/* Leaves it on the disk only, if it is there. */
void piece_unload(wyrm_cache *c, piece *p);

typedef struct piece_match {
    piece *piece;
    int rows; /* that agree */
} piece_match;

/* The child of `parent` that begins with the most of up to a page of tokens. Shifted pieces stand in for full
 * ones where that is allowed. */
piece_match index_match(wyrm_cache *c, digest parent, piece_kind kind, const wyrm_token *tokens, int count);

/* The keys of the whole pages before each page, and before one more; NULL if memory is short. */
digest *chain_keys(const wyrm_token *tokens, int count);

/* writer.c */

void *writer_run(void *cache);
/* Dates a piece, and has it written or its file dated. Needs the lock. */
void writer_use(wyrm_cache *c, piece *p, int64_t now);

/* restore.c */

/* As wyrm_cache_restore, except that all `count` tokens may be kept, and that the writer is not held. */
wyrm_status cache_load(wyrm_cache *c, int index, const wyrm_token *tokens, int count, wyrm_error *err);
/* The tokens of the stored prompt that begins most like this one, the newest on a tie. */
wyrm_status cache_nearest(wyrm_cache *c, const wyrm_token *prompt, int count, wyrm_tokens *nearest,
                          wyrm_error *err);

/* store.c */

/* How far the storing of a sequence has come. The sequence may grow meanwhile, but not shrink. */
typedef struct store_cursor {
    int length; /* to store; 0 once that is done */
    int done;   /* pieces */
    int64_t now;
} store_cursor;

store_cursor cache_store_begin(int length);
/* Goes on until `deadline`, in clock_seconds(). A failure is noted as trouble, and leaves nothing to do. */
void cache_store_some(wyrm_cache *c, int index, store_cursor *cursor, double deadline);

#endif
