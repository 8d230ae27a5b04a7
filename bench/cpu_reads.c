/* How near generation comes to the speed of memory. Tokens take turns with plain reads of as many bytes by as
 * many threads, so that whatever else loads the memory slows both alike.
 *
 *     cpu_reads MODEL THREADS [TIER] */
#include "backend/cpu/weights.h"
#include "base/median.h"
#include "base/util.h"
#include "wyrm/engine.h"

#include <stdio.h>
#include <stdlib.h>

enum { ROUNDS = 127, TASK_BYTES = 1 << 20 };

typedef struct plain_read {
    cpu_kernels kernels;
    thread_pool *pool;
    uint8_t *bytes;
    int threads, tasks, streams;
} plain_read;

static void read_task(void *context, int task, int thread) {
    (void)thread;
    const plain_read *r = context;
    r->kernels.stream(r->bytes + (size_t)task * TASK_BYTES, TASK_BYTES, r->streams);
}

static double read_speed(plain_read *r, int streams) {
    r->streams = streams;
    const double start = clock_seconds();
    pool_enter(r->pool, (pool_use){.threads = r->threads});
    pool_run(r->pool, read_task, r, r->tasks);
    pool_leave(r->pool);
    return (double)r->tasks * TASK_BYTES / (clock_seconds() - start);
}

/* The limit is the faster of the two ways to read. */
static wyrm_status take_turns(wyrm_engine *engine, plain_read *r, wyrm_error *err) {
    double reads[2][ROUNDS], shares[2][ROUNDS];
    for (wyrm_token i = 0; i < ROUNDS; i++) {
        reads[0][i] = read_speed(r, 1);
        const double start = clock_seconds();
        TRY(wyrm_eval(engine, &(wyrm_input){0, &i, 1, 1}, 1, 0, err));
        const double speed = (double)wyrm_engine_token_bytes(engine, i) / (clock_seconds() - start);
        reads[1][i] = read_speed(r, MOST_STREAMS);
        for (int way = 0; way < 2; way++)
            shares[way][i] = speed / reads[way][i];
    }
    const double limits[2] = {median(reads[0], ROUNDS), median(reads[1], ROUNDS)};
    const int best = limits[1] > limits[0];
    printf("%.0f%% of %.1f GB/s\n", 100 * median(shares[best], ROUNDS), limits[best] * 1e-9);
    return WYRM_OK;
}

static wyrm_status measure(wyrm_engine *engine, int threads, wyrm_error *err) {
    plain_read r = {.threads = threads, .tasks = (int)DIV_UP(wyrm_engine_token_bytes(engine, 0), TASK_BYTES)};
    const size_t size = (size_t)r.tasks * TASK_BYTES;
    kernels_choose(NULL, &r.kernels);
    if (!(r.bytes = region_alloc(size)))
        return FAIL_MEMORY(err);
    region_prefer_huge(r.bytes, size);
    memset(r.bytes, 1, size);
    wyrm_status status = pool_open(threads, &r.pool, err);
    if (status == WYRM_OK)
        status = take_turns(engine, &r, err);
    pool_close(r.pool);
    region_free(r.bytes, size);
    return status;
}

int main(int argc, char **argv) {
    if (argc != 3 && argc != 4) {
        fputs("usage: cpu_reads MODEL THREADS [TIER]\n", stderr);
        return 2;
    }
    wyrm_engine_options options = wyrm_engine_defaults();
    options.device = "cpu";
    options.threads = atoi(argv[2]);
    options.kernels = argv[3];
    options.context = ROUNDS + 1;
    wyrm_error err;
    wyrm_model *model = NULL;
    wyrm_engine *engine = NULL;
    const bool passed = wyrm_model_open(argv[1], &model, &err) == WYRM_OK &&
                        wyrm_engine_open(model, &options, &engine, &err) == WYRM_OK &&
                        measure(engine, options.threads, &err) == WYRM_OK;
    if (!passed)
        fprintf(stderr, "%s\n", err.message);
    wyrm_engine_close(engine);
    wyrm_model_close(model);
    return !passed;
}
