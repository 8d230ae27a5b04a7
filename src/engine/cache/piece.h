/* The unit of the prompt cache: what goes with up to a page of tokens, named by all the tokens up to there.
 */
#ifndef ENGINE_CACHE_PIECE_H
#define ENGINE_CACHE_PIECE_H

#include "base/file.h"
#include "plan/plan.h"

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

#define DIGEST_FORMAT "%016llx%016llx"
#define DIGEST_ARG(d) (unsigned long long)(d).high, (unsigned long long)(d).low

/* The numbers are stored. */
typedef enum piece_kind {
    PIECE_FULL,    /* rows of the full-attention layers; empty if there are none */
    PIECE_SHIFTED, /* the same, but approximate: see shift.h */
    PIECE_WINDOW,  /* rows of the sliding layers */
    PIECE_STATE,   /* recurrent state after the last of its tokens */
    N_PIECE_KINDS,
} piece_kind;

typedef struct piece_name {
    digest parent; /* the key of the whole page before; zero for the first page */
    digest key;    /* of the parent and this piece's tokens */
    piece_kind kind;
    int page, rows;
} piece_name;

digest piece_key(digest parent, const wyrm_token *tokens, int rows);

enum { PIECE_FILE_NAME_BYTES = 96 };
void piece_name_format(const piece_name *name, char *text);
bool piece_name_parse(const char *text, piece_name *name);

typedef struct piece {
    piece_name name;
    wyrm_token tokens[PAGE_TOKENS];
    bool has_tokens; /* false while only its file's name has been seen */
    bool on_disk;
    bool sound;     /* its file was written or checked by this process */
    bool from_file; /* its data were worked out from a file's */
    bool queued;    /* the writer has it, so neither it nor its data may be freed */
    bool listed;    /* seen in the last listing of the folder */
    void *data;     /* NULL unless it is in memory */
    int64_t used;   /* nanoseconds since 1970 */
    struct piece *next_queued;
} piece;

#endif
