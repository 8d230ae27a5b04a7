#include "cli/conversation.h"

#include "base/file.h"
#include "base/json.h"
#include "base/util.h"
#include "cli/input.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

static const char file_format[] = "wyrm-chat";
enum { FILE_VERSION = 1 };

wyrm_status conversation_add(conversation *c, const char *role, str content, str reasoning, wyrm_error *err) {
    json_t *message = json_pack("{s:s, s:o}", "role", role, "content", json_text(content));
    if (reasoning.len)
        json_put(&message, "reasoning_content", json_text(reasoning));
    return json_array_append_new(c->messages, message) == 0 ? WYRM_OK : FAIL_MEMORY(err);
}

bool conversation_role_is(const conversation *c, size_t index, const char *role) {
    return str_is(json_str(json_object_get(json_array_get(c->messages, index), "role")), role);
}

void conversation_truncate(conversation *c, size_t count) {
    for (size_t size = json_array_size(c->messages); size > count; size--)
        json_array_remove(c->messages, size - 1);
    c->forgotten = MIN(c->forgotten, count);
}

/* The first user's message from `index` on, or the last of all if there is none. */
static size_t turn_from(const conversation *c, size_t index) {
    while (index + 1 < json_array_size(c->messages) && !conversation_role_is(c, index, "user"))
        index++;
    return index;
}

static wyrm_status render(const conversation *c, const wyrm_chat *chat, size_t first, wyrm_prompt **prompt,
                          wyrm_error *err) {
    json_t *messages = json_array();
    for (size_t i = 0; i < json_array_size(c->messages); i++)
        if (i >= first || (i == 0 && conversation_role_is(c, 0, "system")))
            json_push(&messages, json_incref(json_array_get(c->messages, i)));
    strbuf request = {0};
    json_append(&request,
                json_pack("{s:o, s:O}", "messages", messages, "chat_template_kwargs", c->variables));
    wyrm_prompt_free(*prompt);
    *prompt = NULL;
    wyrm_status status =
        request.failed ? FAIL_MEMORY(err) : wyrm_chat_prompt(chat, request.data, request.len, prompt, err);
    strbuf_free(&request);
    return status == WYRM_ERR_ARGUMENT ? WYRM_ERR_FORMAT : status;
}

/* A saved chat has all its turns, which may be more text than a prompt can hold. */
static size_t first_worth_rendering(const conversation *c) {
    enum { MOST_TEXT_BYTES = 6 << 20 };
    size_t first = json_array_size(c->messages), bytes = 0;
    for (; first > c->forgotten; first--) {
        const json_t *message = json_array_get(c->messages, first - 1);
        bytes += json_member_str(message, "content").len + json_member_str(message, "reasoning_content").len;
        if (bytes > MOST_TEXT_BYTES)
            return turn_from(c, MIN(first, json_array_size(c->messages) - 1));
    }
    return first;
}

wyrm_status conversation_prompt(conversation *c, const wyrm_chat *chat, int context, int room,
                                wyrm_prompt **prompt, wyrm_error *err) {
    *prompt = NULL;
    size_t low = first_worth_rendering(c), high = json_array_size(c->messages) - 1;
    TRY(render(c, chat, low, prompt, err));
    if ((*prompt)->n_tokens + (size_t)room <= (size_t)context) {
        c->forgotten = low;
        return WYRM_OK;
    }
    /* Forgetting means reading the rest again, so forget enough to last: down to half of the context. */
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        TRY(render(c, chat, turn_from(c, middle), prompt, err));
        if ((*prompt)->n_tokens <= (size_t)context / 2)
            high = middle;
        else
            low = middle + 1;
    }
    const size_t first = turn_from(c, low);
    TRY(render(c, chat, first, prompt, err));
    if ((*prompt)->n_tokens <= (size_t)context && first > turn_from(c, c->forgotten))
        c->forgotten = first;
    return WYRM_OK;
}

static wyrm_status check_saved(const char *path, const json_t *saved, wyrm_error *err) {
    const json_t *messages = json_object_get(saved, "messages");
    const bool is_chat = str_is(json_member_str(saved, "format"), file_format);
    if (is_chat && json_integer_value(json_object_get(saved, "version")) != FILE_VERSION)
        return FAIL(err, WYRM_ERR_UNSUPPORTED, "'%s' was saved in another format version; update wyrm", path);
    if (!is_chat || !json_is_array(messages))
        return FAIL(err, WYRM_ERR_FORMAT, "'%s' is not a saved chat; choose another file", path);
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        if (!json_is_string(json_object_get(message, "role")) ||
            !json_is_string(json_object_get(message, "content")))
            return FAIL(err, WYRM_ERR_FORMAT, "message %zu of '%s' lacks its role or content; mend the file",
                        i + 1, path);
    }
    return WYRM_OK;
}

static wyrm_status read_saved(const char *path, json_t **messages, wyrm_error *err) {
    strbuf text = {0};
    wyrm_status status = input_read_text(path, &text, err);
    json_t *saved = NULL;
    json_error_t problem;
    if (status == WYRM_OK)
        status = json_decode(strbuf_view(&text), JSON_ALLOW_NUL, &saved, &problem, err);
    if (status == WYRM_OK && !saved)
        status = FAIL(err, WYRM_ERR_FORMAT,
                      "'%s' is not a saved chat (line %d: %s); mend it, or choose another file", path,
                      problem.line, problem.text);
    if (status == WYRM_OK)
        status = check_saved(path, saved, err);
    *messages = status == WYRM_OK ? json_incref(json_object_get(saved, "messages")) : NULL;
    json_decref(saved);
    strbuf_free(&text);
    return status;
}

static wyrm_status check_replaceable(const char *path, wyrm_error *err) {
    struct stat info;
    if (stat(path, &info) != 0)
        return errno == ENOENT ? WYRM_OK : file_fail(err, "write", path);
    json_t *earlier = NULL;
    const wyrm_status status = !S_ISREG(info.st_mode) ? WYRM_ERR_FORMAT
                               : info.st_size > 0     ? read_saved(path, &earlier, err)
                                                      : WYRM_OK;
    json_decref(earlier);
    if (status == WYRM_ERR_FORMAT)
        return FAIL(err, WYRM_ERR_IO, "'%s' exists and is not a saved chat; choose another name", path);
    return status;
}

wyrm_status conversation_save(const conversation *c, const char *path, wyrm_error *err) {
    TRY(check_replaceable(path, err));
    json_t *saved =
        json_pack("{s:s, s:i, s:O}", "format", file_format, "version", FILE_VERSION, "messages", c->messages);
    char *text = json_encode(saved, JSON_INDENT(1));
    const wyrm_status status = text ? file_replace(path, text, strlen(text), err) : FAIL_MEMORY(err);
    free(text);
    json_decref(saved);
    return status;
}

wyrm_status conversation_load(conversation *c, const char *path, wyrm_error *err) {
    json_t *messages;
    TRY(read_saved(path, &messages, err));
    json_decref(c->messages);
    c->messages = messages;
    c->forgotten = 0;
    return WYRM_OK;
}
