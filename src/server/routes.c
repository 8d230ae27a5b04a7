/* Which handler a method and a path lead to. */
#include "base/util.h"
#include "server/request.h"

static wyrm_status answer_preflight(request *r, wyrm_error *err) {
    r->status = 204;
    return respond_bytes(r, "text/plain", str_of(""), err);
}

enum {
    PAGE = ROUTE_PUBLIC | ROUTE_STATIC,
    READS = ROUTE_JSON | ROUTE_MODEL, /* with the tokenizer and the template */
    COMPUTES = ROUTE_JSON | ROUTE_ENGINE,
};

/* Each also answers under /v1. */
static const route routes[] = {
    {"OPTIONS", "*", answer_preflight, PAGE | ROUTE_POLLED},
    {"POST", "/chat/completions", openai_chat, COMPUTES | ROUTE_CHAT},
    {"POST", "/completions", openai_completion, COMPUTES | ROUTE_TEXT},
    {"POST", "/completion", native_completion, COMPUTES | ROUTE_TEXT},
    {"POST", "/infill", native_infill, COMPUTES | ROUTE_INFILL},
    {"POST", "/messages", anthropic_messages, COMPUTES | ROUTE_ANTHROPIC},
    {"POST", "/messages/count_tokens", anthropic_count_tokens, READS | ROUTE_ANTHROPIC},
    {"POST", "/tokenize", text_tokenize, READS},
    {"POST", "/detokenize", text_detokenize, READS},
    {"POST", "/apply-template", text_apply_template, READS | ROUTE_CHAT},
    {"GET", "/health", info_health, ROUTE_PUBLIC | ROUTE_POLLED},
    {"GET", "/models", models_list, 0},
    {"POST", "/models/load", models_load, READS},
    {"POST", "/models/unload", models_unload, READS | ROUTE_OWNER},
    {"GET", "/models/*", models_describe, 0},
    {"GET", "/props", info_props, 0},
    {"GET", "/metrics", info_metrics, ROUTE_POLLED},
    {"GET", "/slots", slots_list, ROUTE_MODEL | ROUTE_POLLED},
    {"POST", "/slots/*", slots_act, ROUTE_ENGINE},
    {"POST", "/embeddings", embeddings_create, READS},
    {"POST", "/embedding", embeddings_create, READS},
    {"POST", "/rerank", embeddings_rerank, READS},
    {"POST", "/reranking", embeddings_rerank, READS},
    {"POST", "/attachments", attachments_read, ROUTE_MODEL},
    {"POST", "/attachments/prompt", attachments_prompt, COMPUTES},
    {"POST", "/responses", responses_create, COMPUTES | ROUTE_RESPONSES},
    {"POST", "/api/chat", ollama_chat, READS | ROUTE_OLLAMA},
    {"POST", "/api/generate", ollama_generate, READS | ROUTE_OLLAMA},
    {"POST", "/api/embed", ollama_embed, READS | ROUTE_OLLAMA},
    {"POST", "/api/embeddings", ollama_embeddings, READS | ROUTE_OLLAMA},
    {"GET", "/api/version", ollama_version, ROUTE_OLLAMA | ROUTE_POLLED},
    {"GET", "/api/tags", ollama_tags, ROUTE_OLLAMA | ROUTE_POLLED},
    {"GET", "/api/ps", ollama_ps, ROUTE_OLLAMA | ROUTE_POLLED},
    {"POST", "/api/show", ollama_show, ROUTE_OLLAMA | ROUTE_JSON},
    {"POST", "/api/pull", ollama_pull, ROUTE_OLLAMA | ROUTE_JSON | ROUTE_OWNER},
    {"DELETE", "/api/delete", ollama_delete, ROUTE_OLLAMA | ROUTE_JSON | ROUTE_OWNER},
    {"GET", "/api/catalog", catalog_list, ROUTE_OLLAMA | ROUTE_OWNER},
    {"POST", "/session/open", session_begin, READS | ROUTE_OWNER},
    {"POST", "/session/reply", session_answer, READS | ROUTE_OWNER},
    {"GET", "/", page_root, PAGE},
    {"GET", "/index.html", page_send, PAGE},
    {"GET", "/worker.js", page_send, PAGE | ROUTE_POLLED}, /* a service worker covers only its own folder */
    {"GET", "/page/*", page_send, PAGE | ROUTE_POLLED},
};

static bool path_matches(const char *pattern, const char *path) {
    const size_t fixed = strcspn(pattern, "*");
    return strncmp(pattern, path, fixed) == 0 && (pattern[fixed] || !path[fixed]);
}

wyrm_status route_find(request *r, wyrm_error *err) {
    r->versioned = strncmp(r->path, "/v1/", 4) == 0 && r->path[4];
    const char *path = r->path + (r->versioned ? 3 : 0);
    const char *method = strcmp(r->method, "HEAD") == 0 ? "GET" : r->method;
    for (const route *candidate = routes; candidate < routes + COUNT_OF(routes); candidate++) {
        const bool same_method = strcmp(candidate->method, method) == 0;
        if (!path_matches(candidate->path, path) || (!same_method && candidate->handle == answer_preflight))
            continue;
        r->route = candidate;
        return same_method ? WYRM_OK : REFUSE(r, err, 405, "%s takes %s", r->path, candidate->method);
    }
    return REFUSE(r, err, 404, "there is no %.100s; the API's base is %s/v1", r->path, r->server->url);
}
