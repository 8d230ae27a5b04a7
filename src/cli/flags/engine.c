#include "base/util.h"
#include "cli/flags/groups.h"
#include "cli/terminal.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

wyrm_status parse_layers(const char *text, void *field, wyrm_error *err) {
    int64_t layers = -1;
    if (strcmp(text, "all") != 0 && strcmp(text, "auto") != 0 &&
        parse_integer(text, -1, INT_MAX, &layers, NULL) != WYRM_OK)
        return FAIL(err, WYRM_ERR_ARGUMENT, "expects a number of layers, all or auto");
    *(int *)field = (int)layers;
    return WYRM_OK;
}

wyrm_status parse_threads(const char *text, void *field, wyrm_error *err) {
    int64_t threads;
    TRY(parse_integer(text, -1, 512, &threads, err));
    *(int *)field = (int)MAX(threads, 0);
    return WYRM_OK;
}

static wyrm_status parse_mask(const char *text, void *field, wyrm_error *err) {
    char *end;
    errno = 0;
    *(uint64_t *)field = strtoull(text, &end, 16);
    if (end == text || *end || errno || *text == '-')
        return FAIL(err, WYRM_ERR_ARGUMENT, "expects a hexadecimal mask of up to 64 cores, such as 0xf0");
    return WYRM_OK;
}

static wyrm_status parse_bool(const char *text, void *field, wyrm_error *err) {
    wyrm_switch value;
    TRY(parse_switch(text, &value, err));
    *(bool *)field = value == WYRM_ON;
    return WYRM_OK;
}

static wyrm_status parse_load_mode(const char *text, void *field, wyrm_error *err) {
    int mode;
    TRY(parse_choice(text, "auto|none|mmap|dio|mlock|mmap+mlock", &mode, err));
    *(bool *)field = strstr(text, "mlock") != NULL;
    return WYRM_OK;
}

#define ENGINE(names, value, kind, field, ...) OPTION(names, value, kind, engine_args, field, __VA_ARGS__)

enum { HEAD_OPTIONS = 9 };

static const option engine_options[] = {
    ENGINE(
        "-dev --device", "DEVICE", CUSTOM, options.device,
        "auto (default), cpu, gpu, opencl (any OpenCL device), npu or ref (the scalar reference); A:B reads "
        "prompts on A and generates on B. A named device that cannot be used is an error",
        .parse = parse_device),
    ENGINE("-ngl --n-gpu-layers --gpu-layers", "N", CUSTOM, options.gpu_layers,
           "most layers on the GPU or NPU, the output counting as one (default: all)", .parse = parse_layers),
    ENGINE("-b --batch-size", "N", INT, batch, "most tokens handed to the engine at once", .min = 1,
           .max = 1 << 20),
    ENGINE("-ub --ubatch-size", "N", INT, micro_batch, "most tokens in one step", .min = 1, .max = 1 << 20),
    ENGINE("-ctk --cache-type-k", "f16|q8_0|q4_0", CHOICE, options.key_type, "type of cached keys"),
    ENGINE("-ctv --cache-type-v", "f16|q8_0|q4_0", CHOICE, options.value_type, "type of cached values"),
    ENGINE("-fa --flash-attn", "on|off|auto", CUSTOM, options.flash_attention, "fused attention",
           .parse = parse_switch, .optional = true),
    ENGINE("-t --threads", "N", CUSTOM, options.threads, "threads for generating (default: chosen by core)",
           .parse = parse_threads),
    ENGINE("-tb --threads-batch", "N", CUSTOM, options.threads_batch, "threads for reading prompts",
           .parse = parse_threads),
    /* The tail begins here. */
    ENGINE("-c --ctx-size", "N", INT, options.context,
           "context in tokens; 0 takes the model's (default: up to 16384)", .max = 1 << 24),
    ENGINE("--list-devices", NULL, ON, list_devices, "list the devices and exit"),
    ENGINE("-C --cpu-mask", "HEX", CUSTOM, options.cpu_mask, "cores to run on", .parse = parse_mask),
    ENGINE("-Cb --cpu-mask-batch", "HEX", CUSTOM, options.cpu_mask_batch, "cores for prompts (those of -C)",
           .parse = parse_mask),
    ENGINE("--cpu-strict", "0|1", CUSTOM, options.cpu_strict, "pin each thread to one core",
           .parse = parse_bool, .optional = true),
    ENGINE("--poll", "0..100", INT, options.poll, "how long idle threads spin before they sleep", .max = 100),
    ENGINE("-nr --no-repack", NULL, ON, options.no_repack,
           "read weights from the mapped file: slower, but the system can evict them"),
    ENGINE("--repack", NULL, OFF, options.no_repack, "rearrange weights for speed (default)"),
    ENGINE("-ncmoe --n-cpu-moe", "N", INT, options.mapped_expert_layers,
           "keep the experts of the first N layers on the CPU", .max = INT_MAX),
    ENGINE("--mlock", NULL, ON, options.mlock, "keep the CPU's weights in memory"),
    ENGINE("-lm --load-mode", "MODE", CUSTOM, options.mlock,
           "mlock and mmap+mlock mean --mlock; in every mode the file is mapped", .parse = parse_load_mode),
    ENGINE("--recovery", "on|off|auto", CUSTOM, options.recovery,
           "go on with another device when one fails at work (default: on; auto: unless one device is named)",
           .parse = parse_switch),
    ENGINE("--power", "max|sustained", CHOICE, options.power,
           "full speed (default), or rest as needed to keep a phone below severe heat"),
    ENGINE("--kernels", "LIST", TEXT, options.kernels,
           "for diagnosis: kernel variants to force, or with a leading '-' to ban, by commas"),
    ENGINE("--profile", NULL, ON, options.profile, "report each op's time, bytes and launches"),
    IGNORED_OPTION("--numa", "MODE", "a phone has one memory node"),
    IGNORED_OPTION("--mmap --no-mmap", NULL, "the file is mapped, and released as its weights are packed"),
    {0},
};

static void engine_defaults(void *args) {
    ((engine_args *)args)->options = wyrm_engine_defaults();
    ((engine_args *)args)->options.recovery = WYRM_ON;
}

const option_group engine_group = {"Engine", engine_options, engine_defaults};
const option_group engine_tail_group = {"Engine", engine_options + HEAD_OPTIONS, engine_defaults};

wyrm_engine_options engine_args_options(const engine_args *args) {
    wyrm_engine_options options = args->options;
    options.fixed_batch = args->micro_batch > 0;
    if (args->micro_batch)
        options.batch = args->micro_batch;
    if (args->batch)
        options.batch = MIN(options.batch, args->batch);
    return options;
}

wyrm_status engine_open_announced(const wyrm_model *model, const wyrm_engine_options *options,
                                  wyrm_engine **engine, wyrm_error *err) {
    progress bar = {.label = "Loading the model...", .at_once = true};
    progress_update(&bar, 0, 0, NULL);
    const wyrm_status status = wyrm_engine_open(model, options, engine, err);
    progress_finish(&bar);
    return status;
}

static void print_devices(void) {
    const char *id;
    for (int i = 0; (id = wyrm_device_id(i)); i++) {
        wyrm_device_info info;
        wyrm_error why;
        if (wyrm_device_probe(id, &info, &why) != WYRM_OK) {
            terminal_note("%-7s not usable: %s", id, why.message);
            continue;
        }
        if (info.memory)
            print_wrapped(8, "%-7s %s (%.0f MiB)\n", id, info.name, (double)info.memory / MIB);
        else
            print_wrapped(8, "%-7s %s\n", id, info.name);
        fflush(stdout);
    }
}

bool engine_args_begin(const engine_args *args, const char *device) {
    wyrm_prepare_device(device);
    if (args->list_devices)
        print_devices();
    return !args->list_devices;
}
