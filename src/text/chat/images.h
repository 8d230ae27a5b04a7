/* An image goes through a template as a marker in the text, which gives way to its tokens at the end. A
 * marker is unmarked text, so nothing that a request wrote can pass for one. */
#ifndef CHAT_IMAGES_H
#define CHAT_IMAGES_H

#include "text/chat/chat.h"

typedef struct image_marker {
    size_t start, end; /* in bytes */
    size_t image;      /* among the request's */
} image_marker;

void marker_write(jinja *j, jbuffer *out, size_t image);
/* The first from `at` on. */
bool marker_find(jinja *j, const jtext *text, size_t at, image_marker *found);

/* Renders a conversation in which a user's images are parts, since the template may treat the text beside
 * one differently; and puts the markers back where it has spelled them. */
const jtext *render_with_images(jinja *j, const wyrm_chat *chat, jvalue variables);

#endif
