/* check_host MODEL OTHER_MODEL DEVICE: two engines in one process share its threads and its memory. It writes
 * the free memory into $WYRM_SYSROOT/proc/meminfo. */
#include "unit/unit.h"

#include "backend/backends.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/util.h"

#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { STEPS = 40 };

static const char *device_name;
static wyrm_model *models[2];
static wyrm_error err;

typedef struct reader {
    wyrm_engine *engine;
    uint64_t logits; /* a hash of them all */
} reader;

static wyrm_status open_on(int model, const char *name, int context, wyrm_engine **engine) {
    wyrm_engine_options options = wyrm_engine_defaults();
    options.device = name;
    options.context = context;
    options.batch = 8;
    return wyrm_engine_open(models[model], &options, engine, &err);
}

static void *read_tokens(void *user) {
    reader *r = user;
    wyrm_status status = wyrm_sequence_rewind(r->engine, 0, 0, NULL);
    r->logits = HASH_START;
    for (wyrm_token i = 0; i < STEPS && status == WYRM_OK; i++) {
        const wyrm_token tokens[] = {i, i + 1, i + 2};
        status = wyrm_eval(r->engine, &(wyrm_input){0, tokens, 1 + i % 3, 1}, 1, 0, NULL);
        const wyrm_scores scores = status == WYRM_OK ? wyrm_engine_scores(r->engine, 0) : (wyrm_scores){0};
        r->logits = hash_bytes(r->logits, scores.logits, (size_t)scores.count * sizeof(float));
    }
    return status == WYRM_OK ? r : NULL;
}

static int count_threads(void) {
    int count = 0;
    DIR *tasks = opendir("/proc/self/task");
    while (tasks && readdir(tasks))
        count++;
    if (tasks)
        closedir(tasks);
    return count;
}

static void two_models_run_at_once_as_they_do_alone(void **state) {
    (void)state;
    reader readers[2];
    uint64_t alone[2];
    int threads[2];
    for (int i = 0; i < 2; i++) {
        ASSERT_OK(open_on(i, device_name, 128, &readers[i].engine));
        assert_non_null(read_tokens(&readers[i]));
        alone[i] = readers[i].logits;
        threads[i] = count_threads();
    }
    assert_int_equal(threads[1], threads[0]);
    pthread_t other;
    void *outcome;
    assert_int_equal(pthread_create(&other, NULL, read_tokens, &readers[1]), 0);
    assert_non_null(read_tokens(&readers[0]));
    pthread_join(other, &outcome);
    assert_non_null(outcome);
    assert_true(alone[0] != alone[1] && readers[0].logits == alone[0] && readers[1].logits == alone[1]);
    wyrm_engine_close(readers[0].engine);
    assert_non_null(read_tokens(&readers[1]));
    assert_true(readers[1].logits == alone[1]);
    wyrm_engine_close(readers[1].engine);
}

static void leave_free(int mib) {
    char path[PATH_BYTES], text[96];
    ASSERT_OK(path_format(path, &err, "%s/proc/meminfo", getenv("WYRM_SYSROOT")));
    snprintf(text, sizeof text, "MemTotal: %d kB\nMemAvailable: %d kB\n", 12 << 20, (1024 + mib) << 10);
    ASSERT_OK(file_replace(path, text, strlen(text), &err));
}

/* Neither cache is in use yet, so the system counts both as free. */
static void a_cache_that_is_promised_is_not_promised_again(void **state) {
    (void)state;
    enum { CONTEXT = 1 << 18 };
    wyrm_engine *first, *second;
    int mib = 16;
    for (leave_free(mib); open_on(0, "cpu", CONTEXT, &first) != WYRM_OK; leave_free(mib += 16))
        assert_true(err.status == WYRM_ERR_MEMORY && mib < 4096);
    assert_true(mib > 64);
    assert_int_equal(open_on(1, "cpu", CONTEXT / 4, &second), WYRM_ERR_MEMORY);
    wyrm_engine_close(first);
    ASSERT_OK(open_on(1, "cpu", CONTEXT / 4, &second));
    wyrm_engine_close(second);
}

static void what_a_back_end_has_not_declared_is_refused(void **state) {
    (void)state;
    const matrix m = {.type = type_by_id(TYPE_F16)};
    const op unknown[] = {
        {.kind = (op_kind)(OP_KEEP_OUTPUTS + 1), .name = "new"},
        {.kind = OP_GLU,
         .name = "new",
         .glu = {.gate = m, .up = m, .activation = (activation)(ACTIVATION_GELU_QUICK + 1)}}};
    for (int i = 0; wyrm_device_id(i); i++)
        for (const op *o = unknown; o < unknown + COUNT_OF(unknown); o++) {
            const plan p = {.ops = o, .n_ops = 1};
            assert_int_equal(backend_check_plan(backend_by_name(wyrm_device_id(i)), &p, &err),
                             WYRM_ERR_UNSUPPORTED);
            assert_non_null(strstr(err.message, "op 'new'"));
        }
}

int main(int argc, char **argv) {
    if (argc != 4 || wyrm_model_open(argv[1], &models[0], &err) != WYRM_OK ||
        wyrm_model_open(argv[2], &models[1], &err) != WYRM_OK)
        return 2;
    device_name = argv[3];
    const struct CMUnitTest tests[] = {cmocka_unit_test(two_models_run_at_once_as_they_do_alone),
                                       cmocka_unit_test(a_cache_that_is_promised_is_not_promised_again),
                                       cmocka_unit_test(what_a_back_end_has_not_declared_is_refused)};
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    wyrm_model_close(models[0]);
    wyrm_model_close(models[1]);
    return failures;
}
