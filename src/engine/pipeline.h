/* One whole model on its devices: a single stage, or the CPU's layers and then a GPU's. */
#ifndef ENGINE_PIPELINE_H
#define ENGINE_PIPELINE_H

#include "host/devices.h"
#include "plan/planner.h"

typedef struct stage {
    device *device;
    plan_range range;
    plan plan;
    program *program;
    uint64_t *bytes_read; /* [n_ops], when profiling */
} stage;

/* What the memory plan found, and what it gave up. */
typedef struct memory_fit {
    double host_bytes, room; /* needed, and free */
    bool shortened;          /* the default context */
    bool maps_experts, maps_all;
    bool evicts; /* the weights that stay in the file cannot all be in memory at once */
} memory_fit;

/* Start from {0}. It must not move once it has a device, which points at its options. */
typedef struct pipeline {
    wyrm_engine_options options; /* with every choice resolved */
    const char *variant;         /* the tuned one, which serves if the options name no kernels; or NULL */
    streaming streaming;         /* as tuned */
    layout layout;
    stage stages[2];
    int n_stages;
    memory_fit fit;
    arena memory;
} pipeline;

static inline bool stage_is_offloaded(const stage *s) {
    return backend_offloads(s->device->backend);
}

/* If not, it reads them from the mapped file. */
static inline bool stage_packs_weights(const stage *s, const wyrm_engine_options *options) {
    return stage_is_offloaded(s) || (s->device->backend == &backend_cpu && !options->no_repack);
}

wyrm_status pipeline_layout(layout *y, const description *model, const wyrm_engine_options *options,
                            wyrm_error *err);

/* Opens the devices and fits the model into memory, without spending any. `beside` is NULL, or a pipeline
 * that is planned and will be loaded too. Close it after a failure as well. */
wyrm_status pipeline_plan(pipeline *p, const backend *b, const description *model,
                          const wyrm_engine_options *options, const pipeline *beside, wyrm_error *err);
/* With a `watcher`, it also tunes the kernels. */
wyrm_status pipeline_load(pipeline *p, const tuner *watcher, wyrm_error *err);
void pipeline_close(pipeline *p);

/* A misspelt variant would otherwise be a diagnosis that silently tests nothing. */
wyrm_status pipeline_check_kernel_names(const pipeline *p, wyrm_error *err);

program_limits pipeline_limits(const wyrm_engine_options *options);

/* The most pages of a pool that one sequence holds at a time, checkpoints aside. */
int pipeline_sequence_pages(const layout *y, program_limits limits, page_pool pool);

/* memory_plan.c: settles the context and what stays in the file, given the stages' devices and plans.
 * `promised` bytes of the free memory are spoken for. */
wyrm_status pipeline_fit_memory(pipeline *p, double promised, wyrm_error *err);
void pipeline_announce_fit(const pipeline *p);

/* profile.c: adds what a step reads to `bytes_read`. */
void stage_count_bytes(stage *st, const step *s);

#endif
