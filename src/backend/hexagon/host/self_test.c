/* The staged self-test. A child process takes the steps in order, each with the features that have passed and
 * one more. A step that fails may have left the DSP in any state, so a new child goes on from the next one.
 *
 * The record has a line for each step: "+", or "-" and the error. */
#include "backend/check/check.h"
#include "backend/hexagon/host/npu.h"
#include "backend/hexagon/host/program.h"
#include "base/log.h"
#include "base/random.h"
#include "base/util.h"
#include "platform/child.h"
#include "platform/marker.h"

#include <stdio.h>

enum { MIRROR_WORDS = 16384, MIRROR_ROUNDS = 4 };

static wyrm_status try_echo(uint32_t features, wyrm_error *err) {
    const uint32_t value = 0x5EED1234;
    dsp_reply reply;
    TRY(npu_session_call(METHOD_ECHO, (dsp_request){.features = features, .value = value}, NULL, &reply,
                         err));
    return reply.value == ~value ? WYRM_OK : FAIL(err, WYRM_ERR_DEVICE, "the answer was wrong");
}

static wyrm_status mirror_once(const shared_buffer *buffer, uint32_t features, uint64_t *random,
                               wyrm_error *err) {
    uint32_t *words = (uint32_t *)buffer->data;
    for (int i = 0; i < 2 * MIRROR_WORDS; i++)
        words[i] = (uint32_t)random_next(random);
    const dsp_request request = {.features = features, .buffer = buffer->dsp, .value = words[0]};
    dsp_reply reply;
    TRY(npu_session_call(METHOD_MIRROR, request, NULL, &reply, err));
    if (reply.refused)
        return reply_fail(&reply, err);
    for (int i = 0; i < MIRROR_WORDS; i++)
        if (words[MIRROR_WORDS + i] != words[i] + request.value)
            return FAIL(err, WYRM_ERR_DEVICE, "word %d came back wrong", i);
    return WYRM_OK;
}

/* The data changes each time, so that a stale cache on either side shows. */
static wyrm_status try_mirror(uint32_t features, wyrm_error *err) {
    shared_buffer buffer;
    TRY(shared_alloc(sizeof(uint32_t) * 2 * MIRROR_WORDS, &buffer, err));
    uint64_t random = features;
    wyrm_status status = WYRM_OK;
    for (int round = 0; round < MIRROR_ROUNDS && status == WYRM_OK; round++)
        status = mirror_once(&buffer, features, &random, err);
    shared_free(&buffer);
    return status;
}

/* Set while a verified NPU gains a feature, which must then pass more than the first cases. */
static bool every_case;

static wyrm_status try_kernels(uint32_t features, wyrm_error *err) {
    npu_device dev = {
        .base = {.backend = &backend_npu, .name = "the DSP"}, .features = features, .strict = true};
    return check_device(&dev.base, &(check_options){.seed = 1, .filter = every_case ? NULL : "first"}, err);
}

/* The kernels read their weights past the cache, which the mirror does not. */
static wyrm_status try_dma(uint32_t features, wyrm_error *err) {
    TRY(try_mirror(features, err));
    return try_kernels(features, err);
}

static const struct step_plan {
    const char *name;
    wyrm_status (*run)(uint32_t features, wyrm_error *err);
    uint32_t adds; /* 0 for a step without which nothing works */
    uint32_t needs;
} steps[NPU_STEPS] = {
    {"open", NULL, 0, 0},
    {"echo", try_echo, 0, 0},
    {"shared memory", try_mirror, 0, 0},
    {"integer", try_kernels, 0, 0},
    {"threads", try_kernels, FEATURE_THREADS, 0},
    {"qfloat", try_kernels, FEATURE_QFLOAT, 0},
    {"VTCM", try_mirror, FEATURE_VTCM, FEATURE_QFLOAT},
    {"DMA", try_dma, FEATURE_DMA, FEATURE_VTCM},
    {"power", try_mirror, FEATURE_POWER, 0},
    {"HMX", try_kernels, FEATURE_HMX, HMX_NEEDS},
};

static bool is_over(const npu_self_test *test) {
    const int last = test->n_steps - 1;
    return last == NPU_STEPS - 1 || (last >= 0 && *test->steps[last].error && !steps[last].adds);
}

/* `error` is empty for a pass. */
static void add_result(npu_self_test *test, const char *error) {
    struct npu_step *result = &test->steps[test->n_steps];
    result->name = steps[test->n_steps].name;
    snprintf(result->error, sizeof result->error, "%.*s", (int)sizeof result->error - 1, error);
    test->features |= *error ? 0 : steps[test->n_steps].adds;
    test->opens |= !*error;
    test->n_steps++;
}

static void add_line(npu_self_test *test, const char *line) {
    if (!is_over(test))
        add_result(test, *line == '+' ? "" : *line && line[1] ? line + 1 : "failed");
}

static wyrm_status take_step(const struct step_plan *s, uint32_t features, bool *connected, wyrm_error *err) {
    char identity[IDENTITY_BYTES], doing[64];
    npu_identity(identity);
    snprintf(doing, sizeof doing, "taking the NPU's self-test step '%s'", s->name);
    marker m;
    TRY(marker_begin(&m, identity, doing, err));
    wyrm_status status = *connected ? WYRM_OK : npu_session_open(&(uint32_t){0}, err);
    *connected = status == WYRM_OK;
    if (*connected && s->run)
        status = s->run(features | s->adds, err);
    marker_end(&m, status == WYRM_OK);
    return status;
}

static void test_in_child(void *user) {
    npu_self_test *test = user;
    wyrm_set_log(NULL, NULL);
    bool connected = false;
    for (wyrm_status status = WYRM_OK; status == WYRM_OK && !is_over(test);) {
        const struct step_plan *s = &steps[test->n_steps];
        wyrm_error err = {0};
        if (s->needs & ~test->features)
            error_set(&err, WYRM_ERR_DEVICE, "not tried, since a step that it needs failed");
        else
            status = take_step(s, test->features, &connected, &err);
        add_result(test, err.status == WYRM_OK ? "" : err.message);
        child_send("%c%s", err.status == WYRM_OK ? '+' : '-', err.message);
    }
    /* A child's exit skips the driver's own clean-up, and the next process needs the VTCM. */
    if (connected)
        npu_session_close();
}

static void receive_result(void *user, char *line, bool sent) {
    if (sent)
        add_line(user, line);
}

static bool has_run; /* in this process */

static void run_steps(npu_self_test *test) {
    has_run = true;
    const child_job job = {test_in_child, receive_result, test, child_driver_seconds()};
    while (!is_over(test)) {
        wyrm_error end;
        if (child_run(&job, &end) != CHILD_FINISHED && !is_over(test))
            add_result(test, end.message);
    }
}

static bool recall(npu_self_test *test) {
    char record[RECORD_BYTES];
    npu_record_read(RECORD_SELF_TEST, record);
    for (char *rest, *line = strtok_r(record, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        add_line(test, line);
    if (test->n_steps < NPU_STEPS)
        *test = (npu_self_test){0};
    return test->n_steps > 0;
}

static void remember(const npu_self_test *test) {
    char record[RECORD_BYTES], *end = record;
    _Static_assert(NPU_STEPS * (sizeof test->steps->error + 1) < sizeof record, "every error fits");
    for (const struct npu_step *s = test->steps; s < test->steps + test->n_steps; s++) {
        end +=
            snprintf(end, (size_t)(record + sizeof record - end), "%c%s\n", *s->error ? '-' : '+', s->error);
        LOG_INFO("NPU self-test, %s: %s", s->name, *s->error ? s->error : "passed");
    }
    if (test->n_steps == NPU_STEPS)
        npu_record_write(RECORD_SELF_TEST, record);
}

/* Another program's hold on VTCM says nothing about the NPU, so each process asks again. */
static void retake_busy_steps(npu_self_test *test) {
    npu_self_test again = {0};
    while (!is_over(&again) && !strstr(test->steps[again.n_steps].error, VTCM_IS_BUSY))
        add_result(&again, test->steps[again.n_steps].error);
    if (is_over(&again))
        return;
    every_case = npu_current_standing(NULL) == STANDING_GOOD;
    run_steps(&again);
    every_case = false;
    if ((again.features & test->features) == test->features) {
        *test = again;
        remember(test);
    }
}

wyrm_status npu_test(npu_self_test *test, wyrm_error *err) {
    *test = (npu_self_test){0};
    TRY(npu_present(err));
    if (recall(test)) {
        if (!has_run)
            retake_busy_steps(test);
        return WYRM_OK;
    }
    run_steps(test);
    npu_forget(); /* a verification was of the tiers that passed then */
    remember(test);
    const struct npu_step *last = &test->steps[test->n_steps - 1];
    if (test->n_steps < NPU_STEPS)
        return FAIL(err, WYRM_ERR_DEVICE, "the NPU failed its self-test at '%s': %s; see 'wyrm doctor'",
                    last->name, last->error);
    return WYRM_OK;
}
