/* `wyrm bench`: measures speed as llama-bench does, for every combination of the values given. */
#include "cli/bench.h"

#include "base/file.h"
#include "base/random.h"
#include "base/util.h"
#include "cli/command.h"
#include "cli/devices.h"
#include "cli/groups.h"
#include "cli/profile.h"
#include "cli/terminal.h"

#include <stdlib.h>

enum { MOST_VALUES = 64, MOST_TOKENS = 1 << 22, MOST_REPETITIONS = 1000 };

typedef struct counts {
    int values[MOST_VALUES], count;
} counts;

/* Engine flags that take a list, each with the field of a row that shows its value. */
static const struct {
    const char *flag, *field;
} sweeps[] = {
    {"-dev", NULL},        {"-ngl", "n_gpu_layers"}, {"-b", "n_batch"},
    {"-ub", "n_ubatch"},   {"-ctk", "type_k"},       {"-ctv", "type_v"},
    {"-fa", "flash_attn"}, {"-t", "n_threads"},      {"-tb", "n_threads_batch"},
};

typedef struct bench_args {
    const char *models, *lists[COUNT_OF(sweeps)];
    engine_args engine;
    counts prompts, generations, depths, pair;
    int repetitions;
    bench_format format;
    bool compare, no_warmup;
} bench_args;

/* Copies the first of the values in `*list` into a buffer of PATH_BYTES. `*list` ends as NULL. */
static bool next_value(const char **list, char *value) {
    if (!*list)
        return false;
    const size_t len = strcspn(*list, ",");
    snprintf(value, PATH_BYTES, "%.*s", (int)len, *list);
    *list = (*list)[len] ? *list + len + 1 : NULL;
    return true;
}

static wyrm_status parse_counts(const char *text, void *field, wyrm_error *err) {
    counts *list = field;
    char value[PATH_BYTES];
    for (list->count = 0; next_value(&text, value);) {
        int64_t number;
        if (list->count == MOST_VALUES || parse_integer(value, 0, MOST_TOKENS, &number, NULL) != WYRM_OK)
            return FAIL(err, WYRM_ERR_ARGUMENT, "expects up to %d numbers of tokens, by commas", MOST_VALUES);
        list->values[list->count++] = (int)number;
    }
    return WYRM_OK;
}

static wyrm_status parse_pair(const char *text, void *field, wyrm_error *err) {
    if (parse_counts(text, field, NULL) != WYRM_OK || ((counts *)field)->count != 2)
        return FAIL(err, WYRM_ERR_ARGUMENT, "expects two numbers of tokens, as in 512,128");
    return WYRM_OK;
}

static wyrm_status choose_json(const char *text, void *field, wyrm_error *err) {
    (void)text;
    return parse_choice("json", "md|json", field, err);
}

#define BENCH(names, value, kind, field, ...) OPTION(names, value, kind, bench_args, field, __VA_ARGS__)

static const option bench_options[] = {
    BENCH("-m --model", "PATH|NAME,...", MODEL, models, "GGUF files, or names from 'wyrm list'"),
    BENCH("-p --n-prompt", "N,...", CUSTOM, prompts, "prompt lengths (512)", .parse = parse_counts),
    BENCH("-n --n-gen", "N,...", CUSTOM, generations, "tokens to generate (128)", .parse = parse_counts),
    BENCH("-pg", "P,N", CUSTOM, pair, "also time a prompt and generation together", .parse = parse_pair),
    BENCH("-d --n-depth", "N,...", CUSTOM, depths, "tokens already in the context (0)",
          .parse = parse_counts),
    BENCH("-r --repetitions", "N", INT, repetitions, "times to run each test (5)", .min = 1,
          .max = MOST_REPETITIONS),
    BENCH("-o --output", "md|json|jsonl|csv", CHOICE, format, "format (md)"),
    BENCH("--json", NULL, CUSTOM, format, "the same as -o json", .parse = choose_json),
    BENCH("--compare", NULL, ON, compare, "run on every usable device"),
    BENCH("--no-warmup", NULL, ON, no_warmup, "skip the untimed run before each test"),
    BENCH("-dev --device", "DEVICE,...", TEXT, lists[0], "auto, cpu, gpu, opencl, npu or ref (auto)"),
    BENCH("-ngl --n-gpu-layers", "N,...", TEXT, lists[1], "most layers on the GPU or NPU (all)"),
    BENCH("-b --batch-size", "N,...", TEXT, lists[2], "most tokens handed to the engine at once"),
    BENCH("-ub --ubatch-size", "N,...", TEXT, lists[3], "most tokens in one step"),
    BENCH("-ctk --cache-type-k", "TYPE,...", TEXT, lists[4], "cached keys: f16, q8_0 or q4_0 (f16)"),
    BENCH("-ctv --cache-type-v", "TYPE,...", TEXT, lists[5], "cached values, likewise"),
    BENCH("-fa --flash-attn", "0|1|auto,...", TEXT, lists[6], "fused attention (auto)"),
    BENCH("-t --threads", "N,...", TEXT, lists[7], "threads (chosen by core)"),
    BENCH("-tb --threads-batch", "N,...", TEXT, lists[8], "threads for prompts"),
    IGNORED_OPTION("--progress", NULL, "progress is shown on a terminal"),
    {0},
};

static void bench_defaults(void *args) {
    bench_args *b = args;
    b->prompts = (counts){{512}, 1};
    b->generations = (counts){{128}, 1};
    b->depths = (counts){{0}, 1};
    b->repetitions = 5;
}

static const option_group bench_group = {"Tests", bench_options, bench_defaults};
static const group_use bench_groups[] = {
    {&bench_group, 0}, {&engine_tail_group, offsetof(bench_args, engine)}, {0}};

typedef struct bench {
    const bench_args *args;
    bench_report report;
    bench_test tests[2 * MOST_VALUES + 1];
    int n_tests, context;
    const wyrm_model *model; /* NULL while the lists are only being checked */
    wyrm_engine *engine;
    wyrm_sampler *greedy;
    wyrm_token *tokens; /* [context], random: text that repeats would flatter a mixture of experts */
} bench;

/* Reads `count` tokens from `at`, and chooses the next as generation would. */
static wyrm_status advance(const bench *b, int at, int count, wyrm_error *err) {
    const wyrm_input input = {.tokens = b->tokens + at, .count = count, .outputs = 1};
    TRY(wyrm_eval(b->engine, &input, 1, 1, err));
    wyrm_sample(b->greedy, wyrm_engine_scores(b->engine, 0));
    return WYRM_OK;
}

static wyrm_status return_to_depth(const bench *b, int depth, wyrm_error *err) {
    int held;
    TRY(wyrm_sequence_rewind(b->engine, 0, depth, err));
    wyrm_sequence_tokens(b->engine, 0, &held);
    if (held == depth)
        return WYRM_OK;
    TRY(advance(b, held, depth - held, err));
    return wyrm_sequence_checkpoint(b->engine, 0, err);
}

static wyrm_status time_once(const bench *b, bench_test test, double *seconds, wyrm_error *err) {
    TRY(return_to_depth(b, test.depth, err));
    TRY(wyrm_sampler_set_history(b->greedy, NULL, 0, err));
    profile_print(b->engine, NULL);
    const double started = clock_seconds();
    if (test.prompt)
        TRY(advance(b, test.depth, test.prompt, err));
    for (int i = 0; i < test.generate; i++)
        TRY(advance(b, test.depth + test.prompt + i, 1, err));
    *seconds = clock_seconds() - started;
    return WYRM_OK;
}

static wyrm_status run_test(bench *b, bench_test test, wyrm_error *err) {
    char name[64];
    bench_test_name(test, name, sizeof name);
    const int repetitions = b->args->repetitions;
    double seconds[MOST_REPETITIONS];
    progress bar = {.label = name, .started = clock_seconds()};
    if (!b->args->no_warmup)
        TRY(time_once(b, (bench_test){test.prompt, MIN(test.generate, 4), test.depth}, seconds, err));
    for (int i = 0; i < repetitions; i++) {
        progress_update(&bar, (uint64_t)i, (uint64_t)repetitions, NULL);
        TRY(time_once(b, test, &seconds[i], err));
    }
    progress_finish(&bar);
    TRY(bench_report_add(&b->report, b->engine, test, seconds, repetitions, err));
    profile_print(b->engine, name);
    return WYRM_OK;
}

static wyrm_status run_setting(bench *b, const engine_args *setting, wyrm_error *err) {
    wyrm_engine_options options = engine_args_options(setting);
    options.context = MAX(options.context, b->context);
    options.sequences = 1;
    TRY(wyrm_engine_open(b->model, &options, &b->engine, err));
    wyrm_status status = WYRM_OK;
    for (int d = 0; d < b->args->depths.count; d++) {
        for (int t = 0; t < b->n_tests && status == WYRM_OK; t++) {
            b->tests[t].depth = b->args->depths.values[d];
            status = run_test(b, b->tests[t], err);
        }
    }
    wyrm_engine_close(b->engine);
    return status;
}

/* Runs every combination of the lists from `index` on. */
static wyrm_status sweep(bench *b, size_t index, engine_args setting, wyrm_error *err) {
    if (index == COUNT_OF(sweeps))
        return b->model ? run_setting(b, &setting, err) : WYRM_OK;
    const char *list = b->args->lists[index];
    if (!list)
        return sweep(b, index + 1, setting, err);
    for (char value[PATH_BYTES]; next_value(&list, value);) {
        TRY(group_set(&engine_group, sweeps[index].flag, value, &setting, err));
        TRY(sweep(b, index + 1, setting, err));
    }
    return WYRM_OK;
}

static wyrm_status run_model(bench *b, const char *name, wyrm_error *err) {
    char path[PATH_BYTES];
    wyrm_model *model;
    TRY(model_args_path(&(model_args){name}, path, err));
    TRY(wyrm_model_open(path, &model, err));
    const wyrm_vocab *vocab = wyrm_model_vocab(model);
    uint64_t seed = 1;
    for (int i = 0; i < b->context; i++)
        b->tokens[i] = random_below(&seed, wyrm_vocab_size(vocab));
    if (wyrm_vocab_adds_bos(vocab))
        b->tokens[0] = wyrm_vocab_bos(vocab);
    wyrm_sampling sampling = wyrm_sampling_defaults();
    sampling.temperature = 0;
    b->model = model;
    wyrm_status status = wyrm_sampler_new(vocab, &sampling, &b->greedy, err);
    if (status == WYRM_OK) {
        status = sweep(b, 0, b->args->engine, err);
        wyrm_sampler_free(b->greedy);
    }
    wyrm_model_close(model);
    return status;
}

static void add_test(bench *b, int prompt, int generate) {
    if (prompt + generate > 0)
        b->tests[b->n_tests++] = (bench_test){.prompt = prompt, .generate = generate};
    for (int d = 0; d < b->args->depths.count; d++)
        b->context = MAX(b->context, b->args->depths.values[d] + prompt + generate);
}

static wyrm_status plan_tests(bench *b, wyrm_error *err) {
    const bench_args *args = b->args;
    for (int i = 0; i < args->prompts.count; i++)
        add_test(b, args->prompts.values[i], 0);
    for (int i = 0; i < args->generations.count; i++)
        add_test(b, 0, args->generations.values[i]);
    add_test(b, args->pair.values[0], args->pair.values[1]);
    if (b->n_tests == 0)
        return FAIL(err, WYRM_ERR_ARGUMENT, "there is nothing to measure; give -p or -n a value above 0");
    const char **column = b->report.columns;
    if (args->models && strchr(args->models, ','))
        *column++ = "model_type";
    for (size_t i = 0; i < COUNT_OF(sweeps); i++)
        if (sweeps[i].field && args->lists[i] && strchr(args->lists[i], ','))
            *column++ = sweeps[i].field;
    return sweep(b, 0, args->engine, err);
}

static wyrm_status bench_run(void *parsed, operands rest, wyrm_error *err) {
    (void)rest;
    bench_args *args = parsed;
    wyrm_prepare_device(args->compare ? NULL : args->lists[0]);
    if (args->engine.list_devices) {
        devices_print();
        return WYRM_OK;
    }
    char devices[DEVICE_LIST_BYTES], name[PATH_BYTES];
    if (args->compare) {
        devices_usable(devices);
        args->lists[0] = devices;
    }
    bench b = {.args = args, .report.format = args->format};
    TRY(plan_tests(&b, err));
    b.tokens = calloc((size_t)b.context, sizeof *b.tokens);
    wyrm_status status = b.tokens ? WYRM_OK : FAIL_MEMORY(err);
    for (const char *list = args->models ? args->models : ""; status == WYRM_OK && next_value(&list, name);)
        status = run_model(&b, name, err);
    free(b.tokens);
    const wyrm_status printed = bench_report_finish(&b.report, status == WYRM_OK ? err : NULL);
    return status == WYRM_OK ? printed : status;
}

const command bench_command = {
    .name = "bench",
    .summary = "measure speed",
    .usage = "MODEL",
    .description =
        "Measures how many tokens a second are read (pp) and generated (tg), for every combination "
        "of the values given. --profile shows each test's last repetition.\n\n"
        "  wyrm bench MODEL --compare\n"
        "  wyrm bench MODEL -t 2,4 -d 0,4096",
    .groups = bench_groups,
    .args_size = sizeof(bench_args),
    .model_first = true,
    .run = bench_run,
};
