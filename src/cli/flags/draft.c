#include "base/str.h"
#include "cli/flags/groups.h"
#include "hub/store.h"

#include <limits.h>

enum { ALL_SOURCES = WYRM_DRAFT_NGRAMS | WYRM_DRAFT_MODEL | WYRM_DRAFT_HEAD };

/* llama.cpp takes a list, and has several ways to draft from n-grams, which here are all one. */
static wyrm_status parse_types(const char *text, void *field, wyrm_error *err) {
    unsigned *skips = field;
    *skips = ALL_SOURCES;
    for (const char *type = text;; type++) {
        const str name = {type, strcspn(type, ",")};
        if (str_is(name, "ngram") || strncmp(type, "ngram-", 6) == 0)
            *skips &= ~(unsigned)WYRM_DRAFT_NGRAMS;
        else if (str_is(name, "draft-simple"))
            *skips &= ~(unsigned)WYRM_DRAFT_MODEL;
        else if (str_is(name, "draft-mtp"))
            *skips &= ~(unsigned)WYRM_DRAFT_HEAD;
        else if (!str_is(name, "none"))
            return FAIL(err, WYRM_ERR_ARGUMENT, "expects none, or some of ngram, draft-simple and draft-mtp");
        type += name.len;
        if (!*type)
            return WYRM_OK;
    }
}

#define DRAFT(names, value, kind, field, ...) OPTION(names, value, kind, draft_args, field, __VA_ARGS__)

static const option draft_options[] = {
    DRAFT("--draft-max --draft --draft-n --spec-draft-n-max", "N", INT, options.most,
          "most tokens to guess and check in one step; 0 is off (default and limit: 15)", .max = INT_MAX),
    DRAFT("--draft-min --draft-n-min --spec-draft-n-min", "N", INT, options.least,
          "check no shorter draft than this (default: 0)", .max = INT_MAX),
    DRAFT("--spec-type", "LIST", CUSTOM, options.skips,
          "none, or which of ngram, draft-simple (a draft model) and draft-mtp (a prediction head) may guess "
          "(default: all)",
          .parse = parse_types),
    DRAFT(
        "-md --model-draft --spec-draft-model", "PATH|NAME", MODEL, model,
        "a small model with the same tokens, or a prediction head (default: what was pulled for this model)"),
    DRAFT("-devd --device-draft --spec-draft-device", "DEVICE", CUSTOM, loading.device,
          "where that runs (default: a draft model as --device says, a head on the CPU)",
          .parse = parse_device),
    DRAFT("-ngld --gpu-layers-draft --n-gpu-layers-draft --spec-draft-ngl", "N", CUSTOM, loading.gpu_layers,
          "most of its layers to offload (default: all)", .parse = parse_layers),
    DRAFT("-td --threads-draft --spec-draft-threads", "N", CUSTOM, loading.threads,
          "its threads (default: as -t)", .parse = parse_threads),
    DRAFT("-cd --ctx-size-draft", "N", INT, loading.context,
          "most tokens that a draft model sees, from the end of the text (default: 1024)", .max = 1 << 24),
    DRAFT("--spec-draft-vocab", "N", INT, loading.vocabulary,
          "guess among only the first N tokens (default: 65536 for Qwen3.5's head, else all)",
          .max = INT_MAX),
    IGNORED_OPTION("-tbd --threads-batch-draft --spec-draft-threads-batch", "N", "-td serves for both"),
    IGNORED_OPTION(
        "-ctkd -ctvd --cache-type-k-draft --cache-type-v-draft --spec-draft-type-k --spec-draft-type-v",
        "TYPE", "a drafter follows -ctk and -ctv"),
    IGNORED_OPTION("--draft-p-split --spec-draft-p-split", "P", "a draft has no branches"),
    IGNORED_OPTION("--spec-default", NULL, "drafting is on by default"),
    IGNORED_OPTION("--draft-p-min --spec-draft-p-min", "P", "a draft is as long as is expected to pay"),
    IGNORED_OPTION("--spec-ngram-size-n --spec-ngram-size-m --spec-ngram-min-hits", "N",
                   "the longest match is used"),
    IGNORED_OPTION("--spec-ngram-mod-n-match --spec-ngram-mod-n-min --spec-ngram-mod-n-max", "N",
                   "the longest match is used"),
    {0},
};

static void draft_defaults(void *args) {
    *(draft_args *)args =
        (draft_args){.options = wyrm_draft_defaults(), .loading = wyrm_engine_defaults().draft};
}

const option_group draft_group = {"Drafting", draft_options, draft_defaults};

/* A file that is named is used, whichever kind it is. */
wyrm_draft_options draft_args_options(const draft_args *args) {
    wyrm_draft_options options = args->options;
    if (options.skips == ALL_SOURCES)
        options.most = 0;
    else if (args->model)
        options.skips &= WYRM_DRAFT_NGRAMS;
    return options;
}

wyrm_draft_loading draft_args_loading(const draft_args *args) {
    const wyrm_draft_options options = draft_args_options(args);
    wyrm_draft_loading loading = args->loading;
    loading.skips = options.most > 0 ? options.skips : ALL_SOURCES;
    return loading;
}

void draft_args_begin(const draft_args *args) {
    if (args->loading.device)
        wyrm_prepare_device(args->loading.device);
}

wyrm_status draft_args_apply(const draft_args *args, wyrm_model *model, wyrm_error *err) {
    const unsigned wanted = ~draft_args_loading(args).skips & (WYRM_DRAFT_MODEL | WYRM_DRAFT_HEAD);
    if (!wanted)
        return WYRM_OK;
    if (args->model) {
        char path[PATH_BYTES];
        TRY(store_resolve(args->model, path, err));
        return wyrm_model_add_drafter(model, path, false, err);
    }
    TRY(wyrm_model_find_drafters(model, err));
    const unsigned missing = args->options.skips ? wanted & ~wyrm_model_drafters(model) : 0;
    if (missing)
        return FAIL(
            err, WYRM_ERR_UNSUPPORTED, "'%s' has no %s; name its file with -md, or leave out --spec-type",
            wyrm_model_describe(model)->path, missing & WYRM_DRAFT_HEAD ? "prediction head" : "draft model");
    return WYRM_OK;
}
