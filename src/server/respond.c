#include "server/guard.h"

#include <microhttpd.h>

#define RETRY_SECONDS "2"

static void add_cors_headers(const request *r, struct MHD_Response *response) {
    const char *origin = request_header(r, "Origin");
    MHD_add_response_header(response, "Vary", "Origin");
    if (!origin || r->status == MHD_HTTP_FORBIDDEN || !guard_allows_origin(r, origin))
        return;
    MHD_add_response_header(response, "Access-Control-Allow-Origin", origin);
    if (strcmp(r->method, "OPTIONS") != 0)
        return;
    const char *headers = request_header(r, "Access-Control-Request-Headers");
    MHD_add_response_header(response, "Access-Control-Allow-Methods", "GET, POST, DELETE");
    MHD_add_response_header(response, "Access-Control-Allow-Headers", headers && *headers ? headers : "*");
}

static bool add_usual_headers(struct MHD_Response *response, const char *type) {
    return MHD_add_response_header(response, "Content-Type", type) &&
           MHD_add_response_header(response, "Cache-Control", "no-store") &&
           MHD_add_response_header(response, "X-Content-Type-Options", "nosniff") &&
           MHD_add_response_header(
               response, "Content-Security-Policy",
               "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'");
}

static wyrm_status queue(request *r, const char *type, struct MHD_Response *response, wyrm_error *err) {
    if (!response)
        return FAIL_MEMORY(err);
    if (!add_usual_headers(response, type)) {
        MHD_destroy_response(response);
        return FAIL_MEMORY(err);
    }
    if (!r->status)
        r->status = MHD_HTTP_OK;
    if (r->status == MHD_HTTP_UNAUTHORIZED)
        MHD_add_response_header(response, "WWW-Authenticate", "Bearer");
    if (r->status == MHD_HTTP_METHOD_NOT_ALLOWED)
        MHD_add_response_header(response, "Allow", r->route->method);
    if (r->status == MHD_HTTP_SERVICE_UNAVAILABLE)
        MHD_add_response_header(response, "Retry-After", RETRY_SECONDS);
    add_cors_headers(r, response);
    r->responded = MHD_queue_response(r->connection, (unsigned)r->status, response) == MHD_YES;
    MHD_destroy_response(response);
    return r->responded ? WYRM_OK : FAIL(err, WYRM_ERR_IO, "the connection closed");
}

wyrm_status respond_bytes(request *r, const char *type, str bytes, wyrm_error *err) {
    return queue(r, type,
                 MHD_create_response_from_buffer(bytes.len, (void *)bytes.ptr, MHD_RESPMEM_MUST_COPY), err);
}

wyrm_status respond_json_text(request *r, const strbuf *text, wyrm_error *err) {
    return text->failed ? FAIL_MEMORY(err) : respond_bytes(r, JSON_TYPE, strbuf_view(text), err);
}

wyrm_status respond_json(request *r, json_t *value, wyrm_error *err) {
    strbuf body = {0};
    json_append(&body, value);
    const wyrm_status status = respond_json_text(r, &body, err);
    strbuf_free(&body);
    return status;
}

wyrm_status respond_stream(request *r, const char *type, stream_reader *read, void *user, wyrm_error *err) {
    return queue(r, type, MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, 16384, read, user, NULL), err);
}

wyrm_status respond_prepare(server *srv, wyrm_error *err) {
    static const char body[] = OUT_OF_MEMORY_JSON;
    struct MHD_Response *response = srv->out_of_memory =
        MHD_create_response_from_buffer(strlen(body), (void *)body, MHD_RESPMEM_PERSISTENT);
    return response && add_usual_headers(response, JSON_TYPE) &&
                   MHD_add_response_header(response, "Retry-After", RETRY_SECONDS)
               ? WYRM_OK
               : FAIL_MEMORY(err);
}

bool respond_out_of_memory(const server *srv, struct MHD_Connection *connection) {
    return MHD_queue_response(connection, MHD_HTTP_SERVICE_UNAVAILABLE, srv->out_of_memory) == MHD_YES;
}
