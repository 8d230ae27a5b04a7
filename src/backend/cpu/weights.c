#include "backend/cpu/weights.h"

#include "base/log.h"
#include "base/util.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* A task packs about this much and then releases its source, which bounds what is resident twice. */
enum { PIECE_BYTES = 4 << 20, ROUND_PIECES = 32, PANEL_ALIGN = 128 };

size_t weights_packed_bytes(const cpu_kernels *k, const matrix *m) {
    return ROUND_UP((size_t)ROUND_UP(m->rows, k->panel_rows) * packed_bytes(m->type, m->cols), PANEL_ALIGN);
}

void weights_pack_rows(const cpu_kernels *k, const weights *w, int first_row, const matrix *rows) {
    const int lanes = k->panel_rows;
    for (int row = 0; row < rows->rows; row += lanes) {
        const panel_source source = {matrix_row(rows, row), matrix_row_bytes(rows),
                                     MIN(lanes, rows->rows - row), rows->cols,
                                     matrix_row(rows, MIN(row + lanes, rows->rows))};
        k->types[rows->type->id].pack(&source, w->panels + (size_t)(first_row + row) *
                                                               packed_bytes(rows->type, rows->cols));
    }
}

typedef struct piece {
    const weights *weights;
    int first_row, rows;
} piece;

typedef struct pack_job {
    const cpu_kernels *kernels;
    piece *pieces;
    size_t count, capacity, first;
} pack_job;

static void pack_piece(void *context, int task, int thread) {
    (void)thread;
    const pack_job *job = context;
    const piece *part = &job->pieces[job->first + (size_t)task];
    const matrix m = matrix_slice(part->weights->source, part->first_row, part->rows);
    weights_pack_rows(job->kernels, part->weights, part->first_row, &m);
    matrix_release(&m);
}

static bool add_pieces(pack_job *job, const weights *w) {
    const matrix *m = w->source;
    const int rows = ROUND_UP((int)(PIECE_BYTES / matrix_row_bytes(m)) + 1, job->kernels->panel_rows);
    for (int first = 0; first < m->rows; first += rows) {
        if (!ARRAY_RESERVE(job->pieces, job->capacity, job->count + 1))
            return false;
        job->pieces[job->count++] = (piece){w, first, MIN(rows, m->rows - first)};
    }
    return true;
}

/* A fault maps up to 2 MiB around it, which brings back the edges of pieces that were released before. */
static void pack_all(pack_job *job, const weight_store *store, thread_pool *pool) {
    for (; job->first < job->count; job->first += ROUND_PIECES) {
        pool_run(pool, pack_piece, job, (int)MIN(ROUND_PIECES, job->count - job->first));
        pool_yield(pool); /* another model may be replying */
        const weights *last = job->pieces[MIN(job->first + ROUND_PIECES, job->count) - 1].weights;
        const bool done = job->first + ROUND_PIECES >= job->count;
        /* Between rounds, only recent matrices can be neighbours; a model may have thousands. */
        for (const weights *w = done || last - store->all < 256 ? store->all : last - 256; w <= last; w++)
            if (w->panels)
                matrix_release(w->source);
    }
}

static bool is_packed(const op *o, bool repack) {
    return repack && !(o->kind == OP_EXPERTS && o->experts.keep_mapped);
}

void region_prefer_huge(void *region, size_t bytes) {
    madvise(region, bytes, MADV_HUGEPAGE);
}

bool weights_load(weight_store *store, const plan *p, const cpu_kernels *k, bool repack, thread_pool *pool,
                  arena *tables) {
    int count = 0;
    for (const op *o = p->ops; o < p->ops + p->n_ops; o++)
        for (int i = 0; i < op_matrix_count(o); i++, count++)
            store->region_bytes += is_packed(o, repack) ? weights_packed_bytes(k, op_matrix(o, i)) : 0;
    store->all = ARENA_NEW(tables, weights, count);
    store->region = region_alloc(store->region_bytes);
    if (!store->all || !store->region)
        return false;
    region_prefer_huge(store->region, store->region_bytes);

    pack_job job = {.kernels = k};
    uint8_t *next = store->region;
    bool ok = true;
    for (const op *o = p->ops; o < p->ops + p->n_ops; o++)
        for (int i = 0; i < op_matrix_count(o); i++) {
            weights *w = &store->all[store->count++];
            w->source = op_matrix(o, i);
            if (is_packed(o, repack)) {
                w->panels = next;
                next += weights_packed_bytes(k, w->source);
                ok = ok && add_pieces(&job, w);
            }
        }
    if (ok)
        pack_all(&job, store, pool);
    free(job.pieces);
    return ok;
}

bool region_lock(const void *region, size_t bytes) {
    const bool locked = mlock(region, bytes) == 0;
    if (!locked)
        LOG_WARNING("cannot lock the weights in memory: %s; raise `ulimit -l`, or leave out --mlock",
                    strerror(errno));
    return locked;
}

bool weights_lock(const weight_store *store, const plan *p) {
    bool locked = region_lock(store->region, store->region_bytes);
    const weights *w = store->all;
    for (const op *o = p->ops; o < p->ops + p->n_ops; o++)
        for (int i = 0; i < op_matrix_count(o); i++, w++)
            if (locked && !w->panels && !op_is_streamed(o))
                locked = region_lock(w->source->data, matrix_bytes(w->source));
    return locked;
}

void weights_free(weight_store *store) {
    region_free(store->region, store->region_bytes);
}
