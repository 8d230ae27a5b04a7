/* A client's messages, in either API, as OpenAI's messages whose content is text and perhaps images. */
#include "base/utf8.h"
#include "base/util.h"
#include "server/chat_request.h"
#include "server/fields.h"
#include "server/images.h"

#include <stdlib.h>

/* One message's blocks, sorted into OpenAI's fields. Tool results become messages of their own. */
typedef struct turn {
    strbuf text, thinking;
    json_t *parts; /* what comes before `text`, once there is an image */
    json_t *calls;
    bool has_results, strict, keeps_images;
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
    char *bytes;
    size_t size;
    TRY(base64_read(encoded, &bytes, &size, err));
    const bool is_text = size && strlen(bytes) == size && utf8_valid_prefix(bytes, size) == size &&
                         strncmp(bytes, "%PDF-", 5) != 0;
    const size_t mark = is_text ? utf8_mark_length(bytes, size) : 0;
    if (is_text)
        add_line(&t->text, (str){bytes + mark, size - mark});
    free(bytes);
    return is_text ? WYRM_OK : omit(t, kind, err);
}

static wyrm_status add_file(turn *t, const json_t *file, wyrm_error *err) {
    if (json_member(file, "filename"))
        TRY(add_member(file, "filename", &t->text, err));
    return add_base64(t, str_of("file"), json_member_str(file, "file_data"), err);
}

static void end_text_part(turn *t) {
    if (t->text.len)
        json_push(&t->parts,
                  json_pack("{s:s, s:o}", "type", "text", "text", json_text(strbuf_view(&t->text))));
    strbuf_truncate(&t->text, 0);
}

/* `url` is passed on as it is, for images_extract to judge. */
static wyrm_status add_image(turn *t, str kind, json_t *url, wyrm_error *err) {
    if (!t->keeps_images && t->strict)
        return FAIL(
            err, WYRM_ERR_ARGUMENT,
            "this model reads only text, and no images; send text, or serve its projector with --mmproj");
    if (!t->keeps_images)
        return omit(t, kind, err);
    if (!t->parts)
        t->parts = json_array();
    end_text_part(t);
    json_push(&t->parts, image_part_with_url(json_is_object(url) ? json_member(url, "url") : url));
    return t->parts ? WYRM_OK : FAIL_MEMORY(err);
}

/* Text, unless there are images. NULL if memory ran out. */
static json_t *content_of(turn *t) {
    if (!t->parts)
        return t->text.failed ? NULL : json_text(strbuf_view(&t->text));
    end_text_part(t);
    return t->text.failed ? NULL : json_incref(t->parts);
}

static void turn_free(turn *t) {
    strbuf_free(&t->text);
    strbuf_free(&t->thinking);
    json_decref(t->parts);
    json_decref(t->calls);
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
    if (str_is(kind, "image_url"))
        return add_image(t, kind, json_member(block, "image_url"), err);
    if (str_is(kind, "image"))
        return add_image(t, kind, json_member(source, field_is(source, "type", "base64") ? "data" : "url"),
                         err);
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

static wyrm_status add_blocks(turn *t, const json_t *object, const char *key, wyrm_error *err) {
    const json_t *content = json_member(object, key);
    if (content && !json_is_string(content) && !json_is_array(content))
        return field_fail(key, "a string or an array of blocks", err);
    return content ? add_content(t, content, err) : WYRM_OK;
}

wyrm_status history_flatten(const json_t *object, const char *key, strbuf *text, wyrm_error *err) {
    turn t = {.text = *text};
    const wyrm_status status = add_blocks(&t, object, key, err);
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

static wyrm_status add_result(const json_t *block, bool keeps_images, json_t **messages, wyrm_error *err) {
    bool failed = false;
    TRY(field_bool(block, "is_error", &failed, err));
    turn t = {.keeps_images = keeps_images};
    strbuf_puts(&t.text, failed ? "The tool failed." : "");
    const wyrm_status status = add_blocks(&t, block, "content", err);
    if (status == WYRM_OK)
        json_push(messages, json_pack("{s:s, s:O*, s:o}", "role", "tool", "tool_call_id",
                                      json_member(block, "tool_use_id"), "content", content_of(&t)));
    turn_free(&t);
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
    return add_result(block, t->keeps_images, messages, err);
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
    const json_t *images = json_member(message, "images");
    const bool takes_list = t->keeps_images && json_is_array(images);
    for (size_t i = 0; takes_list && i < json_array_size(images); i++)
        TRY(add_image(t, str_of("images"), json_array_get(images, i), err));
    strbuf_append(&t->text, json_str(content).ptr, json_str(content).len);
    for (size_t i = 0; i < json_array_size(content); i++)
        TRY(sort_block(t, json_array_get(content, i), messages, err));
    if (!takes_list && field_is_set(images))
        TRY(omit(t, str_of("images"), err));
    if (field_is_set(json_member(message, "audio")))
        TRY(omit(t, str_of("audio"), err));
    if (field_is_set(json_member(message, "refusal")))
        TRY(add_member(message, "refusal", &t->text, err));
    if (field_is_set(call))
        TRY(add_call(t, NULL, json_member(call, "name"), json_member(call, "arguments"), err));
    return t->text.failed || t->thinking.failed || !t->calls ? FAIL_MEMORY(err) : WYRM_OK;
}

static json_t *rewrite(const json_t *message, turn *t) {
    json_t *made = json_clone(message), *earlier = json_member(message, "tool_calls");
    for (size_t i = 0; i < COUNT_OF(extras); i++)
        json_object_del(made, extras[i]);
    json_put(&made, "content", content_of(t));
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

static wyrm_status read_message(json_t *message, bool strict, bool keeps_images, json_t **messages,
                                wyrm_error *err) {
    if (!json_is_array(json_member(message, "content")) && !has_extras(message)) {
        json_push(messages, json_incref(message));
        return WYRM_OK;
    }
    turn t = {.calls = json_array(), .strict = strict, .keeps_images = keeps_images};
    const wyrm_status status = sort_message(&t, message, messages, err);
    if (status == WYRM_OK && (t.text.len || t.parts || json_array_size(t.calls) || !t.has_results))
        json_push(messages, rewrite(message, &t));
    turn_free(&t);
    return status;
}

wyrm_status history_read(const json_t *given, bool strict, bool keeps_images, json_t **messages,
                         wyrm_error *err) {
    if (json_array_size(given) == 0)
        return field_fail("messages", "an array of at least one message", err);
    for (size_t i = 0; i < json_array_size(given); i++) {
        TRY(check_message(json_array_get(given, i), i, err));
        TRY(read_message(json_array_get(given, i), strict, keeps_images, messages, err));
    }
    return *messages ? WYRM_OK : FAIL_MEMORY(err);
}
