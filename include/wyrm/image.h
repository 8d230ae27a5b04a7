/* Images in a conversation. examples/describe.c shows the calls. Include <wyrm.h>, not this file. */
#ifndef WYRM_IMAGE_H
#define WYRM_IMAGE_H

#include "chat.h"
#include "model.h"

/* Gives a model the projector file that encodes images for it, in place of any that it has. An image then
 * takes at most `max_tokens` of the context, besides a few markers; 0 means about 256. Only the header is
 * read until the first image. Call this before anything else uses the model, as it changes
 * the model. wyrm_model_open_named has already added the projector that was pulled with the model. */
WYRM_API wyrm_status wyrm_model_add_projector(wyrm_model *model, const char *path, int max_tokens,
                                              wyrm_error *err);

/* As wyrm_chat_new, and its prompts may have images if the model has a projector. A NULL `source` means the
 * model's own template. The model must outlive `chat`. */
WYRM_API wyrm_status wyrm_chat_for_model(const wyrm_model *model, const char *source, wyrm_chat **chat,
                                         wyrm_error *err);

/* The bytes of a JPEG, PNG or WebP file. */
typedef struct wyrm_image {
    const void *file;
    size_t size;
} wyrm_image;

/* Whether the header is that of an image that can be read. Damage further on ends the job that decodes it. */
WYRM_API wyrm_status wyrm_image_check(wyrm_image image, wyrm_error *err);

enum { WYRM_MAX_IMAGES = 256 };

/* As wyrm_chat_prompt, where each part {"type": "image"} of a message's content is the next of `images`,
 * which are copied. An image's rows are among the prompt's tokens, with ids below WYRM_NO_TOKEN that follow
 * from its content. Only a job that is given the prompt can compute them. */
WYRM_API wyrm_status wyrm_chat_prompt_with_images(const wyrm_chat *chat, const char *request, size_t length,
                                                  const wyrm_image *images, size_t n_images,
                                                  wyrm_prompt **prompt, wyrm_error *err);

#endif
