/* A plan as the DSP runs it. */
#ifndef BACKEND_HEXAGON_PROGRAM_H
#define BACKEND_HEXAGON_PROGRAM_H

#include "backend/backend.h"
#include "backend/hexagon/host/session.h"
#include "base/memory.h"

typedef struct npu_device {
    device base;
    uint32_t features; /* those that passed the self-test */
    bool strict;       /* being tested or verified, so doing without a feature is a failure */
    bool profile, warned;
} npu_device;

/* The window holds this many full segments, which keeps their number within the DSP's 16 mappings. */
enum { SEGMENTS_IN_WINDOW = 8 };

/* A buffer that the DSP maps while an op needs it: some ops' weights, or every page of some caches. */
typedef struct segment {
    shared_buffer memory;
    size_t bytes; /* of the weights, or of one page */
    bool holds_pages;
    page_pool pool;
} segment;

typedef struct npu_program {
    program base;
    const plan *plan;
    program_limits limits;
    uint32_t features;
    arena memory;

    shared_buffer main; /* a dsp_program, then ops, vectors, activations, states and scratch */
    uint32_t buffers[MAX_BUFFERS];
    segment *segments;
    int n_segments;
    struct cache_place {
        int segment;
        dsp_cache dsp;
    } *caches;
    int n_pages[N_POOLS];
    step_row revocable[MOST_REVOCABLE_ROWS]; /* the rows of the last such step */
} npu_program;

static inline dsp_program *program_header(const npu_program *p) {
    return (dsp_program *)p->main.data;
}

static inline dsp_op *program_ops(const npu_program *p) {
    return (dsp_op *)(p->main.data + program_header(p)->ops);
}

/* lower.c: lays the plan out in shared memory and packs its weights. */
wyrm_status program_lower(npu_program *p, wyrm_error *err);
size_t npu_packed_bytes(const op *o);
size_t npu_extra_scratch(const device *dev, const plan *p, const program_limits *limits);
/* Tells the DSP where a segment now is. */
void program_publish(const npu_program *p, int index);

/* state.c: as in backend.h. */
wyrm_status npu_reserve(program *prog, page_pool pool, int n_pages, wyrm_error *err);
wyrm_status npu_read_page(program *prog, page_pool pool, int page, void *portable, wyrm_error *err);
wyrm_status npu_write_page(program *prog, page_pool pool, int page, const void *portable, wyrm_error *err);
wyrm_status npu_read_state(program *prog, int sequence, float *portable, wyrm_error *err);
wyrm_status npu_write_state(program *prog, int sequence, const float *portable, wyrm_error *err);

#endif
