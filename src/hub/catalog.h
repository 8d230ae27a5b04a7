/* The recommended models, each with a short name. */
#ifndef HUB_CATALOG_H
#define HUB_CATALOG_H

#include <stddef.h>

typedef struct catalog_model {
    const char *short_name;
    const char *name; /* OWNER/REPO:QUANT */
    const char *file; /* the GGUF file in the repository; NULL if the model is converted */
    const char *note;
    double download_gib; /* roughly */
} catalog_model;

/* NULL past the last. */
const catalog_model *catalog_at(size_t index);

/* By either name, in any case. NULL if there is none. */
const catalog_model *catalog_find(const char *name);

/* The short name of a model if it has one, or else `name`. */
const char *catalog_shortest_name(const char *name);

#endif
