/* A template. It is rendered with variables.json, and if it reads `messages` it also serves request.json. */
#include "fuzz/support.h"
#include "text/jinja/interpreter.h"

/* A rendering starts this close to its limits. Endless loops then cost little, and an input that is slow all
 * the same has found work that the interpreter does not count. */
enum { STEPS = 100 * 1000, MEMORY = 2 << 20 };

const jtext *__real_jinja_render(jinja *j, const jnode *body, jvalue variables);
const jtext *__wrap_jinja_render(jinja *j, const jnode *body, jvalue variables);

const jtext *__wrap_jinja_render(jinja *j, const jnode *body, jvalue variables) {
    j->steps = MAX(j->steps, JINJA_MAX_STEPS - STEPS);
    j->bytes = MAX(j->bytes, JINJA_MAX_MEMORY - MEMORY);
    return __real_jinja_render(j, body, variables);
}

static wyrm_vocab *vocab;
static strbuf variables, request;

void fuzz_prepare(void) {
    MUST(wyrm_vocab_open(fuzz_fixture("chat.gguf"), &vocab, &fuzz_error));
    MUST(file_read(fuzz_fixture("variables.json"), SIZE_MAX, &variables, &fuzz_error));
    MUST(file_read(fuzz_fixture("request.json"), SIZE_MAX, &request, &fuzz_error));
}

static void serve(const char *source) {
    wyrm_chat *chat;
    wyrm_prompt *prompt = NULL;
    if (fuzz_ok(wyrm_chat_new(vocab, source, &chat, &fuzz_error)) &&
        fuzz_ok(wyrm_chat_prompt(chat, request.data, request.len, &prompt, &fuzz_error)))
        REQUIRE(prompt->generation <= prompt->n_tokens && !prompt->text[prompt->length]);
    wyrm_prompt_free(prompt);
    wyrm_chat_free(chat);
}

void fuzz_one(str input) {
    char *text, *source = fuzz_copy(input, true);
    size_t length;
    if (fuzz_ok(wyrm_template_render(input.ptr, input.len, variables.data, variables.len, &text, &length,
                                     &fuzz_error)) &&
        strstr(source, "messages"))
        serve(source);
    free(text);
    free(source);
}
