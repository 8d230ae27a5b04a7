/* A KV page in the portable form, whole or with only its first rows.
 *
 * The first `rows` positions of a page are packed: for each layer of the pool in turn, that many keys and
 * then that many values. With PAGE_TOKENS rows this is the portable page itself. */
#ifndef ENGINE_PAGE_FORM_H
#define ENGINE_PAGE_FORM_H

#include "plan/layout.h"

void page_pack(const layout *y, page_pool pool, const void *page, int rows, void *packed);
/* The other rows become zero. */
void page_unpack(const layout *y, page_pool pool, const void *packed, int rows, void *page);

bool page_is_finite(const layout *y, page_pool pool, const void *page, int rows);
bool packed_is_finite(const layout *y, page_pool pool, const void *packed, int rows);

#endif
