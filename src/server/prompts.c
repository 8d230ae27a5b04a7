#include "server/prompts.h"

#include "base/utf8.h"
#include "base/util.h"
#include "server/fields.h"
#include "server/images.h"

#include <stdlib.h>

typedef struct estimate {
    const wyrm_vocab *vocab;
    wyrm_tokens scratch;
    size_t tokens, enough;
} estimate;

/* Templates leave out the reasoning of earlier turns, even where it is part of the content. */
static void estimate_text(str text, void *user) {
    enum { CHUNK_BYTES = 4096 };
    estimate *e = user;
    const char *end = text.ptr + text.len, *thought = memmem(text.ptr, text.len, "</think>", 8);
    e->tokens++;
    for (const char *at = thought ? thought : text.ptr; at < end && e->tokens <= e->enough;) {
        const size_t len = utf8_valid_prefix(at, MIN((size_t)(end - at), CHUNK_BYTES));
        e->scratch.count = 0;
        if (wyrm_tokenize(e->vocab, at, len, WYRM_TOKENIZE_SPECIAL, &e->scratch, NULL) == WYRM_OK)
            e->tokens += e->scratch.count;
        at += MAX(len, 1);
    }
}

/* Rendering and tokenizing take tens of bytes for each byte of text. Chunks may have a few more tokens than
 * the whole, so only a count of twice the context is taken as proof. */
wyrm_status prompt_check_fit(request *r, wyrm_error *err) {
    enum { CHEAP_TEXT_BYTES = 256 << 10 }; /* up to here a client is told exactly how long its prompt is */
    static const char *const keys[] = {"messages",     "prompt",       "suffix",
                                       "input_prefix", "input_suffix", "input_extra"};
    const size_t context = (size_t)r->context;
    size_t bytes = 0;
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        bytes += field_text_bytes(r->json, keys[i]);
    if (bytes <= CHEAP_TEXT_BYTES)
        return WYRM_OK;
    estimate e = {.vocab = r->model->vocab, .enough = 2 * context + 1};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        field_visit_text(r->json, keys[i], estimate_text, &e);
    wyrm_tokens_free(&e.scratch);
    const size_t by_size = fewest_tokens(e.vocab, bytes), fewest = MAX(e.tokens / 2, by_size);
    return fewest > context ? request_refuse_overflow(r, "at least ", fewest, err) : WYRM_OK;
}

wyrm_status prompt_check_size(const request *r, const char *key, wyrm_error *err) {
    enum { MOST_MIB = 4 };
    if (field_text_bytes(r->json, key) <= (size_t)MOST_MIB << 20)
        return WYRM_OK;
    return FAIL(err, WYRM_ERR_ARGUMENT, "'%s' has over %d MiB of text; send it in parts", key, MOST_MIB);
}

wyrm_status prompt_render(const wyrm_chat *chat, const json_t *defaults, json_t *body, wyrm_prompt **prompt,
                          wyrm_error *err) {
    json_t *given = json_member(body, "chat_template_kwargs");
    /* A copy, since threads share the defaults. */
    json_t *variables = json_deep_copy(defaults);
    if (json_member(body, "enable_thinking") || json_member(body, "reasoning_effort"))
        json_object_del(variables, "enable_thinking");
    if (json_is_object(given))
        variables = json_merge(variables, json_incref(given));
    if (json_object_set_new(body, "chat_template_kwargs", variables) != 0)
        return FAIL_MEMORY(err);
    image_list images = {0};
    wyrm_status status = images_extract(chat, body, &images, err);
    char *text = status == WYRM_OK ? json_encode(body, JSON_COMPACT) : NULL;
    json_object_del(body, "messages"); /* they are about to be parsed again */
    if (status == WYRM_OK)
        status = text ? wyrm_chat_prompt_with_images(chat, text, strlen(text), images.items, images.count,
                                                     prompt, err)
                      : FAIL_MEMORY(err);
    image_list_free(&images);
    free(text);
    return status;
}

wyrm_status prompt_from_messages(request *r, wyrm_prompt **prompt, wyrm_error *err) {
    const model_settings *options = &r->model->settings;
    if (!options->chat)
        return REFUSE(r, err, 501, "%s", options->chat_fault.message);
    if (options->inline_reasoning && !json_member(r->json, "reasoning_format") &&
        json_object_set_new(r->json, "reasoning_format", json_string("none")) != 0)
        return FAIL_MEMORY(err);
    TRY(field_object(r->json, "chat_template_kwargs", &(json_t *){0}, err));
    return prompt_render(options->chat, options->template_variables, r->json, prompt, err);
}

wyrm_status prompt_from_text(request *r, wyrm_tokens *tokens, wyrm_error *err) {
    str suffix = str_of("");
    TRY(field_text(r->json, "suffix", &suffix, err));
    if (suffix.len)
        return prompt_for_infill(r, "prompt", NULL, "suffix", tokens, err);
    if (field_is_set(json_member(r->json, "input_extra")))
        return FAIL(err, WYRM_ERR_ARGUMENT, "'input_extra' is for a fill-in; add a 'suffix', or use /infill");
    TRY(field_tokens(r->json, "prompt", r->model->vocab, WYRM_TOKENIZE_BOS | WYRM_TOKENIZE_SPECIAL, tokens,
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
        if (!json_is_string(json_member(file, "text")))
            return field_fail("input_extra", "an array of objects with 'text' and 'filename'", err);
        TRY(field_text(file, "filename", &name, err));
        strbuf heading = {0};
        strbuf_printf(&heading, separates ? "%s\n" : "\n\n--- %s ---\n\n", name.ptr);
        const wyrm_status status =
            heading.failed ? FAIL_MEMORY(err)
                           : append_marked(vocab, WYRM_INFILL_SEPARATOR, heading.data, tokens, err);
        strbuf_free(&heading);
        TRY(status);
        TRY(field_tokens(file, "text", vocab, 0, tokens, err));
    }
    return append_marked(vocab, WYRM_INFILL_SEPARATOR, separates ? "current\n" : "\n\n", tokens, err);
}

wyrm_status prompt_for_infill(request *r, const char *prefix, const char *middle, const char *suffix,
                              wyrm_tokens *tokens, wyrm_error *err) {
    const wyrm_vocab *vocab = r->model->vocab;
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
