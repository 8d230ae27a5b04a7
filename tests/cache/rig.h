/* A scheduler whose steps, clock and allocations a test controls, and a plain engine to compare it with. */
#ifndef TESTS_CACHE_RIG_H
#define TESTS_CACHE_RIG_H

#include "unit/unit.h"

#include <stdatomic.h>

enum { CONTEXT = 640, BATCH = 48, MAX_REPLY = 12, FREE_RUNNING = -1 };

extern wyrm_model *model;
extern const char *device_name;
extern wyrm_switch recovery;
extern wyrm_scheduler *scheduler;

extern atomic_int steps_allowed;      /* the scheduler waits while this is 0 */
extern atomic_int microseconds_a_row; /* on the simulated clock */
extern atomic_int rows_in_step;       /* the last */
extern atomic_int failing_allocation; /* counts down, and the one that reaches 0 fails */
extern void (*before_step)(void);     /* on the scheduler's thread */

void rig_open(int slots, int queue, wyrm_cache_options cache);
void rig_close(void);
/* Lets that many steps run, and waits until the scheduler asks for one more. */
void rig_run_steps(int count);

typedef struct reply {
    wyrm_logprob tokens[MAX_REPLY];
    int count;
    wyrm_usage usage;
    wyrm_finish finish;
    wyrm_status status;
} reply;

/* Greedy, with log-probabilities, and never ended by the model. */
wyrm_request request_for(const wyrm_token *tokens, int count, int max_tokens);
wyrm_job *submit(wyrm_request request);
/* Reads a job to its end, and frees it. */
reply collect(wyrm_job *job);

/* Whether an engine that has cached nothing gives the same tokens with the same probabilities. Any thread may
 * ask. */
bool agrees_with_fresh(const wyrm_token *prompt, int count, const reply *r);
void close_fresh(void);

#endif
