/* Fields of other servers that carry content or a constraint, and that wyrm cannot obey. */
#include "base/util.h"
#include "server/fields.h"
#include "server/guard.h"

#include <math.h>

enum {
    CHATS = ROUTE_CHAT | ROUTE_ANTHROPIC | ROUTE_RESPONSES,
    RAW = ROUTE_TEXT | ROUTE_INFILL,
    ALL = CHATS | RAW,
};

/* Clients send many of these with a value that asks for nothing: an empty one, false, or a number from `low`
 * to `high`. */
static const struct absent_field {
    const char *names;
    unsigned routes;
    const char *advice;
    double low, high;
} absent_fields[] = {
#define SAMPLERS "wyrm lacks this way of sampling; use top_p, min_p or typical_p"
    {"images image_data multimodal_data", ALL, "send an image as a part of a chat message", 0, 0},
    {"audio", ALL, "wyrm neither hears nor speaks", 0, 0},
    {"lora", ALL, "merge the adapter into the model's file first", 0, 0},
    {"functions function_call", ALL, "use 'tools' and 'tool_choice'", 0, 0},
    {"web_search_options mcp_servers container moderation", ALL, "wyrm runs no tools or services itself", 0,
     0},
    {"system_prompt documents negative_prompt generation_prompt", ALL,
     "put the text in a message or the prompt", 0, 0},
    {"instructions", ALL & ~ROUTE_RESPONSES, "put the text in a message or the prompt", 0, 0},
    {"conversation background", ROUTE_RESPONSES, "wyrm stores no responses, so send the whole conversation",
     0, 0},
    {"previous_response_id thread", ALL, "send the whole conversation", 0, 0},
    {"chat_template", ALL, "start the server with --chat-template-file", 0, 0},
    {"grammar_lazy", ALL, "a 'grammar' holds from the first token; use 'tools' for calls", 0, 0},
    {"guided_json guided_regex guided_choice guided_grammar structured_outputs", ALL,
     "use 'response_format' or 'grammar'", 0, 0},
    {"stop_token_ids bad_words", ALL, "use 'stop' or 'logit_bias'", 0, 0},
    {"min_tokens", ALL, "use 'ignore_eos'", 0, 0},
    {"reasoning_budget_message", ALL, "reasoning is ended with the template's own marker", 0, 0},
    {"post_sampling_probs", ALL, "log-probabilities are the model's own, before sampling", 0, 0},
    {"best_of", ALL, "ask for 'n' choices, and pick one", 1, 1},
    {"tfs_z", ALL, SAMPLERS, 1, INFINITY},
    {"adaptive_target", ALL, SAMPLERS, -INFINITY, 0},
    {"min_keep", ALL, SAMPLERS, 0, 1},
    {"system", ALL & ~ROUTE_ANTHROPIC, "send a message whose role is system to /v1/chat/completions", 0, 0},
    {"output_config output_format", ALL & ~ROUTE_ANTHROPIC, "use 'response_format'", 0, 0},
    {"logprobs top_logprobs n_probs", ROUTE_ANTHROPIC | ROUTE_RESPONSES, "use /v1/chat/completions", 0, 0},
    {"messages tools", RAW, "use /v1/chat/completions", 0, 0},
    {"messages", ROUTE_RESPONSES, "use 'input'", 0, 0},
    {"prompt suffix echo", CHATS, "use /v1/completions", 0, 0},
    {"suffix", ROUTE_INFILL, "use /v1/completions", 0, 0},
    {"input_prefix input_suffix", ALL & ~ROUTE_INFILL, "use /infill", 0, 0},
    {"input_extra", CHATS, "use /infill", 0, 0},
};

static bool asks_for_nothing(const struct absent_field *field, const json_t *value) {
    const double number = json_number_value(value);
    return json_is_number(value) ? number >= field->low && number <= field->high : !field_is_set(value);
}

wyrm_status guard_fields(const request *r, wyrm_error *err) {
    const json_t *modalities = json_member(r->json, "modalities");
    if (r->route->flags & ALL && field_is_set(modalities) &&
        (json_array_size(modalities) != 1 || !str_is(json_str(json_array_get(modalities, 0)), "text")))
        return field_fail("modalities", "[\"text\"]", err);
    for (const struct absent_field *field = absent_fields; field < absent_fields + COUNT_OF(absent_fields);
         field++)
        for (const char *at = field->names; field->routes & r->route->flags && *at; at += strspn(at, " ")) {
            const str name = {at, strcspn(at, " ")};
            if (!asks_for_nothing(field, json_object_getn(r->json, name.ptr, name.len)))
                return FAIL(err, WYRM_ERR_ARGUMENT, "this '%.*s' is not supported here; %s", STR_ARG(name),
                            field->advice);
            at += name.len;
        }
    return WYRM_OK;
}
