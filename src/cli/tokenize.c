/* wyrm tokenize: text to token ids. */
#include "base/file.h"
#include "base/utf8.h"
#include "cli/command.h"
#include "cli/flags/groups.h"
#include "cli/input.h"
#include "cli/prompt.h"
#include "cli/terminal.h"

typedef struct tokenize_args {
    model_args model;
    prompt_parts text;
    bool ids, no_bos, no_special, no_escape, show_count;
} tokenize_args;

static const option tokenize_options[] = {
    OPTION("-p --prompt", "TEXT", CUSTOM, tokenize_args, text,
           "the text; several parts are joined by blank lines", .parse = prompt_add_text),
    OPTION("-f --file", "FILE", CUSTOM, tokenize_args, text, "read the text from a file, byte for byte",
           .parse = prompt_add_bytes),
    OPTION("--stdin", NULL, CUSTOM, tokenize_args, text, "read the text from standard input",
           .parse = prompt_add_bytes, .implied = "-"),
    OPTION("--ids --json", NULL, ON, tokenize_args, ids, "print only the ids, as [1, 2, 3]"),
    OPTION("--no-bos", NULL, ON, tokenize_args, no_bos, "add neither the model's BOS token nor its EOS"),
    OPTION("--no-parse-special", NULL, ON, tokenize_args, no_special,
           "keep the spellings of control tokens as text"),
    OPTION("--no-escape", NULL, ON, tokenize_args, no_escape, "keep \\n and the like in -p as they are"),
    OPTION("--show-count", NULL, ON, tokenize_args, show_count, "report the number of tokens"),
    {0},
};
static const option_group tokenize_group = {.title = "Text", .options = tokenize_options};
static const group_use tokenize_groups[] = {
    {&model_group, offsetof(tokenize_args, model)}, {&tokenize_group, 0}, {0}};

static wyrm_status read_input(const tokenize_args *args, const char *operand, strbuf *text, wyrm_error *err) {
    prompt_parts parts = args->text;
    if (operand && parts.count)
        return FAIL(err, WYRM_ERR_ARGUMENT, "two texts were given; quote the text if it has spaces");
    if (operand)
        TRY(prompt_add_text(operand, &parts, err));
    if (!parts.count && is_terminal(stdin))
        return FAIL(err, WYRM_ERR_ARGUMENT, "no text was given; use -p TEXT, -f FILE or a pipe");
    return parts.count ? prompt_read(&parts, !args->no_escape, text, err) : input_read_bytes("-", text, err);
}

/* One line for each token, so control characters and parts of characters are escaped. */
static void print_token(const wyrm_vocab *vocab, wyrm_token token) {
    size_t len;
    const char *text = wyrm_token_text(vocab, token, &len);
    printf("%6d -> '", token);
    for (size_t at = 0; at < len;) {
        uint32_t code;
        const int size = utf8_decode(text + at, len - at, &code);
        const bool printable = size > 0 && code >= ' ' && code != '\\' && (code < 0x7F || code >= 0xA0);
        if (printable)
            fwrite(text + at, 1, (size_t)size, stdout);
        else if (code == '\n' || code == '\t' || code == '\\')
            printf("\\%c", code == '\n' ? 'n' : code == '\t' ? 't' : '\\');
        else
            printf("\\x%02X", (uint8_t)text[at]);
        at += printable ? (size_t)size : 1;
    }
    puts("'");
}

static wyrm_status print_tokens(const tokenize_args *args, const wyrm_vocab *vocab, str text,
                                wyrm_error *err) {
    const unsigned flags = (args->no_bos ? 0 : WYRM_TOKENIZE_BOS | WYRM_TOKENIZE_EOS) |
                           (args->no_special ? 0 : WYRM_TOKENIZE_SPECIAL);
    wyrm_tokens tokens = {0};
    const wyrm_status status = wyrm_tokenize(vocab, text.ptr, text.len, flags, &tokens, err);
    if (status == WYRM_OK && args->ids) {
        putchar('[');
        for (size_t i = 0; i < tokens.count; i++)
            printf(i ? ", %d" : "%d", tokens.ids[i]);
        puts("]");
    }
    for (size_t i = 0; !args->ids && i < tokens.count; i++)
        print_token(vocab, tokens.ids[i]);
    if (status == WYRM_OK && args->show_count)
        fprintf(stderr, "Total number of tokens: %zu\n", tokens.count);
    wyrm_tokens_free(&tokens);
    return status;
}

static wyrm_status tokenize_run(void *parsed, operands rest, wyrm_error *err) {
    const tokenize_args *args = parsed;
    char path[PATH_BYTES];
    TRY(model_args_path(&args->model, path, err));
    wyrm_vocab *vocab;
    TRY(wyrm_vocab_open(path, &vocab, err));
    strbuf text = {0};
    wyrm_status status = read_input(args, rest.count ? rest.items[0] : NULL, &text, err);
    if (status == WYRM_OK)
        status = print_tokens(args, vocab, strbuf_view(&text), err);
    strbuf_free(&text);
    wyrm_vocab_close(vocab);
    return status;
}

const command tokenize_command = {
    .name = "tokenize",
    .summary = "turn text into token ids",
    .usage = "MODEL [TEXT]",
    .description =
        "Prints the tokens that a model reads for a text, which comes from standard input unless it "
        "is given. Only the file's vocabulary is read, so it needs no weights.",
    .groups = tokenize_groups,
    .args_size = sizeof(tokenize_args),
    .model_first = true,
    .max_operands = 1,
    .run = tokenize_run,
};
