#include "cli/serve/client_settings.h"

#include "base/file.h"
#include "base/json_values.h"
#include "base/util.h"
#include "hub/sha256.h"

#include <stdlib.h>

/* A phone may take this long over a prompt. */
enum { PATIENCE_SECONDS = 3600 };

/* In place of the clients' own, which take thousands of tokens. */
#define INSTRUCTIONS                                                                                        \
    "You are a coding assistant in the user's terminal. Use your tools to look at files, change them and "  \
    "run commands. "                                                                                        \
    "Read a file before you edit it, keep changes small, and check that they work. When the task is done, " \
    "say briefly what you did."

static int reply_room(const connection *c) {
    return MIN(c->context / 4, 8192);
}

static json_t *text_of(const char *text) {
    return json_text(str_of(text));
}

static json_t *digits_of(int number) {
    char digits[16];
    snprintf(digits, sizeof digits, "%d", number);
    return json_string(digits);
}

static json_t *model_under(const char *provider, const connection *c) {
    json_t *model = text_of(c->model),
           *name = model ? json_pack("s++", provider, "/", json_string_value(model)) : NULL;
    json_decref(model);
    return name;
}

static json_t *openai_base(const connection *c) {
    return json_pack("s+", c->url, "/v1");
}

static wyrm_status write_json(strbuf *out, json_t *settings) {
    json_encode_to(out, settings, JSON_INDENT(2));
    json_decref(settings);
    strbuf_putc(out, '\n');
    return WYRM_OK;
}

/* JSON's strings, numbers and switches are also TOML's and YAML's. */
static void write_lines(strbuf *out, const char *between, json_t *settings) {
    const char *key;
    const json_t *value;
    json_object_foreach(settings, key, value) {
        strbuf_printf(out, "%s%s", key, between);
        json_encode_to(out, value, JSON_ENCODE_ANY);
        strbuf_putc(out, '\n');
    }
    out->failed |= !settings;
    json_decref(settings);
}

static wyrm_status write_opencode(const connection *c, strbuf *out, wyrm_error *err) {
    (void)err;
    json_t *model = json_pack("{s:b, s:{s:[s, s*], s:[s]}, s:{s:i, s:i}}", "tool_call", true, "modalities",
                              "input", "text", c->sees ? "image" : NULL, "output", "text", "limit", "context",
                              c->context, "output", reply_room(c));
    json_t *provider =
        json_pack("{s:s, s:{s:o, s:o}, s:{s:o}}", "npm", "@ai-sdk/openai-compatible", "options", "baseURL",
                  openai_base(c), "apiKey", text_of(c->key), "models", c->model, model);
    json_t *denied = json_pack("{s:s, s:s, s:s, s:s, s:s}", "websearch", "deny", "task", "deny", "todowrite",
                               "deny", "webfetch", "deny", "skill", "deny");
    return write_json(out, json_pack("{s:s, s:o, s:[s], s:b, s:s, s:{s:o}, s:{s:{s:s}}, s:o}", "$schema",
                                     "https://opencode.ai/config.json", "model", model_under("wyrm", c),
                                     "enabled_providers", "wyrm", "autoupdate", false, "share", "disabled",
                                     "provider", "wyrm", provider, "agent", "build", "prompt", INSTRUCTIONS,
                                     "permission", denied));
}

static void write_table(strbuf *out, const char *name, json_t *settings) {
    strbuf_printf(out, "\n[%s]\n", name);
    write_lines(out, " = ", settings);
}

/* For what a client reads only from a file of its own. It has nothing private. */
static wyrm_status store_file(const char *name, str contents, char *path, wyrm_error *err) {
    char folder[PATH_BYTES];
    TRY(home_folder(HOME_STATE, "clients", folder, err));
    TRY(folder_create(folder, err));
    char *absolute = realpath(folder, NULL);
    const wyrm_status status =
        absolute ? path_format(path, err, "%s/%s", absolute, name) : file_fail(err, "find", folder);
    free(absolute);
    return status == WYRM_OK ? file_replace(path, contents.ptr, contents.len, err) : status;
}

static wyrm_status write_codex(const connection *c, strbuf *out, wyrm_error *err) {
    char path[PATH_BYTES];
    TRY(store_file("codex-instructions.md", str_of(INSTRUCTIONS "\n"), path, err));
    write_lines(out, " = ",
                json_pack("{s:o, s:s, s:i, s:i, s:i, s:o, s:s, s:b, s:b}", "model", text_of(c->model),
                          "model_provider", "wyrm", "model_context_window", c->context,
                          "model_auto_compact_token_limit", c->context - reply_room(c),
                          "tool_output_token_limit", reply_room(c) / 2, "model_instructions_file",
                          text_of(path), "web_search", "disabled", "show_raw_agent_reasoning", true,
                          "check_for_update_on_startup", false));
    write_table(out, "model_providers.wyrm",
                json_pack("{s:s, s:o, s:s, s:o, s:i}", "name", "wyrm", "base_url", openai_base(c), "wire_api",
                          "responses", "experimental_bearer_token", text_of(c->key), "stream_max_retries",
                          1));
    write_table(out, "analytics", json_pack("{s:b}", "enabled", false));
    write_table(out, "feedback", json_pack("{s:b}", "enabled", false));
    write_table(out, "features",
                json_pack("{s:b, s:b, s:b, s:b}", "multi_agent", false, "apps", false, "plugins", false,
                          "goals", false));
    write_table(out, "skills.bundled", json_pack("{s:b}", "enabled", false));
    return WYRM_OK;
}

/* It compacts KEPT_BACK tokens short of its window, beyond the room for a reply, which in a small context
 * would be on every turn. */
static wyrm_status write_claude(const connection *c, strbuf *out, wyrm_error *err) {
    enum { KEPT_BACK = 13000 };
    static const char *const models[] = {"ANTHROPIC_MODEL", "ANTHROPIC_DEFAULT_OPUS_MODEL",
                                         "ANTHROPIC_DEFAULT_SONNET_MODEL", "ANTHROPIC_DEFAULT_HAIKU_MODEL"};
    static const char *const hosted[] = {"CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX",
                                         "CLAUDE_CODE_USE_FOUNDRY"};
    (void)err;
    json_t *env = json_pack("{s:s, s:o, s:s}", "ANTHROPIC_BASE_URL", c->url, "ANTHROPIC_AUTH_TOKEN",
                            text_of(c->key), "ANTHROPIC_API_KEY", "");
    for (size_t i = 0; i < COUNT_OF(models); i++)
        json_put(&env, models[i], text_of(c->model));
    for (size_t i = 0; i < COUNT_OF(hosted); i++)
        json_put(&env, hosted[i], json_string("0"));
    env = json_merge(env,
                     json_pack("{s:o, s:o, s:o, s:s, s:s, s:s}", "CLAUDE_CODE_MAX_CONTEXT_TOKENS",
                               digits_of(c->context + KEPT_BACK), "CLAUDE_CODE_MAX_OUTPUT_TOKENS",
                               digits_of(reply_room(c)), "API_TIMEOUT_MS", digits_of(PATIENCE_SECONDS * 1000),
                               "CLAUDE_CODE_SIMPLE", "1", "CLAUDE_CODE_ATTRIBUTION_HEADER", "0",
                               "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"));
    return write_json(out, json_pack("{s:o}", "env", env));
}

/* For a model that it has no figures of, aider would download a list of them. */
static wyrm_status store_aider_figures(const connection *c, char *path, wyrm_error *err) {
    json_t *name = model_under("openai", c), *figures = json_object();
    json_put(&figures, json_string_value(name),
             json_pack("{s:i, s:i, s:i, s:i, s:b, s:s, s:s}", "max_input_tokens", c->context - reply_room(c),
                       "max_output_tokens", reply_room(c), "input_cost_per_token", 0, "output_cost_per_token",
                       0, "supports_vision", c->sees, "litellm_provider", "openai", "mode", "chat"));
    json_decref(name);
    strbuf text = {0};
    write_json(&text, figures);
    sha256 digest;
    wyrm_status status = text.failed ? FAIL_MEMORY(err) : sha256_of(strbuf_view(&text), &digest, err);
    if (status == WYRM_OK) { /* named by its contents, so that earlier settings stay whole */
        char file[32];
        snprintf(file, sizeof file, "aider-%.12s.json", digest.hex);
        status = store_file(file, strbuf_view(&text), path, err);
    }
    strbuf_free(&text);
    return status;
}

static wyrm_status write_aider(const connection *c, strbuf *out, wyrm_error *err) {
    char path[PATH_BYTES];
    TRY(store_aider_figures(c, path, err));
    write_lines(out, ": ",
                json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:i, s:i, s:b, s:b, s:b, s:[s]}", "model",
                          model_under("openai", c), "weak-model", model_under("openai", c), "editor-model",
                          model_under("openai", c), "openai-api-base", openai_base(c), "openai-api-key",
                          text_of(c->key), "model-metadata-file", text_of(path), "map-tokens", 0, "timeout",
                          PATIENCE_SECONDS, "analytics", false, "check-update", false, "show-release-notes",
                          false, "set-env", "LITELLM_LOCAL_MODEL_COST_MAP=True"));
    return WYRM_OK;
}

const client clients[] = {
    {"opencode",
     "wyrm connect opencode > ~/opencode-wyrm.json\nOPENCODE_CONFIG=~/opencode-wyrm.json opencode",
     write_opencode},
    {"codex",
     "mkdir -p ~/codex-wyrm\nwyrm connect codex > ~/codex-wyrm/config.toml\nCODEX_HOME=~/codex-wyrm codex",
     write_codex},
    {"claude", "wyrm connect claude > ~/claude-wyrm.json\nclaude --settings ~/claude-wyrm.json",
     write_claude},
    {"aider", "wyrm connect aider > ~/aider-wyrm.yml\naider --config ~/aider-wyrm.yml", write_aider},
};
