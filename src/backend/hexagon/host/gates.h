/* The tables of dsp_gate, in protocol.h. */
#ifndef BACKEND_HEXAGON_GATES_H
#define BACKEND_HEXAGON_GATES_H

#include "backend/hexagon/protocol.h"
#include "model/kinds.h"

/* Fills in `table`, unless it is NULL, and returns the gate's segment_bits; or -1 for an activation that is
 * not x times such a gate. */
int gate_tabulate(activation kind, uint16_t *table);

#endif
