/* From a request's body to the tokens that the model reads. */
#ifndef SERVER_PROMPTS_H
#define SERVER_PROMPTS_H

#include "server/request.h"

/* Refuses a body whose text is far too long for the context, without rendering or tokenizing all of it. */
wyrm_status prompt_check_fit(request *r, wyrm_error *err);

/* For the routes that tokenize without generating, which no context bounds. */
wyrm_status prompt_check_size(const request *r, const char *key, wyrm_error *err);

/* The body is an OpenAI chat request; it gains the server's defaults, and loses its messages. */
wyrm_status prompt_from_messages(request *r, wyrm_prompt **prompt, wyrm_error *err);

/* From the body's "prompt", which a "suffix" makes a fill-in. */
wyrm_status prompt_from_text(request *r, wyrm_tokens *tokens, wyrm_error *err);

/* Asks for what belongs between two of the body's fields. `middle`, which may be NULL, names a third that
 * ends the prefix. */
wyrm_status prompt_for_infill(request *r, const char *prefix, const char *middle, const char *suffix,
                              wyrm_tokens *tokens, wyrm_error *err);

#endif
