/* Repacks weights, without loss, into the panels that kernels/shared.h describes. */
#ifndef OPENCL_PACK_H
#define OPENCL_PACK_H

#include "backend/opencl/kernels/shared.h"
#include "base/util.h"
#include "gguf/matrix.h"

int form_of(const tensor_type *type);

static inline int panel_cells(int cols) {
    return DIV_UP(cols, BLOCK_COLS) * PANEL_ROWS;
}

static inline size_t panel_bytes(int form, int cols) {
    return (size_t)16 * PANEL_UNITS(form, (size_t)panel_cells(cols));
}

/* Each of `rows` is a row of `cols` weights of `type`, or NULL for one of zeros. */
void pack_panel(const tensor_type *type, int cols, const uint8_t *const rows[PANEL_ROWS], uint8_t *panel);

#endif
