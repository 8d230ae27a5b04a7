/* The experts of a mixture that is larger than memory. The most used stay packed in a fixed number of slots,
 * and threads of the cache's own read the others from storage while the pool computes. */
#ifndef BACKEND_CPU_EXPERT_CACHE_H
#define BACKEND_CPU_EXPERT_CACHE_H

#include "backend/cpu/weights.h"

typedef struct expert_cache expert_cache;
/* The experts of one op. */
typedef struct expert_layer expert_layer;

/* For the plan's ops that have `resident_bytes`; NULL if none has. It sets and clears the panels of their
 * weights in `store`. All but `err` outlive the cache. */
wyrm_status expert_cache_open(const plan *p, weight_store *store, const cpu_kernels *k, bool lock,
                              expert_cache **cache, wyrm_error *err);
void expert_cache_close(expert_cache *cache);

/* Of the slots whose pages have yet to be touched; 0 for NULL. */
size_t expert_cache_unfilled_bytes(const expert_cache *cache);

/* Begins an op, in which counts[e] of `rows` tokens chose expert e. */
expert_layer *expert_cache_begin(expert_cache *cache, const op_experts *o, const int *counts, int rows);

/* Two groups of this many experts can be held at once. */
enum { MOST_GROUP_EXPERTS = 16 };
int expert_layer_group_size(const expert_layer *layer);

/* Holds some of the chosen experts until they are released, and starts reading those that are absent. */
void expert_layer_hold(expert_layer *layer, const int *experts, int count);
void expert_layer_release(expert_layer *layer, const int *experts, int count);

typedef enum expert_part { EXPERT_GATE_UP, EXPERT_DOWN, N_EXPERT_PARTS } expert_part;

/* Waits until that part of any of these held experts is in memory, moves all such to the front, and says how
 * many they are. Once a read has failed, so does every call. */
wyrm_status expert_layer_await(expert_layer *layer, expert_part part, int *experts, int count, int *ready,
                               wyrm_error *err);

#endif
