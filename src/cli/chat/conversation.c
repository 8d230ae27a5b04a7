#include "cli/chat/conversation.h"

#include "base/file.h"
#include "base/json.h"
#include "base/util.h"
#include "cli/input.h"
#include "server/images.h"
#include "server/server.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static const char file_format[] = "wyrm-chat";
/* In version 2 a message's content may be a list of parts. It is written only if one is. */
enum { TEXT_VERSION = 1, FILE_VERSION = 2 };
enum { MAX_IMAGE_MIB = 64 };

static wyrm_status attach(conversation *c, const char *path, str file, wyrm_error *err) {
    if (wyrm_image_check((wyrm_image){file.ptr, file.len}, err) != WYRM_OK) {
        error_prefix(err, "cannot use '%s'", path);
        return err->status;
    }
    if (!c->attached)
        c->attached = json_array();
    return json_array_append_new(c->attached, image_part(file)) == 0 ? WYRM_OK : FAIL_MEMORY(err);
}

wyrm_status conversation_attach(conversation *c, const wyrm_chat *chat, const char *path, wyrm_error *err) {
    if (!wyrm_chat_describe(chat)->takes_images)
        return FAIL(
            err, WYRM_ERR_UNSUPPORTED,
            "this model has no projector, and so reads only text; give one with --mmproj, pull the model "
            "again if its repository has one, or try 'wyrm pull smolvlm-256m'");
    strbuf file = {0};
    wyrm_status status = file_read(path, (size_t)MAX_IMAGE_MIB << 20, &file, err);
    if (status == WYRM_OK)
        status = attach(c, path, strbuf_view(&file), err);
    strbuf_free(&file);
    return status;
}

static void drop_attached(conversation *c) {
    json_decref(c->attached);
    c->attached = NULL;
}

/* Images come first, so that the cache serves another question about them. */
static json_t *user_content(conversation *c, str text) {
    json_t *parts = c->attached;
    c->attached = NULL;
    if (!parts)
        return json_text(text);
    json_push(&parts, json_pack("{s:s, s:o}", "type", "text", "text", json_text(text)));
    return parts;
}

wyrm_status conversation_add(conversation *c, const char *role, str content, str reasoning, wyrm_error *err) {
    json_t *message = json_pack("{s:s, s:o}", "role", role, "content",
                                strcmp(role, "user") == 0 ? user_content(c, content) : json_text(content));
    if (reasoning.len)
        json_put(&message, "reasoning_content", json_text(reasoning));
    return json_array_append_new(c->messages, message) == 0 ? WYRM_OK : FAIL_MEMORY(err);
}

bool conversation_role_is(const conversation *c, size_t index, const char *role) {
    return str_is(json_str(json_object_get(json_array_get(c->messages, index), "role")), role);
}

str conversation_text(const conversation *c, size_t index) {
    const json_t *content = json_member(json_array_get(c->messages, index), "content");
    str text = json_str(content);
    for (size_t i = json_array_size(content); i && !text.len; i--)
        text = json_member_str(json_array_get(content, i - 1), "text");
    return text;
}

bool conversation_has_turns(const conversation *c) {
    return json_array_size(c->messages) > conversation_role_is(c, 0, "system");
}

wyrm_status conversation_set_system(conversation *c, str text, wyrm_error *err) {
    const bool had_one = conversation_role_is(c, 0, "system");
    if (text.len &&
        json_array_insert_new(c->messages, 0,
                              json_pack("{s:s, s:o}", "role", "system", "content", json_text(text))) != 0)
        return FAIL_MEMORY(err);
    if (had_one)
        json_array_remove(c->messages, text.len ? 1 : 0);
    c->forgotten = 0;
    return WYRM_OK;
}

void conversation_truncate(conversation *c, size_t count) {
    for (size_t size = json_array_size(c->messages); size > count; size--)
        json_array_remove(c->messages, size - 1);
    c->forgotten = MIN(c->forgotten, count);
}

void conversation_clear(conversation *c) {
    conversation_truncate(c, conversation_role_is(c, 0, "system"));
    drop_attached(c);
    json_decref(c->stored);
    c->stored = NULL;
}

json_t *conversation_copy(const conversation *c) {
    json_t *copy = json_array();
    for (size_t i = 0; i < json_array_size(c->messages); i++)
        json_push(&copy, json_incref(json_array_get(c->messages, i)));
    return copy;
}

/* The first user's message from `index` on, or the last of all if there is none. */
static size_t turn_from(const conversation *c, size_t index) {
    while (index + 1 < json_array_size(c->messages) && !conversation_role_is(c, index, "user"))
        index++;
    return index;
}

static wyrm_status render(conversation *c, const wyrm_chat *chat, size_t first, wyrm_prompt **prompt,
                          wyrm_error *err) {
    json_t *messages = json_array();
    for (size_t i = 0; i < json_array_size(c->messages); i++)
        if (i >= first || (i == 0 && conversation_role_is(c, 0, "system")))
            json_push(&messages, json_incref(json_array_get(c->messages, i)));
    json_t *body = json_pack("{s:o}", "messages", messages);
    if (json_is_object(c->schema)) /* so that the reply does not open with reasoning */
        json_put(&body, "response_format",
                 json_pack("{s:s, s:O}", "type", "json_schema", "schema", c->schema));
    json_decref(c->request);
    c->request = json_pack("{s:o, s:O}", "chat", json_clone(body), "variables", c->variables);
    wyrm_prompt_free(*prompt);
    *prompt = NULL;
    const wyrm_status status = prompt_render(chat, c->variables, body, prompt, err);
    json_decref(body);
    return status == WYRM_ERR_ARGUMENT ? WYRM_ERR_FORMAT : status;
}

/* A saved chat has all its turns, which may be more than a prompt can hold. */
static size_t first_worth_rendering(const conversation *c) {
    enum { MOST_TEXT_BYTES = 6 << 20 };
    size_t first = json_array_size(c->messages), bytes = 0, images = 0;
    for (; first > c->forgotten; first--) {
        const json_t *message = json_array_get(c->messages, first - 1);
        bytes += json_member_str(message, "content").len + json_member_str(message, "reasoning_content").len;
        const json_t *parts = json_member(message, "content");
        for (size_t i = 0; i < json_array_size(parts); i++) {
            bytes += json_member_str(json_array_get(parts, i), "text").len;
            images += image_part_url(json_array_get(parts, i)).ptr != NULL;
        }
        if (bytes > MOST_TEXT_BYTES || images > WYRM_MAX_IMAGES)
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
    const json_int_t version = json_integer_value(json_object_get(saved, "version"));
    if (is_chat && version != TEXT_VERSION && version != FILE_VERSION)
        return FAIL(err, WYRM_ERR_UNSUPPORTED, "'%s' was saved in another format version; update wyrm", path);
    if (!is_chat || !json_is_array(messages))
        return FAIL(err, WYRM_ERR_FORMAT, "'%s' is not a saved chat; choose another file", path);
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        const json_t *content = json_object_get(message, "content");
        if (!json_is_string(json_object_get(message, "role")) ||
            !(json_is_string(content) || (version > TEXT_VERSION && json_is_array(content))))
            return FAIL(err, WYRM_ERR_FORMAT, "message %zu of '%s' lacks its role or content; mend the file",
                        i + 1, path);
    }
    return WYRM_OK;
}

wyrm_status conversation_read_file(const char *path, json_t **file, wyrm_error *err) {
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
    *file = status == WYRM_OK ? json_incref(saved) : NULL;
    json_decref(saved);
    strbuf_free(&text);
    return status;
}

static wyrm_status read_saved(const char *path, json_t **messages, wyrm_error *err) {
    json_t *file;
    const wyrm_status status = conversation_read_file(path, &file, err);
    *messages = json_incref(json_member(file, "messages"));
    json_decref(file);
    return status;
}

static bool begins_with(const json_t *messages, const json_t *start) {
    for (size_t i = 0; i < json_array_size(start); i++)
        if (!json_equal(json_array_get(messages, i), json_array_get(start, i)))
            return false;
    return true;
}

/* Whether the file holds a chat that this one neither came from nor contains. */
static wyrm_status holds_another(const conversation *c, const char *path, bool *another, wyrm_error *err) {
    TRY(file_check_output(path, &(file_kind){.name = "a saved chat"}, false, err));
    struct stat info;
    json_t *earlier = NULL;
    const wyrm_status status =
        stat(path, &info) == 0 && info.st_size > 0 ? read_saved(path, &earlier, err) : WYRM_OK;
    *another = !begins_with(c->messages, earlier) && !json_equal(c->stored, earlier);
    json_decref(earlier);
    if (status == WYRM_ERR_FORMAT)
        return FAIL(err, WYRM_ERR_IO, "'%s' exists and is not a saved chat; choose another name", path);
    return status;
}

/* Gives the file the first free name of last-1.json, last-2.json and so on. */
static wyrm_status set_aside(const char *path, char *aside, wyrm_error *err) {
    const int stem = (int)(strlen(path) - strlen(".json"));
    for (int number = 1; number == 1 || access(aside, F_OK) == 0; number++)
        TRY(path_format(aside, err, "%.*s-%d.json", stem, path, number));
    strbuf old = {0};
    wyrm_status status = input_read_bytes(path, &old, err);
    if (status == WYRM_OK) /* a copy, so that the name always holds a chat */
        status = file_replace(aside, old.data, old.len, err);
    strbuf_free(&old);
    return status;
}

static int version_for(const json_t *messages) {
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (json_is_array(json_member(json_array_get(messages, i), "content")))
            return FILE_VERSION;
    return TEXT_VERSION;
}

static wyrm_status write_saved(const char *path, str text, wyrm_error *err) {
    if (text.len > MAX_INPUT_BYTES)
        return FAIL(err, WYRM_ERR_IO,
                    "this chat takes %s, too much to be loaded again; /clear begins another",
                    format_size(text.len).text);
    return file_replace(path, text.ptr, text.len, err);
}

json_t *conversation_as_file(const conversation *c) {
    return json_pack("{s:s, s:i, s:o}", "format", file_format, "version", version_for(c->messages),
                     "messages", conversation_copy(c));
}

wyrm_status conversation_write_file(const char *path, const json_t *file, wyrm_error *err) {
    char *text = json_encode(file, JSON_INDENT(1));
    const wyrm_status status = text ? write_saved(path, str_of(text), err) : FAIL_MEMORY(err);
    free(text);
    return status;
}

wyrm_status conversation_save(conversation *c, const char *path, char *aside, wyrm_error *err) {
    bool another;
    TRY(holds_another(c, path, &another, err));
    if (another && !conversation_has_turns(c))
        return FAIL(err, WYRM_ERR_IO, "there is nothing to save, so '%s' was kept; /load goes on from it",
                    path);
    if (another && !aside)
        return FAIL(err, WYRM_ERR_IO, "'%s' holds another chat; choose another name, or remove it first",
                    path);
    if (another)
        TRY(set_aside(path, aside, err));
    json_t *file = conversation_as_file(c);
    const wyrm_status status = conversation_write_file(path, file, err);
    if (status == WYRM_OK) {
        json_decref(c->stored);
        c->stored = json_incref(json_member(file, "messages"));
    }
    json_decref(file);
    return status;
}

wyrm_status conversation_load(conversation *c, const char *path, wyrm_error *err) {
    conversation loaded = {
        .variables = c->variables, .schema = c->schema, .request = c->request, .attached = c->attached};
    TRY(read_saved(path, &loaded.messages, err));
    loaded.stored = conversation_copy(&loaded);
    const bool lacks_system =
        conversation_role_is(c, 0, "system") && !conversation_role_is(&loaded, 0, "system");
    const bool whole = loaded.stored && !(lacks_system && json_array_insert(loaded.messages, 0,
                                                                            json_array_get(c->messages, 0)));
    json_decref(whole ? c->messages : loaded.messages);
    json_decref(whole ? c->stored : loaded.stored);
    if (!whole)
        return FAIL_MEMORY(err);
    *c = loaded;
    return WYRM_OK;
}
