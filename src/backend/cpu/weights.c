#include "backend/cpu/weights.h"

#include "base/log.h"
#include "base/util.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* A task packs about this much and then releases its source, which bounds what is resident twice. */
enum { PIECE_BYTES = 4 << 20, ROUND_PIECES = 32, PANEL_ALIGN = 128 };

static size_t panels_bytes(const cpu_kernels *k, const matrix *m) {
    return ROUND_UP((size_t)ROUND_UP(m->rows, k->panel_rows) * packed_bytes(m->type, m->cols), PANEL_ALIGN);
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
    const int lanes = job->kernels->panel_rows;
    for (int row = 0; row < m.rows; row += lanes) {
        const panel_source source = {matrix_row(&m, row), matrix_row_bytes(&m), MIN(lanes, m.rows - row),
                                     m.cols, matrix_row(&m, MIN(row + lanes, m.rows))};
        uint8_t *panel =
            part->weights->panels + (size_t)(part->first_row + row) * packed_bytes(m.type, m.cols);
        job->kernels->types[m.type->id].pack(&source, panel);
    }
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
            store->region_bytes += is_packed(o, repack) ? panels_bytes(k, op_matrix(o, i)) : 0;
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
                next += panels_bytes(k, w->source);
                ok = ok && add_pieces(&job, w);
            }
        }
    if (ok)
        pack_all(&job, store, pool);
    free(job.pieces);
    return ok;
}

void weights_lock(const weight_store *store) {
    bool locked = mlock(store->region, store->region_bytes) == 0;
    for (int i = 0; i < store->count && locked; i++)
        if (!store->all[i].panels)
            locked = mlock(store->all[i].source->data, matrix_bytes(store->all[i].source)) == 0;
    if (!locked)
        LOG_WARNING("cannot lock the weights in memory: %s; raise `ulimit -l`, or leave out --mlock",
                    strerror(errno));
}

void weights_free(weight_store *store) {
    region_free(store->region, store->region_bytes);
}
