/* `wyrm bench`: measures speed as llama-bench does, for every combination of the values given. */
#include "cli/bench/bench.h"

#include "base/file.h"
#include "base/log.h"
#include "base/random.h"
#include "base/util.h"
#include "cli/command.h"
#include "cli/flags/groups.h"
#include "cli/signals.h"

#include <stdlib.h>
#include <unistd.h>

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
    const char *models, *page, *lists[COUNT_OF(sweeps)];
    engine_args engine;
    counts prompts, generations, depths, pair;
    int repetitions, delay;
    float sustained;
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
    BENCH("--compare", NULL, ON, compare, "verify every usable device, and set each against the CPU"),
    BENCH("--sustained", "SECONDS", FLOAT, sustained,
          "run the tests in turn for this long, recording speed and heat", .min = 0.01, .max = 1e6),
    BENCH("--report", "FILE.html", FILE, page, "also write a page with plots and the raw results"),
    BENCH("--delay", "SECONDS", INT, delay, "wait between tests, to let the machine cool (0)", .max = 86400),
    BENCH("--no-warmup", NULL, ON, no_warmup, "skip the untimed run before each test"),
    BENCH("-dev --device", "DEVICE,...", TEXT, lists[0], "auto, cpu, gpu, opencl, npu, ref or A:B (auto)"),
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
    json_t *raw, *checks; /* NULL unless the report is detailed */
    bench_result results[2 * MOST_VALUES + 1];
    int n_tests, context;
    int most_layers;         /* that -ngl asks for; -1 for all */
    const wyrm_model *model; /* NULL while the lists are only being checked */
    bench_rig rig;

    /* Every device of a comparison has the same rows in the same order, and the CPU goes first. */
    bool on_cpu;
    double cpu_bandwidth;
    size_t first_cpu_row, n_cpu_rows, n_device_rows;
} bench;

static wyrm_status report_result(bench *b, const bench_result *result, bench_scale scale, wyrm_error *err) {
    const size_t index = b->n_device_rows++;
    b->n_cpu_rows += b->on_cpu;
    scale.is_cpu = b->on_cpu;
    scale.cpu_row = index < b->n_cpu_rows ? json_array_get(b->report.rows, b->first_cpu_row + index) : NULL;
    return bench_report_add(&b->report, b->rig.engine, result, scale, err);
}

static void wait_between_tests(const bench *b) {
    if (b->args->delay > 0 && json_array_size(b->report.rows) > 0)
        sleep((unsigned)b->args->delay);
}

static wyrm_status run_tests(bench *b, bench_scale scale, wyrm_error *err) {
    char name[BENCH_TEXT_BYTES];
    const float sustained = b->args->sustained;
    if (sustained > 0) {
        wait_between_tests(b);
        TRY(bench_sustain(&b->rig, b->results, b->n_tests, sustained, err));
    }
    for (bench_result *result = b->results; result < b->results + b->n_tests; result++) {
        if (sustained == 0) {
            wait_between_tests(b);
            TRY(bench_repeat(&b->rig, result, b->args->repetitions, err));
        }
        if (result->n_samples > 0)
            TRY(report_result(b, result, scale, err));
        profile_print(b->rig.engine,
                      sustained > 0 ? "the sustained run" : bench_test_name(result->test, name));
    }
    return interrupt_pending() ? FAIL(err, WYRM_ERR_CANCELLED, "interrupted") : WYRM_OK;
}

static wyrm_status run_depth(bench *b, int depth, bench_scale scale, wyrm_error *err) {
    for (int t = 0; t < b->n_tests; t++)
        b->results[t].test.depth = depth;
    const wyrm_status status = run_tests(b, scale, err);
    for (bench_result *result = b->results; result < b->results + b->n_tests; result++) {
        free(result->seconds);
        json_decref(result->timeline);
        *result = (bench_result){.test = result->test};
    }
    return status;
}

/* The NPU cannot time its own reads, but it has the CPU's memory. */
static bench_scale measure_bandwidth(bench *b) {
    bench_scale scale = {0};
    if (b->report.detailed)
        wyrm_engine_profile(b->rig.engine, NULL, 0, &scale.bandwidth);
    if (b->on_cpu)
        b->cpu_bandwidth = MAX(b->cpu_bandwidth, scale.bandwidth);
    const char *device = wyrm_engine_describe(b->rig.engine).options.device, *half = strchr(device, ':');
    if (scale.bandwidth == 0 && strcmp(half ? half + 1 : device, "npu") == 0)
        scale = (bench_scale){.bandwidth = b->cpu_bandwidth, .bandwidth_is_borrowed = true};
    return scale;
}

static wyrm_status run_setting(bench *b, const engine_args *setting, wyrm_error *err) {
    wyrm_engine_options options = engine_args_options(setting);
    options.context = MAX(options.context, b->context);
    options.sequences = 1;
    options.recovery = WYRM_OFF;
    options.fixed_batch |= b->args->compare;
    if (bench_failed_check(b->checks, wyrm_model_describe(b->model)->path, options.device))
        return WYRM_OK;
    TRY(engine_open_announced(b->model, &options, &b->rig.engine, err));
    const bench_scale scale = measure_bandwidth(b);
    wyrm_status status = WYRM_OK;
    for (int d = 0; d < b->args->depths.count && status == WYRM_OK; d++)
        status = run_depth(b, b->args->depths.values[d], scale, err);
    wyrm_engine_close(b->rig.engine);
    return status;
}

static wyrm_status note_setting(bench *b, const engine_args *setting) {
    const int layers = setting->options.gpu_layers;
    b->most_layers = layers < 0 || b->most_layers < 0 ? -1 : MAX(b->most_layers, layers);
    return WYRM_OK;
}

/* Runs every combination of the lists from `index` on. */
static wyrm_status sweep(bench *b, size_t index, engine_args setting, wyrm_error *err) {
    if (index == COUNT_OF(sweeps))
        return b->model ? run_setting(b, &setting, err) : note_setting(b, &setting);
    const char *list = b->args->lists[index];
    if (!list)
        return sweep(b, index + 1, setting, err);
    for (char value[PATH_BYTES]; next_value(&list, value);) {
        TRY(group_set(&engine_group, sweeps[index].flag, value, &setting, err));
        TRY(sweep(b, index + 1, setting, err));
    }
    return WYRM_OK;
}

/* A device that fails is noted, and the others still have their turn. */
static wyrm_status compare_device(bench *b, const char *device, wyrm_error *err) {
    engine_args setting = b->args->engine;
    TRY(group_set(&engine_group, "-dev", device, &setting, err));
    b->on_cpu = strcmp(device, "cpu") == 0;
    b->n_device_rows = 0;
    const wyrm_status status = sweep(b, 1, setting, err);
    if (status != WYRM_ERR_DEVICE && status != WYRM_ERR_MEMORY && status != WYRM_ERR_UNSUPPORTED)
        return status;
    return bench_note_failure(b->checks, wyrm_model_describe(b->model)->path, device, err->message, err);
}

static wyrm_status compare_devices(bench *b, wyrm_error *err) {
    b->first_cpu_row = json_array_size(b->report.rows);
    b->n_cpu_rows = 0;
    const char *id, *path = wyrm_model_describe(b->model)->path;
    for (int i = 0; (id = wyrm_device_id(i)); i++)
        if (bench_was_checked(b->checks, path, id))
            TRY(compare_device(b, id, err));
    const char *list = b->args->lists[0];
    for (char pair[PATH_BYTES]; next_value(&list, pair);)
        if (strchr(pair, ':'))
            TRY(compare_device(b, pair, err));
    return WYRM_OK;
}

static wyrm_status run_model(bench *b, const char *path, wyrm_error *err) {
    wyrm_model *model;
    TRY(wyrm_model_open(path, &model, err));
    const wyrm_vocab *vocab = wyrm_model_vocab(model);
    uint64_t seed = 1;
    for (int i = 0; i < b->context; i++)
        b->rig.tokens[i] = random_below(&seed, wyrm_vocab_size(vocab));
    if (wyrm_vocab_adds_bos(vocab))
        b->rig.tokens[0] = wyrm_vocab_bos(vocab);
    wyrm_sampling sampling = wyrm_sampling_defaults();
    sampling.temperature = 0;
    b->model = model;
    wyrm_status status = wyrm_sampler_new(vocab, &sampling, &b->rig.greedy, err);
    if (status == WYRM_OK) {
        status = b->args->compare ? compare_devices(b, err) : sweep(b, 0, b->args->engine, err);
        wyrm_sampler_free(b->rig.greedy);
    }
    wyrm_model_close(model);
    return status;
}

static wyrm_status check_devices(bench *b, const char *path, wyrm_error *err) {
    const int layers = MAX(b->most_layers, 0);
    if (b->args->compare)
        TRY(bench_check_devices(path, NULL, layers, b->checks, err));
    const char *list = b->args->lists[0];
    for (char value[PATH_BYTES]; next_value(&list, value);) {
        const char *device;
        TRY(parse_device(value, (void *)&device, err));
        TRY(bench_check_devices(path, device, layers, b->checks, err));
    }
    return WYRM_OK;
}

static wyrm_status for_each_model(bench *b, wyrm_status (*act)(bench *, const char *, wyrm_error *),
                                  wyrm_error *err) {
    char name[PATH_BYTES], path[PATH_BYTES];
    for (const char *list = b->args->models ? b->args->models : ""; next_value(&list, name);) {
        TRY(model_args_path(&(model_args){name}, path, err));
        TRY(act(b, path, err));
    }
    return WYRM_OK;
}

static void add_test(bench *b, int prompt, int generate) {
    if (prompt + generate > 0)
        b->results[b->n_tests++].test = (bench_test){.prompt = prompt, .generate = generate};
    for (int d = 0; d < b->args->depths.count; d++)
        b->context = MAX(b->context, MAX(b->args->depths.values[d] + prompt, 1) + generate);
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

static wyrm_status measure(bench *b, wyrm_error *err) {
    if (b->report.detailed) {
        TRY(bench_raw_begin(&b->raw, err));
        b->checks = json_object_get(b->raw, "checks");
        TRY(for_each_model(b, check_devices, err));
    }
    if (!(b->rig.tokens = calloc((size_t)b->context, sizeof *b->rig.tokens)))
        return FAIL_MEMORY(err);
    TRY(for_each_model(b, run_model, err));
    return bench_judge_checks(b->checks, err);
}

/* What was measured before a failure is still shown and kept. */
static wyrm_status publish(const bench *b, wyrm_error *err) {
    if (json_array_size(b->report.rows) == 0)
        return WYRM_OK;
    TRY(bench_report_finish(&b->report, err));
    return b->raw ? bench_raw_finish(b->raw, &b->report, b->args->page, err) : WYRM_OK;
}

static wyrm_status bench_run(void *parsed, operands rest, wyrm_error *err) {
    (void)rest;
    const bench_args *args = parsed;
    if (!engine_args_begin(&args->engine, args->compare ? NULL : args->lists[0]))
        return WYRM_OK;
    bench b = {.args = args,
               .report = {.format = args->format,
                          .compare = args->compare,
                          .detailed = args->compare || args->sustained > 0 || args->page},
               .rig.warm_up = !args->no_warmup};
    TRY(plan_tests(&b, err));
    if (args->page)
        TRY(bench_check_page_path(args->page, err));
    if (!(b.report.rows = json_array()))
        return FAIL_MEMORY(err);
    const wyrm_status status = measure(&b, err);
    wyrm_error late;
    const wyrm_status published = publish(&b, status == WYRM_OK ? err : &late);
    if (status != WYRM_OK && published != WYRM_OK)
        LOG_WARNING("%s", late.message);
    json_decref(b.report.rows);
    json_decref(b.raw);
    free(b.rig.tokens);
    return status == WYRM_OK ? published : status;
}

const command bench_command = {
    .name = "bench",
    .summary = "measure speed",
    .usage = "MODEL",
    .description =
        "Measures how many tokens a second are read (pp) and generated (tg), for every combination "
        "of the values given. --profile shows each test's last repetition.\n\n"
        "  wyrm bench MODEL --compare --report a.html\n"
        "  wyrm bench MODEL --sustained 600\n"
        "  wyrm bench MODEL -t 2,4 -d 0,4096",
    .groups = bench_groups,
    .args_size = sizeof(bench_args),
    .model_first = true,
    .run = bench_run,
};
