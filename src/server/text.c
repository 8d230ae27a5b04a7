/* The routes that need only the tokenizer and the template. */
#include "base/utf8.h"
#include "base/util.h"
#include "server/chat_request.h"
#include "server/fields.h"
#include "server/prompts.h"

/* As llama-server has it: a piece that is not whole characters is a list of bytes. */
static json_t *describe_tokens(const wyrm_vocab *vocab, const wyrm_tokens *tokens) {
    json_t *list = json_array();
    for (size_t i = 0; i < tokens->count; i++) {
        const str piece = token_piece(vocab, tokens->ids[i]);
        const bool whole = utf8_valid_prefix(piece.ptr, piece.len) == piece.len;
        json_push(&list, json_pack("{s:i, s:o}", "id", tokens->ids[i], "piece",
                                   whole ? json_text(piece) : json_bytes(piece)));
    }
    return list;
}

/* An empty body is an empty text, but other servers' names for the field must not pass for one. */
static wyrm_status require(const request *r, const char *key, wyrm_error *err) {
    static const char *const others[] = {"content", "tokens", "prompt", "text", "input", "messages", "ids"};
    for (size_t i = 0; i < COUNT_OF(others) && !json_member(r->json, key); i++)
        if (json_member(r->json, others[i]))
            return FAIL(err, WYRM_ERR_ARGUMENT, "this route reads '%s', not '%s'", key, others[i]);
    return prompt_check_size(r, key, err);
}

wyrm_status text_tokenize(request *r, wyrm_error *err) {
    bool bos = false, special = true, pieces = false;
    TRY(require(r, "content", err));
    TRY(field_bool(r->json, "add_special", &bos, err));
    TRY(field_bool(r->json, "parse_special", &special, err));
    TRY(field_bool(r->json, "with_pieces", &pieces, err));
    const unsigned flags =
        (bos ? WYRM_TOKENIZE_BOS | WYRM_TOKENIZE_EOS : 0) | (special ? WYRM_TOKENIZE_SPECIAL : 0);
    wyrm_tokens tokens = {0};
    wyrm_status status = field_tokens(r->json, "content", r->model->vocab, flags, &tokens, err);
    if (status == WYRM_OK && tokens.count > JSON_MOST_VALUES)
        status = REFUSE(r, err, 400, "the text has over %d tokens; send it in parts", JSON_MOST_VALUES);
    if (status == WYRM_OK) {
        json_t *list =
            pieces ? describe_tokens(r->model->vocab, &tokens) : json_tokens(tokens.ids, tokens.count);
        status = respond_json(r, json_pack("{s:o}", "tokens", list), err);
    }
    wyrm_tokens_free(&tokens);
    return status;
}

static wyrm_status check_spelling_size(const wyrm_vocab *vocab, const wyrm_tokens *tokens, wyrm_error *err) {
    enum { MOST_MIB = 32 };
    size_t bytes = 0;
    for (size_t i = 0; i < tokens->count; i++)
        bytes += token_piece(vocab, tokens->ids[i]).len;
    if (bytes <= (size_t)MOST_MIB << 20)
        return WYRM_OK;
    return FAIL(err, WYRM_ERR_ARGUMENT, "'tokens' spell over %d MiB of text; send them in parts", MOST_MIB);
}

wyrm_status text_detokenize(request *r, wyrm_error *err) {
    TRY(require(r, "tokens", err));
    if (field_text_bytes(r->json, "tokens"))
        return field_fail("tokens", "an array of token ids", err);
    wyrm_tokens tokens = {0};
    wyrm_status status = field_tokens(r->json, "tokens", r->model->vocab, 0, &tokens, err);
    if (status == WYRM_OK)
        status = check_spelling_size(r->model->vocab, &tokens, err);
    if (status == WYRM_OK)
        status = respond_json(r, json_pack("{s:o}", "content", json_spelling(r->model->vocab, &tokens)), err);
    wyrm_tokens_free(&tokens);
    return status;
}

wyrm_status text_apply_template(request *r, wyrm_error *err) {
    wyrm_prompt *prompt;
    TRY(chat_request_from_openai(&r->json, r->model->settings.chat, err));
    TRY(prompt_check_size(r, "messages", err));
    TRY(prompt_from_messages(r, &prompt, err));
    json_t *text = json_text((str){prompt->text, prompt->length});
    wyrm_prompt_free(prompt);
    return respond_json(r, json_pack("{s:o}", "prompt", text), err);
}
