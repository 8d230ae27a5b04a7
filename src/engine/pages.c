#include "engine/pages.h"

#include "base/util.h"

/* Growing makes a GPU bind its kernels again, so it is done in a few large slabs. */
enum { FIRST_SLAB_PAGES = 16, SPARE_PAGES = 4 };

static wyrm_status add_slab(page_store *store, wyrm_error *err) {
    const int slab = MAX(FIRST_SLAB_PAGES, store->n_pages / 2);
    const int room = store->usual_most - store->n_pages;
    const int wanted = store->n_pages + (room > 0 ? MIN(slab, room) : MAX(SPARE_PAGES, store->n_pages / 4));
    if (!ARRAY_RESERVE(store->pages, store->capacity, (size_t)wanted))
        return FAIL_MEMORY(err);
    TRY(pipeline_reserve(store->pipeline, store->pool, wanted, err));
    for (int i = store->n_pages; i < wanted; i++)
        store->pages[i] = (page_use){.next_free = i + 1 < wanted ? i + 1 : NO_PAGE};
    store->first_free = store->n_pages;
    store->n_pages = wanted;
    return WYRM_OK;
}

wyrm_status page_take(page_store *store, int32_t *page, wyrm_error *err) {
    if (store->first_free == NO_PAGE)
        TRY(add_slab(store, err));
    *page = store->first_free;
    store->first_free = store->pages[*page].next_free;
    store->pages[*page] = (page_use){.references = 1};
    return WYRM_OK;
}

wyrm_status page_prepare_write(page_store *store, int32_t *page, int first, int end, wyrm_error *err) {
    if (*page == NO_PAGE) {
        TRY(page_take(store, page, err));
    } else if (store->pages[*page].references > 1 && first < store->pages[*page].filled) {
        int32_t copy;
        TRY(pipeline_read_page(store->pipeline, store->pool, *page, store->portable, err));
        TRY(page_take(store, &copy, err));
        const wyrm_status status =
            pipeline_write_page(store->pipeline, store->pool, copy, store->portable, err);
        page_drop(store, status == WYRM_OK ? page : &copy);
        TRY(status);
        *page = copy;
    }
    store->pages[*page].filled = end;
    return WYRM_OK;
}

int32_t page_share(page_store *store, int32_t page) {
    if (page != NO_PAGE)
        store->pages[page].references++;
    return page;
}

void page_drop(page_store *store, int32_t *page) {
    if (*page != NO_PAGE && --store->pages[*page].references == 0) {
        store->pages[*page].next_free = store->first_free;
        store->first_free = *page;
    }
    *page = NO_PAGE;
}
