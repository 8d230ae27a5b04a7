#include "text/chat/images.h"

#include "text/chat/messages.h"
#include "text/jinja/interpreter.h"

#include <stdio.h>

#define MARKER_OPENING "<__image_"
#define MARKER_CLOSING "__>"

enum { MARKER_DIGITS = 3 };

void marker_write(jinja *j, jbuffer *out, size_t image) {
    char marker[40];
    snprintf(marker, sizeof marker, MARKER_OPENING "%0*zu" MARKER_CLOSING, MARKER_DIGITS, image);
    jbuffer_puts(j, out, marker);
}

static bool is_unmarked(const jtext *text, size_t start, size_t end) {
    while (start < end && !jtext_marked(text, start))
        start++;
    return start == end;
}

/* Where the template or wyrm itself has written `words` and `more` bytes after them. */
static size_t find_unmarked(jinja *j, const jtext *text, str words, size_t more, size_t at) {
    for (; at < text->len && (at = jtext_find(j, text, words, at, text->len)) != JTEXT_NOT_FOUND; at++)
        if (at + words.len + more <= text->len && is_unmarked(text, at, at + words.len + more))
            return at;
    return JTEXT_NOT_FOUND;
}

bool marker_find(jinja *j, const jtext *text, size_t at, image_marker *found) {
    const size_t rest = MARKER_DIGITS + strlen(MARKER_CLOSING);
    *found = (image_marker){.start = find_unmarked(j, text, str_of(MARKER_OPENING), rest, at)};
    if (found->start == JTEXT_NOT_FOUND)
        return false;
    const size_t digits = found->start + strlen(MARKER_OPENING);
    for (size_t i = digits; i < digits + MARKER_DIGITS; i++)
        found->image = 10 * found->image + (size_t)(text->ptr[i] - '0');
    found->end = digits + rest;
    return true;
}

static void add_part(jinja *j, jvalue parts, const char *type, const jtext *text) {
    const jvalue part = jdict_new(j, J_DICT);
    jvalue_set_field(j, part, "type", jvalue_literal(j, type));
    if (text)
        jvalue_set_field(j, part, "text", JSTRING(text));
    if (!text || text->len)
        jlist_push(j, parts.list, part);
}

static void split_at_images(jinja *j, jvalue message, jlist *markers) {
    const jtext *text = message_content(j, message);
    const jvalue parts = jlist_new(j, J_LIST);
    size_t at = 0;
    for (image_marker m; marker_find(j, text, at, &m); at = m.end) {
        add_part(j, parts, "text", jtext_part(j, text, at, m.start));
        add_part(j, parts, "image", NULL);
        jlist_push(j, markers, JSTRING(jtext_part(j, text, m.start, m.end)));
    }
    add_part(j, parts, "text", jtext_part(j, text, at, text->len));
    if (at > 0)
        jvalue_set_field(j, message, "content", parts);
}

static const jtext *restore_markers(jinja *j, const jtext *text, str spelling, jlist markers) {
    /* Gemma 3's processor adds these, and they may make one token with the line ends beside them. */
    const char *gap = str_is(spelling, "<start_of_image>") ? "\n\n" : "";
    jbuffer out = {0};
    size_t at = 0;
    for (size_t i = 0; i < markers.count; i++) {
        const size_t found = find_unmarked(j, text, spelling, 0, at);
        if (found == JTEXT_NOT_FOUND)
            jinja_stop(j, WYRM_ERR_ARGUMENT, "the chat template leaves out an image; use the model's own");
        jbuffer_append_part(j, &out, text, at, found);
        jbuffer_puts(j, &out, gap);
        jbuffer_append(j, &out, jlist_at(&markers, i).text);
        jbuffer_puts(j, &out, gap);
        at = found + spelling.len;
    }
    jbuffer_append_part(j, &out, text, at, text->len);
    return jbuffer_finish(j, &out);
}

const jtext *render_with_images(jinja *j, const wyrm_chat *chat, jvalue variables) {
    const jlist messages = jvalue_items(j, jvalue_field(j, variables, "messages"));
    jlist markers = {0};
    for (size_t i = 0; i < messages.count; i++) {
        const jvalue message = jlist_at(&messages, i);
        if (chat->image_spelling && message_has_role(j, message, "user"))
            split_at_images(j, message, &markers);
        const jvalue content = jvalue_field(j, message, "content");
        if (chat->wants_parts && content.type != J_LIST) {
            const jvalue parts = jlist_new(j, J_LIST), part = jdict_new(j, J_DICT);
            jvalue_set_field(j, part, "type", jvalue_literal(j, "text"));
            jvalue_set_field(j, part, "text", content);
            jlist_push(j, parts.list, part);
            jvalue_set_field(j, message, "content", parts);
        }
    }
    const jtext *text = jinja_render(j, chat->body, variables);
    return markers.count ? restore_markers(j, text, str_of(chat->image_spelling), markers) : text;
}
