/* How fast each device runs one model on this machine, and with which settings: what `auto` chooses from. */
#ifndef HOST_SPEEDS_SPEEDS_H
#define HOST_SPEEDS_SPEEDS_H

#include "host/devices.h"
#include "wyrm/estimate.h"

enum { TIMED_ROW_COUNTS = 4 }; /* of steps that generate several rows: 2, 4, 8 and 16 */

/* Times are in seconds, for the whole model. */
typedef struct device_speed {
    const backend *backend;
    bool mapped; /* the CPU, reading its weights from the mapped file */
    bool tuned;  /* by `wyrm tune`; otherwise by the probe */

    /* A generated token at `depth` takes reply_token + depth * reply_depth. */
    double reply_token, reply_depth;
    double reply_rows[TIMED_ROW_COUNTS]; /* in units of a step of one row; all 0 if unknown */
    double token_bytes; /* of the weights that it reads, for scaling to other models; 0 if unknown */
    /* A step of a prompt takes prompt_step + rows * (prompt_token + mean depth * prompt_depth). */
    double prompt_step, prompt_token, prompt_depth;
    double read_byte, write_byte; /* a byte of a page, to and from the portable form */
    double load;                  /* opening the device and packing the weights */

    /* The settings that gave these times; 0 where the usual choice stands. */
    int batch, threads, threads_batch;
    uint64_t cpu_mask, cpu_mask_batch;
    streaming streaming;
    char variant[24]; /* to force in every op, unless the user names kernels; it may be unknown by now */
} device_speed;

/* The caller has chosen threads or cores, so none are tuned. */
static inline bool names_cores(const wyrm_engine_options *options) {
    return options->threads || options->threads_batch || options->cpu_mask || options->cpu_mask_batch;
}

/* The rows of a prompt's step: the measured best, unless the caller insists or wants fewer. */
static inline int speed_batch(const device_speed *speed, const wyrm_engine_options *options) {
    const bool lowers = speed->batch > 0 && speed->batch < options->batch && !options->fixed_batch;
    return lowers ? speed->batch : options->batch;
}

enum { MAX_SPEEDS = 4 }; /* NPU, GPU, CPU and the mapped CPU */

typedef struct speed_table {
    device_speed speeds[MAX_SPEEDS];
    int count;
    exclusions failures; /* added to, for the candidates that failed the probe */
} speed_table;

/* The stored speeds of `candidates`, a list that ends with NULL. With `probe`, those that have none are first
 * timed for a few seconds, and that is stored. A candidate that fails is left out. */
void speeds_find(const wyrm_model *model, const wyrm_engine_options *options,
                 const backend *const *candidates, bool probe, speed_table *table);

/* What one row of an encoder takes on a device, in seconds. */
typedef wyrm_status encoder_timer(void *user, const backend *b, double *row_seconds, wyrm_error *err);

/* The candidates from the fastest, by their stored speeds. Those that have none are timed first, and that is
 * stored. One that fails is left out, unless it is the fallback. */
backend_list speeds_rank_for_encoder(const tower *t, const wyrm_engine_options *options,
                                     const backend_list *candidates, encoder_timer *timer, void *user,
                                     exclusions *left_out);

/* WYRM_PROBE=0 forbids timing anything unasked. */
bool speeds_may_probe(void);

/* estimate.c: sets `generation` and `basis` of a model that has not been timed, from those that have. It
 * needs `fit`, and the bytes of weights that a token reads. */
void estimate_generation(wyrm_estimate *estimate, double token_bytes);

#endif
