/* Who holds which KV pages of one pool, and which lanes have their contents. Sequences and checkpoints share
 * a page by counting references. */
#ifndef ENGINE_PAGES_H
#define ENGINE_PAGES_H

#include "engine/lane.h"

enum { NO_PAGE = -1 };

typedef struct page_use {
    int references;
    int filled; /* positions that some holder may be reading; writing at or past this disturbs nobody */
    int rows[MAX_LANES]; /* how many of the first positions each lane has */
    int next_free;       /* while nobody holds it */
} page_use;

typedef struct page_store {
    lane *lanes; /* [MAX_LANES] */
    page_pool pool;
    page_use *pages;
    size_t capacity;
    int n_pages;
    int usual_most; /* it grows past this only a little at a time */
    int first_free;
    void *portable;        /* room for one page */
    uint64_t pages_handed; /* from one lane to the other, so far */
} page_store;

/* The most positions of the page that any lane has. */
int page_rows_held(const page_store *store, int32_t page);

/* Leaves the page in store->portable. Fails if a fault has taken some of its first `rows` positions. */
wyrm_status page_read(page_store *store, int32_t page, int rows, wyrm_error *err);

/* Hands the page over, unless that lane has its first `rows` positions. */
wyrm_status page_fetch(page_store *store, int32_t page, int rows, int to_lane, wyrm_error *err);

/* Makes `*page` safe for a lane to write at offsets `first` to `end` - 1, replacing it by a new page if it
 * is NO_PAGE and by a copy if another holder can see those positions. This is the only place where the KV
 * memory grows. */
wyrm_status page_prepare_write(page_store *store, int32_t *page, int first, int end, int on_lane,
                               wyrm_error *err);

void pages_forget_lane(page_store *store, int closed_lane);
/* Zeroes the pages that nobody holds. A kernel gives a page's unused rows no weight, which is not enough if
 * they are not finite. */
wyrm_status pages_wipe_free(page_store *store, size_t page_bytes, wyrm_error *err);

/* Both accept NO_PAGE. */
int32_t page_share(page_store *store, int32_t page);
void page_drop(page_store *store, int32_t *page);

#endif
