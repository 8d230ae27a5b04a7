/* Who holds which KV pages of one pool. Sequences and checkpoints share a page by counting references. */
#ifndef ENGINE_PAGES_H
#define ENGINE_PAGES_H

#include "engine/pipeline.h"

enum { NO_PAGE = -1 };

typedef struct page_use {
    int references;
    int filled;    /* positions that some holder may be reading; writing at or past this disturbs nobody */
    int next_free; /* while nobody holds it */
} page_use;

typedef struct page_store {
    pipeline *pipeline;
    page_pool pool;
    page_use *pages;
    size_t capacity;
    int n_pages;    /* that exist on the devices */
    int usual_most; /* it grows past this only a little at a time */
    int first_free;
    void *portable; /* room for one page */
} page_store;

/* A page that nobody else holds. This is the only place where the devices' KV memory grows. */
wyrm_status page_take(page_store *store, int32_t *page, wyrm_error *err);

/* Makes `*page` safe to write at offsets `first` to `end` - 1, replacing it by a new page if it is NO_PAGE
 * and by a copy if another holder can see those positions. */
wyrm_status page_prepare_write(page_store *store, int32_t *page, int first, int end, wyrm_error *err);

/* Both accept NO_PAGE. */
int32_t page_share(page_store *store, int32_t page);
void page_drop(page_store *store, int32_t *page);

#endif
