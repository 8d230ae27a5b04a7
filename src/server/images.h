/* Images come in messages as base64, and reach the library as bytes. Nothing here fetches or opens anything.
 */
#ifndef SERVER_IMAGES_H
#define SERVER_IMAGES_H

#include "base/json_values.h"
#include "wyrm.h"

/* Decodes base64, bare or in a data URL, into a terminated buffer for free(). That stays NULL if the text is
 * neither. */
wyrm_status base64_read(str text, char **bytes, size_t *size, wyrm_error *err);

/* A part of a message's content, in OpenAI's form, or NULL if memory ran out. `url` may be NULL. */
json_t *image_part_with_url(json_t *url);
json_t *image_part(str file);
/* Its `ptr` is NULL if the part is no image. */
str image_part_url(const json_t *part);

/* Start from {0}. */
typedef struct image_list {
    wyrm_image items[WYRM_MAX_IMAGES];
    size_t count;
} image_list;

/* Moves the images out of the body's messages, which it replaces by copies. One that cannot be used is
 * refused if the user has just sent it. Otherwise the model is told why it is missing, since clients send
 * their history again with every turn. */
wyrm_status images_extract(const wyrm_chat *chat, json_t *body, image_list *images, wyrm_error *err);
void image_list_free(image_list *images);

#endif
