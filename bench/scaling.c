/* Measures one job for scaling.py: bench_scaling JOB VOCABULARY TEMPLATE REQUEST REPLY, of which the last
 * three are files. Prints the least CPU seconds of a few runs, and the bytes by which the first raised peak
 * memory. */
#include "base/file.h"
#include "base/util.h"
#include "server/guard.h"

#include <malloc.h>
#include <stdlib.h>

enum { RUNS = 5, TOKEN_BYTES = 4 };

static wyrm_error err;
static wyrm_vocab *vocab;
static wyrm_chat *chat;
static wyrm_prompt *prompt;
static strbuf source, body, reply_text;

static void check(wyrm_status status) {
    if (status != WYRM_OK) {
        fprintf(stderr, "%s\n", err.message);
        exit(1);
    }
}

static void parse_request(void) {
    static server owner;
    request r = {.server = &owner, .context = 1 << 20};
    strbuf_append(&r.body, body.data, body.len);
    check(guard_parse_body(&r, &err));
    json_decref(r.json);
}

static void render(void) {
    char *text;
    check(wyrm_template_render(source.data, source.len, body.data, body.len, &text, &(size_t){0}, &err));
    free(text);
}

static void tokenize(void) {
    wyrm_tokens tokens = {0};
    check(wyrm_tokenize(vocab, prompt->text, prompt->length, WYRM_TOKENIZE_SPECIAL, &tokens, &err));
    wyrm_tokens_free(&tokens);
}

static void make_prompt(void) {
    wyrm_prompt *made;
    check(wyrm_chat_prompt(chat, body.data, body.len, &made, &err));
    wyrm_prompt_free(made);
}

static void compile_grammar(void) {
    wyrm_grammar *grammar;
    check(wyrm_grammar_new(vocab, prompt->grammar, prompt->triggers, prompt->n_triggers, &grammar, &err));
    wyrm_grammar_free(grammar);
}

static void parse_stream(void) {
    wyrm_reply *reply;
    check(wyrm_reply_new(prompt, &reply, &err));
    for (size_t at = 0; at < reply_text.len; at += TOKEN_BYTES) {
        check(wyrm_reply_feed(reply, reply_text.data + at, MIN(TOKEN_BYTES, reply_text.len - at), &err));
        for (wyrm_delta delta; wyrm_reply_next(reply, &delta);)
            continue;
    }
    wyrm_reply_free(reply);
}

static long peak_bytes(void) {
    strbuf status = {0};
    check(file_read("/proc/self/status", SIZE_MAX, &status, &err));
    const char *line = strstr(status.data, "VmHWM:");
    const long kib = line ? strtol(line + strlen("VmHWM:"), NULL, 10) : 0;
    strbuf_free(&status);
    return kib * 1024;
}

static void measure(void (*job)(void)) {
    job(); /* builds what is built once, and pages the code in */
    malloc_trim(0);
    FILE *reset = fopen("/proc/self/clear_refs", "w");
    if (!reset || fputs("5", reset) < 0 || fclose(reset) != 0)
        check(file_fail(&err, "write", "/proc/self/clear_refs"));
    const long before = peak_bytes();
    long bytes = 0;
    clock_t least = 0;
    for (int run = 0; run < RUNS; run++) {
        const clock_t start = clock();
        job();
        const clock_t spent = clock() - start;
        least = run ? MIN(least, spent) : spent;
        bytes = run ? bytes : peak_bytes() - before;
    }
    printf("%f %ld\n", (double)least / CLOCKS_PER_SEC, bytes);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } jobs[] = {{"request", parse_request}, {"template", render},         {"tokens", tokenize},
                {"prompt", make_prompt},    {"grammar", compile_grammar}, {"stream", parse_stream}};
    for (size_t i = 0; argc == 6 && i < COUNT_OF(jobs); i++) {
        if (strcmp(argv[1], jobs[i].name) != 0)
            continue;
        check(wyrm_vocab_open(argv[2], &vocab, &err));
        check(file_read(argv[3], SIZE_MAX, &source, &err));
        check(file_read(argv[4], SIZE_MAX, &body, &err));
        check(file_read(argv[5], SIZE_MAX, &reply_text, &err));
        check(wyrm_chat_new(vocab, source.data, &chat, &err));
        check(wyrm_chat_prompt(chat, body.data, body.len, &prompt, &err));
        measure(jobs[i].run);
        return 0;
    }
    fputs("run this through bench/scaling.py\n", stderr);
    return 2;
}
