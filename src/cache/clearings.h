/* How often the prompts have been cleared, which tells running processes to forget those in their memory. A
 * count is the length of a file without data, so it can be raised on a full disk. */
#ifndef CACHE_CLEARINGS_H
#define CACHE_CLEARINGS_H

#include "base/error.h"

/* For the models with this outline, or for all if it is NULL. */
wyrm_status clearings_add(const uint64_t *outline, wyrm_error *err);
/* Of both kinds together, or `unknown` if they cannot be read. */
int64_t clearings_count(uint64_t outline, int64_t unknown);

#endif
