/* Finds what can draft for a model among the files that were pulled. */
#include "base/log.h"
#include "hub/catalog.h"
#include "hub/store.h"
#include "wyrm/draft.h"

/* The model works without it, so only a lack of memory is an error. */
static wyrm_status offer(wyrm_model *model, const char *path, wyrm_error *err) {
    wyrm_error why;
    const wyrm_status status = wyrm_model_add_drafter(model, path, true, &why);
    if (status == WYRM_ERR_MEMORY)
        return FAIL_MEMORY(err);
    if (status != WYRM_OK)
        LOG_WARNING("going on without a drafter: %s", why.message);
    return WYRM_OK;
}

wyrm_status wyrm_model_find_drafters(wyrm_model *model, wyrm_error *err) {
    char path[PATH_BYTES];
    const char *own = wyrm_model_describe(model)->path;
    if (!(wyrm_model_drafters(model) & WYRM_DRAFT_HEAD) && companion_find(own, COMPANION_HEAD, path))
        TRY(offer(model, path, err));
    /* A head guesses better than a second model, and in far less memory. */
    if (wyrm_model_drafters(model) != WYRM_DRAFT_NGRAMS)
        return WYRM_OK;
    const catalog_model *sibling = catalog_sibling(store_name_of(own).text);
    return sibling && store_resolve(sibling->name, path, NULL) == WYRM_OK ? offer(model, path, err) : WYRM_OK;
}
