/* Opening a template. What it can express is found by rendering small conversations, not from its name. */
#include "text/chat/chat.h"

#include "base/utf8.h"
#include "base/util.h"
#include "text/chat/images.h"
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

const jtext *chat_render(jinja *j, const wyrm_chat *chat, jvalue variables, bool generation_prompt) {
    jvalue_set_field(j, variables, "bos_token", token_spelling(j, chat->vocab, wyrm_vocab_bos(chat->vocab)));
    jvalue_set_field(j, variables, "eos_token", token_spelling(j, chat->vocab, wyrm_vocab_eos(chat->vocab)));
    jvalue_set_field(j, variables, "add_generation_prompt", JBOOL(generation_prompt));
    return render_with_images(j, chat, variables);
}

size_t chat_generation_start(str without, str with) {
    size_t at = 0;
    while (at < MIN(without.len, with.len) && without.ptr[at] == with.ptr[at])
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
    "\", \"type\": \"function\", \"function\": {\"name\": \"probe\", \"arguments\": {\"key\": \"Zvalue\"}}}"
#define CALLS(content, calls) \
    "{\"role\": \"assistant\", \"content\": " content ", \"tool_calls\": [" calls "]}"
#define ONE_CALL CALLS("\"\"", CALL("call00001"))
#define ANSWER(role, id) \
    "{\"role\": \"" role "\", \"tool_call_id\": \"" id "\", \"name\": \"probe\", \"content\": \"Zresult\"}"
#define RESULT(id) ANSWER("tool", id)
#define TOOLS                                                                                    \
    "[{\"type\": \"function\", \"function\": {\"name\": \"probe\", \"description\": \"Ztool\", " \
    "\"parameters\": {\"type\": \"object\", \"properties\": {\"key\": {\"type\": \"string\", "   \
    "\"description\": \"k\"}}, \"required\": [\"key\"]}}}]"
#define WITH_TOOLS(turns) "{\"tools\": " TOOLS ", \"messages\": [" turns "]}"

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

static const jtext refused = {.ptr = ""};

static const jtext *probe(prober *p, const char *variables, bool generation_prompt) {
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
    const jtext *text = probe(p, CONVERSATION(), true);
    if (shows(text, "Zlast"))
        return;
    p->chat->wants_parts = true;
    p->chat->wants_parts = shows(probe(p, CONVERSATION(), true), "Zlast");
    const jtext *other = probe(p, "{\"messages\": [" TURN("user", "Y, and more") "]}", true);
    p->chat->shows_nothing =
        !p->chat->wants_parts && text != &refused && str_equal(jtext_view(text), jtext_view(other));
}

static void probe_roles(prober *p) {
    wyrm_chat *chat = p->chat;
    chat->info.system_role = shows(probe(p, CONVERSATION(SYSTEM("Zone")), true), "Zone");
    const jtext *text =
        probe(p, CONVERSATION(SYSTEM("Zone") SYSTEM("Ztwo") USER("u") ASSISTANT("a") SYSTEM("Zthree")), true);
    chat->many_systems = shows(text, "Zone") && shows(text, "Ztwo") && shows(text, "Zthree");
    chat->hides_lone_system = chat->info.system_role &&
                              !shows(probe(p, "{\"messages\": [" TURN("system", "Zone") "]}", true), "Zone");
    text = probe(p, CONVERSATION(USER("Zone") USER("Ztwo") ASSISTANT("Zthree") ASSISTANT("a")), true);
    chat->repeated_roles = shows(text, "Zone") && shows(text, "Ztwo") && shows(text, "Zthree");
}

/* Returns the template's text with a tool in it, or an empty one. */
static const jtext *probe_tools(prober *p) {
    static const char *const ways[] = {
        [TOOLS_VARIABLE] = WITH_TOOLS(TURN("user", "u")),
        [TOOLS_XML_VARIABLE] = "{\"xml_tools\": " TOOLS ", \"messages\": [" TURN("user", "u") "]}",
        [TOOLS_SYSTEM_FIELD] =
            CONVERSATION("{\"role\": \"system\", \"content\": \"s\", \"tools\": \"Ztool\"},"),
    };
    for (size_t way = TOOLS_VARIABLE; way < COUNT_OF(ways); way++) {
        const jtext *text = probe(p, ways[way], true);
        if (shows(text, "Ztool")) {
            p->chat->tools = (tools_input)way;
            return text;
        }
    }
    return &refused;
}

/* Calls in a format that wyrm cannot read back would teach the model to write them so. */
static void probe_calls(prober *p) {
    wyrm_chat *chat = p->chat;
    const call_format *explained = call_format_explained(jtext_view(probe_tools(p)));
    const jtext *text = probe(p, WITH_TOOLS(USER("u") ONE_CALL "," RESULT("call00001")), true);
    if (text == &refused)
        text = probe(p, WITH_TOOLS(USER("u") ONE_CALL), false);
    const call_format *rendered = call_format_find(jtext_view(text));
    chat->calls = rendered ? rendered : explained ? explained : &call_format_generic;
    chat->renders_calls = rendered != NULL;
    chat->explains_calls = chat->tools != TOOLS_UNLISTED && (rendered || explained);
    chat->info.call_format = chat->calls->name;
    chat->info.parallel_calls =
        !rendered ||
        probe(p,
              WITH_TOOLS(USER("u") CALLS("\"\"", CALL("call00001") "," CALL("call00002")) "," RESULT(
                  "call00001") "," RESULT("call00002")),
              true) != &refused;
    if (!rendered)
        return;
    const jtext *with_null =
        probe(p, WITH_TOOLS(USER("u") CALLS("null", CALL("call00001")) "," RESULT("call00001")), true);
    chat->wants_null = shows(with_null, "Zvalue") && with_null->len < text->len;
    text = probe(p, WITH_TOOLS(ONE_CALL "," RESULT("call00001")), true);
    chat->needs_user = text != &refused && !shows(text, "Zvalue");
}

/* A template that writes any role's name, and has no use for tools, knows nothing of results. */
static void probe_results(prober *p) {
    wyrm_chat *chat = p->chat;
    const jtext *text = probe(p,
                              chat->renders_calls ? WITH_TOOLS(USER("u") ONE_CALL "," RESULT("call00001"))
                                                  : WITH_TOOLS(USER("u") ASSISTANT("a") RESULT("call00001")),
                              true);
    const jtext *other = probe(p, WITH_TOOLS(USER("u") ASSISTANT("a") ANSWER("Zany", "call00001")), true);
    const size_t after_role = text_after(other, "Zany").len;
    const bool only_names_role = after_role && text->len >= after_role + strlen("tool") &&
                                 memcmp(text->ptr + text->len - after_role - strlen("tool"), "tool", 4) == 0;
    chat->renders_results = shows(text, "Zresult") && (!only_names_role || chat->tools == TOOLS_VARIABLE);
    text = probe(p, WITH_TOOLS(USER("u") RESULT("call00001")), true);
    chat->takes_orphans = shows(text, "Zresult");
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
    const size_t start = chat_generation_start(jtext_view(without), jtext_view(with));
    const str open = str_of(chat->reasoning->open);
    const char *reasoning = memmem(with->ptr + start, with->len - start, open.ptr, open.len);
    const size_t end = reasoning ? (size_t)(reasoning - with->ptr) : with->len;
    chat->turn_end = keep(p, text_after(without, "Zlast"));
    chat->reply_opening = keep(p, (str){with->ptr + start, end - start});
}

/* The last probe, since it changes how the others' messages would be rendered. */
static void probe_images(prober *p) {
    const jtext *text =
        probe(p,
              "{\"messages\": [{\"role\": \"user\", \"content\": [{\"type\": \"text\", \"text\": "
              "\"Zone\"}, {\"type\": \"image\"}, {\"type\": \"text\", \"text\": \"Ztwo\"}]}]}",
              true);
    const char *start = text_after(text, "Zone").ptr, *end = text_after(text, "Ztwo").ptr;
    if (!start || !end)
        return;
    for (end -= strlen("Ztwo"); end > start && strchr(" \n", end[-1]);)
        end--;
    while (start < end && strchr(" \n", *start))
        start++;
    for (const char *at = start; at < end; at++)
        if (jtext_marked(text, (size_t)(at - text->ptr))) /* it has only printed the parts */
            return;
    if (start < end)
        p->chat->image_spelling = keep(p, (str){start, (size_t)(end - start)});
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
    probe_results(&p);
    probe_turn_ends(&p);
    chat->thinking_switch =
        shows(probe(&p, "{\"enable_thinking\": false, \"messages\": [" TURN("user", "u") "]}", true),
              chat->reasoning->close);
    probe_images(&p);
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
