/* `wyrm run`: continues a prompt, or converses if the model has a template. */
#include "cli/chat/run.h"

#include "base/util.h"
#include "cli/chat/editor.h"
#include "cli/flags/groups.h"
#include "cli/input.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "server/tokens.h"

#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

static wyrm_status add_stop(const char *text, void *field, wyrm_error *err) {
    stop_list *stops = field;
    if (stops->count == WYRM_MAX_STOPS || strlen(text) > WYRM_MAX_STOP_BYTES)
        return FAIL(err, WYRM_ERR_ARGUMENT, "expects at most %d texts of up to %d bytes", WYRM_MAX_STOPS,
                    WYRM_MAX_STOP_BYTES);
    stops->items[stops->count++] = text;
    return WYRM_OK;
}

static wyrm_status add_bias(const char *text, void *field, wyrm_error *err) {
    bias_list *biases = field;
    char *sign, *end;
    const long token = strtol(text, &sign, 10);
    const float bias = strtof(sign, &end);
    if (!isdigit((unsigned char)*text) || token > INT_MAX || (*sign != '+' && *sign != '-') || *end ||
        isnan(bias))
        return FAIL(err, WYRM_ERR_ARGUMENT,
                    "expects a token's id and a signed bias, as in 15043+1 or 15043-inf");
    if (biases->count == MOST_BIASES)
        return FAIL(err, WYRM_ERR_ARGUMENT, "expects at most %d biases", MOST_BIASES);
    biases->items[biases->count++] = (wyrm_bias){(wyrm_token)token, bias};
    return WYRM_OK;
}

static wyrm_status add_image(const char *text, void *field, wyrm_error *err) {
    path_list *paths = field;
    if (paths->count == WYRM_MAX_IMAGES)
        return FAIL(err, WYRM_ERR_ARGUMENT, "expects at most %d images", WYRM_MAX_IMAGES);
    paths->items[paths->count++] = text;
    return WYRM_OK;
}

#define RUN(names, value, kind, field, ...) OPTION(names, value, kind, run_args, field, __VA_ARGS__)

static const option run_options[] = {
    RUN("-p --prompt", "TEXT", CUSTOM, prompt, "the prompt or first message, or a part of it",
        .parse = prompt_add_text),
    RUN("-f --file", "FILE", CUSTOM, prompt, "the same from a text file, less its last newline; - is stdin",
        .parse = prompt_add_file),
    RUN("-bf --binary-file", "FILE", CUSTOM, prompt, "the same, byte for byte", .parse = prompt_add_bytes),
    RUN("--image", "FILE", CUSTOM, images, "a JPEG, PNG or WebP file for the first message; may be repeated",
        .parse = add_image),
    RUN("-sys --system-prompt", "TEXT", TEXT, system, "a conversation's system prompt"),
    RUN("-sysf --system-prompt-file", "FILE", FILE, system_file, "the same from a file, before that of -sys"),
    RUN("-n --n-predict --predict", "N", INT, session.max_tokens,
        "most tokens to generate in a turn (default: -1, no limit)", .min = -2, .max = INT_MAX),
    RUN("-r --reverse-prompt", "TEXT", CUSTOM, session.stops,
        "end a reply at this text, which is left out; may be repeated", .parse = add_stop),
    RUN("-l --logit-bias", "ID+BIAS", CUSTOM, session.biases,
        "add to a token's logit, as in 15043+1; 15043-inf bans it; may be repeated", .parse = add_bias),
    RUN("--reasoning-budget", "N", INT, session.reasoning_budget,
        "most tokens of reasoning in a reply (default: -1, no limit)", .min = -1, .max = INT_MAX),
    RUN("-cnv --conversation", NULL, CUSTOM, converse, "converse, in ChatML if the model has no template",
        .parse = parse_switch, .implied = "on"),
    RUN("-no-cnv --no-conversation", NULL, CUSTOM, converse, "continue the raw prompt", .parse = parse_switch,
        .implied = "off"),
    RUN("-st --single-turn", NULL, ON, single_turn, "answer one message, then exit"),
    RUN("--continue", NULL, ON, resume, "go on from the last chat, with its model unless another is named"),
    RUN("--no-history", NULL, ON, no_history, "save neither this chat nor what is typed"),
    RUN("--clear-history", NULL, ON, clear_history, "remove all that was saved so, and exit"),
    RUN("--no-markdown", NULL, ON, no_markdown, "show replies on a terminal as they were written"),
    RUN("--no-display-prompt", NULL, ON, hide_prompt, "do not print the prompt"),
    RUN("--display-prompt", NULL, OFF, hide_prompt, "print a raw prompt before what follows it (default)"),
    RUN("--no-escape", NULL, ON, session.no_escape, "take \\n and its like in -p, -sys and -r as they stand"),
    RUN("-e --escape", NULL, OFF, session.no_escape, "replace them (default)"),
    RUN("-sp --special", NULL, ON, session.special, "spell out the control tokens in raw output"),
    RUN("-co --color", "on|off|auto", CUSTOM, colour, "colour (default: on a terminal)",
        .parse = parse_switch, .optional = true),
    RUN("--grammar", "GBNF", TEXT, session.grammar, "hold the text to a grammar"),
    RUN("--grammar-file", "FILE", FILE, session.grammar_file, "the same from a file"),
    RUN("-j --json-schema", "JSON", TEXT, session.schema, "hold the text to a JSON schema"),
    RUN("--json", NULL, ON, session.json, "print one turn's text, tokens and timings as JSON"),
    RUN("--save-logits", "FILE", FILE, session.logits_path,
        "write a row of little-endian f32 logits for each prompt token, and take one turn only"),
    RUN("--no-server", NULL, ON, session.no_server, "load the model here, even if a running server has it"),
    IGNORED_OPTION("--no-warmup", NULL, "there is no trial run"),
    IGNORED_OPTION("--keep", "N", "the context never shifts; a conversation drops whole turns"),
    IGNORED_OPTION("--simple-io", NULL, "line editing is off whenever there is no terminal"),
    {0},
};

static void run_defaults(void *args) {
    session_args *defaults = &((run_args *)args)->session;
    defaults->max_tokens = defaults->reasoning_budget = -1;
}

static const option_group run_group = {"Prompt and output", run_options, run_defaults};

const group_use run_groups[] = {
    {&model_group, offsetof(run_args, session.model)},
    {&run_group, 0},
    {&image_group, offsetof(run_args, session.image)},
    {&search_group, offsetof(run_args, search)},
    {&template_group, offsetof(run_args, template)},
    {&sampling_group, offsetof(run_args, session.sampling)},
    {&draft_group, offsetof(run_args, session.draft)},
    {&cache_group, offsetof(run_args, session.cache)},
    {&engine_group, offsetof(run_args, session.engine)},
    {0},
};

/* Each has a NULL `data` if nothing gave it. */
typedef struct run_texts {
    strbuf system, prompt, given;
    bool gave_up; /* on standard input */
} run_texts;

/* Standard input is read last, since a flag may name it. It goes first, so that a question follows the text
 * that it is about, and the cache serves the next question too. */
static wyrm_status read_texts(const run_args *args, bool takes_stdin, run_texts *t, wyrm_error *err) {
    prompt_parts system = {0};
    if (args->system_file)
        TRY(prompt_add_file(args->system_file, &system, err));
    if (args->system)
        TRY(prompt_add_text(args->system, &system, err));
    TRY(prompt_read(&system, !args->session.no_escape, &t->system, err));
    TRY(prompt_read(&args->prompt, !args->session.no_escape, &t->given, err));
    if (takes_stdin && (!args->prompt.count || prompt_takes_stdin(&t->gave_up)))
        TRY(input_read_prompt("-", &t->prompt, err));
    return args->prompt.count ? prompt_join(&t->prompt, &t->given, err) : WYRM_OK;
}

typedef struct raw_output {
    str prompt; /* shown with the reply's first text, so that a failure to read it prints nothing */
    bool line_open;
} raw_output;

static wyrm_status show_raw(void *user, bool reasoning, str text, wyrm_error *err) {
    (void)reasoning;
    raw_output *out = user;
    terminal_write(stdout, out->prompt);
    terminal_write(stdout, text);
    const str last = text.len ? text : out->prompt;
    if (last.len)
        out->line_open = last.ptr[last.len - 1] != '\n';
    out->prompt.len = 0;
    return output_flush(err);
}

static wyrm_status continue_raw(session *s, const run_args *args, str prompt, wyrm_tokens *tokens,
                                wyrm_error *err) {
    TRY(wyrm_tokenize(s->vocab, prompt.ptr, prompt.len, WYRM_TOKENIZE_BOS | WYRM_TOKENIZE_SPECIAL, tokens,
                      err));
    if (tokens->count == 0)
        return FAIL(err, WYRM_ERR_FORMAT, "the prompt is empty; give some text with -p or -f");
    wyrm_request request = s->request;
    request.tokens = tokens->ids;
    request.n_tokens = tokens->count;
    raw_output out = {.prompt = {prompt.ptr, args->hide_prompt || args->session.json ? 0 : prompt.len}};
    TRY(session_reply(s, request, show_raw, &out, err));
    TRY(show_raw(&out, false, str_of(""), err));
    TRY(show_raw(&out, false, str_of(out.line_open ? "\n" : ""), err));
    TRY(session_report(s, err));
    if (s->finish == WYRM_FINISH_CONTEXT)
        terminal_note("The context of %d tokens is full; -c raises it.", s->context);
    if (!interrupt_pending())
        session_note_speed(s);
    return WYRM_OK;
}

static wyrm_status check_raw(const run_args *args, wyrm_error *err) {
    const char *flag = args->system || args->system_file     ? "system prompt"
                       : args->resume                        ? "--continue"
                       : args->images.count                  ? "--image"
                       : args->search.folder                 ? "--docs"
                       : args->template.file                 ? "--chat-template-file"
                       : args->template.variables            ? "--chat-template-kwargs"
                       : args->template.reasoning == WYRM_ON ? "--reasoning"
                       : args->session.reasoning_budget >= 0 ? "--reasoning-budget"
                                                             : NULL;
    if (flag)
        return FAIL(err, WYRM_ERR_ARGUMENT, "a raw prompt has no %s; add -cnv, or leave it out", flag);
    if (!args->prompt.count && is_terminal(stdin))
        return FAIL(err, WYRM_ERR_ARGUMENT, "there is no prompt to continue; give -p TEXT or -f FILE");
    return WYRM_OK;
}

static wyrm_status run_opened(session *s, run_args *args, recent_chat *recent, run_texts *texts,
                              wyrm_error *err) {
    const bool converse = args->converse == WYRM_AUTO ? args->resume || args->template.file ||
                                                            wyrm_model_describe(s->model)->chat_template
                                                      : args->converse == WYRM_ON;
    /* As in `answer=$(wyrm run MODEL -p ...)`, where nobody expects to be asked for more. */
    const bool captured = args->converse == WYRM_AUTO && args->prompt.count && !is_terminal(stdout);
    const bool piped = !is_terminal(stdin);
    args->single_turn |= !converse || args->session.json || args->session.logits_path || captured ||
                         (piped && !args->line_by_line);
    if (args->images.count && args->session.logits_path)
        return FAIL(err, WYRM_ERR_ARGUMENT, "--save-logits takes only text; leave out --image");
    TRY(converse ? template_args_open(&args->template, s->model, &s->template, err) : check_raw(args, err));
    TRY(read_texts(args, piped && args->single_turn, texts, err));
    const strbuf *system = &texts->system, *prompt = &texts->prompt;
    const size_t bytes = system->len + prompt->len;
    if (bytes > (size_t)1 << 20 && fewest_tokens(s->vocab, bytes) > (size_t)s->context)
        return FAIL(err, WYRM_ERR_CONTEXT,
                    "the prompt has %zu bytes, but the context holds %d tokens; shorten it", bytes,
                    s->context);
    if (converse)
        return chat_loop(s, args, recent, (str){system->data, system->len}, (str){prompt->data, prompt->len},
                         err);

    wyrm_tokens tokens = {0};
    const wyrm_status status = continue_raw(s, args, strbuf_view(prompt), &tokens, err);
    wyrm_tokens_free(&tokens);
    return status;
}

/* Whether a server can do as a flag says. It is asked whether its device and context are the ones named. */
static bool suits_server(given_flag flag) {
    static const char *const allowed[] = {"-m ", "-dev ", "-c "};
    for (size_t i = 0; i < COUNT_OF(allowed); i++)
        if (strncmp(flag.opt->names, allowed[i], strlen(allowed[i])) == 0)
            return true;
    return flag.group != &model_group && flag.group != &engine_group && flag.group != &draft_group &&
           flag.group != &cache_group && flag.group != &image_group;
}

static wyrm_status run_with(run_args *args, recent_chat *recent, operands rest, wyrm_error *err) {
    if (!engine_args_begin(&args->session.engine, args->session.engine.options.device))
        return WYRM_OK;
    draft_args_begin(&args->session.draft);
    args->session.no_server |= args->session.special || args->session.logits_path;
    for (int i = 0; i < rest.n_flags; i++)
        args->session.no_server |= !suits_server(rest.flags[i]);
    if (rest.count)
        TRY(prompt_add_text(rest.items[0], &args->prompt, err));
    session s;
    run_texts texts = {0};
    wyrm_status status = session_open(&s, &args->session, err);
    if (status == WYRM_OK)
        status = run_opened(&s, args, recent, &texts, err);
    if (interrupt_pending()) /* which may also have broken off a write */
        status = FAIL(err, WYRM_ERR_CANCELLED, "interrupted");
    if (status == WYRM_OK && texts.gave_up)
        status = prompt_check_stdin_silent(err);
    strbuf_free(&texts.system);
    strbuf_free(&texts.prompt);
    strbuf_free(&texts.given);
    session_close(&s);
    return status;
}

static wyrm_status clear_history(wyrm_error *err) {
    int count;
    TRY(recent_clear(&count, err));
    TRY(editor_clear_history(err));
    terminal_note(
        "removed %d recent chat%s and what was typed; 'wyrm cache clear' removes their stored prompts", count,
        count == 1 ? "" : "s");
    return WYRM_OK;
}

/* The flags then point into `recent`. */
static wyrm_status find_last_chat(session_args *args, recent_chat *recent, wyrm_error *err) {
    TRY(recent_open_latest(recent, err));
    if (args->model.name)
        return WYRM_OK;
    args->model.name = json_member_str(recent->saved, "model").ptr;
    if (!args->image.projector)
        args->image.projector = json_string_value(json_member(recent->saved, "projector"));
    args->no_server |= args->image.projector != NULL; /* as --mmproj implies */
    if (access(args->model.name, F_OK) != 0)
        return FAIL(err, WYRM_ERR_IO,
                    "the last chat's model, '%s', is gone; name another, as in 'wyrm chat MODEL --continue'",
                    args->model.name);
    return WYRM_OK;
}

wyrm_status run_or_chat(void *parsed, operands rest, wyrm_error *err) {
    run_args *args = parsed;
    if (args->clear_history)
        return clear_history(err);
    recent_chat recent = {0};
    wyrm_status status = args->resume ? find_last_chat(&args->session, &recent, err) : WYRM_OK;
    json_t *first_state = json_incref(recent.saved); /* outlasts the next save */
    if (status == WYRM_OK)
        status = run_with(args, &recent, rest, err);
    json_decref(first_state);
    recent_close(&recent);
    return status;
}

const command run_command = {
    .name = "run",
    .summary = "generate text, or ask about photos and files",
    .usage = "MODEL [PROMPT]",
    .description =
        "Generates text. Piped input, each -p and -f, and PROMPT are joined, and answered once. At a "
        "terminal, a model that has a chat template goes on to converse, unless -st is given. "
        "-no-cnv continues the raw prompt instead.\n\n"
        "  wyrm run MODEL -st -p 'Name a colour.'\n"
        "  wyrm run MODEL --image cat.jpg 'Breed?'\n"
        "  wyrm run MODEL --docs ~/notes 'My rent?'\n"
        "  git diff | wyrm run MODEL 'Review this.'\n"
        "  wyrm run MODEL -no-cnv -p 'Once' -n 50",
    .groups = run_groups,
    .args_size = sizeof(run_args),
    .model_first = true,
    .max_operands = 1,
    .run = run_or_chat,
};
