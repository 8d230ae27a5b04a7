/* Uses of the library, each a list of steps that check_faults runs with a fault in every place. */
#ifndef TESTS_FAULTS_SCENARIO_H
#define TESTS_FAULTS_SCENARIO_H

#include "wyrm.h"

/* All that a run holds. It starts from zeros, but for the first three fields. */
typedef struct world {
    const char *model_path, *device, *slot_path;
    wyrm_model *model;
    wyrm_engine *engine;
    wyrm_embedder *embedder;
    wyrm_cache *cache;
    wyrm_scheduler *scheduler;
    wyrm_drafter *drafter;
    wyrm_sampler *sampler;
    wyrm_grammar *grammar;
    wyrm_chat *chat;
    wyrm_prompt *prompt;
    wyrm_reply *reply;
    wyrm_job *jobs[2];
    wyrm_tokens tokens;
    char *text;
    uint64_t answer; /* a hash of what the present step has produced */
    int reused;      /* tokens that came from the cache or a draft, which a fault may lessen */
} world;

void world_close(world *w);

/* A step that has failed must work, and give the usual answer, when it is run again. */
typedef wyrm_status scenario_step(world *w, wyrm_error *err);

enum { MAX_STEPS = 12 };

typedef struct scenario {
    const char *name;
    scenario_step *steps[MAX_STEPS];
    int spared;       /* first steps, which another scenario covers */
    int least_reused; /* without faults, so that these are known to be in play */
} scenario;

/* Ends with one that has no name. */
extern const scenario scenarios[];

#endif
