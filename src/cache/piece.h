/* The unit of the prompt cache: what goes with up to a page of tokens, named by all the tokens up to there.
 */
#ifndef CACHE_PIECE_H
#define CACHE_PIECE_H

#include "base/file.h"
#include "plan/plan.h"

#include <sys/queue.h>

typedef struct digest {
    uint64_t low, high;
} digest;

digest digest_of(const void *bytes, size_t size);
int digest_compare(digest a, digest b);

static inline bool digest_equal(digest a, digest b) {
    return digest_compare(a, b) == 0;
}

/* Zero for the owner, whose name is NULL. */
digest tenant_digest(const char *name);
/* What a tenant's files are marked with, where the owner's have `mark`. */
digest digest_for_tenant(digest mark, digest tenant);

#define DIGEST_FORMAT "%016llx%016llx"
#define DIGEST_ARG(d) (unsigned long long)(d).high, (unsigned long long)(d).low

/* The numbers are stored. */
typedef enum piece_kind {
    PIECE_FULL,    /* rows of the full-attention layers; empty if there are none */
    PIECE_SHIFTED, /* the same, but approximate: see shift.h */
    PIECE_WINDOW,  /* rows of the sliding layers */
    PIECE_STATE,   /* recurrent state after the last of its tokens */
    N_PIECE_KINDS,
    PIECE_FOREIGN =
        N_PIECE_KINDS, /* any other file in a folder, such as a later release's; it only takes room */
} piece_kind;

typedef struct piece_name {
    digest parent; /* the key of the whole page before; zero for the first page */
    digest key;    /* of the parent and this piece's tokens */
    piece_kind kind;
    int page, rows;
} piece_name;

digest piece_key(digest parent, const wyrm_token *tokens, int rows);

enum { NAME_BYTES = 256 }; /* of any file or folder, terminated */
bool piece_name_parse(const char *text, piece_name *name);

/* The pieces of one model, form of its cache and tenant. Nothing in one folder ever serves another. */
typedef struct piece_folder {
    struct piece_folder *next;
    char name[NAME_BYTES]; /* empty until the model's hash is known */
    digest tenant, owner;  /* only of those that this process stores in */
    struct piece **pieces; /* sorted by parent, kind, rows and key */
    size_t n_pieces, capacity;
    int n_files;
    int64_t date; /* that it had when its files were as the pieces say */
} piece_folder;

typedef struct piece {
    piece_folder *folder;
    piece_name name;
    wyrm_token tokens[PAGE_TOKENS];
    bool has_tokens; /* false while only its file's name has been seen */
    bool on_disk;
    bool sound;    /* its file was written or checked by this process */
    bool queued;   /* the writer has it, so neither it nor its data may be freed */
    bool evicting; /* the writer is removing its file, so it may not be freed */
    bool listed;   /* seen in the last listing of the folder */
    void *data;    /* NULL unless it is in memory */
    int64_t file_bytes;
    int64_t used; /* see inventory_now */
    struct piece *next_queued, *next_removed;
    LIST_ENTRY(piece) loaded; /* while it has data */
    char foreign_name[];      /* of PIECE_FOREIGN */
} piece;

/* Returns `text`, a buffer of NAME_BYTES. */
const char *piece_file_name(const piece *p, char *text);

#endif
