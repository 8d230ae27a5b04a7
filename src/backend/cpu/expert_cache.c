#include "backend/cpu/expert_cache.h"

#include "base/log.h"
#include "base/thread.h"
#include "base/util.h"
#include "gguf/watch.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum {
    READERS = 4,          /* flash reaches its full speed only with several reads in flight */
    READ_BYTES = 1 << 20, /* in one read, unless a panel is larger */
    HALF_LIFE = 16,       /* in tokens, of a choice's weight in an expert's use; best on Granite's routing */
    MATRICES = 3,         /* gate, up and down */
    MOST_READS = 2 * MOST_GROUP_EXPERTS * MATRICES,
};

typedef struct expert {
    weights *matrices[MATRICES];
    float use;                  /* the share of recent tokens that chose it */
    bool chosen, held;          /* by the present op, which has yet to finish with it; in a group */
    int unread[N_EXPERT_PARTS]; /* rows; under the lock */
} expert;

/* The slots for all experts of one size. Layers differ where a file mixes its types. */
typedef struct slot_pool {
    size_t slot_bytes, room;
    int n_experts, n_slots;
    uint8_t *slots;
    expert **owners; /* [n_slots]; NULL for a free slot */
} slot_pool;

struct expert_layer {
    expert_cache *cache;
    const op_experts *op;
    slot_pool *pool;
    expert *experts;
};

/* What remains to be read of one matrix. */
typedef struct pending_read {
    const weights *matrix;
    int *unread;
    int first_row;
} pending_read;

typedef struct reader {
    expert_cache *cache;
    pthread_t thread;
    uint8_t *buffer;
} reader;

struct expert_cache {
    const cpu_kernels *kernels;
    arena tables;
    expert_layer *layers;
    slot_pool *pools;
    int n_layers, n_pools;
    uint8_t *region; /* the readers' buffers, and then the slots */
    size_t region_bytes, unfilled_bytes;
    reader readers[READERS];
    int n_readers;
    uint64_t hits, misses, bytes_read;

    pthread_mutex_t lock; /* over all that follows */
    pthread_cond_t queued, arrived;
    pending_read queue[MOST_READS]; /* a ring */
    int head, n_queued;
    bool closing;
    wyrm_error failure;
};

static int rows_in_a_read(const matrix *m) {
    return MAX(1, (int)(READ_BYTES / matrix_row_bytes(m)) / MAX_PANEL_ROWS) * MAX_PANEL_ROWS;
}

static size_t buffer_bytes(const plan *p) {
    size_t most = 0;
    for (const op *o = p->ops; o < p->ops + p->n_ops; o++) {
        if (!op_is_streamed(o))
            continue;
        const matrix *const matrices[] = {o->experts.gate, o->experts.up, o->experts.down};
        for (int i = 0; i < MATRICES; i++) {
            const int rows = MIN(rows_in_a_read(matrices[i]), matrices[i]->rows);
            most = MAX(most, watch_buffer_bytes((size_t)rows * matrix_row_bytes(matrices[i])));
        }
    }
    return most;
}

static wyrm_status read_rows(const reader *r, const weights *w, int first_row, int rows, wyrm_error *err) {
    matrix part = matrix_slice(w->source, first_row, rows);
    if (part.mapped)
        TRY(watch_read(part.data, matrix_bytes(&part), r->buffer, &part.data, err));
    weights_pack_rows(r->cache->kernels, w, first_row, &part);
    return WYRM_OK;
}

static void *run_reader(void *argument) {
    const reader *r = argument;
    expert_cache *c = r->cache;
    pthread_mutex_lock(&c->lock);
    while (!c->closing) {
        if (c->n_queued == 0) {
            pthread_cond_wait(&c->queued, &c->lock);
            continue;
        }
        const pending_read taken = c->queue[c->head];
        const matrix *m = taken.matrix->source;
        const int rows = MIN(rows_in_a_read(m), m->rows - taken.first_row);
        if ((c->queue[c->head].first_row += rows) == m->rows) {
            c->head = (c->head + 1) % MOST_READS;
            c->n_queued--;
        }
        pthread_mutex_unlock(&c->lock);
        wyrm_error why;
        const wyrm_status status = read_rows(r, taken.matrix, taken.first_row, rows, &why);
        pthread_mutex_lock(&c->lock);
        if (status != WYRM_OK)
            c->failure = why;
        if (status != WYRM_OK || (*taken.unread -= rows) == 0)
            pthread_cond_signal(&c->arrived);
    }
    pthread_mutex_unlock(&c->lock);
    return NULL;
}

static bool add_layer(expert_cache *c, const op_experts *o, weights *first) {
    const size_t bytes = weights_packed_bytes(c->kernels, o->gate) + weights_packed_bytes(c->kernels, o->up) +
                         weights_packed_bytes(c->kernels, o->down);
    slot_pool *pool = c->pools;
    while (pool < c->pools + c->n_pools && pool->slot_bytes != bytes)
        pool++;
    c->n_pools += pool == c->pools + c->n_pools;
    pool->slot_bytes = bytes;
    pool->room += o->resident_bytes;
    pool->n_experts += o->n_experts;
    expert *experts = ARENA_NEW(&c->tables, expert, o->n_experts);
    for (int i = 0; experts && i < o->n_experts * MATRICES; i++)
        experts[i % o->n_experts].matrices[i / o->n_experts] = first + i;
    c->layers[c->n_layers++] = (expert_layer){c, o, pool, experts};
    return experts;
}

static bool allocate(expert_cache *c, const plan *p, weight_store *store) {
    c->layers = ARENA_NEW(&c->tables, expert_layer, p->n_ops);
    c->pools = ARENA_NEW(&c->tables, slot_pool, p->n_ops);
    if (!c->layers || !c->pools)
        return false;
    weights *first = store->all;
    double room = 0;
    for (const op *o = p->ops; o < p->ops + p->n_ops; first += op_matrix_count(o++)) {
        if (!op_is_streamed(o))
            continue;
        if (!add_layer(c, &o->experts, first))
            return false;
        room += (double)o->experts.resident_bytes;
    }

    const size_t buffer = buffer_bytes(p);
    c->region_bytes = READERS * buffer;
    const double for_slots = 1 - (double)c->region_bytes / room;
    for (slot_pool *pool = c->pools; pool < c->pools + c->n_pools; pool++) {
        const double fitting = for_slots * (double)pool->room / (double)pool->slot_bytes;
        pool->n_slots = (int)MAX(2, MIN(fitting, pool->n_experts));
        c->region_bytes += (size_t)pool->n_slots * pool->slot_bytes;
        if (!(pool->owners = ARENA_NEW(&c->tables, expert *, pool->n_slots)))
            return false;
    }
    if (!(c->region = region_alloc(c->region_bytes)))
        return false;
    region_prefer_huge(c->region, c->region_bytes);
    uint8_t *next = c->region;
    for (int i = 0; i < READERS; i++, next += buffer)
        c->readers[i] = (reader){.cache = c, .buffer = next};
    for (slot_pool *pool = c->pools; pool < c->pools + c->n_pools; pool++) {
        pool->slots = next;
        c->unfilled_bytes += (size_t)pool->n_slots * pool->slot_bytes;
        next += (size_t)pool->n_slots * pool->slot_bytes;
    }
    return true;
}

wyrm_status expert_cache_open(const plan *p, weight_store *store, const cpu_kernels *k, bool lock,
                              expert_cache **cache, wyrm_error *err) {
    *cache = NULL;
    if (!buffer_bytes(p))
        return WYRM_OK;
    expert_cache *c = calloc(1, sizeof *c);
    if (!c)
        return FAIL_MEMORY(err);
    c->kernels = k;
    pthread_mutex_init(&c->lock, NULL);
    pthread_cond_init(&c->queued, NULL);
    pthread_cond_init(&c->arrived, NULL);
    wyrm_status status = allocate(c, p, store) ? WYRM_OK : FAIL_MEMORY(err);
    while (status == WYRM_OK && c->n_readers < READERS) {
        reader *r = &c->readers[c->n_readers];
        status = thread_start(&r->thread, run_reader, r, err);
        c->n_readers += status == WYRM_OK;
    }
    if (status != WYRM_OK) {
        expert_cache_close(c);
        return status;
    }
    if (lock && region_lock(c->region, c->region_bytes))
        c->unfilled_bytes = 0;
    *cache = c;
    return WYRM_OK;
}

void expert_cache_close(expert_cache *c) {
    if (!c)
        return;
    pthread_mutex_lock(&c->lock);
    c->closing = true;
    pthread_cond_broadcast(&c->queued);
    pthread_mutex_unlock(&c->lock);
    for (int i = 0; i < c->n_readers; i++)
        pthread_join(c->readers[i].thread, NULL);
    if (c->misses)
        LOG_INFO("%" PRIu64 " experts were found in memory, and %" PRIu64 " read from storage (%.0f MiB)",
                 c->hits, c->misses, (double)c->bytes_read / MIB);
    pthread_cond_destroy(&c->arrived);
    pthread_cond_destroy(&c->queued);
    pthread_mutex_destroy(&c->lock);
    region_free(c->region, c->region_bytes);
    arena_free(&c->tables);
    free(c);
}

size_t expert_cache_unfilled_bytes(const expert_cache *c) {
    return c ? c->unfilled_bytes : 0;
}

expert_layer *expert_cache_begin(expert_cache *c, const op_experts *o, const int *counts, int rows) {
    expert_layer *layer = c->layers;
    while (layer->op != o)
        layer++;
    const float kept = exp2f(-(float)rows / HALF_LIFE);
    for (int i = 0; i < o->n_experts; i++) {
        expert *e = &layer->experts[i];
        e->use = kept * e->use + (1 - kept) * (float)counts[i] / (float)rows;
        e->chosen = counts[i] > 0;
    }
    return layer;
}

int expert_layer_group_size(const expert_layer *layer) {
    return MIN(layer->pool->n_slots / 2, MOST_GROUP_EXPERTS);
}

/* A use is at most 1, so an expert that this op has yet to run goes only if no other can. */
static float cost_of_evicting(const expert *e) {
    return !e ? -1 : e->held ? INFINITY : e->use + (e->chosen ? 2.0f : 0.0f);
}

static void give_slot(const expert_layer *layer, expert *e) {
    const slot_pool *pool = layer->pool;
    int slot = 0;
    for (int i = 1; i < pool->n_slots; i++)
        if (cost_of_evicting(pool->owners[i]) < cost_of_evicting(pool->owners[slot]))
            slot = i;
    uint8_t *panels = pool->slots + (size_t)slot * pool->slot_bytes;
    for (int i = 0; i < MATRICES; i++) {
        if (pool->owners[slot])
            pool->owners[slot]->matrices[i]->panels = NULL;
        e->matrices[i]->panels = panels;
        panels += weights_packed_bytes(layer->cache->kernels, e->matrices[i]->source);
    }
    if (!pool->owners[slot])
        layer->cache->unfilled_bytes -= MIN(layer->cache->unfilled_bytes, pool->slot_bytes);
    pool->owners[slot] = e;
}

static void queue_read(expert_cache *c, const weights *w, int *unread) {
    c->queue[(c->head + c->n_queued++) % MOST_READS] = (pending_read){w, unread, 0};
    *unread += w->source->rows;
    c->bytes_read += matrix_bytes(w->source);
}

void expert_layer_hold(expert_layer *layer, const int *experts, int count) {
    expert_cache *c = layer->cache;
    expert *absent[MOST_GROUP_EXPERTS];
    int n_absent = 0;
    for (int i = 0; i < count; i++) {
        expert *e = &layer->experts[experts[i]];
        e->held = true;
        if (!e->matrices[0]->panels)
            absent[n_absent++] = e;
    }
    c->hits += (uint64_t)(count - n_absent);
    c->misses += (uint64_t)n_absent;
    pthread_mutex_lock(&c->lock);
    /* After a failure the groups that were held stay so, and there may be no slot to give. */
    if (n_absent && c->failure.status == WYRM_OK) {
        for (int i = 0; i < n_absent; i++) {
            give_slot(layer, absent[i]);
            queue_read(c, absent[i]->matrices[0], &absent[i]->unread[EXPERT_GATE_UP]);
            queue_read(c, absent[i]->matrices[1], &absent[i]->unread[EXPERT_GATE_UP]);
        }
        /* These arrive while the others are being multiplied. */
        for (int i = 0; i < n_absent; i++)
            queue_read(c, absent[i]->matrices[2], &absent[i]->unread[EXPERT_DOWN]);
        pthread_cond_broadcast(&c->queued);
    }
    pthread_mutex_unlock(&c->lock);
}

void expert_layer_release(expert_layer *layer, const int *experts, int count) {
    for (int i = 0; i < count; i++)
        layer->experts[experts[i]].chosen = layer->experts[experts[i]].held = false;
}

wyrm_status expert_layer_await(expert_layer *layer, expert_part part, int *experts, int count, int *ready,
                               wyrm_error *err) {
    expert_cache *c = layer->cache;
    pthread_mutex_lock(&c->lock);
    for (*ready = 0; c->failure.status == WYRM_OK; pthread_cond_wait(&c->arrived, &c->lock)) {
        for (int i = 0; i < count; i++) {
            const int e = experts[i];
            if (layer->experts[e].unread[part] == 0) {
                experts[i] = experts[*ready];
                experts[(*ready)++] = e;
            }
        }
        if (*ready)
            break;
    }
    const wyrm_status status = *ready ? WYRM_OK : FAIL(err, c->failure.status, "%s", c->failure.message);
    pthread_mutex_unlock(&c->lock);
    return status;
}
