/* What every back end offers: a device loads a plan as a program, which then runs steps.
 *
 * Each back end's device and program structs begin with the ones here. A device and its programs are used
 * by one thread at a time. After a call fails, only unload and close need still work; but on the host, a
 * `reserve` that fails changes nothing. */
#ifndef BACKEND_BACKEND_H
#define BACKEND_BACKEND_H

#include "backend/driver.h"
#include "backend/streaming.h"
#include "backend/tuner.h"
#include "plan/plan.h"
#include "wyrm/engine.h"

/* Fixed for a program's life. */
typedef struct program_limits {
    int rows, outputs; /* in a step */
    int sequences;
    int pages_per_sequence; /* the length of a page table */
} program_limits;

typedef struct step_row {
    int32_t sequence, position;
    /* The later positions that an attention which `sees_ahead` shows it, all of them rows of this step.
     * position + ahead never falls from one row of a sequence to the next. */
    int32_t ahead;
} step_row;

/* Everything that changes from one run of a program to the next; it stays untouched until `wait` returns. */
typedef struct step {
    /* A sequence's rows are adjacent, at consecutive positions, and follow on from its cache and state. */
    const step_row *rows;
    int n_rows;
    const int32_t *outputs; /* ascending indices of the rows that OP_KEEP_OUTPUTS keeps */
    int n_outputs;
    const float *stream; /* [n_rows, or n_outputs if the plan starts there][its stride] */
    /* [sequence][pages_per_sequence]: the page that holds positions from index * PAGE_TOKENS. Pages that no
     * row can see may be -1, and a page's positions that no row can see hold stale finite values. */
    const int32_t *pages[N_POOLS];
    /* If above 0, the result may be only this many of each row's highest values. A back end that gains
     * nothing by that, or cannot select so many, ignores it. */
    int shortlist;
    /* If end_op is above 0, for a back end that `cuts_steps`: only these ops run. Each cut is before one that
     * is `resumable`. With a first_op above 0 the step goes on from where the last submit stopped, and is
     * otherwise the same. Only the last part has a result. */
    int first_op, end_op;
    bool revocable; /* `take_back` may follow; it has at most MOST_REVOCABLE_ROWS */
} step;

enum { MOST_REVOCABLE_ROWS = 16 };

static inline int step_end_op(const step *s, const plan *p) {
    return s->end_op ? s->end_op : p->n_ops;
}

/* The plan's result, in the program's memory until its next submit. It has a row for each of the step's
 * outputs if OP_KEEP_OUTPUTS has run, and otherwise for each of its rows. */
typedef struct step_result {
    const float *values;
    /* For a shortlist, the column of each value, highest value first and the lower column on a tie; else
     * NULL. A row with a NaN or an infinity anywhere must show one in its shortlist. */
    const int32_t *ids;
    int width, stride;
} step_result;

typedef struct op_profile {
    double seconds;
    uint64_t launches;
} op_profile;

typedef struct device {
    const struct backend *backend;
    char name[128];     /* the hardware's own */
    char identity[512]; /* changes whenever checks made on the device lose their worth: driver, firmware */
    uint64_t memory;    /* the most that it can hold; 0 if only the host's memory limits it */
    uint64_t mapping_limit; /* if not 0, weights beyond this many bytes are mapped anew in every step */
    bool shares_host_memory;
    bool proved; /* opening it has compared it with `ref` already */
    /* A step cannot be interrupted, so one should hold no more multiply-adds than this; 0 for no limit. */
    double step_work;
    int threads, threads_batch; /* as chosen, for a device that runs on host threads */
    bool streams_weights;       /* it follows `streaming` */
    streaming streaming;        /* set by the caller, between steps */
    const tuner *tuner; /* set by the caller, for a load that is to time the variants and keep the best */
} device;

typedef struct program {
    device *device;
    uint64_t weight_bytes, state_bytes, scratch_bytes; /* held now; state includes KV */
    uint64_t unfilled_bytes;  /* of its room for streamed experts, which the system still counts as free */
    uint64_t launches, waits; /* so far: kernels or parallel jobs begun, and times the host blocked on them */
    op_profile *profile;      /* [n_ops], added to by every step if the options ask for it; else NULL */
    bool forced_variant_missing; /* one could not be built, so another runs in its place */
} program;

typedef struct backend {
    const char *name; /* as --device spells it */
    const backend_driver *driver;
    uint64_t features; /* the bits of op_needs that it implements */
    bool cuts_steps;   /* it follows a step's first_op and end_op */

    /* The options outlive the device. */
    wyrm_status (*open)(const wyrm_engine_options *options, device **dev, wyrm_error *err);
    void (*close)(device *dev); /* after its programs are unloaded */

    /* The names of the kernel variants that this device can try, for index 0, 1, ...; then NULL. */
    const char *(*variant)(const device *dev, int index);
    /* Optional: whether `variant` could serve this op at all, so that checks skip what it would not run. */
    bool (*variant_serves)(const device *dev, const char *variant, const op *o);
    /* Optional: measures how many bytes a second the device reads from its memory. */
    double (*bandwidth)(device *dev);
    /* Optional: what an op's weights take once packed, if that can be far from their size in the file. */
    size_t (*packed_bytes)(const op *o);
    /* Optional: working memory that a load may take beyond the plan's buffers and copies of them. */
    size_t (*extra_scratch)(const device *dev, const plan *p, const program_limits *limits);

    /* Packs the weights, releasing their file pages, and binds the kernels. An op that the device cannot run
     * is refused with WYRM_ERR_UNSUPPORTED before any memory is spent. The plan outlives the program.
     * `kernels` is NULL, or a list in the form of wyrm_engine_options.kernels: a forced variant runs wherever
     * it can, and the usual choice elsewhere. */
    wyrm_status (*load)(device *dev, const plan *p, const program_limits *limits, const char *kernels,
                        program **prog, wyrm_error *err);
    void (*unload)(program *prog);

    /* Makes pages 0 to n_pages - 1 of a pool exist, keeping those that do. Called between steps, seldom. */
    wyrm_status (*reserve)(program *prog, page_pool pool, int n_pages, wyrm_error *err);

    /* For a device with a mapping limit: makes the next step map all the weights anew, so that this can be
     * timed. */
    wyrm_status (*unmap)(program *prog, wyrm_error *err);

    /* A step allocates nothing and blocks once, in `wait`. */
    wyrm_status (*submit)(program *prog, const step *s, wyrm_error *err);
    wyrm_status (*wait)(program *prog, step_result *result, wyrm_error *err);
    /* Optional: the caller has found a result wrong, and holds the device to blame. */
    void (*blame)(device *dev, const char *cause);

    /* Copy a page or a sequence's recurrent state to and from the portable form, between steps. Only the
     * parts that belong to this plan are touched. */
    wyrm_status (*read_page)(program *prog, page_pool pool, int page, void *portable, wyrm_error *err);
    wyrm_status (*write_page)(program *prog, page_pool pool, int page, const void *portable, wyrm_error *err);
    wyrm_status (*read_state)(program *prog, int sequence, float *portable, wyrm_error *err);
    wyrm_status (*write_state)(program *prog, int sequence, const float *portable, wyrm_error *err);
    /* `first_row` is where a sequence began in the last step, which was revocable. Its recurrent
     * state becomes what it was after `n_rows` of its rows, which is at least one but not all. No weight is
     * read. */
    wyrm_status (*take_back)(program *prog, int first_row, int n_rows, wyrm_error *err);
} backend;

extern const backend backend_ref;    /* plain C: the definition of every op */
extern const backend backend_cpu;    /* vector kernels on a pool of threads */
extern const backend backend_gpu;    /* an OpenCL device of GPU type */
extern const backend backend_opencl; /* the same, on any OpenCL device if there is no GPU */
extern const backend backend_npu;    /* Qualcomm's Hexagon */

/* The file, in the state folder "devices", where a back end remembers which variants matched `ref`. */
#define VARIANT_VERDICTS "variants"

/* What a list in the form of wyrm_engine_options.kernels, or NULL, says of one variant. */
typedef enum variant_wish { VARIANT_FREE, VARIANT_FORCED, VARIANT_BANNED } variant_wish;
variant_wish variant_wish_of(const char *kernels, const char *variant);

#endif
