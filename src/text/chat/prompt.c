/* From a request to a prompt's text and tokens. */
#include "base/util.h"
#include "text/chat/images.h"
#include "text/chat/messages.h"

#include <stdlib.h>

/* Some two million tokens. Tokenizing can take 35 times the text's size, and a context check comes later.
 */
enum { MAX_PROMPT_MIB = 8 };

typedef struct prompt_job {
    const wyrm_chat *chat;
    const chat_request *request;
    chat_prompt *prompt;
    bool mends;        /* the template has refused the history as it is */
    strbuf without;    /* the rendering that has no generation prompt */
    const jtext *text; /* as long as the run that makes it */
    size_t generation; /* in bytes */
    wyrm_range *plain;
    size_t n_plain;
    chat_image *given; /* the request's images */
    image_marker markers[WYRM_MAX_IMAGES];
    size_t n_markers;
} prompt_job;

/* Made afresh for each rendering, since a template may change what it is given. */
static jvalue template_variables(jinja *j, const prompt_job *job, jvalue *final_message) {
    const chat_request *request = job->request;
    const json_t *arguments = json_object_get(request->root, "chat_template_kwargs");
    const json_t *effort = json_object_get(request->root, "reasoning_effort");
    const jvalue variables =
        json_is_object(arguments) ? jjson_import(j, arguments, true) : jdict_new(j, J_DICT);
    jlist messages = chat_messages_read(j, request);
    if (request->continues)
        *final_message = jlist_at(&messages, --messages.count);
    chat_messages_adapt(j, job->chat, request, messages, job->mends, variables);
    if (request->thinking != CHAT_UNSET)
        jvalue_set_field(j, variables, "enable_thinking", JBOOL(request->thinking == CHAT_ON));
    if (json_is_string(effort))
        jvalue_set_field(j, variables, "reasoning_effort", jjson_import(j, effort, true));
    return variables;
}

static bool ends_with(const jtext *text, const char *ending) {
    const size_t len = strlen(ending);
    return text->len >= len && !memcmp(text->ptr + text->len - len, ending, len) &&
           (len == 0 || !jtext_marked(text, text->len - len));
}

static void extend(jinja *j, prompt_job *job, const char *text) {
    job->text = jtext_concat(j, job->text, jvalue_literal(j, text).text);
}

static void find_reasoning(jinja *j, prompt_job *job) {
    const reasoning_format *format = job->chat->reasoning;
    const jtext *text = job->text;
    const size_t open = jtext_find_last(j, text, str_of(format->open), job->generation, text->len);
    const size_t close = jtext_find_last(j, text, str_of(format->close), job->generation, text->len);
    const size_t rest = close == JTEXT_NOT_FOUND ? 0 : close + strlen(format->close);
    job->prompt->in_reasoning = open != JTEXT_NOT_FOUND && open >= rest;
    job->prompt->after_reasoning =
        rest && !jtext_strip(j, jtext_part(j, text, rest, text->len), NULL, JSIDE_LEFT)->len;
}

static void open_reasoning(jinja *j, prompt_job *job) {
    if (!job->prompt->in_reasoning) {
        extend(j, job, job->chat->reasoning->open);
        extend(j, job, "\n");
    }
    job->prompt->in_reasoning = true;
}

static void close_reasoning(jinja *j, prompt_job *job) {
    if (job->prompt->in_reasoning)
        extend(j, job, job->chat->reasoning->padded_close);
    find_reasoning(j, job);
}

/* The final message goes after the generation prompt, just as if the model had written it. */
static void continue_message(jinja *j, prompt_job *job, jvalue message) {
    const char *open = job->chat->reasoning->open;
    const jvalue reasoning = jvalue_field(j, message, "reasoning_content");
    const jtext *content = jvalue_field(j, message, "content").text;
    if (reasoning.type == J_STRING && reasoning.text->len && job->request->thinking != CHAT_OFF) {
        open_reasoning(j, job);
        job->text = jtext_concat(j, job->text, reasoning.text);
        job->prompt->continues = true;
    }
    if (!content->len)
        return;
    if (job->request->response_schema)
        jinja_stop(j, WYRM_ERR_ARGUMENT,
                   "a final assistant message cannot be continued under a 'response_format'; "
                   "leave out one of them");
    if (job->prompt->in_reasoning && jtext_find(j, content, str_of(open), 0, content->len) == 0)
        content = jtext_part(j, content, strlen(open), content->len);
    else
        close_reasoning(j, job);
    job->text = jtext_concat(j, job->text, content);
    job->prompt->continues = true;
    find_reasoning(j, job);
}

/* After a call that wyrm has written for it, SmolLM3 thinks one line and then speaks as the user. Reasoning
 * that is opened in the usual way leads to an answer. */
static bool needs_reasoning_opened(const prompt_job *job) {
    const chat_request *request = job->request;
    const json_t *last = json_array_get(request->messages, json_array_size(request->messages) - 1);
    const char *role = json_string_value(json_object_get(last, "role"));
    return job->chat->thinking_switch && !job->chat->renders_calls && !job->prompt->after_reasoning &&
           request->generation_prompt && role && (!strcmp(role, "tool") || !strcmp(role, "function"));
}

static size_t list_marked(const jtext *text, wyrm_range *ranges) {
    size_t count = 0;
    for (size_t at = 0; text->marks && at < text->len; at++) {
        const size_t start = at;
        while (at < text->len && text->marks[at])
            at++;
        if (at > start && ranges)
            ranges[count] = (wyrm_range){start, at};
        count += at > start;
    }
    return count;
}

static void write_without_opening(jinja *j, void *user) {
    prompt_job *job = user;
    const jtext *text = chat_render(j, job->chat, template_variables(j, job, &(jvalue){0}), false);
    strbuf_truncate(&job->without, 0);
    strbuf_append(&job->without, text->ptr, text->len);
}

static void keep_text(jinja *j, prompt_job *job) {
    chat_prompt *prompt = job->prompt;
    if (job->text->len > (size_t)MAX_PROMPT_MIB << 20)
        jinja_stop(j, WYRM_ERR_ARGUMENT, "the prompt is over %d MiB of text; send fewer messages or tools",
                   MAX_PROMPT_MIB);
    prompt->shown.length = job->text->len;
    prompt->shown.text = arena_string(&prompt->memory, job->text->ptr, job->text->len);
    job->plain = calloc(list_marked(job->text, NULL) + 1, sizeof *job->plain);
    if (!prompt->shown.text || !job->plain || job->without.failed)
        jinja_stop(j, WYRM_ERR_MEMORY, "out of memory; close other programs");
    job->n_plain = list_marked(job->text, job->plain);
    for (image_marker m = {0}; job->request->n_images && marker_find(j, job->text, m.end, &m);) {
        if (m.image >= job->request->n_images || job->n_markers == WYRM_MAX_IMAGES)
            jinja_stop(j, WYRM_ERR_ARGUMENT, "the chat template makes up images; use the model's own");
        job->markers[job->n_markers++] = m;
    }
}

static void write_text(jinja *j, void *user) {
    prompt_job *job = user;
    const wyrm_chat *chat = job->chat;
    const chat_request *request = job->request;
    jvalue final_message = JUNDEFINED;
    job->text = chat_render(j, chat, template_variables(j, job, &final_message), request->generation_prompt);
    job->generation = job->text->len;
    if (request->generation_prompt) {
        job->generation = chat_generation_start(strbuf_view(&job->without), jtext_view(job->text));
        /* Gemma 4's template may end the model's turn after a tool's result, and then not open another. */
        if (job->generation == job->text->len && *chat->turn_end && ends_with(job->text, chat->turn_end))
            extend(j, job, chat->reply_opening);
    }
    find_reasoning(j, job);
    if (request->continues)
        continue_message(j, job, final_message);
    if (request->thinking == CHAT_OFF || (request->thinking == CHAT_UNSET && job->prompt->constrained))
        close_reasoning(j, job);
    else if (needs_reasoning_opened(job))
        open_reasoning(j, job);
    keep_text(j, job);
}

/* Each rendering frees its memory before the next step. `*refused` is set if the template itself objected. */
static wyrm_status render(prompt_job *job, bool *refused, wyrm_error *err) {
    wyrm_status status = WYRM_OK;
    for (int pass = !job->request->generation_prompt; pass < 2 && status == WYRM_OK; pass++) {
        jinja j = {0};
        status = jinja_run(&j, pass ? write_text : write_without_opening, job, err);
        *refused = status == WYRM_ERR_FORMAT && !j.past_limit;
        arena_free(&j.memory);
    }
    return status;
}

static wyrm_status render_or_mend(prompt_job *job, wyrm_error *err) {
    if (job->chat->shows_nothing)
        return FAIL(err, WYRM_ERR_ARGUMENT,
                    "the chat template never shows a message; check that it is Jinja for this model");
    bool refused = false;
    const wyrm_status status = render(job, &refused, err);
    if (!refused)
        return status;
    job->mends = true;
    const wyrm_status mended = render(job, &refused, NULL); /* the first complaint is about the request */
    return mended == WYRM_ERR_MEMORY ? FAIL_MEMORY(err) : mended == WYRM_OK ? WYRM_OK : status;
}

static bool ends_turn(const wyrm_chat *chat, wyrm_token token) {
    for (int i = 0; i < CHAT_TURN_KINDS; i++)
        if (token == chat->turn_ends[i])
            return true;
    return wyrm_token_ends_generation(chat->vocab, token);
}

static bool is_line_end(const wyrm_vocab *vocab, wyrm_token token) {
    size_t len;
    const char *text = wyrm_token_text(vocab, token, &len);
    return len == 1 && *text == '\n';
}

static size_t list_boundaries(const wyrm_chat *chat, const wyrm_prompt *prompt, size_t *boundaries) {
    size_t count = 0;
    for (size_t at = 2; at <= prompt->generation; at++) { /* a first token that ends a turn is a BOS */
        if (!ends_turn(chat, prompt->tokens[at - 1]))
            continue;
        at += at < prompt->generation && is_line_end(chat->vocab, prompt->tokens[at]);
        if (boundaries)
            boundaries[count] = at;
        count++;
    }
    return count;
}

/* The text from `start` to `end`, whose plain ranges begin at `*plain`. They are used up. */
static wyrm_status tokenize_between(const prompt_job *job, size_t start, size_t end, wyrm_range **plain,
                                    wyrm_error *err) {
    wyrm_range *first = *plain;
    for (; *plain < job->plain + job->n_plain && (*plain)->start < end; ++*plain)
        **plain = (wyrm_range){(*plain)->start - start, (*plain)->end - start};
    return wyrm_tokenize_guarded(job->chat->vocab, job->prompt->shown.text + start, end - start,
                                 (start ? 0 : WYRM_TOKENIZE_BOS) | WYRM_TOKENIZE_SPECIAL, first,
                                 (size_t)(*plain - first), &job->prompt->tokens, err);
}

static wyrm_status tokenize_with_images(const prompt_job *job, wyrm_error *err) {
    chat_prompt *prompt = job->prompt;
    if (!(prompt->images = ARENA_NEW(&prompt->memory, chat_image, job->n_markers)))
        return FAIL_MEMORY(err);
    wyrm_range *plain = job->plain;
    size_t at = 0;
    for (const image_marker *m = job->markers; m < job->markers + job->n_markers; at = m->end, m++) {
        TRY(tokenize_between(job, at, m->start, &plain, err));
        chat_image *image = &prompt->images[prompt->n_images++];
        *image = job->given[m->image];
        image->first = prompt->tokens.count;
        TRY(wyrm_tokens_append(&prompt->tokens, image->tokens, image->n_tokens, err));
    }
    return tokenize_between(job, at, prompt->shown.length, &plain, err);
}

static wyrm_status tokenize(const prompt_job *job, wyrm_error *err) {
    chat_prompt *prompt = job->prompt;
    wyrm_prompt *shown = &prompt->shown;
    const wyrm_vocab *vocab = job->chat->vocab;
    TRY(tokenize_with_images(job, err));
    shown->tokens = prompt->tokens.ids;
    shown->n_tokens = shown->generation = prompt->tokens.count;
    for (size_t behind = 0, len; behind < shown->length - job->generation && shown->generation; behind += len)
        wyrm_token_text(vocab, shown->tokens[--shown->generation], &len);

    size_t *boundaries = ARENA_NEW(&prompt->memory, size_t, list_boundaries(job->chat, shown, NULL));
    if (!boundaries)
        return FAIL_MEMORY(err);
    shown->boundaries = boundaries;
    shown->n_boundaries = list_boundaries(job->chat, shown, boundaries);
    return WYRM_OK;
}

static wyrm_status take_images(prompt_job *job, const wyrm_image *images, size_t count, wyrm_error *err) {
    const wyrm_chat *chat = job->chat;
    arena *memory = &job->prompt->memory;
    if (count && !chat->info.takes_images)
        return FAIL(err, WYRM_ERR_ARGUMENT,
                    "this chat takes no images; give the model a projector, and call wyrm_chat_for_model");
    if (count > WYRM_MAX_IMAGES)
        return FAIL(err, WYRM_ERR_ARGUMENT, "there are %zu images; give at most %d", count, WYRM_MAX_IMAGES);
    job->prompt->model = chat->model;
    if (!(job->given = ARENA_NEW(memory, chat_image, count)))
        return FAIL_MEMORY(err);
    for (size_t i = 0; i < count; i++) {
        const char *copy = arena_string(memory, images[i].file, images[i].size);
        job->given[i] = (chat_image){.file = {copy, images[i].size}, .number = i + 1};
        const wyrm_status status =
            copy ? chat->lay_out_image(chat->model, &job->given[i], memory, err) : FAIL_MEMORY(err);
        if (status != WYRM_OK) {
            error_prefix(err, "image %zu", i + 1);
            return status;
        }
    }
    return WYRM_OK;
}

static wyrm_status build(const wyrm_chat *chat, const json_t *root, const wyrm_image *images, size_t n_images,
                         chat_prompt *prompt, wyrm_error *err) {
    chat_request request;
    wyrm_status status = chat_request_read(root, &request, err);
    request.n_images = n_images;
    prompt->schemas = request.schemas;
    prompt->strict = request.strict;
    prompt->response_schema = request.response_schema;
    TRY(status);
    prompt->constrained = request.must_call || request.response_schema;
    prompt->calls = chat->calls;
    prompt->reasoning = chat->reasoning;
    prompt->parallel_calls = request.parallel_calls && chat->info.parallel_calls;
    prompt->splits_reasoning = request.splits_reasoning;

    prompt_job job = {.chat = chat, .request = &request, .prompt = prompt};
    TRY(take_images(&job, images, n_images, err));
    status = render_or_mend(&job, err);
    strbuf_free(&job.without);
    if (status == WYRM_OK)
        status = tokenize(&job, err);
    free(job.plain);
    if (status == WYRM_OK)
        status = chat_grammar_write(chat, &request, prompt, err);
    if (status == WYRM_OK || status == WYRM_ERR_MEMORY)
        return status;
    return FAIL(err, WYRM_ERR_ARGUMENT, "%s", err ? err->message : "");
}

wyrm_status wyrm_chat_prompt(const wyrm_chat *chat, const char *request, size_t length, wyrm_prompt **prompt,
                             wyrm_error *err) {
    return wyrm_chat_prompt_with_images(chat, request, length, NULL, 0, prompt, err);
}

wyrm_status wyrm_chat_prompt_with_images(const wyrm_chat *chat, const char *request, size_t length,
                                         const wyrm_image *images, size_t n_images, wyrm_prompt **prompt,
                                         wyrm_error *err) {
    json_t *root;
    *prompt = NULL;
    TRY(jjson_parse_object((str){request, length}, "the request", WYRM_ERR_ARGUMENT, &root, err));
    chat_prompt *made = calloc(1, sizeof *made);
    const wyrm_status status = made ? build(chat, root, images, n_images, made, err) : FAIL_MEMORY(err);
    json_decref(root);
    if (status == WYRM_OK)
        *prompt = &made->shown;
    else
        wyrm_prompt_free((wyrm_prompt *)made);
    return status;
}

void wyrm_prompt_free(wyrm_prompt *prompt) {
    chat_prompt *made = (chat_prompt *)prompt;
    if (!made)
        return;
    wyrm_tokens_free(&made->tokens);
    arena_free(&made->memory);
    json_decref(made->schemas);
    json_decref(made->strict);
    json_decref(made->response_schema);
    free(made);
}
