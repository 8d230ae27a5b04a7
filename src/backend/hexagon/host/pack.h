/* Packs weights into the forms of protocol.h. */
#ifndef BACKEND_HEXAGON_PACK_H
#define BACKEND_HEXAGON_PACK_H

#include "backend/hexagon/protocol.h"
#include "base/pool.h"
#include "gguf/matrix.h"

/* All but the places, as if it were alone. */
dsp_matrix pack_describe(const matrix *m);
size_t pack_bytes(const matrix *m);

/* Into zeroed memory. False if a weight is not finite, which qfloat before v79 would hide. */
bool pack_matrix(thread_pool *pool, const matrix *m, const dsp_matrix *d, uint8_t *buffer);
/* For a type with levels, into a zeroed vector. */
void pack_table(const tensor_type *type, uint16_t *table);

#endif
