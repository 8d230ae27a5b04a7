/* A whole sequence, checkpoints included, as one file. */
#ifndef CACHE_SLOT_FILE_H
#define CACHE_SLOT_FILE_H

#include "cache/cache.h"

/* The cache's identity must be ready. A sequence that is not for this tenant is saved as an empty one. Only a
 * slot file is replaced, whole or not at all, and never by an empty one. */
wyrm_status slot_file_save(wyrm_cache *c, int index, digest tenant, const char *path, uint64_t *bytes,
                           wyrm_error *err);

/* Maps a file and checks all of it, on any thread. Unmap it even after a failure. */
wyrm_status slot_file_open(wyrm_cache *c, digest tenant, const char *path, int context, mapping *map,
                           wyrm_error *err);
wyrm_status slot_file_restore(wyrm_cache *c, int index, const mapping *map, wyrm_error *err);

#endif
