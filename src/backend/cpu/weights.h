/* A plan's matrices: packed once into panels, or left in the file to be packed as they are used. */
#ifndef BACKEND_CPU_WEIGHTS_H
#define BACKEND_CPU_WEIGHTS_H

#include "backend/cpu/kernels.h"
#include "base/memory.h"
#include "base/pool.h"
#include "plan/plan.h"

typedef struct weights {
    const matrix *source;
    uint8_t *panels; /* NULL while it is only in the file */
} weights;

static inline bool op_is_streamed(const op *o) {
    return o->kind == OP_EXPERTS && o->experts.resident_bytes;
}

typedef struct weight_store {
    weights *all; /* op by op */
    int count;
    uint8_t *region;
    size_t region_bytes;
} weight_store;

/* `store->all` lives in `tables`. The caller has entered the pool. Fails only for lack of memory. */
bool weights_load(weight_store *store, const plan *p, const cpu_kernels *k, bool repack, thread_pool *pool,
                  arena *tables);
/* Keeps them in memory, but for experts that are read from storage, or warns that it cannot. */
bool weights_lock(const weight_store *store, const plan *p);
void weights_free(weight_store *store);

size_t weights_packed_bytes(const cpu_kernels *k, const matrix *m);
/* Fills the panels from `first_row`, which begins one, with `rows`: those of the source, or a copy. */
void weights_pack_rows(const cpu_kernels *k, const weights *w, int first_row, const matrix *rows);

/* Asks for huge pages, which spare the TLB and the first touch most of their work. */
void region_prefer_huge(void *region, size_t bytes);
/* Keeps it in memory, or warns that it cannot. */
bool region_lock(const void *region, size_t bytes);

#endif
