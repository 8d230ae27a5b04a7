/* Opening a template. What it can express is found by rendering small conversations, not from its name. */
#include "text/chat/chat.h"

#include "base/log.h"
#include "base/utf8.h"
#include "base/util.h"
#include "text/jinja/interpreter.h"

#include <stdlib.h>

static const char CHATML[] = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
                             "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

static jvalue token_spelling(jinja *j, const wyrm_vocab *vocab, wyrm_token token) {
    str spelling = str_of("");
    if (token != WYRM_NO_TOKEN)
        spelling.ptr = wyrm_token_text(vocab, token, &spelling.len);
    spelling.len = utf8_valid_prefix(spelling.ptr, spelling.len); /* a template's strings are always UTF-8 */
    return JSTRING(jtext_borrow(j, spelling, false));
}

static void wrap_content_in_parts(jinja *j, jlist messages) {
    for (size_t i = 0; i < messages.count; i++) {
        const jvalue message = jlist_at(&messages, i), part = jdict_new(j, J_DICT),
                     parts = jlist_new(j, J_LIST);
        jvalue_set_field(j, part, "type", jvalue_literal(j, "text"));
        jvalue_set_field(j, part, "text", jvalue_field(j, message, "content"));
        jlist_push(j, parts.list, part);
        jvalue_set_field(j, message, "content", parts);
    }
}

const jtext *chat_render(jinja *j, const wyrm_chat *chat, jvalue variables, bool generation_prompt) {
    if (chat->wants_parts)
        wrap_content_in_parts(j, jvalue_items(j, jvalue_field(j, variables, "messages")));
    jvalue_set_field(j, variables, "bos_token", token_spelling(j, chat->vocab, wyrm_vocab_bos(chat->vocab)));
    jvalue_set_field(j, variables, "eos_token", token_spelling(j, chat->vocab, wyrm_vocab_eos(chat->vocab)));
    jvalue_set_field(j, variables, "add_generation_prompt", JBOOL(generation_prompt));
    return jinja_render(j, chat->body, variables);
}

size_t chat_generation_start(const jtext *without, const jtext *with) {
    size_t at = 0;
    while (at < MIN(without->len, with->len) && without->ptr[at] == with->ptr[at])
        at++;
    return at;
}

#define TURN(role, text) "{\"role\": \"" role "\", \"content\": \"" text "\"}"
#define SYSTEM(text) TURN("system", text) ","
#define USER(text) TURN("user", text) ","
#define ASSISTANT(text) TURN("assistant", text) ","
#define CONVERSATION(turns) "{\"messages\": [" turns TURN("user", "Zlast") "]}"

#define CALL(id)     \
    "{\"id\": \"" id \
    "\", \"type\": \"function\", \"function\": {\"name\": \"probe\", \"arguments\": {\"key\": \"v\"}}}"
#define RESULT(id) \
    ", {\"role\": \"tool\", \"tool_call_id\": \"" id "\", \"name\": \"probe\", \"content\": \"Zresult\"}"
#define TOOL_USE(calls, results)                                                                             \
    "{\"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"probe\", \"description\": \"Ztool\", " \
    "\"parameters\": {\"type\": \"object\", \"properties\": {\"key\": {\"type\": \"string\", "               \
    "\"description\": \"k\"}}, \"required\": [\"key\"]}}}], \"messages\": [" USER(                           \
        "Zuser") "{\"role\": \"assistant\", \"content\": \"\", \"tool_calls\": [" calls "]}" results "]}"

/* One run serves all the probes, so that its limits bound them together. */
typedef struct prober {
    jinja j;
    wyrm_chat *chat;
    const char *variables;
    bool generation_prompt;
    const jtext *output;
    bool out_of_memory;
} prober;

static void render_probe(jinja *j, void *user) {
    prober *p = user;
    p->output = chat_render(j, p->chat, jjson_read(j, str_of(p->variables)), p->generation_prompt);
}

/* Empty if the template refuses. */
static const jtext *probe(prober *p, const char *variables, bool generation_prompt) {
    static const jtext refused = {.ptr = ""};
    p->variables = variables;
    p->generation_prompt = generation_prompt;
    p->output = &refused;
    p->out_of_memory |= jinja_run(&p->j, render_probe, p, NULL) == WYRM_ERR_MEMORY;
    return p->output;
}

/* What follows `word`; its pointer is NULL if `word` is absent. */
static str text_after(const jtext *text, const char *word) {
    const char *found = memmem(text->ptr, text->len, word, strlen(word));
    const char *rest = found ? found + strlen(word) : NULL;
    return (str){rest, rest ? (size_t)(text->ptr + text->len - rest) : 0};
}

static bool shows(const jtext *text, const char *word) {
    return text_after(text, word).ptr != NULL;
}

static void probe_content(prober *p) {
    if (shows(probe(p, CONVERSATION(), true), "Zlast"))
        return;
    p->chat->wants_parts = true;
    p->chat->wants_parts = shows(probe(p, CONVERSATION(), true), "Zlast");
    if (!p->chat->wants_parts && !p->out_of_memory)
        LOG_WARNING(
            "the chat template does not show a user's message; check that it is Jinja for this model");
}

static void probe_roles(prober *p) {
    wyrm_chat *chat = p->chat;
    chat->info.system_role = shows(probe(p, CONVERSATION(SYSTEM("Zone")), true), "Zone");
    const jtext *text =
        probe(p, CONVERSATION(SYSTEM("Zone") SYSTEM("Ztwo") USER("u") ASSISTANT("a") SYSTEM("Zthree")), true);
    chat->many_systems = shows(text, "Zone") && shows(text, "Ztwo") && shows(text, "Zthree");
    text = probe(p, CONVERSATION(USER("Zone") USER("Ztwo") ASSISTANT("Zthree") ASSISTANT("a")), true);
    chat->repeated_roles = shows(text, "Zone") && shows(text, "Ztwo") && shows(text, "Zthree");
}

static void probe_calls(prober *p) {
    wyrm_chat *chat = p->chat;
    const jtext *text = probe(p, TOOL_USE(CALL("call00001"), RESULT("call00001")), true);
    const bool lists_tools = shows(text, "Ztool") && shows(text, "Zresult");
    chat->calls = lists_tools ? call_format_find(jtext_view(text)) : NULL;
    chat->renders_calls = chat->calls != NULL;
    if (!chat->calls) /* older LFM templates list the tools, and leave past calls to the content */
        chat->calls = lists_tools && shows(text, "List of tools: ") ? &call_format_lfm : &call_format_generic;
    chat->info.call_format = chat->calls->name;
    text = probe(
        p, TOOL_USE(CALL("call00001") "," CALL("call00002"), RESULT("call00001") RESULT("call00002")), true);
    chat->info.parallel_calls = !chat->renders_calls || text->len > 0;
}

static wyrm_token first_control_token(prober *p, str text) {
    wyrm_tokens tokens = {0};
    wyrm_token found = WYRM_NO_TOKEN;
    if (text.len)
        p->out_of_memory |= wyrm_tokenize(p->chat->vocab, text.ptr, MIN(text.len, 256), WYRM_TOKENIZE_SPECIAL,
                                          &tokens, NULL) != WYRM_OK;
    for (size_t i = 0; i < tokens.count && found == WYRM_NO_TOKEN; i++)
        if (wyrm_token_is_control(p->chat->vocab, tokens.ids[i]))
            found = tokens.ids[i];
    wyrm_tokens_free(&tokens);
    return found;
}

static const char *keep(prober *p, str text) {
    const char *copy = arena_string(&p->chat->memory, text.ptr, text.len);
    p->out_of_memory |= !copy;
    return copy;
}

static void probe_turn_ends(prober *p) {
    static const char *const words[CHAT_TURN_KINDS] = {"Zsystem", "Zuser", "Zassistant"};
    wyrm_chat *chat = p->chat;
    const char *variables = chat->info.system_role
                                ? CONVERSATION(SYSTEM("Zsystem") USER("Zuser") ASSISTANT("Zassistant"))
                                : CONVERSATION(USER("Zuser") ASSISTANT("Zassistant"));
    const jtext *without = probe(p, variables, false), *with = probe(p, variables, true);
    for (int i = 0; i < CHAT_TURN_KINDS; i++)
        chat->turn_ends[i] = first_control_token(p, text_after(with, words[i]));
    const size_t start = chat_generation_start(without, with);
    const str open = str_of(chat->reasoning->open);
    const char *reasoning = memmem(with->ptr + start, with->len - start, open.ptr, open.len);
    const size_t end = reasoning ? (size_t)(reasoning - with->ptr) : with->len;
    chat->turn_end = keep(p, text_after(without, "Zlast"));
    chat->reply_opening = keep(p, (str){with->ptr + start, end - start});
}

static void parse(jinja *j, void *user) {
    wyrm_chat *chat = user;
    chat->body = jinja_parse(j, str_of(chat->info.source));
}

static wyrm_status open_template(wyrm_chat *chat, const char *source, wyrm_error *err) {
    jinja j = {0};
    chat->info.source = arena_string(&j.memory, source, strlen(source));
    const wyrm_status status = chat->info.source ? jinja_run(&j, parse, chat, err) : FAIL_MEMORY(err);
    chat->memory = j.memory;
    TRY(status);

    const reasoning_format *reasoning = reasoning_format_find(source);
    chat->reasoning = reasoning ? reasoning : reasoning_default;
    chat->info.reasons = reasoning != NULL;
    prober p = {.chat = chat};
    probe_content(&p);
    probe_roles(&p);
    probe_calls(&p);
    probe_turn_ends(&p);
    arena_free(&p.j.memory);
    return p.out_of_memory ? FAIL_MEMORY(err) : WYRM_OK;
}

wyrm_status wyrm_chat_new(const wyrm_vocab *vocab, const char *source, wyrm_chat **chat, wyrm_error *err) {
    *chat = calloc(1, sizeof **chat);
    if (!*chat)
        return FAIL_MEMORY(err);
    (*chat)->vocab = vocab;
    const wyrm_status status = open_template(*chat, source ? source : CHATML, err);
    if (status != WYRM_OK) {
        wyrm_chat_free(*chat);
        *chat = NULL;
    }
    return status;
}

void wyrm_chat_free(wyrm_chat *chat) {
    if (chat)
        arena_free(&chat->memory);
    free(chat);
}

const wyrm_chat_info *wyrm_chat_describe(const wyrm_chat *chat) {
    return &chat->info;
}
