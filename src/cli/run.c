/* `wyrm run`: continues a prompt, or converses if the model has a template. */
#include "cli/run.h"

#include "cli/devices.h"
#include "cli/input.h"
#include "cli/profile.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "server/tokens.h"

#include <limits.h>

static wyrm_status from_flag(const char *text, void *field, wyrm_error *err) {
    (void)err;
    *(text_source *)field = (text_source){SOURCE_FLAG, text};
    return WYRM_OK;
}

static wyrm_status from_file(const char *text, void *field, wyrm_error *err) {
    (void)err;
    *(text_source *)field = (text_source){SOURCE_FILE, text};
    return WYRM_OK;
}

static wyrm_status from_bytes(const char *text, void *field, wyrm_error *err) {
    (void)err;
    *(text_source *)field = (text_source){SOURCE_BYTES, text};
    return WYRM_OK;
}

static wyrm_status switch_on(const char *text, void *field, wyrm_error *err) {
    (void)text;
    return parse_switch("on", field, err);
}

static wyrm_status switch_off(const char *text, void *field, wyrm_error *err) {
    (void)text;
    return parse_switch("off", field, err);
}

#define RUN(names, value, kind, field, ...) OPTION(names, value, kind, run_args, field, __VA_ARGS__)

static const option run_options[] = {
    RUN("-p --prompt", "TEXT", CUSTOM, prompt, "the prompt, or the first message", .parse = from_flag),
    RUN("-f --file", "FILE", CUSTOM, prompt, "the same from a text file, less its last newline; - is stdin",
        .parse = from_file),
    RUN("-bf --binary-file", "FILE", CUSTOM, prompt, "the same, byte for byte", .parse = from_bytes),
    RUN("-sys --system-prompt", "TEXT", CUSTOM, system, "a conversation's system prompt", .parse = from_flag),
    RUN("-sysf --system-prompt-file", "FILE", CUSTOM, system, "the same from a file", .parse = from_file),
    RUN("-n --n-predict --predict", "N", INT, session.max_tokens,
        "most tokens to generate in a turn (default: -1, no limit)", .min = -2, .max = INT_MAX),
    RUN("-cnv --conversation", NULL, CUSTOM, converse, "converse, in ChatML if the model has no template",
        .parse = switch_on),
    RUN("-no-cnv --no-conversation", NULL, CUSTOM, converse, "continue the raw prompt", .parse = switch_off),
    RUN("-st --single-turn", NULL, ON, single_turn, "answer one message, then exit"),
    RUN("--no-display-prompt", NULL, ON, hide_prompt, "do not print the prompt"),
    RUN("--display-prompt", NULL, OFF, hide_prompt, "print a raw prompt before what follows it (default)"),
    RUN("--no-escape", NULL, ON, no_escape, "take \\n and its like in -p and -sys as they stand"),
    RUN("-e --escape", NULL, OFF, no_escape, "replace them (default)"),
    RUN("-sp --special", NULL, ON, special, "spell out the control tokens in raw output"),
    RUN("-co --color", "on|off|auto", CUSTOM, colour, "colour (default: on a terminal)",
        .parse = parse_switch, .optional = true),
    RUN("--grammar", "GBNF", TEXT, session.grammar, "hold the text to a grammar"),
    RUN("--grammar-file", "FILE", FILE, session.grammar_file, "the same from a file"),
    RUN("-j --json-schema", "JSON", TEXT, session.schema, "hold the text to a JSON schema"),
    RUN("--json", NULL, ON, json, "print one turn's text, tokens and timings as JSON"),
    RUN("--save-logits", "FILE", FILE, session.logits_path,
        "write a row of little-endian f32 logits for each prompt token, and take one turn only"),
    IGNORED_OPTION("--no-warmup", NULL, "there is no trial run"),
    IGNORED_OPTION("--keep", "N", "the context never shifts; a conversation drops whole turns"),
    IGNORED_OPTION("--simple-io", NULL, "line editing is off whenever there is no terminal"),
    {0},
};

static void run_defaults(void *args) {
    ((run_args *)args)->session.max_tokens = -1;
}

static const option_group run_group = {"Prompt and output", run_options, run_defaults};

const group_use run_groups[] = {
    {&model_group, offsetof(run_args, session.model)},
    {&run_group, 0},
    {&template_group, offsetof(run_args, template)},
    {&sampling_group, offsetof(run_args, session.sampling)},
    {&draft_group, offsetof(run_args, session.draft)},
    {&cache_group, offsetof(run_args, session.cache)},
    {&engine_group, offsetof(run_args, session.engine)},
    {0},
};

static wyrm_status read_source(const run_args *args, text_source source, strbuf *text, wyrm_error *err) {
    if (source.kind == SOURCE_FILE)
        return input_read_prompt(source.value, text, err);
    if (source.kind == SOURCE_BYTES)
        return input_read_bytes(source.value, text, err);
    if (source.kind == SOURCE_FLAG && args->no_escape)
        strbuf_puts(text, source.value);
    else if (source.kind == SOURCE_FLAG)
        input_unescape(source.value, text);
    return text->failed ? FAIL_MEMORY(err) : WYRM_OK;
}

typedef struct raw_output {
    bool collect, line_open;
    strbuf text;
} raw_output;

static wyrm_status show_raw(void *user, str text, wyrm_error *err) {
    raw_output *out = user;
    if (out->collect) {
        strbuf_append(&out->text, text.ptr, text.len);
        return out->text.failed ? FAIL_MEMORY(err) : WYRM_OK;
    }
    terminal_write(stdout, text);
    if (text.len)
        out->line_open = text.ptr[text.len - 1] != '\n';
    return output_flush(err);
}

static wyrm_status tokenize_raw(const session *s, str prompt, wyrm_tokens *tokens, wyrm_error *err) {
    TRY(wyrm_tokenize(s->vocab, prompt.ptr, prompt.len, WYRM_TOKENIZE_BOS | WYRM_TOKENIZE_SPECIAL, tokens,
                      err));
    if (tokens->count == 0)
        return FAIL(err, WYRM_ERR_FORMAT, "the prompt is empty; give some text with -p or -f");
    return session_check_length(s, tokens->count, err);
}

static wyrm_status continue_raw(session *s, const run_args *args, str prompt, wyrm_tokens *tokens,
                                raw_output *out, wyrm_error *err) {
    TRY(tokenize_raw(s, prompt, tokens, err));
    TRY(session_start(s, tokens->count, err));
    interrupt_defer();
    /* The same prompt, given again, will want its last token computed. */
    TRY(session_read(s, tokens->ids, tokens->count, &(size_t){tokens->count - 1}, 1, err));
    if (!args->hide_prompt && !args->json)
        TRY(show_raw(out, prompt, err));
    TRY(session_generate(s, args->special ? WYRM_DECODE_SPECIAL : 0, show_raw, out, err));
    if (args->json)
        TRY(session_print_json(s, strbuf_view(&out->text), str_of(""), err));
    else if (out->line_open)
        TRY(show_raw(out, str_of("\n"), err));
    profile_print(s->engine, "generation");
    if (s->turn.end == END_INTERRUPT)
        return FAIL(err, WYRM_ERR_CANCELLED, "interrupted");
    if (s->turn.end == END_CONTEXT)
        terminal_note("The context of %d tokens is full; -c raises it.", s->context);
    session_note_speed(s);
    return WYRM_OK;
}

static wyrm_status run_opened(session *s, run_args *args, strbuf *system, strbuf *prompt, wyrm_error *err) {
    const bool converse = args->converse == WYRM_AUTO
                              ? args->template.file || wyrm_model_describe(s->model)->chat_template
                              : args->converse == WYRM_ON;
    /* As in `answer=$(wyrm run MODEL -p ...)`, where nobody expects to be asked for more. */
    const bool captured =
        args->converse == WYRM_AUTO && args->prompt.kind && is_terminal(stdin) && !is_terminal(stdout);
    args->single_turn |= args->json || args->session.logits_path || captured;
    if (!converse && args->system.kind)
        return FAIL(err, WYRM_ERR_ARGUMENT, "a raw prompt has no system prompt; add -cnv, or leave it out");
    if (!args->prompt.kind && (!converse || args->single_turn) && !is_terminal(stdin))
        args->prompt = (text_source){SOURCE_FILE, "-"};
    if (!args->prompt.kind && !converse)
        return FAIL(err, WYRM_ERR_ARGUMENT, "there is no prompt to continue; give -p TEXT or -f FILE");
    TRY(read_source(args, args->system, system, err));
    TRY(read_source(args, args->prompt, prompt, err));
    const size_t bytes = system->len + prompt->len;
    if (bytes > (size_t)1 << 20 && fewest_tokens(s->vocab, bytes) > (size_t)s->context)
        return FAIL(err, WYRM_ERR_CONTEXT,
                    "the prompt has %zu bytes, but the context holds %d tokens; shorten it", bytes,
                    s->context);
    if (converse)
        return chat_loop(s, args, (str){system->data, system->len}, (str){prompt->data, prompt->len}, err);

    wyrm_tokens tokens = {0};
    raw_output out = {.collect = args->json};
    const wyrm_status status = continue_raw(s, args, strbuf_view(prompt), &tokens, &out, err);
    strbuf_free(&out.text);
    wyrm_tokens_free(&tokens);
    return status;
}

wyrm_status run_or_chat(run_args *args, operands rest, wyrm_error *err) {
    wyrm_prepare_device(args->session.engine.options.device);
    if (args->session.engine.list_devices) {
        devices_print();
        return WYRM_OK;
    }
    if (rest.count && args->prompt.kind)
        return FAIL(err, WYRM_ERR_ARGUMENT, "unexpected argument '%.100s'; put the whole prompt in quotes",
                    rest.items[0]);
    if (rest.count)
        args->prompt = (text_source){SOURCE_FLAG, rest.items[0]};
    session s;
    strbuf system = {0}, prompt = {0};
    wyrm_status status = session_open(&s, &args->session, err);
    if (status == WYRM_OK)
        status = run_opened(&s, args, &system, &prompt, err);
    strbuf_free(&system);
    strbuf_free(&prompt);
    session_close(&s);
    return status;
}

static wyrm_status run_run(void *args, operands rest, wyrm_error *err) {
    return run_or_chat(args, rest, err);
}

const command run_command = {
    .name = "run",
    .summary = "generate text",
    .usage = "MODEL [PROMPT]",
    .description = "Generates text. With a model that has a chat template it converses, as 'wyrm chat' does: "
                   "-st ends after one answer, and -no-cnv continues the raw prompt instead.\n\n"
                   "  wyrm run MODEL -st -p 'Name a colour.'\n"
                   "  wyrm run MODEL -no-cnv -p 'Once' -n 50",
    .groups = run_groups,
    .args_size = sizeof(run_args),
    .model_first = true,
    .max_operands = 1,
    .run = run_run,
};
