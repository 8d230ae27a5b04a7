/* The recommended models as JSON, for the page and for `wyrm list --available`. */
#ifndef SERVER_CATALOG_H
#define SERVER_CATALOG_H

#include "hub/catalog.h"
#include "wyrm.h"

#include <jansson.h>

/* `spare_bytes` are in use now, by models that would make way. */
wyrm_estimate catalog_estimate(const catalog_model *model, uint64_t spare_bytes);

/* These give NULL if memory ran out. */
json_t *catalog_as_json(uint64_t spare_bytes);
json_t *estimate_as_json(const wyrm_estimate *estimate);

#endif
