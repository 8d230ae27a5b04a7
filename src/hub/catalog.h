/* The recommended models, each with a short name. */
#ifndef HUB_CATALOG_H
#define HUB_CATALOG_H

#include <stdbool.h>
#include <stddef.h>

typedef struct catalog_model {
    const char *short_name;
    const char *name; /* OWNER/REPO:QUANT */
    const char *file; /* the GGUF file in the repository; NULL if the model is converted */
    const char *note;
    /* Roughly. The weights leave out tables that are read a row at a time, such as Gemma 4's per-layer
     * embeddings, and a token's weights also the experts that it does not use. */
    int download_mib, weight_mib, token_mib;
} catalog_model;

/* NULL past the last. */
const catalog_model *catalog_at(size_t index);

/* By either name, in any case. NULL if there is none. */
const catalog_model *catalog_find(const char *name);

/* The small model of the same family that can draft for this one, or NULL. */
const catalog_model *catalog_sibling(const char *name);

/* Whether a pull also downloads a projector, which `download_mib` leaves out. */
bool catalog_adds_projector(const catalog_model *model);

/* The short name of a model if it has one, or else `name`. */
const char *catalog_shortest_name(const char *name);

#endif
