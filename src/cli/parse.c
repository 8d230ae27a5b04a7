/* Reads a command line against a command's tables. */
#include "cli/command.h"
#include "cli/suggest.h"
#include "wyrm.h"

/* Flags of llama.cpp's that cannot be ignored, since they ask for something, and what to do instead. */
typedef struct absent_flag {
    const char *names, *advice;
} absent_flag;

static const absent_flag absent_flags[] = {
    {"-hf -hfr --hf-repo -hff --hf-file",
     "download with 'wyrm pull OWNER/REPO[:QUANT]', then give that name as the model"},
    {"-mu --model-url", "download with 'wyrm pull URL', then give its name as the model"},
    {"-hft --hf-token", "set HF_TOKEN for 'wyrm pull'"},
    {"-hfd -hfrd --hf-repo-draft --spec-draft-hf",
     "download with 'wyrm pull OWNER/REPO[:QUANT]', then give that name to -md"},
    {"--chat-template", "put the template in a file, and give --chat-template-file"},
    {"-jf --json-schema-file", "give the schema itself, as in -j \"$(cat FILE)\""},
    {"-i --interactive -if --interactive-first --in-prefix --in-suffix",
     "'wyrm chat' converses through the model's template"},
    {"--samplers --sampler-seq --sampling-seq", "the order is fixed; turn each sampler on with its own flag"},
    {"--rope-scaling --rope-scale --rope-freq-base --rope-freq-scale --override-kv",
     "a model's settings come only from its file"},
    {"-sm --split-mode -ts --tensor-split -mg --main-gpu -ot --override-tensor",
     "place layers with --device, -ngl and --n-cpu-moe"},
    {"--context-shift", "the context never shifts, so raise -c instead"},
    {"--lora --lora-scaled --control-vector", "merge the adapter into the model's file first"},
    {"--audio", "wyrm reads only text and images"},
    {"--embedding --embeddings --rerank --reranking --pooling", "use 'wyrm embed' or 'wyrm serve'"},
    {"--ssl-key-file --ssl-cert-file", "put a proxy with TLS in front of wyrm"},
    {0},
};

typedef struct parser {
    const command *cmd;
    void *args;
    common_args *common;
    char **next, **end;
    bool has_model;
    operands *rest;
} parser;

/* An option, and the struct of its group. */
typedef struct match {
    const option *opt;
    void *args;
    const option_group *group;
} match;

/* As in llama.cpp, an underscore will do for a dash. */
static bool same_name(str typed, str name) {
    for (size_t i = 0; typed.len == name.len && i < name.len; i++)
        if ((typed.ptr[i] == '_' ? '-' : typed.ptr[i]) != name.ptr[i])
            return false;
    return typed.len == name.len;
}

/* Each name that is not the one typed is offered as a suggestion. */
static bool is_among(const char *names, suggestion *flag) {
    for (const char *at = names; *at; at += strspn(at, " ")) {
        const str name = {at, strcspn(at, " ")};
        if (same_name(flag->typed, name))
            return true;
        suggestion_offer(flag, name);
        at += name.len;
    }
    return false;
}

static const option *find_in_group(const option_group *group, suggestion *flag) {
    for (const option *opt = group->options; opt->names; opt++)
        if (is_among(opt->names, flag))
            return opt;
    return NULL;
}

static match find_in_command(const command *cmd, void *args, suggestion *flag) {
    for (const group_use *use = cmd->groups; use && use->group; use++) {
        const option *opt = find_in_group(use->group, flag);
        if (opt)
            return (match){opt, args ? (char *)args + use->offset : NULL, use->group};
    }
    return (match){0};
}

/* A flag that exists elsewhere is no slip of the finger, and its nearest neighbour would mislead. */
static wyrm_status refuse_flag(const command *cmd, const suggestion *flag, wyrm_error *err) {
    const str name = flag->typed;
    suggestion unused = {.typed = name};
    for (const absent_flag *absent = absent_flags; absent->names; absent++)
        if (is_among(absent->names, &unused))
            return FAIL(err, WYRM_ERR_ARGUMENT, "unknown flag '%.*s', which is llama.cpp's; %s",
                        STR_ARG(name), absent->advice);
    for (const command *const *other = commands; *other; other++)
        if (find_in_command(*other, NULL, &unused).opt)
            return FAIL(err, WYRM_ERR_ARGUMENT,
                        "unknown flag '%.*s', which is for 'wyrm %s'; see 'wyrm %s --help'", STR_ARG(name),
                        (*other)->name, cmd->name);
    if (suggestion_is_likely(flag))
        return FAIL(err, WYRM_ERR_ARGUMENT, "unknown flag '%.*s'; did you mean '%.*s'?", STR_ARG(name),
                    STR_ARG(flag->best));
    return FAIL(err, WYRM_ERR_ARGUMENT, "unknown flag '%.*s'; see 'wyrm %s --help'", STR_ARG(name),
                cmd->name);
}

static wyrm_status find_option(const parser *p, str name, match *found, wyrm_error *err) {
    suggestion flag = {.typed = name};
    *found = find_in_command(p->cmd, p->args, &flag);
    if (!found->opt)
        *found = (match){find_in_group(&common_group, &flag), p->common, &common_group};
    return found->opt ? WYRM_OK : refuse_flag(p->cmd, &flag, err);
}

static wyrm_status store_named(match m, str name, const char *value, wyrm_error *err) {
    wyrm_error cause;
    const wyrm_status status = option_store(m.opt, value, m.args, &cause);
    if (status != WYRM_OK)
        error_set(err, status, "%.*s %s, not '%.100s'", STR_ARG(name), cause.message, value ? value : "");
    return status;
}

wyrm_status group_set(const option_group *group, const char *flag, const char *value, void *args,
                      wyrm_error *err) {
    const match m = {find_in_group(group, &(suggestion){.typed = str_of(flag)}), args, group};
    return m.opt ? store_named(m, str_of(flag), value, err)
                 : FAIL(err, WYRM_ERR_ARGUMENT, "no flag %s", flag);
}

static match find_setting(const parser *p, const char *prefix, const char *key) {
    char name[128];
    match m = {0};
    snprintf(name, sizeof name, "--%s%s", prefix, key);
    for (int short_form = 0; short_form < 2 && !m.opt; short_form++)
        find_option(p, str_of(name + short_form), &m, NULL);
    return m;
}

wyrm_status command_set(const command *cmd, const char *key, const char *value, void *args,
                        const option_group **group, wyrm_error *err) {
    const parser p = {.cmd = cmd, .args = args, .common = &(common_args){0}};
    match m = find_setting(&p, "", key);
    if (!m.opt) {
        char name[128];
        snprintf(name, sizeof name, "--%s", key);
        return find_option(&p, str_of(name), &m, err);
    }
    *group = m.group;
    if (m.opt->value && (value || m.opt->optional))
        return store_named(m, str_of(key), value ? value : "on", err);
    if (m.opt->value)
        return FAIL(err, WYRM_ERR_ARGUMENT, "%s needs a value: %s = %s", key, key, m.opt->value);
    wyrm_switch on = WYRM_ON;
    if (value && (parse_switch(value, &on, NULL) != WYRM_OK || on == WYRM_AUTO))
        return FAIL(err, WYRM_ERR_ARGUMENT, "%s expects true or false", key);
    if (on == WYRM_OFF)
        m = strncmp(key, "no-", 3) == 0 ? find_setting(&p, "", key + 3) : find_setting(&p, "no-", key);
    if (!m.opt || m.opt->value)
        return FAIL(err, WYRM_ERR_ARGUMENT, "%s can only be turned on; leave the line out", key);
    return store_named(m, str_of(key), NULL, err);
}

static wyrm_status parse_flag(parser *p, const char *word, wyrm_error *err) {
    const str name = {word, strcspn(word, "=")};
    const char *value = word[name.len] ? word + name.len + 1 : NULL;
    match m;
    TRY(find_option(p, name, &m, err));
    if (value && !m.opt->value)
        return FAIL(err, WYRM_ERR_ARGUMENT, "%.*s takes no value; leave out '=%s'", STR_ARG(name), value);
    if (!value && m.opt->optional) {
        int ignored;
        const bool given = p->next < p->end && parse_switch(*p->next, &ignored, NULL) == WYRM_OK;
        value = given ? *p->next++ : "on";
    }
    if (!value && m.opt->value) {
        if (p->next == p->end)
            return FAIL(err, WYRM_ERR_ARGUMENT, "%s needs a value: %s %s", word, word, m.opt->value);
        value = *p->next++;
    }
    p->has_model |= m.opt->kind == OPTION_MODEL;
    if (p->rest->flags && m.opt->kind != OPTION_IGNORED)
        p->rest->flags[p->rest->n_flags++] = (given_flag){m.group, m.opt};
    return store_named(m, name, value, err);
}

static wyrm_status parse_operand(parser *p, const char *word, wyrm_error *err) {
    operands *rest = p->rest;
    if (p->cmd->model_first && !p->has_model) {
        match m;
        TRY(find_option(p, str_of("--model"), &m, err));
        p->has_model = true;
        return option_store(m.opt, word, m.args, err);
    }
    if (rest->count == p->cmd->max_operands)
        return FAIL(err, WYRM_ERR_ARGUMENT,
                    "unexpected argument '%.100s'; quote anything that has spaces, or see 'wyrm %s --help'",
                    word, p->cmd->name);
    rest->items[rest->count++] = word;
    return WYRM_OK;
}

void command_defaults(const command *cmd, void *args) {
    memset(args, 0, cmd->args_size);
    /* Backwards, so that a command's own group, which comes first, can change a shared group's defaults. */
    int n_groups = 0;
    while (cmd->groups && cmd->groups[n_groups].group)
        n_groups++;
    while (n_groups--)
        if (cmd->groups[n_groups].group->defaults)
            cmd->groups[n_groups].group->defaults((char *)args + cmd->groups[n_groups].offset);
}

wyrm_status command_parse(const command *cmd, int argc, char **argv, void *args, common_args *common,
                          operands *rest, wyrm_error *err) {
    rest->argc = argc;
    rest->argv = argv;
    parser p = {.cmd = cmd, .args = args, .common = common, .next = argv, .end = argv + argc, .rest = rest};
    bool flags_ended = false;
    while (p.next < p.end) {
        const char *word = *p.next++;
        if (flags_ended || word[0] != '-' || !word[1])
            TRY(parse_operand(&p, word, err));
        else if (strcmp(word, "--") == 0)
            flags_ended = true;
        else
            TRY(parse_flag(&p, word, err));
        if (common->help || common->version)
            return WYRM_OK;
    }
    if (rest->count < cmd->min_operands)
        return FAIL(err, WYRM_ERR_ARGUMENT, "an argument is missing: wyrm %s %s", cmd->name, cmd->usage);
    return WYRM_OK;
}
