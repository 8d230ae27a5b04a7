/* The prompt cache's insides. The engine's thread finds, imports, exports and forgets pieces; the writer's
 * thread writes and evicts them. */
#ifndef CACHE_CACHE_H
#define CACHE_CACHE_H

#include "cache/disk.h"
#include "cache/identity.h"
#include "cache/journal.h"
#include "engine/portable.h"
#include "wyrm/cache.h"

/* What the cache knows of one of the engine's sequences. Only the engine's thread changes it. */
typedef struct holder {
    piece_folder *folder; /* of its tenant */
    int stored;           /* tokens, which stay in the sequence's array if it is emptied to free memory */
    atomic_bool unwanted; /* what it holds is neither stored nor used again */
} holder;

typedef struct piece_use {
    piece *piece;
    int64_t used;
} piece_use;

/* The files of all folders together. */
typedef struct inventory {
    int64_t bytes;
    int count;
    int64_t clock; /* the latest use */
    journal journal;
    bool journal_is_behind;
    piece_use *sorted; /* the oldest first, as they were then */
    size_t n_sorted, sorted_capacity, next_oldest;
} inventory;

struct wyrm_cache {
    wyrm_engine *engine;
    wyrm_cache_options options;
    identity identity;
    uint64_t outline;
    uint64_t variant;          /* keeps apart what a diagnostic back end or forced kernels computed */
    void *buffer;              /* room for any piece; the engine thread's */
    holder *holders;           /* [sequences] */
    _Atomic int64_t clearings; /* that have been obeyed */

    pthread_mutex_t lock; /* for everything below, and for the pieces */
    pthread_cond_t changed;

    /* Only the engine's thread frees pieces, and folders last as long as the cache. */
    piece_folder *folders;
    size_t n_pieces;
    size_t dropped; /* pieces that may have ceased to exist since the last sweep */
    LIST_HEAD(, piece) loaded;
    size_t memory; /* bytes of their data */

    bool uses_disk;
    int64_t attached; /* when the model's hash, and so the names of its folders, became known; else 0 */
    disk disk;
    inventory files;
    bool distrust;  /* a file was damaged, so others that have not been checked are written again */
    bool met_newer; /* a file of a later version has been warned of */

    wyrm_error trouble; /* the first that kept a prompt from the disk */

    pthread_t writer;
    bool has_writer, held, closing;
    bool writing;       /* the writer is in the middle of a piece */
    bool changing_disk; /* and has let go of the lock to add or remove a file */
    piece *first_queued, *last_queued;
};

static inline bool cache_is_on(const wyrm_cache *c) {
    return c->options.memory_mib != 0 || c->options.disk_mib != 0;
}

/* cache.c */

size_t piece_bytes(const wyrm_cache *c, const piece_name *name);
/* Gives a sequence to a tenant, and empties it if it holds another's tokens or unwanted ones. Unless `keep`,
 * what it reads next is unwanted too. A failure leaves it empty. */
wyrm_status cache_assign(wyrm_cache *c, int index, digest tenant, bool keep, wyrm_error *err);
/* Whether the tenant may use what the sequence holds. */
bool cache_is_for(const wyrm_cache *c, int index, digest tenant);
/* While it is held, the writer neither hashes nor writes, so that a prompt has the machine to itself. */
void cache_hold(wyrm_cache *c, bool held);
/* Waits until the writer has nothing left, and returns the trouble, if there has been any. */
wyrm_status cache_drain(wyrm_cache *c, wyrm_error *err);
/* Warns of the first trouble, and remembers it. Takes the lock. */
void cache_note_trouble(wyrm_cache *c, const wyrm_error *cause);

/* index.c; these need the lock. */

/* Names the folders, once the identity is ready. */
void cache_attach(wyrm_cache *c);
/* Catches up with a folder, which other processes change too. */
void index_refresh(wyrm_cache *c, piece_folder *f);
/* Frees the pieces that no longer exist. */
void index_sweep(wyrm_cache *c);

/* These find or add; NULL if memory is short. */
piece_folder *index_folder_for(wyrm_cache *c, digest tenant);
piece_folder *index_folder_named(wyrm_cache *c, const char *name);
piece *index_add(wyrm_cache *c, piece_folder *f, const piece_name *name);
piece *index_add_file(wyrm_cache *c, piece_folder *f, const char *file_name);

piece *index_find(const piece_folder *f, const piece_name *name);
/* The pieces of one kind that follow `parent` are those from the result to `*end`, the shortest first. */
size_t index_children(const piece_folder *f, digest parent, piece_kind kind, size_t *end);

static inline bool piece_exists(const piece *p) {
    return p->data || p->on_disk;
}

/* Reads a piece from the disk as disk_read does, and forgets it if that fails. */
bool piece_load(wyrm_cache *c, piece *p, void *data);
/* Leaves it on the disk only, if it is there. */
void piece_unload(wyrm_cache *c, piece *p);
wyrm_status piece_remove_file(wyrm_cache *c, piece *p, wyrm_error *err);

typedef struct piece_match {
    piece *piece;
    int rows; /* that agree */
} piece_match;

/* The child of `parent` that begins with the most of up to a page of tokens. Shifted pieces stand in for full
 * ones where that is allowed. */
piece_match index_match(wyrm_cache *c, piece_folder *f, digest parent, piece_kind kind,
                        const wyrm_token *tokens, int count);

/* The keys of the whole pages before each page, and before one more; NULL if memory is short. */
digest *chain_keys(const wyrm_token *tokens, int count);

/* inventory.c; these need the lock. */

/* A date for a use, in nanoseconds since 1970, but later than every other even if the clock has been set
 * back. */
int64_t inventory_now(wyrm_cache *c);
void inventory_refresh(wyrm_cache *c, piece_folder *f);
/* Also writes the journal afresh if that is due. Not while the writer is changing the disk. */
void inventory_refresh_all(wyrm_cache *c);
/* Notes the size of a piece's file, or FILE_REMOVED. */
void inventory_set(wyrm_cache *c, piece *p, int64_t bytes);
/* Tells other processes of that, and of its last use. */
void inventory_publish(wyrm_cache *c, const piece *p, bool changed_folder);
/* The file to evict next, or NULL. */
piece *inventory_oldest(wyrm_cache *c);
/* Before pieces are freed, and after any have been given earlier dates. */
void inventory_unsort(wyrm_cache *c);

/* forget.c */

/* Whether the model's prompts have been cleared since that was last obeyed. Any thread may ask. */
bool cache_was_cleared(const wyrm_cache *c);
/* If so, drops the pieces in memory, and makes every sequence unwanted. */
void cache_obey_clearing(wyrm_cache *c);
/* Removes the pieces behind what the engine has rejected, and those that were worked out from them. Needs the
 * lock. */
void cache_forget_rejected(wyrm_cache *c);
/* Removes every prompt of a sequence's tenant that begins with its first `opening` tokens, except for a
 * beginning that other prompts share. Sequences that hold one become unwanted. */
wyrm_status cache_erase(wyrm_cache *c, int index, int opening, wyrm_error *err);

/* writer.c */

void *writer_run(void *cache);
/* Dates a piece, and has it written or its file dated. Needs the lock. */
void writer_use(wyrm_cache *c, piece *p, int64_t now);

/* restore.c */

/* As wyrm_cache_restore, for the tenant that the sequence is assigned to. */
wyrm_status cache_restore(wyrm_cache *c, int index, const wyrm_token *prompt, int count, wyrm_error *err);
/* The same, except that all `count` tokens may be kept, and that the writer is not held. */
wyrm_status cache_load(wyrm_cache *c, int index, const wyrm_token *tokens, int count, wyrm_error *err);
/* The tokens of the prompt that begins most like this one, the newest on a tie, of those that the sequence's
 * tenant has stored. */
wyrm_status cache_nearest(wyrm_cache *c, int index, const wyrm_token *prompt, int count, wyrm_tokens *nearest,
                          wyrm_error *err);

/* store.c */

/* How far the storing of a sequence has come. The sequence may grow meanwhile, but not shrink. */
typedef struct store_cursor {
    int length;  /* to store; 0 once that is done */
    int done;    /* pieces */
    int64_t now; /* 0 until it begins */
} store_cursor;

store_cursor cache_store_begin(int length);
/* Goes on until `deadline`, in clock_seconds(). A failure is noted as trouble, and leaves nothing to do. */
void cache_store_some(wyrm_cache *c, int index, store_cursor *cursor, double deadline);

#endif
