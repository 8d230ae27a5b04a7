/* The parts are a byte that chooses the template, a method, a path, a JSON object of headers and query
 * arguments, and a body. They go to the server's own callbacks, with this file in libmicrohttpd's place and a
 * tiny model behind. No request may be the server's fault, and each answer must be JSON, or events of it. */
#include "server/server.c"

#include "fuzz/support.h"
#include "hub/pull.h"

#include <fcntl.h>

enum { MAX_CHATS = 32, MOST_GENERATED = 6, MOST_DICTATED = 80, CONTEXT = 2048 };

struct MHD_Connection {
    json_t *headers;
    struct MHD_Response *response;
    unsigned status;
};

struct MHD_Response {
    strbuf body;
    MHD_ContentReaderCallback read;
    void *user;
    int owners;
    bool is_json, in_lines;
};

const char *MHD_lookup_connection_value(struct MHD_Connection *c, enum MHD_ValueKind kind, const char *key) {
    (void)kind;
    return json_string_value(json_object_get(c->headers, key));
}

const union MHD_ConnectionInfo *MHD_get_connection_info(struct MHD_Connection *c,
                                                        enum MHD_ConnectionInfoType type, ...) {
    (void)c;
    static union MHD_ConnectionInfo info, untracked;
    if (!info.connect_fd)
        info.connect_fd = open("/dev/null", O_RDONLY);
    return type == MHD_CONNECTION_INFO_CONNECTION_FD ? &info : &untracked;
}

enum MHD_Result MHD_set_connection_option(struct MHD_Connection *c, enum MHD_CONNECTION_OPTION option, ...) {
    (void)c, (void)option;
    return MHD_YES;
}

struct MHD_Response *MHD_create_response_from_callback(uint64_t size, size_t block,
                                                       MHD_ContentReaderCallback read, void *user,
                                                       MHD_ContentReaderFreeCallback release) {
    (void)size, (void)block, (void)release;
    struct MHD_Response *response = malloc(sizeof *response);
    REQUIRE(response);
    *response = (struct MHD_Response){.read = read, .user = user, .owners = 1};
    return response;
}

struct MHD_Response *MHD_create_response_from_buffer(size_t size, void *bytes,
                                                     enum MHD_ResponseMemoryMode mode) {
    (void)mode;
    struct MHD_Response *response = MHD_create_response_from_callback(size, 0, NULL, NULL, NULL);
    strbuf_append(&response->body, bytes, size);
    return response;
}

enum MHD_Result MHD_add_response_header(struct MHD_Response *response, const char *name, const char *value) {
    response->is_json |= strcmp(name, "Content-Type") == 0 && strstr(value, "application/json");
    response->in_lines |= strcmp(value, LINES_TYPE) == 0;
    return MHD_YES;
}

enum MHD_Result MHD_queue_response(struct MHD_Connection *c, unsigned status, struct MHD_Response *response) {
    REQUIRE(!c->response);
    c->response = response;
    c->status = status;
    response->owners++;
    return MHD_YES;
}

void MHD_destroy_response(struct MHD_Response *response) {
    if (--response->owners)
        return;
    strbuf_free(&response->body);
    free(response);
}

wyrm_status __real_wyrm_scheduler_submit(wyrm_scheduler *s, const wyrm_request *r, wyrm_job **job,
                                         wyrm_error *err);
wyrm_status __wrap_wyrm_scheduler_submit(wyrm_scheduler *s, const wyrm_request *r, wyrm_job **job,
                                         wyrm_error *err);

/* The time goes to requests rather than to the model: it reads only a prompt's end, and writes little. */
wyrm_status __wrap_wyrm_scheduler_submit(wyrm_scheduler *s, const wyrm_request *r, wyrm_job **job,
                                         wyrm_error *err) {
    wyrm_request brief = *r;
    wyrm_prompt *prompt = (wyrm_prompt *)r->prompt;
    if (prompt && prompt->n_tokens <= CONTEXT && prompt->n_boundaries) {
        prompt->n_tokens = MIN(prompt->n_tokens, MOST_GENERATED);
        prompt->n_boundaries = prompt->generation = 0;
    }
    const int most = r->grammar ? MOST_DICTATED : MOST_GENERATED;
    brief.max_tokens = r->max_tokens < 0 ? most : MIN(r->max_tokens, most);
    return __real_wyrm_scheduler_submit(s, &brief, job, err);
}

wyrm_status __wrap_pull(const pull_request *r, pull_result *result, wyrm_error *err);

/* Nothing is fetched, and no request may have got as far as naming a URL or a file. */
wyrm_status __wrap_pull(const pull_request *r, pull_result *result, wyrm_error *err) {
    REQUIRE(!r->output && strchr(r->source, '/') == strrchr(r->source, '/'));
    *result = (pull_result){.name = "pulled"};
    return watcher_report(&r->watch, "downloading", 1, 2, err);
}

static const server_key keys[] = {{"one", NULL}, {"two", "second"}};
static server *servers[WYRM_TASK_RANK + 1]; /* with a model for each task */
static model_settings *served;
static wyrm_chat *chats[MAX_CHATS];
static unsigned n_chats;

static wyrm_status configure(const void *user, wyrm_model *model, model_settings *s, wyrm_error *err) {
    (void)user;
    *s = (model_settings){.engine = wyrm_engine_defaults(),
                          .scheduling = wyrm_scheduler_defaults(),
                          .sleep_seconds = -1,
                          .sampling = wyrm_sampling_defaults(),
                          .max_tokens = -1,
                          .reasoning_budget = -1,
                          .template_variables = json_object()};
    s->engine.device = "cpu";
    s->engine.context = CONTEXT;
    s->engine.sequences = 2;
    s->engine.threads = s->engine.threads_batch = 1;
    s->scheduling.cache.disk_mib = s->scheduling.cache.memory_mib = 0;
    s->sampling.seed = 1;
    if (wyrm_model_describe(model)->task != WYRM_TASK_GENERATE)
        return WYRM_OK;
    served = s;
    json_t *sources = json_load_file(fuzz_fixture("templates.json"), 0, NULL);
    for (; n_chats < MIN(json_array_size(sources), MAX_CHATS); n_chats++)
        TRY(wyrm_chat_new(wyrm_model_vocab(model), json_string_value(json_array_get(sources, n_chats)),
                          &chats[n_chats], err));
    REQUIRE(n_chats);
    json_decref(sources);
    return WYRM_OK;
}

static server *start_server(const char *model) {
    server *srv;
    server_options options = {.host = "localhost",
                              .body_mib = 1,
                              .keys = keys,
                              .n_keys = COUNT_OF(keys),
                              .allowed_hosts = "phone.test",
                              .allowed_origins = "http://page.test/",
                              .alias = "fuzz",
                              .configure = configure};
    options.slot_folder = strdup(fuzz_scratch(""));
    options.embedder = strdup(fuzz_fixture("embedder.gguf"));
    options.n_passages = 2;
    options.model_path = strdup(fuzz_fixture("%s.gguf", model));
    MUST(server_prepare(&options, &srv, &fuzz_error));
    MUST(server_load(srv, &fuzz_error));
    snprintf(srv->url, sizeof srv->url, "http://127.0.0.1:1");
    srv->loopback = true;
    srv->ready = true;
    return srv;
}

void fuzz_prepare(void) {
    servers[WYRM_TASK_GENERATE] = start_server("model");
    servers[WYRM_TASK_EMBED] = start_server("embedder");
    servers[WYRM_TASK_RANK] = start_server("reranker");
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    return fuzz_mutate_json(data, size, capacity, seed);
}

static void require_json(const char *text, size_t length) {
    json_t *value = json_loadb(text, length, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
    REQUIRE(value);
    json_decref(value);
}

static void check_response(struct MHD_Response *response) {
    char buffer[100];
    ssize_t size = MHD_CONTENT_READER_END_OF_STREAM;
    while (response->read &&
           (size = response->read(response->user, response->body.len, buffer, sizeof buffer)) > 0)
        strbuf_append(&response->body, buffer, (size_t)size);
    REQUIRE(size == MHD_CONTENT_READER_END_OF_STREAM);
    if (response->is_json)
        require_json(response->body.data, response->body.len);
    if (response->is_json || !response->read)
        return;
    for (const char *at = response->body.data; response->in_lines && *at; at += strcspn(at, "\n") + 1)
        require_json(at, strcspn(at, "\n"));
    for (const char *at = response->body.data; (at = strstr(at, "\ndata: {")); at++)
        require_json(at + strlen("\ndata: "), strcspn(at + strlen("\ndata: "), "\n"));
}

void fuzz_one(str input) {
    str choice = fuzz_take_part(&input);
    served->chat = chats[fuzz_take_byte(&choice) % n_chats];
    char *method = fuzz_copy(fuzz_take_part(&input), true), *path = fuzz_copy(fuzz_take_part(&input), true);
    server *srv = servers[strstr(path, "embed")  ? WYRM_TASK_EMBED
                          : strstr(path, "rank") ? WYRM_TASK_RANK
                                                 : WYRM_TASK_GENERATE];
    srv->options.admit_keyless = !choice.len;
    const str headers = fuzz_take_part(&input);
    struct MHD_Connection c = {.headers = json_loadb(headers.ptr, headers.len, 0, NULL)};
    void *state = NULL;
    const size_t sizes[] = {0, input.len / 2, input.len - input.len / 2, 0};
    for (size_t i = 0; i < COUNT_OF(sizes) && !c.response; input.ptr += sizes[i++])
        REQUIRE(on_request(srv, &c, path, method, "HTTP/1.1", input.ptr, &(size_t){sizes[i]}, &state) ==
                MHD_YES);
    REQUIRE(c.response);
    /* As libmicrohttpd does while it stops. */
    REQUIRE(on_request(srv, &c, path, method, "HTTP/1.1", "", &(size_t){0}, &state) == MHD_NO);
    check_response(c.response);
    snprintf(fuzz_error.message, sizeof fuzz_error.message, "%s", ((request *)state)->note);
    REQUIRE(((request *)state)->status != MHD_HTTP_INTERNAL_SERVER_ERROR);
    on_completed(srv, &c, &state, MHD_REQUEST_TERMINATED_COMPLETED_OK);
    REQUIRE(srv->open_requests == 0 && srv->body_bytes[0] == 0 && srv->body_bytes[1] == 0);
    MHD_destroy_response(c.response);
    json_decref(c.headers);
    free(method);
    free(path);
}
