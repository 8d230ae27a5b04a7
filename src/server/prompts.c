#include "server/prompts.h"

#include "base/json.h"
#include "server/fields.h"

#include <stdlib.h>

wyrm_status prompt_check_size(const request *r, const char *key, wyrm_error *err) {
    enum { MOST_MIB = 4 };
    if (field_text_bytes(r->json, key) <= (size_t)MOST_MIB << 20)
        return WYRM_OK;
    return FAIL(err, WYRM_ERR_ARGUMENT, "'%s' has over %d MiB of text; send it in parts", key, MOST_MIB);
}

static wyrm_status add_defaults(const server_options *options, json_t *body, wyrm_error *err) {
    if (options->inline_reasoning && !json_member(body, "reasoning_format") &&
        json_object_set_new(body, "reasoning_format", json_string("none")) != 0)
        return FAIL_MEMORY(err);
    json_t *given = json_member(body, "chat_template_kwargs");
    if (given && !json_is_object(given))
        return field_fail("chat_template_kwargs", "an object", err);
    /* A copy, since threads share the defaults. */
    json_t *variables = json_deep_copy(options->template_variables);
    if (json_member(body, "enable_thinking") || json_member(body, "reasoning_effort"))
        json_object_del(variables, "enable_thinking");
    if (given)
        variables = json_merge(variables, json_incref(given));
    return json_object_set_new(body, "chat_template_kwargs", variables) == 0 ? WYRM_OK : FAIL_MEMORY(err);
}

wyrm_status prompt_from_messages(request *r, json_t *body, wyrm_prompt **prompt, wyrm_error *err) {
    const server_options *options = &r->server->options;
    if (!options->chat)
        return REFUSE(r, err, 501, "%s", options->chat_fault);
    TRY(add_defaults(options, body, err));
    char *text = json_encode(body, JSON_COMPACT);
    const wyrm_status status =
        text ? wyrm_chat_prompt(options->chat, text, strlen(text), prompt, err) : FAIL_MEMORY(err);
    free(text);
    return status;
}

wyrm_status prompt_from_text(request *r, wyrm_tokens *tokens, wyrm_error *err) {
    const json_t *prompt = json_member(r->json, "prompt");
    size_t n_strings = 0;
    while (json_is_string(json_array_get(prompt, n_strings)))
        n_strings++;
    if (n_strings > 1 && n_strings == json_array_size(prompt))
        return FAIL(err, WYRM_ERR_ARGUMENT,
                    "'prompt' holds several prompts; send each in a request of its own");
    TRY(field_tokens(r->json, "prompt", r->server->vocab, WYRM_TOKENIZE_BOS | WYRM_TOKENIZE_SPECIAL, tokens,
                     err));
    return tokens->count ? WYRM_OK : field_fail("prompt", "given, and not empty", err);
}

/* A marker, if the model has it, and then plain text. */
static wyrm_status append_marked(const wyrm_vocab *vocab, wyrm_infill_marker marker, const char *text,
                                 wyrm_tokens *tokens, wyrm_error *err) {
    const wyrm_token token = wyrm_vocab_infill(vocab, marker);
    if (token != WYRM_NO_TOKEN)
        TRY(wyrm_tokens_append(tokens, &token, 1, err));
    return wyrm_tokenize(vocab, text, strlen(text), 0, tokens, err);
}

/* Other files, in the repository form of Qwen2.5-Coder and StarCoder2 if the model has its markers. */
static wyrm_status append_other_files(const wyrm_vocab *vocab, const json_t *files, wyrm_tokens *tokens,
                                      wyrm_error *err) {
    const bool separates = wyrm_vocab_infill(vocab, WYRM_INFILL_SEPARATOR) != WYRM_NO_TOKEN;
    if (wyrm_vocab_infill(vocab, WYRM_INFILL_REPOSITORY) != WYRM_NO_TOKEN)
        TRY(append_marked(vocab, WYRM_INFILL_REPOSITORY, "project\n", tokens, err));
    for (size_t i = 0; i < json_array_size(files); i++) {
        const json_t *file = json_array_get(files, i);
        str name = str_of("other");
        char heading[256];
        if (!json_is_string(json_member(file, "text")))
            return field_fail("input_extra", "an array of objects with 'text' and 'filename'", err);
        TRY(field_text(file, "filename", &name, err));
        snprintf(heading, sizeof heading, separates ? "%.*s\n" : "\n\n--- %.*s ---\n\n", STR_ARG(name));
        TRY(append_marked(vocab, WYRM_INFILL_SEPARATOR, heading, tokens, err));
        TRY(field_tokens(file, "text", vocab, 0, tokens, err));
    }
    return append_marked(vocab, WYRM_INFILL_SEPARATOR, separates ? "current\n" : "\n\n", tokens, err);
}

wyrm_status prompt_for_infill(request *r, const char *prefix, const char *middle, const char *suffix,
                              wyrm_tokens *tokens, wyrm_error *err) {
    const wyrm_vocab *vocab = r->server->vocab;
    for (wyrm_infill_marker marker = WYRM_INFILL_PREFIX; marker <= WYRM_INFILL_MIDDLE; marker++)
        if (wyrm_vocab_infill(vocab, marker) == WYRM_NO_TOKEN)
            return REFUSE(r, err, 501,
                          "this model has no fill-in tokens; use a code model such as Qwen2.5-Coder");
    const json_t *files = json_member(r->json, "input_extra");
    if (files && !json_is_array(files))
        return field_fail("input_extra", "an array", err);
    if (!json_member(r->json, prefix) || !json_member(r->json, suffix))
        return FAIL(err, WYRM_ERR_ARGUMENT, "both '%s' and '%s' must be given", prefix, suffix);
    TRY(wyrm_tokenize(vocab, "", 0, WYRM_TOKENIZE_BOS, tokens, err));
    if (json_array_size(files))
        TRY(append_other_files(vocab, files, tokens, err));
    TRY(append_marked(vocab, WYRM_INFILL_PREFIX, "", tokens, err));
    TRY(field_tokens(r->json, prefix, vocab, 0, tokens, err));
    if (middle)
        TRY(field_tokens(r->json, middle, vocab, 0, tokens, err));
    TRY(append_marked(vocab, WYRM_INFILL_SUFFIX, "", tokens, err));
    TRY(field_tokens(r->json, suffix, vocab, 0, tokens, err));
    return append_marked(vocab, WYRM_INFILL_MIDDLE, "", tokens, err);
}
