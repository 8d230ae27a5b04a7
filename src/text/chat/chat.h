/* What the parts of a chat share: the template's abilities, a request's options, and a prompt's private part.
 */
#ifndef CHAT_CHAT_H
#define CHAT_CHAT_H

#include "text/chat/format.h"
#include "text/jinja/json.h"
#include "text/jinja/syntax.h"
#include "wyrm/image.h"

enum { CHAT_TURN_KINDS = 3 };

/* How a template is given the tools. */
typedef enum tools_input {
    TOOLS_UNLISTED, /* it lists none, so they are described in the system text */
    TOOLS_VARIABLE,
    TOOLS_XML_VARIABLE, /* `xml_tools`, in SmolLM3's first template */
    TOOLS_SYSTEM_FIELD, /* as JSON text in the system message's `tools`, in Phi-4-mini's */
} tools_input;

typedef struct chat_image {
    str file;
    size_t number;            /* among the request's, from 1 */
    const wyrm_token *tokens; /* its markers and its rows */
    size_t n_tokens;
    size_t first; /* where those are in the prompt */
    const struct image_layout *tiling;
} chat_image;

struct wyrm_chat {
    wyrm_chat_info info;
    const wyrm_vocab *vocab;
    arena memory; /* of the syntax tree and the strings here */
    const jnode *body;

    const call_format *calls;
    const reasoning_format *reasoning;
    tools_input tools;
    bool explains_calls;    /* the model knows how to write one without being told more */
    bool renders_calls;     /* else past calls are written into the content */
    bool renders_results;   /* else they become user turns */
    bool wants_null;        /* for the content beside calls; "" would give an empty turn */
    bool takes_orphans;     /* results that answer no call are shown */
    bool needs_user;        /* or else it loses the first turn */
    bool hides_lone_system; /* it shows system text only within a user's turn */
    bool shows_nothing;     /* its text is the same whatever the user says */
    bool wants_parts;       /* content is shown only if it is a list of parts */
    bool thinking_switch;   /* it closes the reasoning when thinking is off, so otherwise the model reasons */
    bool many_systems;      /* a system turn may come anywhere */
    bool repeated_roles;    /* else user and assistant must alternate */

    wyrm_token turn_ends[CHAT_TURN_KINDS]; /* the first control token after each role's text */
    const char *turn_end, *reply_opening;  /* the text after a user's, and then before the assistant's */
    const char *image_spelling;            /* what it writes for an image part, or NULL */

    /* From wyrm_chat_for_model. Given an image's file, the call fills in its tokens and its tiling. */
    const wyrm_model *model;
    wyrm_status (*lay_out_image)(const wyrm_model *model, chat_image *image, arena *memory, wyrm_error *err);
};

/* Sets the variables that every rendering has, and renders. */
const jtext *chat_render(jinja *j, const wyrm_chat *chat, jvalue variables, bool generation_prompt);
/* Where the generation prompt begins, given the renderings without it and with it. */
size_t chat_generation_start(str without, str with);

typedef enum chat_switch { CHAT_UNSET, CHAT_OFF, CHAT_ON } chat_switch;

/* The JSON is borrowed from the request's, except for `schemas`, `strict` and `response_schema`. */
typedef struct chat_request {
    const json_t *root, *messages;
    const json_t *tools; /* to show the model, or NULL */
    json_t *schemas;     /* of the parameters of each tool that may be called, by name; NULL if none may */
    json_t *strict;      /* those of them whose calls are checked */
    bool must_call, parallel_calls;
    json_t *response_schema; /* NULL for free text */
    chat_switch thinking;
    bool splits_reasoning, generation_prompt, continues;
    size_t n_images;
} chat_request;

/* The caller releases those three, even on failure. */
wyrm_status chat_request_read(const json_t *root, chat_request *request, wyrm_error *err);

typedef struct chat_prompt {
    wyrm_prompt shown; /* first, so that the public pointer is this struct's */
    wyrm_tokens tokens;
    arena memory;       /* of what else `shown` points to */
    chat_image *images; /* as the template shows them */
    size_t n_images;
    const wyrm_model *model; /* that they were laid out for */

    const call_format *calls;
    const reasoning_format *reasoning;
    json_t *schemas, *strict, *response_schema; /* as in the request */
    bool constrained;                           /* the grammar holds from the first token */
    bool parallel_calls, splits_reasoning;
    bool in_reasoning;    /* the prompt has opened it */
    bool after_reasoning; /* the prompt ends by closing it */
    bool continues;       /* the prompt ends in the midst of the assistant's own text */
} chat_prompt;

/* Fills in the prompt's grammar and triggers. */
wyrm_status chat_grammar_write(const wyrm_chat *chat, const chat_request *request, chat_prompt *prompt,
                               wyrm_error *err);

#endif
