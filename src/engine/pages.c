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
    for (int i = store->n_pages; i < wanted; i++)
        store->pages[i] = (page_use){.next_free = i + 1 < wanted ? i + 1 : NO_PAGE};
    store->first_free = store->n_pages;
    store->n_pages = wanted;
    return WYRM_OK;
}

static wyrm_status take_page(page_store *store, int32_t *page, wyrm_error *err) {
    if (store->first_free == NO_PAGE)
        TRY(add_slab(store, err));
    *page = store->first_free;
    store->first_free = store->pages[*page].next_free;
    store->pages[*page] = (page_use){.references = 1};
    return WYRM_OK;
}

static int best_holder(const page_use *use) {
    int best = 0;
    for (int i = 1; i < MAX_LANES; i++)
        best = use->rows[i] >= use->rows[best] ? i : best;
    return best;
}

int page_rows_held(const page_store *store, int32_t page) {
    return page == NO_PAGE ? 0 : store->pages[page].rows[best_holder(&store->pages[page])];
}

wyrm_status page_read(page_store *store, int32_t page, int rows, wyrm_error *err) {
    const int held = page_rows_held(store, page);
    if (held == 0 || held < rows)
        return FAIL(err, WYRM_ERR_DEVICE, "part of the KV cache was lost with a device that failed");
    return lane_read_page(&store->lanes[best_holder(&store->pages[page])], store->pool, page, held,
                          store->portable, err);
}

static wyrm_status copy_page(page_store *store, int32_t from, int rows, int32_t to, int to_lane,
                             wyrm_error *err) {
    TRY(page_read(store, from, rows, err));
    TRY(lane_reserve(&store->lanes[to_lane], store->pool, store->n_pages, err));
    TRY(lane_write_page(&store->lanes[to_lane], store->pool, to, store->portable, err));
    store->pages[to].rows[to_lane] = page_rows_held(store, from);
    return WYRM_OK;
}

wyrm_status page_fetch(page_store *store, int32_t page, int rows, int to_lane, wyrm_error *err) {
    if (store->pages[page].rows[to_lane] >= rows)
        return WYRM_OK;
    store->pages_handed++;
    return copy_page(store, page, rows, page, to_lane, err);
}

static wyrm_status take_own_copy(page_store *store, int32_t *page, int rows, int on_lane, wyrm_error *err) {
    int32_t copy;
    TRY(take_page(store, &copy, err));
    const wyrm_status status = rows ? copy_page(store, *page, rows, copy, on_lane, err) : WYRM_OK;
    page_drop(store, status == WYRM_OK ? page : &copy);
    TRY(status);
    *page = copy;
    return WYRM_OK;
}

wyrm_status page_prepare_write(page_store *store, int32_t *page, int first, int end, int on_lane,
                               wyrm_error *err) {
    if (*page == NO_PAGE || (store->pages[*page].references > 1 && first < store->pages[*page].filled))
        TRY(take_own_copy(store, page, first, on_lane, err));
    TRY(page_fetch(store, *page, first, on_lane, err));
    TRY(lane_reserve(&store->lanes[on_lane], store->pool, store->n_pages, err));
    page_use *use = &store->pages[*page];
    for (int i = 0; i < MAX_LANES; i++)
        use->rows[i] = i == on_lane ? end : MIN(use->rows[i], first);
    use->filled = end;
    return WYRM_OK;
}

void pages_forget_lane(page_store *store, int closed_lane) {
    for (int i = 0; i < store->n_pages; i++)
        store->pages[i].rows[closed_lane] = 0;
}

wyrm_status pages_wipe_free(page_store *store, size_t page_bytes, wyrm_error *err) {
    for (int i = 0; i < store->n_pages; i++)
        for (int on_lane = 0; on_lane < MAX_LANES && store->pages[i].references == 0; on_lane++)
            if (store->pages[i].rows[on_lane] > 0)
                TRY(lane_write_page(&store->lanes[on_lane], store->pool, i,
                                    memset(store->portable, 0, page_bytes), err));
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
