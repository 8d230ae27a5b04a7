/* A client's messages, in either API, as OpenAI's messages with plain text for content. */
#include "base/utf8.h"
#include "base/util.h"
#include "server/chat_request.h"
#include "server/fields.h"

#include <openssl/evp.h>
#include <stdlib.h>

/* One message's blocks, sorted into OpenAI's fields. Tool results become messages of their own. */
typedef struct turn {
    strbuf text, thinking;
    json_t *calls;
    bool has_results, strict;
} turn;

static void add_line(strbuf *text, str more) {
    strbuf_puts(text, text->len ? "\n" : "");
    strbuf_append(text, more.ptr, more.len);
}

static wyrm_status add_member(const json_t *block, const char *key, strbuf *text, wyrm_error *err) {
    if (!json_is_string(json_member(block, key)))
        return field_fail(key, "a string", err);
    add_line(text, json_member_str(block, key));
    return WYRM_OK;
}

static wyrm_status omit(turn *t, str kind, wyrm_error *err) {
    enum { MOST_BYTES = 64 };
    const int len = (int)MIN(kind.len, MOST_BYTES);
    if (t->strict)
        return FAIL(err, WYRM_ERR_ARGUMENT, "the message's '%.*s' is not supported; send text", len,
                    kind.ptr);
    add_line(&t->text, str_of("["));
    strbuf_printf(&t->text, "%.*s omitted: this model reads only text]", len, kind.ptr);
    return WYRM_OK;
}

/* Whatever its media type claims, a file is text if it is UTF-8 without a NUL, and no PDF. */
static wyrm_status add_base64(turn *t, str kind, str encoded, wyrm_error *err) {
    char *bytes = malloc(encoded.len + 1);
    EVP_ENCODE_CTX *decoder = EVP_ENCODE_CTX_new();
    int len = 0, last = 0;
    wyrm_status status = bytes && decoder ? WYRM_OK : FAIL_MEMORY(err);
    if (status == WYRM_OK) {
        EVP_DecodeInit(decoder);
        const bool decoded = EVP_DecodeUpdate(decoder, (uint8_t *)bytes, &len, (const uint8_t *)encoded.ptr,
                                              (int)encoded.len) >= 0 &&
                             EVP_DecodeFinal(decoder, (uint8_t *)bytes + len, &last) == 1;
        const size_t size = decoded ? (size_t)len + (size_t)last : 0, mark = utf8_mark_length(bytes, size);
        bytes[size] = '\0';
        if (size && strlen(bytes) == size && utf8_valid_prefix(bytes, size) == size &&
            strncmp(bytes, "%PDF-", 5) != 0)
            add_line(&t->text, (str){bytes + mark, size - mark});
        else
            status = omit(t, kind, err);
    }
    EVP_ENCODE_CTX_free(decoder);
    free(bytes);
    return status;
}

/* OpenAI's `file_data` is base64, bare or in a data URL. */
static wyrm_status add_file(turn *t, const json_t *file, wyrm_error *err) {
    const str data = json_member_str(file, "file_data");
    const size_t head = strncmp(data.ptr, "data:", 5) == 0 ? MIN(strcspn(data.ptr, ",") + 1, data.len) : 0;
    if (json_member(file, "filename"))
        TRY(add_member(file, "filename", &t->text, err));
    return add_base64(t, str_of("file"), (str){data.ptr + head, data.len - head}, err);
}

static wyrm_status add_content(turn *t, const json_t *content, wyrm_error *err);

/* Documents, search results and the results of a provider's own tools hold their text in `content`, or in a
 * `source`. */
static wyrm_status add_block(turn *t, const json_t *block, wyrm_error *err) {
    static const char *const headings[] = {"title", "source", "url", "context", "name", "tool_name"};
    const str kind = json_member_str(block, "type");
    const json_t *source = json_member(block, "source");
    if (str_is(kind, "text") || json_member(block, "text"))
        return add_member(block, "text", &t->text, err);
    if (str_is(kind, "refusal"))
        return add_member(block, "refusal", &t->text, err);
    if (!kind.len)
        return FAIL(err, WYRM_ERR_ARGUMENT, "each block of 'content' must be an object with a 'type'");
    if (str_is(kind, "file"))
        return add_file(t, json_member(block, "file"), err);
    for (size_t i = 0; i < COUNT_OF(headings); i++) {
        const str heading = json_member_str(block, headings[i]);
        if (heading.len && strncmp(heading.ptr, "data:", 5) != 0)
            add_line(&t->text, heading);
    }
    if (field_is(source, "type", "text"))
        return add_member(source, "data", &t->text, err);
    if (field_is(source, "type", "base64") && str_is(kind, "document"))
        return add_base64(t, kind, json_member_str(source, "data"), err);
    const json_t *content = json_member(field_is(source, "type", "content") ? source : block, "content");
    return json_is_string(content) || json_is_array(content) || json_member(content, "type")
               ? add_content(t, content, err)
               : omit(t, kind, err);
}

static wyrm_status add_content(turn *t, const json_t *content, wyrm_error *err) {
    if (json_is_string(content))
        add_line(&t->text, json_str(content));
    else if (!json_is_array(content))
        return add_block(t, content, err);
    for (size_t i = 0; i < json_array_size(content); i++)
        TRY(add_content(t, json_array_get(content, i), err));
    return WYRM_OK;
}

wyrm_status history_flatten(const json_t *object, const char *key, strbuf *text, wyrm_error *err) {
    const json_t *content = json_member(object, key);
    if (content && !json_is_string(content) && !json_is_array(content))
        return field_fail(key, "a string or an array of blocks", err);
    turn t = {.text = *text};
    const wyrm_status status = content ? add_content(&t, content, err) : WYRM_OK;
    *text = t.text;
    return text->failed ? FAIL_MEMORY(err) : status;
}

static wyrm_status add_call(turn *t, json_t *id, json_t *name, json_t *arguments, wyrm_error *err) {
    if (!json_is_string(name))
        return FAIL(err, WYRM_ERR_ARGUMENT, "each tool call in 'messages' needs a 'name'");
    json_push(&t->calls, json_pack("{s:O*, s:s, s:{s:O, s:O*}}", "id", id, "type", "function", "function",
                                   "name", name, "arguments", arguments));
    return WYRM_OK;
}

static wyrm_status add_result(const json_t *block, json_t **messages, wyrm_error *err) {
    bool failed = false;
    TRY(field_bool(block, "is_error", &failed, err));
    strbuf text = {0};
    strbuf_puts(&text, failed ? "The tool failed." : "");
    const wyrm_status status = history_flatten(block, "content", &text, err);
    if (status == WYRM_OK)
        json_push(messages,
                  json_pack("{s:s, s:O*, s:o}", "role", "tool", "tool_call_id",
                            json_member(block, "tool_use_id"), "content", json_text(strbuf_view(&text))));
    strbuf_free(&text);
    return status;
}

static wyrm_status sort_block(turn *t, const json_t *block, json_t **messages, wyrm_error *err) {
    if (field_is(block, "type", "thinking"))
        return history_flatten(block, "thinking", &t->thinking, err);
    if (field_is(block, "type", "reasoning"))
        return history_flatten(block, "text", &t->thinking, err);
    if (field_is(block, "type", "redacted_thinking"))
        return WYRM_OK;
    if (field_is(block, "type", "tool_use"))
        return add_call(t, json_member(block, "id"), json_member(block, "name"), json_member(block, "input"),
                        err);
    if (!field_is(block, "type", "tool_result"))
        return add_content(t, block, err);
    t->has_results = true;
    return add_result(block, messages, err);
}

/* Members that no template reads, though they carry content. */
static const char *const extras[] = {"images", "audio", "refusal", "function_call"};

static bool has_extras(const json_t *message) {
    for (size_t i = 0; i < COUNT_OF(extras); i++)
        if (field_is_set(json_member(message, extras[i])))
            return true;
    return false;
}

static wyrm_status sort_message(turn *t, const json_t *message, json_t **messages, wyrm_error *err) {
    const json_t *content = json_member(message, "content"), *call = json_member(message, "function_call");
    strbuf_append(&t->text, json_str(content).ptr, json_str(content).len);
    for (size_t i = 0; i < json_array_size(content); i++)
        TRY(sort_block(t, json_array_get(content, i), messages, err));
    if (field_is_set(json_member(message, "images")))
        TRY(omit(t, str_of("images"), err));
    if (field_is_set(json_member(message, "audio")))
        TRY(omit(t, str_of("audio"), err));
    if (field_is_set(json_member(message, "refusal")))
        TRY(add_member(message, "refusal", &t->text, err));
    if (field_is_set(call))
        TRY(add_call(t, NULL, json_member(call, "name"), json_member(call, "arguments"), err));
    return t->text.failed || t->thinking.failed || !t->calls ? FAIL_MEMORY(err) : WYRM_OK;
}

static json_t *rewrite(const json_t *message, const turn *t) {
    json_t *made = json_clone(message), *earlier = json_member(message, "tool_calls");
    for (size_t i = 0; i < COUNT_OF(extras); i++)
        json_object_del(made, extras[i]);
    json_put(&made, "content", json_text(strbuf_view(&t->text)));
    if (t->thinking.len)
        json_put(&made, "reasoning_content", json_text(strbuf_view(&t->thinking)));
    if (json_array_size(t->calls))
        json_put(&made, "tool_calls",
                 !earlier || json_array_extend(t->calls, earlier) == 0 ? json_incref(t->calls) : NULL);
    return made;
}

static wyrm_status check_message(const json_t *message, size_t index, wyrm_error *err) {
    const json_t *content = json_member(message, "content"), *calls = json_member(message, "tool_calls");
    const bool speaks = field_is(message, "role", "user") || field_is(message, "role", "system") ||
                        field_is(message, "role", "developer");
    const bool lacks = !content && !has_extras(message) &&
                       ((speaks && !json_object_get(message, "content")) || json_member(message, "text") ||
                        json_member(message, "parts"));
    if (lacks || (content && !json_is_string(content) && !json_is_array(content)))
        return FAIL(err, WYRM_ERR_ARGUMENT, "messages[%zu] needs a string or an array as its 'content'",
                    index);
    if (calls && !json_is_array(calls))
        return FAIL(err, WYRM_ERR_ARGUMENT, "the 'tool_calls' of messages[%zu] must be an array", index);
    return field_text(message, "reasoning_content", &(str){0}, err);
}

static wyrm_status read_message(json_t *message, bool strict, json_t **messages, wyrm_error *err) {
    if (!json_is_array(json_member(message, "content")) && !has_extras(message)) {
        json_push(messages, json_incref(message));
        return WYRM_OK;
    }
    turn t = {.calls = json_array(), .strict = strict};
    const wyrm_status status = sort_message(&t, message, messages, err);
    if (status == WYRM_OK && (t.text.len || json_array_size(t.calls) || !t.has_results))
        json_push(messages, rewrite(message, &t));
    strbuf_free(&t.text);
    strbuf_free(&t.thinking);
    json_decref(t.calls);
    return status;
}

wyrm_status history_read(const json_t *given, bool strict, json_t **messages, wyrm_error *err) {
    if (json_array_size(given) == 0)
        return field_fail("messages", "an array of at least one message", err);
    for (size_t i = 0; i < json_array_size(given); i++) {
        TRY(check_message(json_array_get(given, i), i, err));
        TRY(read_message(json_array_get(given, i), strict, messages, err));
    }
    return *messages ? WYRM_OK : FAIL_MEMORY(err);
}
