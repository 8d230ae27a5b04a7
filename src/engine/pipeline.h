/* One whole model on its devices: a single stage, or the CPU's layers and then a GPU's. */
#ifndef ENGINE_PIPELINE_H
#define ENGINE_PIPELINE_H

#include "backend/backend.h"
#include "plan/planner.h"

typedef struct stage {
    device *device;
    plan_range range;
    plan plan;
    program *program;
    uint64_t *bytes_read; /* [n_ops], when profiling */
} stage;

/* Start from {0}. It must not move once it has a device, which points at its options. */
typedef struct pipeline {
    wyrm_engine_options options; /* with every choice resolved */
    layout layout;
    stage stages[2];
    int n_stages;
    const tuner *tuner; /* or NULL; only while it opens */
    arena memory;
} pipeline;

static inline bool stage_is_offloaded(const stage *s) {
    return s->device->backend != &backend_cpu && s->device->backend != &backend_ref;
}

/* If not, it reads them from the mapped file. */
static inline bool stage_packs_weights(const stage *s, const wyrm_engine_options *options) {
    return stage_is_offloaded(s) || (s->device->backend == &backend_cpu && !options->no_repack);
}

/* placement.c: chooses the devices, fits the model into memory and loads it. Close it after a failure too. */
wyrm_status pipeline_open(pipeline *p, const description *model, const wyrm_engine_options *options,
                          wyrm_error *err);
void pipeline_close(pipeline *p);

/* memory_plan.c: settles the context and what stays in the file, given the stages' devices and plans. */
wyrm_status pipeline_fit_memory(pipeline *p, wyrm_error *err);

program_limits pipeline_limits(const wyrm_engine_options *options);

/* The back ends' calls, across all stages. */
wyrm_status pipeline_run(pipeline *p, step s, step_result *result, wyrm_error *err);
wyrm_status pipeline_reserve(pipeline *p, page_pool pool, int n_pages, wyrm_error *err);
wyrm_status pipeline_read_page(pipeline *p, page_pool pool, int page, void *portable, wyrm_error *err);
wyrm_status pipeline_write_page(pipeline *p, page_pool pool, int page, const void *portable, wyrm_error *err);
wyrm_status pipeline_read_state(pipeline *p, int sequence, float *portable, wyrm_error *err);
wyrm_status pipeline_write_state(pipeline *p, int sequence, const float *portable, wyrm_error *err);

/* profile.c: adds what a step reads to `bytes_read`. */
void stage_count_bytes(stage *st, const step *s);

#endif
