/* The NPU's scenarios for faults/check_faults.c. */
#include "backend/backend.h"
#include "backend/hexagon/host/npu.h"
#include "base/hash.h"
#include "faults/scenario.h"
#include "faults/shim.h"

enum { FIRST_ROWS = 6, SEQUENCES = 2 };

void world_close(world *w) {
    wyrm_model_close(w->model);
}

/* Each run has an empty home, so only the first takes the self-test. */
static wyrm_status recall_verification(world *w, wyrm_error *err) {
    static char self_test[RECORD_BYTES];
    if (!*self_test) {
        TRY(npu_test(&(npu_self_test){0}, err));
        npu_record_read(RECORD_SELF_TEST, self_test);
    }
    npu_record_write(RECORD_SELF_TEST, self_test);
    npu_judge(true);
    return wyrm_model_open(w->model_path, &w->model, err);
}

/* A step on HMX, one on HVX in another sequence, and state copied out and in. */
static wyrm_status take_steps(world *w, wyrm_engine *engine, wyrm_error *err) {
    static const wyrm_token tokens[FIRST_ROWS] = {3, 1, 4, 1, 5, 9};
    for (int sequence = 0; sequence < SEQUENCES; sequence++) {
        if (sequence > 0)
            TRY(wyrm_sequence_copy(engine, sequence, 0, err));
        TRY(wyrm_eval(engine, &(wyrm_input){sequence, tokens, sequence ? 1 : FIRST_ROWS, 1}, 1, 0, err));
        const wyrm_scores scores = wyrm_engine_scores(engine, 0);
        w->answer = hash_bytes(w->answer, scores.logits, (size_t)scores.count * sizeof(float));
    }
    return WYRM_OK;
}

/* An NPU that has failed is not asked again, so a second attempt needs a new engine. */
static wyrm_status generate(world *w, wyrm_error *err) {
    wyrm_engine_options options = wyrm_engine_defaults();
    options.device = w->device;
    options.context = 128;
    options.batch = FIRST_ROWS;
    options.sequences = SEQUENCES;
    options.profile = true;
    wyrm_engine *engine;
    TRY(wyrm_engine_open(w->model, &options, &engine, err));
    const wyrm_status status = take_steps(w, engine, err);
    wyrm_engine_close(engine);
    return status;
}

/* A shortage on the host says nothing about the NPU. */
static wyrm_status read_standing(world *w, wyrm_error *err) {
    (void)err;
    fault_disarm();
    w->answer = npu_current_standing(NULL);
    return WYRM_OK;
}

static wyrm_status open_device(world *w, wyrm_error *err) {
    static const wyrm_engine_options options;
    device *dev;
    TRY(backend_npu.open(&options, &dev, err));
    w->answer = hash_text(0, dev->identity);
    backend_npu.close(dev);
    return WYRM_OK;
}

const scenario scenarios[] = {
    {"generate", {recall_verification, generate, read_standing}, 1, 0},
    {"first", {open_device}, 0, 0},
    {0},
};
