/* A lane is one whole copy of the model that can take steps: a single stage, or the CPU's layers and then an
 * accelerator's. An engine has one, or two with prefill on one device and generation on another. A
 * page or a sequence has the same number in every lane.
 *
 * A call that fails here marks the lane as faulted, for engine_recover to deal with. */
#ifndef ENGINE_LANE_H
#define ENGINE_LANE_H

#include "host/budget.h"
#include "host/devices.h"
#include "host/speeds/forecast.h"
#include "platform/marker.h"

enum { MAX_LANES = 2 };

typedef struct stage {
    device *device;
    plan_range range;
    plan plan;
    program *program;
    uint64_t *bytes_read; /* [n_ops], when profiling */
} stage;

/* What the memory plan found, and what it gave up. */
typedef struct memory_fit {
    double weight_bytes, room; /* of the host's memory: packed, and free */
    bool shortened;            /* the default context */
    bool maps_experts, maps_all;
    double resident_share; /* if not 0, so much of the experts is packed, and the rest read from storage */
    bool evicts;           /* the weights that stay in the file cannot all be in memory at once */
} memory_fit;

/* For a prediction head: which rows' residuals a step gives as well, from before the output norm. The output
 * head is then a stage of its own. */
typedef enum hidden_rows { HIDDEN_OF_NONE, HIDDEN_OF_OUTPUTS, HIDDEN_OF_ALL } hidden_rows;

/* Start from {0}, or with only `gives`. It must not move once it has a device, which points at its options.
 */
typedef struct lane {
    wyrm_engine_options options; /* with every choice resolved */
    int step_rows;               /* options.batch, unless that is larger only to hold an image whole */
    layout layout;
    stage stages[3];
    int n_stages; /* 0 while the lane is closed */
    memory_fit fit;
    memory_claim claim;
    arena memory;

    hidden_rows gives;
    const float *hidden; /* those rows of the last step's stream */
    float *output_rows;  /* with HIDDEN_OF_ALL, room for the ones that go on to the output head */

    int n_pages[N_POOLS];
    /* The rows of its last step, if they can be taken back. */
    step_row revocable[MOST_REVOCABLE_ROWS];
    int n_revocable;
    forecast forecast;
    wyrm_error fault;
    const char *not_finite;   /* what was, if that is the fault */
    int bad_sequence;         /* whose those were, or -1 if that is not known */
    int bad_rows;             /* of the step that found them, or 0 if none did */
    bool has_worked, watched; /* it has taken a step; its crashes go to `watch` */
    marker watch;
} lane;

static inline bool stage_is_offloaded(const stage *s) {
    return backend_offloads(s->device->backend);
}

/* If not, it reads them from the mapped file. */
static inline bool stage_packs_weights(const stage *s, const wyrm_engine_options *options) {
    return stage_is_offloaded(s) || (s->device->backend->driver->threaded && !options->no_repack);
}

static inline bool lane_is_open(const lane *l) {
    return l->n_stages > 0;
}

/* The one that has the output head, and gives the lane its name. */
static inline device *lane_device(const lane *l) {
    return l->stages[l->n_stages - 1].device;
}

/* Opens the devices and fits the model into memory, which it claims without spending any. Close it after a
 * failure as well. */
wyrm_status lane_plan(lane *l, const backend *b, const tower *model, const wyrm_engine_options *options,
                      wyrm_error *err);
/* Adds what a lane on the CPU would claim with its weights packed, whether or not that much is free. */
wyrm_status lane_add_bytes(const tower *model, const wyrm_engine_options *options, uint64_t *bytes,
                           wyrm_error *err);
/* Whether lane_plan failed only because the memory plan refused, which leaves a plan and no claim. */
static inline bool lane_was_refused(const lane *l, wyrm_status planned) {
    return planned == WYRM_ERR_MEMORY && l->stages[0].plan.ops && l->claim.whole == 0;
}
/* With the settings in l->forecast.speed. With a `watcher`, it also tunes the kernels. */
wyrm_status lane_load(lane *l, const tuner *watcher, wyrm_error *err);

program_limits limits_of(const wyrm_engine_options *options);
/* The most pages of a pool that one sequence holds at a time, checkpoints aside. */
int most_sequence_pages(const layout *y, program_limits limits, page_pool pool);

/* memory_plan.c: settles the context and what stays in the file, given the stages' devices and plans. */
wyrm_status lane_fit_memory(lane *l, wyrm_error *err);
void lane_announce_fit(const lane *l);
/* What its plans would take with these options, if nothing were given up. */
double lane_needed_bytes(const lane *l, const wyrm_engine_options *options);

/* profile.c: adds what a step reads to `bytes_read`. */
void stage_count_bytes(stage *st, const step *s);

/* From now on a crash in one of its calls counts against its device. Fails if two in a row have. */
wyrm_status lane_watch(lane *l, wyrm_error *err);
void lane_close(lane *l);
/* Once a fault is known to be the device's own: tells its back end of one that it could not see. */
void lane_blame(const lane *l);

wyrm_status lane_reserve(lane *l, page_pool pool, int n_pages, wyrm_error *err);
/* Logits that are not finite, and listed tokens that do not exist, are faults too. */
wyrm_status lane_run(lane *l, const step *whole, int n_tokens, step_result *result, wyrm_error *err);

/* As the back ends' take_back. */
wyrm_status lane_take_back(lane *l, int first_row, int n_rows, wyrm_error *err);

/* What is read is finite: in its first `rows` positions, for a page. */
wyrm_status lane_read_page(lane *l, page_pool pool, int page, int rows, void *portable, wyrm_error *err);
wyrm_status lane_write_page(lane *l, page_pool pool, int page, const void *portable, wyrm_error *err);
wyrm_status lane_read_state(lane *l, int sequence, float *portable, wyrm_error *err);
wyrm_status lane_write_state(lane *l, int sequence, const float *portable, wyrm_error *err);

#endif
