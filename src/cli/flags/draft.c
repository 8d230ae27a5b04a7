#include "base/str.h"
#include "cli/flags/groups.h"

#include <limits.h>

/* llama.cpp has several ways to draft from n-grams, and takes a list. Here they are all one. */
static wyrm_status parse_types(const char *text, void *off, wyrm_error *err) {
    *(bool *)off = true;
    for (const char *type = text;; type++) {
        const str name = {type, strcspn(type, ",")};
        const bool ngram = str_is(name, "ngram") || strncmp(type, "ngram-", 6) == 0;
        if (!ngram && !str_is(name, "none"))
            return FAIL(err, WYRM_ERR_ARGUMENT,
                        "expects none or ngram, as wyrm drafts without a second model");
        *(bool *)off &= !ngram;
        type += name.len;
        if (!*type)
            return WYRM_OK;
    }
}

#define DRAFT(names, value, kind, field, ...) OPTION(names, value, kind, draft_args, field, __VA_ARGS__)

static const option draft_options[] = {
    DRAFT("--draft-max --draft --draft-n --spec-draft-n-max", "N", INT, options.most,
          "most tokens to guess from earlier text and check in one step; 0 is off (default and limit: 15)",
          .max = INT_MAX),
    DRAFT("--draft-min --draft-n-min --spec-draft-n-min", "N", INT, options.least,
          "check no shorter draft than this (default: 0)", .max = INT_MAX),
    DRAFT("--spec-type", "none|ngram", CUSTOM, off,
          "none turns drafting off; each of llama.cpp's ngram-* types means ngram (default)",
          .parse = parse_types),
    IGNORED_OPTION("--spec-default", NULL, "drafting is on by default"),
    IGNORED_OPTION("--draft-p-min --spec-draft-p-min", "P", "a draft is as long as is expected to pay"),
    IGNORED_OPTION("--spec-ngram-size-n --spec-ngram-size-m --spec-ngram-min-hits", "N",
                   "the longest match is used"),
    IGNORED_OPTION("--spec-ngram-mod-n-match --spec-ngram-mod-n-min --spec-ngram-mod-n-max", "N",
                   "the longest match is used"),
    {0},
};

static void draft_defaults(void *args) {
    ((draft_args *)args)->options = wyrm_draft_defaults();
}

const option_group draft_group = {"Drafting", draft_options, draft_defaults};

wyrm_draft_options draft_args_options(const draft_args *args) {
    return args->off ? (wyrm_draft_options){0} : args->options;
}
