/* `wyrm show`: what a model is, what it can do, and whether it fits. */
#include "base/json_values.h"
#include "base/log.h"
#include "base/util.h"
#include "cli/command.h"
#include "cli/estimates.h"
#include "cli/flags/groups.h"
#include "cli/terminal.h"
#include "hub/store.h"
#include "server/catalog.h"

enum { MAX_TYPES = 32, MAX_ABILITIES = 8, LABEL_COLUMNS = 14 };

typedef struct show_args {
    model_args model;
    wyrm_engine_options options;
    bool json;
} show_args;

#define SHOW(names, value, kind, field, ...) OPTION(names, value, kind, show_args, field, __VA_ARGS__)

static const option show_options[] = {
    SHOW("-c --ctx-size", "N", INT, options.context,
         "the context to give the memory for; 0 takes the model's (default: up to 16384)", .max = 1 << 24),
    SHOW("-ctk --cache-type-k", "f16|q8_0|q4_0", CHOICE, options.key_type, "type of cached keys"),
    SHOW("-ctv --cache-type-v", "f16|q8_0|q4_0", CHOICE, options.value_type, "type of cached values"),
    SHOW("--json", NULL, ON, json, "print a JSON object"),
    {0},
};

static void show_defaults(void *args) {
    ((show_args *)args)->options = wyrm_engine_defaults();
}

static const option_group show_group = {"Showing", show_options, show_defaults};
static const group_use show_groups[] = {{&model_group, offsetof(show_args, model)}, {&show_group, 0}, {0}};

typedef struct facts {
    const wyrm_model_info *info;
    model_name name;
    int vocabulary;
    wyrm_type_share types[MAX_TYPES];
    const char *abilities[MAX_ABILITIES];
    int n_types, n_abilities;
    char call_format[32]; /* empty without a usable template */
    wyrm_estimate estimate;
} facts;

static void note_ability(facts *f, const char *name, bool has_it) {
    if (has_it)
        f->abilities[f->n_abilities++] = name;
}

static wyrm_status find_abilities(const wyrm_model *model, facts *f, wyrm_error *err) {
    note_ability(f, "embedding", f->info->task == WYRM_TASK_EMBED);
    note_ability(f, "rerank", f->info->task == WYRM_TASK_RANK);
    if (f->n_abilities)
        return WYRM_OK;
    const wyrm_vocab *vocab = wyrm_model_vocab(model);
    wyrm_chat *chat = NULL;
    const wyrm_status status =
        f->info->chat_template ? wyrm_chat_new(vocab, f->info->chat_template, &chat, err) : WYRM_OK;
    if (status == WYRM_ERR_MEMORY)
        return status;
    if (status != WYRM_OK)
        LOG_WARNING("the model's chat template is unusable: %s", err->message);
    const wyrm_chat_info *template = chat ? wyrm_chat_describe(chat) : NULL;
    snprintf(f->call_format, sizeof f->call_format, "%s", template ? template->call_format : "");
    bool infills = true;
    for (int marker = WYRM_INFILL_PREFIX; marker <= WYRM_INFILL_MIDDLE; marker++)
        infills &= wyrm_vocab_infill(vocab, (wyrm_infill_marker)marker) != WYRM_NO_TOKEN;
    note_ability(f, "completion", true);
    note_ability(f, "chat", template);
    note_ability(f, "tools", template && strcmp(template->call_format, "generic") != 0);
    note_ability(f, "reasoning", template && template->reasons);
    note_ability(f, "infill", infills);
    note_ability(f, "images", f->info->projector);
    wyrm_chat_free(chat);
    return WYRM_OK;
}

static json_t *facts_as_json(const facts *f) {
    const wyrm_model_info *m = f->info;
    json_t *types = json_array(), *abilities = json_array();
    for (const wyrm_type_share *t = f->types; t < f->types + f->n_types; t++)
        json_push(&types, json_pack("{ss si sI}", "type", t->name, "tensors", t->tensors, "bytes",
                                    (json_int_t)t->bytes));
    for (int i = 0; i < f->n_abilities; i++)
        json_push(&abilities, json_string(f->abilities[i]));
    return json_pack("{so so ss si si si sI sI ss so si so ss? so so}", "name", json_of_path(f->name.text),
                     "path", json_of_path(m->path), "architecture", m->architecture, "layers", m->layers,
                     "width", m->width, "vocabulary", f->vocabulary, "parameters", (json_int_t)m->parameters,
                     "bytes", (json_int_t)m->bytes, "quantization", m->quantization, "types", types,
                     "context", m->context, "abilities", abilities, "call_format",
                     *f->call_format ? f->call_format : NULL, "estimate", estimate_as_json(&f->estimate),
                     "projector", m->projector ? json_of_path(m->projector) : json_null());
}

/* Prints the text, and empties it. */
static void print_fact(const char *label, strbuf *text) {
    print_wrapped(LABEL_COLUMNS, "%-*s%s\n", LABEL_COLUMNS, label, strbuf_view(text).ptr);
    strbuf_truncate(text, 0);
}

static void print_estimate(const wyrm_estimate *e, bool generates, strbuf *text) {
    static const char *const verdicts[] = {
        [WYRM_FIT_PACKED] = "yes",
        [WYRM_FIT_MAPPED] = "only with weights read from the file, which is slower",
        [WYRM_FIT_TOO_LARGE] = "no; lower -c, close other programs or choose a smaller model"};
    strbuf_printf(text, "%s for weights", format_size(e->weight_bytes).text);
    if (e->other_bytes)
        strbuf_printf(text, ", %s for a context of %d", format_size(e->other_bytes).text, e->context);
    if (e->image_bytes)
        strbuf_printf(text, ", %s more for images", format_size(e->image_bytes).text);
    if (e->free_bytes)
        strbuf_printf(text, "; %s is free", format_size(e->free_bytes).text);
    print_fact("memory", text);
    strbuf_puts(text, verdicts[e->fit]);
    print_fact("fits", text);
    if (e->generation > 0)
        strbuf_printf(text, "about %s t/s, estimated from %s", format_speed(e->generation).text, e->basis);
    else if (generates && e->fit != WYRM_FIT_TOO_LARGE)
        strbuf_puts(text, "unknown until 'wyrm tune' has timed a model here");
    if (text->len)
        print_fact("generation", text);
}

static wyrm_status print_facts(const facts *f, wyrm_error *err) {
    const wyrm_model_info *m = f->info;
    const double millions = (double)m->parameters * 1e-6;
    print_wrapped(LABEL_COLUMNS, "name          %s\nfile          %s\n", f->name.text, m->path);
    if (m->projector)
        print_wrapped(LABEL_COLUMNS, "projector     %s\n", m->projector);
    print_wrapped(LABEL_COLUMNS, "architecture  %s, %d layers of %d\n", m->architecture, m->layers, m->width);
    printf(millions < 1000 ? "parameters    %.3g M\n" : "parameters    %.3g B\n",
           millions < 1000 ? millions : millions / 1000);
    strbuf text = {0};
    for (int i = 0; i < f->n_types; i++)
        strbuf_printf(&text, "%s%s %s", i ? ", " : "", f->types[i].name, format_size(f->types[i].bytes).text);
    print_fact("types", &text);
    printf("context       %d tokens\n", m->context);
    for (int i = 0; i < f->n_abilities; i++)
        strbuf_printf(&text, "%s%s", i ? ", " : "", f->abilities[i]);
    print_fact("abilities", &text);
    print_estimate(&f->estimate, m->task == WYRM_TASK_GENERATE, &text);
    const bool failed = text.failed;
    strbuf_free(&text);
    return failed ? FAIL_MEMORY(err) : WYRM_OK;
}

static wyrm_status show(const show_args *args, const wyrm_model *model, wyrm_error *err) {
    facts f = {.info = wyrm_model_describe(model), .vocabulary = wyrm_vocab_size(wyrm_model_vocab(model))};
    f.name = store_name_of(f.info->path);
    f.n_types = wyrm_model_types(model, f.types, MAX_TYPES);
    TRY(find_abilities(model, &f, err));
    TRY(wyrm_estimate_model(model, &args->options, &f.estimate, err));
    return args->json ? json_print(facts_as_json(&f), err) : print_facts(&f, err);
}

static wyrm_status show_run(void *untyped, operands rest, wyrm_error *err) {
    (void)rest;
    const show_args *args = untyped;
    char path[PATH_BYTES];
    wyrm_model *model;
    TRY(model_args_path(&args->model, path, err));
    TRY(wyrm_model_open(path, &model, err));
    wyrm_status status = model_add_own_projector(model, 0, err);
    if (status == WYRM_OK)
        status = show(args, model, err);
    wyrm_model_close(model);
    return status;
}

const command show_command = {
    .name = "show",
    .summary = "describe a model, and say whether it fits",
    .usage = "MODEL",
    .description =
        "Prints a model's architecture, tensor types, context and abilities, the memory that it needs on the "
        "CPU, and an estimate of its speed. No weights are loaded.\n\n"
        "A model has 'tools' if its template has a call format of its own. Other chat models are told one in "
        "the prompt.",
    .groups = show_groups,
    .args_size = sizeof(show_args),
    .model_first = true,
    .run = show_run,
};
