/* Real models have a few activations that are dozens of times the rest, and spoil any scale that they share
 * with other chunks. A chunk that holds one is set apart: it is rounded and multiplied alone, and only what
 * that rounding missed stays in its place. */
#ifndef BACKEND_CPU_OUTLIERS_H
#define BACKEND_CPU_OUTLIERS_H

#include "backend/cpu/program.h"

/* Of the chunks in a block, which here is always 256 columns, or what is left of a row. */
enum { MOST_APART = 3 };

/* What is set apart, for each slot of an input. */
typedef struct outliers {
    int blocks, slots;
    uint8_t *masks;         /* [block][slot]: a bit for each chunk */
    chunk *plain, *widened; /* [slot][block][MOST_APART], or twice that; NULL if no reader takes them so */
} outliers;

outliers outliers_carve(carver *c, int cols, int slots, bool widened);

/* Sets one token's outliers apart, into the only slot of `own`. Returns what is left: x itself, or `room`,
 * which is as long. `peaks` is scratch, with a float for each chunk. */
const float *outliers_extract(const cpu_kernels *k, const float *x, int cols, const outliers *own,
                              float *peaks, float *room);

/* From the only slot of `own`. */
void outliers_store(const cpu_kernels *k, const outliers *own, const outliers *all, int slot_index);

typedef struct outlier {
    const chunk *a;
    int col, token;
} outlier;

/* Those of some tokens, in the order of their blocks. */
typedef struct outlier_list {
    outlier *items;
    int *starts; /* for each strip, and for the end: the first item that is not before it */
} outlier_list;

outlier_list outlier_list_carve(carver *c, int cols, int tokens);

/* Returns how many there are. */
int outliers_list(const outliers *all, bool widened, int first_slot, int tokens, const outlier_list *list);

#endif
