/* Blocks of 256 activations share one scale, and real models have a few that are dozens of times the rest.
 * The chunks that hold those are set apart: zero in their block, and multiplied alone with a scale of their
 * own. */
#ifndef BACKEND_CPU_OUTLIERS_H
#define BACKEND_CPU_OUTLIERS_H

#include "backend/cpu/program.h"

/* Of a block's chunks. */
enum { MOST_APART = 3 };

/* What is set apart, for each slot of an input. */
typedef struct outliers {
    int blocks, slots;
    uint8_t *masks;         /* [block][slot]: a bit for each chunk */
    chunk *plain, *widened; /* [slot][block][MOST_APART], or twice that; NULL if no reader takes them so */
} outliers;

outliers outliers_carve(carver *c, int cols, int slots, bool widened);

/* Rounds one token into `chunks`, and what it sets apart into the only slot of `own`. `peaks` is scratch,
 * with a float for each chunk. */
void outliers_round(const cpu_kernels *k, const float *x, int cols, float *peaks, chunk *chunks,
                    const outliers *own);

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
