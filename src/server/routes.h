/* The handlers, by the file that has them. */
#ifndef SERVER_ROUTES_H
#define SERVER_ROUTES_H

#include "server/request.h"

handler openai_chat, openai_completion;
handler native_completion, native_infill;
handler anthropic_messages, anthropic_count_tokens;
handler text_tokenize, text_detokenize, text_apply_template;
handler info_health, info_models, info_model, info_props, info_metrics;
handler slots_list, slots_act;

#endif
